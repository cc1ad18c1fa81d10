"""Which projects and paths may be read."""

import os
from fnmatch import fnmatchcase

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
            self._allowed[folder, origin] = not self.skips(folder) and self._allows(
                self.place(folder, origin)
            )
        return self._allowed[folder, origin]

    def _allows(self, place: Place) -> bool:
        enabled = self._store.projects.enabled(place)
        if enabled is False or self.skips(place.root):
            return False
        if self.only:
            project = self._store.projects.find(place)
            return project is not None and project.id == self.only
        return self.named or bool(enabled)
