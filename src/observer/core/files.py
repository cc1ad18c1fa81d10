"""Reading text files, and replacing them atomically."""

import os
from pathlib import Path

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
