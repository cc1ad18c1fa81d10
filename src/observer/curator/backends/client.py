"""Helpers for the backends that run an agent's CLI: starting it, and parsing its reply or error."""

import contextlib
import json
import os
import re
import subprocess
import tempfile
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any

import msgspec

from observer.agents.spec import Agent
from observer.config import credentials
from observer.config.backends import Backend
from observer.curator.backends.protocol import SCRATCH_VARIABLE, Failure, Recipient, Request

_QUERY_SECS = 30
# These choose only the remedy, for clients that give no status. The events wait in any case.
_ABOUT_LIMIT = re.compile(r"(?i)(usage|rate).limit|quota|too many requests")
_ABOUT_LOGIN = re.compile(r"(?i)log(ged)?.?(in|out)\b|sign.in|authenticat|unauthorized|api.key")
# The endings of settings and variables that can redirect a call. No full list exists for every provider.
_PLACE = re.compile(
    r"(?i)(url|^api|endpoint|host|region|location|project|profile|resource_?name|account|gateway)"
    r"(_?id|_bedrock\w*)?$"
)
LIMIT_REMEDY = "The events wait, and the daemon continues once the limit resets."


def profile(agent: Agent, variables: Mapping[str, str]) -> Agent:
    return agent.at(variables.get(agent.folder_variable, ""))


def places(named: Mapping[str, Any], prefixes: Collection[str] = ("",)) -> dict[str, str]:
    """Return the settings or variables with one of these prefixes that can redirect a call."""
    return {
        name: value
        for name, value in sorted(named.items())
        if name.startswith(tuple(prefixes)) and _PLACE.search(name) and value and isinstance(value, str)
    }


def recipient(*found: str) -> Recipient:
    """Return the recipient at the first of these places, with the others as its details."""
    address, *details = dict.fromkeys(map(credentials.without_password, filter(None, found)))
    return Recipient(address, tuple(details))


def run(
    command: list[str], variables: Mapping[str, str], prompt: str = "", folder: Path = Path("/")
) -> subprocess.CompletedProcess[bytes]:
    """Run the client outside any project. With a prompt, only the worker's deadline applies."""
    with tempfile.TemporaryFile() as output:  # OpenCode 1 may exit before a pipe has taken all of it
        process = subprocess.run(
            command,
            input=prompt.encode(),
            stdout=output,
            stderr=subprocess.PIPE,
            env={**variables, "PWD": str(folder)},
            cwd=folder,
            timeout=None if prompt else _QUERY_SECS,
        )
        output.seek(0)
        process.stdout = output.read()
    return process


@contextlib.contextmanager
def empty_folder() -> Iterator[Path]:
    """Yield a private folder for one call. It is removed even if the worker is killed."""
    with tempfile.TemporaryDirectory(dir=os.environ[SCRATCH_VARIABLE]) as folder:
        yield Path(folder)


def latest_events(output: bytes) -> dict[str, dict[str, Any]]:
    """Return the last line of JSON for each `type`."""
    latest = {}
    for line in output.splitlines():
        with contextlib.suppress(ValueError):
            event = msgspec.json.decode(line, type=dict[str, Any])
            latest[str(event.get("type"))] = event
    return latest


def instructions(request: Request) -> str:
    """Return the system prompt with the schema, for a client that takes no schema."""
    return f"{request.system}\nReply only with JSON of this schema:\n{json.dumps(request.schema)}\n"


def json_in(reply: str) -> str:
    """Return the reply without the words that a model may put around its JSON."""
    return reply[reply.find("{") : reply.rfind("}") + 1]


def logged_out(backend: Backend, note: str = "") -> Failure:
    return Failure(f"{backend.title} is not logged in", backend.sign_in + note)


def failure(backend: Backend, said: str, status: int | None = None) -> Failure:
    """Return the failure for an error that the client reports."""
    if status == 402 or _ABOUT_LIMIT.search(said):
        return Failure(f"{backend.title} reports a usage limit: {said}", LIMIT_REMEDY)
    if status:
        return Failure.of_http(status, said, backend.sign_in)
    otherwise = f"Check that {backend.title} works by itself, and offers curator.model."
    remedy = backend.sign_in if _ABOUT_LOGIN.search(said) else otherwise
    return Failure(f"{backend.title} says: {said}", remedy)


def exit_failure(backend: Backend, process: subprocess.CompletedProcess[bytes]) -> Failure:
    """Return the failure of a client that exited without a result, as it does for an unknown flag."""
    said = (process.stderr or process.stdout).decode(errors="replace").strip()
    said = re.sub(r"(?m)^WARNING: .*\n", "", said)[:300]
    update = f"Update {backend.title} and observer, or run `observer setup --curator NAME`."
    remedy = backend.sign_in if _ABOUT_LOGIN.search(said) else update
    return Failure(f"{process.args[0]} exited with {process.returncode}: {said}", remedy)
