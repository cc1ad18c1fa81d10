"""The daemon's log, as rotated lines of JSON: counts, paths and causes, never transcript text."""

import logging
import sys
from logging.handlers import RotatingFileHandler
from typing import Any

import structlog
from structlog.typing import EventDict

from observer.config.paths import Home
from observer.core.redact import redact

MAX_BYTES = 2**20
KEPT_FILES = 3


def _redacted(_logger: object, _method: str, entry: EventDict) -> EventDict:
    return {key: redact(value) if isinstance(value, str) else value for key, value in entry.items()}


def start(home: Home) -> Any:
    home.log.parent.mkdir(exist_ok=True)
    logger = logging.getLogger("observer")
    logger.setLevel(logging.INFO)
    logger.addHandler(
        RotatingFileHandler(home.log, maxBytes=MAX_BYTES, backupCount=KEPT_FILES, encoding="utf-8")
    )
    if sys.stderr.isatty():
        logger.addHandler(logging.StreamHandler())
    logging.raiseExceptions = False  # a full disk shows in status, not as a traceback for each line
    logging.getLogger("apscheduler").setLevel(logging.ERROR)  # it warns whenever a run outlasts its interval
    processors: list[Any] = [
        structlog.processors.add_log_level,
        structlog.processors.TimeStamper(fmt="iso"),
        structlog.processors.format_exc_info,  # the other formatters write out local variables
        _redacted,
        structlog.processors.JSONRenderer(),
    ]
    return structlog.wrap_logger(logger, processors=processors)
