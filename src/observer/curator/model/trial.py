"""One tiny call that proves a curator works. It holds nothing of the user's."""

import threading

from observer.config.settings import Settings
from observer.curator.model import calling, prompt
from observer.curator.model.caller import Caller
from observer.curator.model.protocol import Failure, Request
from observer.store.store import Store

SYSTEM = "You answer in JSON."
PROMPT = 'This is a test of the connection. Answer {"proposals": []}.'


def run(store: Store, settings: Settings) -> Failure | None:
    """It sends the real schema, which a service may refuse though the key and the model are right."""
    curator, reply_tokens = settings.curator, prompt.limits(settings).reply_tokens
    request = Request(curator.model, curator.base_url, SYSTEM, PROMPT, prompt.schema(settings), reply_tokens)
    with Caller(store.home, curator.backend, threading.Event()) as caller:
        failure = calling.ask(store, settings, caller, request, events=0).failure
    if failure and failure.fault == "window":
        return Failure(failure.cause, "Try another curator.model.")
    return failure
