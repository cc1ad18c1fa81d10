"""Projects, the names that each is known by, and whether it may be read."""

import hashlib
import os

from observer.core.errors import ObserverError
from observer.core.model import Project
from observer.core.project import Place, locate
from observer.store.database import Table
from observer.store.meta import Meta
from observer.store.outputs import Outputs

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

    def paths_by_project(self) -> dict[str, list[str]]:
        paths: dict[str, list[str]] = {}
        for key, project_id in self.by_key().items():
            if key.startswith("path:"):
                paths.setdefault(project_id, []).append(key.removeprefix("path:"))
        return paths

    def all_paths(self) -> list[str]:
        return [path for paths in self.paths_by_project().values() for path in paths]

    def find(self, place: Place) -> Project | None:
        return self._by_keys(place.keys()) or self._container(place)

    def enabled(self, place: Place) -> bool | None:
        """Outside git a subfolder is a project of its own, but the choice made for its parent covers it."""
        project = self.find(place)
        inner = place.submodule and self.find(place.submodule)
        if inner and self.choice(inner) is False:
            return False
        if project and project.enabled is not None:
            return project.enabled
        outer = None if place.in_git else self._by_keys(place.outer_keys())
        return outer.enabled if outer else self.default()

    def ensure(self, place: Place) -> Project:
        with self._db.transaction():
            if place.submodule and self._by_keys(place.keys()[:1]):
                place = place.submodule
            project = self.find(place)
            exists = os.path.isdir(place.root)
            if project is None:
                project = Project(
                    hashlib.sha256(place.own_keys()[0].encode()).hexdigest()[:12], place.root, self.default()
                )
                self._db.run(
                    "INSERT INTO projects VALUES (?, ?, NULL, ?)", project.id, place.root, not exists
                )
            elif exists and not self._is_at_its_path(project):
                Outputs(self._db).move(project.path, place.root)
                project.path = place.root
                self._db.run(
                    "UPDATE projects SET path = ?, vanished = 0 WHERE id = ?", place.root, project.id
                )
            self._remember(place, project)
        return project

    def remember_folders(self, project_id: str, folders: list[str]) -> None:
        """So that the sessions in these worktrees keep their project once the folders are removed."""
        self._db.run_many(
            "REPLACE INTO project_keys VALUES (?, ?)", [(f"path:{one}", project_id) for one in folders]
        )

    def was_disabled_at(self, folder: str, below: str) -> bool:
        """Whether a removed folder, or a parent of it `below` another, belonged to a disabled project."""
        keys = [f"path:{folder}", *Place(folder, folder).outer_keys()]
        project = self._by_keys([key for key in keys if key.startswith(f"path:{below}/")])
        return project is not None and self.choice(project) is False

    def any_disabled(self) -> bool:
        return self.default() is False or bool(self._db.value("SELECT 1 FROM projects WHERE enabled = 0"))

    def choice(self, project: Project) -> bool | None:
        """What the user said of this very project, whatever they said of all."""
        enabled = self._db.value("SELECT enabled FROM projects WHERE id = ?", project.id)
        return None if enabled is None else bool(enabled)

    def _is_at_its_path(self, project: Project) -> bool:
        there = self.find(locate(project.path)) if os.path.isdir(project.path) else None
        return there is not None and there.id == project.id

    def _remember(self, place: Place, project: Project) -> None:
        keys = [f"path:{place.root}", f"path:{place.checkout}", *place.bare_keys()]
        if place.origin:
            keys += place.own_keys()[:2]
            self._db.run(
                "DELETE FROM project_keys WHERE key = ? AND project_id = ?", place.own_keys()[2], project.id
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

    def strays(self) -> list[Project]:
        """Projects that are only a folder which was gone when we met it, and that the user has left alone."""
        rows = self._db.rows(
            f"{_SELECT} WHERE vanished AND projects.enabled IS NULL "
            "AND id NOT IN (SELECT project_id FROM project_keys WHERE key LIKE 'origin:%') "
            "ORDER BY length(path) DESC"
        )
        return [_project(row) for row in rows]

    def home_of(self, stray: Project) -> Project | None:
        """The project that a stray's folder has since been found to belong to, or that contains it."""
        place = Place(stray.path, stray.path)
        found = (self._by_keys(place.keys()), self._container(place))
        return next((project for project in found if project and project.id != stray.id), None)

    def merge(self, source: Project, target: Project) -> None:
        self._db.run("UPDATE project_keys SET project_id = ? WHERE project_id = ?", target.id, source.id)
        self._db.run("UPDATE sessions SET project_id = ? WHERE project_id = ?", target.id, source.id)
        self._db.run("UPDATE outputs SET owner = ? WHERE owner = ?", target.id, source.id)
        self._db.run("UPDATE vanished_folders SET project_id = ? WHERE project_id = ?", target.id, source.id)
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
