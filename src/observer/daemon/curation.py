"""What an open review says of the curator: the messages that wait for it, and a run that is under way."""

import threading
from typing import NamedTuple

from observer.config import settings
from observer.config.settings import Home
from observer.core.text import counted
from observer.daemon import catch_up
from observer.daemon.background import Background
from observer.store.store import Store


class CurationState(NamedTuple):
    is_running: bool = False
    unsent: catch_up.Waiting = catch_up.Waiting()
    failure: str = ""  # of the last run that review started, while its messages still wait

    @property
    def may_send(self) -> bool:
        return bool(self.unsent.messages) and not self.is_running

    @property
    def sentence(self) -> str:
        if self.is_running:
            return "The curator is reading. New cards join the queue as they are found."
        waits = counted(self.unsent.messages, "message waits", "messages wait")
        return f"{waits} for {self.unsent.curator}." if self.may_send else ""

    @property
    def unsent_history(self) -> str:
        if self.is_running or not self.unsent.history:
            return ""
        older = counted(self.unsent.history, "older message has", "older messages have")
        return f"{older} not been sent. `observer scan` shows what that would cost, and asks."


class Curation:
    def __init__(self, home: Home) -> None:
        self._home, self._lock = home, threading.Lock()  # the page asks from several threads
        self._sending: Background[object] | None = None
        self.state = CurationState()

    def look(self, store: Store, *, read_transcripts: bool = False) -> CurationState:
        """Catching up takes a while, so it is done only on request, and when a run has ended."""
        with self._lock:
            sending, unsent = self._sending, self.state.unsent
            is_running = bool(sending and sending.running) or catch_up.is_curating(store)
            if read_transcripts or (self.state.is_running and not is_running):
                unsent = catch_up.run(store, settings.load(self._home))
            failure = sending.error if sending and unsent.messages and not is_running else ""
            self.state = CurationState(is_running, unsent, failure)
            return self.state

    def send(self) -> None:
        """Start giving the model what consent covers."""
        with self._lock:
            if not (self._sending and self._sending.running):
                self._sending = Background(
                    self._home, lambda store: catch_up.send(store, settings.load(self._home))
                )
                self.state = CurationState(True, self.state.unsent)
