"""Reads transcripts into the store. Events and the cursor after them commit in one transaction."""

import contextlib
import gc
import multiprocessing
import os
import signal
import sys
import time
from collections.abc import Callable, Collection, Iterable, Iterator
from itertools import accumulate
from multiprocessing.connection import Connection
from pathlib import Path

import msgspec
from msgspec import Struct

from observer.config.settings import Home, Settings
from observer.core.errors import explain
from observer.core.model import Event, Progress
from observer.sources import boilerplate, removed_folders
from observer.sources.discovery import Scope
from observer.sources.reader import DAMAGE, REWIND, Batch, Cursor, ParserState, Piece, ReadOptions
from observer.sources.tailer import UnknownFormat, source_at
from observer.store.positions import FileRecord, Stamp, Start
from observer.store.store import Store

EVENTS_AT_ONCE, FILES_AT_ONCE = 4000, 100  # in one transaction; this keeps the write lock short
SHARE_FROM_BYTES = 48 * 2**20  # below this, starting a second process costs more than it saves
ROTATE_BYTES = 10 * 2**20


class Tally(Struct):
    files: int = 0
    events: int = 0
    skipped_lines: int = 0
    damage: list[str] = []  # the location and cause of some of those lines
    passed_over: int = 0  # files with a project that may not be read
    unknown: list[str] = []
    unreadable: list[str] = []
    joined: list[removed_folders.Joined] = []

    def add(self, other: "Tally") -> None:
        for name in self.__struct_fields__:
            setattr(self, name, getattr(self, name) + getattr(other, name))


class Ingester:
    def __init__(
        self, store: Store, settings: Settings, scope: Scope, on_piece: Callable[[], None] = lambda: None
    ) -> None:
        self.store, self.settings, self.scope = store, settings, scope
        self.tally = Tally()
        self._on_piece = on_piece
        self._is_sweep = False

    def changed(self, paths: Iterable[str]) -> dict[str, int]:
        """Start a sweep: return the transcripts at these paths that need reading, with their sizes."""
        self._is_sweep = True
        return self._due(paths)

    def read_all(self, paths: Collection[str]) -> None:
        """Read what `changed` returned or, without a sweep, what is new at a few paths."""
        for name in paths if self._is_sweep else self._due(paths):
            self.read([name])
        self.finish()

    def read(self, names: Iterable[str]) -> None:
        """Read transcripts in shared transactions, since each commit rewrites much of the events' index."""
        pending: list[tuple[Piece, FileRecord]] = []
        for name in names:
            with self._noting_problems(name):
                pending += self._read_to_last_piece(name)
            events = sum(len(piece.batch.events) for piece, _ in pending)
            if events >= EVENTS_AT_ONCE or len(pending) == FILES_AT_ONCE:
                self._commit_together(pending)
                pending = []
        self._commit_together(pending)

    def finish(self) -> None:
        """Do the work that compares files: remove scripts' prompts, and find removed folders' projects."""
        boilerplate.remove_boilerplate(self.store)
        if self._is_sweep or self.tally.events:
            self.tally.joined += removed_folders.place_stored(self.store)
            self.scope.clear_caches()

    def _due(self, paths: Iterable[str]) -> dict[str, int]:
        finished = self.store.files.finished() if self._is_sweep else set()
        stamps = {}
        for name, stamp in self._stamps(paths):
            if self.scope.skips(name):
                self.tally.passed_over += 1
            elif (name, *stamp) not in finished:
                stamps[name] = stamp
        unchanged: dict[str, list[Start]] = {}  # each with the folders that were left out
        unplaced: dict[str, Start | None] = dict.fromkeys(stamps)
        for record in self.store.files.several(list(stamps)):
            if record.stamp == stamps[record.path] and not record.problem:
                unchanged[record.path] = record.passed_over
            # Finding a left-out transcript's project reads all of it, so only a sweep tries again.
            if self._is_sweep and (starts := [start for start in record.passed_over if start.session]):
                unplaced[record.path] = starts[0]
            elif record.sessions or record.passed_over or record.path in unchanged:
                del unplaced[record.path]
        self._place(unplaced, stamps)
        idle = {name for name, places in unchanged.items() if not self._allows_any(places)}
        self.tally.passed_over += sum(1 for name in idle if unchanged[name])
        return {name: stamp.size for name, stamp in stamps.items() if name not in idle}

    def _stamps(self, paths: Iterable[str]) -> Iterator[tuple[str, Stamp]]:
        for path in paths:
            try:
                stamps = source_at(path).changed()
            except FileNotFoundError:
                continue
            except OSError:
                stamps = {path: Stamp(size=0)}  # reading it records the reason
            if path not in stamps and self.store.files.get(path).problem:
                self.store.files.remove(path)  # a database that can be read again
            yield from stamps.items()

    def _place(self, starts: dict[str, Start | None], stamps: dict[str, Stamp]) -> None:
        projects = self.store.projects
        # A session that was read earlier may turn out to belong to a disabled project.
        if self._is_sweep and projects.any_disabled():
            doubtful = self.store.files.of_projects([project.id for project in projects.placeholders()])
            starts |= {name: starts.get(name) for name in doubtful}
        self.tally.joined += removed_folders.place_unread(self.store, self.scope, starts, stamps)
        self.scope.clear_caches()

    def _read_to_last_piece(self, name: str) -> Iterator[tuple[Piece, FileRecord]]:
        """Commit all pieces of a transcript but the last, and yield that one."""
        source = source_at(name)
        stamp = source.changed().get(name)
        if not stamp or self.scope.skips(name):
            return
        record = self.store.files.get(name)
        if not record.cursor and not record.passed_over:
            record = self._moved_here(name, stamp) or record
        is_resumed = record.cursor and not self._allows_any(record.passed_over)
        cursor = msgspec.json.decode(record.cursor, type=Cursor) if is_resumed else Cursor()
        options = ReadOptions(self.scope.allows, self.scope.bars, barred_paths=self.scope.barred_paths)
        for piece in source.pieces(cursor, options):
            if piece.start == 0:
                record = FileRecord(name)
            record.problem, record.stamp = "", stamp if piece.is_last else Stamp(stamp.inode)
            if piece.is_last:
                yield piece, record
            else:
                self._commit([(piece, record)])

    def _commit_together(self, pending: list[tuple[Piece, FileRecord]]) -> None:
        if len(pending) == 1:
            with self._noting_problems(pending[0][1].path):
                self._commit(pending)
        elif pending:
            try:
                self._commit(pending)
            except (OSError, *DAMAGE):  # all was rolled back, so retry each alone to skip only the bad one
                for _, record in pending:
                    self.read([record.path])

    def _commit(self, pieces: list[tuple[Piece, FileRecord]]) -> None:
        tally = Tally()
        with self.store.transaction():
            for piece, record in pieces:
                self._store_piece(piece, record, tally)
        self.tally.add(tally)
        self._on_piece()

    def _store_piece(self, piece: Piece, record: FileRecord, tally: Tally) -> None:
        batch, state, projects = piece.batch, piece.cursor.state, self.store.projects
        record.agent = piece.cursor.agent
        if state.folder and not self.scope.allows(*state.start):
            record.passed_over = [state.start]
            # After a worktree is removed, only this record shows that it was a disabled project's.
            place = self.scope.place(state.folder, state.origin)
            if place.in_git and not place.submodule and (project := projects.find(place)):
                projects.remember_checkout(place, project)
        # A transcript may start with a message and name its folder only in the next line.
        elif state.folder or batch.places or not batch.events:
            events, sessions, barred = store_batch(self.store, self.scope, batch, record.agent, state)
            record.sessions = list(dict.fromkeys(record.sessions + sessions))
            record.passed_over = list(dict.fromkeys(record.passed_over + barred))
            record.skipped_lines += batch.skipped_lines
            record.bytes_without_events += piece.cursor.offset - piece.start
            if batch.events or batch.activity:
                record.bytes_without_events = 0
            if barred:  # the cursor must not store the open calls of an excluded project either
                calls = state.open_calls.items()
                state.open_calls = {id: call for id, call in calls if call.session in record.sessions}
            record.cursor = msgspec.json.encode(piece.cursor)
            tally.events += events
            tally.skipped_lines += batch.skipped_lines
            tally.damage += batch.damage
        self.store.files.save(record)
        if piece.is_last:
            tally.files += 1
            tally.passed_over += bool(record.passed_over)

    def _allows_any(self, places: list[Start]) -> bool:
        return any(self.scope.allows(*place) for place in places)

    def _moved_here(self, path: str, stamp: Stamp) -> FileRecord | None:
        for record in self.store.files.with_inode(stamp.inode):
            if not (os.path.exists(record.path) and os.path.samefile(record.path, path)):
                self.store.files.remove(record.path)
                record.path = path
                return record
        return None

    @contextlib.contextmanager
    def _noting_problems(self, name: str) -> Iterator[None]:
        """Record why a transcript cannot be read or stored, and go on with the others."""
        try:
            yield
        except FileNotFoundError:
            pass
        except UnknownFormat as error:
            self._note(name, str(error), self.tally.unknown)
        except OSError as error:
            error.filename = error.filename or name
            self._note(name, explain(error), self.tally.unreadable, is_unreadable=True)
        except DAMAGE as error:
            problem = f"Skipped {name}: reading it raised {type(error).__name__}. Move it, or report a bug."
            self._note(name, problem, self.tally.unreadable)

    def _note(self, name: str, problem: str, problems: list[str], *, is_unreadable: bool = False) -> None:
        problems.append(problem)
        record = self.store.files.get(name)
        if (record.problem, record.is_unreadable) != (problem, is_unreadable):
            record.problem, record.is_unreadable = problem, is_unreadable
            self.store.files.save(record)


def store_batch(
    store: Store, scope: Scope, batch: Batch, agent: str, state: ParserState
) -> tuple[int, list[str], list[Start]]:
    """Store the part of a batch that the scope allows. Call it inside a transaction.

    Return the number of new events, the sessions that were stored, and the folders that were left out.
    """
    by_session: dict[str, list[Event]] = {}
    for event in batch.events.values():
        if event.kind != "edit" or _may_read_edit(scope, event):
            by_session.setdefault(event.session, []).append(event)
    count, stored, barred = 0, [], [Start(folder) for folder in sorted(batch.barred)]
    for key, events in by_session.items():
        place = batch.places.get(key) or (state.folder, state.origin)
        if not scope.allows(*place, key):
            barred.append(Start(*place))
        # A fork starts with copies, and a forgotten session with tombstones. Neither makes a session.
        elif store.sessions.get(key) or store.events.any_unknown(events):
            session = store.sessions.open(key, agent, _project_id(store, scope, *place, key), events[0].at)
            if any(event.kind == "user" and event.tool for event in events):
                store.retractions.expect_scripts()
            count += store.events.add(session, events, Progress.NEW, time.time())
            stored.append(key)
    if not batch.places and not os.path.isdir(state.folder):
        removed_folders.note_session(store, scope, state.start, batch.clues)
    for old_key, new_key in batch.renames if stored else ():
        store.events.rename(old_key, new_key)
    for span in batch.rewound:
        batch.retracted |= dict.fromkeys(store.retractions.typed_during(state.session, *span), REWIND)
    for message in store.retractions.in_session(state.session, list(batch.retracted)):
        store.retractions.retract({message: ""}, batch.retracted[message])
    if batch.activity:
        store.activity.add(batch.activity)
        store.sessions.remeasure(row.session for row in batch.activity)
    return count, stored, barred


def _may_read_edit(scope: Scope, edit: Event) -> bool:
    folder = edit.text.rpartition("/")[0]
    is_disabled = edit.text.startswith("/") and scope.is_disabled(folder, "", edit.session)
    return not is_disabled and not scope.skips(edit.text)


def _project_id(store: Store, scope: Scope, folder: str, origin: str, session: str) -> str:
    origin, placed_in = scope.evidence(folder, origin, session)
    return (store.projects.get(placed_in) or store.projects.ensure(scope.place(folder, origin))).id


def read_in_bulk(ingester: Ingester, sizes: dict[str, int], on_read: Callable[[int], None]) -> None:
    """Read many transcripts, reporting progress in bytes. A second process reads half of a long scan."""
    names, total = list(sizes), sum(sizes.values())

    def with_progress(some: list[str], processes: int = 1) -> Iterator[str]:
        for name in some:
            yield name
            on_read(sizes[name] * processes)

    if total < SHARE_FROM_BYTES or (os.cpu_count() or 1) == 1 or ingester.store.is_scratch:
        ingester.read(with_progress(names))
    else:
        half = 1 + sum(done < total / 2 for done in accumulate(sizes.values()))
        with _second_process(ingester, names[half:]):
            ingester.read(with_progress(names[:half], processes=2))
    ingester.finish()


@contextlib.contextmanager
def _second_process(ingester: Ingester, names: list[str]) -> Iterator[None]:
    """Read these transcripts in another process while the block runs, then wait for it."""
    store, scope = ingester.store, ingester.scope
    context = multiprocessing.get_context("spawn")  # an SQLite connection must not cross a fork
    ours, theirs = context.Pipe()
    arguments = theirs, store.home, ingester.settings, scope.named, scope.only
    helper = context.Process(target=_help, args=(*arguments, names), daemon=True)
    helper.start()
    theirs.close()
    _tune(store)
    try:
        yield
        try:
            ingester.tally.add(ours.recv())
        except (EOFError, OSError):  # it failed: read its files here, where the error can be shown
            ingester.read(names)
    finally:
        helper.kill()
        helper.join()


def _help(
    pipe: Connection, home: Home, settings: Settings, named: bool, only: str | None, names: list[str]
) -> None:
    def stop_if_orphaned() -> None:
        if pipe.poll():  # the scan sends nothing, so the pipe is readable only once it has died
            sys.exit()

    signal.signal(signal.SIGINT, signal.SIG_DFL)
    with contextlib.suppress(Exception), Store(home) as store:
        _tune(store)
        ingester = Ingester(store, settings, Scope(store, settings, named=named, only=only), stop_if_orphaned)
        ingester.read(names)
        pipe.send(ingester.tally)


def _tune(store: Store) -> None:
    store.database.expect_many_writes()
    gc.freeze()  # so that collections skip the objects of imported modules


def read_own_log(store: Store, settings: Settings) -> None:
    """Read the hooks' observations.jsonl, so that reports are right without the daemon. Rotate a long one."""
    ingester, log = Ingester(store, settings, Scope(store, settings)), store.home.observations
    ingester.read_all([str(store.home.rotated_observations), str(log)])
    if needs_rotation(log) and not ingester.tally.unreadable:
        with store.transaction():  # so that two processes do not both rotate
            if needs_rotation(log):
                log.replace(store.home.rotated_observations)


def needs_rotation(log: Path) -> bool:
    return log.exists() and log.stat().st_size > ROTATE_BYTES
