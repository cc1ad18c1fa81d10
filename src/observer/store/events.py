"""Events, each stored once, and how far curation has come with them."""

from collections.abc import Iterable, Iterator

from observer.core.model import NEEDS_OFFLINE, Event, EventKind, Progress
from observer.store.database import IN_LIST, Table, listed
from observer.store.projects import ENABLED
from observer.store.sessions import Session

_SELECT = """
SELECT events.key, sessions.key, kind, at, text, tool, outcome, output, exit_code, duration_ms, tokens,
       expected_cost, actual_cost, secondhand, progress, strikes
FROM events JOIN sessions ON sessions.id = session_id
"""
# A call is stored when it starts. Its result completes it, and makes it news for the curator.
_INSERT = """
INSERT INTO events (key, session_id, kind, at, text, tool, outcome, output, exit_code, duration_ms, tokens,
                    expected_cost, actual_cost, secondhand, progress, read_at)
VALUES (?,?,?,?,?,?,?,?,?,?,?,?,?,?,?,?)
ON CONFLICT (key) DO UPDATE SET
    outcome = excluded.outcome, output = excluded.output, exit_code = excluded.exit_code,
    duration_ms = excluded.duration_ms, progress = excluded.progress
WHERE outcome = 'running' AND excluded.outcome != 'running'
"""


class Events(Table):
    def add(self, session: Session, events: list[Event], progress: Progress, now: float) -> int:
        """Store what is new or newly complete, and say how many that was."""
        tombstoned = self.tombstoned(event.key for event in events)
        stage, read_at = int(progress), int(now)
        changed = self._db.run_many(
            _INSERT,
            [
                (e.key, session.id, e.kind, e.at, e.text, e.tool, e.outcome, e.output, e.exit_code,
                 e.duration_ms, e.tokens, e.expected_cost, e.actual_cost, int(e.secondhand), stage, read_at)
                for e in events
                if e.key not in tombstoned
            ],
        )  # fmt: skip
        secondhand = session.has_secondhand or any(event.secondhand for event in events)
        if changed:
            times = [event.at for event in events]
            self._db.run(
                "UPDATE sessions SET started_at = min(started_at, ?), last_at = max(last_at, ?), "
                "grown_at = ?, has_secondhand = ?, measured = 0 WHERE id = ?",
                *(min(times), max(times), now, secondhand, session.id),
            )
        if changed and secondhand:
            self._drop_secondhand_twins(session)
        return changed

    def any_unknown(self, events: list[Event]) -> bool:
        sql = "SELECT (SELECT 1 FROM events WHERE key = ?) OR (SELECT 1 FROM tombstones WHERE key = ?)"
        return any(not self._db.value(sql, event.key, event.key) for event in events)

    def rename(self, old_key: int, new_key: int) -> None:
        """An event turned out to be one that has a stronger identity, which may be stored already."""
        if not self.tombstoned([new_key]):
            self._db.run("UPDATE OR IGNORE events SET key = ? WHERE key = ?", new_key, old_key)
        self._db.run("UPDATE evidence SET event_key = ? WHERE event_key = ?", new_key, old_key)
        self._db.run("DELETE FROM events WHERE key = ?", old_key)
        if self.tombstoned([old_key]) and not self._db.value("SELECT 1 FROM events WHERE key = ?", new_key):
            self.add_tombstones([new_key])
        self.add_tombstones([old_key])

    def of_session(self, session: Session) -> list[Event]:
        return list(self._select("session_id = ? ORDER BY at, events.id", session.id))

    def of_kind(self, kind: EventKind, project_id: str | None, containing: str = "") -> Iterator[Event]:
        """A project's events of one kind, or all projects' if `project_id` is None. Oldest first."""
        scope, values = ("project_id = ? AND", [project_id]) if project_id else ("", [])
        return self._select(
            f"{scope} kind = ? AND instr(text, ?) ORDER BY at, events.id", *values, kind, containing
        )

    def recent(self, kind: EventKind, project_id: str, sessions: int) -> list[Event]:
        latest = "SELECT id FROM sessions WHERE project_id = ? ORDER BY last_at DESC LIMIT ?"
        return list(
            self._select(
                f"session_id IN ({latest}) AND kind = ? ORDER BY at, events.id", project_id, sessions, kind
            )
        )

    def counts(self) -> list[tuple[str, int, bool, int]]:
        """Kind, progress, whether the project is disabled, and how many such events there are."""
        return self._db.rows(
            f"SELECT kind, progress, session_id IN (SELECT id FROM sessions WHERE project_id IN "
            f"(SELECT id FROM projects WHERE {ENABLED} IS 0)), sum(count) FROM tallies GROUP BY 1, 2, 3"
        )

    def count(self, sessions: list[Session]) -> int:
        return int(
            self._db.value(
                f"SELECT count(*) FROM events WHERE session_id {IN_LIST}", listed(s.id for s in sessions)
            )
        )

    def advance(self, events: list[Event], progress: Progress) -> None:
        # The outcome is compared because a result may have arrived while the curator was at work.
        sql = "UPDATE events SET progress = ?, strikes = 0 WHERE key = ? AND outcome = ?"
        self._db.run_many(sql, [(int(progress), event.key, event.outcome) for event in events])

    def count_failed_attempt(self, events: list[Event]) -> None:
        self._db.run(
            f"UPDATE events SET strikes = strikes + 1 WHERE key {IN_LIST}", listed(e.key for e in events)
        )

    def restage(self, sessions: list[Session], stages: Iterable[Progress], progress: Progress) -> int:
        return self._db.run(
            f"UPDATE events SET progress = ? WHERE session_id {IN_LIST} AND progress {IN_LIST}",
            *(int(progress), listed(session.id for session in sessions), listed(stages)),
        )

    def sessions_read_before(self, time: float) -> list[int]:
        """The ids of the sessions with events read by then, except those that no curator has finished."""
        return self._db.column(
            "SELECT id FROM sessions WHERE "
            "(SELECT read_at FROM events WHERE session_id = sessions.id ORDER BY events.id LIMIT 1) < ? "
            f"AND id NOT IN (SELECT session_id FROM tallies WHERE count AND progress {IN_LIST})",
            *(time, listed(NEEDS_OFFLINE)),
        )

    def expire(self, session_id: int, read_before: float) -> int:
        """Remove a session's old events. Those that were set aside wait for `scan --retry`."""
        return self._erase(
            "session_id = ? AND read_at < ? AND progress != ?",
            session_id,
            read_before,
            int(Progress.SET_ASIDE),
        )

    def last_id(self) -> int:
        return int(self._db.value("SELECT coalesce(max(id), 0) FROM events"))

    def typed_between(self, after_id: int, last_id: int, since: float) -> list[Event]:
        """The messages that were stored after one event and up to another, and typed since that time."""
        return list(
            self._select(
                "kind = 'user' AND events.id > ? AND events.id <= ? AND at >= ?", after_id, last_id, since
            )
        )

    def erase_sessions(self, sessions: list[Session]) -> int:
        return self._erase(f"session_id {IN_LIST}", listed(session.id for session in sessions))

    def add_tombstones(self, keys: Iterable[int]) -> None:
        self._db.run("INSERT OR IGNORE INTO tombstones SELECT value FROM json_each(?)", listed(keys))

    def tombstoned(self, keys: Iterable[int]) -> set[int]:
        return set(
            self._db.column(
                "SELECT tombstones.key FROM json_each(?) CROSS JOIN tombstones ON tombstones.key = value",
                listed(keys),
            )
        )

    def _erase(self, condition: str, *values: object) -> int:
        self._db.run(f"INSERT OR IGNORE INTO tombstones SELECT key FROM events WHERE {condition}", *values)
        return self._db.run(f"DELETE FROM events WHERE {condition}", *values)

    def _drop_secondhand_twins(self, session: Session) -> None:
        firsthand = "SELECT kind, text FROM events WHERE session_id = ? AND NOT secondhand"
        self._erase(
            f"session_id = ? AND secondhand AND (kind, text) IN ({firsthand})", session.id, session.id
        )

    def _select(self, condition: str, *values: object) -> Iterator[Event]:
        return (Event(*row) for row in self._db.stream(f"{_SELECT} WHERE {condition}", *values))
