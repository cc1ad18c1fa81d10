"""Watches the agents' transcripts for changes."""

import contextlib
import heapq
import os
import stat
import threading
import time
from collections.abc import Iterable, Iterator
from pathlib import Path

from watchdog import events
from watchdog.observers import Observer

from observer.core.times import HOUR
from observer.sources.discovery import Location
from observer.store.positions import Stamp

_SWEEP_SECS = 60
_UNWATCHED_SWEEP_SECS = 10
_MAX_POLLED_FILES = 40
# Without a filter, our own reading raises events.
_WATCHED_EVENTS: list[type[events.FileSystemEvent]] = [
    events.FileCreatedEvent,
    events.FileModifiedEvent,
    events.FileMovedEvent,
    events.DirCreatedEvent,
    events.DirMovedEvent,
    events.DirDeletedEvent,
    events.EventsLostEvent,
]


class Watcher(events.FileSystemEventHandler):
    """Finds changed transcripts: by file events, by polling the latest ones, and by a sweep of all.

    Events alone are not enough. They can be lost, and macOS sends none for an append to an open file.
    """

    def __init__(self, sources: list[Location], wake: threading.Event) -> None:
        self.sources, self._wake = sources, wake
        self.problem = ""
        self._observer = Observer()
        self._folders: dict[Path, int] = {}  # those that are watched, with their inodes
        self._reported: set[str] = set()
        self._polled: dict[str, Stamp] = {}
        self._next_sweep = 0.0

    def on_any_event(self, event: events.FileSystemEvent) -> None:
        if isinstance(event, events.EventsLostEvent | events.DirMovedEvent):
            self.sweep_soon()
        elif isinstance(event, events.DirDeletedEvent):
            self._folders.pop(Path(os.fsdecode(event.src_path)), None)  # a new folder may get the same inode
        elif not event.is_directory:
            self._reported.add(os.fsdecode(event.dest_path or event.src_path))
        self._wake.set()

    def sweep_soon(self) -> None:
        self._next_sweep = 0

    def is_sweep_due(self) -> bool:
        """Also renews the watches: one ends with its folder, and cannot be set before that exists."""
        folders = {}
        for source in self.sources:
            with contextlib.suppress(OSError):
                if stat.S_ISDIR((status := source.root.stat()).st_mode):
                    folders[source.root] = status.st_ino
        if folders != self._folders:
            self._watch(folders)
            self.sweep_soon()
        return time.monotonic() >= self._next_sweep

    def sweep(self, unreadable: list[OSError]) -> list[str]:
        """Return all transcripts, and start to poll the latest: an agent may have them open already."""
        self._next_sweep = time.monotonic() + (_UNWATCHED_SWEEP_SECS if self.problem else _SWEEP_SECS)
        paths = [path for source in self.sources for path in source.files(unreadable)]
        self._polled |= heapq.nlargest(_MAX_POLLED_FILES, _stamps(paths), key=lambda item: item[1].mtime_ns)
        return paths

    def changed_files(self) -> list[str]:
        while self._reported:
            path = self._reported.pop()
            if any(source.holds(path) for source in self.sources):
                self._polled[path] = Stamp()  # which differs from any file's
        single_files = [str(source.root) for source in self.sources if source.root not in self._folders]
        earlier, self._polled = self._polled, dict(_stamps({*self._polled, *single_files}))
        changed = [path for path, stamp in self._polled.items() if stamp != earlier.get(path)]
        # Keep polling the latest of those that changed within an hour.
        latest = sorted(self._polled.items(), key=lambda item: -item[1].mtime_ns)
        for rank, (path, stamp) in enumerate(latest):
            is_old = rank >= _MAX_POLLED_FILES or stamp.mtime_ns / 1e9 < time.time() - HOUR
            if is_old and path not in single_files:
                del self._polled[path]
        return changed

    def close(self) -> None:
        self._observer.stop()

    def _watch(self, folders: dict[Path, int]) -> None:
        self.close()
        self._observer, self._folders, self.problem = Observer(), folders, ""
        for folder in folders:
            self._observer.schedule(self, str(folder), recursive=True, event_filter=_WATCHED_EVENTS)
        try:
            self._observer.start()
        except OSError as error:
            self.close()
            self.problem = (
                f"Cannot watch files ({error.strerror}), so they are polled every {_UNWATCHED_SWEEP_SECS} s. "
                "On Linux, raise fs.inotify.max_user_watches and max_user_instances."
            )


def _stamps(paths: Iterable[str]) -> Iterator[tuple[str, Stamp]]:
    return ((path, stamp) for path in paths if (stamp := file_stamp(path)))


def file_stamp(path: str) -> Stamp | None:
    """Return a regular file's stamp. An SQLite database that is in use changes only in its log."""
    for name in (f"{path}-wal", path) if path.endswith(".db") else (path,):
        with contextlib.suppress(OSError):
            status = os.stat(name)
            return Stamp.of(status) if stat.S_ISREG(status.st_mode) else None
    return None
