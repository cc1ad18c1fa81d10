"""Claude Code transcripts, from version 1.0 on."""

import re
from typing import Any

import msgspec
from msgspec import Raw, Struct

from observer.agents.instruction_files import INSTRUCTION_FILES
from observer.core import edits
from observer.core.model import Outcome, digest
from observer.sources import command_output, typed_text
from observer.sources.lines import decode_type
from observer.sources.reader import PRINT_MODE, SDK, Reader, tool_kind

_READ_TYPES = frozenset(["user", "assistant", "queue-operation", "attachment"])
_NEVER_RAN = re.compile(
    r"The user doesn't want|<tool_use_error>|\[Request interrupted|Claude requested permissions"
    r"|Permission (?:to|for) |This (?:Bash )?command (?:requires|contains)"
    r"|PreToolUse|Hook |Blocked by|[^\n]* was blocked\."
)
_EXIT_CODE = re.compile(r"(?:Error: )?Exit code (\d+)\s*")
_MAX_QUEUED = 8
_MACHINE_TURNS = ("scheduled", "peer", "task_notification")
# What Claude Code logs as the user's, though nobody typed it.
_NOTIFICATIONS = ("<task-notification>", "<bash-notification>", "<agent-notification>")
_INTERRUPT = re.compile(r"\A\[Request interrupted[^]]*\]\s*")
_NOT_TYPED = re.compile(
    r"Implement the following plan:|This session is being continued"
    r"|Caveat: The messages below|\w+(?::\w+)? hook (?:feedback|blocking error|additional context)"
    r"|API Error|Unknown (?:skill|slash command):"
    r"|Base directory for this skill:|\[Image: (?:source|original)|Tool loaded\.$|Operation stopped by hook"
    r'|\{"task_id":'
)
_COMMAND = re.compile(r"\A/[\w:.-]+(?:\s+|\Z)")
# A chat bridge names the paired person who wrote. An event from a webhook has no sender.
_CHANNEL = re.compile(r"<channel source=[^<>]*>")
_SENDER = re.compile(r' user(?:_id)?="')


class _Input(Struct, gc=False):
    command: Any = ""
    file_path: Any = ""
    notebook_path: Any = ""
    skill: Any = ""
    new_string: Raw = Raw()
    content: Raw = Raw()


class _Block(Struct, gc=False):
    type: str = ""
    text: str = ""
    id: str = ""
    name: str = ""
    input: _Input | str | None = None
    tool_use_id: str = ""
    content: Raw = Raw()
    is_error: bool | None = None


class _Usage(Struct, gc=False):
    input_tokens: int | None = 0
    output_tokens: int | None = 0
    cache_creation_input_tokens: int | None = 0
    cache_read_input_tokens: int | None = 0


class _Message(Struct, gc=False):
    id: str | None = ""
    model: str | None = ""
    content: str | list[_Block] = ""
    usage: _Usage | None = None

    def blocks(self, kind: str) -> list[_Block]:
        if isinstance(self.content, str):
            return [_Block("text", self.content)] if kind == "text" else []
        return [block for block in self.content if block.type == kind]


class _Origin(Struct, gc=False):
    kind: str = "human"


class _Attachment(Struct, gc=False):
    type: str = ""
    prompt: str | list[_Block] = ""
    origin: _Origin | None = None
    commandMode: str = "prompt"
    isMeta: bool | None = False


class _Line(Struct, gc=False):
    type: str = ""
    uuid: str | None = ""
    parentUuid: str | None = ""
    entrypoint: str | None = ""
    sessionId: str | None = ""
    cwd: str | None = ""
    gitBranch: str | None = ""
    prUrl: str | None = ""
    timestamp: str | None = ""
    message: _Message | None = None
    attachment: _Attachment | None = None
    operation: str = ""
    content: Raw = Raw()
    origin: _Origin | None = None
    promptSource: str | None = ""
    turnOrigin: str | None = ""
    toolUseResult: Raw = Raw()
    rowSource: str | None = ""
    userFeedback: str | None = ""
    toolDenialKind: str | None = ""
    isSidechain: bool | None = False
    isMeta: bool | None = False
    isCompactSummary: bool | None = False
    isApiErrorMessage: bool | None = False


class _Answers(Struct):
    """The result of the agent's questions. Both are keyed by the question's text."""

    answers: dict[str, str | list[str]] = {}
    annotations: dict[str, dict[str, Any]] = {}


_decode_line = msgspec.json.Decoder(_Line).decode
_decode_content = msgspec.json.Decoder(str | list[_Block] | None).decode


class ClaudeCode(Reader):
    agent = "claude-code"

    @staticmethod
    def recognises(record: dict[str, Any]) -> bool:
        kind = record.get("type")
        if kind in ("user", "assistant"):
            return isinstance(record.get("message"), dict)
        is_known = kind in ("summary", "file-history-snapshot")
        return is_known or (isinstance(kind, str) and "sessionId" in record)

    def read(self, line: bytes) -> None:
        try:
            record = _decode_line(line)
        except msgspec.ValidationError:
            if decode_type(line).type in _READ_TYPES:
                raise
            return
        if record.prUrl and self.in_own_folder:
            self.batch.clues.note_pull_request(record.prUrl)
        if record.type not in _READ_TYPES:
            return
        state = self.state
        state.session = record.sessionId or state.session or self.path.stem
        if not state.folder and (record.cwd or record.message):
            state.folder = record.cwd or str(self.path.parent)
        if record.cwd:
            self.move_to(record.cwd)
        if record.gitBranch and self.in_own_folder:
            self.batch.clues.branches.add(record.gitBranch)
        if self.edits is not None:
            self._note_edits(self.edits, msgspec.json.decode(line))
        self.move_clock(record.timestamp)
        identity = record.uuid or str(digest(line.strip()))
        if record.type == "assistant" and record.message:
            self._assistant(record, record.message, identity)
        elif record.type == "user" and record.message:
            self._user(record, record.message, identity)
        elif record.isSidechain:
            return
        elif record.operation == "enqueue":
            self._queue(record)
        elif (attached := record.attachment) and attached.type == "queued_command":
            is_human = (attached.origin or _Origin()).kind == "human" and not attached.isMeta
            if is_human and attached.commandMode == "prompt":
                self._prompt(identity, _typed_part(_text_of(attached.prompt)))
            else:
                self._not_typed(identity, attached.origin, _text_of(attached.prompt))
        elif not attached and record.type != "queue-operation":
            raise ValueError("a message line without a message")

    def _note_edits(self, known: dict[int, edits.Edit], record: dict[str, Any]) -> None:
        content, result = (record.get("message") or {}).get("content"), record.get("toolUseResult")
        for block in content if isinstance(content, list) else ():
            if isinstance(block.get("input"), dict) and tool_kind(block.get("name")) == "edit":
                self.note_edit(block["id"], edits.of_call(block["input"]))
            elif isinstance(result, dict) and (edit := known.get(digest(block.get("tool_use_id")))):
                # Only the result of a Write says what the file held before.
                former = "" if result.get("type") == "create" else result.get("originalFile")
                if edit.old is None and isinstance(former, str):
                    edit.old = former

    def _assistant(self, record: _Line, message: _Message, identity: str) -> None:
        if record.parentUuid and not record.isSidechain:
            self.state.notes["reply"] = identity
        if record.isApiErrorMessage or message.model == "<synthetic>":
            return
        if message.usage:
            tokens = sum(filter(None, msgspec.structs.astuple(message.usage)))
            self.count_tokens(message.id or identity, tokens)
        if not record.isSidechain:
            self.add_reply(identity, _text_of(message.content))
        for block in message.blocks("tool_use"):
            given, kind = block.input if isinstance(block.input, _Input) else _Input(), tool_kind(block.name)
            if given.file_path:
                self.batch.clues.files.add(str(given.file_path))
            named = given.file_path or given.notebook_path or given.skill or given.command
            target = "" if kind == "tool" else str(named)
            written = (given.new_string or given.content) if target.endswith(INSTRUCTION_FILES) else ""
            self.start_call(block.id, kind, block.name, target, _text_of(written))

    def _user(self, record: _Line, message: _Message, identity: str) -> None:
        results = message.blocks("tool_result")
        for block in results:
            self._result(record, block)
        if record.isSidechain or record.isCompactSummary or record.rowSource == "harness":
            return
        is_marked = record.isMeta or record.promptSource == "system" or record.turnOrigin in _MACHINE_TURNS
        if is_marked or (record.origin and record.origin.kind != "human"):
            self._not_typed(identity, record.origin, _text_of(message.content))
            return
        if texts := [block.text for block in message.blocks("text")]:
            typed = "\n".join(filter(None, map(_typed_part, texts)))
            if not results:
                self._follow_branch(record, identity, is_typed=bool(typed))
            self._prompt(identity, typed, _sent_by(record, texts))
            if texts[0].startswith("<command-message>") and (name := _tagged("command-name", texts[0])):
                self.start_call(f"{identity}:skill", "skill", "slash command", name.lstrip("/"))
                self.end_call(f"{identity}:skill", "unknown")

    def _follow_branch(self, record: _Line, identity: str, *, is_typed: bool) -> None:
        """A rewind leaves no marker: the next message names a parent that an earlier message came after."""
        notes = self.state.notes
        if record.parentUuid == "" or self.has_turn(f"own:{identity}"):  # a resume may log a line again
            return
        # Without a parent it replaces the first message, if the file links its lines at all.
        if record.parentUuid or "reply" in notes:
            self.rewind_to(str(record.parentUuid))
        # Older versions give all of the client's own commands one parent, which is not a rewind.
        parents = [str(record.parentUuid) if is_typed else "", notes.get("reply", "")]
        self.start_turn(f"own:{identity}", *filter(None, parents))

    def _result(self, record: _Line, block: _Block) -> None:
        call_id = block.tool_use_id
        call = self.state.open_calls.get(call_id)
        wanted = block.is_error or (call and (call.kind == "command" or call.tool == "AskUserQuestion"))
        text = _text_of(block.content) if wanted else ""
        outcome: Outcome = "passed"
        exit_code = None
        if block.is_error and (exited := _EXIT_CODE.match(text)):
            outcome, exit_code, text = "failed", int(exited[1]), text[exited.end() :]
        elif block.is_error:
            # Some versions store a refusal bare, as one line of prose.
            is_prose = "\n" not in text.strip() and " " in text and not command_output.looks_like_error(text)
            outcome = "denied" if record.toolDenialKind or _NEVER_RAN.match(text) or is_prose else "failed"
        elif text.startswith("Command running in background"):
            outcome = "unknown"
        self.end_call(call_id, outcome, text, exit_code)

        if record.userFeedback:
            self.add_typed(f"{call_id}:feedback", record.userFeedback)
        elif outcome == "denied" and text.startswith("The user doesn't want"):
            self.add_typed(f"{call_id}:feedback", _typed_part(text.partition("the user said:")[2]))
        elif outcome == "passed" and call and call.tool == "AskUserQuestion":
            self._answers(call_id, record.toolUseResult, text)

    def _answers(self, call_id: str, exact: msgspec.Raw, text: str) -> None:
        given = msgspec.json.decode(exact, type=_Answers) if bytes(exact).startswith(b"{") else _Answers()
        answers = given.answers or _answers_in(text)
        lines = []
        for question in dict.fromkeys([*answers, *given.annotations]):
            answer = answers.get(question, "")
            lines.append(answer if isinstance(answer, str) else ", ".join(answer))
            lines.append(given.annotations.get(question, {}).get("notes") or "")
        self.add_reply(f"{call_id}:question", "\n".join(answers))
        self.add_typed(f"{call_id}:answer", "\n".join(filter(None, lines)))

    def _queue(self, record: _Line) -> None:
        """Store a queued prompt now. The line that delivers it names its sender, but may never come."""
        typed = _typed_part(_text_of(record.content))
        text = _without_command(typed)
        is_option = text != typed and " " not in text  # `/model opus`
        if not is_option and (event := self.add_typed(f"queued:{record.timestamp}:{digest(text)}", text)):
            self._expect_repeat(text, event.key)

    def _prompt(self, identity: str, text: str, sent_by: str = "") -> None:
        arguments = _without_command(text)
        if event := self.add_typed(identity, text, sent_by):
            if (earlier := self._take_earlier(arguments)) and earlier != event.key:
                self.batch.renames.append((earlier, event.key))
            if arguments and arguments != text:
                self._expect_repeat(arguments, event.key)

    def _not_typed(self, identity: str, origin: _Origin | None, text: str) -> None:
        """Handle a message that is marked as not typed. A person may still have sent it by a channel."""
        if origin and origin.kind == "channel" and (start := text.find("<channel source=")) >= 0:
            self._prompt(identity, _typed_part(text[start:]))
        elif earlier := self._take_earlier(_without_command(_typed_part(text)), latest=True):
            self.retract_message(earlier)

    def _expect_repeat(self, text: str, key: int) -> None:
        queued = [*self.state.notes.get("queued", []), [digest(text), key]]
        self.state.notes["queued"] = queued[-_MAX_QUEUED:]

    def _take_earlier(self, text: str, *, latest: bool = False) -> int | None:
        """Return the key under which this message was logged before, if it was, and stop expecting it."""
        queued, wording = self.state.notes.get("queued", []), digest(text)
        matches = [entry for entry in queued if entry[0] == wording]
        if not matches:
            return None
        match = matches[-1 if latest else 0]
        queued.remove(match)
        return int(match[1])


def _text_of(content: str | list[_Block] | Raw | None) -> str:
    if isinstance(content, Raw):
        content = _decode_content(content) if len(content) else ""
    if isinstance(content, list):
        return "\n".join([block.text for block in content if block.type == "text"])
    return content or ""


def _tagged(tag: str, text: str) -> str:
    return text.partition(f"<{tag}>")[2].rpartition(f"</{tag}>")[0].strip()


def _typed_part(text: str) -> str:
    """Return what a person typed, without all that the client puts around it or in its place."""
    if text.lstrip().startswith(_NOTIFICATIONS):  # the client adds a line of its own after these
        return ""
    text = typed_text.unwrapped(text)
    if text.startswith(("<command-name>", "<command-message>")):
        arguments = _tagged("command-args", text)
        # The client's own commands come name first, and one word after them is an option: `/model opus`.
        return "" if text.startswith("<command-name>") and " " not in arguments else arguments
    if channel := _CHANNEL.match(text):
        return text[channel.end() :].partition("</channel>")[0].strip() if _SENDER.search(channel[0]) else ""
    text = _INTERRUPT.sub("", text)
    return "" if _NOT_TYPED.match(text) else text


def _without_command(text: str) -> str:
    """A slash command is logged sometimes as typed, and sometimes as its arguments alone."""
    return _COMMAND.sub("", text)


def _answers_in(text: str) -> dict[str, str]:
    """Parse a result's prose, `"question"="answer", "question"="answer".`, in which no quote is escaped."""
    pairs = (pair.partition('"="') for pair in text.partition('"')[2].rpartition('"')[0].split('", "'))
    answers: dict[str, list[str]] = {}
    asked = ""
    for question, sign, answer in pairs:
        if sign:
            asked = question
            answers[asked] = [answer]
        elif asked:
            answers[asked].append(question)
    return {question: '", "'.join(parts) for question, parts in answers.items()}


def _sent_by(record: _Line, texts: list[str]) -> str:
    """Return how a script may have sent this, or "". A front end's wrapper shows that a person did."""
    if record.origin or not (record.entrypoint or "").startswith("sdk") or texts[0].startswith("<system"):
        return ""
    return PRINT_MODE if record.entrypoint == "sdk-cli" else SDK
