"""The events that wait for a curator, and that it may have."""

import time
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import contextmanager

import portalocker
from msgspec import Struct

from observer.config.backends import BACKENDS
from observer.config.settings import Home, Settings
from observer.core.errors import ObserverError
from observer.core.model import NEEDS_MODEL, NEEDS_OFFLINE, Event, Progress
from observer.curator.consent import Consent
from observer.sources.discovery import Scope
from observer.store.calls import Cover
from observer.store.events import Session
from observer.store.store import Store


class Selection(Struct):
    """Which waiting events a run takes up."""

    by_daemon: bool = False
    sessions: Collection[str] | None = None
    project_id: str | None = None
    at_once: bool = False  # the daemon does not wait for the latest turn's outcome
    for_estimate: bool = False  # also what consent does not cover yet; such a plan is never sent


def stages(backend: str) -> tuple[Progress, ...]:
    return NEEDS_MODEL if BACKENDS[backend].module else NEEDS_OFFLINE


def sessions_at(
    store: Store, settings: Settings, selection: Selection, at: Collection[Progress]
) -> list[Session]:
    scope = Scope(store, settings, named=True)
    allowed = {project.id for project in store.projects.all() if scope.allows_project(project)}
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
    wanted = stages(settings.curator.backend)
    sessions = sessions_at(store, settings, selection, wanted)
    covers: list[tuple[Session, Cover | None]] = [(session, None) for session in sessions]
    if settings.curator.uses_model and not selection.for_estimate:
        covers = [*Consent(store, settings).covers(sessions)]
    for session, cover in covers:
        if cover and not store.consents.count_covered(session, cover, wanted):
            continue
        events = store.events.of_session(session)
        if cover:  # the rest is not sent even as context
            covered = store.consents.covered_keys(session, cover)
            events = [event for event in events if event.key in covered]
        is_busy = 0 <= time.time() - session.grown_at < settings.daemon.quiet_secs
        if selection.by_daemon and is_busy and not selection.at_once:
            # The latest turn waits for its outcome.
            last_typed = max((index for index, event in enumerate(events) if event.kind == "user"), default=0)
            events = events[:last_typed]
        if fresh := {one.key for one in events if one.progress in wanted and one.kind in ("user", "command")}:
            yield session, events, fresh


def covered(store: Store, settings: Settings) -> Counter[str]:
    """How many messages ("user") and commands wait for the chosen model, and may go to it."""
    counts: Counter[str] = Counter()
    for session, cover in Consent(store, settings).covers(store.sessions.waiting(NEEDS_MODEL)):
        counts.update(store.consents.count_covered(session, cover, NEEDS_MODEL))
    return counts


# One curator run at a time. The system frees the lock when its holder dies.
MAX_HOLD_SECS = 30 * 60
_LOOK_SECS = 1


class Busy(ObserverError):
    pass


def is_held(home: Home) -> bool:
    """Looking takes the lock for an instant, but shared, so that nobody mistakes it for a run."""
    flags = portalocker.LockFlags.SHARED | portalocker.LockFlags.NON_BLOCKING
    try:
        with portalocker.Lock(home.analyzing_lock, timeout=0, fail_when_locked=True, flags=flags):
            return False
    except portalocker.LockException:
        return True


@contextmanager
def analyzing(home: Home, wait_secs: float = 0) -> Iterator[None]:
    if not wait_secs and not is_held(home):
        wait_secs = _LOOK_SECS  # another process may be looking just now
    # The file is never deleted: that would let a second holder in.
    lock = portalocker.Lock(home.analyzing_lock, timeout=wait_secs, fail_when_locked=not wait_secs)
    try:
        lock.acquire()
    except portalocker.LockException:
        raise Busy(
            f"Another curator run holds {home.analyzing_lock}, for at most 30 minutes. Nothing is lost: "
            "try again later."
        ) from None
    try:
        yield
    finally:
        lock.release()
