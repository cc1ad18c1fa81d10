"""One curator run over the waiting events, for the daemon and for `scan` alike.

`_ModelRun._curate` shows one model call whole: the checks, the request, the call and the stored proposals.
"""

import contextlib
import threading
import time
from collections import deque
from collections.abc import Callable
from typing import NamedTuple

from msgspec.structs import replace

from observer.config.settings import Settings, load
from observer.core.model import Event, Progress
from observer.core.text import counted
from observer.curator import backlog, budget, consent, offline, opposites, plan, prompt, proposals
from observer.curator.backends.protocol import Failure, Login, Request, current_login
from observer.curator.backends.worker import START_SECS, Stopped, Worker
from observer.curator.backlog import Selection
from observer.curator.proposals import Summary
from observer.curator.windows import SPLIT_AT_FAILED_ATTEMPTS, Window
from observer.lessons import intake
from observer.lessons.changes import transaction
from observer.lessons.grounding import Proposal
from observer.sources import boilerplate
from observer.store.calls import Call
from observer.store.store import Store

_SET_ASIDE_AT_FAILED_ATTEMPTS = 3
# One bad window fails twice in a row at most while it is split. More than that is the model's fault.
_GIVE_UP_AFTER = 3
_MAX_DEADLINE_SECS = backlog.MAX_HOLD_SECS - 300
_SCAN_LOCK_WAIT_SECS = 10
_EVERY_REQUEST_FAILS = "A request without any events fails too. Check curator.model and curator.base_url."


class Answer(NamedTuple):
    call: Call
    proposals: list[Proposal | None]  # None: a malformed one
    failure: Failure | None


def curate(
    store: Store,
    settings: Settings,
    selection: Selection,
    *,
    stop: threading.Event | None = None,
    wait_secs: float = 0,
    summary: Summary | None = None,
    on_window: Callable[[int], None] = lambda remaining: None,
) -> Summary:
    """Make one run under the lock. If `out_of_time` is set afterwards, another run has more to do."""
    stop, summary = stop or threading.Event(), summary or Summary()
    with backlog.analyzing(store.home, wait_secs), contextlib.suppress(Stopped):
        boilerplate.remove_boilerplate(store)  # in case a reading was killed before it
        intake.withdraw_unfounded(store)
        last_start = time.monotonic() + backlog.MAX_HOLD_SECS - _deadline_secs(settings) - 2 * START_SECS

        def may_go_on() -> bool:
            summary.out_of_time = stop.is_set() or time.monotonic() > last_start
            return not summary.out_of_time

        summary.out_of_time = False
        if settings.curator.uses_model:
            with Worker(settings.curator.backend, stop) as worker:
                _ModelRun(store, settings, worker, summary).run(selection, may_go_on, on_window)
        else:
            offline.run(store, settings, selection, summary, may_go_on)
        if not summary.failure:
            _clear_last_failure(store, settings)
    return summary


def curate_history(
    store: Store, settings: Settings, selection: Selection, on_window: Callable[[int], None]
) -> Summary:
    """Record consent for the history that a scan names, and curate in as many runs as needed."""
    if selection.history:
        consent.grant_history(store, settings, selection.history)
    summary = Summary()
    while True:
        curate(
            store, settings, selection, wait_secs=_SCAN_LOCK_WAIT_SECS, summary=summary, on_window=on_window
        )
        if not summary.out_of_time or summary.failure:
            return summary


class _ModelRun:
    """Sends the planned windows one after another, within consent and the budget."""

    def __init__(self, store: Store, settings: Settings, worker: Worker, summary: Summary) -> None:
        self._store, self._settings, self._worker, self._summary = store, settings, worker, summary
        self._waiting: deque[Window] = deque()
        self._pause: budget.Pause | None = None
        self._failures_in_a_row = 0
        self._has_answered = False
        self._withheld = 0  # events whose consent was taken back during the run

    def run(
        self, selection: Selection, may_go_on: Callable[[], bool], on_window: Callable[[int], None]
    ) -> None:
        store, summary = self._store, self._summary
        # The daemon counts on from its last run, so that a curator that always fails gets one call a run.
        if selection.by_daemon and (earlier := budget.last_failure(store)):
            self._failures_in_a_row = earlier.in_a_row
        consent.refresh(store)
        planned = plan.make(store, self._settings, selection)
        with store.transaction():
            store.events.advance(planned.not_worth_sending, Progress.DONE)
            store.lessons.mark_confirmed(planned.confirmed)
        summary.events += len(planned.not_worth_sending)
        for events, cause in planned.unusable:
            self._set_aside(events, cause)
        self._waiting += planned.windows
        while self._waiting and may_go_on() and self._curate(self._waiting.popleft(), selection):
            on_window(len(self._waiting))
        if not (self._pause or summary.failure or selection.at_once):
            for question in opposites.questions(store, self._settings, selection):
                if not (may_go_on() and self._judge(question, selection)):
                    break
        budget.record_pause(store, self._pause)
        if self._withheld:
            summary.paused = (
                f"{counted(self._withheld, 'event')} not sent: you no longer agree to that, since the "
                "curator was changed, or the project was disabled or skipped."
            )
        elif self._pause:
            summary.paused = self._pause.why

    def _curate(self, window: Window, selection: Selection) -> bool:
        """Send a window, or queue its halves, or leave it waiting. Return whether the run goes on."""
        store = self._store
        consent.refresh(store)
        # The user may have added a path to skip since the run began.
        self._settings = replace(self._settings, observe=load(store.home).observe)
        if not consent.Consent(store, self._settings).allows(window.events):
            self._withheld += len(window.new_events)
            return True
        request = prompt.request(store, self._settings, window)
        login = self._clearance(request, selection)
        if not isinstance(login, Login):
            return login is not None and self._handle_pause(window, login)
        answer = self._call(login, request, len(window.new_events))
        if answer.failure:
            return self._handle_failure(window, login, answer.failure)
        self._failures_in_a_row = 0
        self._store_answer(window, answer)
        return True

    def _judge(self, question: opposites.Question, selection: Selection) -> bool:
        """Ask whether changed instruction files contradict a lesson. Return whether the run goes on."""
        store = self._store
        consent.refresh(store)
        if not consent.Consent(store, self._settings).covers_project(question.project.id):
            return True
        login = self._clearance(question.request, selection)
        if not isinstance(login, Login):
            self._pause = login
            return False
        answer = self._call(login, question.request, 0)
        if answer.failure:
            self._record_failure(answer.failure)
            self._summary.failure = answer.failure
            opposites.count_failure(store, question, answer.failure)
            return False
        if dropped := opposites.take(store, question, answer.proposals):
            self._summary.dropped["it names no known lesson, or its quote is not in the file"] += dropped
            store.calls.save(replace(answer.call, dropped=dropped))
        return True

    def _clearance(self, request: Request, selection: Selection) -> Login | budget.Pause | None:
        """Return the login to send it with, or why it has to wait, or None after recording a failure."""
        store, curator = self._store, self._settings.curator
        login = current_login(store.home, curator)  # for each call: a client's settings can change
        budget.record_login(store, curator, login)
        if pause := budget.check(store, curator, request):
            return pause
        if obstacle := consent.obstacle(store, curator, login):
            self._record_failure(obstacle)
            self._summary.failure = obstacle
            return None
        is_counted = login.counts_calls and selection.by_daemon
        return (is_counted and budget.check_counted_call(store, curator, at_once=selection.at_once)) or login

    def _call(self, login: Login, request: Request, events: int) -> Answer:
        answer = call_model(self._store, self._settings, self._worker, login, request, events)
        self._summary.calls += 1
        self._summary.cost_usd += answer.call.cost_usd or 0
        self._has_answered |= answer.failure is None
        return answer

    def _store_answer(self, window: Window, answer: Answer) -> None:
        store, summary = self._store, self._summary
        instructions = prompt.existing_instructions(store, self._settings, window.project_id, window.edits)
        instructions = proposals.with_history(store, instructions, answer.proposals, window.events)
        proposals.drop_bad_guards(store, window.project_id, answer.proposals, window.events)
        with transaction(store, "curator") as ledger:
            queued, dropped = summary.queued, summary.dropped.total()
            # Meanwhile the project may have been merged into another, or forgotten.
            if project := store.projects.get(window.project_id):
                for proposal in answer.proposals:
                    proposals.take(ledger, project.id, proposal, window.events, instructions, summary)
            lines = [line for passage in window.passages for line in passage.lines]
            store.lessons.mark_confirmed([line.event.key for line in lines if line.confirmed])
            store.events.advance(window.new_events, Progress.DONE)
            store.events.add_tombstones(passage.routine for passage in window.passages if passage.routine)
            summary.events += len(window.new_events)
            answer.call.queued = summary.queued - queued
            answer.call.dropped = summary.dropped.total() - dropped
            store.calls.save(answer.call)
            budget.end_backoff(store, keep_failure=summary.failure is not None)  # its events still wait

    def _handle_pause(self, window: Window, pause: budget.Pause) -> bool:
        """A window that no day's budget could pay for is split, and holds up no other."""
        if pause.cause != "too_small":
            self._pause = self._pause or pause
            return False
        if len(window.passages) > 1:
            self._waiting.extendleft(reversed(window.halves()))
        else:
            self._pause = pause
        return True

    def _handle_failure(self, window: Window, login: Login, failure: Failure) -> bool:
        """Queue the window's halves, set it aside, or leave it waiting. Return whether the run goes on."""
        self._record_failure(failure)
        self._failures_in_a_row += 1
        attempts, can_split = window.failed_attempts + 1, len(window.passages) > 1
        is_last_try = attempts >= _SET_ASIDE_AT_FAILED_ATTEMPTS and not can_split
        if failure.fault == "window" and is_last_try and not self._has_answered:
            failure = self._check_without_events(window, login, failure)
        if failure.fault != "service":
            self._store.events.count_failed_attempt(window.new_events)
            for event in window.new_events:
                event.failed_attempts += 1
        if failure.fault == "window" and can_split and attempts >= SPLIT_AT_FAILED_ATTEMPTS:
            self._waiting += window.halves()
        elif failure.fault == "window" and is_last_try:
            self._set_aside(window.new_events, failure.cause)
        else:
            self._summary.failure = failure
        goes_on = failure.fault == "window" and self._failures_in_a_row < _GIVE_UP_AFTER
        if self._waiting and not goes_on:
            self._summary.failure = failure
        return goes_on

    def _check_without_events(self, window: Window, login: Login, failure: Failure) -> Failure:
        """Keep blaming the window only if the same request passes without its events."""
        request = prompt.request(self._store, self._settings, Window(window.project_id, []))
        if budget.check(self._store, self._settings.curator, request):
            return Failure(failure.cause, failure.remedy, "service")
        if self._call(login, request, 0).failure:
            failure = Failure(failure.cause, _EVERY_REQUEST_FAILS, "service")
            self._record_failure(failure)
        return failure

    def _record_failure(self, failure: Failure) -> None:
        with transaction(self._store, "curator"):  # the hook's snapshot holds the failure
            budget.record_failure(self._store, self._settings.curator.backend, failure)

    def _set_aside(self, events: list[Event], cause: str) -> None:
        self._store.events.advance(events, Progress.SET_ASIDE)
        self._store.meta.set("set_aside_cause", cause)
        self._summary.set_aside += len(events)


def call_model(
    store: Store, settings: Settings, worker: Worker, login: Login, request: Request, events: int
) -> Answer:
    """Make one call, record its tokens and cost, and parse its reply."""
    curator, request = settings.curator, replace(request, model=login.model or request.model)
    call = Call(None, time.time(), curator.backend, request.model, events, budget.input_tokens(request))
    # Recorded first: a call is paid for even if we are killed before it ends.
    call.cost_usd, call.error = budget.cost(store, curator, call), "not finished"
    store.calls.save(call)
    response = worker.ask(request, login.variables, _deadline_secs(settings))
    budget.record_response(store, curator, response)
    failure, found = response.failure, []
    if failure is None:
        try:
            found = prompt.parse(response.text)
        except (ValueError, RecursionError) as error:
            # Only where it went wrong: the message may quote the reply.
            _, at, place = str(error).partition(" - at ")
            failure = Failure.of_window(
                f"the reply is invalid: it does not fit the schema{at and ' at '}{place}"
            )
    if response.input_tokens or (failure and failure.fault != "timeout"):
        call.input_tokens, call.output_tokens = response.input_tokens, response.output_tokens
    else:  # billed, but we were not told for how much
        call.output_tokens = budget.estimated_tokens(response.text)
    call.model = response.model or call.model
    call.cost_usd = budget.cost(store, curator, call) if response.cost_usd is None else response.cost_usd
    call.error = failure.cause if failure else None
    store.calls.save(call)
    return Answer(call, found, failure)


def _deadline_secs(settings: Settings) -> float:
    return min(settings.daemon.watchdog_secs, _MAX_DEADLINE_SECS)


def _clear_last_failure(store: Store, settings: Settings) -> None:
    """Clear the stored failure once no event waits or is set aside because of it."""
    if not (earlier := budget.last_failure(store)):
        return
    gave_up = settings.curator.backend == earlier.backend and earlier.in_a_row >= _GIVE_UP_AFTER
    is_waiting = settings.curator.uses_model and backlog.covered(store, settings)
    if not is_waiting and not (gave_up and store.sessions.waiting([Progress.SET_ASIDE])):
        with transaction(store, "curator"):
            budget.end_backoff(store, keep_failure=False)
