"""Times are stored as seconds since the epoch, and written in JSON as ISO 8601 in UTC."""

import time
from datetime import UTC, datetime

HOUR = 3600
DAY = 24 * HOUR
WEEK = 7 * DAY


def parse(stamp: str) -> float:
    moment = datetime.fromisoformat(stamp)
    return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()


def iso(at: float) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(at))


def iso_or_none(at: float | None) -> str | None:
    return iso(at) if at else None


def local_time(moment: str | float) -> str:
    """Format a time for people, in this machine's time zone."""
    at = parse(moment) if isinstance(moment, str) else moment
    return time.strftime("%Y-%m-%d %H:%M", time.localtime(at))


def local_date(moment: str | float) -> str:
    return local_time(moment).partition(" ")[0]


def start_of_day(at: float) -> float:
    return datetime.fromtimestamp(at).replace(hour=0, minute=0, second=0, microsecond=0).timestamp()


def ago(stamp: str | float | None) -> str:
    if not stamp:
        return "never"
    seconds = time.time() - (parse(stamp) if isinstance(stamp, str) else stamp)
    if seconds > 30 * DAY or seconds < -60:
        return local_date(stamp)
    for unit, name in ((DAY, "d"), (HOUR, "h"), (60, "min")):
        if seconds >= unit:
            return f"{int(seconds // unit)} {name} ago"
    return "just now"
