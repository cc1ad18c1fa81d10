"""`observer sync`."""

from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from observer.commands.context import opened, place_at
from observer.commands.options import Json, Yes, agreed
from observer.commands.printing import print_json, say, short_path
from observer.config import settings
from observer.core.errors import ObserverError, UsageError
from observer.core.wording import counted, one_line
from observer.daemon.syncing import while_forgetting
from observer.lessons import guarding
from observer.lessons.render import documents
from observer.sharing import sync
from observer.sharing.machines import last_sync, project_names


def sync_(
    folder: Annotated[
        Path | None,
        typer.Argument(help="A folder that you carry: dotfiles, Syncthing, iCloud. It is remembered."),
    ] = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Show what would arrive. Change nothing.")
    ] = False,
    yes: Yes = False,
    as_json: Json = False,
) -> None:
    """Keep your lessons the same on all your machines, and backed up, through a folder."""
    with opened() as store:
        remembered = last_sync.chosen_folder(settings.load(store.home))
        if not (chosen := folder.expanduser().resolve() if folder else remembered):
            raise UsageError("Name the folder once: `observer sync FOLDER`, such as ~/dotfiles/observer.")
        if chosen.exists() and not chosen.is_dir():
            raise ObserverError(f"Cannot sync with {chosen}: it is a file. Name the folder that holds it.")
        is_first = str(chosen) != last_sync.load(store).folder
        if dry_run or is_first:
            found = sync.preview(store, chosen, place_at())
            _show(found, chosen, is_first, err=as_json)
            if dry_run:
                if as_json:
                    print_json(found.result(chosen))
                else:
                    _show_left_out(found.result(chosen))
                return
            if not agreed("Sync with this folder from now on?", yes=yes):
                raise typer.Abort
        result = sync.run(store, chosen, place_at(), partial(while_forgetting, store))
        if chosen != remembered:
            settings.save(store.home, "sync.folder", short_path(str(chosen)))
    if as_json:
        print_json(result)
        return
    changes = {"arrived": result.arrived, "changed": result.changed, "forgotten": result.forgotten}
    news = ", ".join(f"{len(ids):,} {what}" for what, ids in changes.items() if ids) or "nothing arrived"
    others = counted(len(result.machines), "other machine") if result.machines else "no other machine yet"
    say(f"Synced {counted(result.lessons, 'lesson')} with {short_path(result.folder)} ({others}): {news}.")
    if result.written:
        say((f"Wrote observer-{result.machine}.jsonl.", "dim"))
    _show_left_out(result)


def _show(found: sync.Preview, folder: Path, is_first: bool, *, err: bool) -> None:
    plan, tell = found.plan, partial(say, err=err)
    if not plan.arrivals and not plan.forgotten:
        tell(f"Nothing arrives from {short_path(str(folder))}.")
    for is_new, heading in ((True, "These arrive:"), (False, "These change, and will then be:")):
        arrivals = [one.record for one in plan.arrivals if one.is_new is is_new]
        if arrivals:
            tell((heading, "bold"))
        for record in sorted(arrivals, key=lambda one: (one.project, not one.lesson.active)):
            lesson, project = record.lesson, project_names.label(record.project) or "global"
            tell(
                (f"  {lesson.id} {lesson.status.label}, {project}: ", "dim"),
                one_line(documents.as_given(lesson)),
            )
            if lesson.guard:
                tell(f"      Its guard {guarding.describe(lesson.guard)}.")
    if plan.forgotten:
        tell(("These were forgotten on another machine, and go for good:", "bold"))
    for record in plan.forgotten:
        tell((f"  {record.lesson.id}: ", "dim"), one_line(record.lesson.text))
    if is_first:
        tell(
            f"\nYour lessons ({len(found.ours.records):,} on this machine) go into the folder as plain text, "
            "with their quotes from your sessions.\nKeep it private: whoever can write there can activate "
            "lessons on all your machines, or have them forgotten."
        )
        if found.ours.tombstones.ids:
            tell("What you have forgotten on this machine will be forgotten on the others too.")


def _show_left_out(result: sync.Synced) -> None:
    for waiting in result.waiting:
        say(last_sync.describe_waiting(waiting))
    for skipped in result.skipped:
        say(("· ", "yellow"), str(skipped))
