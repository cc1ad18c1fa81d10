"""Periodic maintenance: decay, retention and shared files. It goes by the clock, not by run counts."""

import time
from pathlib import Path

from observer.config.settings import Settings
from observer.core.errors import ObserverError, explain
from observer.core.times import DAY, HOUR
from observer.impact import outcomes
from observer.lessons import answers, confidence, projects
from observer.lessons.render import shared_folder
from observer.lessons.render.publish import publish
from observer.sharing import repository
from observer.sources import ingest
from observer.store.store import Store

RECALL_MEMORY_DAYS = 30


def run(store: Store, settings: Settings) -> None:
    now = time.time()
    ingest.catch_up(store, settings)
    outcomes.measure(store)
    confidence.decay(store)
    answers.withhold_stale(store)
    projects.join_vanished_folders(store)
    _receive_shared(store)
    # At most hourly, since it walks all events; at once if the setting or the clock has changed.
    last_at, last_days = store.meta.get("expired", (0, None))
    if not 0 <= now - last_at < HOUR or last_days != settings.observe.retention_days:
        with store.transaction():
            store.events.expire(now - settings.observe.retention_days * DAY)
            store.meta.set("expired", (now, settings.observe.retention_days))
        for memory in store.home.recall_sessions.glob("*"):
            if memory.stat().st_mtime < now - RECALL_MEMORY_DAYS * DAY:
                memory.unlink()
    publish(store)


def _receive_shared(store: Store) -> None:
    problems = []
    for project in store.projects.all():
        folder = Path(project.path) / shared_folder.FOLDER
        if project.enabled and folder.is_absolute() and folder != store.home.root:
            try:
                repository.receive(store, project.id, folder)
            except (ObserverError, OSError) as error:
                problems.append(explain(error))
    if problems != store.meta.get("unreceived", []):
        store.meta.set("unreceived", problems or None)
