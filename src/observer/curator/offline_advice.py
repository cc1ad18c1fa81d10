"""Tells a user of the offline curator, once, how little it finds and how to do better."""

from observer.config.settings import Settings
from observer.store.store import Store

ADVICE = (
    "The offline curator finds only rules that you state outright, and most lessons are not put that way. "
    "A model finds most of them: `observer setup` offers the one that you have, and says what is sent."
)
_KEY = "offline_advice_told_in"


def pending(store: Store, settings: Settings, place: str) -> str:
    """The advice, unless a model is chosen or the user has had it in this place."""
    return "" if settings.curator.uses_model or place in store.meta.get(_KEY, []) else ADVICE


def once(store: Store, settings: Settings, place: str) -> str:
    """As `pending`, for a caller that shows it to a person."""
    if advice := pending(store, settings, place):
        store.meta.set(_KEY, [*store.meta.get(_KEY, []), place])
    return advice
