"""The commands that agents ran: which are reliable, which fail, and the fixes known for those."""

from collections import deque

from msgspec import Struct

from observer.core.model import LIVE, Event, Kind, Status
from observer.core.times import iso
from observer.impact.measure import KnownFailures
from observer.lessons.grounding import error_line
from observer.store.lessons import Filter
from observer.store.store import Store

RELIABLE_RUNS = 3
LAST_RUNS = 20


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
    runs: int
    failed: int
    failed_behind_a_pipe: int
    reliable: list[ReliableCommand]
    failing: list[FailingCommand]
    last_runs: list[Run]
    costs: list[Cost]


class _Runs(Struct):
    runs: int = 0
    passed: int = 0
    masked: int = 0
    timed: int = 0
    total_ms: int = 0
    expected_cost: float = 0
    actual_cost: float = 0
    errors: dict[str, Event] = {}


def commands(store: Store, project_id: str | None, fix_statuses: tuple[Status, ...] = LIVE) -> Commands:
    """A command is its exact text. A call that was refused, or whose result is unknown, is no run."""
    by_text: dict[str, _Runs] = {}
    last: deque[Event] = deque(maxlen=LAST_RUNS)
    for event in store.events.of_kind("command", project_id):
        if event.failed or event.outcome == "passed":
            last.append(event)
            _count(by_text.setdefault(event.text.strip(), _Runs()), event)
    where = Filter(
        statuses=fix_statuses, kinds=[Kind.FIX], projects=[project_id, None] if project_id else None
    )
    fixes = KnownFailures(store.lessons.find(where))
    ranked = sorted(by_text.items(), key=lambda item: -item[1].runs)
    return Commands(
        runs=sum(one.runs for one in by_text.values()),
        failed=sum(one.runs - one.passed for one in by_text.values()),
        failed_behind_a_pipe=sum(one.masked for one in by_text.values()),
        reliable=[
            ReliableCommand(
                command=text,
                runs=one.runs,
                mean_duration_ms=round(one.total_ms / one.timed) if one.timed else None,
            )
            for text, one in ranked
            if one.passed == one.runs >= RELIABLE_RUNS
        ],
        failing=[
            FailingCommand(
                command=text,
                runs=one.runs,
                passed=one.passed,
                pass_rate=round(one.passed / one.runs, 2),
                errors=list(filter(None, one.errors)),
                fix=_known_fix(fixes, list(one.errors.values())),
            )
            for text, one in sorted(ranked, key=lambda item: item[1].passed - item[1].runs)
            if one.passed < one.runs
        ],
        last_runs=[
            Run(
                command=e.text,
                at=iso(e.at),
                failed=e.failed,
                exit_code=e.exit_code,
                duration_ms=e.duration_ms,
            )
            for e in reversed(last)
        ],
        costs=[
            Cost(
                name=text,
                expected=round(one.expected_cost, 6),
                actual=round(one.actual_cost, 6),
                ratio=round(one.actual_cost / one.expected_cost, 2),
            )
            for text, one in ranked
            if one.expected_cost
        ],
    )


def known_fix(store: Store, project_id: str, failure: Event) -> LessonStatus | None:
    fixes = store.lessons.find(Filter(statuses=LIVE, kinds=[Kind.FIX], projects=[project_id, None]))
    return _known_fix(KnownFailures(fixes), [failure])


def _known_fix(fixes: KnownFailures, failures: list[Event]) -> LessonStatus | None:
    fix = fixes.best(failures)
    return LessonStatus(id=fix.id, text=fix.text, status=fix.status) if fix else None


def _count(runs: _Runs, event: Event) -> None:
    runs.runs += 1
    runs.passed += not event.failed
    runs.masked += event.outcome == "masked"
    if event.duration_ms is not None:
        runs.timed += 1
        runs.total_ms += event.duration_ms
    if event.expected_cost is not None and event.actual_cost is not None:
        runs.expected_cost += event.expected_cost
        runs.actual_cost += event.actual_cost
    if event.failed and len(runs.errors) < 3:
        runs.errors.setdefault(error_line(event.output), event)
