"""The queries of `forget`: finding words wherever the database holds them, and removing them in bulk."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from typing import Any, NamedTuple

import msgspec
from msgspec import Struct

from observer.core.model import Change, Evidence, Lesson
from observer.store.database import IN_LIST, Table, listed
from observer.store.lessons import evidence_key


# What happened to each lesson, and what undoing it takes.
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


# What sync reads in bulk, and the changes that only it makes.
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


Matches = Callable[[str], bool]
_MADE_FROM = "made from "


class Erasure(Table):
    def made_from(self) -> Iterator[tuple[str, str]]:
        """Each source with the lesson that was made from it, as the history has it."""
        sql = (
            "SELECT lesson_id, cause FROM history "
            "WHERE action IN ('evolve', 'promote', 'keep both') AND cause LIKE ?"
        )
        for made, cause in self._db.rows(sql, f"{_MADE_FROM}%"):
            yield from ((source, made) for source in cause.removeprefix(_MADE_FROM).split(", "))

    def once_merged_into(self, lesson_id: str) -> list[str]:
        """Also those that were restored since. Their quotes stayed behind."""
        sql = "SELECT lesson_id FROM history WHERE action = 'merge' AND cause IN (?, ?)"
        return self._db.column(sql, f"the same as {lesson_id}", f"covered by {lesson_id}")

    def quotes_merged_into(self, lesson_id: str) -> list[int]:
        """The keys of the quotes that the user's merges gave it, as far as their undo records still tell."""
        return self._db.column(
            "SELECT value FROM history, json_each(CAST(undo AS TEXT), '$.added_evidence') "
            "WHERE lesson_id = ? AND undo IS NOT NULL",
            lesson_id,
        )

    def quotes_taken_from(self, lesson_id: str, others: Collection[str]) -> set[int]:
        """The keys of its quotes that one of the others had first."""
        rows = self._db.rows(
            "SELECT session, at, quote "
            "FROM evidence AS ours JOIN evidence AS theirs USING (session, at, quote) "
            f"WHERE ours.lesson_id = ? AND theirs.lesson_id {IN_LIST} AND theirs.rowid < ours.rowid",
            *(lesson_id, listed(others)),
        )
        return {evidence_key(Evidence(quote, "", session, at)) for session, at, quote in rows}

    def first_quoted_session(self, lesson_id: str) -> str:
        sql = "SELECT session FROM evidence WHERE lesson_id = ? ORDER BY rowid LIMIT 1"
        return str(self._db.value(sql, lesson_id))

    def sharing_a_quote(self) -> list[tuple[str, str]]:
        """Pairs of lessons, the older first."""
        return self._db.rows(
            "SELECT DISTINCT older.id, newer.id FROM evidence AS a "
            "JOIN evidence AS b ON a.event_key = b.event_key AND a.quote = b.quote "
            "JOIN lessons AS older ON older.id = a.lesson_id JOIN lessons AS newer ON newer.id = b.lesson_id "
            "WHERE older.number < newer.number"
        )

    def earlier_texts(self, lesson_id: str) -> list[str]:
        return self._db.column(
            "SELECT DISTINCT json_extract(CAST(undo AS TEXT), '$.lesson.text') AS text FROM history "
            "WHERE lesson_id = ? AND undo IS NOT NULL AND text IS NOT NULL",
            lesson_id,
        )

    def events_with(self, matches: Matches) -> dict[int, str]:
        """The keys of the events that hold the words, each with its session."""
        rows = self._db.stream(
            "SELECT events.key, sessions.key, text || ' ' || output "
            "FROM events JOIN sessions ON sessions.id = session_id"
        )
        return {key: session for key, session, text in rows if matches(text)}

    def remove_events(self, keys: Collection[int]) -> None:
        self._db.run("INSERT OR IGNORE INTO tombstones SELECT value FROM json_each(?)", listed(keys))
        self._db.run(f"DELETE FROM events WHERE key {IN_LIST}", listed(keys))

    def remove_sessions(self, keys: list[str]) -> None:
        ids = f"IN (SELECT id FROM sessions WHERE key {IN_LIST})"
        self._db.run(f"DELETE FROM tallies WHERE session_id {ids}", listed(keys))
        self._db.run(f"DELETE FROM sightings WHERE session {IN_LIST}", listed(keys))
        self._db.run(f"DELETE FROM sessions WHERE key {IN_LIST}", listed(keys))

    def contexts_with(self, matches: Matches) -> list[tuple[bool, bool, int]]:
        """For `blank_contexts`: whether the message, and what came before it, hold the words; and the row."""
        rows = self._db.stream("SELECT message, before, rowid FROM evidence")
        return [row for row in ((matches(m), matches(b), number) for m, b, number in rows) if any(row[:2])]

    def blank_contexts(self, rows: list[tuple[bool, bool, int]]) -> None:
        """Reduce the exchanges that lessons show around their quotes to the quotes."""
        self._db.run_many(
            "UPDATE evidence SET message = iif(?, quote, message), before = iif(?, '', before) "
            "WHERE rowid = ?",
            rows,
        )

    def history_with(self, matches: Matches, except_of: Collection[str]) -> list[tuple[bool, int]]:
        """For `blank_history`: whether the cause holds the words, or else only the undo does; and the row."""
        rows = self._db.stream(
            "SELECT cause, (SELECT group_concat(atom, ' ') FROM json_tree(CAST(undo AS TEXT))), id "
            f"FROM history WHERE lesson_id NOT {IN_LIST}",
            listed(except_of),
        )
        return [(matches(cause), number) for cause, undo, number in rows if matches(f"{cause} {undo}")]

    def blank_history(self, rows: list[tuple[bool, int]]) -> None:
        self._db.run_many("UPDATE history SET cause = iif(?, '(forgotten)', cause) WHERE id = ?", rows)
        # Undoing an older step alone would skip one, so those end here too.
        self._db.run_many(
            "UPDATE history SET undo = NULL "
            "WHERE id <= ?1 AND lesson_id = (SELECT lesson_id FROM history WHERE id = ?1)",
            [(number,) for _, number in rows],
        )
