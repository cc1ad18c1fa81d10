"""How far each file has been read."""

from typing import NamedTuple

import msgspec
from msgspec import Struct

from observer.store.database import IN_LIST, Table, listed


class Start(NamedTuple):
    """What a transcript says in its first lines. Without `session`, a folder that it only visited."""

    folder: str
    origin: str = ""
    session: str = ""


class FileRecord(Struct):
    path: str
    inode: int = 0
    size: int = -1
    mtime_ns: int = 0
    agent: str = ""
    skipped_lines: int = 0
    bytes_without_events: int = 0  # read since the last event: how a change of format looks
    problem: str = ""
    passed_over: list[Start] = []  # where it worked in projects that we may not read
    sessions: list[str] = []
    position: bytes = b""  # the tailer's position, as JSON


class Files(Table):
    def get(self, path: str) -> FileRecord | None:
        return next(iter(self._select("path = ?", path)), None)

    def with_inode(self, inode: int) -> list[FileRecord]:
        return self._select("inode = ?", inode)

    def stamps(self) -> dict[str, tuple[int, int, int]]:
        """Each file's inode, size and modification time when it was last read."""
        return {row[0]: row[1:] for row in self._db.rows("SELECT path, inode, size, mtime_ns FROM files")}

    def passed_over(self) -> dict[str, list[Start]]:
        rows = self._db.rows("SELECT path, passed_over FROM files WHERE passed_over != '[]'")
        return {path: msgspec.json.decode(places, type=list[Start]) for path, places in rows}

    def problems(self) -> dict[str, str]:
        return dict(self._db.rows("SELECT path, problem FROM files WHERE problem != '' ORDER BY path"))

    def sessions(self, paths: list[str]) -> list[str]:
        return self._db.column(
            "SELECT DISTINCT session.value FROM files, json_each(files.sessions) AS session "
            f"WHERE files.path {IN_LIST}",
            listed(paths),
        )

    def of_projects(self, project_ids: list[str]) -> list[str]:
        return self._db.column(
            "SELECT DISTINCT files.path FROM files, json_each(files.sessions) AS one "
            f"CROSS JOIN sessions ON sessions.key = one.value WHERE project_id {IN_LIST}",
            listed(project_ids),
        )

    def without_sessions(self) -> set[str]:
        return set(self._db.column("SELECT path FROM files WHERE sessions = '[]'"))

    def by_agent(self, barren_from: int) -> list[tuple[str, int, int, int]]:
        """Each agent with its files, their skipped lines, and those that grew this much without an event."""
        return self._db.rows(
            "SELECT agent, count(*), sum(skipped_lines), sum(barren_bytes >= ?) FROM files "
            "WHERE agent != '' AND (sessions != '[]' OR passed_over = '[]') GROUP BY agent",
            barren_from,
        )

    def save(self, record: FileRecord) -> None:
        *head, passed_over, sessions, position = msgspec.structs.astuple(record)
        self._db.run(
            "REPLACE INTO files VALUES (?,?,?,?,?,?,?,?,?,?,?)",
            *head,
            listed(passed_over),
            listed(sessions),
            position,
        )

    def remove(self, path: str) -> None:
        self._db.run("DELETE FROM files WHERE path = ?", path)

    def clear_positions(self, sessions: list[str]) -> None:
        """A position holds the text of unfinished calls. Without one, the file is read from its start."""
        self._db.run(
            "UPDATE files SET position = x'' WHERE EXISTS (SELECT 1 FROM json_each(files.sessions) "
            f"WHERE value {IN_LIST})",
            listed(sessions),
        )

    def _select(self, condition: str, value: object) -> list[FileRecord]:
        records = []
        for *head, passed_over, sessions, position in self._db.rows(
            f"SELECT * FROM files WHERE {condition}", value
        ):
            record = FileRecord(*head)
            record.passed_over = msgspec.json.decode(passed_over, type=list[Start])
            record.sessions = msgspec.json.decode(sessions)
            record.position = position
            records.append(record)
        return records
