"""The installer for agents whose settings files list hooks and MCP servers. It changes only our entries."""

import contextlib
import importlib.util
import json
import os
import re
import shlex
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from observer.agents import settings_file, spec
from observer.agents.settings_file import SettingsFile
from observer.config.settings import Home
from observer.core import files
from observer.core.errors import ObserverError, explain
from observer.core.model import Finding, Notice, Problem
from observer.install.hooks import Installer, Obstacle, Step, command, portable_path
from observer.lessons.reach import OffInProject, Outdated
from observer.recall.hook import CAPTURE, MCP
from observer.store.store import Store

_SERVER_NAME = "observer"
_OLD_SERVER_ARGUMENTS = ["-P", "-m", "observer", "mcp"]  # as release 0.1.0 wrote them
_HOOKS = "hooks"
_Groups = dict[
    str, list[dict[str, Any]]
]  # by event; a group has a list of hooks or is one, and may have a matcher
_Sections = dict[str, Any]  # our entries for one file, by the section that holds them


class _Entry(NamedTuple):
    """One of our hooks in a settings file."""

    event: str
    group_index: int
    hook_index: int
    group: dict[str, Any]
    runs_here: bool  # else it came from another machine, and names a launcher that only that one has
    is_capture: bool


class JsonHooks(Installer):
    def __init__(self, home: Home, agent: spec.Agent) -> None:
        self._home, self._agent = home, agent

    def plan(self, *, present: bool, capture: bool = False) -> Iterator[Step | Obstacle]:
        by_file: dict[Path, _Sections] = {Path(self._agent.hooks_file()): {_HOOKS: self.groups(capture)}}
        if importlib.util.find_spec("mcp") or not present:
            path = Path(self._agent.mcp_file())
            section = "mcp_servers" if path.suffix == ".toml" else "mcpServers"
            by_file.setdefault(path, {})[section] = {_SERVER_NAME: mcp_server(self._home)}
        for path, sections in by_file.items():
            try:
                if (file := self._edited(path, sections, present)).is_changed:
                    file.text()  # fails now if it would fail later
                    parts = " and ".join("hooks" if name == _HOOKS else "the MCP server" for name in sections)
                    what = f"{'Add' if present else 'Remove'} {parts} for {self._agent.title} in {path}"
                    yield Step(what, partial(self._apply, path, sections, present))
            except (ObserverError, OSError) as error:
                if present or _mentions_us(path):
                    yield self._obstacle(path, sections, present, explain(error))

    def is_installed(self) -> bool:
        try:
            return any(entry.runs_here for entry in self._entries(self._read(self._agent.hooks_file())))
        except (ObserverError, OSError):
            return False

    def check(self, projects: list[str]) -> Iterator[Finding]:
        agent = self._agent
        try:
            yield from self._check_user_settings()
        except (ObserverError, OSError) as error:
            yield Problem(f"The hooks of {agent.title} cannot be checked. {explain(error)}")
        for root, path in ((root, Path(root, name)) for root in projects for name in agent.project_settings):
            with contextlib.suppress(ObserverError, OSError):  # the agent reports its own broken files
                if path.is_file() and (switch := agent.hooks_off_setting(self._read(path).data)):
                    yield OffInProject(
                        f"{path} turns hooks off, so lessons do not reach {agent.title} in that project. "
                        f"Remove {switch} there.",
                        folder=root,
                    )
        with contextlib.suppress(ObserverError, OSError):
            for root in self._untrusted_folders(projects) if agent.trusted_folders_file_name else ():
                yield OffInProject(
                    f"{agent.title} does not trust {root}, so it runs no hook there and gets no lessons. "
                    "If that is not meant, start it there and run /permissions trust.",
                    folder=root,
                )

    def groups(self, capture: bool = False) -> _Groups:
        """Return our hooks as the agent's settings list them."""
        agent = self._agent
        tools = dict.fromkeys((spec.AFTER_TOOL, spec.FAILURE), agent.shell_tools)
        tools[spec.BEFORE_TOOL] = guarded = agent.shell_tools + agent.edit_tools
        # Reading a file brings the lessons that are scoped to it, at the moment when context is taken.
        with_context = spec.BEFORE_TOOL if agent.takes_context_before_tool else spec.AFTER_TOOL
        tools[with_context] = guarded + agent.read_tools
        hook = {"type": "command", "command": command(self._home, agent.name), "timeout": agent.hook_timeout}
        groups: _Groups = {}
        for event, moment in agent.hooks:
            matcher = {"matcher": "|".join(tools[moment])} if moment in tools else {}
            groups[event] = [matcher | ({"hooks": [hook]} if agent.groups_hooks else hook)]
        for event in agent.capture_events if capture else ():
            captured = {"type": "command", "command": command(self._home, CAPTURE), "async": True}
            groups.setdefault(event, []).append({"hooks": [captured]})
        return groups

    def _read(self, path: str | Path) -> SettingsFile:
        return SettingsFile(path, allows_comments=self._agent.settings_allow_comments)

    def _entries(self, file: SettingsFile) -> Iterator[_Entry]:
        """Yield our hooks in a file. Those of another observer home are not ours."""
        for event, groups in file.section(_HOOKS).items():
            for group_index, group in _objects(groups):
                for hook_index, hook in _objects(group.get("hooks", [group])):
                    program, *rest = _words(str(hook.get("command")))
                    if not program.endswith("/bin/hook"):
                        continue
                    path = os.path.realpath(os.path.expanduser(os.path.expandvars(program)))
                    runs_here = path == str(self._home.launcher.resolve())
                    # Release 0.1.0 wrote an absolute path, which settings may bring from another machine.
                    is_old = re.match("/.*observer", program) and rest[1:] == ["||", "true"]
                    if runs_here or (is_old and not os.path.exists(program)):
                        yield _Entry(event, group_index, hook_index, group, runs_here, rest[:1] == [CAPTURE])

    def _edited(self, path: Path, sections: _Sections, present: bool) -> SettingsFile:
        file = self._read(path)
        for name, ours in sections.items():
            if name == _HOOKS:
                self._set_hooks(file, ours if present else {})
            else:
                _set_server(file, name, ours[_SERVER_NAME], present)
        return file

    def _set_hooks(self, file: SettingsFile, wanted: _Groups) -> None:
        """Add, update or remove our hooks. None moves if it need not: Codex ties trust to its position."""
        entries, section = list(self._entries(file)), file.section(_HOOKS)
        if wanted and any(entry.is_capture for entry in entries):
            wanted = self.groups(capture=True)
        missing = {event: list(groups) for event, groups in wanted.items()}
        surplus = []
        for entry in entries:
            if missing.get(entry.event) and len(entry.group.get("hooks", ())) <= 1:
                section[entry.event][entry.group_index] = missing[entry.event].pop(0)
            else:
                surplus.append(entry)
        for entry in reversed(surplus):
            groups = section[entry.event]
            hooks = groups[entry.group_index].get("hooks", [entry.group])
            del hooks[entry.hook_index]
            if not hooks:
                del groups[entry.group_index]
            if not groups:
                del section[entry.event]
        for event, groups in missing.items():
            if not isinstance(section.setdefault(event, []), list):
                raise file.unusable(f'"{event}" is not a list')
            section[event] += groups
        for key, value in self._agent.hooks_file_needs if wanted else ():
            file.data.setdefault(key, value)
        file.put(_HOOKS, section)

    def _apply(self, path: Path, sections: _Sections, present: bool, store: Store) -> None:
        try:
            # Read anew: the agent may have written the file while the user thought.
            if (file := self._edited(path, sections, present)).is_changed:
                _save(store, file, present)
        except (ObserverError, OSError) as error:
            raise self._obstacle(path, sections, present, explain(error)) from None

    def _obstacle(self, path: Path, ours: _Sections, present: bool, cause: str) -> Obstacle:
        remedy = f"Take out by hand what names {portable_path(self._home)} or {_SERVER_NAME}."
        if present:
            needed = dict(self._agent.hooks_file_needs if _HOOKS in ours else ())
            text = settings_file.dumps(path, needed | ours).strip()
            remedy = f"For {self._agent.title}, add this to it by hand:\n\n{text}\n"
        return Obstacle(path, f"{cause} It stays as it is. {remedy}")

    def _check_user_settings(self) -> Iterator[Finding]:
        agent, path = self._agent, self._agent.hooks_file()
        entries, settings = list(self._entries(self._read(path))), self._read(agent.settings_file())
        present = {entry.event: entry.group for entry in entries if entry.runs_here and not entry.is_capture}
        missing = {
            event for event, (group,) in self.groups().items() if not _covers(present.get(event), group)
        }
        optional = {event for event, moment in agent.hooks if moment == spec.TURN_END}
        later = f"so {agent.title} shows what observer heard only at your next prompt"
        if missing - optional:
            variable = f"{agent.folder_variable}={shlex.quote(agent.moved_to())} " if agent.moved_to() else ""
            gives_lessons = any(agent.moments.get(event) in (spec.START, spec.PROMPT) for event in present)
            yield (Outdated if gives_lessons else Problem)(
                f"The hooks are missing from {path}, or out of date, so lessons may not reach {agent.title}. "
                f"Run `observer setup`, or `{variable}observer setup --remove --agent {agent.name}` "
                "if you want it so."
            )
        elif missing:
            yield Notice(f"{path} has no {missing.pop()} hook of ours, {later}. `observer setup` adds it.")
        if switch := agent.hooks_off_setting(settings.data):
            yield Problem(
                f"{settings.path} turns all hooks off, so lessons do not reach {agent.title}. "
                f"Remove {switch} there."
            )
        elif agent.trust_note and (events := list(_untrusted_events(Path(path), entries, settings))):
            cause = f"{agent.trust_note} Not trusted or switched off in {path}: {', '.join(events)}"
            yield Notice(f"{cause}, {later}.") if optional.issuperset(events) else Problem(f"{cause}.")

    def _untrusted_folders(self, folders: list[str]) -> Iterator[str]:
        """Yield the folders that Gemini CLI was told not to trust. About any other, it asks."""
        match self._read(self._agent.settings_file()).data:
            case {"security": {"folderTrust": {"enabled": False}}}:
                return
        levels = self._read(Path(self._agent.folder(), self._agent.trusted_folders_file_name)).data
        covered = {
            rule: (Path(rule).parent if level == "TRUST_PARENT" else Path(rule)).resolve()
            for rule, level in levels.items()
        }
        for folder in folders:
            rules = [rule for rule, top in covered.items() if Path(folder).is_relative_to(top)]
            if rules and levels[max(rules, key=len)] == "DO_NOT_TRUST":
                yield folder


def mcp_server(home: Home) -> dict[str, Any]:
    return {"command": "/bin/sh", "args": ["-c", f"exec {portable_path(home)} {MCP}"]}


def _set_server(file: SettingsFile, section_name: str, server: dict[str, Any], present: bool) -> None:
    """Add, update or remove our MCP server, unless a server of the user's own has its name."""
    section = file.section(section_name)
    known = section.get(_SERVER_NAME, {})
    arguments = known.get("args") if isinstance(known, dict) else None
    is_launched = re.search(rf"exec .*/bin/hook'? {MCP}", json.dumps(arguments))
    if _SERVER_NAME in section and not is_launched and arguments != _OLD_SERVER_ARGUMENTS:
        return
    if present:
        if list(known.get("env") or ()) == ["OBSERVER_HOME"]:
            del known["env"]  # the launcher knows it
        section[_SERVER_NAME] = known | server
    elif not is_launched or arguments == server["args"]:  # another home's server stays, like its hooks
        section.pop(_SERVER_NAME, None)
    file.put(section_name, section)


def _save(store: Store, file: SettingsFile, present: bool) -> None:
    """Write the file, and record what it lacked before, so that a removal leaves just what the user had."""
    path, name = file.path, str(file.path)
    created, filled = set(store.meta.get("created_files", [])), store.meta.get("filled_settings", {})
    added = store.meta.get("added_settings", {})
    if present:
        filled[name] = filled.get(name, []) + file.filled()
        added[name] = added.get(name, []) + file.added_numbers()
    else:
        for key in added.pop(name, []) if _HOOKS not in file.data else ():  # the user's own hooks need it too
            file.data.pop(key, None)
        file.restore_empty(filled.pop(name, []))
    text = file.text()
    if file.saved_text:
        _back_up(store.home, file)
    if name in created and file.is_blank and not path.is_symlink():
        path.unlink()
        created.remove(name)
        for folder in path.parents:
            if str(folder) in created and not any(folder.iterdir()):
                folder.rmdir()
                created.remove(str(folder))
    else:
        created.update(str(new) for new in (path, *path.parents) if not os.path.lexists(new))
        files.replace(path, text)
    store.meta.set("created_files", sorted(created))
    for key, by_file in (("filled_settings", filled), ("added_settings", added)):
        store.meta.set(key, {name: names for name, names in by_file.items() if names} or None)


def _back_up(home: Home, file: SettingsFile) -> None:
    """Keep the file as we first found it, and as it was before the latest change."""
    name = str(file.path).removeprefix(f"{Path.home()}/").replace("/", "_").lstrip("._")[-200:]
    if not (first := home.backups / "settings" / f"{name}.first").exists():
        files.replace(first, file.saved_text)
    files.replace(first.with_suffix(".last"), file.saved_text)


def _untrusted_events(hooks_file: Path, entries: list[_Entry], settings: SettingsFile) -> Iterator[str]:
    """Yield the events whose hook Codex silently skips, because the user has not trusted its present form."""
    import hashlib

    states = settings.section(_HOOKS).get("state", {})
    if not isinstance(states, dict) or not all(isinstance(state, dict) for state in states.values()):
        states = {}
    real_file = hooks_file.parent.resolve() / hooks_file.name
    for entry in entries:
        name = re.sub(r"(?<!^)(?=[A-Z])", "_", entry.event).lower()
        hook = {"async": False, **entry.group["hooks"][entry.hook_index]}
        identity = {**entry.group, "event_name": name, "hooks": [hook]}
        text = json.dumps(identity, sort_keys=True, separators=(",", ":"), ensure_ascii=False)
        place = f"{name}:{entry.group_index}:{entry.hook_index}"
        state = states.get(f"{hooks_file}:{place}") or states.get(f"{real_file}:{place}", {})
        is_trusted = state.get("trusted_hash") == f"sha256:{hashlib.sha256(text.encode()).hexdigest()}"
        if not is_trusted or state.get("enabled") is False:
            yield entry.event


def _covers(group: dict[str, Any] | None, wanted: dict[str, Any]) -> bool:
    """Return whether a group of hooks exists, and matches every tool that the wanted one does."""
    if group is None:
        return False
    matcher, needed = str(group.get("matcher", "")), wanted.get("matcher", "")
    return not needed or matcher in ("", "*", ".*") or set(needed.split("|")) <= set(matcher.split("|"))


def _objects(value: object) -> list[tuple[int, dict[str, Any]]]:
    """Return the objects in a JSON list with their indexes. The user's settings may have any shape."""
    items = enumerate(value) if isinstance(value, list) else ()
    return [(index, item) for index, item in items if isinstance(item, dict)]


def _words(shell_command: str) -> list[str]:
    try:
        return shlex.split(shell_command) or [""]
    except ValueError:
        return [""]


def _mentions_us(path: Path) -> bool:
    try:
        return re.search(f"/bin/hook|{_SERVER_NAME}".encode(), path.read_bytes()) is not None
    except OSError:
        return False
