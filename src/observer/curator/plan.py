"""What is waiting for a curator, cut into windows."""

import time
from collections.abc import Collection, Iterator

from msgspec import Struct

from observer.config.phrases import Phrases
from observer.config.settings import Settings
from observer.core.model import NEEDS_MODEL, NEEDS_OFFLINE, Event, Progress, digest
from observer.curator import windows
from observer.curator.model import prompt
from observer.curator.windows import Line, Passage, Window
from observer.sources.scope import Scope
from observer.store.sessions import Session
from observer.store.store import Store

HISTORY_SESSIONS = 200


class Selection(Struct):
    """Which waiting events a run takes up."""

    by_daemon: bool = False
    sessions: Collection[str] | None = None
    project_id: str | None = None


class Plan(Struct):
    windows: list[Window] = []
    not_worth_sending: list[Event] = []  # commands that passed and belong to no story: done without a call
    confirmed: list[int] = []


def stages(backend: str, *, by_daemon: bool = False) -> tuple[Progress, ...]:
    if backend == "offline":
        return NEEDS_OFFLINE
    return (Progress.NEW,) if by_daemon else NEEDS_MODEL


def sessions_at(
    store: Store, settings: Settings, selection: Selection, at: Collection[Progress]
) -> list[Session]:
    scope = Scope(store, settings, named=True)
    allowed = {project.id for project in store.projects.all() if scope.allows(project.path)}
    return [
        session
        for session in store.sessions.waiting(at)
        if session.project_id in allowed
        and selection.project_id in (None, session.project_id)
        and (selection.sessions is None or session.key in selection.sessions)
    ]


def waiting(
    store: Store, settings: Settings, selection: Selection
) -> Iterator[tuple[Session, list[Event], set[int]]]:
    """Newest first: each session, its events, and the keys of those that the curator has yet to see."""
    wanted = stages(settings.curator.backend, by_daemon=selection.by_daemon)
    for session in sessions_at(store, settings, selection, wanted):
        events = store.events.of_session(session)
        if selection.by_daemon and 0 <= time.time() - session.grown_at < settings.daemon.quiet_secs:
            # The latest turn waits for its outcome.
            last_typed = max((index for index, event in enumerate(events) if event.kind == "user"), default=0)
            events = events[:last_typed]
        if selection.by_daemon and settings.curator.uses_model:
            # What was read before a model was chosen goes to it only through scan, not even as context.
            events = [one for one in events if one.progress not in (Progress.HELD, Progress.SEEN_OFFLINE)]
        if fresh := {one.key for one in events if one.progress in wanted and one.kind in ("user", "command")}:
            yield session, events, fresh


def make(store: Store, settings: Settings, selection: Selection) -> Plan:
    plan, phrases = Plan(), Phrases(store.home)
    limit = prompt.limits(settings).events
    by_project: dict[str, list[Passage]] = {}
    spare: dict[str, dict[int, tuple[Session, Event]]] = {}
    for session, events, fresh in waiting(store, settings, selection):
        confirmed = windows.confirmed_messages(events, phrases)
        plan.confirmed += confirmed
        found = windows.passages(session, events, fresh, confirmed, limit)
        by_project.setdefault(session.project_id, []).extend(found)
        left = fresh - {line.event.key for passage in found for line in passage.lines}
        spare.setdefault(session.project_id, {}).update(
            {e.key: (session, e) for e in events if e.key in left}
        )
    for project_id, found in by_project.items():
        found += _routines(store, project_id, spare[project_id])
        plan.not_worth_sending += [event for _, event in spare[project_id].values()]
        plan.windows += windows.pack(project_id, found, limit)
    plan.windows.sort(
        key=lambda window: (window.failed_attempts, -max(one.session.last_at for one in window.passages))
    )
    return plan


def _routines(store: Store, project_id: str, spare: dict[int, tuple[Session, Event]]) -> list[Passage]:
    """Each repeated sequence is shown once, with a run that has not been shown for another reason."""
    passages = []
    seen = windows.routines(store.events.recent("command", project_id, HISTORY_SESSIONS)) if spare else {}
    for shape, runs in seen.items():
        identity = digest(project_id, shape)
        run = next((run for run in reversed(runs) if all(event.key in spare for event in run)), None)
        if run and not store.events.tombstoned([identity]):
            session = spare[run[0].key][0]
            lines = [Line(spare.pop(event.key)[1], windows.COMMAND_CHARS, True) for event in run]
            passages.append(Passage(session, lines, identity, len(runs)))
    return passages
