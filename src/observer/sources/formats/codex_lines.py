"""The fields that we decode of a line in a Codex rollout, and what the text of an older result says."""

import json
import re
from typing import Any, NamedTuple

import msgspec
from msgspec import Raw, Struct

_EXIT_CODE = re.compile(r'(?:^Process exited with code |^Exit code: |"exit_code":\s*)(-?\d+)', re.MULTILINE)
_STILL_RUNNING = re.compile(
    r"^(?:Process running with session|Script running with cell) ID (\w+)", re.MULTILINE
)
_WALL_TIME = re.compile(r"^Wall time:? (\d+(?:\.\d+)?)", re.MULTILINE)


class Line(Struct, gc=False):
    type: str = ""
    timestamp: str = ""
    payload: Raw = Raw(b"{}")


class Part(Struct):
    text: str = ""


class _Duration(Struct):
    secs: int = 0
    nanos: int = 0


class _Goal(Struct):
    objective: str = ""


class Item(Struct):
    """A payload, or the finished item inside one."""

    type: str = ""
    id: str | None = ""
    call_id: str = ""
    role: str = ""
    name: str = ""
    message: str = ""
    content: list[Part] | None = None
    arguments: Any = ""
    input: str = ""
    output: str | list[Part] | dict[str, Any] = ""
    command: list[str] | str = ""
    aggregated_output: str | None = ""
    exit_code: int | None = None
    duration: _Duration | None = None
    status: str | None = ""
    changes: dict[str, Any] | list[Any] = []
    success: bool = True
    info: dict[str, Any] | None = None
    item: "Item | None" = None
    goal: _Goal | None = None
    num_turns: int = 0
    turn_id: str | None = ""
    started_at: float | None = None
    cwd: str | None = ""


class Meta(Struct):
    id: str = ""
    cwd: str = ""
    source: Any = ""
    originator: str | None = ""
    history_mode: str = ""
    forked_from_id: str | None = None
    git: dict[str, str | None] | None = None


class Turn(Struct):
    cwd: str = ""


class Imports(Struct):
    """Codex's record of the sessions that `/import` copied from other agents."""

    records: list[dict[str, Any]] = []


class _Kind(Struct):
    type: str = ""


decode_line = msgspec.json.Decoder(Line).decode
decode_kind = msgspec.json.Decoder(_Kind).decode
decode_item = msgspec.json.Decoder(Item).decode


def output_text(item: Item) -> str:
    if isinstance(item.output, list):
        return "".join(part.text for part in item.output)
    return item.output if isinstance(item.output, str) else json.dumps(item.output)


class Result(NamedTuple):
    output: str
    exit_code: int | None
    seconds: float | None
    process: str  # its id, if it is still running


def parse_result(text: str) -> Result:
    header, _, body = text.partition("Output:\n")
    if running := _STILL_RUNNING.search(header):
        return Result(body, None, None, running[1])
    # A script prints its result as JSON, and the oldest versions wrap every result so.
    inner = body if header.startswith("Script") else text
    is_json = inner.startswith("{")
    exited, wall_time = _EXIT_CODE.search(inner if is_json else header), _WALL_TIME.search(header)
    if exited and is_json:
        body = (
            str(json.JSONDecoder().raw_decode(inner)[0].get("output", "")) if inner.endswith("}") else inner
        )
    return Result(body, int(exited[1]) if exited else None, float(wall_time[1]) if wall_time else None, "")
