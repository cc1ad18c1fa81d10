"""Folders of sessions that no longer exist, and the project that each was found to fit."""

from collections import defaultdict
from collections.abc import Iterable

from msgspec import Struct, structs

from observer.store.database import Table
from observer.store.projects import ENABLED


class VanishedFolder(Struct):
    folder: str
    compared_with: int  # a hash of the repositories known then; with others it is worth another look
    project_id: str = ""
    joined: bool = False  # if not, it only may belong to that project, which is disabled
    evidence: str = ""


class VanishedFolders(Table):
    def all(self) -> dict[str, VanishedFolder]:
        return {row[0]: VanishedFolder(*row) for row in self._db.rows("SELECT * FROM vanished_folders")}

    def joined_to(self, project_id: str) -> dict[str, str]:
        """The folders that were joined to a project, each with the evidence."""
        sql = "SELECT folder, evidence FROM vanished_folders WHERE joined AND project_id = ?"
        return dict(self._db.rows(sql, project_id))

    def heads(self) -> dict[str, str]:
        """Each folder that was joined to another removed one, with that one."""
        sql = "SELECT folder, path FROM vanished_folders JOIN projects ON id = project_id"
        return dict(self._db.rows(f"{sql} WHERE joined AND vanished"))

    def may_be_disabled(self, folder: str) -> bool:
        return bool(
            self._db.value(
                "SELECT 1 FROM vanished_folders JOIN projects ON id = project_id "
                f"WHERE folder = ? AND NOT joined AND {ENABLED} IS 0",
                folder,
            )
        )

    def save(self, found: VanishedFolder) -> None:
        self._db.run("REPLACE INTO vanished_folders VALUES (?,?,?,?,?)", *structs.astuple(found))

    def add_clues(self, session_id: int, clues: Iterable[tuple[str, str]]) -> None:
        self._db.run_many(
            "INSERT OR IGNORE INTO session_clues VALUES (?, ?, ?)", [(session_id, *one) for one in clues]
        )

    def clue_counts(self) -> list[int]:
        """While these stay the same, comparing the removed folders again would find nothing new."""
        return [
            self._db.value(f"SELECT count(*) FROM {table}") for table in ("session_clues", "project_keys")
        ]

    def clues(self) -> dict[str, set[tuple[str, str]]]:
        """Each project's, as kind and value, with the origins that it is known by."""
        found = defaultdict(set)
        for project_id, kind, value in self._db.stream(
            "SELECT project_id, kind, value FROM session_clues JOIN sessions ON id = session_id UNION ALL "
            "SELECT project_id, 'origin', substr(key, 8) FROM project_keys WHERE key LIKE 'origin:%'"
        ):
            found[project_id].add((kind, value))
        return found
