"""Which projects and paths may be read."""

import os
from fnmatch import fnmatchcase
from functools import cached_property

from observer.config.settings import Settings
from observer.core.project import Place, locate
from observer.store.store import Store


class Scope:
    """The enabled projects; or `only` one; or, with `named`, all that are not disabled."""

    def __init__(
        self, store: Store, settings: Settings, *, named: bool = False, only: str | None = None
    ) -> None:
        self._store, self.named, self.only = store, named, only
        self._skipped = [
            os.path.expanduser(path).rstrip("/") for path in settings.observe.skip_paths if path.strip("/")
        ]
        self._places: dict[tuple[str, str], Place] = {}
        self._allowed: dict[tuple[str, str], bool] = {}
        self._disabled: dict[tuple[str, str], bool] = {}

    def skips(self, path: str) -> bool:
        """A skip path is an absolute folder, or a name or glob that matches at any depth."""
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

    def allows(self, folder: str, origin: str = "") -> bool:
        if (folder, origin) not in self._allowed:
            self._allowed[folder, origin] = not self.bars(folder, origin) and self._includes(
                self.place(folder, origin)
            )
        return self._allowed[folder, origin]

    def bars(self, folder: str, origin: str = "") -> bool:
        """Whether a folder is out of bounds for any session and any scan."""
        if self._skipped and (self.skips(folder) or self.skips(self.place(folder, origin).root)):
            return True
        return self.is_disabled(folder, origin)

    def is_disabled(self, folder: str, origin: str = "") -> bool:
        if not self._any_disabled:
            return False
        if (folder, origin) not in self._disabled:
            place = self.place(folder, origin)
            self._disabled[folder, origin] = self._store.projects.enabled(place) is False or (
                not os.path.isdir(folder) and self._was_disabled(folder, place)
            )
        return self._disabled[folder, origin]

    def reconsider(self) -> None:
        """Folders have been joined to projects, so earlier answers may be wrong."""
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
        # A doubt about folders that were joined to each other is noted for the one that names their project.
        doubted = [place.root, project.path] if project and not choice else [place.root]
        return projects.was_disabled_at(place.checkout, below="") or any(
            map(self._store.vanished.may_be_disabled, doubted)
        )

    def _includes(self, place: Place) -> bool:
        if self.only:
            project = self._store.projects.find(place)
            return project is not None and project.id == self.only
        return self.named or bool(self._store.projects.enabled(place))
