"""An error in one message or session costs only that one, and shows in `status` for a week."""

import logging
import time
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import msgspec
from msgspec import Struct

from observer.config.settings import Settings
from observer.core.errors import ObserverError
from observer.core.model import Findings
from observer.core.text import counted
from observer.core.times import DAY
from observer.store.store import Store

SHOWN_SECS = 7 * DAY
_KEY = "offline_faults"
log = logging.getLogger(__name__)


class Skipped(Struct):
    count: int
    at: float
    session: str  # of the latest
    error: str  # its type and place; its message might quote the transcript


class Faults:
    def __init__(self, store: Store) -> None:
        self._store = store
        self.count = 0

    @contextmanager
    def skipping(self, session: str) -> Iterator[None]:
        """Record an error and go on. Use it outside a transaction, so that a failed one is rolled back."""
        try:
            yield
        except Exception as error:
            if isinstance(error, OSError) or (isinstance(error, ObserverError) and error.__cause__):
                raise  # a full disk or a busy database is no fault of the message, which must go on waiting
            frame = traceback.extract_tb(error.__traceback__)[-1]
            cause = f"{type(error).__name__} in {Path(frame.filename).name}:{frame.lineno}"
            log.warning("The offline curator skipped a part of the session %s: %s", session, cause)
            earlier = _recent(self._store)
            self._store.meta.set(
                _KEY, Skipped(1 + (earlier.count if earlier else 0), time.time(), session, cause)
            )
            self.count += 1


def findings(store: Store, settings: Settings) -> Findings:
    if not (skipped := _recent(store)):
        return Findings()
    return Findings(
        notices=[
            f"The offline curator met {counted(skipped.count, 'error')} and skipped what caused each, "
            f"last in the session {skipped.session} ({skipped.error}). Please report it. "
            "`observer add` adds a lesson that was missed."
        ]
    )


def _recent(store: Store) -> Skipped | None:
    skipped = msgspec.convert(store.meta.get(_KEY), Skipped | None)
    return skipped if skipped and time.time() - skipped.at < SHOWN_SECS else None
