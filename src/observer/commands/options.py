"""Options and questions that several commands share."""

import sys
from typing import Annotated

import typer

from observer.config.paths import Home
from observer.core.errors import UsageError
from observer.core.wording import one_line, visible
from observer.store.store import Store


def _complete_id(incomplete: str) -> list[tuple[str, str]]:
    from observer.store.lessons import Filter

    with Store(Home()) as store:
        lessons = store.lessons.find(Filter(), "newest", limit=500)
    return [(one.id, visible(one_line(one.text))[:60]) for one in lessons if one.id.startswith(incomplete)]


Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Yes = Annotated[bool, typer.Option("--yes", "-y", help="Do not ask first.")]
LessonId = Annotated[
    str, typer.Argument(metavar="ID", help="A lesson's id, or its start.", autocompletion=_complete_id)
]
ProjectPath = Annotated[str | None, typer.Option("--project", metavar="PATH", help="Only this project.")]


def is_interactive() -> bool:
    return sys.stdin.isatty() and sys.stdout.isatty()


def agreed(question: str, *, yes: bool, default: bool = False) -> bool:
    if yes:
        return True
    if not is_interactive():
        raise UsageError("Nothing was changed: there is no terminal to ask in. Add --yes to go ahead.")
    return typer.confirm(visible(question), default=default, err=True)
