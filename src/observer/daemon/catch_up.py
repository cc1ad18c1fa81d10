"""Reading and curating what has just been written, for a review that must not wait for the daemon."""

import contextlib
from typing import NamedTuple

from observer.config.settings import Settings
from observer.core.errors import ObserverError
from observer.core.model import NEEDS_MODEL
from observer.curator import backlog, consent
from observer.curator.proposals import Summary
from observer.sources import discovery
from observer.sources.discovery import Scope
from observer.sources.ingest import Ingester
from observer.store.store import Store

LOCK_WAIT_SECS = 10


class Waiting(NamedTuple):
    """Typed messages that wait for a model."""

    messages: int = 0  # those that consent covers
    history: int = 0  # those that only `observer scan` may send
    curator: str = ""


def run(store: Store, settings: Settings) -> Waiting:
    """Read the enabled projects' new lines, and curate them if that is free. Nothing is sent."""
    if store.projects.default() or any(project.enabled for project in store.projects.all()):
        ingester = Ingester(store, settings, Scope(store, settings))
        # A folder that cannot be read is for `status` to report.
        paths = (path for source in discovery.watched(store.home, settings) for path in source.files([]))
        ingester.read_all(ingester.changed(paths))
    if settings.curator.uses_model:
        return waiting(store, settings)
    if store.sessions.waiting(backlog.stages(settings.curator.backend)):
        from observer.curator.run import curate

        with contextlib.suppress(backlog.Busy):  # then the daemon or a scan is at it
            curate(store, settings, backlog.Selection())
    return Waiting()


def waiting(store: Store, settings: Settings) -> Waiting:
    consent.refresh(store)
    covered = backlog.covered(store, settings)["user"]
    messages = sum(
        count
        for kind, progress, is_disabled, count in store.events.counts()
        if kind == "user" and progress in NEEDS_MODEL and not is_disabled
    )
    return Waiting(covered, messages - covered, settings.curator.model)


def send(store: Store, settings: Settings) -> Summary:
    """Give the model what consent covers."""
    from observer.curator.run import curate

    summary = curate(store, settings, backlog.Selection(), wait_secs=LOCK_WAIT_SECS)
    if failure := summary.failure:
        raise ObserverError(f"The curator failed: {failure.cause.rstrip('.')}. {failure.remedy}")
    if summary.paused and not summary.calls:
        raise ObserverError(summary.paused)
    return summary


def is_curating(store: Store) -> bool:
    return backlog.is_held(store.home)
