"""Reads what is new in a transcript, in pieces that can each be committed with their cursor."""

import contextlib
import hashlib
import os
import stat
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import BinaryIO

from observer.core.edits import Edit
from observer.core.errors import ObserverError
from observer.core.model import Event
from observer.sources.formats import DATABASES, READERS
from observer.sources.lines import MAX_LINE_BYTES, lines_from, salvage
from observer.sources.reader import DAMAGE, Batch, Clues, Cursor, Piece, Reader, ReadOptions, Source
from observer.store.positions import Stamp, Start

PIECE_BYTES = 8 * 2**20
_LINES_TO_DETECT = 200
_SAMPLE_BYTES = 1024
_TOO_LONG = f"it is longer than {MAX_LINE_BYTES // 2**20} MiB"


class UnknownFormat(ObserverError):
    pass


def source_at(name: str) -> Source:
    """`name` is a file's path, or `path#session` for one session in a database."""
    file_name = name.rpartition("/")[2].partition("#")[0]
    return DATABASES.get(file_name, LineFile)(name)


class LineFile:
    """A file of JSON lines, or a `.json` file that is one object."""

    def __init__(self, name: str) -> None:
        self._name = name

    def changed(self) -> dict[str, Stamp]:
        status = os.stat(self._name)
        return {self._name: Stamp.of(status)} if stat.S_ISREG(status.st_mode) else {}  # a pipe would block

    def pieces(self, cursor: Cursor, options: ReadOptions) -> Iterator[Piece]:
        path = Path(self._name)
        with path.open("rb", buffering=2**18) as file:
            # A compressed file never grows, and cannot be read from an offset.
            if path.suffix == ".zst" or cursor.sample != _sample(file, cursor.offset):
                cursor = Cursor()
            lines: Iterable[tuple[bytes | None, int]]
            if not cursor.offset and (document := _document(path, file)):
                cursor.agent = _detect_format(path, [document])
                lines = [(document, 0)]  # it is rewritten whole, so its cursor stays at the start
            else:
                head = (line for line, _ in lines_from(path, file, 0) if line and not line.isspace())
                cursor.agent = cursor.agent or _detect_format(path, islice(head, _LINES_TO_DETECT))
                lines = lines_from(path, file, cursor.offset)
            if not cursor.agent:
                yield Piece(Batch(), cursor, 0)
                return
            reader = READERS[cursor.agent](path, cursor.state, options)
            for piece in _read_lines(reader, lines, cursor):
                cursor.sample = _sample(file, cursor.offset)
                yield piece


def _read_lines(reader: Reader, lines: Iterable[tuple[bytes | None, int]], cursor: Cursor) -> Iterator[Piece]:
    start, state, is_checked = cursor.offset, cursor.state, False
    for line, offset in lines:
        if cause := _TOO_LONG if line is None else reader.feed(line):
            reader.batch.note_skipped(f"{reader.path}, line {cursor.lines + 1}", cause)
        cursor.offset = offset
        if line is None or line.endswith(b"\n"):
            cursor.lines += 1
        if state.folder and not is_checked:
            is_checked = True
            if not reader.options.may_read(*state.start):
                break
        if offset - start >= PIECE_BYTES:
            yield Piece(reader.batch, cursor, start, is_last=False)
            reader.batch, start = Batch(), offset
    yield Piece(reader.batch, cursor, start)


def _detect_format(path: Path, lines: Iterable[bytes]) -> str:
    """Return the agent whose format these lines are in, or "" if there is no line yet."""
    line = None
    for line in lines:
        for record in salvage(line)[0]:
            for agent, reader in READERS.items():
                if reader.recognises(record):
                    return agent
    if line:
        raise UnknownFormat(f"Skipped {path}: it is not a UTF-8 transcript or log in a known format.")
    return ""


def _document(path: Path, file: BinaryIO) -> bytes:
    """Return the whole file, if it is one JSON object and not lines of them."""
    if path.suffix.lower() != ".json" or os.fstat(file.fileno()).st_size > MAX_LINE_BYTES:
        return b""
    content = file.read().rstrip()
    records, is_complete = salvage(content)
    return content if is_complete and len(records) == 1 else b""


def _sample(file: BinaryIO, offset: int) -> bytes:
    size = min(offset, _SAMPLE_BYTES)
    data = os.pread(file.fileno(), size, 0) + os.pread(file.fileno(), size, offset - size)
    return hashlib.blake2b(data, digest_size=8).digest()


# These read a transcript again, for data that is not stored. A missing or unreadable one gives nothing.
def edits_in(name: str) -> dict[int, Edit]:
    """Return the edits, unredacted, by the keys of their events."""
    edits: dict[int, Edit] = {}
    for _ in _reread(name, ReadOptions(edits=edits)):
        pass
    return edits


def clues_in(name: str) -> Clues:
    clues = Clues()
    for piece in _reread(name, ReadOptions()):
        clues.add(piece.batch.clues)
    return clues


def events_in(name: str, is_barred: Callable[[str, str, str], bool]) -> list[Event]:
    pieces = _reread(name, ReadOptions(is_barred=is_barred))
    return [event for piece in pieces for event in piece.batch.events.values()]


def start_of(name: str) -> Start:
    """Read only as far as the line that names the session's folder."""
    pieces = _reread(name, ReadOptions(may_read=lambda *_: False))
    return next((piece.cursor.state.start for piece in pieces), Start(""))


def stamp_of(name: str) -> Stamp:
    with contextlib.suppress(OSError, KeyError):
        return source_at(name).changed()[name]
    return Stamp()


def _reread(name: str, options: ReadOptions) -> Iterator[Piece]:
    with contextlib.suppress(OSError, UnknownFormat, *DAMAGE):
        yield from source_at(name).pieces(Cursor(), options)
