"""The SQLite connection: transactions, migrations and error messages."""

import os
import sqlite3
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from observer.config.settings import Home
from observer.core import files
from observer.core.errors import ObserverError
from observer.store.migrations import MIGRATIONS

BUSY_SECS = 60
TURN_SECS = 0.05
OLDEST_SQLITE = (3, 35)  # for RETURNING
IN_LIST = "IN (SELECT value FROM json_each(?))"
_PRAGMAS = """
PRAGMA synchronous = NORMAL;
PRAGMA wal_autocheckpoint = 4000;
PRAGMA journal_size_limit = 4194304;
PRAGMA cache_size = -2000;
"""
MOUNTS = Path("/proc/self/mounts")  # Linux only
_NETWORK = ("nfs", "cifs", "smb", "afs", "ceph", "lustre", "gpfs", "beegfs", "fuse.sshfs", "fuse.glusterfs")
_DAMAGED = (
    "The database {path} is damaged. Stop the daemon and restore it from a backup; "
    "or move it aside, and the next command creates a new one with your active lessons."
)
_MESSAGES = {
    (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB): _DAMAGED,
    (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR): (
        "Cannot write {path}: the disk is full or failing. Free some disk space, then try again."
    ),
    (sqlite3.SQLITE_READONLY, sqlite3.SQLITE_CANTOPEN, sqlite3.SQLITE_PERM): (
        "Cannot open {path} for writing. Check its permissions and the free disk space."
    ),
    (sqlite3.SQLITE_BUSY,): "Another program has locked {path} for {secs} s. Close it, then try again.",
}
_Item = TypeVar("_Item")


class Database:
    def __init__(self, home: Home, *, scratch: bool = False) -> None:
        """With `scratch`, work on a temporary copy."""
        if sqlite3.sqlite_version_info < OLDEST_SQLITE:
            raise ObserverError(
                f"This Python has SQLite {sqlite3.sqlite_version}, and observer needs "
                f"{'.'.join(map(str, OLDEST_SQLITE))} or newer. Install observer with a newer Python build."
            )
        home.create()
        if _is_on_network(home.root):
            _refuse_second_host(home)
        if not home.database.exists():
            home.database.touch(mode=0o600)
        self._path, self._explaining = home.database, _Explaining(home.database)
        with self._explaining:
            self._connection = sqlite3.connect(home.database, timeout=BUSY_SECS, isolation_level=None)
            try:
                self._upgrade(home.backups)
            except BaseException:
                self._connection.close()
                raise
            if scratch:
                with closing(self._connection) as original:
                    self._connection = sqlite3.connect("", isolation_level=None)
                    original.backup(self._connection)
            self._connection.executescript(_PRAGMAS)

    def close(self) -> None:
        self._connection.close()

    def rows(self, sql: str, *values: Any) -> list[Any]:
        with self._explaining:
            return self._connection.execute(sql, values).fetchall()

    def value(self, sql: str, *values: Any) -> Any:
        rows = self.rows(sql, *values)
        return rows[0][0] if rows else None

    def column(self, sql: str, *values: Any) -> list[Any]:
        return [row[0] for row in self.rows(sql, *values)]

    def stream(self, sql: str, *values: Any) -> Iterator[Any]:
        with self._explaining:
            yield from self._connection.execute(sql, values)

    def run(self, sql: str, *values: Any) -> int:
        return self.run_many(sql, [values])

    def run_many(self, sql: str, rows: Iterable[Sequence[Any]]) -> int:
        with self._explaining:
            return self._connection.executemany(sql, rows).rowcount

    @property
    def in_transaction(self) -> bool:
        return self._connection.in_transaction

    def transaction(self) -> AbstractContextManager[None]:
        # IMMEDIATE: a reader that later wants to write would fail instead of waiting.
        return nullcontext() if self.in_transaction else self._transaction("BEGIN IMMEDIATE")

    def reading(self) -> AbstractContextManager[None]:
        """Let all queries in the block see one state, without blocking a writer."""
        return nullcontext() if self.in_transaction else self._transaction("BEGIN")

    @contextmanager
    def _transaction(self, begin: str) -> Iterator[None]:
        try:
            self._run_when_free(begin)
            yield
            self.rows("COMMIT")
        finally:
            self._connection.rollback()

    def in_turns(self, items: Iterable[_Item], write: Callable[[_Item], object]) -> None:
        """Write each item atomically, in transactions so short that other writers hardly wait."""
        left = deque(items)
        while left:
            with self.transaction():
                end = time.monotonic() + TURN_SECS
                write(left.popleft())
                while left and time.monotonic() < end:
                    write(left.popleft())
            if left and not self.in_transaction:
                time.sleep(TURN_SECS / 5)  # SQLite has no queue: a waiting writer must find the lock free

    @contextmanager
    def savepoint(self) -> Iterator[None]:
        """Inside a transaction, roll back only this block on an error."""
        self.rows("SAVEPOINT part")
        try:
            yield
        except BaseException:
            if self.in_transaction:  # a full disk has rolled all of it back
                self.rows("ROLLBACK TO part")
            raise
        finally:
            if self.in_transaction:
                self.rows("RELEASE part")

    def expect_many_writes(self) -> None:
        """Let the log grow to 100 MB between checkpoints, so that a page is copied once, not often."""
        self.rows("PRAGMA wal_autocheckpoint = 100000")
        self.rows("PRAGMA cache_size = -16000")

    def check(self) -> None:
        if self.value("PRAGMA quick_check(1)") != "ok":
            raise ObserverError(_DAMAGED.format(path=self._path))

    def scrub(self) -> None:
        """Leave no trace of deleted rows in the search index, freed pages or the write-ahead log."""
        self.rows("INSERT INTO lesson_words (lesson_words) VALUES ('rebuild')")
        self.rows("VACUUM")  # the one long hold of the write lock: nothing less clears every page
        self.rows("PRAGMA wal_checkpoint(PASSIVE)")  # most of the copying, while others can write
        if self.value("PRAGMA wal_checkpoint(TRUNCATE)"):
            raise ObserverError(
                "Another program is reading the database, so its WAL file still contains deleted text. "
                "Close that program and run this again."
            )

    def _run_when_free(self, sql: str) -> None:
        """Poll for the lock. SQLite's own wait is too slow to find the gaps between another's writes."""
        deadline = time.monotonic() + BUSY_SECS
        with self._explaining:
            self._connection.execute("PRAGMA busy_timeout = 0")
            try:
                while True:
                    try:
                        self._connection.execute(sql)
                        return
                    except sqlite3.OperationalError as error:
                        if _code(error) != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                            raise
                        time.sleep(0.002)
            finally:
                self._connection.execute(f"PRAGMA busy_timeout = {BUSY_SECS * 1000:.0f}")

    def _upgrade(self, backups: Path) -> None:
        if self._format() == len(MIGRATIONS):
            return
        # Keys are hashes, so nearly every new event rewrites another page of their index. Small is cheap.
        self._connection.execute("PRAGMA page_size = 1024")
        self._run_when_free("PRAGMA journal_mode = WAL")  # several first runs can start together
        with self.transaction():
            current = self._format()  # another process may have been first
            if 0 < current < len(MIGRATIONS):
                self._back_up(backups / f"observer-format-{current}.db")
            # Not executescript: it commits first, and a migration must commit with its number.
            statement = ""
            for line in "".join(MIGRATIONS[current:]).splitlines(keepends=True):
                statement += line
                if sqlite3.complete_statement(statement):
                    self._connection.execute(statement)
                    statement = ""
            self._connection.execute(f"PRAGMA user_version = {len(MIGRATIONS)}")

    def _format(self) -> int:
        current: int = self.value("PRAGMA user_version")
        if current > len(MIGRATIONS):
            raise ObserverError(
                f"{self._path} was written by a newer version of observer "
                f"(format {current}; this one reads up to {len(MIGRATIONS)}). "
                "Upgrade observer. The database was not changed."
            )
        return current

    def _back_up(self, path: Path) -> None:
        """Copy through a second connection, since this one is in a transaction."""
        path.parent.mkdir(exist_ok=True)
        path.unlink(missing_ok=True)
        with closing(sqlite3.connect(self._path)) as source, closing(sqlite3.connect(path)) as copy:
            source.backup(copy)


class _Explaining:
    """Turns SQLite's errors into messages with a remedy. A class, since it is entered for every query."""

    def __init__(self, path: Path) -> None:
        self._path = path

    def __enter__(self) -> None:
        pass

    def __exit__(self, _kind: object, error: BaseException | None, _traceback: object) -> None:
        for codes, message in _MESSAGES.items() if error else ():
            if _code(error) in codes:
                raise ObserverError(message.format(path=self._path, secs=BUSY_SECS)) from error


def _code(error: object) -> int:
    """Return SQLite's primary result code. Any other error has none."""
    return getattr(error, "sqlite_errorcode", 0) & 0xFF


def _is_on_network(folder: Path) -> bool:
    lines = MOUNTS.read_text(errors="replace").splitlines() if MOUNTS.exists() else []
    kinds = {Path(point.replace("\\040", " ")): kind for _, point, kind, *_ in map(str.split, lines)}
    real = folder.resolve()
    return next((kinds[path] for path in (real, *real.parents) if path in kinds), "").startswith(_NETWORK)


def _refuse_second_host(home: Home) -> None:
    """SQLite's write-ahead log is safe on one host only."""
    record, host = home.root / ".host", os.uname().nodename
    # The log exists only while a process has the database open, or after a crash.
    is_open = Path(f"{home.database}-wal").exists()
    if is_open and record.exists() and (other := files.read_text(record)) != host:
        raise ObserverError(
            f"{home.root} is on a network drive and in use on {other}; a second computer would damage it. "
            f"Run `observer stop` there (if it is down, delete {record}). To work on both, set OBSERVER_HOME "
            "to a local folder on each, and use `observer sync`."
        )
    files.replace(record, host)


class Table:
    def __init__(self, database: Database) -> None:
        self._db = database


def listed(values: Iterable[object]) -> str:
    """Return the parameter for `IN_LIST`. Unlike a row of `?`, it has no limit on its length."""
    return msgspec.json.encode(list(values)).decode()


class Meta(Table):
    """Single values, as JSON under a name."""

    def get(self, key: str, default: Any = None) -> Any:
        stored = self._db.value("SELECT value FROM meta WHERE key = ?", key)
        return default if stored is None else msgspec.json.decode(stored)

    def set(self, key: str, value: Any) -> None:
        if value is None:
            self._db.run("DELETE FROM meta WHERE key = ?", key)
        else:
            self._db.run("REPLACE INTO meta VALUES (?, ?)", key, msgspec.json.encode(value).decode())
