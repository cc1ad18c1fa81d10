"""The calls made to a model, with their cost, and the consents that allow them."""

from collections.abc import Iterable
from typing import NamedTuple

import msgspec
from msgspec import Struct

from observer.core.model import Progress
from observer.store.database import IN_LIST, Table, listed
from observer.store.events import Session

NEVER = float("inf")
# An event that we had read before consent was given is history, whatever its timestamp.
_COVERED = "session_id = ? AND (at <= ? OR (at >= ?3 AND read_at + 1 > ?3))"

StartTimes = dict[str, float | None]  # by project id, from when it is covered; None if it is disabled


class Call(Struct):
    id: int | None
    at: float
    backend: str
    model: str
    events: int
    input_tokens: int = 0
    output_tokens: int = 0
    cost_usd: float | None = None  # None: the model has no known price
    queued: int = 0
    dropped: int = 0
    error: str | None = None


class Spend(Struct):
    calls: int
    tokens: int
    usd: float
    unpriced_tokens: int
    dropped: int


class Calls(Table):
    def save(self, call: Call) -> None:
        sql = "REPLACE INTO calls VALUES (?,?,?,?,?,?,?,?,?,?,?) RETURNING id"
        call.id = self._db.value(sql, *msgspec.structs.astuple(call))

    def spend(self, since: float = 0, until: float = float("inf")) -> Spend:
        (row,) = self._db.rows(
            "SELECT count(*), total(input_tokens + output_tokens), total(cost_usd), "
            "total(iif(cost_usd IS NULL, input_tokens + output_tokens, 0)), total(dropped) "
            "FROM calls WHERE at >= ? AND at < ? AND backend != 'offline'",
            *(since, until),
        )
        return Spend(row[0], int(row[1]), round(row[2], 6), int(row[3]), int(row[4]))

    def times_answered(self, backend: str, since: float, until: float) -> list[float]:
        """Return the times of the calls that sent events and were billed, in order."""
        sql = "SELECT at FROM calls WHERE backend = ? AND at BETWEEN ? AND ? AND events AND input_tokens"
        return sorted(self._db.column(sql, backend, since, until))

    def recent(self, limit: int) -> list[Call]:
        return [Call(*row) for row in self._db.rows("SELECT * FROM calls ORDER BY id DESC LIMIT ?", limit)]

    def last_success(self, backend: str) -> float | None:
        sql = "SELECT at FROM calls WHERE error IS NULL AND backend = ? ORDER BY id DESC LIMIT 1"
        at: float | None = self._db.value(sql, backend)
        return at


class Cover(NamedTuple):
    """The events of a session that may be sent: those up to one time, and those from another."""

    until: float = -NEVER
    since: float = NEVER


class Consents(Table):
    """What the user has agreed may go to each provider, which is a backend with its address."""

    def of_projects(self) -> dict[str, StartTimes]:
        found: dict[str, StartTimes] = {}
        for provider, project_id, since in self._db.rows("SELECT * FROM project_consents"):
            found.setdefault(provider, {})[project_id] = since
        return found

    def set_projects(self, by_provider: dict[str, StartTimes]) -> None:
        rows = [(provider, *row) for provider, since in by_provider.items() for row in since.items()]
        self._db.run("DELETE FROM project_consents")
        self._db.run_many("INSERT INTO project_consents VALUES (?, ?, ?)", rows)

    def of_history(self, provider: str, sessions: Iterable[Session]) -> dict[str, float]:
        sql = f"SELECT session, until FROM history_consents WHERE provider = ? AND session {IN_LIST}"
        return dict(self._db.rows(sql, provider, listed(session.key for session in sessions)))

    def add_history(self, provider: str, sessions: Iterable[Session]) -> None:
        self._db.run_many(
            "REPLACE INTO history_consents VALUES (?, ?, ?)",
            [(provider, session.key, session.last_at) for session in sessions],
        )

    def keep_history_of(self, provider: str) -> None:
        self._db.run("DELETE FROM history_consents WHERE provider != ?", provider)

    def keep_history_in(self, project_ids: Iterable[str]) -> None:
        self._db.run(
            "DELETE FROM history_consents "
            f"WHERE session NOT IN (SELECT key FROM sessions WHERE project_id {IN_LIST})",
            listed(project_ids),
        )

    def covered_keys(self, session: Session, cover: Cover) -> set[int]:
        return set(self._db.column(f"SELECT key FROM events WHERE {_COVERED}", session.id, *cover))

    def count_covered(self, session: Session, cover: Cover, stages: Iterable[Progress]) -> dict[str, int]:
        """Count the covered messages and commands at these stages, by kind."""
        sql = (
            f"SELECT kind, count(*) FROM events WHERE {_COVERED} AND kind IN ('user', 'command') "
            f"AND progress {IN_LIST} GROUP BY kind"
        )
        return dict(self._db.rows(sql, session.id, *cover, listed(stages)))
