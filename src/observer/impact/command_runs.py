"""The commands that agents ran: which are reliable, which fail, and the fixes known for those."""

from collections import defaultdict, deque

from msgspec import Struct

from observer.core.model import LIVE, Event, Kind, Status
from observer.core.times import iso
from observer.impact.measure import KnownFailures
from observer.lessons.grounding import error_line
from observer.store.lessons import Filter
from observer.store.store import Store

RELIABLE_RUNS = 3
LAST_RUNS = 20
ERRORS_KEPT = 3


class LessonStatus(Struct):
    id: str
    text: str
    status: Status


class ReliableCommand(Struct):
    command: str
    runs: int
    mean_duration_ms: int | None


class FailingCommand(Struct):
    command: str
    runs: int
    passed: int
    pass_rate: float
    errors: list[str]
    fix: LessonStatus | None


class Run(Struct):
    command: str
    at: str
    failed: bool
    exit_code: int | None
    duration_ms: int | None


class Cost(Struct):
    name: str
    expected: float
    actual: float
    ratio: float


class Commands(Struct):
    runs: int = 0
    failed: int = 0
    failed_behind_a_pipe: int = 0
    reliable: list[ReliableCommand] = []
    failing: list[FailingCommand] = []
    last_runs: list[Run] = []
    costs: list[Cost] = []


class _Tally(Struct):
    """The runs of one command."""

    runs: int = 0
    passed: int = 0
    durations_ms: list[int] = []
    expected_cost: float = 0
    actual_cost: float = 0
    errors: dict[str, Event] = {}  # the first failure with each error line

    def add(self, event: Event) -> None:
        self.runs += 1
        self.passed += not event.failed
        if event.duration_ms is not None:
            self.durations_ms.append(event.duration_ms)
        if event.expected_cost is not None and event.actual_cost is not None:
            self.expected_cost += event.expected_cost
            self.actual_cost += event.actual_cost
        if event.failed and len(self.errors) < ERRORS_KEPT:
            self.errors.setdefault(error_line(event.output), event)


def commands(store: Store, project_id: str | None, fix_statuses: tuple[Status, ...] = LIVE) -> Commands:
    """Count the runs of each exact command. A call that was refused, or has no known result, is no run."""
    found, fixes = Commands(), _fixes(store, project_id, fix_statuses)
    by_text: defaultdict[str, _Tally] = defaultdict(_Tally)
    last: deque[Event] = deque(maxlen=LAST_RUNS)
    for event in store.events.of_kind("command", project_id):
        if event.failed or event.outcome == "passed":
            last.appendleft(event)
            by_text[event.text.strip()].add(event)
            found.failed_behind_a_pipe += event.outcome == "masked"
    for text, tally in sorted(by_text.items(), key=lambda item: -item[1].runs):
        runs, passed, durations = tally.runs, tally.passed, tally.durations_ms
        found.runs += runs
        found.failed += runs - passed
        if passed < runs:
            errors, fix = list(filter(None, tally.errors)), _first_fix(fixes, *tally.errors.values())
            found.failing.append(FailingCommand(text, runs, passed, round(passed / runs, 2), errors, fix))
        elif runs >= RELIABLE_RUNS:
            mean_ms = round(sum(durations) / len(durations)) if durations else None
            found.reliable.append(ReliableCommand(text, runs, mean_ms))
        if tally.expected_cost:
            expected, actual = tally.expected_cost, tally.actual_cost
            found.costs.append(Cost(text, round(expected, 6), round(actual, 6), round(actual / expected, 2)))
    found.failing.sort(key=lambda command: command.passed - command.runs)
    found.last_runs = [Run(e.text, iso(e.at), e.failed, e.exit_code, e.duration_ms) for e in last]
    return found


def known_fix(store: Store, project_id: str, failure: Event) -> LessonStatus | None:
    return _first_fix(_fixes(store, project_id, LIVE), failure)


def _fixes(store: Store, project_id: str | None, statuses: tuple[Status, ...]) -> KnownFailures:
    projects = [project_id, None] if project_id else None
    return KnownFailures(store.lessons.find(Filter(statuses=statuses, kinds=[Kind.FIX], projects=projects)))


def _first_fix(fixes: KnownFailures, *failures: Event) -> LessonStatus | None:
    fix = next(filter(None, map(fixes.best, failures)), None)
    return LessonStatus(fix.id, fix.text, fix.status) if fix else None
