"""Finds the removed folders that were one repository, when that repository is not on this machine."""

import os
from collections import Counter, defaultdict
from collections.abc import Iterator

from observer.core.model import Project
from observer.core.project import Place
from observer.sources import fitting
from observer.sources.clues import COMMIT, ORIGIN
from observer.sources.repository import Repository

_SHORT_HASH = 7


class RemovedProject:
    """A project whose folder is gone, with the origins and commits that its sessions named."""

    def __init__(
        self, project: Project, folders: list[str], clues: set[tuple[str, str]], *, is_stray: bool
    ) -> None:
        self.project, self.folders, self.is_stray = project, folders, is_stray
        self.origins = {value for kind, value in clues if kind == ORIGIN}
        self.hashes = {
            value[:_SHORT_HASH]: value
            for kind, value in sorted(clues, key=lambda one: len(one[1]))
            if kind != ORIGIN
        }
        self.own_hashes = {value[:_SHORT_HASH] for kind, value in clues if kind == COMMIT}


def joins(removed: list[RemovedProject]) -> Iterator[tuple[RemovedProject, RemovedProject, str]]:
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


def _repositories(removed: list[RemovedProject]) -> Iterator[list[RemovedProject]]:
    """The groups that shared origins and commits make."""
    for group in _linked(removed):
        named = [one.origins for one in group if one.origins]
        if not named or set.intersection(*named):
            yield group
        else:  # a fork shares commits, so among several origins only those tell
            for origins in set(map(frozenset, named)):
                yield [one for one in group if one.origins == origins]


def _linked(removed: list[RemovedProject]) -> Iterator[list[RemovedProject]]:
    """The groups in which each shares an origin or commits with another, in the order given."""
    naming = defaultdict(set)
    for one in removed:
        for value in (*one.origins, *one.hashes):
            naming[value].add(one)
    left = {one: rank for rank, one in enumerate(removed)}
    for first in removed:
        if first not in left:
            continue
        group = [(left.pop(first), first)]
        for _, one in group:
            others = {other for value in (*one.origins, *one.hashes) for other in naming[value]}
            found = [other for other in others if other in left and _are_linked(one, other)]
            group += [(left.pop(other), other) for other in found]
        yield [one for _, one in sorted(group)]


def _are_linked(one: RemovedProject, other: RemovedProject) -> bool:
    pairs = (
        sorted((one.hashes[key], other.hashes[key]), key=len) for key in one.hashes.keys() & other.hashes
    )
    shared = {short[:_SHORT_HASH]: len(short) for short, long in pairs if long.startswith(short)}
    return bool(
        one.origins & other.origins
        or sum(shared.values()) >= fitting.SURE_DIGITS
        or (shared.keys() & (one.own_hashes | other.own_hashes) and _names(one) & _names(other))
    )


def _names(one: RemovedProject) -> set[str]:
    return {os.path.basename(path).lower() for path in (*one.folders, *one.origins)}


def _by_neighbours(
    homes: dict[RemovedProject, RemovedProject],
) -> Iterator[tuple[RemovedProject, RemovedProject, str]]:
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
