"""Keeps one person's lessons the same on all their machines, through a folder that they carry."""

import os
import secrets
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path

import msgspec
import portalocker
from msgspec import Struct, field
from msgspec.structs import replace

from observer.config.settings import Settings
from observer.core.errors import ObserverError, explain
from observer.core.model import digest
from observer.core.project import Place
from observer.lessons import changes
from observer.lessons.forget import ForgetPlan, of_lessons
from observer.lessons.render import documents
from observer.store.changes import Syncing
from observer.store.store import Store
from observer.sync import merge, records, state
from observer.sync.folder import Key, MachineFile, file_of, holding, key_ids, listing, load, read, write
from observer.sync.state import LastSync, Skipped, Standing

# A context that keeps the curator from running while lessons are forgotten.
Exclusion = Callable[[], AbstractContextManager[object]]
_LOCK_WAIT_SECS = 120


class Busy(ObserverError):
    pass


class Synced(Standing):
    arrived: list[str] = field(default_factory=list)
    changed: list[str] = field(default_factory=list)
    forgotten: list[str] = field(default_factory=list)
    written: bool = False  # whether this machine's file changed


class Preview(Struct):
    plan: merge.SyncPlan
    ours: MachineFile
    result: Synced


class Forgotten(Struct):
    """What a forgetting could not reach in the sync folder."""

    error: str = ""
    still_in: list[Path] = []


def preview(
    store: Store, folder: Path, key: Key, confirmed: Collection[str], here: Place | None, machine: str = ""
) -> Preview:
    """What a sync would do.

    `confirmed` has the checksums of the plain files to take in. `here` is the current folder, which may
    be a clone that lessons wait for.
    """
    machine = machine or _identified(store).machine
    ours = MachineFile(machine, records.load(store), records.read(store))
    snapshots, skipped = [], []
    # Our own file is read too: the database may have been restored from a backup that is older.
    for path in listing(folder):
        found = read(path, key)
        if isinstance(found, MachineFile) and found.checksum and found.checksum not in confirmed:
            found = Skipped(
                str(path),
                "it is not encrypted, so anyone may have written it. `observer sync` shows it, and asks.",
            )
        if isinstance(found, MachineFile):
            snapshots.append(found)
        elif path != file_of(folder, machine):
            skipped.append(found)
        elif found.is_newer:
            raise ObserverError(f"Cannot sync with {path}: {found.reason}")
    plan = merge.plan(ours, snapshots, records.Finder(store, here))
    others = [one for one in snapshots if one.machine != machine]
    result = Synced(str(folder), machine, [one.machine for one in others], len(ours.records))
    result.waiting, result.skipped = plan.waiting, skipped
    result.plain = [str(file_of(folder, one.machine)) for one in others if one.checksum]
    for arrival in plan.arrivals:
        (result.arrived if arrival.is_new else result.changed).append(arrival.record.lesson.id)
    result.forgotten = [record.lesson.id for record in plan.forgotten]
    return Preview(plan, ours, result)


def key_for(store: Store, folder: Path) -> Key:
    """This machine's key, if it is the folder's."""
    key, path = load(store.home), store.home.sync_key
    if key is None:
        raise ObserverError(
            f"The key {path} is gone. Put it back, or run `observer sync`, which asks for it."
        )
    if (in_use := key_ids(folder)) and key.id not in in_use:
        raise ObserverError(
            f"The files in {folder} have another key than {path}. Copy that file from a machine that syncs "
            "there; or move it aside, and `observer sync` asks for the key."
        )
    return key


def run(
    store: Store,
    folder: Path,
    here: Place | None = None,
    exclusion: Exclusion = nullcontext,
    confirmed: Collection[str] = (),
) -> Synced:
    """Sync with a folder that the user has agreed to."""
    with _locked(store):
        return _run(store, folder, here, exclusion, confirmed)


def forget(
    store: Store,
    settings: Settings,
    plan: ForgetPlan | None,
    exclusion: Exclusion = nullcontext,
    wait_secs: float = _LOCK_WAIT_SECS,
) -> Forgotten:
    """Carry out a forgetting, take the text out of our file in the folder, and tell the other machines.

    Without a plan, only finish a forgetting that was interrupted.
    """
    result, folder = Forgotten(), state.agreed_folder(store, settings)
    with _locked(store, wait_secs):
        texts = []
        try:
            with exclusion():
                texts = records.finish(store)
                texts += records.forget(store, plan, time.time()) if plan else []
        finally:  # it also fails when only a project's file could not be cleaned
            try:
                if folder:
                    _run(store, folder, None, exclusion)
                last = state.load(store)
                for one in filter(None, [last.folder, *last.earlier_folders]):
                    result.still_in += holding(Path(one), texts, load(store.home))
            except (ObserverError, OSError) as error:
                result.error = explain(error)
    return result


def _run(
    store: Store, folder: Path, here: Place | None, exclusion: Exclusion, confirmed: Collection[str] = ()
) -> Synced:
    last = replace(_identified(store), is_encrypted=True)
    if last.folder != str(folder):
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        earlier = sorted({last.folder, *last.earlier_folders} - {"", str(folder)})
        last = replace(last, folder=str(folder), earlier_folders=earlier, fingerprint=0)
    if confirmed:
        last = replace(last, confirmed=sorted(confirmed), fingerprint=0)
    if last != state.load(store):
        state.save(store, last)  # before there is a file under that name
    try:
        if not folder.is_dir():
            raise ObserverError(
                f"The sync folder {folder} is gone. Bring it back, or name another: `observer sync FOLDER`."
            )
        key = key_for(store, folder)
        if _has_news(store, folder, key, last, here):
            return _exchange(store, folder, key, last, here, exclusion)
    except (ObserverError, OSError) as error:
        state.save(store, replace(last, error=explain(error), fingerprint=0))
        raise
    if not 0 <= time.time() - last.at < 60:  # `status` tells the time to the minute
        state.save(store, replace(last, at=time.time()))
    return msgspec.convert(last, Synced, from_attributes=True)


def _has_news(store: Store, folder: Path, key: Key, last: LastSync, here: Place | None) -> bool:
    finder = records.Finder(store, here)
    is_same = last.fingerprint == digest(_lessons_fingerprint(store), _file_stats(folder), key.id)
    may_be_upgraded = any(one.is_newer for one in last.skipped)
    return not is_same or may_be_upgraded or any(finder.find(one.names) for one in last.waiting)


def _exchange(
    store: Store, folder: Path, key: Key, last: LastSync, here: Place | None, exclusion: Exclusion
) -> Synced:
    # Each half of the fingerprint is taken before its data is read, so a change meanwhile counts next time.
    files = _file_stats(folder)
    found, forgotten = preview(store, folder, key, last.confirmed, here, last.machine), []
    if records.follow_merges(store, found.plan.projects):
        found = preview(store, folder, key, last.confirmed, here, last.machine)
    if found.plan.forgotten or found.plan.stripped:
        with exclusion():
            forgotten = _follow_forgetting(store, found.plan)
        found = preview(store, folder, key, last.confirmed, here, last.machine)
    if found.plan.tombstones != found.ours.tombstones:
        records.add(store, found.plan.tombstones)
    merge.take(store, found.plan.arrivals, found.plan.present_ids)
    records.follow_merges(store, found.plan.projects)  # also for the projects that were just made
    lessons = _lessons_fingerprint(store)
    ours = MachineFile(last.machine, records.load(store), records.read(store))
    changes.mark_shared(store, [record.lesson.id for record in ours.records])
    written = write(folder, ours, key)
    own = file_of(folder, last.machine).name
    files = dict(sorted((files | {own: _file_stats(folder)[own]}).items()))
    result = replace(found.result, lessons=len(ours.records), forgotten=forgotten, written=written)
    standing = {name: getattr(result, name) for name in Standing.__struct_fields__}
    fingerprint = digest(lessons, files, key.id)
    state.save(store, replace(last, **standing, at=time.time(), error="", fingerprint=fingerprint))
    return result


def _follow_forgetting(store: Store, plan: merge.SyncPlan) -> list[str]:
    """Forget here what was forgotten elsewhere, with what this machine had made from it."""
    records.finish(store)
    for record in plan.stripped:
        records.remove_parts(store, record, plan.tombstones)
    local = of_lessons(store, [record.lesson.id for record in plan.forgotten])
    records.forget(store, local, None)
    return [lesson.id for lesson in local.lessons]


def _lessons_fingerprint(store: Store) -> int:
    totals = Syncing(store.database).totals()
    return digest(totals, records.of_all(store), store.meta.get("sync_tombstones"))


def _file_stats(folder: Path) -> dict[str, tuple[int, int, int]]:
    stats = {path.name: path.stat() for path in listing(folder) if path.exists()}
    return {name: (one.st_size, one.st_mtime_ns, one.st_ctime_ns) for name, one in stats.items()}


def _identified(store: Store) -> LastSync:
    """The last sync, with a name for this machine."""
    last, inode = state.load(store), store.home.root.stat().st_ino
    if last.home_inode == inode:
        return last
    host = documents.slug(os.uname().nodename.partition(".")[0], "machine")
    return replace(last, machine=f"{host}-{secrets.token_hex(3)}", home_inode=inode, fingerprint=0)


@contextmanager
def _locked(store: Store, wait_secs: float = _LOCK_WAIT_SECS) -> Iterator[None]:
    try:
        with portalocker.Lock(store.home.root / ".sync.lock", timeout=wait_secs):
            yield
    except portalocker.LockException:
        raise Busy("Another sync or forget is still running. Nothing was changed: try again later.") from None
