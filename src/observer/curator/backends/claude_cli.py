"""The Claude Code client as a model, for people with a subscription and no key."""

import json
import os
import re
import time
from collections.abc import Mapping
from typing import Any

import msgspec

from observer.config import credentials
from observer.config.backends import CLAUDE_CLI
from observer.config.settings import Curator
from observer.core.times import HOUR
from observer.curator.backends import client, protocol
from observer.curator.backends.protocol import CUT_OFF, REFUSED, Failure, Login, Recipient, Request, Response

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
# The variables that authenticate with each cloud, by a pattern for the client's `apiProvider`.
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


def _auth_status(variables: Mapping[str, str], *options: str) -> bytes:
    done = client.run(["claude", "auth", "status", *options], {**variables, **_VARIABLES})
    if not done.stdout:
        raise OSError(done.stderr.decode(errors="replace").strip()[-200:])
    return done.stdout


def login(curator: Curator, variables: dict[str, str]) -> Login:
    """Ask the client where it would send, since only it knows all of its settings."""
    keys = {name: variables[name] for name in CLAUDE_CLI.key_variables if name in variables}
    # The client would silently prefer a key in the environment to its login, and bill that key.
    variables = {name: value for name, value in variables.items() if name not in (*keys, "CLAUDECODE")}
    variables |= {CLAUDE_CLI.address_variable: curator.base_url} if curator.base_url else {}
    secrets = (*CLAUDE_CLI.header_variables, "CLAUDE_CODE_CLIENT_KEY*")
    status = msgspec.json.decode(_auth_status(variables), type=_Status)
    recipient = _recipient(curator, status, _auth_status(variables, "--text"), variables)
    is_cloud = status.api_provider != _ANTHROPIC
    for words, names in _CLOUD_SECRETS.items():
        if re.search(words, status.api_provider, re.IGNORECASE):
            secrets += names
    lacks_gateway_login = recipient.address != CLAUDE_CLI.default_address and not status.logged_in
    if keys and ("://" in str(recipient.details) if is_cloud else lacks_gateway_login):  # the gateway's key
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
    if hosts := os.environ.get(protocol.DIRECT_VARIABLE):
        forced |= {"NO_PROXY": hosts, "no_proxy": hosts}
    options = [
        *("--settings", json.dumps({"env": forced, "language": ""}), "--model", request.model),
        *("--system-prompt", request.system, "--json-schema", json.dumps(request.schema)),
    ]
    process = client.run(["claude", "-p", *_FLAGS, *options], os.environ | _VARIABLES, request.prompt)
    latest = client.latest_events(process.stdout)
    if not (result := latest.get("result")):
        return Response(failure=client.exit_failure(CLAUDE_CLI, process))
    limit = latest.get("rate_limit_event", {}).get("rate_limit_info") or {}
    resets_at, usage, costs = limit.get("resetsAt"), result.get("usage", {}), result.get("modelUsage", {})
    kinds = ("input", "cache_read_input", "cache_creation_input")
    return Response(
        json.dumps(result.get("structured_output")),
        sum(usage.get(f"{kind}_tokens") or 0 for kind in kinds),
        usage.get("output_tokens") or 0,
        result.get("total_cost_usd") or None,
        _failure(result, resets_at),
        max(costs, key=lambda model: costs[model].get("costUSD") or 0, default=""),
        (resets_at or time.time() + _SHORTEST_LIMIT_SECS) if limit.get("isUsingOverage") else 0,
    )


def _failure(result: dict[str, Any], resets_at: float | None) -> Failure | None:
    subtype, api_error = result.get("subtype", ""), result.get("api_error")
    said = (result.get("result") or subtype)[:300]
    if api_error == "usage_limit_reached":
        wait = max(0, resets_at - time.time()) if resets_at else 0
        cause = f"your Claude plan's usage limit is reached: {said}"
        return Failure(cause, client.LIMIT_REMEDY, retry_after_secs=wait)
    if status := result.get("api_error_status"):
        return Failure.of_http(status, said, CLAUDE_CLI.sign_in)
    if result.get("stop_reason") == "refusal":
        return REFUSED
    if result.get("is_error") and api_error == "max_output_tokens":
        return CUT_OFF
    if result.get("is_error") and "structured_output" not in subtype:
        return client.failure(CLAUDE_CLI, said)
    if result.get("structured_output") is None:
        return Failure.of_window("the reply is invalid: the model gave no structured output")
    return None
