"""Our own observations.jsonl, which the hooks write."""

from pathlib import Path

from observer.config.settings import Settings
from observer.sources import discovery
from observer.sources.ingest import Ingester
from observer.sources.scope import Scope
from observer.store.store import Store

ROTATE_BYTES = 10 * 2**20


def read(store: Store, settings: Settings) -> None:
    """Read what is new, so that reports are right without the daemon. Once read, a long one is rotated."""
    ingester = Ingester(store, settings, Scope(store, settings))
    logs = [str(source.root) for source in discovery.own_logs(store.home)]
    ingester.read_all([path for path in logs if ingester.has_changed(path)])
    log = store.home.observations
    if needs_rotation(log) and not ingester.tally.unreadable:
        with store.transaction():  # so that two processes do not both rotate
            if needs_rotation(log):
                log.replace(store.home.rotated_observations)


def needs_rotation(log: Path) -> bool:
    return log.exists() and log.stat().st_size > ROTATE_BYTES
