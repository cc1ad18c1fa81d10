"""How a lesson enters the queue, or adds its evidence to one that is known."""

from collections.abc import Sequence
from difflib import SequenceMatcher
from typing import Literal

from observer.core import words
from observer.core.model import LIVE, Evidence, Fix, Kind, Lesson, Route, Status
from observer.core.text import counted
from observer.lessons import answers, confidence, editing, reversals
from observer.lessons.ledger import Ledger, acting
from observer.lessons.render import documents
from observer.store.lessons import Filter, wording_key
from observer.store.store import Store

# outdated: the user said otherwise later. reworded: these are the old words of a lesson that they edited.
Result = Literal["queued", "merged", "known", "forgotten", "outdated", "reworded"]
_RETURNING = (Status.ARCHIVED, Status.DEACTIVATED, Status.SUPERSEDED)
NEAR_IDENTICAL_ROUTE = 0.75


def with_same_text(store: Store, lesson: Lesson) -> Lesson | None:
    """The known lesson with equal text: in this project, or else a global one."""
    found = [one for one in store.lessons.worded(lesson.text) if one.project_id in (lesson.project_id, None)]
    # One that has these words now goes before one that had them until it was edited.
    wording = words.normal(lesson.text)
    return min(
        found,
        key=lambda one: (words.normal(one.text) != wording, one.project_id is None, not one.live),
        default=None,
    )


def _kept(store: Store, lesson: Lesson) -> Lesson:
    """The lesson that stayed, if this one was merged into another."""
    seen = {lesson.id}
    while (
        not lesson.live and lesson.merged_into not in seen and (into := store.lessons.get(lesson.merged_into))
    ):
        seen.add((lesson := into).id)
    return lesson


def _may_differ(store: Store, known: Lesson, text: str) -> bool:
    """Whether the user edited it from this text into words that could as well say the opposite."""
    was_extended = f"{words.normal(known.text)} ".startswith(f"{words.normal(text)} ")
    return not was_extended and reversals.is_edited(store, known)


def submit(
    ledger: Ledger,
    lesson: Lesson,
    evidence: list[Evidence],
    *,
    same_as: Lesson | None = None,
    rival: Lesson | None = None,
) -> tuple[Lesson, Result]:
    store = ledger.store
    # Forgetting removes the quoted messages too, so one that is quoted here is new.
    is_taught = lesson.origin == "user" or any(item.role == "user" for item in evidence)
    if not is_taught and store.events.tombstoned([wording_key(lesson.text)]):
        return lesson, "forgotten"
    known = with_same_text(store, lesson)
    if known and _may_differ(store, known, lesson.text):
        if not (same_as or rival or lesson.origin == "user"):
            return known, "reworded"
        known = None
    known = known or same_as
    known = known and _kept(store, known)
    if earlier := _earlier_route(store, lesson, known):
        assert lesson.route
        lesson.replaces, lesson.route.name, known = [earlier.id], documents.skill_name(earlier), None
    if known:
        return _teach_again(ledger, known, lesson, evidence, rival)
    if lesson.kind is Kind.WORKFLOW and not lesson.document:
        lesson.missing = documents.missing_from(lesson.route)
    if lesson.missing and lesson.status is Status.PENDING:
        lesson.status = Status.NEEDS_EVIDENCE
    sessions = len({item.session for item in evidence if item.session})
    if sessions > 1:
        confidence.reinforce(lesson, ledger.now, sessions - 1)
    causes = {
        "user": "added by you",
        "imported": f"imported from {lesson.source}",
        "agent": "proposed by an agent",
    }
    ledger.record(
        lesson, "queue", causes.get(lesson.origin, f"seen in {counted(sessions, 'session')}"), undoable=False
    )
    store.lessons.add_evidence(lesson.id, evidence)
    store.sessions.remeasure(item.session for item in evidence)
    if rival and (rival := _kept(store, rival)).live:
        reversals.settle(ledger, lesson, rival)
    return lesson, "queued" if lesson.live else "outdated"


def _teach_again(
    ledger: Ledger, known: Lesson, proposed: Lesson, evidence: list[Evidence], rival: Lesson | None
) -> tuple[Lesson, Result]:
    store = ledger.store
    if known.status is Status.SUPERSEDED and proposed.origin == "curated":
        following, contradicts = reversals.successor(store, known) or (None, False)
        if following and not contradicts:
            known = following
        elif following:
            rival = following
            if reversals.last_taught(evidence) < reversals.last_taught(store.lessons.evidence(rival.id)):
                store.lessons.add_evidence(known.id, evidence)
                return known, "outdated"
    result = merge(ledger, known, proposed, evidence)
    if result == "merged" and known.live:
        # A new teaching may have made it the later of two opposites.
        rivals = store.lessons.several([*known.conflicts_with, *([rival.id] if rival else [])])
        for other in (one for one in rivals if one.live and one.id != known.id and known.live):
            reversals.settle(ledger, known, other)
    return known, "outdated" if result == "merged" and known.status is Status.SUPERSEDED else result


def add(
    store: Store,
    project_id: str | None,
    text: str,
    kind: Kind = Kind.RULE,
    *,
    sources: Sequence[str] = (),
    fields: dict[str, str] | None = None,
    fix: Fix | None = None,
    route: Route | None = None,
) -> tuple[Lesson, Result]:
    """A lesson in the user's own words. It waits in review like any other."""
    with acting(store) as ledger:
        lesson = ledger.new(project_id, kind, text, "user", fix=fix, route=route)
        lesson.source = documents.clean(", ".join(sources))
        editing.set_fields(lesson, fields or {})
        if kind is Kind.ANSWER:
            lesson.files = answers.fingerprint(store, project_id, list(sources))
            lesson.source = ", ".join(lesson.files)
        return submit(ledger, lesson, [])


def merge(
    ledger: Ledger, known: Lesson, proposed: Lesson, evidence: list[Evidence], *, ask_again: bool = True
) -> Result:
    """Add what is new of the evidence. With `ask_again`, that may bring the lesson back into review."""
    store = ledger.store
    if known.status in (Status.DISMISSED, Status.QUARANTINED):
        return "known"
    earlier = store.lessons.evidence(known.id)
    seen = set(map(_occasion, earlier))
    fresh = [item for item in evidence if _occasion(item) not in seen]
    if not fresh and not (proposed.origin == "user" and known.status in _RETURNING):
        return "known"
    sessions = len({item.session for item in fresh if item.session} - {item.session for item in earlier})
    old = confidence.as_of(known, ledger.now)
    cause = f"taught again in {counted(sessions, 'new session')}" if sessions else "taught again"
    # An agent's say-so is kept as evidence, but only the user's teaching moves a lesson.
    if proposed.origin != "agent":
        if known.status in _RETURNING:
            confidence.restart(known, ledger.now, max(old, known.starting_confidence))
        confidence.reinforce(known, ledger.now, sessions)
        cause += _bring_back(known, proposed, fresh, sessions) if ask_again else ""
    if not known.active:  # an active lesson changes only by the user's hand
        known.keywords = known.keywords or proposed.keywords
        known.english = known.english or proposed.english
        known.written_in = known.written_in or proposed.written_in
    if not known.guard:  # only a suggestion, which the agent never gets
        known.suggested_guard = known.suggested_guard or proposed.suggested_guard
    ledger.record(known, "evidence", f"{old:.2f} → {known.confidence:.2f}: {cause}", undoable=False)
    store.lessons.add_evidence(known.id, fresh)
    store.sessions.remeasure(item.session for item in fresh)
    return "merged"


def _occasion(item: Evidence) -> object:
    """Two quotes from one message are one teaching."""
    return (item.event_key, item.session) if item.event_key else item.quote


def _bring_back(known: Lesson, proposed: Lesson, fresh: list[Evidence], sessions: int) -> str:
    if known.active:
        is_repeated = any(item.role == "user" and item.at > (known.activated_at or 0) for item in fresh)
        if is_repeated and known.kind is not Kind.ANSWER:
            known.attention = "repeated"
            return " although it is active, so it is back in review"
        return ""
    completed = False
    if known.route and proposed.route and known.missing:
        for part in ("check", "avoids", "dead_end"):
            setattr(known.route, part, getattr(known.route, part) or getattr(proposed.route, part))
        known.missing = documents.missing_from(known.route)
        if known.missing:
            return ""
        completed = True
    if known.status in _RETURNING or (known.status is Status.NEEDS_EVIDENCE and (sessions or completed)):
        known.status = Status.PENDING
        return ", so it is back in review"
    return ""


def _earlier_route(store: Store, lesson: Lesson, known: Lesson | None) -> Lesson | None:
    """The workflow that this one is a newer version of. Accepting the new one then updates that skill."""
    if not lesson.route or not lesson.route.steps or (known and not known.active):
        return None
    steps = lesson.route.steps
    others = store.lessons.find(Filter(statuses=LIVE, kinds=[Kind.WORKFLOW], projects=[lesson.project_id]))
    if known and any(other.route and other.route.steps == steps for other in others):
        return None
    for other in [known] if known else others:
        if other.route:
            likeness = SequenceMatcher(None, " ".join(other.route.steps).split(), " ".join(steps).split())
            if other is known or likeness.ratio() >= NEAR_IDENTICAL_ROUTE:
                return other
    return None
