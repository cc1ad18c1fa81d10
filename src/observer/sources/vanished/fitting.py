"""Weighs the evidence that a vanished folder was a working tree of a repository."""

import os
import re
from typing import NamedTuple

from msgspec import Struct

from observer.sources.clues import Clues
from observer.sources.vanished.repository import Repository

_COMMON_BRANCH = re.compile(
    r"(?:main|master|trunk|HEAD|dev|develop|development|staging|prod|production|next|gh-pages|)$"
    r"|release|dependabot/|renovate/|v?\d"
)
# Any project made from the same template has these.
_COMMON_FILE = re.compile(
    r"(?i)(?:^|/)(?:\.|_*(?:index|main|app|page|layout|route|globals?|styles?|utils?|types|lib|mod|init|conftest"
    r"|models|views|urls|settings|config|server|cli|readme|package|tsconfig)_*\.)"
)
_CHECKED_FILES = 40
SURE_DIGITS = 14  # one short hash among many that were listed can match by chance


class Fit(NamedTuple):
    repository: Repository
    evidence: str
    is_sure: bool  # if not, the repository is disabled, and the folder only may be part of it


class Joined(Struct):
    folder: str
    project: str  # its path
    evidence: str


def best_fit(folders: set[str], clues: Clues, repositories: list[Repository]) -> Fit | None:
    """The one repository that some evidence fits alone; failing that, a disabled one that anything fits."""
    fits = {one: _evidence(folders, clues, one) for one in repositories}
    strongest = next((kind for kind in _KINDS if any(kind in kinds for kinds in fits.values())), "")
    rivals = [one for one in repositories if strongest in fits[one]]
    # A fork shares its commits and files, but not its origin or the user's branches.
    alone = [
        (found[0], kind) for kind in _KINDS if len(found := [one for one in rivals if kind in fits[one]]) == 1
    ]
    if len({one for one, _ in alone}) == 1 and not _is_contradicted(clues, *alone[0]):
        return Fit(*alone[0], is_sure=True)
    for one in repositories:
        if one.disabled and (fits[one] or _is_named(folders, one) or _branches(clues, one)):
            return Fit(one, next(iter(fits[one]), "its name or a branch"), is_sure=False)
    return None


def fit_by_neighbours(folder: str, neighbours: list[Repository]) -> Fit | None:
    """Front ends keep a repository's worktrees together, in a folder that is named after it."""
    if len(set(neighbours)) == 1 and neighbours[0].is_named_by(os.path.basename(os.path.dirname(folder))):
        return Fit(neighbours[0], "the worktrees beside it", is_sure=True)
    return None


_KINDS = _LISTED, BY_ORIGIN, BY_COMMIT, _BRANCH, _FILES = (
    "git's list of worktrees",
    "its origin",
    "a commit",
    "a branch",
    "its files",
)


def _evidence(folders: set[str], clues: Clues, repository: Repository) -> list[str]:
    is_named = _is_named(folders, repository)
    found, checked = _files(folders, clues, repository)
    # Two words, such as fix-tests, are a branch in many repositories.
    words = max((len(re.split(r"[-/_]", name)) for name in _branches(clues, repository)), default=0)
    holds = {
        _LISTED: any(
            f"{folder}/".startswith(f"{worktree}/") for worktree in repository.worktrees for folder in folders
        ),
        BY_ORIGIN: repository.place.origin in clues.origins - {""},
        BY_COMMIT: repository.commits_among(clues.commits)
        or sum(len(one) for one in repository.commits_among(clues.logged)) >= SURE_DIGITS,
        _BRANCH: words >= 3 or (words and (is_named or found)),
        _FILES: found >= (2 if is_named else 3) and found * 2 > checked,
    }
    return [kind for kind in _KINDS if holds[kind]]


def _is_contradicted(clues: Clues, repository: Repository, evidence: str) -> bool:
    """Names can be alike. A push to another origin outweighs them."""
    return evidence in (_BRANCH, _FILES) and bool(repository.place.origin and clues.origins - {""})


def _is_named(folders: set[str], repository: Repository) -> bool:
    home = os.path.expanduser("~") + "/"
    return any(repository.is_named_by(name) for one in folders for name in one.removeprefix(home).split("/"))


def _branches(clues: Clues, repository: Repository) -> set[str]:
    uncommon = {name for name in clues.branches if not _COMMON_BRANCH.match(name)}
    return uncommon and uncommon & repository.branches


def _relative(path: str, folders: set[str]) -> str:
    return next(
        (path[at + 1 :] for at, sign in enumerate(path) if sign == "/" and path[:at] in folders), path
    )


def _files(folders: set[str], clues: Clues, repository: Repository) -> tuple[int, int]:
    """How many of the telling files that it touched the repository has, and how many were looked for."""
    inside = {_relative(path, folders) for path in clues.files}
    telling = sorted(path for path in inside if path.find("/") > 0 and not _COMMON_FILE.search(path))
    telling = telling[:: len(telling) // _CHECKED_FILES + 1]
    return sum(map(repository.has_file, telling)), len(telling)
