"""Am I repeating myself less? A repeat is teaching a lesson again, in another session."""

from collections import Counter
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from msgspec import Struct

from observer.core.model import TAUGHT_KINDS, Lesson, Progress, Status
from observer.core.text import counted
from observer.core.times import DAY, iso
from observer.impact.measure import began
from observer.impact.verdicts import LapseCount, Timeline, decided_at, fell, is_within

COMPARED_SESSIONS, MIN_SESSIONS, MIN_EXPECTED = 100, 5, 3
STILL_DAYS = 60  # a lesson is still repeated if that was within so many days of the latest session


class RepeatWeek(Struct):
    week: str
    sessions: int
    before_active: int
    while_active: int


class Repeated(Struct):
    id: str
    text: str
    status: Status
    repeats: int
    while_active: int
    last_at: str
    next_step: str
    command: str


class Repeats(Struct):
    answer: str
    because: str
    caveats: list[str]
    before_active: int
    while_active: int
    weeks: list[RepeatWeek]
    still_repeated: list[Repeated]


class _Repeat(NamedTuple):
    session: str
    at: float
    while_active: bool


def monday(at: float) -> str:
    day = datetime.fromtimestamp(at, UTC).date()
    return (day - timedelta(days=day.weekday())).isoformat()


def build(timeline: Timeline) -> Repeats:
    rejected = (Status.DISMISSED, Status.QUARANTINED)
    taught = (lesson for lesson in timeline.lessons if lesson.kind in TAUGHT_KINDS)
    lessons = {lesson.id: lesson for lesson in taught if lesson.status not in rejected}
    still: list[Repeated] = []
    messages: dict[tuple[str, float], bool] = {}  # whether a lesson that it repeats was active
    talked = [s for s in timeline.sessions.values() if s.messages]
    recently = max((session.last_at for session in talked), default=0) - STILL_DAYS * DAY
    for lesson in lessons.values():
        repeats = _repeats_of(timeline, lesson, lessons)
        repeats = [r for r in repeats if not timeline.project_id or r.session in timeline.sessions]
        # Several lessons may quote one message, as a promoted one and its source do.
        for session, at, active in repeats:
            messages[session, at] = active or messages.get((session, at), False)
        unresolved = [repeat for repeat in repeats if _is_unresolved(lesson, repeat)]
        source = lessons.get(lesson.promoted_from)  # it has the row until the global one is accepted
        has_row = lesson.live and (lesson.active or not (source and source.live))
        if has_row and unresolved and (last := unresolved[-1]).at >= recently:
            counts = len(repeats), sum(repeat.while_active for repeat in repeats)
            step = _next_step(timeline, lesson, last)
            still.append(Repeated(lesson.id, lesson.text, lesson.status, *counts, iso(last.at), *step))
    curated = sorted((began(s), s.key) for s in talked if s.key not in timeline.uncurated)
    sessions = Counter(monday(began(session)) for session in talked)
    weekly = Counter((monday(at), active) for (_, at), active in messages.items())
    periods = (
        period
        for lesson in lessons.values()
        for period in timeline.active_periods(lesson, timeline.project_id)
    )
    first_active = min((start for start, _ in periods), default=None)
    while_active = sum(messages.values())
    answer, because = _answer(curated, Counter(session for session, _ in messages), first_active)
    may_miss_more = answer == "Yes." and not timeline.uses_model
    if may_miss_more and timeline.store.activity.sessions_with_messages([Progress.DONE]):
        answer, because = "Not clearly.", f"{because} But a model searched earlier ones, and notices more."
    return Repeats(
        answer,
        because,
        caveats=_caveats(timeline, len(talked) - len(curated)),
        before_active=len(messages) - while_active,
        while_active=while_active,
        weeks=[
            RepeatWeek(week, sessions[week], weekly[week, False], weekly[week, True])
            for week in sorted({*sessions, *(week for week, _ in weekly)})
        ],
        still_repeated=sorted(still, key=lambda row: (-row.while_active, -row.repeats)),
    )


def _is_unresolved(lesson: Lesson, repeat: _Repeat) -> bool:
    """Accepting a lesson resolves the repeats from when it was inactive, and deactivating it all so far."""
    if lesson.status is Status.DEACTIVATED:
        return repeat.at > decided_at(lesson, "status")
    return repeat.while_active or not lesson.active


def _repeats_of(timeline: Timeline, lesson: Lesson, lessons: dict[str, Lesson]) -> list[_Repeat]:
    wordings = [lesson, lessons.get(lesson.refines, lesson)]  # the agent may have had it in earlier words
    # What a combined lesson took over from its sources were different lessons, so each has its own repeats.
    is_combined = len(lesson.replaces) > 1 and not lesson.refines
    sources = [old for old in timeline.family(lesson)[1:] if is_combined and old.id in lesson.replaces]
    found = {(r.session, r.while_active): r for old in sources for r in _repeats_of(timeline, old, lessons)}
    first_session = None
    for session, at in timeline.teachings[lesson.id]:
        if is_combined and at <= lesson.created_at:
            continue
        active = any(timeline.was_active(wording, session, at) for wording in wordings)
        was_known = active or (at > lesson.created_at and (lesson.origin == "user" or is_combined))
        if first_session is None:
            first_session = "" if was_known else session
        if session != first_session or active:
            found.setdefault((session, active), _Repeat(session, at, active))
    return sorted(found.values(), key=lambda repeat: repeat.at)


def _answer(
    sessions: list[tuple[float, str]], repeats: Counter[str], first_active: float | None
) -> tuple[str, str]:
    total = sum(repeats[key] for _, key in sessions)
    so_far = f"You repeated yourself {counted(total, 'time')} in {counted(len(sessions), 'session')}"
    if not total:
        so_far = f"No repeat was noticed in {counted(len(sessions), 'session')}"
    if first_active is None:
        return "Too early to tell.", f"{so_far}, and no lesson is active yet."
    earlier = [key for at, key in sessions if at < first_active]
    later = [key for at, key in sessions if at >= first_active]
    if len(later) < MIN_SESSIONS:
        since = counted(len(later), "session")
        return "Too early to tell.", f"{so_far}. Since you accepted a lesson: {since}."
    when = "before you accepted a lesson"
    if len(earlier) < MIN_SESSIONS:  # no history was read, so the first sessions are the baseline
        half = min(len(later) // 2, COMPARED_SESSIONS)
        earlier, later, when = later[:half], later[half:], "that came first"
    earlier, later = earlier[-COMPARED_SESSIONS:], later[-COMPARED_SESSIONS:]
    then, now = (sum(repeats[key] for key in keys) for keys in (earlier, later))
    because = (
        f"{counted(now, 'repeat')} in your last {counted(len(later), 'session')}, "
        f"against {then} in the {len(earlier)} {when}."
    )
    expected = then / len(earlier) * len(later)
    if now >= max(MIN_EXPECTED, expected):
        return "No.", because
    if expected < MIN_EXPECTED or len(earlier) < MIN_SESSIONS:
        return "Too few repeats to tell.", because
    sides = (LapseCount(len(keys), sum(key in repeats for key in keys)) for keys in (earlier, later))
    return "Yes." if now <= expected / 2 and fell(*sides) else "Not clearly.", because


def _caveats(timeline: Timeline, uncurated: int) -> list[str]:
    found = []
    if uncurated:
        found.append(
            f"Not yet searched for repeats: {counted(uncurated, 'session')}. `observer scan` does that."
        )
    if not timeline.uses_model:
        found.append("Without a model, only a repeat in the same words is noticed.")
    return found


def _next_step(timeline: Timeline, lesson: Lesson, last: _Repeat) -> tuple[str, str]:
    """Return advice on a lesson that is still repeated, and the command that follows it."""
    guard, name = lesson.guard, lesson.id
    if lesson.status is Status.DEACTIVATED:
        return "You deactivated it, and have repeated it since", f"observer activate {name}"
    if not lesson.active:
        return "It is not active", f"observer accept {name}"
    if guard and timeline.guard_changed_at(lesson) > last.at:
        return "You have guarded it since. Watch it", f"observer show {name}"
    if _was_reworded(timeline, lesson, last.at):
        return "You have reworded it since. Watch it", f"observer show {name}"
    seen = timeline.activity(lesson)
    if not any(last.session in seen[what] for what in ("shown", "warned", "blocked")):
        return "The agent was not given it. See when it is delivered", f"observer show {name}"
    if guard and last.session in seen["insisted"] and not guard.block:
        return "The agent insisted on the call. Block it", f"observer guard {name} --block"
    if guard and last.session in seen["warned"] and not (guard.block or guard.once):
        return "A warning comes too late. Refuse once", f"observer guard {name} --once"
    if guard:
        return "Its guard did not prevent it. Reword it", f"observer edit {name} --text TEXT"
    if lesson.suggested_guard:
        return "Turn on its suggested guard", f"observer guard {name} --once"
    return "The agent had it. Guard or reword it", f"observer edit {name} --text TEXT"


def _was_reworded(timeline: Timeline, lesson: Lesson, since: float) -> bool:
    """Return whether the agent was told other words at that time, by this lesson or a predecessor."""
    then = [
        timeline.store.activity.wording_at(one.id, since) or (one.text, one.trigger, one.why)
        for one in timeline.family(lesson)
        if is_within(since, timeline.own_periods(one))
    ]
    return bool(then) and (lesson.text, lesson.trigger, lesson.why) not in then
