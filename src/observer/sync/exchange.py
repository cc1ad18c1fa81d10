"""Syncs one person's lessons between their machines through a shared folder, and stores the last result.

Each machine reads all files in the folder, merges them into its database, and writes only its own file.
"""

import os
import secrets
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path

import msgspec
from msgspec import Struct

from observer.config.settings import Settings
from observer.core.errors import ObserverError, explain
from observer.core.locks import lock
from observer.core.model import Finding, Notice, Problem, digest
from observer.core.project import Place
from observer.core.times import iso_or_none
from observer.lessons import changes
from observer.lessons.forget import ForgetPlan, of_lessons
from observer.lessons.render import documents
from observer.store.changes import Syncing
from observer.store.store import Store
from observer.sync import folder as sync_folder
from observer.sync import merge, records
from observer.sync.folder import Key, MachineFile, Skipped

# A context that keeps the curator from running while lessons are forgotten.
Exclusion = Callable[[], AbstractContextManager[object]]
_LOCK_WAIT_SECS = 120


class Busy(ObserverError):
    pass


class Summary(Struct):
    """The state of this machine and its folder after a sync."""

    folder: str = ""
    machine: str = ""
    machines: list[str] = []  # the others
    lessons: int = 0  # on this machine
    waiting: list[merge.Waiting] = []
    skipped: list[Skipped] = []
    plain: list[str] = []  # other machines' unencrypted files that were imported

    @property
    def plain_warnings(self) -> list[str]:
        return [
            f"{path} is not encrypted. Upgrade its machine and run `observer sync` there. "
            "If that machine is gone and no lessons are waiting, delete the file."
            for path in self.plain
        ]


class Synced(Summary):
    """What a sync reports, with the ids of the lessons that it changed."""

    arrived: list[str] = []
    changed: list[str] = []
    forgotten: list[str] = []
    written: bool = False  # whether this machine's file changed


class LastSync(Summary):
    """What is stored of the last sync. `folder` records the user's consent."""

    home_inode: int = 0  # a home that is copied to another machine must not write the same file
    is_encrypted: bool = False  # if not, the user agreed to format 1, and has not seen the key
    confirmed: list[str] = []  # the checksums of the unencrypted files that the user agreed to import
    earlier_folders: list[str] = []  # they may still contain forgotten text
    at: float = 0
    error: str = ""
    fingerprint: int = 0  # of the lessons and the folder; while it stays the same, there is nothing to sync


class Forgotten(Struct):
    """What a forget could not remove from the sync folder."""

    error: str = ""
    still_in: list[Path] = []


def run(
    store: Store,
    folder: Path,
    here: Place | None = None,
    exclusion: Exclusion = nullcontext,
    confirmed: Collection[str] = (),
) -> Synced:
    """Sync with a folder that the user has agreed to.

    `here` is the current folder, which may be a clone that lessons wait for. `confirmed` has the
    checksums of the unencrypted files that the user has just agreed to import.
    """
    with _locked(store):
        return _sync_and_record(store, _prepared(store, folder, confirmed), here, exclusion)


def _prepared(store: Store, folder: Path, confirmed: Collection[str] = ()) -> LastSync:
    """Return the stored state, updated for a sync with this folder. A new or copied home gets a new name."""
    last, inode = last_sync(store), store.home.root.stat().st_ino
    if last.home_inode != inode:
        host = documents.slug(os.uname().nodename.partition(".")[0], "machine")
        last.machine, last.home_inode = f"{host}-{secrets.token_hex(3)}", inode
    last.earlier_folders = sorted({last.folder, *last.earlier_folders} - {"", str(folder)})
    last.folder, last.is_encrypted = str(folder), True
    last.confirmed = sorted(confirmed) or last.confirmed
    return last


def _sync_and_record(store: Store, last: LastSync, here: Place | None, exclusion: Exclusion) -> Synced:
    """Sync, and store the result or the error for `status`."""
    folder, stored = Path(last.folder), last_sync(store)
    if stored.folder != last.folder:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    if stored != last:
        last.fingerprint = 0
        store.meta.set("sync", last)  # before there is a file under the machine's name
    try:
        return _sync(store, last, here, exclusion)
    except (ObserverError, OSError) as error:
        gone = f"The sync folder {folder} is gone. Restore it, or choose another: `observer sync FOLDER`."
        last.error, last.fingerprint = explain(error) if folder.is_dir() else gone, 0
        raise ObserverError(last.error) from error
    finally:
        if last != stored:
            store.meta.set("sync", last)


def _sync(store: Store, last: LastSync, here: Place | None, exclusion: Exclusion) -> Synced:
    folder = Path(last.folder)
    key = sync_folder.required_key(store.home, folder)
    # Each part of the fingerprint is taken before its data is read, so a later change counts next time.
    file_stats = sync_folder.stats(folder)
    if not _is_due(store, last, digest(_lessons_fingerprint(store), file_stats, key.id), here):
        if not 0 <= time.time() - last.at < 60:  # `status` shows minutes, so an idle sync rarely writes
            last.at = time.time()
        return msgspec.convert(last, Synced, from_attributes=True)

    files, last.skipped = sync_folder.read_all(folder, key, last.machine, last.confirmed)
    projects = sorted({tuple(record.project) for file in files for record in file.records})
    records.follow_project_merges(store, projects)
    plan, forgotten = merge.plan(store, files, here), []
    if plan.forgotten or plan.stripped:
        with exclusion():
            forgotten = _apply_tombstones(store, plan)
        plan = merge.plan(store, files, here)
    records.add_tombstones(store, plan.tombstones)
    merge.apply(store, plan)
    records.follow_project_merges(store, projects)  # also for the projects that were just created

    lessons_fingerprint = _lessons_fingerprint(store)
    ours = MachineFile(last.machine, records.tombstones(store), records.read(store))
    changes.mark_shared(store, [record.lesson.id for record in ours.records])
    result = _report(store, last, files, plan)
    result.forgotten, result.written = forgotten, sync_folder.write(folder, ours, key)

    own_name = sync_folder.file_of(folder, last.machine).name
    file_stats |= {name: stat for name, stat in sync_folder.stats(folder).items() if name == own_name}
    last.fingerprint = digest(lessons_fingerprint, dict(sorted(file_stats.items())), key.id)
    last.at, last.error = time.time(), ""
    return result


def _is_due(store: Store, last: LastSync, fingerprint: int, here: Place | None) -> bool:
    finder = records.ProjectFinder(store, here)
    may_be_upgraded = any(skipped.is_newer for skipped in last.skipped)
    has_found_project = any(finder.find(waiting.names) for waiting in last.waiting)
    return fingerprint != last.fingerprint or may_be_upgraded or has_found_project


def _lessons_fingerprint(store: Store) -> int:
    totals = Syncing(store.database).totals()
    return digest(totals, records.project_names(store), store.meta.get("sync_tombstones"))


def _apply_tombstones(store: Store, plan: merge.SyncPlan) -> list[str]:
    """Forget what was forgotten elsewhere, and the lessons derived from it here. Return their ids."""
    records.finish_forget(store)
    for record in plan.stripped:
        records.remove_parts(store, record, plan.tombstones)
    local = of_lessons(store, [record.lesson.id for record in plan.forgotten])
    records.forget(store, local, None)
    return [lesson.id for lesson in local.lessons]


def _report(store: Store, last: LastSync, files: list[MachineFile], plan: merge.SyncPlan) -> Synced:
    """Update the summary in `last`, and return it with the lessons that the plan changes."""
    folder, others = Path(last.folder), [file for file in files if file.machine != last.machine]
    last.machines, last.waiting = [file.machine for file in others], plan.waiting
    last.plain = [str(sync_folder.file_of(folder, file.machine)) for file in others if file.checksum]
    last.lessons = sum(store.lessons.count_by_status().values())
    result = msgspec.convert(last, Synced, from_attributes=True)
    result.arrived = [entry.record.lesson.id for entry in plan.incoming if entry.is_new]
    result.changed = [entry.record.lesson.id for entry in plan.incoming if not entry.is_new]
    result.forgotten = [record.lesson.id for record in plan.forgotten]
    return result


def preview(
    store: Store, folder: Path, key: Key, here: Place | None, confirmed: Collection[str]
) -> tuple[merge.SyncPlan, Synced]:
    """Return what `run` would do and report, without changing anything."""
    last = _prepared(store, folder, confirmed)
    files, last.skipped = sync_folder.read_all(folder, key, last.machine, last.confirmed)
    plan = merge.plan(store, files, here)
    return plan, _report(store, last, files, plan)


def files_to_confirm(store: Store, folder: Path) -> dict[Path, str]:
    """Return the unencrypted files with their checksums, unless the user has agreed to them all."""
    checksums = sync_folder.plain_checksums(folder)
    return {} if set(last_sync(store).confirmed).issuperset(checksums.values()) else checksums


def forget(
    store: Store,
    settings: Settings,
    plan: ForgetPlan | None,
    exclusion: Exclusion = nullcontext,
    wait_secs: float = _LOCK_WAIT_SECS,
) -> Forgotten:
    """Forget, then sync, which removes the text from our file and tells the other machines.

    Without a plan, only finish a forget that was interrupted.
    """
    result, texts = Forgotten(), []
    with _locked(store, wait_secs):
        try:
            with exclusion():
                texts += records.finish_forget(store)
                texts += records.forget(store, plan, time.time()) if plan else []
        finally:  # it also fails when only a project's file could not be cleaned
            try:
                if folder := agreed_folder(store, settings):
                    _sync_and_record(store, _prepared(store, folder), None, exclusion)
                last, key = last_sync(store), sync_folder.load(store.home)
                for used in filter(None, [last.folder, *last.earlier_folders]):
                    result.still_in += sync_folder.files_holding(Path(used), texts, key)
            except (ObserverError, OSError) as error:
                result.error = explain(error)
    return result


def _locked(store: Store, wait_secs: float = _LOCK_WAIT_SECS) -> AbstractContextManager[object]:
    busy = Busy("Another sync or forget is still running. Nothing was changed: try again later.")
    return lock(store.home.root / ".sync.lock", wait_secs, busy)


# Consent and status


class SyncStatus(Struct):
    folder: str
    last_sync: str | None
    last_error: str | None
    machines: list[str]
    waiting: int


def last_sync(store: Store) -> LastSync:
    return msgspec.convert(store.meta.get("sync", {}), LastSync)


def chosen_folder(settings: Settings) -> Path | None:
    return Path(settings.sync.folder).expanduser().resolve() if settings.sync.folder else None


def agreed_folder(store: Store, settings: Settings) -> Path | None:
    """Return the folder that the user agreed to. The setting is not enough: it may come from dotfiles."""
    folder = chosen_folder(settings)
    return folder if folder and is_agreed(store, folder) else None


def is_agreed(store: Store, folder: Path) -> bool:
    last = last_sync(store)
    return last.is_encrypted and last.folder == str(folder)


def status(store: Store, settings: Settings) -> SyncStatus | None:
    if not (folder := chosen_folder(settings)):
        return None
    last = last_sync(store) if is_agreed(store, folder) else LastSync()
    waiting = sum(project.lessons for project in last.waiting)
    return SyncStatus(str(folder), iso_or_none(last.at), last.error or None, last.machines, waiting)


def findings(store: Store, settings: Settings) -> Iterator[Finding]:
    folder, last = chosen_folder(settings), last_sync(store)
    if not folder:
        return
    if str(folder) != last.folder:
        yield Notice(f"Nothing is synced with {folder} until you run `observer sync` once and confirm.")
    elif not last.is_encrypted:
        yield Problem(
            f"Sync has stopped, because your file in {folder} is not encrypted. "
            "Run `observer sync` once: it encrypts the file and shows you the key."
        )
    else:
        if last.error:
            yield Problem(f"Sync is failing. {last.error}")
        for skipped in last.skipped:
            yield Problem(str(skipped)) if skipped.is_newer or skipped.has_other_key else Notice(str(skipped))
        yield from map(Notice, last.plain_warnings)
