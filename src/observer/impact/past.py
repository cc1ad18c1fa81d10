"""What was so at the time: when lessons were active, taught and guarded, and when sessions began."""

from bisect import bisect_left
from functools import cached_property
from itertools import dropwhile

from observer.config import settings
from observer.core.model import NEEDS_MODEL, NEEDS_OFFLINE, Lesson, Status
from observer.impact.measuring import began
from observer.store.events import Session
from observer.store.sightings import Outcomes
from observer.store.store import Store

FOREVER = float("inf")
Period = tuple[float, float]


class Past:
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
