"""Cuts the backlog into the windows of one run."""

from msgspec import Struct

from observer.config.phrases import Phrases
from observer.config.settings import Settings
from observer.core.model import Event, digest
from observer.curator import backlog, passages, routines, windows
from observer.curator.backlog import Selection
from observer.curator.model import prompt
from observer.curator.passages import Line, Passage
from observer.curator.shortening import ends
from observer.curator.windows import Window
from observer.store.events import Session
from observer.store.store import Store

HISTORY_SESSIONS = 200


class Plan(Struct):
    windows: list[Window] = []
    not_worth_sending: list[Event] = []  # commands that passed and belong to no story: done without a call
    confirmed: list[int] = []
    unusable: list[tuple[list[Event], str]] = []  # the events of a session that raised an error, and its name


def make(store: Store, settings: Settings, selection: Selection) -> Plan:
    plan, phrases = Plan(), Phrases(store.home)
    limit = prompt.limits(store.home, settings).events
    by_project: dict[str, list[Passage]] = {}
    spare: dict[str, dict[int, tuple[Session, Event]]] = {}
    roots: dict[str, list[str]] = {}
    for session, events, fresh in backlog.waiting(store, settings, selection):
        project_id = session.project_id
        confirmed = windows.confirmed_messages(events, phrases)
        plan.confirmed += confirmed
        if project_id not in roots:
            roots[project_id] = sorted(store.projects.paths(project_id), key=len, reverse=True)
        try:
            found = passages.of_session(session, events, fresh, confirmed, limit, roots[project_id])
        except Exception as error:  # else this session would hold up all others, in every run
            cause = f"{type(error).__name__} in the session {session.key}; please report it"
            plan.unusable.append(([event for event in events if event.key in fresh], cause))
            continue
        by_project.setdefault(project_id, []).extend(found)
        left = fresh - {line.event.key for passage in found for line in passage.lines}
        spare.setdefault(project_id, {}).update({e.key: (session, e) for e in events if e.key in left})
    for project_id, found in by_project.items():
        found += _routines(store, project_id, spare[project_id])
        plan.not_worth_sending += [event for _, event in spare[project_id].values()]
        plan.windows += windows.pack(project_id, found, limit)
    plan.windows.sort(key=lambda window: (window.failed_attempts, -window.passages[0].session.last_at))
    return plan


def _routines(store: Store, project_id: str, spare: dict[int, tuple[Session, Event]]) -> list[Passage]:
    """Each repeated sequence is shown once, with a run that has not been shown for another reason."""
    found = []
    seen = routines.find(store.events.recent("command", project_id, HISTORY_SESSIONS)) if spare else {}
    for shape, runs in seen.items():
        identity = digest(project_id, shape)
        run = next((run for run in reversed(runs) if all(event.key in spare for event in run)), None)
        if run and not store.events.tombstoned([identity]):
            session = spare[run[0].key][0]
            lines = [
                Line(spare.pop(event.key)[1], ends(event.text, *passages.FULL), "", True) for event in run
            ]
            found.append(Passage(session, lines, identity, len(runs)))
    return found
