"""Whether a lesson helps: its violations before it was active, against those while it was.

A session that violated the lesson is a *lapse*, as in the JSON. Which violations can be seen depends on the
lesson's guard, so both sides use the present guard, and the count of later sessions restarts when it changes.
A lesson's record includes that of its predecessors: those promoted, combined or merged into it.
"""

from bisect import bisect_left
from collections import defaultdict
from functools import cached_property
from itertools import dropwhile
from math import comb, inf

from msgspec import Struct

from observer.config import settings
from observer.core.model import NEEDS_MODEL, NEEDS_OFFLINE, TAUGHT_KINDS, Lesson, Status
from observer.core.text import counted
from observer.impact.measure import TRIED_FROM, began, rules_of
from observer.lessons.succession import earlier_selves
from observer.store.events import Session
from observer.store.store import Store

MIN_SESSIONS_AFTER = 5
MIN_LAPSES = 2  # one proves nothing: every lesson was taught once
MAX_CHANCE = 0.1
HELPS, NOT_HELPING, TOO_EARLY, NOT_MEASURABLE = "helps", "not helping", "too early to tell", "not measurable"

Period = tuple[float, float]


class LapseCount(Struct):
    sessions: int = 0
    lapses: int = 0

    @property
    def rate(self) -> float:
        return self.lapses / max(1, self.sessions)


class Effect(Struct):
    """A lesson's measured effect. Each number counts sessions."""

    shown: int
    followed: int
    broken: int
    warned: int
    blocked: int
    insisted: int
    taught_again: int
    before: LapseCount  # before it was first active
    after: LapseCount  # while it was active, since its guard last changed
    given: LapseCount  # those of `after` in which an agent was given the lesson
    verdict: str = ""
    because: str = ""  # why there is no verdict

    @property
    def summary(self) -> str:
        if self.verdict == NOT_MEASURABLE:
            return f"{self.verdict}: {self.because}"
        before = f"{self.before.lapses} of {counted(self.before.sessions, 'session')} before"
        counts = f"{self.verdict}: violated in {before}, {self.after.lapses} of {self.after.sessions} since"
        return f"{counts}; {self.because}" if self.because else counts

    @property
    def counts(self) -> str:
        taught = f"shown in {self.shown}, repeated in {self.taught_again}"
        return f"{taught}, followed in {self.followed}, broken in {self.broken}"


class Timeline:
    """When these lessons were active and taught, and when sessions began, read once for all of them."""

    def __init__(self, store: Store, lessons: list[Lesson], project_id: str | None = None) -> None:
        """With `project_id`, only that project's sessions count, also for a global lesson."""
        self.store, self.lessons, self.project_id = store, lessons, project_id
        self._earlier = earlier_selves(store)
        ids = list({one.id for lesson in lessons for one in self.family(lesson)})
        self.sessions = {s.key: s for s in store.sessions.of_project(project_id) if s.messages or s.commands}
        self.guards_tried_from: dict[str, float] = store.meta.get(TRIED_FROM, {})
        self.uses_model = settings.load(store.home).curator.uses_model
        # In these sessions a repeat could not have been noticed yet.
        waiting = NEEDS_MODEL if self.uses_model else NEEDS_OFFLINE
        self.uncurated = set(store.activity.sessions_with_messages(waiting))
        self.teachings: dict[str, list[tuple[str, float]]] = {name: [] for name in ids}  # session and time
        for lesson_id, session, at in store.activity.teachings(ids):
            self.teachings[lesson_id].append((session, self.clamped(session, at)))
        self._joined: dict[tuple[str, str | None], list[Period]] = {}
        self._periods: dict[str, list[Period]] = {name: [] for name in ids}
        for lesson_id, at, status in store.activity.status_changes(ids):
            periods = self._periods[lesson_id]
            is_open = bool(periods) and periods[-1][1] == inf
            if status == Status.ACTIVATED and not is_open:
                periods.append((at, inf))
            elif status != Status.ACTIVATED and is_open:
                periods[-1] = (periods[-1][0], at)

    def family(self, lesson: Lesson) -> list[Lesson]:
        """Return the lesson, and then its predecessors."""
        return [lesson, *self._earlier.get(lesson.id, ())]

    def active_periods(self, lesson: Lesson, project_id: str | None = None) -> list[Period]:
        """Return when the lesson was active in this project, or in any."""
        if (known := self._joined.get((lesson.id, project_id))) is not None:
            return known
        there = (one for one in self.family(lesson) if not project_id or one.project_id in (None, project_id))
        joined = self._joined[lesson.id, project_id] = []
        for start, end in sorted(period for one in there for period in self.own_periods(one)):
            if joined and start <= joined[-1][1]:
                joined[-1] = (joined[-1][0], max(end, joined[-1][1]))
            else:
                joined.append((start, end))
        return joined

    def is_included(self, lesson: Lesson, session_key: str) -> bool:
        """Return whether a session counts. For a project's own lesson all do, also those never read."""
        return bool(lesson.project_id) or not self.project_id or session_key in self.sessions

    def was_active(self, lesson: Lesson, session_key: str, at: float) -> bool:
        session = self.sessions.get(session_key)
        periods = self.active_periods(lesson, session.project_id if session else None)
        return is_within(self.clamped(session_key, at), periods)

    def activity(self, lesson: Lesson) -> defaultdict[str, dict[str, float]]:
        """Return, for each thing that happened to the lesson, its sessions and the last time in each."""
        found: defaultdict[str, dict[str, float]] = defaultdict(dict)
        for one in self.family(lesson):
            has_same_rules = not lesson.guard or (one.guard and rules_of(one.guard) <= rules_of(lesson.guard))
            for what, key, at in self.store.activity.all_of(one.id):
                if (what != "met" or has_same_rules) and self.is_included(lesson, key):
                    found[what][key] = max(at, found[what].get(key, 0))
        return found

    def guard_changed_at(self, lesson: Lesson) -> float:
        """Return when the user last set, changed or removed the guard, or 0. Inheriting one is no change."""

        def changed_at(heir: Lesson, others: list[Lesson]) -> float:
            at = decided_at(heir, "guard")
            givers = [old for old in others if decided_at(old, "status") == at]
            if not givers or rules_of(heir.guard) != set().union(*(rules_of(old.guard) for old in givers)):
                return at
            return max(changed_at(old, [one for one in others if one not in givers]) for old in givers)

        return changed_at(lesson, [old for old in self.family(lesson)[1:] if old.guard])

    def own_periods(self, lesson: Lesson) -> list[Period]:
        periods = self._periods[lesson.id]
        # One that came from another machine was active there before its history here begins.
        if since := lesson.activated_at:
            start, end = periods[0] if periods else (since, inf if lesson.active else since)
            periods = [(min(since, start), end), *periods[1:]]

        def reached_no_session(period: Period) -> bool:  # as after a wrong key and its undo
            return period[1] < inf and not self.count(lesson.project_id, period, curated_only=False)

        return list(dropwhile(reached_no_session, periods))

    def clamped(self, session_key: str, at: float) -> float:
        """Return a time from a transcript, but no later than when we read it: its clock may be wrong."""
        session = self.sessions.get(session_key)
        return min(at, session.grown_at or at) if session else at

    def count(self, project_id: str | None, period: Period, *, curated_only: bool) -> int:
        """Count the sessions that began in a period."""
        starts = self._starts.get((project_id, curated_only), [])
        return max(0, bisect_left(starts, period[1]) - bisect_left(starts, period[0]))

    @cached_property
    def _starts(self) -> dict[tuple[str | None, bool], list[float]]:
        starts: dict[tuple[str | None, bool], list[float]] = {}
        for session in sorted(self.sessions.values(), key=began):
            for scope in (None, session.project_id):
                for curated_only in {False, session.key not in self.uncurated}:
                    starts.setdefault((scope, curated_only), []).append(began(session))
        return starts


def effect(store: Store, lesson: Lesson, timeline: Timeline | None = None) -> Effect:
    """Count a lesson's sessions and judge it. Pass one `timeline` when asking about many lessons."""
    timeline = timeline or Timeline(store, [lesson], lesson.project_id)
    seen, restart = timeline.activity(lesson), timeline.guard_changed_at(lesson)
    taught = {key: at for key, at in timeline.teachings[lesson.id] if timeline.is_included(lesson, key)}
    broken = seen["broken"] if lesson.fix else {}
    lapses = broken | (taught if lesson.kind in TAUGHT_KINDS else {})
    if lesson.guard:
        # A call that the hook saw go through is a lapse, also where no transcript of it was read.
        let_through = [(key, at) for key, at in (seen["warned"] | seen["insisted"]).items() if at >= restart]
        for key, at in [*seen["met"].items(), *let_through]:
            lapses[key] = max(at, lapses.get(key, 0))

    active = timeline.active_periods(lesson, timeline.project_id)
    is_candidate = not timeline.active_periods(lesson)

    def while_active(sessions: dict[str, float]) -> set[str]:
        """For a candidate all sessions count, to show how often it would have been needed."""
        return {key for key, at in sessions.items() if is_candidate or timeline.was_active(lesson, key, at)}

    found = Effect(
        shown=len(seen["shown"]),
        followed=0,
        broken=len(while_active(broken) | while_active(seen["met"])),
        warned=len(seen["warned"]),
        blocked=len(seen["blocked"]),
        insisted=len(seen["insisted"]),
        taught_again=sum(at > active[0][0] for at in taught.values()) if active else 0,
        before=LapseCount(),
        after=LapseCount(),
        given=LapseCount(),
    )
    given, followed = {*seen["shown"], *seen["warned"], *seen["blocked"]}, while_active(seen["followed"])
    for scope in _judged_in(timeline, lesson, lapses):
        quiet = _count_lapses(found, timeline, lesson, scope, given, lapses)
        followed.update(session.key for session in quiet if lesson.guard and session.commands)
    found.followed = len(followed)
    misses_lapses = _needs_curator(lesson) and bool(seen["met"])
    found.verdict, found.because = _verdict(lesson, found, misses_lapses=misses_lapses)
    return found


def _needs_curator(lesson: Lesson) -> bool:
    """With neither a guard nor a fix, the only lapses are repeats, which the curator has to notice."""
    return not lesson.guard and not lesson.fix


def _judged_in(timeline: Timeline, lesson: Lesson, lapses: dict[str, float]) -> set[str | None]:
    """Return the projects whose sessions are compared. None stands for all.

    A promoted lesson keeps its verdict: another project counts only once it has a lapse.
    """
    if only := lesson.project_id or timeline.project_id:
        return {only}
    first = {one.project_id for one in timeline.family(lesson) if one.project_id and one.activated_at}
    lapsed = (timeline.sessions[key].project_id for key in lapses if key in timeline.sessions)
    return {*first, *lapsed} if first else {None}


def _count_lapses(
    found: Effect,
    timeline: Timeline,
    lesson: Lesson,
    scope: str | None,
    given: set[str],
    lapses: dict[str, float],
) -> list[Session]:
    """Add a project's sessions to `found`. Return those that were given the lesson and had no lapse."""
    active, restart = timeline.active_periods(lesson, scope), timeline.guard_changed_at(lesson)
    first_active = active[0][0] if active else inf
    earlier = (timeline.guards_tried_from.get(lesson.id, 0), first_active)
    periods = [(max(start, restart), end) for start, end in active]
    before, after, curated_only, quiet = found.before, found.after, _needs_curator(lesson), []
    before.sessions += timeline.count(scope, earlier, curated_only=curated_only)
    after.sessions += sum(timeline.count(scope, period, curated_only=curated_only) for period in periods)
    for key in given | lapses.keys():
        if not (session := timeline.sessions.get(key)) or scope not in (None, session.project_id):
            continue
        is_counted = not (curated_only and key in timeline.uncurated)
        in_before = is_counted and is_within(began(session), [earlier])
        in_after = is_counted and is_within(began(session), periods)
        # A session that was under way at a change counts where its lapse fell.
        lapse = timeline.clamped(key, lapses[key]) if key in lapses else None
        if lapse is not None and lapse < first_active:
            before.sessions += not in_before
            before.lapses += 1
        elif lapse is not None and is_within(lapse, periods):
            before.sessions -= in_before
            after.sessions += not in_after
            after.lapses += 1
            found.given.sessions += key in given
            found.given.lapses += key in given
        elif in_after and key in given:
            found.given.sessions += 1
            quiet.append(session)
    return quiet


def decided_at(lesson: Lesson, part: str) -> float:
    """Return when the user last decided this part of the lesson, or 0 if never."""
    return lesson.decided[part][1] if part in lesson.decided else 0


def is_within(at: float, periods: list[Period]) -> bool:
    return any(start <= at < end for start, end in periods)


def fell(before: LapseCount, after: LapseCount) -> bool:
    """Return whether lapses became rarer by more than chance explains: Fisher's exact test, one-sided."""
    if before.lapses < MIN_LAPSES or after.sessions < MIN_SESSIONS_AFTER:
        return False
    lapses = before.lapses + after.lapses
    as_few = sum(comb(after.sessions, n) * comb(before.sessions, lapses - n) for n in range(after.lapses + 1))
    return as_few / comb(before.sessions + after.sessions, lapses) <= MAX_CHANCE


def _verdict(lesson: Lesson, found: Effect, *, misses_lapses: bool) -> tuple[str, str]:
    """`misses_lapses`: a guard that detected violations is now off, so quiet sessions prove nothing."""
    before, after, given = found.before, found.after, found.given
    if not lesson.activated_at:
        return "not active yet", ""
    if misses_lapses and not after.lapses:
        return NOT_MEASURABLE, "the guard that detected its violations was turned off"
    if not after.lapses and not before.lapses:
        return NOT_MEASURABLE, "no recorded session violated it"
    has_halved = given.lapses <= before.rate * given.sessions / 2
    if after.sessions >= MIN_SESSIONS_AFTER and given.lapses >= MIN_LAPSES and not has_halved:
        return NOT_HELPING, ""
    if has_halved and after.rate <= before.rate / 2 and fell(before, given) and not misses_lapses:
        return HELPS, ""
    if after.sessions and not given.sessions:
        return TOO_EARLY, "no agent was given it in those sessions"
    if not after.lapses and before.lapses < MIN_LAPSES:
        return TOO_EARLY, "it was violated only once"
    return TOO_EARLY, ""
