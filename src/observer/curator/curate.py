"""Curates what is waiting, for the daemon and for scan alike."""

import threading
import time
from collections.abc import Callable

from observer.config.settings import Settings
from observer.curator import lock, model_run, offline_run, plan, trouble
from observer.curator.caller import START_SECS, Caller, Stopped
from observer.curator.results import Summary
from observer.lessons.ledger import acting
from observer.store.store import Store


def curate(
    store: Store,
    settings: Settings,
    selection: plan.Selection,
    *,
    stop: threading.Event | None = None,
    wait_secs: float = 0,
    summary: Summary | None = None,
    on_window: Callable[[int], None] = lambda remaining: None,
) -> Summary:
    """One run under the lock. If `out_of_time` is set afterwards, another run has more to do."""
    stop, summary, backend = stop or threading.Event(), summary or Summary(), settings.curator.backend
    summary.out_of_time = False
    with lock.analyzing(store.home, wait_secs):
        last_start = time.monotonic() + lock.MAX_HOLD_SECS - model_run.deadline_secs(settings) - 2 * START_SECS

        def must_end() -> bool:
            return stop.is_set() or time.monotonic() > last_start

        try:
            if backend == "offline":
                offline_run.run(store, settings, selection, summary, must_end)
            else:
                with Caller(store.home, backend, stop) as caller:
                    model_run.ModelRun(store, settings, selection, caller, summary).run(must_end, on_window)
        except Stopped:
            return summary
        _settle(store, settings, summary, by_daemon=selection.by_daemon)
    return summary


def _settle(store: Store, settings: Settings, summary: Summary, *, by_daemon: bool) -> None:
    """A failure stands until nothing that it concerned is waiting any more."""
    if (paused := summary.paused and {"at": time.time(), "why": summary.paused}) != store.meta.get("budget_pause", ""):
        store.meta.set("budget_pause", paused or None)
    earlier = trouble.current(store)
    stages = plan.stages(settings.curator.backend, by_daemon=by_daemon)
    if earlier and not summary.failure and not summary.paused and not store.sessions.waiting(stages):
        with acting(store, "curator"):
            if summary.set_aside and earlier.in_a_row:
                # That ends the failure, but not the backing off: the next window may fare no better.
                earlier.settled = True
                trouble.save(store, earlier)
            elif not earlier.settled:
                trouble.save(store, None)
