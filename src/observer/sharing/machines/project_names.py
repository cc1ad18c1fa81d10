"""How one machine names a project to another: by its origin or, if it has none, by its folder."""

import os
from collections import defaultdict
from pathlib import Path

from observer.core.model import Project
from observer.core.project import Place, locate, may_be_mount
from observer.lessons import projects
from observer.lessons.render.publish import publish
from observer.store.store import Store

_ORIGIN, _PATH = "origin:", "path:"
_MERGED = "merged:"  # before each name of the projects that the user has merged into one


def of_all(store: Store) -> dict[str, list[str]]:
    """Each project's names, its present origin first. Its folder says where to look for a clone."""
    names, merged = defaultdict(list), defaultdict(list)
    for key, project_id in sorted(store.projects.by_key().items()):
        if key.startswith(_ORIGIN):
            names[project_id].append(key)
        elif key.startswith(_MERGED):
            merged[project_id].append(key)
    for project in store.projects.all():
        if len(found := names[project.id]) > 1:  # it was renamed, or another was merged into it
            present = _ORIGIN + locate(project.path).origin
            found[:] = [one for one in found if one == present] + [one for one in found if one != present]
        found += [*merged[project.id], _PATH + project.path]
        if Path(project.path).is_relative_to(home := Path.home().resolve()):
            found.append(f"{_PATH}{'~' / Path(project.path).relative_to(home)}")
    return dict(names)


def identities(names: list[str]) -> list[str]:
    """The names that prove two projects to be one. The global lessons have the empty one."""
    return [name for name in names if name.startswith(_ORIGIN)] or names or [""]


def label(names: list[str]) -> str:
    """Its origin, or else its folder, from ~ if possible."""
    if not names:
        return "global"
    name = names[0] if names[0].startswith(_ORIGIN) else names[-1]
    return name.partition(":")[2]


def note_merge(store: Store, source: Project, target: Project) -> None:
    """Call it before the user's merge, so that the project's lessons carry it to the other machines."""
    names = of_all(store)
    for one in (source, target):
        # A container's folder may hold another repository on another machine.
        is_local = not os.path.isdir(one.path) and may_be_mount(one.path)
        own = [name for name in identities(names[one.id]) if name.startswith(_ORIGIN) or not is_local]
        store.projects.add_keys(one.id, [_MERGED + name.removeprefix(_MERGED) for name in own])


def follow_merges(store: Store, named: list[list[str]]) -> bool:
    """Merge here what the user merged elsewhere, and say whether anything changed."""
    before = of_all(store)
    for names in named:
        if not (merged := {name.removeprefix(_MERGED) for name in names if name.startswith(_MERGED)}):
            continue
        ours = {
            project_id: {name.removeprefix(_MERGED) for name in identities(own)}
            for project_id, own in of_all(store).items()
        }
        parts = [one for one in store.projects.all() if ours[one.id] & merged]
        parts.sort(key=lambda one: identities(names)[0] not in ours[one.id])  # the one that stayed there
        for part in parts[1:]:
            if (part.enabled is False) == (parts[0].enabled is False):
                projects.merge(store, part, parts[0])
            else:  # what is disabled here is for the user to change here
                store.projects.relate(part, parts[0], "you merged them on another machine", is_sure=True)
        if parts:
            keys = [*(_MERGED + name for name in merged), *(n for n in merged if n.startswith(_ORIGIN))]
            store.projects.add_keys(parts[0].id, [key for key in keys if not store.projects.by_keys([key])])
    if is_changed := of_all(store) != before:
        publish(store)
    return is_changed


class Finder:
    """Finds on this machine the project that another one names."""

    def __init__(self, store: Store, here: Place | None) -> None:
        self._here = here
        self._known = {
            name: project_id for project_id, names in of_all(store).items() for name in identities(names)
        }
        self._found: dict[tuple[str, ...], str | Place | None] = {}

    def find(self, names: list[str]) -> str | Place | None:
        """The id of a known project; else a clone that is no project yet; else None."""
        if (key := tuple(names)) not in self._found:
            known = next((self._known[name] for name in identities(names) if name in self._known), None)
            self._found[key] = known or self._clone(names)
        return self._found[key]

    def _clone(self, names: list[str]) -> Place | None:
        folders = [os.path.expanduser(name.removeprefix(_PATH)) for name in names if name.startswith(_PATH)]
        folders = [os.path.realpath(one) for one in folders if os.path.isabs(one) and os.path.isdir(one)]
        has_origin = any(name.startswith(_ORIGIN) for name in names)
        for place in filter(None, [self._here, *map(locate, folders)]):
            if _ORIGIN + place.origin in names if has_origin else not place.origin and place.root in folders:
                return place
        return None
