"""Decides whether a model call may be made now: prices, the daily budget, and backoff after failures."""

import json
import time
from collections.abc import Iterator
from datetime import datetime
from typing import Literal

import msgspec
from msgspec import Struct, structs

from observer.config import credentials
from observer.config.backends import ASSUMED_PRICE, Price, listed_price, plain_name
from observer.config.settings import Curator, Settings, load
from observer.core.model import Finding, Notice, Problem
from observer.core.text import counted, dollars
from observer.core.times import DAY, HOUR, start_of_day
from observer.curator import backlog, consent
from observer.curator.backends.protocol import Failure, Login, Request, Response
from observer.store.calls import Call, Spend
from observer.store.store import Store

BYTES_PER_TOKEN = 3
_MAX_WAIT_SECS = HOUR
_MAX_STATED_WAIT_SECS = 6 * HOUR  # a usage limit names its end, but the user may have raised it since
_SECS_BETWEEN_COUNTED_CALLS = 2 * HOUR
_OUTPUT_PRICE_FACTOR = 5  # about what a reply's token costs, in tokens of the prompt
# Keys in `store.meta`.
_PAUSE, _OVERAGE, _FAILURE, _MODEL = "budget_pause", "plan_overage", "curator_failure", "curator_model"


class Pause(Struct):
    """Why the budget allows no call. `why` is only for people to read; code decides by `cause`."""

    why: str
    cause: Literal["spent", "overage", "too_small"] = "spent"  # too_small: no day's budget would do
    at: float = msgspec.field(default_factory=lambda: time.time())


class _Model(Struct):
    """What logins and calls have shown about the chosen model, so that pricing it never starts a client."""

    asked: str  # a client's settings may override curator.model
    answering: str  # a client or a gateway may substitute another
    stated_rate: float | None = None  # for a million input tokens, from the last cost that a client reported


class LastFailure(Failure, kw_only=True):
    """The curator's latest failure, stored for `status` and for backing off."""

    backend: str
    at: float
    in_a_row: int

    def next_try(self, interval_secs: float) -> float:
        if not self.in_a_row:
            return self.at
        doubled = max(1, interval_secs) * 2.0 ** min(self.in_a_row - 1, 20)
        return self.at + max(min(_MAX_WAIT_SECS, doubled), min(_MAX_STATED_WAIT_SECS, self.retry_after_secs))


class Estimate(Struct):
    calls: int
    input_tokens: int
    cost_usd: float | None

    def describe(self, store: Store, settings: Settings) -> str:
        curator, recipient = settings.curator, consent.recipient(store, settings.curator)
        to = _model(store, curator).answering + (f" at {recipient}" if recipient else "")
        size = f"Estimate: {counted(self.calls, 'call')} to {to}, about {self.input_tokens:,} tokens"
        if self.cost_usd is None:
            return f"{size}. Its price is unknown, so it stops at {curator.daily_token_limit:,} tokens a day."
        return (
            f"{size}, cost about {dollars(self.cost_usd)}. "
            f"It stops at {dollars(curator.daily_budget_usd)} a day, newest sessions first."
            + price_note(price(store, curator))
        )


def check(store: Store, curator: Curator, request: Request | None = None) -> Pause | None:
    """Return why this request may not be sent today, or None. Without one, check the smallest call."""
    size, rate = input_tokens(request) if request else 0, price(store, curator)
    tokens, usd = size + _expected_reply_tokens(size), expected_cost(rate, size) if rate else 0
    if request and 0 < curator.daily_budget_usd < usd:  # a budget of 0 is a pause, not a mistake
        why = f"curator.daily_budget_usd is too small for a single call, which would cost ${usd:.4f}."
        return Pause(f"{why} Raise it.{price_note(rate)}", "too_small")
    if request and rate is None and 0 < curator.daily_token_limit < tokens:
        why = f"curator.daily_token_limit is too small for a single call, which would take {tokens:,} tokens."
        return Pause(f"{why} Raise it.", "too_small")
    since, until = store.meta.get(_OVERAGE, (0, 0))
    if curator.provider.plan and since <= time.time() < until:
        resets_at = datetime.fromtimestamp(until)
        return Pause(
            f"Your {curator.provider.plan} plan's usage limit is reached, and further calls would be charged "
            f"as extra usage. Events wait until it resets, at {resets_at:%Y-%m-%d %H:%M}.",
            "overage",
        )
    spent = spent_today(store)
    wait = "Events wait until tomorrow, or until you raise"
    if spent.usd + usd > curator.daily_budget_usd or spent.usd >= curator.daily_budget_usd:
        used = f"Today's budget is spent: ${spent.usd:.4f} of ${curator.daily_budget_usd:g}"
        return Pause(f"{used}. {wait} curator.daily_budget_usd.{price_note(rate)}")
    if rate is None and spent.tokens + tokens > curator.daily_token_limit:
        used = f"Today's token budget is spent: {spent.tokens:,} of {curator.daily_token_limit:,}"
        return Pause(f"{used}. {wait} curator.daily_token_limit.")
    return None


def check_counted_call(store: Store, curator: Curator, *, at_once: bool) -> Pause | None:
    """Throttle the daemon on a plan that counts requests. Waiting puts more events into each call."""
    made = store.calls.times_answered(curator.backend, start_of_day(time.time()), time.time())
    if len(made) >= curator.daily_call_limit:
        when = f"tomorrow: curator.daily_call_limit is {curator.daily_call_limit}"
    elif made and not at_once and time.time() < (due := made[-1] + _SECS_BETWEEN_COUNTED_CALLS):
        when = f"at {datetime.fromtimestamp(due):%H:%M}"
    else:
        return None
    return Pause(f"Your plan may count requests, so the next call is {when}. `observer scan` does not wait.")


def spent_today(store: Store) -> Spend:
    today = start_of_day(time.time())
    return store.calls.spend(today, today + DAY + HOUR)  # a local day may have 25 hours


def record_pause(store: Store, pause: Pause | None) -> None:
    if pause or store.meta.get(_PAUSE):  # an idle daemon writes nothing
        store.meta.set(_PAUSE, pause)


def findings(store: Store, settings: Settings) -> Iterator[Finding]:
    """A spent budget is a notice, since it is renewed tomorrow. One that fits no call is a problem."""
    curator = settings.curator
    if not curator.uses_model:
        return
    pause, stored = check(store, curator), msgspec.convert(store.meta.get(_PAUSE), Pause | None)
    if stored and backlog.covered(store, settings):
        if stored.cause == "too_small":
            yield Problem(stored.why)
            return
        if start_of_day(stored.at) == start_of_day(time.time()):
            pause = pause or stored
    if pause:
        yield Notice(pause.why)
    if note := substitution_note(store, curator):
        yield Notice(note)


def estimated_tokens(text: str) -> int:
    return len(text.encode()) // BYTES_PER_TOKEN


def input_tokens(request: Request) -> int:
    text = request.system + request.prompt + json.dumps(request.schema)
    return estimated_tokens(text) + request.added_tokens


def _expected_reply_tokens(input_tokens: int) -> int:
    """A full window yields about eight proposals, each with every field; a short one yields few."""
    return min(2400, max(800, input_tokens // 4))


def expected_cost(rate: Price, input_tokens: int) -> float:
    return rate.of(input_tokens, _expected_reply_tokens(input_tokens))


def cost(store: Store, curator: Curator, call: Call) -> float | None:
    rate = price(store, curator)
    return rate.of(call.input_tokens, call.output_tokens) if rate else None


def price(store: Store, curator: Curator) -> Price | None:
    address = credentials.address(curator, credentials.environment(store.home, curator.provider))
    if curator.provider.client and (agreed := consent.agreed_recipient(store, curator)):
        address = agreed.address
    model = _model(store, curator)
    rate = price_at(curator, address, model.answering if listed_price(model.answering) else model.asked)
    if rate is ASSUMED_PRICE and model.stated_rate is not None:
        return Price(model.stated_rate, model.stated_rate * _OUTPUT_PRICE_FACTOR)
    return rate


def price_at(curator: Curator, address: str, model: str) -> Price | None:
    """Return the model's price, or None if the user's own server runs it."""
    if curator.input_usd_per_mtok or curator.output_usd_per_mtok:
        return Price(curator.input_usd_per_mtok, curator.output_usd_per_mtok)
    is_forwarded = model.endswith("cloud")  # by Ollama, to its hosted service
    is_own = curator.provider.may_run_locally and credentials.is_local(address) and not is_forwarded
    return listed_price(model) or (None if is_own else ASSUMED_PRICE)


def price_note(rate: Price | None) -> str:
    if rate is not ASSUMED_PRICE:
        return ""
    return (
        f" The model's price is unknown, so a million tokens count as ${rate.input:g} in and "
        f"${rate.output:g} out. Set curator.input_usd_per_mtok and curator.output_usd_per_mtok."
    )


def _model(store: Store, curator: Curator) -> _Model:
    stored = store.meta.get(_MODEL, {}).get(f"{curator.backend} {curator.model}")
    return msgspec.convert(stored, _Model) if stored else _Model(curator.model, curator.model)


def _save_model(store: Store, curator: Curator, model: _Model) -> None:
    store.meta.set(_MODEL, {f"{curator.backend} {curator.model}": model})


def substitution_note(store: Store, curator: Curator) -> str:
    """Return a sentence if another model answered. An alias such as `haiku` is part of its model's name."""
    model = _model(store, curator)
    if plain_name(model.asked).lower() in model.answering.lower():
        return ""
    return f"{model.answering} answers in place of {model.asked}, which the client or server does not offer."


def record_login(store: Store, curator: Curator, login: Login) -> None:
    if (asked := login.model or curator.model) != _model(store, curator).asked:
        _save_model(store, curator, _Model(asked, asked))


def record_response(store: Store, curator: Curator, response: Response) -> None:
    model = _model(store, curator)
    if response.model and response.model != model.answering:
        model = _Model(model.asked, response.model)
    if response.cost_usd is not None and response.input_tokens:
        weighted_tokens = response.input_tokens + _OUTPUT_PRICE_FACTOR * response.output_tokens
        model.stated_rate = response.cost_usd * 1e6 / weighted_tokens
    _save_model(store, curator, model)
    if response.overage_until:
        store.meta.set(_OVERAGE, [time.time(), response.overage_until])


def last_failure(store: Store) -> LastFailure | None:
    return msgspec.convert(store.meta.get(_FAILURE), LastFailure | None)


def must_back_off(store: Store, settings: Settings) -> bool:
    """Return whether the daemon should still wait. A failure in the future means the clock was put back."""
    failure = last_failure(store)
    if failure is None or failure.backend != settings.curator.backend:
        return False
    return failure.at <= time.time() < failure.next_try(settings.daemon.interval_secs)


def record_failure(store: Store, backend: str, failure: Failure) -> None:
    earlier = last_failure(store)
    in_a_row = earlier.in_a_row + 1 if earlier else 1
    last = LastFailure(**structs.asdict(failure), backend=backend, at=time.time(), in_a_row=in_a_row)
    store.meta.set(_FAILURE, last)


def end_backoff(store: Store, *, keep_failure: bool) -> None:
    """Allow the next call at once. With `keep_failure`, the failure still shows in `status`."""
    if failure := last_failure(store):
        store.meta.set(_FAILURE, structs.replace(failure, in_a_row=0) if keep_failure else None)


def reset_backoff(store: Store) -> None:
    """After a change of settings, allow a call at once. A change of backend clears the failure."""
    record_pause(store, None)
    store.meta.set(_OVERAGE, None)
    if failure := last_failure(store):
        end_backoff(store, keep_failure=failure.backend == load(store.home).curator.backend)
