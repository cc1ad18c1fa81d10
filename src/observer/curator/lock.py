"""One curator run at a time. The system frees the lock when its holder dies."""

from collections.abc import Iterator
from contextlib import contextmanager

import portalocker

from observer.config.paths import Home
from observer.core.errors import ObserverError

MAX_HOLD_SECS = 30 * 60


class Busy(ObserverError):
    pass


@contextmanager
def analyzing(home: Home, wait_secs: float = 0) -> Iterator[None]:
    # The file is never deleted: that would let a second holder in.
    lock = portalocker.Lock(home.analyzing_lock, timeout=wait_secs, fail_when_locked=not wait_secs)
    try:
        lock.acquire()
    except portalocker.LockException:
        raise Busy(
            f"Another curator run holds {home.analyzing_lock}, for at most 30 minutes. Nothing is lost: "
            "try again later."
        ) from None
    try:
        yield
    finally:
        lock.release()
