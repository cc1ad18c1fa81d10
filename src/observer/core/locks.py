"""File locks between processes. The system frees a lock when its holder dies."""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, NamedTuple

import portalocker
from portalocker import LockFlags

_SIGN_OF_LIFE_SECS = 10
_FROZEN_AFTER_SECS = 120


class Holder(NamedTuple):
    """What the daemon has written into its lock file."""

    pid: int  # 0 until it is written
    version: str  # releases before 0.3 wrote none


@contextmanager
def hold(path: Path, wait_secs: float | None = None, busy: Exception | None = None) -> Iterator[IO[str]]:
    """Hold an exclusive lock. Raise `busy` if it is not free within `wait_secs`; None waits forever."""
    flags = LockFlags.EXCLUSIVE if wait_secs is None else LockFlags.EXCLUSIVE | LockFlags.NON_BLOCKING
    # The file is never deleted: that would let a second holder in.
    lock = portalocker.Lock(path, timeout=wait_secs, flags=flags)
    try:
        file = lock.acquire()
    except portalocker.LockException as error:
        raise busy or error from None
    try:
        yield file
    finally:
        lock.release()


def is_held(path: Path) -> bool:
    """Return whether a process holds the lock. This takes it for an instant, but only shared."""
    try:
        with portalocker.Lock(path, "r", timeout=0, flags=LockFlags.SHARED | LockFlags.NON_BLOCKING):
            return False
    except FileNotFoundError:
        return False
    except portalocker.LockException:
        return True


def holder(path: Path) -> Holder | None:
    """Return the daemon that holds this lock, or None if none runs."""
    if not is_held(path):
        return None
    pid, _, version = path.read_text().strip().partition(" ")
    return Holder(int(pid or 0), version)


def write_holder(lock: IO[str], version: str) -> None:
    lock.truncate(0)
    print(os.getpid(), version, file=lock, flush=True)


def show_life(path: Path) -> None:
    """Date the holder's lock file now and then, so that `is_frozen` can tell."""
    with suppress(OSError):
        if abs(time.time() - path.stat().st_mtime) >= _SIGN_OF_LIFE_SECS:
            os.utime(path)


def is_frozen(path: Path, pid: int) -> bool:
    """Return whether the lock's holder has long shown no life, or is suspended, which Linux tells at once."""
    with suppress(OSError):
        if Path(f"/proc/{pid}/stat").read_bytes().rpartition(b") ")[2].startswith(b"T"):
            return True
    return time.time() - path.stat().st_mtime > _FROZEN_AFTER_SECS
