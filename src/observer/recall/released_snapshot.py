"""Reads the snapshot of release 0.1.0, which the hook finds after an upgrade until a command has run."""

import marshal

from observer.recall import guards, written
from observer.recall.packing import Entry, pack
from observer.recall.snapshot import ON_DEMAND, PINNED, RECURRING, SKILL, TAUGHT

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

# Today's defaults. That release stored its own limit of five as if the user had set it.
_DEFAULTS = {"inject_activated_instincts": True, "session_bytes": 16_000, "session_limit": 10_000}


def repacked(path: str) -> bytes:
    with open(path, "rb") as file:
        content = marshal.loads(file.read())
    rows = [(key[0], row) for key, pool in content.pop("pools").items() for row in marshal.loads(pool)]
    rows.sort(key=lambda pair: (pair[1][4], pair[1][3]), reverse=True)  # pinned, confidence, newest
    # No stamp is negative, so the settings are read from config.toml.
    head = content | {
        "config_stamp": -1,
        "recall": _DEFAULTS | content["recall"],
        "default_recall": _DEFAULTS,
    }
    return pack(head, head.pop("keys"), [_entry(project, row) for project, row in rows])


def _entry(project: str, row: "tuple[Any, ...]") -> Entry:
    entry = Entry()
    entry.id, entry.kind, entry.body, (_, entry.created_at), pinned, recurs = row[:6]
    terms, program, error, entry.files, guard, in_block = row[6:]
    entry.project, entry.terms, entry.failure = project, terms.split(), (program, error)
    entry.brief = entry.body.rpartition("\nWhy: ")[0] or entry.body
    by_kind = {"fix": RECURRING if recurs else ON_DEMAND, "answer": ON_DEMAND, "workflow": SKILL}
    entry.claim = PINNED if pinned else by_kind.get(entry.kind, TAUGHT)
    entry.wordings = [written.sentences(in_block or entry.body)]
    if guard:
        words, glob, blocks = guard
        commands: tuple[guards.CommandRule, ...] = (("", words, (), []),) if words else ()
        entry.guard = guards.BLOCK if blocks else guards.WARN, commands, (("", glob),) if glob else (), None
    return entry
