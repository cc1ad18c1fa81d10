"""The daemon's log, as rotated lines of JSON: counts, paths and causes, never transcript text.

structlog is slow to import, so code that `status` loads imports this module only when it logs.
"""

import logging
import sys
from logging.handlers import RotatingFileHandler
from pathlib import Path
from typing import Any

import structlog
from structlog.stdlib import BoundLogger, ProcessorFormatter

from observer.core.redact import redact

MAX_BYTES = 2**20
KEPT_FILES = 3

logger: BoundLogger = structlog.wrap_logger(
    logging.getLogger("observer"), [ProcessorFormatter.wrap_for_formatter], BoundLogger
)
# Until `start` is called, lines are dropped: Python's fallback would print them unredacted.
logging.getLogger("observer").addHandler(logging.NullHandler())


def start(path: Path) -> None:
    """Write our lines, and the libraries' warnings, to this file and to a terminal if there is one."""
    formatter = ProcessorFormatter(
        processors=[
            ProcessorFormatter.remove_processors_meta,
            structlog.processors.format_exc_info,  # a plain traceback, without local variables
            lambda _logger, _level, entry: _redacted(entry),
            structlog.processors.add_log_level,
            structlog.processors.TimeStamper("%Y-%m-%dT%H:%M:%S.%fZ"),
            structlog.processors.JSONRenderer(),
        ]
    )
    path.parent.mkdir(exist_ok=True)
    handlers: list[logging.Handler] = [
        RotatingFileHandler(path, maxBytes=MAX_BYTES, backupCount=KEPT_FILES, encoding="utf-8")
    ]
    if sys.stderr.isatty():
        handlers.append(logging.StreamHandler())
    for handler in handlers:
        handler.setFormatter(formatter)
        logging.getLogger().addHandler(handler)
    logging.getLogger("observer").setLevel(logging.INFO)
    logging.getLogger("apscheduler").setLevel(logging.ERROR)  # it warns when a run outlasts its interval
    logging.raiseExceptions = False  # a full disk shows in status, not as a traceback for each line


def _redacted(value: Any) -> Any:
    if isinstance(value, dict):
        return {redact(str(key)): _redacted(item) for key, item in value.items()}
    if isinstance(value, list | tuple | set):
        return [_redacted(item) for item in value]
    return value if isinstance(value, int | float | None) else redact(str(value))
