"""When the user changed their mind, only the later view stays in review, whichever was read first."""

from observer.core.model import Evidence, Lesson, Status
from observer.core.times import local_date
from observer.lessons.ledger import Ledger
from observer.lessons.render import own_files
from observer.store.lessons import Filter
from observer.store.store import Store


def last_taught(evidence: list[Evidence]) -> float:
    """When a session last showed it. 0 for a lesson that was added by hand or imported."""
    typed = [item.at for item in evidence if item.role == "user"]
    return max(typed or [item.at for item in evidence if item.role == "tool"], default=0)


def is_untouched(store: Store, lesson: Lesson) -> bool:
    """A waiting candidate that is still as a curator worded it, so that a curator may change it."""
    return (
        lesson.status in (Status.PENDING, Status.NEEDS_EVIDENCE)
        and lesson.origin == "curated"
        and lesson.activated_at is None
        and not is_edited(store, lesson)
    )


def is_edited(store: Store, lesson: Lesson) -> bool:
    changes = store.history.of(lesson.id)
    return (
        bool(lesson.document or lesson.draft_taken)
        or any(one.action in ("edit", "evolve", "promote") and one.actor == "user" for one in changes)
        or own_files.edited_draft(store, lesson) is not None
    )


def settle(ledger: Ledger, lesson: Lesson, rival: Lesson) -> None:
    """Of two opposites, retire the earlier if that is for a curator to do. Otherwise the user decides."""
    store = ledger.store
    (earlier_at, earlier), (later_at, later) = sorted(
        ((last_taught(store.lessons.evidence(one.id)), one) for one in (lesson, rival)),
        key=lambda pair: pair[0],
    )
    # A project's exception to a global lesson is no change of mind.
    if 0 < earlier_at < later_at and lesson.project_id == rival.project_id and is_untouched(store, earlier):
        _retire(ledger, earlier, later, later_at)
        return
    for one, other in ((rival, lesson), (lesson, rival)):
        if other.id not in one.conflicts_with:
            one.conflicts_with.append(other.id)
            ledger.record(one, "conflict", f"contradicted by {other.id}", undoable=False)


def _retire(ledger: Ledger, earlier: Lesson, later: Lesson, at: float) -> None:
    # The link stays on the retired side only: restoring it brings the conflict back.
    earlier.status, earlier.conflicts_with = Status.SUPERSEDED, [later.id]
    cause = f"you said otherwise later, on {local_date(at)}: see {later.id}"
    ledger.record(earlier, "supersede", cause, undoable=False)
    later.conflicts_with = [one for one in later.conflicts_with if one != earlier.id]
    ledger.record(later, "reversal", f"takes the place of the earlier {earlier.id}", undoable=False)


def successor(store: Store, lesson: Lesson) -> tuple[Lesson, bool] | None:
    """The live lesson that took a superseded one's place, and whether it took it by contradicting it."""
    others = store.lessons.find(Filter(projects=[lesson.project_id]), "newest")
    seen, contradicts = {lesson.id}, False
    while lesson.status is Status.SUPERSEDED:
        linked = [
            one
            for one in others
            if one.id not in seen
            and (lesson.id in one.replaces or one.id in (*lesson.conflicts_with, lesson.merged_into))
        ]
        if not linked:
            return None
        following = min(linked, key=lambda one: not one.live)
        contradicts |= following.id in lesson.conflicts_with
        seen.add((lesson := following).id)
    return (lesson, contradicts) if lesson.live else None
