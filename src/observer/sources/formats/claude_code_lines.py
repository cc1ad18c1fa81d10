"""The fields that we decode of a line in a Claude Code transcript."""

from typing import Any

import msgspec
from msgspec import Raw, Struct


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
