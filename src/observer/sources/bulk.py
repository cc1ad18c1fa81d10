"""Reads many files at once. A long scan shares them with a second process, for a second core."""

import contextlib
import multiprocessing
import os
import signal
from collections.abc import Callable, Iterator
from multiprocessing.connection import Connection

from observer.config.settings import Home, Settings
from observer.sources.ingest import Ingester, Tally
from observer.sources.scope import Scope
from observer.store.store import Store

# Below this, starting a process costs more than it saves.
SHARE_FROM_BYTES = 48 * 2**20
GROUP_BYTES, GROUP_FILES = 6 * 2**20, 50


def read_all(ingester: Ingester, sizes: dict[str, int], on_read: Callable[[int], None]) -> None:
    if sum(sizes.values()) < SHARE_FROM_BYTES or (os.cpu_count() or 1) < 2 or ingester.store.is_scratch:
        for group in _groups(sizes):
            ingester.read_together(group)
            on_read(sum(group.values()))
    else:
        _share(ingester, sizes, on_read)
    ingester.finish()


def _groups(sizes: dict[str, int]) -> Iterator[dict[str, int]]:
    """The files that are stored together, with their sizes."""
    group: dict[str, int] = {}
    for path, size in sizes.items():
        if group and (len(group) == GROUP_FILES or sum(group.values()) + size > GROUP_BYTES):
            yield group
            group = {}
        group[path] = size
    if group:
        yield group


def _share(ingester: Ingester, sizes: dict[str, int], on_read: Callable[[int], None]) -> None:
    """This process and its helper take the files from opposite ends of the list."""
    groups = list(_groups(sizes))
    ingester.store.database.expect_many_writes()
    context = multiprocessing.get_context("spawn")  # an SQLite connection must not cross a fork
    ours, theirs = context.Pipe()
    scope = ingester.scope
    helper = context.Process(
        target=_help,
        args=(theirs, ingester.store.home, ingester.settings, scope.named, scope.only),
        daemon=True,
    )
    helper.start()
    theirs.close()
    given: list[dict[str, int]] = []

    def collect() -> None:
        ingester.tally.add(ours.recv())
        on_read(sum(given.pop(0).values()))

    start = 0
    try:
        while start < len(groups):
            # If the helper fails, its files are read here, where the error can be shown.
            with contextlib.suppress(EOFError, ConnectionError):
                while ours.poll():
                    collect()
                while len(given) < 2 and start < len(groups) - 1:
                    given.append(groups.pop())
                    ours.send(given[-1])
            ingester.read_together(groups[start])
            on_read(sum(groups[start].values()))
            start += 1
        with contextlib.suppress(EOFError, ConnectionError):
            while given:
                collect()
    finally:
        helper.kill()
        helper.join()
    for group in given:
        ingester.read_together(group)


def _help(pipe: Connection, home: Home, settings: Settings, named: bool, only: str | None) -> None:
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    # The pipe breaks when the scan dies, so this never outlives it by more than a few files.
    with contextlib.suppress(Exception), Store(home) as store:
        store.database.expect_many_writes()
        ingester = Ingester(store, settings, Scope(store, settings, named=named, only=only))
        while True:
            ingester.tally = Tally()
            ingester.read_together(pipe.recv())
            pipe.send(ingester.tally)
