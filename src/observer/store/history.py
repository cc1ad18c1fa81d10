"""What happened to each lesson, and what undoing it takes."""

from typing import NamedTuple

import msgspec
from msgspec import Struct

from observer.core.model import Change, Lesson
from observer.store.database import Table


class Before(Struct):
    lesson: Lesson | None  # None: the action created it
    instinct: str | None = None  # the text of its instinct file, if someone else had written that
    added_evidence: list[int] = []  # the keys of the evidence that the action gave it


class Undoable(NamedTuple):
    """A lesson's line in an action that can be taken back."""

    batch: str  # the lot, a slash, and a part for this action; in format 1 the lot alone
    action: str
    lesson_id: str
    line: int

    @property
    def lot(self) -> str:
        """Shared by the actions that the user took on several lessons at once."""
        return self.batch.partition("/")[0]


class History(Table):
    def add(
        self, lesson_id: str, change: Change, batch: str | None = None, before: Before | None = None
    ) -> None:
        self._db.run(
            "INSERT INTO history VALUES (NULL, ?,?,?,?,?,?,?,?,?)",
            *(lesson_id, *msgspec.structs.astuple(change), batch, before and msgspec.json.encode(before)),
        )

    def of(self, lesson_id: str) -> list[Change]:
        sql = (
            "SELECT at, action, actor, cause, status, confidence FROM history WHERE lesson_id = ? ORDER BY id"
        )
        return [Change(*row) for row in self._db.rows(sql, lesson_id)]

    def last_undoable(self, lesson_id: str) -> Undoable | None:
        """The user's last action on a lesson that has not been undone."""
        return next(iter(self._undoable("lesson_id = ?", lesson_id, limit=1)), None)

    def last_lot(self) -> list[Undoable]:
        """The user's last decision that has not been undone: the last line of each action, newest first."""
        lines: dict[str, Undoable] = {}
        for last in self._undoable("true", limit=1):
            for line in self._undoable("batch >= ?1 AND batch < ?1 || '~'", last.lot):
                lines.setdefault(line.batch, line)
        return list(lines.values())

    def befores(self, batch: str) -> dict[str, Before]:
        rows = self._db.rows(
            "SELECT lesson_id, undo FROM history WHERE batch = ? AND undo IS NOT NULL", batch
        )
        return {lesson_id: msgspec.json.decode(undo, type=Before) for lesson_id, undo in rows}

    def mark_undone(self, batch: str, lesson_id: str) -> None:
        self._db.run("UPDATE history SET undo = NULL WHERE batch = ? AND lesson_id = ?", batch, lesson_id)

    def latest(self) -> tuple[int, float]:
        """The number and time of the newest line: it moves whenever any lesson does."""
        return next(iter(self._db.rows("SELECT id, at FROM history ORDER BY id DESC LIMIT 1")), (0, 0.0))

    def _undoable(self, condition: str, *values: object, limit: int = -1) -> list[Undoable]:
        rows = self._db.rows(
            f"SELECT batch, action, lesson_id, id FROM history WHERE {condition} AND undo IS NOT NULL "
            f"ORDER BY id DESC LIMIT {limit}",
            *values,
        )
        return [Undoable(*row) for row in rows]
