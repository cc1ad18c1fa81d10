"""The whole report: the overview, and the tables of corrections, commands, skills, answers and sessions."""

import time
from collections import Counter

from msgspec import Struct
from msgspec.structs import asdict

from observer.core.model import LIVE, Kind, Lesson
from observer.core.text import counted, dollars
from observer.core.times import DAY, iso, start_of_day
from observer.impact import repeats, verdicts
from observer.impact.command_runs import Commands, LessonStatus, commands
from observer.impact.measure import Corrections, measure
from observer.impact.repeats import monday
from observer.impact.verdicts import Timeline
from observer.store.calls import Spend
from observer.store.events import Session
from observer.store.lessons import Filter
from observer.store.store import Store

# The report's first screen: repeats, what lessons and guards did about them, and the cost.
RANKED_LESSONS = 5


class Totals(Struct):
    sessions: int
    messages: int
    corrections: int
    active_lessons: int


class LessonProof(verdicts.Effect):
    id: str
    text: str


class Verdicts(Struct):
    helping_most: list[LessonProof]
    helping_least: list[LessonProof]
    verdicts: dict[str, int]
    judged: list[LessonProof]  # all that help or do not, those that do not first

    @property
    def summary(self) -> str:
        if not (active := sum(self.verdicts.values())):
            return "None is active. `observer review` shows those that wait."
        helps, fails = (self.verdicts.get(name, 0) for name in (verdicts.HELPS, verdicts.NOT_HELPING))
        parts = [
            f"{helps:,} help{'s' * (helps == 1)}" * bool(helps),
            f"{fails:,} do{'es' * (fails == 1)} not help" * bool(fails),
            f"{active - helps - fails:,} without a verdict yet" * (active > helps + fails),
        ]
        return f"{active:,} active: {', '.join(filter(None, parts))}."


class GuardRecord(Struct):
    """Each number counts sessions."""

    id: str
    text: str
    stopped: int
    insisted: int  # refused once, and then let through
    warned: int

    @property
    def summary(self) -> str:
        return _guard_counts(self)


class Guards(Struct):
    on: int
    stopped: int
    insisted: int
    warned: int
    lessons: list[GuardRecord]

    @property
    def summary(self) -> str:
        if not self.on and not self.lessons:
            return "None is on. `observer guard ID` stops a mistake before it is made."
        return f"{self.on:,} on. {_guard_counts(self).capitalize() or 'No call has met one yet'}."


def _guard_counts(one: Guards | GuardRecord) -> str:
    words = (("stopped a call", one.stopped), ("overruled", one.insisted), ("warned", one.warned))
    return ", ".join(f"{word} in {counted(count, 'session')}" for word, count in words if count)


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
        unpriced = f", and {total.unpriced_tokens:,} tokens at no known price" * bool(total.unpriced_tokens)
        return f"{dollars(recent.usd)} in the last 30 days, {dollars(total.usd)} in all{unpriced}."


class Overview(Struct):
    totals: Totals
    repeats: repeats.Repeats
    lessons: Verdicts
    guards: Guards
    curator: CuratorCost


def build_overview(store: Store, project_id: str | None = None) -> Overview:
    measure(store)
    past = Timeline(store, store.lessons.find(Filter(projects=[project_id, None] if project_id else None)))
    sessions = [one for one in past.sessions.values() if project_id in (None, one.project_id)]
    return Overview(
        totals=Totals(
            sessions=len(sessions),
            messages=sum(session.messages for session in sessions),
            corrections=sum(session.corrections for session in sessions),
            active_lessons=sum(lesson.active for lesson in past.lessons),
        ),
        repeats=repeats.build(past, project_id),
        lessons=_verdicts(past),
        guards=_guards(past, project_id),
        curator=CuratorCost(
            today=store.calls.spend(start_of_day(time.time())),
            last_30_days=store.calls.spend(time.time() - 30 * DAY),
            total=store.calls.spend(),
        ),
    )


def _verdicts(past: Timeline) -> Verdicts:
    rows = [
        LessonProof(**asdict(verdicts.proof(past.store, one, past)), id=one.id, text=one.text)
        for one in past.lessons
        if one.active
    ]

    def gain(row: LessonProof) -> float:
        before, after = (side.lapses / max(1, side.sessions) for side in (row.before, row.after))
        return before - after

    ranked = sorted(rows, key=gain)
    most = [row for row in reversed(ranked) if row.verdict == verdicts.HELPS]
    least = [row for row in ranked if row.verdict == verdicts.NOT_HELPING]
    counts = dict(Counter(row.verdict for row in rows))
    return Verdicts(most[:RANKED_LESSONS], least[:RANKED_LESSONS], counts, least + most)


def _guards(past: Timeline, project_id: str | None) -> Guards:
    lessons = {lesson.id: lesson for lesson in past.lessons}
    met = {
        (name, session, what)
        for name, session, what in past.queries.guard_sightings()
        if name in lessons
        and (project_id in (None, lessons[name].project_id) or past.session(session, project_id))
    }
    met -= {(name, session, "blocked") for name, session, what in met if what == "insisted"}
    by_lesson = Counter((name, what) for name, _, what in met)
    in_all = Counter(what for _, what in {(session, what) for _, session, what in met})
    rows = [
        GuardRecord(
            name, lessons[name].text, *(by_lesson[name, w] for w in ("blocked", "insisted", "warned"))
        )
        for name in {name for name, _ in by_lesson}
    ]
    rows.sort(key=lambda one: (-one.stopped, -one.insisted - one.warned, one.id))
    on = sum(lesson.active and bool(lesson.guard) for lesson in past.lessons)
    return Guards(on, in_all["blocked"], in_all["insisted"], in_all["warned"], rows)


RECENT_SESSIONS = 10
RANKED_ANSWERS = 5


class Week(Struct):
    week: str
    sessions: int
    corrections: int
    corrections_per_session: float | None
    activations: int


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


class Report(Overview):
    weeks: list[Week]
    commands: Commands
    skills: list[Skill]
    answers: Answers
    sessions: list[RecentSession]


def build(store: Store, project_id: str | None = None) -> Report:
    first_screen = build_overview(store, project_id)
    sessions = store.sessions.of_project(project_id)
    lessons = store.lessons.find(Filter(statuses=LIVE, projects=[project_id, None] if project_id else None))
    return Report(
        **asdict(first_screen),
        weeks=_weeks(sessions, lessons),
        commands=commands(store, project_id),
        skills=_skills(store, project_id, sessions),
        answers=_answers(store, [lesson for lesson in lessons if lesson.kind is Kind.ANSWER]),
        sessions=_recent(store, sessions),
    )


def _weeks(sessions: list[Session], lessons: list[Lesson]) -> list[Week]:
    talked = [session for session in sessions if session.messages]
    counts = Counter(monday(session.started_at) for session in talked)
    corrections: Counter[str] = Counter()
    for session in talked:
        corrections[monday(session.started_at)] += session.corrections
    activations = Counter(monday(lesson.activated_at) for lesson in lessons if lesson.activated_at and talked)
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


def _skills(store: Store, project_id: str | None, sessions: list[Session]) -> list[Skill]:
    """A skill is charged until the next typed message or skill. That message may be a correction."""
    with_skills = {event.session for event in store.events.of_kind("skill", project_id)}
    corrections = Corrections(store)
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
                row.corrections += event in corrections
            row = None if event.kind == "user" else row
    return sorted(rows.values(), key=lambda row: (-row.invocations, -row.tokens))


def _answers(store: Store, answers: list[Lesson]) -> Answers:
    hits = {lesson.id: len(store.sightings.of(lesson.id, "shown")) for lesson in answers}

    def rows(lessons: list[Lesson]) -> list[Answer]:
        ranked = sorted(lessons, key=lambda lesson: -hits[lesson.id])
        return [Answer(id=one.id, question=one.question or one.text, hits=hits[one.id]) for one in ranked]

    return Answers(
        most_used=rows([lesson for lesson in answers if hits[lesson.id]])[:RANKED_ANSWERS],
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
