"""The environment variables with which a curator is called.

A service does not inherit the shell's, so `setup` stores them in credentials.env. A key and its address are a
pair: a stored key is never sent to an address from the shell, nor the other way round.
"""

import contextlib
import ipaddress
import json
import os
import re
from collections.abc import Collection, Mapping
from fnmatch import fnmatchcase
from pathlib import Path
from urllib.parse import urlsplit

from observer.config import settings
from observer.config.backends import LOGIN_TOKENS, Backend
from observer.config.settings import Home
from observer.core import files
from observer.core.redact import redact

SERVICE_VARIABLE = "OBSERVER_AS_SERVICE"  # the service's definition sets it
# What every service manager sets by itself.
_BASIC = ("HOME", "USER", "LOGNAME", "SHELL", "LANG", "TMPDIR", "XDG_RUNTIME_DIR", "DBUS_SESSION_BUS_ADDRESS")
_MARK = "  # from setup"  # a line without it is the user's own
# These variables describe this terminal, this agent session or this project's Python, and end with it.
_OF_THE_SESSION = re.compile(
    r"_.*|(OLD)?PWD|SHLVL|COLUMNS|LINES|.*(TERM|TTY|DISPLAY|WINDOW|COLOR|PAGER|EDITOR).*|.*_(PID|SOCK|FD)"
    r"|(SSH|TMUX|LC|XPC|VSCODE|DIRENV|OBSERVER|PYTEST|GIT|PYTHON|VIRTUAL_ENV|XDG_(SESSION|SEAT|VTNR)).*"
    r"|CLAUDECODE|CLAUDE_.*(SESSION|ENTRYPOINT|SSE_PORT|MESSAGING|PROJECT_DIR|ENV_FILE|DESCRIPTOR).*"
    r"|CODEX_(THREAD|SANDBOX).*|(COPILOT|OPENCODE)_.*SESSION.*|OPENCODE_CONFIG_CONTENT"
)
_OF_A_PROVIDER = re.compile(
    r"(ANTHROPIC|CLAUDE|OPENAI|CODEX|COPILOT|OPENCODE|GEMINI|AWS|AZURE|GOOGLE|GCLOUD|CLOUD|CLOUDSDK|VERTEX)_.*"
)
_PROXY = re.compile(r"(?i)(https?|all|no)_proxy")
_SECRET_NAME = re.compile(
    r"(?i)(KEY|TOKEN|AUTH|PWD?|COOKIE|HEADERS|SALT|DSN|(^|_)(PAT|PIN))(_|$)|SECRET|PASS|CRED|PRIVATE|WEBHOOK"
)
_SWITCH = re.compile(r"(?i)[01]|true|false|yes|no|on|off")
_WORD = re.compile(r"[a-z]{1,16}|[A-Z]{1,16}|[A-Z][a-z]{1,15}|[a-z0-9]{1,6}")


def _lines(home: Home) -> list[str]:
    return files.read_text(home.credentials).splitlines() if home.credentials.exists() else []


def _name(line: str) -> str:
    return line.strip().removeprefix("export ").partition("=")[0].strip()


def _parsed(lines: list[str]) -> dict[str, str]:
    given = {_name(line): _unquoted(line.partition("=")[2].strip()) for line in lines}
    return {name: value for name, value in given.items() if value and name[:1] not in "#"}


def _unquoted(value: str) -> str:
    with contextlib.suppress(ValueError):
        if value.startswith('"'):
            return str(json.JSONDecoder().raw_decode(value)[0])
    return re.split(r"\s+#", value)[0].strip("\"'")


def stored(home: Home) -> dict[str, str]:
    return _parsed(_lines(home))


def added_by_hand(home: Home) -> dict[str, str]:
    return _parsed([line for line in _lines(home) if not line.endswith(_MARK)])


def as_text(home: Home, wanted: Mapping[str, str]) -> str:
    """Return the file's text with exactly these variables. The user's comments and unchanged lines stay."""
    own = [
        line
        for line in _lines(home)
        if not line.endswith(_MARK) and _parsed([line]).items() <= wanted.items()
    ]
    ours = (
        f"{name}={json.dumps(value) if re.search(r'[^!#-&(-~]', value) else value}{_MARK}"
        for name, value in wanted.items()
        if name not in _parsed(own)
    )
    return "".join(f"{line}\n" for line in (*own, *ours))


def remove_login_tokens(home: Home) -> None:
    lines = _lines(home)
    if (left := [line for line in lines if _name(line) not in LOGIN_TOKENS]) != lines:
        files.replace(home.credentials, "".join(f"{line}\n" for line in left))


def in_service() -> bool:
    return SERVICE_VARIABLE in os.environ


def _account(backend: Backend) -> list[str]:
    """Return the names of a backend's keys, its address, and what goes with them."""
    return [*backend.secret_variables, *backend.account_variables, backend.address_variable]


def _with_shell(kept: Mapping[str, str], backend: Backend) -> dict[str, str]:
    """Add the shell's variables. The stored account is dropped if the shell has another key or address."""
    shell = {name: value for name, value in os.environ.items() if value}
    account = _account(backend)
    compared = [backend.address_variable, *(name for name in account if name in kept)]
    is_another = any(name in shell and shell[name] != kept.get(name) for name in compared)
    return {name: value for name, value in kept.items() if not (is_another and name in account)} | shell


def environment(home: Home, backend: Backend) -> dict[str, str]:
    """Return the variables with which a backend is called from this process."""
    return service_environment(stored(home)) if in_service() else _with_shell(stored(home), backend)


def for_new_choice(home: Home, backend: Backend) -> dict[str, str]:
    """Return the variables for a newly chosen curator. Of an earlier `setup`, only the account stays."""
    kept = stored(home)
    has_account = backend.has_key(kept) and not backend.client
    account = {name: kept[name] for name in _account(backend) if has_account and name in kept}
    kept = added_by_hand(home) | account
    if backend.client:  # the login is that of this shell's profile
        kept.pop(backend.client.folder_variable, None)
    return _with_shell(kept, backend)


def service_environment(kept: Mapping[str, str]) -> dict[str, str]:
    """Return the service's whole environment. It uses no other variable, so `setup` can test it."""
    return {"PATH": os.defpath} | {name: os.environ[name] for name in _BASIC if name in os.environ} | {**kept}


def address(curator: settings.Curator, variables: Mapping[str, str]) -> str:
    """Return the address that the settings or the variables name, without any password."""
    return without_password(curator.provider.address(curator.base_url, variables))


def without_password(address: str) -> str:
    return re.sub(r"(?<=//)[^/]*@", "", address.strip()).rstrip("/")


def host_of(address: str) -> str:
    try:
        return urlsplit(address).hostname or ""
    except ValueError:
        return ""


def is_local(address: str) -> bool:
    """Return whether an address is on this machine or in its own network."""
    host = host_of(address).rstrip(".")
    try:
        return not ipaddress.ip_address(host).is_global
    except ValueError:
        return bool(host) and ("." not in host or host.endswith((".localhost", ".local", ".docker.internal")))


def worth_keeping(shell: Mapping[str, str], own_secrets: Collection[str]) -> dict[str, str]:
    """Return the shell's variables that are kept for the service. `own_secrets` are names or globs.

    Nobody can list all that a client, its cloud's SDK and a version manager read. So every setting is kept,
    and a secret only if this curator signs in with it.
    """
    kept = {
        name: value
        for name, value in sorted(shell.items())
        if _is_lasting(name)
        and (any(fnmatchcase(name, own) for own in own_secrets) or not _may_be_secret(name, value))
    }
    return kept | {"PATH": _lasting_path(shell.get("PATH", os.defpath))}


def secrets_in(shell: Mapping[str, str]) -> list[str]:
    return sorted(name for name, value in shell.items() if _is_lasting(name) and _may_be_secret(name, value))


def affects_calls(name: str) -> bool:
    """Return whether a variable is known to affect a model call."""
    return bool(_OF_A_PROVIDER.fullmatch(name) or _PROXY.fullmatch(name) or re.search("^PATH$|CERT", name))


def _is_lasting(name: str) -> bool:
    return name.isidentifier() and name not in _BASIC and not _OF_THE_SESSION.fullmatch(name)


def _may_be_secret(name: str, value: str) -> bool:
    """Err toward yes: a missing variable fails the test call, but a stored secret would go unnoticed."""
    is_path = value.startswith("/") and any(map(os.path.exists, value.split(os.pathsep)))
    if is_path or _SWITCH.fullmatch(value) or _PROXY.fullmatch(name):
        return False
    if name.endswith("_BASE_URL") and _OF_A_PROVIDER.fullmatch(name):
        return False  # even with a password: without its gateway, a client would send elsewhere
    if _SECRET_NAME.search(name) or redact(value) != value:
        return True
    if _OF_A_PROVIDER.fullmatch(name):  # the ids of tenants and workspaces look like tokens
        return False
    pieces = re.split(r"[-_.,:/= ]+" if value.startswith("-") else r"[-_.,:/]+", value)
    return not all(_WORD.fullmatch(piece) for piece in pieces if piece)


def _lasting_path(path: str) -> str:
    """Return PATH with each folder followed by its target: a version manager's link may last for one shell.

    Folders of the current project are left out: the service would keep running a repository's programs.
    """
    here = Path.cwd()
    in_project = not Path.home().resolve().is_relative_to(here)
    folders = [
        folder
        for entry in path.split(os.pathsep)
        if os.path.isabs(entry) and not (in_project and Path(entry).is_relative_to(here))
        for folder in (entry, os.path.realpath(entry))
    ]
    return os.pathsep.join(dict.fromkeys(folders))
