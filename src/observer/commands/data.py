"""Lessons out, lessons in, and forgetting."""

from pathlib import Path
from typing import Annotated

import msgspec
import typer

from observer.commands.context import known_place, opened, place_at
from observer.commands.options import Json, Yes, agreed
from observer.commands.printing import print_json, say
from observer.config import settings
from observer.core.errors import ObserverError, UsageError
from observer.core.wording import counted
from observer.curator import lock
from observer.impact import outcomes
from observer.lessons import answers, forgetting
from observer.sharing import importing, repository
from observer.sources.ingest import catch_up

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
        answers.withhold_stale(store)
        owner = store.projects.ensure(place)
        if to:
            path = ((Path(place.checkout) if project else Path.cwd()) / to).absolute()
            lessons, changed = repository.export_block(store, owner.id, path)
            result = repository.Exported(str(path), len(lessons), [path.name] * changed)
        else:
            result = repository.export(store, owner, Path(place.checkout))
    if as_json:
        print_json(msgspec.to_builtins(result))
        return
    changes = (
        f"{counted(len(result.written), 'file')} written, {len(result.removed)} removed"
        if result.written or result.removed
        else "nothing changed"
    )
    say(f"{counted(result.lessons, 'active lesson')} in {result.path}: {changes}.")
    if to:
        say("The block follows your lessons from now on. Delete it to stop that.")
    if result.queued:
        say(f"{counted(result.queued, 'lesson')} found there now in `observer review`.")


def import_(
    path: Annotated[Path, typer.Argument(help="A file or a folder.")],
    project: Target = None,
    as_json: Json = False,
) -> None:
    """Queue the lessons in a .observer folder, or those of arcforge, ECC, claude-reflect or rc."""
    with opened() as store:
        place = known_place(store, project) if project else None
        result = importing.run(store, path.absolute().parent.resolve() / path.absolute().name, place)
    if as_json:
        print_json(msgspec.to_builtins(result))
        return
    others = {
        "rejected there, so kept out of review": result.dismissed,
        "known already": result.known,
        "forgotten": result.forgotten,
        "without a lesson": result.not_lessons,
    }
    say(
        f"Queued {counted(result.queued, 'lesson')}",
        *(f"; {count} {what}" for what, count in others.items() if count),
        ".",
    )
    for path_of_project in result.projects:
        say((f"Project: {path_of_project}", "dim"))
    for skipped in result.skipped_files:
        say((f"Skipped {skipped}: it is no lesson file.", "dim"))


def forget(
    lesson: Annotated[
        str | None, typer.Option(metavar="ID", help="A lesson, with the messages that it quotes.")
    ] = None,
    session: Annotated[
        str | None, typer.Option(metavar="ID", help="A session, with the lessons that only it taught.")
    ] = None,
    project: Annotated[
        str | None, typer.Option(metavar="PATH", help="A project's sessions and lessons.")
    ] = None,
    history: Annotated[
        bool, typer.Option("--history", help="All events. Lessons stay, with their quotes.")
    ] = False,
    yes: Yes = False,
    as_json: Json = False,
) -> None:
    """Remove something for good, from the database, the backups and all files that observer wrote."""
    if sum(map(bool, (lesson, session, project, history))) != 1:
        raise UsageError("Give exactly one of --lesson, --session, --project and --history.")
    with opened() as store:
        catch_up(store, settings.load(store.home))
        if lesson:
            plan = forgetting.of_lesson(store, lesson)
        elif session:
            plan = forgetting.of_session(store, session)
        else:
            plan = (
                forgetting.of_project(store, store.projects.named(project).id)
                if project
                else forgetting.of_history(store)
            )
        events = store.events.count(plan.sessions)
        say("This removes, with no undo:", err=as_json)
        if plan.sessions or history:
            say(
                f"  - {counted(events, 'event')} of {counted(len(plan.sessions), 'session')}, "
                "and their lines in observations.jsonl",
                err=as_json,
            )
        for one in plan.lessons:
            say(
                f"  - the lesson {one.id} ({one.status.label}), its quotes and its files: {one.text}",
                err=as_json,
            )
            for path in forgetting.exported_files(store, one):
                say(f"      {path}", err=as_json)
        say(
            "  - the database's backups\nThe agents' own transcripts, and git history, stay as they are.",
            err=as_json,
        )
        if not agreed("Forget it?", yes=yes):
            raise typer.Abort
        with lock.analyzing(store.home, wait_secs=30):  # a run under way could send it, or store it again
            outcomes.measure(store)  # the counts outlive the events
            forgetting.carry_out(store, plan)
    if as_json:
        print_json(
            {"lessons": [one.id for one in plan.lessons], "sessions": len(plan.sessions), "events": events}
        )
    else:
        say("Forgotten. A rescan will not bring it back.")
