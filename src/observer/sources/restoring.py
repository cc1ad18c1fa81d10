"""Mends the messages that released versions stored: 0.1 left wrappers in, and 0.2 cut what recurred."""

import re
import time

from observer.core.model import Event, Progress
from observer.sources import boilerplate, tailer, typed_text
from observer.sources.discovery import Scope
from observer.sources.formats import READERS
from observer.sources.reader import WRAPPER, Reader
from observer.store.lessons import wording_key
from observer.store.store import Store


def unwrap_stored(store: Store) -> None:
    readers = {one.key: READERS.get(one.agent, Reader) for one in store.sessions.of_project(None)}
    trimmed = {}
    for message in store.events.of_kind("user", None):
        text = readers[message.session].unwrap(typed_text.split_pastes(message.text)[0])
        if text != message.text:
            trimmed[message.key] = text
    store.retractions.retract(trimmed, WRAPPER)
    store.meta.set("unsifted_after", 0)
    boilerplate.remove_boilerplate(store)


def restore_recurring(store: Store, scope: Scope) -> None:
    """Store anew, from their transcripts, the messages that were cut or removed. They are curated again."""
    cut = store.retractions.retracted(WRAPPER)
    readable = [project.id for project in store.projects.all() if scope.allows_project(project)]
    for path in store.files.of_projects(readable):
        events = [] if scope.skips(path) else tailer.events_in(path, scope.bars)
        for at, message in enumerate(events):
            if message.key in cut and (session := store.sessions.get(message.session)):
                # A removed message has a tombstone anyway. Its neighbour's tells if it was forgotten since.
                near = (one for one in events[at:] + events[:at][::-1] if not cut.get(one.key))
                if not _is_forgotten(store, message, next(near, message)):
                    with store.transaction():
                        store.retractions.reinstate(message)
                        store.events.add(session, [message], Progress.NEW, time.time())


def _is_forgotten(store: Store, message: Event, witness: Event) -> bool:
    sentences = re.split(r"(?<=[.!?:])\s+|\n", message.text)
    return bool(store.events.tombstoned([witness.key, *map(wording_key, sentences)]))
