"""Gemini CLI."""

import os

from observer.agents import spec


class Gemini(spec.Agent):
    name, title, program, aliases = "gemini", "Gemini CLI", "gemini", ("gemini-cli",)
    folder_variable, default_folder = "GEMINI_CLI_HOME", "~"
    transcripts = (("tmp", "*/chats/*.json*"),)
    hooks_file_name = mcp_file_name = "settings.json"
    project_settings, settings_allow_comments = (".gemini/settings.json",), True
    hook_timeout = 5000
    hooks_off_marks = ("hooksConfig",)
    trusted_folders_file_name = "trustedFolders.json"
    instruction_files = global_instructions = folder_instructions = ("GEMINI.md",)
    import_depth = 5
    # No SessionStart: context given there makes Gemini drop the user's prompt on resume.
    hooks = (
        ("BeforeAgent", spec.PROMPT),
        ("BeforeTool", spec.BEFORE_TOOL),
        ("AfterTool", spec.AFTER_TOOL),
        ("AfterAgent", spec.TURN_END),
    )
    shell_tools, edit_tools = ("run_shell_command",), ("replace", "write_file")
    read_tools, skill_tool = ("read_file",), "activate_skill"
    context_bytes = 200_000
    # It puts this reply after its summary. PreCompress is of no use: it fires before every request.
    forgetting_mark = b'"text":"Got it. Thanks for the additional context!"'
    takes_context_before_tool = False

    def folder(self) -> str:
        return os.path.join(super().folder(), ".gemini")

    def added_instructions(self, checkout: str) -> list[str]:
        from observer.agents.settings_file import strings, values

        return strings(values("context.fileName", self.settings_files(checkout))[-1:])

    def hooks_off_setting(self, settings: dict[str, object]) -> str:
        match settings.get("hooksConfig"):
            case {"enabled": False}:
                return "hooksConfig.enabled"
            case {"disabled": commands} if f"bin/hook {self.name}" in str(commands):
                return "hooksConfig.disabled"
        return ""

    def refusal(self, event: str, reason: str, decision: str = "deny") -> dict[str, str]:
        return {"decision": decision, "reason": reason}

    def failure_output(self, request: dict[str, object]) -> str:
        output = super().failure_output(request)
        return output if "Exit Code: " in output else ""


AGENT = Gemini()
