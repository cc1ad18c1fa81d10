"""What a format implements: a `Reader` turns records into events, and a `Source` fetches the records.

Events are made only here, so no format can skip redaction.
"""

import json
import os
import re
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, Protocol

from msgspec import Struct, field

from observer.agents.instruction_files import INSTRUCTION_FILES
from observer.agents.spec import AGENTS
from observer.core import edits, times
from observer.core.edits import Edit
from observer.core.model import Activity, Event, EventKind, Outcome, digest
from observer.core.project import normal_origin
from observer.core.redact import excerpt, redact
from observer.sources import command_output, typed_text
from observer.sources.lines import salvage
from observer.store.positions import Stamp, Start

MAX_OPEN_CALLS = 64
MAX_REWOUND_TURNS = 30
_STORED_CHARS = {"user": (6000, 2000), "agent": (900, 900)}  # from the start and the end of a text
# How a non-interactive prompt was sent. It is stored in the `tool` of the user's event.
PRINT_MODE, SDK = "print", "sdk"
# Why a message is retracted. These are stored, and complete "it rested only on …".
WRAPPER, REWIND = "a front end's wrapper", "a message that you rewound"
MACHINE = "a prompt that a program sent"
# What a reader may raise on a line of an unexpected shape. Only that line is skipped.
DAMAGE = (ValueError, RecursionError, ArithmeticError, LookupError, TypeError, AttributeError)
_TOOL_KINDS: dict[str, EventKind] = {
    **{tool: "command" for agent in AGENTS.values() for tool in agent.shell_tools},
    **{tool: "edit" for agent in AGENTS.values() for tool in agent.edit_tools},
    **{agent.skill_tool: "skill" for agent in AGENTS.values() if agent.skill_tool},
}

_ELSEWHERE = re.compile(r"(?:^|[\s;&(])(?:cd|pushd|ssh|-C|-R|--repo|--git-dir|clone)[\s=]")
_COMMITTED = re.compile(r"^\[\S+(?: HEAD| \(root-commit\))? ([0-9a-f]{7,64})\] ", re.MULTILINE)
_LOGGED = re.compile(r"^(?:commit |[*| ]*)([0-9a-f]{7,64})\b", re.MULTILINE)
_REMOTE = re.compile(r"^(?:To |origin\s+)(\S+[:/]\S+)(?: \(push\))?$", re.MULTILINE)
_PULL_REQUEST = re.compile(r"^(https://\S+?)/(?:pull|-/merge_requests)/\d+$", re.MULTILINE)
_SEARCHED_CHARS = 4000
_HASH = re.compile(r"[0-9a-f]{7,64}")
# A line of a listing may also start with a mere number or word.
_SURE_HASH = re.compile(rf"(?=.*\d)(?=.*[a-f]){_HASH.pattern}")


class Clues(Struct):
    """Evidence in a transcript of which repository the session ran in."""

    origins: set[str] = set()
    commits: set[str] = set()  # that it made, or started from
    logged: set[str] = set()  # commits that it saw listed
    branches: set[str] = set()
    files: set[str] = set()  # that it read or edited

    @classmethod
    def of_stored(cls, pairs: set[tuple[str, str]]) -> "Clues":
        kinds = ("origin", "commit", "logged")
        return cls(*({value for kind, value in pairs if kind == wanted} for wanted in kinds))

    def note_command(self, command: str, output: str) -> None:
        if ("git " not in command and "gh " not in command) or _ELSEWHERE.search(command):
            return
        output = f"{output[:_SEARCHED_CHARS]}\n{output[-_SEARCHED_CHARS:]}"
        if "commit" in command:
            self.commits.update(_COMMITTED.findall(output))
        if " log" in command or "rev-parse" in command:
            self.logged.update(_LOGGED.findall(output)[:10])
        if "push" in command or "remote" in command:
            self.origins.update(map(normal_origin, _REMOTE.findall(output)))
        if "pr create" in command:
            self.note_pull_request(output)

    def note_pull_request(self, text: str) -> None:
        self.origins.update(map(normal_origin, _PULL_REQUEST.findall(text)))

    def add(self, other: "Clues") -> None:
        for name in self.__struct_fields__:
            getattr(self, name).update(getattr(other, name))

    def known_origins(self) -> set[str]:
        """The origins that mean the same in any folder, redacted."""
        return {redact(origin) for origin in self.origins if origin and not origin.startswith(".")}

    def identifying(self) -> list[tuple[str, str]]:
        """The clues that are stored, as (kind, value): those that can identify a repository alone."""
        return [
            *(("commit", commit) for commit in self.commits if _HASH.fullmatch(commit)),
            *(("logged", commit) for commit in self.logged if _SURE_HASH.fullmatch(commit)),
            *(("origin", origin) for origin in self.known_origins()),
        ]


class ParserState(Struct, omit_defaults=True):
    """What a reader carries from one line to the next. It is stored in the cursor."""

    session: str = ""
    folder: str = ""
    origin: str = ""
    at: float = 0
    open_calls: dict[str, Event] = {}
    reply: str = ""
    reply_tokens: int = 0
    unassigned_tokens: int = 0
    away: bool = False  # the session has moved into a folder that may not be read
    turns: list[tuple[list[int], list[int]]] = []  # for rewinds: each turn's hashed ids and event keys
    notes: dict[str, Any] = {}  # a format's own; never text from the file

    @property
    def start(self) -> Start:
        return Start(self.folder, self.origin, self.session)


class Batch(Struct):
    events: dict[int, Event] = {}
    places: dict[str, tuple[str, str]] = {}  # a session's folder and origin, where not the whole file's
    renames: list[tuple[int, int]] = []
    activity: list[Activity] = []
    retracted: dict[int, str] = {}  # the keys of messages, each with the reason
    rewound: list[tuple[float, float]] = []  # spans of time that a rewind has cut out of the transcript
    barred: set[str] = set()  # folders that a session moved into, and that may not be read
    clues: Clues = field(default_factory=Clues)
    skipped_lines: int = 0
    damage: list[str] = []  # the location and cause of the first

    def note_skipped(self, where: str, cause: str) -> None:
        self.skipped_lines += 1
        self.damage = self.damage or [f"{where}: {excerpt(cause, 200)}"]


class Cursor(Struct):
    """How far a transcript has been read. It is stored as JSON."""

    offset: int = 0  # in bytes, or any number of the source's that grows
    sample: bytes = b""  # a hash of some bytes before the offset: if it differs, the file was replaced
    agent: str = ""
    state: ParserState = field(default_factory=ParserState, name="memory")
    lines: int = 0


class Piece(NamedTuple):
    batch: Batch
    cursor: Cursor  # the position after the batch; valid until the next piece is read
    start: int  # the offset before the batch
    is_last: bool = True


class ReadOptions(NamedTuple):
    """The first two functions take a folder, an origin and a session."""

    may_read: Callable[[str, str, str], bool] = lambda *_: True  # if not, a source may stop early
    is_barred: Callable[[str, str, str], bool] = lambda *_: False  # for a folder that the session visits
    edits: dict[int, Edit] | None = None  # filled with their unredacted text, which a scan does not decode
    barred_paths: Callable[[], list[str]] = list  # for a transcript that does not name its folder exactly


class Source(Protocol):
    """A file, a database, or one session in a database (`path#session`). It fails with OSError."""

    def changed(self) -> dict[str, Stamp]:
        """Return the name of each transcript in it, with a stamp of its last change."""

    def pieces(self, cursor: Cursor, options: ReadOptions) -> Iterator[Piece]:
        """Yield what follows the cursor in one transcript. There is always a last piece, even if empty."""


class Reader:
    agent: ClassVar[str]

    def __init__(self, path: Path, state: ParserState, options: ReadOptions | None = None) -> None:
        self.path, self.state, self.options = path, state, options or ReadOptions()
        self.edits = self.options.edits
        self.batch = Batch()
        self.in_own_folder = True  # elsewhere, what it does says nothing of its own repository
        self._working_folder = ""

    @staticmethod
    def recognises(record: dict[str, Any]) -> bool:
        """Return whether a file with this line is in the reader's format."""
        raise NotImplementedError

    def read(self, line: bytes) -> None:
        """Parse one line. Raise ValueError if it is damaged; ignore unknown record types."""
        raise NotImplementedError

    def feed(self, line: bytes) -> str:
        """Read a line. If some of it was lost, return why."""
        try:
            self.read(line)
        except DAMAGE as error:
            records, is_complete = salvage(line)
            cause = "" if is_complete else str(error) or "it is not a valid record"
            for record in records:
                try:
                    # Clients cut text in the middle of an emoji, and msgspec refuses the half that is left.
                    self.read(json.dumps(record, ensure_ascii=False).encode(errors="replace"))
                except DAMAGE as refusal:
                    cause = str(refusal) or "it is not a valid record"
            return cause
        return ""

    def folder_above(self, name: str) -> Path:
        """Return the parent of the transcript's ancestor with this name, or else the transcript's folder."""
        return next((up.parent for up in self.path.parents if up.name == name), self.path.parent)

    def move_clock(self, stamp: str | float | None) -> None:
        if isinstance(stamp, str) and stamp:
            self.state.at = times.parse(stamp)
        elif stamp:
            self.state.at = stamp / 1000 if stamp > 1e11 else stamp  # some logs count milliseconds
        if not 0 < self.state.at < 1e10:
            self.state.at = self.path.stat().st_mtime

    def move_to(self, folder: str) -> None:
        """Follow the session's working folder. Nothing is stored while it is disabled or skipped."""
        if folder != self._working_folder:
            self._working_folder = folder
            self.in_own_folder = f"{folder}/".startswith(f"{self.state.folder}/")
            self.state.away = self.options.is_barred(folder, "", self.state.session)
            if self.state.away:
                self.batch.barred.add(folder)

    @contextmanager
    def working_in(self, folder: object, usual: str = "") -> Iterator[None]:
        """Move to the folder that one call names, if any, and then back."""
        if not isinstance(folder, str) or not folder or self.state.away:
            yield
            return
        usual = usual or self._working_folder or self.state.folder
        self.move_to(os.path.normpath(os.path.join(usual, folder)))
        try:
            yield
        finally:
            self.move_to(usual)

    def start_turn(self, *names: str) -> None:
        """Start a turn of the user's. A later rewind may name it by any of these ids."""
        self.state.turns.append(([_checksum(name) for name in names], []))
        del self.state.turns[:-MAX_REWOUND_TURNS]

    def has_turn(self, name: str) -> bool:
        wanted = _checksum(name)
        return any(wanted in names for names, _ in self.state.turns)

    def rewind_to(self, name: str) -> None:
        wanted, turns = _checksum(name), self.state.turns
        self.rewind(next((len(turns) - at for at, (names, _) in enumerate(turns) if wanted in names), 0))

    def rewind_missing(self, names: list[str]) -> None:
        """Rewind the latest turns whose ids are no longer among these."""
        present = set(map(_checksum, names))
        while self.state.turns and present.isdisjoint(self.state.turns[-1][0]):
            self.rewind(1)

    def rewind(self, turns: int) -> None:
        """Retract what was typed in the last turns. Their commands did run, and stay."""
        for _ in range(min(turns, len(self.state.turns))):
            self.batch.retracted |= dict.fromkeys(self.state.turns.pop()[1], REWIND)

    def retract_message(self, key: int) -> None:
        """Retract a message that a program sent. It may be stored already."""
        self.batch.events.pop(key, None)
        self.batch.retracted[key] = MACHINE

    def count_tokens(self, reply: str, tokens: int) -> None:
        """A reply's usage is repeated on each of its lines. Only the increase goes to the next event."""
        state = self.state
        if reply != state.reply:
            state.reply, state.reply_tokens = reply, 0
        if state.reply_tokens < tokens < 2**40:
            state.unassigned_tokens += tokens - state.reply_tokens
            state.reply_tokens = tokens

    def add_typed(self, identity: str, text: str, sent_by: str = "") -> Event | None:
        """Add what was typed. A paste may explain it, so its ends are kept as the event's output."""
        typed, pasted = typed_text.split_pastes(text)
        if not (typed := typed_text.unwrapped(typed)):
            return None
        event = self._add(identity, "user", typed)
        event.tool, event.output = sent_by, excerpt(command_output.plain(pasted), 400, 200)
        if self.state.turns and event.key not in self.state.turns[-1][1]:
            self.state.turns[-1][1].append(event.key)
        return event

    def add_reply(self, identity: str, text: str) -> Event | None:
        text = text.strip()
        return self._add(identity, "agent", text) if text else None

    def add_questions(self, call_id: str, questions: list[dict[str, Any]]) -> None:
        text = "\n".join(str(asked.get("question", "")) for asked in questions)
        self.add_reply(f"{call_id}:question", text)

    def start_call(self, call_id: str, kind: EventKind, tool: str, target: str, written: str = "") -> Event:
        """`target` is a command, a path or a skill's name. `written` is kept for instruction files only."""
        event = self._add(call_id, kind, target)
        event.tool, event.outcome = tool[:80], "running"
        if written and target.endswith(INSTRUCTION_FILES):
            event.output = excerpt(written, 900, 300)
        if self.state.away:
            return event
        open_calls = self.state.open_calls
        open_calls[call_id] = event
        if kind == "edit":
            self.batch.clues.files.add(target)
        if len(open_calls) > MAX_OPEN_CALLS:
            del open_calls[next(iter(open_calls))]
        return event

    def start_standard_call(self, call_id: str, tool: str, given: dict[str, Any]) -> list[str]:
        """Start a call, or one for each file that it edits, and return their ids.

        `given` is the input under Claude Code's names, from `Agent.standard_input`.
        """
        kind = tool_kind(tool)
        if path := given.get("file_path"):
            self.batch.clues.files.add(str(path))
        if kind != "edit":
            target = "" if kind == "tool" else str(given.get("command") or given.get("skill") or "")
            self.start_call(call_id, kind, tool, target)
            return [call_id]
        by_id = {f"{call_id}:{edit.path}": edit for edit in edits.of_call(given)}
        for name, edit in by_id.items():
            edit.path = os.path.normpath(os.path.join(self.state.folder, edit.path))
            self.note_edit(name, [edit])
            self.start_call(name, kind, tool, edit.path, edit.new)
        return list(by_id)

    def note_edit(self, call_id: str, made: list[Edit]) -> None:
        if self.edits is not None and made:
            self.edits.setdefault(digest(call_id), made[0])

    def end_call(
        self,
        call_id: str,
        outcome: Outcome,
        text: str = "",
        exit_code: int | None = None,
        seconds: float | None = None,
    ) -> None:
        event = self.state.open_calls.pop(call_id, None)
        if event is None:
            return
        if self.state.away:
            text = ""
        if event.kind == "command":
            if self.in_own_folder:
                self.batch.clues.note_command(event.text, text)
            if outcome == "unknown" and command_output.shows_failure(event.text, text):
                outcome = "failed"
            elif outcome == "passed" and command_output.is_masked_failure(event.text, text):
                outcome = "masked"
            elif outcome == "passed" and text and not command_output.only_shows(event.text):
                event.output = command_output.of_success(text)
        if outcome in ("failed", "masked"):
            event.output = command_output.of_failure(text)
        seconds = self.state.at - event.at if seconds is None else seconds
        event.outcome = outcome
        event.exit_code = exit_code if exit_code is not None and abs(exit_code) < 2**33 else None
        event.duration_ms = round(seconds * 1000) if 0 <= seconds < 1e9 else None
        self.batch.events[event.key] = event

    def _add(self, identity: str, kind: EventKind, text: str) -> Event:
        state, key = self.state, digest(identity)
        if state.away:
            return Event(key, state.session, kind, state.at, "")
        if known := self.batch.events.get(key):
            return known
        stored = excerpt(text, *_STORED_CHARS.get(kind, (600, 200)))
        event = self.batch.events[key] = Event(key, state.session, kind, state.at, stored)
        if kind != "user":
            event.tokens, state.unassigned_tokens = state.unassigned_tokens, 0
        return event


def _checksum(name: str) -> int:
    return zlib.crc32(name.encode(errors="replace"))


def outcome_of(exit_code: int | None) -> Outcome:
    return "unknown" if exit_code is None else "failed" if exit_code else "passed"


def tool_kind(tool: str) -> EventKind:
    return _TOOL_KINDS.get(tool, "tool")
