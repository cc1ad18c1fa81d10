"""The sync folder: one file a machine, as JSON lines between a header and a checksum."""

import hashlib
import re
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct

from observer.core import files
from observer.core.errors import ObserverError, explain
from observer.core.model import Change, Lesson
from observer.lessons import stamps
from observer.sharing.machines.last_sync import Skipped
from observer.sharing.machines.records import BLANK, Quote, Record
from observer.sharing.machines.tombstones import Tombstones

FORMAT = 1
_ID = re.compile(r"[0-9a-z]{1,32}")  # it becomes the name of a file
_FIELDS = [name for name in Lesson.__struct_fields__ if name not in stamps.LOCAL]


class Snapshot(Struct):
    """All that one machine knew when it last wrote its file."""

    machine: str
    tombstones: Tombstones
    records: list[Record]


class _Header(Struct):
    observer_sync: int
    machine: str = ""


class _Line(Struct, omit_defaults=True):
    lesson: dict[str, Any]
    project: list[str] = []
    quotes: list[Quote] = []
    history: list[Change] = []
    wordings: list[int] = []


class _Forgotten(Struct):
    forgotten: Tombstones


def file_of(folder: Path, machine: str) -> Path:
    return folder / f"observer-{machine}.jsonl"


def listing(folder: Path) -> list[Path]:
    """The machines' files, with the copies and placeholders that carriers make of them."""
    found = folder.iterdir() if folder.exists() else ()
    return sorted(
        path for path in found if re.fullmatch(r"observer-.*\.jsonl.*|\.observer-.*\.icloud", path.name)
    )


def write(folder: Path, snapshot: Snapshot) -> bool:
    """Say whether the file changed."""
    encode = msgspec.json.Encoder(order="deterministic").encode
    lines = [encode(_Header(FORMAT, snapshot.machine)), encode(_Forgotten(snapshot.tombstones))]
    for record in snapshot.records:
        fields = {
            name: value for name in _FIELDS if (value := getattr(record.lesson, name)) != getattr(BLANK, name)
        }
        lines.append(encode(_Line(fields, record.project, record.quotes, record.history, record.wordings)))
    return files.replace(file_of(folder, snapshot.machine), b"\n".join([*lines, _checksum(lines), b""]))


def read(path: Path) -> Snapshot | Skipped:
    newer = Skipped(str(path), "a newer observer wrote it. Upgrade observer on this machine.", is_newer=True)
    if path.suffix == ".icloud":
        return Skipped(str(path), "iCloud has not downloaded it. Choose Keep Downloaded for the folder.")
    try:
        # Not splitlines, which also breaks at characters that JSON leaves raw.
        lines = [line.encode() for line in files.read_text(path).split("\n") if line]
        header = msgspec.json.decode(lines[0], type=_Header)
        if header.observer_sync > FORMAT:
            return newer
        if path != file_of(path.parent, header.machine):
            original = file_of(path.parent, header.machine).name
            return Skipped(str(path), f"it is a copy of {original}. Delete it, or rename it if that is gone.")
        if lines.pop() != _checksum(lines):
            raise ValueError
        parsed = list(map(msgspec.json.Decoder(_Line).decode, lines[2:]))
        # To drop a field that we do not know would take it from the other machines too.
        if {name for line in parsed for name in line.lesson}.difference(_FIELDS):
            return newer
        tombstones = msgspec.json.decode(lines[1], type=_Forgotten).forgotten
        return Snapshot(header.machine, tombstones, list(map(_record, parsed)))
    except OSError as error:
        return Skipped(str(path), explain(error))
    except (ValueError, IndexError, RecursionError, ObserverError):
        return Skipped(
            str(path), "it is half copied or damaged. If that lasts, run `observer sync` on its machine."
        )


def holding(folder: Path, texts: list[str]) -> list[Path]:
    """The files in which any of these texts still stands."""
    encoded = [msgspec.json.encode(text) for text in texts]
    contents = ((path, path.read_bytes()) for path in listing(folder) if encoded and path.is_file())
    return [path for path, content in contents if any(text in content for text in encoded)]


def _checksum(lines: list[bytes]) -> bytes:
    return msgspec.json.encode({"sha256": hashlib.sha256(b"\n".join(lines)).hexdigest()})


def _record(line: _Line) -> Record:
    lesson = msgspec.convert({"project_id": None, "kind": BLANK.kind, "created_at": 0, **line.lesson}, Lesson)
    record = Record(lesson, line.project, line.wordings, line.quotes, line.history)
    if not all(map(_ID.fullmatch, record.ids)):
        raise ValueError
    return record
