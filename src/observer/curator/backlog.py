"""The events that wait for a curator, and that it may have."""

import time
from collections.abc import Collection, Iterator

from msgspec import Struct

from observer.config.settings import Settings
from observer.core.model import NEEDS_MODEL, NEEDS_OFFLINE, Event, Progress
from observer.sources.scope import Scope
from observer.store.sessions import Session
from observer.store.store import Store


class Selection(Struct):
    """Which waiting events a run takes up."""

    by_daemon: bool = False
    sessions: Collection[str] | None = None
    project_id: str | None = None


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
