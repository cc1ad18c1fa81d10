"""How far each transcript has been read."""

import os
from collections.abc import Iterator
from typing import NamedTuple

import msgspec
from msgspec import Struct

from observer.store.database import IN_LIST, Table, listed


class Stamp(NamedTuple):
    """Differs whenever a transcript has changed. A session in a database has no inode."""

    inode: int = 0
    size: int = -1  # until it has been read to its end
    mtime_ns: int = 0

    @classmethod
    def of(cls, status: os.stat_result) -> "Stamp":
        return cls(status.st_ino % 2**63, status.st_size, status.st_mtime_ns)


class Start(NamedTuple):
    """Where a transcript's session started. Without `session`, a folder that it only visited."""

    folder: str
    origin: str = ""
    session: str = ""


_decode_starts = msgspec.json.Decoder(list[Start]).decode


class FileRecord(Struct):
    path: str  # or `path#session`, in a database
    stamp: Stamp = Stamp()
    agent: str = ""
    skipped_lines: int = 0
    bytes_without_events: int = 0  # read since the last event: if large, the format may have changed
    problem: str = ""
    passed_over: list[Start] = []  # where it worked in projects that we may not read
    sessions: list[str] = []
    cursor: bytes = b""  # as JSON
    is_unreadable: bool = False  # the problem is an OS error, not an unknown format

    def exists(self) -> bool:
        """Return whether its file, or its database, is still there."""
        return os.path.lexists(self.path) or os.path.lexists(self.path.rpartition("#")[0])


class Files(Table):
    def get(self, path: str) -> FileRecord:
        """Return its record, or a new one."""
        return next(self._select("path = ?", path), FileRecord(path))

    def several(self, paths: list[str]) -> Iterator[FileRecord]:
        return self._select(f"path {IN_LIST}", listed(paths))

    def finished(self) -> set[tuple[str, int, int, int]]:
        """The path and stamp of each transcript that needs no reading until it changes."""
        sql = "SELECT path, inode, size, mtime_ns FROM files WHERE problem = '' AND passed_over = '[]'"
        return set(self._db.rows(sql))

    def with_inode(self, inode: int) -> list[FileRecord]:
        return list(self._select("inode = ?", inode)) if inode else []

    def with_problems(self) -> list[FileRecord]:
        return list(self._select("problem != '' ORDER BY path"))

    def sessions(self, paths: list[str]) -> list[str]:
        """The keys of the sessions that were read from these files or databases."""
        return self._db.column(
            "SELECT DISTINCT session.value FROM files, json_each(files.sessions) AS session "
            f"WHERE files.path {IN_LIST} OR substr(files.path, 1, instr(files.path, '#') - 1) {IN_LIST}",
            *(listed(paths), listed(paths)),
        )

    def of_projects(self, project_ids: list[str]) -> list[str]:
        return self._db.column(
            "SELECT DISTINCT files.path FROM files, json_each(files.sessions) AS session "
            f"CROSS JOIN sessions ON sessions.key = session.value WHERE project_id {IN_LIST}",
            listed(project_ids),
        )

    def by_agent(self, barren_from: int) -> list[tuple[str, int, int, int]]:
        """Each agent with its files, their skipped lines, and those that grew this much without an event."""
        return self._db.rows(
            "SELECT agent, count(*), sum(skipped_lines), sum(barren_bytes >= ?) FROM files "
            "WHERE agent != '' AND (sessions != '[]' OR passed_over = '[]') GROUP BY agent",
            barren_from,
        )

    def save(self, record: FileRecord) -> None:
        path, stamp, *plain, passed_over, sessions, cursor, is_unreadable = msgspec.structs.astuple(record)
        self._db.run(
            "REPLACE INTO files VALUES (?,?,?,?,?,?,?,?,?,?,?,?)",
            *(path, *stamp, *plain, listed(passed_over), listed(sessions), cursor, is_unreadable),
        )

    def remove(self, path: str) -> None:
        self._db.run("DELETE FROM files WHERE path = ?", path)

    def clear_cursors(self, sessions: list[str]) -> None:
        """A cursor holds the text of unfinished calls. Without one, the file is read from its start."""
        self._db.run(
            "UPDATE files SET position = x'' WHERE EXISTS (SELECT 1 FROM json_each(files.sessions) "
            f"WHERE value {IN_LIST})",
            listed(sessions),
        )

    def _select(self, condition: str, *values: object) -> Iterator[FileRecord]:
        for row in self._db.stream(f"SELECT * FROM files WHERE {condition}", *values):
            record = FileRecord(row[0], Stamp(*row[1:4]), *row[4:])
            record.passed_over = _decode_starts(row[8])
            record.sessions = msgspec.json.decode(row[9])
            yield record
