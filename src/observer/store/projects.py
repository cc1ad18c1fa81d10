"""Projects: the keys that identify each, whether it may be read, and its removed folders."""

import hashlib
import os
import secrets
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from functools import lru_cache
from typing import NamedTuple

from msgspec import Struct

from observer.core.errors import ObserverError
from observer.core.model import Project
from observer.core.project import Place, commits_among, locate, old_commit, origin_keys
from observer.store.database import IN_LIST, Meta, Table, listed
from observer.store.lessons import Outputs

# Some logs name a project only by a hash of its path: "sha256:<leading hex digits>/<name>".
HASHED = "sha256:"
# A project's own setting, or else the default from `enable --all` or `disable --all`.
ENABLED = "coalesce(projects.enabled, (SELECT value = 'true' FROM meta WHERE key = 'enable_all'))"
_HAS_ORIGIN = "EXISTS (SELECT 1 FROM project_keys WHERE project_id = {} AND key GLOB 'origin:*')"
# A placeholder project has a folder that was already removed, no origin and no setting.
_PLACEHOLDER = f"is_removed AND projects.enabled IS NULL AND NOT {_HAS_ORIGIN.format('projects.id')}"
SHORT_HASH = 7


@lru_cache
def _old_commit(place: Place) -> str:
    """A scan reuses its places. Without this, each session of a repository with no commit would run git."""
    return old_commit(place.git_dir)


class Projects(Table):
    def _select(self, condition: str, *values: str) -> list[Project]:
        rows = self._db.rows(f"SELECT id, path, {ENABLED} FROM projects WHERE {condition}", *values)
        return [Project(id, path, None if enabled is None else bool(enabled)) for id, path, enabled in rows]

    def all(self) -> list[Project]:
        return self._select("true ORDER BY path")

    def placeholders(self) -> list[Project]:
        return self._select(f"{_PLACEHOLDER} ORDER BY length(path) DESC")

    def without_placeholders(self) -> list[Project]:
        return self._select(f"NOT ({_PLACEHOLDER}) ORDER BY path")

    def is_placeholder(self, project_id: str) -> bool:
        return bool(self._select(f"id = ? AND {_PLACEHOLDER}", project_id))

    def get(self, project_id: str) -> Project | None:
        """Return the project with this id, or the one that it was merged into."""
        return next(iter(self._select("id = ?", project_id)), None) or self.by_keys([f"id:{project_id}"])

    def by_keys(self, keys: list[str]) -> Project | None:
        """Return the project of the first key that is known."""
        condition = "id = (SELECT project_id FROM project_keys WHERE key = ?)"
        return next((project for key in keys for project in self._select(condition, key)), None)

    def by_key(self) -> dict[str, str]:
        return dict(self._db.rows("SELECT key, project_id FROM project_keys"))

    def paths(self, project_id: str) -> list[str]:
        """Its folders, also those that it shares with other projects."""
        return self._db.column(
            "SELECT substr(key, 6) FROM project_keys WHERE project_id = ?1 AND key GLOB 'path:*' "
            "UNION SELECT folder FROM placed_sessions WHERE project_id = ?1 AND folder != '' ORDER BY 1",
            project_id,
        )

    def origins(self, project_id: str) -> list[str]:
        sql = "SELECT substr(key, 8) FROM project_keys WHERE project_id = ? AND key GLOB 'origin:*'"
        return self._db.column(sql, project_id)

    def all_paths(self) -> list[str]:
        return self._db.column(
            "SELECT substr(key, 6) FROM project_keys WHERE key GLOB 'path:*' "
            "UNION SELECT folder FROM placed_sessions WHERE project_id != '' AND folder != ''"
        )

    def find(self, place: Place) -> Project | None:
        """Find a place's project as the hook does."""
        project = self.by_keys(place.keys())
        if not project and (place.in_git or place.origin):
            project = self.get(place.project_in(self._fallback_keys(place)))
        return project or self._container(place)

    def _fallback_keys(self, place: Place) -> dict[str, str]:
        """Return the keys that may identify a place whose own are unknown, without those of other folders."""
        sql = f"SELECT key, project_id FROM project_keys WHERE key {IN_LIST}"
        sql += " OR key GLOB 'origin:*' OR key GLOB 'commit:*'" if place.in_git else ""
        return dict(self._db.rows(sql, listed(place.path_keys())))

    def enabled(self, place: Place) -> bool | None:
        """Outside git a subfolder is a project of its own, but it inherits its parent's setting."""
        project = self.find(place)
        inner = place.submodule and self.find(place.submodule)
        if inner and self.choice(inner) is False:
            return False
        if project and (choice := self.choice(project)) is not None:
            return choice
        if place.in_git:
            return False if self._may_be_disabled(place, project) else self.default()
        if project and project.enabled is not None:
            return project.enabled
        own = [f"no-origin:{place.root}"] if place.origin else []
        outer = self.by_keys([*own, *place.outer_keys()])
        return outer.enabled if outer else self.default()

    def ensure(self, place: Place) -> Project:
        """Find or create a place's project, and store the place's keys."""
        with self._db.transaction():
            if part := self.by_keys(place.part_keys()):
                if not place.submodule:
                    return part
                place = place.submodule
            project = self.find(place)
            exists = os.path.isdir(place.root)
            if project is None:
                project = self._create(place, exists)
            elif exists and not self._is_at_its_path(project):
                Outputs(self._db).move(project.path, place.root)
                project.path = place.root
                sql = "UPDATE projects SET path = ?, is_removed = 0 WHERE id = ?"
                self._db.run(sql, place.root, project.id)
            self._remember(place, project)
        return project

    def add_keys(self, project_id: str, keys: list[str]) -> None:
        self._db.run_many("REPLACE INTO project_keys VALUES (?, ?)", [(key, project_id) for key in keys])

    def add_origin_keys(self, project: Project, keys: list[str]) -> None:
        """A key that another project has stays there, and the two are stored as related."""
        for key in keys:
            if other := self.by_keys([key]):
                self.relate(project, other, "they have the same origin", is_sure=True)
            else:
                self.add_keys(project.id, [key])

    def remove_key(self, key: str) -> None:
        self._db.run("DELETE FROM project_keys WHERE key = ?", key)

    def remember_folders(self, project_id: str, folders: list[str]) -> None:
        """Store worktrees, so that their sessions keep their project once the folders are removed."""
        self.add_keys(project_id, [f"path:{folder}" for folder in folders])

    def remember_checkout(self, place: Place, project: Project) -> None:
        if former := self.former_at(place):
            self.add_keys(former.id, [f"former:{place.checkout}"])
        self.remember_folders(project.id, [place.checkout])

    def former_at(self, place: Place) -> Project | None:
        """Return the project that had this repository's path before it."""
        present = self.find(place)
        found = (self.by_keys([f"{kind}:{place.checkout}"]) for kind in ("path", "former"))
        return next((project for project in found if project and project != present), None)

    def relate(self, source: Project, target: Project, cause: str, *, is_sure: bool) -> None:
        """Store that two projects may be the same repository, for `status` to report."""
        if source.id != target.id:
            sql = "REPLACE INTO related_projects VALUES (?,?,?,?)"
            self._db.run(sql, source.id, target.id, cause, is_sure)

    def related(self) -> list[tuple[Project, Project, str, bool]]:
        rows = self._db.rows("SELECT * FROM related_projects")
        found = ((self.get(source), self.get(target), cause, sure) for source, target, cause, sure in rows)
        return [(a, b, cause, bool(sure)) for a, b, cause, sure in found if a and b and a.id != b.id]

    def was_disabled_at(self, folder: str, below: str = "") -> bool:
        """Return whether a removed folder, or a parent of it `below` another, was a disabled project's."""
        keys = [f"path:{folder}", *Place(folder, folder).outer_keys()]
        project = self.by_keys([key for key in keys if key.startswith(f"path:{below}/")])
        return project is not None and self.choice(project) is False

    def any_disabled(self) -> bool:
        return self.default() is False or bool(self._db.value("SELECT 1 FROM projects WHERE enabled = 0"))

    def choice(self, project: Project) -> bool | None:
        """The project's own setting, without the default of `enable --all` or `disable --all`."""
        enabled = self._db.value("SELECT enabled FROM projects WHERE id = ?", project.id)
        return None if enabled is None else bool(enabled)

    def _is_at_its_path(self, project: Project) -> bool:
        return os.path.isdir(project.path) and self.find(locate(project.path)) == project

    def lookup(self, name: str) -> Project | None:
        """The project with this id, or the one that this folder belongs to."""
        folder = os.path.abspath(os.path.expanduser(name))
        by_path = None if os.path.isdir(folder) else self.by_keys([f"path:{name}"])
        project = self.get(name) or by_path or self.find(locate(folder))
        return project or next((known for known in self.all() if known.path == folder), None)

    def named(self, name: str) -> Project:
        if not (project := self.lookup(name)):
            raise ObserverError(f"No project is known at {name}. See `observer project list`.")
        return project

    def default(self) -> bool | None:
        enabled: bool | None = Meta(self._db).get("enable_all")
        return enabled

    def any_enabled(self) -> bool:
        return bool(self.default() or self._db.value("SELECT 1 FROM projects WHERE enabled"))

    def set_enabled(self, project_id: str, enabled: bool) -> None:
        self._db.run("UPDATE projects SET enabled = ? WHERE id = ?", enabled, project_id)

    def set_all_enabled(self, enabled: bool) -> None:
        """A project that was disabled by name stays so."""
        Meta(self._db).set("enable_all", enabled)
        self._db.run("UPDATE projects SET enabled = NULL WHERE enabled")

    def owner_of(self, placeholder: Project) -> Project | None:
        """The project that a placeholder's folder has since been found to belong to, or that contains it."""
        place = Place(placeholder.path, placeholder.path)
        found = (self.by_keys(place.keys()), self._container(place))
        return next((project for project in found if project and project.id != placeholder.id), None)

    def merge(self, source: Project, target: Project) -> None:
        for table in ("project_keys", "sessions", "removed_folders", "placed_sessions"):
            self._db.run(f"UPDATE {table} SET project_id = ? WHERE project_id = ?", target.id, source.id)
        self._db.run("UPDATE outputs SET owner = ? WHERE owner = ?", target.id, source.id)
        self.add_keys(target.id, [f"id:{source.id}"])
        sql = "UPDATE projects SET enabled = ? WHERE id = ? AND enabled IS NULL"
        self._db.run(sql, self.choice(source), target.id)
        self.remove(source.id)

    def remove(self, project_id: str) -> None:
        self._db.run("DELETE FROM project_keys WHERE project_id = ?", project_id)
        self._db.run("DELETE FROM projects WHERE id = ?", project_id)

    def _create(self, place: Place, exists: bool) -> Project:
        name = origin_keys(place.origin)[0] if place.origin else f"path:{place.root}"
        project = Project(hashlib.sha256(name.encode()).hexdigest()[:12], place.root, self.default())
        if self.get(project.id):  # an earlier one at this path
            project.id = secrets.token_hex(6)
        self._db.run("INSERT INTO projects VALUES (?, ?, NULL, ?)", project.id, place.root, not exists)
        for earlier, cause in self._predecessors(place) if place.in_git else ():
            self.relate(earlier, project, cause, is_sure=False)
        return project

    def _predecessors(self, place: Place) -> Iterator[tuple[Project, str]]:
        """Yield the projects that this repository may be under a new name, each with the reason."""
        if at_path := self.by_keys(place.path_keys()):
            yield at_path, "they had the same folder"
        keys = self._db.column("SELECT key FROM project_keys WHERE key GLOB 'commit:*'")
        shared = commits_among(place.git_dir, {key.split(":")[1] for key in keys})
        for other in filter(None, (self.by_keys([key]) for key in keys if key.split(":")[1] in shared)):
            # A fork shares commits too, but it has another owner, and the first clone is still there.
            names = (origin.partition("/")[2] for origin in self.origins(other.id))
            if place.origin.partition("/")[2] in names or not self._is_at_its_path(other):
                yield other, "they share a commit"

    def _may_be_disabled(self, place: Place, project: Project | None) -> bool:
        """Return whether a repository without a setting may be a disabled one under a new name."""
        if project:
            return any(new == project and self.choice(old) is False for old, new, *_ in self.related())
        return self.any_disabled() and any(self.choice(old) is False for old, _ in self._predecessors(place))

    def _remember(self, place: Place, project: Project) -> None:
        # A missing folder with an origin may be a shared mount point. See sources/removed_folders.py.
        keys = [f"path:{place.root}", f"path:{place.checkout}"] if place.in_git or not place.origin else []
        addresses = origin_keys(place.origin)
        if place.in_git:
            self.remember_checkout(place, project)
            keys += place.bare_keys() + place.clone_keys()
            if place.origin and not all(self.by_keys([key]) for key in addresses + place.clone_keys()):
                addresses += place.address_keys()
            sql = "SELECT 1 FROM project_keys WHERE project_id = ? AND key LIKE 'commit:%:' || ?"
            if not self._db.value(sql, project.id, place.root) and (commit := _old_commit(place)):
                keys.append(f"commit:{commit}:{place.root}")
        self.add_origin_keys(project, addresses)
        if place.origin:
            sql = "DELETE FROM project_keys WHERE key = ? AND project_id = ?"
            self._db.run(sql, f"no-origin:{place.root}", project.id)
        elif not self.origins(project.id) and place.root not in place.jj_folders:
            keys.append(f"no-origin:{place.root}")
        self.add_keys(project.id, keys)

    def _container(self, place: Place) -> Project | None:
        if place.root.startswith(HASHED):
            wanted = place.root.removeprefix(HASHED).partition("/")[0]
            hashes = {path: hashlib.sha256(path.encode()).hexdigest() for path in self.all_paths()}
            return self.by_keys([f"path:{path}" for path in hashes if hashes[path].startswith(wanted)])
        if place.in_git or place.origin or os.path.isdir(place.root):
            return None
        return self.by_keys(place.outer_keys())


class Placed(NamedTuple):
    """The result of a session's own evidence: its project, or else an origin that has no project yet."""

    folder: str
    project_id: str = ""
    origin: str = ""
    evidence: str = ""


class RemovedFolders(Table):
    """Sessions whose folder is not on this machine, and the project that each was found to fit."""

    def placed(self, session: str) -> Placed | None:
        sql = "SELECT folder, project_id, origin, evidence FROM placed_sessions WHERE session = ?"
        return next((Placed(*row) for row in self._db.rows(sql, session)), None)

    def placed_at(self, folder: str) -> list[Placed]:
        sql = "SELECT DISTINCT folder, project_id, origin, evidence FROM placed_sessions WHERE folder = ?"
        return [Placed(*row) for row in self._db.rows(f"{sql} AND evidence != ''", folder)]

    def has_sessions_at(self, folder: str) -> bool:
        return bool(self._db.value("SELECT 1 FROM placed_sessions WHERE folder = ?", folder))

    def place(self, session: str, placed: Placed) -> bool:
        """Return whether a row was written. Without evidence, it only stores the folder of a new session."""
        verb = "REPLACE" if placed.evidence else "INSERT OR IGNORE"
        return bool(self._db.run(f"{verb} INTO placed_sessions VALUES (?,?,?,?,?)", session, *placed))

    def move(self, session: str, project_id: str) -> None:
        self._db.run("UPDATE sessions SET project_id = ?, measured = 0 WHERE key = ?", project_id, session)

    def joined_to(self, project_id: str) -> dict[str, str]:
        """The folders that were joined to a project, each with the evidence."""
        sql = "SELECT folder, evidence FROM removed_folders WHERE joined AND project_id = ?"
        return dict(self._db.rows(sql, project_id))

    def save(self, folder: str, project_id: str, evidence: str = "") -> None:
        """Join a folder to a project. Without evidence, only bar it while that project is disabled."""
        sql = "REPLACE INTO removed_folders VALUES (?,?,?,?)"
        self._db.run(sql, folder, project_id, bool(evidence), evidence)

    def end_doubt(self, folder: str) -> None:
        self._db.run("DELETE FROM removed_folders WHERE folder = ? AND NOT joined", folder)

    def may_be_disabled(self, folder: str) -> bool:
        sql = (
            f"SELECT 1 FROM projects WHERE {ENABLED} IS 0 AND id IN ("
            "SELECT project_id FROM removed_folders WHERE folder = ?1 AND NOT joined "
            "UNION SELECT project_id FROM placed_sessions WHERE folder = ?1)"
        )
        return bool(self._db.value(sql, folder))

    def unplaced(self) -> list[str]:
        """The folders with a session that has no evidence, and that belong to no project."""
        return self._db.column(
            "SELECT folder FROM placed_sessions WHERE evidence = '' "
            "AND session NOT IN (SELECT key FROM sessions) "
            "AND 'path:' || folder NOT IN (SELECT key FROM project_keys) GROUP BY 1 ORDER BY count(*) DESC"
        )

    def searched(self) -> dict[str, int]:
        """For each transcript that was searched, a hash of its time and of the projects known then."""
        return dict(self._db.rows("SELECT * FROM searched_files"))

    def note_searched(self, stamps: dict[str, int]) -> None:
        self._db.run_many("REPLACE INTO searched_files VALUES (?, ?)", stamps.items())

    def add_clues(self, session_id: int, clues: list[tuple[str, str]], *, is_new: bool = False) -> None:
        """Store clues. If the session or any of them is new, the session is due to be placed."""
        rows = [(session_id, kind, value) for kind, value in clues]
        if self._db.run_many("INSERT OR IGNORE INTO session_clues VALUES (?, ?, ?)", rows) or is_new:
            self._db.run("INSERT INTO sessions_to_place (session_id) VALUES (?)", session_id)

    def due(self) -> dict[int, int]:
        """The ids of the sessions that are due to be placed, by the number of their entry."""
        return dict(self._db.rows("SELECT id, session_id FROM sessions_to_place"))

    def clear_due(self, last_entry: int) -> None:
        self._db.run("DELETE FROM sessions_to_place WHERE id <= ?", last_entry)

    def unplaced_sharing(self, commits: Iterable[str], folders: Iterable[str]) -> list[int]:
        """The ids of the sessions with clues but no evidence that share a short hash or a folder."""
        return self._db.column(
            "SELECT DISTINCT id FROM session_clues JOIN sessions ON id = session_id "
            "LEFT JOIN placed_sessions ON session = key WHERE coalesce(evidence, '') = '' "
            f"AND (substr(value, 1, {SHORT_HASH}) {IN_LIST} OR folder {IN_LIST})",
            *(listed(commits), listed(folders)),
        )

    def projects_naming(self, commits: Iterable[str]) -> list[tuple[str, str]]:
        """Each of these short hashes, with each project with an origin in which a session named it."""
        return self._db.rows(
            f"SELECT DISTINCT substr(value, 1, {SHORT_HASH}) AS short, project_id FROM session_clues "
            f"CROSS JOIN sessions ON id = session_id WHERE kind != 'origin' AND short {IN_LIST} "
            f"AND {_HAS_ORIGIN.format('sessions.project_id')}",
            listed(commits),
        )

    def clues(self, session_ids: Iterable[int] | None) -> dict[tuple[str, str], set[tuple[str, str]]]:
        """The clues of these sessions, or all, by session and folder. A folder that is unknown is empty."""
        chosen, values = ("true", []) if session_ids is None else (f"id {IN_LIST}", [listed(session_ids)])
        found = defaultdict(set)
        for session, folder, kind, value in self._db.stream(
            "SELECT key, coalesce(folder, ''), kind, value FROM sessions "
            "LEFT JOIN placed_sessions ON session = key LEFT JOIN session_clues ON session_id = id "
            f"WHERE {chosen} AND (folder IS NOT NULL OR kind IS NOT NULL)",
            *values,
        ):
            found[session, folder].add((kind, value))
        return found


class SpareProject(Struct):
    """A project in the spare copy, from which a lost database is restored."""

    id: str
    path: str
    is_disabled: bool
    keys: list[str]


class SpareProjects(Table):
    def read(self, ids: Collection[str | None]) -> list[SpareProject]:
        """Return these projects and the disabled ones, which `enable --all` must still leave out."""
        sql = f"SELECT id, path, enabled IS 0 FROM projects WHERE id {IN_LIST} OR enabled = 0 ORDER BY id"
        keys = "SELECT key FROM project_keys WHERE project_id = ? ORDER BY key"
        return [
            SpareProject(project_id, path, bool(is_disabled), self._db.column(keys, project_id))
            for project_id, path, is_disabled in self._db.rows(sql, listed(ids))
        ]

    def restore(self, project: SpareProject) -> None:
        self._db.run(
            "INSERT OR IGNORE INTO projects (id, path, enabled, is_removed) VALUES (?, ?, ?, 0)",
            *(project.id, project.path, False if project.is_disabled else None),
        )
        self._db.run_many(
            "INSERT OR IGNORE INTO project_keys VALUES (?, ?)", [(key, project.id) for key in project.keys]
        )
