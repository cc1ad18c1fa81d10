"""Changes to projects, which their lessons and the hook must follow."""

from observer.core.errors import ObserverError
from observer.core.model import Lesson, Project, Status
from observer.core.project import Place, listed_worktrees, locate
from observer.lessons import merging
from observer.lessons.ledger import Ledger, acting, one_decision
from observer.lessons.step import Options, Step
from observer.store.lessons import Filter, wording_key
from observer.store.store import Store


def set_enabled(store: Store, place: Place | None, enabled: bool) -> list[Project]:
    """Enable or disable one project, or all if `place` is None. Return the affected projects."""
    with acting(store):
        if place is None:
            store.projects.set_all_enabled(enabled)
            changed = store.projects.all()
        else:
            changed = [project := store.projects.ensure(place)]
            store.projects.set_enabled(project.id, enabled)
            if place.in_git and project.path == place.root:
                store.projects.remember_folders(project.id, listed_worktrees(place.git_dir))
            project.enabled = enabled
        if enabled:  # their skills and block lines were held back while it was disabled
            active = Filter(statuses=[Status.ACTIVATED], projects=[one.id for one in changed])
            for lesson in store.lessons.find(active):
                store.lessons.save(lesson)
        return changed


def merge(store: Store, source: Project, target: Project) -> None:
    if source.id == target.id:
        raise ObserverError(f"{source.path} is part of that project already. Name two different projects.")
    with acting(store) as ledger:
        store.projects.merge(source, target)
        moved = store.lessons.find(Filter(projects=[source.id]))
        for lesson in moved:
            lesson.project_id = target.id
            ledger.record(lesson, "move", f"its project was merged into {target.path}", undoable=False)
        for lesson in moved:
            _merge_twins(Ledger(store, "curator"), lesson)


def _merge_twins(ledger: Ledger, moved: Lesson) -> None:
    """Both projects may have been taught the same. A waiting candidate joins the lesson with its text."""
    wording = wording_key(moved.text)
    twins = [
        one
        for one in ledger.store.lessons.worded(moved.text)
        if one.project_id == moved.project_id and one.live and wording_key(one.text) == wording
    ]
    waiting = (Status.PENDING, Status.NEEDS_EVIDENCE)
    twins.sort(key=lambda one: (one.status in waiting, not one.active))
    for one in twins[1:]:
        if one.status in waiting and one.kind is twins[0].kind and one.fix == twins[0].fix:
            merging.merge(Step(ledger, one, Options(into=twins[0].id), "merge", Status.SUPERSEDED))


def join_vanished_folders(store: Store) -> None:
    def join(stray: Project) -> None:
        if home := store.projects.home_of(stray):
            merge(store, stray, home)

    if joining := list(filter(store.projects.home_of, store.projects.strays())):
        with one_decision(store):
            store.database.in_turns(joining, join)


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
