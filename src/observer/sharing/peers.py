"""Lessons that other tools wrote: instinct files, a queue log, and two JSON lists."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct

from observer.core.errors import ObserverError
from observer.core.files import read_text
from observer.core.model import Kind, Status
from observer.lessons.render import documents
from observer.store.projects import HASHED

_REJECTED = {"dismissed": Status.DISMISSED, "quarantined": Status.DISMISSED, "deactivated": Status.DISMISSED}
_FENCE = re.compile(r"(?m)^---[ \t]*$")


class Foreign(Struct):
    text: str
    tool: str
    kind: Kind = Kind.RULE
    trigger: str = ""
    confidence: float | None = None
    status: Status = Status.PENDING
    folder: str = ""  # its project, where the file names one: a path, or a hash of one


class _Reflection(Struct):
    message: str
    type: str = "auto"
    project: str = ""
    confidence: float | None = None


class _RcLesson(Struct):
    text: str
    status: str = ""


class _RcFile(Struct):
    lessons: list[_RcLesson]


class _Record(Struct):
    body: str
    trigger: str = ""
    lifecycle: dict[str, Any] = {}
    scope: dict[str, Any] = {}


class _QueueLine(Struct):
    candidate_id: str
    event_type: str
    record: _Record | None = None
    next_status: str = ""


def read(path: Path, text: str) -> list[Foreign | None] | None:
    """The file's lessons, with None for each entry that is no lesson. None if it is no lesson file."""
    try:
        if path.suffix.lower() in (".md", ".yaml", ".yml"):
            return list(_instincts(path, text)) or None
        if '"candidate_id"' in text[:2000] and '"event_type"' in text[:2000]:
            return list(_queue(text))
        if path.suffix.lower() == ".json":
            return _lists(msgspec.json.decode(text))
    except (ValueError, RecursionError) as error:
        raise ObserverError(
            f"Cannot import {path}: {error}. Mend or move that file. Nothing was imported."
        ) from None
    return None


def _lists(content: Any) -> list[Foreign | None] | None:
    if isinstance(content, dict) and "lessons" in content:
        lessons = msgspec.convert(content, _RcFile).lessons
        return [Foreign(one.text, "rc", status=_REJECTED.get(one.status, Status.PENDING)) for one in lessons]
    if isinstance(content, list):
        return [
            # Praise says that something went well, but not what.
            None
            if one.type == "positive"
            else Foreign(
                re.sub(r"(?i)^remember:\s*", "", one.message),
                "claude-reflect",
                Kind.RULE if one.type == "explicit" else Kind.CORRECTION,
                confidence=one.confidence,
                folder=one.project,
            )
            for one in msgspec.convert(content, list[_Reflection], strict=False)
        ]
    return None


def _queue(text: str) -> Iterator[Foreign]:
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
    for record in records.values():
        status = _REJECTED.get(str(record.lifecycle.get("status")), Status.PENDING)
        folder = _hashed(record.scope.get("project_id"), record.scope.get("project"))
        yield Foreign(record.body, "arcforge", trigger=record.trigger, status=status, folder=folder)


def _instincts(path: Path, text: str) -> Iterator[Foreign]:
    """Each `---` line opens or closes front matter, and one file may hold several instincts."""
    parts = _FENCE.split(text)
    if len(parts) == 2 and "id" in documents.front_matter(parts[1]):
        raise ValueError("its front matter is not closed by a line of ---")
    for head, content in zip(parts[1::2], parts[2::2], strict=False):
        fields = documents.front_matter(head)
        if "title" in fields and "id" not in fields and "scope" in fields:
            yield Foreign(content.strip() or fields["title"], "rc", Kind.FACT)
        elif "id" in fields and "kind" in fields and "trigger" not in fields:
            yield Foreign(content.strip(), "observer", msgspec.convert(fields["kind"], Kind))
        elif "id" in fields:
            action = re.search(r"(?msi)^##[ \t]+Action[ \t]*\n(.*?)(?=^## |\Z)", content)
            lesson = (
                action[1] if action else fields.get("action") or re.sub(r"(?m)^#.*$", "", content)
            ).strip()
            if not lesson:
                raise ValueError(f"the instinct {fields['id']} has no text under ## Action")
            yield Foreign(
                lesson,
                "arcforge" if "last_confirmed" in fields else "ECC",
                trigger=fields.get("trigger", ""),
                folder=_instinct_folder(path, fields, content),
                confidence=_confidence(fields.get("confidence", "")),
                status={".disabled": Status.DISMISSED, "archived": Status.ARCHIVED}.get(
                    path.parent.name, Status.PENDING
                ),
            )


def _hashed(project_id: object, name: object) -> str:
    return f"{HASHED}{project_id}/{name}" if project_id else ""


def _instinct_folder(path: Path, fields: dict[str, str], content: str) -> str:
    """ECC keeps each project's root in a file above its instincts. arcforge has only a hash of it."""
    described = next((one for folder in path.parents[:3] if (one := folder / "project.json").is_file()), None)
    if described and (root := msgspec.json.decode(read_text(described), type=dict[str, Any]).get("root")):
        return str(root)
    if scope := re.search(r'"project": "(.*)",\s*"project_id": "(\w+)"', content):
        return _hashed(scope[2], scope[1])
    return _hashed(fields.get("project_id"), fields.get("project_name"))


def _confidence(text: str) -> float | None:
    if text and not re.fullmatch(r"0?\.\d+|[01](?:\.0*)?", text):
        raise ValueError(f"its confidence is {text!r}, where a number from 0 to 1 such as 0.7 belongs")
    return float(text) if text else None
