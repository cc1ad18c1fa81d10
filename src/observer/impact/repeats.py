"""Am I repeating myself less? A repeat is teaching a lesson again, in another session."""

from collections import Counter
from datetime import UTC, datetime, timedelta

from msgspec import Struct

from observer.core.model import TAUGHT_KINDS, Lesson, Progress, Status
from observer.core.text import counted
from observer.core.times import DAY, iso
from observer.impact.measure import began
from observer.impact.verdicts import LapseCount, Period, Timeline, fell

COMPARED_SESSIONS, MIN_SESSIONS, MIN_EXPECTED = 100, 5, 3
STILL_DAYS = 60  # before the latest session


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


class _Repeat(Struct):
    session: str
    at: float
    while_active: bool


def monday(at: float) -> str:
    day = datetime.fromtimestamp(at, UTC).date()
    return (day - timedelta(days=day.weekday())).isoformat()


def build(past: Timeline, project_id: str | None) -> Repeats:
    rejected = (Status.DISMISSED, Status.QUARANTINED)
    lessons = {one.id: one for one in past.lessons if one.kind in TAUGHT_KINDS and one.status not in rejected}
    by_lesson = {
        one.id: [
            r
            for r in _repeats_of(past, one, lessons)
            if not project_id or past.session(r.session, project_id)
        ]
        for one in lessons.values()
    }
    # Several lessons may quote one message, as a promoted one and its source do.
    messages: dict[tuple[str, float], bool] = {}
    for repeat in (repeat for found in by_lesson.values() for repeat in found):
        key = (repeat.session, repeat.at)
        messages[key] = messages.get(key, False) or repeat.while_active
    talked = [s for s in past.sessions.values() if s.messages and project_id in (None, s.project_id)]
    curated = sorted((began(s), s.key) for s in talked if s.key not in past.uncurated)
    sessions = Counter(monday(began(session)) for session in talked)
    counts = Counter((monday(at), active) for (_, at), active in messages.items())
    first_active = min((p[0] for one in lessons.values() for p in past.active_periods(one)), default=None)
    recently = max((session.last_at for session in talked), default=0) - STILL_DAYS * DAY
    still = [_repeated(past, one, by_lesson[one.id], recently) for one in lessons.values() if one.live]
    while_active = sum(messages.values())
    answer, because = _answer(curated, Counter(session for session, _ in messages), first_active)
    if answer == "Yes." and not past.uses_model and past.queries.with_waiting_messages([Progress.DONE]):
        answer, because = "Not clearly.", f"{because} But a model searched earlier ones, and notices more."
    return Repeats(
        answer,
        because,
        caveats=_caveats(past, len(talked) - len(curated)),
        before_active=len(messages) - while_active,
        while_active=while_active,
        weeks=[
            RepeatWeek(week, sessions[week], counts[week, False], counts[week, True])
            for week in sorted({*sessions, *(week for week, _ in counts)})
        ],
        still_repeated=sorted(filter(None, still), key=lambda one: (-one.while_active, -one.repeats)),
    )


def _repeats_of(past: Timeline, lesson: Lesson, lessons: dict[str, Lesson]) -> list[_Repeat]:
    periods: list[Period] = past.active_periods(lesson)
    if lesson.refines in lessons:  # the agent had it in its earlier words
        periods = periods + past.active_periods(lessons[lesson.refines])
    # What a combined lesson took over from its sources were different lessons, not repeats.
    is_combined = len(lesson.replaces) > 1 and not lesson.refines
    found: dict[tuple[str, bool], _Repeat] = {}
    first_session = None
    for session, at in past.teachings.get(lesson.id, []):
        if is_combined and at <= lesson.created_at:
            continue
        active = any(start <= at < end for start, end in periods)
        was_known = active or (at > lesson.created_at and (lesson.origin == "user" or is_combined))
        if first_session is None:
            first_session = "" if was_known else session
        if session != first_session or active:
            found.setdefault((session, active), _Repeat(session, at, active))
    return list(found.values())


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
        return (
            "Too early to tell.",
            f"{so_far}. Since you accepted a lesson: {counted(len(later), 'session')}.",
        )
    when = "before you accepted a lesson"
    if len(earlier) < MIN_SESSIONS:  # no history was read, so the first sessions stand in for it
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


def _caveats(past: Timeline, uncurated: int) -> list[str]:
    found = []
    if uncurated:
        found.append(
            f"Not yet searched for repeats: {counted(uncurated, 'session')}. `observer scan` does that."
        )
    if not past.uses_model:
        found.append("Without a model, only a repeat in the same words is noticed.")
    return found


def _repeated(past: Timeline, lesson: Lesson, repeats: list[_Repeat], recently: float) -> Repeated | None:
    open_repeats = [one for one in repeats if one.while_active or not lesson.active]
    if not open_repeats or (last := open_repeats[-1]).at < recently:
        return None
    step, command = _next_step(past, lesson, last)
    active = sum(one.while_active for one in repeats)
    return Repeated(lesson.id, lesson.text, lesson.status, len(repeats), active, iso(last.at), step, command)


def _next_step(past: Timeline, lesson: Lesson, last: _Repeat) -> tuple[str, str]:
    guard, name = lesson.guard, lesson.id
    if not lesson.active:
        return "It is not active", f"observer accept {name}"
    if guard and past.guards.get(name) and past.guards[name][-1].since > last.at:
        return "You have guarded it since. Watch it", f"observer show {name}"
    seen = past.queries.sightings(name)
    if not any(last.session in seen.get(what, ()) for what in ("shown", "warned", "blocked")):
        return "The agent was not given it. See when it is", f"observer show {name}"
    if guard and last.session in seen.get("insisted", ()) and not guard.block:
        return "The agent insisted. Refuse always", f"observer guard {name} --block"
    if guard and last.session in seen.get("warned", ()) and not (guard.block or guard.once):
        return "A warning comes too late. Refuse once", f"observer guard {name} --once"
    if guard:
        return "Its guard did not prevent it. Reword it", f"observer edit {name} --text TEXT"
    if lesson.suggested_guard:
        return "Turn on its suggested guard", f"observer guard {name} --once"
    return "The agent had it. Guard or reword it", f"observer edit {name} --text TEXT"
