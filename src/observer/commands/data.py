"""Lessons out and lessons in."""

import os
from collections import Counter
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from observer.commands.context import known_place, opened, place_at
from observer.commands.options import Json, Yes, agreed, is_interactive
from observer.config import settings
from observer.core.errors import ObserverError, UsageError
from observer.core.project import locate
from observer.core.text import counted, one_line
from observer.lessons import guards
from observer.lessons.forget import (
    ForgetPlan,
    exported_files,
    load_job,
    of_history,
    of_lesson,
    of_project,
    of_session,
)
from observer.lessons.render import documents, leftovers
from observer.lessons.render.publish import write_snapshot
from observer.opening import while_forgetting
from observer.sharing import export as sharing_export
from observer.sharing import imports
from observer.sources import ingest
from observer.store.store import Store
from observer.sync import exchange, records, state
from observer.sync.folder import Key, key_ids, plain_checksums, save
from observer.sync.records import label
from observer.terminal.printing import print_json, say, short_path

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


# `observer sync`.
_LESSONS_SHOWN = 15  # of each kind of change, so that the question stays on the screen with them


def sync_(
    folder: Annotated[
        str | None,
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
        remembered = state.chosen_folder(settings.load(store.home))
        if not (chosen := Path(folder).expanduser().resolve() if folder else remembered):
            raise UsageError("Name the folder once: `observer sync FOLDER`, such as ~/dotfiles/observer.")
        if chosen.exists() and not chosen.is_dir():
            raise ObserverError(f"Cannot sync with {chosen}: it is a file. Name the folder that holds it.")
        key, is_first = _key(store, chosen), not state.is_agreed(store, chosen)
        confirmed, plain = state.load(store).confirmed, plain_checksums(chosen)
        can_ask = dry_run or is_first or yes or is_interactive()
        unseen = [path for path, checksum in plain.items() if can_ask and checksum not in confirmed]
        if dry_run or is_first or unseen:
            found = exchange.preview(store, chosen, key, plain.values(), place_at())
            _show_plan(found, chosen, None if dry_run else _LESSONS_SHOWN, err=as_json)
            _show_terms(found, unseen, is_first=is_first, err=as_json)
            if dry_run:
                if as_json:
                    print_json(found.result)
                else:
                    _show_left_out(found.result)
                return
            if not agreed("Sync with this folder from now on?" if is_first else "Take it in?", yes=yes):
                if is_first:
                    raise typer.Abort
                unseen = []
        if not store.home.sync_key.exists():
            save(store.home, key)
            if key.id not in key_ids(chosen):
                _show_key(store, key, err=as_json)
        exclusion = partial(while_forgetting, store)
        result = exchange.run(store, chosen, place_at(), exclusion, plain.values() if unseen else ())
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


def _key(store: Store, folder: Path) -> Key:
    """This machine's key, the one that the folder needs, or a new one. Nothing is saved yet."""
    if store.home.sync_key.exists():
        return exchange.key_for(store, folder)
    if not (in_use := key_ids(folder)):
        return Key.new()
    remedy = (
        f"Copy {short_path(str(store.home.sync_key))} from a machine that syncs there, or run this in a "
        "terminal and paste the key. If the key is lost, name an empty folder."
    )
    if not is_interactive():
        raise ObserverError(f"The files in {folder} are encrypted, and this machine has no key. {remedy}")
    say(f"The files in {short_path(str(folder))} are encrypted. The first sync showed their key.", err=True)
    key = Key.parse(typer.prompt("Key", hide_input=True, err=True))
    if key is None or key.id not in in_use:
        raise ObserverError(f"That is not the key of these files. {remedy}")
    return key


def _show_key(store: Store, key: Key, *, err: bool) -> None:
    say(f"\nThis is your sync key, saved in {short_path(str(store.home.sync_key))}:", err=err)
    say((f"  {key.text}", "bold"), err=err, wrap=False)
    say("Keep it in a password manager. Your other machines need it, and so does the backup.\n", err=err)


def _show_plan(found: exchange.Preview, folder: Path, limit: int | None, *, err: bool) -> None:
    plan, tell = found.plan, partial(say, err=err)
    if not folder.exists():
        tell(f"{short_path(str(folder))} does not exist yet, so nothing arrives from it.")
    elif not plan.arrivals and not plan.forgotten:
        tell(f"Nothing arrives from {short_path(str(folder))}.")
    changes = {
        "These arrive": [one.record for one in plan.arrivals if one.is_new],
        "These change, and will then be": [one.record for one in plan.arrivals if not one.is_new],
        "These were forgotten on another machine, and go for good": plan.forgotten,
    }
    for heading, listed in changes.items():
        if not listed:
            continue
        statuses = Counter(one.lesson.status.label for one in listed).most_common()
        tell((heading, "bold"), f" ({', '.join(f'{count:,} {status}' for status, count in statuses)}):")
        # What acts at once comes first: guards, then the other active lessons.
        ranked = sorted(listed, key=lambda one: (not one.lesson.active, not one.lesson.guard, one.project))
        for record in ranked[:limit]:
            lesson, project = record.lesson, label(record.project)
            tell(
                (f"  {lesson.id} {lesson.status.label}, {project}: ", "dim"),
                one_line(documents.as_given(lesson)),
            )
            if lesson.guard:
                tell(f"      Its guard {guards.describe(lesson.guard)}.")
        if limit and len(listed) > limit:
            tell(f"  And {len(listed) - limit:,} more. --dry-run lists all.")


def _show_terms(found: exchange.Preview, plain: list[Path], *, is_first: bool, err: bool) -> None:
    for path in plain:
        say(
            f"{short_path(str(path))} is plain text, as observer 0.2 wrote it. "
            "Anyone who can write there may have changed it, so check what arrives.",
            err=err,
        )
    if is_first:
        say(
            f"\nYour lessons ({len(found.ours.records):,} on this machine) go into the folder with their "
            "quotes, encrypted. Only machines with your key can read or change them.",
            err=err,
        )
    if is_first and found.ours.tombstones.ids:
        say("What you have forgotten on this machine will be forgotten on the others too.", err=err)


def _show_left_out(result: exchange.Synced) -> None:
    for waiting in result.waiting:
        say(str(waiting))
    for warning in (*map(str, result.skipped), *result.plain_warnings):
        say(("· ", "yellow"), warning)


# `observer forget`.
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
