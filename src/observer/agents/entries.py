"""Our entries in an agent's settings. Everything else there stays as it is."""

import hashlib
import json
import os
import re
import shlex
import shutil
import sys
from pathlib import Path
from typing import Any

from observer.agents import launcher
from observer.agents.settings_file import Document
from observer.config.paths import Home
from observer.core import agents
from observer.core.agents import Agent

MCP_NAME = "observer"
Groups = dict[str, list[dict[str, Any]]]


def is_present(agent: Agent) -> bool:
    return os.path.isdir(agent.folder()) or shutil.which(agent.program) is not None


def hook_groups(home: Home, agent: Agent, *, capture: bool = False) -> Groups:
    tools = "|".join([agent.shell_tool, *agent.edit_tools])
    matchers = {
        agents.BEFORE_TOOL: tools,
        agents.FAILURE: agent.shell_tool,
        agents.AFTER_TOOL: agent.shell_tool if agent.takes_context_before_tool else tools,
    }
    hook = {"type": "command", "command": launcher.command(home, agent.name), "timeout": agent.hook_timeout}
    groups: Groups = {
        event: [({"matcher": matchers[moment]} if moment in matchers else {}) | {"hooks": [hook]}]
        for event, moment in agent.moments.items()
    }
    for event in agent.capture_events if capture else ():
        captured = {"type": "command", "command": launcher.command(home, launcher.CAPTURE), "async": True}
        groups.setdefault(event, []).append({"hooks": [captured]})
    return groups


def our_hooks(home: Home, document: Document) -> list[tuple[str, int, int, dict[str, Any]]]:
    """Our hook entries, each with its event, its group's index and its index in that group."""
    found = []
    for event, groups in document.section("hooks").items():
        for group_index, group in enumerate(groups if isinstance(groups, list) else []):
            hooks = group.get("hooks", []) if isinstance(group, dict) else None
            if not isinstance(hooks, list):
                raise document.unusable(f'an entry under "{event}" has no list of hooks')
            for index, hook in enumerate(hooks):
                if isinstance(hook, dict) and str(hook.get("command")).startswith(
                    shlex.quote(str(home.launcher)) + " "
                ):
                    found.append((event, group_index, index, hook))
    return found


def captures(home: Home, document: Document) -> bool:
    return any(
        hook["command"] == launcher.command(home, launcher.CAPTURE) for *_, hook in our_hooks(home, document)
    )


def set_hooks(home: Home, document: Document, wanted: Groups) -> None:
    """Make our entries the wanted ones. A correct one is not moved: Codex ties trust to its position."""
    section = document.section("hooks")
    for event, group_index, index, _ in reversed(our_hooks(home, document)):
        group = section[event][group_index]
        if group not in wanted.get(event, []):
            del group["hooks"][index]
            if not group["hooks"]:
                del section[event][group_index]
            if not section[event]:
                del section[event]
    for event, groups in wanted.items():
        if not isinstance(section.setdefault(event, []), list):
            raise document.unusable(f'"{event}" is not a list')
        section[event] += [group for group in groups if group not in section[event]]
    document.put("hooks", section)


def has_hooks(home: Home, agent: Agent) -> bool:
    events = {event for event, *_ in our_hooks(home, Document(Path(agent.hooks_file())))}
    return events >= agent.moments.keys()


def set_mcp_server(home: Home, document: Document, *, present: bool) -> None:
    name = "mcp_servers" if document.path.suffix == ".toml" else "mcpServers"
    section = document.section(name)
    entry = {
        "command": sys.executable,
        "args": ["-P", "-m", "observer", "mcp"],
        "env": {"OBSERVER_HOME": str(home.root)},
    }
    known = section.get(MCP_NAME)
    if known is not None and (not isinstance(known, dict) or known.get("args") != entry["args"]):
        return  # a server of the user's own that has our name
    if not present:
        section.pop(MCP_NAME, None)
    elif known is None:
        section[MCP_NAME] = entry
    elif any(known.get(key) != value for key, value in entry.items()):
        known.update(entry)
    document.put(name, section)


def untrusted_hooks(home: Home, agent: Agent) -> list[str]:
    """The events whose hook Codex skips without a word, because the user has not trusted it as it is now."""
    if not agent.trust_note:
        return []
    document = Document(Path(agent.hooks_file()))
    states = Document(Path(agent.mcp_file())).section("hooks").get("state", {})
    untrusted = []
    for event, group_index, index, hook in our_hooks(home, document):
        name = re.sub(r"(?<!^)(?=[A-Z])", "_", event).lower()
        group = document.data["hooks"][event][group_index]
        identity = {**group, "event_name": name, "hooks": [{"async": False, **hook}]}
        text = json.dumps(identity, sort_keys=True, separators=(",", ":"), ensure_ascii=False)
        paths = (document.path, document.path.parent.resolve() / document.path.name)
        state: Any = next(
            filter(None, (states.get(f"{path}:{name}:{group_index}:{index}") for path in paths)), {}
        )
        if (
            state.get("trusted_hash") != f"sha256:{hashlib.sha256(text.encode()).hexdigest()}"
            or state.get("enabled") is False
        ):
            untrusted.append(event)
    return untrusted
