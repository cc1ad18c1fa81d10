"""Runs a command or a daemon job, and writes its longest hold of the write lock to a file.

python lock_holds.py FILE ARGUMENT...
"""

import atexit
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from observer import cli
from observer.config import settings
from observer.config.paths import Home
from observer.daemon import hearing, upkeep
from observer.store.database import Database
from observer.store.store import Store

holds = [0.0]
JOBS: dict[str, Callable[[Store], object]] = {
    "upkeep": lambda store: upkeep.run(store, settings.load(store.home)),
    "curating": lambda store: hearing.run(store, settings.load(store.home), threading.Event()),
}


def watch() -> None:
    transaction = Database.transaction

    @contextmanager
    def timed_transaction(database: Database) -> Iterator[None]:
        with transaction(database):
            started = time.perf_counter()
            yield
        holds.append(time.perf_counter() - started)

    def timed(method: Callable[..., Any]) -> Callable[..., Any]:
        """Outside a transaction, a statement that writes holds the lock by itself."""

        def call(database: Database, sql: str, *values: Any) -> Any:
            started, result = time.perf_counter(), method(database, sql, *values)
            if not sql.lstrip().startswith(("SELECT", "WITH", "BEGIN", "PRAGMA quick_check")):
                holds.append(time.perf_counter() - started)
            return result

        return call

    Database.transaction = timed_transaction
    Database.rows, Database.run_many = timed(Database.rows), timed(Database.run_many)


if __name__ == "__main__":
    watch()
    result = Path(sys.argv.pop(1))
    atexit.register(lambda: result.write_text(str(max(holds))))
    if sys.argv[1] == "job":
        with Store(Home()) as opened:
            JOBS[sys.argv[2]](opened)
    else:
        cli.main()
