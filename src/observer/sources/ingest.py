"""Brings files into the store. Events and the position behind them commit together."""

import contextlib
import multiprocessing
import os
import signal
import stat
import time
from collections.abc import Callable, Collection, Iterable, Iterator
from multiprocessing.connection import Connection
from pathlib import Path
from typing import NamedTuple

import msgspec
from msgspec import Struct

from observer.config.settings import Home, Settings
from observer.core.errors import explain
from observer.core.model import Event, Progress
from observer.core.project import Place
from observer.sources import boilerplate, discovery, removed_folders
from observer.sources.discovery import Scope
from observer.sources.reader import Batch, ParserState
from observer.sources.removed_folders import Joined
from observer.sources.tailer import DAMAGE, Piece, Position, Tail, UnknownFormat
from observer.store.positions import FileRecord, Start
from observer.store.projects import Placed
from observer.store.store import Store


# Stores what a reader made, as far as its projects may be read.
class Stored(NamedTuple):
    events: int
    sessions: list[str]
    barred: list[Start]  # where what was left out happened


class BatchWriter:
    def __init__(self, store: Store, scope: Scope) -> None:
        self._store, self._scope = store, scope
        self._projects: dict[tuple[str, str], str] = {}

    def write(self, batch: Batch, agent: str, memory: ParserState) -> Stored:
        """Call it inside a transaction."""
        store, now = self._store, time.time()
        by_session: dict[str, list[Event]] = {}
        for event in batch.events.values():
            if event.kind != "edit" or self._may_read_edit(event):
                by_session.setdefault(event.session, []).append(event)
        count, stored, barred = 0, [], [Start(folder) for folder in sorted(batch.barred)]
        for key, events in by_session.items():
            place = batch.places.get(key) or (memory.folder, memory.origin)
            if not self._scope.allows(*place, key):
                barred.append(Start(*place))
                continue
            # A fork starts with copies, a forgotten session with tombstones: neither counts yet.
            if store.sessions.get(key) or store.events.any_unknown(events):
                session = store.sessions.open(key, agent, self._project_id(*place, key), events[0].at)
                if any(event.kind == "user" and event.tool for event in events):
                    store.retractions.expect_sifting()
                count += store.events.add(session, events, Progress.NEW, now)
                stored.append(key)
        if (
            not batch.places
            and not os.path.isdir(memory.folder)
            and (own := store.sessions.get(memory.session))
        ):
            start = self._scope.place(memory.folder, memory.origin)
            if memory.folder.startswith("/") and not start.in_git:
                batch.clues.origins.add(start.origin)
                store.vanished.place(own.key, Placed(memory.folder))
            store.vanished.add_clues(own.id, batch.clues.identifying())
        for old_key, new_key in batch.renames if stored else ():
            store.events.rename(old_key, new_key)
        for message in store.retractions.in_session(memory.session, list(batch.retracted)):
            store.retractions.retract({message: ""}, batch.retracted[message])
        if batch.sightings:
            store.sightings.add(batch.sightings)
            store.sessions.remeasure(sighting.session for sighting in batch.sightings)
        return Stored(count, stored, barred)

    def _may_read_edit(self, edit: Event) -> bool:
        folder = edit.text.rpartition("/")[0]
        is_disabled = edit.text.startswith("/") and self._scope.is_disabled(folder, "", edit.session)
        return not is_disabled and not self._scope.skips(edit.text)

    def _project_id(self, folder: str, origin: str, session: str) -> str:
        origin, placed_in = self._scope.evidence(folder, origin, session)
        if project := self._store.projects.get(placed_in):
            return project.id
        if (folder, origin) not in self._projects:
            self._projects[folder, origin] = self._store.projects.ensure(self._scope.place(folder, origin)).id
        return self._projects[folder, origin]


EVENTS_AT_ONCE = 2000  # of several files; it keeps the write lock short


class Tally(Struct):
    files: int = 0
    events: int = 0
    skipped_lines: int = 0
    damage: list[str] = []  # where and why, for some of those lines
    passed_over: int = 0  # files with a project that may not be read
    unknown: list[str] = []
    unreadable: list[str] = []
    joined: list[Joined] = []

    def add(self, other: "Tally") -> None:
        for name in self.__struct_fields__:
            setattr(self, name, getattr(self, name) + getattr(other, name))


def stamp(status: os.stat_result) -> tuple[int, int, int]:
    return status.st_ino % 2**63, status.st_size, status.st_mtime_ns


class _Ending(NamedTuple):
    """A file's last piece, read and not yet stored."""

    piece: Piece
    position: Position
    record: FileRecord
    status: os.stat_result


class Ingester:
    def __init__(
        self, store: Store, settings: Settings, scope: Scope, on_piece: Callable[[], None] = lambda: None
    ) -> None:
        self.store, self.settings, self.scope = store, settings, scope
        self._on_piece = on_piece
        self._writer = BatchWriter(store, scope)
        self._has_swept = False
        self.tally = Tally()

    def changed(self, paths: Iterable[str]) -> dict[str, int]:
        """The files that are worth opening, with their sizes."""
        stamps, passed_over = self.store.files.stamps(), self.store.files.passed_over()
        with_problems = self.store.files.problems()
        sizes, waiting = {}, {}
        for path in paths:
            try:
                status = os.stat(path)
            except FileNotFoundError:
                continue
            except OSError:
                sizes[path] = 0  # reading it records the reason
                continue
            if not stat.S_ISREG(status.st_mode):
                continue
            if self.scope.skips(path):
                self.tally.passed_over += 1
            elif stamps.get(path) != stamp(status) or path in with_problems:
                sizes[path] = status.st_size
            elif path in passed_over:
                waiting[path] = status.st_size
        unread = self.store.files.without_sessions()
        starts = {
            path: next((one for one in places if one.session), None) for path, places in passed_over.items()
        }
        due = [path for path in sizes if path not in stamps or path in unread or starts.get(path)]
        due += filter(starts.get, waiting)
        if self.store.projects.any_disabled():  # what was read may turn out to be of a disabled project
            due += self.store.files.of_projects([one.id for one in self.store.projects.strays()])
        self._place({path: starts.get(path) for path in due})
        self._has_swept = True
        for path, size in waiting.items():
            if self._now_allowed(passed_over[path]):
                sizes[path] = size
            else:
                self.tally.passed_over += 1
        return sizes

    def has_changed(self, path: str) -> bool:
        """As `changed`, for one file: it does not load the records of all."""
        record = self.store.files.get(path) or FileRecord(path)
        return os.path.isfile(path) and (
            (record.inode, record.size, record.mtime_ns) != stamp(os.stat(path))
            or bool(record.problem)
            or self._now_allowed(record.passed_over)
        )

    def read_all(self, paths: Collection[str]) -> None:
        if not self._has_swept:
            records = (self.store.files.get(path) or FileRecord(path) for path in paths)
            self._place({one.path: None for one in records if not (one.sessions or one.passed_over)})
        for path in paths:
            self.read(path)
        self.finish()

    def finish(self) -> None:
        """What only several files together can show: which text recurs, and whose a removed folder was."""
        boilerplate.remove_boilerplate(self.store)
        if self._has_swept or self.tally.events:
            self.tally.joined += removed_folders.place_stored(self.store)
            self.scope.reconsider()

    def read_together(self, paths: Iterable[str]) -> None:
        """Files share a transaction, since each commit rewrites much of the index of events."""
        endings: list[_Ending] = []
        for path in paths:
            self.read(path, endings)
            if sum(len(one.piece.batch.events) for one in endings) >= EVENTS_AT_ONCE:
                self._commit_together(endings)
                endings = []
        if endings:
            self._commit_together(endings)

    def read(self, path: str, endings: list[_Ending] | None = None) -> None:
        """One file of many; `finish` follows the last. Given `endings`, its last piece is left there."""
        if self.scope.skips(path):
            return
        record = self.store.files.get(path) or FileRecord(path)
        try:
            with open(path, "rb", buffering=2**18) as file:
                status = os.fstat(file.fileno())
                if not record.position and not record.passed_over:
                    record = self._moved_here(path, status) or record
                if self._now_allowed(record.passed_over):
                    record.position = b""

                def is_barred(folder: str) -> bool:
                    return self.scope.bars(folder, "", tail.position.memory.session)

                tail: Tail = Tail(Path(path), file, record.position, is_barred)
                self._follow(tail, record, status, endings)
        except FileNotFoundError:
            return
        except UnknownFormat as error:
            self._note(record, str(error), self.tally.unknown)
        except OSError as error:
            error.filename = error.filename or path
            self._note(record, explain(error), self.tally.unreadable)
        except DAMAGE as error:
            problem = (
                f"Skipped {path}: it cannot be read ({type(error).__name__}). Move it away, or report this."
            )
            self._note(record, problem, self.tally.unreadable)

    def _follow(
        self, tail: Tail, record: FileRecord, status: os.stat_result, endings: list[_Ending] | None
    ) -> None:
        if tail.from_start:
            record = FileRecord(record.path)
        record.problem, record.inode, record.size = "", stamp(status)[0], -1
        memory = tail.position.memory
        for piece in tail.pieces(lambda folder, origin: self.scope.allows(folder, origin, memory.session)):
            if piece.last and endings is not None:
                endings.append(_Ending(piece, tail.position, record, status))
                return
            with self.store.transaction():
                self._commit(piece, tail.position, record, status)
            self._on_piece()
        if record.size < 0:  # nothing to tell its format by, so far
            record.inode, record.size, record.mtime_ns = stamp(status)
            self.store.files.save(record)
        self._count(record)

    def _commit_together(self, endings: list[_Ending]) -> None:
        before = Tally()
        before.add(self.tally)
        try:
            with self.store.transaction():
                for ending in endings:
                    self._commit(*ending)
                    self._count(ending.record)
        except (OSError, *DAMAGE):
            # All was rolled back. Read one by one, a file that cannot be stored costs only itself.
            self.tally = before
            # The writer may know a project that was never committed.
            self._writer = BatchWriter(self.store, self.scope)
            for ending in endings:
                self.read(ending.record.path)
        self._on_piece()

    def _count(self, record: FileRecord) -> None:
        self.tally.files += 1
        self.tally.passed_over += bool(record.passed_over)

    def _commit(self, piece: Piece, position: Position, record: FileRecord, status: os.stat_result) -> None:
        memory = position.memory
        record.agent = position.agent
        if piece.last:
            record.inode, record.size, record.mtime_ns = stamp(status)
        if memory.folder and not self.scope.allows(memory.folder, memory.origin, memory.session):
            record.passed_over = [Start(memory.folder, memory.origin, memory.session)]
            self._remember_worktree(self.scope.place(memory.folder, memory.origin))
        # A transcript may start with a message and name its folder only in the next line.
        elif memory.folder or piece.batch.places or not piece.batch.events:
            events, sessions, barred = self._writer.write(piece.batch, position.agent, memory)
            self.tally.events += events
            record.sessions = list(dict.fromkeys(record.sessions + sessions))
            record.passed_over = list(dict.fromkeys(record.passed_over + barred))
            record.skipped_lines += piece.skipped.count
            gave_nothing = not piece.batch.events and not piece.batch.sightings
            record.bytes_without_events = record.bytes_without_events + piece.size if gave_nothing else 0
            # The open calls of a barred project must not be stored either.
            if barred:
                memory.open_calls = {
                    id: call for id, call in memory.open_calls.items() if call.session in record.sessions
                }
            record.position = msgspec.json.encode(position)
            self.tally.skipped_lines += piece.skipped.count
            self.tally.damage += [piece.skipped.first] if piece.skipped.count else []
        self.store.files.save(record)

    def _place(self, files: dict[str, Start | None]) -> None:
        self.tally.joined += removed_folders.place_unread(self.store, self.scope, files)
        self.scope.reconsider()

    def _remember_worktree(self, place: Place) -> None:
        """Once it is removed, nothing else may tell that its sessions belong to a disabled project."""
        if place.in_git and (project := self.store.projects.find(place)) and not place.submodule:
            self.store.projects.remember_checkout(place, project)

    def _now_allowed(self, places: list[Start]) -> bool:
        return any(self.scope.allows(*place) for place in places)

    def _moved_here(self, path: str, status: os.stat_result) -> FileRecord | None:
        for record in self.store.files.with_inode(stamp(status)[0]):
            if not (os.path.exists(record.path) and os.path.samestat(os.stat(record.path), status)):
                self.store.files.remove(record.path)
                record.path = path
                return record
        return None

    def _note(self, record: FileRecord, problem: str, listed: list[str]) -> None:
        listed.append(problem)
        record = self.store.files.get(record.path) or FileRecord(record.path)  # without what was rolled back
        if record.problem != problem:
            record.problem = problem
            self.store.files.save(record)


# Reads many files at once. A long scan shares them with a second process, for a second core.
# Below this, starting a process costs more than it saves.
SHARE_FROM_BYTES = 48 * 2**20
GROUP_BYTES, GROUP_FILES = 6 * 2**20, 50


def read_all(ingester: Ingester, sizes: dict[str, int], on_read: Callable[[int], None]) -> None:
    if sum(sizes.values()) < SHARE_FROM_BYTES or (os.cpu_count() or 1) < 2 or ingester.store.is_scratch:
        for group in _groups(sizes):
            ingester.read_together(group)
            on_read(sum(group.values()))
    else:
        _share(ingester, sizes, on_read)
    ingester.finish()


def _groups(sizes: dict[str, int]) -> Iterator[dict[str, int]]:
    """The files that are stored together, with their sizes."""
    group: dict[str, int] = {}
    for path, size in sizes.items():
        if group and (len(group) == GROUP_FILES or sum(group.values()) + size > GROUP_BYTES):
            yield group
            group = {}
        group[path] = size
    if group:
        yield group


def _share(ingester: Ingester, sizes: dict[str, int], on_read: Callable[[int], None]) -> None:
    """This process and its helper take the files from opposite ends of the list."""
    groups = list(_groups(sizes))
    ingester.store.database.expect_many_writes()
    context = multiprocessing.get_context("spawn")  # an SQLite connection must not cross a fork
    ours, theirs = context.Pipe()
    scope = ingester.scope
    helper = context.Process(
        target=_help,
        args=(theirs, ingester.store.home, ingester.settings, scope.named, scope.only),
        daemon=True,
    )
    helper.start()
    theirs.close()
    given: list[dict[str, int]] = []

    def collect() -> None:
        ingester.tally.add(ours.recv())
        on_read(sum(given.pop(0).values()))

    start = 0
    try:
        while start < len(groups):
            # If the helper fails, its files are read here, where the error can be shown.
            with contextlib.suppress(EOFError, ConnectionError):
                while ours.poll():
                    collect()
                while len(given) < 2 and start < len(groups) - 1:
                    given.append(groups.pop())
                    ours.send(given[-1])
            ingester.read_together(groups[start])
            on_read(sum(groups[start].values()))
            start += 1
        with contextlib.suppress(EOFError, ConnectionError):
            while given:
                collect()
    finally:
        helper.kill()
        helper.join()
    for group in given:
        ingester.read_together(group)


def _help(pipe: Connection, home: Home, settings: Settings, named: bool, only: str | None) -> None:
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    # The pipe breaks when the scan dies, so this never outlives it by more than a few files.
    with contextlib.suppress(Exception), Store(home) as store:
        store.database.expect_many_writes()
        ingester = Ingester(store, settings, Scope(store, settings, named=named, only=only))
        while True:
            ingester.tally = Tally()
            ingester.read_together(pipe.recv())
            pipe.send(ingester.tally)


# Our own observations.jsonl, which the hooks write.
ROTATE_BYTES = 10 * 2**20


def read(store: Store, settings: Settings) -> None:
    """Read what is new, so that reports are right without the daemon. Once read, a long one is rotated."""
    ingester = Ingester(store, settings, Scope(store, settings))
    logs = [str(source.root) for source in discovery.own_logs(store.home)]
    ingester.read_all([path for path in logs if ingester.has_changed(path)])
    log = store.home.observations
    if needs_rotation(log) and not ingester.tally.unreadable:
        with store.transaction():  # so that two processes do not both rotate
            if needs_rotation(log):
                log.replace(store.home.rotated_observations)


def needs_rotation(log: Path) -> bool:
    return log.exists() and log.stat().st_size > ROTATE_BYTES
