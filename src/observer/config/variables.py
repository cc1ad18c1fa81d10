"""Which of a shell's variables are kept for the service's curator.

Nobody can list all that a client, its cloud's SDK and a version manager read. So every setting is kept,
and a secret only if this curator signs in with it.
"""

import os
import re
from collections.abc import Collection, Mapping
from fnmatch import fnmatchcase
from pathlib import Path

from observer.config.credentials import BASIC
from observer.core.redact import redact

# They describe this terminal, this agent session or this project's Python, and end with it.
_OF_THE_SESSION = re.compile(
    r"_.*|(OLD)?PWD|SHLVL|COLUMNS|LINES|.*(TERM|TTY|DISPLAY|WINDOW|COLOR|PAGER|EDITOR).*|.*_(PID|SOCK|FD)"
    r"|(SSH|TMUX|LC|XPC|VSCODE|DIRENV|OBSERVER|PYTEST|GIT|PYTHON|VIRTUAL_ENV|XDG_(SESSION|SEAT|VTNR)).*"
    r"|CLAUDECODE|CLAUDE_.*(SESSION|ENTRYPOINT|SSE_PORT|MESSAGING|PROJECT_DIR|ENV_FILE|DESCRIPTOR).*"
)
_OF_A_PROVIDER = re.compile(r"(ANTHROPIC|CLAUDE|OPENAI|AWS|AZURE|GOOGLE|GCLOUD|CLOUD|CLOUDSDK|VERTEX)_.*")
_PROXY = re.compile(r"(?i)(https?|all|no)_proxy")
_SECRET_NAME = re.compile(
    r"(?i)(KEY|TOKEN|AUTH|PWD?|COOKIE|HEADERS|SALT|DSN|(^|_)(PAT|PIN))(_|$)|SECRET|PASS|CRED|PRIVATE|WEBHOOK"
)
_SWITCH = re.compile(r"(?i)[01]|true|false|yes|no|on|off")
_WORD = re.compile(r"[a-z]{1,16}|[A-Z]{1,16}|[A-Z][a-z]{1,15}|[a-z0-9]{1,6}")


def worth_keeping(shell: Mapping[str, str], own_secrets: Collection[str]) -> dict[str, str]:
    """`own_secrets` are names or globs."""
    kept = {
        name: value
        for name, value in sorted(shell.items())
        if _is_lasting(name)
        and (any(fnmatchcase(name, own) for own in own_secrets) or not _may_be_secret(name, value))
    }
    return kept | {"PATH": _lasting_path(shell.get("PATH", os.defpath))}


def secrets_in(shell: Mapping[str, str]) -> list[str]:
    return sorted(name for name, value in shell.items() if _is_lasting(name) and _may_be_secret(name, value))


def is_about_the_call(name: str) -> bool:
    """Whether a variable is known to bear on a model call, unlike the many that just lie in a shell."""
    return bool(_OF_A_PROVIDER.fullmatch(name) or _PROXY.fullmatch(name) or re.search("^PATH$|CERT", name))


def _is_lasting(name: str) -> bool:
    return name.isidentifier() and name not in BASIC and not _OF_THE_SESSION.fullmatch(name)


def _may_be_secret(name: str, value: str) -> bool:
    """In doubt it is one: a variable too few fails the trial call, and one too many would go unnoticed."""
    is_path = value.startswith("/") and any(map(os.path.exists, value.split(os.pathsep)))
    if is_path or _SWITCH.fullmatch(value) or _PROXY.fullmatch(name):
        return False
    if name.endswith("_BASE_URL") and _OF_A_PROVIDER.fullmatch(name):
        return False  # with a password too: without its gateway a client would send elsewhere
    if _SECRET_NAME.search(name) or redact(value) != value:
        return True
    if _OF_A_PROVIDER.fullmatch(name):  # the ids of tenants and workspaces look like tokens
        return False
    pieces = re.split(r"[-_.,:/= ]+" if value.startswith("-") else r"[-_.,:/]+", value)
    return not all(_WORD.fullmatch(piece) for piece in pieces if piece)


def _lasting_path(path: str) -> str:
    """Each folder is followed by its target, since a version manager's link may last only for one shell.

    Folders of the current project are left out: the service would run a repository's programs for good.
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
