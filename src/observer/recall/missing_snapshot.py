"""Has the snapshot rebuilt when the hook can read none, as after an upgrade."""

import os
import sys
import time

from observer.agents import spec
from observer.recall.snapshot import UNREADABLE, Snapshot

ATTEMPT_FILE = "recall/rebuilding"  # dated when an attempt began, and removed when one has succeeded
WAIT_SECS = 1.5  # from the attempt's start, so that one which fails holds up no later call
RETRY_SECS = 60
_REBUILT = (
    "observer: the hook could not read its copy of your lessons, as after an upgrade. It is rebuilt now."
)
_MISSING = (
    "observer: no lesson or guard applies until the hook's copy of your lessons is rebuilt. "
    "If you see this again, run `observer status`."
)


def rebuild(home: str, moment: str) -> tuple[Snapshot | None, str]:
    """The new snapshot, if it is ready in time, and what to tell the user."""
    attempt = os.path.join(home, ATTEMPT_FILE)
    try:
        began = os.stat(attempt).st_mtime
    except OSError:
        began = 0
    if is_first := not 0 <= time.time() - began < RETRY_SECS:
        began = time.time() if _start(home, attempt) else 0
    while True:
        try:
            return Snapshot(home), _REBUILT * is_first
        except UNREADABLE:
            if not 0 <= time.time() - began < WAIT_SECS:
                return None, _MISSING * (bool(began and is_first) or moment in (spec.START, spec.PROMPT))
            time.sleep(0.02)


def _start(home: str, attempt: str) -> bool:
    """In a session of its own and without our pipes, so that the agent neither waits for it nor ends it."""
    if not os.path.exists(os.path.join(home, "observer.db")):
        return False
    try:
        os.makedirs(os.path.dirname(attempt), exist_ok=True)
        os.close(os.open(attempt, os.O_WRONLY | os.O_CREAT, 0o600))
        os.utime(attempt)
        quiet = [(os.POSIX_SPAWN_OPEN, descriptor, os.devnull, os.O_RDWR, 0) for descriptor in range(3)]
        command = [sys.executable, "-I", "-m", "observer.daemon.rebuild", home]
        os.posix_spawn(sys.executable, command, os.environ, file_actions=quiet, setsid=True)
    except OSError:
        return False
    return True
