"""Folders of sessions that no longer exist, and the project that each was found to fit."""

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
