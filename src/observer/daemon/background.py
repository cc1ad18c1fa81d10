"""Slow work that review starts and does not wait for: a backtest, or sending messages to the curator."""

import threading
from collections.abc import Callable
from typing import Generic, TypeVar

from observer.config.settings import Home
from observer.core.errors import ObserverError, explain
from observer.store.store import Store

Result = TypeVar("Result")


class Background(Generic[Result]):
    def __init__(self, home: Home, work: Callable[[Store], Result]) -> None:
        self.result: Result | None = None
        self.error = ""
        self._thread = threading.Thread(target=self._run, args=(home, work), daemon=True)
        self._thread.start()

    @property
    def running(self) -> bool:
        return self._thread.is_alive()

    def _run(self, home: Home, work: Callable[[Store], Result]) -> None:
        try:
            with Store(home) as store:
                self.result = work(store)
        except (ObserverError, OSError) as error:
            self.error = explain(error)
