"""What a plan of `setup` consists of."""

from collections.abc import Callable
from typing import NamedTuple

from observer.core.errors import ObserverError
from observer.store.store import Store


class Step(NamedTuple):
    what: str  # empty for bookkeeping that is not worth listing
    apply: Callable[[Store], object]  # a text that it returns is shown to the user


class Obstacle(ObserverError):
    """One file cannot be changed. The other steps go on, and the message says what to do by hand."""
