"""What all readers share. Events are made only here, so no format can skip redaction."""

from pathlib import Path
from typing import Any, ClassVar

from msgspec import Struct

from observer.core import times
from observer.core.agents import EDIT_TOOLS, INSTRUCTION_FILES, SHELL_TOOLS, SKILL_TOOLS
from observer.core.model import Event, EventKind, Outcome, Sighting, digest
from observer.core.redact import excerpt
from observer.sources import output

MAX_OPEN_CALLS = 64


class Memory(Struct, omit_defaults=True):
    """What a reader carries from one line to the next. It is stored with the file's position."""

    session: str = ""
    folder: str = ""
    origin: str = ""
    at: float = 0
    open_calls: dict[str, Event] = {}
    reply: str = ""
    reply_tokens: int = 0
    unassigned_tokens: int = 0
    notes: dict[str, Any] = {}  # a format's own; never text from the file


class Batch(Struct):
    events: dict[int, Event] = {}
    places: dict[str, tuple[str, str]] = {}  # a session's folder and origin, where not the whole file's
    renames: list[tuple[int, int]] = []
    sightings: list[Sighting] = []


class Reader:
    agent: ClassVar[str]

    def __init__(self, path: Path, memory: Memory) -> None:
        self.path = path
        self.memory = memory
        self.batch = Batch()

    @staticmethod
    def claims(record: dict[str, Any]) -> bool:
        """Whether a file with this line is in the reader's format."""
        raise NotImplementedError

    def read(self, line: bytes) -> None:
        """Take in one line. Raise ValueError if it is damaged; pass over kinds that are unknown."""
        raise NotImplementedError

    def move_clock(self, stamp: str | float | None) -> None:
        if isinstance(stamp, str) and stamp:
            self.memory.at = times.parse(stamp)
        elif stamp:
            self.memory.at = stamp / 1000 if stamp > 1e11 else stamp  # some logs count milliseconds
        if not 0 < self.memory.at < 1e10:
            self.memory.at = self.path.stat().st_mtime

    def count_tokens(self, reply: str, tokens: int) -> None:
        """A reply's usage is repeated on each of its lines. The next event carries what is new of it."""
        memory = self.memory
        if reply != memory.reply:
            memory.reply, memory.reply_tokens = reply, 0
        if memory.reply_tokens < tokens < 2**40:
            memory.unassigned_tokens += tokens - memory.reply_tokens
            memory.reply_tokens = tokens

    def typed(self, identity: str, text: str) -> Event | None:
        text = text.strip()
        return self._add(identity, "user", excerpt(text, 6000, 2000)) if text else None

    def said(self, identity: str, text: str) -> Event | None:
        text = text.strip()
        return self._add(identity, "agent", excerpt(text, 900, 900)) if text else None

    def start_call(self, call_id: str, kind: EventKind, tool: str, target: str, written: str = "") -> Event:
        """`target` is a command, a path or a skill's name. `written` is kept for instruction files only."""
        event = self._add(call_id, kind, excerpt(target, 600, 200) if target else "")
        event.tool, event.outcome = tool[:80], "running"
        if written and target.endswith(INSTRUCTION_FILES):
            event.output = excerpt(written, 900, 300)
        open_calls = self.memory.open_calls
        open_calls[call_id] = event
        if len(open_calls) > MAX_OPEN_CALLS:
            del open_calls[next(iter(open_calls))]
        return event

    def end_call(
        self,
        call_id: str,
        outcome: Outcome,
        text: str = "",
        exit_code: int | None = None,
        seconds: float | None = None,
    ) -> None:
        event = self.memory.open_calls.pop(call_id, None)
        if event is None:
            return
        if event.kind == "command" and outcome == "passed":
            if output.is_masked_failure(event.text, text):
                outcome = "masked"
            elif text and not output.only_shows(event.text):
                event.output = output.of_success(text)
        if outcome in ("failed", "masked"):
            event.output = output.of_failure(text)
        seconds = self.memory.at - event.at if seconds is None else seconds
        event.outcome = outcome
        event.exit_code = exit_code if exit_code is not None and abs(exit_code) < 2**33 else None
        event.duration_ms = round(seconds * 1000) if 0 <= seconds < 1e9 else None
        self.batch.events[event.key] = event

    def _add(self, identity: str, kind: EventKind, text: str) -> Event:
        memory = self.memory
        event = Event(digest(identity), memory.session, kind, memory.at, text)
        if known := self.batch.events.get(event.key):
            return known
        if kind != "user":
            event.tokens, memory.unassigned_tokens = memory.unassigned_tokens, 0
        self.batch.events[event.key] = event
        return event


def outcome_of(exit_code: int | None) -> Outcome:
    return "unknown" if exit_code is None else "failed" if exit_code else "passed"


def tool_kind(tool: str) -> EventKind:
    if tool in SHELL_TOOLS:
        return "command"
    return "edit" if tool in EDIT_TOOLS else "skill" if tool in SKILL_TOOLS else "tool"
