"""Whether a daemon runs. The lock is the truth; the number in the file only names its holder."""

import fcntl

from observer.config.settings import Home


def running_pid(home: Home) -> int | None:
    """0 for a daemon that has not written its id yet."""
    # Not portalocker, which takes longer to import than `status` takes to run. It is the same flock.
    try:
        with home.daemon_lock.open() as file:
            try:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
            except BlockingIOError:
                return int(file.read().strip() or 0)
    except FileNotFoundError:
        pass
    return None
