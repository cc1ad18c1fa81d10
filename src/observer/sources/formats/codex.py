"""Codex rollouts: the current ones, which log finished items, and the older ones, which log calls."""

import json
import os
import re
import shlex
from collections.abc import Iterable
from contextlib import AbstractContextManager, suppress
from itertools import islice
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import msgspec
from msgspec import Raw, Struct

from observer.core import edits
from observer.core.model import digest
from observer.core.project import as_url, normal_origin
from observer.sources import typed_text
from observer.sources.lines import decode_type, lines_from, read_companion, salvage
from observer.sources.reader import DAMAGE, PRINT_MODE, SDK, Reader, outcome_of

_IMPORTS = "external_agent_session_imports.json"  # the sessions that `/import` copied from other agents
_SHELL_CALLS = ("exec_command", "shell_command", "shell", "local_shell")
_SCRIPTED_COMMAND = re.compile(r'exec_command\(\{[^}]{0,2000}?\bcmd"?:\s*("(?:[^"\\]|\\.)*")')
# What the text of an older result says.
_EXIT_CODE = re.compile(r'(?:^Process exited with code |^Exit code: |"exit_code":\s*)(-?\d+)', re.MULTILINE)
_STILL_RUNNING = re.compile(
    r"^(?:Process running with session|Script running with cell) ID (\w+)", re.MULTILINE
)
_WALL_TIME = re.compile(r"^Wall time:? (\d+(?:\.\d+)?)", re.MULTILINE)
# The parts of a message that the Codex app or its IDE extension put together.
_REQUEST = re.compile(r"^## My request(?: for Codex)?:", re.MULTILINE)
_FENCED = re.compile(r"(?ms)^(`{3,10}).*?^\1")
_COMMENT_SECTIONS = re.compile(r"(?ms)^# (?:Diff|Browser) comments:$(.*?)(?=^# |^<[\w-]+-context\b|\Z)")
_COMMENT = re.compile(r"(?ms)^Comment:\s(.*?)(?=^## (?:User Comment|Comment|Requested annotation) \d|\Z)")
_NOTES = ("response-annotations", "send_user_message_question_reply")
# The client's tags are in snake case, and it has many. HTML that a person talks about is not.
_OWN_TAG = re.compile(r"(?!pasted_content)[a-z]+_[a-z_]+|heartbeat|skill")
_OTHER_PART = re.compile(
    r"\s*(?:</?image\b(?![^>]*> [a-z])|<[a-z]+ instructions>|# AGENTS\.md instructions"
    r"|The next image (?:shows|is) .* Comment \d)"
)
_INJECTED_AT_FIRST = re.compile(
    r"\s*(?:<([a-z]+[_ ][a-z_ ]+|skill)\b[^>]*>|</?image\b|# AGENTS\.md instructions)"
)


class _Line(Struct, gc=False):
    type: str = ""
    timestamp: str = ""
    payload: Raw = Raw(b"{}")


class _Part(Struct):
    text: str = ""


class _Item(Struct):
    """A payload, or the finished item inside one."""

    type: str = ""
    id: str | None = ""
    call_id: str = ""
    role: str = ""
    name: str = ""
    message: str = ""
    content: list[_Part] | None = None
    arguments: Any = ""
    input: str = ""
    output: str | list[_Part] | dict[str, Any] = ""
    command: list[str] | str = ""
    aggregated_output: str | None = ""
    exit_code: int | None = None
    duration: dict[str, int] | None = None  # secs and nanos
    status: str | None = ""
    changes: dict[str, Any] | list[Any] = []
    success: bool = True
    info: dict[str, Any] | None = None
    item: "_Item | None" = None
    goal: dict[str, Any] | None = None
    num_turns: int = 0
    turn_id: str | None = ""
    started_at: float | None = None
    cwd: str | None = ""


class _Meta(Struct):
    id: str = ""
    cwd: str = ""
    source: Any = ""
    originator: str | None = ""
    history_mode: str = ""
    forked_from_id: str | None = None
    git: dict[str, str | None] | None = None


_decode_line = msgspec.json.Decoder(_Line).decode
_decode_item = msgspec.json.Decoder(_Item).decode


class Codex(Reader):
    agent = "codex"

    @staticmethod
    def recognises(record: dict[str, Any]) -> bool:
        return record.get("type") in ("session_meta", "response_item", "event_msg") and "payload" in record

    def read(self, line: bytes) -> None:
        record = _decode_line(line)
        self.move_clock(self.state.notes.get("said_at") or record.timestamp)
        if record.type == "session_meta":
            self._session(msgspec.json.decode(record.payload, type=_Meta))
        elif record.type == "turn_context":
            self._turn_folder(msgspec.json.decode(record.payload, type=_Meta).cwd)
        elif record.type in ("event_msg", "response_item"):
            handle = _HANDLERS.get((record.type, decode_type(record.payload).type))
            if handle:
                if not self.state.session:
                    self._session(_Meta())
                handle(self, _decode_item(record.payload))

    def _session(self, meta: _Meta) -> None:
        state = self.state
        if state.session:  # repeated on resume, and replayed from the parent in a fork
            return
        state.session, state.folder = meta.id or self.path.stem, meta.cwd or str(self.path.parent)
        # As a URL without credentials: it is stored.
        state.origin = as_url(normal_origin((meta.git or {}).get("repository_url") or ""))
        state.notes["subagent"] = isinstance(meta.source, dict) and "subagent" in meta.source
        state.notes["items"] = meta.history_mode == "paginated"
        # An older fork replays its parent under new timestamps. So a message's id is a hash of the
        # conversation before it, starting from the first ancestor's id.
        state.notes["thread"] = state.notes["family"] = digest(self._first_ancestor(meta))
        if meta.source == "exec":
            state.notes["sent_by"] = SDK if "sdk" in (meta.originator or "") else PRINT_MODE
        if meta.git:
            self.batch.clues.commits.add(meta.git.get("commit_hash") or "")
            self.batch.clues.branches.add(meta.git.get("branch") or "")

    def _turn_folder(self, folder: str) -> None:
        if folder:
            self.state.notes["folder"] = folder
            self.move_to(folder)

    def _working_in(self, folder: object) -> AbstractContextManager[None]:
        if isinstance(folder, str) and folder.startswith("file://"):
            folder = unquote(folder.removeprefix("file://"))
        return self.working_in(folder, self.state.notes.get("folder", ""))

    def _first_ancestor(self, meta: _Meta) -> str:
        if not meta.forked_from_id or meta.history_mode == "paginated":
            return self.state.session
        ancestor = meta.forked_from_id
        with self.path.open("rb") as file:
            for line, _ in islice(lines_from(self.path, file, 0), 20):
                if line and b'"session_meta"' in line[:200]:
                    for replayed in salvage(line)[0]:
                        ancestor = replayed["payload"].get("forked_from_id") or ancestor
        return ancestor

    def _message(self, role: str, parts: list[str], channel: str) -> None:
        """Each message is logged on two channels, in either order. The second time is an echo."""
        notes = self.state.notes
        whole = "\n".join(parts).strip()
        if not whole or notes["subagent"]:
            return
        known_by = _identifying_part(parts) if role == "user" else whole
        wording = digest(known_by or whole)
        last_wording, channels = notes.get(role, (0, []))
        if wording == last_wording and channel not in channels:
            notes[role] = (wording, [*channels, channel])
            return
        notes[role] = (wording, [channel])
        thread = digest(notes["thread"], role, wording)
        if known_by:
            notes["thread"] = thread
        if notes.get("is_copy"):
            self.retract_message(digest(f"codex:{thread}"))
        elif role == "agent":
            self.add_reply(f"codex:{thread}", whole)
        else:
            self.start_turn()
            self.add_typed(f"codex:{thread}", typed_part(parts), notes.get("sent_by", ""))

    def _turn_started(self, item: _Item) -> None:
        """`/import` copies another agent's turns under today's date. They count if the original is gone."""
        notes, is_imported = self.state.notes, (item.turn_id or "").startswith("external-import-turn")
        notes["is_copy"] = is_imported and (notes.get("is_copy") or self._has_original())
        notes["said_at"] = item.started_at if is_imported else None

    def _has_original(self) -> bool:
        for index in filter(Path.is_file, (folder / _IMPORTS for folder in self.path.parents[:5])):
            with suppress(*DAMAGE):  # Codex may be writing it
                for record in json.loads(read_companion(index)).get("records", []):
                    if record.get("imported_thread_id") == self.state.session:
                        return os.path.exists(str(record.get("source_path")))
        return True

    def _logged_message(self, item: _Item) -> None:
        self._message("user" if item.type == "user_message" else "agent", [item.message], "event")

    def _goal(self, item: _Item) -> None:
        """`/goal` leaves no message, and is logged again at each change of its status."""
        if item.goal and not self.state.notes["subagent"]:
            objective = item.goal.get("objective", "")
            family = self.state.notes.get("family", self.state.session)
            self.add_typed(f"codex:goal:{family}:{digest(objective)}", objective)

    def _rolled_back(self, item: _Item) -> None:
        self.rewind(item.num_turns)

    def _model_message(self, item: _Item) -> None:
        """Only the agent's: in the user's role the client also sends much that nobody typed."""
        if item.role == "assistant":
            self._message("agent", [part.text for part in item.content or []], "response")

    def _finished_item(self, payload: _Item) -> None:
        item = payload.item or _Item()
        texts = [part.text for part in item.content or []]
        if item.type == "UserMessage":
            self.state.notes["items"] = True
            self._message("user", texts, "item")
        elif item.type == "AgentMessage":
            self._message("agent", texts, "item")
        elif item.type == "CommandExecution":
            with self._working_in(item.cwd):
                self.start_call(item.id or "", "command", "Bash", _command_line(item.command))
                self._command_ended(item)
        elif item.type == "FileChange":
            self._patch_ended(item)

    def _call(self, item: _Item) -> None:
        arguments = json.loads(item.arguments or "{}") if isinstance(item.arguments, str) else item.arguments
        arguments = arguments if isinstance(arguments, dict) else {}
        if item.name == "request_user_input":
            self.add_questions(item.call_id, arguments.get("questions", []))
            self.start_call(item.call_id, "tool", item.name, "")
        elif self.state.notes["items"]:
            return
        elif item.name in _SHELL_CALLS:
            command = msgspec.convert(arguments.get("cmd") or arguments.get("command") or "", list[str] | str)
            with self._working_in(arguments.get("workdir")):
                self.start_call(item.call_id, "command", "Bash", _command_line(command))
        elif item.name == "exec" and (scripted := _SCRIPTED_COMMAND.findall(item.input)):
            command = "; ".join(json.loads(quoted, strict=False) for quoted in scripted)
            self.start_call(item.call_id, "command", "Bash", command)
        elif item.name == "apply_patch":
            patched = edits.of_patch(item.input)
            self.note_edit(item.call_id, patched)
            for edit in patched[:1]:
                added = "\n".join(line[1:] for line in item.input.splitlines() if line.startswith("+"))
                self.start_call(item.call_id, "edit", item.name, edit.path, added)
        elif item.name in ("write_stdin", "wait"):
            # The exit code of a long command comes with the result of a later poll.
            process = f"process:{arguments.get('session_id') or arguments.get('cell_id')}"
            if process in self.state.open_calls:
                self.state.open_calls[item.call_id] = self.state.open_calls.pop(process)
        elif item.name != "exec":
            self.start_call(item.call_id, "tool", item.name, "")

    def _result(self, item: _Item) -> None:
        open_calls = self.state.open_calls
        if not (call := open_calls.get(item.call_id)):
            return
        text = _output_text(item)
        if call.tool == "request_user_input" and text.startswith("{") and not self.state.notes["subagent"]:
            replies = json.loads(text).get("answers", {}).values()
            answers = (answer for reply in replies for answer in reply.get("answers", []))
            self.add_typed(f"{item.call_id}:answer", "\n".join(answers))
        header = text.partition("Output:\n")[0]
        if running := _STILL_RUNNING.search(header):
            open_calls[f"process:{running[1]}"] = open_calls.pop(item.call_id)
            return
        output, exit_code = _output_and_exit_code(text)
        wall_time, was_polled = _WALL_TIME.search(header), call.key != digest(item.call_id)
        seconds = float(wall_time[1]) if wall_time and not was_polled else None
        self.end_call(item.call_id, outcome_of(exit_code), output, exit_code, seconds)

    def _command_ended(self, item: _Item) -> None:
        key = digest(item.call_id or item.id)
        call_id = next((name for name, call in self.state.open_calls.items() if call.key == key), "")
        seconds = taken.get("secs", 0) + taken.get("nanos", 0) / 1e9 if (taken := item.duration) else None
        outcome = "denied" if item.status == "declined" else outcome_of(item.exit_code)
        self.end_call(call_id, outcome, item.aggregated_output or "", item.exit_code, seconds)

    def _patch_ended(self, item: _Item) -> None:
        call_id = item.call_id or item.id or ""
        changes = item.changes if isinstance(item.changes, dict) else {}
        for index, (path, change) in enumerate(changes.items()):
            identity = f"{call_id}:{index}" if index else call_id
            change = change if isinstance(change, dict) else {}
            if self.edits is not None and change:
                self.edits[digest(identity)] = _edit_of(path, change)  # more exact than the call's patch
            if identity not in self.state.open_calls:
                written = change.get("content") or change.get("unified_diff") or ""
                self.start_call(identity, "edit", "apply_patch", path, str(written))
            self.end_call(identity, "passed" if item.success and item.status != "failed" else "failed")

    def _tokens(self, item: _Item) -> None:
        usage = (item.info or {}).get("total_token_usage") or {}
        self.count_tokens("session", msgspec.convert(usage.get("total_tokens", 0), int))


_HANDLERS = {
    ("event_msg", "task_started"): Codex._turn_started,
    ("event_msg", "user_message"): Codex._logged_message,
    ("event_msg", "agent_message"): Codex._logged_message,
    ("event_msg", "item_completed"): Codex._finished_item,
    ("event_msg", "exec_command_end"): Codex._command_ended,
    ("event_msg", "patch_apply_end"): Codex._patch_ended,
    ("event_msg", "thread_goal_updated"): Codex._goal,
    ("event_msg", "thread_rolled_back"): Codex._rolled_back,
    ("event_msg", "token_count"): Codex._tokens,
    ("response_item", "message"): Codex._model_message,
    ("response_item", "function_call"): Codex._call,
    ("response_item", "custom_tool_call"): Codex._call,
    ("response_item", "function_call_output"): Codex._result,
    ("response_item", "custom_tool_call_output"): Codex._result,
}


def _output_text(item: _Item) -> str:
    if isinstance(item.output, list):
        return "".join(part.text for part in item.output)
    return item.output if isinstance(item.output, str) else json.dumps(item.output)


def _output_and_exit_code(text: str) -> tuple[str, int | None]:
    header, _, body = text.partition("Output:\n")
    # A script prints its result as JSON, and the oldest versions wrap every result so.
    inner = body if header.startswith("Script") else text
    is_json = inner.startswith("{")
    exited = _EXIT_CODE.search(inner if is_json else header)
    if exited and is_json:
        body = json.JSONDecoder().raw_decode(inner)[0].get("output", "") if inner.endswith("}") else inner
    return str(body), int(exited[1]) if exited else None


def typed_part(parts: Iterable[str]) -> str:
    """Return what a person typed in a message, without all that the client put around it."""
    return "\n".join(filter(None, (_typed(part) for part in parts if not _OTHER_PART.match(part))))


def _identifying_part(parts: Iterable[str]) -> str:
    """The text that stored events' keys were made from. If this changes, a moved rollout is stored twice."""
    kept = (part for part in parts if not _INJECTED_AT_FIRST.match(part))
    return "\n".join(part.rpartition("## My request for Codex:")[2] for part in kept).strip()


def _typed(text: str) -> str:
    *context, request = _REQUEST.split(text)
    sections = _COMMENT_SECTIONS.findall(_FENCED.sub(_without_headings, "".join(context)))
    comments = [comment for section in sections for comment in _COMMENT.findall(section)]
    notes = [note for block in typed_text.blocks(text, _holds_notes) for note in _notes(text[block.inside])]
    request = _after_own_blocks(typed_text.unwrapped(typed_text.without(request, _holds_notes)))
    return "\n\n".join(filter(None, map(str.strip, [*comments, *notes, request])))


def _holds_notes(block: typed_text.Block) -> bool:
    return block.name in _NOTES and block.is_closed


def _after_own_blocks(text: str) -> str:
    position = 0
    for block in typed_text.blocks(text, lambda _: True):
        is_mentioned = not block.is_closed and typed_text.is_mentioned(text, block)
        if is_mentioned or text[position : block.start].strip() or not _OWN_TAG.fullmatch(block.name):
            break
        position = block.end
    return text[position:]


def _without_headings(fence: re.Match[str]) -> str:
    """A comment in quoted code starts as a heading does."""
    return fence[0].replace("\n#", "\n #").replace("\nComment:", "\n Comment:")


def _notes(listed: str) -> list[str]:
    """The user's notes on a reply and answers to questions, without the agent's words beside them."""
    try:
        return [str(note.get("annotation") or note.get("answer") or "") for note in json.loads(listed)]
    except (ValueError, AttributeError, TypeError):
        return []


def _command_line(command: list[str] | str) -> str:
    if isinstance(command, str):
        return command
    return command[2] if len(command) == 3 and command[1] in ("-c", "-lc") else shlex.join(command)


def _edit_of(path: str, change: dict[str, Any]) -> edits.Edit:
    if change.get("unified_diff"):
        return edits.of_diff(path, change["unified_diff"])
    content = str(change.get("content") or "")
    return edits.Edit(path, content, "") if change.get("type") == "delete" else edits.Edit(path, "", content)
