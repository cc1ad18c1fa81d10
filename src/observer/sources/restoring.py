"""Mends the messages that released versions stored: 0.1 left wrappers in, and 0.2 cut what recurred."""

import re
import time

from observer.core.model import Event, Progress
from observer.sources import recurrence, rereading, wrappers
from observer.sources.formats import READERS
from observer.sources.reader import WRAPPER, Reader
from observer.sources.scope import Scope
from observer.store.lessons import wording_key
from observer.store.store import Store


def unwrap_stored(store: Store) -> None:
    readers = {one.key: READERS.get(one.agent, Reader) for one in store.sessions.of_project(None)}
    trimmed = {}
    for message in store.events.of_kind("user", None):
        text = readers[message.session].unwrap(wrappers.split_pastes(message.text)[0])
        if text != message.text:
            trimmed[message.key] = text
    store.retractions.retract(trimmed, WRAPPER)
    store.meta.set("unsifted_after", 0)
    recurrence.sift(store)


def restore_recurring(store: Store, scope: Scope) -> None:
    """Store anew, from their transcripts, the messages that were cut or removed. They are curated again."""
    cut = store.retractions.retracted(WRAPPER)
    for path in store.files.stamps() if cut else ():
        record = store.files.get(path)
        if not record or not record.sessions or scope.skips(path):
            continue
        events = rereading.events_in(path, scope)
        # What was forgotten or aged out has taken its neighbours along.
        others = [(at, one.key) for at, one in enumerate(events) if one.key not in cut]
        for at, message in enumerate(events):
            if message.key in cut and (session := store.sessions.get(message.session)):
                neighbour = next((key for index, key in others if index > at), others[-1][1] if others else 0)
                if not _is_forgotten(store, message, neighbour):
                    with store.transaction():
                        store.retractions.reinstate(message)
                        store.events.add(session, [message], Progress.NEW, time.time())


def _is_forgotten(store: Store, message: Event, neighbour: int) -> bool:
    sentences = re.split(r"(?<=[.!?:])\s+|\n", message.text)
    return bool(store.events.tombstoned([neighbour, *map(wording_key, sentences)]))
