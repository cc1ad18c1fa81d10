"""Reads complete lines from a file that is still being written, and recovers records from damaged lines."""

import errno
import io
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO, cast

import msgspec

from observer.core import files

MAX_LINE_BYTES = 32 * 2**20
_CHUNK = 2**20
# Python's own json writes NaN and Infinity.
_LENIENT = json.JSONDecoder(strict=False, parse_constant=lambda _: None)


class _Typed(msgspec.Struct):
    type: str = ""


decode_type = msgspec.json.Decoder(_Typed).decode  # skips all other fields, whatever their shape


def lines_from(path: Path, file: BinaryIO, offset: int) -> Iterator[tuple[bytes | None, int]]:
    """Yield each line from an offset on, with the offset after it. A line that is too long is None."""
    file.seek(offset)
    return _decompressed_lines(path, file) if path.suffix == ".zst" else _whole_lines(file, offset)


def _decompressed_lines(path: Path, file: BinaryIO) -> Iterator[tuple[bytes | None, int]]:
    import zstandard

    stream = zstandard.ZstdDecompressor().stream_reader(file, read_across_frames=True, closefd=False)
    try:
        yield from _whole_lines(io.BufferedReader(cast(io.RawIOBase, stream)), 0)
    except zstandard.ZstdError as error:
        raise OSError(errno.EILSEQ, "it is damaged, or not compressed with zstd", str(path)) from error


def _whole_lines(file: BinaryIO, offset: int) -> Iterator[tuple[bytes | None, int]]:
    while line := file.readline(MAX_LINE_BYTES + 2):
        offset += len(line)
        if line.endswith(b"\n"):
            yield line, offset
        elif len(line) > MAX_LINE_BYTES + 1:
            while not line.endswith(b"\n"):
                if not (line := file.readline(_CHUNK)):
                    return
                offset += len(line)
            yield None, offset
        else:
            # Some files end without a newline. A complete object is a line; anything else is half written.
            if line.rstrip().endswith(b"}") and salvage(line)[1]:
                yield line, offset
            return


def salvage(line: bytes) -> tuple[list[dict[str, Any]], bool]:
    """Return the JSON objects that a line starts with, and whether nothing else was in it.

    Unlike msgspec, this accepts a byte-order mark, NULs, bad bytes, half an emoji and several objects.
    """
    text = files.decode(line.replace(b"\0", b"")).strip()
    records: list[dict[str, Any]] = []
    position = 0
    while position < len(text):
        try:
            record, position = _LENIENT.raw_decode(text, position)
        except (ValueError, RecursionError):
            return records, False
        if not isinstance(record, dict):
            return records, False
        records.append(record)
        while text[position : position + 1].isspace():
            position += 1
    return records, bool(records) or b"\0" not in line


def read_companion(path: Path) -> str:
    """Read a file that describes a transcript. On an OSError, only that transcript is skipped."""
    try:
        return path.read_text(encoding=files.ENCODING)
    except UnicodeDecodeError:
        raise OSError(errno.EILSEQ, "it is not UTF-8 text", str(path)) from None
