"""How a lesson enters the queue, or adds its evidence to one that is known."""

from collections.abc import Sequence
from difflib import SequenceMatcher
from typing import Literal

from observer.core import words
from observer.core.model import (
    LIVE,
    TAUGHT_KINDS,
    Doubt,
    Evidence,
    Fix,
    Kind,
    Lesson,
    Status,
    Workflow,
    sessions_of,
)
from observer.core.text import counted
from observer.core.times import local_date
from observer.lessons import confidence, grounding, lifecycle, succession
from observer.lessons.changes import Ledger, transaction, update_each
from observer.lessons.render import documents, drafts
from observer.store.lessons import Filter, wording_key
from observer.store.store import Store

# outdated: the user said otherwise later. reworded: these are the old words of a lesson that they edited.
Result = Literal["queued", "merged", "known", "forgotten", "outdated", "reworded"]
Submitted = tuple[Lesson, Result]
_RETURNING = (Status.ARCHIVED, Status.DEACTIVATED, Status.SUPERSEDED)
_SAME_ROUTE = 0.75  # from this similarity of their steps, two workflows are versions of one
_MOST_ROUTES_COMPARED = 200
_MOST_KEYWORDS = 12
ONLY_ON = "it rested only on "


def with_same_text(store: Store, lesson: Lesson) -> Lesson | None:
    """Return the known lesson with equal text: in this project, or else a global one."""
    scopes = (lesson.project_id, None)
    found = [known for known in store.lessons.worded(lesson.text) if known.project_id in scopes]
    # Prefer one that has this text now to one that had it before an edit.
    wording = words.normal(lesson.text)
    return min(
        found,
        key=lambda known: (words.normal(known.text) != wording, known.project_id is None, not known.live),
        default=None,
    )


def submit(
    ledger: Ledger,
    lesson: Lesson,
    evidence: list[Evidence],
    *,
    same_as: Lesson | None = None,
    rival: Lesson | None = None,
) -> Submitted:
    """Queue a new lesson, or add its evidence to the known lesson that says the same."""
    store = ledger.store
    # Forgetting removes the quoted messages too, so one that is quoted here is new.
    is_taught = lesson.origin == "user" or any(item.role == "user" for item in evidence)
    if not is_taught and store.events.tombstoned([wording_key(lesson.text)]):
        return lesson, "forgotten"
    known = with_same_text(store, lesson)
    # The user's edit of these words may say the opposite, unless it only added to them.
    is_extended = known and f"{words.normal(known.text)} ".startswith(f"{words.normal(lesson.text)} ")
    if known and not is_extended and _is_edited(store, known):
        if not (same_as or rival or lesson.origin == "user"):
            return known, "reworded"
        known = None
    known = known or same_as
    known = known and succession.kept(store, known)
    if known and not known.live:  # the user turned down a wording, not the lesson
        known = active_original(store, known) or known
    if earlier := _earlier_route(store, lesson, known):
        assert lesson.route
        lesson.replaces, lesson.route.name, known = [earlier.id], documents.skill_name(earlier), None
    if known:
        return _submit_repeat(ledger, known, lesson, evidence, rival)
    _queue(ledger, lesson, evidence)
    if rival and (rival := succession.kept(store, rival)).live:
        _resolve_conflict(ledger, lesson, rival)
    return lesson, "queued" if lesson.live else "outdated"


def _queue(ledger: Ledger, lesson: Lesson, evidence: list[Evidence]) -> None:
    if lesson.kind is Kind.WORKFLOW and not lesson.document:
        lesson.missing = documents.missing_from(lesson.route)
    if lesson.missing and lesson.status is Status.PENDING:
        lesson.status = Status.NEEDS_EVIDENCE
    sessions = len(sessions_of(evidence))
    if sessions > 1:
        confidence.reinforce(lesson, ledger.now, sessions - 1)
    causes = {
        "user": "added by you",
        "imported": f"imported from {lesson.source}",
        "agent": "proposed by an agent",
    }
    cause = causes.get(lesson.origin, f"seen in {counted(sessions, 'session')}")
    ledger.record(lesson, "queue", cause, undoable=False, evidence=evidence)


def _submit_repeat(
    ledger: Ledger, known: Lesson, proposed: Lesson, evidence: list[Evidence], rival: Lesson | None
) -> Submitted:
    store = ledger.store
    if known.status is Status.SUPERSEDED and proposed.origin == "curated":
        successor, contradicts = _successor(store, known)
        if successor.live and not contradicts:
            known = successor
        elif successor.live:
            rival = successor
            if last_taught(evidence) < last_taught(store.lessons.evidence(rival.id)):
                store.lessons.add_evidence(known.id, evidence)
                return known, "outdated"
    result = _count_repeat(ledger, known, proposed, evidence)
    _count_on_original(ledger, known, proposed, evidence)
    if result == "merged" and known.live:
        # The repeat may have made it the later of two conflicting lessons.
        for other in store.lessons.several([*known.conflicts_with, *([rival.id] if rival else [])]):
            if other.live and known.live and other.id != known.id:
                _resolve_conflict(ledger, known, other)
        if known.active and known.conflicts_with:
            succession.mark_clashes(store, [known.id])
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
    route: Workflow | None = None,
) -> Submitted:
    """Queue a lesson in the user's own words."""
    with transaction(store) as ledger:
        lesson = ledger.new(project_id, kind, text, "user", fix=fix, route=route)
        lesson.source = documents.clean(", ".join(sources))
        lifecycle.set_fields(lesson, fields or {})
        if kind is Kind.ANSWER:
            lesson.files = grounding.source_digests(store, project_id, list(sources))
            lesson.source = ", ".join(lesson.files)
        return submit(ledger, lesson, [])


def _count_repeat(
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
    sessions = len(sessions_of(fresh) - sessions_of(earlier))
    old = confidence.as_of(known, ledger.now)
    cause = f"repeated in {counted(sessions, 'new session')}" if sessions else "repeated"
    # An agent's proposal is kept as evidence, but changes neither confidence nor status.
    if proposed.origin != "agent":
        if known.status in _RETURNING:
            confidence.restart(known, ledger.now, max(old, known.starting_confidence))
        confidence.reinforce(known, ledger.now, sessions)
        if last_taught(fresh) > known.taken_back_at:
            known.taken_back_at = 0
        known.suggested_global |= proposed.suggested_global and known.project_id is not None
        cause += _bring_back(known, proposed, fresh, sessions) if ask_again else ""
    if not known.active:  # only the user changes an active lesson
        known.keywords = known.keywords or proposed.keywords
        known.english = known.english or proposed.english
        known.written_in = known.written_in or proposed.written_in
    if proposed.personal and not known.refines and is_untouched(store, known):
        known.personal = True
    if not known.guard:  # only a suggestion, which the agent never gets
        known.suggested_guard = known.suggested_guard or proposed.suggested_guard
    cause = f"{old:.2f} → {known.confidence:.2f}: {cause}"
    ledger.record(known, "evidence", cause, undoable=False, evidence=fresh)
    return "merged"


def _occasion(item: Evidence) -> object:
    """Two quotes from one message count as one repeat."""
    return (item.event_key, item.session) if item.event_key else item.quote


def _bring_back(known: Lesson, proposed: Lesson, fresh: list[Evidence], sessions: int) -> str:
    """Return a repeated lesson to review, if the new evidence calls for that. Return text for its history."""
    if known.is_repeated_by(fresh):
        known.attention = "repeated"
        return " although it is active, so it is back in review"
    completed = False
    if known.route and proposed.route and known.missing and not known.active:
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
    """Return the workflow that this is a newer version of. Accepting it then updates that skill."""
    if not lesson.route or not lesson.route.steps or (known and not known.active):
        return None
    steps = lesson.route.steps
    workflows = Filter(statuses=LIVE, kinds=[Kind.WORKFLOW], projects=[lesson.project_id])
    others = store.lessons.find(workflows, limit=_MOST_ROUTES_COMPARED)
    if known:  # its own versions are compared whatever the limit
        others += [known, *(version for version in store.lessons.linking_to(known.id) if version.live)]
    routes = [(other, other.route.steps) for other in others if other.route]
    if known:
        return known if known.route and all(theirs != steps for _, theirs in routes) else None
    for other, theirs in routes:
        if SequenceMatcher(None, " ".join(theirs).split(), " ".join(steps).split()).ratio() >= _SAME_ROUTE:
            return other
    return None


def last_taught(evidence: list[Evidence]) -> float:
    """Return when a session last taught it, or 0 for a lesson that was added by hand or imported."""
    typed = [item.at for item in evidence if item.role == "user"]
    return max(typed or [item.at for item in evidence if item.role == "tool"], default=0)


def is_untouched(store: Store, lesson: Lesson) -> bool:
    """Return whether it is a waiting candidate in a curator's words, which a curator may change."""
    return (
        lesson.status in (Status.PENDING, Status.NEEDS_EVIDENCE)
        and lesson.origin == "curated"
        and lesson.activated_at is None
        and not _is_edited(store, lesson)
    )


def _is_edited(store: Store, lesson: Lesson) -> bool:
    history = store.history.of(lesson.id)
    return (
        bool(lesson.document or lesson.draft_taken)
        or any(line.action in ("edit", "evolve", "promote") and line.actor == "user" for line in history)
        or drafts.edited_draft(store, lesson) is not None
    )


def _resolve_conflict(ledger: Ledger, lesson: Lesson, rival: Lesson) -> None:
    """Retire the earlier of two conflicting lessons if a curator may. Otherwise link them for review."""
    store = ledger.store
    taught = {side.id: last_taught(store.lessons.evidence(side.id)) for side in (lesson, rival)}
    earlier, later = sorted((lesson, rival), key=lambda side: taught[side.id])
    # A project's exception to a global lesson is no change of mind.
    is_reversal = 0 < taught[earlier.id] < taught[later.id] and lesson.project_id == rival.project_id
    if is_reversal and is_untouched(store, earlier):
        # Only the retired side keeps the link, so that restoring it brings the conflict back.
        earlier.status = Status.SUPERSEDED
        earlier.conflicts_with = succession.union(earlier.conflicts_with, [later.id])
        cause = f"you said otherwise later, on {local_date(taught[later.id])}: see {later.id}"
        ledger.record(earlier, "supersede", cause, undoable=False)
        later.conflicts_with = [other for other in later.conflicts_with if other != earlier.id]
        ledger.record(later, "reversal", f"takes the place of the earlier {earlier.id}", undoable=False)
        return
    for side, other in ((rival, lesson), (lesson, rival)):
        if other.id not in side.conflicts_with:
            side.conflicts_with.append(other.id)
            ledger.record(side, "conflict", f"contradicted by {other.id}", undoable=False)


def _successor(store: Store, lesson: Lesson) -> tuple[Lesson, bool]:
    """Return the lesson that last took a superseded one's place, and whether it contradicts it."""
    seen, contradicts = {lesson.id}, False
    while lesson.status is Status.SUPERSEDED:
        linked = store.lessons.several([*lesson.conflicts_with, lesson.merged_into])
        linked += [other for other in store.lessons.linking_to(lesson.id) if lesson.id in other.replaces]
        linked = [other for other in linked if other.id not in seen and other.project_id == lesson.project_id]
        if not linked:
            break
        following = max(linked, key=lambda other: (other.live, other.created_at))
        contradicts |= following.id in lesson.conflicts_with
        seen.add((lesson := following).id)
    return lesson, contradicts


def submit_refinement(
    ledger: Ledger, lesson: Lesson, evidence: list[Evidence], refined: Lesson | None, parts: list[Lesson]
) -> Submitted:
    """Take in a lesson that may reword `refined` and cover `parts`. Call `absorb` with the result."""
    store = ledger.store
    # A candidate's sources count as covered too, so that a lesson has one rewording at a time.
    candidates = [part for part in parts if is_untouched(store, part)]
    replaced = [old for candidate in candidates for old in succession.sources(store, candidate) if old.live]
    covered = {part.id: part for part in (*parts, *replaced)}
    staying = [part for part in covered.values() if not _can_be_merged(store, part, replaced)]
    ids = {part.id for part in staying}
    if holder := next((one for one in candidates if ids and ids <= set(one.replaces)), None):
        return _refine(ledger, lesson, evidence, holder)
    if len(staying) > 1:
        lesson.kind = Kind.RULE if lesson.kind is Kind.CORRECTION else lesson.kind
        lesson.replaces = [part.id for part in staying]
    elif known := next(iter(staying), refined):
        return _refine(ledger, lesson, evidence, known)
    return submit(ledger, lesson, evidence)


def _refine(ledger: Ledger, lesson: Lesson, evidence: list[Evidence], known: Lesson) -> Submitted:
    """Reword a waiting candidate. What the user has accepted or worded changes only if they accept this."""
    store = ledger.store
    # A project's wording must not replace a global lesson, and workflows are compared by their steps.
    can_reword = known.live and known.project_id == lesson.project_id and not (known.route or lesson.route)
    if not can_reword or with_same_text(store, lesson):
        return submit(ledger, lesson, evidence, same_as=known)
    candidates = [known, *_rewordings(store, known)]
    if candidate := next((other for other in candidates if is_untouched(store, other)), None):
        _reword(ledger, candidate, lesson)
        _count_repeat(ledger, candidate, lesson, evidence)
        result: Submitted = candidate, "merged"
    else:
        lesson.replaces, lesson.refines, lesson.personal = [known.id], known.id, known.personal
        lesson.suggested_guard = None if known.guard else lesson.suggested_guard or known.suggested_guard
        lesson.suggested_global |= known.suggested_global
        lesson.keywords = succession.union(lesson.keywords, known.keywords)[:_MOST_KEYWORDS]
        lesson.why, lesson.fix = lesson.why or known.why, lesson.fix or known.fix
        result = submit(ledger, lesson, [*store.lessons.evidence(known.id), *evidence])
    _count_on_original(ledger, result[0], lesson, evidence)
    return result


def _count_on_original(ledger: Ledger, wording: Lesson, proposed: Lesson, evidence: list[Evidence]) -> None:
    """Add the evidence to the original too, in case its rewording is dismissed. Only that is reviewed."""
    if (original := ledger.store.lessons.get(wording.refines)) and original.live:
        _count_repeat(ledger, original, proposed, evidence, ask_again=False)


def _rewordings(store: Store, lesson: Lesson) -> list[Lesson]:
    """Return the rewordings that were proposed for it, in any status."""
    return [other for other in store.lessons.linking_to(lesson.id) if other.refines == lesson.id]


def active_original(store: Store, wording: Lesson) -> Lesson | None:
    """Return the active lesson that this one was proposed to reword."""
    original = store.lessons.get(wording.refines)
    return original if original and original.active and not wording.active else None


def submit_sharper(ledger: Ledger, lesson: Lesson, evidence: list[Evidence], active: Lesson) -> Submitted:
    """Count a repeat of an active lesson, and offer a more concrete wording as one candidate."""
    store = ledger.store
    seen = set(map(_occasion, store.lessons.evidence(active.id)))
    is_new_repeat = any(item.role == "user" and _occasion(item) not in seen for item in evidence)
    # Once the user has edited or dismissed such a candidate, they get no other.
    decided = [other for other in _rewordings(store, active) if not is_untouched(store, other)]
    if decided or not is_new_repeat or not {lesson.kind, active.kind} <= {*TAUGHT_KINDS}:
        waiting = next((other for other in decided if other.status is Status.PENDING), None)
        lesson.text = (waiting or active).text
        return submit(ledger, lesson, evidence, same_as=waiting or active)
    # It says the same more exactly, so it applies where the lesson does.
    lesson.kind, lesson.trigger = active.kind, lesson.trigger or active.trigger
    if active.is_scoped:
        lesson.when_paths, lesson.when_commands = active.when_paths, active.when_commands
    return _refine(ledger, lesson, evidence, active)


def in_force(store: Store, lesson: Lesson) -> Lesson | None:
    """Return the lesson, its heir or the original that it rewords, if that is active or waiting."""
    lesson = succession.kept(store, lesson)
    lesson = active_original(store, lesson) or lesson
    return lesson if lesson.live and lesson.status is not Status.DEACTIVATED else None


def retract(ledger: Ledger, lesson: Lesson, said: Evidence) -> None:
    """Mark a retracted lesson and its rewordings. The quote is not evidence, which would be a repeat."""
    if said.at <= lesson.taken_back_at:
        return
    doubt = Doubt("revoked", said.quote, said.session, at=said.at)
    for one in (lesson, *(other for other in _rewordings(ledger.store, lesson) if other.live)):
        one.doubts = [*(other for other in one.doubts if other.kind != doubt.kind), doubt]
        one.taken_back_at = said.at
        ledger.record(one, "doubt", "you took it back", undoable=False)


def absorb(ledger: Ledger, lesson: Lesson, parts: list[Lesson]) -> None:
    """Merge the waiting candidates that this lesson covers into it, so that review shows only one."""
    store = ledger.store
    for part in (part for part in parts if lesson.live and part.id != lesson.id):
        # A candidate with an open question must not hide a complete one.
        if not lesson.missing and _can_be_merged(store, part, succession.sources(store, lesson)):
            _count_repeat(ledger, lesson, part, succession.evidence_to_copy(store, part), ask_again=False)
            part.status, part.merged_into = Status.SUPERSEDED, lesson.id
            ledger.record(part, "merge", f"covered by {lesson.id}", undoable=False)
        elif part.id in lesson.replaces:
            _count_repeat(ledger, lesson, part, store.lessons.evidence(part.id), ask_again=False)


def _can_be_merged(store: Store, part: Lesson, replaced: list[Lesson]) -> bool:
    """A candidate that replaces or contradicts a lesson needs review, unless replacing these resolves it."""
    resolved = {other.id for old in replaced for other in (old, *succession.rivals(store, old))}
    return is_untouched(store, part) and all(other.id in resolved for other in succession.linked(store, part))


def _reword(ledger: Ledger, candidate: Lesson, better: Lesson) -> None:
    cause = f"text was: {candidate.text}"
    if candidate.missing and not better.missing:
        candidate.status = Status.PENDING
    # These say where the old words applied, and the new ones may reach further.
    for name in ("text", "english", "trigger", "when_paths", "when_commands", "missing"):
        setattr(candidate, name, getattr(better, name))
    for name in ("why", "wrong", "source", "written_in", "suggested_guard"):
        setattr(candidate, name, getattr(better, name) or getattr(candidate, name))
    candidate.keywords = succession.union(better.keywords, candidate.keywords)[:_MOST_KEYWORDS]
    ledger.record(candidate, "refine", cause, undoable=False)


def withdraw_unfounded(store: Store) -> None:
    """Drop the quotes that turned out not to be the user's words, and archive candidates left with none."""
    reasons = store.retractions.unfounded_lessons()
    update_each(store, "curator", list(reasons), lambda ledger, one: _withdraw(ledger, one, reasons[one.id]))


def _withdraw(ledger: Ledger, lesson: Lesson, reason: str) -> None:
    store = ledger.store
    store.retractions.remove_unfounded_evidence([lesson.id])
    store.lessons.add_evidence(lesson.id, [])  # recounts its sessions
    taught = [item for item in store.lessons.evidence(lesson.id) if item.role == "user"]
    if lesson.attention == "repeated" and not lesson.is_repeated_by(taught):
        lesson.attention = ""
    taken = {line.action for line in store.history.of(lesson.id) if line.actor == "user"}
    is_vouched_for = lesson.origin == "user" or taken - {"defer", "move", "decay", "undo"}
    if lesson.status in (Status.PENDING, Status.NEEDS_EVIDENCE) and not is_vouched_for:
        repeats = max(0, len({item.session for item in taught}) - 1)
        earned = round(lesson.starting_confidence + confidence.STEP * repeats, 2)
        confidence.restart(lesson, lesson.idle_since, min(lesson.confidence, earned))
        if not taught:
            lesson.status = Status.ARCHIVED
            ledger.record(lesson, "withdraw", ONLY_ON + reason)
            return
    ledger.record(lesson, "evidence", f"a quote was dropped: it was from {reason}")
