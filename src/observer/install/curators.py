"""For `setup`: which curators can work on this machine, what each sends and costs, and the test call."""

import json
import os
import threading
from typing import NamedTuple

from msgspec.structs import replace

from observer.config import credentials, settings
from observer.config.backends import LOGIN_TOKENS, OPENAI
from observer.config.settings import Curator, Home, Settings
from observer.core.text import counted, dollars
from observer.curator import budget, consent, prompt, run
from observer.curator.backends.protocol import Failure, Login, Recipient, find_login, lacks_server
from observer.curator.backends.worker import Worker
from observer.store.store import Store

_OLLAMA_PORT = 11434
_PROBE_SECS = 2


class Offer(NamedTuple):
    curator: Curator
    obstacle: str  # what must be done before it can work, or nothing
    models: list[str]  # those of a server on this machine


def offer_of(home: Home, chosen: Settings, name: str, *, afresh: bool = False) -> Offer:
    """Return the offer for a backend. With `afresh`, another vendor's address and model are not kept."""
    curator, present = chosen.with_backend(name).curator, chosen.curator
    changes_vendor = (curator.provider.vendor or name) != (present.provider.vendor or present.backend)
    if afresh and changes_vendor and present.uses_model and curator.uses_model:
        curator = replace(curator, base_url="", model=curator.provider.default_model)
    return offer(home, _with_local_server(home, curator))


def offer(home: Home, curator: Curator) -> Offer:
    address = _address(home, curator)
    models = _models_at(address) if curator.provider is OPENAI and credentials.is_local(address) else []
    if models and curator.model == curator.provider.default_model and curator.model not in models:
        curator = replace(curator, model=models[0])
    return Offer(curator, " ".join(missing(home, curator) or ()), models)


def missing(home: Home, curator: Curator) -> tuple[str, str] | None:
    """Return what keeps a curator from working here, and the remedy."""
    if curator.uses_model and (obstacle := _shell_login(home, curator).obstacle):
        return f"{obstacle.cause.rstrip('.')}.", obstacle.remedy
    return None


def needs_address(home: Home, curator: Curator) -> bool:
    return lacks_server(curator, credentials.for_new_choice(home, curator.provider))


def needs_model(home: Home, curator: Curator) -> bool:
    """Return whether the model is still OpenAI's default, though the server is someone else's."""
    is_default = curator.provider is OPENAI and curator.model == OPENAI.default_model
    return is_default and _address(home, curator) != OPENAI.default_address


def _address(home: Home, curator: Curator) -> str:
    return credentials.address(curator, credentials.for_new_choice(home, curator.provider))


def _shell_login(home: Home, curator: Curator) -> Login:
    return find_login(curator, credentials.for_new_choice(home, curator.provider))


def _with_local_server(home: Home, curator: Curator) -> Curator:
    """Use Ollama, if it runs here and the user has neither named a server nor a key for OpenAI."""
    if not needs_address(home, curator):
        return curator
    host = (os.environ.get("OLLAMA_HOST") or "localhost").removeprefix("http://").rstrip("/")
    host = host.replace("0.0.0.0", "localhost")
    address = f"http://{host}/v1" if ":" in host else f"http://{host}:{_OLLAMA_PORT}/v1"
    is_running = credentials.is_local(address) and _models_at(address)
    return replace(curator, base_url=address) if is_running else curator


def _models_at(address: str) -> list[str]:
    """List a server's models, without those that cannot chat and those that Ollama forwards to its cloud."""
    from http.client import HTTPException
    from urllib.request import ProxyHandler, build_opener

    try:
        with build_opener(ProxyHandler({})).open(f"{address}/models", timeout=_PROBE_SECS) as reply:
            names = [str(model["id"]) for model in json.load(reply)["data"]]
    except (OSError, HTTPException, ValueError, LookupError, TypeError):
        return []
    return [name for name in names if "embed" not in name and not name.endswith("cloud")]


def terms(home: Home, curator: Curator, *, personal_files: bool) -> dict[str, str]:
    """Describe what a model curator is sent, who gets it, and what it costs."""
    login = _shell_login(home, curator)
    personal = "; your global instruction files" if personal_files else ""
    backend = curator.provider
    added = backend.also_sent and f" {backend.title} adds {backend.also_sent}."
    training = backend.training if login.uses_plan or not backend.plan else ""
    most = counted(curator.daily_call_limit, "call")
    calls = f" Since a plan may count requests, the daemon makes at most {most} a day."
    return {
        "Sent": "from enabled projects, your messages, excerpts of the agents' replies and commands, "
        f"lessons and instruction files{personal}. Secrets are redacted.{added}",
        "To": f"{_recipient(curator, login)} {training}".strip(),
        "Cost": _cost(home, curator, login) + (calls if login.counts_calls else ""),
    }


def _recipient(curator: Curator, login: Login) -> str:
    backend, who = curator.provider, str(login.recipient or "an address that is not known yet")
    if backend.vendor and who.startswith(backend.default_address):
        who = f"{backend.vendor}, {who}"
    key = next((name for name in backend.key_variables if name in login.variables), "")
    means = f", through {backend.client.title}" if backend.client else f", with your {key}" if key else ""
    return f"{login.model or curator.model} at {who}{means}."


def _cost(home: Home, curator: Curator, login: Login) -> str:
    cap = dollars(curator.daily_budget_usd)
    if login.uses_plan and (client := curator.provider.client):
        return (
            f"it runs your own {client.title}, so your plan's usage limits and its terms apply. "
            f"It stops each day at what would cost {cap} by API."
        )
    address = login.recipient.address if login.recipient else ""
    if not (rate := budget.price_at(curator, address, login.model or curator.model)):
        limit = f"{curator.daily_token_limit:,} tokens a day"
        return f"nothing, if that server runs the model itself; it stops at {limit}."
    space = prompt.limits(home, Settings(curator))
    full_call = budget.expected_cost(rate, (space.events + space.known) // budget.BYTES_PER_TOKEN)
    return f"about {dollars(full_call)} for a full call; it stops at {cap} a day.{budget.price_note(rate)}"


def for_service(home: Home, curator: Curator) -> dict[str, str]:
    """Return the variables that the service needs to call a newly chosen curator as this shell does."""
    return _for_service(home, curator, credentials.for_new_choice(home, curator.provider))[0]


def updated_for_service(
    home: Home, curator: Curator, agreed: Recipient | None, *, with_login: bool
) -> dict[str, str]:
    """Return the service's variables, updated from this shell unless that would change the recipient.

    With `with_login`, the client's profile in this shell becomes the one whose login is used.
    """
    backend, stored = curator.provider, credentials.stored(home)
    given = credentials.environment(home, backend)
    if backend.client and not with_login:
        profile = backend.client.folder_variable
        given.pop(profile, None)
        given |= {profile: stored[profile]} if profile in stored else {}
    wanted, reached = _for_service(home, curator, given)
    changed = (name for name in stored | wanted if stored.get(name) != wanted.get(name))
    is_agreed = not agreed or agreed.includes(reached)
    return wanted if is_agreed and any(map(credentials.affects_calls, changed)) else stored


def _for_service(
    home: Home, curator: Curator, given: dict[str, str]
) -> tuple[dict[str, str], Recipient | None]:
    if overridden := given.get(settings.variable("curator.base_url")):
        given[curator.provider.address_variable] = overridden
    login = find_login(curator, given)
    by_hand = {name: given[name] for name in credentials.added_by_hand(home) if name in given}
    wanted = by_hand | credentials.worth_keeping(given, login.secrets)
    return {name: value for name, value in wanted.items() if name not in LOGIN_TOKENS}, login.recipient


def prove(store: Store, curator: Curator, kept: dict[str, str] | None) -> str | Failure:
    """Make the test call for a curator that is being chosen: as a service with `kept`, or in this shell."""
    chosen, in_shell = replace(settings.load(store.home), curator=curator), _shell_login(store.home, curator)
    if kept is None or in_shell.obstacle:
        return in_shell.obstacle or _test_call(store, chosen, in_shell)
    login = find_login(curator, credentials.service_environment(kept))
    failure = login.obstacle
    if not failure and login.recipient != in_shell.recipient:
        cause = f"the service would send to {login.recipient}, and this shell to {in_shell.recipient}"
        failure = Failure(cause, "")
    return _explained(store.home, curator, failure or _test_call(store, chosen, login), kept)


def prove_service(store: Store) -> str | Failure | None:
    """Make the test call exactly as the installed service would. Return None if its curator is no model."""
    chosen, kept = settings.load(store.home, overrides=False), credentials.stored(store.home)
    if not chosen.curator.uses_model:
        return None
    login = find_login(chosen.curator, credentials.service_environment(kept))
    failure = consent.obstacle(store, chosen.curator, login)
    if not failure and (pause := budget.check(store, chosen.curator)):
        return f"It would send to {login.recipient}. No call was made. {pause.why}"
    return _explained(store.home, chosen.curator, failure or _test_call(store, chosen, login), kept)


def _test_call(store: Store, chosen: Settings, login: Login) -> str | Failure:
    """Make one small call that contains no user data, and return a sentence on who answered."""
    curator = chosen.curator
    # It has the real schema, which a service may refuse though all else is right.
    question = 'This is a test of the connection. Answer {"proposals": []}.'
    request = prompt.Builder(store, chosen).custom_request("You answer in JSON.", question)
    budget.record_login(store, curator, login)
    with Worker(curator.backend, threading.Event()) as worker:
        call, outcome = run.call_model(store, chosen, worker, login, request)
    if isinstance(outcome, Failure):
        return Failure(outcome.cause, "Try another curator.model.") if outcome.fault == "window" else outcome
    note = budget.substitution_note(store, curator)
    return f"{call.model} answered at {login.recipient}. {note}".strip()


def _explained(home: Home, curator: Curator, outcome: str | Failure, kept: dict[str, str]) -> str | Failure:
    """Add to a failure's remedy the variables that this shell has and the service lacks."""
    if isinstance(outcome, str):
        return outcome
    remedy = outcome.remedy
    if token := next((name for name in curator.provider.login_tokens if os.environ.get(name)), ""):
        remedy += f" The service has no {token}, since a login's token is never stored."
    elif left_out := [name for name in credentials.secrets_in(os.environ) if name not in kept]:
        remedy += (
            f" These may be secrets, and were not kept for the service: {', '.join(left_out)}. "
            f"If it needs one, add NAME=value to {home.credentials}."
        )
    return Failure(outcome.cause, remedy.strip())
