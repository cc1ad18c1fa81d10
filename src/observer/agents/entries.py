"""Our entries in an agent's settings. Everything else there stays as it is."""

import json
import os
import re
import shlex
import shutil
from pathlib import Path
from typing import Any, NamedTuple

from observer.agents import launcher
from observer.agents.settings_file import Document
from observer.agents.spec import Agent
from observer.config.paths import Home

MCP_NAME = "observer"
Groups = dict[str, list[dict[str, Any]]]
_RELEASED_MCP_ARGUMENTS = ["-P", "-m", "observer", "mcp"]


class Entry(NamedTuple):
    """One of our hooks in a settings file."""

    event: str
    group_index: int
    hook_index: int
    group: dict[str, Any]
    runs_here: bool  # else it came from another machine, and names a launcher that only that one has

    @property
    def hook(self) -> Any:
        return self.group["hooks"][self.hook_index]


def is_present(agent: Agent) -> bool:
    return os.path.isdir(agent.folder()) or shutil.which(agent.program) is not None


def read(agent: Agent, path: str | Path) -> Document:
    return Document(path, allows_comments=agent.settings_allow_comments)


def hook_groups(home: Home, agent: Agent, *, capture: bool = False) -> Groups:
    hook = {"type": "command", "command": launcher.command(home, agent.name), "timeout": agent.hook_timeout}
    groups: Groups = {}
    for event, moment in agent.moments.items():
        tools = agent.hooked_tools(moment)
        groups[event] = [({"matcher": "|".join(tools)} if tools else {}) | {"hooks": [hook]}]
    for event in agent.capture_events if capture else ():
        captured = {"type": "command", "command": launcher.command(home, launcher.CAPTURE), "async": True}
        groups.setdefault(event, []).append({"hooks": [captured]})
    return groups


def _runs_here(home: Home, command: str) -> bool | None:
    """None for a command that is not ours, or that belongs to another observer home."""
    try:
        program, *arguments = shlex.split(command)
    except ValueError:
        return None
    if not program.endswith("/bin/hook"):
        return None
    if os.path.realpath(os.path.expanduser(os.path.expandvars(program))) == str(home.launcher.resolve()):
        return True
    is_released_form = re.fullmatch(r"/.*observer.*/bin/hook", program) and arguments[1:] == ["||", "true"]
    return False if is_released_form and not os.path.exists(program) else None


def our_hooks(home: Home, document: Document) -> list[Entry]:
    found = []
    for event, groups in document.section("hooks").items():
        for group_index, group in enumerate(groups if isinstance(groups, list) else []):
            hooks = group.get("hooks") if isinstance(group, dict) else None
            for index, hook in enumerate(hooks if isinstance(hooks, list) else []):
                command = str(hook.get("command")) if isinstance(hook, dict) else ""
                if (runs_here := _runs_here(home, command)) is not None:
                    found.append(Entry(event, group_index, index, group, runs_here))
    return found


def is_capture(entry: Entry) -> bool:
    return shlex.split(entry.hook["command"])[1:2] == [launcher.CAPTURE]


def set_hooks(home: Home, agent: Agent, document: Document, *, present: bool, capture: bool = False) -> None:
    """Add, update or remove our hooks. No entry moves if it need not: Codex ties trust to its position."""
    ours, section = our_hooks(home, document), document.section("hooks")
    missing = hook_groups(home, agent, capture=capture or any(map(is_capture, ours))) if present else {}
    surplus = []
    for entry in ours:
        wanted = missing.get(entry.event)
        if not wanted or len(entry.group["hooks"]) > 1:
            surplus.append(entry)
            continue
        group = wanted.pop(0)
        released = group["hooks"][0] | {"command": launcher.released_command(home, agent.name)}
        if not (agent.trust_note and entry.group == group | {"hooks": [released]}):  # it would lose trust
            section[entry.event][entry.group_index] = group
    for entry in reversed(surplus):
        groups = section[entry.event]
        del groups[entry.group_index]["hooks"][entry.hook_index]
        if not groups[entry.group_index]["hooks"]:
            del groups[entry.group_index]
        if not groups:
            del section[entry.event]
    for event, groups in missing.items():
        if not isinstance(section.setdefault(event, []), list):
            raise document.unusable(f'"{event}" is not a list')
        section[event] += groups
    document.put("hooks", section)


def mcp_section(path: Path) -> str:
    return "mcp_servers" if path.suffix == ".toml" else "mcpServers"


def mcp_server(home: Home) -> dict[str, Any]:
    return {"command": "/bin/sh", "args": ["-c", f"exec {launcher.portable_path(home)} {launcher.MCP}"]}


def set_mcp_server(home: Home, document: Document, *, present: bool) -> None:
    name = mcp_section(document.path)
    section = document.section(name)
    if (known := section.get(MCP_NAME)) is not None and not _is_our_server(known):
        return
    if present:
        section[MCP_NAME] = (known or {}) | mcp_server(home)
        if known and list(known.get("env") or ()) == ["OBSERVER_HOME"]:
            del section[MCP_NAME]["env"]  # the launcher knows it
    else:
        section.pop(MCP_NAME, None)
    document.put(name, section)


def _is_our_server(entry: Any) -> bool:
    """False for a server of the user's own that has our name."""
    arguments = entry.get("args") if isinstance(entry, dict) else None
    is_launched = re.search(rf"exec .*/bin/hook'? {launcher.MCP}", json.dumps(arguments))
    return arguments == _RELEASED_MCP_ARGUMENTS or bool(is_launched)
