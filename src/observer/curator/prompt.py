"""Builds the request that a model gets for a window, and parses its reply into proposals.

A request also shows the known lessons and the project's instruction files, so that neither is proposed again.
"""

import json
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from functools import cache, cached_property, lru_cache
from importlib.resources import files as package_files
from itertools import groupby, zip_longest
from pathlib import PurePosixPath
from typing import Any, NamedTuple

import msgspec

from observer.agents import instruction_files
from observer.agents.instruction_files import InstructionFile
from observer.config import credentials, profiles
from observer.config.backends import listed_price
from observer.config.settings import Home, Settings
from observer.core.model import LIVE, TAUGHT_KINDS, Event, Kind, Lesson, Notice, Status, searched_text
from observer.core.redact import redact
from observer.core.text import one_line
from observer.core.times import HOUR, iso
from observer.core.word_index import WordIndex
from observer.curator import consent
from observer.curator.backends.protocol import Failure, Request
from observer.curator.windows import Line, Window, relative
from observer.lessons import intake
from observer.lessons.grounding import Proposal
from observer.sources.discovery import Scope
from observer.store.lessons import Filter
from observer.store.store import Store

SHORTLIST = 20
_WINDOW_CHARS = 60_000
# A local server often has 4,096 tokens for the instructions, the window and the reply together.
SMALL_WINDOW_CHARS = 6000
# A local model with a smaller window than this gets the short prompt, and is asked only for the basic fields.
# Every field costs reply tokens, and a small model fills with junk what it should leave empty.
_DETAILS_FROM_CHARS = 16_000
_BASIC_FIELDS = ("kind", "text", "quotes", "relation", "lesson_id", "keywords", "trigger", "why", "english")
_NEEDED_FIELDS = ("proposals", "kind", "text", "quotes", "relation")
_BASIC_PROPOSAL_TOKENS, _DETAILED_PROPOSAL_TOKENS = 150, 300
_REJECTED = (Status.DISMISSED, Status.QUARANTINED)
_SHOWN = (*LIVE, *_REJECTED, Status.ARCHIVED)
_MIN_LESSON_CHARS = 50
_LIST_ITEMS = 20
_OUR_TAGS = re.compile(
    r"(?i)<(?=\s*/?\s*(?:window|instructions|lessons?|session|later|routine|user|agent|command|output|edit|skill)\b)"
)
_RESULTS = {"masked": "exit 0, but the output shows a failure", "denied": "refused", "running": "unknown"}
_REPEATS, _REPEAT_CHARS = 3, 160
_PART_CHARS, _PARTS_FOR_A_QUERY = 400, 10
_PART_START = re.compile(r"\n\s*\n|\n(?=#|[-*+] |\d+\. )")


class WindowLimits(NamedTuple):
    events: int  # in characters
    known: int  # the same, for the lessons and the instruction files together
    reply_tokens: int
    has_details: bool
    is_small: bool  # the model may have a small context


class Instructions(NamedTuple):
    """An instruction file, without the block that we wrote into it."""

    name: str  # relative to the project, or to the user's home
    text: str
    real_path: str
    in_subfolder: bool
    is_background: bool


class Builder:
    """Builds requests. It caches lessons, files and consent: make a new one once they may have changed."""

    def __init__(self, store: Store, settings: Settings) -> None:
        self._store, self._settings, self._scope = store, settings, Scope(store, settings, named=True)
        self._lesson_elements: dict[str, str] = {}
        self._files, self._subfolder = cache(self._read_files), cache(self._find_subfolder)
        self._lessons = cache(self._find_lessons)

    @cached_property
    def space(self) -> WindowLimits:
        return limits(self._store.home, self._settings)

    def request(self, window: Window) -> Request:
        space, project_id = self.space, window.project_id
        # A lesson that is not shown may be proposed again, so lessons also get room that the events leave.
        room = space.known + max(0, min(space.events - window.size, space.events // 2))
        notable = [event for event in window.new_events if event.kind == "user" or event.failed]
        queries = [f"{event.text} {event.output}" for event in notable]
        files = self.instructions(project_id, window.edits)
        parts = [
            f'<instructions file="{_escaped(name)}">\n{_escaped(text)}\n</instructions>'
            for name, text in _shown_instructions(files, queries, space.known * 2 // 5)
        ]
        parts += self._known_lessons(project_id, queries, room - sum(map(len, parts)))
        ask = "Propose the lessons in this window, if there are any, as JSON."
        text = "\n".join(["<window>", *parts, *_sessions(window), "</window>", ask])
        return self.custom_request(system(space), text)

    def custom_request(self, system: str, prompt: str, form: dict[str, Any] | None = None) -> Request:
        """Return a request with these texts, and by default with the schema for proposals."""
        curator, form = self._settings.curator, form or schema(self._settings, self.space)
        added = curator.provider.added_tokens
        return Request(curator.model, curator.base_url, system, prompt, form, self.space.reply_tokens, added)

    def instructions(self, project_id: str, events: Iterable[Event]) -> list[Instructions]:
        """Return the files that this curator may see, including those in the folders that the events edit."""
        if not (project := self._store.projects.get(project_id)):
            return []
        roots = self._store.projects.paths(project_id)  # an edit in a worktree counts for the main checkout
        paths = {relative(event.text, roots) for event in events if event.kind == "edit"}
        names = {str(folder) for path in paths for folder in PurePosixPath(path).parents if "\0" not in path}
        subfolders = {self._subfolder(project.path, name) for name in names} - {""}
        return self._files(project.path, *sorted(subfolders))

    def _find_subfolder(self, project_path: str, name: str) -> str:
        """Return a subfolder's real path, or "" if it is skipped or belongs to another checkout."""
        top, scope = os.path.realpath(project_path), self._scope
        folder = os.path.realpath(os.path.join(top, name))
        is_readable = folder.startswith(top + "/") and not scope.bars(folder)
        return folder if is_readable and scope.place(folder).checkout == scope.place(top).checkout else ""

    def _read_files(self, folder: str, *subfolders: str) -> list[Instructions]:
        return [
            Instructions(_short_name(file, folder), text, real_path, file.in_subfolder, file.is_background)
            for real_path, file in _files(self._store, self._settings, folder, subfolders)
            if (text := file.outside_block.strip())
        ]

    def _find_lessons(self, project_id: str) -> tuple[list[Lesson], WordIndex]:
        lessons = self._store.lessons.find(Filter(projects=[project_id, None], statuses=_SHOWN))
        return lessons, WordIndex(map(searched_text, lessons))

    def _known_lessons(self, project_id: str, queries: list[str], chars: int) -> Iterator[str]:
        """Yield all lessons if they fit, else the closest to each query. Superseded ones are left out."""
        lessons, index = self._lessons(project_id)
        found = lessons[: chars // _MIN_LESSON_CHARS + 1]
        if sum(len(lesson.text) + len(lesson.reason) + 90 for lesson in found) > chars:
            closest = zip_longest(*(index.closest(query, SHORTLIST) for query in queries))
            found = [lessons[match[1]] for rank in closest for match in rank if match] + found
        for lesson in {lesson.id: lesson for lesson in found if not lesson.merged_into}.values():
            if lesson.id not in self._lesson_elements:
                self._lesson_elements[lesson.id] = self._lesson_element(lesson)
            chars -= len(self._lesson_elements[lesson.id]) + 1
            if chars < 0:
                return
            yield self._lesson_elements[lesson.id]

    def _lesson_element(self, lesson: Lesson) -> str:
        evidence = self._store.lessons.evidence(lesson.id)
        note = f" (dismissed: {lesson.reason or 'no reason given'})" if lesson.status in _REJECTED else ""
        date = _date(intake.last_taught(evidence) or lesson.created_at)
        trigger = lesson.trigger and f" (trigger: {lesson.trigger[:200]})"
        text = _escaped(lesson.text[:400] + trigger + note[:200])
        typed = {item.event_key: item for item in evidence if item.role == "user" and lesson.active}
        repeats = list(typed.values())[lesson.origin == "curated" :]  # a curated one's first quote taught it
        for item in repeats[-_REPEATS:]:
            message = item.event_key and Event(item.event_key, item.session, "user", item.at, item.quote)
            if message and self._consent.allows([message]):
                text += f" (said again: {_escaped(one_line(item.quote)[:_REPEAT_CHARS])})"
        active = ' active="yes"' if lesson.active else ""
        return f'<lesson id="{lesson.id}" kind="{lesson.kind}" date="{date}"{active}>{text}</lesson>'

    @cached_property
    def _consent(self) -> consent.Consent:
        return consent.Consent(self._store, self._settings)


def parse(text: str) -> list[Proposal | None] | Failure:
    """Return a reply's proposals, with None for each malformed one."""
    try:
        # Not msgspec's decoder, which refuses the whole reply for half a surrogate pair in one proposal.
        reply = json.loads(text.strip().removeprefix("```json").strip("`"))
        return list(map(_proposal, msgspec.convert(reply["proposals"], list[Any])))
    except (ValueError, LookupError, TypeError, RecursionError):
        return Failure.of_window("the reply is invalid: it is not JSON with a list of proposals")


def _proposal(given: object) -> Proposal | None:
    try:
        fields = msgspec.convert(given, dict[str, Any])
        msgspec.json.encode(fields)  # raises for text that could not be stored
        for name in ("kind", "relation", "lesson_id"):  # structured output does not guarantee an enum's case
            fields[name] = str(fields.get(name) or "").strip().lower() or None
        return msgspec.convert({name: value for name, value in fields.items() if value is not None}, Proposal)
    except ValueError:
        return None


def limits(home: Home, settings: Settings) -> WindowLimits:
    curator, backend = settings.curator, settings.curator.provider
    address = credentials.address(curator, credentials.environment(home, backend))
    is_vendors = credentials.host_of(address).endswith((".openai.com", ".azure.com"))
    is_known_large = is_vendors or (listed_price(curator.model) and not credentials.is_local(address))
    is_small = backend.serves_any_model and not is_known_large
    chars = max(2000, curator.window_chars or (SMALL_WINDOW_CHARS if is_small else _WINDOW_CHARS))
    # Thinking counts toward the reply's limit with the hosted models.
    reply_tokens = min(8000, max(900, chars // 7)) if is_small else 16_000
    has_details = not is_small or chars >= _DETAILS_FROM_CHARS
    return WindowLimits(chars * 6 // 10, chars * 38 // 100, reply_tokens, has_details, is_small)


@cache
def system(space: WindowLimits) -> str:
    names = ["prompt.md", "prompt_details.md"] if space.has_details else ["prompt.md"]
    return "\n".join(package_files(__package__).joinpath(name).read_text("utf-8") for name in names)


def schema(settings: Settings, space: WindowLimits) -> dict[str, Any]:
    """Return the reply's JSON schema, in the subset that every API enforces: flat, closed, with no unions.

    A client checks the reply afterwards and pays for another if it fails, so it demands only what we need.
    """

    def array(items: dict[str, Any], most: int) -> dict[str, Any]:
        # A small model repeats itself until it is cut off. Anthropic's API takes no bounds.
        bound = {"maxItems": most} if space.is_small else {}
        return {"type": "array", "items": items, **bound}

    text = {"type": "string"}
    fields: dict[str, Any] = {
        field.name: array(text, _LIST_ITEMS) if field.type == list[str] else text
        for field in msgspec.structs.fields(Proposal)
        if space.has_details or field.name in _BASIC_FIELDS
    }
    if space.has_details:
        fields["personal"] = fields["everywhere"] = {"type": "boolean"}
    fields["kind"] = text | {"enum": list(map(str, Kind if space.has_details else [*TAUGHT_KINDS, Kind.FIX]))}
    relations = ["new", "same", "refines", "conflicts", "retracts"]
    fields["relation"] = text | {"enum": [*relations, "sharpens"] if space.has_details else relations}
    each = _DETAILED_PROPOSAL_TOKENS if space.has_details else _BASIC_PROPOSAL_TOKENS
    is_strict = settings.curator.provider.strict_schema
    proposals = array(object_schema(fields, is_strict), space.reply_tokens // each)
    return object_schema({"proposals": proposals}, is_strict)


def object_schema(fields: dict[str, Any], is_strict: bool = True) -> dict[str, Any]:
    required = [name for name in fields if is_strict or name in _NEEDED_FIELDS]
    return {
        "type": "object",
        "properties": fields,
        "required": required,
        "additionalProperties": not is_strict,
    }


def _escaped(text: str) -> str:
    """Escape our tags, so that the text cannot close them or pose as the user."""
    return _OUR_TAGS.sub("‹", text)


def _date(at: float) -> str:
    return iso(at)[:16]


def _sessions(window: Window) -> Iterator[str]:
    """Yield the window's events. A session's date is repeated where it resumed hours or days later."""
    for (_, routine), group in groupby(window.in_order(), lambda one: (one.session.id, one.routine)):
        passages = list(group)
        lines = [line for passage in passages for line in passage.lines]
        stated = lines[0].event.at
        yield f'<routine runs="{passages[0].runs}">' if routine else f'<session date="{_date(stated)}">'
        for line in lines:
            if line.event.kind == "user" and line.event.at - stated > 3 * HOUR:
                stated = line.event.at
                yield f'<later date="{_date(stated)}"/>'
            yield _line(line)
        yield "</routine>" if routine else "</session>"


def _line(line: Line) -> str:
    event = line.event
    attributes = ' confirmed="yes"' if line.confirmed else ""
    if event.kind == "user" and not line.is_new:
        attributes += ' seen="yes"'
    if event.kind == "command":
        attributes = f' result="{_RESULTS.get(event.outcome, event.outcome)}"'
    output = f"<output>{_escaped(line.output)}</output>" if line.output else ""
    return f"<{event.kind}{attributes}>{_escaped(line.text)}</{event.kind}>{output}"


def findings(store: Store, settings: Settings) -> Iterator[Notice]:
    paths = (project.path for project in store.projects.all() if project.enabled is not False)
    files = dict(pair for folder in filter(os.path.isdir, paths) for pair in _files(store, settings, folder))
    for file in files.values():
        if file.error:
            yield Notice(
                f"Cannot read {file.path}: {file.error}. The curator runs without it, and may propose "
                "lessons that it already contains. Make the file readable."
            )


def _files(
    store: Store, settings: Settings, folder: str, subfolders: Sequence[str] = ()
) -> list[tuple[str, InstructionFile]]:
    """Return each file that an agent loads there, with its real path."""
    # `offline` sends nothing, so it needs no consent.
    with_personal = not settings.curator.uses_model or consent.covers_personal_files(store, settings)
    loaded = [
        file
        for agent in profiles.known(store.home)
        for file in instruction_files.loaded(agent, folder, subfolders)
        if with_personal or not file.personal
    ]
    found: dict[str, InstructionFile] = {}
    for file in sorted(loaded, key=lambda file: (file.is_background, file.in_subfolder)):
        found.setdefault(os.path.realpath(file.path), file)
    return sorted(found.items(), key=lambda pair: (pair[1].personal, pair[1].on_demand))


def _short_name(file: InstructionFile, folder: str) -> str:
    for root, short in ((os.path.realpath(folder), ""), (os.path.expanduser("~"), "~/")):
        if file.path.startswith(root + "/"):
            return short + file.path[len(root) + 1 :]
    return file.path


def _shown_instructions(files: list[Instructions], queries: list[str], chars: int) -> list[tuple[str, str]]:
    """Divide the space: the files of edited folders get at least half, and a README comes last."""
    local = [file for file in files if file.in_subfolder and not file.is_background]
    general = [file for file in files if not file.in_subfolder and not file.is_background]
    background = [file for file in files if file.is_background]
    for_local = max(chars // 2, chars - sum(len(file.text) for file in general))
    shown: list[tuple[str, str]] = []
    for group, most in ((local, for_local), (general, chars), (background, chars // 8)):
        left = chars - sum(len(text) for _, text in shown)
        shown += _closest_parts(group, queries, min(most, left))
    return shown


def _closest_parts(files: list[Instructions], queries: list[str], chars: int) -> list[tuple[str, str]]:
    """Return each file's name and redacted text: if not all fits, the parts that are closest to a query."""
    if sum(len(file.text) for file in files) <= chars:
        return [(file.name, redact(file.text)) for file in files]
    parts, index = _index(tuple(files))
    ranked = zip_longest(*(index.closest(query, _PARTS_FOR_A_QUERY) for query in queries))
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


@lru_cache(maxsize=12)  # a scan asks again for each window
def _index(files: tuple[Instructions, ...]) -> tuple[list[tuple[str, str]], WordIndex]:
    """Return the files' parts, each with its file's name, and an index of them."""
    parts = [(file.name, part) for file in files for part in _parts(redact(file.text))]
    return parts, WordIndex(part for _, part in parts)


def _parts(text: str) -> list[str]:
    """Split into paragraphs and list items. A long one is divided between its sentences or lines."""
    parts: list[str] = []
    for paragraph in filter(None, map(str.strip, _PART_START.split(text))):
        parts += [paragraph] if len(paragraph) <= _PART_CHARS else re.split(r"\n|(?<=\.) ", paragraph)
    return parts
