"""File locks between processes. Not in files.py, since portalocker is slow to import."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, NamedTuple

import portalocker
from portalocker import LockFlags


@contextmanager
def lock(path: Path, wait_secs: float | None = None, busy: Exception | None = None) -> Iterator[IO[str]]:
    """Hold an exclusive lock. Raise `busy` if it is not free within `wait_secs`; None waits forever."""
    flags = LockFlags.EXCLUSIVE if wait_secs is None else LockFlags.EXCLUSIVE | LockFlags.NON_BLOCKING
    # The file is never deleted: that would let a second holder in.
    exclusive = portalocker.Lock(path, timeout=wait_secs, flags=flags)
    try:
        file = exclusive.acquire()
    except portalocker.LockException as error:
        raise busy or error from None
    try:
        yield file
    finally:
        exclusive.release()


def is_locked(path: Path) -> bool:
    """Return whether a process holds the lock. The test takes a shared lock for an instant."""
    try:
        with portalocker.Lock(path, "r", timeout=0, flags=LockFlags.SHARED | LockFlags.NON_BLOCKING):
            return False
    except FileNotFoundError:
        return False
    except portalocker.LockException:
        return True


class LockHolder(NamedTuple):
    pid: int  # 0 until it is written
    version: str  # releases before 0.3 wrote none


def lock_holder(path: Path) -> LockHolder | None:
    """Return what the daemon wrote into its lock file, or None if no daemon runs."""
    if not is_locked(path):
        return None
    pid, _, version = path.read_text().strip().partition(" ")
    return LockHolder(int(pid or 0), version)


def write_lock_holder(locked: IO[str], version: str) -> None:
    locked.truncate(0)
    print(os.getpid(), version, file=locked, flush=True)
