"""Reads a transcript again for what we do not store: the text of its edits, and clues to its repository."""

import contextlib
from collections.abc import Callable, Iterator
from pathlib import Path

from observer.core.edits import Edit
from observer.core.model import Event
from observer.sources.clues import Clues
from observer.sources.reader import Batch, Memory
from observer.sources.tailer import DAMAGE, Tail, UnknownFormat
from observer.store.positions import Start


def edits_in(path: str) -> dict[int, Edit]:
    """The edits, unredacted, by the keys of their events. Empty if the file is gone or unreadable."""
    edits: dict[int, Edit] = {}
    for _ in _read(path, edits):
        pass
    return edits


def clues_in(path: str) -> Clues:
    clues = Clues()
    for batch, _ in _read(path):
        clues.add(batch.clues)
    return clues


def events_in(path: str, is_barred: Callable[[str], bool]) -> list[Event]:
    return [event for batch, _ in _read(path, is_barred=is_barred) for event in batch.events.values()]


def start_of(path: str) -> Start:
    """The transcript is read no further."""
    for _, memory in _read(path, only_start=True):
        return Start(memory.folder, memory.origin, memory.session)
    return Start("")


def _read(
    path: str,
    edits: dict[int, Edit] | None = None,
    *,
    only_start: bool = False,
    is_barred: Callable[[str], bool] = lambda _: False,
) -> Iterator[tuple[Batch, Memory]]:
    with contextlib.suppress(OSError, UnknownFormat, *DAMAGE), open(path, "rb") as file:
        tail = Tail(Path(path), file, b"", is_barred, edits)
        for piece in tail.pieces(lambda *_: not only_start):
            yield piece.batch, tail.position.memory
