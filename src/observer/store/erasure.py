"""The queries of `forget`: finding words wherever the database holds them, and removing them in bulk."""

from collections.abc import Callable, Collection, Iterator

from observer.core.model import Evidence
from observer.store.database import IN_LIST, Table, listed
from observer.store.lessons import evidence_key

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
