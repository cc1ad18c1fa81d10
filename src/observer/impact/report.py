"""The whole report: the overview, and the tables of corrections, commands, skills, answers and sessions."""

from collections import Counter

from msgspec import Struct
from msgspec.structs import asdict

from observer.core.model import LIVE, Kind, Lesson
from observer.core.times import iso
from observer.impact import overview
from observer.impact.command_runs import Commands, LessonStatus, commands
from observer.impact.measuring import Corrections
from observer.impact.repeats import monday
from observer.store.events import Session
from observer.store.lessons import Filter
from observer.store.store import Store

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


class Report(overview.Overview):
    weeks: list[Week]
    commands: Commands
    skills: list[Skill]
    answers: Answers
    sessions: list[RecentSession]


def build(store: Store, project_id: str | None = None) -> Report:
    first_screen = overview.build(store, project_id)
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
