"""What the benchmarks share."""

import json
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from observer.config.settings import Home, Settings
from observer.sources.discovery import Location, Scope
from observer.sources.ingest import Ingester
from observer.store.store import Store

Row = dict[str, Any]


def rows(path: Path) -> list[Row]:
    found = []
    for number, line in enumerate(path.read_bytes().splitlines(), 1):
        try:
            found += [json.loads(line.decode("utf-8-sig"))] if line.strip() else []
        except ValueError as error:
            sys.exit(f"{path}, line {number}: {error}. Save it as UTF-8, with one JSON object a line.")
    return found


@contextmanager
def throwaway_store() -> Iterator[Store]:
    with tempfile.TemporaryDirectory() as folder, Store(Home(Path(folder))) as store:
        yield store


def read(store: Store, settings: Settings, path: Path) -> None:
    ingester = Ingester(store, settings, Scope(store, settings, named=True))
    ingester.read_all(ingester.changed(Location(path.resolve()).files([])))


def share(label: str, count: int, total: int) -> None:
    print(f"{label:<62} {count:>5} of {total:<5} {count / max(total, 1):.1%}")
