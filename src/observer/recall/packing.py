"""The layout of the snapshot: a head, then parts that are decoded one by one.

Lessons are numbered by rank. These parts have one item a lesson, in that order:

    offsets       where its words are
    ids, keys     its id, and a digest of its words by which a session remembers it
    claims        its claim to a place at the start
    sizes         the bytes that it takes without its reason
    term_counts   how many search words it has

and these look lessons up:

    pool:PROJECT     the project's and the global lessons. One that was promoted stands once.
    terms            search word: numbers
    sentences        first sentence: number and further sentences, for finding it in an instruction file
    paths:PROJECT    a piece that any matching path contains, glob, number
    commands:PROJECT a piece that any matching command contains, words, number
    fixes:PROJECT    program, error terms, number
    guards:PROJECT   id, guard, number
"""

import marshal
import zlib

from observer.recall import briefing_text
from observer.recall.snapshot import END, GLOBAL, SKILL

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from typing import Any

_VERSION = 2  # of marshal: the same bytes for the same content, in every Python


class Entry:
    """An active lesson, ready to be packed."""

    id: str
    project: str
    kind: str
    claim: str
    body: str
    brief: str
    created_at: float
    terms: "Sequence[str]"
    wordings: "Sequence[Sequence[str]]"  # the sentences of each way in which a file may word it
    paths: "Sequence[tuple[str, str]]" = ()
    commands: "Sequence[tuple[str, list[str]]]" = ()
    failure = ("", "")  # a fix's program and error terms
    files: dict[str, str] | None = None
    guard: object = None


def pack(head: "dict[str, Any]", project_keys: dict[str, str], ranked: list[Entry]) -> bytes:
    data, offsets = bytearray(), []
    for one in ranked:
        offsets.append(len(data))
        data += marshal.dumps((one.id, one.kind, one.body, one.brief, one.created_at, one.files), _VERSION)
    keys = [_key(one) for one in ranked]
    parts = {
        "project_keys": project_keys,
        "offsets": offsets,
        "ids": " ".join(one.id for one in ranked),
        "keys": " ".join(keys),
        "claims": "".join(one.claim for one in ranked),
        "sizes": [briefing_text.size(one.brief) for one in ranked],
        "term_counts": [len(one.terms) for one in ranked],
        **_pools(ranked, keys),
        **_look_ups(ranked),
    }
    starts = {}
    for name, part in parts.items():
        starts[name] = len(data)
        data += marshal.dumps(part, _VERSION)
    data += END
    return marshal.dumps({**head, "parts": starts, "size": len(data)}, _VERSION) + data


def _key(entry: Entry) -> str:
    words = entry.brief.encode(errors="replace")
    return f"{zlib.crc32(words):x}{zlib.adler32(words) >> 16:x}"


def _pools(ranked: list[Entry], keys: list[str]) -> dict[str, list[int]]:
    own: dict[str, list[int]] = {GLOBAL: []}
    for number, one in enumerate(ranked):
        own.setdefault(one.project, []).append(number)
    return {
        f"pool:{project}": sorted({keys[n]: n for n in sorted(numbers + own[GLOBAL], reverse=True)}.values())
        for project, numbers in own.items()
    }


def _look_ups(ranked: list[Entry]) -> "dict[str, Any]":
    terms: dict[str, list[int]] = {}
    sentences: dict[str, list[tuple[int, Sequence[str]]]] = {}
    tables: dict[str, list[tuple[object, object, int]]] = {}
    for number, one in enumerate(ranked):
        for term in one.terms if one.claim != SKILL else ():
            terms.setdefault(term, []).append(number)
        for wording in filter(None, one.wordings):
            sentences.setdefault(wording[0], []).append((number, wording[1:]))
        for piece, glob in one.paths:
            tables.setdefault(f"paths:{one.project}", []).append((piece, glob, number))
        for piece, words in one.commands:
            tables.setdefault(f"commands:{one.project}", []).append((piece, words, number))
        if one.failure[1]:
            tables.setdefault(f"fixes:{one.project}", []).append((*one.failure, number))
        if one.guard:
            tables.setdefault(f"guards:{one.project}", []).append((one.id, one.guard, number))
    return {"terms": terms, "sentences": sentences, **tables}
