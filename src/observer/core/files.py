"""Reading and replacing small text files."""

import os
from pathlib import Path

from observer.core.errors import ObserverError


def read_text(path: Path, *, exact: bool = False) -> str:
    """With `exact`, line endings and a byte-order mark are kept, for a file that we will write back."""
    try:
        return path.read_bytes().decode() if exact else path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise ObserverError(f"Cannot read {path}: it is not UTF-8 text. Save it as UTF-8.") from None


def replace(path: Path, content: str | bytes, mode: int = 0o600) -> bool:
    """Write the whole file or nothing, through a symlink, keeping its mode. Say whether it changed."""
    data = content.encode() if isinstance(content, str) else content
    target = path.resolve()
    if target.exists():
        if target.read_bytes() == data:
            return False
        mode = target.stat().st_mode & 0o777
    target.parent.mkdir(parents=True, exist_ok=True)
    partial = target.with_name(
        f".{target.name}.{os.urandom(4).hex()}.tmp"
    )  # the daemon's threads share a pid
    try:
        with open(os.open(partial, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "wb") as file:
            file.write(data)
            os.fchmod(file.fileno(), mode)
        partial.replace(target)
    finally:
        partial.unlink(missing_ok=True)
    return True
