"""Sessions, their events with each one's curation progress, and retracted messages."""

from collections.abc import Iterable, Iterator

from msgspec import Struct

from observer.core.model import NEEDS_OFFLINE, Event, EventKind, Progress
from observer.store.database import IN_LIST, Meta, Table, listed
from observer.store.projects import ENABLED

_SELECT = """
SELECT events.key, sessions.key, kind, at, text, tool, outcome, output, exit_code, duration_ms, tokens,
       expected_cost, actual_cost, from_log, progress, failed_attempts
FROM events JOIN sessions ON sessions.id = session_id
"""
# A call is stored when it starts. Its result completes it, and queues it for the curator again.
_INSERT = """
INSERT INTO events (key, session_id, kind, at, text, tool, outcome, output, exit_code, duration_ms, tokens,
                    expected_cost, actual_cost, from_log, progress, read_at)
VALUES (?,?,?,?,?,?,?,?,?,?,?,?,?,?,?,?)
ON CONFLICT (key) DO UPDATE SET
    outcome = excluded.outcome, output = excluded.output, exit_code = excluded.exit_code,
    duration_ms = excluded.duration_ms, progress = excluded.progress
WHERE outcome = 'running' AND excluded.outcome != 'running'
"""
# Non-interactive prompts, each with whether it is the only one of its session.
_PROMPTS = """
SELECT events.id, (SELECT sum(count) FROM tallies WHERE session_id = sessions.id AND kind = 'user') = 1,
       events.key, sessions.key, kind, at, text, tool
FROM events CROSS JOIN sessions ON sessions.id = session_id WHERE kind = 'user' AND tool != ''
"""
# A trimmed message that has since expired cannot be checked, so evidence that quotes it stays.
_UNFOUNDED = """
FROM retractions CROSS JOIN evidence ON event_key = retractions.key LEFT JOIN events ON events.key = event_key
WHERE role = 'user' AND (whole OR NOT instr(events.text, quote))
"""


class Session(Struct):
    """A session, with the counts that outlive its events."""

    id: int
    key: str
    agent: str
    project_id: str
    started_at: float
    last_at: float
    grown_at: float  # when we last read something of it
    has_log_events: bool
    measured: bool
    messages: int
    commands: int
    corrections: int


class Sessions(Table):
    def get(self, key: str) -> Session | None:
        return next(iter(self._select("key = ?", key)), None)

    def starting_with(self, prefix: str) -> list[Session]:
        return self._select("substr(key, 1, ?) = ?", len(prefix), prefix)

    def of_project(self, project_id: str | None) -> list[Session]:
        """A project's sessions, or all if `project_id` is None. Newest first."""
        return self._select("project_id = ?", project_id) if project_id else self._select("true")

    def unmeasured(self) -> list[Session]:
        return self._select("NOT measured")

    def waiting(self, stages: Iterable[Progress]) -> list[Session]:
        """The sessions with events at these stages, newest first, except in disabled projects."""
        return self._select(
            f"id IN (SELECT session_id FROM tallies WHERE count AND progress {IN_LIST}) "
            f"AND (SELECT {ENABLED} FROM projects WHERE projects.id = project_id) IS NOT 0",
            listed(stages),
        )

    def latest_keys(self, agent: str, started_after: float, count: int) -> list[str]:
        """The keys of this agent's latest sessions in enabled projects."""
        return self._db.column(
            f"SELECT key FROM sessions JOIN projects ON projects.id = project_id WHERE agent = ? "
            f"AND started_at > ? AND {ENABLED} ORDER BY started_at DESC LIMIT ?",
            *(agent, started_after, count),
        )

    def count_by_project(self) -> dict[str, int]:
        return dict(self._db.rows("SELECT project_id, count(*) FROM sessions GROUP BY project_id"))

    def any_of_agent(self, agent: str) -> bool:
        return bool(self._db.value("SELECT 1 FROM sessions WHERE agent = ? LIMIT 1", agent))

    def last_event_by_agent(self) -> dict[str, float]:
        return dict(self._db.rows("SELECT agent, max(last_at) FROM sessions GROUP BY agent"))

    def last_growth_by_project(self) -> dict[str, float]:
        return dict(self._db.rows("SELECT project_id, max(grown_at) FROM sessions GROUP BY project_id"))

    def open(self, key: str, agent: str, project_id: str, first_at: float) -> Session:
        self._db.run(
            "INSERT INTO sessions (key, agent, project_id, started_at, last_at, grown_at) "
            "VALUES (?, ?, ?, ?, ?, 0) "
            "ON CONFLICT DO UPDATE SET agent = excluded.agent WHERE agent = 'observations'",
            *(key, agent, project_id, first_at, first_at),
        )
        return self._select("key = ?", key)[0]

    def remeasure(self, keys: Iterable[str]) -> None:
        self._db.run(f"UPDATE sessions SET measured = 0 WHERE key {IN_LIST}", listed(keys))

    def _select(self, condition: str, *values: object) -> list[Session]:
        rows = self._db.rows(
            f"SELECT * FROM sessions WHERE {condition} ORDER BY last_at DESC, id DESC", *values
        )
        return [Session(*row) for row in rows]


class Events(Table):
    def add(self, session: Session, events: list[Event], progress: Progress, now: float) -> int:
        """Store the events that are new or newly complete, and return their number."""
        tombstoned = self.tombstoned(event.key for event in events)
        stage, read_at = int(progress), int(now)
        changed = self._db.run_many(
            _INSERT,
            [
                (e.key, session.id, e.kind, e.at, e.text, e.tool, e.outcome, e.output, e.exit_code,
                 e.duration_ms, e.tokens, e.expected_cost, e.actual_cost, int(e.from_log), stage, read_at)
                for e in events
                if e.key not in tombstoned
            ],
        )  # fmt: skip
        has_log_events = session.has_log_events or any(event.from_log for event in events)
        if changed:
            times = [event.at for event in events]
            self._db.run(
                "UPDATE sessions SET started_at = min(started_at, ?), last_at = max(last_at, ?), "
                "grown_at = ?, has_log_events = ?, measured = 0 WHERE id = ?",
                *(min(times), max(times), now, has_log_events, session.id),
            )
        if changed and has_log_events:  # a transcript's copy of an event wins over a log's
            copies = "SELECT kind, text FROM events WHERE session_id = ?1 AND NOT from_log"
            self._erase(f"session_id = ?1 AND from_log AND (kind, text) IN ({copies})", session.id)
        return changed

    def any_unknown(self, events: list[Event]) -> bool:
        sql = "SELECT (SELECT 1 FROM events WHERE key = ?) OR (SELECT 1 FROM tombstones WHERE key = ?)"
        return any(not self._db.value(sql, event.key, event.key) for event in events)

    def rename(self, old_key: int, new_key: int) -> None:
        """Give an event the key of its more reliable copy, which may be stored already."""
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
        condition = f"session_id IN ({latest}) AND kind = ? ORDER BY at, events.id"
        return list(self._select(condition, project_id, sessions, kind))

    def counts(self) -> list[tuple[str, int, bool, int]]:
        """Kind, progress, whether the project is disabled, and how many such events there are."""
        return self._db.rows(
            f"SELECT kind, progress, session_id IN (SELECT id FROM sessions WHERE project_id IN "
            f"(SELECT id FROM projects WHERE {ENABLED} IS 0)), sum(count) FROM tallies GROUP BY 1, 2, 3"
        )

    def count(self, sessions: list[Session]) -> int:
        sql = f"SELECT count(*) FROM events WHERE session_id {IN_LIST}"
        return int(self._db.value(sql, listed(session.id for session in sessions)))

    def advance(self, events: list[Event], progress: Progress) -> None:
        # The outcome is compared because a result may have arrived while the curator was at work.
        sql = "UPDATE events SET progress = ?, failed_attempts = 0 WHERE key = ? AND outcome = ?"
        self._db.run_many(sql, [(int(progress), event.key, event.outcome) for event in events])

    def count_failed_attempt(self, events: list[Event]) -> None:
        sql = f"UPDATE events SET failed_attempts = failed_attempts + 1 WHERE key {IN_LIST}"
        self._db.run(sql, listed(event.key for event in events))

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
        condition = "session_id = ? AND read_at < ? AND progress != ?"
        return self._erase(condition, session_id, read_before, int(Progress.SET_ASIDE))

    def last_id(self) -> int:
        return int(self._db.value("SELECT coalesce(max(id), 0) FROM events"))

    def typed_between(self, after_id: int, last_id: int, since: float) -> list[Event]:
        """The messages that were stored after one event and up to another, and typed since that time."""
        condition = "kind = 'user' AND events.id > ? AND events.id <= ? AND at >= ?"
        return list(self._select(condition, after_id, last_id, since))

    def erase_sessions(self, sessions: list[Session]) -> int:
        return self._erase(f"session_id {IN_LIST}", listed(session.id for session in sessions))

    def add_tombstones(self, keys: Iterable[int]) -> None:
        self._db.run("INSERT OR IGNORE INTO tombstones SELECT value FROM json_each(?)", listed(keys))

    def tombstoned(self, keys: Iterable[int]) -> set[int]:
        sql = "SELECT tombstones.key FROM json_each(?) CROSS JOIN tombstones ON tombstones.key = value"
        return set(self._db.column(sql, listed(keys)))

    def _erase(self, condition: str, *values: object) -> int:
        self._db.run(f"INSERT OR IGNORE INTO tombstones SELECT key FROM events WHERE {condition}", *values)
        return self._db.run(f"DELETE FROM events WHERE {condition}", *values)

    def _select(self, condition: str, *values: object) -> Iterator[Event]:
        return (Event(*row) for row in self._db.stream(f"{_SELECT} WHERE {condition}", *values))


class Retractions(Table):
    """Stored messages that the user did not type or took back: programs' prompts, wrappers and rewinds."""

    def expect_scripts(self) -> None:
        """Call this before storing prompts that a script may have sent, in the same transaction."""
        self._db.run("INSERT OR IGNORE INTO meta SELECT 'unsifted_after', coalesce(max(id), 0) FROM events")

    def unchecked_prompts(self, most: int, earlier: int) -> tuple[list[Event], int] | None:
        """Return the next prompts to check, with some `earlier` ones, and the last id covered; or None."""
        after, last = Meta(self._db).get("unsifted_after"), self._latest_message()
        if after is None:
            return None
        rows = self._db.rows(f"{_PROMPTS} AND events.id > ? ORDER BY events.id LIMIT ?", after, most)
        last = rows[-1][0] if len(rows) == most else last
        rows += self._db.rows(
            f"{_PROMPTS} AND events.id <= ? ORDER BY events.id DESC LIMIT ?", after, earlier
        )
        return [Event(*fields) for _, is_only, *fields in rows if is_only], last

    def mark_checked(self, last: int) -> None:
        with self._db.transaction():  # another process may have stored more meanwhile
            Meta(self._db).set("unsifted_after", last if self._latest_message() > last else None)

    def templates(self) -> set[int]:
        """The hashes of the sentences and phrases that scripts' prompts are known by."""
        return set(self._db.column("SELECT key FROM boilerplate"))

    def add_templates(self, keys: Iterable[int], kind: str) -> None:
        self._db.run(
            "INSERT OR IGNORE INTO boilerplate SELECT value, ? FROM json_each(?)", kind, listed(keys)
        )

    def in_session(self, session: str, keys: list[int]) -> list[int]:
        """Return the keys that are this session's own: a rewind in a fork leaves its parent's messages."""
        return self._db.column(
            f"SELECT events.key FROM events CROSS JOIN sessions ON sessions.id = session_id "
            f"WHERE events.key {IN_LIST} AND sessions.key = ?",
            *(listed(keys), session),
        )

    def typed_during(self, session: str, after: float, until: float) -> list[int]:
        return self._db.column(
            "SELECT events.key FROM sessions JOIN events ON sessions.id = session_id "
            "WHERE sessions.key = ? AND kind = 'user' AND at > ? AND at <= ?",
            *(session, after, until),
        )

    def retract(self, remains: dict[int, str], reason: str) -> None:
        """Cut each message down to what remains of it, or remove it if that is nothing."""

        def cut(key: int) -> None:
            session = "SELECT session_id FROM events WHERE key = ?"
            self._db.run(f"UPDATE sessions SET measured = 0 WHERE id = ({session})", key)
            self._db.run("REPLACE INTO retractions VALUES (?, ?, ?)", key, reason, not remains[key])
            if remains[key]:
                self._db.run("UPDATE events SET text = ? WHERE key = ?", remains[key], key)
            else:
                Events(self._db).add_tombstones([key])
                self._db.run("DELETE FROM events WHERE key = ?", key)

        self._db.in_turns(remains, cut)

    def retracted(self, reason: str) -> dict[int, bool]:
        """The keys of messages, each with whether it was removed whole."""
        return dict(self._db.rows("SELECT key, whole FROM retractions WHERE reason = ?", reason))

    def reinstate(self, message: Event) -> None:
        """Delete all records of a retracted message, so that it can be stored again."""
        for table in ("events", "tombstones", "retractions"):
            self._db.run(f"DELETE FROM {table} WHERE key = ?", message.key)

    def withdrawn_lessons(self, cause: str) -> list[str]:
        """The lessons that were archived for this cause, and that nobody has acted on since."""
        return self._db.column(
            "SELECT lesson_id FROM history AS line WHERE action = 'withdraw' AND cause = ? AND NOT EXISTS "
            "(SELECT 1 FROM history WHERE lesson_id = line.lesson_id AND id > line.id AND actor = 'user')",
            cause,
        )

    def unfounded_lessons(self) -> dict[str, str]:
        """The lessons that quote retracted text as the user's, each with what that text was."""
        return dict(self._db.rows(f"SELECT lesson_id, reason {_UNFOUNDED}"))

    def remove_unfounded_evidence(self, lesson_ids: list[str]) -> None:
        self._db.run(
            f"DELETE FROM evidence WHERE rowid IN "
            f"(SELECT evidence.rowid {_UNFOUNDED} AND +lesson_id {IN_LIST})",
            listed(lesson_ids),
        )

    def _latest_message(self) -> int:
        return int(self._db.value("SELECT max(id) FROM events WHERE kind = 'user'") or 0)
