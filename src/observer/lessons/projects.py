"""Changes to projects, which their lessons and the hook must follow."""

import os

from observer.core.errors import ObserverError
from observer.core.model import Lesson, Project, Status
from observer.core.project import Place, locate, origin_keys, worktrees
from observer.lessons import succession
from observer.lessons.changes import Ledger, one_decision, transaction
from observer.store.lessons import Filter, wording_key
from observer.store.store import Store


def set_enabled(store: Store, place: Place | Project | None, enabled: bool) -> list[Project]:
    """Enable or disable one project, or all if `place` is None. Return the affected projects."""
    with transaction(store):
        if place is None:
            store.projects.set_all_enabled(enabled)
            changed = store.projects.all()
        else:
            changed = [project := store.projects.ensure(place) if isinstance(place, Place) else place]
            store.projects.set_enabled(project.id, enabled)
            if isinstance(place, Place) and place.in_git and project.path == place.root:
                store.projects.remember_folders(project.id, worktrees(place.git_dir))
            project.enabled = enabled
        if enabled:  # their skills and block lines were held back while it was disabled
            active = Filter(statuses=[Status.ACTIVATED], projects=[project.id for project in changed])
            for lesson in store.lessons.find(active):
                store.lessons.save(lesson)
        return changed


def merge(store: Store, source: Project, target: Project) -> None:
    if source.id == target.id:
        raise ObserverError(f"{source.path} is part of that project already. Name two different projects.")
    with transaction(store) as ledger:
        store.projects.merge(source, target)
        _move(ledger, store.lessons.find(Filter(projects=[source.id])), target)


def _move(ledger: Ledger, lessons: list[Lesson], target: Project) -> None:
    for lesson in lessons:
        lesson.project_id = target.id
        ledger.record(lesson, "move", f"its project was merged into {target.path}", undoable=False)
    for lesson in lessons:
        _merge_duplicates(Ledger(ledger.store, "curator"), lesson)
    if any(lesson.active for lesson in lessons):
        succession.join_twins(ledger.store)


def _merge_duplicates(ledger: Ledger, moved: Lesson) -> None:
    """Both projects may have been taught the same. A waiting candidate joins the lesson with its text."""
    wording = wording_key(moved.text)
    same = [
        lesson
        for lesson in ledger.store.lessons.worded(moved.text)
        if lesson.project_id == moved.project_id and lesson.live and wording_key(lesson.text) == wording
    ]
    waiting = (Status.PENDING, Status.NEEDS_EVIDENCE)
    same.sort(key=lambda lesson: (lesson.status in waiting, not lesson.active))
    for lesson in same[1:]:
        if lesson.status in waiting and lesson.kind is same[0].kind and lesson.fix == same[0].fix:
            succession.merge(ledger, lesson, same[0])


def join_removed_folders(store: Store) -> None:
    """Merge each placeholder project into the project that its folder or sessions were found to fit."""

    def join(placeholder: Project) -> None:
        if owner := store.projects.owner_of(placeholder):
            merge(store, placeholder, owner)

    if joining := list(filter(store.projects.owner_of, store.projects.placeholders())):
        with one_decision(store):
            store.database.in_turns(joining, join)
    for placeholder in store.projects.placeholders():
        if store.removed_folders.placed_at(placeholder.path):
            _follow_sessions(store, placeholder)


def _follow_sessions(store: Store, placeholder: Project) -> None:
    """Sessions leave a shared folder one by one. A lesson follows once all of its own are in one project."""
    own = Filter(projects=[placeholder.id])
    for lesson in store.lessons.find(own):
        sessions = (store.sessions.get(quote.session) for quote in store.lessons.evidence(lesson.id))
        owners = {session.project_id for session in sessions if session}
        if len(owners) == 1 and placeholder.id not in owners and (owner := store.projects.get(*owners)):
            with transaction(store) as ledger:
                _move(ledger, store.lessons.several([lesson.id]), owner)
    with store.transaction():
        if not (store.sessions.of_project(placeholder.id) or store.lessons.count(own)):
            store.projects.remove(placeholder)


# Repairs of what formats 1 and 2 stored, for upgrade.py.
def identify_stored(store: Store) -> None:
    """Give the projects of an earlier format the keys by which a repository is known now."""
    for project in store.projects.all():
        for origin in store.projects.origins(project.id):
            store.projects.add_origin_keys(project, origin_keys(origin))
    own = [
        (project, place)
        for project in store.projects.all()
        for place in map(locate, filter(os.path.isdir, [project.path, *store.projects.paths(project.id)]))
        if place.in_git and store.projects.find(place) == project
    ]
    for project, place in own:
        store.projects.ensure(place)
        place.jj_folders = []
        if whole := store.projects.find(place):
            store.projects.relate(project, whole, "it is a jj workspace of it", is_sure=True)


def join_bare_worktrees(store: Store) -> None:
    """Each worktree of a bare repository with no origin was once a project. If one is disabled, all are."""
    first: dict[str, Project] = {}
    # Listed first: once one of them is known by its repository, all would be found as that one.
    worktrees = [
        (project, place)
        for project in store.projects.all()
        if (place := locate(project.path)).root == project.path
        and place.bare_keys()
        and store.projects.find(place) == project
    ]
    with transaction(store):
        for project, place in worktrees:
            target = first.setdefault(place.git_dir, project)
            if store.projects.choice(project) is False:
                store.projects.set_enabled(target.id, False)
            if target is not project:
                merge(store, project, target)
            store.projects.ensure(place)
