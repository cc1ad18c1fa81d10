"""Periodic maintenance: decay, retention and shared files. It goes by the clock, not by run counts."""

import contextlib
from collections.abc import Callable
from functools import partial
from pathlib import Path

from observer.config.settings import Settings
from observer.core.errors import ObserverError, explain
from observer.core.times import DAY, HOUR
from observer.daemon import clock, syncing
from observer.impact.measure import measure
from observer.lessons import confidence, grounding, intake, projects
from observer.lessons.render import blocks
from observer.lessons.render.publish import publish
from observer.sharing import export
from observer.sources import ingest
from observer.store.store import Store

RECALL_MEMORY_DAYS = 30

Job = Callable[[], object]


def tidy(store: Store, settings: Settings) -> list[str]:
    """What must happen with or without the daemon. Return the problems."""
    return _each(
        lambda: ingest.read(store, settings),
        lambda: confidence.decay(store, at=clock.believed(store)),
        lambda: grounding.withhold_stale(store),
        lambda: projects.join_vanished_folders(store),
        lambda: intake.withdraw_unfounded(store),
        lambda: _expire(store, settings),
        lambda: publish(store),
    )


def run(store: Store, settings: Settings) -> None:
    problems = tidy(store, settings) + _each(
        lambda: measure(store),
        lambda: _receive_shared(store),
        lambda: syncing.keep_up(store, settings),
    )
    if problems:
        raise ObserverError(" ".join(problems))


def _each(*jobs: Job) -> list[str]:
    """One job's failure does not keep the others from running."""
    problems = []
    for job in jobs:
        try:
            job()
        except (ObserverError, OSError) as error:
            problems.append(explain(error))
    return list(dict.fromkeys(problems))


def _expire(store: Store, settings: Settings) -> None:
    # At most hourly, since it walks all events; at once if the setting or the clock has changed.
    now, days = clock.believed(store), settings.observe.retention_days
    last_at, last_days = store.meta.get("expired", (0, None))
    if 0 <= now - last_at < HOUR and last_days == days:
        return
    if sessions := store.events.sessions_read_before(now - days * DAY):
        measure(store)  # the counts outlive the events
    for session_id in sessions:
        with store.transaction():
            store.events.expire(session_id, now - days * DAY)
    store.meta.set("expired", (now, days))
    for path in (*store.home.recall_sessions.glob("*"), *store.home.notes.glob("*")):
        with contextlib.suppress(FileNotFoundError):  # the hook has just removed it
            if path.stat().st_mtime < now - RECALL_MEMORY_DAYS * DAY:
                path.unlink()


def _receive_shared(store: Store) -> None:
    problems = []
    for project in store.projects.all():
        folder = Path(project.path) / blocks.FOLDER
        if project.enabled and folder.is_absolute() and folder != store.home.root:
            problems += _each(partial(export.receive, store, project.id, folder))
    for block in store.outputs.of_kind("block"):
        if (owner := store.projects.get(block.owner)) and owner.enabled:
            problems += _each(partial(export.receive_block, store, block.owner, Path(block.path)))
    if problems != store.meta.get("unreceived", []):
        store.meta.set("unreceived", problems or None)
