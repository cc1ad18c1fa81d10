"""The script that agents call. Its path never changes, so Codex's trust in it survives upgrades."""

import os
import re
import shlex
import sys
from pathlib import Path

from observer.config.paths import Home

_PACKAGE = Path(__file__).resolve().parents[1]
_HOOK = _PACKAGE / "recall" / "hook.py"
_START = (
    "import sys; sys.path.append(sys.argv[1]); from observer.recall.hook import main; main(*sys.argv[2:])"
)
CAPTURE, MCP = "capture", "mcp"


def portable_path(home: Home) -> str:
    """The launcher as a shell word, from ~ if possible: people carry their settings between machines."""
    if home.launcher.is_relative_to(Path.home()):
        return "~/" + shlex.quote(str(home.launcher.relative_to(Path.home())))
    return shlex.quote(str(home.launcher))


def command(home: Home, argument: str) -> str:
    # Silent on a machine without observer. Exit 2 would block the agent, and a shell exits so on some errors.
    return f"{portable_path(home)} {argument} 2>/dev/null || true"


def released_command(home: Home, argument: str) -> str:
    """The command as release 0.1.0 wrote it."""
    return f"{shlex.quote(str(home.launcher))} {argument} || true"


def _named_files(home: Home) -> list[str]:
    """The Python and the hook that the launcher on disk names. Nothing if it cannot be run."""
    text = home.launcher.read_text(errors="replace") if os.access(home.launcher, os.R_OK | os.X_OK) else ""
    named = re.search(r"^\[ -x (.+) \] && \[ -f (.+) \]", text, re.MULTILINE)
    return [shlex.split(word)[0] for word in named.groups()] if named else []


def can_start(home: Home) -> bool:
    named = _named_files(home)
    return bool(named) and all(map(os.path.exists, named))


def starts_this_installation(home: Home) -> bool:
    # By folder, since `python` and `python3` there are one interpreter.
    ours = [os.path.dirname(sys.executable), str(_HOOK.parent)]
    return [os.path.dirname(path) for path in _named_files(home)] == ours


def script(home: Home) -> str:
    python, hook, packages, root = (
        shlex.quote(str(path)) for path in (sys.executable, _HOOK, _PACKAGE.parent, home.root)
    )
    return f"""#!/bin/sh
# Written by `observer setup`. Silent once observer is uninstalled.
[ -x {python} ] && [ -f {hook} ] || exit 0
[ "$1" = {CAPTURE} ] && exec {python} -I -m observer.agents.capture {root}
[ "$1" = {MCP} ] && OBSERVER_HOME={root} exec {python} -P -m observer mcp
exec {python} -I -S -c '{_START}' {packages} {root} "$1"
"""
