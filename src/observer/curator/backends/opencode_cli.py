"""OpenCode, version 1 or 2, as a model: the one that the user works with there, unless they name another."""

import contextlib
import json
import os
import re
import subprocess
import uuid
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import msgspec

from observer.agents import settings_file
from observer.agents.opencode import AGENT
from observer.config import credentials
from observer.config.backends import CLIENTS_CHOICE, OPENCODE_CLI
from observer.config.settings import Curator
from observer.core import files
from observer.curator.backends import client
from observer.curator.backends.protocol import CUT_OFF, Failure, Login, Recipient, Request, Response

_SESSION_PREFIX = "ses_observer"  # the reader of its database leaves these sessions out
_VARIABLES = {f"OPENCODE_DISABLE_{name}": "1" for name in ("CLAUDE_CODE", "PROJECT_CONFIG", "AUTOUPDATE")}
# In version 2, tools, MCP servers and instruction files are plugins too.
_PLUGINS = ["-*", "opencode.*", "-opencode.tool.*", "-opencode.config.mcp", "-opencode.config.instruction"]
# For other providers it is NAME_API_KEY.
_SECRETS = {"amazon-bedrock": ("AWS_*",), "google": ("GEMINI_API_KEY", "GOOGLE_GENERATIVE_AI_API_KEY")}
_LOGGED_ERROR = re.compile(rb'message="stream error".* error\.error=(.*)')
# OpenCode allows one. Strings match too, so that a comma in them stays.
_TRAILING_COMMA = re.compile(r'("(?:\\.|[^"\\])*")|,(?=\s*[]}])')
_EXIT_SECS = 3


class _Event(msgspec.Struct):
    type: str
    part: dict[str, Any] = {}
    error: dict[str, Any] = {}


def _settings(key: str, variables: Mapping[str, str]) -> list[Any]:
    """Return a key's values in the user's settings. A later one overrides an earlier one."""
    folders = [
        client.profile(AGENT, variables).folder(),
        variables.get("OPENCODE_CONFIG_DIR"),
    ]
    names = ("config.json", "opencode.json", "opencode.jsonc")
    paths = [f"{folder}/{name}" for folder in filter(None, folders) for name in names]
    found = []
    for path in filter(os.path.isfile, [*paths, variables.get("OPENCODE_CONFIG", "")]):
        text = settings_file.without_comments(files.read_text(Path(path)))
        value = json.loads(_TRAILING_COMMA.sub(r"\1", text).strip() or "{}")
        for name in key.split("."):
            value = value.get(name, {})
        found += [value] if value else []
    return found


def _usual_model(variables: Mapping[str, str]) -> str:
    state = variables.get("XDG_STATE_HOME") or Path.home() / ".local/state"
    recent = [
        model
        for models in settings_file.values("recent", [f"{state}/opencode/model.json"])
        for model in models
    ]
    picked = [f"{model['providerID']}/{model['modelID']}" for model in recent[:1]]
    return ["", *picked, *settings_file.strings(_settings("model", variables))][-1]


def login(curator: Curator, variables: dict[str, str]) -> Login:
    model = _usual_model(variables) if curator.model == CLIENTS_CHOICE else curator.model
    provider, slash, _ = model.partition("/")
    if not slash:
        remedy = "Pick one with /models in `opencode`, or set curator.model to PROVIDER/MODEL."
        return Login(variables, None, (), Failure("No model of OpenCode is chosen", remedy))
    tables = _settings(f"provider.{provider}", variables) + _settings(f"providers.{provider}", variables)
    places = (f"provider.{provider}.options.baseURL", f"providers.{provider}.settings.baseURL")
    address = [provider, *(value for key in places for value in _settings(key, variables))][-1]
    address = re.sub(r"\{env:(\w+)\}", lambda named: variables.get(named[1], ""), address)
    keys = _SECRETS.get(provider, (f"{provider.partition('-')[0].upper()}_API_KEY",))
    secrets = (*keys, *re.findall(r"\{env:(\w+)\}", json.dumps(tables)))
    recipient = Recipient(credentials.without_password(address))
    return Login(
        variables, recipient, secrets, model=model, counts_calls=provider.startswith("github-copilot")
    )


def _run(command: list[str], prompt: str, settings: dict[str, Any], **variables: str) -> Response:
    """Make the call, and end it at its first error, which version 1 may only log while it tries again."""
    variables |= _VARIABLES | {"OPENCODE_CONFIG_CONTENT": json.dumps(settings)}
    log, logged_error = b"", ""
    with client.empty_folder() as folder:
        (folder / "prompt").write_text(prompt, "utf-8")
        with (folder / "prompt").open() as source, (folder / "reply").open("w") as reply:
            environment = os.environ | variables | {"PWD": str(folder)}
            process = subprocess.Popen(
                command, stdin=source, stdout=reply, stderr=subprocess.PIPE, cwd=folder, env=environment
            )
        with process:
            for line in process.stderr or ():
                log += line
                if found := _LOGGED_ERROR.search(line):
                    logged_error = found[1].decode(errors="replace")
                    with contextlib.suppress(subprocess.TimeoutExpired):
                        process.wait(_EXIT_SECS)
                    process.kill()
                    break
        output = (folder / "reply").read_bytes()
    latest = client.latest_events(output, _Event)
    if failed := latest.get("error"):
        error = failed.error.get("data", failed.error)  # version 1 nests it
        said, status = str(error.get("message")), error.get("statusCode") or error.get("status")
        return Response(failure=client.failure(OPENCODE_CLI, said, status))
    if done := latest.get("step_finish"):
        return _response(latest.get("text", done).part.get("text", ""), done.part)
    if logged_error:
        return Response(failure=client.failure(OPENCODE_CLI, logged_error))
    return client.no_result(
        OPENCODE_CLI, subprocess.CompletedProcess(command, process.returncode, output, log)
    )


def _response(text: str, step: dict[str, Any]) -> Response:
    tokens = step["tokens"]
    read, written = tokens["input"] + sum(tokens["cache"].values()), tokens["output"] + tokens["reasoning"]
    failure = CUT_OFF if step["reason"] == "length" else None
    return Response(client.json_in(text), read, written, step["cost"], failure)


def ask(request: Request) -> Response:
    agent = {"mode": "primary", "prompt": client.instructions(request), "permission": {"*": "deny"}}
    settings: dict[str, Any] = {"agent": {"observer": agent}, "share": "disabled"}
    command = [
        "opencode",
        "run",
        "--agent=observer",
        "--title=observer",
        "--format=json",
        "-m",
        request.model,
    ]
    if client.query(["opencode", "--version"], os.environ).stdout.startswith(b"1."):
        servers = [name for table in _settings("mcp", os.environ) for name in table]
        settings["mcp"] = {name: {"enabled": False} for name in servers}
        command += ["--pure", "--print-logs", "--log-level=ERROR"]
        response = _run(command, request.prompt, settings, OPENCODE_DB=":memory:")
    else:  # its logins are in its database, so the session is saved there, and then deleted
        session, settings["plugins"] = _SESSION_PREFIX + uuid.uuid4().hex, _PLUGINS
        response = _run([*command, "--standalone", "--session", session], request.prompt, settings)
        variables = os.environ | _VARIABLES | {"OPENCODE_CONFIG_CONTENT": json.dumps(settings)}
        client.query(["opencode", "session", "delete", "--standalone", session], variables)
    response.model = request.model
    if not response.cost_usd and not request.model.startswith("opencode/"):
        response.cost_usd = None  # it also says 0 for a plan, and for a model whose price it does not know
    return response
