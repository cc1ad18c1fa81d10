"""The daemon's sync, and the lock that keeps the curator out while something is being forgotten."""

import contextlib
from collections.abc import Iterator
from functools import partial

from observer.config.settings import Settings
from observer.core.errors import ObserverError
from observer.curator import backlog
from observer.impact.measure import measure
from observer.lessons import forget
from observer.store.store import Store
from observer.sync import exchange, state


@contextlib.contextmanager
def while_forgetting(store: Store) -> Iterator[None]:
    with backlog.analyzing(store.home, wait_secs=30):  # a run under way could send it, or store it again
        measure(store)  # the counts outlive the events
        yield


def finish_forgetting(store: Store, settings: Settings) -> exchange.Forgotten | None:
    """Finish a forgetting that was interrupted. None if there is none, or its command is still at work."""
    if forget.load_job(store):
        with contextlib.suppress(exchange.Busy):
            return exchange.forget(store, settings, None, partial(while_forgetting, store), wait_secs=0)
    return None


def keep_up(store: Store, settings: Settings) -> None:
    if folder := state.agreed_folder(store, settings):
        with contextlib.suppress(ObserverError, OSError):  # it is recorded for `status`
            exchange.run(store, folder, exclusion=partial(while_forgetting, store))
