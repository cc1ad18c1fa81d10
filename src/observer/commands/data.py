"""The commands that move lessons out and in: export, import, sync and forget."""

import os
from collections import Counter
from functools import partial
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from observer.commands.context import known_place, opened, place_at
from observer.commands.options import DryRun, Global, Json, ProjectPath, Yes, agreed, is_interactive
from observer.config import settings
from observer.core.errors import ObserverError, UsageError
from observer.core.model import Status
from observer.core.project import locate
from observer.core.text import counted, one_line
from observer.lessons import forget as forgetting
from observer.lessons import guards
from observer.lessons.forget import ForgetPlan
from observer.lessons.render import blocks, documents
from observer.opening import while_forgetting
from observer.sharing import export as sharing
from observer.sharing import imports
from observer.sources import ingest
from observer.store.lessons import Filter
from observer.store.store import Store
from observer.sync import exchange, records
from observer.sync import folder as sync_folder
from observer.sync.merge import SyncPlan
from observer.terminal.printing import print_json, say, short_path

_SKIPPED_SHOWN = 10
_LESSONS_SHOWN = 15  # of each kind of change, so that the question stays on the screen with them


def export(
    to: Annotated[Path | None, Option(metavar="FILE", help="Write to CLAUDE.md or similar instead.")] = None,
    project: ProjectPath = None,
    as_json: Json = False,
) -> None:
    """Write the project's active lessons to .observer/, to commit."""
    place = place_at(project)
    if not Path(place.checkout).is_dir():
        raise ObserverError(f"Cannot export to {place.checkout}: there is no such folder. Check the path.")
    with opened() as store:
        owner = store.projects.ensure(place)
        if to:
            path = ((Path(place.checkout) if project else Path.cwd()) / to).absolute()
            result = sharing.export_block(store, owner.id, path)
        else:
            result = sharing.export(store, owner, Path(place.checkout))
        active = store.lessons.find(Filter(statuses=[Status.ACTIVATED], projects=[owner.id]))
        result.personal = sum(lesson.personal for lesson in active)
    if as_json:
        print_json(result)
        return
    changes = "nothing changed"
    if result.written or result.removed:
        changes = f"{counted(len(result.written), 'file')} written, {len(result.removed)} removed"
    say(f"{counted(result.lessons, 'active lesson')} in {result.path}: {changes}.")
    if result.personal:
        say(f"Left out: {counted(result.personal, 'personal lesson')}.")
    if to:
        for line in result.removed:
            say(f"Removed: {one_line(line)}")
        say("Your lines in the block now update with your lessons. Delete the block to stop that.")
    if result.queued:
        say(f"Queued {counted(result.queued, 'lesson')} found there: `observer review`.")


def import_(
    path: Annotated[Path, Argument(help="A file or a folder.")],
    accept: Annotated[bool, Option("--accept", help="Activate without review.")] = False,
    is_global: Global = False,
    project: ProjectPath = None,
    as_json: Json = False,
) -> None:
    """Queue rules from an instruction file or another tool for review.

    Reads CLAUDE.md and similar files, rules, memory and .observer folders, and the files of arcforge, ECC,
    claude-reflect and rc.
    """
    if project and is_global:
        raise UsageError("Give --project or --global, not both.")
    with opened() as store:
        place = known_place(store, project) if project else None
        full = Path(os.path.abspath(path.expanduser()))
        full = full.parent.resolve() / full.name  # a link to the file itself is not followed
        result = imports.run(store, full, place, is_global=is_global, accept=accept)
    if as_json:
        print_json(result)
    else:
        _show_import(result, accept=accept)


def _show_import(result: imports.Imported, *, accept: bool) -> None:
    if result.passed_over:
        say("Skipped as not a lesson (use `observer add` for any that is one):")
        for passed in result.passed_over:
            say((f"  {passed.source}  {passed.text}", "dim"), wrap=False)
        say()
    for candidate in result.candidates:
        source = f"  {candidate.source}"
        say((f"{candidate.id}  ", "cyan"), one_line(candidate.text), (source, "dim"), indent=10)
        for other in candidate.closest:
            say((f"          similar to the active {other.id}: ", "yellow"), one_line(other.text))
    others = {
        "dismissed in the source, so not queued": result.dismissed,
        "known already": result.known,
        "forgotten": result.forgotten,
        "skipped as not a lesson": result.not_lessons,
    }
    counts = "".join(f"; {count} {what}" for what, count in others.items() if count)
    say(f"Queued {counted(result.queued, 'lesson')}{counts}.")
    if accept:
        say(f"Activated {counted(len(result.activated), 'lesson')}.")
    for left in result.not_activated:
        say((f"Not activated: {left.id}  ", "yellow"), one_line(left.text), (f"  {left.reason}", "dim"))
    for project in result.projects:
        say((f"Project: {project}", "dim"))
    for note in result.notes:
        say(note)
    for skipped in result.skipped_files[:_SKIPPED_SHOWN]:
        say((f"Skipped {skipped}: {'it is a link' if os.path.islink(skipped) else 'unknown format'}.", "dim"))
    if more := len(result.skipped_files[_SKIPPED_SHOWN:]):
        say((f"Skipped {more:,} more; --json lists them.", "dim"))
    if result.queued and not accept:
        say("Next: ", ("observer review", "bold"))


def sync_(
    folder: Annotated[str | None, Argument(help="Such as ~/dotfiles/observer; remembered.")] = None,
    dry_run: DryRun = False,
    yes: Yes = False,
    as_json: Json = False,
) -> None:
    """Sync and back up lessons through a shared folder."""
    with opened() as store:
        remembered = exchange.chosen_folder(settings.load(store.home))
        if not (chosen := Path(folder).expanduser().resolve() if folder else remembered):
            raise UsageError("Name the folder once: `observer sync FOLDER`, such as ~/dotfiles/observer.")
        if chosen.exists() and not chosen.is_dir():
            raise ObserverError(f"Cannot sync with {chosen}: it is a file. Name the folder that holds it.")
        ask_key = partial(_ask_key, chosen) if is_interactive() else None
        key = sync_folder.choose_key(store.home, chosen, ask_key)
        is_first = not exchange.is_agreed(store, chosen)
        can_confirm = dry_run or is_first or yes or is_interactive()
        plain = exchange.files_to_confirm(store, chosen) if can_confirm else {}
        if dry_run or is_first or plain:
            plan, result = exchange.preview(store, chosen, key, place_at(), plain.values())
            _show_plan(plan, chosen, None if dry_run else _LESSONS_SHOWN)
            _show_terms(store, result, list(plain), is_first=is_first)
        if dry_run:
            (print_json if as_json else _show_left_out)(result)
            return
        if is_first and not agreed("Sync with this folder from now on?", yes=yes):
            raise typer.Abort
        if plain and not is_first and not agreed("Import it?", yes=yes):
            plain = {}
        if not store.home.sync_key.exists():
            sync_folder.save(store.home, key)
            if key.id not in sync_folder.key_ids(chosen):
                _show_key(store.home.sync_key, key.text)
        result = exchange.run(store, chosen, place_at(), partial(while_forgetting, store), plain.values())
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


def _ask_key(folder: Path) -> str:
    say(f"The files in {short_path(str(folder))} are encrypted. The first sync showed their key.", err=True)
    return str(typer.prompt("Key", hide_input=True, err=True))


def _show_key(path: Path, key: str) -> None:
    say(f"\nThis is your sync key, saved in {short_path(str(path))}:")
    say((f"  {key}", "bold"), wrap=False)
    say("Keep it in a password manager. Your other machines need it, and so does the backup.\n")


def _show_plan(plan: SyncPlan, folder: Path, limit: int | None) -> None:
    if not folder.exists():
        say(f"{short_path(str(folder))} does not exist yet, so nothing arrives from it.")
    elif not plan.incoming and not plan.forgotten:
        say(f"Nothing arrives from {short_path(str(folder))}.")
    changes = {
        "These arrive": [entry.record for entry in plan.incoming if entry.is_new],
        "These change, and will then be": [entry.record for entry in plan.incoming if not entry.is_new],
        "These were forgotten on another machine, and will be deleted": plan.forgotten,
    }
    for heading, listed in changes.items():
        if not listed:
            continue
        statuses = Counter(record.lesson.status.label for record in listed).most_common()
        say((heading, "bold"), f" ({', '.join(f'{count:,} {status}' for status, count in statuses)}):")
        # What takes effect at once comes first: guards, then the other active lessons.
        ranked = sorted(listed, key=lambda one: (not one.lesson.active, not one.lesson.guard, one.project))
        for record in ranked[:limit]:
            lesson = record.lesson
            label = f"  {lesson.id} {lesson.status.label}, {records.label(record.project)}: "
            say((label, "dim"), one_line(documents.as_given(lesson)))
            if lesson.guard:
                say(f"      Its guard {guards.describe(lesson.guard)}.")
        if limit and len(listed) > limit:
            say(f"  And {len(listed) - limit:,} more. --dry-run lists all.")


def _show_terms(store: Store, result: exchange.Synced, plain: list[Path], *, is_first: bool) -> None:
    for path in plain:
        say(
            f"{short_path(str(path))} is plain text, as observer 0.2 wrote it. "
            "Anyone who can write there may have changed it, so check what arrives."
        )
    if is_first:
        say(
            f"\nYour lessons ({result.lessons:,} on this machine) go into the folder with their "
            "quotes, encrypted. Only machines with your key can read or change them."
        )
    if is_first and records.tombstones(store).ids:
        say("What you have forgotten on this machine will be forgotten on the others too.")


def _show_left_out(result: exchange.Synced) -> None:
    for waiting in result.waiting:
        say(str(waiting))
    for warning in (*map(str, result.skipped), *result.plain_warnings):
        say(("· ", "yellow"), warning)


def forget(
    lesson: Annotated[str | None, Option(metavar="ID", help="A lesson and the messages it quotes.")] = None,
    session: Annotated[str | None, Option(metavar="ID", help="A session and lessons unique to it.")] = None,
    project: Annotated[str | None, Option(metavar="PATH", help="A project's sessions and lessons.")] = None,
    history: Annotated[bool, Option("--history", help="All events. Lessons keep their quotes.")] = False,
    yes: Yes = False,
    as_json: Json = False,
) -> None:
    """Delete data permanently, also from backups and generated files."""
    named = sum(map(bool, (lesson, session, project, history)))
    with opened(resume_forget=False) as store:
        chosen, exclusion = settings.load(store.home), partial(while_forgetting, store)
        if forgetting.load_job(store):
            left = exchange.forget(store, chosen, None, exclusion)
            say("Finished a forget that was interrupted.", err=True)
            is_gone = lesson and any(gone.startswith(lesson) for gone in records.tombstones(store).ids)
            if not named or is_gone:
                _show_forgotten(store, left, ForgetPlan(), 0, as_json=as_json)
                return
        if named != 1:
            raise UsageError("Give exactly one of --lesson, --session, --project and --history.")
        ingest.read_own_log(store, chosen)
        if lesson:
            plan = forgetting.of_lesson(store, lesson)
        elif session:
            plan = forgetting.of_session(store, session)
        elif project:
            plan = forgetting.of_project(store, store.projects.named(project).id)
        else:
            plan = forgetting.of_history(store)
        events = store.events.count(plan.sessions)
        _show_forget_plan(store, plan, events, exchange.agreed_folder(store, chosen))
        if not agreed("Forget it?", yes=yes):
            raise typer.Abort
        _show_forgotten(store, exchange.forget(store, chosen, plan, exclusion), plan, events, as_json=as_json)


def _show_forget_plan(store: Store, plan: ForgetPlan, events: int, folder: Path | None) -> None:
    say("This removes, with no undo:")
    if plan.sessions or plan.raw_history:
        sessions = counted(len(plan.sessions), "session")
        say(f"  - {counted(events, 'event')} of {sessions}, and their lines in observations.jsonl")
    if plan.lessons:
        say(f"  - {counted(len(plan.lessons), 'lesson')}, with all quotes and files:")
    for lesson in plan.lessons:
        say((f"    {lesson.id} ({lesson.status.label})  ", "dim"), lesson.text, indent=6)
        for path in blocks.exported_files(store, lesson):
            say(f"      {path}")
    say("  - the database's backups\nThe agents' own transcripts, and git history, stay as they are.")
    for lesson in plan.same_words:
        say(
            f"The lesson {lesson.id} has, or once had, the same words but was not made from it, so it stays. "
            f"`observer forget --lesson {lesson.id}` removes it too."
        )
    if folder and not plan.raw_history:
        say(f"It is also deleted from {folder}, and from your other machines when they sync.")
        if locate(str(folder)).in_git:
            say("That folder is in git: git's history keeps the text of what was committed.")


def _show_forgotten(
    store: Store, left: exchange.Forgotten, plan: ForgetPlan, events: int, *, as_json: bool
) -> None:
    if left.error:
        raise ObserverError(f"It is gone from this machine, but not yet from the sync folder. {left.error}")
    if as_json:
        removed = {
            "lessons": [lesson.id for lesson in plan.lessons],
            "sessions": len(plan.sessions),
            "events": events,
            "namesakes": [lesson.id for lesson in plan.same_words],
            "still_in": list(map(str, left.still_in)),
        }
        print_json(removed)
        return
    say("Forgotten. A rescan will not bring it back.")
    chosen = settings.load(store.home)
    for path in left.still_in:
        if path.parent == exchange.agreed_folder(store, chosen):
            say(f"It stays in {path} until that machine syncs. If that machine is gone, delete the file.")
        else:
            say(f"It stays in {path}, which is not being synced. Sync with that folder, or delete the file.")
    for notice in blocks.findings(store, chosen):
        say(notice.detail)
