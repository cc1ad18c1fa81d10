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

from observer.agents import settings_file
from observer.agents.opencode import AGENT
from observer.config.backends import CLIENTS_CHOICE, OPENCODE_CLI
from observer.config.settings import Curator
from observer.core import files
from observer.curator.backends import client
from observer.curator.backends.protocol import CUT_OFF, Failure, Login, Recipient, Request, Response

_SESSION_PREFIX = "ses_observer"  # the reader of its database leaves these sessions out
_FLAGS = ("--agent=observer", "--title=observer", "--format=json")
_VARIABLES = {f"OPENCODE_DISABLE_{name}": "1" for name in ("CLAUDE_CODE", "PROJECT_CONFIG", "AUTOUPDATE")}
# In version 2, tools, MCP servers and instruction files are plugins too.
_PLUGINS = ["-*", "opencode.*", "-opencode.tool.*", "-opencode.config.mcp", "-opencode.config.instruction"]
_SETTINGS_FILES = ("config.json", "opencode.json", "opencode.jsonc")
# For other providers it is NAME_API_KEY.
_SECRETS = {"amazon-bedrock": ("AWS_*",), "google": ("GEMINI_API_KEY", "GOOGLE_GENERATIVE_AI_API_KEY")}
# A provider's variables start with a word of its name, or with these.
_PREFIXES = {"amazon": ("AWS_",), "google": ("GCP_", "GCLOUD_")}
# Without any recipient, each command, such as `status`, would start the client to ask for one.
_NOBODY = Recipient("no provider")
_LOGGED_ERROR = re.compile(rb'message="stream error".* error\.error=(.*)')
# OpenCode allows trailing commas. Strings match too, so that a comma in them stays.
_TRAILING_COMMA = re.compile(r'("(?:\\.|[^"\\])*")|,(?=\s*[]}])')
_EXIT_SECS = 3


def _environment(given: Mapping[str, str], settings: dict[str, Any], is_version_1: bool) -> dict[str, str]:
    """Only version 1 gets an in-memory database, since version 2 keeps its logins there."""
    database = {"OPENCODE_DB": ":memory:"} if is_version_1 else {}
    content = json.dumps(settings if is_version_1 else settings | {"plugins": _PLUGINS})
    return {**given, **_VARIABLES, **database, "OPENCODE_CONFIG_CONTENT": content}


def _is_version_1(variables: Mapping[str, str]) -> bool:
    return client.run(["opencode", "--version"], variables).stdout.startswith(b"1.")


def _ask_for_settings(variables: Mapping[str, str], *, is_version_1: bool) -> list[dict[str, Any]] | Failure:
    """Return the settings that a call would get. A later document overrides an earlier one."""
    command = ["opencode", "debug", "config", "--pure" if is_version_1 else "--standalone"]
    process = client.run(command, _environment(variables, {}, is_version_1))
    if process.returncode:
        failure = client.exit_failure(OPENCODE_CLI, process)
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
    own = variables.get("OPENCODE_CONFIG_DIR")
    folders = filter(None, [client.profile(AGENT, variables).folder(), Path.home() / ".opencode", own])
    paths = [f"{folder}/{name}" for folder in folders for name in _SETTINGS_FILES]
    documents = []
    for path in filter(os.path.isfile, [*paths, variables.get("OPENCODE_CONFIG", "")]):
        text = settings_file.without_comments(files.read_text(Path(path)))
        documents.append(json.loads(_TRAILING_COMMA.sub(r"\1", text).strip() or "{}"))
    used = _values(documents, "model") + _provider_tables(documents, provider)
    return re.findall(r"\{env:(\w+)\}", json.dumps(used))


def _usual_model(documents: list[Any], variables: Mapping[str, str]) -> str:
    state = variables.get("XDG_STATE_HOME") or Path.home() / ".local/state"
    recent = settings_file.values("recent", [f"{state}/opencode/model.json"]) or [[]]
    model = ["", *recent[0][:1], *_values(documents, "model")][-1]
    if isinstance(model, str):
        return model
    return f"{model['providerID']}/{model.get('modelID') or model['model']}"


def _recipient(documents: list[Any], model: str, variables: Mapping[str, str]) -> tuple[Recipient, list[str]]:
    """Return the recipient, and the names of the variables that can redirect the call."""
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
    is_copilot = provider.startswith("github-copilot")
    return Login(variables, recipient, secrets, model=model, counts_calls=is_copilot)


def _run(command: list[str], prompt: str, environment: dict[str, str]) -> Response:
    """Make the call, and stop it at its first error, which version 1 may only log while it retries."""
    log, logged_error = b"", ""
    with client.empty_folder() as folder:
        (folder / "prompt").write_text(prompt, "utf-8")
        with (folder / "prompt").open() as source, (folder / "reply").open("w") as reply:
            environment = environment | {"PWD": str(folder)}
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
    return _response(subprocess.CompletedProcess(command, process.returncode, output, log), logged_error)


def _response(process: subprocess.CompletedProcess[bytes], logged_error: str) -> Response:
    latest = client.latest_events(process.stdout)
    if failed := latest.get("error"):
        error = failed["error"].get("data", failed["error"])  # version 1 nests it
        said, status = str(error.get("message")), error.get("statusCode") or error.get("status")
        return Response(failure=client.failure(OPENCODE_CLI, said, status))
    if "step_finish" not in latest and logged_error:
        return Response(failure=client.failure(OPENCODE_CLI, logged_error))
    if "step_finish" not in latest:
        return Response(failure=client.exit_failure(OPENCODE_CLI, process))
    step, text = latest["step_finish"]["part"], latest.get("text", {}).get("part", {}).get("text", "")
    tokens = step["tokens"]
    read, written = tokens["input"] + sum(tokens["cache"].values()), tokens["output"] + tokens["reasoning"]
    failure = CUT_OFF if step["reason"] == "length" else None
    return Response(client.json_in(text), read, written, step["cost"], failure)


def ask(request: Request) -> Response:
    agent = {"mode": "primary", "prompt": client.instructions(request), "permission": {"*": "deny"}}
    settings: dict[str, Any] = {"agent": {"observer": agent}, "share": "disabled"}
    command = ["opencode", "run", *_FLAGS, "-m", request.model]
    if _is_version_1(os.environ):
        if isinstance(documents := _ask_for_settings(os.environ, is_version_1=True), Failure):
            return Response(failure=documents)
        settings["mcp"] = {name: {"enabled": False} for table in _values(documents, "mcp") for name in table}
        command += ["--pure", "--print-logs", "--log-level=ERROR"]
        response = _run(command, request.prompt, _environment(os.environ, settings, is_version_1=True))
    else:  # it saves the session in the user's database, so we delete it afterwards
        session = _SESSION_PREFIX + uuid.uuid4().hex
        environment = _environment(os.environ, settings, is_version_1=False)
        response = _run([*command, "--standalone", "--session", session], request.prompt, environment)
        client.run(["opencode", "session", "delete", "--standalone", session], environment)
    response.model = request.model
    if not response.cost_usd and not request.model.startswith("opencode/"):
        response.cost_usd = None  # it also says 0 for a plan, and for a model whose price it does not know
    return response
