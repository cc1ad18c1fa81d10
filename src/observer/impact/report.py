"""What the history shows: corrections over time, commands, skills, sessions and cost."""

import time
from collections import Counter, deque
from datetime import UTC, datetime, timedelta

from msgspec import Struct
from msgspec.structs import asdict

from observer.config.phrases import Phrases
from observer.core.model import LIVE, Event, Kind, Lesson, Status
from observer.core.times import DAY, iso, start_of_day
from observer.impact import outcomes
from observer.lessons.grounding import error_line
from observer.lessons.render.publish import failure_signature
from observer.store.calls import Spend
from observer.store.lessons import Filter
from observer.store.sessions import Session
from observer.store.store import Store

RELIABLE_RUNS = 3
LAST_RUNS = 20
RECENT_SESSIONS = 10
RANKED_LESSONS = 5


class Totals(Struct):
    sessions: int
    messages: int
    corrections: int
    active_lessons: int


class Week(Struct):
    week: str
    sessions: int
    corrections: int
    corrections_per_session: float | None
    activations: int


class LessonProof(outcomes.Proof):
    id: str
    text: str


class Verdicts(Struct):
    helping_most: list[LessonProof]
    helping_least: list[LessonProof]
    verdicts: dict[str, int]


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


class Skill(Struct):
    skill: str
    invocations: int
    tokens: int
    corrections: int


class Answer(Struct):
    id: str
    question: str
    hits: int


class Answers(Struct):
    most_used: list[Answer]
    stale: list[Answer]


class RecentSession(Struct):
    session: str
    agent: str
    project: str | None
    at: str
    messages: int
    corrections: int
    taught: list[LessonStatus]


class CuratorCost(Struct):
    today: Spend
    last_30_days: Spend
    total: Spend


class Report(Struct):
    totals: Totals
    weeks: list[Week]
    lessons: Verdicts
    commands: Commands
    skills: list[Skill]
    answers: Answers
    sessions: list[RecentSession]
    curator: CuratorCost


class _Runs(Struct):
    runs: int = 0
    passed: int = 0
    masked: int = 0
    timed: int = 0
    total_ms: int = 0
    expected_cost: float = 0
    actual_cost: float = 0
    errors: dict[str, Event] = {}


def build(store: Store, project_id: str | None = None) -> Report:
    outcomes.measure(store)
    sessions = store.sessions.of_project(project_id)
    scope = [project_id, None] if project_id else None
    lessons = store.lessons.find(Filter(statuses=LIVE, projects=scope))
    return Report(
        totals=Totals(
            sessions=sum(session.messages + session.commands > 0 for session in sessions),
            messages=sum(session.messages for session in sessions),
            corrections=sum(session.corrections for session in sessions),
            active_lessons=sum(lesson.active for lesson in lessons),
        ),
        weeks=_weeks(sessions, lessons),
        lessons=_lessons(store, [lesson for lesson in lessons if lesson.active]),
        commands=commands(store, project_id),
        skills=_skills(store, project_id, sessions),
        answers=_answers(store, [lesson for lesson in lessons if lesson.kind is Kind.ANSWER]),
        sessions=_recent(store, sessions),
        curator=CuratorCost(
            today=store.calls.spend(start_of_day(time.time())),
            last_30_days=store.calls.spend(time.time() - 30 * DAY),
            total=store.calls.spend(),
        ),
    )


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
    fixes = [(fix, failure_signature(fix)) for fix in store.lessons.find(where)]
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
    return _known_fix([(fix, failure_signature(fix)) for fix in fixes], [failure])


def _known_fix(fixes: list[tuple[Lesson, tuple[str, str]]], failures: list[Event]) -> LessonStatus | None:
    for failure in failures:
        for fix, signature in fixes:
            is_unexplained_twin = fix.fix and not signature[1] and fix.fix.failed == failure.text
            if is_unexplained_twin or outcomes.is_known_failure(signature, failure):
                return LessonStatus(id=fix.id, text=fix.text, status=fix.status)
    return None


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


def _monday(at: float) -> str:
    day = datetime.fromtimestamp(at, UTC).date()
    return (day - timedelta(days=day.weekday())).isoformat()


def _weeks(sessions: list[Session], lessons: list[Lesson]) -> list[Week]:
    talked = [session for session in sessions if session.messages]
    counts = Counter(_monday(session.started_at) for session in talked)
    corrections: Counter[str] = Counter()
    for session in talked:
        corrections[_monday(session.started_at)] += session.corrections
    activations = Counter(
        _monday(lesson.activated_at) for lesson in lessons if lesson.activated_at and talked
    )
    return [
        Week(
            week=week,
            sessions=counts[week],
            corrections=corrections[week],
            corrections_per_session=round(corrections[week] / counts[week], 2) if counts[week] else None,
            activations=activations[week],
        )
        for week in sorted({*counts, *activations})
    ]


def _lessons(store: Store, active: list[Lesson]) -> Verdicts:
    sessions = {scope: store.sessions.of_project(scope) for scope in {lesson.project_id for lesson in active}}
    rows = [
        LessonProof(**asdict(outcomes.proof(store, one, sessions[one.project_id])), id=one.id, text=one.text)
        for one in active
    ]

    def gain(row: LessonProof) -> float:
        before, after = (side.lapses / max(1, side.sessions) for side in (row.before, row.after))
        return before - after

    ranked = sorted(rows, key=gain)
    return Verdicts(
        helping_most=[row for row in reversed(ranked) if row.verdict == "helps"][:RANKED_LESSONS],
        helping_least=[row for row in ranked if row.verdict == "not helping"][:RANKED_LESSONS],
        verdicts=dict(Counter(row.verdict for row in rows)),
    )


def _skills(store: Store, project_id: str | None, sessions: list[Session]) -> list[Skill]:
    """A skill is charged until the next typed message or skill. That message may be a correction."""
    with_skills = {event.session for event in store.events.of_kind("skill", project_id)}
    phrases, taught = Phrases(store.home), outcomes.correction_keys(store)
    rows: dict[str, Skill] = {}
    for session in (session for session in sessions if session.key in with_skills):
        row = None
        for event in store.events.of_session(session):
            if event.kind == "skill" and event.outcome != "denied":
                row = rows.setdefault(
                    event.text, Skill(skill=event.text, invocations=0, tokens=0, corrections=0)
                )
                row.invocations += 1
            if row:
                row.tokens += event.tokens
                row.corrections += outcomes.is_correction(event, taught, phrases)
            row = None if event.kind == "user" else row
    return sorted(rows.values(), key=lambda row: (-row.invocations, -row.tokens))


def _answers(store: Store, answers: list[Lesson]) -> Answers:
    hits = {lesson.id: len(store.sightings.of(lesson.id, "shown")) for lesson in answers}

    def rows(lessons: list[Lesson]) -> list[Answer]:
        ranked = sorted(lessons, key=lambda lesson: -hits[lesson.id])
        return [Answer(id=one.id, question=one.question or one.text, hits=hits[one.id]) for one in ranked]

    return Answers(
        most_used=rows([lesson for lesson in answers if hits[lesson.id]])[:RANKED_LESSONS],
        stale=rows([lesson for lesson in answers if lesson.attention == "stale"]),
    )


def _recent(store: Store, sessions: list[Session]) -> list[RecentSession]:
    paths = {project.id: project.path for project in store.projects.all()}
    return [
        RecentSession(
            session=session.key,
            agent=session.agent,
            project=paths.get(session.project_id),
            at=iso(session.last_at),
            messages=session.messages,
            corrections=session.corrections,
            taught=[
                LessonStatus(id=one.id, text=one.text, status=one.status)
                for one in store.lessons.taught_in([session.key])
            ],
        )
        for session in [session for session in sessions if session.messages][:RECENT_SESSIONS]
    ]
