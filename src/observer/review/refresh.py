"""Keeps an open review up to date without the daemon: reads new transcript lines, and runs the curator."""

import contextlib
import threading
from typing import NamedTuple

from observer.config import settings
from observer.config.settings import Home, Settings
from observer.core.errors import ObserverError, explain
from observer.core.model import NEEDS_MODEL
from observer.core.text import counted
from observer.curator import backlog, consent
from observer.opening import open_store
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
    if store.projects.any_enabled():
        ingester = Ingester(store, settings, Scope(store, settings))
        # A folder that cannot be read is for `status` to report.
        paths = (path for source in discovery.watched(store.home, settings) for path in source.files([]))
        ingester.read_all(ingester.changed(paths))
    if settings.curator.uses_model:
        return waiting(store, settings)
    if store.sessions.waiting(backlog.stages(settings.curator.backend)):
        from observer.curator.run import curate

        with contextlib.suppress(backlog.Busy):  # the daemon or a scan is curating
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


def send(store: Store, settings: Settings) -> None:
    """Send the model the messages that consent covers."""
    from observer.curator.run import curate

    summary = curate(store, settings, backlog.Selection(), wait_secs=LOCK_WAIT_SECS)
    if summary.failure:
        raise ObserverError(f"The curator failed: {summary.failure}")
    if summary.paused and not summary.calls:
        raise ObserverError(summary.paused)


class CurationState(NamedTuple):
    is_running: bool = False
    unsent: Waiting = Waiting()
    failure: str = ""  # of the last run that review started, while its messages still wait

    @property
    def may_send(self) -> bool:
        return bool(self.unsent.messages) and not self.is_running

    @property
    def sentence(self) -> str:
        if self.is_running:
            return "The curator is reading. New candidates join the queue as they are found."
        waits = counted(self.unsent.messages, "message waits", "messages wait")
        return f"{waits} for {self.unsent.curator}." if self.may_send else ""

    @property
    def unsent_history(self) -> str:
        if self.is_running or not self.unsent.history:
            return ""
        older = counted(self.unsent.history, "older message has", "older messages have")
        return f"{older} not been sent. `observer scan` shows what that would cost, and asks."


class Curation:
    """The curator's state as an open review shows it, and the run that review may start."""

    def __init__(self, home: Home) -> None:
        self._home, self._lock = home, threading.Lock()  # the page asks from several threads
        self._is_sending, self._error = False, ""
        self.state = CurationState()

    def look(self, store: Store, *, read_transcripts: bool = False) -> CurationState:
        """Update the state. Reading transcripts is slow, so it is done only on request and after a run."""
        with self._lock:
            unsent = self.state.unsent
            is_running = self._is_sending or backlog.is_analyzing(self._home)
            if read_transcripts or (self.state.is_running and not is_running):
                unsent = run(store, settings.load(self._home))
            failure = self._error if unsent.messages and not is_running else ""
            self.state = CurationState(is_running, unsent, failure)
            return self.state

    def send(self) -> None:
        """Start `send` in the background."""
        with self._lock:
            if not self._is_sending:
                self._is_sending, self._error = True, ""
                self.state = CurationState(True, self.state.unsent)
                threading.Thread(target=self._send, daemon=True).start()  # quitting does not wait for it

    def _send(self) -> None:
        try:
            with open_store(self._home, check_answers=False) as store:
                send(store, settings.load(self._home))
        except (ObserverError, OSError) as error:
            self._error = explain(error)
        finally:
            self._is_sending = False
