"""OpenCode, versions 1 and 2. It has no command hooks, so a plugin of ours calls the hook."""

import os

from observer.agents import spec


class OpenCode(spec.Agent):
    name, title, program = "opencode", "OpenCode", "opencode"
    folder_variable, default_folder = "XDG_CONFIG_HOME", "~/.config"
    installer = "observer.install.opencode:Plugin"
    hooks_file_name, mcp_file_name = "plugins/observer.js", "opencode.json"
    instruction_files = global_instructions = folder_instructions = ("AGENTS.md",)
    hooks = (
        ("SessionStart", spec.START),
        ("UserPromptSubmit", spec.PROMPT),
        ("PreToolUse", spec.BEFORE_TOOL),
        ("PostToolUse", spec.AFTER_TOOL),
    )
    shell_tools, edit_tools = ("bash", "shell"), ("edit", "write", "apply_patch", "patch")
    read_tools, skill_tool = ("read",), "skill"
    context_bytes = 200_000
    takes_context_before_tool = False

    def folder(self) -> str:
        return os.path.join(super().folder(), "opencode")


AGENT = OpenCode()
