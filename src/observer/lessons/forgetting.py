"""Removes lessons, sessions or the raw history from every place where we keep them."""

import shutil
from pathlib import Path

import msgspec
from msgspec import Struct

from observer.core import files
from observer.core.errors import ObserverError
from observer.core.model import Lesson, Status
from observer.core.project import locate
from observer.lessons.ledger import acting
from observer.lessons.render import shared_folder
from observer.store.lessons import Filter
from observer.store.sessions import Session
from observer.store.store import Store

# Shorter text turns up in unrelated messages by chance.
_DISTINCTIVE_CHARS = 12


class Plan(Struct):
    lessons: list[Lesson] = []
    sessions: list[Session] = []
    raw_history: bool = False  # every event; lessons keep their quotes
    project_id: str | None = None


class _Logged(Struct):
    session: str = ""
    cwd: str = ""
    lessons: list[str] = []


def of_lesson(store: Store, lesson_id: str) -> Plan:
    """Plan to forget a lesson and the lessons made from it, which repeat its text."""
    lesson = store.lessons.named(lesson_id)
    derived = [
        other
        for other in store.lessons.find(Filter())
        if (other.promoted_from == lesson.id or lesson.id in other.replaces)
        and lesson.text.rstrip(".") in other.text
    ]
    return Plan([lesson, *derived])


def of_session(store: Store, name: str) -> Plan:
    """Plan to forget a session and the lessons that have no other evidence."""
    exact = store.sessions.get(name)
    found = [exact] if exact else store.sessions.starting_with(name) if len(name) >= 4 else []
    if len(found) != 1:
        problem = "matches several sessions" if found else "is no known session"
        raise ObserverError(
            f"{name} {problem}. `observer show ID` and `observer report` print the sessions' ids."
        )
    taught = store.lessons.taught_in([found[0].key])
    own = [
        one
        for one in taught
        if one.origin == "curated" and {e.session for e in store.lessons.evidence(one.id)} == {found[0].key}
    ]
    return Plan(own, found)


def of_project(store: Store, project_id: str) -> Plan:
    return Plan(
        store.lessons.find(Filter(projects=[project_id])),
        store.sessions.of_project(project_id),
        project_id=project_id,
    )


def of_history(store: Store) -> Plan:
    return Plan(sessions=store.sessions.of_project(None), raw_history=True)


def exported_files(store: Store, lesson: Lesson) -> list[Path]:
    """The files that we exported into a repository for this lesson. A colleague's file is left alone."""
    shared = [Path(output.path) for output in store.outputs.of(lesson.id) if output.kind == "shared"]
    return [path for path in shared if lesson.origin != "imported" and path.exists()]


def carry_out(store: Store, plan: Plan) -> None:
    keys = [session.key for session in plan.sessions]
    quoted = [
        item for lesson in plan.lessons for item in store.lessons.evidence(lesson.id) if item.role == "user"
    ]
    # A whole project or session takes its own events with it. Only a single lesson must be hunted for.
    texts = (
        []
        if plan.sessions
        else [lesson.text.rstrip(".") for lesson in plan.lessons] + [item.quote for item in quoted]
    )
    texts = [text for text in texts if len(text) >= _DISTINCTIVE_CHARS]
    _withdraw(store, plan.lessons)
    with acting(store):
        for lesson in plan.lessons:
            store.events.add_tombstones(store.lessons.wording_keys(lesson.id))
            store.lessons.remove(lesson.id)
        store.events.erase([item.event_key for item in quoted if item.event_key], texts)
        store.lessons.blank_context(texts)
        store.events.erase_sessions(plan.sessions)
        store.files.clear_positions(keys + [item.session for item in quoted])
        if not plan.raw_history:
            store.lessons.remove_evidence(keys)
            for session in plan.sessions:
                store.sessions.remove(session)
    for log in (store.home.observations, store.home.rotated_observations):
        if log.exists():
            files.replace(
                log,
                b"".join(
                    line
                    for line in log.read_bytes().splitlines(True)
                    if not _is_forgotten_line(store, plan, texts, line)
                ),
            )
    for backup in store.home.backups.glob("observer-*"):
        backup.unlink()
    store.database.scrub()
    if problems := store.meta.get("unwritten"):
        raise ObserverError(
            f"It is gone from observer's home, but may remain in a file. {' '.join(problems.values())}"
        )


def _withdraw(store: Store, lessons: list[Lesson]) -> None:
    """Dismiss the lessons, which removes their skills and block lines; then delete their other files."""
    with acting(store):
        for lesson in lessons:
            store.lessons.save(msgspec.structs.replace(lesson, status=Status.DISMISSED))
    for lesson in lessons:
        for path in exported_files(store, lesson):
            path.unlink()
            shared_folder.write_index(path.parent)
        for output in store.outputs.of(lesson.id):
            store.outputs.remove(output.path)
        for folder in (store.home.drafts / lesson.id, store.home.backups / lesson.id):
            if folder.exists():
                shutil.rmtree(folder)


def _is_forgotten_line(store: Store, plan: Plan, texts: list[str], line: bytes) -> bool:
    if plan.raw_history:
        return True
    try:
        logged, content = msgspec.json.decode(line, type=_Logged), msgspec.json.decode(line)
    except ValueError:
        return any(name.encode() in line for name in [*texts, *(session.key for session in plan.sessions)])
    project = store.projects.find(locate(logged.cwd)) if plan.project_id and logged.cwd else None
    return (
        any(
            logged.session.removeprefix("session-") == session.key.removeprefix("session-")
            for session in plan.sessions
        )
        or (project is not None and project.id == plan.project_id)
        or any(
            text.lower() in value.lower()
            for text in texts
            for value in content.values()
            if isinstance(value, str)
        )
    )
