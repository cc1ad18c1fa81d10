"""The Claude Code client as a model, for people with a subscription and no key."""

import json
import os
import re
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import msgspec

from observer.config import credentials
from observer.config.backends import CLAUDE_CLI
from observer.config.settings import Curator
from observer.core.times import HOUR
from observer.curator.backends import client
from observer.curator.backends.protocol import (
    CUT_OFF,
    DIRECT_VARIABLE,
    Failure,
    Login,
    Recipient,
    Request,
    Response,
)

# No tools, hooks, instruction files or transcript: the curator must not act, nor observe itself.
_FLAGS = [
    *("--safe-mode", "--tools", "", "--strict-mcp-config"),
    *("--disable-slash-commands", "--no-session-persistence"),
    # The one form of output that the user's `verbose` and `viewMode` settings do not change.
    *("--output-format", "stream-json", "--verbose"),
]
_VARIABLES = {
    "CLAUDE_CODE_DISABLE_ATTACHMENTS": "1",  # or an @path in a transcript makes it read and send that file
    "CLAUDE_CODE_MAX_RETRIES": "0",
    "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
    "DISABLE_PROMPT_CACHING": "1",  # no window is sent twice, and caching one doubles its price
    "CLAUDE_CODE_EFFORT_LEVEL": "medium",  # the client's default, whatever the user chose for their own work
}
_ANTHROPIC = "firstParty"
_CLOUDS = {"bedrock": "Amazon Bedrock", "vertex": "Google Cloud", "foundry": "Microsoft Foundry"}
# For words in the client's name of a provider, the variables that sign in there.
_CLOUD_SECRETS = {
    "bedrock|mantle|aws": ("AWS_*", "ANTHROPIC_AWS_*", "ANTHROPIC_BEDROCK_*"),
    "vertex|google": ("GOOGLE_APPLICATION_*", "CLOUDSDK_AUTH_*", "ANTHROPIC_GOOGLE_*", "ANTHROPIC_VERTEX_*"),
    "foundry": ("AZURE_CLIENT_*", "ANTHROPIC_FOUNDRY_*"),
}
_PLACE_LABEL = re.compile(r"(?i)\b(base url|region|location|project|resource|workspace)\b")
# The client's report leaves out what its cloud's SDK reads.
_PLACE_VARIABLE = re.compile(r"ANTHROPIC_\w+_BASE_URL|AWS_PROFILE|AWS_ENDPOINT_URL(_BEDROCK\w*)?")
_SHORTEST_LIMIT_SECS = 5 * HOUR


class _Status(msgspec.Struct, rename="camel"):
    logged_in: bool
    auth_method: str = ""
    api_provider: str = _ANTHROPIC
    org_name: str | None = None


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
    model_usage: dict[str, dict[str, Any]] = msgspec.field(default={}, name="modelUsage")


def _auth_status(variables: Mapping[str, str], *options: str) -> bytes:
    done = client.query(["claude", "auth", "status", *options], {**variables, **_VARIABLES})
    if not done.stdout:
        raise OSError(done.stderr.decode(errors="replace").strip()[-200:])
    return done.stdout


def login(curator: Curator, variables: dict[str, str]) -> Login:
    """Ask the client where it would send, since only it knows all of its settings."""
    keys = {name: variables[name] for name in CLAUDE_CLI.key_variables if name in variables}
    # The client would prefer a key that lies in the shell to its login, and bill it, unasked.
    variables = {name: value for name, value in variables.items() if name not in (*keys, "CLAUDECODE")}
    variables |= {CLAUDE_CLI.address_variable: curator.base_url} if curator.base_url else {}
    secrets = (*CLAUDE_CLI.header_variables, "CLAUDE_CODE_CLIENT_KEY*")
    status = msgspec.json.decode(_auth_status(variables), type=_Status)
    recipient = _recipient(curator, status, _auth_status(variables, "--text"), variables)
    is_cloud = status.api_provider != _ANTHROPIC
    for words, names in _CLOUD_SECRETS.items():
        if re.search(words, status.api_provider, re.IGNORECASE):
            secrets += names
    is_gateway = (
        "://" in str(recipient.details) if is_cloud else recipient.address != CLAUDE_CLI.default_address
    )
    if keys and is_gateway and (is_cloud or not status.logged_in):  # then the key is the gateway's
        return Login(variables | keys, recipient, (*secrets, *keys), None)
    if not status.logged_in:
        unused = "".join(
            f" {name} is not used here; `observer setup --curator anthropic` uses it." for name in keys
        )
        return Login(variables, recipient, secrets, client.logged_out(CLAUDE_CLI, unused))
    uses_plan = not is_cloud and status.auth_method in ("claude.ai", "oauth_token")
    return Login(variables, recipient, secrets, None, uses_plan)


def _recipient(curator: Curator, status: _Status, text: bytes, variables: Mapping[str, str]) -> Recipient:
    facts = dict(re.findall(r"(?m)^(\w[^:\n]*): (.+)", text.decode(errors="replace")))
    places = [value.split()[0] for label, value in facts.items() if _PLACE_LABEL.search(label)]
    if status.api_provider == _ANTHROPIC:
        named = curator.base_url or facts.get("Anthropic base URL") or credentials.address(curator, variables)
        return Recipient(credentials.without_password(named), organization=status.org_name or "")
    places += [value for name, value in sorted(variables.items()) if _PLACE_VARIABLE.fullmatch(name)]
    cloud = _CLOUDS.get(status.api_provider) or facts.get("API provider", status.api_provider)
    return Recipient(cloud, tuple(dict.fromkeys(map(credentials.without_password, places))))


def ask(request: Request) -> Response:
    # Also as settings: `env` in the user's own would otherwise win over the environment.
    forced = _VARIABLES | ({CLAUDE_CLI.address_variable: request.base_url} if request.base_url else {})
    if hosts := os.environ.get(DIRECT_VARIABLE):
        forced |= {"NO_PROXY": hosts, "no_proxy": hosts}
    options = [
        *("--settings", json.dumps({"env": forced, "language": ""}), "--model", request.model),
        *("--system-prompt", request.system, "--json-schema", json.dumps(request.schema)),
    ]
    # Not in a project: it tells the model its working directory.
    process = client.call(["claude", "-p", *_FLAGS, *options], request.prompt, Path("/"), _VARIABLES)
    latest = client.latest_events(process.stdout, _Event)
    if (result := latest.get("result")) is None:
        return client.no_result(CLAUDE_CLI, process)
    kinds = ("input", "cache_read_input", "cache_creation_input")
    limit = latest.get("rate_limit_event", _Event()).rate_limit_info
    resets_at, costs = limit.get("resetsAt"), result.model_usage
    return Response(
        json.dumps(result.structured_output),
        sum(result.usage.get(f"{kind}_tokens") or 0 for kind in kinds),
        result.usage.get("output_tokens") or 0,
        result.total_cost_usd or None,
        _failure(result, resets_at),
        max(costs, key=lambda model: costs[model].get("costUSD") or 0, default=""),
        (resets_at or time.time() + _SHORTEST_LIMIT_SECS) if limit.get("isUsingOverage") else 0,
    )


def _failure(result: _Event, resets_at: float | None) -> Failure | None:
    said = (result.result or result.subtype)[:300]
    if result.api_error == "usage_limit_reached":
        wait = max(0, resets_at - time.time()) if resets_at else 0
        cause = f"your Claude plan's usage limit is reached: {said}"
        return Failure(cause, client.LIMIT_REMEDY, retry_after_secs=wait)
    if result.api_error_status:
        return Failure.of_http(result.api_error_status, said, CLAUDE_CLI.sign_in)
    if result.stop_reason == "refusal":
        return Failure.of_window("the model stopped with refusal")
    if result.is_error and result.api_error == "max_output_tokens":
        return CUT_OFF
    if result.is_error and "structured_output" not in result.subtype:
        return client.failure(CLAUDE_CLI, said)
    if result.structured_output is None:
        return Failure.of_window("the reply is invalid: the model gave no structured output")
    return None
