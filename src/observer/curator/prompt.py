"""A window as the request that a model gets, and the model's reply as proposals."""

import json
import os
import re
from collections.abc import Iterator
from functools import lru_cache
from importlib.resources import files as package_files
from itertools import groupby, zip_longest
from typing import Any, NamedTuple

import msgspec

from observer.agents import instruction_files
from observer.agents.instruction_files import InstructionFile, sentences
from observer.config import credentials, profiles
from observer.config.backends import listed_price
from observer.config.settings import Home, Settings
from observer.core import words
from observer.core.model import LIVE, TAUGHT_KINDS, Evidence, Findings, Kind, Lesson, Status
from observer.core.redact import redact
from observer.core.times import HOUR, iso
from observer.curator import consent
from observer.curator.windows import Line, Window
from observer.lessons import intake
from observer.lessons.grounding import Proposal
from observer.store.lessons import Filter
from observer.store.store import Store

# What a project's instruction files and memory say already, so that a curator does not propose it again.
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


SHORTLIST = 20
WINDOW_CHARS = 60_000
# A local server often has 4,096 tokens for the instructions, the window and the reply together.
SMALL_WINDOW_CHARS = 6000
# A local model with a smaller window than this gets the short prompt, and is asked only for the basic fields.
# Every field costs reply tokens, and a small model fills with junk what it should leave empty.
DETAILS_FROM_CHARS = 16_000
_BASIC_FIELDS = ("kind", "text", "quotes", "relation", "lesson_id", "keywords", "trigger", "why", "english")
_NEEDED_FIELDS = ("proposals", "kind", "text", "quotes", "relation")
_BASIC_PROPOSAL_TOKENS, _DETAILED_PROPOSAL_TOKENS = 150, 300
_REJECTED = (Status.DISMISSED, Status.QUARANTINED)
_LIST_ITEMS = 20
_OUR_TAGS = re.compile(
    r"(?i)<(?=\s*/?\s*(?:window|instructions|lessons?|session|later|routine|user|agent|command|output|edit|skill)\b)"
)
_RESULTS = {"masked": "exit 0, but the output shows a failure", "denied": "refused", "running": "unknown"}


class WindowLimits(NamedTuple):
    events: int
    known: int  # for the lessons and the instruction files together
    reply_tokens: int
    has_details: bool
    is_small: bool  # the model's context may be


class Reply(msgspec.Struct):
    proposals: list[Any]


def limits(home: Home, settings: Settings) -> WindowLimits:
    curator, backend = settings.curator, settings.curator.provider
    address = credentials.address(curator, credentials.environment(home, backend))
    is_vendors = credentials.host_of(address).endswith((".openai.com", ".azure.com"))
    is_known_large = is_vendors or (listed_price(curator.model) and not credentials.is_local(address))
    is_small = backend.serves_any_model and not is_known_large
    chars = max(2000, curator.window_chars or (SMALL_WINDOW_CHARS if is_small else WINDOW_CHARS))
    # Thinking counts toward the reply's limit with the hosted models.
    reply_tokens = min(8000, max(900, chars // 7)) if is_small else 16_000
    has_details = not is_small or chars >= DETAILS_FROM_CHARS
    return WindowLimits(chars * 6 // 10, chars * 38 // 100, reply_tokens, has_details, is_small)


def system(space: WindowLimits) -> str:
    names = ["prompt.md"] + ["prompt_details.md"] * space.has_details
    return "\n".join(package_files(__package__).joinpath(name).read_text("utf-8") for name in names)


def schema(settings: Settings, space: WindowLimits) -> dict[str, Any]:
    """Flat and closed, with no unions and nothing optional: the subset that every API enforces.

    A client checks the reply afterwards and pays for another if it fails, so it demands only what we need.
    """

    def array(items: dict[str, Any], most: int) -> dict[str, Any]:
        # A small model repeats itself until it is cut off. Anthropic's API takes no bounds.
        bound = {"maxItems": most} if space.is_small else {}
        return {"type": "array", "items": items, **bound}

    def closed(properties: dict[str, Any]) -> dict[str, Any]:
        is_lenient = settings.curator.provider.client is not None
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
    fields["kind"] = text | {"enum": list(map(str, Kind if space.has_details else [*TAUGHT_KINDS, Kind.FIX]))}
    fields["relation"] = text | {"enum": ["new", "same", "refines", "conflicts"]}
    each = _DETAILED_PROPOSAL_TOKENS if space.has_details else _BASIC_PROPOSAL_TOKENS
    return closed({"proposals": array(closed(fields), space.reply_tokens // each)})


def parse(text: str) -> list[Proposal | None]:
    """None stands for a malformed proposal. Raises ValueError if the reply is no list of proposals at all."""
    # Not msgspec's decoder, which refuses the whole reply for half a surrogate pair in one proposal.
    reply = json.loads(text.strip().removeprefix("```json").strip("`"))
    return list(map(_proposal, msgspec.convert(reply, Reply).proposals))


def _proposal(given: object) -> Proposal | None:
    try:
        fields = msgspec.json.decode(msgspec.json.encode(given), type=dict[str, Any])
        for name in ("kind", "relation", "lesson_id"):  # structured output does not guarantee an enum's case
            fields[name] = str(fields.get(name) or "").strip().lower() or None
        return msgspec.convert({name: one for name, one in fields.items() if one is not None}, Proposal)
    except ValueError:
        return None


def render(store: Store, settings: Settings, window: Window) -> str:
    space = limits(store.home, settings)
    # A lesson that is not shown may be proposed again, so lessons also get room that the events leave.
    room = space.known + max(0, min(space.events - window.size, space.events // 2))
    queries = [f"{one.text} {one.output}" for one in window.new_events if one.kind == "user" or one.failed]
    files = read(store, settings, window.project_id)
    parts = [
        f'<instructions file="{_inert(name)}">\n{_inert(text)}\n</instructions>'
        for name, text in closest(files, queries, space.known * 2 // 5)
    ]
    parts += _known_lessons(store, window.project_id, queries, room - sum(map(len, parts)))
    for (_, routine), group in groupby(
        window.in_order(), lambda passage: (passage.session.id, passage.routine)
    ):
        passages = list(group)
        lines = [line for passage in passages for line in passage.lines]
        if routine:
            parts += [f'<routine runs="{passages[0].runs}">', *map(_line, lines), "</routine>"]
        else:
            parts += [f'<session date="{_date(lines[0].event.at)}">', *_dated(lines), "</session>"]
    ask = "Propose the lessons in this window, if there are any, as JSON."
    return "\n".join(["<window>", *parts, "</window>", ask])


def _known_lessons(store: Store, project_id: str, queries: list[str], chars: int) -> list[str]:
    """All if they fit, else the closest to each message and failure. A superseded one has a successor."""
    where = Filter(projects=[project_id, None], statuses=[*LIVE, *_REJECTED, Status.ARCHIVED])
    candidates = store.lessons.find(where, limit=chars // 50 + 1)
    if sum(len(lesson.text) + len(lesson.reason) + 90 for lesson in candidates) > chars:
        closest = zip_longest(*(store.lessons.similar(query, where, SHORTLIST) for query in queries))
        candidates = [lesson for rank in closest for lesson in rank if lesson] + candidates
    chosen = []
    for lesson in {lesson.id: lesson for lesson in candidates}.values():
        if lesson.merged_into:
            continue
        shown = _lesson(store, lesson)
        chars -= len(shown) + 1
        if chars < 0:
            break
        chosen.append(shown)
    return chosen


def _inert(text: str) -> str:
    """Text that cannot close our tags or pose as the user."""
    return _OUR_TAGS.sub("‹", text)


def _date(at: float) -> str:
    return iso(at)[:16]


def _lesson(store: Store, lesson: Lesson) -> str:
    note = f" (dismissed: {lesson.reason or 'no reason given'})" if lesson.status in _REJECTED else ""
    date = _date(intake.last_taught(store.lessons.evidence(lesson.id)) or lesson.created_at)
    trigger = lesson.trigger and f" (trigger: {lesson.trigger[:200]})"
    text = _inert(lesson.text[:400] + trigger + note[:200])
    return f'<lesson id="{lesson.id}" kind="{lesson.kind}" date="{date}">{text}</lesson>'


def _dated(lines: list[Line]) -> Iterator[str]:
    """A session's lines, with the time again where it went on hours or days later."""
    stated = lines[0].event.at
    for line in lines:
        if line.event.kind == "user" and line.event.at - stated > 3 * HOUR:
            stated = line.event.at
            yield f'<later date="{_date(stated)}"/>'
        yield _line(line)


def _line(line: Line) -> str:
    event = line.event
    attributes = ' confirmed="yes"' if line.confirmed else ""
    if event.kind == "command":
        attributes = f' result="{_RESULTS.get(event.outcome, event.outcome)}"'
    output = f"<output>{_inert(line.output)}</output>" if line.output else ""
    return f"<{event.kind}{attributes}>{_inert(line.text)}</{event.kind}>{output}"
