"""Reads the lessons of other tools: ECC, arcforge, claude-reflect and rc. Models wrote many of the files."""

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
from observer.lessons.render.documents import Fields, field_text
from observer.sharing.from_markdown import ImportedLesson, ParsedFile
from observer.store.projects import HASHED

_DASHES = re.compile(r"(?m)^---[ \t]*$\n?")
_CODE_FENCE = r"(?:`{3,}|~{3,})"
_OPENS_CODE = re.compile(rf"(?m)^{_CODE_FENCE}(\w*)\s*\Z")
_CLOSES_CODE = re.compile(rf"(?m)^{_CODE_FENCE}[ \t]*$")
_STARTS_WITH_KEY = re.compile(r"(?:\s*#.*\n)*\s*[\w-]+ ?:")
_OWN_KEY = re.compile(r"(?m)^\s*(?:id|trigger|confidence|title) ?:")
_INSTINCT_MARK = re.compile(r"(?im)^[\s-]*(?:trigger|confidence|action) ?:|^#+ \W*action\W*$")
_FOLDER_STATUS = {".disabled": Status.DISMISSED, "archived": Status.ARCHIVED}
_REJECTED = ("dismissed", "quarantined", "deactivated")
_MAX_PROMPT_CHARS = 1000  # claude-reflect stores the whole prompt; a longer one is a task or a pasted log


def read_instincts(path: Path, text: str) -> ParsedFile | None:
    """Read instincts of ECC, arcforge or observer, or rc's facts. Return None for any other file."""
    parsed = ParsedFile()
    # An `id` alone proves nothing: the pages of a documentation site have one too.
    has_instincts = "instincts" in path.parts or _INSTINCT_MARK.search(text)
    for fields, content in _in_plain_yaml(path, text) or _in_front_matter(text):
        if "title" in fields and "scope" in fields and "id" not in fields:
            fact = content.strip() or field_text(fields, "title")
            parsed.lessons.append(ImportedLesson(fact, "rc", Kind.FACT))
        elif "id" in fields and "kind" in fields and "trigger" not in fields:
            kind, own_id = msgspec.convert(fields["kind"], Kind), str(fields["id"])
            parsed.lessons.append(ImportedLesson(content.strip(), "observer", kind, own_id=own_id))
        elif has_instincts and (fields.keys() & {"id", "confidence"} or _sections(content)["action"]):
            _add_instinct(parsed, path, fields, content)
    return parsed if parsed != ParsedFile() else None


def _hashed_folder(project_id: object, name: object) -> str:
    return f"{HASHED}{project_id}/{name}" if project_id else ""


def _in_plain_yaml(path: Path, text: str) -> list[tuple[Fields, str]]:
    """Return the entries of a YAML file that is one instinct, or ECC's export of a list."""
    is_single = re.search(r"(?m)^action ?:", text) and not _DASHES.search(text)
    if path.suffix.lower() == ".md" or not (is_single or re.search(r"(?m)^instincts ?:", text)):
        return []
    fields = documents.parse(re.sub(rf"\A\s*{_CODE_FENCE}.*|\n{_CODE_FENCE}\s*\Z", "", text))
    return [(entry, "") for entry in fields.get("instincts", [fields]) if isinstance(entry, dict)]


def _in_front_matter(text: str) -> Iterator[tuple[Fields, str]]:
    """Yield each front matter with its content. A line of --- may also be a horizontal rule."""
    parts = _DASHES.split(text)
    heads: list[int] = []
    for index, part in enumerate(parts):
        if index and heads[-1:] != [index - 1] and _STARTS_WITH_KEY.match(part) and _OWN_KEY.search(part):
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
    """Return the text under Action and under Trigger, the title, and (key "") the text under the title."""
    lines, found = content.split("\n"), dict.fromkeys(("action", "trigger", "title", ""), "")
    name, level = "", 0
    tokens = MarkdownIt().disable("lheading").parse(content)
    for index, token in enumerate(tokens):
        if token.level or not token.map:
            continue
        if token.type == "heading_open":
            heading = tokens[index + 1].content.strip("*: ")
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


def _add_instinct(parsed: ParsedFile, path: Path, fields: Fields, content: str) -> None:
    sections, name = _sections(content), field_text(fields, "id") or "without an id"
    text = sections["action"] or field_text(fields, "action") or sections[""] or sections["title"]
    if not text:
        parsed.passed_over.append(ImportedLesson(f"The instinct {name} has no text under ## Action."))
        return
    lesson = ImportedLesson(text, "arcforge" if "last_confirmed" in fields else "ECC")
    lesson.trigger = field_text(fields, "trigger") or sections["trigger"]
    lesson.status = _FOLDER_STATUS.get(path.parent.name, Status.PENDING)
    stated = field_text(fields, "confidence")
    lesson.folder, lesson.confidence = _folder(path, fields, content), _confidence(stated)
    if stated and lesson.confidence is None:
        parsed.notes.append(
            f"the instinct {name} has the confidence {stated!r}, which is not from 0 to 1 and is ignored."
        )
    parsed.lessons.append(lesson)


def _folder(path: Path, fields: Fields, content: str) -> str:
    """ECC keeps each project's root in a file above its instincts. arcforge has only a hash of it."""
    described = next(filter(Path.is_file, (folder / "project.json" for folder in path.parents[:3])), None)
    if described and (root := msgspec.json.decode(read_text(described), type=dict[str, Any]).get("root")):
        return str(root)
    if scope := re.search(r'"project": "(.*)",\s*"project_id": "(\w+)"', content):
        return _hashed_folder(scope[2], scope[1])
    return _hashed_folder(field_text(fields, "project_id"), field_text(fields, "project_name"))


def _confidence(text: str) -> float | None:
    if not (match := re.fullmatch(r"(\d*[.,]?\d+) ?(%?)", text)):
        return None
    number = float(match[1].replace(",", ".")) / (100 if match[2] else 1)
    return number if number <= 1 else None


# JSON


class _Reflection(Struct):
    message: str
    type: str | None = None
    project: str | None = None
    confidence: float | None = None


class _RcLesson(Struct):
    text: str
    status: str | None = None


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
    """Read arcforge's queue, claude-reflect's, or rc's list. Return None for any other file."""
    if '"candidate_id"' in text[:2000] and '"event_type"' in text[:2000]:
        return _queue(text)
    content = msgspec.json.decode(text) if path.suffix.lower() == ".json" else None
    if isinstance(content, dict) and "lessons" in content:
        entries = msgspec.convert(content["lessons"], list[_RcLesson])
        return ParsedFile(
            [ImportedLesson(entry.text, "rc", status=_status(entry.status)) for entry in entries]
        )
    if isinstance(content, list) and all(isinstance(entry, dict) for entry in content):
        return _reflections(msgspec.convert(content, list[_Reflection], strict=False))
    return None


def _status(name: object) -> Status:
    return Status.DISMISSED if str(name).lower() in _REJECTED else Status.PENDING


def _reflections(entries: list[_Reflection]) -> ParsedFile:
    parsed = ParsedFile()
    for entry in entries:
        text, is_explicit = re.sub(r"(?i)^\s*remember:", "", entry.message).strip(), entry.type == "explicit"
        if is_explicit and len(text) > _MAX_PROMPT_CHARS:
            text = re.split(r"(?i)\bremember:", text)[-1].strip().partition("\n")[0]
        # Praise says that something went well, but not what.
        if text and len(text) <= _MAX_PROMPT_CHARS and entry.type != "positive":
            kind = Kind.RULE if is_explicit else Kind.CORRECTION
            lesson = ImportedLesson(text, "claude-reflect", kind, confidence=entry.confidence)
            lesson.folder = entry.project or ""
            parsed.lessons.append(lesson)
        else:
            parsed.passed_over.append(ImportedLesson(text))
    return parsed


def _queue(text: str) -> ParsedFile:
    """Replay arcforge's log of events."""
    lessons: dict[str, ImportedLesson] = {}
    for number, line in enumerate(text.split("\n"), 1):
        if not line.strip():
            continue
        try:
            event = msgspec.json.decode(line, type=_QueueLine)
        except ValueError as error:
            raise ValueError(f"line {number}: {error}") from None
        if record := event.record:
            lessons[event.candidate_id] = ImportedLesson(
                record.body,
                "arcforge",
                trigger=record.trigger or "",
                status=_status(record.lifecycle.get("status")),
                folder=_hashed_folder(record.scope.get("project_id"), record.scope.get("project")),
            )
        elif event.next_status and event.candidate_id in lessons:
            lessons[event.candidate_id].status = _status(event.next_status)
    return ParsedFile(list(lessons.values()))
