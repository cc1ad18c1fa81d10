"""The asynchronous hook that logs tool calls, redacted, for sessions that keep no transcript."""

import json
import os
import re
import sys
import time
from pathlib import Path
from typing import Any

import msgspec

from observer.config import settings
from observer.config.paths import Home
from observer.core.redact import excerpt
from observer.sources import ingest, output
from observer.sources.formats.observations import Line
from observer.sources.reader import tool_kind
from observer.sources.scope import Scope
from observer.store.store import Store


def line_for(request: dict[str, Any]) -> Line:
    tool, given, response = (
        request["tool_name"],
        request.get("tool_input") or {},
        request.get("tool_response"),
    )
    target = given.get("command") or given.get("file_path") or given.get("skill") or ""
    line = Line(
        "tool",
        time.time(),
        request.get("tool_use_id", ""),
        request.get("session_id", ""),
        request["cwd"],
        tool=tool,
    )
    line.input, line.duration_ms, line.outcome = (
        excerpt(str(target), 600, 200),
        request.get("duration_ms"),
        "passed",
    )
    text = f"{response.get('stdout', '')}\n{response.get('stderr', '')}" if isinstance(response, dict) else ""
    if request["hook_event_name"] == "PostToolUseFailure":
        text = request.get("error", "")
        if exited := re.match(r"Exit code (\d+)", text):
            line.exit_code, text = int(exited[1]), text[exited.end() :]
        line.outcome, line.output = "failed", output.of_failure(text)
    elif tool_kind(tool) == "command":
        line.output = (
            output.of_failure if output.is_masked_failure(line.input, text) else output.of_success
        )(text)
    return line


def main(home: Home) -> None:
    line, chosen = line_for(json.load(sys.stdin.buffer)), settings.load(home)
    with Store(home) as store:
        scope = Scope(store, chosen)
        if scope.allows(line.cwd) and not (tool_kind(line.tool) != "command" and scope.skips(line.input)):
            # One write to a file opened for appending: lines from parallel hooks do not mix.
            descriptor = os.open(home.observations, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)
            os.write(descriptor, msgspec.json.encode(line) + b"\n")
            if ingest.needs_rotation(home.observations):
                ingest.catch_up(store, chosen)


if __name__ == "__main__":
    main(Home(Path(sys.argv[1])))
