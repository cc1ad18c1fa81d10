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

    def move(self, old_folder: str, new_folder: str) -> None:
        """A repository has moved, with the files that we wrote in it."""
        self._db.run(
            "UPDATE OR REPLACE outputs SET path = ?2 || substr(path, length(?1) + 1) "
            "WHERE path > ?1 || '/' AND path < ?1 || '0' AND kind IN ('skill', 'shared', 'block')",
            *(old_folder, new_folder),
        )

    def note_lines(self, lines: list[tuple[int, str]]) -> None:
        """Record hashes of lines in a block, each with its lesson. They go with its wordings."""
        self._db.run_many("INSERT OR IGNORE INTO wordings VALUES (?, ?)", lines)

    def lessons_behind(self, key: int, project_id: str) -> list[str]:
        """The ids of a project's lessons that have had this line or wording."""
        return self._db.column(
            "SELECT id FROM wordings CROSS JOIN lessons ON id = lesson_id WHERE key = ? AND project_id = ?",
            *(key, project_id),
        )

    def remove(self, path: str) -> None:
        self._db.run("DELETE FROM outputs WHERE path = ?", path)

    def _select(self, condition: str, value: str) -> list[Output]:
        return [
            Output(*row)
            for row in self._db.rows(f"SELECT * FROM outputs WHERE {condition} ORDER BY path", value)
        ]
