"""Finds the repository of a session's folder that no longer exists, such as a removed worktree."""

import os
from collections import Counter, defaultdict
from collections.abc import Container, Iterable

from msgspec import Struct, structs

from observer.config import settings
from observer.core.model import Project, digest
from observer.core.project import Place, locate
from observer.core.wording import counted
from observer.sources import fitting, grouping, rereading
from observer.sources.clues import Clues
from observer.sources.repository import Repository
from observer.sources.scope import Scope
from observer.store.projects import HASHED
from observer.store.store import Store
from observer.store.vanished import VanishedFolder


class Joined(Struct):
    folder: str
    project: str  # its path
    evidence: str


def place_folders(
    store: Store, scope: Scope, new: list[str], passed_over: dict[str, list[tuple[str, str]]]
) -> list[Joined]:
    """Before reading: place the vanished folders of new files, and of those that were passed over."""
    if not (new or passed_over) or not (repositories := _repositories(store)):
        return []
    places = passed_over | {path: [rereading.place_of(path)] for path in new if path not in passed_over}
    strays = {project.id: project for project in store.projects.strays()}
    # Folders that were joined to each other are placed as one.
    heads = {
        name: strays[one.project_id].path
        for name, one in store.vanished.all().items()
        if one.joined and one.project_id in strays
    }
    files: dict[str, list[str]] = defaultdict(list)
    others: dict[str, Place] = {}
    for path, named in places.items():
        for folder, origin in named:
            if folder.startswith("/") and not scope.skips(folder):
                place = scope.place(folder, origin)
                if place.in_git:
                    others[place.origin or place.git_dir] = place
                elif not place.origin:
                    files[heads.get(place.root, place.root)].append(path)
    fresh = set(new)
    unplaced = {folder: paths for folder, paths in files.items() if _is_unplaced(store, folder, strays)}
    rivals = [Repository(place) for place in others.values() if unplaced and not store.projects.find(place)]
    grown = {folder for folder, paths in unplaced.items() if not fresh.isdisjoint(paths)}
    due = _due(store, repositories, unplaced) | grown
    return _place(
        store, repositories + rivals, {folder: rereading.clues_in(unplaced[folder]) for folder in sorted(due)}
    )


def place_strays(store: Store) -> list[Joined]:
    """After reading: place the vanished folders that were stored before their repository was known."""
    strays = {project.path: project for project in store.projects.strays() if project.path.startswith("/")}
    repositories = _repositories(store) if strays else []
    due = [
        strays[folder] for folder in sorted(_due(store, repositories, strays)) if not os.path.isdir(folder)
    ]
    if not repositories or not due:
        return []
    files = store.files.by_project([project.id for project in due])
    return _place(
        store, repositories, {one.path: _stray_clues(store, one, files.get(one.id, [])) for one in due}
    )


def group_strays(store: Store, scope: Scope) -> list[Joined]:
    """After reading: join to each other the vanished folders that no repository on this machine took."""
    counts = store.vanished.clue_counts()
    if not store.projects.strays() or store.meta.get("grouped_at_counts") == counts:
        return []
    joined = []
    for stray, home, evidence in grouping.joins(_removed_projects(store, scope)):
        path = stray.project.path
        with store.transaction():
            store.projects.remember_folders(home.project.id, [path])
            store.vanished.save(VanishedFolder(path, 0, home.project.id, True, evidence))
        joined.append(Joined(path, home.project.path, evidence))
    store.meta.set("grouped_at_counts", counts)
    return joined


def place_released_strays(store: Store) -> None:
    """Version 0.1 made a project of each vanished folder, and stored no clues."""
    strays = store.projects.strays()
    files = store.files.by_project([stray.id for stray in strays])
    for stray in strays:
        for session in store.sessions.of_project(stray.id)[:1]:
            store.vanished.add_clues(
                session.id, _stray_clues(store, stray, files.get(stray.id, [])).identifying()
            )
    place_strays(store)
    group_strays(store, Scope(store, settings.load(store.home)))


def describe(joined: list[Joined]) -> list[str]:
    """A sentence for each project that gained folders."""
    by_project: dict[str, list[Joined]] = defaultdict(list)
    for one in joined:
        by_project[one.project].append(one)
    sentences = []
    for project, folders in by_project.items():
        if len(folders) == 1:
            sentences.append(
                f"Joined the removed folder {folders[0].folder} to {project}, by {folders[0].evidence}."
            )
        else:
            kinds = Counter(one.evidence for one in folders).most_common()
            how = ", ".join(f"{count} by {evidence}" for evidence, count in kinds)
            sentences.append(f"Joined {counted(len(folders), 'removed folder')} to {project}: {how}.")
    return sentences


def _removed_projects(store: Store, scope: Scope) -> list[grouping.RemovedProject]:
    """Those with the most sessions first."""
    clues, is_free = store.vanished.clues(), {}
    for stray in store.projects.strays():
        if home := store.projects.home_of(stray):
            clues[home.id] |= clues[stray.id]
        # One that may not be read must not become readable as part of another.
        is_free[stray.id] = not home and not scope.bars(stray.path)
    sessions, folders = store.sessions.count_by_project(), store.projects.paths_by_project()
    return [
        grouping.RemovedProject(one, folders.get(one.id, []), clues[one.id], is_stray=one.id in is_free)
        for one in sorted(store.projects.all(), key=lambda one: -sessions.get(one.id, 0))
        if is_free.get(one.id, True) and not os.path.isdir(one.path) and not one.path.startswith(HASHED)
    ]


def _repositories(store: Store) -> list[Repository]:
    places = [
        (project, locate(project.path)) for project in store.projects.all() if os.path.isdir(project.path)
    ]
    return [
        Repository(place.submodule or place, project.id, disabled=project.enabled is False)
        for project, place in places
        if place.in_git and store.projects.find(place) == project
    ]


def _is_unplaced(store: Store, folder: str, strays: Container[str]) -> bool:
    if os.path.isdir(folder):
        return False
    project = store.projects.find(Place(folder, folder))
    # A folder outside git, such as ~/code, may be a project that contains the worktrees of others.
    return project is None or project.id in strays or folder not in store.projects.paths(project.id)


def _stamp(repositories: list[Repository]) -> int:
    return digest(sorted((one.project_id, one.disabled) for one in repositories if one.project_id))


def _due(store: Store, repositories: list[Repository], folders: Iterable[str]) -> set[str]:
    """The folders that have not been compared with these repositories."""
    stamp = _stamp(repositories)
    settled = {name for name, one in store.vanished.all().items() if one.joined or one.compared_with == stamp}
    return set(folders) - settled


def _stray_clues(store: Store, stray: Project, paths: list[str]) -> Clues:
    """Agents delete old transcripts, and then the stored events are all that is left."""
    clues = rereading.clues_in(paths)
    if paths and all(map(os.path.exists, paths)):
        return clues
    clues.files.update(event.text for event in store.events.of_kind("edit", stray.id))
    for event in store.events.of_kind("command", stray.id, "git "):
        clues.note_command(event.text, event.output)
    return clues


def _with_joined(store: Store, folder: str) -> list[str]:
    project = store.projects.find(Place(folder, folder))
    return [folder, *(store.vanished.joined_to(project.id) if project and project.path == folder else ())]


def _place(store: Store, repositories: list[Repository], clues: dict[str, Clues]) -> list[Joined]:
    fits = {
        folder: fitting.best_fit(_with_joined(store, folder), clues[folder], repositories) for folder in clues
    }
    beside: dict[str, list[Repository]] = defaultdict(list)
    for one in repositories if fits else ():
        for folder in [*one.worktrees, *store.projects.paths(one.project_id)]:
            beside[os.path.dirname(folder)] += [one] * (
                folder != one.place.root or bool(one.place.bare_keys())
            )
    for folder, fit in fits.items():
        beside[os.path.dirname(folder)] += [fit.repository] if fit and fit.is_sure else []
    joined, stamp, earlier = [], _stamp(repositories), store.vanished.all()
    for folder, fit in fits.items():
        if not fit and not clues[folder].origins:
            fit = fitting.fit_by_neighbours(folder, beside[os.path.dirname(folder)])
        # A doubt stays, though the transcript that raised it may be gone.
        found = structs.replace(earlier.get(folder) or VanishedFolder(folder, 0), compared_with=stamp)
        with store.transaction():
            if fit and (project_id := fit.repository.project_id):
                found = VanishedFolder(folder, stamp, project_id, fit.is_sure, fit.evidence)
                if fit.is_sure:
                    store.projects.remember_folders(project_id, [folder])
                    joined.append(Joined(folder, fit.repository.place.root, fit.evidence))
            store.vanished.save(found)
    return joined
