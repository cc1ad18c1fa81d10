"""Renders the hook's snapshot from the database."""

import marshal
import zlib
from functools import cache

import msgspec

from observer.agents import instruction_files
from observer.agents.spec import AGENTS, BLOCK_START
from observer.config import settings
from observer.core import matching, shell, words
from observer.core.model import TAUGHT_KINDS, TOLD, Kind, Lesson, Status, recalled_text
from observer.core.text import one_line
from observer.lessons import guard_rules
from observer.lessons.render import blocks, documents
from observer.recall import selection, snapshot
from observer.recall.snapshot import GLOBAL, HEAD_SIZE_BYTES, SKILL
from observer.store.lessons import Filter, recurring_fixes, sessions_by_lesson
from observer.store.store import Store

# The layout of the snapshot: the head's size, the head, then parts that are read one by one.
#
# Lessons are numbered by rank. These parts have one item a lesson, in that order:
#
#     offsets       where its words start; one more says where the last one's end
#     ids, keys     its id, and a checksum of its words by which a session remembers it
#     claims        its claim to a place at the start
#     sizes         the bytes that it takes without its reason
#     term_counts   how many search words it has
#
# and these look lessons up. A needle is text that every match contains.
#
#     pool:PROJECT     the project's and the global lessons. One that was promoted stands once.
#     terms            search word: its weight and the numbers, still encoded
#     written:AGENT:PROJECT
#                      number: the name of the instruction file in which the lesson also stands
#     paths:PROJECT    needle, glob, number
#     commands:PROJECT needle, words, number
#     fixes:PROJECT    program, error terms, number
#     guards:PROJECT   id, rules, number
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
        for needle, rule in one.commands:
            tables.setdefault(f"commands:{one.project}", []).append((needle, rule, number))
        if one.failure[1]:
            tables.setdefault(f"fixes:{one.project}", []).append((*one.failure, number))
        if one.guard:
            tables.setdefault(f"guards:{one.project}", []).append((one.id, one.guard, number))
    return {
        "terms": {term: marshal.dumps(found, _VERSION) for term, found in selection.weighted(terms).items()},
        **tables,
    }


_WITHOUT_REASON = tuple(field for field in TOLD if field.name != "why")


def render(store: Store) -> bytes:
    stamp = snapshot.config_stamp(str(store.home.root))
    taught, recurring = (
        sessions_by_lesson(store.database),
        recurring_fixes(store.database),
    )
    lessons = store.lessons.find(Filter(statuses=[Status.ACTIVATED]), "newest")
    lessons.sort(
        key=lambda one: (one.pinned, _times_taught(one, taught[one.id]), one.confidence), reverse=True
    )
    entries = [_entry(one, recurs=one.id in recurring) for one in lessons]
    failure = store.meta.get("curator_failure")
    enabled = {project.id: project.enabled for project in store.projects.all()}
    head = {
        "config_stamp": stamp,
        # The hook applies the overrides of its own environment.
        "recall": msgspec.to_builtins(settings.load(store.home, overrides=False).recall),
        "default_recall": msgspec.to_builtins(settings.Recall()),
        "failure": one_line(failure["cause"])[:100] if failure else "",
        "in_review": store.lessons.in_review_by_project(),
        "enabled": enabled | {snapshot.GLOBAL: store.projects.default()},
    }
    return pack(head, entries, {"project_keys": store.projects.by_key(), **_written(store, lessons)})


def _written(store: Store, ranked: list[Lesson]) -> dict[str, dict[int, str]]:
    """For each agent and project, the lessons that stand word for word in the instruction file."""
    parts, with_lessons = {}, {lesson.project_id for lesson in ranked}
    wording, sentences = (
        cache(instruction_files.sentences),
        cache(lambda text: set(instruction_files.sentences(text))),
    )
    for project in store.projects.all() if ranked else ():
        if not (project.enabled or (project.enabled is None and project.id in with_lessons)):
            continue
        folders = store.projects.paths(project.id)
        own = [(n, lesson) for n, lesson in enumerate(ranked) if lesson.project_id in (None, project.id)]
        for agent in AGENTS.values():
            parts[f"written:{agent.name}:{project.id}"] = {
                number: name
                for name, text in instruction_files.at_top(agent, project.path).items()
                for number, lesson in own
                if any(
                    wording(one) and sentences(text).issuperset(wording(one))
                    for one in (
                        [lesson.text, blocks.wording(lesson, folders)]
                        if BLOCK_START in text
                        else [lesson.text]
                    )
                )
            }
    return {name: part for name, part in parts.items() if part}


def failure_signature(lesson: Lesson) -> tuple[str, str]:
    """The program and error terms by which a fix's failure is known again."""
    if not lesson.fix:
        return "", ""
    programs = [command[0] for command in shell.commands(lesson.fix.failed) if command[0] != "cd"]
    return programs[0] if programs else "", selection.error_terms(lesson.fix.error)


def _times_taught(lesson: Lesson, sessions: int) -> int:
    """Adding or importing a lesson is a teaching too, though it is in no session."""
    return max(1, sessions + (lesson.origin in ("user", "imported")))


def _entry(lesson: Lesson, *, recurs: bool) -> Entry:
    entry = Entry()
    entry.id, entry.kind, entry.created_at = lesson.id, str(lesson.kind), lesson.created_at
    entry.project, entry.files = lesson.project_id or snapshot.GLOBAL, lesson.files or None
    scope_line = documents.scope_line(lesson)
    entry.body = documents.body(lesson) + scope_line
    entry.brief = documents.body(lesson, _WITHOUT_REASON) + scope_line if lesson.why else entry.body
    entry.terms = list(dict.fromkeys(words.terms(recalled_text(lesson))))
    entry.paths = [(matching.longest_literal(glob), glob) for glob in lesson.when_paths]
    rules = filter(None, map(shell.rule_words, lesson.when_commands))
    entry.commands = [
        (matching.longest_literal(shell.wrapper_layers(rule)[-1][1][0]), rule) for rule in rules
    ]
    entry.failure = failure_signature(lesson)
    entry.guard = lesson.guard and guard_rules.compiled(lesson.guard, lesson)
    entry.claim = _claim(lesson, entry, recurs=recurs)
    return entry


def _claim(lesson: Lesson, entry: Entry, *, recurs: bool) -> str:
    is_scoped = bool(entry.paths or entry.commands)
    if lesson.pinned:
        return snapshot.PINNED
    if lesson.kind in TAUGHT_KINDS:
        return snapshot.SCOPED if is_scoped else snapshot.TAUGHT
    # No failure can bring up a fix that names no error, so it comes at the start too.
    if lesson.kind is Kind.FIX and (recurs or not entry.failure[1]):
        return snapshot.SCOPED if is_scoped else snapshot.RECURRING
    return snapshot.SKILL if lesson.kind is Kind.WORKFLOW else snapshot.ON_DEMAND
