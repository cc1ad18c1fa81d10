"""The curator's present failure, kept across restarts for `status` and for backing off."""

import time
from datetime import datetime

import msgspec
from msgspec import Struct

from observer.config import credentials, settings
from observer.config.backends import ASSUMED_PRICE, Price, listed_price, plain_name
from observer.config.settings import Curator, Settings
from observer.core.model import Findings
from observer.core.times import DAY, HOUR, start_of_day
from observer.curator import backlog
from observer.curator.backends.protocol import Failure, Response
from observer.store.calls import Spend
from observer.store.store import Store

# What calls cost, and whether today's budget has room for another.
BYTES_PER_TOKEN = 3
_PAUSE, _ANSWERED, _OVERAGE = "budget_pause", "answering_model", "plan_overage"
_TOO_SMALL = "A whole day's budget is too small for a single call"


def estimated_tokens(text: str) -> int:
    return len(text.encode()) // BYTES_PER_TOKEN


def expected_reply_tokens(input_tokens: int) -> int:
    """A full window yields about eight proposals, each with every field; a short one yields few."""
    return min(2400, max(800, input_tokens // 4))


def price_at(curator: Curator, address: str, model: str) -> Price | None:
    """None only for a model that the user's own server runs."""
    if curator.input_usd_per_mtok or curator.output_usd_per_mtok:
        return Price(curator.input_usd_per_mtok, curator.output_usd_per_mtok)
    is_passed_on = model.endswith("cloud")  # by Ollama, to its hosted service
    is_own = curator.provider.serves_any_model and credentials.is_local(address) and not is_passed_on
    return listed_price(model) or (None if is_own else ASSUMED_PRICE)


def price(store: Store, curator: Curator) -> Price | None:
    address = credentials.address(curator, credentials.environment(store.home, curator.provider))
    answering = answering_model(store, curator)
    return price_at(curator, address, answering if listed_price(answering) else curator.model)


def expected_cost(rate: Price, input_tokens: int) -> float:
    return rate.of(input_tokens, expected_reply_tokens(input_tokens))


def price_note(rate: Price | None) -> str:
    if rate is not ASSUMED_PRICE:
        return ""
    return (
        f" The model's price is unknown, so a million tokens count as ${rate.input:g} in and "
        f"${rate.output:g} out. Set curator.input_usd_per_mtok and curator.output_usd_per_mtok."
    )


def answering_model(store: Store, curator: Curator) -> str:
    """The model that answered last for the one in the settings. A client or a gateway may take another."""
    return str(store.meta.get(_ANSWERED, {}).get(f"{curator.backend} {curator.model}", curator.model))


def substitution(curator: Curator, answering: str) -> str:
    """A sentence if another model answered. An alias such as `haiku` is part of its model's name."""
    if plain_name(curator.model).lower() in answering.lower():
        return ""
    return f"{answering} answers in place of {curator.model}, which the client or the server does not offer."


def record_response(store: Store, curator: Curator, response: Response) -> None:
    if response.model and response.model != answering_model(store, curator):
        store.meta.set(_ANSWERED, {f"{curator.backend} {curator.model}": response.model})
    if response.overage_until:
        store.meta.set(_OVERAGE, [time.time(), response.overage_until])


def end_pauses(store: Store) -> None:
    record_pause(store, "")
    store.meta.set(_OVERAGE, None)


def spent_today(store: Store) -> Spend:
    today = start_of_day(time.time())
    return store.calls.spend(today, today + DAY + HOUR)  # a local day may have 25 hours


def too_small(store: Store, curator: Curator, input_tokens: int) -> str:
    """Why a call of this size fits no day's budget, or nothing. A budget of 0 is a pause, not a mistake."""
    rate, tokens = price(store, curator), input_tokens + expected_reply_tokens(input_tokens)
    if rate and 0 < curator.daily_budget_usd < (cost := expected_cost(rate, input_tokens)):
        return (
            f"{_TOO_SMALL}, which would cost ${cost:.4f}. Raise curator.daily_budget_usd.{price_note(rate)}"
        )
    if rate is None and 0 < curator.daily_token_limit < tokens:
        return f"{_TOO_SMALL}, which would take {tokens:,} tokens. Raise curator.daily_token_limit."
    return ""


def refusal(store: Store, curator: Curator, input_tokens: int = 0) -> str:
    """Why a call of this size may not be made today, or nothing."""
    since, until = store.meta.get(_OVERAGE, (0, 0))
    if curator.provider.client and since <= time.time() < until:
        return (
            "Your Claude plan's usage limit is reached, and further calls would be charged as extra usage. "
            f"Events wait until it resets, at {datetime.fromtimestamp(until):%Y-%m-%d %H:%M}."
        )
    spent, rate = spent_today(store), price(store, curator)
    tokens = input_tokens + expected_reply_tokens(input_tokens)
    cost = expected_cost(rate, input_tokens) if rate else 0
    if spent.usd + cost > curator.daily_budget_usd or spent.usd >= curator.daily_budget_usd:
        return (
            f"Today's budget is spent: ${spent.usd:.4f} of ${curator.daily_budget_usd:g} leaves no room "
            "for the next call. Events wait until tomorrow, or until you raise curator.daily_budget_usd."
            + price_note(rate)
        )
    if rate is None and spent.tokens + tokens > curator.daily_token_limit:
        return (
            f"Today's token budget is spent: {spent.tokens:,} of {curator.daily_token_limit:,} leaves no "
            "room for the next call. Events wait until tomorrow, or until you raise "
            "curator.daily_token_limit."
        )
    return ""


def record_pause(store: Store, why: str) -> None:
    """Keep why the budget stopped a run, or that it did not."""
    if why or store.meta.get(_PAUSE):
        store.meta.set(_PAUSE, {"at": time.time(), "why": why} if why else None)


def findings(store: Store, settings: Settings) -> Findings:
    """A spent budget is a notice, since tomorrow mends it. One that fits no call is a problem."""
    if not settings.curator.uses_model:
        return Findings()
    curator = settings.curator
    why = refusal(store, curator)
    other_model = substitution(curator, answering_model(store, curator))
    if (pause := store.meta.get(_PAUSE)) and backlog.covered(store, settings):
        if pause["why"].startswith(_TOO_SMALL):
            return Findings(problems=[pause["why"]])
        if start_of_day(pause["at"]) == start_of_day(time.time()):
            why = why or pause["why"]
    return Findings(notices=list(filter(None, (why, other_model))))


MAX_WAIT_SECS = HOUR
MAX_STATED_WAIT_SECS = 6 * HOUR  # a usage limit names its end, but the user may have raised it since
_KEY = "curator_failure"


class LastFailure(Struct):
    backend: str
    cause: str
    remedy: str
    at: float
    in_a_row: int
    retry_after_secs: float = 0

    def next_try(self, interval_secs: float) -> float:
        if not self.in_a_row:
            return self.at
        doubled = max(1, interval_secs) * 2.0 ** min(self.in_a_row - 1, 20)
        return self.at + max(min(MAX_WAIT_SECS, doubled), min(MAX_STATED_WAIT_SECS, self.retry_after_secs))


def current(store: Store) -> LastFailure | None:
    return msgspec.convert(store.meta.get(_KEY), LastFailure | None)


def save(store: Store, failure: LastFailure | None) -> None:
    store.meta.set(_KEY, failure)


def record(store: Store, backend: str, failure: Failure) -> None:
    in_a_row = earlier.in_a_row + 1 if (earlier := current(store)) else 1
    now = time.time()
    save(store, LastFailure(backend, failure.cause, failure.remedy, now, in_a_row, failure.retry_after_secs))


def record_success(store: Store, *, others_wait: bool) -> None:
    """End the backing off. The failure stays in `status` while the events that it was for still wait."""
    if earlier := current(store):
        earlier.in_a_row = 0
        save(store, earlier if others_wait else None)


def reset_backoff(store: Store) -> None:
    """After a change of settings, allow a call at once. A change of backend clears the failure."""
    end_pauses(store)
    if failing := current(store):
        failing.in_a_row = failing.retry_after_secs = 0
        save(store, failing if failing.backend == settings.load(store.home).curator.backend else None)


def must_back_off(store: Store, chosen: settings.Settings) -> bool:
    """Whether the daemon should still wait. A failure in the future means that the clock was put back."""
    failing = current(store)
    if failing is None or failing.backend != chosen.curator.backend:
        return False
    return failing.at <= time.time() < failing.next_try(chosen.daemon.interval_secs)
