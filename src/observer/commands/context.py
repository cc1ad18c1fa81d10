"""What a command works on: the store, and the project that a path names."""

import os
from contextlib import AbstractContextManager, suppress
from functools import partial
from pathlib import Path

from observer.config.settings import Home
from observer.core.errors import ObserverError
from observer.core.project import Place, locate
from observer.opening import open_store
from observer.store.store import Store
from observer.terminal.printing import say


def opened(**steps: bool) -> AbstractContextManager[Store]:
    """`open_store` for a command: in the user's home, with its messages on stderr."""
    return open_store(Home(), tell=partial(say, err=True), **steps)


def place_at(path: str | Path | None = None) -> Place:
    folder = os.path.abspath(os.path.expanduser(path or "."))
    return locate(as_on_disk(folder) if os.path.isdir(folder) else folder)


def as_on_disk(folder: str) -> str:
    """Return the path in its real letter case. A Mac accepts any case, but agents log the real one."""
    found = Path("/")
    for name in Path(folder).parts[1:]:
        names = [name]
        with suppress(OSError):
            names = os.listdir(found)
        same_letters = (entry for entry in names if entry.lower() == name.lower())
        found /= name if name in names else next(same_letters, name)
    return str(found)


def scope(store: Store, project: str | None) -> list[str | None] | None:
    """Return `Filter.projects` for a --project flag: that project and the global scope, or None for all."""
    if project is None:
        return None
    if not os.path.isdir(project):
        return [store.projects.named(project).id, None]
    known = store.projects.find(place_at(project))
    return [known.id, None] if known else [None]


def known_place(store: Store, path: str | None) -> Place:
    """Locate a folder that exists or belongs to a known project. Raise for any other path."""
    place = place_at(path)
    if not os.path.isdir(place.checkout) and not store.projects.find(place):
        raise ObserverError(f"{place.checkout} is not a folder or a known project. Check the path.")
    return place
