"""Stores what a reader made, as far as its projects may be read."""

import os
import time
from typing import NamedTuple

from observer.core.model import Event, Progress
from observer.sources.reader import Batch, Memory
from observer.sources.scope import Scope
from observer.store.store import Store


class Stored(NamedTuple):
    events: int
    sessions: list[str]
    barred: list[tuple[str, str]]  # the folder and origin of what was left out


class BatchWriter:
    def __init__(self, store: Store, scope: Scope) -> None:
        self._store, self._scope = store, scope
        self._projects: dict[tuple[str, str], str] = {}

    def write(self, batch: Batch, agent: str, memory: Memory) -> Stored:
        """Call it inside a transaction."""
        store, now = self._store, time.time()
        by_session: dict[str, list[Event]] = {}
        for event in batch.events.values():
            if event.kind != "edit" or self._may_read_edit(event.text):
                by_session.setdefault(event.session, []).append(event)
        count, stored, barred = 0, [], [(folder, "") for folder in sorted(batch.barred)]
        for key, events in by_session.items():
            place = batch.places.get(key) or (memory.folder, memory.origin)
            if not self._scope.allows(*place):
                barred.append(place)
                continue
            # A fork starts with copies, a forgotten session with tombstones: neither counts yet.
            if store.sessions.get(key) or store.events.any_unknown(events):
                session = store.sessions.open(key, agent, self._project_id(place), events[0].at)
                if any(event.kind == "user" and event.tool for event in events):
                    store.retractions.expect_sifting()
                count += store.events.add(session, events, Progress.NEW, now)
                stored.append(key)
        if (
            not batch.places
            and not os.path.isdir(memory.folder)
            and (own := store.sessions.get(memory.session))
        ):
            store.vanished.add_clues(own.id, batch.clues.identifying())
        for old_key, new_key in batch.renames if stored else ():
            store.events.rename(old_key, new_key)
        for message in store.retractions.in_session(memory.session, list(batch.retracted)):
            store.retractions.retract({message: ""}, batch.retracted[message])
        if batch.sightings:
            store.sightings.add(batch.sightings)
            store.sessions.remeasure(sighting.session for sighting in batch.sightings)
        return Stored(count, stored, barred)

    def _may_read_edit(self, path: str) -> bool:
        is_disabled = path.startswith("/") and self._scope.is_disabled(path.rpartition("/")[0])
        return not is_disabled and not self._scope.skips(path)

    def _project_id(self, place: tuple[str, str]) -> str:
        if place not in self._projects:
            self._projects[place] = self._store.projects.ensure(self._scope.place(*place)).id
        return self._projects[place]
