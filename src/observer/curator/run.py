"""Curates what is waiting, for the daemon and for scan alike."""

import threading
import time
from collections import deque
from collections.abc import Callable

from msgspec.structs import replace

from observer.config.settings import Settings, load
from observer.core.model import Event, Progress
from observer.core.text import counted
from observer.curator import backlog, budget, client, consent, offline, plan, prompt, proposals
from observer.curator.backends import route
from observer.curator.backends.protocol import Failure, Request
from observer.curator.client import START_SECS, Caller, Stopped
from observer.curator.proposals import Summary
from observer.curator.windows import SPLIT_AT_FAILED_ATTEMPTS, Window
from observer.lessons import intake
from observer.lessons.changes import transaction
from observer.sources import boilerplate
from observer.store.store import Store

# One run of a model curator: window by window, within consent and the budget.
SET_ASIDE_AT_FAILED_ATTEMPTS = 3
# One bad window fails twice in a row at most while it is split. More than that is the model's fault.
GIVE_UP_AFTER = 3
_EVERY_REQUEST = "A request without any events fails too. Check curator.model and curator.base_url."


class ModelRun:
    def __init__(
        self, store: Store, settings: Settings, selection: backlog.Selection, caller: Caller, summary: Summary
    ) -> None:
        self._store, self._settings, self._selection = store, settings, selection
        self._caller, self._summary = caller, summary
        earlier = budget.current(store)
        # The daemon counts on from its last run, so that a curator that always fails gets one call a run.
        self._in_a_row = earlier.in_a_row if earlier and selection.by_daemon else 0
        self._has_answered = False
        self.withheld = 0  # events whose consent was taken back during the run

    def run(self, must_end: Callable[[], bool], on_window: Callable[[int], None]) -> None:
        store, summary = self._store, self._summary
        consent.refresh(store)
        planned = plan.make(store, self._settings, self._selection)
        with store.transaction():
            store.events.advance(planned.not_worth_sending, Progress.DONE)
            store.lessons.mark_confirmed(planned.confirmed)
        summary.events += len(planned.not_worth_sending)
        for events, cause in planned.unusable:
            self._set_aside(events, cause)
        waiting = deque(planned.windows)
        while waiting:
            if must_end():
                summary.out_of_time = True
                return
            if not self._take_up(waiting.popleft(), waiting):
                return
            on_window(len(waiting))

    def _take_up(self, window: Window, waiting: deque[Window]) -> bool:
        """Send a window, or queue its halves, or leave it. Say whether the run goes on."""
        store, curator, summary = self._store, self._settings.curator, self._summary
        consent.refresh(store)
        # The user may have added a path to skip since the run began.
        self._settings = replace(self._settings, observe=load(store.home).observe)
        if not consent.Consent(store, self._settings).allows(window.events):
            self.withheld += len(window.new_events)
            return True
        request = client.request_for(store, self._settings, window)
        if too_small := budget.too_small(store, curator, client.input_tokens(request)):
            if len(window.passages) > 1:
                waiting.extendleft(reversed(window.halves()))
            else:
                summary.paused = too_small
            return True
        if refusal := budget.refusal(store, curator, client.input_tokens(request)):
            summary.paused = summary.paused or refusal
            return False
        way = route.here(store.home, curator)  # for each window: a client's login and settings can change
        if failure := way.obstacle or consent.objection(store, curator, way.recipient):
            self._record_failure(failure)
            summary.failure = failure
            return False
        if not (failure := self._send(window, way, request)):
            return True
        failure = self._blame(window, way, failure)
        waiting += self._handle_failure(window, failure)
        if failure.fault == "window" and self._in_a_row < GIVE_UP_AFTER:
            return True
        summary.failure = failure if waiting else summary.failure
        return False

    def _ask(self, way: route.Route, request: Request, events: int) -> client.Answer:
        answer = client.ask(self._store, self._settings, self._caller, way, request, events)
        self._summary.calls += 1
        self._summary.cost_usd += answer.call.cost_usd or 0
        self._has_answered |= answer.failure is None
        return answer

    def _send(self, window: Window, way: route.Route, request: Request) -> Failure | None:
        answer = self._ask(way, request, len(window.new_events))
        if answer.failure:
            self._record_failure(answer.failure)
        else:
            self._take(window, answer)
        self._in_a_row = self._in_a_row + 1 if answer.failure else 0
        return answer.failure

    def _take(self, window: Window, answer: client.Answer) -> None:
        store, summary = self._store, self._summary
        told = prompt.read(store, self._settings, window.project_id)
        proposals.drop_misses(store, window.project_id, answer.proposals, window.events)
        with transaction(store, "curator") as ledger:
            queued, dropped = summary.queued, summary.dropped.total()
            # Meanwhile the project may have been merged into another, or forgotten.
            if project := store.projects.get(window.project_id):
                for proposal in answer.proposals:
                    proposals.take(ledger, project.id, proposal, window.events, told, summary)
            lines = [line for passage in window.passages for line in passage.lines]
            store.lessons.mark_confirmed([line.event.key for line in lines if line.confirmed])
            store.events.advance(window.new_events, Progress.DONE)
            store.events.add_tombstones(passage.routine for passage in window.passages if passage.routine)
            summary.events += len(window.new_events)
            answer.call.queued = summary.queued - queued
            answer.call.dropped = summary.dropped.total() - dropped
            store.calls.save(answer.call)
            budget.record_success(store, others_wait=summary.failure is not None)

    def _record_failure(self, failure: Failure) -> None:
        with transaction(self._store, "curator"):  # the hook's snapshot holds the failure
            budget.record(self._store, self._settings.curator.backend, failure)

    def _blame(self, window: Window, way: route.Route, failure: Failure) -> Failure:
        """Before events are set aside, make sure that the same request passes without them."""
        is_last_try = window.failed_attempts + 1 >= SET_ASIDE_AT_FAILED_ATTEMPTS and len(window.passages) == 1
        if failure.fault != "window" or not is_last_try or self._has_answered:
            return failure
        request = client.request_for(self._store, self._settings, Window(window.project_id, []))
        if budget.refusal(self._store, self._settings.curator, client.input_tokens(request)):
            return Failure(failure.cause, failure.remedy)
        if self._ask(way, request, 0).failure is None:
            return failure
        self._record_failure(general := Failure(failure.cause, _EVERY_REQUEST))
        return general

    def _handle_failure(self, window: Window, failure: Failure) -> list[Window]:
        """Leave the window waiting, or set it aside; or return its halves, to be tried in this run."""
        if failure.fault != "service":
            self._store.events.count_failed_attempt(window.new_events)
            for event in window.new_events:
                event.failed_attempts += 1
        attempts = window.failed_attempts if failure.fault == "window" else 0
        if attempts >= SPLIT_AT_FAILED_ATTEMPTS and len(window.passages) > 1:
            return window.halves()
        if attempts >= SET_ASIDE_AT_FAILED_ATTEMPTS:
            self._set_aside(window.new_events, failure.cause)
        else:
            self._summary.failure = failure
        return []

    def _set_aside(self, events: list[Event], cause: str) -> None:
        self._store.events.advance(events, Progress.SET_ASIDE)
        self._store.meta.set("set_aside_cause", cause)
        self._summary.set_aside += len(events)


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
    with backlog.analyzing(store.home, wait_secs):
        boilerplate.remove_boilerplate(store)  # in case a reading was killed before it
        intake.withdraw_unfounded(store)
        last_start = (
            time.monotonic() + backlog.MAX_HOLD_SECS - client.deadline_secs(settings) - 2 * START_SECS
        )

        def must_end() -> bool:
            return stop.is_set() or time.monotonic() > last_start

        try:
            if not settings.curator.uses_model:
                offline.run(store, settings, selection, summary, must_end)
            else:
                with Caller(backend, stop) as caller:
                    run = ModelRun(store, settings, selection, caller, summary)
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
    backend, earlier = settings.curator.backend, budget.current(store)
    if earlier is None or summary.failure:
        return
    gave_up = backend == earlier.backend and earlier.in_a_row >= GIVE_UP_AFTER
    is_waiting = settings.curator.uses_model and backlog.covered(store, settings)
    if not is_waiting and not (gave_up and store.sessions.waiting([Progress.SET_ASIDE])):
        with transaction(store, "curator"):
            budget.save(store, None)
