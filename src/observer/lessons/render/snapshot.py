"""Renders the hook's snapshot from the database: the head's size, the head, its parts, and a checksum.

Lessons are numbered by rank. These parts have one item a lesson, in that order:

    offsets       where its `ActiveLesson` starts; one more says where the last one ends
    ids, keys     its id, and a checksum of its text by which a session remembers it; joined, to load faster
    projects      its project's id
    priorities    its priority for a place at the start
    sizes         the bytes that it takes without its reason
    term_counts   how many search words it has, up to 7

These look lessons up. The required text of a rule is text that every match contains.

    pool:PROJECT            the project's and the global lessons. One that was promoted is listed once.
    terms                   search word: its weight and the numbers, still encoded
    written:AGENT:PROJECT   number: the name of the instruction file that also contains the lesson
    fixes:PROJECT           program, error terms, number
    guards:PROJECT          a rule's required text, number
    guards                  number: the lesson's id and its compiled rules, still encoded
    scopes:PROJECT, scopes  the same

These are for what is said in a conversation.

    former          what earlier snapshots had and this one lacks: key, id, project, words, successors' keys
    remember        the phrases that ask to remember or forget, and the words that may precede them
    remember_words  a word of each such phrase, to rule most prompts out quickly
"""

import contextlib
import marshal
import zlib
from collections import defaultdict
from functools import cache
from typing import Any

import msgspec

from observer.agents import instruction_files
from observer.agents.spec import AGENTS, BLOCK_START
from observer.config import settings
from observer.config.phrases import Phrases
from observer.core import matching, shell, words
from observer.core.errors import ObserverError
from observer.core.model import TAUGHT_KINDS, TOLD, Guard, Kind, Lesson, Status, recalled_text
from observer.core.text import one_line
from observer.lessons import guard_rules
from observer.lessons.render import blocks, documents
from observer.recall import guards, selection, snapshot
from observer.recall.snapshot import GLOBAL
from observer.store.lessons import Filter
from observer.store.store import Store

_VERSION = 2  # of marshal: the same bytes for the same content, in every Python
_MAX_FORMER, _FORMER_CHARS = 200, 300
_WITHOUT_REASON = tuple(field for field in TOLD if field.name != "why")
# Words that turn up in talk about any code. They count half.
_EVERYDAY = """
app application agent branch bug build button case class command comment commit config content data default
description detail directory doc document edit end error example feature field folder function hand id
instance issue item key last later line list local log long main merge message method mode module name
number open option order output page part path pr print problem process push read remove reply request
result return review script second server service session short single small source state step store string
summary support system task test text time tool type unless value version view word
"""


def render(store: Store) -> bytes:
    stamp = snapshot.config_stamp(str(store.home.root))  # first, so that a later edit shows as one
    failure = store.meta.get("curator_failure")
    enabled = {project.id: project.enabled for project in store.projects.all()}
    head = {
        "config_stamp": stamp,
        # The hook applies the overrides of its own environment.
        "recall": msgspec.to_builtins(settings.load(store.home, overrides=False).recall),
        "default_recall": msgspec.to_builtins(settings.Recall()),
        "failure": one_line(failure["cause"])[:100] if failure else "",
        "in_review": store.lessons.in_review_by_project(),
        "enabled": enabled | {GLOBAL: store.projects.default()},
    }
    lessons, recurring = _ranked(store), store.lessons.recurring_fixes()
    data, offsets, keys, sizes = bytearray(), [], [], []
    for lesson in lessons:
        scope_line = documents.scope_line(lesson)
        body = documents.body(lesson) + scope_line
        brief = documents.body(lesson, _WITHOUT_REASON) + scope_line if lesson.why else body
        offsets.append(len(data))
        keys.append(_checksum(brief.encode(errors="replace")))
        sizes.append(selection.size(brief))
        fields = str(lesson.kind), body, brief, (lesson.created_at, lesson.id), lesson.files
        data += marshal.dumps(fields, _VERSION)
    priorities = "".join(_priority(lesson, recurs=lesson.id in recurring) for lesson in lessons)
    pools = _pools(lessons, keys)
    parts = {
        "project_keys": store.projects.by_key(),
        "offsets": [*offsets, len(data)],
        "ids": " ".join(lesson.id for lesson in lessons),
        "keys": " ".join(keys),
        "projects": [lesson.project_id or GLOBAL for lesson in lessons],
        "priorities": priorities,
        "sizes": sizes,
        "former": _former(store, lessons, keys),
        **_requests_to_remember(store),
        **{f"pool:{project}": pool for project, pool in pools.items()},
        **_search_index(lessons, priorities),
        **_rule_tables(lessons),
        **_in_instruction_files(store, lessons, pools),
    }
    spans = {}
    for name, part in parts.items():
        start = len(data)
        data += marshal.dumps(part, _VERSION)
        spans[name] = start, len(data)
    encoded_head = marshal.dumps({**head, "parts": spans, "parts_size": len(data)}, _VERSION)
    whole = len(encoded_head).to_bytes(snapshot.HEAD_SIZE_BYTES) + encoded_head + data
    return whole + snapshot.checksum(whole)


def failure_signature(lesson: Lesson) -> tuple[str, str]:
    """Return a fix's program, and the words of its error that stay the same each time it occurs."""
    if not lesson.fix:
        return "", ""
    programs = [command[0] for command in shell.commands(lesson.fix.failed) if command[0] != "cd"]
    stems = words.stems(" ".join(word.rpartition("/")[2] for word in lesson.fix.error.split()))
    terms = dict.fromkeys(stem for stem in stems if stem.isalpha() and stem not in ("exit", "cod"))
    return programs[0] if programs else "", " ".join(terms)


def _ranked(store: Store) -> list[Lesson]:
    active = store.lessons.find(Filter(statuses=[Status.ACTIVATED]), "newest")
    sessions = store.lessons.sessions(lesson.id for lesson in active)

    def rank(lesson: Lesson) -> tuple[bool, int, float]:
        # Adding or importing a lesson counts as teaching it once, though it is in no session.
        times_taught = sessions[lesson.id] + (1 if lesson.origin in ("user", "imported") else 0)
        return lesson.pinned, max(1, times_taught), lesson.confidence

    return sorted(active, key=rank, reverse=True)


def _checksum(text: bytes) -> str:
    return f"{zlib.crc32(text):x}{zlib.adler32(text) >> 16:x}"


def _priority(lesson: Lesson, *, recurs: bool) -> str:
    if lesson.pinned:
        return snapshot.PINNED
    # No failure can bring up a fix that names no error, so it comes at the start too.
    if lesson.kind in TAUGHT_KINDS or (
        lesson.kind is Kind.FIX and (recurs or not failure_signature(lesson)[1])
    ):
        is_scoped = lesson.when_paths or any(map(shell.rule_words, lesson.when_commands))
        return snapshot.SCOPED if is_scoped else snapshot.STANDARD
    return snapshot.SKILL if lesson.is_skill else snapshot.ON_DEMAND


def _former(store: Store, lessons: list[Lesson], keys: list[str]) -> list[tuple[object, ...]]:
    """Return the wordings that running sessions may have been given, of lessons that are not forgotten."""
    if store.meta.get("forgetting"):  # a remaining lesson's earlier wording may contain the forgotten text
        return []
    present = {
        (key, lesson.id, lesson.project_id or GLOBAL) for key, lesson in zip(keys, lessons, strict=True)
    }
    ended = _ended_wordings(store, present)[-_MAX_FORMER:]
    stored = {lesson.id: lesson for lesson in store.lessons.several({row[1] for row in ended})}
    successors: dict[str, list[str]] = defaultdict(list)
    for key, lesson in zip(keys, lessons, strict=True) if ended else ():
        conflicting = (stored[name] for name in lesson.conflicts_with if name in stored)
        superseded = [other.id for other in conflicting if other.status is Status.SUPERSEDED]
        for name in {lesson.id, *lesson.replaces, *superseded}:
            successors[name].append(key)
    return [
        (key, name, project, words, successors[stored[name].merged_into or name])
        for key, name, project, words in ended
        if name in stored
    ]


def _ended_wordings(store: Store, present: set[tuple[str, str, str]]) -> list[tuple[str, str, str, str]]:
    """Return what the last snapshot had or listed as former, and the new one lacks, oldest first."""
    ended = []
    with contextlib.suppress(*snapshot.UNREADABLE):
        last = snapshot.Snapshot(str(store.home.root))
        ended = [row[:4] for row in last.part("former") if row[:3] not in present]
        rows = zip(last.part("keys"), last.part("ids"), last.part("projects"), strict=False)
        for number, row in enumerate(rows):
            if row not in present:
                words = one_line(last.lesson(number).brief)
                ended.append((*row, words[:_FORMER_CHARS] + ("…" if words[_FORMER_CHARS:] else "")))
    return ended


def _requests_to_remember(store: Store) -> dict[str, Any]:
    try:
        phrases = Phrases(store.home)
    except ObserverError:  # `status` reports the error in the user's file
        phrases = Phrases()
    cues, fillers = phrases.as_words("remember") + phrases.as_words("withdrawal"), phrases.as_words("filler")
    return {
        "remember": (cues, sorted({word for words, _ in fillers for word in words})),
        "remember_words": sorted({max(words, key=len).rstrip("*") for words, _ in cues}),
    }


def _pools(lessons: list[Lesson], keys: list[str]) -> dict[str, list[int]]:
    own: dict[str, list[int]] = {GLOBAL: []}
    for number, lesson in enumerate(lessons):
        own.setdefault(lesson.project_id or GLOBAL, []).append(number)
    return {
        project: sorted({keys[n]: n for n in sorted(numbers + own[GLOBAL], reverse=True)}.values())
        for project, numbers in own.items()
    }


def _search_index(lessons: list[Lesson], priorities: str) -> dict[str, Any]:
    numbers_by_term, counts = defaultdict(list), []
    for number, lesson in enumerate(lessons):
        terms = dict.fromkeys(words.terms(recalled_text(lesson)))
        counts.append(min(len(terms), 7))  # so that the curator's search words do not count against a lesson
        for term in terms if priorities[number] != snapshot.SKILL else ():
            numbers_by_term[term].append(number)
    everyday = set(words.stems(_EVERYDAY))
    index = {
        term: marshal.dumps((0.5 if term in everyday else 1.0, numbers), _VERSION)
        for term, numbers in numbers_by_term.items()
    }
    return {"terms": index, "term_counts": counts}


def _rule_tables(lessons: list[Lesson]) -> dict[str, Any]:
    tables: dict[str, list[Any]] = defaultdict(list)
    encoded: dict[str, dict[int, bytes]] = {"guards": {}, "scopes": {}}
    for number, lesson in enumerate(lessons):
        project = lesson.project_id or GLOBAL
        program, error = failure_signature(lesson)
        if error:
            tables[f"fixes:{project}"].append((program, error, number))
        scope = Guard(commands=tuple(lesson.when_commands), paths=tuple(lesson.when_paths))
        for table, guard in (("guards", lesson.guard), ("scopes", scope)):
            if guard and (guard.commands or guard.paths or guard.adds):
                rules = guard_rules.compiled(guard)
                encoded[table][number] = marshal.dumps((lesson.id, rules), _VERSION)
                tables[f"{table}:{project}"] += [(text, number) for text in _index_texts(rules)]
    return {**tables, **encoded}


def _index_texts(rules: "guards.Rules") -> list[str]:
    """Return texts of which one is in the command or the paths of every call that matches the rules."""
    _, commands, globs, text_rule = rules
    # By the subcommand if possible, so that `git status` loads nothing for a rule on `git push`.
    texts = [
        matching.required_subcommand(shell.wrapper_layers(rule)[-1][1]) or program
        for program, rule, _, _ in commands
    ]
    if text_rule:
        globs += text_rule[2] or (("", "**"),)
    return texts + [text for text, _ in globs]


def _in_instruction_files(store: Store, lessons: list[Lesson], pools: dict[str, list[int]]) -> dict[str, Any]:
    """For each agent and project, find the lessons that the instruction file contains word for word."""
    parts: dict[str, dict[int, str]] = defaultdict(dict)
    sentences = cache(lambda text: set(instruction_files.sentences(text)))
    for project in store.projects.all() if lessons else ():
        if not (project.id in pools if project.enabled is None else project.enabled):
            continue
        folders = store.projects.paths(project.id)
        for agent in AGENTS.values():
            for name, text in instruction_files.at_top(agent, project.path).items():
                in_file, has_block = sentences(text), BLOCK_START in text
                for number in pools.get(project.id, pools[GLOBAL]):
                    lesson = lessons[number]
                    wordings = [lesson.text, blocks.wording(lesson, folders)] if has_block else [lesson.text]
                    if any(wording and wording <= in_file for wording in map(sentences, wordings)):
                        parts[f"written:{agent.name}:{project.id}"][number] = name
    return parts
