"""Takes back what was learned from text that turned out not to be the user's word."""

from observer.core.model import Lesson, Status
from observer.lessons import confidence
from observer.lessons.ledger import Ledger, acting
from observer.store.store import Store

_LESSONS_PER_COMMIT = 50
_ONLY_ON = "it rested only on "


def withdraw_unfounded(store: Store) -> None:
    """Drop such quotes from every lesson. A waiting candidate that has no others is archived."""
    reasons = store.retractions.unfounded_lessons()
    ids = list(reasons)
    for start in range(0, len(ids), _LESSONS_PER_COMMIT):
        some = ids[start : start + _LESSONS_PER_COMMIT]
        with acting(store, "curator") as ledger:
            store.retractions.remove_unfounded_evidence(some)
            for lesson in store.lessons.several(some):
                _reconsider(ledger, lesson, reasons[lesson.id])


def bring_back(store: Store, reason: str) -> None:
    """Return to review the candidates that were archived for this reason."""
    with acting(store, "curator") as ledger:
        for lesson in store.lessons.several(store.retractions.withdrawn_lessons(_ONLY_ON + reason)):
            if lesson.status is Status.ARCHIVED:
                lesson.status = Status.PENDING
                confidence.restart(lesson, ledger.now, lesson.starting_confidence)
                ledger.record(
                    lesson, "restore", "0.2 took its words for a wrapper, only because they recurred"
                )


def _reconsider(ledger: Ledger, lesson: Lesson, reason: str) -> None:
    store = ledger.store
    store.lessons.add_evidence(lesson.id, [])  # counts its sessions anew
    taught = [item for item in store.lessons.evidence(lesson.id) if item.role == "user"]
    if lesson.attention == "repeated" and not any(item.at > (lesson.activated_at or 0) for item in taught):
        lesson.attention = ""
    if lesson.status in (Status.PENDING, Status.NEEDS_EVIDENCE) and not _is_vouched_for(store, lesson):
        repeats = max(0, len({item.session for item in taught}) - 1)
        earned = round(lesson.starting_confidence + confidence.STEP * repeats, 2)
        confidence.restart(lesson, lesson.idle_since, min(lesson.confidence, earned))
        if not taught:
            lesson.status = Status.ARCHIVED
            ledger.record(lesson, "withdraw", _ONLY_ON + reason)
            return
    ledger.record(lesson, "evidence", f"a quote was dropped: it was from {reason}")


def _is_vouched_for(store: Store, lesson: Lesson) -> bool:
    changes = store.history.of(lesson.id)
    return lesson.origin == "user" or any(
        change.actor == "user" and change.action not in ("defer", "move", "decay", "undo")
        for change in changes
    )
