"""Sessions, and the counts that outlive their events."""

from collections.abc import Iterable

from msgspec import Struct

from observer.core.model import Progress
from observer.store.database import IN_LIST, Table, listed
from observer.store.projects import ENABLED


class Session(Struct):
    id: int
    key: str
    agent: str
    project_id: str
    started_at: float
    last_at: float
    grown_at: float  # when we last read something of it
    has_secondhand: bool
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
        """Of this agent's sessions in enabled projects."""
        return self._db.column(
            f"SELECT key FROM sessions JOIN projects ON projects.id = project_id WHERE agent = ? "
            f"AND started_at > ? AND {ENABLED} ORDER BY started_at DESC LIMIT ?",
            *(agent, started_after, count),
        )

    def count_by_project(self) -> dict[str, int]:
        return dict(self._db.rows("SELECT project_id, count(*) FROM sessions GROUP BY project_id"))

    def last_event_by_agent(self) -> dict[str, float]:
        return dict(self._db.rows("SELECT agent, max(last_at) FROM sessions GROUP BY agent"))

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
