"""Reads a transcript again for what we do not store: the text of its edits, and clues to its repository."""

import contextlib
from collections.abc import Callable
from pathlib import Path

from observer.core.edits import Edit
from observer.sources.clues import Clues
from observer.sources.reader import Memory, Reader
from observer.sources.tailer import DAMAGE, Tail, UnknownFormat


def edits_in(path: str) -> dict[int, Edit]:
    """The edits, unredacted, by the keys of their events. Empty if the file is gone or unreadable."""
    edits: dict[int, Edit] = {}
    _read(path, lambda reader: setattr(reader, "edits", edits))
    return edits


def gather_clues(path: str, clues: Clues) -> None:
    _read(path, lambda reader: setattr(reader, "clues", clues))


def place_of(path: str) -> tuple[str, str]:
    """The folder and origin that a transcript names at its start. It is read no further."""
    memory = _read(path, lambda _: None, only_start=True)
    return memory.folder, memory.origin


def _read(path: str, prepare: Callable[[Reader], None], *, only_start: bool = False) -> Memory:
    with contextlib.suppress(OSError, UnknownFormat, *DAMAGE), open(path, "rb") as file:
        tail = Tail(Path(path), file, b"", prepare)
        for _ in tail.pieces(lambda *_: not only_start):
            if only_start:
                break
        return tail.position.memory
    return Memory()
