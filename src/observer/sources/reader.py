"""What all readers share. Events are made only here, so no format can skip redaction."""

import re
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, ClassVar

from msgspec import Struct, field

from observer.agents.instruction_files import INSTRUCTION_FILES
from observer.agents.spec import AGENTS
from observer.core import times
from observer.core.edits import Edit
from observer.core.model import Event, EventKind, Outcome, Sighting, digest
from observer.core.project import normal_origin
from observer.core.redact import excerpt, redact
from observer.sources import command_output, typed_text

# What a transcript tells of the repository that it ran in.
_ELSEWHERE = re.compile(r"(?:^|[\s;&(])(?:cd|pushd|ssh|-C|-R|--repo|--git-dir|clone)[\s=]")
_COMMITTED = re.compile(r"^\[\S+(?: HEAD| \(root-commit\))? ([0-9a-f]{7,64})\] ", re.MULTILINE)
_LOGGED = re.compile(r"^(?:commit |[*| ]*)([0-9a-f]{7,64})\b", re.MULTILINE)
_REMOTE = re.compile(r"^(?:To |origin\s+)(\S+[:/]\S+)(?: \(push\))?$", re.MULTILINE)
_PULL_REQUEST = re.compile(r"^(https://\S+?)/(?:pull|-/merge_requests)/\d+$", re.MULTILINE)
_SEARCHED_CHARS = 4000
_HASH = re.compile(r"[0-9a-f]{7,64}")
# A line of a listing may also start with a mere number or word.
_SURE_HASH = re.compile(rf"(?=.*\d)(?=.*[a-f]){_HASH.pattern}")
_ORIGIN, _COMMIT, _LOGGED_COMMIT = "origin", "commit", "logged"


class Clues(Struct):
    origins: set[str] = set()
    commits: set[str] = set()  # that it made, or started from
    logged: set[str] = set()  # commits that it saw listed
    branches: set[str] = set()
    files: set[str] = set()  # that it read or edited

    @classmethod
    def of_stored(cls, pairs: set[tuple[str, str]]) -> "Clues":
        kinds = (_ORIGIN, _COMMIT, _LOGGED_COMMIT)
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
        """Those that mean the same in any folder."""
        return {redact(one) for one in self.origins if one and not one.startswith(".")}

    def identifying(self) -> list[tuple[str, str]]:
        """The kind and value of those that are stored: they can tell one repository without its help."""
        return [
            *((_COMMIT, one) for one in self.commits if _HASH.fullmatch(one)),
            *((_LOGGED_COMMIT, one) for one in self.logged if _SURE_HASH.fullmatch(one)),
            *((_ORIGIN, one) for one in self.known_origins()),
        ]


MAX_OPEN_CALLS = 64
MAX_REWOUND_TURNS = 30
# How a prompt came that no terminal or editor sent. It stands in the `tool` of the user's event.
PRINT_MODE, SDK = "print", "sdk"
# Why a message is taken back. They complete "it rested only on …".
WRAPPER, REWIND = "a front end's wrapper", "a message that you rewound"
MACHINE = "a prompt that a program sent"
_TOOL_KINDS: dict[str, EventKind] = {
    **{tool: "command" for agent in AGENTS.values() for tool in agent.shell_tools},
    **{tool: "edit" for agent in AGENTS.values() for tool in agent.edit_tools},
    **{agent.skill_tool: "skill" for agent in AGENTS.values() if agent.skill_tool},
}


class ParserState(Struct, omit_defaults=True):
    """What a reader carries from one line to the next. It is stored with the file's position."""

    session: str = ""
    folder: str = ""
    origin: str = ""
    at: float = 0
    open_calls: dict[str, Event] = {}
    reply: str = ""
    reply_tokens: int = 0
    unassigned_tokens: int = 0
    away: bool = False  # the session has moved into a folder that may not be read
    turns: list[tuple[list[int], list[int]]] = []  # the latest: what a rewind would name, and what was typed
    notes: dict[str, Any] = {}  # a format's own; never text from the file


class Batch(Struct):
    events: dict[int, Event] = {}
    places: dict[str, tuple[str, str]] = {}  # a session's folder and origin, where not the whole file's
    renames: list[tuple[int, int]] = []
    sightings: list[Sighting] = []
    retracted: dict[int, str] = {}  # the keys of messages, each with the reason
    barred: set[str] = set()  # folders that a session moved into, and that may not be read
    clues: Clues = field(default_factory=Clues)


class Reader:
    agent: ClassVar[str]

    def __init__(
        self,
        path: Path,
        memory: ParserState,
        is_barred: Callable[[str], bool] = lambda _: False,
        edits: dict[int, Edit] | None = None,
    ) -> None:
        """`edits`, if given, is filled with their unredacted text. A scan does not decode that."""
        self.path, self.memory, self.is_barred, self.edits = path, memory, is_barred, edits
        self.batch = Batch()
        self.in_own_folder = True  # elsewhere, what it does says nothing of its own repository
        self._working_folder = ""

    @staticmethod
    def claims(record: dict[str, Any]) -> bool:
        """Whether a file with this line is in the reader's format."""
        raise NotImplementedError

    @staticmethod
    def unwrap(message: str) -> str:
        """A message without the wrappers that this format is known to have."""
        return typed_text.unwrapped(message)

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

    def move_to(self, folder: str) -> None:
        """Follow the session's working folder. Nothing is kept of what happens in a barred one."""
        if folder != self._working_folder:
            self._working_folder = folder
            self.in_own_folder = f"{folder}/".startswith(f"{self.memory.folder}/")
            self.memory.away = self.is_barred(folder)
            if self.memory.away:
                self.batch.barred.add(folder)

    def start_turn(self, *names: str) -> None:
        """The user speaks. A later rewind may give one of these names, to take back all from here on."""
        self.memory.turns.append(([_short(name) for name in names], []))
        del self.memory.turns[:-MAX_REWOUND_TURNS]

    def has_turn(self, name: str) -> bool:
        wanted = _short(name)
        return any(wanted in names for names, _ in self.memory.turns)

    def rewind_to(self, name: str) -> None:
        wanted, turns = _short(name), self.memory.turns
        self.rewind(next((len(turns) - at for at, (names, _) in enumerate(turns) if wanted in names), 0))

    def rewind(self, turns: int) -> None:
        """Take back what was typed in the last turns. Their commands did run, and stay."""
        for _ in range(min(turns, len(self.memory.turns))):
            self.batch.retracted |= dict.fromkeys(self.memory.turns.pop()[1], REWIND)

    def disown(self, key: int) -> None:
        """A message turns out to be a program's. It may be stored already."""
        self.batch.events.pop(key, None)
        self.batch.retracted[key] = MACHINE

    def count_tokens(self, reply: str, tokens: int) -> None:
        """A reply's usage is repeated on each of its lines. The next event carries what is new of it."""
        memory = self.memory
        if reply != memory.reply:
            memory.reply, memory.reply_tokens = reply, 0
        if memory.reply_tokens < tokens < 2**40:
            memory.unassigned_tokens += tokens - memory.reply_tokens
            memory.reply_tokens = tokens

    def typed(self, identity: str, text: str, sent_by: str = "") -> Event | None:
        """A paste is not the user's word, but may explain it: its ends are kept as the event's output."""
        typed, pasted = typed_text.split_pastes(text)
        if not (typed := typed_text.unwrapped(typed)):
            return None
        event = self._add(identity, "user", excerpt(typed, 6000, 2000))
        event.tool, event.output = sent_by, excerpt(command_output.plain(pasted), 400, 200)
        if self.memory.turns and event.key not in self.memory.turns[-1][1]:
            self.memory.turns[-1][1].append(event.key)
        return event

    def said(self, identity: str, text: str) -> Event | None:
        text = text.strip()
        return self._add(identity, "agent", excerpt(text, 900, 900)) if text else None

    def start_call(self, call_id: str, kind: EventKind, tool: str, target: str, written: str = "") -> Event:
        """`target` is a command, a path or a skill's name. `written` is kept for instruction files only."""
        event = self._add(call_id, kind, excerpt(target, 600, 200) if target else "")
        event.tool, event.outcome = tool[:80], "running"
        if written and target.endswith(INSTRUCTION_FILES):
            event.output = excerpt(written, 900, 300)
        if self.memory.away:
            return event
        open_calls = self.memory.open_calls
        open_calls[call_id] = event
        if kind == "edit":
            self.batch.clues.files.add(target)
        if len(open_calls) > MAX_OPEN_CALLS:
            del open_calls[next(iter(open_calls))]
        return event

    def note_edit(self, call_id: str, edits: list[Edit]) -> None:
        if self.edits is not None and edits:
            self.edits.setdefault(digest(call_id), edits[0])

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
        if self.memory.away:
            text = ""
        if event.kind == "command" and self.in_own_folder:
            self.batch.clues.note_command(event.text, text)
        if event.kind == "command" and outcome == "passed":
            if command_output.is_masked_failure(event.text, text):
                outcome = "masked"
            elif text and not command_output.only_shows(event.text):
                event.output = command_output.of_success(text)
        elif (
            event.kind == "command"
            and outcome == "unknown"
            and command_output.shows_failure(event.text, text)
        ):
            outcome = "failed"
        if outcome in ("failed", "masked"):
            event.output = command_output.of_failure(text)
        seconds = self.memory.at - event.at if seconds is None else seconds
        event.outcome = outcome
        event.exit_code = exit_code if exit_code is not None and abs(exit_code) < 2**33 else None
        event.duration_ms = round(seconds * 1000) if 0 <= seconds < 1e9 else None
        self.batch.events[event.key] = event

    def _add(self, identity: str, kind: EventKind, text: str) -> Event:
        memory = self.memory
        event = Event(digest(identity), memory.session, kind, memory.at, text)
        if memory.away:
            return event
        if known := self.batch.events.get(event.key):
            return known
        if kind != "user":
            event.tokens, memory.unassigned_tokens = memory.unassigned_tokens, 0
        self.batch.events[event.key] = event
        return event


def _short(name: str) -> int:
    return zlib.crc32(name.encode(errors="replace"))


def outcome_of(exit_code: int | None) -> Outcome:
    return "unknown" if exit_code is None else "failed" if exit_code else "passed"


def tool_kind(tool: str) -> EventKind:
    return _TOOL_KINDS.get(tool, "tool")
