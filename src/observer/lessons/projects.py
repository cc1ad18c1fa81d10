"""Enabling, disabling and merging projects, and updating their lessons to match."""

from observer.core.errors import ObserverError
from observer.core.model import Lesson, Project, Status
from observer.core.project import Place, worktrees
from observer.lessons import succession
from observer.lessons.changes import Ledger, one_decision, transaction
from observer.store.lessons import Filter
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
        if enabled:  # their skills and block lines were not written while it was disabled
            active = Filter(statuses=[Status.ACTIVATED], projects=[project.id for project in changed])
            for lesson in store.lessons.find(active):
                store.lessons.save(lesson)
        return changed


def merge(store: Store, source: Project, target: Project) -> None:
    if source.id == target.id:
        raise ObserverError(f"{source.path} is part of that project already. Name two different projects.")
    with transaction(store):
        _merge(store, source, target)
        succession.merge_active_duplicates(store)


def _merge(store: Store, source: Project, target: Project) -> None:
    store.projects.merge(source, target)
    _move(store, store.lessons.find(Filter(projects=[source.id])), target)


def _move(store: Store, lessons: list[Lesson], target: Project) -> None:
    ledger = Ledger(store, "user")
    for lesson in lessons:
        lesson.project_id = target.id
        ledger.record(lesson, "move", f"its project was merged into {target.path}", undoable=False)
    for lesson in lessons:
        _merge_duplicates(Ledger(store, "curator"), lesson)


def _merge_duplicates(ledger: Ledger, moved: Lesson) -> None:
    """Both projects may have the same lesson. Merge each waiting duplicate into the one that stays."""
    current = [lesson for lesson in ledger.store.lessons.several([moved.id]) if lesson.live]
    same = succession.duplicates(ledger.store, moved) + current
    waiting = (Status.PENDING, Status.NEEDS_EVIDENCE)
    same.sort(key=lambda lesson: (lesson.status in waiting, not lesson.active))
    for lesson in same[1:]:
        if lesson.status in waiting and lesson.kind is same[0].kind and lesson.fix == same[0].fix:
            succession.merge(ledger, lesson, same[0])


def join_removed_folders(store: Store) -> None:
    """Merge each placeholder project into the project that its folder was found to belong to.

    Sessions leave a shared folder one by one. A lesson follows once all of its sessions are in one project.
    """

    def join(placeholder: Project) -> None:
        if owner := store.projects.owner_of(placeholder):
            _merge(store, placeholder, owner)

    def follow(lesson: Lesson) -> None:
        if owner := _new_owner(store, lesson):
            _move(store, store.lessons.several([lesson.id]), owner)

    def remove_if_empty(id: str) -> None:
        if not (store.sessions.of_project(id) or store.lessons.count(Filter(projects=[id]))):
            store.projects.remove(id)

    joining, shared = [], []
    for placeholder in store.projects.placeholders():
        if store.projects.owner_of(placeholder):
            joining.append(placeholder)
        elif store.removed_folders.placed_at(placeholder.path):
            shared.append(placeholder.id)
    leaving = [lesson for lesson in store.lessons.find(Filter(projects=shared)) if _new_owner(store, lesson)]
    if joining or leaving:
        with one_decision(store):
            store.database.in_turns(joining, join)
            store.database.in_turns(leaving, follow)
            with store.transaction():
                succession.merge_active_duplicates(store)
    store.database.in_turns(shared, remove_if_empty)


def _new_owner(store: Store, lesson: Lesson) -> Project | None:
    sessions = (store.sessions.get(quote.session) for quote in store.lessons.evidence(lesson.id))
    owners = {session.project_id for session in sessions if session}
    return store.projects.get(*owners) if len(owners) == 1 and lesson.project_id not in owners else None
