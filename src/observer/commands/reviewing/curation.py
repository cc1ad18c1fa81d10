"""What the curator has yet to do, as review shows it: messages that wait, and a run that is under way."""

from observer.config import settings
from observer.core.wording import counted
from observer.daemon import catch_up
from observer.daemon.background import Background
from observer.store.store import Store


class Curation:
    def __init__(self, store: Store, unsent: catch_up.Waiting) -> None:
        self._store, self.unsent = store, unsent
        self._sending: Background[object] | None = None
        self.is_running = catch_up.is_curating(store)

    @property
    def may_send(self) -> bool:
        return bool(self.unsent.messages) and not self.is_running

    @property
    def failure(self) -> str:
        return self._sending.error if self._sending and self.may_send else ""

    @property
    def sentence(self) -> str:
        if self.is_running:
            return "The curator is reading. New cards join the queue as they are found."
        waits = counted(self.unsent.messages, "message waits", "messages wait")
        return f"{waits} for {self.unsent.curator}. S sends them now." if self.may_send else ""

    def send(self) -> None:
        self._sending = Background(
            self._store.home, lambda store: catch_up.send(store, settings.load(store.home))
        )
        self.is_running = True

    def state(self) -> object:
        """Look again. The result changes when there is something new to say."""
        was_running = self.is_running
        self.is_running = bool(self._sending and self._sending.running) or catch_up.is_curating(self._store)
        if was_running and not self.is_running:
            self.unsent = catch_up.run(self._store, settings.load(self._store.home))
        return self.is_running, self.unsent
