"""Curates what is waiting, for the daemon and for scan alike."""

import threading
import time
from collections.abc import Callable

from observer.config.settings import Settings
from observer.core.model import Progress
from observer.core.text import counted
from observer.curator import backlog, last_failure, lock
from observer.curator.model import budget, calling, model_run
from observer.curator.model.caller import START_SECS, Caller, Stopped
from observer.curator.offline import offline_run
from observer.curator.results import Summary
from observer.lessons import intake
from observer.lessons.changes import transaction
from observer.sources import boilerplate
from observer.store.store import Store


def curate(
    store: Store,
    settings: Settings,
    selection: backlog.Selection,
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
        boilerplate.remove_boilerplate(store)  # in case a reading was killed before it
        intake.withdraw_unfounded(store)
        last_start = time.monotonic() + lock.MAX_HOLD_SECS - calling.deadline_secs(settings) - 2 * START_SECS

        def must_end() -> bool:
            return stop.is_set() or time.monotonic() > last_start

        try:
            if not settings.curator.uses_model:
                offline_run.run(store, settings, selection, summary, must_end)
            else:
                with Caller(backend, stop) as caller:
                    run = model_run.ModelRun(store, settings, selection, caller, summary)
                    run.run(must_end, on_window)
                if run.withheld:
                    summary.paused = (
                        f"{counted(run.withheld, 'event')} not sent: you no longer agree to that, since the "
                        "curator was changed, or the project was disabled or skipped."
                    )
                    return summary
        except Stopped:
            return summary
        budget.record_pause(store, summary.paused)
        _clear_failure(store, settings, summary)
    return summary


def _clear_failure(store: Store, settings: Settings, summary: Summary) -> None:
    """Clear the last failure once no event waits or is set aside for it."""
    backend, earlier = settings.curator.backend, last_failure.current(store)
    if earlier is None or summary.failure:
        return
    gave_up = backend == earlier.backend and earlier.in_a_row >= model_run.GIVE_UP_AFTER
    is_waiting = settings.curator.uses_model and backlog.covered(store, settings)
    if not is_waiting and not (gave_up and store.sessions.waiting([Progress.SET_ASIDE])):
        with transaction(store, "curator"):
            last_failure.save(store, None)
