"""Which curators could work on this machine, and what choosing one means. It calls no model."""

import json
import os
from typing import NamedTuple
from urllib.parse import urlsplit

from msgspec.structs import replace

from observer.config import credentials
from observer.config.backends import OPENAI
from observer.config.paths import Home
from observer.config.settings import Curator, Settings
from observer.core.wording import dollars
from observer.curator.model import budget
from observer.curator.model.backends import claude_cli

OLLAMA_PORT = 11434
PROBE_SECS = 2


class Offer(NamedTuple):
    curator: Curator
    obstacle: str  # what must be done before it can work, or nothing
    models: list[str]  # those of a server on this machine


def offer_of(home: Home, settings: Settings, name: str, *, afresh: bool = False) -> Offer:
    """With `afresh`, an address and a model that were set for another vendor's API are not carried over."""
    curator, present = settings.with_backend(name).curator, settings.curator
    changes_vendor = curator.provider.vendor != present.provider.vendor
    if afresh and changes_vendor and present.uses_model and curator.uses_model:
        curator = replace(curator, base_url="", model=curator.provider.default_model)
    return offer(home, _with_local_server(home, curator))


def offer(home: Home, curator: Curator) -> Offer:
    address = credentials.address(home, curator)
    models = _models_at(address) if curator.provider is OPENAI and is_local(address) else []
    if models and curator.model == curator.provider.default_model and curator.model not in models:
        curator = replace(curator, model=models[0])
    return Offer(curator, " ".join(missing(home, curator) or ()), models)


def missing(home: Home, curator: Curator) -> tuple[str, str] | None:
    """What keeps a curator from working here, and the remedy."""
    backend, variables = curator.provider, credentials.environment(home, curator.provider)
    if lacking := backend.missing(variables):
        return lacking
    if backend.client and not claude_cli.login(variables, curator.base_url):
        return f"{backend.client.title} is not logged in.", claude_cli.logged_out_remedy(variables)
    return ("No server or key was found.", "Set curator.base_url.") if needs_address(home, curator) else None


def needs_address(home: Home, curator: Curator) -> bool:
    return (
        curator.provider is OPENAI
        and credentials.address(home, curator) == OPENAI.default_address
        and not OPENAI.has_key(credentials.environment(home, OPENAI))
    )


def needs_model(home: Home, curator: Curator) -> bool:
    """Whether the model is still OpenAI's default, though the server is someone else's."""
    is_default = curator.provider is OPENAI and curator.model == OPENAI.default_model
    return is_default and credentials.address(home, curator) != OPENAI.default_address


def is_local(address: str) -> bool:
    try:
        return urlsplit(address).hostname in ("localhost", "127.0.0.1", "::1")
    except ValueError:
        return False


def _with_local_server(home: Home, curator: Curator) -> Curator:
    """Ollama, if it runs here and the user has neither named a server nor a key for OpenAI."""
    if not needs_address(home, curator):
        return curator
    host = (os.environ.get("OLLAMA_HOST") or "localhost").removeprefix("http://").rstrip("/")
    host = host.replace("0.0.0.0", "localhost")
    address = f"http://{host}/v1" if ":" in host else f"http://{host}:{OLLAMA_PORT}/v1"
    return replace(curator, base_url=address) if is_local(address) and _models_at(address) else curator


def _models_at(address: str) -> list[str]:
    """A server's models, without those that cannot chat and those that Ollama passes on to its cloud."""
    from http.client import HTTPException
    from urllib.request import ProxyHandler, build_opener

    try:
        with build_opener(ProxyHandler({})).open(f"{address}/models", timeout=PROBE_SECS) as reply:
            names = [str(model["id"]) for model in json.load(reply)["data"]]
    except (OSError, HTTPException, ValueError, LookupError, TypeError):
        return []
    return [name for name in names if "embed" not in name and not name.endswith("cloud")]


def terms(home: Home, curator: Curator, *, personal_files: bool) -> dict[str, str]:
    """What a model curator is sent, who gets it, and what it costs."""
    personal = "; your global instruction files and the agents' memory" * personal_files
    return {
        "Sent": "from enabled projects, your messages, bits of the agents' replies and commands, "
        f"lessons and instruction files{personal}. Secrets are redacted.",
        "To": _recipient(home, curator),
        "Cost": _cost(home, curator),
    }


def _recipient(home: Home, curator: Curator) -> str:
    backend, address = curator.provider, credentials.address(home, curator)
    variables = credentials.environment(home, backend)
    who = f"{backend.vendor} ({address})" if address == backend.default_address else address
    key = next((name for name in backend.key_variables if name in variables), "")
    means = f", through {backend.client.title}" if backend.client else f", with your {key}" if key else ""
    return f"{curator.model} at {who}{means}."


def _cost(home: Home, curator: Curator) -> str:
    backend, cap = curator.provider, dollars(curator.daily_budget_usd)
    variables = credentials.environment(home, backend)
    address = credentials.address(home, curator)
    login = claude_cli.login(variables, curator.base_url) if backend.client else ""
    if login in ("claude.ai", "oauth_token") and address not in backend.clouds.values():
        return f"it counts toward your plan's usage, and stops each day at what would cost {cap} by API."
    tokens = (curator.window_chars or backend.window_chars) // budget.BYTES_PER_TOKEN
    if (price := budget.cost(curator, tokens, budget.expected_reply_tokens(tokens))) is not None:
        return f"about {dollars(price)} for a full call; it stops at {cap} a day."
    limit = f"it stops at {curator.daily_token_limit:,} tokens a day"
    if is_local(address) and not backend.has_key(variables):
        return f"nothing, if that server runs the model itself; {limit}."
    return f"this model's price is unknown to observer; {limit}."
