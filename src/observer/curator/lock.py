"""One curator run at a time. The system frees the lock when its holder dies."""

from collections.abc import Iterator
from contextlib import contextmanager

import portalocker

from observer.config.settings import Home
from observer.core.errors import ObserverError

MAX_HOLD_SECS = 30 * 60
_LOOK_SECS = 1


class Busy(ObserverError):
    pass


def is_held(home: Home) -> bool:
    """Looking takes the lock for an instant, but shared, so that nobody mistakes it for a run."""
    flags = portalocker.LockFlags.SHARED | portalocker.LockFlags.NON_BLOCKING
    try:
        with portalocker.Lock(home.analyzing_lock, timeout=0, fail_when_locked=True, flags=flags):
            return False
    except portalocker.LockException:
        return True


@contextmanager
def analyzing(home: Home, wait_secs: float = 0) -> Iterator[None]:
    if not wait_secs and not is_held(home):
        wait_secs = _LOOK_SECS  # another process may be looking just now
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
