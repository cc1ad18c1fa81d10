"""Finds the repository of a session's folder that no longer exists, such as a removed worktree."""

import os
from collections import Counter, defaultdict
from collections.abc import Iterable

from msgspec import structs

from observer.config import settings
from observer.core.model import Project, digest
from observer.core.project import Place, locate
from observer.core.wording import counted
from observer.sources import rereading
from observer.sources.clues import Clues
from observer.sources.scope import Scope
from observer.sources.vanished import fitting, grouping
from observer.sources.vanished.fitting import Joined
from observer.sources.vanished.repository import Repository
from observer.store.projects import HASHED
from observer.store.store import Store
from observer.store.vanished import VanishedFolder


def place_folders(
    store: Store, scope: Scope, new: list[str], passed_over: dict[str, list[tuple[str, str]]]
) -> list[Joined]:
    """Before reading: place the vanished folders of new files, and of those that were passed over."""
    if not (new or passed_over) or not (repositories := _repositories(store)):
        return []
    places = passed_over | {path: [rereading.place_of(path)] for path in new if path not in passed_over}
    strays = {project.id for project in store.projects.strays()}
    heads = store.vanished.heads()  # folders that were joined to each other are placed as one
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
    # A folder outside git, such as ~/code, may be a project that contains the worktrees of others.
    placed = {
        path
        for one, paths in store.projects.paths_by_project().items()
        if one not in strays
        for path in paths
    }
    unplaced = {one: paths for one, paths in files.items() if one not in placed and not os.path.isdir(one)}
    fresh = set(new)
    rivals = [Repository(place) for place in others.values() if unplaced and not store.projects.find(place)]
    grown = {folder for folder, paths in unplaced.items() if not fresh.isdisjoint(paths)}
    due = _due(store, repositories, unplaced) | grown
    return _place(
        store, repositories + rivals, {folder: rereading.clues_in(unplaced[folder]) for folder in sorted(due)}
    )


def place_strays(store: Store, scope: Scope) -> list[Joined]:
    """After reading: join stored vanished folders to a repository known by now, or else to each other."""
    strays = {one.path: one for one in store.projects.strays() if not one.path.startswith(HASHED)}
    repositories = _repositories(store) if strays else []
    due = [strays[one] for one in sorted(_due(store, repositories, strays)) if not os.path.isdir(one)]
    joined = _place(store, repositories, _stray_clues(store, due)) if repositories and due else []
    scope.reconsider()
    return joined + grouping.group_strays(store, scope) if strays else []


def place_released_strays(store: Store) -> None:
    """Version 0.1 stored no clues. Where the transcripts are gone, its commands still hold some."""
    strays = store.projects.strays()
    clues = _stray_clues(store, strays)
    for stray in strays:
        for event in store.events.of_kind("command", stray.id, "git "):
            clues[stray.path].note_command(event.text, event.output)
        for session in store.sessions.of_project(stray.id)[:1]:
            store.vanished.add_clues(session.id, clues[stray.path].identifying())
    place_strays(store, Scope(store, settings.load(store.home)))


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


def _repositories(store: Store) -> list[Repository]:
    places = [
        (project, locate(project.path)) for project in store.projects.all() if os.path.isdir(project.path)
    ]
    return [
        Repository(place.submodule or place, project.id, disabled=project.enabled is False)
        for project, place in places
        if place.in_git and store.projects.find(place) == project
    ]


def _stamp(repositories: list[Repository]) -> int:
    return digest(sorted((one.project_id, one.disabled) for one in repositories if one.project_id))


def _due(store: Store, repositories: list[Repository], folders: Iterable[str]) -> set[str]:
    """The folders that have not been compared with these repositories."""
    stamp = _stamp(repositories)
    settled = {name for name, one in store.vanished.all().items() if one.joined or one.compared_with == stamp}
    return set(folders) - settled


def _stray_clues(store: Store, strays: list[Project]) -> dict[str, Clues]:
    """Agents delete old transcripts, and then what is stored is all that is left."""
    files, stored = store.files.by_project([stray.id for stray in strays]), store.vanished.clues()
    found = {stray.path: rereading.clues_in(files.get(stray.id, [])) for stray in strays}
    for stray in strays:
        found[stray.path].add(Clues.of_stored(stored[stray.id]))
        found[stray.path].files.update(event.text for event in store.events.of_kind("edit", stray.id))
    return found


def _place(store: Store, repositories: list[Repository], clues: dict[str, Clues]) -> list[Joined]:
    members = defaultdict(list)
    for folder, head in store.vanished.heads().items():
        members[head].append(folder)
    fits = {one: fitting.best_fit({one, *members[one]}, clues[one], repositories) for one in clues}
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
