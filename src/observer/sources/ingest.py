"""Brings transcripts into the store. Events commit together with the cursor that stands behind them."""

import contextlib
import multiprocessing
import os
import signal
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
from observer.sources import boilerplate, removed_folders
from observer.sources.discovery import Scope
from observer.sources.reader import DAMAGE, REWIND, Batch, Cursor, ParserState, Piece, ReadOptions
from observer.sources.tailer import UnknownFormat, source_at
from observer.store.positions import FileRecord, Stamp, Start
from observer.store.store import Store

EVENTS_AT_ONCE = 2000  # of several files; it keeps the write lock short
GROUP_BYTES, GROUP_FILES = 6 * 2**20, 50
SHARE_FROM_BYTES = 48 * 2**20  # below this, starting a second process costs more than it saves
ROTATE_BYTES = 10 * 2**20


class Tally(Struct):
    files: int = 0
    events: int = 0
    skipped_lines: int = 0
    damage: list[str] = []  # where and why, for some of those lines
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
        self._writer = BatchWriter(store, scope)
        self._pending: list[tuple[Piece, FileRecord]] = []  # last pieces, read and not yet stored
        self._is_sweep = False

    def changed(self, paths: Iterable[str]) -> dict[str, int]:
        """Start a sweep: return the transcripts at these paths that are worth opening, with their sizes."""
        self._is_sweep = True
        return self._due(paths)

    def read_all(self, paths: Collection[str]) -> None:
        """Read what `changed` returned or, without a sweep, what is new at a few paths."""
        for name in paths if self._is_sweep else self._due(paths):
            self.read(name)
        self.finish()

    def read(self, *names: str) -> None:
        """Read transcripts in shared transactions, since each commit rewrites much of the events' index."""
        for name in names:
            with self._noting_problems(name):
                self._read(name)
            if sum(len(piece.batch.events) for piece, _ in self._pending) >= EVENTS_AT_ONCE:
                self._store_pending()
        self._store_pending()

    def finish(self) -> None:
        """Work out what only several files can show: scripts' prompts, and whose a removed folder was."""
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
        unchanged: dict[str, list[Start]] = {}  # each with the places that it was passed over for
        unplaced: dict[str, Start | None] = dict.fromkeys(stamps)
        for record in self.store.files.several(list(stamps)):
            if record.stamp == stamps[record.path] and not record.problem:
                unchanged[record.path] = record.passed_over
            # Searching a passed-over transcript reads all of it, so only a sweep does that again.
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
        if (
            self._is_sweep and projects.any_disabled()
        ):  # what was read may turn out to be a disabled project's
            doubtful = self.store.files.of_projects([project.id for project in projects.placeholders()])
            starts |= {name: starts.get(name) for name in doubtful}
        self.tally.joined += removed_folders.place_unread(self.store, self.scope, starts, stamps)
        self.scope.clear_caches()

    def _read(self, name: str) -> None:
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
                self._pending.append((piece, record))
            else:
                self._commit([(piece, record)])

    def _store_pending(self) -> None:
        pending, self._pending = self._pending, []
        if len(pending) == 1:
            with self._noting_problems(pending[0][1].path):
                self._commit(pending)
        elif pending:
            try:
                self._commit(pending)
            except (OSError, *DAMAGE):  # all was rolled back; alone, the one at fault costs only itself
                self._writer = BatchWriter(self.store, self.scope)
                for _, record in pending:
                    self.read(record.path)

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
            # Once a worktree is removed, nothing else may tell that it was a disabled project's.
            place = self.scope.place(state.folder, state.origin)
            if place.in_git and not place.submodule and (project := projects.find(place)):
                projects.remember_checkout(place, project)
        # A transcript may start with a message and name its folder only in the next line.
        elif state.folder or batch.places or not batch.events:
            events, sessions, barred = self._writer.write(batch, record.agent, state)
            record.sessions = list(dict.fromkeys(record.sessions + sessions))
            record.passed_over = list(dict.fromkeys(record.passed_over + barred))
            record.skipped_lines += batch.skipped_lines
            record.bytes_without_events += piece.cursor.offset - piece.start
            if batch.events or batch.activity:
                record.bytes_without_events = 0
            if barred:  # the open calls of a barred project must not be stored either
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
        """A transcript that cannot be read or stored costs no other."""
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
            cause = f"it cannot be read ({type(error).__name__})"
            self._note(name, f"Skipped {name}: {cause}. Move it away, or report this.", self.tally.unreadable)

    def _note(self, name: str, problem: str, problems: list[str], *, is_unreadable: bool = False) -> None:
        problems.append(problem)
        self._writer = BatchWriter(self.store, self.scope)  # the old one may know a rolled-back project
        record = self.store.files.get(name)
        if (record.problem, record.is_unreadable) != (problem, is_unreadable):
            record.problem, record.is_unreadable = problem, is_unreadable
            self.store.files.save(record)


class Stored(NamedTuple):
    events: int
    sessions: list[str]
    barred: list[Start]  # where what was left out happened


class BatchWriter:
    """Stores what a reader made, as far as its projects may be read."""

    def __init__(self, store: Store, scope: Scope) -> None:
        self._store, self._scope = store, scope
        self._projects: dict[tuple[str, str], str] = {}

    def write(self, batch: Batch, agent: str, state: ParserState) -> Stored:
        """Call it inside a transaction."""
        store, now = self._store, time.time()
        by_session: dict[str, list[Event]] = {}
        for event in batch.events.values():
            if event.kind != "edit" or self._may_read_edit(event):
                by_session.setdefault(event.session, []).append(event)
        count, stored, barred = 0, [], [Start(folder) for folder in sorted(batch.barred)]
        for key, events in by_session.items():
            place = batch.places.get(key) or (state.folder, state.origin)
            if not self._scope.allows(*place, key):
                barred.append(Start(*place))
            # A fork starts with copies, a forgotten session with tombstones: neither counts yet.
            elif store.sessions.get(key) or store.events.any_unknown(events):
                session = store.sessions.open(key, agent, self._project_id(*place, key), events[0].at)
                if any(event.kind == "user" and event.tool for event in events):
                    store.retractions.expect_scripts()
                count += store.events.add(session, events, Progress.NEW, now)
                stored.append(key)
        if not batch.places and not os.path.isdir(state.folder):
            removed_folders.note_session(store, self._scope, state.start, batch.clues)
        for old_key, new_key in batch.renames if stored else ():
            store.events.rename(old_key, new_key)
        for span in batch.rewound:
            batch.retracted |= dict.fromkeys(store.retractions.typed_during(state.session, *span), REWIND)
        for message in store.retractions.in_session(state.session, list(batch.retracted)):
            store.retractions.retract({message: ""}, batch.retracted[message])
        if batch.activity:
            store.activity.add(batch.activity)
            store.sessions.remeasure(row.session for row in batch.activity)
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


def read_in_bulk(ingester: Ingester, sizes: dict[str, int], on_read: Callable[[int], None]) -> None:
    """Read many transcripts, reporting the bytes done. A long scan uses a second process."""
    groups: list[dict[str, int]] = [{}]
    for name, size in sizes.items():
        if len(groups[-1]) == GROUP_FILES or sum(groups[-1].values()) + size > GROUP_BYTES:
            groups.append({})
        groups[-1][name] = size
    if (
        sum(sizes.values()) >= SHARE_FROM_BYTES
        and (os.cpu_count() or 1) > 1
        and not ingester.store.is_scratch
    ):
        groups = _share(ingester, groups, on_read)
    for group in groups:
        ingester.read(*group)
        on_read(sum(group.values()))
    ingester.finish()


def _share(
    ingester: Ingester, groups: list[dict[str, int]], on_read: Callable[[int], None]
) -> list[dict[str, int]]:
    """Read groups from the front while a helper process reads from the back.

    If the helper fails, return those that are left, to be read here, where the error can be shown.
    """
    store, scope = ingester.store, ingester.scope
    store.database.expect_many_writes()
    context = multiprocessing.get_context("spawn")  # an SQLite connection must not cross a fork
    ours, theirs = context.Pipe()
    arguments = theirs, store.home, ingester.settings, scope.named, scope.only
    helper = context.Process(target=_help, args=arguments, daemon=True)
    helper.start()
    theirs.close()
    given: list[dict[str, int]] = []
    try:
        while groups or given:
            if given and (ours.poll() or not groups):
                ingester.tally.add(ours.recv())
                on_read(sum(given.pop(0).values()))
            elif len(given) < 2 and len(groups) > 1:
                given.append(groups.pop())
                ours.send(given[-1])
            else:
                ingester.read(*groups[0])
                on_read(sum(groups.pop(0).values()))
    except (EOFError, ConnectionError):
        pass
    finally:
        helper.kill()
        helper.join()
    return groups + given


def _help(pipe: Connection, home: Home, settings: Settings, named: bool, only: str | None) -> None:
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    # The pipe breaks when the scan dies, so this never outlives it by more than a few files.
    with contextlib.suppress(Exception), Store(home) as store:
        store.database.expect_many_writes()
        ingester = Ingester(store, settings, Scope(store, settings, named=named, only=only))
        while True:
            ingester.tally = Tally()
            ingester.read(*pipe.recv())
            pipe.send(ingester.tally)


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
