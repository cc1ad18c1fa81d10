"""The daemon's log, as rotated lines of JSON: counts, paths and causes, never transcript text."""

import json
import logging
import sys
import traceback
from datetime import UTC, datetime
from logging.handlers import RotatingFileHandler

from observer.config.settings import Home
from observer.core.redact import redact

MAX_BYTES = 2**20
KEPT_FILES = 3


class Log:
    def __init__(self, home: Home) -> None:
        home.log.parent.mkdir(exist_ok=True)
        self._logger = logging.getLogger("observer")
        self._logger.setLevel(logging.INFO)
        self._logger.addHandler(
            RotatingFileHandler(home.log, maxBytes=MAX_BYTES, backupCount=KEPT_FILES, encoding="utf-8")
        )
        if sys.stderr.isatty():
            self._logger.addHandler(logging.StreamHandler())
        logging.raiseExceptions = False  # a full disk shows in status, not as a traceback for each line
        logging.getLogger("apscheduler").setLevel(logging.ERROR)  # it warns when a run outlasts its interval

    def info(self, event: str, **facts: object) -> None:
        self._write("info", event, facts)

    def warning(self, event: str, **facts: object) -> None:
        self._write("warning", event, facts)

    def error(self, event: str, *, exc_info: bool = False, **facts: object) -> None:
        self._write("error", event, facts | ({"exception": traceback.format_exc()} if exc_info else {}))

    def _write(self, level: str, event: str, facts: dict[str, object]) -> None:
        entry = {key: redact(value) if isinstance(value, str) else value for key, value in facts.items()}
        timestamp = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
        self._logger.info(json.dumps(entry | {"event": event, "level": level, "timestamp": timestamp}))
