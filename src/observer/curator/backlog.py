"""The events that wait for a curator, and the lock that allows one curator run at a time."""

import time
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import AbstractContextManager

from msgspec import Struct
from msgspec.structs import replace

from observer.config.backends import BACKENDS
from observer.config.settings import Home, Settings
from observer.core import locks
from observer.core.errors import ObserverError
from observer.core.model import NEEDS_MODEL, NEEDS_OFFLINE, Event, Progress
from observer.curator.consent import Consent
from observer.sources.discovery import Scope
from observer.store.events import Session
from observer.store.store import Store

MAX_HOLD_SECS = 30 * 60
HISTORY_SESSIONS = 200  # how far back a project is searched for what recurs


class Selection(Struct):
    """Which waiting events a run curates."""

    by_daemon: bool = False
    sessions: Collection[str] | None = None
    project_id: str | None = None
    at_once: bool = False  # the daemon does not wait for the latest turn's outcome
    for_estimate: bool = False  # include events without consent; such a plan is never sent
    history: list[Session] = []  # the sessions for which a scan asks consent


class Busy(ObserverError):
    pass


def waiting(
    store: Store, settings: Settings, selection: Selection
) -> Iterator[tuple[Session, list[Event], set[int]]]:
    """Yield each session, newest first, with its events and the keys of those that are new to the curator."""
    wanted = stages(settings.curator.backend)
    sessions = sessions_at(store, settings, selection, wanted)
    needs_consent = settings.curator.uses_model and not selection.for_estimate
    covers = Consent(store, settings).covers(sessions) if needs_consent else [(one, None) for one in sessions]
    for session, cover in covers:
        if cover and not store.consents.count_covered(session, cover, wanted):
            continue
        events = store.events.of_session(session)
        if cover:  # the rest is not sent even as context
            keys = store.consents.covered_keys(session, cover)
            events = [event for event in events if event.key in keys]
        is_busy = 0 <= time.time() - session.grown_at < settings.daemon.quiet_secs
        if selection.by_daemon and is_busy and not selection.at_once:
            # The latest turn waits for its outcome.
            last_typed = max((index for index, event in enumerate(events) if event.kind == "user"), default=0)
            events = events[:last_typed]
        fresh = {
            event.key for event in events if event.progress in wanted and event.kind in ("user", "command")
        }
        if fresh:
            yield session, events, fresh


def stages(backend: str) -> tuple[Progress, ...]:
    """Return the stages at which an event waits for this backend."""
    return NEEDS_MODEL if BACKENDS[backend].module else NEEDS_OFFLINE


def sessions_at(
    store: Store, settings: Settings, selection: Selection, at: Collection[Progress]
) -> list[Session]:
    """Return the selected sessions that have events at these stages, in projects that may be read."""
    scope = Scope(store, settings, named=True)
    allowed = {project.id for project in store.projects.all() if scope.allows_project(project)}
    return [
        session
        for session in store.sessions.waiting(at)
        if session.project_id in allowed
        and selection.project_id in (None, session.project_id)
        and (selection.sessions is None or session.key in selection.sessions)
    ]


def with_history(store: Store, settings: Settings, selection: Selection, scope: Scope) -> Selection:
    """Narrow a scan's selection to the waiting sessions that it names, and those agreed to before.

    A plain scan names the enabled projects, not every project that an earlier scan has read.
    """
    waiting = sessions_at(store, settings, selection, NEEDS_MODEL)
    in_scope = {project.id for project in store.projects.all() if scope.allows(project.path)}
    named = [session for session in waiting if session.project_id in in_scope]
    agreed = [session for session, _ in Consent(store, settings).covers(waiting)]
    return replace(selection, sessions={session.key for session in named + agreed}, history=named)


def covered(store: Store, settings: Settings) -> Counter[str]:
    """Count the messages ("user") and commands that wait for the chosen model and may go to it."""
    counts: Counter[str] = Counter()
    for session, cover in Consent(store, settings).covers(store.sessions.waiting(NEEDS_MODEL)):
        counts.update(store.consents.count_covered(session, cover, NEEDS_MODEL))
    return counts


def retry_set_aside(store: Store, settings: Settings, selection: Selection) -> None:
    with store.transaction():
        sessions = sessions_at(store, settings, selection, [Progress.SET_ASIDE])
        store.events.restage(sessions, [Progress.SET_ASIDE], Progress.NEW)


def is_analyzing(home: Home) -> bool:
    return locks.is_locked(home.analyzing_lock)


def analyzing(home: Home, wait_secs: float = 0) -> AbstractContextManager[object]:
    """Hold the curator's lock, or raise `Busy`."""
    busy = Busy(f"Another curator run holds {home.analyzing_lock}, for at most 30 minutes. Try again later.")
    if not wait_secs and not is_analyzing(home):
        wait_secs = 1  # another process may be probing the lock with `is_locked`
    return locks.lock(home.analyzing_lock, wait_secs, busy)
