"""Projects, the names that each is known by, and whether it may be read."""

import hashlib
import os

from observer.core.errors import ObserverError
from observer.core.model import Project
from observer.core.project import Place, locate
from observer.store.database import Table
from observer.store.meta import Meta

# Some logs name a project only by a hash of its path: "sha256:<leading hex digits>/<name>".
HASHED = "sha256:"
# True or false once `enable --all` or `disable --all` has spoken for the projects with no setting.
ENABLED = "coalesce(projects.enabled, (SELECT value = 'true' FROM meta WHERE key = 'enable_all'))"
_SELECT = f"SELECT id, path, {ENABLED} FROM projects"


def _project(row: tuple[str, str, int | None]) -> Project:
    return Project(row[0], row[1], None if row[2] is None else bool(row[2]))


class Projects(Table):
    def all(self) -> list[Project]:
        return [_project(row) for row in self._db.rows(f"{_SELECT} ORDER BY path")]

    def get(self, project_id: str) -> Project | None:
        rows = self._db.rows(f"{_SELECT} WHERE id = ?", project_id)
        return _project(rows[0]) if rows else self._by_keys([f"id:{project_id}"])

    def by_key(self) -> dict[str, str]:
        return dict(self._db.rows("SELECT key, project_id FROM project_keys"))

    def paths(self, project_id: str) -> list[str]:
        sql = (
            "SELECT substr(key, 6) FROM project_keys WHERE project_id = ? AND key LIKE 'path:%' ORDER BY key"
        )
        return self._db.column(sql, project_id)

    def all_paths(self) -> list[str]:
        return [key.removeprefix("path:") for key in self.by_key() if key.startswith("path:")]

    def find(self, place: Place) -> Project | None:
        return self._by_keys(place.keys()) or self._container(place)

    def enabled(self, place: Place) -> bool | None:
        """Outside git a subfolder is a project of its own, but the choice made for its parent covers it."""
        project = self.find(place)
        if project and project.enabled is not None:
            return project.enabled
        outer = None if place.in_git else self._by_keys(place.outer_keys())
        return outer.enabled if outer else self.default()

    def ensure(self, place: Place) -> Project:
        with self._db.transaction():
            project = self.find(place)
            exists = os.path.isdir(place.root)
            if project is None:
                project = Project(
                    hashlib.sha256(place.keys()[0].encode()).hexdigest()[:12], place.root, self.default()
                )
                self._db.run(
                    "INSERT INTO projects VALUES (?, ?, NULL, ?)", project.id, place.root, not exists
                )
            elif exists and not self._is_at_its_path(project):
                project.path = place.root
                self._db.run(
                    "UPDATE projects SET path = ?, vanished = 0 WHERE id = ?", place.root, project.id
                )
            self._remember(place, project)
        return project

    def _is_at_its_path(self, project: Project) -> bool:
        there = self.find(locate(project.path)) if os.path.isdir(project.path) else None
        return there is not None and there.id == project.id

    def _remember(self, place: Place, project: Project) -> None:
        keys = [f"path:{place.root}", f"path:{place.checkout}"]
        if place.origin:
            keys += place.keys()[:2]
            self._db.run(
                "DELETE FROM project_keys WHERE key = ? AND project_id = ?", place.keys()[2], project.id
            )
        elif not self._db.value(
            "SELECT 1 FROM project_keys WHERE project_id = ? AND key LIKE 'origin:%'", project.id
        ):
            keys.append(f"no-origin:{place.root}")
        self._db.run_many("REPLACE INTO project_keys VALUES (?, ?)", [(key, project.id) for key in keys])

    def named(self, name: str) -> Project:
        """The project with this id, or the one that this folder belongs to."""
        project = self.get(name) or self._by_keys([f"path:{name}"])
        project = project or self.find(locate(os.path.abspath(os.path.expanduser(name))))
        if project is None:
            raise ObserverError(
                f"No project is known at {name}. `observer project list` shows the known ones."
            )
        return project

    def default(self) -> bool | None:
        enabled: bool | None = Meta(self._db).get("enable_all")
        return enabled

    def set_enabled(self, project_id: str, enabled: bool) -> None:
        self._db.run("UPDATE projects SET enabled = ? WHERE id = ?", enabled, project_id)

    def set_all_enabled(self, enabled: bool) -> None:
        """A project that was disabled by name stays so."""
        Meta(self._db).set("enable_all", enabled)
        self._db.run("UPDATE projects SET enabled = NULL WHERE enabled")

    def vanished_inside_others(self) -> list[tuple[Project, Project]]:
        """Vanished folders that were met before the project that contains them, each with that project."""
        rows = self._db.rows(
            f"{_SELECT} WHERE vanished AND projects.enabled IS NULL ORDER BY length(path) DESC"
        )
        with_origin = self._db.column("SELECT project_id FROM project_keys WHERE key LIKE 'origin:%'")
        pairs = ((stray, self._container(Place(stray.path, stray.path))) for stray in map(_project, rows))
        return [(s, home) for s, home in pairs if home and home.id != s.id and s.id not in with_origin]

    def merge(self, source: Project, target: Project) -> None:
        self._db.run("UPDATE project_keys SET project_id = ? WHERE project_id = ?", target.id, source.id)
        self._db.run("UPDATE sessions SET project_id = ? WHERE project_id = ?", target.id, source.id)
        self._db.run("UPDATE outputs SET owner = ? WHERE owner = ?", target.id, source.id)
        self._db.run("REPLACE INTO project_keys VALUES (?, ?)", f"id:{source.id}", target.id)
        sql = (
            "UPDATE projects SET enabled = (SELECT enabled FROM projects WHERE id = ?) "
            "WHERE id = ? AND enabled IS NULL"
        )
        self._db.run(sql, source.id, target.id)
        self._db.run("DELETE FROM projects WHERE id = ?", source.id)

    def _by_keys(self, keys: list[str]) -> Project | None:
        for key in keys:
            if rows := self._db.rows(
                f"{_SELECT} WHERE id = (SELECT project_id FROM project_keys WHERE key = ?)", key
            ):
                return _project(rows[0])
        return None

    def _container(self, place: Place) -> Project | None:
        if place.root.startswith(HASHED):
            wanted = place.root.removeprefix(HASHED).partition("/")[0]
            hashes = {path: hashlib.sha256(path.encode()).hexdigest() for path in self.all_paths()}
            return self._by_keys([f"path:{path}" for path in hashes if hashes[path].startswith(wanted)])
        if place.in_git or place.origin or os.path.isdir(place.root):
            return None
        return self._by_keys(place.outer_keys())
