"""What `scan` and `status` say where only the user can tell whether two projects are one."""

import os
import shlex

from observer.config.settings import Settings
from observer.core.model import Findings, Project
from observer.core.project import is_named_after
from observer.core.text import counted
from observer.sources.scope import Scope
from observer.store.lessons import Filter
from observer.store.store import Store

NAMED_FOLDERS = 3


def findings(store: Store, settings: Settings) -> Findings:
    folders = unplaced(store, settings)
    notices = [
        f"The folder {folder} is not on this machine, and its sessions do not tell their repository. "
        f"`{command}` joins it to one; `observer disable {shlex.quote(folder)}` leaves it out."
        for folder, command in list(folders.items())[:NAMED_FOLDERS]
    ]
    if (more := len(folders) - NAMED_FOLDERS) > 0:
        notices.append(f"And {counted(more, 'more folder')} like these: `observer project list` names all.")
    return Findings(notices=_pairs(store) + notices)


def unplaced(store: Store, settings: Settings) -> dict[str, str]:
    """The removed folders that no project has taken, each with the command that would join it to one."""
    projects, scope = store.projects, Scope(store, settings, named=True)
    strays, sessions = projects.strays(), store.sessions.count_by_project()
    targets = [one for one in projects.all() if one not in strays and one.enabled is not False]
    targets.sort(key=lambda one: not os.path.isdir(one.path))
    read = sorted((one for one in strays if one.id in sessions), key=lambda one: -sessions[one.id])
    found = {}
    for folder in dict.fromkeys([*(one.path for one in read), *store.vanished.unplaced()]) if targets else ():
        project = projects.find(scope.place(folder, ""))
        if (not project or project in strays) and not os.path.isdir(folder) and not scope.bars(folder):
            named = next((one for one in targets if is_named_after(folder, one.path)), None)
            source = shlex.quote(folder) if folder.startswith("/") or not project else project.id
            found[folder] = f"observer project merge {source} {_name(store, named) if named else 'PROJECT'}"
    return found


def _pairs(store: Store) -> list[str]:
    notices = {}
    for source, target, cause, is_sure in store.projects.related():
        command = f"`observer project merge {_name(store, source)} {_name(store, target)}` joins them"
        first = f"{source.path} (disabled)" if source.enabled is False else source.path
        both = f"{first} and {target.path}{' (disabled)' if target.enabled is False else ''}"
        if store.projects.choice(source) is False and store.projects.choice(target) is None:
            advice = f"The second is not read until you run `observer enable {_name(store, target)}`."
            notice = f"{both} may be one repository: {cause}. {advice}"
        elif is_sure:
            notice = f"{both} are two projects here, but {cause}. {command}."
        elif source.enabled is not False and store.lessons.count(Filter(projects=[source.id])):
            advice = f"If they are two, `observer disable {source.id}` puts the first away."
            notice = f"{both} may be one repository: {cause}. {command}. {advice}"
        else:
            continue
        notices[frozenset((source.id, target.id))] = notice
    return list(notices.values())


def _name(store: Store, project: Project) -> str:
    """Its path, unless that names another project."""
    is_own = project.path.startswith("/") and store.projects.lookup(project.path) == project
    return shlex.quote(project.path) if is_own else project.id
