"""What sync reads in bulk, and the changes that only it makes."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

from observer.core.model import Change, Evidence
from observer.store.database import IN_LIST, Table, listed


class Syncing(Table):
    """The readers give the rows of these lessons, or of all for None."""

    def evidence(self, ids: list[str] | None) -> dict[str, list[Evidence]]:
        rows = self._by_lesson("evidence", "quote, role, session, at, '', '', event_key, confirmed", ids)
        return {lesson_id: [Evidence(*row) for row in found] for lesson_id, found in rows.items()}

    def history(self, ids: list[str] | None) -> dict[str, list[Change]]:
        rows = self._by_lesson("history", "at, action, actor, cause, status, confidence", ids, "at, id")
        return {lesson_id: [Change(*row) for row in found] for lesson_id, found in rows.items()}

    def wordings(self, ids: list[str] | None) -> dict[str, list[int]]:
        rows = self._by_lesson("wordings", "key", ids, "key")
        return {lesson_id: [key for (key,) in found] for lesson_id, found in rows.items()}

    def totals(self) -> list[Any]:
        """Sums that move whenever a lesson, a quote or a line of history does."""
        return [
            *self._db.rows(
                "SELECT count(*), total(json_extract(CAST(body AS TEXT), '$.version')) FROM lessons"
            ),
            *self._db.rows("SELECT count(*), total(at), total(confirmed) FROM evidence"),
            *self._db.rows("SELECT count(*), max(id) FROM history"),
        ]

    def add_wordings(self, lesson_id: str, keys: Iterable[int]) -> None:
        self._db.run_many("INSERT OR IGNORE INTO wordings VALUES (?, ?)", [(key, lesson_id) for key in keys])

    def remove_quote(self, lesson_id: str, session: str, at: float, quote: str) -> None:
        sql = "DELETE FROM evidence WHERE lesson_id = ? AND session = ? AND at = ? AND quote = ?"
        self._db.run(sql, lesson_id, session, at, quote)

    def remove_change(self, lesson_id: str, change: Change) -> None:
        sql = "DELETE FROM history WHERE lesson_id = ? AND at = ? AND action = ? AND cause = ?"
        self._db.run(sql, lesson_id, change.at, change.action, change.cause)

    def drop_undo(self, lesson_id: str) -> None:
        self._db.run("UPDATE history SET undo = NULL WHERE lesson_id = ? AND undo IS NOT NULL", lesson_id)

    def hand_over(self, old_id: str, new_id: str) -> None:
        """Give a lesson's rows in every table to another id."""
        tables = self._db.column(
            "SELECT t.name FROM sqlite_master t, pragma_table_info(t.name) c "
            "WHERE t.type = 'table' AND c.name = 'lesson_id'"
        )
        for table in tables:
            self._db.run(f"UPDATE OR IGNORE {table} SET lesson_id = ? WHERE lesson_id = ?", new_id, old_id)
        self._db.run("UPDATE outputs SET owner = ? WHERE owner = ?", new_id, old_id)

    def _by_lesson(
        self, table: str, columns: str, ids: list[str] | None, order: str = "at"
    ) -> dict[str, list[Any]]:
        condition, values = ("true", []) if ids is None else (f"lesson_id {IN_LIST}", [listed(ids)])
        found = defaultdict(list)
        sql = f"SELECT lesson_id, {columns} FROM {table} WHERE {condition} ORDER BY {order}"
        for row in self._db.stream(sql, *values):
            found[row[0]].append(row[1:])
        return found
