"""Cursor's transcripts. They have no ids, results or folder, and a time only in each prompt.

Nothing marks a rewind or the follow-up of a stop hook, so both count as typed.
"""

import functools
import os
import re
from collections.abc import Iterator
from datetime import datetime
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct

from observer.agents.cursor import AGENT
from observer.core.model import digest
from observer.core.project import locate
from observer.sources.lines import read_companion
from observer.sources.reader import Reader
from observer.sources.typed_text import blocks

_STAMP = re.compile(
    r"<timestamp>\w+, (\w+ \d+, \d+, \d+:\d+\s[AP]M) \(UTC([+-]\d+)?(?::(\d+))?\)</timestamp>"
)
_UNPLACED = "cursor:"  # before a workspace's dashed name, if that does not tell its folder


class _Part(Struct):
    type: str = ""
    text: str = ""
    name: str = ""
    input: dict[str, Any] | str | None = None


class _Message(Struct):
    content: list[_Part] = []


class _Record(Struct):
    role: str = ""
    message: _Message | str | None = None


class CursorAgent(Reader):
    agent = AGENT.name

    @staticmethod
    def recognises(record: dict[str, Any]) -> bool:
        is_message = "role" in record and isinstance(record.get("message"), dict)
        return is_message or record.get("type") == "turn_ended"

    def read(self, line: bytes) -> None:
        record, state = msgspec.json.decode(line, type=_Record), self.state
        is_main = self.path.parent.name != "subagents"
        if not state.session:
            state.session = self.path.stem if is_main else self.path.parents[1].name
            state.folder = self._folder()
            state.notes = {"prompt": digest(self.path.stem), "parts": 0}
        if not isinstance(record.message, _Message):
            return
        text = "\n".join(part.text for part in record.message.content)
        if record.role == "user":
            self._prompt(text, is_main)
        elif record.role == "assistant":
            self.move_clock(None)
            self.add_reply(self._identity(text), text.replace("[REDACTED]", "") if is_main else "")
            for part in record.message.content:
                if part.type == "tool_use":
                    self._call(part)

    def _identity(self, content: object) -> str:
        """Return an id for a part that stays the same when the file is read again or rewritten."""
        notes = self.state.notes
        notes["parts"] += 1
        return f"cursor:{notes['prompt']}:{notes['parts']}:{digest(content)}"

    def _prompt(self, text: str, is_main: bool) -> None:
        self.state.notes = {"prompt": digest(self.state.notes["prompt"], text), "parts": 0}
        self.move_clock(_time_in(text) or self.path.stat().st_mtime)
        self.move_to(self.state.folder)
        tagged = {block.name: text[block.inside] for block in blocks(text, lambda block: block.is_closed)}
        # When a task in the background ends, Cursor writes the query itself.
        if is_main and "system_notification" not in tagged:
            self.add_typed(self._identity(""), tagged.get("user_query", "" if text.startswith("<") else text))

    def _call(self, part: _Part) -> None:
        given = AGENT.standard_input(part.input or {})
        with self.working_in(given.get("dir_path")):
            for identity in self.start_standard_call(self._identity(given), part.name, given):
                self.end_call(identity, "unknown", seconds=-1)

    def _folder(self) -> str:
        """Return the workspace's folder. If that is ambiguous, prefer an excluded one, or else name none."""
        own = self.folder_above("agent-transcripts")
        name, barred = _dashed(own.name), self.options.barred_paths()
        found = [*_folders_named(name, "/"), *_trusted_folder(own)]
        suspects = [path for path in barred if _dashed(path) == name]
        suspects += [path for path in found if self.options.is_barred(path, "", self.state.session)]
        if not found:  # it may have been a worktree or a subfolder of one
            suspects += [path for path in barred if f"-{_dashed(os.path.basename(path))}-" in f"-{name}-"]
        is_sure = len({locate(path).root for path in found}) == 1
        return suspects[0] if suspects else found[0] if is_sure else _UNPLACED + own.name


def _dashed(path: str) -> str:
    return re.sub("[^A-Za-z0-9]+", "-", path).strip("-")


def _folders_named(name: str, parent: str) -> Iterator[str]:
    """Yield each folder whose path from `parent` has this dashed name: `a-b` is `a/b`, `a-b` or `a_b`."""
    if not name:
        yield parent
    try:
        status = os.stat(parent)
    except OSError:
        return
    subfolders, words = _subfolders(parent, (status.st_mtime_ns, status.st_nlink)), name.split("-")
    for count in range(len(words) + 1 if name else 1):  # from 0: a name in another script has no words
        for subfolder in subfolders.get("-".join(words[:count]), ()):
            yield from _folders_named("-".join(words[count:]), os.path.join(parent, subfolder))


@functools.lru_cache(64)
def _subfolders(parent: str, _version: object) -> dict[str, list[str]]:
    """Group a folder's subfolders by their dashed names. Cached, since most transcripts share parents."""
    groups: dict[str, list[str]] = {}
    _, names, _ = next(os.walk(parent), ("", [], []))
    for name in sorted(names):
        groups.setdefault(_dashed(name), []).append(name)
    return groups


def _trusted_folder(own: Path) -> list[str]:
    """The CLI, unlike the editor, notes the folder's path when the user trusts it."""
    if not (note := own / ".workspace-trusted").is_file():
        return []
    return re.findall(r'"workspacePath":\s*"(/[^"\\]*)"', read_companion(note))


def _time_in(prompt: str) -> float | None:
    if not (stamp := _STAMP.search(prompt)):
        return None
    zone = f"{int(stamp[2] or 0):+03}{stamp[3] or '00'}"
    return datetime.strptime(f"{stamp[1]} {zone}", "%b %d, %Y, %I:%M %p %z").timestamp()
