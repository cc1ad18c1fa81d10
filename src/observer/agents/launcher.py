"""The script that agents call. Its path never changes, so Codex's trust in it survives upgrades."""

import shlex
import sys
from pathlib import Path

from observer.config.paths import Home

_PACKAGE = Path(__file__).resolve().parents[1]
_START = (
    "import sys; sys.path.append(sys.argv[1]); from observer.recall.hook import main; main(*sys.argv[2:])"
)
CAPTURE = "capture"


def command(home: Home, argument: str) -> str:
    # Exit 2 would block the agent, and a shell exits so on some errors of its own.
    return f"{shlex.quote(str(home.launcher))} {argument} || true"


def script(home: Home) -> str:
    python, hook, packages, root = (
        shlex.quote(str(path))
        for path in (sys.executable, _PACKAGE / "recall" / "hook.py", _PACKAGE.parent, home.root)
    )
    return f"""#!/bin/sh
# Written by `observer setup`. Silent once observer is uninstalled.
[ -x {python} ] && [ -f {hook} ] || exit 0
[ "$1" = {CAPTURE} ] && exec {python} -I -m observer.agents.capture {root}
exec {python} -I -S -c '{_START}' {packages} {root} "$1"
"""
