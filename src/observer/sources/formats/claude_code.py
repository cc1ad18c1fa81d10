"""Claude Code transcripts, from version 1.0 on."""

import re
from typing import Any

import msgspec
from msgspec import Raw, Struct

from observer.agents.instruction_files import INSTRUCTION_FILES
from observer.core import edits
from observer.core.model import Outcome, digest
from observer.sources import command_output, typed_text
from observer.sources.reader import PRINT_MODE, SDK, Reader, tool_kind


# The fields that we decode of a line in a Claude Code transcript.
class Input(Struct, gc=False):
    command: Any = ""
    file_path: Any = ""
    notebook_path: Any = ""
    skill: Any = ""
    new_string: Raw = Raw()
    content: Raw = Raw()


class Block(Struct, gc=False):
    type: str = ""
    text: str = ""
    id: str = ""
    name: str = ""
    input: Input | str | None = None
    tool_use_id: str = ""
    content: Raw = Raw()
    is_error: bool | None = None


class Usage(Struct, gc=False):
    input_tokens: int | None = 0
    output_tokens: int | None = 0
    cache_creation_input_tokens: int | None = 0
    cache_read_input_tokens: int | None = 0


class Message(Struct, gc=False):
    id: str | None = ""
    model: str | None = ""
    content: str | list[Block] = ""
    usage: Usage | None = None


class Origin(Struct, gc=False):
    kind: str = "human"


class Attachment(Struct, gc=False):
    type: str = ""
    prompt: str | list[Block] = ""
    origin: Origin | None = None
    commandMode: str = "prompt"
    isMeta: bool | None = False


class Line(Struct, gc=False):
    type: str = ""
    uuid: str | None = ""
    parentUuid: str | None = ""
    entrypoint: str | None = ""
    sessionId: str | None = ""
    cwd: str | None = ""
    gitBranch: str | None = ""
    prUrl: str | None = ""
    timestamp: str | None = ""
    message: Message | None = None
    attachment: Attachment | None = None
    operation: str = ""
    content: Raw = Raw()
    origin: Origin | None = None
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


class Answers(Struct):
    """The result of the agent's questions. Both go by the question's text."""

    answers: dict[str, str | list[str]] = {}
    annotations: dict[str, dict[str, Any]] = {}


class Details(Struct):
    """What only a second reading decodes."""

    message: dict[str, Any] | None = None
    toolUseResult: Any = None


class Kind(Struct):
    type: str = ""


decode_line = msgspec.json.Decoder(Line).decode
_decode_content = msgspec.json.Decoder(str | list[Block] | None).decode


def text_of(content: str | list[Block] | Raw | None) -> str:
    if isinstance(content, Raw):
        content = _decode_content(content) if len(content) else ""
    if isinstance(content, list):
        return "\n".join(block.text for block in content if block.type == "text")
    return content or ""


# What a person typed, in a message that Claude Code logged as the user's.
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


def tagged(tag: str, text: str) -> str:
    return text.partition(f"<{tag}>")[2].rpartition(f"</{tag}>")[0].strip()


def typed_part(text: str) -> str:
    """What a person typed, without all that the client puts around it or in its place."""
    if text.lstrip().startswith(_NOTIFICATIONS):  # the client adds a line of its own after these
        return ""
    text = typed_text.unwrapped(text)
    if text.startswith(("<command-name>", "<command-message>")):
        arguments = tagged("command-args", text)
        # The client's own commands come name first, and one word after them is an option: `/model opus`.
        return "" if text.startswith("<command-name>") and " " not in arguments else arguments
    if channel := _CHANNEL.match(text):
        return text[channel.end() :].partition("</channel>")[0].strip() if _SENDER.search(channel[0]) else ""
    text = _INTERRUPT.sub("", text)
    return "" if _NOT_TYPED.match(text) else text


def without_command(text: str) -> str:
    """A slash command is logged now as it was typed, and now as its arguments alone."""
    return _COMMAND.sub("", text)


def answers_in(text: str) -> dict[str, str]:
    """From a result's prose, `"question"="answer", "question"="answer".`, in which no quote is escaped."""
    pairs = (pair.partition('"="') for pair in text.partition('"')[2].rpartition('"')[0].split('", "'))
    answers: dict[str, list[str]] = {}
    asked = ""
    for question, sign, answer in pairs:
        if sign:
            answers[asked := question] = [answer]
        elif asked:
            answers[asked].append(question)
    return {question: '", "'.join(parts) for question, parts in answers.items()}


_READ_TYPES = frozenset(["user", "assistant", "queue-operation", "attachment"])
_NEVER_RAN = re.compile(
    r"The user doesn't want|<tool_use_error>|\[Request interrupted|Claude requested permissions"
    r"|Permission (?:to|for) |This (?:Bash )?command (?:requires|contains)"
    r"|PreToolUse|Hook |Blocked by|[^\n]* was blocked\."
)
_EXIT_CODE = re.compile(r"(?:Error: )?Exit code (\d+)\s*")
_MAX_QUEUED = 8
_MACHINE_TURNS = ("scheduled", "peer", "task_notification")


def _has_result(message: Message) -> bool:
    return isinstance(message.content, list) and any(block.type == "tool_result" for block in message.content)


def _sent_by(record: Line, texts: list[str]) -> str:
    """Whether a script may have sent this. A front end's wrapper shows that a person did."""
    if record.origin or not (record.entrypoint or "").startswith("sdk") or texts[0].startswith("<system"):
        return ""
    return PRINT_MODE if record.entrypoint == "sdk-cli" else SDK


class ClaudeCode(Reader):
    agent = "claude-code"

    @staticmethod
    def claims(record: dict[str, Any]) -> bool:
        kind = record.get("type")
        if kind in ("user", "assistant"):
            return isinstance(record.get("message"), dict)
        return kind in ("summary", "file-history-snapshot") or (
            isinstance(kind, str) and "sessionId" in record
        )

    def read(self, line: bytes) -> None:
        try:
            record = decode_line(line)
        except msgspec.ValidationError:
            if msgspec.json.decode(line, type=Kind).type in _READ_TYPES:
                raise
            return
        if record.prUrl and self.in_own_folder:
            self.batch.clues.note_pull_request(record.prUrl)
        if record.type not in _READ_TYPES:
            return
        memory = self.memory
        memory.session = record.sessionId or memory.session or self.path.stem
        if not memory.folder and (record.cwd or record.message):
            memory.folder = record.cwd or str(self.path.parent)
        if record.cwd:
            self.move_to(record.cwd)
        if record.gitBranch and self.in_own_folder:
            self.batch.clues.branches.add(record.gitBranch)
        if self.edits is not None:
            self._details(self.edits, msgspec.json.decode(line, type=Details))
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
            is_human = (attached.origin or Origin()).kind == "human" and not attached.isMeta
            if is_human and attached.commandMode == "prompt":
                self._prompt(identity, typed_part(text_of(attached.prompt)))
            else:
                self._not_typed(identity, attached.origin, text_of(attached.prompt))
        elif not attached and record.type != "queue-operation":
            raise ValueError("a message line without a message")

    def _details(self, known: dict[int, edits.Edit], details: Details) -> None:
        content = (details.message or {}).get("content")
        blocks = content if isinstance(content, list) else []
        calls = [
            one for one in blocks if one.get("type") == "tool_use" and isinstance(one.get("input"), dict)
        ]
        for call in calls:
            if tool_kind(call["name"]) == "edit":
                self.note_edit(call["id"], edits.of_call(call["input"]))
        result = details.toolUseResult
        for block in blocks if isinstance(result, dict) else ():
            # Only the result of a Write says what the file held before.
            key = digest(block.get("tool_use_id"))
            former = "" if result.get("type") == "create" else result.get("originalFile")
            if (edit := known.get(key)) and edit.old is None and isinstance(former, str):
                known[key] = edits.Edit(edit.path, former, edit.new)

    def _assistant(self, record: Line, message: Message, identity: str) -> None:
        if record.parentUuid and not record.isSidechain:
            self.memory.notes["reply"] = identity
        if record.isApiErrorMessage or message.model == "<synthetic>":
            return
        if message.usage:
            self.count_tokens(
                message.id or identity, sum(filter(None, msgspec.structs.astuple(message.usage)))
            )
        if not record.isSidechain:
            self.said(identity, text_of(message.content))
        for block in message.content if isinstance(message.content, list) else ():
            if block.type == "tool_use":
                given = block.input if isinstance(block.input, Input) else Input()
                kind = tool_kind(block.name)
                if given.file_path:
                    self.batch.clues.files.add(str(given.file_path))
                target = (
                    ""
                    if kind == "tool"
                    else str(given.file_path or given.notebook_path or given.skill or given.command)
                )
                written = (
                    text_of(given.new_string or given.content) if target.endswith(INSTRUCTION_FILES) else ""
                )
                self.start_call(block.id, kind, block.name, target, written)

    def _user(self, record: Line, message: Message, identity: str) -> None:
        for block in message.content if isinstance(message.content, list) else ():
            if block.type == "tool_result":
                self._result(record, block)
        if record.isSidechain or record.isCompactSummary or record.rowSource == "harness":
            return
        is_marked = record.isMeta or record.promptSource == "system" or record.turnOrigin in _MACHINE_TURNS
        if is_marked or (record.origin and record.origin.kind != "human"):
            self._not_typed(identity, record.origin, text_of(message.content))
            return
        if isinstance(message.content, str):
            texts = [message.content]
        else:
            texts = [block.text for block in message.content if block.type == "text"]
        if texts:
            typed = "\n".join(filter(None, map(typed_part, texts)))
            if not _has_result(message):
                self._follow_branch(record, identity, is_typed=bool(typed))
            self._prompt(identity, typed, _sent_by(record, texts))
            if texts[0].startswith("<command-message>") and (name := tagged("command-name", texts[0])):
                self.start_call(f"{identity}:skill", "skill", "slash command", name.lstrip("/"))
                self.end_call(f"{identity}:skill", "unknown")

    def _follow_branch(self, record: Line, identity: str, *, is_typed: bool) -> None:
        """A rewind leaves no marker: the next message names a parent that an earlier message came after."""
        notes = self.memory.notes
        if record.parentUuid == "" or self.has_turn(f"own:{identity}"):  # a resume may log a line again
            return
        # Without a parent it replaces the first message, if the file links its lines at all.
        if record.parentUuid or "reply" in notes:
            self.rewind_to(str(record.parentUuid))
        # Older versions hang all of the client's own commands on one line, and that is no rewind.
        parents = [str(record.parentUuid) if is_typed else "", notes.get("reply", "")]
        self.start_turn(f"own:{identity}", *filter(None, parents))

    def _result(self, record: Line, block: Block) -> None:
        call_id = block.tool_use_id
        call = self.memory.open_calls.get(call_id)
        wanted = block.is_error or (call and (call.kind == "command" or call.tool == "AskUserQuestion"))
        text = text_of(block.content) if wanted else ""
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
            self.typed(f"{call_id}:feedback", record.userFeedback)
        elif outcome == "denied" and text.startswith("The user doesn't want"):
            self.typed(f"{call_id}:feedback", typed_part(text.partition("the user said:")[2]))
        elif outcome == "passed" and call and call.tool == "AskUserQuestion":
            self._answers(call_id, record.toolUseResult, text)

    def _answers(self, call_id: str, exact: msgspec.Raw, text: str) -> None:
        given = msgspec.json.decode(exact, type=Answers) if bytes(exact).startswith(b"{") else Answers()
        answers = given.answers or answers_in(text)
        lines = []
        for question in dict.fromkeys([*answers, *given.annotations]):
            answer = answers.get(question, "")
            lines.append(answer if isinstance(answer, str) else ", ".join(answer))
            lines.append(given.annotations.get(question, {}).get("notes") or "")
        self.said(f"{call_id}:question", "\n".join(answers))
        self.typed(f"{call_id}:answer", "\n".join(filter(None, lines)))

    def _queue(self, record: Line) -> None:
        """Text that waits for the agent. Only a line that delivers it says whose it is, and some has none."""
        typed = typed_part(text_of(record.content))
        text = without_command(typed)
        is_option = text != typed and " " not in text  # `/model opus`
        if not is_option and (event := self.typed(f"queued:{record.timestamp}:{digest(text)}", text)):
            self._await_twin(text, event.key)

    def _prompt(self, identity: str, text: str, sent_by: str = "") -> None:
        arguments = without_command(text)
        if event := self.typed(identity, text, sent_by):
            if (twin := self._take_twin(arguments)) and twin != event.key:
                self.batch.renames.append((twin, event.key))
            if arguments and arguments != text:
                self._await_twin(arguments, event.key)

    def _not_typed(self, identity: str, origin: Origin | None, text: str) -> None:
        """The client marks it as not typed here. Over a channel, a person may still have sent it."""
        if origin and origin.kind == "channel" and (start := text.find("<channel source=")) >= 0:
            self._prompt(identity, typed_part(text[start:]))
        elif twin := self._take_twin(without_command(typed_part(text)), latest=True):
            self.disown(twin)

    def _await_twin(self, text: str, key: int) -> None:
        queued = [*self.memory.notes.get("queued", []), [digest(text), key]]
        self.memory.notes["queued"] = queued[-_MAX_QUEUED:]

    def _take_twin(self, text: str, *, latest: bool = False) -> int | None:
        """The key under which this message was logged before, if it was."""
        queued, wording = self.memory.notes.get("queued", []), digest(text)
        twins = [entry for entry in queued if entry[0] == wording]
        if not twins:
            return None
        queued.remove(twin := twins[-1 if latest else 0])
        return int(twin[1])
