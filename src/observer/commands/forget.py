"""`observer forget`."""

from functools import partial
from typing import Annotated

import typer

from observer.commands.context import opened
from observer.commands.options import Json, Yes, agreed
from observer.config import settings
from observer.core.errors import ObserverError, UsageError
from observer.core.project import locate
from observer.core.text import counted
from observer.daemon.jobs import while_forgetting
from observer.lessons.forget import (
    ForgetPlan,
    exported_files,
    load_job,
    of_history,
    of_lesson,
    of_project,
    of_session,
)
from observer.lessons.render import leftovers
from observer.sources import ingest
from observer.store.store import Store
from observer.sync import exchange, records, state
from observer.terminal.printing import print_json, say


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
    named = sum(map(bool, (lesson, session, project, history)))
    with opened(finish_forgetting=False) as store:
        chosen, exclusion = settings.load(store.home), partial(while_forgetting, store)
        if load_job(store):
            left = exchange.forget(store, chosen, None, exclusion)
            say("Finished a forget that was interrupted.", err=True)
            if not named or (lesson and any(one.startswith(lesson) for one in records.load(store).ids)):
                _report(store, left, ForgetPlan(), 0, as_json=as_json)
                return
        if named != 1:
            raise UsageError("Give exactly one of --lesson, --session, --project and --history.")
        ingest.read(store, chosen)
        if lesson:
            plan = of_lesson(store, lesson)
        elif session:
            plan = of_session(store, session)
        else:
            plan = of_project(store, store.projects.named(project).id) if project else of_history(store)
        events = store.events.count(plan.sessions)
        say("This removes, with no undo:", err=as_json)
        if plan.sessions or history:
            say(
                f"  - {counted(events, 'event')} of {counted(len(plan.sessions), 'session')}, "
                "and their lines in observations.jsonl",
                err=as_json,
            )
        if plan.lessons:
            say(f"  - {counted(len(plan.lessons), 'lesson')}, with all quotes and files:", err=as_json)
        for one in plan.lessons:
            say((f"    {one.id} ({one.status.label})  ", "dim"), one.text, err=as_json, indent=6)
            for path in exported_files(store, one):
                say(f"      {path}", err=as_json)
        say(
            "  - the database's backups\nThe agents' own transcripts, and git history, stay as they are.",
            err=as_json,
        )
        for one in plan.namesakes:
            say(
                f"The lesson {one.id} has the same words but was not made from it, so it stays. "
                f"`observer forget --lesson {one.id}` removes it too.",
                err=as_json,
            )
        if (folder := state.agreed_folder(store, chosen)) and not history:
            say(f"It also goes from {folder}, and from your other machines when they sync.", err=as_json)
            if locate(str(folder)).in_git:
                say("That folder is in git: git's history keeps the text of what was committed.", err=as_json)
        if not agreed("Forget it?", yes=yes):
            raise typer.Abort
        _report(store, exchange.forget(store, chosen, plan, exclusion), plan, events, as_json=as_json)


def _report(store: Store, left: exchange.Forgotten, plan: ForgetPlan, events: int, *, as_json: bool) -> None:
    if left.error:
        raise ObserverError(f"It is gone from this machine, but not yet from the sync folder. {left.error}")
    if as_json:
        print_json(
            {
                "lessons": [one.id for one in plan.lessons],
                "sessions": len(plan.sessions),
                "events": events,
                "namesakes": [one.id for one in plan.namesakes],
                "still_in": list(map(str, left.still_in)),
            }
        )
        return
    say("Forgotten. A rescan will not bring it back.")
    chosen = settings.load(store.home)
    for path in left.still_in:
        if path.parent == state.agreed_folder(store, chosen):
            say(f"It stays in {path} until that machine syncs. If that machine is gone, delete the file.")
        else:
            say(f"It stays in {path}, which is not being synced. Sync with that folder, or delete the file.")
    for notice in leftovers.findings(store, chosen).notices:
        say(notice)
