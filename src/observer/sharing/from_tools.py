"""Lessons that other tools keep as JSON: arcforge's queue, claude-reflect's, and rc's list."""

import re
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path
from typing import Any

import msgspec
from markdown_it import MarkdownIt
from msgspec import Struct

from observer.core.errors import ObserverError
from observer.core.files import read_text
from observer.core.model import Kind, Status
from observer.lessons.render import documents
from observer.lessons.render.documents import Fields
from observer.sharing.from_markdown import ImportedLesson, ParsedFile
from observer.store.projects import HASHED

# The instinct files of ECC and arcforge, rc's facts and our own instincts. Models wrote many of them.
_RULE = re.compile(r"(?m)^---[ \t]*$\n?")
_CODE_FENCE = r"(?:`{3,}|~{3,})"
_OPENS_CODE = re.compile(rf"(?m)^{_CODE_FENCE}(\w*)\s*\Z")
_CLOSES_CODE = re.compile(rf"(?m)^{_CODE_FENCE}[ \t]*$")
_STARTS_WITH_KEY = re.compile(r"(?:\s*#.*\n)*\s*[\w-]+ ?:")
_OWN_KEY = re.compile(r"(?m)^\s*(?:id|trigger|confidence|title) ?:")
_INSTINCT_MARK = re.compile(r"(?im)^[\s-]*(?:trigger|confidence|action) ?:|^#+ \W*action\W*$")
_FOLDER_STATUS = {".disabled": Status.DISMISSED, "archived": Status.ARCHIVED}


def read_instinct(path: Path, text: str) -> ParsedFile | None:
    """None if it is no such file."""
    reading = ParsedFile()
    # An `id` alone proves nothing: the pages of a documentation site have one too.
    has_instincts = "instincts" in path.parts or _INSTINCT_MARK.search(text)
    for fields, content in _listed(path, text) or _fenced(text):
        if "title" in fields and "scope" in fields and "id" not in fields:
            fact = content.strip() or documents.front_matter_text(fields, "title")
            reading.lessons.append(ImportedLesson(fact, "rc", Kind.FACT))
        elif "id" in fields and "kind" in fields and "trigger" not in fields:
            kind = msgspec.convert(fields["kind"], Kind)
            reading.lessons.append(
                ImportedLesson(content.strip(), "observer", kind, own_id=str(fields["id"]))
            )
        elif has_instincts and (fields.keys() & {"id", "confidence"} or _sections(content)["action"]):
            _add_instinct(reading, path, fields, content)
    return reading if reading != ParsedFile() else None


def hashed(project_id: object, name: object) -> str:
    return f"{HASHED}{project_id}/{name}" if project_id else ""


def _listed(path: Path, text: str) -> list[tuple[Fields, str]]:
    """Plain YAML: one instinct, or ECC's export of a list."""
    is_one = re.search(r"(?m)^action ?:", text) and not _RULE.search(text)
    if path.suffix.lower() == ".md" or not (is_one or re.search(r"(?m)^instincts ?:", text)):
        return []
    fields = documents.parse(re.sub(rf"\A\s*{_CODE_FENCE}.*|\n{_CODE_FENCE}\s*\Z", "", text))
    return [(one, "") for one in fields.get("instincts", [fields]) if isinstance(one, dict)]


def _fenced(text: str) -> Iterator[tuple[Fields, str]]:
    """Each front matter with its content. A line of --- may also be a horizontal rule in the content."""
    parts = _RULE.split(text)
    heads: list[int] = []
    for index, part in enumerate(parts):
        if index and index - 1 not in heads and _STARTS_WITH_KEY.match(part) and _OWN_KEY.search(part):
            heads.append(index)
    if heads and heads[-1] == len(parts) - 1:
        if not re.search(r"(?m)^action ?:", parts[-1]):
            raise ObserverError("its front matter is not closed. End it with a line of ---.")
        parts.append("")
    is_in_code = bool(heads) and _has_unpaired_fence("".join(parts[: heads[0]]))
    for head, following in pairwise([*heads, len(parts)]):
        content = "\n---\n".join(parts[head + 1 : following])
        if is_in_code:
            content = _without_wrapper(content, is_last=following == len(parts))
        yield documents.parse(parts[head]), content


def _without_wrapper(content: str, *, is_last: bool) -> str:
    """Models copy the code fence around the example that they were shown, or around its front matter."""
    if not is_last:
        content = _OPENS_CODE.sub("", content)
    closers = list(_CLOSES_CODE.finditer(content))
    if closers and not content[: closers[0].start()].strip():
        return content[closers[0].end() :]
    return content[: closers[-1].start()] if closers and _has_unpaired_fence(content) else content


def _has_unpaired_fence(text: str) -> bool:
    return len(re.findall(rf"(?m)^{_CODE_FENCE}", text)) % 2 == 1


def _sections(content: str) -> dict[str, str]:
    """The text under Action and under Trigger, the title, and as "" the text under it."""
    lines, found = content.split("\n"), dict.fromkeys(("action", "trigger", "title", ""), "")
    name, level = "", 0
    tokens = MarkdownIt().disable("lheading").parse(content)
    for token, following in pairwise([*tokens, None]):
        if token is None or token.level or not token.map:
            continue
        if token.type == "heading_open" and following:
            heading = following.content.strip("*: ")
            if not (name == "action" and int(token.tag[1]) > level and heading.lower() != "evidence"):
                name, level = heading.lower(), int(token.tag[1])
                if name not in ("action", "trigger", "evidence") and not found["title"]:
                    name, found["title"] = "", heading
        elif token.type == "hr":
            name = name and "other"
        elif name in found and (name or token.info != "json"):
            block = "\n".join(lines[slice(*token.map)]).strip()
            found[name] = f"{found[name]}\n\n{block}".strip()
    return found


def _add_instinct(reading: ParsedFile, path: Path, fields: Fields, content: str) -> None:
    sections, name = _sections(content), documents.front_matter_text(fields, "id") or "without an id"
    text = (
        sections["action"]
        or documents.front_matter_text(fields, "action")
        or sections[""]
        or sections["title"]
    )
    if not text:
        reading.passed_over.append(ImportedLesson(f"The instinct {name} has no text under ## Action."))
        return
    stated = documents.front_matter_text(fields, "confidence")
    if (confidence := _confidence(stated)) is None and stated:
        reading.notes.append(
            f"the instinct {name} has the confidence {stated!r}, no number from 0 to 1: it is not kept."
        )
    reading.lessons.append(
        ImportedLesson(
            text,
            "arcforge" if "last_confirmed" in fields else "ECC",
            trigger=documents.front_matter_text(fields, "trigger") or sections["trigger"],
            folder=_folder(path, fields, content),
            confidence=confidence,
            status=_FOLDER_STATUS.get(path.parent.name, Status.PENDING),
        )
    )


def _folder(path: Path, fields: Fields, content: str) -> str:
    """ECC keeps each project's root in a file above its instincts. arcforge has only a hash of it."""
    described = next((one for folder in path.parents[:3] if (one := folder / "project.json").is_file()), None)
    if described and (root := msgspec.json.decode(read_text(described), type=dict[str, Any]).get("root")):
        return str(root)
    if scope := re.search(r'"project": "(.*)",\s*"project_id": "(\w+)"', content):
        return hashed(scope[2], scope[1])
    return hashed(
        documents.front_matter_text(fields, "project_id"), documents.front_matter_text(fields, "project_name")
    )


def _confidence(text: str) -> float | None:
    if not (match := re.fullmatch(r"(\d*[.,]?\d+) ?(%?)", text)):
        return None
    number = float(match[1].replace(",", ".")) / (100 if match[2] else 1)
    return number if number <= 1 else None


_REJECTED = {"dismissed": Status.DISMISSED, "quarantined": Status.DISMISSED, "deactivated": Status.DISMISSED}
# claude-reflect stores the whole prompt. A longer one is a task or a pasted log.
MAX_PROMPT_CHARS = 1000


class _Reflection(Struct):
    message: str
    type: str | None = None
    project: str | None = None
    confidence: float | None = None


class _RcLesson(Struct):
    text: str
    status: str | None = None


class _RcFile(Struct):
    lessons: list[_RcLesson]


class _Record(Struct):
    body: str
    trigger: str | None = None
    lifecycle: dict[str, Any] = {}
    scope: dict[str, Any] = {}


class _QueueLine(Struct):
    candidate_id: str
    event_type: str
    record: _Record | None = None
    next_status: str | None = None


def read_json(path: Path, text: str) -> ParsedFile | None:
    """None if it is no such file."""
    if '"candidate_id"' in text[:2000] and '"event_type"' in text[:2000]:
        return _queue(text)
    content = msgspec.json.decode(text) if path.suffix.lower() == ".json" else None
    if isinstance(content, dict) and "lessons" in content:
        lessons = msgspec.convert(content, _RcFile).lessons
        return ParsedFile([ImportedLesson(one.text, "rc", status=_status(one.status)) for one in lessons])
    if isinstance(content, list) and all(isinstance(one, dict) for one in content):
        return _reflections(msgspec.convert(content, list[_Reflection], strict=False))
    return None


def _status(name: object) -> Status:
    return _REJECTED.get(str(name).lower(), Status.PENDING)


def _reflections(entries: list[_Reflection]) -> ParsedFile:
    reading = ParsedFile()
    for entry in entries:
        text, is_explicit = re.sub(r"(?i)^\s*remember:", "", entry.message).strip(), entry.type == "explicit"
        if is_explicit and len(text) > MAX_PROMPT_CHARS:
            text = re.split(r"(?i)\bremember:", text)[-1].strip().partition("\n")[0]
        # Praise says that something went well, but not what.
        if text and len(text) <= MAX_PROMPT_CHARS and entry.type != "positive":
            kind = Kind.RULE if is_explicit else Kind.CORRECTION
            reading.lessons.append(
                ImportedLesson(
                    text, "claude-reflect", kind, confidence=entry.confidence, folder=entry.project or ""
                )
            )
        else:
            reading.passed_over.append(ImportedLesson(text))
    return reading


def _queue(text: str) -> ParsedFile:
    records: dict[str, _Record] = {}
    for number, line in enumerate(text.split("\n"), 1):
        if line.strip():
            try:
                event = msgspec.json.decode(line, type=_QueueLine)
            except ValueError as error:
                raise ValueError(f"line {number}: {error}") from None
            if event.record:
                records[event.candidate_id] = event.record
            elif event.next_status and event.candidate_id in records:
                records[event.candidate_id].lifecycle["status"] = event.next_status
    return ParsedFile(
        [
            ImportedLesson(
                record.body,
                "arcforge",
                trigger=record.trigger or "",
                status=_status(record.lifecycle.get("status")),
                folder=hashed(record.scope.get("project_id"), record.scope.get("project")),
            )
            for record in records.values()
        ]
    )
