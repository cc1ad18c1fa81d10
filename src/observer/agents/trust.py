"""Whether an agent trusts our hooks. Codex asks that of each hook, and Gemini CLI of each folder."""

import json
import re
from pathlib import Path

from observer.agents import entries
from observer.agents.entries import Entry
from observer.agents.settings_file import Document
from observer.agents.spec import Agent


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
    match entries.read(agent, agent.settings_file()).data:
        case {"security": {"folderTrust": {"enabled": False}}}:
            return []
    levels = entries.read(agent, Path(agent.folder(), agent.trusted_folders_file_name)).data
    covered = {
        rule: (Path(rule).parent if level == "TRUST_PARENT" else Path(rule)).resolve()
        for rule, level in levels.items()
    }

    def level_of(folder: str) -> object:
        rules = [rule for rule, top in covered.items() if Path(folder).is_relative_to(top)]
        return levels.get(max(rules, key=len, default=""))

    return [folder for folder in folders if level_of(folder) == "DO_NOT_TRUST"]
