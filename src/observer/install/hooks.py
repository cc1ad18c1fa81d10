"""How agents call observer: the launcher script, and what the agents' installers share.

The launcher's path never changes, so Codex's trust in it survives upgrades.
"""

import glob
import json
import os
import pkgutil
import re
import shlex
import sys
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from observer.agents.spec import AGENTS, Agent
from observer.config import profiles
from observer.config.settings import Home
from observer.core import files
from observer.core.model import Finding
from observer.recall.hook import MCP
from observer.store.store import Store

_PACKAGE = Path(__file__).resolve().parents[1]
_HOOK = _PACKAGE / "recall" / "hook.py"


class Obstacle(NamedTuple):
    """A file that cannot be changed. The other steps still run, and the message says what to do by hand."""

    path: Path
    message: str

    def __str__(self) -> str:
        return self.message


class Step(NamedTuple):
    """One change that `setup` makes."""

    what: str  # empty for bookkeeping that is not worth listing
    apply: Callable[[Store], object]  # a text that it returns is shown to the user
    on_error: Obstacle | None = None  # shown after the error's cause. Without it, an error ends `setup`.


class Installer(Protocol):
    """Makes one profile of an agent call the launcher. `Agent.installer` names the class."""

    home: Home
    agent: Agent

    def __init__(self, home: Home, agent: Agent) -> None:
        self.home, self.agent = home, agent

    def plan(self, *, present: bool, capture: bool = False) -> Iterable[Step | Obstacle]:
        """Return the changes that install or remove it, without making them."""

    def is_installed(self) -> bool:
        """Return whether the profile calls this home's launcher at all."""

    def check(self, projects: list[str]) -> Iterable[Finding]:
        """Return why the hook is not called, everywhere or in one of these project folders."""


def installer(home: Home, agent: Agent) -> Installer:
    kind: type[Installer] = pkgutil.resolve_name(agent.installer)
    return kind(home, agent)


def hook_process(home: Home) -> list[str]:
    """Return the command that the launcher runs. An agent's name is its last argument."""
    program = (
        f"import sys\nsys.path.append({str(_PACKAGE.parent)!a})\n"
        f"from observer.recall.hook import main\nmain({str(home.root)!a}, sys.argv[1])\n"
    )
    return [sys.executable, "-IS", "-c", program]


def script(home: Home) -> str:
    """Return the launcher's text. Python runs it directly, since one more shell would slow every call."""
    python, flags, _, program = process = hook_process(home)
    note = profiles.LAUNCHER_NOTE + json.dumps([python, str(_HOOK)])
    if re.fullmatch(r"[!-~]{1,120}", python):  # a `#!` line takes no space and no long path
        return f"#!{python} {flags}\n{note}\n{program}"
    return f'#!/bin/sh\n{note}\nexec {shlex.join(process)} "$1"\n'


def renew_launcher(home: Home) -> None:
    """An upgrade may have moved Python or the package."""
    if home.launcher.exists():
        files.replace(home.launcher, script(home))


def portable_path(home: Home) -> str:
    """Return the launcher as a shell word, from ~ if possible: people carry settings between machines."""
    if home.launcher.is_relative_to(Path.home()):
        return "~/" + shlex.quote(str(home.launcher.relative_to(Path.home())))
    return shlex.quote(str(home.launcher))


def command(home: Home, argument: str) -> str:
    # Silent on a machine without observer. Exit 2 would block the agent, and a shell exits so on some errors.
    return f"{portable_path(home)} {argument} 2>/dev/null || true"


def mcp_server(home: Home) -> dict[str, Any]:
    return {"command": "/bin/sh", "args": ["-c", f"exec {portable_path(home)} {MCP}"]}


def write_file(store: Store, path: Path, text: str) -> None:
    """Write one of an agent's files, and record the file and folders that this creates."""
    created = [str(new) for new in (path, *path.parents) if not os.path.lexists(new)]
    files.replace(path, text)
    store.meta.set("created_files", sorted({*store.meta.get("created_files", []), *created}))


def remove_file(store: Store, path: Path) -> None:
    """Delete one of an agent's files, and the folders that `write_file` created if they are empty now."""
    created = set(store.meta.get("created_files", [])) - {str(path)}
    path.unlink(missing_ok=True)
    for folder in path.parents:
        if str(folder) in created and folder.exists() and not any(folder.iterdir()):
            folder.rmdir()
            created.remove(str(folder))
    store.meta.set("created_files", sorted(created))


def starts_this_installation(home: Home) -> bool:
    # By folder, since `python` and `python3` there are one interpreter.
    ours = [os.path.dirname(sys.executable), str(_HOOK.parent)]
    return [os.path.dirname(path) for path in profiles.launched_files(home)] == ours


def hooked_profiles(home: Home, agent: Agent) -> list[Agent]:
    """Return the agent's profiles that call the launcher, also in folders such as ~/.claude-work."""
    beside = sorted(glob.glob(glob.escape(os.path.expanduser(agent.default_folder)) + "?*"))
    nearby = map(agent.at, beside) if agent.default_folder != "~" else ()
    found: dict[str, Agent] = {}
    for profile in (profiles.current(agent), agent.at(""), *nearby):
        if installer(home, profile).is_installed():
            found.setdefault(profile.hooks_file(), profile)
    return list(found.values())


def adopt_profiles(home: Home, names: list[str]) -> None:
    """Remember the profiles of these agents. Database format 1 stored only the agents' names."""
    for agent in (AGENTS[name] for name in names):
        # If its hooks are gone, `status` must still report them as missing.
        profiles.remember(home, added=hooked_profiles(home, agent) or [profiles.current(agent)])
