"""Finds the removed folders that were one repository, when that repository is not on this machine."""

import os
from collections import Counter, defaultdict
from collections.abc import Iterator

from observer.core.model import Project
from observer.core.project import Place
from observer.sources.clues import Clues
from observer.sources.scope import Scope
from observer.sources.vanished import fitting
from observer.sources.vanished.fitting import Joined
from observer.sources.vanished.repository import Repository
from observer.store.projects import HASHED
from observer.store.store import Store
from observer.store.vanished import VanishedFolder

_SHORT_HASH = 7


class _RemovedProject:
    """A project whose folder is gone, with the origins and commits that its sessions named."""

    def __init__(self, project: Project, folders: list[str], clues: Clues, *, is_stray: bool) -> None:
        self.project, self.folders, self.is_stray, self.origins = project, folders, is_stray, clues.origins
        self.hashes = {one[:_SHORT_HASH]: one for one in sorted(clues.commits | clues.logged, key=len)}
        self.own_hashes = {one[:_SHORT_HASH] for one in clues.commits}


def group_strays(store: Store, scope: Scope) -> list[Joined]:
    """Join to each other the vanished folders that no repository on this machine took."""
    counts = store.vanished.clue_counts()
    if store.meta.get("grouped_at_counts") == counts:
        return []
    joined = []
    for stray, home, evidence in _joins(_removed_projects(store, scope)):
        path = stray.project.path
        with store.transaction():
            store.projects.remember_folders(home.project.id, [path])
            store.vanished.save(VanishedFolder(path, 0, home.project.id, True, evidence))
        joined.append(Joined(path, home.project.path, evidence))
    store.meta.set("grouped_at_counts", counts)
    return joined


def _removed_projects(store: Store, scope: Scope) -> list[_RemovedProject]:
    """Those with the most sessions first."""
    clues, is_free = store.vanished.clues(), {}
    for stray in store.projects.strays():
        if home := store.projects.home_of(stray):
            clues[home.id] |= clues[stray.id]
        # One that may not be read must not become readable as part of another.
        is_free[stray.id] = not home and not scope.bars(stray.path)
    sessions, folders = store.sessions.count_by_project(), store.projects.paths_by_project()
    return [
        _RemovedProject(
            one, folders.get(one.id, []), Clues.of_stored(clues[one.id]), is_stray=one.id in is_free
        )
        for one in sorted(store.projects.all(), key=lambda one: -sessions.get(one.id, 0))
        if is_free.get(one.id, True) and not os.path.isdir(one.path) and not one.path.startswith(HASHED)
    ]


def _joins(removed: list[_RemovedProject]) -> Iterator[tuple[_RemovedProject, _RemovedProject, str]]:
    """Each stray that belongs to another, with that one and the evidence. A group's first is its home."""
    homes = {one: one for one in removed}
    for group in _repositories(removed):
        settled = [one for one in group if not one.is_stray]
        if len(settled) > 1:  # the user, or git, keeps these apart
            continue
        home = (settled or group)[0]
        named = Counter(origin for one in group for origin in one.origins)
        for one in group:
            homes[one] = home
            if one is not home:
                by_origin = any(named[origin] > 1 for origin in one.origins)
                yield one, home, fitting.BY_ORIGIN if by_origin else fitting.BY_COMMIT
    yield from _by_neighbours(homes)


def _repositories(removed: list[_RemovedProject]) -> Iterator[list[_RemovedProject]]:
    """The groups that shared origins and commits make."""
    for group in _linked(removed):
        named = [one.origins for one in group if one.origins]
        if not named or set.intersection(*named):
            yield group
        else:  # a fork shares commits, so among several origins only those tell
            for origins in set(map(frozenset, named)):
                yield [one for one in group if one.origins == origins]


def _linked(removed: list[_RemovedProject]) -> Iterator[list[_RemovedProject]]:
    """The groups in which each shares an origin or commits with another, in the order given."""
    naming = defaultdict(list)
    for one in removed:
        for value in (*one.origins, *one.hashes):
            naming[value].append(one)
    left = {one: rank for rank, one in enumerate(removed)}
    for first in removed:
        if first not in left:
            continue
        group = [(left.pop(first), first)]
        for _, one in group:
            for value in (*one.origins, *one.hashes):
                found = [other for other in naming[value] if other in left and _are_linked(one, other)]
                group += [(left.pop(other), other) for other in found]
                naming[value] = [other for other in naming[value] if other in left]
        yield [one for _, one in sorted(group)]


def _are_linked(one: _RemovedProject, other: _RemovedProject) -> bool:
    pairs = (
        sorted((one.hashes[key], other.hashes[key]), key=len) for key in one.hashes.keys() & other.hashes
    )
    shared = {short[:_SHORT_HASH]: len(short) for short, long in pairs if long.startswith(short)}
    return bool(
        one.origins & other.origins
        or sum(shared.values()) >= fitting.SURE_DIGITS
        or (shared.keys() & (one.own_hashes | other.own_hashes) and _names(one) & _names(other))
    )


def _names(one: _RemovedProject) -> set[str]:
    return {os.path.basename(path).lower() for path in (*one.folders, *one.origins)}


def _by_neighbours(
    homes: dict[_RemovedProject, _RemovedProject],
) -> Iterator[tuple[_RemovedProject, _RemovedProject, str]]:
    """Only an origin gives a repository's name, which the folder around its worktrees must have."""
    origins = {homes[one]: min(one.origins) for one in homes if one.origins}
    repositories = {home: Repository(Place("", "", origin)) for home, origin in origins.items()}
    home_of = {repository: home for home, repository in repositories.items()}
    beside = defaultdict(list)
    for one, home in homes.items():
        for folder in one.folders if home in repositories else ():
            # A clone has the repository's name, and may stand beside those of others.
            if not repositories[home].is_named_by(os.path.basename(folder)):
                beside[os.path.dirname(folder)].append(repositories[home])
    for one, home in homes.items():
        if one is home and one.is_stray and home not in repositories:
            path = one.project.path
            if fit := fitting.fit_by_neighbours(path, beside[os.path.dirname(path)]):
                yield one, home_of[fit.repository], fit.evidence
