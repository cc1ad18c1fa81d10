"""The process that a hook starts when it can read no snapshot."""

import sys
from pathlib import Path

from observer.config.settings import Home
from observer.lessons.render.publish import write_snapshot
from observer.recall.snapshot import ATTEMPT_FILE
from observer.store.store import Store

if __name__ == "__main__":
    with Store(home := Home(Path(sys.argv[1]))) as store:
        write_snapshot(store)
    (home.root / ATTEMPT_FILE).unlink(missing_ok=True)
