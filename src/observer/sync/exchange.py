"""Keeps one person's lessons the same on all their machines, through a folder that they carry.

Each machine reads all files in the folder, merges them into its database, and writes only its own file.
"""

import os
import secrets
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path

import msgspec
from msgspec import Struct

from observer.config.settings import Settings
from observer.core import locks
from observer.core.errors import ObserverError, explain
from observer.core.model import digest
from observer.core.project import Place
from observer.lessons import changes
from observer.lessons.forget import ForgetPlan, of_lessons
from observer.lessons.render import documents
from observer.store.changes import Syncing
from observer.store.store import Store
from observer.sync import folder as sync_folder
from observer.sync import merge, records, state
from observer.sync.folder import Key, MachineFile
from observer.sync.state import LastSync, Skipped, Summary, Synced

# A context that keeps the curator from running while lessons are forgotten.
Exclusion = Callable[[], AbstractContextManager[object]]
_LOCK_WAIT_SECS = 120


class Busy(ObserverError):
    pass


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
    checksums of the unencrypted files that the user has just agreed to take in.
    """
    with _locked(store):
        return _sync(store, folder, here, exclusion, confirmed)


def _sync(
    store: Store, folder: Path, here: Place | None, exclusion: Exclusion, confirmed: Collection[str] = ()
) -> Synced:
    with _recording(store, folder, confirmed) as last:
        key = sync_folder.required_key(store.home, folder)
        # Each part of the fingerprint is taken before its data is read, so a later change counts next time.
        file_stats = sync_folder.stats(folder)
        if not _is_due(store, last, digest(_lessons_fingerprint(store), file_stats, key.id), here):
            return msgspec.convert(last, Synced, from_attributes=True)

        files, skipped = sync_folder.read_all(folder, key, last.machine, last.confirmed)
        projects = sorted({tuple(record.project) for file in files for record in file.records})
        records.follow_project_merges(store, projects)
        plan, forgotten = merge.plan(store, files, here), []
        if plan.forgotten or plan.stripped:
            with exclusion():
                forgotten = _follow_forgetting(store, plan)
            plan = merge.plan(store, files, here)
        records.add_tombstones(store, plan.tombstones)
        merge.apply(store, plan)
        records.follow_project_merges(store, projects)  # also for the projects that were just made

        lessons_fingerprint = _lessons_fingerprint(store)
        ours = MachineFile(last.machine, records.tombstones(store), records.read(store))
        changes.mark_shared(store, [record.lesson.id for record in ours.records])
        result = _report(folder, last.machine, files, skipped, plan)
        result.lessons, result.forgotten = len(ours.records), forgotten
        result.written = sync_folder.write(folder, ours, key)

        own_name = sync_folder.file_of(folder, last.machine).name
        file_stats |= {name: stat for name, stat in sync_folder.stats(folder).items() if name == own_name}
        last.fingerprint = digest(lessons_fingerprint, dict(sorted(file_stats.items())), key.id)
        last.at, last.error = time.time(), ""
        for name in Summary.__struct_fields__:
            setattr(last, name, getattr(result, name))
        return result


def preview(
    store: Store, folder: Path, key: Key, here: Place | None, confirmed: Collection[str]
) -> tuple[merge.SyncPlan, Synced]:
    """Return what `run` would do and report. Change nothing."""
    last = _last_sync(store, confirmed)
    files, skipped = sync_folder.read_all(folder, key, last.machine, last.confirmed)
    plan = merge.plan(store, files, here)
    result = _report(folder, last.machine, files, skipped, plan)
    result.lessons = sum(store.lessons.count_by_status().values())
    return plan, result


def files_to_confirm(store: Store, folder: Path) -> dict[Path, str]:
    """Return the unencrypted files with their checksums, unless the user has agreed to them all."""
    checksums = sync_folder.plain_checksums(folder)
    return {} if set(state.load(store).confirmed).issuperset(checksums.values()) else checksums


def forget(
    store: Store,
    settings: Settings,
    plan: ForgetPlan | None,
    exclusion: Exclusion = nullcontext,
    wait_secs: float = _LOCK_WAIT_SECS,
) -> Forgotten:
    """Carry out a forget and sync, so that the text leaves our file and the other machines are told.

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
                if folder := state.agreed_folder(store, settings):
                    _sync(store, folder, None, exclusion)
                last, key = state.load(store), sync_folder.load(store.home)
                for used in filter(None, [last.folder, *last.earlier_folders]):
                    result.still_in += sync_folder.files_holding(Path(used), texts, key)
            except (ObserverError, OSError) as error:
                result.error = explain(error)
    return result


def _locked(store: Store, wait_secs: float = _LOCK_WAIT_SECS) -> AbstractContextManager[object]:
    busy = Busy("Another sync or forget is still running. Nothing was changed: try again later.")
    return locks.hold(store.home.root / ".sync.lock", wait_secs, busy)


@contextmanager
def _recording(store: Store, folder: Path, confirmed: Collection[str]) -> Iterator[LastSync]:
    """Yield the state of the last sync, for this folder. Save it afterwards, with the error if any."""
    last = _last_sync(store, confirmed)
    last.is_encrypted = True
    if last.folder != str(folder):
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        last.earlier_folders = sorted({last.folder, *last.earlier_folders} - {"", str(folder)})
        last.folder, last.fingerprint = str(folder), 0
    state.save(store, last)  # before there is a file under the machine's name
    try:
        _require_folder(folder)
        try:
            yield last
        finally:  # it may have gone meanwhile, and that is then the cause of any other error
            _require_folder(folder)
    except (ObserverError, OSError) as error:
        last.error, last.fingerprint = explain(error), 0
        state.save(store, last)
        raise
    if not 0 <= time.time() - last.at < 60:  # `status` tells the time to the minute
        last.at = time.time()
    state.save(store, last)


def _require_folder(folder: Path) -> None:
    if not folder.is_dir():
        raise ObserverError(
            f"The sync folder {folder} is gone. Bring it back, or name another: `observer sync FOLDER`."
        )


def _last_sync(store: Store, confirmed: Collection[str]) -> LastSync:
    """Load the state of the last sync. A home that is new or was copied gets a new machine name."""
    last, inode = state.load(store), store.home.root.stat().st_ino
    if last.home_inode != inode:
        host = documents.slug(os.uname().nodename.partition(".")[0], "machine")
        last.machine, last.home_inode, last.fingerprint = f"{host}-{secrets.token_hex(3)}", inode, 0
    if confirmed:
        last.confirmed, last.fingerprint = sorted(confirmed), 0
    return last


def _is_due(store: Store, last: LastSync, fingerprint: int, here: Place | None) -> bool:
    finder = records.ProjectFinder(store, here)
    may_be_upgraded = any(skipped.is_newer for skipped in last.skipped)
    has_project_come = any(finder.find(waiting.names) for waiting in last.waiting)
    return fingerprint != last.fingerprint or may_be_upgraded or has_project_come


def _lessons_fingerprint(store: Store) -> int:
    totals = Syncing(store.database).totals()
    return digest(totals, records.project_names(store), store.meta.get("sync_tombstones"))


def _follow_forgetting(store: Store, plan: merge.SyncPlan) -> list[str]:
    """Forget what was forgotten elsewhere, and what this machine had made from it. Return the ids."""
    records.finish_forget(store)
    for record in plan.stripped:
        records.remove_parts(store, record, plan.tombstones)
    local = of_lessons(store, [record.lesson.id for record in plan.forgotten])
    records.forget(store, local, None)
    return [lesson.id for lesson in local.lessons]


def _report(
    folder: Path, machine: str, files: list[MachineFile], skipped: list[Skipped], plan: merge.SyncPlan
) -> Synced:
    others = [file for file in files if file.machine != machine]
    return Synced(
        folder=str(folder),
        machine=machine,
        machines=[file.machine for file in others],
        waiting=plan.waiting,
        skipped=skipped,
        plain=[str(sync_folder.file_of(folder, file.machine)) for file in others if file.checksum],
        arrived=[entry.record.lesson.id for entry in plan.incoming if entry.is_new],
        changed=[entry.record.lesson.id for entry in plan.incoming if not entry.is_new],
        forgotten=[record.lesson.id for record in plan.forgotten],
    )
