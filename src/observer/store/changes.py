"""Each lesson's history with the old values of its parts, and the bulk queries of sync and `forget`."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any, NamedTuple

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from observer.core.model import Change, Evidence, Lesson, Status
from observer.store.database import IN_LIST, Table, listed

Matches = Callable[[str], bool]
_CHANGE_COLUMNS = "at, action, actor, cause, status, confidence"
_OLD_PARTS = "history JOIN changed_parts ON line = history.id"
_OF_ACTION = "+action_id = ? AND lesson_id = ?"  # `+` picks the lesson's index: an action may have many lines


class BlockUndo(Struct):
    """An instruction file before we wrote a block into it. It holds no text, which could not be forgotten."""

    path: str
    length: int | None  # None if there was no such file
    items: list[int] | None  # the keys of the items in its block; None if it had none
    was_kept_up: bool


class Undo(Struct):
    """What undoing an action on one lesson takes, besides restoring the parts that changed."""

    created: bool = False
    instinct: str | None = None  # the text of its instinct file, if that was edited by hand
    added_evidence: list[int] = []  # evidence keys
    added_rivals: list[str] = []
    block: BlockUndo | None = None


class Undoable(NamedTuple):
    """A history line of an action that can be undone."""

    action_id: str  # the decision's id, a slash and a suffix; in format 1 the decision's id alone
    action: str
    lesson_id: str
    line: int

    @property
    def decision_id(self) -> str:
        """Shared by the actions that the user took on several lessons at once."""
        return self.action_id.partition("/")[0]


class History(Table):
    def add(
        self,
        lesson_id: str,
        change: Change,
        action_id: str | None = None,
        old_parts: Mapping[str, object] = {},
        undo: Undo | None = None,
    ) -> None:
        line = self._db.value(
            "INSERT INTO history VALUES (NULL, ?,?,?,?,?,?,?,?,?) RETURNING id",
            *(lesson_id, *msgspec.structs.astuple(change), action_id, undo and msgspec.json.encode(undo)),
        )
        rows = [(line, part, msgspec.json.encode(old).decode()) for part, old in old_parts.items()]
        self._db.run_many("INSERT INTO changed_parts VALUES (?, ?, ?)", rows)

    def of(self, lesson_id: str) -> list[Change]:
        sql = f"SELECT {_CHANGE_COLUMNS} FROM history WHERE lesson_id = ? ORDER BY id"
        rows = self._db.rows(sql, lesson_id)
        return [replace(Change(*row), status=Status(row[4])) for row in rows]

    def latest(self) -> tuple[int, float]:
        """Return the number and time of the newest line, which change whenever any lesson does."""
        return next(iter(self._db.rows("SELECT id, at FROM history ORDER BY id DESC LIMIT 1")), (0, 0.0))

    def earlier_texts(self) -> dict[str, list[str]]:
        """Return the texts that each lesson had before it was reworded."""
        texts = defaultdict(list)
        sql = f"SELECT DISTINCT lesson_id, json_extract(old, '$.text') AS text FROM {_OLD_PARTS}"
        for lesson_id, text in self._db.rows(f"{sql} WHERE text IS NOT NULL"):
            texts[lesson_id].append(text)
        return texts

    def last_undoable(self, lesson_id: str) -> Undoable | None:
        return next(iter(self._undoable("lesson_id = ?", lesson_id, limit=1)), None)

    def last_decision(self, decision_id: str = "") -> list[Undoable]:
        """Return the last line of each action in this decision, or the last undoable one, newest first."""
        last = self._undoable("instr(action_id, ?) = 1", decision_id, limit=1)
        lines = (
            self._undoable("action_id >= ?1 AND action_id < ?1 || '~'", last[0].decision_id) if last else []
        )
        ends = {line.action_id: line for line in reversed(lines)}
        # One action may have accepted many lessons.
        accepts = {action_id for action_id, end in ends.items() if end.action == "accept"}
        return [
            line
            for line in lines
            if line is ends[line.action_id] or (line.action == "accept" and line.action_id in accepts)
        ]

    def changed_after(self, line: int) -> list[str]:
        return self._db.column("SELECT DISTINCT +lesson_id FROM history WHERE id > ?", line)

    def has_changed(self, lesson_id: str, action_id: str, until_line: int) -> bool:
        """Return whether the lesson was changed after this action, up to this line."""
        sql = "SELECT max(id) > (SELECT max(id) FROM history WHERE action_id = ?) FROM history"
        return bool(
            self._db.value(f"{sql} WHERE lesson_id = ? AND id <= ?", action_id, lesson_id, until_line)
        )

    def undos(self, action_id: str) -> dict[str, Undo]:
        rows = self._db.rows("SELECT lesson_id, undo FROM history WHERE action_id = ?", action_id)
        return {lesson_id: msgspec.json.decode(undo, type=Undo) for lesson_id, undo in rows if undo}

    def update_undo(self, action_id: str, lesson_id: str, undo: Undo) -> None:
        sql = f"UPDATE history SET undo = ? WHERE {_OF_ACTION} AND undo IS NOT NULL"
        self._db.run(sql, msgspec.json.encode(undo), action_id, lesson_id)

    def mark_undone(self, action_id: str, lesson_id: str) -> None:
        self._db.run(f"UPDATE history SET undo = NULL WHERE {_OF_ACTION}", action_id, lesson_id)

    def old_values(self, action_id: str, lesson_id: str) -> dict[str, Any]:
        """Return the attributes in the parts that an action changed, as they were before it."""
        sql = f"SELECT old FROM {_OLD_PARTS} WHERE {_OF_ACTION} ORDER BY line DESC"
        parts = map(msgspec.json.decode, self._db.column(sql, action_id, lesson_id))
        return {name: value for part in parts for name, value in part.items()}

    def end_undo(self, lesson_id: str, parts: Iterable[str]) -> None:
        """Make the last action that changed one of these parts impossible to undo, and all earlier ones."""
        self._db.run(
            "UPDATE history SET undo = NULL WHERE lesson_id = ?1 AND id <= ("
            f"SELECT max(line) FROM {_OLD_PARTS} WHERE lesson_id = ?1 AND part {IN_LIST} AND action_id IN "
            "(SELECT action_id FROM history WHERE lesson_id = ?1 AND undo IS NOT NULL))",
            *(lesson_id, listed([*parts, "*"])),
        )

    def upgrade_whole_lessons(self, upgrade: Callable[[Lesson], Lesson]) -> None:
        """Rewrite the copies of lessons that earlier formats kept for undo."""
        sql = "SELECT old, line FROM changed_parts WHERE part = '*' AND json_extract(old, '$.id') IS NOT NULL"
        for old, line in self._db.rows(sql):
            new = msgspec.json.encode(upgrade(msgspec.json.decode(old, type=Lesson)))
            self._db.run("UPDATE changed_parts SET old = ? WHERE line = ?", new.decode(), line)

    def erase_old_values(self, lesson_id: str) -> None:
        self._db.run("UPDATE history SET undo = NULL WHERE lesson_id = ?", lesson_id)
        sql = "DELETE FROM changed_parts WHERE line IN (SELECT id FROM history WHERE lesson_id = ?)"
        self._db.run(sql, lesson_id)

    def _undoable(self, condition: str, *values: object, limit: int = -1) -> list[Undoable]:
        rows = self._db.rows(
            f"SELECT action_id, action, lesson_id, id FROM history WHERE {condition} AND undo IS NOT NULL "
            f"ORDER BY id DESC LIMIT {limit}",
            *values,
        )
        return [Undoable(*row) for row in rows]


class Syncing(Table):
    """The queries of sync. A reader returns the rows of the given lessons, or of all for None."""

    def evidence(self, ids: list[str] | None) -> dict[str, list[Evidence]]:
        columns = "quote, role, session, at, '', '', event_key, confirmed, copied_from"
        return self._by_lesson("evidence", columns, "at", ids, Evidence)

    def history(self, ids: list[str] | None) -> dict[str, list[Change]]:
        return self._by_lesson("history", _CHANGE_COLUMNS, "at, id", ids, Change)

    def wordings(self, ids: list[str] | None) -> dict[str, list[int]]:
        return self._by_lesson("wordings", "key", "key", ids, int)

    def totals(self) -> list[Any]:
        """Return sums that change whenever a lesson, a quote or a line of history does."""
        queries = (
            "SELECT count(*), total(json_extract(CAST(body AS TEXT), '$.version')) FROM lessons",
            "SELECT count(*), total(at), total(confirmed) FROM evidence",
            "SELECT count(*), max(id) FROM history",
        )
        return [self._db.rows(sql)[0] for sql in queries]

    def add_wordings(self, lesson_id: str, keys: Iterable[int]) -> None:
        self._db.run_many("INSERT OR IGNORE INTO wordings VALUES (?, ?)", [(key, lesson_id) for key in keys])

    def mark_copied(self, lesson_id: str, quotes: Iterable[Evidence]) -> None:
        self._db.run_many(
            "UPDATE evidence SET copied_from = ? WHERE (lesson_id, session, at, quote) = (?, ?, ?, ?)",
            [(item.copied_from, lesson_id, item.session, item.at, item.quote) for item in quotes],
        )

    def remove_change(self, lesson_id: str, change: Change) -> None:
        sql = "DELETE FROM history WHERE lesson_id = ? AND at = ? AND action = ? AND cause = ?"
        self._db.run(sql, lesson_id, change.at, change.action, change.cause)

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
        self, table: str, columns: str, order: str, ids: list[str] | None, make: Callable[..., Any]
    ) -> dict[str, list[Any]]:
        condition, values = ("true", []) if ids is None else (f"lesson_id {IN_LIST}", [listed(ids)])
        found: dict[str, list[Any]] = {}
        sql = f"SELECT lesson_id, {columns} FROM {table} WHERE {condition} ORDER BY {order}"
        for lesson_id, *row in self._db.stream(sql, *values):
            found.setdefault(lesson_id, []).append(make(*row))
        return found


class Erasure(Table):
    """The queries of `forget`. Searching is separate from erasing, so that it holds no write lock."""

    def events_with(self, matches: Matches) -> dict[int, str]:
        """Return the session of each matching event, by the event's key."""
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
        self._db.run(f"DELETE FROM activity WHERE session {IN_LIST}", listed(keys))
        self._db.run(f"DELETE FROM sessions WHERE key {IN_LIST}", listed(keys))

    def contexts_with(self, matches: Matches) -> list[tuple[bool, bool, int]]:
        """Return whether `message` matches, whether `before` does, and the row, for each row with a match."""
        rows = self._db.stream("SELECT message, before, rowid FROM evidence")
        tested = ((matches(message), matches(before), row) for message, before, row in rows)
        return [row for row in tested if any(row[:2])]

    def blank_contexts(self, rows: list[tuple[bool, bool, int]]) -> None:
        """Reduce the exchange that a lesson shows around a quote to the quote."""
        sql = "UPDATE evidence SET message = iif(?, quote, message), before = iif(?, '', before)"
        self._db.run_many(f"{sql} WHERE rowid = ?", rows)

    def history_with(self, matches: Matches, except_of: Collection[str]) -> list[tuple[bool, int]]:
        """Return whether the cause matches, and the line, for each line whose cause or old values match."""
        rows = self._db.stream(
            "SELECT history.id, cause, json_extract(CAST(undo AS TEXT), '$.instinct'), "
            "(SELECT group_concat(atom, ' ') FROM changed_parts, json_tree(old) WHERE line = history.id) "
            f"FROM history WHERE lesson_id NOT {IN_LIST}",
            listed(except_of),
        )
        return [(matches(cause), line) for line, cause, file, old in rows if matches(f"{cause} {file} {old}")]

    def blank_history(self, rows: list[tuple[bool, int]]) -> None:
        lines = [(line,) for _, line in rows]
        self._db.run_many("UPDATE history SET cause = iif(?, '(forgotten)', cause) WHERE id = ?", rows)
        self._db.run_many("DELETE FROM changed_parts WHERE line = ?", lines)
        # An older action must not be undone past this one, so its undo is dropped too.
        self._db.run_many(
            "UPDATE history SET undo = NULL "
            "WHERE id <= ?1 AND lesson_id = (SELECT lesson_id FROM history WHERE id = ?1)",
            lines,
        )
