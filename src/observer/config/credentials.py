"""Where a curator's calls go, and with which key.

A service sees no shell, so `setup` keeps the variables that the calls need in credentials.env. A key and its
address belong together: one from that file is never combined with another one from the shell.
"""

import contextlib
import json
import os
import re
from collections.abc import Mapping
from pathlib import Path

from observer.config import settings
from observer.config.backends import BACKENDS, Backend
from observer.config.paths import Home
from observer.core import files

_PROXIES = ("HTTPS_PROXY", "HTTP_PROXY", "ALL_PROXY", "NO_PROXY")
NETWORK_VARIABLES = (
    *_PROXIES,
    *map(str.lower, _PROXIES),
    *("SSL_CERT_FILE", "SSL_CERT_DIR", "NODE_EXTRA_CA_CERTS"),
)


def stored(home: Home) -> dict[str, str]:
    lines = files.read_text(home.credentials).splitlines() if home.credentials.exists() else []
    pairs = (line.strip().removeprefix("export ").partition("=") for line in lines)
    given = {name.strip(): _unquoted(value.strip()) for name, _, value in pairs if name[:1] != "#"}
    return {name: value for name, value in given.items() if value}


def _unquoted(value: str) -> str:
    with contextlib.suppress(ValueError):
        if value.startswith('"'):
            return str(json.JSONDecoder().raw_decode(value)[0])
    return re.split(r"\s+#", value)[0].strip("\"'")


def as_text(variables: Mapping[str, str]) -> str:
    return "".join(
        f"{name}={json.dumps(value) if re.search(r'[^!#-&(-~]', value) else value}\n"
        for name, value in variables.items()
    )


def _shell() -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if value}


def _account(backend: Backend, variables: Mapping[str, str]) -> list[str]:
    """The names of a backend's keys, its address, and what goes with them."""
    gateway_keys = backend.gateway_key_variables if backend.address_variable in variables else ()
    return [
        *backend.key_variables,
        *gateway_keys,
        *backend.account_variables,
        *backend.clouds,
        backend.address_variable,
    ]


def _still_valid(kept: dict[str, str], backend: Backend, shell: Mapping[str, str]) -> dict[str, str]:
    """The stored variables, without the backend's account if the shell names another key or address."""
    account = _account(backend, kept)
    compared = [backend.address_variable, *(name for name in account if name in kept)]
    if any(name in shell and shell[name] != kept.get(name) for name in compared):
        return {name: value for name, value in kept.items() if name not in account}
    return kept


def environment(home: Home, backend: Backend | None = None) -> dict[str, str]:
    """The variables with which a backend is called from this process. Without one: any backend."""
    kept, shell = stored(home), _shell()
    for one in [backend] if backend else BACKENDS.values():
        kept = _still_valid(kept, one, shell)
    return kept | shell


def address(home: Home, curator: settings.Curator, variables: Mapping[str, str] | None = None) -> str:
    """Where this curator's calls really go, without any password. Empty for one that asks no model."""
    backend = curator.provider
    if not curator.uses_model:
        return ""
    variables = environment(home, backend) if variables is None else variables
    variables = {**variables, **_client_variables(backend, variables)}
    for name, recipient in backend.clouds.items():
        if variables.get(name, "").lower() in ("1", "true", "yes", "on"):
            return recipient
    named = curator.base_url or variables.get(backend.address_variable) or backend.default_address
    return re.sub(r"(?<=//)[^/]*@", "", named.strip()).rstrip("/")


def _client_variables(backend: Backend, variables: Mapping[str, str]) -> dict[str, str]:
    """Those in the client's own settings, which it prefers to the ones that it is started with."""
    if not backend.client:
        return {}
    client = backend.client.at(variables.get(backend.client.folder_variable, ""))
    try:
        given = json.loads(Path(client.hooks_file()).read_bytes())["env"]
        return {name: str(value) for name, value in given.items()}
    except (OSError, ValueError, LookupError, TypeError, AttributeError):
        return {}  # the client ignores such a file too


def for_service(home: Home, curator: settings.Curator, *, with_login: bool) -> dict[str, str]:
    """What credentials.env must hold for the service to call this curator as this shell does.

    With `with_login`, the client's profile in this shell becomes the one whose login is used.
    """
    backend, shell, kept = curator.provider, _shell(), stored(home)
    if not curator.uses_model:
        return kept
    if overridden := shell.get(settings.variable("curator.base_url")):
        shell[backend.address_variable] = overridden
    kept = _still_valid(kept, backend, shell)
    names = [*_account(backend, kept | shell), *NETWORK_VARIABLES]
    if backend.client and with_login:
        kept.pop(backend.client.folder_variable, None)
        names.append(backend.client.folder_variable)
    return kept | {name: shell[name] for name in names if name in shell}
