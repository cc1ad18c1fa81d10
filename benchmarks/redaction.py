"""The typed messages that redaction changes, each with the place, so that false alarms can be read.

python benchmarks/redaction.py TRANSCRIPTS...
"""

import re
import sys
from pathlib import Path

from common import read, share, throwaway_store

from observer.config.settings import Settings
from observer.core.redact import MASK
from observer.core.text import one_line, visible

AROUND_A_MASK = re.compile(rf"(?s).{{0,70}}{re.escape(MASK)}.{{0,40}}")


def main(folders: list[str]) -> None:
    with throwaway_store() as store:
        for folder in folders:
            read(store, Settings(), Path(folder))
        messages = [f"{event.text}\n{event.output}" for event in store.events.of_kind("user", None)]
    changed = [message for message in messages if MASK in message]
    for place in (place for message in changed for place in AROUND_A_MASK.findall(message)):
        print(visible(one_line(place)))
    share("typed messages that redaction changes", len(changed), len(messages))


if __name__ == "__main__":
    main(sys.argv[1:] or sys.exit(__doc__))
