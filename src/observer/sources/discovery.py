"""Finds the files to read."""

import errno
import os
import sys
from collections.abc import Iterator
from fnmatch import fnmatchcase
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from observer.config import profiles
from observer.config.settings import Home, Settings
from observer.core.model import Project
from observer.core.project import Place, as_url, locate
from observer.store.projects import Placed
from observer.store.store import Store


# Which projects and paths may be read.
class Scope:
    """The enabled projects; or `only` one; or, with `named`, all that are not disabled."""

    def __init__(
        self, store: Store, settings: Settings, *, named: bool = False, only: str | None = None
    ) -> None:
        self._store, self.named, self.only = store, named, only
        self._skipped = [
            _folded(os.path.expanduser(path).rstrip("/"))
            for path in settings.observe.skip_paths
            if path.strip("/")
        ]
        self._places: dict[tuple[str, str], Place] = {}
        self._placed: dict[str, Placed | None] = {}
        self._allowed: dict[tuple[str, str, str], bool] = {}
        self._disabled: dict[tuple[str, str, str], bool] = {}

    def skips(self, path: str) -> bool:
        """A skip path is an absolute folder, or a name or glob that matches at any depth."""
        path = _folded(path)
        for skipped in self._skipped:
            prefix = "" if skipped.startswith("/") else "*/"
            is_glob = "*" in skipped or "?" in skipped
            if (is_glob or skipped in path) and (
                f"/{skipped.lstrip('/')}/" in f"/{path}/"
                or fnmatchcase(f"/{path.lstrip('/')}/", f"{prefix}{skipped}/*")
            ):
                return True
        return False

    def place(self, folder: str, origin: str) -> Place:
        if (folder, origin) not in self._places:
            self._places[folder, origin] = locate(folder, origin)
        return self._places[folder, origin]

    def evidence(self, folder: str, origin: str, session: str) -> tuple[str, str]:
        """The origin to go by in this folder, and the session's project if its own evidence gave it one."""
        if session not in self._placed:
            self._placed[session] = self._store.vanished.placed(session) if session else None
        placed = self._placed[session]
        if not placed or not placed.folder or not f"{folder}/".startswith(f"{placed.folder}/"):
            return origin, ""
        return placed.origin or origin, placed.project_id

    def allows(self, folder: str, origin: str = "", session: str = "") -> bool:
        key = folder, *self.evidence(folder, origin, session)
        if key not in self._allowed:
            project = self._store.projects.get(key[2])
            self._allowed[key] = not self.bars(folder, origin, session) and (
                self._includes_project(project) if project else self._includes(self.place(folder, key[1]))
            )
        return self._allowed[key]

    def allows_project(self, project: Project) -> bool:
        """Its path may be another project's too, or by now."""
        projects, path = self._store.projects, project.path
        for origin in ("", *projects.origins(project.id)[:1]):
            if projects.find(self.place(path, as_url(origin))) == project:
                return self.allows(path, as_url(origin))
        return project.enabled is not False and not self.skips(path) and self._includes_project(project)

    def bars(self, folder: str, origin: str = "", session: str = "") -> bool:
        """Whether a folder is out of bounds for any scan."""
        if self._skipped and (self.skips(folder) or self.skips(self.place(folder, origin).root)):
            return True
        return self.is_disabled(folder, origin, session)

    def is_disabled(self, folder: str, origin: str = "", session: str = "") -> bool:
        if not self._any_disabled:
            return False
        key = folder, *self.evidence(folder, origin, session)
        if key not in self._disabled:
            projects, place = self._store.projects, self.place(folder, key[1])
            if project := projects.get(key[2]):
                self._disabled[key] = project.enabled is False or projects.was_disabled_at(folder, below="")
            else:
                self._disabled[key] = projects.enabled(place) is False or (
                    not os.path.isdir(folder) and self._was_disabled(folder, place)
                )
        return self._disabled[key]

    def reconsider(self) -> None:
        """Sessions have been placed, so earlier answers may be wrong."""
        self._placed.clear()
        self._allowed.clear()
        self._disabled.clear()

    @cached_property
    def _any_disabled(self) -> bool:
        return self._store.projects.any_disabled()

    def _was_disabled(self, folder: str, place: Place) -> bool:
        """A removed folder may have been a disabled project's. If the user enables it by name, it was not."""
        projects = self._store.projects
        if place.in_git:
            return projects.was_disabled_at(os.path.realpath(folder.replace("\0", "")), below=place.checkout)
        project = projects.find(place)
        choice = project and projects.choice(project)
        if project and choice and project.path == place.root:
            return False
        # A doubt about the folder that names a project covers the folders joined to it.
        doubted = [place.root, project.path] if project and not choice else [place.root]
        return projects.was_disabled_at(place.checkout, below="") or (
            not place.origin and any(map(self._store.vanished.may_be_disabled, doubted))
        )

    def _includes_project(self, project: Project) -> bool:
        if self.only:
            return project.id == self.only
        is_covered = project.enabled is None and not os.path.isdir(project.path)
        origin = "".join(self._store.projects.origins(project.id)[:1])
        return self.named or bool(
            self._store.projects.enabled(Place(project.path, project.path, origin))
            if is_covered
            else project.enabled
        )

    def _includes(self, place: Place) -> bool:
        if self.only:
            project = self._store.projects.find(place)
            return project is not None and project.id == self.only
        return self.named or bool(self._store.projects.enabled(place))


def _folded(path: str) -> str:
    """A Mac's folders usually ignore letter case."""
    return path.lower() if sys.platform == "darwin" else path


# Kept beside transcripts by the clients, or by git, and never transcripts themselves.
_OTHER_FOLDERS = frozenset(["tool-results", ".git", "node_modules"])


class Source(NamedTuple):
    """A file, or a folder with a glob for the paths in it that count."""

    root: Path
    glob: str = "*"

    def holds(self, path: str) -> bool:
        root = str(self.root)
        inside = path.startswith(root + "/") and _OTHER_FOLDERS.isdisjoint(path[len(root) :].split("/"))
        return path == root or (inside and self._counts(path) and _is_storable(path))

    def files(self, unreadable: list[OSError]) -> Iterator[str]:
        if os.path.isfile(self.root):
            yield str(self.root)
        elif _may_be_folder(self.root):
            for folder, names in _walk(str(self.root), unreadable):
                for path in filter(self._counts, (f"{folder}/{name}" for name in sorted(names))):
                    if _is_storable(path):
                        yield path
                    else:
                        unreadable.append(OSError(errno.EILSEQ, "its name is not UTF-8", ascii(path)))

    def _counts(self, path: str) -> bool:
        is_companion = path.endswith(".meta.json") or path.rpartition("/")[2].startswith(".")
        return not is_companion and (self.glob == "*" or fnmatchcase(path, self.glob))


def _walk(root: str, unreadable: list[OSError]) -> Iterator[tuple[str, list[str]]]:
    """Each folder once, with its files. Links come last, so a folder keeps its own name if it can."""
    tops, seen, home = [root], set(), Path(os.path.realpath(root))
    for top in tops:
        real = os.path.realpath(top)
        if Path(real) in home.parents:  # all that lies beside the root is none of ours
            continue
        for folder, subfolders, names in os.walk(top, onerror=unreadable.append):
            is_new = (place := real + folder[len(top) :]) not in seen
            seen.add(place)
            subfolders[:] = sorted(set(subfolders) - _OTHER_FOLDERS) if is_new else []
            tops += filter(os.path.islink, (f"{folder}/{name}" for name in subfolders))
            yield folder, names if is_new else []


def _may_be_folder(root: Path) -> bool:
    """If a parent forbids the look, walking it reports that."""
    try:
        return root.is_dir()
    except OSError:
        return True


def _is_storable(path: str) -> bool:
    return path.isascii() or path.encode(errors="replace").decode() == path


def own_logs(home: Home) -> list[Source]:
    return [Source(home.rotated_observations), Source(home.observations)]


def watched(home: Home, settings: Settings) -> list[Source]:
    """The folders of every agent's profiles, the user's extra sources and our log."""
    agents = [
        Source(Path(agent.folder(), name), glob)
        for agent in profiles.known(home)
        for name, glob in agent.transcripts
    ]
    extra = [
        Source(home.root / Path(path).expanduser(), "*.json*") for path in settings.observe.extra_sources
    ]
    return [*agents, *extra, *own_logs(home)]
