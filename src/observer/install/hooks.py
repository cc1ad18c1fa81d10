"""Putting our entries into one of an agent's settings files, and taking them out."""

import importlib.util
import json
import os
import re
import shlex
import shutil
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from observer.agents.spec import Agent
from observer.config.settings import Home
from observer.core import files
from observer.core.errors import ObserverError, explain
from observer.install.settings_file import Document, syntax_of
from observer.store.store import Store


# What a plan of `setup` consists of.
class Step(NamedTuple):
    what: str  # empty for bookkeeping that is not worth listing
    apply: Callable[[Store], object]  # a text that it returns is shown to the user


class Obstacle(ObserverError):
    """One file cannot be changed. The other steps go on, and the message says what to do by hand."""


# The script that agents call. Its path never changes, so Codex's trust in it survives upgrades.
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


# Our entries in an agent's settings. Everything else there stays as it is.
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
    hook = {"type": "command", "command": command(home, agent.name), "timeout": agent.hook_timeout}
    groups: Groups = {}
    for event, moment in agent.moments.items():
        tools = agent.hooked_tools(moment)
        groups[event] = [({"matcher": "|".join(tools)} if tools else {}) | {"hooks": [hook]}]
    for event in agent.capture_events if capture else ():
        captured = {"type": "command", "command": command(home, CAPTURE), "async": True}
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
    return shlex.split(entry.hook["command"])[1:2] == [CAPTURE]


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
        released = group["hooks"][0] | {"command": released_command(home, agent.name)}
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
    return {"command": "/bin/sh", "args": ["-c", f"exec {portable_path(home)} {MCP}"]}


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
    is_launched = re.search(rf"exec .*/bin/hook'? {MCP}", json.dumps(arguments))
    return arguments == _RELEASED_MCP_ARGUMENTS or bool(is_launched)


def backups_folder(home: Home) -> Path:
    return home.backups / "settings"


class Change(NamedTuple):
    home: Home
    agent: Agent
    path: Path
    with_hooks: bool
    with_mcp: bool
    present: bool  # whether our entries are to be there afterwards
    capture: bool

    def plan(self) -> Step | Obstacle | None:
        """None if the file is as it should be."""
        try:
            if not (document := self._edited()).is_changed:
                return None
            self._new_text(document)
        except (ObserverError, OSError) as error:
            return self._obstacle(error) if self.present or self._names_us() else None
        parts = " and ".join(["hooks"] * self.with_hooks + ["the MCP server"] * self.with_mcp)
        verb = "Add" if self.present else "Remove"
        return Step(f"{verb} {parts} for {self.agent.title} in {self.path}", self._apply)

    def _edited(self) -> Document:
        document = read(self.agent, self.path)
        if self.with_hooks:
            set_hooks(self.home, self.agent, document, present=self.present, capture=self.capture)
        if self.with_mcp:
            set_mcp_server(self.home, document, present=self.present)
        return document

    def _new_text(self, document: Document) -> str:
        if document.is_read_only:
            raise ObserverError(f"Cannot change {self.path}: it is read-only.")
        return document.text()

    def _apply(self, store: Store) -> None:
        try:
            document = self._edited()  # read anew: the agent may have written it while the user thought
            if document.is_changed:
                self._write(store, document)
        except (ObserverError, OSError) as error:
            raise self._obstacle(error) from None

    def _write(self, store: Store, document: Document) -> None:
        """It notes what the file lacked before, so that a removal gives back just what the user had."""
        name, existed = str(self.path), os.path.lexists(self.path)
        created, filled = set(store.meta.get("created_files", [])), store.meta.get("filled_settings", {})
        if not self.present:
            document.restore_empty(filled.pop(name, []))
        elif paths := document.filled():
            filled[name] = filled.get(name, []) + paths
        text = self._new_text(document)
        if document.saved_text:
            self._back_up(document.saved_text)
        if name in created and document.is_blank and not self.path.is_symlink():
            self.path.unlink()
            created.remove(name)
        else:
            files.replace(self.path, text)
            created |= set() if existed else {name}
        store.meta.set("created_files", sorted(created))
        store.meta.set("filled_settings", filled or None)

    def _back_up(self, text: str) -> None:
        """Keep the file as we first found it, and as it was before the latest change."""
        name = str(self.path).removeprefix(f"{Path.home()}/").replace("/", "_").lstrip("._")[-200:]
        if not (first := backups_folder(self.home) / f"{name}.first").exists():
            files.replace(first, text)
        files.replace(first.with_suffix(".last"), text)

    def _names_us(self) -> bool:
        try:
            content = self.path.read_bytes()
        except OSError:
            return False
        return b"/bin/hook" in content or MCP_NAME.encode() in content

    def _obstacle(self, error: ObserverError | OSError) -> Obstacle:
        cause = f"{explain(error)} It stays as it is."
        if not self.present:
            path = portable_path(self.home)
            return Obstacle(f"{cause} Take out by hand what names {path} or {MCP_NAME}.")
        wanted: dict[str, object] = {}
        if self.with_hooks:
            wanted["hooks"] = hook_groups(self.home, self.agent, capture=self.capture)
        if self.with_mcp:
            wanted[mcp_section(self.path)] = {MCP_NAME: mcp_server(self.home)}
        text = syntax_of(self.path).dumps(wanted)
        return Obstacle(f"{cause} For {self.agent.title}, add this to it by hand:\n\n{text.strip()}\n")


def plan(home: Home, agent: Agent, *, present: bool, capture: bool = False) -> list[Step | Obstacle]:
    hooks_file = agent.hooks_file()
    mcp_files = [agent.mcp_file()] if importlib.util.find_spec("mcp") or not present else []
    planned = (
        Change(home, agent, Path(path), path == hooks_file, path in mcp_files, present, capture).plan()
        for path in dict.fromkeys([hooks_file, *mcp_files])
    )
    return [one for one in planned if one]
