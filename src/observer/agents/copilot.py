"""GitHub Copilot CLI."""

from observer.agents import spec


class Copilot(spec.Agent):
    name, title, program, aliases = "copilot", "Copilot CLI", "copilot", ("copilot-cli",)
    folder_variable, default_folder = "COPILOT_HOME", "~/.copilot"
    hooks_file_name, mcp_file_name = "hooks/observer.json", "mcp-config.json"
    instruction_files = ("AGENTS.md",)
    hooks = (("PreToolUse", spec.BEFORE_TOOL),)
    shell_tools, edit_tools = ("Bash",), ("Edit",)


AGENT = Copilot()
