"""The layout of the snapshot: the head's size, the head, then parts that are read one by one.

Lessons are numbered by rank. These parts have one item a lesson, in that order:

    offsets       where its words start; one more says where the last one's end
    ids, keys     its id, and a checksum of its words by which a session remembers it
    claims        its claim to a place at the start
    sizes         the bytes that it takes without its reason
    term_counts   how many search words it has

and these look lessons up. A needle is text that every match contains.

    pool:PROJECT     the project's and the global lessons. One that was promoted stands once.
    terms            search word: its weight and the numbers, still encoded
    written:AGENT:PROJECT
                     number: the name of the instruction file in which the lesson also stands
    paths:PROJECT    needle, glob, number
    commands:PROJECT needle, words, number
    fixes:PROJECT    program, error terms, number
    guards:PROJECT   id, rules, number
"""

import marshal
import zlib

from observer.recall import selection
from observer.recall.snapshot import GLOBAL, HEAD_SIZE_BYTES, SKILL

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
    paths: "Sequence[tuple[str, str]]" = ()
    commands: "Sequence[tuple[str, list[str]]]" = ()
    failure = ("", "")  # a fix's program and error terms
    files: dict[str, str] | None = None
    guard: object = None


def pack(head: "dict[str, Any]", ranked: list[Entry], more_parts: "dict[str, Any]") -> bytes:
    data, offsets = bytearray(), []
    for one in ranked:
        offsets.append(len(data))
        data += marshal.dumps((one.id, one.kind, one.body, one.brief, one.created_at, one.files), _VERSION)
    keys = [_key(one) for one in ranked]
    parts = {
        **more_parts,
        "offsets": [*offsets, len(data)],
        "ids": " ".join(one.id for one in ranked),
        "keys": " ".join(keys),
        "claims": "".join(one.claim for one in ranked),
        "sizes": [selection.size(one.brief) for one in ranked],
        "term_counts": [len(one.terms) for one in ranked],
        **_pools(ranked, keys),
        **_look_ups(ranked),
    }
    spans = {}
    for name, part in parts.items():
        start = len(data)
        data += marshal.dumps(part, _VERSION)
        spans[name] = start, len(data)
    encoded_head = marshal.dumps({**head, "parts": spans, "size": len(data)}, _VERSION)
    return len(encoded_head).to_bytes(HEAD_SIZE_BYTES) + encoded_head + data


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
    tables: dict[str, list[tuple[object, object, int]]] = {}
    for number, one in enumerate(ranked):
        for term in one.terms if one.claim != SKILL else ():
            terms.setdefault(term, []).append(number)
        for needle, glob in one.paths:
            tables.setdefault(f"paths:{one.project}", []).append((needle, glob, number))
        for needle, words in one.commands:
            tables.setdefault(f"commands:{one.project}", []).append((needle, words, number))
        if one.failure[1]:
            tables.setdefault(f"fixes:{one.project}", []).append((*one.failure, number))
        if one.guard:
            tables.setdefault(f"guards:{one.project}", []).append((one.id, one.guard, number))
    return {
        "terms": {term: marshal.dumps(found, _VERSION) for term, found in selection.weighted(terms).items()},
        **tables,
    }
