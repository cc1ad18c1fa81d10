"""Merging two lessons that the user says are one."""

from observer.core.errors import ObserverError, UsageError
from observer.core.model import Kind, Lesson
from observer.core.text import counted
from observer.lessons import confidence
from observer.lessons.step import Done, Step
from observer.store.lessons import evidence_key


def why_not(lesson: Lesson, target: Lesson) -> str:
    """Why the lesson cannot be merged into the target, with the remedy; or nothing."""
    if target.id == lesson.id:
        return "they are the same lesson. Name two different ones."
    if not target.live:
        return f"that one is {target.status.label}. `observer restore {target.id}` brings it back."
    if target.project_id not in (lesson.project_id, None):
        return "that one is for another project. Choose a lesson of the same project, or a global one."
    if lesson.active and not target.active:
        return f"the agent would get neither. Accept {target.id} first, or merge the other way round."
    return ""


def merge(step: Step) -> Done:
    """Retire the lesson, and count its evidence as a repeat of the one that stays."""
    ledger, store, lesson = step.ledger, step.ledger.store, step.lesson
    if not step.options.into:
        raise UsageError("Say which lesson it is the same as.")
    target = store.lessons.named(step.options.into)
    if reason := why_not(lesson, target):
        raise ObserverError(f"Cannot merge {lesson.id} into {target.id}: {reason}")

    earlier = store.lessons.evidence(target.id)
    known = set(map(evidence_key, earlier))
    fresh = [item for item in store.lessons.evidence(lesson.id) if evidence_key(item) not in known]
    sessions = {item.session for item in fresh if item.session} - {item.session for item in earlier}
    old = confidence.as_of(target, ledger.now)
    confidence.reinforce(target, ledger.now, max(1, len(sessions)))
    taught_at = max((item.at for item in fresh if item.role == "user"), default=0)
    if target.active and target.kind is not Kind.ANSWER and taught_at > (target.activated_at or 0):
        target.attention = "repeated"
    target.conflicts_with = [rival for rival in target.conflicts_with if rival != lesson.id]
    target.pinned |= lesson.pinned
    note = _keep_guard(lesson, target)
    cause = f"{lesson.id} was merged into it"
    if sessions:
        cause += f", with {counted(len(sessions), 'new session')}"
    ledger.record(target, step.name, f"{old:.2f} → {target.confidence:.2f}: {cause}", evidence=fresh)

    lesson.merged_into = target.id
    step.finish(f"the same as {target.id}")
    return Done(lesson, f"{target.id}: {target.text}", note)


def _keep_guard(lesson: Lesson, target: Lesson) -> str:
    """Move an active lesson's guard to the target. Return a note if the target has another."""
    target.suggested_guard = target.suggested_guard or lesson.suggested_guard
    if not lesson.active or not lesson.guard:
        return ""
    target.guard = target.guard or lesson.guard
    return "" if target.guard == lesson.guard else f"Only its own guard applies, not that of {lesson.id}."
