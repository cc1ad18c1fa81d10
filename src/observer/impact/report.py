"""The report: its figures, which `--json` prints, and its tables for the terminal and the page."""

import time
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import asdict, astuple

from observer.core.model import Kind, Lesson
from observer.core.text import counted, dollars, duration
from observer.core.times import DAY, iso, local_date, local_time, start_of_day
from observer.impact import repeats
from observer.impact.command_runs import Commands, LessonStatus, commands
from observer.impact.measure import Corrections, catch_up
from observer.impact.repeats import monday
from observer.impact.verdicts import HELPS, NOT_HELPING, Effect, Timeline, effect
from observer.store.calls import Spend
from observer.store.events import Session
from observer.store.lessons import Filter
from observer.store.store import Store

RANKED = 5  # lessons that help most or least, and most used answers
RECENT_SESSIONS = 10


class Totals(Struct):
    sessions: int
    messages: int
    corrections: int
    active_lessons: int


class LessonEffect(Effect, kw_only=True):
    id: str
    text: str


class Verdicts(Struct):
    helping_most: list[LessonEffect]
    helping_least: list[LessonEffect]
    verdicts: dict[str, int]
    judged: list[LessonEffect]  # all that help or do not, those that do not first

    @property
    def summary(self) -> str:
        if not (active := sum(self.verdicts.values())):
            return "None is active. `observer review` shows the candidates."
        helps, fails = self.verdicts.get(HELPS, 0), self.verdicts.get(NOT_HELPING, 0)
        others = active - helps - fails
        parts = [
            counted(helps, "helps", "help") if helps else "",
            counted(fails, "does not help", "do not help") if fails else "",
            f"{others:,} without a verdict yet" if others else "",
        ]
        return f"{active:,} active: {', '.join(filter(None, parts))}."


class GuardCounts(Struct):
    """Each number counts sessions."""

    stopped: int
    insisted: int  # refused once, and then let through
    warned: int

    @property
    def phrases(self) -> list[str]:
        counts = {"stopped a call": self.stopped, "overruled": self.insisted, "warned": self.warned}
        return [f"{verb} in {counted(count, 'session')}" for verb, count in counts.items() if count]


class GuardRecord(GuardCounts):
    id: str
    text: str


class Guards(GuardCounts):
    on: int
    lessons: list[GuardRecord]

    @property
    def summary(self) -> str:
        if not self.on and not self.lessons:
            return "None is on. `observer guard ID` stops a mistake before it is made."
        return f"{self.on:,} on. {', '.join(self.phrases).capitalize() or 'No call has matched one yet'}."


class CuratorCost(Struct):
    today: Spend
    last_30_days: Spend
    total: Spend

    @property
    def summary(self) -> str:
        recent, total = self.last_30_days, self.total
        if not total.calls:
            return "Nothing: no model has been called."
        if total.unpriced_tokens == total.tokens > 0:
            return f"{recent.tokens:,} tokens in 30 days, {total.tokens:,} in all, at no known price."
        priced = f"{dollars(recent.usd)} in the last 30 days, {dollars(total.usd)} in all"
        if total.unpriced_tokens:
            return f"{priced}, and {total.unpriced_tokens:,} tokens at no known price."
        return f"{priced}."


class Overview(Struct):
    """The report's first screen."""

    totals: Totals
    repeats: repeats.Repeats
    lessons: Verdicts
    guards: Guards
    curator: CuratorCost


class Week(Struct):
    week: str
    sessions: int
    corrections: int
    corrections_per_session: float | None
    activations: int


class Skill(Struct):
    skill: str
    invocations: int = 0
    tokens: int = 0
    corrections: int = 0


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


class Report(Overview):
    weeks: list[Week]
    commands: Commands
    skills: list[Skill]
    answers: Answers
    sessions: list[RecentSession]


def build(store: Store, project_id: str | None = None) -> Report:
    overview, sessions = build_overview(store, project_id), store.sessions.of_project(project_id)
    lessons = [lesson for lesson in _lessons(store, project_id) if lesson.live]
    talked = [session for session in sessions if session.messages]
    return Report(
        **asdict(overview),
        weeks=_weeks(talked, lessons) if talked else [],
        commands=commands(store, project_id),
        skills=_skills(store, project_id, sessions),
        answers=_answers(store, [lesson for lesson in lessons if lesson.kind is Kind.ANSWER]),
        sessions=[_recent(store, session) for session in talked[:RECENT_SESSIONS]],
    )


def build_overview(store: Store, project_id: str | None = None) -> Overview:
    catch_up(store)
    timeline = Timeline(store, _lessons(store, project_id), project_id)
    sessions, spend, now = timeline.sessions.values(), store.calls.spend, time.time()
    return Overview(
        totals=Totals(
            sessions=len(sessions),
            messages=sum(session.messages for session in sessions),
            corrections=sum(session.corrections for session in sessions),
            active_lessons=sum(lesson.active for lesson in timeline.lessons),
        ),
        repeats=repeats.build(timeline),
        lessons=_verdicts(timeline),
        guards=_guards(timeline),
        curator=CuratorCost(spend(start_of_day(now)), spend(now - 30 * DAY), spend()),
    )


def _lessons(store: Store, project_id: str | None) -> list[Lesson]:
    return store.lessons.find(Filter(projects=[project_id, None] if project_id else None))


def _verdicts(timeline: Timeline) -> Verdicts:
    rows = [
        LessonEffect(**asdict(effect(timeline.store, lesson, timeline)), id=lesson.id, text=lesson.text)
        for lesson in timeline.lessons
        if lesson.active
    ]
    ranked = sorted(rows, key=lambda row: row.before.rate - row.after.rate)
    most = [row for row in reversed(ranked) if row.verdict == HELPS]
    least = [row for row in ranked if row.verdict == NOT_HELPING]
    return Verdicts(most[:RANKED], least[:RANKED], dict(Counter(row.verdict for row in rows)), least + most)


def _guards(timeline: Timeline) -> Guards:
    lessons = {lesson.id: lesson for lesson in timeline.lessons}
    owners = lessons | {old.id: owner for owner in timeline.lessons for old in timeline.family(owner)[1:]}
    met = {
        (owners[name].id, session, what)
        for name, session, what in timeline.store.activity.guard_results()
        if name in owners and timeline.is_included(owners[name], session)
    }
    met -= {(name, session, "blocked") for name, session, what in met if what == "insisted"}
    by_lesson = Counter((name, what) for name, _, what in met)
    in_all = Counter(what for _, what in {(session, what) for _, session, what in met})
    rows = []
    for name in {name for name, _ in by_lesson}:
        stopped, insisted, warned = (by_lesson[name, what] for what in ("blocked", "insisted", "warned"))
        rows.append(GuardRecord(stopped, insisted, warned, name, lessons[name].text))
    rows.sort(key=lambda row: (-row.stopped, -row.insisted - row.warned, row.id))
    on = sum(lesson.active and bool(lesson.guard) for lesson in timeline.lessons)
    return Guards(in_all["blocked"], in_all["insisted"], in_all["warned"], on, rows)


def _weeks(sessions: list[Session], lessons: list[Lesson]) -> list[Week]:
    counts = Counter(monday(session.started_at) for session in sessions)
    corrections = Counter(monday(s.started_at) for s in sessions for _ in range(s.corrections))
    activations = Counter(monday(lesson.activated_at) for lesson in lessons if lesson.activated_at)
    rates = {week: round(corrections[week] / count, 2) for week, count in counts.items()}
    weeks = sorted({*counts, *activations})
    return [Week(week, counts[week], corrections[week], rates.get(week), activations[week]) for week in weeks]


def _skills(store: Store, project_id: str | None, sessions: list[Session]) -> list[Skill]:
    """Charge each skill until the next typed message or skill. That message may be a correction."""
    with_skills = {event.session for event in store.events.of_kind("skill", project_id)}
    corrections = Corrections(store)
    rows: dict[str, Skill] = {}
    for session in (session for session in sessions if session.key in with_skills):
        row = None
        for event in store.events.of_session(session):
            if event.kind == "skill" and event.outcome != "denied":
                row = rows.setdefault(event.text, Skill(event.text))
                row.invocations += 1
            if row:
                row.tokens += event.tokens
                row.corrections += event in corrections
            row = None if event.kind == "user" else row
    return sorted(rows.values(), key=lambda row: (-row.invocations, -row.tokens))


def _answers(store: Store, answers: list[Lesson]) -> Answers:
    rows = [Answer(a.id, a.question or a.text, len(store.activity.of(a.id, "shown"))) for a in answers]
    rows.sort(key=lambda row: -row.hits)
    stale = {lesson.id for lesson in answers if lesson.attention == "stale"}
    return Answers([row for row in rows if row.hits][:RANKED], [row for row in rows if row.id in stale])


def _recent(store: Store, session: Session) -> RecentSession:
    project, taught = store.projects.get(session.project_id), store.lessons.taught_in([session.key])
    return RecentSession(
        session=session.key,
        agent=session.agent,
        project=project.path if project else None,
        at=iso(session.last_at),
        messages=session.messages,
        corrections=session.corrections,
        taught=[LessonStatus(lesson.id, lesson.text, lesson.status) for lesson in taught],
    )


class Cell(NamedTuple):
    """Text that the page links to a lesson, or else shows as code."""

    text: str
    lesson_id: str = ""

    def __str__(self) -> str:
        return self.text


class Table(NamedTuple):
    title: str
    columns: Sequence[str]
    rows: Sequence[Sequence[object]]  # a list in a row has one item a line
    limit: int | None = 12  # of the rows that are printed; None for all
    summary: str | None = None  # only of the main tables, which the page shows first


def tables(found: Report) -> Iterator[Table]:
    rows: Sequence[Sequence[object]] = [astuple(week) for week in reversed(found.repeats.weeks)]
    columns = ["Week of", "Sessions", "Before the lesson was active", "While it was"]
    yield Table("Repeats per week", columns, rows, None)

    still = found.repeats.still_repeated
    rows = [(Cell(r.text, r.id), r.repeats, r.while_active, [r.next_step, Cell(r.command)]) for r in still]
    yield Table("Still repeated", ["Lesson", "Repeats", "While active", "Next step"], rows, None, "")

    rows = [(row.id, Cell(row.text, row.id), row.summary) for row in found.lessons.judged]
    yield Table("Lessons with a verdict", ["Id", "Lesson", "Effect"], rows, None, found.lessons.summary)

    rows = [(r.id, Cell(r.text, r.id), r.stopped, r.insisted, r.warned) for r in found.guards.lessons]
    columns = ["Id", "Lesson", "Stopped", "Overruled", "Warned"]
    yield Table("Guards, in sessions", columns, rows, None, found.guards.summary)

    columns = ["Week of", "Sessions", "Corrections", "Per session", "Activations"]
    yield Table("Corrections per session", columns, [astuple(week) for week in reversed(found.weeks)])

    rows = [(Cell(r.command), r.runs, duration(r.mean_duration_ms)) for r in found.commands.reliable]
    yield Table("Reliable commands", ["Command", "Runs", "Mean"], rows)

    rows = []
    for row in found.commands.failing:
        passed, fix = f"{row.passed}/{row.runs} ({row.pass_rate:.0%})", row.fix
        rows.append((Cell(row.command), passed, row.errors, fix and Cell(fix.text, fix.id)))
    yield Table("Commands with known failures", ["Command", "Passed", "Errors", "Known fix"], rows)

    rows = [
        (local_time(r.at), "failed" if r.failed else "passed", duration(r.duration_ms), Cell(r.command))
        for r in found.commands.last_runs
    ]
    yield Table("Last runs", ["When", "Result", "Took", "Command"], rows, None)

    rows = [astuple(cost) for cost in found.commands.costs]
    yield Table("Actual against expected cost", ["Name", "Expected", "Actual", "Ratio"], rows)

    rows = [(row.skill, row.invocations, f"{row.tokens:,}", row.corrections) for row in found.skills]
    yield Table("Skills", ["Skill", "Invocations", "Tokens", "Corrections after"], rows)

    for title, answers in (("Most used", found.answers.most_used), ("Stale", found.answers.stale)):
        rows = [(answer.id, Cell(answer.question, answer.id), answer.hits) for answer in answers]
        yield Table(f"{title} answers", ["Id", "Question", "Hits"], rows)

    rows = []
    for recent in found.sessions:
        taught = [Cell(lesson.text, lesson.id) for lesson in recent.taught] or "nothing"
        folder = (recent.project or "global").rpartition("/")[2]
        rows.append((local_date(recent.at), recent.session[:13], folder, taught))
    yield Table("Recent sessions", ["Day", "Session", "Project", "Taught"], rows)

    rows = [
        (name.replace("_", " ").capitalize(), spend.calls, f"{spend.tokens:,}", dollars(spend.usd))
        for name, spend in asdict(found.curator).items()
    ]
    yield Table("Curator cost", ["Period", "Calls", "Tokens", "Cost"], rows if found.totals.sessions else [])
