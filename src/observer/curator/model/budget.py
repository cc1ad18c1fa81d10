"""What calls cost, and whether today's budget has room for another."""

import time

from observer.config.backends import Price
from observer.config.settings import Curator, Settings
from observer.core.model import Findings
from observer.core.times import DAY, HOUR, start_of_day
from observer.curator import backlog
from observer.store.calls import Spend
from observer.store.store import Store

BYTES_PER_TOKEN = 3
_PAUSE = "budget_pause"
_TOO_SMALL = "A whole day's budget is too small for a single call"


def estimated_tokens(text: str) -> int:
    return len(text.encode()) // BYTES_PER_TOKEN


def expected_reply_tokens(input_tokens: int) -> int:
    """A full window yields about eight proposals, each with every field; a short one yields few."""
    return min(2400, max(800, input_tokens // 4))


def cost(curator: Curator, input_tokens: int, output_tokens: int) -> float | None:
    price = curator.provider.prices.get(curator.model)
    if curator.input_usd_per_mtok or curator.output_usd_per_mtok:
        price = Price(curator.input_usd_per_mtok, curator.output_usd_per_mtok)
    if price is None:
        return None
    factor = price.long_prompt_factor if input_tokens > price.long_prompt_tokens else 1
    return (input_tokens * price.input + output_tokens * price.output) * factor / 1e6


def expected_cost(curator: Curator, input_tokens: int) -> float | None:
    return cost(curator, input_tokens, expected_reply_tokens(input_tokens))


def spent_today(store: Store) -> Spend:
    today = start_of_day(time.time())
    return store.calls.spend(today, today + DAY + HOUR)  # a local day may have 25 hours


def too_small(curator: Curator, input_tokens: int) -> str:
    """Why a call of this size fits no day's budget, or nothing. A budget of 0 is a pause, not a mistake."""
    price, tokens = expected_cost(curator, input_tokens), input_tokens + expected_reply_tokens(input_tokens)
    if price is not None and 0 < curator.daily_budget_usd < price:
        return f"{_TOO_SMALL}, which would cost ${price:.4f}. Raise curator.daily_budget_usd."
    if price is None and 0 < curator.daily_token_limit < tokens:
        return f"{_TOO_SMALL}, which would take {tokens:,} tokens. Raise curator.daily_token_limit."
    return ""


def refusal(store: Store, curator: Curator, input_tokens: int = 0) -> str:
    """Why a call of this size may not be made today, or nothing."""
    spent = spent_today(store)
    price, tokens = expected_cost(curator, input_tokens), input_tokens + expected_reply_tokens(input_tokens)
    if spent.usd + (price or 0) > curator.daily_budget_usd or spent.usd >= curator.daily_budget_usd:
        return (
            f"Today's budget is spent: ${spent.usd:.4f} of ${curator.daily_budget_usd:g} leaves no room "
            "for the next call. Events wait until tomorrow, or until you raise curator.daily_budget_usd."
        )
    if price is None and spent.tokens + tokens > curator.daily_token_limit:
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
    if (pause := store.meta.get(_PAUSE)) and backlog.covered(store, settings):
        if pause["why"].startswith(_TOO_SMALL):
            return Findings(problems=[pause["why"]])
        if start_of_day(pause["at"]) == start_of_day(time.time()):
            return Findings(notices=[pause["why"]])
    why = refusal(store, settings.curator)
    return Findings(notices=[why] if why else [])
