"""The sync folder: one file a machine, with a plain header and its lessons encrypted."""

import contextlib
import hashlib
import re
import secrets
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Self

import msgspec
from msgspec import Struct

from observer.config.settings import Home
from observer.core import files
from observer.core.errors import ObserverError, explain
from observer.core.model import Change, Lesson
from observer.lessons import changes
from observer.sync.records import BLANK, Quote, Record, Tombstones
from observer.sync.state import Skipped

# The key that one person's machines share. It keeps the sync folder secret, and others' files out.
_BYTES = 32


class Key:
    """AES-SIV needs no nonce, so the same lessons give the same bytes and an idle sync changes nothing."""

    def __init__(self, secret: bytes) -> None:
        self._secret = secret
        self.text = secret.hex()
        # It tells a file of another key from a damaged one.
        self.id = hashlib.sha256(b"observer sync key " + secret).hexdigest()[:12]

    @classmethod
    def new(cls) -> Self:
        return cls(secrets.token_bytes(_BYTES))

    @classmethod
    def parse(cls, text: str) -> Self | None:
        try:
            secret = bytes.fromhex(text)
        except ValueError:
            return None
        return cls(secret) if len(secret) == _BYTES else None

    def encrypt(self, body: bytes, header: bytes) -> bytes:
        from cryptography.hazmat.primitives.ciphers.aead import AESSIV  # only those who sync pay for it

        return AESSIV(self._secret).encrypt(body, [header])

    def decrypt(self, sealed: bytes, header: bytes) -> bytes:
        """Raise ValueError if the body or the header was changed."""
        from cryptography.exceptions import InvalidTag
        from cryptography.hazmat.primitives.ciphers.aead import AESSIV

        try:
            return AESSIV(self._secret).decrypt(sealed, [header])
        except InvalidTag:
            raise ValueError from None


def load(home: Home) -> Key | None:
    if not home.sync_key.exists():
        return None
    if key := Key.parse(files.read_text(home.sync_key)):
        return key
    raise ObserverError(
        f"{home.sync_key} is not a sync key, which is {2 * _BYTES} characters of 0-9 and a-f. "
        "Copy it again, or delete it and let `observer sync` ask for the key."
    )


def save(home: Home, key: Key) -> None:
    files.replace(home.sync_key, key.text + "\n")


FORMAT = 2
_PLAIN_FORMAT = 1
_UNREADABLE = (ValueError, IndexError, RecursionError, zlib.error, ObserverError)
_ID = re.compile(r"[0-9a-z]{1,32}")  # it becomes the name of a file
_FIELDS = [name for name in Lesson.__struct_fields__ if name not in changes.LOCAL]


class MachineFile(Struct):
    """All that one machine knew when it last wrote its file."""

    machine: str
    tombstones: Tombstones
    records: list[Record]
    checksum: str = ""  # only of a plain file, which anyone may have written


class _Header(Struct):
    observer_sync: int
    machine: str = ""
    key: str = ""  # its id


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


def key_ids(folder: Path) -> set[str]:
    """Of the keys that the folder's files are encrypted with."""
    return {header.key for _, header in _headers(folder) if header.key}


def plain_checksums(folder: Path) -> dict[Path, str]:
    """The whole files of format 1."""
    found = {path: read(path, None) for path, header in _headers(folder) if not header.key}
    return {path: one.checksum for path, one in found.items() if isinstance(one, MachineFile)}


def write(folder: Path, snapshot: MachineFile, key: Key) -> bool:
    """Say whether the file changed."""
    encode = msgspec.json.Encoder(order="deterministic").encode
    header, lines = (
        encode(_Header(FORMAT, snapshot.machine, key.id)),
        [encode(_Forgotten(snapshot.tombstones))],
    )
    for record in snapshot.records:
        fields = {
            name: value for name in _FIELDS if (value := getattr(record.lesson, name)) != getattr(BLANK, name)
        }
        lines.append(encode(_Line(fields, record.project, record.quotes, record.history, record.wordings)))
    # Git cannot compress what is encrypted, and stores each version whole.
    sealed = key.encrypt(zlib.compress(b"\n".join(lines)), header)
    return files.replace(file_of(folder, snapshot.machine), b"\n".join([header, encode(sealed), b""]))


def read(path: Path, key: Key | None) -> MachineFile | Skipped:
    newer = Skipped(str(path), "a newer observer wrote it. Upgrade observer on this machine.", is_newer=True)
    if path.suffix == ".icloud":
        return Skipped(str(path), "iCloud has not downloaded it. Choose Keep Downloaded for the folder.")
    try:
        lines = _lines(path)
        header = msgspec.json.decode(lines[0], type=_Header)
        if header.observer_sync > FORMAT:
            return newer
        if path != file_of(path.parent, header.machine):
            original = file_of(path.parent, header.machine).name
            return Skipped(str(path), f"it is a copy of {original}. Delete it, or rename it if that is gone.")
        if header.key and header.key != (key and key.id):
            reason = "it has another key. Copy sync.key from one of the two machines over the other's."
            return Skipped(str(path), reason, has_other_key=True)
        forgotten, *lessons = _body(lines, key)
        parsed = list(map(msgspec.json.Decoder(_Line).decode, lessons))
        # To drop a field that we do not know would take it from the other machines too.
        if {name for line in parsed for name in line.lesson}.difference(_FIELDS):
            return newer
        tombstones = msgspec.json.decode(forgotten, type=_Forgotten).forgotten
        checksum = _checksum(lines[:-1]) if header.observer_sync == _PLAIN_FORMAT else ""
        return MachineFile(header.machine, tombstones, list(map(_record, parsed)), checksum)
    except OSError as error:
        return Skipped(str(path), explain(error))
    except _UNREADABLE:
        return Skipped(
            str(path), "it is half copied or damaged. If that lasts, run `observer sync` on its machine."
        )


def holding(folder: Path, texts: list[str], key: Key | None) -> list[Path]:
    """The files in which any of these texts still stands."""
    encoded = [msgspec.json.encode(text) for text in texts]
    contents = ((path, contents_of(path, key)) for path in listing(folder) if encoded and path.is_file())
    return [path for path, content in contents if any(text in content for text in encoded)]


def contents_of(path: Path, key: Key | None) -> bytes:
    """All that someone with the key can read in a file."""
    try:
        return b"\n".join(_body(_lines(path), key))
    except _UNREADABLE:
        return path.read_bytes()


def _headers(folder: Path) -> Iterator[tuple[Path, _Header]]:
    for path in listing(folder):
        with contextlib.suppress(OSError, *_UNREADABLE), path.open(encoding="utf-8-sig") as file:
            yield path, msgspec.json.decode(file.readline(), type=_Header)


def _lines(path: Path) -> list[bytes]:
    # Not splitlines, which also breaks at characters that JSON leaves raw.
    return [line.encode() for line in files.read_text(path).split("\n") if line]


def _body(lines: list[bytes], key: Key | None) -> list[bytes]:
    """What was forgotten, then the lessons. Raise ValueError unless the file is whole."""
    if msgspec.json.decode(lines[0], type=_Header).observer_sync == _PLAIN_FORMAT:
        if msgspec.json.decode(lines[-1]) != {"sha256": _checksum(lines[:-1])}:
            raise ValueError
        return lines[1:-1]
    if key is None:
        raise ValueError
    header, sealed = lines
    return zlib.decompress(key.decrypt(msgspec.json.decode(sealed, type=bytes), header)).split(b"\n")


def _checksum(lines: list[bytes]) -> str:
    return hashlib.sha256(b"\n".join(lines)).hexdigest()


def _record(line: _Line) -> Record:
    lesson = msgspec.convert({"project_id": None, "kind": BLANK.kind, "created_at": 0, **line.lesson}, Lesson)
    record = Record(lesson, line.project, line.wordings, line.quotes, line.history)
    if not all(map(_ID.fullmatch, record.ids)):
        raise ValueError
    return record
