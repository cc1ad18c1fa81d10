"""The files that we wrote, so that we only ever change or remove our own."""

from typing import Literal

from msgspec import Struct

from observer.store.database import Table

OutputKind = Literal["draft", "instinct", "skill", "shared", "block"]


class Output(Struct):
    path: str
    kind: OutputKind
    owner: str  # a lesson's id; for a block, its project's
    digest: int


class Outputs(Table):
    def at(self, path: str) -> Output | None:
        return next(iter(self._select("path = ?", path)), None)

    def of(self, owner: str) -> list[Output]:
        return self._select("owner = ?", owner)

    def of_kind(self, kind: OutputKind) -> list[Output]:
        return self._select("kind = ?", kind)

    def save(self, output: Output) -> None:
        self._db.run(
            "REPLACE INTO outputs VALUES (?, ?, ?, ?)", output.path, output.kind, output.owner, output.digest
        )

    def remove(self, path: str) -> None:
        self._db.run("DELETE FROM outputs WHERE path = ?", path)

    def _select(self, condition: str, value: str) -> list[Output]:
        return [
            Output(*row)
            for row in self._db.rows(f"SELECT * FROM outputs WHERE {condition} ORDER BY path", value)
        ]
