"""The request that a model gets for a window, and its reply as proposals.

Besides the window, a request shows the known lessons and what the project's instruction files say, so that
neither is proposed again.
"""

import json
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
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
from observer.core import words
from observer.core.model import LIVE, TAUGHT_KINDS, Event, Kind, Lesson, Notice, Project, Status
from observer.core.redact import redact
from observer.core.text import one_line
from observer.core.times import HOUR, iso
from observer.curator import consent
from observer.curator.backends.protocol import Request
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
_LIST_ITEMS = 20
_OUR_TAGS = re.compile(
    r"(?i)<(?=\s*/?\s*(?:window|instructions|lessons?|session|later|routine|user|agent|command|output|edit|skill)\b)"
)
_RESULTS = {"masked": "exit 0, but the output shows a failure", "denied": "refused", "running": "unknown"}
_LAPSES, _LAPSE_CHARS = 3, 160
_PART_CHARS = 400
_PART_START = re.compile(r"\n\s*\n|\n(?=#|[-*+] |\d+\. )")


class WindowLimits(NamedTuple):
    events: int  # in characters
    known: int  # the same, for the lessons and the instruction files together
    reply_tokens: int
    has_details: bool
    is_small: bool  # the model may have a small context


class Instructions(NamedTuple):
    """An instruction file, as the curator may know it."""

    name: str  # as the user knows it: within the project, or from their home
    text: str
    path: str = ""  # the real one
    in_subfolder: bool = False
    is_background: bool = False
    committed: tuple[tuple[float, str], ...] = ()  # its text at some times; see `proposals.with_history`


class _Reply(msgspec.Struct):
    proposals: list[Any]


def request(store: Store, settings: Settings, window: Window) -> Request:
    space = limits(store.home, settings)
    return _request(settings, space, system(space), _render(store, settings, window, space))


def trial_request(home: Home, settings: Settings) -> Request:
    """Return a test request with the real schema, which a service may refuse though all else is right."""
    texts = "You answer in JSON.", 'This is a test of the connection. Answer {"proposals": []}.'
    return _request(settings, limits(home, settings), *texts)


def _request(settings: Settings, space: WindowLimits, system: str, prompt: str) -> Request:
    curator, form = settings.curator, schema(settings, space)
    added = curator.provider.added_tokens
    return Request(curator.model, curator.base_url, system, prompt, form, space.reply_tokens, added)


def parse(text: str) -> list[Proposal | None]:
    """Return a reply's proposals, with None for a malformed one. Raise ValueError if it has no such list."""
    # Not msgspec's decoder, which refuses the whole reply for half a surrogate pair in one proposal.
    reply = json.loads(text.strip().removeprefix("```json").strip("`"))
    return list(map(_proposal, msgspec.convert(reply, _Reply).proposals))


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

    def closed(properties: dict[str, Any]) -> dict[str, Any]:
        is_lenient = not settings.curator.provider.strict_schema
        return {
            "type": "object",
            "properties": properties,
            "required": [name for name in properties if name in _NEEDED_FIELDS or not is_lenient],
            "additionalProperties": is_lenient,
        }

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
    return closed({"proposals": array(closed(fields), space.reply_tokens // each)})


def _render(store: Store, settings: Settings, window: Window, space: WindowLimits) -> str:
    # A lesson that is not shown may be proposed again, so lessons also get room that the events leave.
    room = space.known + max(0, min(space.events - window.size, space.events // 2))
    queries = [f"{new.text} {new.output}" for new in window.new_events if new.kind == "user" or new.failed]
    files = existing_instructions(store, settings, window.project_id, window.edits)
    parts = [
        f'<instructions file="{_escaped(name)}">\n{_escaped(text)}\n</instructions>'
        for name, text in _shown_instructions(files, queries, space.known * 2 // 5)
    ]
    parts += _known_lessons(store, settings, window.project_id, queries, room - sum(map(len, parts)))
    groups = groupby(window.in_order(), lambda passage: (passage.session.id, passage.routine))
    for (_, routine), group in groups:
        passages = list(group)
        lines = [line for passage in passages for line in passage.lines]
        if routine:
            parts += [f'<routine runs="{passages[0].runs}">', *map(_line, lines), "</routine>"]
        else:
            parts += [f'<session date="{_date(lines[0].event.at)}">', *_dated(lines), "</session>"]
    ask = "Propose the lessons in this window, if there are any, as JSON."
    return "\n".join(["<window>", *parts, "</window>", ask])


def _known_lessons(
    store: Store, settings: Settings, project_id: str, queries: list[str], chars: int
) -> list[str]:
    """Return all lessons if they fit, else the closest to each query. Superseded ones are left out."""
    where = Filter(projects=[project_id, None], statuses=[*LIVE, *_REJECTED, Status.ARCHIVED])
    candidates = store.lessons.find(where, limit=chars // 50 + 1)
    if sum(len(lesson.text) + len(lesson.reason) + 90 for lesson in candidates) > chars:
        closest = zip_longest(*(store.lessons.similar(query, where, SHORTLIST) for query in queries))
        candidates = [lesson for rank in closest for lesson in rank if lesson] + candidates
    chosen, allowed = [], consent.Consent(store, settings)
    for lesson in {lesson.id: lesson for lesson in candidates}.values():
        if lesson.merged_into:
            continue
        shown = _lesson(store, lesson, allowed)
        chars -= len(shown) + 1
        if chars < 0:
            break
        chosen.append(shown)
    return chosen


def _escaped(text: str) -> str:
    """Return the text so that it cannot close our tags or pose as the user."""
    return _OUR_TAGS.sub("‹", text)


def _date(at: float) -> str:
    return iso(at)[:16]


def _lesson(store: Store, lesson: Lesson, allowed: consent.Consent) -> str:
    note = f" (dismissed: {lesson.reason or 'no reason given'})" if lesson.status in _REJECTED else ""
    date = _date(intake.last_taught(store.lessons.evidence(lesson.id)) or lesson.created_at)
    trigger = lesson.trigger and f" (trigger: {lesson.trigger[:200]})"
    text = _escaped(lesson.text[:400] + trigger + note[:200])
    active = ""
    if lesson.active:
        active = ' active="yes"'
        text += "".join(f" (said again: {_escaped(quote)})" for quote in _lapses(store, lesson, allowed))
    return f'<lesson id="{lesson.id}" kind="{lesson.kind}" date="{date}"{active}>{text}</lesson>'


def _lapses(store: Store, lesson: Lesson, allowed: consent.Consent) -> list[str]:
    """Return the last few times that the user repeated a lesson, as far as this curator may see them."""
    typed = {item.event_key: item for item in store.lessons.evidence(lesson.id) if item.role == "user"}
    repeats = list(typed.values())[lesson.origin == "curated" :]  # a curated lesson's first quote taught it
    return [
        one_line(item.quote)[:_LAPSE_CHARS]
        for item in repeats[-_LAPSES:]
        if item.event_key
        and allowed.allows([Event(item.event_key, item.session, "user", item.at, item.quote)])
    ]


def _dated(lines: list[Line]) -> Iterator[str]:
    """Yield a session's lines, with the time again where it went on hours or days later."""
    stated = lines[0].event.at
    for line in lines:
        if line.event.kind == "user" and line.event.at - stated > 3 * HOUR:
            stated = line.event.at
            yield f'<later date="{_date(stated)}"/>'
        yield _line(line)


def _line(line: Line) -> str:
    event = line.event
    attributes = ' confirmed="yes"' if line.confirmed else ""
    if event.kind == "user" and not line.is_new:
        attributes += ' seen="yes"'
    if event.kind == "command":
        attributes = f' result="{_RESULTS.get(event.outcome, event.outcome)}"'
    output = f"<output>{_escaped(line.output)}</output>" if line.output else ""
    return f"<{event.kind}{attributes}>{_escaped(line.text)}</{event.kind}>{output}"


def existing_instructions(
    store: Store, settings: Settings, project_id: str, events: Iterable[Event] = ()
) -> list[Instructions]:
    """Return the files that this curator may know, also of the folders that these events edit.

    The block that we wrote into a file is left out.
    """
    project = store.projects.get(project_id)
    if project is None:
        return []
    return [
        Instructions(
            _short_name(file, project.path),
            text,
            os.path.realpath(file.path),
            file.in_subfolder,
            file.is_background,
        )
        for file in _files(store, settings, project.path, _edited_folders(store, settings, project, events))
        if (text := file.outside_block.strip())
    ]


def _edited_folders(store: Store, settings: Settings, project: Project, events: Iterable[Event]) -> list[str]:
    """Return the project's subfolders that hold an edited file. An edit in a worktree counts for its twin."""
    roots, top = store.projects.paths(project.id), os.path.realpath(project.path)
    paths = {relative(event.text, roots) for event in events if event.kind == "edit"}
    names = {str(folder) for path in paths for folder in PurePosixPath(path).parents if "\0" not in path}
    scope = Scope(store, settings, named=True)
    return [
        folder
        for folder in sorted({os.path.realpath(os.path.join(top, name)) for name in names})
        if folder.startswith(top + "/")
        and not scope.bars(folder)
        and scope.place(folder, "").checkout == scope.place(top, "").checkout
    ]


def findings(store: Store, settings: Settings) -> Iterator[Notice]:
    projects = [project for project in store.projects.all() if project.enabled is not False]
    files = {file.path: file for project in projects for file in _files(store, settings, project.path)}
    for file in files.values():
        if file.error:
            yield Notice(
                f"Cannot read {file.path}: {file.error}. The curator goes on without it, and may propose "
                "what it says already. Make the file readable."
            )


def _files(
    store: Store, settings: Settings, folder: str, subfolders: Sequence[str] = ()
) -> list[InstructionFile]:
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
    return sorted(found.values(), key=lambda file: (file.personal, file.on_demand))


def _short_name(file: InstructionFile, folder: str) -> str:
    for root, short in ((os.path.realpath(folder), ""), (os.path.expanduser("~"), "~/")):
        if file.path.startswith(root + "/"):
            return short + file.path[len(root) + 1 :]
    return file.path


def _shown_instructions(files: list[Instructions], queries: list[str], chars: int) -> list[tuple[str, str]]:
    """Share out the room: the edited folders' files are sure of half, and a README comes last."""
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
    parts, by_word = _index(tuple(files))
    ranked = zip_longest(*(_ranked(query, by_word) for query in queries))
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
def _index(files: tuple[Instructions, ...]) -> tuple[list[tuple[str, str]], dict[str, list[int]]]:
    """Return the files' parts, each with its file's name, and for each word the parts that contain it."""
    parts = [(file.name, part) for file in files for part in _parts(redact(file.text))]
    by_word: dict[str, list[int]] = {}
    for number, (_, part) in enumerate(parts):
        for term in set(words.terms(part)):
            by_word.setdefault(term, []).append(number)
    return parts, by_word


def _parts(text: str) -> list[str]:
    """Split into paragraphs and list items. A long one is divided between its sentences or lines."""
    parts: list[str] = []
    for paragraph in filter(None, map(str.strip, _PART_START.split(text))):
        parts += [paragraph] if len(paragraph) <= _PART_CHARS else re.split(r"\n|(?<=\.) ", paragraph)
    return parts


def _ranked(query: str, by_word: dict[str, list[int]]) -> list[tuple[float, int]]:
    """Return the scores and numbers of the best few parts. A word counts for more where few parts have it."""
    scores: dict[int, float] = {}
    for term in set(words.terms(query)):
        for number in by_word.get(term, ()):
            scores[number] = scores.get(number, 0) + 1 / len(by_word[term])
    return sorted(((score, number) for number, score in scores.items()), reverse=True)[:10]
