"""Taking back the user's last action on a lesson, with all that it did to other lessons."""

from functools import partial

from observer.core import files
from observer.core.errors import ObserverError
from observer.lessons.render import own_files
from observer.lessons.step import Done, Step


def undo(step: Step) -> Done:
    store, lesson = step.ledger.store, step.lesson
    last = store.history.last_undoable(lesson.id)
    if last is None:
        raise ObserverError(
            f"There is nothing to undo for {lesson.id}. `observer show {lesson.id}` has its history."
        )
    batch, action = last
    for other_id, before in store.history.befores(batch).items():
        is_untouched = (store.history.last_undoable(other_id) or ("",))[0] == batch
        store.history.mark_undone(batch, other_id)
        if not is_untouched or not (current := store.lessons.get(other_id)):
            continue
        if before.lesson is None:
            store.lessons.remove(other_id)
            continue
        earlier = before.lesson
        earlier.version, earlier.project_id = current.version, current.project_id
        earlier.conflicts_with = list(dict.fromkeys(earlier.conflicts_with + current.conflicts_with))
        step.ledger.record(earlier, "undo", f"took back {action}", undoable=False)
        lesson = earlier if other_id == lesson.id else lesson
        if before.instinct is not None:
            store.after_publishing.append(
                partial(files.replace, own_files.instinct_path(store, earlier), before.instinct)
            )
    return Done(lesson, action + ("" if store.lessons.get(lesson.id) else ", so this candidate is gone"))
