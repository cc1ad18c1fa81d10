"""The curator's present failure, kept across restarts for `status` and for backing off."""

import time

import msgspec
from msgspec import Struct

from observer.config import settings
from observer.core.times import HOUR
from observer.curator.model import budget
from observer.curator.model.protocol import Failure
from observer.store.store import Store

MAX_WAIT_SECS = HOUR
MAX_STATED_WAIT_SECS = 6 * HOUR  # a usage limit names its end, but the user may have raised it since
_KEY = "curator_failure"


class LastFailure(Struct):
    backend: str
    cause: str
    remedy: str
    at: float
    in_a_row: int
    retry_after_secs: float = 0

    def next_try(self, interval_secs: float) -> float:
        if not self.in_a_row:
            return self.at
        doubled = max(1, interval_secs) * 2.0 ** min(self.in_a_row - 1, 20)
        return self.at + max(min(MAX_WAIT_SECS, doubled), min(MAX_STATED_WAIT_SECS, self.retry_after_secs))


def current(store: Store) -> LastFailure | None:
    return msgspec.convert(store.meta.get(_KEY), LastFailure | None)


def save(store: Store, failure: LastFailure | None) -> None:
    store.meta.set(_KEY, failure)


def record(store: Store, backend: str, failure: Failure) -> None:
    in_a_row = earlier.in_a_row + 1 if (earlier := current(store)) else 1
    now = time.time()
    save(store, LastFailure(backend, failure.cause, failure.remedy, now, in_a_row, failure.retry_after_secs))


def record_success(store: Store, *, others_wait: bool) -> None:
    """End the backing off. The failure stays in `status` while the events that it was for still wait."""
    if earlier := current(store):
        earlier.in_a_row = 0
        save(store, earlier if others_wait else None)


def reset_backoff(store: Store) -> None:
    """After a change of settings, allow a call at once. A change of backend clears the failure."""
    budget.end_pauses(store)
    if failing := current(store):
        failing.in_a_row = failing.retry_after_secs = 0
        save(store, failing if failing.backend == settings.load(store.home).curator.backend else None)


def must_back_off(store: Store, chosen: settings.Settings) -> bool:
    """Whether the daemon should still wait. A failure in the future means that the clock was put back."""
    failing = current(store)
    if failing is None or failing.backend != chosen.curator.backend:
        return False
    return failing.at <= time.time() < failing.next_try(chosen.daemon.interval_secs)
