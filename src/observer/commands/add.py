"""`observer add`."""

import os
from typing import Annotated

import typer

from observer.commands.context import known_place, opened
from observer.commands.options import (
    FIELD_FLAGS,
    Json,
    WhenCommands,
    WhenPaths,
    with_flags,
)
from observer.core.errors import UsageError
from observer.core.model import Fix, Kind, Route
from observer.core.text import one_line
from observer.lessons import actions, delivery, intake, views
from observer.lessons.changes import ActionResult, transaction
from observer.lessons.render import documents
from observer.terminal import cards
from observer.terminal.printing import say


@with_flags(FIELD_FLAGS)
def add(
    text: Annotated[str, typer.Argument(help="One sentence.")],
    kind: Annotated[Kind, typer.Option(help="What it is.")] = Kind.RULE,
    source: Annotated[
        list[str] | None, typer.Option(help="Where it comes from; for an answer, its files.")
    ] = None,
    is_global: Annotated[bool, typer.Option("--global", help="For all projects.")] = False,
    accept: Annotated[bool, typer.Option("--accept", help="Activate it at once.")] = False,
    command: Annotated[str, typer.Option(help="For a fix: the command that fails.")] = "",
    error: Annotated[str, typer.Option(help="For a fix: its error line.")] = "",
    step: Annotated[list[str] | None, typer.Option(help="For a workflow: each command, in order.")] = None,
    check: Annotated[str, typer.Option(help="For a workflow: the check that passed.")] = "",
    avoids: Annotated[str, typer.Option(help="For a workflow: the failure that it avoids.")] = "",
    dead_end: Annotated[str, typer.Option(help="For a workflow: what did not work.")] = "",
    project: Annotated[
        str | None, typer.Option(metavar="PATH", help="For this project, not the current one.")
    ] = None,
    when_paths: WhenPaths = None,
    when_commands: WhenCommands = None,
    as_json: Json = False,
    **fields: str | None,
) -> None:
    """Add a lesson of your own to the current folder's project."""
    if not text.strip() or (is_global and project):
        raise UsageError("Give the lesson's text, and at most one of --global and --project.")
    flags_by_kind: dict[Kind, dict[str, object]] = {
        Kind.FIX: {"--command": command, "--error": error},
        Kind.WORKFLOW: {"--step": step, "--check": check, "--avoids": avoids, "--dead-end": dead_end},
    }
    for needed, flags in flags_by_kind.items():
        for flag in (flag for flag, value in flags.items() if value and kind is not needed):
            say(f"{flag} is ignored: it needs --kind {needed}.", err=True)
    given = {name: value for name, value in fields.items() if value}
    clean = documents.clean
    fix = Fix(clean(command), clean(error)) if kind is Kind.FIX and (command or error) else None
    route = (
        Route("", list(map(clean, step or [])), clean(check), clean(avoids), clean(dead_end))
        if kind is Kind.WORKFLOW
        else None
    )
    with opened() as store:
        earlier = delivery.before_change(store)
        with transaction(store):
            project_id = None if is_global else store.projects.ensure(known_place(store, project)).id
            sources = [_as_given(name, kind) for name in source or []]
            lesson, result = intake.add(
                store, project_id, text, kind, sources=sources, fields=given, fix=fix, route=route
            )
            # Without --accept nothing that agents get may change: they run a plain `add` unasked.
            keeps_scope = lesson.active and not accept
            if lesson.live and (when_paths or when_commands) and not keeps_scope:
                lesson = actions.take(
                    store, "edit", lesson.id, when_paths=when_paths, when_commands=when_commands
                )
            if accept and not lesson.active:
                lesson = actions.take(store, "accept", lesson.id)
        if lesson.active:
            hint = actions.with_arrivals(store, earlier, [ActionResult(lesson)])[0].arrival
        else:
            verb, effect = ("accept", "activates it") if lesson.live else ("restore", "brings it back")
            hint = f"`observer {verb} {lesson.id}` {effect}."
        notes = [documents.masking_note(lesson), lesson.missing, hint]
        if result != "queued":
            notes.insert(0, "You have this lesson already.")
            unused = [f"--{name}" for name, value in given.items() if value != getattr(lesson, name)]
            scope = {"--when-path": when_paths, "--when-command": when_commands}
            if unused := unused + [flag for flag, value in scope.items() if value and keeps_scope]:
                notes.append(f"It is unchanged: give {' and '.join(unused)} to `observer edit {lesson.id}`.")
        if result == "queued" and (alike := views.active(store, lesson)):
            notes.append("The closest active lessons, in case it repeats or contradicts one:")
            notes += [f"  {other.id}  {one_line(other.text)}" for other in alike]
            notes.append(f"`observer merge {lesson.id} ID` joins two; `observer deactivate ID` retires one.")
        cards.print_results(store, [(lesson, "\n".join(filter(None, notes)))], as_json=as_json)


def _as_given(source: str, kind: Kind) -> str:
    """An answer's file may be named from the current folder."""
    return os.path.abspath(source) if kind is Kind.ANSWER and os.path.isfile(source) else source
