"""A window as the request that a model gets, and the model's reply as proposals."""

import re
from importlib.resources import files as package_files
from itertools import groupby, zip_longest
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from observer.config.settings import Settings
from observer.core.agents import INSTRUCTION_FILES
from observer.core.model import Kind, Lesson, Status
from observer.core.redact import excerpt
from observer.core.times import iso
from observer.curator.windows import Line, Window
from observer.lessons.grounding import Proposal
from observer.lessons.render import blocks
from observer.store.lessons import Filter
from observer.store.store import Store

SHORTLIST = 20
_PROPOSAL_TOKENS = 150
_LIST_ITEMS = 20
_OUR_TAGS = re.compile(
    r"(?i)<(?=\s*/?\s*(?:window|instructions|lessons?|session|routine|user|agent|command|output|edit|skill)\b)"
)
_RESULTS = {"masked": "exit 0, but the output shows a failure", "denied": "refused", "running": "unknown"}


class WindowLimits(NamedTuple):
    events: int
    lessons: int
    instructions: int
    reply_tokens: int


class Reply(msgspec.Struct):
    proposals: list[dict[str, Any]]


def limits(settings: Settings) -> WindowLimits:
    chars = max(2000, settings.curator.window_chars or settings.curator.provider.window_chars)
    # Thinking counts toward the reply's limit with the hosted models.
    reply_tokens = min(8000, max(900, chars // 7)) if settings.curator.provider.has_small_context else 8000
    return WindowLimits(chars * 6 // 10, chars // 4, chars * 15 // 100, reply_tokens)


def system() -> str:
    return package_files("observer.curator.model").joinpath("prompt.md").read_text("utf-8")


def schema(settings: Settings) -> dict[str, Any]:
    """Flat and closed, with no unions: the subset that every backend enforces."""

    def array(items: dict[str, Any], most: int) -> dict[str, Any]:
        # A small model repeats itself until it is cut off. Anthropic's API takes no bounds.
        bound = {"maxItems": most} if settings.curator.provider.has_small_context else {}
        return {"type": "array", "items": items, **bound}

    text = {"type": "string"}
    fields: dict[str, Any] = {
        field.name: array(text, _LIST_ITEMS) if field.type == list[str] else text
        for field in msgspec.structs.fields(Proposal)
    }
    fields["kind"] = text | {"enum": list(map(str, Kind))}
    fields["relation"] = text | {"enum": ["new", "same", "conflicts"]}
    fields["lesson_id"] = {"type": ["string", "null"]}

    def closed(properties: dict[str, Any], required: list[str]) -> dict[str, Any]:
        return {
            "type": "object",
            "properties": properties,
            "required": required,
            "additionalProperties": False,
        }

    proposal = closed(fields, ["kind", "text", "quotes", "relation"])
    most = limits(settings).reply_tokens // _PROPOSAL_TOKENS
    return closed({"proposals": array(proposal, most)}, ["proposals"])


def parse(text: str) -> list[Proposal]:
    """Raises ValueError for a reply that does not fit the schema."""
    given = msgspec.json.decode(text.strip().removeprefix("```json").strip("`"), type=Reply).proposals
    return [msgspec.convert({k: v for k, v in fields.items() if v is not None}, Proposal) for fields in given]


def instructions(store: Store, project_id: str) -> str:
    """What the project tells its agents already, without the block that we wrote there."""
    project = store.projects.get(project_id)
    root = Path(project.path if project else "")
    paths = dict.fromkeys((root / name).resolve() for name in INSTRUCTION_FILES) if root.is_absolute() else {}
    # A cloned repository could link its CLAUDE.md to any file of the user's.
    inside = [path for path in paths if path.is_relative_to(root) and path.is_file()]
    return "\n".join(blocks.outside(path.read_text("utf-8-sig", errors="replace")) for path in inside).strip()


def known_lessons(store: Store, window: Window, chars: int) -> list[Lesson]:
    """The lessons to show the model: all if they fit, else the closest to each message and failure."""
    where = Filter(projects=[window.project_id, None])
    candidates = store.lessons.find(where, limit=chars // 50 + 1)
    if sum(len(_lesson(lesson)) for lesson in candidates) > chars:
        queries = [f"{e.text} {e.output}" for e in window.new_events if e.kind == "user" or e.failed]
        closest = zip_longest(*(store.lessons.similar(query, where, SHORTLIST) for query in queries))
        candidates = [lesson for rank in closest for lesson in rank if lesson] + candidates
    chosen = []
    for lesson in {lesson.id: lesson for lesson in candidates}.values():
        chars -= len(_lesson(lesson))
        if chars < 0:
            break
        chosen.append(lesson)
    return chosen


def render(store: Store, settings: Settings, window: Window) -> str:
    space = limits(settings)
    parts = ["<window>"]
    if told := instructions(store, window.project_id):
        parts.append(f"<instructions>\n{_inert(excerpt(told, space.instructions))}\n</instructions>")
    parts += map(_lesson, known_lessons(store, window, space.lessons))
    for (_, routine), group in groupby(
        window.in_order(), lambda passage: (passage.session.id, passage.routine)
    ):
        passages = list(group)
        lines = [_line(line) for passage in passages for line in passage.lines]
        if routine:
            parts += [f'<routine runs="{passages[0].runs}">', *lines, "</routine>"]
        else:
            parts += [f'<session date="{iso(passages[0].lines[0].event.at)[:16]}">', *lines, "</session>"]
    return "\n".join([*parts, "</window>", "Propose the lessons in this window, if there are any, as JSON."])


def _inert(text: str) -> str:
    """Text that cannot close our tags or pose as the user."""
    return _OUR_TAGS.sub("‹", text)


def _lesson(lesson: Lesson) -> str:
    rejected = lesson.status in (Status.DISMISSED, Status.QUARANTINED)
    note = f" (dismissed: {lesson.reason or 'no reason given'})" if rejected else ""
    return f'<lesson id="{lesson.id}" kind="{lesson.kind}">{_inert(lesson.text[:400] + note[:200])}</lesson>'


def _line(line: Line) -> str:
    event = line.event
    text = event.text
    if len(text) > line.chars:
        text = "… " + text[-line.chars :] if event.kind == "agent" else text[: line.chars] + " …"
    attributes = ' confirmed="yes"' if line.confirmed else ""
    if event.kind == "command":
        attributes = f' result="{_RESULTS.get(event.outcome, event.outcome)}"'
    output = (
        f"<output>{_inert(event.output[: line.chars])}</output>" if event.output and line.shows_output else ""
    )
    return f"<{event.kind}{attributes}>{_inert(text)}</{event.kind}>{output}"
