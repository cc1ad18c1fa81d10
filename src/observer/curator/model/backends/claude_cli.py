"""The Claude Code client as a model, for people with a subscription and no key."""

import json
import os
import shutil
import subprocess
from typing import Any

import msgspec

from observer.curator.model.protocol import SPLIT_REMEDY, Failure, Request, Response, http_failure

SIGN_IN = "Run `claude` and log in with /login."
# No tools, hooks, instruction files or transcript: the curator must not act, nor observe itself.
FLAGS = [
    "--safe-mode",
    "--tools",
    "",
    "--strict-mcp-config",
    "--disable-slash-commands",
    "--no-session-persistence",
]
VARIABLES = {
    "CLAUDE_CODE_DISABLE_ATTACHMENTS": "1",  # or an @path in a transcript makes it read and send that file
    "CLAUDE_CODE_MAX_RETRIES": "0",
    "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
}


class _Result(msgspec.Struct):
    is_error: bool = False
    subtype: str = ""
    result: str | None = ""
    api_error_status: int | None = None
    structured_output: Any = None
    total_cost_usd: float | None = None
    usage: dict[str, Any] = {}


def ask(request: Request) -> Response:
    program = shutil.which("claude")
    if program is None:
        return Response(
            failure=Failure(
                "the claude command was not found", "Install Claude Code, then run `observer setup` again."
            )
        )
    environment = {name: value for name, value in os.environ.items() if name != "CLAUDECODE"} | VARIABLES
    if request.base_url:
        environment["ANTHROPIC_BASE_URL"] = request.base_url
    options = [
        "--model",
        request.model,
        "--system-prompt",
        request.system,
        "--json-schema",
        json.dumps(request.schema),
    ]
    process = subprocess.run(
        [program, "-p", *FLAGS, "--output-format", "json", *options],
        input=request.prompt.encode(),
        capture_output=True,
        env=environment,
        cwd="/",  # it tells the model its working directory
    )
    try:
        result = msgspec.json.decode(process.stdout, type=_Result)
    except ValueError:
        said = (process.stderr or process.stdout).decode(errors="replace").strip()[-300:]
        return Response(
            failure=Failure(f"claude exited with {process.returncode}: {said}", "Update Claude Code.")
        )
    read = sum(
        result.usage.get(f"{name}_tokens") or 0
        for name in ("input", "cache_read_input", "cache_creation_input")
    )
    written = result.usage.get("output_tokens") or 0
    return Response(
        json.dumps(result.structured_output), read, written, result.total_cost_usd, _failure(result)
    )


def _failure(result: _Result) -> Failure | None:
    said = result.result or result.subtype
    if result.api_error_status:
        return http_failure(result.api_error_status, said, SIGN_IN)
    if result.is_error and "structured_output" not in result.subtype:
        logged_out = "login" in said.lower() or "logged" in said.lower()
        return Failure(
            f"claude says: {said[:300]}", SIGN_IN if logged_out else "Check that `claude -p hello` works."
        )
    if result.structured_output is None:
        return Failure("the reply is invalid: the model gave no structured output", SPLIT_REMEDY, "window")
    return None
