"""A curator's better or wider wording of one known lesson, or of several."""

from observer.core.model import Evidence, Kind, Lesson, Status
from observer.lessons import intake, reversals
from observer.lessons.ledger import Ledger
from observer.store.lessons import Filter
from observer.store.store import Store


def submit(
    ledger: Ledger, lesson: Lesson, evidence: list[Evidence], refined: Lesson | None, parts: list[Lesson]
) -> tuple[Lesson, intake.Result]:
    """Take in a lesson that may reword `refined` and cover `parts`. Call `absorb` with the result."""
    staying = [part for part in parts if not _can_be_merged(ledger.store, part)]
    if len(staying) > 1:
        lesson.kind = Kind.RULE if lesson.kind is Kind.CORRECTION else lesson.kind
        lesson.replaces = [part.id for part in staying]
    elif known := next(iter(staying), refined):
        return _refine(ledger, lesson, evidence, known)
    return intake.submit(ledger, lesson, evidence)


def _refine(
    ledger: Ledger, lesson: Lesson, evidence: list[Evidence], known: Lesson
) -> tuple[Lesson, intake.Result]:
    """Reword a waiting candidate. What the user has accepted or worded changes only if they accept this."""
    store = ledger.store
    # A project's wording must not replace a global lesson, and a workflow's versions go by its steps.
    if (
        not known.live
        or known.project_id != lesson.project_id
        or known.route
        or lesson.route
        or intake.with_same_text(store, lesson)
    ):
        return intake.submit(ledger, lesson, evidence, same_as=known)
    waiting = store.lessons.find(Filter(statuses=[Status.PENDING], projects=[known.project_id]))
    candidates = [known, *(one for one in waiting if one.refines == known.id)]
    if candidate := next((one for one in candidates if reversals.is_untouched(store, one)), None):
        _reword(ledger, candidate, lesson)
        intake.merge(ledger, candidate, lesson, evidence)
        result: tuple[Lesson, intake.Result] = candidate, "merged"
    else:
        lesson.replaces, lesson.refines = [known.id], known.id
        lesson.suggested_guard = None if known.guard else lesson.suggested_guard or known.suggested_guard
        lesson.keywords = _joined(lesson.keywords, known.keywords)
        lesson.why, lesson.fix = lesson.why or known.why, lesson.fix or known.fix
        result = intake.submit(ledger, lesson, [*store.lessons.evidence(known.id), *evidence])
    if original := store.lessons.get(result[0].refines):
        # Kept there too, in case the new wording is dismissed. That card is all the review it needs.
        intake.merge(ledger, original, lesson, evidence, ask_again=False)
    return result


def absorb(ledger: Ledger, lesson: Lesson, parts: list[Lesson]) -> None:
    """Merge the waiting candidates that this lesson covers into it, so that review shows one card."""
    store = ledger.store
    for part in (one for one in parts if lesson.live and one.id != lesson.id):
        is_merged = not lesson.missing and _can_be_merged(store, part)  # an unclear card hides no clear one
        if is_merged or part.id in lesson.replaces:
            intake.merge(ledger, lesson, part, store.lessons.evidence(part.id), ask_again=False)
        if is_merged:
            part.status, part.merged_into = Status.SUPERSEDED, lesson.id
            ledger.record(part, "merge", f"covered by {lesson.id}", undoable=False)


def _can_be_merged(store: Store, part: Lesson) -> bool:
    """A card that would replace another lesson, or contradicts one, holds a decision of its own."""
    linked = store.lessons.several([*part.replaces, *part.conflicts_with])
    return reversals.is_untouched(store, part) and not any(one.live for one in linked)


def _reword(ledger: Ledger, candidate: Lesson, better: Lesson) -> None:
    cause = f"text was: {candidate.text}"
    if candidate.missing and not better.missing:
        candidate.status = Status.PENDING
    # These say where the old words applied, and the new ones may reach further.
    for name in ("text", "english", "trigger", "when_paths", "when_commands", "missing"):
        setattr(candidate, name, getattr(better, name))
    for name in ("why", "wrong", "source", "written_in", "suggested_guard"):
        setattr(candidate, name, getattr(better, name) or getattr(candidate, name))
    candidate.keywords = _joined(better.keywords, candidate.keywords)
    ledger.record(candidate, "refine", cause, undoable=False)


def _joined(first: list[str], second: list[str]) -> list[str]:
    return list(dict.fromkeys([*first, *second]))[:12]
