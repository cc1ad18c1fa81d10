"""The Claude Code client as a model, for people with a subscription and no key."""

import contextlib
import json
import os
import shutil
import subprocess
import time
from collections.abc import Mapping
from functools import cache
from typing import Any

import msgspec

from observer.config.backends import CLAUDE_CLI
from observer.curator.model.protocol import (
    CUT_OFF,
    SPLIT_REMEDY,
    Failure,
    Request,
    Response,
    failed,
    http_failure,
)

SIGN_IN = "Run `claude` and log in with /login."
STATUS_SECS = 30
# No tools, hooks, instruction files or transcript: the curator must not act, nor observe itself.
FLAGS = [
    *("--safe-mode", "--tools", "", "--strict-mcp-config"),
    *("--disable-slash-commands", "--no-session-persistence"),
    # The one form of output that the user's `verbose` and `viewMode` settings do not change.
    *("--output-format", "stream-json", "--verbose"),
]
VARIABLES = {
    "CLAUDE_CODE_DISABLE_ATTACHMENTS": "1",  # or an @path in a transcript makes it read and send that file
    "CLAUDE_CODE_MAX_RETRIES": "0",
    "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
}


class _Event(msgspec.Struct):
    type: str = ""
    is_error: bool = False
    subtype: str = ""
    result: str | None = ""
    stop_reason: str | None = None
    api_error: Any = None
    api_error_status: int | None = None
    structured_output: Any = None
    total_cost_usd: float | None = None
    usage: dict[str, Any] = {}
    rate_limit_info: dict[str, Any] = {}


def _run(
    arguments: list[str], variables: Mapping[str, str], **options: Any
) -> subprocess.CompletedProcess[bytes]:
    environment = {name: value for name, value in variables.items() if name != "CLAUDECODE"} | VARIABLES
    command = [shutil.which(CLAUDE_CLI.program) or CLAUDE_CLI.program, *arguments]
    # It tells the model its working directory.
    return subprocess.run(command, capture_output=True, env=environment, cwd="/", **options)


def _without_keys(variables: Mapping[str, str]) -> dict[str, str]:
    """The client would prefer a key that lies in the shell to its login, and bill it, unasked."""
    return {name: value for name, value in variables.items() if name not in CLAUDE_CLI.gateway_key_variables}


def _may_use_key(variables: Mapping[str, str], base_url: str) -> bool:
    """At a gateway, a client without a login has only that gateway's key."""
    address = base_url or variables.get(CLAUDE_CLI.address_variable) or CLAUDE_CLI.default_address
    return address.rstrip("/") != CLAUDE_CLI.default_address and _without_keys(variables) != dict(variables)


def _auth_method(variables: Mapping[str, str]) -> str:
    try:
        done = _run(["auth", "status"], variables, stdin=subprocess.DEVNULL, timeout=STATUS_SECS)
        status = json.loads(done.stdout)
        return str(status.get("authMethod") or "unknown") if status["loggedIn"] else ""
    except (OSError, ValueError, LookupError, TypeError, AttributeError, subprocess.TimeoutExpired):
        return ""


def login(variables: Mapping[str, str], base_url: str) -> str:
    """How calls are paid for, such as `claude.ai` or `api_key`; empty if logged out. It costs nothing."""
    return _auth_method(_without_keys(variables)) or ("api_key" if _may_use_key(variables, base_url) else "")


def logged_out_remedy(variables: Mapping[str, str]) -> str:
    unused = [name for name in CLAUDE_CLI.gateway_key_variables if name in variables]
    instead = " is not used here; `observer setup --curator anthropic` uses it."
    return f"{SIGN_IN} {unused[0]}{instead}" if unused else SIGN_IN


@cache
def _variables(base_url: str) -> dict[str, str]:
    withheld = _without_keys(os.environ)
    uses_key = _may_use_key(os.environ, base_url) and not _auth_method(withheld)
    named = {CLAUDE_CLI.address_variable: base_url} if base_url else {}
    return (dict(os.environ) if uses_key else withheld) | named


def ask(request: Request) -> Response:
    if not shutil.which(CLAUDE_CLI.program):
        remedy = "Install Claude Code, then run `observer setup` again."
        return failed("the claude command was not found", remedy)
    # Also as settings: `env` in the user's own would otherwise win over the environment.
    forced = VARIABLES | ({CLAUDE_CLI.address_variable: request.base_url} if request.base_url else {})
    options = [
        *("--settings", json.dumps({"env": forced}), "--model", request.model),
        *("--system-prompt", request.system, "--json-schema", json.dumps(request.schema)),
    ]
    process = _run(["-p", *FLAGS, *options], _variables(request.base_url), input=request.prompt.encode())
    latest: dict[str, _Event] = {}
    for line in process.stdout.splitlines():
        with contextlib.suppress(ValueError):
            event = msgspec.json.decode(line, type=_Event)
            latest[event.type] = event
    if (result := latest.get("result")) is None:
        said = (process.stderr or process.stdout).decode(errors="replace").strip()[-300:]
        cause = f"claude exited with {process.returncode}: {said}"
        return failed(cause, "Update Claude Code.")
    kinds = ("input", "cache_read_input", "cache_creation_input")
    return Response(
        json.dumps(result.structured_output),
        sum(result.usage.get(f"{kind}_tokens") or 0 for kind in kinds),
        result.usage.get("output_tokens") or 0,
        result.total_cost_usd,
        _failure(result, latest.get("rate_limit_event", _Event()).rate_limit_info.get("resetsAt")),
    )


def _failure(result: _Event, resets_at: float | None) -> Failure | None:
    said = (result.result or result.subtype)[:300]
    if result.api_error == "usage_limit_reached":
        wait = max(0, resets_at - time.time()) if resets_at else 0
        remedy = "Nothing is lost: the daemon goes on once the limit resets."
        return Failure(f"your Claude plan's usage limit is reached: {said}", remedy, retry_after_secs=wait)
    if result.api_error_status:
        return http_failure(result.api_error_status, said, SIGN_IN)
    if result.stop_reason == "refusal":
        return Failure("the model stopped with refusal", SPLIT_REMEDY, "window")
    if result.is_error and result.api_error == "max_output_tokens":
        return CUT_OFF
    if result.is_error and "structured_output" not in result.subtype:
        is_logged_out = "login" in said.lower() or "logged" in said.lower()
        remedy = logged_out_remedy(os.environ) if is_logged_out else "Check that `claude -p hello` works."
        return Failure(f"claude says: {said}", remedy)
    if result.structured_output is None:
        return Failure("the reply is invalid: the model gave no structured output", SPLIT_REMEDY, "window")
    return None
