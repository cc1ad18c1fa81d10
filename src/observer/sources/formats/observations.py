"""observations.jsonl: our own line format (docs/formats.md), and those of arcforge, ECC and rc."""

import json
import os
import re
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct

from observer.core.model import Activity, Event, Outcome, digest
from observer.sources.lines import read_companion
from observer.sources.reader import Reader, outcome_of, tool_kind
from observer.store.projects import HASHED

_HOOK_EVENTS = ("shown", "warned", "blocked", "insisted")
_OWN_EVENTS = ("message", "tool", *_HOOK_EVENTS)
_PEER_EVENTS = ("tool_start", "tool_end", "tool_complete", "parse_error")
_OWN_OUTCOMES: dict[str, Outcome] = {"passed": "passed", "failed": "failed"}
_ARCFORGE_OUTCOMES: dict[str, Outcome] = {"success": "passed", "error": "failed"}
# ECC cuts its JSON off at 5000 characters, so it may not parse.
_ECC_TARGET = re.compile(r'"(?:command|file_path|skill)":\s*"((?:[^"\\]|\\u[0-9a-f]{4}|\\["\\/bfnrt])*)')
_ECC_FAILURE = re.compile(
    r'"is_error":\s*true|"(?:exit_code|exitCode)":\s*[1-9]|^(?:Error: )?Exit code [1-9]'
)
_decode_object = msgspec.json.Decoder(dict[str, Any]).decode


class Line(Struct, omit_defaults=True):
    event: str = ""
    ts: str | float | None = None
    id: str = ""
    session: str = ""
    cwd: str = ""
    role: str = ""
    text: str | None = None
    tool: str = ""
    input: str = ""
    output: str = ""
    outcome: str = ""
    exit_code: int | None = None
    duration_ms: float | None = None
    tokens: int = 0
    lessons: list[str] = []
    # Only in other tools' lines:
    timestamp: str | None = None
    project: str = ""
    project_id: str = ""
    project_name: str = ""
    path: str = ""
    skill: str = ""
    target: str | None = None


class Observations(Reader):
    agent = "observations"

    @staticmethod
    def recognises(record: dict[str, Any]) -> bool:
        event = _word(str(record.get("event")))
        return event in _OWN_EVENTS + _PEER_EVENTS or {"ts", "tool", "target"} <= record.keys()

    def read(self, line: bytes) -> None:
        # Scripts write null for what they do not know, and count their sessions and lines.
        fields = {key: value for key, value in _decode_object(line).items() if value is not None}
        fields |= {key: str(fields[key]) for key in ("id", "session") if isinstance(fields.get(key), int)}
        record = msgspec.convert(fields, Line, strict=False)
        record.event, record.role, record.outcome = map(_word, (record.event, record.role, record.outcome))
        self.take(record, line.strip())

    def take(self, record: Line, raw: bytes) -> Event | None:
        self.move_clock(record.ts or record.timestamp)
        if record.event in _HOOK_EVENTS:
            self.batch.activity += [
                Activity(lesson, record.session, record.event, self.state.at) for lesson in record.lessons
            ]
            return None
        identity = record.id or self._identity(raw)
        if record.event in ("message", "tool"):
            event = self._take_own(record, identity)
        elif record.event in _PEER_EVENTS:
            event = self._take_paired(record, identity)
        elif record.target is not None:
            event = self._take_rc(record, identity)
        else:
            raise ValueError("its `event` is neither message nor tool")
        if event:
            event.from_log = not record.id or event.kind == "user"
        return event

    def _identity(self, raw: bytes) -> str:
        """A line without an id is known by its content, and by its place in a run of identical lines."""
        content = digest(raw)
        previous, repeats = self.state.notes.get("previous", (0, 0))
        repeats = repeats + 1 if previous == content else 0
        self.state.notes["previous"] = (content, repeats)
        return f"{content}:{repeats}"

    def _enter(self, session: str, folder: str) -> None:
        """A log without sessions gets one a day for each folder."""
        self.state.session = session or f"{int(self.state.at // 86400)}-{digest(folder) % 16**8:08x}"
        self.move_to(folder)
        if not self.state.away:
            self.batch.places.setdefault(self.state.session, (folder, ""))

    def _take_own(self, record: Line, identity: str) -> Event | None:
        if not record.cwd:
            raise ValueError("it needs a `cwd`")
        if record.event == "message" and (record.role not in ("user", "agent") or record.text is None):
            raise ValueError("a message needs a `text`, and a `role` of user or agent")
        self._enter(record.session, os.path.expanduser(record.cwd))
        self.count_tokens(identity, record.tokens)
        if record.event == "message":
            return (self.add_typed if record.role == "user" else self.add_reply)(identity, record.text or "")
        kind = tool_kind(record.tool)
        kind = tool_kind(record.tool.strip().capitalize()) if kind == "tool" else kind
        event = self.start_call(identity, kind, record.tool, record.input)
        outcome = _OWN_OUTCOMES.get(record.outcome) or outcome_of(record.exit_code)
        seconds = -1 if record.duration_ms is None else record.duration_ms / 1000
        self.end_call(identity, outcome, record.output, record.exit_code, seconds)
        return event

    def _take_paired(self, record: Line, identity: str) -> Event | None:
        """arcforge and ECC log a call's start and end, to be paired by session, tool and order."""
        if record.event == "parse_error":
            raise ValueError("the tool that wrote the log could not parse this call")
        is_ecc = record.timestamp is not None
        session = record.session if is_ecc else record.session.removeprefix("session-")
        folder = self._ecc_folder(record) if is_ecc else f"{HASHED}{record.project_id}/{record.project}"
        self._enter(session, folder)
        if record.event == "tool_start":
            kind, target = tool_kind(record.tool), record.input or record.path or record.skill
            if is_ecc and (found := _ECC_TARGET.search(record.input)):
                target = json.loads(f'"{found[1]}"', strict=False)
            return self.start_call(identity, kind, record.tool, "" if kind == "tool" else target)
        calls = self.state.open_calls.items()
        starts = [(id, call.at) for id, call in calls if (call.session, call.tool) == (session, record.tool)]
        # A failed call may have no end, so an end belongs to the latest start, or to those made with it.
        call_id = next((id for id, at in starts if starts[-1][1] - at < 0.5), "")
        outcome = _ARCFORGE_OUTCOMES.get(record.outcome, "unknown")
        if is_ecc:
            outcome = "failed" if _ECC_FAILURE.search(record.output) else "passed"
        self.end_call(call_id, outcome, _ecc_output(record.output))
        return None

    def _ecc_folder(self, record: Line) -> str:
        roots = self.state.notes.setdefault("roots", {})
        if record.project_id not in roots:
            files = filter(Path.exists, (folder / "project.json" for folder in self.path.parents[:2]))
            root = next((json.loads(read_companion(path)).get("root") for path in files), None)
            roots[record.project_id] = root or f"{HASHED}{record.project_id or 'none'}/{record.project_name}"
        return str(roots[record.project_id])

    def _take_rc(self, record: Line, identity: str) -> Event:
        self._enter("", str(self.folder_above(".rc")))
        event = self.start_call(identity, tool_kind(record.tool), record.tool, record.target or "")
        self.end_call(identity, "unknown", seconds=-1)
        return event


def _word(value: str) -> str:
    return value.strip().lower()


def _ecc_output(text: str) -> str:
    try:
        fields = _decode_object(text)
    except ValueError:
        return text
    return "\n".join(str(fields[name]) for name in ("stdout", "stderr", "error") if fields.get(name))
