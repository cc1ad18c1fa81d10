"""Where each agent keeps its settings. Its hooks' names are in recall/clients.py."""

import os
import shutil
from pathlib import Path
from typing import NamedTuple

from observer.sources.formats import claude_code, codex, gemini


class Agent(NamedTuple):
    name: str
    title: str
    program: str
    hooks_file: Path
    mcp_file: Path
    shell_tool: str
    edit_tools: str
    timeout: int  # five seconds, in the agent's own unit

    @property
    def is_present(self) -> bool:
        return self.hooks_file.parent.is_dir() or shutil.which(self.program) is not None


def agents() -> dict[str, Agent]:
    claude, codex_home, gemini_settings = (
        claude_code.config_folder(),
        codex.config_folder(),
        gemini.config_folder() / "settings.json",
    )
    claude_state = (claude if os.environ.get("CLAUDE_CONFIG_DIR") else Path.home()) / ".claude.json"
    known = [
        Agent(
            "claude-code",
            "Claude Code",
            "claude",
            claude / "settings.json",
            claude_state,
            "Bash",
            "Edit|MultiEdit|Write|NotebookEdit",
            5,
        ),
        Agent(
            "codex",
            "Codex",
            "codex",
            codex_home / "hooks.json",
            codex_home / "config.toml",
            "Bash",
            "apply_patch",
            5,
        ),
        Agent(
            "gemini",
            "Gemini CLI",
            "gemini",
            gemini_settings,
            gemini_settings,
            "run_shell_command",
            "replace|write_file",
            5000,
        ),
    ]
    return {agent.name: agent for agent in known}
