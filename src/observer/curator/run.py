"""A curator run over the waiting events, for the daemon and `scan`: its plan, estimate and model calls."""

import contextlib
import threading
import time
from collections import Counter, deque
from collections.abc import Callable
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from observer.config.phrases import Phrases
from observer.config.settings import Settings, load
from observer.core.model import Event, Progress, digest
from observer.core.text import counted
from observer.curator import backlog, budget, consent, episodes, offline, outdated, prompt, proposals, windows
from observer.curator.backends.protocol import Failure, Login, Request, current_login
from observer.curator.backends.worker import START_SECS, Stopped, Worker
from observer.curator.backlog import Selection
from observer.curator.proposals import Summary
from observer.curator.windows import MAX_FAILED_ATTEMPTS, SPLIT_AT_FAILED_ATTEMPTS, Line, Passage, Window
from observer.lessons import intake
from observer.lessons.changes import transaction
from observer.lessons.grounding import Proposal
from observer.sources import boilerplate
from observer.store.calls import Call
from observer.store.store import Store

# One bad window fails at most twice in a row while it is split. More failures are caused by the model.
_GIVE_UP_AFTER = 3
_MAX_DEADLINE_SECS = backlog.MAX_HOLD_SECS - 300
_SCAN_LOCK_WAIT_SECS = 10
_EVERY_REQUEST_FAILS = "A request without any events fails too. Check curator.model and curator.base_url."
_UNGROUNDED_CONTRADICTION = "it names no known lesson, or its quote is not in the file"
# A model finds a lesson in about every seventh message, and a lesson takes about 200 characters of a window.
_LESSON_CHARS_PER_MESSAGE = 30


class Plan(Struct):
    windows: list[Window] = []
    not_worth_sending: list[Event] = []  # commands that no window shows; they are done without a call
    confirmed: list[int] = []  # the keys of messages whose result the user approved
    unusable: list[tuple[list[Event], str]] = []  # the events of a session that raised an error, and its name


class Answer(NamedTuple):
    call: Call
    proposals: list[Proposal | None]  # None: a malformed one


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
        boilerplate.remove_boilerplate(store)  # in case a scan was killed before this step
        intake.withdraw_unfounded(store)
        last_start = time.monotonic() + backlog.MAX_HOLD_SECS - _deadline_secs(settings) - 2 * START_SECS

        def may_go_on() -> bool:
            summary.out_of_time = stop.is_set() or time.monotonic() > last_start
            return not summary.out_of_time

        summary.out_of_time = False
        if settings.curator.uses_model:
            with Worker(settings.curator.backend, stop) as worker:
                _ModelRun(store, settings, selection, worker, summary).run(may_go_on, on_window)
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


def make_plan(store: Store, settings: Settings, selection: Selection) -> Plan:
    plan, phrases = Plan(), Phrases(store.home)
    limit = prompt.limits(store.home, settings).events
    by_project: dict[str, list[Passage]] = {}
    unshown: dict[str, dict[int, Event]] = {}
    for session, events, fresh in backlog.waiting(store, settings, selection):
        project_id = session.project_id
        confirmed = windows.confirmed_messages(events, phrases)
        plan.confirmed += confirmed
        roots = store.projects.paths(project_id)
        try:
            found = windows.of_session(session, events, fresh, confirmed, limit, roots)
        except Exception as error:  # else this session would block all others, in every run
            cause = f"{type(error).__name__} in the session {session.key}; please report it"
            plan.unusable.append(([event for event in events if event.key in fresh], cause))
            continue
        by_project.setdefault(project_id, []).extend(found)
        left = fresh - {line.event.key for passage in found for line in passage.lines}
        unshown.setdefault(project_id, {}).update({event.key: event for event in events if event.key in left})
    for project_id, found in by_project.items():
        found += _routines(store, project_id, unshown[project_id])
        plan.not_worth_sending += unshown[project_id].values()
        plan.windows += windows.pack(project_id, found, limit)
    plan.windows.sort(key=lambda window: (window.failed_attempts, -window.passages[0].session.last_at))
    return plan


def _routines(store: Store, project_id: str, unshown: dict[int, Event]) -> list[Passage]:
    """Return a passage for each repeated sequence of commands that is new, and take it out of `unshown`."""
    found = []
    commands = store.events.recent("command", project_id, backlog.HISTORY_SESSIONS) if unshown else []
    for shape, runs in episodes.routines(commands).items():
        identity = digest(project_id, shape)
        run = next((run for run in reversed(runs) if all(event.key in unshown for event in run)), [])
        session = run and store.sessions.get(run[0].session)
        if session and not store.events.tombstoned([identity]):
            lines = [Line(unshown.pop(step.key), windows.shorten(step.text, *windows.FULL)) for step in run]
            found.append(Passage(session, lines, identity, len(runs)))
    return found


def preview(store: Store, settings: Settings, selection: Selection) -> tuple[list[Request], budget.Estimate]:
    """Return the requests as they would be sent now, and what sending them one after another would cost."""
    curator, builder = settings.curator, prompt.Builder(store, settings)
    requests, sizes, space = [], [], builder.space
    messages_before: Counter[str] = Counter()
    for window in make_plan(store, settings, replace(selection, for_estimate=True)).windows:
        requests.append(request := builder.request(window))
        # The lessons that earlier windows yield are shown in this one, as far as it has room.
        room = max(0, min(space.known, space.known + space.events - len(request.prompt)))
        found = min(room, messages_before[window.project_id] * _LESSON_CHARS_PER_MESSAGE)
        sizes.append(budget.input_tokens(request) + found // budget.BYTES_PER_TOKEN)
        messages_before[window.project_id] += window.messages
    for question in outdated.questions(store, settings, selection):
        requests.append(question.request)
        sizes.append(budget.input_tokens(question.request))
    if requests:
        budget.record_login(store, curator, current_login(store.home, curator))
    rate = budget.price(store, curator)
    cost = round(sum(budget.expected_cost(rate, size) for size in sizes), 6) if rate else None
    return requests, budget.Estimate(len(sizes), sum(sizes), cost)


class _ModelRun:
    """Sends the planned windows one after another, within consent and the budget."""

    def __init__(
        self, store: Store, settings: Settings, selection: Selection, worker: Worker, summary: Summary
    ) -> None:
        self._store, self._settings, self._selection = store, settings, selection
        self._worker, self._summary = worker, summary
        self._waiting: deque[Window] = deque()
        self._pause: budget.Pause | None = None
        # The daemon continues the count of its last run, so a curator that always fails gets one call a run.
        earlier = budget.last_failure(store) if selection.by_daemon else None
        self._failures_in_a_row = earlier.in_a_row if earlier else 0
        self._has_answered = False
        self._withheld = 0  # events whose consent was withdrawn during the run

    def run(self, may_go_on: Callable[[], bool], on_window: Callable[[int], None]) -> None:
        store, summary = self._store, self._summary
        consent.refresh(store)
        plan = make_plan(store, self._settings, self._selection)
        with store.transaction():
            store.events.advance(plan.not_worth_sending, Progress.DONE)
            store.lessons.mark_confirmed(plan.confirmed)
        summary.events += len(plan.not_worth_sending)
        for events, cause in plan.unusable:
            self._set_aside(events, cause)
        self._waiting += plan.windows
        while self._waiting and may_go_on() and self._curate(self._waiting.popleft()):
            on_window(len(self._waiting))
        if not (self._pause or summary.failure or self._selection.at_once):
            for question in outdated.questions(store, self._settings, self._selection):
                if not (may_go_on() and self._judge(question)):
                    break
        budget.record_pause(store, self._pause)
        if self._withheld:
            summary.paused = (
                f"{counted(self._withheld, 'event')} not sent: you no longer agree to send them, because the "
                "curator was changed, or the project was disabled or skipped."
            )
        elif self._pause:
            summary.paused = self._pause.why

    def _current_consent(self) -> consent.Consent:
        consent.refresh(self._store)
        # The user may have added a path to skip since the run began.
        self._settings = replace(self._settings, observe=load(self._store.home).observe)
        return consent.Consent(self._store, self._settings)

    def _curate(self, window: Window) -> bool:
        """Send a window, or queue its halves, or leave it waiting. Return whether the run continues."""
        if not self._current_consent().allows(window.events):
            self._withheld += len(window.new_events)
            return True
        match self._ask(prompt.Builder(self._store, self._settings).request(window), len(window.new_events)):
            case Answer() as answer:
                self._failures_in_a_row = 0
                self._store_answer(window, answer)
            case Failure() as failure:
                return self._handle_failure(window, failure)
            # A window that no day's budget could pay for is split, and blocks no other.
            case budget.Pause(cause="too_small") if len(window.passages) > 1:
                self._waiting.extendleft(reversed(window.halves()))
            case budget.Pause(cause="too_small") as pause:
                self._pause = pause
            case pause:
                self._pause = self._pause or pause
                return False
        return True

    def _judge(self, question: outdated.Question) -> bool:
        """Ask whether changed instruction files contradict a lesson. Return whether the run continues."""
        if not self._current_consent().covers_project(question.project.id):
            return True
        match self._ask(question.request):
            case Answer(call, found):
                if dropped := outdated.take(self._store, question, found):
                    self._summary.dropped[_UNGROUNDED_CONTRADICTION] += dropped
                    self._store.calls.save(replace(call, dropped=dropped))
                return True
            case Failure() as failure:
                self._record_failure(failure)
                self._summary.failure = failure
                outdated.count_failure(self._store, question, failure)
            case pause:
                self._pause = pause
        return False

    def _ask(
        self, request: Request, events: int = 0, *, is_probe: bool = False
    ) -> Answer | Failure | budget.Pause:
        """Call the model, unless the budget is spent or the call would go to another recipient."""
        store, curator, selection = self._store, self._settings.curator, self._selection
        login = current_login(store.home, curator)  # for each call: a client's settings can change
        budget.record_login(store, curator, login)
        if refusal := budget.check(store, curator, request) or consent.obstacle(store, curator, login):
            return refusal
        is_counted = login.counts_calls and selection.by_daemon and not is_probe
        if is_counted and (pause := budget.check_counted_call(store, curator, at_once=selection.at_once)):
            return pause
        call, outcome = call_model(store, self._settings, self._worker, login, request, events)
        self._summary.calls += 1
        self._summary.cost_usd += call.cost_usd or 0
        if isinstance(outcome, Failure):
            return outcome
        self._has_answered = True
        return Answer(call, outcome)

    def _store_answer(self, window: Window, answer: Answer) -> None:
        store, summary, events = self._store, self._summary, window.events
        files = prompt.Builder(store, self._settings).instructions(window.project_id, window.edits)
        written = [proposals.find_written(store, proposal, events, files) for proposal in answer.proposals]
        for proposal in filter(None, answer.proposals):
            proposals.drop_bad_guards(store, window.project_id, proposal, events)
        with transaction(store, "curator") as ledger:
            queued, dropped = summary.queued, summary.dropped.total()
            # Meanwhile the project may have been merged into another, or forgotten.
            if project := store.projects.get(window.project_id):
                for found, in_file in zip(answer.proposals, written, strict=True):
                    proposals.take(ledger, project.id, found, events, in_file, summary)
            lines = [line for passage in window.passages for line in passage.lines]
            store.lessons.mark_confirmed([line.event.key for line in lines if line.confirmed])
            store.events.advance(window.new_events, Progress.DONE)
            store.events.add_tombstones(passage.routine for passage in window.passages if passage.routine)
            summary.events += len(window.new_events)
            answer.call.queued = summary.queued - queued
            answer.call.dropped = summary.dropped.total() - dropped
            store.calls.save(answer.call)
            budget.end_backoff(store, keep_failure=summary.failure is not None)  # its events still wait

    def _handle_failure(self, window: Window, failure: Failure) -> bool:
        """Queue the window's halves, set it aside, or leave it waiting. Return whether the run continues."""
        self._record_failure(failure)
        self._failures_in_a_row += 1
        attempts, can_split = window.failed_attempts + 1, len(window.passages) > 1
        is_last_try = attempts >= MAX_FAILED_ATTEMPTS and not can_split
        if failure.fault == "window" and is_last_try and not self._has_answered:
            failure = self._check_without_events(window, failure)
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
        continues = failure.fault == "window" and self._failures_in_a_row < _GIVE_UP_AFTER
        if self._waiting and not continues:
            self._summary.failure = failure
        return continues

    def _check_without_events(self, window: Window, failure: Failure) -> Failure:
        """The window is the cause of the failure only if the same request passes without its events."""
        request = prompt.Builder(self._store, self._settings).request(Window(window.project_id, []))
        outcome = self._ask(request, is_probe=True)
        if isinstance(outcome, Failure):
            failure = replace(failure, remedy=_EVERY_REQUEST_FAILS, fault="service")
            self._record_failure(failure)
        return failure if isinstance(outcome, Answer) else replace(failure, fault="service")

    def _record_failure(self, failure: Failure) -> None:
        with transaction(self._store, "curator"):  # which also writes the failure into the hook's snapshot
            budget.record_failure(self._store, self._settings.curator.backend, failure)

    def _set_aside(self, events: list[Event], cause: str) -> None:
        self._store.events.advance(events, Progress.SET_ASIDE)
        self._store.meta.set("set_aside_cause", cause)
        self._summary.set_aside += len(events)


def call_model(
    store: Store, settings: Settings, worker: Worker, login: Login, request: Request, events: int = 0
) -> tuple[Call, list[Proposal | None] | Failure]:
    """Make one call, record its tokens and cost, and parse its reply."""
    curator, request = settings.curator, replace(request, model=login.model or request.model)
    call = Call(None, time.time(), curator.backend, request.model, events, budget.input_tokens(request))
    # Recorded first: a call is paid for even if we are killed before it ends.
    call.cost_usd, call.error = budget.cost(store, curator, call), "not finished"
    store.calls.save(call)
    response = worker.ask(request, login.variables, _deadline_secs(settings))
    budget.record_response(store, curator, response)
    outcome = response.failure or prompt.parse(response.text)
    failure = outcome if isinstance(outcome, Failure) else None
    if response.input_tokens or (failure and failure.fault != "timeout"):
        call.input_tokens, call.output_tokens = response.input_tokens, response.output_tokens
    else:  # billed, but the backend reported no usage
        call.output_tokens = budget.estimated_tokens(response.text)
    call.model = response.model or call.model
    call.cost_usd = budget.cost(store, curator, call) if response.cost_usd is None else response.cost_usd
    call.error = failure.cause if failure else None
    store.calls.save(call)
    return call, outcome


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
