"""Options and questions that several commands share."""

import inspect
import sys
from collections.abc import Callable, Mapping
from typing import Annotated, TypeVar

import typer

from observer.config.settings import Home
from observer.core.errors import UsageError
from observer.core.model import EDITABLE
from observer.core.text import one_line, visible
from observer.store.lessons import Filter
from observer.store.store import Store

Command = TypeVar("Command", bound=Callable[..., None])


def _complete_id(incomplete: str) -> list[tuple[str, str]]:
    with Store(Home()) as store:
        lessons = store.lessons.find(Filter(), "newest", limit=500)
    matching = (lesson for lesson in lessons if lesson.id.startswith(incomplete))
    return [(lesson.id, visible(one_line(lesson.text))[:60]) for lesson in matching]


Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Yes = Annotated[bool, typer.Option("--yes", "-y", help="Do not ask first.")]
LessonId = Annotated[
    str, typer.Argument(metavar="ID", help="A lesson's id, or its start.", autocompletion=_complete_id)
]
_IDS = typer.Argument(
    metavar="ID",
    help="Lessons' ids, or their starts. It is done to all or none.",
    autocompletion=_complete_id,
)
LessonIds = Annotated[list[str], _IDS]
OptionalLessonIds = Annotated[list[str] | None, _IDS]
FIELD_FLAGS: dict[str, tuple[object, object]] = {
    field.name: (Annotated[str | None, typer.Option(help=field.editable)], None) for field in EDITABLE
}
WhenPaths = Annotated[
    list[str] | None,
    typer.Option(
        "--when-path", metavar="GLOB", help="Its scope: files that it is about. Repeatable; '' for none."
    ),
]
WhenCommands = Annotated[
    list[str] | None,
    typer.Option(
        "--when-command",
        metavar="WORDS",
        help="Its scope: commands that it is about. Repeatable; '' for none.",
    ),
]
ProjectPath = Annotated[str | None, typer.Option("--project", metavar="PATH", help="Only this project.")]


def with_flags(flags: Mapping[str, tuple[object, object]]) -> Callable[[Command], Command]:
    """Give a command more flags, by annotation and default. It receives them in its `**` parameter."""

    def extend(command: Command) -> Command:
        *named, _ = inspect.signature(command).parameters.values()
        added = [
            inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, annotation=annotation, default=default)
            for name, (annotation, default) in flags.items()
        ]
        command.__signature__ = inspect.Signature([*named, *added])  # type: ignore[attr-defined]
        command.__annotations__ = {parameter.name: parameter.annotation for parameter in (*named, *added)}
        return command

    return extend


def is_interactive() -> bool:
    return sys.stdin.isatty() and sys.stdout.isatty()


def agreed(question: str, *, yes: bool, default: bool = False) -> bool:
    if yes:
        return True
    if not is_interactive():
        raise UsageError("Nothing was changed: there is no terminal to ask in. Add --yes to go ahead.")
    return typer.confirm(visible(question), default=default, err=True)
