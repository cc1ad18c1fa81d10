"""One run of a model curator: window by window, within the budget."""

import json
import time
from collections import deque
from collections.abc import Callable

from observer.config.settings import Settings
from observer.core.model import Progress
from observer.curator import backlog, last_failure, plan, results
from observer.curator.lock import MAX_HOLD_SECS
from observer.curator.model import budget, prompt
from observer.curator.model.caller import Caller
from observer.curator.model.protocol import SPLIT_REMEDY, Failure, Request
from observer.curator.results import Summary
from observer.curator.windows import SPLIT_AT_FAILED_ATTEMPTS, Window
from observer.lessons.ledger import acting
from observer.store.calls import Call
from observer.store.store import Store

SET_ASIDE_AT_FAILED_ATTEMPTS = 3
# One bad window fails twice in a row at most while it is split. More than that is the model's fault.
GIVE_UP_AFTER = 3


def deadline_secs(settings: Settings) -> float:
    return min(settings.daemon.watchdog_secs, MAX_HOLD_SECS - 300)


def request_for(store: Store, settings: Settings, window: Window) -> Request:
    curator, text = settings.curator, prompt.render(store, settings, window)
    return Request(
        curator.model,
        curator.base_url,
        prompt.system(),
        text,
        prompt.schema(settings),
        prompt.limits(settings).reply_tokens,
    )


def input_tokens(request: Request) -> int:
    return budget.estimated_tokens(request.system + request.prompt + json.dumps(request.schema))


class ModelRun:
    def __init__(
        self, store: Store, settings: Settings, selection: backlog.Selection, caller: Caller, summary: Summary
    ) -> None:
        self._store, self._settings, self._selection, self._caller, self._summary = (
            store,
            settings,
            selection,
            caller,
            summary,
        )
        earlier = last_failure.current(store)
        # The daemon counts on from its last run, so that a curator that always fails gets one call a run.
        self._in_a_row = earlier.in_a_row if earlier and selection.by_daemon else 0

    def run(self, must_end: Callable[[], bool], on_window: Callable[[int], None]) -> None:
        store, summary = self._store, self._summary
        planned = plan.make(store, self._settings, self._selection)
        with store.transaction():
            store.events.advance(planned.not_worth_sending, Progress.DONE)
            store.lessons.mark_confirmed(planned.confirmed)
        summary.events += len(planned.not_worth_sending)
        waiting = deque(planned.windows)
        while waiting and not summary.paused:
            if must_end():
                summary.out_of_time = True
                return
            window = waiting.popleft()
            project = store.projects.get(window.project_id)
            if project and project.enabled is not False and (failure := self._send(window)):
                waiting += self._handle_failure(window, failure)
                if failure.fault != "window" or self._in_a_row >= GIVE_UP_AFTER:
                    summary.failure = failure if waiting else summary.failure
                    return
            on_window(len(waiting))

    def _send(self, window: Window) -> Failure | None:
        store, curator, summary = self._store, self._settings.curator, self._summary
        request = request_for(store, self._settings, window)
        estimate = input_tokens(request)
        summary.paused = budget.refusal(store, curator, estimate)
        if summary.paused:
            return None
        # Booked first: a call that we do not live to see the end of is paid for all the same.
        call = Call(None, time.time(), curator.backend, curator.model, len(window.new_events), estimate)
        call.cost_usd, call.error = budget.cost(curator, estimate, 0), "not finished"
        store.calls.save(call)
        response = self._caller.ask(request, deadline_secs(self._settings))
        failure, proposals = response.failure, []
        if failure is None:
            try:
                proposals = prompt.parse(response.text)
            except (ValueError, RecursionError) as error:
                # Only where it went wrong: the message may quote the reply.
                place = str(error).partition(" - at ")[2]
                failure = Failure(
                    f"the reply is invalid: it does not fit the schema{place and ' at '}{place}",
                    SPLIT_REMEDY,
                    "window",
                )
        if response.input_tokens or (failure and failure.fault != "timeout"):
            call.input_tokens, call.output_tokens = response.input_tokens, response.output_tokens
        else:  # billed, but we were not told for how much
            call.output_tokens = budget.estimated_tokens(response.text)
        call.cost_usd = response.cost_usd or budget.cost(curator, call.input_tokens, call.output_tokens)
        call.error = failure.cause if failure else None
        summary.calls += 1
        summary.cost_usd += call.cost_usd or 0
        self._in_a_row = self._in_a_row + 1 if failure else 0
        told = results.normal_lines(prompt.instructions(store, window.project_id))
        with acting(store, "curator") as ledger:
            if failure is None:
                queued, dropped = summary.queued, summary.dropped.total()
                project = store.projects.get(window.project_id)  # it may have been merged meanwhile
                assert project
                for proposal in proposals:
                    results.take(ledger, project.id, proposal, window.events, told, summary)
                confirmed = [
                    line.event.key for passage in window.passages for line in passage.lines if line.confirmed
                ]
                results.finish(ledger, project.id, confirmed, summary)
                store.events.advance(window.new_events, Progress.DONE)
                store.events.add_tombstones(passage.routine for passage in window.passages if passage.routine)
                summary.events += len(window.new_events)
                call.queued, call.dropped = summary.queued - queued, summary.dropped.total() - dropped
            self._note(failure)
            store.calls.save(call)
        return failure

    def _note(self, failure: Failure | None) -> None:
        earlier = last_failure.current(self._store)
        if failure:
            in_a_row = (earlier.in_a_row if earlier else 0) + 1
            backend = self._settings.curator.backend
            earlier = last_failure.LastFailure(
                backend, failure.cause, failure.remedy, time.time(), in_a_row, failure.retry_after_secs
            )
        elif earlier:
            earlier.in_a_row = 0
        last_failure.save(self._store, earlier if failure or self._summary.failure else None)

    def _handle_failure(self, window: Window, failure: Failure) -> list[Window]:
        """Leave the window waiting, or set it aside; or return its halves, to be tried in this run."""
        if failure.fault != "service":
            self._store.events.count_failed_attempt(window.new_events)
            for event in window.new_events:
                event.failed_attempts += 1
        if (
            failure.fault == "window"
            and window.failed_attempts >= SPLIT_AT_FAILED_ATTEMPTS
            and len(window.passages) > 1
        ):
            return window.halves()
        if failure.fault == "window" and window.failed_attempts >= SET_ASIDE_AT_FAILED_ATTEMPTS:
            self._store.events.advance(window.new_events, Progress.SET_ASIDE)
            self._store.meta.set("set_aside_cause", failure.cause)
            self._summary.set_aside += len(window.new_events)
        else:
            self._summary.failure = failure
        return []
