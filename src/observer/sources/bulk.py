"""Reads many files at once. A long scan shares them with a second process, for a second core."""

import contextlib
import multiprocessing
import os
import signal
from collections.abc import Callable
from multiprocessing.connection import Connection

from observer.config.paths import Home
from observer.config.settings import Settings
from observer.sources.ingest import Ingester, Tally
from observer.sources.scope import Scope
from observer.store.store import Store

# Below this, starting a process costs more than it saves.
SHARE_FROM_BYTES = 48 * 2**20


def read_all(ingester: Ingester, sizes: dict[str, int], on_read: Callable[[int], None]) -> None:
    if sum(sizes.values()) < SHARE_FROM_BYTES or (os.cpu_count() or 1) < 2 or ingester.store.is_scratch:
        for path, size in sizes.items():
            ingester.read(path)
            on_read(size)
    else:
        _share(ingester, sizes, on_read)
    ingester.finish()


def _share(ingester: Ingester, sizes: dict[str, int], on_read: Callable[[int], None]) -> None:
    """This process and its helper take the files from opposite ends of the list."""
    paths = list(sizes)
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
    given: list[str] = []

    def collect() -> None:
        ingester.tally.add(ours.recv())
        on_read(sizes[given.pop(0)])

    start = 0
    try:
        while start < len(paths):
            # If the helper fails, its files are read here, where the error can be shown.
            with contextlib.suppress(EOFError, ConnectionError):
                while ours.poll():
                    collect()
                while len(given) < 8 and start < len(paths) - 1:
                    given.append(paths.pop())
                    ours.send(given[-1])
            ingester.read(paths[start])
            on_read(sizes[paths[start]])
            start += 1
        with contextlib.suppress(EOFError, ConnectionError):
            while given:
                collect()
    finally:
        helper.kill()
        helper.join()
    for path in given:
        ingester.read(path)


def _help(pipe: Connection, home: Home, settings: Settings, named: bool, only: str | None) -> None:
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    # The pipe breaks when the scan dies, so this never outlives it by more than a few files.
    with contextlib.suppress(Exception), Store(home) as store:
        store.database.expect_many_writes()
        ingester = Ingester(store, settings, Scope(store, settings, named=named, only=only))
        while True:
            ingester.tally = Tally()
            ingester.read(pipe.recv())
            pipe.send(ingester.tally)
