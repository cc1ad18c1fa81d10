"""What calls cost, and whether today's budget has room for another."""

import time

from observer.config.settings import Curator
from observer.core.times import DAY, HOUR, start_of_day
from observer.store.calls import Spend
from observer.store.store import Store

# US dollars for a million tokens in and out. A model that is not here is capped by tokens.
PRICES = {
    "claude-haiku-5-5": (0.10, 0.50),
    "claude-haiku-4-5": (1.0, 5.0),
    "claude-haiku-4-5-20251001": (1.0, 5.0),
}
# Above this many input tokens, Haiku 5.5 costs five times as much.
LONG_PROMPT_TOKENS = 100_000
BYTES_PER_TOKEN = 3
EXPECTED_REPLY_TOKENS = 800


def estimated_tokens(text: str) -> int:
    return len(text.encode()) // BYTES_PER_TOKEN


def cost(curator: Curator, input_tokens: int, output_tokens: int) -> float | None:
    if curator.input_usd_per_mtok or curator.output_usd_per_mtok:
        price = (curator.input_usd_per_mtok, curator.output_usd_per_mtok)
    elif curator.model in PRICES and curator.backend != "openai":
        factor = 5 if curator.model == "claude-haiku-5-5" and input_tokens > LONG_PROMPT_TOKENS else 1
        price = (PRICES[curator.model][0] * factor, PRICES[curator.model][1] * factor)
    else:
        return None
    return (input_tokens * price[0] + output_tokens * price[1]) / 1e6


def spent_today(store: Store) -> Spend:
    today = start_of_day(time.time())
    return store.calls.spend(today, today + DAY + HOUR)  # a local day may have 25 hours


def refusal(store: Store, curator: Curator, input_tokens: int = 0) -> str:
    """Why a call of this size may not be made today, or nothing."""
    spent = spent_today(store)
    price = cost(curator, input_tokens, EXPECTED_REPLY_TOKENS)
    if spent.usd + (price or 0) > curator.daily_budget_usd or spent.usd >= curator.daily_budget_usd:
        return (
            f"Today's budget is spent: ${spent.usd:.4f} of ${curator.daily_budget_usd:g} leaves no room "
            "for the next call. Events wait until tomorrow, or until you raise curator.daily_budget_usd."
        )
    if price is None and spent.tokens + input_tokens + EXPECTED_REPLY_TOKENS > curator.daily_token_limit:
        return (
            "Today's token budget is spent: "
            f"{spent.tokens:,} of {curator.daily_token_limit:,} leaves no room for the "
            "next call. Events wait until tomorrow, or until you raise curator.daily_token_limit."
        )
    return ""
