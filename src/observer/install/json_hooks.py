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
from typing import Any

from observer.agents import settings_file, spec
from observer.agents.settings_file import SettingsFile
from observer.core import files
from observer.core.errors import ObserverError, explain
from observer.core.model import Finding, Notice, Problem
from observer.install import hooks
from observer.install.hooks import Installer, Obstacle, Step
from observer.lessons.reach import OffInProject, Outdated
from observer.recall.hook import CAPTURE, MCP
from observer.store.store import Store

_SERVER_NAME = "observer"
_OLD_SERVER_ARGUMENTS = ["-P", "-m", "observer", "mcp"]  # as release 0.1.0 wrote them
_HOOKS = "hooks"
_Json = dict[str, Any]
# By event. A group has a list of hooks or is one, and may have a matcher.
_Groups = dict[str, list[_Json]]


class JsonHooks(Installer):
    def plan(self, *, present: bool, capture: bool = False) -> Iterator[Step | Obstacle]:
        agent = self.agent
        by_file: dict[Path, _Json] = {Path(agent.hooks_file()): {_HOOKS: self.groups(capture)}}
        if importlib.util.find_spec("mcp") or not present:
            path = Path(agent.mcp_file())
            section = "mcp_servers" if path.suffix == ".toml" else "mcpServers"
            by_file.setdefault(path, {})[section] = {_SERVER_NAME: hooks.mcp_server(self.home)}
        for path, ours in by_file.items():
            remedy = f"It was not changed. {self._by_hand(path, ours, present)}"
            try:
                if file := self._edited(path, ours, present):
                    file.text()  # fails now if it would fail later
                    parts = " and ".join("hooks" if name == _HOOKS else "the MCP server" for name in ours)
                    what = f"{'Add' if present else 'Remove'} {parts} for {agent.title} in {path}"
                    yield Step(what, partial(self._apply, path, ours, present), Obstacle(path, remedy))
            except (ObserverError, OSError) as error:
                if present or _mentions_us(path):
                    yield Obstacle(path, f"{explain(error)} {remedy}")

    def is_installed(self) -> bool:
        try:
            return any(self._installed_groups())
        except (ObserverError, OSError):
            return False

    def check(self, projects: list[str]) -> Iterator[Finding]:
        agent = self.agent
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
                    "To change that, start it there and run /permissions trust.",
                    folder=root,
                )

    def groups(self, capture: bool = False) -> _Groups:
        """Return our hooks as the agent's settings list them."""
        agent = self.agent
        tools = dict.fromkeys((spec.AFTER_TOOL, spec.FAILURE), agent.shell_tools)
        tools[spec.BEFORE_TOOL] = guarded = agent.shell_tools + agent.edit_tools
        # Reading a file brings the lessons that are scoped to it, at the event that accepts context.
        with_context = spec.BEFORE_TOOL if agent.takes_context_before_tool else spec.AFTER_TOOL
        tools[with_context] = guarded + agent.read_tools
        command = hooks.command(self.home, agent.name)
        hook = {"type": "command", "command": command, "timeout": agent.hook_timeout}
        groups: _Groups = {}
        for event, moment in agent.hooks:
            matcher = {"matcher": "|".join(tools[moment])} if moment in tools else {}
            groups[event] = [matcher | ({"hooks": [hook]} if agent.groups_hooks else hook)]
        for event in agent.capture_events if capture else ():
            captured = {"type": "command", "command": hooks.command(self.home, CAPTURE), "async": True}
            groups.setdefault(event, []).append({"hooks": [captured]})
        return groups

    def _read(self, path: str | Path) -> SettingsFile:
        return SettingsFile(path, allows_comments=self.agent.settings_allow_comments)

    def _launcher_argument(self, hook: object) -> str:
        """Return what a hook passes to this home's launcher, or "" if it runs something else."""
        with contextlib.suppress(ValueError, RuntimeError, OSError):
            program, argument, *_ = shlex.split(str(hook.get("command")) if isinstance(hook, dict) else "")
            if Path(os.path.expandvars(program)).expanduser().resolve() == self.home.launcher.resolve():
                return argument
        return ""

    def _is_ours(self, hook: object) -> bool:
        """Release 0.1.0 wrote an absolute path, which copied settings may bring from another machine."""
        command = str(hook.get("command")) if isinstance(hook, dict) else ""
        old = re.fullmatch(r"'?(/.*observer.*/bin/hook)'? \S+ \|\| true", command)
        return bool(self._launcher_argument(hook) or (old and not os.path.exists(old[1])))

    def _installed_groups(self, argument: str = "") -> Iterator[tuple[str, _Json, str, _Json]]:
        """Yield each hook that calls the launcher for this agent: event, group, position, and the hook."""
        for event, groups in self._read(self.agent.hooks_file()).section(_HOOKS).items():
            for group_index, group in enumerate(groups if isinstance(groups, list) else ()):
                for hook_index, hook in enumerate(_hooks_in(group)):
                    if self._launcher_argument(hook) == (argument or self.agent.name):
                        yield event, group, f"{group_index}:{hook_index}", hook

    def _edited(self, path: Path, ours: _Json, present: bool) -> SettingsFile | None:
        """Return the file with our sections added or removed, or None if that changes nothing."""
        file = self._read(path)
        for name, section in ours.items():
            if name == _HOOKS:
                self._set_hooks(file, section if present else {})
            else:
                _set_server(file, name, section[_SERVER_NAME], present)
        return file if file.data != file.saved else None

    def _set_hooks(self, file: SettingsFile, wanted: _Groups) -> None:
        """Add, update or remove our hooks. Each keeps its position, since Codex ties its trust to that."""
        section = file.section(_HOOKS)
        if wanted and any(self._installed_groups(CAPTURE)):
            wanted = self.groups(capture=True)
        for event in section | wanted:
            if isinstance(groups := section.get(event, []), list):
                section[event] = self._replace_ours(groups, wanted.get(event, []))
            elif event in wanted:
                raise file.parse_error(f'"{event}" is not a list')
        if wanted:
            file.data = dict(self.agent.hooks_file_needs) | file.data
        file.put(_HOOKS, section)

    def _replace_ours(self, groups: list[Any], wanted: list[_Json]) -> list[Any]:
        result, missing = [], list(wanted)
        for group in groups:
            others = [hook for hook in _hooks_in(group) if not self._is_ours(hook)]
            if others == _hooks_in(group):
                result.append(group)
            elif others:
                result.append(group | {"hooks": others})
            elif missing:
                result.append(missing.pop(0))
        return result + missing

    def _apply(self, path: Path, ours: _Json, present: bool, store: Store) -> None:
        # Read it again: the agent may have written the file since the plan was shown.
        if not (file := self._edited(path, ours, present)):
            return
        # Of what is empty now, keep only what was empty before we first wrote to the file.
        by_file = store.meta.get("filled_settings", {})
        users_own = by_file.pop(str(path), []) + [key for key, _ in self._empty_entries(file.saved, ours)]
        for key, parent in self._empty_entries(file.data, ours):
            if key not in users_own:
                del parent[key[-1]]
        text = file.text()
        if file.saved_text:
            _back_up(store, file)
        if file.is_blank and str(path) in store.meta.get("created_files", []) and not path.is_symlink():
            hooks.remove_file(store, path)
        else:
            hooks.write_file(store, path, text)
        store.meta.set("filled_settings", by_file | ({str(path): users_own} if present else {}) or None)

    def _empty_entries(self, data: _Json, sections: _Json) -> Iterator[tuple[list[str], _Json]]:
        """Yield the key path and the parent of each entry that configures nothing, innermost first."""
        for name in sections:
            section = data.get(name, {})
            yield from (([name, key], section) for key in list(section) if section[key] == [])
            if data.get(name) == {}:
                yield [name], data
        if _HOOKS in sections and _HOOKS not in data:
            yield from (([key], data) for key, _ in self.agent.hooks_file_needs if key in data)

    def _by_hand(self, path: Path, ours: _Json, present: bool) -> str:
        if not present:
            return f"Remove the entries that name {hooks.portable_path(self.home)} or {_SERVER_NAME} by hand."
        needed = dict(self.agent.hooks_file_needs if _HOOKS in ours else ())
        text = settings_file.dumps(needed | ours, as_toml=path.suffix == ".toml").strip()
        return f"For {self.agent.title}, add this to it by hand:\n\n{text}\n"

    def _check_user_settings(self) -> Iterator[Finding]:
        agent, path = self.agent, self.agent.hooks_file()
        present = {event: group for event, group, _, _ in self._installed_groups()}
        settings = self._read(agent.settings_file())
        missing = {name for name, (group,) in self.groups().items() if not _covers(present.get(name), group)}
        optional = {event for event, moment in agent.hooks if moment == spec.TURN_END}
        later = f"so {agent.title} shows observer's notes only at your next prompt"
        if missing - optional:
            variable = f"{agent.folder_variable}={shlex.quote(agent.moved_to())} " if agent.moved_to() else ""
            gives_lessons = any(agent.moments.get(event) in (spec.START, spec.PROMPT) for event in present)
            yield (Outdated if gives_lessons else Problem)(
                f"The hooks are missing from {path}, or out of date, so lessons may not reach {agent.title}. "
                f"Run `observer setup`, or `{variable}observer setup --remove --agent {agent.name}` "
                "if you removed them on purpose."
            )
        elif missing:
            yield Notice(f"{path} has no {missing.pop()} hook for observer, {later}. Run `observer setup`.")
        if switch := agent.hooks_off_setting(settings.data):
            yield Problem(
                f"{settings.path} turns all hooks off, so lessons do not reach {agent.title}. "
                f"Remove {switch} there."
            )
        elif agent.trust_note and (events := list(self._untrusted_events(settings))):
            cause = f"{agent.trust_note} Not trusted or switched off in {path}: {', '.join(events)}"
            yield Notice(f"{cause}, {later}.") if optional.issuperset(events) else Problem(f"{cause}.")

    def _untrusted_events(self, settings: SettingsFile) -> Iterator[str]:
        """Yield the events whose hook Codex silently skips, since its current form is not trusted."""
        import hashlib

        states, path = settings.section(_HOOKS).get("state", {}), Path(self.agent.hooks_file())
        if not isinstance(states, dict) or not all(isinstance(state, dict) for state in states.values()):
            states = {}
        real_path = path.parent.resolve() / path.name
        for event, group, position, hook in self._installed_groups():
            name = re.sub(r"(?<!^)(?=[A-Z])", "_", event).lower()
            identity = {**group, "event_name": name, "hooks": [{"async": False, **hook}]}
            text = json.dumps(identity, sort_keys=True, separators=(",", ":"), ensure_ascii=False)
            place = f"{name}:{position}"
            state = states.get(f"{path}:{place}") or states.get(f"{real_path}:{place}", {})
            is_trusted = state.get("trusted_hash") == f"sha256:{hashlib.sha256(text.encode()).hexdigest()}"
            if not is_trusted or state.get("enabled") is False:
                yield event

    def _untrusted_folders(self, folders: list[str]) -> Iterator[str]:
        """Yield the folders that Gemini CLI was told not to trust. For any other, it asks the user."""
        if settings_file.values("security.folderTrust.enabled", [self.agent.settings_file()]) == [False]:
            return
        levels = self._read(Path(self.agent.folder(), self.agent.trusted_folders_file_name)).data
        covered = {
            rule: (Path(rule).parent if level == "TRUST_PARENT" else Path(rule)).resolve()
            for rule, level in levels.items()
        }
        for folder in folders:
            rules = [rule for rule, top in covered.items() if Path(folder).is_relative_to(top)]
            if rules and levels[max(rules, key=len)] == "DO_NOT_TRUST":
                yield folder


def _set_server(file: SettingsFile, section_name: str, server: _Json, present: bool) -> None:
    """Add, update or remove our MCP server, unless one of the user's own servers has its name."""
    section = file.section(section_name)
    known = section.get(_SERVER_NAME, {})
    arguments = known.get("args") if isinstance(known, dict) else None
    is_launched = re.search(rf"exec .*/bin/hook'? {MCP}", json.dumps(arguments))
    if _SERVER_NAME in section and not is_launched and arguments != _OLD_SERVER_ARGUMENTS:
        return
    if present:
        if list(known.get("env") or ()) == ["OBSERVER_HOME"]:
            del known["env"]  # the launcher sets it
        section[_SERVER_NAME] = known | server
    elif not is_launched or arguments == server["args"]:  # another home's server stays, like its hooks
        section.pop(_SERVER_NAME, None)
    file.put(section_name, section)


def _back_up(store: Store, file: SettingsFile) -> None:
    """Keep the file as we first found it, and as it was before the latest change."""
    name = str(file.path).removeprefix(f"{Path.home()}/").replace("/", "_").lstrip("._")[-200:]
    if not (first := store.home.backups / "settings" / f"{name}.first").exists():
        files.replace(first, file.saved_text)
    files.replace(first.with_suffix(".last"), file.saved_text)


def _covers(group: _Json | None, wanted: _Json) -> bool:
    """Return whether a group of hooks exists, and matches every tool that the wanted one does."""
    if group is None:
        return False
    matcher, needed = str(group.get("matcher", "")), wanted.get("matcher", "")
    return not needed or matcher in ("", "*", ".*") or set(needed.split("|")) <= set(matcher.split("|"))


def _hooks_in(group: object) -> list[Any]:
    """Return a group's hooks. The user's settings may have any shape."""
    found = group.get("hooks", [group]) if isinstance(group, dict) else None
    return found if isinstance(found, list) else []


def _mentions_us(path: Path) -> bool:
    try:
        return re.search(f"/bin/hook|{_SERVER_NAME}".encode(), path.read_bytes()) is not None
    except OSError:
        return False
