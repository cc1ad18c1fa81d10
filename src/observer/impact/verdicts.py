"""Whether a lesson helps: its lapses before it was active, against those while it was.

What can be seen of a lapse depends on the guard of the time. So each guard that the lesson has had, and the
time without one, is compared with the earlier sessions as that same guard sees them.
"""

from bisect import bisect_left, bisect_right
from functools import cached_property
from itertools import dropwhile
from math import comb

from msgspec import Struct, field
from msgspec.structs import replace

from observer.config import settings
from observer.core.model import NEEDS_MODEL, NEEDS_OFFLINE, TAUGHT_KINDS, Guard, Lesson, Status
from observer.core.text import counted
from observer.impact.measure import began
from observer.store.events import Session
from observer.store.sightings import GuardVersion, Outcomes
from observer.store.store import Store

# What was so at the time: when lessons were active, taught and guarded, and when sessions began.
FOREVER = float("inf")
Period = tuple[float, float]


class Timeline:
    """Read once for all the lessons asked about, so that no lesson walks all sessions."""

    def __init__(self, store: Store, lessons: list[Lesson], project_id: str | None = None) -> None:
        self.store, self.queries, self.lessons = store, Outcomes(store.database), lessons
        ids = [lesson.id for lesson in lessons]
        self.sessions = {s.key: s for s in store.sessions.of_project(project_id) if s.messages or s.commands}
        self.guards = self.queries.guard_versions()
        self.teachings: dict[str, list[tuple[str, float]]] = {}  # session and time, oldest first
        for lesson_id, session, at in self.queries.teachings(ids):
            self.teachings.setdefault(lesson_id, []).append((session, self.moment(session, at)))
        self._periods: dict[str, list[Period]] = {}
        for lesson_id, at, status in self.queries.status_changes(ids):
            periods = self._periods.setdefault(lesson_id, [])
            is_open = bool(periods) and periods[-1][1] == FOREVER
            if status == Status.ACTIVATED and not is_open:
                periods.append((at, FOREVER))
            elif status != Status.ACTIVATED and is_open:
                periods[-1] = (periods[-1][0], at)

    def active_periods(self, lesson: Lesson) -> list[Period]:
        periods = self._periods.get(lesson.id, [])
        # One that came from another machine was active there before its history here begins.
        if since := lesson.activated_at:
            start, end = periods[0] if periods else (since, FOREVER if lesson.active else since)
            periods = [(min(since, start), end), *periods[1:]]

        def reached_no_session(period: Period) -> bool:  # as after a wrong key and its undo
            return period[1] < FOREVER and not self.count(lesson.project_id, period, curated_only=False)

        return list(dropwhile(reached_no_session, periods))

    def moment(self, session_key: str, at: float) -> float:
        """Whatever a transcript's clock said, nothing happened later than we read it."""
        session = self.sessions.get(session_key)
        return min(at, session.grown_at or at) if session else at

    @cached_property
    def uses_model(self) -> bool:
        return settings.load(self.store.home).curator.uses_model

    @cached_property
    def uncurated(self) -> set[str]:
        """The sessions in which a repeat could not have been noticed yet."""
        return set(self.queries.with_waiting_messages(NEEDS_MODEL if self.uses_model else NEEDS_OFFLINE))

    def count(self, project_id: str | None, period: Period, *, curated_only: bool) -> int:
        """The sessions that began in a period."""
        starts = self._starts.get((project_id, curated_only), [])
        return max(0, bisect_left(starts, period[1]) - bisect_left(starts, period[0]))

    def session(self, key: str, project_id: str | None) -> Session | None:
        found = self.sessions.get(key)
        return found if found and project_id in (None, found.project_id) else None

    @cached_property
    def _starts(self) -> dict[tuple[str | None, bool], list[float]]:
        starts: dict[tuple[str | None, bool], list[float]] = {}
        for session in sorted(self.sessions.values(), key=began):
            for scope in (None, session.project_id):
                for curated_only in {False, session.key not in self.uncurated}:
                    starts.setdefault((scope, curated_only), []).append(began(session))
        return starts


MIN_SESSIONS_AFTER = 5
MIN_LAPSES = 2  # one proves nothing: every lesson was taught once
MAX_CHANCE = 0.1
HELPS, NOT_HELPING, TOO_EARLY, NOT_MEASURABLE = "helps", "not helping", "too early to tell", "not measurable"


class LapseCount(Struct):
    """The sessions before a lesson was first active, or those while it was."""

    sessions: int = 0
    lapses: int = 0


class Effect(Struct):
    """Each number counts sessions."""

    shown: int
    followed: int
    broken: int
    warned: int
    blocked: int
    insisted: int
    taught_again: int
    before: LapseCount
    after: LapseCount
    given: LapseCount  # those of `after` in which an agent was given the lesson
    verdict: str
    because: str  # why there is no verdict


class GuardPeriod(Struct, eq=False):
    """One way of seeing lapses, and the periods in which the lesson was active with it."""

    lapses: dict[str, float]  # by session
    seen_from: float = 0
    curated_only: bool = False  # it sees only what the user said again
    is_partial: bool = False  # it is known to miss lapses, so its quiet sessions prove nothing
    periods: list[Period] = []
    before: LapseCount = field(default_factory=LapseCount)
    after: LapseCount = field(default_factory=LapseCount)
    given: LapseCount = field(default_factory=LapseCount)

    def add(self, period: Period, active: list[Period]) -> None:
        """Add the parts of a period in which the lesson was active."""
        overlaps = ((max(period[0], start), min(period[1], end)) for start, end in active)
        self.periods += [(start, end) for start, end in overlaps if start < end]

    def covers(self, at: float) -> bool:
        index = bisect_right(self.periods, (at, FOREVER))
        return bool(index) and at < self.periods[index - 1][1]

    def expected(self, sessions: int) -> float:
        return self.before.lapses / max(1, self.before.sessions) * sessions


def proof(store: Store, lesson: Lesson, past: Timeline | None = None) -> Effect:
    """Give one `past` when asking about many lessons."""
    past = past or Timeline(store, [lesson], lesson.project_id)
    seen = past.queries.sightings(lesson.id)
    shown, warned, blocked, insisted = (seen.get(w, {}) for w in ("shown", "warned", "blocked", "insisted"))
    taught, given = dict(past.teachings.get(lesson.id, [])), {*shown, *warned, *blocked}
    periods = past.active_periods(lesson)
    first_active = periods[0][0] if periods else FOREVER
    broken = seen.get("broken", {}) if lesson.fix else {}
    always = broken | (taught if lesson.kind in TAUGHT_KINDS else {})
    unguarded = GuardPeriod(always, curated_only=not lesson.fix)
    watches, current = _watches(past.guards.get(lesson.id, []), unguarded, seen, periods)
    followed = set(seen.get("followed", {}))
    for watch in watches:
        clean = _count(past, lesson, watch, first_active, given)
        followed.update(clean if watch.lapses is not always else ())
    # A stretch in which no lapse could be seen says nothing for the lesson.
    telling = [
        one for one in watches if one.after.lapses or (one.before.lapses and not one.is_partial)
    ] or watches
    main = max(telling, key=lambda one: (one.after.sessions, one.before.lapses))
    after, when_given = _sum([one.after for one in telling]), _sum([one.given for one in telling])
    verdict, because = _verdict(lesson, telling, after, when_given, is_watched=current in telling)
    return Effect(
        shown=len(shown),
        followed=len(followed),
        broken=len({*broken, *(key for what in seen if what.startswith("met:") for key in seen[what])}),
        warned=len(warned),
        blocked=len(blocked),
        insisted=len(insisted),
        taught_again=sum(at > first_active for at in taught.values()),
        before=main.before,
        after=after,
        given=when_given,
        verdict=verdict,
        because=because,
    )


def _watches(
    versions: list[GuardVersion],
    unguarded: GuardPeriod,
    seen: dict[str, dict[str, float]],
    active: list[Period],
) -> tuple[list[GuardPeriod], GuardPeriod]:
    """A watch for each set of rules that the lesson has had, and for the times with none; and today's."""
    by_rules: dict[Guard | None, GuardPeriod] = {None: unguarded}
    if unguarded.curated_only and any(version.sighting in seen for version in versions):
        by_rules[None] = GuardPeriod(unguarded.lapses, curated_only=True, is_partial=True)
    current = unguarded
    current.add((0, versions[0].since if versions else FOREVER), active)
    for version in versions:
        rules = version.guard and replace(version.guard, block=False, once=False)
        current = by_rules.setdefault(rules, GuardPeriod(dict(unguarded.lapses), version.seen_from or 0))
        current.add((version.since, version.until), active)
        for key, at in seen.get(version.sighting, {}).items():
            current.lapses[key] = max(at, current.lapses.get(key, 0))
    # A call that the hook saw go through is a lapse, also where no transcript of it was read.
    for key, at in (seen.get("warned", {}) | seen.get("insisted", {})).items():
        for watch in (one for rules, one in by_rules.items() if rules and one.covers(at)):
            watch.lapses[key] = max(at, watch.lapses.get(key, 0))
    return list(dict.fromkeys([unguarded, *by_rules.values()])), current


def _count(
    past: Timeline, lesson: Lesson, watch: GuardPeriod, first_active: float, given: set[str]
) -> list[str]:
    """Count the watch's sessions and lapses. Return the sessions that had the lesson and kept to it."""
    scope, curated_only = lesson.project_id, watch.curated_only
    watch.before.sessions = past.count(scope, (watch.seen_from, first_active), curated_only=curated_only)
    watch.after.sessions = sum(past.count(scope, one, curated_only=curated_only) for one in watch.periods)
    clean = []
    for key in given | watch.lapses.keys():
        if not (session := past.session(key, scope)):
            continue
        is_counted = not (curated_only and key in past.uncurated)
        in_before = is_counted and watch.seen_from <= began(session) < first_active
        in_after = is_counted and watch.covers(began(session))
        # A session that was under way at a change counts where its lapse fell.
        lapse = past.moment(key, watch.lapses[key]) if key in watch.lapses else None
        if lapse is not None and lapse < first_active:
            watch.before.sessions += not in_before
            watch.before.lapses += 1
        elif lapse is not None and watch.covers(lapse):
            watch.before.sessions -= in_before
            watch.after.sessions += not in_after
            watch.after.lapses += 1
            watch.given.sessions += key in given
            watch.given.lapses += key in given
        elif in_after and key in given:
            watch.given.sessions += 1
            clean += [key] * bool(session.commands)
    return clean


def fell(before: LapseCount, after: LapseCount) -> bool:
    """Whether lapses became rarer by more than chance would explain: Fisher's exact test, one-sided."""
    if before.lapses < MIN_LAPSES or after.sessions < MIN_SESSIONS_AFTER:
        return False
    lapses = before.lapses + after.lapses
    as_few = sum(comb(after.sessions, n) * comb(before.sessions, lapses - n) for n in range(after.lapses + 1))
    return as_few / comb(before.sessions + after.sessions, lapses) <= MAX_CHANCE


def _sum(sides: list[LapseCount]) -> LapseCount:
    return LapseCount(sum(side.sessions for side in sides), sum(side.lapses for side in sides))


def _verdict(
    lesson: Lesson, watches: list[GuardPeriod], after: LapseCount, given: LapseCount, *, is_watched: bool
) -> tuple[str, str]:
    if not lesson.activated_at:
        return "not active yet", ""
    if not after.lapses and not any(one.before.lapses for one in watches):
        return NOT_MEASURABLE, "no session on record went against it"
    if given.sessions:
        expected = sum(one.expected(one.given.sessions) for one in watches)
        if (
            after.sessions >= MIN_SESSIONS_AFTER
            and given.lapses >= MIN_LAPSES
            and given.lapses > expected / 2
        ):
            return NOT_HELPING, ""
        if (
            given.lapses <= expected / 2
            and after.lapses <= sum(one.expected(one.after.sessions) for one in watches) / 2
            and any(fell(one.before, one.given) for one in watches if not one.is_partial)
        ):
            return HELPS, ""
    if not is_watched:
        return NOT_MEASURABLE, "the guard that saw its lapses was changed or turned off"
    if after.sessions and not given.sessions:
        return TOO_EARLY, "no agent was given it in those sessions"
    if not after.lapses and all(one.before.lapses < MIN_LAPSES for one in watches):
        return TOO_EARLY, "it was needed only once"
    return TOO_EARLY, ""


def summary(found: Effect) -> str:
    before, after = found.before, found.after
    if found.verdict == NOT_MEASURABLE:
        return f"{found.verdict}: {found.because}"
    return (
        f"{found.verdict}: needed in {before.lapses} of {counted(before.sessions, 'session')} before, "
        f"{after.lapses} of {after.sessions} since{f'; {found.because}' * bool(found.because)}"
    )
