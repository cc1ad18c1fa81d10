"""Whether the hooks that `setup` installed can still run. `status` asks, so this only reads small files."""

import contextlib
import glob
import json
import os
import re
import shlex
import time
from collections.abc import Iterator
from pathlib import Path

from observer.agents.spec import AGENTS, BEFORE_TOOL, PROMPT, START, Agent
from observer.config import profiles
from observer.config.settings import Home, Settings
from observer.core.errors import ObserverError, explain
from observer.core.model import Findings
from observer.core.text import either
from observer.core.times import WEEK
from observer.install.hooks import Entry, can_start, is_capture, our_hooks, read
from observer.install.settings_file import Document
from observer.recall.session import memory_path
from observer.store.store import Store


# Whether an agent trusts our hooks. Codex asks that of each hook, and Gemini CLI of each folder.
def untrusted_hooks(agent: Agent, hooks: list[Entry], settings: Document) -> list[str]:
    """The events whose hook Codex skips without a word, because the user has not trusted it as it is now."""
    if not agent.trust_note:
        return []
    import hashlib

    states, path = settings.section("hooks").get("state", {}), Path(agent.hooks_file())
    if not isinstance(states, dict) or not all(isinstance(state, dict) for state in states.values()):
        states = {}
    untrusted = []
    for entry in hooks:
        name = re.sub(r"(?<!^)(?=[A-Z])", "_", entry.event).lower()
        identity = {**entry.group, "event_name": name, "hooks": [{"async": False, **entry.hook}]}
        text = json.dumps(identity, sort_keys=True, separators=(",", ":"), ensure_ascii=False)
        place = f"{name}:{entry.group_index}:{entry.hook_index}"
        state = states.get(f"{path}:{place}") or states.get(
            f"{path.parent.resolve() / path.name}:{place}", {}
        )
        is_trusted = state.get("trusted_hash") == f"sha256:{hashlib.sha256(text.encode()).hexdigest()}"
        if not is_trusted or state.get("enabled") is False:
            untrusted.append(entry.event)
    return untrusted


def untrusted_folders(agent: Agent, folders: list[str]) -> list[str]:
    """Those that Gemini CLI was told not to trust. It runs no hook there. About any other, it asks."""
    if not agent.trusted_folders_file_name:
        return []
    match read(agent, agent.settings_file()).data:
        case {"security": {"folderTrust": {"enabled": False}}}:
            return []
    levels = read(agent, Path(agent.folder(), agent.trusted_folders_file_name)).data
    covered = {
        rule: (Path(rule).parent if level == "TRUST_PARENT" else Path(rule)).resolve()
        for rule, level in levels.items()
    }

    def level_of(folder: str) -> object:
        rules = [rule for rule, top in covered.items() if Path(folder).is_relative_to(top)]
        return levels.get(max(rules, key=len, default=""))

    return [folder for folder in folders if level_of(folder) == "DO_NOT_TRUST"]


# Without the hook for one of these, lessons or guards are lost. Any other hook only adds to them.
_ESSENTIAL_MOMENTS = (START, PROMPT, BEFORE_TOOL)
_SILENT_SESSIONS = 3


def hooked_profiles(home: Home) -> list[Agent]:
    """The profiles that hold our hooks, among the current ones and folders such as ~/.claude-work."""
    found: dict[str, Agent] = {}
    for agent in AGENTS.values():
        beside = sorted(glob.glob(glob.escape(os.path.expanduser(agent.default_folder)) + "?*"))
        nearby = map(agent.at, beside) if agent.default_folder != "~" else ()
        for profile in (profiles.current(agent), agent.at(""), *nearby):
            with contextlib.suppress(ObserverError, OSError):
                hooks = our_hooks(home, read(profile, profile.hooks_file()))
                if any(entry.runs_here for entry in hooks):
                    found.setdefault(profile.hooks_file(), profile)
    return list(found.values())


def adopt_released_profiles(store: Store) -> None:
    """Release 0.1.0 stored only the names of the agents that were set up."""
    found, hooked = profiles.remembered(store.home), hooked_profiles(store.home)
    for name in store.meta.get("agents", []):
        # If its hooks have gone, `status` must still miss them.
        found += [one for one in hooked if one.name == name] or [profiles.current(AGENTS[name])]
    profiles.remember(store.home, found)


def profiles_in_use(home: Home) -> list[Agent]:
    """Those that were set up, unless their folder has been deleted since."""
    return [profile for profile in profiles.remembered(home) if os.path.isdir(profile.folder())]


def findings(store: Store, settings: Settings) -> Findings:
    found = Findings()
    if not (in_use := profiles_in_use(store.home)):
        if store.lessons.count_by_status().get("activated"):
            found.notices.append("No agent is set up, so no lesson reaches one. Run `observer setup`.")
        return found
    if not can_start(store.home):
        found.problems.append(
            f"The hooks cannot run: {store.home.launcher} is missing or starts another installation. "
            "Run `observer setup`."
        )
    roots = [project.path for project in store.projects.all() if project.enabled]
    for profile in in_use:
        of_profile = check(store.home, profile)
        found.problems += of_profile.problems
        found.notices += of_profile.notices + _off_in_projects(profile, roots)
    if not found.problems and settings.recall.inject_activated_instincts:
        found.notices += _never_called(store, in_use)
    return Findings(list(dict.fromkeys(found.problems)), list(dict.fromkeys(found.notices)))


def check(home: Home, profile: Agent) -> Findings:
    """What keeps one profile's hooks from running."""
    try:
        hooks = our_hooks(home, read(profile, profile.hooks_file()))
        settings = read(profile, profile.settings_file())
        switch, untrusted = (
            profile.hooks_off_setting(settings.data),
            untrusted_hooks(profile, hooks, settings),
        )
    except (ObserverError, OSError) as error:
        return Findings([f"The hooks of {profile.title} cannot be checked. {explain(error)}"])
    found, path, title = Findings(), profile.hooks_file(), profile.title
    essential = {event for event, moment in profile.hooks if moment in _ESSENTIAL_MOMENTS}
    matchers = {
        entry.event: entry.group.get("matcher", "")
        for entry in hooks
        if entry.runs_here and not is_capture(entry)
    }
    if essential - matchers.keys():
        found.problems.append(
            f"The hooks are missing from {path}, so lessons do not reach {title}. "
            f"Run `observer setup`, or `{_removal(profile)}` if you want it so."
        )
    elif outdated := [
        event
        for event, moment in profile.hooks
        if event not in matchers or not _covers(matchers[event], profile.hooked_tools(moment))
    ]:
        found.notices.append(
            f"{path} lacks the newest {either(outdated)} hook, so guards miss some calls of {title}, or "
            "lessons reach it late or never. Run `observer setup`."
        )
    if switch:
        found.problems.append(
            f"{profile.settings_file()} turns all hooks off, so lessons do not reach {title}. "
            f"Remove {switch} there."
        )
    elif untrusted:
        (found.problems if essential & set(untrusted) else found.notices).append(
            f"{profile.trust_note} Not trusted or switched off in {path}: {', '.join(untrusted)}."
        )
    return found


def _never_called(store: Store, in_use: list[Agent]) -> Iterator[str]:
    """An organization can block hooks by settings that we cannot see. But each call leaves a file."""
    for name, title in {one.name: one.title for one in in_use}.items():
        set_up_at = max(os.path.getmtime(one.hooks_file()) for one in in_use if one.name == name)
        keys = store.sessions.latest_keys(name, max(set_up_at, time.time() - WEEK), _SILENT_SESSIONS)
        if len(keys) == _SILENT_SESSIONS and not any(
            os.path.exists(memory_path(str(store.home.root), key)) for key in keys
        ):
            yield (
                f"The last {len(keys)} sessions of {title} got nothing from the hooks. Your organization's "
                "settings may block them, as allowManagedHooksOnly does: ask for ours to be added there, or "
                "deliver the lessons with `observer export --to`."
            )


def _covers(matcher: object, tools: tuple[str, ...]) -> bool:
    return matcher in ("", "*", ".*") or set(tools) <= set(str(matcher).split("|"))


def _removal(profile: Agent) -> str:
    variable = f"{profile.folder_variable}={shlex.quote(profile.moved_to())} " if profile.moved_to() else ""
    return f"{variable}observer setup --remove --agent {profile.name}"


def _off_in_projects(profile: Agent, roots: list[str]) -> list[str]:
    notices = []
    for path in (Path(root, name) for root in roots for name in profile.project_settings):
        with contextlib.suppress(ObserverError, OSError):
            if path.is_file() and (switch := profile.hooks_off_setting(read(profile, path).data)):
                notices.append(
                    f"{path} turns hooks off, so lessons do not reach {profile.title} in that project. "
                    f"Remove {switch} there."
                )
    with contextlib.suppress(ObserverError, OSError):  # the agent reports its own broken files
        notices += [
            f"{profile.title} does not trust {root}, so it runs no hook there and gets no lessons. "
            "If that is not meant, start it there and run /permissions trust."
            for root in untrusted_folders(profile, roots)
        ]
    return notices
