"""Whether a lesson helps: the sessions in which it was followed or broken, before and after activation."""

from collections.abc import Callable

from msgspec import Struct

from observer.config.phrases import Phrases
from observer.core import shell, words
from observer.core.model import LIVE, TAUGHT_KINDS, Event, Kind, Lesson, Sighting, Status, digest
from observer.lessons import confidence, guarding
from observer.lessons.ledger import Ledger, acting
from observer.lessons.render.publish import failure_signature
from observer.recall import selection
from observer.store.lessons import Filter
from observer.store.sessions import Session
from observer.store.store import Store

MIN_SESSIONS_AFTER = 5
# "Helps" needs a rate that would have given at least this many lapses since the activation.
MIN_EXPECTED_LAPSES = 2
_SESSIONS_PER_COMMIT = 100


class Side(Struct):
    """The sessions before, or after, a lesson's activation."""

    sessions: int = 0
    lapses: int = 0


class Proof(Struct):
    """Each number counts sessions."""

    shown: int
    followed: int
    broken: int
    warned: int
    blocked: int
    taught_again: int
    before: Side
    after: Side
    verdict: str


Judge = Callable[[Session, list[Event]], list[Sighting]]


def is_known_failure(signature: tuple[str, str], event: Event) -> bool:
    if not event.failed or not signature[1]:
        return False
    programs = [command[0] for command in shell.commands(event.text)]
    return selection.is_same_failure(*signature, programs, set(words.stems(event.output)))


def correction_keys(store: Store) -> set[int]:
    """The messages that taught a rule or a correction, unless the user dismissed it."""
    kept = [status for status in Status if status is not Status.DISMISSED]
    return store.lessons.quoted_events(Filter(kinds=[Kind.RULE, Kind.CORRECTION], statuses=kept))


def is_correction(event: Event, taught: set[int], phrases: Phrases) -> bool:
    return event.kind == "user" and (event.key in taught or phrases.objects(event.text))


def measure(store: Store) -> None:
    """Bring the sessions' counts and the lessons' sightings up to date. They outlive the events."""
    lessons = [one for one in store.lessons.find(Filter(statuses=LIVE)) if one.guard or one.fix]
    signatures = {
        one.id: digest(one.guard and (one.guard.command, one.guard.path), one.fix) for one in lessons
    }
    known = store.meta.get("measured_lessons", {})
    if signatures != known:
        with store.transaction():
            for lesson in (one for one in lessons if known.get(one.id) != signatures[one.id]):
                store.sightings.clear(lesson.id, "followed")
                store.sightings.clear(lesson.id, "broken")
                store.sessions.remeasure(
                    session.key for session in store.sessions.of_project(lesson.project_id)
                )
            store.meta.set("measured_lessons", signatures)
    sessions = store.sessions.unmeasured()
    if not sessions:
        return
    phrases, taught = Phrases(store.home), correction_keys(store)
    judges = [
        (one, _fix_judge(one) if one.fix and not one.guard else _guard_judge(store, one)) for one in lessons
    ]
    for start in range(0, len(sessions), _SESSIONS_PER_COMMIT):
        with acting(store, "daemon") as ledger:
            for session in sessions[start : start + _SESSIONS_PER_COMMIT]:
                events = store.events.of_session(session)
                if events:  # otherwise they have aged out, and the last counts stand
                    session.messages = sum(event.kind == "user" for event in events)
                    session.commands = sum(event.kind in ("command", "edit") for event in events)
                    session.corrections = sum(is_correction(event, taught, phrases) for event in events)
                store.sessions.set_counts(session)
                for lesson, judge in judges:
                    if lesson.project_id in (None, session.project_id):
                        _note(ledger, lesson, judge(session, events))


def _note(ledger: Ledger, lesson: Lesson, sightings: list[Sighting]) -> None:
    ledger.store.sightings.add(sightings)
    used_at = min(ledger.now, max((one.at for one in sightings if one.what == "followed"), default=0))
    current = ledger.store.lessons.get(lesson.id) if lesson.fix and used_at > lesson.idle_since else None
    if current and used_at > current.idle_since:
        confidence.restart(current, used_at)
        ledger.record(current, "used", "its fix was used, so its decay starts anew")


def _fix_judge(lesson: Lesson) -> Judge:
    assert lesson.fix
    signature = failure_signature(lesson)
    failed = shell.commands(lesson.fix.failed)
    cure = next(
        (one for one in shell.commands(lesson.fix.cure) if one not in failed and one[0] != "cd"), None
    )

    def judge(session: Session, events: list[Event]) -> list[Sighting]:
        found = []
        for event in events:
            if is_known_failure(signature, event):
                found.append(Sighting(lesson.id, session.key, "broken", event.at))
            elif (
                cure
                and event.outcome == "passed"
                and cure[0] in event.text
                and cure in shell.commands(event.text)
            ):
                found.append(Sighting(lesson.id, session.key, "followed", event.at))
        return found

    return judge


def _guard_judge(store: Store, lesson: Lesson) -> Judge:
    assert lesson.guard
    matches = guarding.matcher(store, lesson.guard)

    def judge(session: Session, events: list[Event]) -> list[Sighting]:
        lapses = [event for event in events if event.outcome != "denied" and matches(event)]
        return [Sighting(lesson.id, session.key, "broken", event.at) for event in lapses[-1:]]

    return judge


def proof(store: Store, lesson: Lesson, sessions: list[Session] | None = None) -> Proof:
    """Counts of sessions, and what may be said from them. `sessions` are those of the lesson's project."""
    sessions = store.sessions.of_project(lesson.project_id) if sessions is None else sessions
    seen = {
        what: store.sightings.of(lesson.id, what)
        for what in ("shown", "followed", "broken", "warned", "blocked")
    }
    taught = {
        item.session: item.at
        for item in store.lessons.evidence(lesson.id)
        if item.role == "user" and item.session
    }
    lapses = seen["broken"] | (taught if lesson.kind in TAUGHT_KINDS else {})
    since = lesson.activated_at or float("inf")
    before, after = Side(), Side()
    followed = set(seen["followed"])
    for session in sessions:
        if session.messages or session.commands:
            # A session that was under way at the activation counts where its lapse fell.
            is_after = lapses.get(session.key, session.started_at) > since
            side = after if is_after else before
            side.sessions += 1
            side.lapses += session.key in lapses
            was_told = session.key in seen["shown"] or session.key in seen["blocked"]
            if lesson.guard and was_told and session.commands and session.key not in lapses:
                followed.add(session.key)
    counts = {what: len(found) for what, found in seen.items()} | {"followed": len(followed)}
    taught_again = sum(at > since for at in taught.values())
    return Proof(
        **counts,
        taught_again=taught_again,
        before=before,
        after=after,
        verdict=_verdict(lesson, before, after),
    )


def _verdict(lesson: Lesson, before: Side, after: Side) -> str:
    if not lesson.activated_at:
        return "not active yet"
    if not before.lapses and not after.lapses:
        return "not measurable"
    if after.sessions < MIN_SESSIONS_AFTER:
        return "too early to tell"
    expected = before.lapses / max(1, before.sessions) * after.sessions
    if after.lapses > expected / 2:
        return "not helping" if after.lapses > 1 else "too early to tell"
    return "helps" if expected >= MIN_EXPECTED_LAPSES else "too early to tell"


def summary(found: Proof) -> str:
    before, after = found.before, found.after
    if found.verdict == "not measurable":
        return "not measurable: no session on record went against it"
    return (
        f"{found.verdict}: needed in {before.lapses} of {before.sessions} sessions before, "
        f"{after.lapses} of {after.sessions} since"
    )
