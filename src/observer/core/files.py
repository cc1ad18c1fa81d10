"""Files that several processes share: reading text, replacing it atomically, and locks."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, NamedTuple

import portalocker
from portalocker import LockFlags

from observer.core.errors import ObserverError

BYTE_ORDER_MARK = "\ufeff"
ENCODING = "utf-8-sig"  # for reading: UTF-8, with or without a byte-order mark


def read_text(path: Path, *, exact: bool = False) -> str:
    """Read a UTF-8 file. `exact` keeps line endings and a byte-order mark, for a file that we write back."""
    try:
        return path.read_bytes().decode() if exact else path.read_text(encoding=ENCODING)
    except UnicodeDecodeError:
        raise ObserverError(f"Cannot read {path}: it is not UTF-8 text. Save it as UTF-8.") from None


def decode(data: bytes) -> str:
    """Decode UTF-8, dropping a byte-order mark and replacing invalid bytes."""
    return data.decode(ENCODING, errors="replace")


def replace(path: Path, content: str | bytes, mode: int = 0o600, *, make_folders: bool = True) -> bool:
    """Write a file atomically, through a symlink, keeping its mode. Return whether it changed."""
    data = content.encode() if isinstance(content, str) else content
    target = path.resolve()
    if target.exists():
        if target.read_bytes() == data:
            return False
        mode = target.stat().st_mode & 0o777
    if make_folders:
        target.parent.mkdir(parents=True, exist_ok=True)
    unique = os.urandom(4).hex()  # not the pid, which the daemon's threads share
    partial = target.with_name(f".{target.name}.{unique}.tmp")
    try:
        with open(os.open(partial, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "wb") as file:
            file.write(data)
            os.fchmod(file.fileno(), mode)
        partial.replace(target)
    finally:
        partial.unlink(missing_ok=True)
    return True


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
