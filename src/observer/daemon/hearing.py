"""The daemon's curator runs: at once for "remember: …", and with a line for the user on what was noted."""

import threading
import time

from observer.config.phrases import Phrases
from observer.config.settings import Settings
from observer.core.times import HOUR
from observer.curator import budget
from observer.curator.backlog import Selection
from observer.curator.proposals import Summary
from observer.curator.run import curate
from observer.curator.stated_rules import asks_to_remember
from observer.lessons.render import publish
from observer.store.store import Store

# An older message is history that was read late, and nobody waits for an answer to it.
RECENT_SECS = HOUR
LOCK_WAIT_SECS = 120
_CANNOT_LOOK = "heard, but the curator cannot look at it now. `observer status` says why."
_NOTHING_NEW = "heard, but no new lesson came of it. `observer add` takes one in your own words."


class Listener:
    """Finds the sessions in which the user has just asked us to remember something."""

    def __init__(self, store: Store) -> None:
        self._last_id = store.events.last_id()

    def sessions(self, store: Store) -> set[str]:
        after_id, self._last_id = self._last_id, store.events.last_id()
        if not (typed := store.events.typed_between(after_id, self._last_id, time.time() - RECENT_SECS)):
            return set()
        phrases = Phrases(store.home)
        return {message.session for message in typed if asks_to_remember(phrases, message.text)}


def run(store: Store, settings: Settings, stop: threading.Event, asked_in: set[str] | None = None) -> Summary:
    """Curate what is waiting, or only the sessions in which the user asked for it."""
    mark, summary = store.lessons.last_evidence_row(), Summary()
    backs_off = budget.must_back_off(store, settings)
    if not backs_off:
        selection = Selection(by_daemon=True, sessions=asked_in, at_once=bool(asked_in))
        curate(
            store, settings, selection, stop=stop, summary=summary, wait_secs=LOCK_WAIT_SECS * bool(asked_in)
        )
    taught = store.lessons.taught_after(mark, time.time() - RECENT_SECS)
    for session, lessons in taught.items():
        if news := [one for one in lessons if one.live and (one.in_review or not one.active)]:
            publish.leave(store, session, publish.about(news))
    # If this run had nothing to do, the periodic run was first and has answered.
    if asked_in and (backs_off or summary.events or summary.calls or summary.paused):
        is_stopped = backs_off or summary.failure or summary.paused
        for session in asked_in - set(taught):
            publish.leave(store, session, _CANNOT_LOOK if is_stopped else _NOTHING_NEW)
    return summary
