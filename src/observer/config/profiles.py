"""The agents' profiles that were set up, such as ~/.claude-work beside ~/.claude.

They are kept in a file, so that every process knows them, whatever its own environment says.
"""

import os
from collections.abc import Iterable

import msgspec

from observer.agents.spec import AGENTS, DEFAULT_AGENT_NAME, Agent
from observer.config.settings import Home
from observer.core import files
from observer.core.errors import ObserverError

FILE = "profiles.json"


def current(agent: Agent) -> Agent:
    """The profile that this process's environment names."""
    moved_to = os.environ.get(agent.folder_variable, "")
    return agent.at(moved_to and os.path.abspath(os.path.expanduser(moved_to)))


def _key(profile: Agent) -> tuple[str, str]:
    return profile.name, profile.moved_to()


def is_among(profile: Agent, others: Iterable[Agent]) -> bool:
    return _key(profile) in map(_key, others)


def distinct(profiles: Iterable[Agent]) -> list[Agent]:
    return list({_key(profile): profile for profile in profiles}.values())


def remembered(home: Home) -> list[Agent]:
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


def remember(home: Home, profiles: Iterable[Agent]) -> None:
    """Make these the profiles that are set up."""
    folders: dict[str, list[str]] = {}
    for name, folder in map(_key, distinct(profiles)):
        folders.setdefault(name, []).append(folder)
    files.replace(home.root / FILE, msgspec.json.encode(folders) + b"\n")


def known(home: Home) -> list[Agent]:
    """Each agent's current profile and those that were set up, one for each folder."""
    profiles = [*map(current, AGENTS.values()), *remembered(home)]
    return list({(one.name, os.path.realpath(one.folder())): one for one in profiles}.values())


def served(home: Home) -> list[Agent]:
    """Return the profiles that lessons are for: those that were set up, or else the default agent's."""
    return remembered(home) or [AGENTS[DEFAULT_AGENT_NAME]]
