"""The asynchronous hook that logs tool calls, redacted, for sessions that keep no transcript."""

import json
import re
import sys
import time
from pathlib import Path
from typing import Any

import msgspec

from observer.agents import claude_code
from observer.config import settings
from observer.config.settings import Home
from observer.core.plain_json import append_lines
from observer.core.redact import excerpt
from observer.sources import command_output, ingest
from observer.sources.discovery import Scope
from observer.sources.formats.observations import Line
from observer.sources.reader import tool_kind
from observer.store.store import Store


def line_for(request: dict[str, Any]) -> Line:
    tool, given = request["tool_name"], request.get("tool_input") or {}
    target = given.get("command") or given.get("file_path") or given.get("skill") or ""
    call_id, session = request.get("tool_use_id", ""), request.get("session_id", "")
    line = Line("tool", time.time(), call_id, session, request["cwd"], tool=tool, outcome="passed")
    line.input, line.duration_ms = excerpt(str(target), 600, 200), request.get("duration_ms")
    response = request.get("tool_response")
    text = f"{response.get('stdout', '')}\n{response.get('stderr', '')}" if isinstance(response, dict) else ""
    if request["hook_event_name"] == "PostToolUseFailure":
        text = request.get("error", "")
        if exited := re.match(r"Exit code (\d+)", text):
            line.exit_code, text = int(exited[1]), text[exited.end() :]
        line.outcome, line.output = "failed", command_output.of_failure(text)
    elif tool_kind(tool) == "command":
        has_failed = command_output.is_masked_failure(line.input, text)
        line.output = command_output.of_failure(text) if has_failed else command_output.of_success(text)
    return line


def main(home: Home) -> None:
    if not (request := claude_code.AGENT.standard_request(json.load(sys.stdin.buffer))):
        return
    line, chosen = line_for(request), settings.load(home)
    with Store(home) as store:
        scope = Scope(store, chosen)
        if scope.allows(line.cwd) and not (tool_kind(line.tool) != "command" and scope.skips(line.input)):
            append_lines(str(home.observations), msgspec.json.encode(line).decode() + "\n")
            if ingest.needs_rotation(home.observations):
                ingest.read_own_log(store, chosen)


if __name__ == "__main__":
    main(Home(Path(sys.argv[1])))
