"""What all commands share: the store, common options, and printing that keeps text as text."""

import json
import os
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

import typer

from observer.config import settings
from observer.config.paths import Home
from observer.errors import UsageError
from observer.project import Place, locate
from observer.store.store import Store
from observer.wording import visible


def _complete_id(incomplete: str) -> list[tuple[str, str]]:
    from observer.store.lessons import Filter

    with Store(Home()) as store:
        lessons = store.lessons.find(Filter(), "newest", limit=500)
    return [
        (one.id, visible(" ".join(one.text.split()))[:60]) for one in lessons if one.id.startswith(incomplete)
    ]


Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Yes = Annotated[bool, typer.Option("--yes", "-y", help="Do not ask first.")]
LessonId = Annotated[
    str, typer.Argument(metavar="ID", help="A lesson's id, or its start.", autocompletion=_complete_id)
]
ProjectPath = Annotated[str | None, typer.Option("--project", metavar="PATH", help="Only this project.")]


@contextmanager
def opened(*, scratch: bool = False) -> Iterator[Store]:
    home = Home()
    settings.load(home)  # a misspelt key is an error in every command
    with Store(home, scratch=scratch) as store:
        if not scratch and (
            not home.snapshot.exists() or store.lessons.unpublished() or store.meta.get("unwritten")
        ):
            from observer.lessons.publish import publish

            publish(store)
        yield store


def place_at(path: str | Path | None = None) -> Place:
    return locate(os.path.abspath(os.path.expanduser(path or ".")))


def scope(store: Store, project: str | None) -> list[str | None] | None:
    """For a filter: that project's lessons and the global ones, or all."""
    if project is None:
        return None
    known = (
        store.projects.find(place_at(project)) if os.path.isdir(project) else store.projects.named(project)
    )
    return [known.id, None] if known else [None]


def is_interactive() -> bool:
    return sys.stdin.isatty() and sys.stdout.isatty()


def agreed(question: str, *, yes: bool, default: bool = False) -> bool:
    if yes:
        return True
    if not is_interactive():
        raise UsageError("Nothing was changed: there is no terminal to ask in. Add --yes to go ahead.")
    return typer.confirm(visible(question), default=default, err=True)


def say(*parts: str | tuple[str, str], err: bool = False) -> None:
    """Print one line. A part is text, or text and a style: bold, dim or a colour."""
    styled = []
    for part in parts:
        text, style = (part, "") if isinstance(part, str) else part
        options: dict[str, Any] = {style: True} if style in ("bold", "dim") else {"fg": style}
        styled.append(
            typer.style(visible(text), **options)
            if style and not os.environ.get("NO_COLOR")
            else visible(text)
        )
    typer.echo("".join(styled), err=err)


def print_json(value: object) -> None:
    text = json.dumps(value, indent=2, ensure_ascii=False)
    # JSON may leave these raw, but terminals act on them.
    typer.echo(re.sub("[\x7f-\x9f\u2028-\u202e\ud800-\udfff]", lambda match: f"\\u{ord(match[0]):04x}", text))


def short_path(path: str | None) -> str:
    home = str(Path.home())
    return (
        "global" if path is None else "~" + path.removeprefix(home) if path.startswith(home + "/") else path
    )
