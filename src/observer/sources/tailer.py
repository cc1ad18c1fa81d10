"""Reads what is new in one file, in pieces that can each be committed with their position."""

import contextlib
import hashlib
import os
from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import Path
from typing import BinaryIO

import msgspec
from msgspec import Struct, field

from observer.core.edits import Edit
from observer.core.errors import ObserverError
from observer.core.model import Event
from observer.core.redact import excerpt
from observer.sources.formats import READERS
from observer.sources.lines import MAX_LINE_BYTES, encode, is_compressed, lines_from, salvage
from observer.sources.reader import Batch, Clues, ParserState, Reader
from observer.store.positions import Start

PIECE_BYTES = 8 * 2**20
SNIFFED_LINES = 200
_SAMPLE_BYTES = 1024
_TOO_LONG = f"it is longer than {MAX_LINE_BYTES // 2**20} MiB"
# Whatever a line of an unexpected shape raises in a reader costs only that line.
DAMAGE = (ValueError, RecursionError, ArithmeticError, LookupError, TypeError, AttributeError)


class UnknownFormat(ObserverError):
    def __init__(self, path: Path) -> None:
        super().__init__(
            f"Skipped {path}: it is in no known format (a UTF-8 transcript or observations log)."
        )


class Position(Struct):
    offset: int = 0
    sample: bytes = b""  # a hash of what lies before the offset: if it differs, the file was replaced
    agent: str = ""
    memory: ParserState = field(default_factory=ParserState)
    lines: int = 0


class Skipped(Struct):
    count: int = 0
    first: str = ""  # where and why

    def note(self, place: str, cause: str) -> None:
        self.count += 1
        self.first = self.first or f"{place}: {excerpt(cause, 200)}"


class Piece(Struct):
    batch: Batch
    size: int
    skipped: Skipped
    last: bool


class Tail:
    def __init__(
        self,
        path: Path,
        file: BinaryIO,
        stored: bytes,
        is_barred: Callable[[str], bool] = lambda _: False,
        edits: dict[int, Edit] | None = None,
    ) -> None:
        self._path, self._file, self._is_barred, self._edits = path, file, is_barred, edits
        stored = b"" if is_compressed(path) else stored  # it never grows, and cannot be entered midway
        self.position = msgspec.json.decode(stored, type=Position) if stored else Position()
        if self.position.offset and self.position.sample != self._sample(self.position.offset):
            self.position = Position()
        self.from_start = self.position.offset == 0

    def pieces(self, may_read: Callable[[str, str], bool]) -> Iterator[Piece]:
        """After each piece, `position` stands behind it. Reading ends at a barred project."""
        position, skipped = self.position, Skipped()
        if not position.offset and (document := self._document()):
            reader = self._reader(self._detect_format([document]), position)
            if cause := _feed(reader, document):
                skipped.note(str(self._path), cause)
            # A document is rewritten whole, so its position stays at the start.
            yield Piece(reader.batch, 0, skipped, last=True)
            return
        if not position.agent:
            head = (line for line, _ in lines_from(self._path, self._file, 0) if line and not line.isspace())
            position.agent = self._detect_format(islice(head, SNIFFED_LINES))
        if not position.agent:
            return
        reader = self._reader(position.agent, position)
        offset, memory, unchecked = position.offset, position.memory, True
        for line, offset in lines_from(self._path, self._file, position.offset):
            if cause := _TOO_LONG if line is None else _feed(reader, line):
                skipped.note(f"{self._path}, line {position.lines + 1}", cause)
            position.lines += line is None or line.endswith(b"\n")
            if unchecked and memory.folder:
                unchecked = False
                if not may_read(memory.folder, memory.origin):
                    break
            if offset - position.offset >= PIECE_BYTES:
                yield self._piece(reader, offset, skipped, last=False)
                skipped = Skipped()
        yield self._piece(reader, offset, skipped, last=True)

    def _piece(self, reader: Reader, offset: int, skipped: Skipped, *, last: bool) -> Piece:
        piece = Piece(reader.batch, offset - self.position.offset, skipped, last)
        reader.batch = Batch()
        self.position.offset, self.position.sample = offset, self._sample(offset)
        return piece

    def _reader(self, agent: str, position: Position) -> Reader:
        position.agent = agent
        return READERS[agent](self._path, position.memory, self._is_barred, self._edits)

    def _detect_format(self, lines: Iterator[bytes] | list[bytes]) -> str:
        """The agent whose format these lines are in, or nothing while there is no line to tell by."""
        has_lines = False
        for line in lines:
            has_lines = True
            for record in salvage(line)[0]:
                for agent, reader in READERS.items():
                    if reader.claims(record):
                        return agent
        if has_lines:
            raise UnknownFormat(self._path)
        return ""

    def _document(self) -> bytes:
        """The whole file, if it is one JSON object and not lines of them."""
        if self._path.suffix.lower() != ".json" or os.fstat(self._file.fileno()).st_size > MAX_LINE_BYTES:
            return b""
        self._file.seek(0)
        records, complete = salvage(self._file.read().decode("utf-8-sig", errors="replace").encode())
        return encode(records[0]) if complete and len(records) == 1 else b""

    def _sample(self, offset: int) -> bytes:
        size, descriptor = min(offset, _SAMPLE_BYTES), self._file.fileno()
        data = os.pread(descriptor, size, 0) + os.pread(descriptor, size, offset - size)
        return hashlib.blake2b(data, digest_size=8).digest()


def _feed(reader: Reader, line: bytes) -> str:
    """Give a line to the reader. If some of it was lost, return why."""
    try:
        reader.read(line)
    except DAMAGE as error:
        records, complete = salvage(line)
        cause = "" if complete or not line.strip() else str(error) or "it cannot be read"
        for record in records:
            try:
                reader.read(encode(record))
            except DAMAGE as refusal:
                cause = str(refusal) or "it cannot be read"
        return cause
    return ""


# Reads a transcript again for what we do not store: the text of its edits, and clues to its repository.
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
) -> Iterator[tuple[Batch, ParserState]]:
    with contextlib.suppress(OSError, UnknownFormat, *DAMAGE), open(path, "rb") as file:
        tail = Tail(Path(path), file, b"", is_barred, edits)
        for piece in tail.pieces(lambda *_: not only_start):
            yield piece.batch, tail.position.memory
