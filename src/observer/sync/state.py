"""The stored result of the last sync, and what `status` says of it. It imports little, for `status`."""

from collections.abc import Iterator
from pathlib import Path

import msgspec
from msgspec import Struct

from observer.config.settings import Settings
from observer.core.model import Finding, Notice, Problem
from observer.core.text import counted
from observer.core.times import iso_or_none
from observer.store.store import Store


class Skipped(Struct):
    path: str
    reason: str  # with the remedy
    is_newer: bool = False
    has_other_key: bool = False

    def __str__(self) -> str:
        return f"Sync skipped {self.path}: {self.reason}"


class Waiting(Struct):
    """The lessons of a project that is not on this machine."""

    project: str
    lessons: int
    names: list[str]

    def __str__(self) -> str:
        return (
            f"Waiting: {counted(self.lessons, 'lesson')} of {self.project}, which was not found here. "
            "Run `observer sync` in its folder."
        )


class Summary(Struct):
    """The state of this machine and its folder after a sync."""

    folder: str = ""
    machine: str = ""
    machines: list[str] = []  # the others
    lessons: int = 0  # on this machine
    waiting: list[Waiting] = []
    skipped: list[Skipped] = []
    plain: list[str] = []  # other machines' files of format 1 that were taken in

    @property
    def plain_warnings(self) -> list[str]:
        return [
            f"{path} is plain text. Upgrade its machine and run `observer sync` there. "
            "If that machine is gone and no lessons wait, delete the file."
            for path in self.plain
        ]


class Synced(Summary):
    """What a sync reports, with the ids of the lessons that it touched."""

    arrived: list[str] = []
    changed: list[str] = []
    forgotten: list[str] = []
    written: bool = False  # whether this machine's file changed


class LastSync(Summary):
    """What is stored of the last sync. `folder` records the user's consent."""

    home_inode: int = 0  # a home that is copied to another machine must not write the same file
    is_encrypted: bool = False  # if not, the user agreed to format 1, and has not seen the key
    confirmed: list[str] = []  # the checksums of the plain files that the user let in
    earlier_folders: list[str] = []  # they may still hold what is forgotten
    at: float = 0
    error: str = ""
    fingerprint: int = 0  # of the lessons and the folder, as that sync left them


class SyncStatus(Struct):
    folder: str
    last_sync: str | None
    last_error: str | None
    machines: list[str]
    waiting: int


def load(store: Store) -> LastSync:
    return msgspec.convert(store.meta.get("sync", {}), LastSync)


def save(store: Store, last: LastSync) -> None:
    if last != load(store):
        store.meta.set("sync", last)


def chosen_folder(settings: Settings) -> Path | None:
    return Path(settings.sync.folder).expanduser().resolve() if settings.sync.folder else None


def agreed_folder(store: Store, settings: Settings) -> Path | None:
    """Return the folder that the user agreed to. The setting is not enough: dotfiles may have brought it."""
    folder = chosen_folder(settings)
    return folder if folder and is_agreed(store, folder) else None


def is_agreed(store: Store, folder: Path) -> bool:
    last = load(store)
    return last.is_encrypted and last.folder == str(folder)


def status(store: Store, settings: Settings) -> SyncStatus | None:
    if not (folder := chosen_folder(settings)):
        return None
    last = load(store) if agreed_folder(store, settings) else LastSync()
    waiting = sum(project.lessons for project in last.waiting)
    return SyncStatus(str(folder), iso_or_none(last.at), last.error or None, last.machines, waiting)


def findings(store: Store, settings: Settings) -> Iterator[Finding]:
    folder, last = chosen_folder(settings), load(store)
    if not folder:
        return
    if str(folder) != last.folder:
        yield Notice(f"Nothing is synced with {folder} until you run `observer sync` once and agree.")
    elif not last.is_encrypted:
        yield Problem(
            f"Sync has stopped, because your file in {folder} is plain text. "
            "Run `observer sync` once: it encrypts the file and shows you the key."
        )
    else:
        if last.error:
            yield Problem(f"Sync is failing. {last.error}")
        for skipped in last.skipped:
            yield Problem(str(skipped)) if skipped.is_newer or skipped.has_other_key else Notice(str(skipped))
        yield from map(Notice, last.plain_warnings)
