"""One tiny call that proves a curator works. It holds nothing of the user's."""

import contextlib
import json
import os
import select
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Sequence
from typing import NamedTuple, Self

import msgspec

from observer.config.backends import BACKENDS, LOGIN_TOKENS
from observer.config.settings import Settings
from observer.core.redact import excerpt
from observer.core.text import one_line
from observer.curator import budget, prompt
from observer.curator.backends.protocol import SPLIT_REMEDY, Failure, Request, Response, failed
from observer.curator.backends.route import Route
from observer.curator.backlog import MAX_HOLD_SECS
from observer.curator.windows import Window
from observer.lessons.grounding import Proposal
from observer.store.calls import Call
from observer.store.store import Store

# Calls a model through the worker process, under one total deadline.
START_SECS = 60


class Stopped(Exception):
    """We were asked to stop during a call. That is nobody's failure."""


class Caller:
    def __init__(self, backend: str, stop: threading.Event) -> None:
        self._backend, self._stop = backend, stop
        self._environment: dict[str, str] = {}
        self._process: subprocess.Popen[bytes] | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._kill()

    def ask(self, request: Request, environment: dict[str, str], deadline_secs: float) -> Response:
        if environment != self._environment:  # the call must go the way that was checked
            self._kill()
            self._environment = environment
        response = Response()
        if self._process is None:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", "observer.curator.backends.worker", self._backend],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                env=environment,
                start_new_session=True,  # its own process group, so that a client's children die with it
            )
            response = self._receive(START_SECS)
        if response.failure is None:
            assert self._process.stdin
            with contextlib.suppress(BrokenPipeError):  # its end shows when we read
                self._process.stdin.write(msgspec.json.encode(request) + b"\n")
                self._process.stdin.flush()
            response = self._receive(deadline_secs)
        if failure := response.failure:
            # A server may echo the key, in a form that no pattern knows.
            for name in (*BACKENDS[self._backend].key_variables, *LOGIN_TOKENS):
                if len(key := environment.get(name, "")) >= 8:
                    failure.cause = failure.cause.replace(key, name)
            failure.cause = one_line(excerpt(failure.cause, 400))
            if failure.fault != "window":
                self._kill()
        return response

    def _receive(self, seconds: float) -> Response:
        assert self._process and self._process.stdout
        descriptor, deadline, data = self._process.stdout.fileno(), time.monotonic() + seconds, b""
        while not data.endswith(b"\n"):
            if self._stop.is_set():
                raise Stopped
            if time.monotonic() >= deadline:
                remedy = "If the model is just slow, raise daemon.watchdog_secs."
                cause = f"timed out: no whole reply within the deadline of {seconds:g} s"
                return Response(failure=Failure(cause, remedy, "timeout"))
            if select.select([descriptor], [], [], 0.1)[0]:
                if not (chunk := os.read(descriptor, 2**16)):
                    return failed(
                        "the curator's process died", "Check the free memory, then run `observer scan`."
                    )
                data += chunk
        return msgspec.json.decode(data, type=Response)

    def _kill(self) -> None:
        if process := self._process:
            self._process = None
            with contextlib.suppress(ProcessLookupError, PermissionError):  # macOS refuses for a zombie
                os.killpg(process.pid, signal.SIGKILL)
            with contextlib.suppress(BrokenPipeError), process:
                pass


# One call to a model: its request, its entry in the books, and its reply as proposals.
class Answer(NamedTuple):
    call: Call
    proposals: Sequence[Proposal | None]  # None: a malformed one
    failure: Failure | None


def deadline_secs(settings: Settings) -> float:
    return min(settings.daemon.watchdog_secs, MAX_HOLD_SECS - 300)


def request_for(store: Store, settings: Settings, window: Window) -> Request:
    curator, text = settings.curator, prompt.render(store, settings, window)
    space = prompt.limits(store.home, settings)
    return Request(
        curator.model,
        curator.base_url,
        prompt.system(space),
        text,
        prompt.schema(settings, space),
        space.reply_tokens,
    )


def input_tokens(request: Request) -> int:
    return budget.estimated_tokens(request.system + request.prompt + json.dumps(request.schema))


def ask(
    store: Store, settings: Settings, caller: Caller, route: Route, request: Request, events: int
) -> Answer:
    curator, estimate = settings.curator, input_tokens(request)
    # Booked first: a call that we do not live to see the end of is paid for all the same.
    call = Call(None, time.time(), curator.backend, curator.model, events, estimate)
    rate = budget.price(store, curator)
    call.cost_usd, call.error = rate.of(estimate, 0) if rate else None, "not finished"
    store.calls.save(call)
    response = caller.ask(request, route.variables, deadline_secs(settings))
    budget.record_response(store, curator, response)
    call.model, rate = response.model or call.model, budget.price(store, curator)
    failure, proposals = response.failure, []
    if failure is None:
        try:
            proposals = prompt.parse(response.text)
        except (ValueError, RecursionError) as error:
            # Only where it went wrong: the message may quote the reply.
            place = str(error).partition(" - at ")[2]
            cause = f"the reply is invalid: it does not fit the schema{place and ' at '}{place}"
            failure = Failure(cause, SPLIT_REMEDY, "window")
    if response.input_tokens or (failure and failure.fault != "timeout"):
        call.input_tokens, call.output_tokens = response.input_tokens, response.output_tokens
    else:  # billed, but we were not told for how much
        call.output_tokens = budget.estimated_tokens(response.text)
    call.cost_usd = response.cost_usd or (rate.of(call.input_tokens, call.output_tokens) if rate else None)
    call.error = failure.cause if failure else None
    store.calls.save(call)
    return Answer(call, proposals, failure)


SYSTEM = "You answer in JSON."
PROMPT = 'This is a test of the connection. Answer {"proposals": []}.'


def run(store: Store, settings: Settings, route: Route) -> str | Failure:
    """Say who answered. It sends the real schema, which a service may refuse though all else is right."""
    if route.obstacle:
        return route.obstacle
    curator, space = settings.curator, prompt.limits(store.home, settings)
    schema = prompt.schema(settings, space)
    request = Request(curator.model, curator.base_url, SYSTEM, PROMPT, schema, space.reply_tokens)
    with Caller(curator.backend, threading.Event()) as caller:
        call, _, failure = ask(store, settings, caller, route, request, events=0)
    if failure:
        return Failure(failure.cause, "Try another curator.model.") if failure.fault == "window" else failure
    return f"{call.model} answered at {route.recipient}. {budget.substitution(curator, call.model)}".strip()
