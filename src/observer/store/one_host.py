"""Keeps a second computer out of a database on a network drive: SQLite's log is safe on one host only."""

import os
from pathlib import Path

from observer.config.settings import Home
from observer.core import files
from observer.core.errors import ObserverError

MOUNTS = Path("/proc/self/mounts")  # Linux only
_NETWORK = ("nfs", "cifs", "smb", "afs", "ceph", "lustre", "gpfs", "beegfs", "fuse.sshfs", "fuse.glusterfs")


def claim(home: Home) -> None:
    if not _is_on_network(home.root):
        return
    record, host = home.root / ".host", os.uname().nodename
    # The log exists only while a process has the database open, or after a crash.
    is_open = Path(f"{home.database}-wal").exists()
    if is_open and record.exists() and (other := files.read_text(record)) != host:
        raise ObserverError(
            f"{home.root} is on a network drive and in use on {other}; a second computer would damage it. "
            f"Run `observer stop` there (if it is down, delete {record}). To work on both, set OBSERVER_HOME "
            "to a local folder on each, and use `observer sync`."
        )
    files.replace(record, host)


def _is_on_network(folder: Path) -> bool:
    lines = MOUNTS.read_text(errors="replace").splitlines() if MOUNTS.exists() else []
    kinds = {point.replace("\\040", " "): kind for _, point, kind, *_ in map(str.split, lines)}
    real = folder.resolve()
    return next((kinds[str(one)] for one in (real, *real.parents) if str(one) in kinds), "").startswith(
        _NETWORK
    )
