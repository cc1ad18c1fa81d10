"""The time by which things grow old. A clock that is wrong for a while must cost nothing."""

import time

from observer.core.times import DAY, HOUR
from observer.store.store import Store

LONGEST_STEP_SECS = 7 * DAY
DOUBT_SECS = 3 * DAY


def believed(store: Store) -> float:
    """Now; but a leap ahead, which may as well be a holiday, counts only once it has lasted some days."""
    now = time.time()
    stored = store.meta.get("clock")
    last, leapt_at = stored or (now, 0)
    if leapt_at and now - leapt_at >= DOUBT_SECS:
        last, leapt_at = leapt_at, 0
    if now - last <= LONGEST_STEP_SECS:
        last, leapt_at = now, 0
    elif not 0 < leapt_at <= now:
        leapt_at = now
    # An idle daemon writes once an hour.
    if not stored or leapt_at != stored[1] or not 0 <= last - stored[0] < HOUR:
        store.meta.set("clock", [last, leapt_at])
    return float(last)
