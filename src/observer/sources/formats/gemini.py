"""Gemini CLI sessions: the log of rewrites and patches, and the older single document."""

import re
from typing import Any

import msgspec
from msgspec import Struct, field

from observer.core import edits
from observer.core.model import digest
from observer.sources.lines import read_companion
from observer.sources.reader import Reader, outcome_of, tool_kind
from observer.sources.typed_text import unwrapped
from observer.store.projects import HASHED

_REFERENCED_FILES = "--- Content from referenced files ---"
_EXIT_CODE = re.compile(r"^Exit Code: (\d+)$", re.MULTILINE)
_FRAMING = re.compile(
    r"^(?:</?untrusted_context>|(?:Exit Code|Process Group PGID|Signal|Background PIDs|Command|Directory): .*"
    r"|Error: \(none\))$\n?|^Output: ",
    re.MULTILINE,
)


class _Part(Struct):
    text: str = ""
    thought: Any = False
    functionResponse: dict[str, Any] | None = None


class _Call(Struct):
    id: str = ""
    name: str = ""
    args: dict[str, Any] = {}
    status: str = ""
    timestamp: str = ""
    result: list[_Part] | str | None = None


class _Tokens(Struct):
    total: int = 0


class _Record(Struct):
    """A header, a message, a change to those before it, or a whole document."""

    sessionId: str = ""
    projectHash: str = ""
    kind: str = ""
    messages: list[msgspec.Raw] = []
    id: str = ""
    type: str = ""
    timestamp: str = ""
    content: str | list[_Part | str] | None = ""
    displayContent: str | list[_Part | str] | None = None
    toolCalls: list[_Call] = []
    tokens: _Tokens | None = None
    updates: list[msgspec.Raw] = []
    set: "_Record | None" = field(default=None, name="$set")
    patch: "_Record | None" = field(default=None, name="$patch")
    rewind_to: str = field(default="", name="$rewindTo")


class Gemini(Reader):
    agent = "gemini"

    @staticmethod
    def recognises(record: dict[str, Any]) -> bool:
        return "sessionId" in record and ("projectHash" in record or "messages" in record)

    def read(self, line: bytes) -> None:
        record = msgspec.json.decode(line, type=_Record)
        state = self.state
        if not state.session:
            state.folder = self._folder(record.projectHash)
            state.session = record.sessionId or self.path.stem
            state.notes["subagent"] = record.kind == "subagent"
        if record.rewind_to:
            self.rewind_to(record.rewind_to)
        self._message(record)
        # Messages keep their ids, so one that is written again changes nothing but its calls' results.
        rewritten = record.set.messages if record.set else []
        patched = record.patch.updates if record.patch else []
        for raw in record.messages + rewritten + patched:
            self._message(msgspec.json.decode(raw, type=_Record))

    def _folder(self, project_hash: str) -> str:
        own = self.folder_above("chats")
        if (own / ".project_root").is_file():
            return read_companion(own / ".project_root").strip()
        if (registry := own.parent.parent / "projects.json").is_file():
            slugs = msgspec.json.decode(read_companion(registry), type=dict[str, Any]).get("projects", {})
            if folder := next((path for path, slug in slugs.items() if slug == own.name), None):
                return str(folder)
        return f"{HASHED}{project_hash[:16]}/{own.name[:24]}" if project_hash else str(own)

    def _message(self, message: _Record) -> None:
        if not message.type and not message.toolCalls:
            return
        self.move_clock(message.timestamp)
        identity, is_main = f"{self.state.session}:{message.id}", not self.state.notes["subagent"]
        if message.type == "user" and is_main:
            if self._is_sent_back(message):
                self.retract_message(digest(identity))
                return
            if not self.has_turn(message.id):
                self.start_turn(message.id, self.state.notes.get("reply", message.id))
            text = unwrapped(_text(message.displayContent or message.content)).partition(_REFERENCED_FILES)[0]
            self.add_typed(identity, "" if text.strip() == "System: Please continue." else text)
        elif message.type == "gemini":
            self.state.notes["reply"] = message.id
            self.count_tokens(message.id, message.tokens.total if message.tokens else 0)
            self.add_reply(identity, _text(message.content) if is_main else "")
        for call in message.toolCalls:
            self._call(call, message.timestamp)

    def _is_sent_back(self, message: _Record) -> bool:
        """Detect a hook's or the client's follow-up prompt. It repeats the last prompt's display text."""
        sent, shown = unwrapped(_text(message.content)), _text(message.displayContent).strip()
        last_shown, last_sent = self.state.notes.get("prompt", (0, 0))
        if shown and not sent.startswith(shown) and digest(shown) == last_shown and digest(sent) != last_sent:
            return True
        if sent:
            self.state.notes["prompt"] = digest(shown or sent), digest(sent)
        return False

    def _call(self, call: _Call, started: str) -> None:
        identity, kind, given = f"{self.state.session}:{call.id}", tool_kind(call.name), call.args
        if kind == "edit" and self.edits is not None:
            self.note_edit(identity, edits.of_call(given))
        # The answer takes the key of the call, so that it stays forgotten if the call was.
        is_question = call.name == "ask_user" and not self.state.notes["subagent"]
        if identity not in self.state.open_calls and not is_question:
            self.move_clock(started)
            target = str(given.get("command") or given.get("file_path") or given.get("name") or "")
            written = str(given.get("new_string") or given.get("content") or "")
            self.start_call(identity, kind, call.name, "" if kind == "tool" else target, written)
        if call.status not in ("success", "error", "cancelled"):
            return
        self.move_clock(call.timestamp)
        text = _result_text(call)
        if is_question and call.status == "success" and text.startswith("{"):
            answers = msgspec.json.decode(text).get("answers", {})
            self.add_questions(identity, given.get("questions", []))
            self.add_typed(identity, "\n".join(answers.values()))
        # A failed command has the status "success", and its exit code only in the text.
        codes = _EXIT_CODE.findall(text[-400:]) if kind == "command" else []
        exit_code = int(codes[-1]) if codes else 0
        outcome = outcome_of(exit_code)
        if call.status != "success" and not codes:
            outcome = "denied" if call.status == "cancelled" or kind == "command" else "failed"
        output = _FRAMING.sub("", text) if kind == "command" or outcome == "failed" else ""
        self.end_call(identity, outcome, output, exit_code or None)


def _result_text(call: _Call) -> str:
    parts = call.result if isinstance(call.result, list) else []
    responses = [(part.functionResponse or {}).get("response") or {} for part in parts]
    return "\n".join(str(response.get("output") or response.get("error") or "") for response in responses)


def _text(content: str | list[_Part | str] | None) -> str:
    parts = content if isinstance(content, list) else [content or ""]
    return "\n".join(part if isinstance(part, str) else "" if part.thought else part.text for part in parts)
