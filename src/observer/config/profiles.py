"""The agents' profiles that were set up, such as ~/.claude-work beside ~/.claude.

They are stored in a file, so that every process knows them, whatever its environment variables say.
"""

import os
import shutil
from collections.abc import Sequence

import msgspec

from observer.agents.spec import AGENTS, DEFAULT_AGENT_NAME, Agent
from observer.config.settings import Home
from observer.core import files
from observer.core.errors import ObserverError

FILE = "profiles.json"
LAUNCHER_NOTE = "# Written by `observer setup`, to run "  # two paths follow, as JSON


def current(agent: Agent) -> Agent:
    """Return the agent's profile that this process's environment names."""
    moved_to = os.environ.get(agent.folder_variable, "")
    return agent.at(moved_to and os.path.abspath(os.path.expanduser(moved_to)))


def remembered(home: Home) -> list[Agent]:
    """Return the profiles that were set up."""
    path = home.root / FILE
    try:
        folders = msgspec.json.decode(files.read_text(path), type=dict[str, list[str]])
    except FileNotFoundError:
        return []
    except msgspec.DecodeError as error:
        raise ObserverError(
            f"Cannot read {path}: {error}. Delete it, then run `observer setup` under each profile."
        ) from None
    return [agent.at(folder) for name, agent in AGENTS.items() for folder in folders.get(name, [])]


def remember(home: Home, *, added: Sequence[Agent] = (), removed: Sequence[Agent] = ()) -> None:
    folders: dict[str, list[str]] = {}
    for profile in dict.fromkeys([*remembered(home), *added]):
        if profile not in removed:
            folders.setdefault(profile.name, []).append(profile.moved_to())
    files.replace(home.root / FILE, msgspec.json.encode(folders) + b"\n")


def in_use(home: Home) -> list[Agent]:
    """Return the profiles that were set up and whose folder still exists."""
    return [profile for profile in remembered(home) if os.path.isdir(profile.folder())]


def found() -> list[Agent]:
    """Return this shell's profile of each agent that is on this machine."""
    every = map(current, AGENTS.values())
    return [agent for agent in every if os.path.isdir(agent.folder()) or shutil.which(agent.program)]


def served(home: Home) -> list[Agent]:
    """Return the profiles that lessons are for. With no agent installed, skills use the default one."""
    return remembered(home) or found() or [AGENTS[DEFAULT_AGENT_NAME]]


def known(home: Home) -> list[Agent]:
    """Return each agent's current profile and those that were set up, one for each folder."""
    every = [*map(current, AGENTS.values()), *remembered(home)]
    return list({(agent.name, os.path.realpath(agent.folder())): agent for agent in every}.values())


def launched_files(home: Home) -> list[str]:
    """Return the Python and the hook that the profiles' launcher names, or nothing if it cannot be run."""
    text = home.launcher.read_text(errors="replace") if os.access(home.launcher, os.R_OK | os.X_OK) else ""
    try:
        return msgspec.json.decode(text.partition(LAUNCHER_NOTE)[2].partition("\n")[0], type=list[str])
    except msgspec.DecodeError:
        return []


def can_start_hook(home: Home) -> bool:
    named = launched_files(home)
    return bool(named) and all(map(os.path.exists, named))
