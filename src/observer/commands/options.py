"""Options and questions that several commands share."""

import inspect
import sys
from collections.abc import Callable, Mapping
from typing import Annotated, TypeVar

import typer
from typer import Argument, Option

from observer.config.settings import Home
from observer.core.errors import UsageError
from observer.core.text import one_line, visible
from observer.store.lessons import Filter
from observer.store.store import Store
from observer.terminal.printing import json_mode

Command = TypeVar("Command", bound=Callable[..., None])


def _complete_id(incomplete: str) -> list[tuple[str, str]]:
    with Store(Home()) as store:
        lessons = store.lessons.find(Filter(), "newest", limit=500)
    matching = (lesson for lesson in lessons if lesson.id.startswith(incomplete))
    return [(lesson.id, visible(one_line(lesson.text))[:60]) for lesson in matching]


def _set_json_mode(is_on: bool) -> bool:
    json_mode.set(is_on)
    return is_on


ID = Argument(metavar="ID", help="A lesson id, or a unique prefix.", autocompletion=_complete_id)
Json = Annotated[bool, Option("--json", help="Print JSON.", callback=_set_json_mode)]
Yes = Annotated[bool, Option("--yes", "-y", help="Do not ask for confirmation.")]
DryRun = Annotated[bool, Option("--dry-run", help="Show the result without changing anything.")]
Global = Annotated[bool, Option("--global", help="Apply to all projects.")]
ProjectPath = Annotated[str | None, Option(metavar="PATH", help="Choose the project.")]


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


def can_ask() -> bool:
    """Return whether to ask questions that a script can do without."""
    return is_interactive() and not json_mode.get()


def agreed(question: str, *, yes: bool, default: bool = False) -> bool:
    """Ask a question that a script must answer with --yes."""
    if not yes and not is_interactive():
        raise UsageError("Nothing was changed: there is no terminal to confirm in. Add --yes to go ahead.")
    return yes or typer.confirm(visible(question), default=default, err=True)
