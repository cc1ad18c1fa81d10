"""`observer sync`."""

from collections import Counter
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from observer.commands.context import opened, place_at
from observer.commands.options import Json, Yes, agreed, is_interactive
from observer.config import settings
from observer.core.errors import ObserverError, UsageError
from observer.core.text import counted, one_line
from observer.daemon.jobs import while_forgetting
from observer.lessons import guards
from observer.lessons.render import documents
from observer.store.store import Store
from observer.sync import exchange, state
from observer.sync.folder import Key, key_ids, plain_checksums, save
from observer.sync.records import label
from observer.terminal.printing import print_json, say, short_path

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
    for heading, records in changes.items():
        if not records:
            continue
        statuses = Counter(one.lesson.status.label for one in records).most_common()
        tell((heading, "bold"), f" ({', '.join(f'{count:,} {status}' for status, count in statuses)}):")
        # What acts at once comes first: guards, then the other active lessons.
        ranked = sorted(records, key=lambda one: (not one.lesson.active, not one.lesson.guard, one.project))
        for record in ranked[:limit]:
            lesson, project = record.lesson, label(record.project)
            tell(
                (f"  {lesson.id} {lesson.status.label}, {project}: ", "dim"),
                one_line(documents.as_given(lesson)),
            )
            if lesson.guard:
                tell(f"      Its guard {guards.describe(lesson.guard)}.")
        if limit and len(records) > limit:
            tell(f"  And {len(records) - limit:,} more. --dry-run lists all.")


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
