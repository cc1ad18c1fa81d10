"""Former names, until their last callers have moved."""

from observer.curator.backends.protocol import current_login as here
from observer.curator.backends.protocol import find_login as find

__all__ = ["find", "here"]
