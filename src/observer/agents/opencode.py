"""OpenCode, versions 1 and 2. It has no command hooks, so a plugin of ours calls the hook."""

import os

from observer.agents import spec


class OpenCode(spec.Agent):
    name, title, program = "opencode", "OpenCode", "opencode"
    folder_variable, default_folder = "XDG_CONFIG_HOME", "~/.config"
    installer = "observer.install.opencode:Plugin"
    hooks_file_name = mcp_file_name = "plugins/observer.js"
    instruction_files = global_instructions = folder_instructions = ("AGENTS.md",)
    hooks = (
        ("SessionStart", spec.START),
        ("UserPromptSubmit", spec.PROMPT),
        ("PreToolUse", spec.BEFORE_TOOL),
        ("PostToolUse", spec.AFTER_TOOL),
        ("Stop", spec.TURN_END),
    )
    shell_tools, edit_tools = ("bash", "shell"), ("edit", "write", "apply_patch", "patch")
    read_tools, skill_tool = ("read",), "skill"
    context_bytes = 200_000
    repeats_start, takes_context_before_tool = True, False
    argument_names = {  # noqa: RUF012  (the hook must not import `typing`)
        "filePath": "file_path",
        "path": "file_path",
        "oldString": "old_string",
        "newString": "new_string",
        "patchText": "command",
        "workdir": "dir_path",
        "name": "skill",
        "id": "skill",
    }

    @property
    def transcripts(self) -> tuple[tuple[str, str], ...]:  # type: ignore[override]
        data = os.environ.get("XDG_DATA_HOME") or os.path.expanduser("~/.local/share")
        return ((os.path.join(data, "opencode", "opencode.db"), "*"),)

    def folder(self) -> str:
        return os.path.join(super().folder(), "opencode")

    def standard_request(self, request: "spec.Json") -> "spec.Json":
        return request | {"tool_input": self.standard_input(request.get("tool_input", {}))}


AGENT = OpenCode()
