"""Which files may have changed. File events are only hints, so sizes are polled too."""

import contextlib
import os
import stat
import threading
import time
from pathlib import Path

from watchdog import events
from watchdog.observers import Observer
from watchdog.observers.api import BaseObserver

from observer.sources.discovery import Location
from observer.store.positions import Stamp

SWEEP_SECS = 60
UNWATCHED_SWEEP_SECS = 10
# Files that changed this recently are polled at every tick: macOS reports no append to a file held open.
RECENT_SECS = 3600
MAX_RECENT = 40
# Without a filter, our own reading raises events.
_KINDS: list[type[events.FileSystemEvent]] = [
    events.FileCreatedEvent,
    events.FileModifiedEvent,
    events.FileMovedEvent,
    events.DirCreatedEvent,
    events.DirMovedEvent,
    events.DirDeletedEvent,
    events.EventsLostEvent,
]


class Watcher(events.FileSystemEventHandler):
    def __init__(self, sources: list[Location], wake: threading.Event) -> None:
        self.sources, self._wake = sources, wake
        self.problem = ""
        self._observer: BaseObserver | None = None
        self._roots: dict[Path, int] = {}
        self._hinted: set[str] = set()
        self._recent: dict[str, Stamp | None] = {}
        self._next_sweep = 0.0

    def on_any_event(self, event: events.FileSystemEvent) -> None:
        if isinstance(event, events.EventsLostEvent | events.DirMovedEvent):
            self.sweep_soon()
        elif isinstance(event, events.DirDeletedEvent):
            self._roots.pop(Path(os.fsdecode(event.src_path)), None)  # a new folder may get the same inode
        elif not event.is_directory:
            self._hinted.add(os.fsdecode(event.dest_path or event.src_path))
        self._wake.set()

    def sweep_soon(self) -> None:
        self._next_sweep = 0

    def is_sweep_due(self) -> bool:
        """Also renews the watches: one dies with its folder, and cannot be set before it exists."""
        roots = {}
        for source in self.sources:
            with contextlib.suppress(OSError):
                if stat.S_ISDIR((status := source.root.stat()).st_mode):
                    roots[source.root] = status.st_ino
        if roots != self._roots:
            self._watch(roots)
            self.sweep_soon()
        return time.monotonic() >= self._next_sweep

    def sweep(self, unreadable: list[OSError]) -> list[str]:
        self._next_sweep = time.monotonic() + (UNWATCHED_SWEEP_SECS if self.problem else SWEEP_SECS)
        return [path for source in self.sources for path in source.files(unreadable)]

    def poll_closely(self, stamps: dict[str, Stamp]) -> None:
        since = (time.time() - RECENT_SECS) * 1e9
        recent = [path for path in stamps if stamps[path].mtime_ns > since and self._holds(path)]
        recent.sort(key=lambda path: -stamps[path].mtime_ns)
        self._recent = {path: stamps[path] for path in recent[:MAX_RECENT]}

    def hints(self) -> list[str]:
        found = []
        while self._hinted:
            if self._holds(path := self._hinted.pop()) and os.path.isfile(path):  # opening a pipe would block
                found.append(path)
        single_files = [str(source.root) for source in self.sources if source.root not in self._roots]
        for path in {*found, *self._recent, *single_files}:
            try:
                log = f"{path}-wal"  # a database in use changes only there
                now = Stamp.of(os.stat(log if os.path.exists(log) else path))
            except OSError:
                now = None
            if now and now != self._recent.get(path) and os.path.isfile(path):
                found.append(path)
            self._recent[path] = now
        return list(dict.fromkeys(found))

    def close(self) -> None:
        if self._observer:
            self._observer.stop()
            self._observer = None

    def _holds(self, path: str) -> bool:
        return any(source.holds(path) for source in self.sources)

    def _watch(self, roots: dict[Path, int]) -> None:
        self.close()
        self._roots, self.problem = roots, ""
        self._observer = Observer()
        for root in roots:
            self._observer.schedule(self, str(root), recursive=True, event_filter=_KINDS)
        try:
            self._observer.start()
        except OSError as error:
            self.close()
            self.problem = (
                f"Files are polled every {UNWATCHED_SWEEP_SECS} s, "
                f"because they cannot be watched ({error.strerror}). "
                "On Linux, raise fs.inotify.max_user_watches and max_user_instances."
            )
