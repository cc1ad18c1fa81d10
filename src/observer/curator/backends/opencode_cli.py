"""OpenCode, version 1 or 2, as a model: the one that the user works with there, unless they name another."""

import contextlib
import json
import os
import re
import subprocess
import uuid
from collections.abc import Mapping
from pathlib import Path
from string import Template
from typing import Any

import msgspec

from observer.agents import settings_file
from observer.agents.opencode import AGENT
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
# A provider's variables start with a word of its name, or with these.
_PREFIXES = {"amazon": ("AWS_",), "google": ("GCP_", "GCLOUD_")}
# Without any recipient, each command, such as `status`, would start the client to ask for one.
_NOBODY = Recipient("no provider")
_LOGGED_ERROR = re.compile(rb'message="stream error".* error\.error=(.*)')
# OpenCode allows one. Strings match too, so that a comma in them stays.
_TRAILING_COMMA = re.compile(r'("(?:\\.|[^"\\])*")|,(?=\s*[]}])')
_EXIT_SECS = 3


class _Event(msgspec.Struct):
    type: str
    part: dict[str, Any] = {}
    error: dict[str, Any] = {}


def _is_version_1(variables: Mapping[str, str]) -> bool:
    return client.query(["opencode", "--version"], variables).stdout.startswith(b"1.")


def _ask_for_settings(variables: Mapping[str, str], *, is_version_1: bool) -> list[dict[str, Any]] | Failure:
    """Return the settings that a call would get. A later document overrides an earlier one."""
    own = {"OPENCODE_DB": ":memory:"} if is_version_1 else {}
    own["OPENCODE_CONFIG_CONTENT"] = json.dumps({} if is_version_1 else {"plugins": _PLUGINS})
    command = ["opencode", "debug", "config", "--pure" if is_version_1 else "--standalone"]
    process = client.query(command, {**variables, **_VARIABLES, **own})
    if process.returncode and (failure := client.no_result(OPENCODE_CLI, process).failure):
        return Failure(failure.cause, f"Check its settings. {failure.remedy}")
    told = json.loads(process.stdout)
    return [told] if is_version_1 else [source["info"] for source in told if "info" in source]


def _values(documents: list[Any], *path: str) -> list[Any]:
    for key in path:
        documents = [document[key] for document in documents if document.get(key)]
    return documents


def _provider_tables(documents: list[Any], provider: str) -> list[Any]:
    return _values(documents, "provider", provider) + _values(documents, "providers", provider)


def _named_variables(provider: str, variables: Mapping[str, str]) -> list[str]:
    """Return the variables that the user's files name for the model. The client tells only their values."""
    folders = [client.profile(AGENT, variables).folder(), Path.home() / ".opencode"]
    names = ("config.json", "opencode.json", "opencode.jsonc")
    paths = [
        f"{folder}/{name}"
        for folder in filter(None, [*folders, variables.get("OPENCODE_CONFIG_DIR")])
        for name in names
    ]
    documents = []
    for path in filter(os.path.isfile, [*paths, variables.get("OPENCODE_CONFIG", "")]):
        text = settings_file.without_comments(files.read_text(Path(path)))
        documents.append(json.loads(_TRAILING_COMMA.sub(r"\1", text).strip() or "{}"))
    used = _values(documents, "model") + _provider_tables(documents, provider)
    return re.findall(r"\{env:(\w+)\}", json.dumps(used))


def _usual_model(documents: list[Any], variables: Mapping[str, str]) -> str:
    state = variables.get("XDG_STATE_HOME") or Path.home() / ".local/state"
    recent = [
        model
        for models in settings_file.values("recent", [f"{state}/opencode/model.json"])
        for model in models
    ]
    model = ["", *recent[:1], *_values(documents, "model")][-1]
    return (
        model if isinstance(model, str) else f"{model['providerID']}/{model.get('modelID') or model['model']}"
    )


def _recipient(documents: list[Any], model: str, variables: Mapping[str, str]) -> tuple[Recipient, list[str]]:
    """Return the recipient, with all that can move the call, and the names of the variables among that."""
    provider, _, name = model.partition("/")
    tables = _provider_tables(documents, provider)
    tables += _values(tables, "models", name)
    parts = [*tables, *(part for key in ("provider", "options", "settings") for part in _values(tables, key))]
    in_settings = [place for part in parts for place in client.places(part).values()]
    words = provider.split("-") + re.findall(r"@ai-sdk/(?!openai-compatible)(\w+)", json.dumps(parts))
    prefixes = [prefix for word in words for prefix in (f"{word.upper()}_", *_PREFIXES.get(word, ()))]
    moving = client.places(variables, [*prefixes, "OPENCODE_MODELS_"])
    # Whether the client heeds a variable is not known, so none takes the place of the provider's name.
    address = [provider, *_values(parts, "api"), *_values(parts, "baseURL")][-1]
    found = (address, *in_settings, *moving.values())
    return client.recipient(*(Template(place).safe_substitute(variables) for place in found)), list(moving)


def login(curator: Curator, variables: dict[str, str]) -> Login:
    documents = _ask_for_settings(variables, is_version_1=_is_version_1(variables))
    if isinstance(documents, Failure):
        return Login(variables, _NOBODY, (), documents)
    model = _usual_model(documents, variables) if curator.model == CLIENTS_CHOICE else curator.model
    provider, slash, _ = model.partition("/")
    if not slash:
        remedy = "Pick one with /models in `opencode`, or set curator.model to PROVIDER/MODEL."
        return Login(variables, _NOBODY, (), Failure("No model of OpenCode is chosen", remedy))
    recipient, moving = _recipient(documents, model, variables)
    keys = _SECRETS.get(provider, (f"{provider.partition('-')[0].upper()}_API_KEY",))
    secrets = (*keys, *moving, *_named_variables(provider, variables))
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
    if _is_version_1(os.environ):
        if isinstance(documents := _ask_for_settings(os.environ, is_version_1=True), Failure):
            return Response(failure=documents)
        servers = [name for table in _values(documents, "mcp") for name in table]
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
