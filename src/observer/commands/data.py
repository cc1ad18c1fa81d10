"""Lessons out and lessons in."""

import os
from pathlib import Path
from typing import Annotated

import typer

from observer.commands.context import known_place, opened, place_at
from observer.commands.options import Json
from observer.core.errors import ObserverError, UsageError
from observer.core.text import counted, one_line
from observer.lessons import grounding
from observer.lessons.render.publish import write_snapshot
from observer.sharing import export as sharing_export
from observer.sharing import imports
from observer.terminal.printing import print_json, say

_SKIPPED_SHOWN = 10

Target = Annotated[
    str | None, typer.Option("--project", metavar="PATH", help="This project, not the current one.")
]


def export(
    to: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Keep a marked block in CLAUDE.md, AGENTS.md or GEMINI.md."),
    ] = None,
    project: Target = None,
    as_json: Json = False,
) -> None:
    """Write this project's active lessons to .observer/, to be committed."""
    place = place_at(project)
    if not Path(place.checkout).is_dir():
        raise ObserverError(f"Cannot export to {place.checkout}: there is no such folder. Check the path.")
    with opened() as store:
        grounding.withhold_stale(store)
        owner = store.projects.ensure(place)
        if to:
            path = ((Path(place.checkout) if project else Path.cwd()) / to).absolute()
            result = sharing_export.export_block(store, owner.id, path)
            write_snapshot(store)  # those lessons rank last now
        else:
            result = sharing_export.export(store, owner, Path(place.checkout))
    if as_json:
        print_json(result)
        return
    changes = (
        f"{counted(len(result.written), 'file')} written, {len(result.removed)} removed"
        if result.written or result.removed
        else "nothing changed"
    )
    say(f"{counted(result.lessons, 'active lesson')} in {result.path}: {changes}.")
    if to:
        for line in result.removed:
            say(f"Removed: {one_line(line)}")
        say("Your lines in the block follow your lessons from now on. Delete the block to stop that.")
    if result.queued:
        say(f"{counted(result.queued, 'lesson')} found there now in `observer review`.")


def import_(
    path: Annotated[Path, typer.Argument(help="A file or a folder.")],
    project: Target = None,
    is_global: Annotated[
        bool, typer.Option("--global", help="For all projects, such as the rules in your own CLAUDE.md.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Queue the rules of an instruction file, or another tool's lessons, for review.

    It reads CLAUDE.md and its like, a rules folder, a memory folder, a .observer folder, and the files of
    arcforge, ECC, claude-reflect and rc. It changes none of them.
    """
    if project and is_global:
        raise UsageError("Give --project or --global, not both.")
    with opened() as store:
        place = known_place(store, project) if project else None
        full = Path(os.path.abspath(path.expanduser()))
        result = imports.run(store, full.parent.resolve() / full.name, place, is_global=is_global)
    if as_json:
        print_json(result)
    else:
        _show(result)


def _show(result: imports.Imported) -> None:
    if result.passed_over:
        say("Passed over as no lesson (`observer add` takes any that is one):")
        for one in result.passed_over:
            say((f"  {one.source}  {one.text}", "dim"), wrap=False)
        say()
    for candidate in result.candidates:
        say(
            (f"{candidate.id}  ", "cyan"),
            one_line(candidate.text),
            (f"  {candidate.source}", "dim"),
            indent=10,
        )
        for alike in candidate.closest:
            say((f"          close to the active {alike.id}: ", "yellow"), one_line(alike.text))
    others = {
        "rejected there, so kept out of review": result.dismissed,
        "known already": result.known,
        "forgotten": result.forgotten,
        "passed over as no lesson": result.not_lessons,
    }
    say(
        f"Queued {counted(result.queued, 'lesson')}",
        *(f"; {count} {what}" for what, count in others.items() if count),
        ".",
    )
    for path_of_project in result.projects:
        say((f"Project: {path_of_project}", "dim"))
    for note in result.notes:
        say(note)
    for skipped in result.skipped_files[:_SKIPPED_SHOWN]:
        say((f"Skipped {skipped}: it is {'a link' if os.path.islink(skipped) else 'no lesson file'}.", "dim"))
    if more := len(result.skipped_files[_SKIPPED_SHOWN:]):
        say((f"Skipped {more:,} more; --json lists them.", "dim"))
    if result.queued:
        say("Next: ", ("observer review", "bold"))
