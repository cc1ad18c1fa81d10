"""API keys. A service sees no shell, so setup can keep the chosen curator's key in a private file."""

import os

from observer.config.backends import BACKENDS
from observer.config.paths import Home
from observer.core import files


def stored(home: Home) -> dict[str, str]:
    lines = files.read_text(home.credentials).splitlines() if home.credentials.exists() else []
    pairs = (line.strip().removeprefix("export ").partition("=") for line in lines)
    return {
        name.strip(): value.strip().strip("\"'") for name, sign, value in pairs if sign and name[:1] != "#"
    }


def environment(home: Home) -> dict[str, str]:
    return stored(home) | {name: value for name, value in os.environ.items() if value}


def with_shell_keys(home: Home, backend: str) -> str | None:
    """The file's content with this shell's key for a backend, or None if it would stay as it is."""
    kept = stored(home)
    name = BACKENDS[backend].key_variable
    keys = kept | ({name: os.environ[name]} if os.environ.get(name) else {})
    return None if keys == kept else "".join(f"{name}={value}\n" for name, value in keys.items())
