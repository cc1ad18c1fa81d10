"""One call to a model: its request, its entry in the books, and its reply as proposals."""

import json
import time
from collections.abc import Sequence
from typing import NamedTuple

from observer.config.settings import Settings
from observer.curator.lock import MAX_HOLD_SECS
from observer.curator.model import budget, prompt
from observer.curator.model.caller import Caller
from observer.curator.model.protocol import SPLIT_REMEDY, Failure, Request
from observer.curator.model.route import Route
from observer.curator.windows import Window
from observer.lessons.grounding import Proposal
from observer.store.calls import Call
from observer.store.store import Store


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
