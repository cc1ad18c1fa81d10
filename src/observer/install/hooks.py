"""How agents come to call observer: the launcher script and the installers.

Agents call the launcher, whose path never changes, so Codex's trust in it survives upgrades.
"""

import glob
import os
import pkgutil
import shlex
import sys
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import NamedTuple, Protocol

from observer.agents.spec import AGENTS, Agent
from observer.config import profiles
from observer.config.settings import Home
from observer.core.errors import ObserverError
from observer.core.model import Finding
from observer.store.store import Store

CAPTURE, MCP = "capture", "mcp"  # the launcher's arguments, beside the agents' names

_PACKAGE = Path(__file__).resolve().parents[1]
_HOOK = _PACKAGE / "recall" / "hook.py"
_START = (
    "import sys; sys.path.append(sys.argv[1]); from observer.recall.hook import main; main(*sys.argv[2:])"
)


class Step(NamedTuple):
    """One change that `setup` makes."""

    what: str  # empty for bookkeeping that is not worth listing
    apply: Callable[[Store], object]  # a text that it returns is shown to the user


class Obstacle(ObserverError):
    """One file cannot be changed. The other steps go on, and the message says what to do by hand."""

    def __init__(self, path: Path, message: str) -> None:
        super().__init__(message)
        self.path = path


class Installer(Protocol):
    """Makes one profile of an agent call the launcher. `Agent.installer` names the class."""

    def __init__(self, home: Home, agent: Agent) -> None: ...

    def plan(self, *, present: bool, capture: bool = False) -> Iterable[Step | Obstacle]:
        """Return the changes that install or remove it, without making them. None if all is as wanted."""

    def is_installed(self) -> bool:
        """Return whether the profile calls this home's launcher at all."""

    def check(self, projects: list[str]) -> Iterable[Finding]:
        """Return what keeps the hook from being called, everywhere or in one of these project folders."""


def installer(home: Home, agent: Agent) -> Installer:
    kind: type[Installer] = pkgutil.resolve_name(agent.installer)
    return kind(home, agent)


def script(home: Home) -> str:
    """Return the launcher's text."""
    python, hook, packages, root = (
        shlex.quote(str(path)) for path in (sys.executable, _HOOK, _PACKAGE.parent, home.root)
    )
    return f"""#!/bin/sh
# Written by `observer setup`. Silent once observer is uninstalled.
[ -n "$OBSERVER_NO_HOOK" ] && exit 0  # a client that runs as the curator gets no lessons and is not logged
[ -x {python} ] && [ -f {hook} ] || exit 0
[ "$1" = {CAPTURE} ] && exec {python} -I -m observer.agents.capture {root}
[ "$1" = {MCP} ] && OBSERVER_HOME={root} exec {python} -P -m observer mcp
exec {python} -I -S -c '{_START}' {packages} {root} "$1"
"""


def portable_path(home: Home) -> str:
    """Return the launcher as a shell word, from ~ if possible: people carry settings between machines."""
    if home.launcher.is_relative_to(Path.home()):
        return "~/" + shlex.quote(str(home.launcher.relative_to(Path.home())))
    return shlex.quote(str(home.launcher))


def command(home: Home, argument: str) -> str:
    # Silent on a machine without observer. Exit 2 would block the agent, and a shell exits so on some errors.
    return f"{portable_path(home)} {argument} 2>/dev/null || true"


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
        # If its hooks have gone, `status` must still miss them.
        profiles.remember(home, added=hooked_profiles(home, agent) or [profiles.current(agent)])
