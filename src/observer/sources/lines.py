"""Whole lines from a file that someone else is still writing, and what can be saved of a damaged one."""

import codecs
import errno
import io
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO, cast

MAX_LINE_BYTES = 32 * 2**20
_CHUNK = 2**20
# Python's own json writes NaN and Infinity.
_LENIENT = json.JSONDecoder(strict=False, parse_constant=lambda _: None)


def is_compressed(path: Path) -> bool:
    return path.name.endswith(".zst")


def lines_from(path: Path, file: BinaryIO, offset: int) -> Iterator[tuple[bytes | None, int]]:
    """Each line from an offset on, with the offset after it. None stands for one that is too long."""
    file.seek(offset)
    return _decompressed_lines(path, file) if is_compressed(path) else _whole_lines(file, offset)


def _decompressed_lines(path: Path, file: BinaryIO) -> Iterator[tuple[bytes | None, int]]:
    import zstandard

    stream = zstandard.ZstdDecompressor().stream_reader(file, read_across_frames=True, closefd=False)
    try:
        yield from _whole_lines(io.BufferedReader(cast(io.RawIOBase, stream)), 0)
    except zstandard.ZstdError as error:
        raise OSError(errno.EILSEQ, "it is damaged, or not compressed with zstd", str(path)) from error


def _whole_lines(file: BinaryIO, offset: int) -> Iterator[tuple[bytes | None, int]]:
    while line := file.readline(MAX_LINE_BYTES + 2):
        start, offset = offset, offset + len(line)
        if start == 0:
            line = line.removeprefix(codecs.BOM_UTF8)
        if line.endswith(b"\n"):
            yield line, offset
        elif offset - start > MAX_LINE_BYTES + 1:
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
    """The objects at the start of a line with NULs, bad bytes or several; and whether that is all."""
    text = line.replace(b"\0", b"").decode(errors="replace").strip()
    found: list[dict[str, Any]] = []
    position = 0
    while position < len(text):
        try:
            record, position = _LENIENT.raw_decode(text, position)
        except (ValueError, RecursionError):
            break
        if not isinstance(record, dict):
            return found, False
        found.append(record)
        while text[position : position + 1].isspace():
            position += 1
    return found, bool(found) and position == len(text)


def encode(record: object) -> bytes:
    """Clients cut text in the middle of an emoji, and strict decoders refuse the half that is left."""
    return json.dumps(record, ensure_ascii=False).encode(errors="replace")


def read_companion(path: Path) -> str:
    """A file that describes a transcript. It raises OSError, which costs that transcript and no other."""
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise OSError(errno.EILSEQ, "it is not UTF-8 text", str(path)) from None
