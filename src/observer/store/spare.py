"""The projects' rows for the spare copy, which outlives a lost database."""

from collections.abc import Collection

from msgspec import Struct

from observer.store.database import IN_LIST, Table, listed


class SpareProject(Struct):
    id: str
    path: str
    is_disabled: bool
    keys: list[str]


class SpareProjects(Table):
    def read(self, ids: Collection[str | None]) -> list[SpareProject]:
        """These, and the disabled ones, which `enable --all` must still leave out."""
        sql = f"SELECT id, path, enabled IS 0 FROM projects WHERE id {IN_LIST} OR enabled = 0 ORDER BY id"
        keys = "SELECT key FROM project_keys WHERE project_id = ? ORDER BY key"
        return [
            SpareProject(project_id, path, bool(is_disabled), self._db.column(keys, project_id))
            for project_id, path, is_disabled in self._db.rows(sql, listed(ids))
        ]

    def restore(self, project: SpareProject) -> None:
        self._db.run(
            "INSERT OR IGNORE INTO projects (id, path, enabled, vanished) VALUES (?, ?, ?, 0)",
            *(project.id, project.path, False if project.is_disabled else None),
        )
        self._db.run_many(
            "INSERT OR IGNORE INTO project_keys VALUES (?, ?)", [(key, project.id) for key in project.keys]
        )
