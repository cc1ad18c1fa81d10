"""Taking back the user's last action on a lesson, with all that it did to other lessons."""

from collections.abc import Iterator
from functools import partial

from msgspec.structs import replace

from observer.core import files
from observer.core.errors import ObserverError
from observer.core.model import Status
from observer.lessons import stamps
from observer.lessons.render import own_files
from observer.lessons.step import Done, Step
from observer.store.store import Store


def in_order(store: Store, lesson_ids: list[str]) -> Iterator[str]:
    """Each lesson for as long as its last decision has an action left to undo, newest action first."""
    last = {one: store.history.last_undoable(one) for one in lesson_ids}
    yield from (one for one, line in last.items() if line is None)  # `undo` refuses these
    lots = {one: line.lot for one, line in last.items() if line}

    def left(lesson_id: str) -> int:
        line = store.history.last_undoable(lesson_id)
        return line.line if line and line.lot == lots[lesson_id] else 0

    while waiting := sorted(filter(left, lots), key=left, reverse=True):
        yield from filter(left, waiting)


def undo(step: Step) -> Done:
    store, lesson = step.ledger.store, step.lesson
    last = store.history.last_undoable(lesson.id)
    if last is None:
        raise ObserverError(
            f"There is nothing to undo for {lesson.id}. `observer show {lesson.id}` has its history."
        )
    batch, action = last.batch, last.action
    for other_id, before in store.history.befores(batch).items():
        is_untouched = (latest := store.history.last_undoable(other_id)) and latest.batch == batch
        store.history.mark_undone(batch, other_id)
        if before.added_evidence:
            store.lessons.withdraw_evidence(other_id, set(before.added_evidence))
        if not is_untouched or not (current := store.lessons.get(other_id)):
            continue
        if before.lesson is None and _may_be_deleted(store, other_id):
            store.lessons.remove(other_id)
            continue
        earlier = before.lesson or replace(current, status=Status.ARCHIVED)
        earlier.version, earlier.project_id = current.version, current.project_id
        earlier.conflicts_with = list(dict.fromkeys(earlier.conflicts_with + current.conflicts_with))
        step.ledger.record(earlier, "undo", f"took back {action}", undoable=False)
        lesson = earlier if other_id == lesson.id else lesson
        if before.instinct is not None:
            store.after_publishing.append(
                partial(files.replace, own_files.instinct_path(store, earlier), before.instinct)
            )
    return Done(lesson, action + ("" if store.lessons.get(lesson.id) else ", so this candidate is gone"))


def _may_be_deleted(store: Store, lesson_id: str) -> bool:
    """Another machine would send it back, and `forget` reaches through it to a new wording of it."""
    return not (stamps.is_shared(store, lesson_id) or store.lessons.is_replaced_by_any(lesson_id))
