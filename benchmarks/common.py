"""What the benchmarks share."""

import json
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from observer.config.paths import Home
from observer.config.settings import Settings
from observer.sources.discovery import Source
from observer.sources.ingest import Ingester
from observer.sources.scope import Scope
from observer.store.store import Store

Row = dict[str, Any]


def rows(path: Path) -> list[Row]:
    return [json.loads(line) for line in path.read_text("utf-8-sig").split("\n") if line.strip()]


@contextmanager
def throwaway_store() -> Iterator[Store]:
    with tempfile.TemporaryDirectory() as folder, Store(Home(Path(folder))) as store:
        yield store


def read(store: Store, settings: Settings, path: Path) -> None:
    ingester = Ingester(store, settings, Scope(store, settings, named=True))
    ingester.read_all(ingester.changed(Source(path.resolve()).files([])))


def share(label: str, count: int, total: int) -> None:
    print(f"{label:<62} {count:>5} of {total:<5} {count / max(total, 1):.1%}")
