"""Runs a command or a daemon job, and writes its longest holds of the write lock to a file.

python lock_holds.py FILE ARGUMENT...
"""

import atexit
import json
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from observer import cli
from observer.store.database import Database

holds = {"writing": 0.0, "VACUUM": 0.0}


def run_job(name: str) -> None:
    """Its imports are here, so that they add nothing to the time of a command."""
    from observer.config import settings
    from observer.config.settings import Home
    from observer.daemon import hearing, jobs
    from observer.store.store import Store

    with Store(Home()) as store:
        curate = partial(hearing.curate_and_note, stop=threading.Event())
        job = {"upkeep": jobs.upkeep, "curating": curate}[name]
        job(store, settings.load(store.home))


def note(kind: str, started: float) -> None:
    holds[kind] = max(holds[kind], time.perf_counter() - started)


def watch() -> None:
    transaction = Database.transaction

    @contextmanager
    def timed_transaction(database: Database) -> Iterator[None]:
        with transaction(database):
            started = time.perf_counter()
            yield
        note("writing", started)

    def timed(method: Callable[..., Any]) -> Callable[..., Any]:
        """Outside a transaction, a statement that writes holds the lock by itself."""

        def call(database: Database, sql: str, *values: Any) -> Any:
            started, result = time.perf_counter(), method(database, sql, *values)
            if not sql.lstrip().startswith(
                ("SELECT", "WITH", "BEGIN", "PRAGMA quick_check", "PRAGMA wal_checkpoint(PASSIVE)")
            ):
                note(sql if sql in holds else "writing", started)
            return result

        return call

    Database.transaction = timed_transaction
    Database.rows, Database.run_many = timed(Database.rows), timed(Database.run_many)


if __name__ == "__main__":
    watch()
    result = Path(sys.argv.pop(1))
    atexit.register(lambda: result.write_text(json.dumps(holds)))
    if sys.argv[1] == "job":
        run_job(sys.argv[2])
    else:
        cli.main()
