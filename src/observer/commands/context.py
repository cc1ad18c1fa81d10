"""What a command works on: the store, and the project that a path names."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from observer.config import settings
from observer.config.settings import Home
from observer.core.errors import ObserverError, explain
from observer.core.project import Place, locate
from observer.curator import consent
from observer.lessons import forget
from observer.lessons.render.publish import is_checked
from observer.store.store import Store
from observer.terminal.printing import say


@contextmanager
def opened(*, scratch: bool = False, finish_forgetting: bool = True) -> Iterator[Store]:
    home = Home()
    settings.load(home)  # a misspelt key is an error in every command
    with Store(home, scratch=scratch) as store:
        consent.refresh(store)  # first, while the files still show when a choice was made
        if not scratch and any(map(store.meta.get, ("repairs_due", "format_3_repairs_due"))):
            from observer import upgrade

            upgrade.run(store)
        is_rendered = home.snapshot.exists() and is_checked(store) and not store.meta.get("unwritten")
        if not scratch and (not is_rendered or store.lessons.unpublished()):
            from observer.lessons.render.publish import publish

            publish(store)
        if finish_forgetting and not scratch and forget.load_job(store):
            _finish_forgetting(store)
        yield store


def _finish_forgetting(store: Store) -> None:
    from observer.daemon import jobs

    try:
        if jobs.finish_forgetting(store, settings.load(store.home)):
            say("Finished a forget that was interrupted.", err=True)
    except (ObserverError, OSError) as error:  # the command that was asked for can still run
        say(f"Could not finish a forget that was interrupted. {explain(error)}", err=True)


def place_at(path: str | Path | None = None) -> Place:
    folder = os.path.abspath(os.path.expanduser(path or "."))
    return locate(as_on_disk(folder) if os.path.isdir(folder) else folder)


def as_on_disk(folder: str) -> str:
    """With its names in their real letter case. A Mac also takes any other, and agents log the real one."""
    found = Path("/")
    for name in Path(folder).parts[1:]:
        names = [name]
        with suppress(OSError):
            names = os.listdir(found)
        found /= name if name in names else next((one for one in names if one.lower() == name.lower()), name)
    return str(found)


def scope(store: Store, project: str | None) -> list[str | None] | None:
    """For a filter: that project's lessons and the global ones, or all."""
    if project is None:
        return None
    known = (
        store.projects.find(place_at(project)) if os.path.isdir(project) else store.projects.named(project)
    )
    return [known.id, None] if known else [None]


def known_place(store: Store, path: str | None) -> Place:
    """Locate a folder that exists or belongs to a known project. Raise for any other path."""
    place = place_at(path)
    if not os.path.isdir(place.checkout) and not store.projects.find(place):
        raise ObserverError(f"{place.checkout} is no folder and no known project. Check the path.")
    return place
