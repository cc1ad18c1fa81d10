"""How a lesson enters the queue, or adds its evidence to one that is known."""

from collections.abc import Sequence
from difflib import SequenceMatcher
from typing import Literal

from observer.core import words
from observer.core.model import LIVE, TAUGHT_KINDS, Doubt, Evidence, Fix, Kind, Lesson, Status, Workflow
from observer.core.text import counted
from observer.core.times import local_date
from observer.lessons import confidence, grounding, lifecycle, succession
from observer.lessons.changes import Ledger, one_decision, transaction
from observer.lessons.render import documents, drafts
from observer.store.lessons import Filter, wording_key
from observer.store.store import Store

# outdated: the user said otherwise later. reworded: these are the old words of a lesson that they edited.
Result = Literal["queued", "merged", "known", "forgotten", "outdated", "reworded"]
_RETURNING = (Status.ARCHIVED, Status.DEACTIVATED, Status.SUPERSEDED)
NEAR_IDENTICAL_ROUTE = 0.75
ONLY_ON = "it rested only on "


def with_same_text(store: Store, lesson: Lesson) -> Lesson | None:
    """Return the known lesson with equal text: in this project, or else a global one."""
    scopes = (lesson.project_id, None)
    found = [known for known in store.lessons.worded(lesson.text) if known.project_id in scopes]
    # One that has these words now goes before one that had them until it was edited.
    wording = words.normal(lesson.text)
    return min(
        found,
        key=lambda known: (words.normal(known.text) != wording, known.project_id is None, not known.live),
        default=None,
    )


def _may_differ(store: Store, known: Lesson, text: str) -> bool:
    """Return whether the user edited it from this text into words that could as well say the opposite."""
    was_extended = f"{words.normal(known.text)} ".startswith(f"{words.normal(text)} ")
    return not was_extended and _is_edited(store, known)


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
    known = known and succession.kept(store, known)
    if known and not known.live:  # the user turned down a wording, not the lesson
        known = active_original(store, known) or known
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
    cause = causes.get(lesson.origin, f"seen in {counted(sessions, 'session')}")
    ledger.record(lesson, "queue", cause, undoable=False, evidence=evidence)
    if rival and (rival := succession.kept(store, rival)).live:
        _settle_conflict(ledger, lesson, rival)
    return lesson, "queued" if lesson.live else "outdated"


def _teach_again(
    ledger: Ledger, known: Lesson, proposed: Lesson, evidence: list[Evidence], rival: Lesson | None
) -> tuple[Lesson, Result]:
    store = ledger.store
    if known.status is Status.SUPERSEDED and proposed.origin == "curated":
        following, contradicts = _successor(store, known) or (None, False)
        if following and not contradicts:
            known = following
        elif following:
            rival = following
            if last_taught(evidence) < last_taught(store.lessons.evidence(rival.id)):
                store.lessons.add_evidence(known.id, evidence)
                return known, "outdated"
    result = merge(ledger, known, proposed, evidence)
    _count_on_original(ledger, known, proposed, evidence)
    if result == "merged" and known.live:
        # A new teaching may have made it the later of two opposites.
        rivals = store.lessons.several([*known.conflicts_with, *([rival.id] if rival else [])])
        for other in rivals:
            if other.live and known.live and other.id != known.id:
                _settle_conflict(ledger, known, other)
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
) -> tuple[Lesson, Result]:
    """Queue a lesson in the user's own words."""
    with transaction(store) as ledger:
        lesson = ledger.new(project_id, kind, text, "user", fix=fix, route=route)
        lesson.source = documents.clean(", ".join(sources))
        lifecycle.set_fields(lesson, fields or {})
        if kind is Kind.ANSWER:
            lesson.files = grounding.source_digests(store, project_id, list(sources))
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
        if last_taught(fresh) > known.taken_back_at:
            known.taken_back_at = 0
        known.suggested_global |= proposed.suggested_global and known.project_id is not None
        cause += _bring_back(known, proposed, fresh, sessions) if ask_again else ""
    if not known.active:  # an active lesson changes only by the user's hand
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
    """Return the workflow that this is a newer version of. Accepting it then updates that skill."""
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


def _settle_conflict(ledger: Ledger, lesson: Lesson, rival: Lesson) -> None:
    """Of two opposites, retire the earlier if that is for a curator to do. Otherwise the user decides."""
    store = ledger.store
    taught = {side.id: last_taught(store.lessons.evidence(side.id)) for side in (lesson, rival)}
    earlier, later = sorted((lesson, rival), key=lambda side: taught[side.id])
    # A project's exception to a global lesson is no change of mind.
    is_reversal = 0 < taught[earlier.id] < taught[later.id] and lesson.project_id == rival.project_id
    if is_reversal and is_untouched(store, earlier):
        _retire(ledger, earlier, later, taught[later.id])
        return
    for side, other in ((rival, lesson), (lesson, rival)):
        if other.id not in side.conflicts_with:
            side.conflicts_with.append(other.id)
            ledger.record(side, "conflict", f"contradicted by {other.id}", undoable=False)


def _retire(ledger: Ledger, earlier: Lesson, later: Lesson, at: float) -> None:
    # The link stays on the retired side only: restoring it brings the conflict back.
    earlier.status = Status.SUPERSEDED
    earlier.conflicts_with = list(dict.fromkeys([*earlier.conflicts_with, later.id]))
    cause = f"you said otherwise later, on {local_date(at)}: see {later.id}"
    ledger.record(earlier, "supersede", cause, undoable=False)
    later.conflicts_with = [rival for rival in later.conflicts_with if rival != earlier.id]
    ledger.record(later, "reversal", f"takes the place of the earlier {earlier.id}", undoable=False)


def _successor(store: Store, lesson: Lesson) -> tuple[Lesson, bool] | None:
    """Return the live lesson that took a superseded one's place, and whether it contradicts it."""
    others = store.lessons.find(Filter(projects=[lesson.project_id]), "newest")
    seen, contradicts = {lesson.id}, False
    while lesson.status is Status.SUPERSEDED:
        linked = [
            other
            for other in others
            if other.id not in seen
            and (lesson.id in other.replaces or other.id in (*lesson.conflicts_with, lesson.merged_into))
        ]
        if not linked:
            return None
        following = min(linked, key=lambda other: not other.live)
        contradicts |= following.id in lesson.conflicts_with
        seen.add((lesson := following).id)
    return (lesson, contradicts) if lesson.live else None


def submit_refinement(
    ledger: Ledger, lesson: Lesson, evidence: list[Evidence], refined: Lesson | None, parts: list[Lesson]
) -> tuple[Lesson, Result]:
    """Take in a lesson that may reword `refined` and cover `parts`. Call `absorb` with the result."""
    store = ledger.store
    # A waiting card stands for what it would replace, so that a lesson has one new wording at a time.
    cards = [part for part in parts if is_untouched(store, part)]
    replaced = [old for card in cards for old in succession.sources(store, card) if old.live]
    covered = {part.id: part for part in (*parts, *replaced)}
    staying = [part for part in covered.values() if not _can_be_merged(store, part, replaced)]
    ids = {part.id for part in staying}
    if holder := next((card for card in cards if ids and ids <= set(card.replaces)), None):
        return _refine(ledger, lesson, evidence, holder)
    if len(staying) > 1:
        lesson.kind = Kind.RULE if lesson.kind is Kind.CORRECTION else lesson.kind
        lesson.replaces = [part.id for part in staying]
    elif known := next(iter(staying), refined):
        return _refine(ledger, lesson, evidence, known)
    return submit(ledger, lesson, evidence)


def _refine(ledger: Ledger, lesson: Lesson, evidence: list[Evidence], known: Lesson) -> tuple[Lesson, Result]:
    """Reword a waiting candidate. What the user has accepted or worded changes only if they accept this."""
    store = ledger.store
    # A project's wording must not replace a global lesson, and a workflow's versions go by its steps.
    if (
        not known.live
        or known.project_id != lesson.project_id
        or known.route
        or lesson.route
        or with_same_text(store, lesson)
    ):
        return submit(ledger, lesson, evidence, same_as=known)
    candidates = [known, *_rewordings(store, known)]
    if candidate := next((other for other in candidates if is_untouched(store, other)), None):
        _reword(ledger, candidate, lesson)
        merge(ledger, candidate, lesson, evidence)
        result: tuple[Lesson, Result] = candidate, "merged"
    else:
        lesson.replaces, lesson.refines, lesson.personal = [known.id], known.id, known.personal
        lesson.suggested_guard = None if known.guard else lesson.suggested_guard or known.suggested_guard
        lesson.suggested_global |= known.suggested_global
        lesson.keywords = _joined(lesson.keywords, known.keywords)
        lesson.why, lesson.fix = lesson.why or known.why, lesson.fix or known.fix
        result = submit(ledger, lesson, [*store.lessons.evidence(known.id), *evidence])
    _count_on_original(ledger, result[0], lesson, evidence)
    return result


def _count_on_original(ledger: Ledger, wording: Lesson, proposed: Lesson, evidence: list[Evidence]) -> None:
    """Keep the evidence there too, in case the new wording is dismissed. That card is review enough."""
    if (original := ledger.store.lessons.get(wording.refines)) and original.live:
        merge(ledger, original, proposed, evidence, ask_again=False)


def _rewordings(store: Store, lesson: Lesson) -> list[Lesson]:
    """Return the better wordings that were proposed for it, whatever became of them."""
    others = store.lessons.find(Filter(projects=[lesson.project_id]))
    return [other for other in others if other.refines == lesson.id]


def active_original(store: Store, wording: Lesson) -> Lesson | None:
    """Return the active lesson that this one was proposed to word better."""
    original = store.lessons.get(wording.refines)
    return original if original and original.active and not wording.active else None


def submit_sharper(
    ledger: Ledger, lesson: Lesson, evidence: list[Evidence], active: Lesson
) -> tuple[Lesson, Result]:
    """Count a repeat of an active lesson, and offer its more concrete wording on one card."""
    store = ledger.store
    seen = set(map(_occasion, store.lessons.evidence(active.id)))
    is_lapse = any(item.role == "user" and _occasion(item) not in seen for item in evidence)
    # Once the user has edited or turned down such a card, they get no other.
    decided = [other for other in _rewordings(store, active) if not is_untouched(store, other)]
    if decided or not is_lapse or not {lesson.kind, active.kind} <= {*TAUGHT_KINDS}:
        waiting = next((other for other in decided if other.status is Status.PENDING), None)
        lesson.text = (waiting or active).text
        return submit(ledger, lesson, evidence, same_as=waiting or active)
    # It says the same more exactly, so it applies where the lesson does.
    lesson.kind, lesson.trigger = active.kind, lesson.trigger or active.trigger
    if active.when_paths or active.when_commands:
        lesson.when_paths, lesson.when_commands = active.when_paths, active.when_commands
    return _refine(ledger, lesson, evidence, active)


def in_force(store: Store, lesson: Lesson) -> Lesson | None:
    """Return the active or waiting lesson that this one stands for."""
    lesson = succession.kept(store, lesson)
    lesson = active_original(store, lesson) or lesson
    return lesson if lesson.live and lesson.status is not Status.DEACTIVATED else None


def retract(ledger: Ledger, lesson: Lesson, said: Evidence) -> None:
    """Mark a lesson that the user took back, and its waiting wordings.

    The quote is no evidence, which would count as a repeat.
    """
    if said.at <= lesson.taken_back_at:
        return
    doubt = Doubt("revoked", said.quote, said.session, at=said.at)
    for one in (lesson, *(other for other in _rewordings(ledger.store, lesson) if other.live)):
        one.doubts = [*(other for other in one.doubts if other.kind != doubt.kind), doubt]
        one.taken_back_at = said.at
        ledger.record(one, "doubt", "you took it back", undoable=False)


def absorb(ledger: Ledger, lesson: Lesson, parts: list[Lesson]) -> None:
    """Merge the waiting candidates that this lesson covers into it, so that review shows one card."""
    store = ledger.store
    for part in (part for part in parts if lesson.live and part.id != lesson.id):
        # An unclear card hides no clear one.
        if not lesson.missing and _can_be_merged(store, part, succession.sources(store, lesson)):
            merge(ledger, lesson, part, succession.evidence_to_copy(store, part), ask_again=False)
            part.status, part.merged_into = Status.SUPERSEDED, lesson.id
            ledger.record(part, "merge", f"covered by {lesson.id}", undoable=False)
        elif part.id in lesson.replaces:
            merge(ledger, lesson, part, store.lessons.evidence(part.id), ask_again=False)


def _can_be_merged(store: Store, part: Lesson, replaced: list[Lesson]) -> bool:
    """A card that replaces or contradicts a lesson holds a decision, unless replacing these settles it."""
    settled = {other.id for old in replaced for other in (old, *succession.rivals(store, old))}
    return is_untouched(store, part) and all(other.id in settled for other in succession.linked(store, part))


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


def withdraw_unfounded(store: Store) -> None:
    """Drop the quotes that turned out not to be the user's words, and archive candidates left with none."""
    reasons = store.retractions.unfounded_lessons()

    def withdraw(lesson_id: str) -> None:
        store.retractions.remove_unfounded_evidence([lesson_id])
        for lesson in store.lessons.several([lesson_id]):
            _reconsider(Ledger(store, "curator"), lesson, reasons[lesson_id])

    if reasons:
        with one_decision(store):
            store.database.in_turns(reasons, withdraw)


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
            ledger.record(lesson, "withdraw", ONLY_ON + reason)
            return
    ledger.record(lesson, "evidence", f"a quote was dropped: it was from {reason}")


def _is_vouched_for(store: Store, lesson: Lesson) -> bool:
    """Return whether the user wrote the lesson or has acted on it."""
    taken = {line.action for line in store.history.of(lesson.id) if line.actor == "user"}
    return lesson.origin == "user" or bool(taken - {"defer", "move", "decay", "undo"})
