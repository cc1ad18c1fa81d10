"""Stores what a reader made, as far as its projects may be read."""

import os
import time
from typing import NamedTuple

from observer.core.model import Event, Progress
from observer.sources.reader import Batch, Memory
from observer.sources.scope import Scope
from observer.store.positions import Start
from observer.store.projects import Placed
from observer.store.store import Store


class Stored(NamedTuple):
    events: int
    sessions: list[str]
    barred: list[Start]  # where what was left out happened


class BatchWriter:
    def __init__(self, store: Store, scope: Scope) -> None:
        self._store, self._scope = store, scope
        self._projects: dict[tuple[str, str], str] = {}

    def write(self, batch: Batch, agent: str, memory: Memory) -> Stored:
        """Call it inside a transaction."""
        store, now = self._store, time.time()
        by_session: dict[str, list[Event]] = {}
        for event in batch.events.values():
            if event.kind != "edit" or self._may_read_edit(event):
                by_session.setdefault(event.session, []).append(event)
        count, stored, barred = 0, [], [Start(folder) for folder in sorted(batch.barred)]
        for key, events in by_session.items():
            place = batch.places.get(key) or (memory.folder, memory.origin)
            if not self._scope.allows(*place, key):
                barred.append(Start(*place))
                continue
            # A fork starts with copies, a forgotten session with tombstones: neither counts yet.
            if store.sessions.get(key) or store.events.any_unknown(events):
                session = store.sessions.open(key, agent, self._project_id(*place, key), events[0].at)
                if any(event.kind == "user" and event.tool for event in events):
                    store.retractions.expect_sifting()
                count += store.events.add(session, events, Progress.NEW, now)
                stored.append(key)
        if (
            not batch.places
            and not os.path.isdir(memory.folder)
            and (own := store.sessions.get(memory.session))
        ):
            start = self._scope.place(memory.folder, memory.origin)
            if memory.folder.startswith("/") and not start.in_git:
                batch.clues.origins.add(start.origin)
                store.vanished.place(own.key, Placed(memory.folder))
            store.vanished.add_clues(own.id, batch.clues.identifying())
        for old_key, new_key in batch.renames if stored else ():
            store.events.rename(old_key, new_key)
        for message in store.retractions.in_session(memory.session, list(batch.retracted)):
            store.retractions.retract({message: ""}, batch.retracted[message])
        if batch.sightings:
            store.sightings.add(batch.sightings)
            store.sessions.remeasure(sighting.session for sighting in batch.sightings)
        return Stored(count, stored, barred)

    def _may_read_edit(self, edit: Event) -> bool:
        folder = edit.text.rpartition("/")[0]
        is_disabled = edit.text.startswith("/") and self._scope.is_disabled(folder, "", edit.session)
        return not is_disabled and not self._scope.skips(edit.text)

    def _project_id(self, folder: str, origin: str, session: str) -> str:
        origin, placed_in = self._scope.evidence(folder, origin, session)
        if project := self._store.projects.get(placed_in):
            return project.id
        if (folder, origin) not in self._projects:
            self._projects[folder, origin] = self._store.projects.ensure(self._scope.place(folder, origin)).id
        return self._projects[folder, origin]
