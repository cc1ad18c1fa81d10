"""The sessions in which each lesson was shown, followed or broken, and the report's other queries."""

from collections.abc import Iterable

from observer.core.model import Activity, Event, EventKind
from observer.store.database import IN_LIST, Table, listed
from observer.store.events import Session

_KEEP_LATEST = "ON CONFLICT DO UPDATE SET at = max(at, excluded.at)"


class ActivityLog(Table):
    def add(self, rows: Iterable[Activity]) -> None:
        self._db.run_many(
            f"INSERT INTO activity SELECT id, ?, ?, ? FROM lessons WHERE id = ? {_KEEP_LATEST}",
            [(row.session, row.what, row.at, row.lesson_id) for row in rows],
        )

    def add_measured(self, row: Activity) -> None:
        """Like `add`, but skip a session that was forgotten while it was being measured."""
        self._db.run(
            "INSERT INTO activity SELECT lessons.id, key, ?, ? FROM lessons, sessions "
            f"WHERE lessons.id = ? AND key = ? {_KEEP_LATEST}",
            *(row.what, row.at, row.lesson_id, row.session),
        )

    def clear(self, lesson_ids: Iterable[str], *whats: str) -> None:
        sql = f"DELETE FROM activity WHERE lesson_id {IN_LIST} AND what {IN_LIST}"
        self._db.run(sql, listed(lesson_ids), listed(whats))

    def of(self, lesson_id: str, what: str) -> dict[str, float]:
        """Return the sessions in which this happened to the lesson, each with the last time."""
        sql = "SELECT session, at FROM activity WHERE lesson_id = ? AND what = ?"
        return dict(self._db.rows(sql, lesson_id, what))

    def all_of(self, lesson_id: str) -> list[tuple[str, str, float]]:
        """Return what happened to the lesson, in which session, and when it last did."""
        return self._db.rows("SELECT what, session, at FROM activity WHERE lesson_id = ?", lesson_id)

    def guard_results(self) -> list[tuple[str, str, str]]:
        """Return lesson, session and result, wherever a guard matched a call in the hook."""
        return self._db.rows(
            "SELECT lesson_id, session, what FROM activity WHERE what IN ('warned', 'blocked', 'insisted') "
            "AND lesson_id IN (SELECT id FROM lessons)"
        )

    def guarded_lessons(self) -> list[str]:
        sql = "SELECT id FROM lessons WHERE json_extract(CAST(body AS TEXT), '$.guard') IS NOT NULL"
        return self._db.column(sql)

    def transcripts(self) -> dict[str, list[str]]:
        """Return the files that each session was read from."""
        found: dict[str, list[str]] = {}
        for session, path in self._db.rows(
            "SELECT session.value, files.path FROM files, json_each(files.sessions) AS session "
            "WHERE agent != 'observations'"
        ):
            found.setdefault(session, []).append(path)
        return found

    def events(self, session: Session, *kinds: EventKind) -> list[Event] | None:
        """Return a session's events of these kinds, oldest first, or None if all its events have expired."""
        rows = self._db.rows(
            "SELECT key, ?, kind, at, text, tool, outcome, output FROM events "
            f"WHERE session_id = ? AND kind {IN_LIST} ORDER BY at, id",
            *(session.key, session.id, listed(kinds)),
        )
        if rows or self._db.value("SELECT 1 FROM events WHERE session_id = ? LIMIT 1", session.id):
            return [Event(*row) for row in rows]
        return None

    def sessions_with_messages(self, stages: Iterable[int]) -> list[str]:
        """Return the keys of the sessions that have a typed message at one of these stages of curation."""
        return self._db.column(
            "SELECT key FROM sessions WHERE id IN "
            f"(SELECT session_id FROM tallies WHERE count AND kind = 'user' AND progress {IN_LIST})",
            listed(stages),
        )

    def save_counts(self, session: Session) -> None:
        """Store a session's counts. If it grew while it was being measured, it stays unmeasured."""
        self._db.run(
            "UPDATE sessions SET measured = grown_at = ?, messages = ?, commands = ?, corrections = ? "
            "WHERE id = ?",
            *(session.grown_at, session.messages, session.commands, session.corrections, session.id),
        )

    def status_changes(self, lesson_ids: Iterable[str]) -> list[tuple[str, float, str]]:
        """Return lesson, time and status for each line of these lessons' histories, oldest first."""
        sql = f"SELECT lesson_id, at, status FROM history WHERE lesson_id {IN_LIST} ORDER BY id"
        return self._db.rows(sql, listed(lesson_ids))

    def wording_at(self, lesson_id: str, at: float) -> tuple[str, str, str] | None:
        """Return the text, condition and reason that a lesson had then, or None if none has changed since."""
        rows = self._db.rows(
            "SELECT json_extract(old, '$.text'), json_extract(old, '$.trigger'), json_extract(old, '$.why') "
            "FROM history JOIN changed_parts ON line = history.id "
            "WHERE lesson_id = ? AND part = 'wording' AND at > ? ORDER BY line LIMIT 1",
            *(lesson_id, at),
        )
        return next(iter(rows), None)

    def teachings(self, lesson_ids: Iterable[str]) -> list[tuple[str, str, float]]:
        """Return lesson, session and time of each message that taught one of these lessons, oldest first."""
        return self._db.rows(
            "SELECT lesson_id, session, at FROM evidence "
            f"WHERE lesson_id {IN_LIST} AND role = 'user' AND session != '' ORDER BY at",
            listed(lesson_ids),
        )
