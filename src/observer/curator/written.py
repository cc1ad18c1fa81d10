"""What a project's instruction files and memory say already, so that a curator does not propose it again."""

import os
import re
from functools import lru_cache
from itertools import zip_longest
from typing import NamedTuple

from observer.agents import instruction_files
from observer.agents.instruction_files import InstructionFile, sentences
from observer.config import profiles
from observer.config.settings import Settings
from observer.core import words
from observer.core.model import Evidence, Findings
from observer.core.redact import redact
from observer.curator import consent
from observer.store.store import Store

_PART_CHARS = 400
_PART_START = re.compile(r"\n\s*\n|\n(?=#|[-*+] |\d+\. )")


class Written(NamedTuple):
    name: str  # as the user knows it: within the project, or from their home
    text: str


def read(store: Store, settings: Settings, project_id: str) -> list[Written]:
    """The readable files that this curator may know, without the block that we wrote there."""
    project = store.projects.get(project_id)
    if project is None:
        return []
    return [
        Written(_name(file, project.path), text)
        for file in _files(store, settings, project.path)
        if (text := file.outside_block.strip())
    ]


def findings(store: Store, settings: Settings) -> Findings:
    projects = [project for project in store.projects.all() if project.enabled is not False]
    files = {file.path: file for project in projects for file in _files(store, settings, project.path)}
    return Findings(
        notices=[
            f"Cannot read {file.path}: {file.error}. The curator goes on without it, and may propose what "
            "it says already. Make the file readable."
            for file in files.values()
            if file.error
        ]
    )


def _files(store: Store, settings: Settings, folder: str) -> list[InstructionFile]:
    # `offline` sends nothing, so it needs no consent.
    with_personal = not settings.curator.uses_model or consent.covers_personal_files(store, settings)
    found = {
        os.path.realpath(file.path): file
        for agent in profiles.known(store.home)
        for file in instruction_files.loaded(agent, folder, on_demand=True)
        if with_personal or not file.personal
    }
    return sorted(found.values(), key=lambda file: (file.personal, file.on_demand))


def _name(file: InstructionFile, folder: str) -> str:
    for root, short in ((os.path.realpath(folder), ""), (os.path.expanduser("~"), "~/")):
        if file.path.startswith(root + "/"):
            return short + file.path[len(root) + 1 :]
    return file.path


def saying(files: list[Written], text: str) -> Written | None:
    """The file in which this text stands word for word, by the test that the hook uses too."""
    wording = set(sentences(text))
    return next((file for file in files if wording and wording <= _sentences_of(file)), None)


@lru_cache(maxsize=256)
def _sentences_of(file: Written) -> frozenset[str]:
    return frozenset(sentences(file.text))


def quoted(files: list[Written], quote: str) -> Written | None:
    """The file that a model's quote is from. It may be a part of a sentence, or from a code block."""
    wording = _unmarked(quote)
    return next((file for file in files if len(wording) >= 8 and wording in _unmarked(file.text)), None)


def _unmarked(markdown: str) -> str:
    return words.normal(markdown.replace("**", ""))


def came_later(store: Store, project_id: str, file: Written, text: str, teaching: Evidence) -> bool:
    """Whether an agent wrote `text` there only after this teaching, as on "add this to CLAUDE.md"."""
    wording = words.normal(text)
    return any(
        edit.at >= teaching.at and (edit.session == teaching.session or wording in words.normal(edit.output))
        for edit in store.events.of_kind("edit", project_id, os.path.basename(file.name))
    )


def closest(files: list[Written], queries: list[str], chars: int) -> list[tuple[str, str]]:
    """Each file's name and redacted text. If they do not all fit, the parts that are closest to a query."""
    if sum(len(file.text) for file in files) <= chars:
        return [(file.name, redact(file.text)) for file in files]
    parts, holding = _index(tuple(files))
    ranked = zip_longest(*(_ranked(query, holding) for query in queries))
    best = [number for rank in ranked for _, number in sorted(filter(None, rank), reverse=True)]
    chosen = set()
    for number in dict.fromkeys([*best, *range(len(parts))]):
        if (size := len(parts[number][1]) + 1) <= chars:
            chosen.add(number)
            chars -= size
    shown: dict[str, list[str]] = {}
    for name, part in (parts[number] for number in sorted(chosen)):
        shown.setdefault(name, []).append(part)
    return [(name, "\n".join(texts)) for name, texts in shown.items()]


@lru_cache(maxsize=4)  # a scan asks again for each window
def _index(files: tuple[Written, ...]) -> tuple[list[tuple[str, str]], dict[str, list[int]]]:
    """The files' parts, each with its file's name; and for each word, the numbers of the parts with it."""
    parts = [(file.name, part) for file in files for part in _parts(redact(file.text))]
    holding: dict[str, list[int]] = {}
    for number, (_, part) in enumerate(parts):
        for term in set(words.terms(part)):
            holding.setdefault(term, []).append(number)
    return parts, holding


def _parts(text: str) -> list[str]:
    """Paragraphs and list items. A long one is divided between its sentences or lines."""
    parts: list[str] = []
    for paragraph in filter(None, map(str.strip, _PART_START.split(text))):
        parts += [paragraph] if len(paragraph) <= _PART_CHARS else re.split(r"\n|(?<=\.) ", paragraph)
    return parts


def _ranked(query: str, holding: dict[str, list[int]]) -> list[tuple[float, int]]:
    """The scores and numbers of the best few parts. A word counts for more where few parts have it."""
    scores: dict[int, float] = {}
    for term in set(words.terms(query)):
        for number in holding.get(term, ()):
            scores[number] = scores.get(number, 0) + 1 / len(holding[term])
    return sorted(((score, number) for number, score in scores.items()), reverse=True)[:10]
