"""The sync folder and its key. Each machine has one file there: a plain header, then encrypted lessons."""

import contextlib
import hashlib
import re
import secrets
import zlib
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any, Self

import msgspec
from msgspec import Struct

from observer.config.settings import Home
from observer.core import files
from observer.core.errors import ObserverError, explain
from observer.core.model import Lesson
from observer.lessons import changes, guard_rules
from observer.sync.records import BLANK, Record, Tombstones, infer_sources

_FORMAT = 2
_PLAIN_FORMAT = 1  # of release 0.2: not encrypted, and its last line is a checksum
_KEY_BYTES = 32
_UNREADABLE = (ValueError, LookupError, TypeError, RecursionError, zlib.error, ObserverError)
_FILE_NAME = re.compile(r"observer-.*\.jsonl.*|\.observer-.*\.icloud")
_LESSON_ID = re.compile(r"[0-9a-z]{1,32}")  # it becomes the name of a file
_SYNCED_FIELDS = [name for name in Lesson.__struct_fields__ if name not in changes.LOCAL]
_REQUIRED_FIELDS = {"project_id": None, "kind": BLANK.kind, "created_at": 0}


class MachineFile(Struct):
    """One machine's lessons and tombstones, as of its last sync."""

    machine: str
    tombstones: Tombstones
    records: list[Record]
    checksum: str = ""  # only of an unencrypted file, which anyone may have written


class Skipped(Struct):
    path: str
    reason: str  # with the remedy
    is_newer: bool = False
    has_other_key: bool = False

    def __str__(self) -> str:
        return f"Sync skipped {self.path}: {self.reason}"


class _Header(Struct):
    observer_sync: int
    machine: str = ""
    key: str = ""  # its id


class Key:
    """The secret that one person's machines share.

    AES-SIV needs no nonce, so the same lessons give the same bytes and an idle sync changes nothing.
    """

    def __init__(self, secret: bytes = b"") -> None:
        self._secret = secret or secrets.token_bytes(_KEY_BYTES)
        self.text = self._secret.hex()
        # The id distinguishes a file with a different key from a damaged one.
        self.id = hashlib.sha256(b"observer sync key " + self._secret).hexdigest()[:12]

    @classmethod
    def parse(cls, text: str) -> Self | None:
        try:
            secret = bytes.fromhex(text)
        except ValueError:
            return None
        return cls(secret) if len(secret) == _KEY_BYTES else None

    def encrypt(self, body: bytes, header: bytes) -> bytes:
        from cryptography.hazmat.primitives.ciphers.aead import AESSIV  # slow to import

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
        f"{home.sync_key} is not a sync key, which is {2 * _KEY_BYTES} characters of 0-9 and a-f. "
        "Copy it again, or delete it and let `observer sync` ask for the key."
    )


def save(home: Home, key: Key) -> None:
    files.replace(home.sync_key, key.text + "\n")


def required_key(home: Home, folder: Path) -> Key:
    """Return this machine's key. Raise if it is missing, or is not the folder's."""
    key, in_use = load(home), key_ids(folder)
    if key is None:
        raise ObserverError(
            f"The key {home.sync_key} is missing. Restore it, or run `observer sync`, which asks for it."
        )
    if in_use and key.id not in in_use:
        raise ObserverError(
            f"The files in {folder} use another key than {home.sync_key}. Copy that file from a machine "
            "that syncs there, or move it away and let `observer sync` ask for the key."
        )
    return key


def choose_key(home: Home, folder: Path, ask: Callable[[], str] | None) -> Key:
    """Return this machine's key; else the folder's, which `ask` must give; else a new one. Save nothing."""
    if home.sync_key.exists():
        return required_key(home, folder)
    if not (in_use := key_ids(folder)):
        return Key()
    remedy = (
        f"Copy {home.sync_key} from a machine that syncs there, or run this in a "
        "terminal and paste the key. If the key is lost, sync with an empty folder."
    )
    if ask is None:
        raise ObserverError(f"The files in {folder} are encrypted, and this machine has no key. {remedy}")
    key = Key.parse(ask())
    if key is None or key.id not in in_use:
        raise ObserverError(f"That key does not match these files. {remedy}")
    return key


def key_ids(folder: Path) -> set[str]:
    """Return the ids of the keys that the folder's files are encrypted with."""
    ids = set()
    for path in _listing(folder):
        with contextlib.suppress(OSError, *_UNREADABLE), path.open(encoding=files.ENCODING) as file:
            ids.add(msgspec.json.decode(file.readline(), type=_Header).key)
    return ids - {""}


def file_of(folder: Path, machine: str) -> Path:
    return folder / f"observer-{machine}.jsonl"


def stats(folder: Path) -> dict[str, tuple[int, int, int]]:
    """Return each file's size and times, by name. Raise if the folder is missing."""
    folder.stat()  # an unmounted drive must not look like an empty folder
    found = {path.name: path.stat() for path in _listing(folder) if path.exists()}
    return {name: (stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns) for name, stat in found.items()}


def read_all(
    folder: Path, key: Key, machine: str, confirmed: Collection[str]
) -> tuple[list[MachineFile], list[Skipped]]:
    """Return the usable files and the others. An unencrypted one needs a `confirmed` checksum."""
    usable, skipped = [], []
    # Our own file is read too: the database may have been restored from a backup that is older.
    for path in _listing(folder):
        file = _read(path, key)
        if isinstance(file, MachineFile) and file.checksum and file.checksum not in confirmed:
            reason = "it is not encrypted, so anyone may have written it. Run `observer sync` to review it."
            file = Skipped(str(path), reason)
        if isinstance(file, MachineFile):
            usable.append(_upgraded(file) if file.checksum else file)
        elif path != file_of(folder, machine):
            skipped.append(file)
        elif file.is_newer:
            raise ObserverError(f"Cannot sync with {path}: {file.reason}")
    return usable, skipped


def _upgraded(plain: MachineFile) -> MachineFile:
    """Infer what release 0.2 did not store: a lesson's sources, and its guard's exceptions."""
    infer_sources(plain.records)
    for record in plain.records:
        for name in ("guard", "suggested_guard"):
            if guard := getattr(record.lesson, name):
                with contextlib.suppress(re.error):
                    setattr(record.lesson, name, guard_rules.with_exceptions(guard, record.lesson))
    return plain


def plain_checksums(folder: Path) -> dict[Path, str]:
    """Return the checksum of each undamaged file that is not encrypted."""
    found = {path: _read(path, None) for path in _listing(folder)}
    return {path: file.checksum for path, file in found.items() if isinstance(file, MachineFile)}


def write(folder: Path, file: MachineFile, key: Key) -> bool:
    """Encrypt and write a machine's file. Return whether it changed."""
    encode = msgspec.json.Encoder(order="deterministic").encode
    header = encode(_Header(_FORMAT, file.machine, key.id))
    lines = [encode({"forgotten": file.tombstones})]
    for record in file.records:
        values = ((name, getattr(record.lesson, name)) for name in _SYNCED_FIELDS)
        lesson = {name: value for name, value in values if value != getattr(BLANK, name)}
        lines.append(encode(msgspec.structs.asdict(record) | {"lesson": lesson}))
    # Git cannot compress what is encrypted, and stores each version whole.
    sealed = key.encrypt(zlib.compress(b"\n".join(lines)), header)
    content = b"\n".join([header, encode(sealed), b""])
    # Creating the folder would hide that a drive is not mounted.
    return files.replace(file_of(folder, file.machine), content, make_folders=False)


def files_holding(folder: Path, texts: list[str], key: Key | None) -> list[Path]:
    """Return the files that contain any of these texts."""
    encoded = [msgspec.json.encode(text) for text in texts]
    contents = ((path, contents_of(path, key)) for path in _listing(folder) if encoded and path.is_file())
    return [path for path, content in contents if any(text in content for text in encoded)]


def contents_of(path: Path, key: Key | None) -> bytes:
    """Return a file's content, decrypted if possible."""
    try:
        return b"\n".join(_body(_lines(path), key))
    except _UNREADABLE:
        return path.read_bytes()


def _listing(folder: Path) -> list[Path]:
    """Return the machines' files, with the copies and placeholders that sync services make of them."""
    found = folder.iterdir() if folder.exists() else ()  # glob would hide that the folder cannot be read
    return sorted(path for path in found if _FILE_NAME.fullmatch(path.name))


def _read(path: Path, key: Key | None) -> MachineFile | Skipped:
    newer = Skipped(str(path), "a newer observer wrote it. Upgrade observer on this machine.", is_newer=True)
    if path.suffix == ".icloud":
        return Skipped(str(path), "iCloud has not downloaded it. Choose Keep Downloaded for the folder.")
    try:
        lines = _lines(path)
        header = msgspec.json.decode(lines[0], type=_Header)
        if header.observer_sync > _FORMAT:
            return newer
        if path != file_of(path.parent, header.machine):
            original = file_of(path.parent, header.machine).name
            return Skipped(str(path), f"it is a copy of {original}. Delete it, or rename it if that is gone.")
        if header.key and header.key != (key and key.id):
            reason = "it uses another key. Copy sync.key from one of the two machines over the other's."
            return Skipped(str(path), reason, has_other_key=True)
        first, *entries = map(msgspec.json.decode, _body(lines, key))
        # Dropping an unknown field would remove it from the other machines too.
        if {name for entry in entries for name in entry["lesson"]}.difference(_SYNCED_FIELDS):
            return newer
        tombstones = msgspec.convert(first["forgotten"], Tombstones)
        checksum = _checksum(lines) if header.observer_sync == _PLAIN_FORMAT else ""
        return MachineFile(header.machine, tombstones, list(map(_record, entries)), checksum)
    except OSError as error:
        return Skipped(str(path), explain(error))
    except _UNREADABLE:
        reason = "it is incomplete or damaged. If that persists, run `observer sync` on its machine."
        return Skipped(str(path), reason)


def _lines(path: Path) -> list[bytes]:
    # Not splitlines, which also breaks at characters that JSON leaves raw.
    return [line.encode() for line in files.read_text(path).split("\n") if line]


def _body(lines: list[bytes], key: Key | None) -> list[bytes]:
    """Return the line of tombstones, then one line a lesson. Raise ValueError if the file is damaged."""
    if msgspec.json.decode(lines[0], type=_Header).observer_sync == _PLAIN_FORMAT:
        if msgspec.json.decode(lines[-1]) != {"sha256": _checksum(lines)}:
            raise ValueError
        return lines[1:-1]
    if key is None:
        raise ValueError
    header, sealed = lines
    return zlib.decompress(key.decrypt(msgspec.json.decode(sealed, type=bytes), header)).split(b"\n")


def _checksum(lines: list[bytes]) -> str:
    return hashlib.sha256(b"\n".join(lines[:-1])).hexdigest()


def _record(entry: dict[str, Any]) -> Record:
    record = msgspec.convert(entry | {"lesson": _REQUIRED_FIELDS | entry["lesson"]}, Record)
    if not all(map(_LESSON_ID.fullmatch, record.ids)):
        raise ValueError
    return record
