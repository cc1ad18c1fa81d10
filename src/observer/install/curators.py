"""Which curators could work on this machine, what choosing one means, and the proof that it works."""

import json
import os
from typing import NamedTuple

from msgspec.structs import replace

from observer.config import credentials, settings
from observer.config.backends import LOGIN_TOKENS, OPENAI
from observer.config.settings import Curator, Home, Settings
from observer.core.text import dollars
from observer.curator import budget, client, consent, prompt
from observer.curator.backends import route
from observer.curator.backends.protocol import Failure, Recipient
from observer.store.store import Store

OLLAMA_PORT = 11434
PROBE_SECS = 2


class Offer(NamedTuple):
    curator: Curator
    obstacle: str  # what must be done before it can work, or nothing
    models: list[str]  # those of a server on this machine


def offer_of(home: Home, chosen: Settings, name: str, *, afresh: bool = False) -> Offer:
    """With `afresh`, an address and a model that were set for another vendor's API are not carried over."""
    curator, present = chosen.with_backend(name).curator, chosen.curator
    changes_vendor = curator.provider.vendor != present.provider.vendor
    if afresh and changes_vendor and present.uses_model and curator.uses_model:
        curator = replace(curator, base_url="", model=curator.provider.default_model)
    return offer(home, _with_local_server(home, curator))


def _address(home: Home, curator: Curator) -> str:
    return credentials.address(curator, credentials.afresh(home, curator.provider))


def _route(home: Home, curator: Curator) -> route.Route:
    return route.find(curator, credentials.afresh(home, curator.provider))


def offer(home: Home, curator: Curator) -> Offer:
    address = _address(home, curator)
    models = _models_at(address) if curator.provider is OPENAI and credentials.is_local(address) else []
    if models and curator.model == curator.provider.default_model and curator.model not in models:
        curator = replace(curator, model=models[0])
    return Offer(curator, " ".join(missing(home, curator) or ()), models)


def missing(home: Home, curator: Curator) -> tuple[str, str] | None:
    """What keeps a curator from working here, and the remedy."""
    if curator.uses_model and (obstacle := _route(home, curator).obstacle):
        return f"{obstacle.cause.rstrip('.')}.", obstacle.remedy
    return ("No server or key was found.", "Set curator.base_url.") if needs_address(home, curator) else None


def needs_address(home: Home, curator: Curator) -> bool:
    return (
        curator.provider is OPENAI
        and _address(home, curator) == OPENAI.default_address
        and not OPENAI.has_key(credentials.afresh(home, OPENAI))
    )


def needs_model(home: Home, curator: Curator) -> bool:
    """Whether the model is still OpenAI's default, though the server is someone else's."""
    is_default = curator.provider is OPENAI and curator.model == OPENAI.default_model
    return is_default and _address(home, curator) != OPENAI.default_address


def _with_local_server(home: Home, curator: Curator) -> Curator:
    """Ollama, if it runs here and the user has neither named a server nor a key for OpenAI."""
    if not needs_address(home, curator):
        return curator
    host = (os.environ.get("OLLAMA_HOST") or "localhost").removeprefix("http://").rstrip("/")
    host = host.replace("0.0.0.0", "localhost")
    address = f"http://{host}/v1" if ":" in host else f"http://{host}:{OLLAMA_PORT}/v1"
    return (
        replace(curator, base_url=address)
        if credentials.is_local(address) and _models_at(address)
        else curator
    )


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
    way = _route(home, curator)
    personal = "; your global instruction files and the agents' memory" * personal_files
    return {
        "Sent": "from enabled projects, your messages, bits of the agents' replies and commands, "
        f"lessons and instruction files{personal}. Secrets are redacted.",
        "To": _recipient(curator, way),
        "Cost": _cost(home, curator, way),
    }


def _recipient(curator: Curator, way: route.Route) -> str:
    backend, who = curator.provider, str(way.recipient or "an address that is not known yet")
    who = f"{backend.vendor}, {who}" if who.startswith(backend.default_address) else who
    key = next((name for name in backend.key_variables if name in way.variables), "")
    means = f", through {backend.client.title}" if backend.client else f", with your {key}" if key else ""
    return f"{curator.model} at {who}{means}."


def _cost(home: Home, curator: Curator, way: route.Route) -> str:
    cap = dollars(curator.daily_budget_usd)
    if way.uses_plan:
        return (
            "it runs your own Claude Code, so your plan's usage limits and its terms apply. "
            f"It stops each day at what would cost {cap} by API."
        )
    if not (rate := budget.price_at(curator, _address(home, curator), curator.model)):
        limit = f"{curator.daily_token_limit:,} tokens a day"
        return f"nothing, if that server runs the model itself; it stops at {limit}."
    space = prompt.limits(home, Settings(curator))
    full_call = budget.expected_cost(rate, (space.events + space.known) // budget.BYTES_PER_TOKEN)
    return f"about {dollars(full_call)} for a full call; it stops at {cap} a day.{budget.price_note(rate)}"


def for_service(home: Home, curator: Curator) -> dict[str, str]:
    """What credentials.env must hold for the service to call a newly chosen curator as this shell does."""
    return _kept(home, curator, credentials.afresh(home, curator.provider))[0]


def refreshed(home: Home, curator: Curator, agreed: Recipient | None, *, with_login: bool) -> dict[str, str]:
    """The same for the present curator: a new key or PATH is taken, but not the way to another recipient.

    With `with_login`, the client's profile in this shell becomes the one whose login is used.
    """
    backend, stored = curator.provider, credentials.stored(home)
    given = credentials.environment(home, backend)
    if backend.client and not with_login:
        profile = backend.client.folder_variable
        given.pop(profile, None)
        given |= {profile: stored[profile]} if profile in stored else {}
    wanted, reached = _kept(home, curator, given)
    changed = (name for name in stored | wanted if stored.get(name) != wanted.get(name))
    is_agreed = not agreed or (reached and agreed.includes(reached))
    return wanted if is_agreed and any(map(credentials.is_about_the_call, changed)) else stored


def _kept(home: Home, curator: Curator, given: dict[str, str]) -> tuple[dict[str, str], Recipient | None]:
    if overridden := given.get(settings.variable("curator.base_url")):
        given[curator.provider.address_variable] = overridden
    way = route.find(curator, given)
    by_hand = {name: given[name] for name in credentials.added_by_hand(home) if name in given}
    wanted = by_hand | credentials.worth_keeping(given, way.secrets)
    return {name: value for name, value in wanted.items() if name not in LOGIN_TOKENS}, way.recipient


def prove(store: Store, curator: Curator, kept: dict[str, str] | None) -> str | Failure:
    """Make the trial call for a curator that is being chosen: as a service with `kept`, or in this shell."""
    chosen, way = replace(settings.load(store.home), curator=curator), _route(store.home, curator)
    if kept is None or way.obstacle:
        return client.run(store, chosen, way)
    expected, way = way.recipient, _service_route(curator, kept)
    if not way.obstacle and way.recipient != expected:
        cause = f"the service would send to {way.recipient}, and this shell to {expected}"
        return _explained(store.home, Failure(cause, ""), kept)
    return _explained(store.home, client.run(store, chosen, way), kept)


def prove_service(store: Store) -> str | Failure | None:
    """Make the trial call exactly as the installed service would. None if its curator is no model."""
    chosen, kept = settings.load(store.home, overrides=False), credentials.stored(store.home)
    if not chosen.curator.uses_model:
        return None
    way = _service_route(chosen.curator, kept)
    if failure := way.obstacle or consent.objection(store, chosen.curator, way.recipient):
        return _explained(store.home, failure, kept)
    if refusal := budget.refusal(store, chosen.curator):
        return f"It would send to {way.recipient}. No call was made. {refusal}"
    return _explained(store.home, client.run(store, chosen, way), kept)


def _service_route(curator: Curator, kept: dict[str, str]) -> route.Route:
    return route.find(curator, credentials.in_the_service(kept))


def _explained(home: Home, outcome: str | Failure, kept: dict[str, str]) -> str | Failure:
    """Add to a failure what this shell has and the service has not."""
    if isinstance(outcome, str):
        return outcome
    remedy = outcome.remedy
    if token := next((name for name in LOGIN_TOKENS if os.environ.get(name)), ""):
        remedy += f" The service has no {token}, since a login's token is never stored."
    elif left_out := [name for name in credentials.secrets_in(os.environ) if name not in kept]:
        remedy += (
            f" These may be secrets, and were not kept for the service: {', '.join(left_out)}. "
            f"If it needs one, add NAME=value to {home.credentials}."
        )
    return Failure(outcome.cause, remedy.strip())
