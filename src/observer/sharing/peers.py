"""Lessons that other tools keep as JSON: arcforge's queue, claude-reflect's, and rc's list."""

import re
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct

from observer.core.model import Kind, Status
from observer.sharing import instincts
from observer.sharing.found import Foreign, Reading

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


def read(path: Path, text: str) -> Reading | None:
    """None if it is no such file."""
    if '"candidate_id"' in text[:2000] and '"event_type"' in text[:2000]:
        return _queue(text)
    content = msgspec.json.decode(text) if path.suffix.lower() == ".json" else None
    if isinstance(content, dict) and "lessons" in content:
        lessons = msgspec.convert(content, _RcFile).lessons
        return Reading([Foreign(one.text, "rc", status=_status(one.status)) for one in lessons])
    if isinstance(content, list) and all(isinstance(one, dict) for one in content):
        return _reflections(msgspec.convert(content, list[_Reflection], strict=False))
    return None


def _status(name: object) -> Status:
    return _REJECTED.get(str(name).lower(), Status.PENDING)


def _reflections(entries: list[_Reflection]) -> Reading:
    reading = Reading()
    for entry in entries:
        text, is_explicit = re.sub(r"(?i)^\s*remember:", "", entry.message).strip(), entry.type == "explicit"
        if is_explicit and len(text) > MAX_PROMPT_CHARS:
            text = re.split(r"(?i)\bremember:", text)[-1].strip().partition("\n")[0]
        # Praise says that something went well, but not what.
        if text and len(text) <= MAX_PROMPT_CHARS and entry.type != "positive":
            kind = Kind.RULE if is_explicit else Kind.CORRECTION
            reading.lessons.append(
                Foreign(text, "claude-reflect", kind, confidence=entry.confidence, folder=entry.project or "")
            )
        else:
            reading.passed_over.append(Foreign(text))
    return reading


def _queue(text: str) -> Reading:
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
    return Reading(
        [
            Foreign(
                record.body,
                "arcforge",
                trigger=record.trigger or "",
                status=_status(record.lifecycle.get("status")),
                folder=instincts.hashed(record.scope.get("project_id"), record.scope.get("project")),
            )
            for record in records.values()
        ]
    )
