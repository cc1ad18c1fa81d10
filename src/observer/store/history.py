"""What happened to each lesson, and what undoing it takes."""

import msgspec
from msgspec import Struct

from observer.core.model import Change, Lesson
from observer.store.database import Table


class Before(Struct):
    lesson: Lesson | None  # None: the action created it
    instinct: str | None = None  # the text of its instinct file, if someone else had written that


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

    def last_undoable(self, lesson_id: str) -> tuple[str, str] | None:
        """The batch and name of the user's last action on a lesson that has not been undone."""
        sql = (
            "SELECT batch, action FROM history WHERE lesson_id = ? AND undo IS NOT NULL "
            "ORDER BY id DESC LIMIT 1"
        )
        return next(iter(self._db.rows(sql, lesson_id)), None)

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
