"""Changes to projects, which their lessons and the hook must follow."""

from observer.core.errors import ObserverError
from observer.core.model import Project
from observer.core.project import Place, listed_worktrees, locate
from observer.lessons.ledger import acting
from observer.store.lessons import Filter
from observer.store.store import Store


def set_enabled(store: Store, place: Place | None, enabled: bool) -> list[Project]:
    """Enable or disable one project, or all if `place` is None. Return the affected projects."""
    with acting(store):
        if place is None:
            store.projects.set_all_enabled(enabled)
            return store.projects.all()
        project = store.projects.ensure(place)
        store.projects.set_enabled(project.id, enabled)
        if place.in_git and project.path == place.root:
            store.projects.remember_folders(project.id, listed_worktrees(place.git_dir))
        project.enabled = enabled
        return [project]


def merge(store: Store, source: Project, target: Project) -> None:
    if source.id == target.id:
        raise ObserverError(f"{source.path} is part of that project already. Name two different projects.")
    with acting(store) as ledger:
        store.projects.merge(source, target)
        for lesson in store.lessons.find(Filter(projects=[source.id])):
            lesson.project_id = target.id
            ledger.record(lesson, "move", f"its project was merged into {target.path}", undoable=False)


def join_vanished_folders(store: Store) -> None:
    for stray in store.projects.strays():
        if home := store.projects.home_of(stray):
            merge(store, stray, home)


def join_bare_worktrees(store: Store) -> None:
    """Each worktree of a bare repository with no origin was once a project. If one is disabled, all are."""
    first: dict[str, Project] = {}
    for project in store.projects.all():
        place = locate(project.path)
        if place.root == project.path and place.bare_keys() and store.projects.find(place) == project:
            target = first.setdefault(place.git_dir, project)
            with store.transaction():
                if store.projects.choice(project) is False:
                    store.projects.set_enabled(target.id, False)
                if target is not project:
                    merge(store, project, target)
                store.projects.ensure(place)
