"""What to read: where the transcripts are, and which projects and paths may be read."""

import errno
import os
import sys
from collections.abc import Iterator
from fnmatch import fnmatchcase
from functools import cache, lru_cache
from pathlib import Path
from typing import NamedTuple

from observer.config import profiles
from observer.config.settings import Home, Settings
from observer.core.model import Project
from observer.core.project import Place, as_url, locate
from observer.store.store import Store

# Kept beside transcripts by the clients, or by git, and never transcripts themselves.
_OTHER_FOLDERS = frozenset(["tool-results", ".git", "node_modules"])


class Scope:
    """What may be read: the enabled projects; or `only` one; or, with `named`, all but the disabled."""

    def __init__(
        self, store: Store, settings: Settings, *, named: bool = False, only: str | None = None
    ) -> None:
        self._store, self._projects, self.named, self.only = store, store.projects, named, only
        paths = settings.observe.skip_paths
        self._skipped = [_folded(os.path.expanduser(path).rstrip("/")) for path in paths if path.strip("/")]
        self.place = cache(locate)
        self.clear_caches()

    def clear_caches(self) -> None:
        """Call this after sessions have been placed, since earlier answers may be wrong."""
        self._placed = lru_cache(self._store.removed_folders.placed)
        self._any_disabled = self._projects.any_disabled()
        self._includes, self._is_disabled = cache(self._check_included), cache(self._check_disabled)

    def skips(self, path: str) -> bool:
        """A skip path is an absolute folder, or a name or glob that matches at any depth."""
        path = f"/{_folded(path).lstrip('/')}/"
        for skipped in self._skipped:
            glob = f"{skipped}/*" if skipped.startswith("/") else f"*/{skipped}/*"
            if f"/{skipped.lstrip('/')}/" in path or fnmatchcase(path, glob):
                return True
        return False

    def evidence(self, folder: str, origin: str, session: str) -> tuple[str, str]:
        """Return the origin to use for this folder, and the id of the session's project, or ""."""
        placed = self._placed(session)
        if not placed or not placed.folder or not f"{folder}/".startswith(f"{placed.folder}/"):
            return origin, ""
        return placed.origin or origin, placed.project_id

    def allows(self, folder: str, origin: str = "", session: str = "") -> bool:
        is_barred = self.bars(folder, origin, session)
        return not is_barred and self._includes(folder, *self.evidence(folder, origin, session))

    def allows_project(self, project: Project) -> bool:
        """Unlike `allows(project.path)`, this is right also if another project has that path now."""
        projects, path = self._projects, project.path
        for origin in ("", *projects.origins(project.id)[:1]):
            if projects.find(self.place(path, as_url(origin))) == project:
                return self.allows(path, as_url(origin))
        return project.enabled is not False and not self.skips(path) and self._includes_project(project)

    def bars(self, folder: str, origin: str = "", session: str = "") -> bool:
        """Return whether a folder is disabled or skipped, so that no scan may read it."""
        if self._skipped and (self.skips(folder) or self.skips(self.place(folder, origin).root)):
            return True
        return self.is_disabled(folder, origin, session)

    def barred_paths(self) -> list[str]:
        """Return the skip paths, and all folders that disabled projects are known to have had."""
        known = self._projects.all_paths() if self._any_disabled else []
        return [*filter(self.is_disabled, known), *self._skipped]

    def is_disabled(self, folder: str, origin: str = "", session: str = "") -> bool:
        return self._any_disabled and self._is_disabled(folder, *self.evidence(folder, origin, session))

    def _check_disabled(self, folder: str, origin: str, placed_in: str) -> bool:
        projects, place = self._projects, self.place(folder, origin)
        if project := projects.get(placed_in):
            return project.enabled is False or projects.was_disabled_at(folder)
        if projects.enabled(place) is False:
            return True
        if os.path.isdir(folder):
            return False
        # A removed folder may have been a disabled project's. If the user enables it by name, it was not.
        if place.in_git:
            return projects.was_disabled_at(os.path.realpath(folder.replace("\0", "")), below=place.checkout)
        project = projects.find(place)
        choice = project and projects.choice(project)
        if project and choice and project.path == place.root:
            return False
        # If a project's own folder may be a disabled project's, so may the folders that were joined to it.
        folders = [place.root, project.path] if project and not choice else [place.root]
        return projects.was_disabled_at(place.checkout) or (
            not place.origin and any(map(self._store.removed_folders.may_be_disabled, folders))
        )

    def _includes_project(self, project: Project) -> bool:
        if self.only:
            return project.id == self.only
        if project.enabled is not None or os.path.isdir(project.path):
            return self.named or bool(project.enabled)
        # A removed folder inherits the setting of a parent folder.
        origin = "".join(self._projects.origins(project.id)[:1])
        return self.named or bool(self._projects.enabled(Place(project.path, project.path, origin)))

    def _check_included(self, folder: str, origin: str, placed_in: str) -> bool:
        if project := self._projects.get(placed_in):
            return self._includes_project(project)
        if self.only:
            project = self._projects.find(self.place(folder, origin))
            return project is not None and project.id == self.only
        return self.named or bool(self._projects.enabled(self.place(folder, origin)))


def _folded(path: str) -> str:
    """A Mac's folders usually ignore letter case."""
    return path.lower() if sys.platform == "darwin" else path


class Location(NamedTuple):
    """A file, or a folder with a glob for the transcripts in it."""

    root: Path
    glob: str = "*"

    def holds(self, path: str) -> bool:
        root = str(self.root)
        inside = path.startswith(root + "/") and _OTHER_FOLDERS.isdisjoint(path[len(root) :].split("/"))
        return path == root or (inside and self._matches(path) and _is_storable(path))

    def files(self, unreadable: list[OSError]) -> Iterator[str]:
        if os.path.isfile(self.root):
            yield str(self.root)
        for path in filter(self._matches, _walk(str(self.root), unreadable)):
            if _is_storable(path):
                yield path
            else:
                unreadable.append(OSError(errno.EILSEQ, "its name is not UTF-8", ascii(path)))

    def _matches(self, path: str) -> bool:
        is_companion = path.endswith(".meta.json") or path.rpartition("/")[2].startswith(".")
        return not is_companion and (self.glob == "*" or fnmatchcase(path, self.glob))


def _walk(root: str, unreadable: list[OSError]) -> Iterator[str]:
    """Yield the files of each folder once. Links come last, so a folder keeps its own name if it can."""

    def note(error: OSError) -> None:
        if error.errno not in (errno.ENOENT, errno.ENOTDIR, errno.ELOOP):
            unreadable.append(error)

    tops, seen, home = [root], set(), Path(os.path.realpath(root))
    for top in tops:
        real = os.path.realpath(top)
        if Path(real) in home.parents:  # a link to a parent would bring in unrelated folders
            continue
        for folder, subfolders, names in os.walk(top, onerror=note):
            if (place := real + folder[len(top) :]) in seen:
                subfolders.clear()
                continue
            seen.add(place)
            subfolders[:] = sorted(set(subfolders) - _OTHER_FOLDERS)
            tops += filter(os.path.islink, (f"{folder}/{name}" for name in subfolders))
            yield from (f"{folder}/{name}" for name in sorted(names))


def _is_storable(path: str) -> bool:
    return path.isascii() or path.encode(errors="replace").decode() == path


def watched(home: Home, settings: Settings) -> list[Location]:
    """The folders of every agent's profiles, the user's extra sources and our log."""
    agents = [
        Location(Path(agent.folder(), name), glob)
        for agent in profiles.known(home)
        for name, glob in agent.transcripts
    ]
    paths = settings.observe.extra_sources
    extra = [Location(home.root / Path(path).expanduser(), "*.json*") for path in paths]
    return [*agents, *extra, Location(home.rotated_observations), Location(home.observations)]
