"""One tiny call that proves a curator works. It holds nothing of the user's."""

import threading

from observer.config.settings import Settings
from observer.curator.model import budget, calling, prompt
from observer.curator.model.caller import Caller
from observer.curator.model.protocol import Failure, Request
from observer.curator.model.route import Route
from observer.store.store import Store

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
        call, _, failure = calling.ask(store, settings, caller, route, request, events=0)
    if failure:
        return Failure(failure.cause, "Try another curator.model.") if failure.fault == "window" else failure
    return f"{call.model} answered at {route.recipient}. {budget.substitution(curator, call.model)}".strip()
