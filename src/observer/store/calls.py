"""Curator calls, with their tokens, cost and result."""

import msgspec
from msgspec import Struct

from observer.store.database import Table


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

    def recent(self, limit: int) -> list[Call]:
        return [Call(*row) for row in self._db.rows("SELECT * FROM calls ORDER BY id DESC LIMIT ?", limit)]

    def last_success(self, backend: str) -> float | None:
        sql = "SELECT at FROM calls WHERE error IS NULL AND backend = ? ORDER BY id DESC LIMIT 1"
        at: float | None = self._db.value(sql, backend)
        return at
