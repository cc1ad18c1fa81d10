"""Codex CLI."""

from observer.agents import spec
from observer.core import plain_json


class Codex(spec.Agent):
    name, title, program, aliases = "codex", "Codex", "codex", ("codex-cli",)
    folder_variable, default_folder = "CODEX_HOME", "~/.codex"
    transcripts = (("sessions", "*.jsonl*"), ("archived_sessions", "*.jsonl*"))
    hooks_file_name, mcp_file_name = "hooks.json", "config.toml"
    project_settings = (".codex/config.toml",)
    hooks_off_marks = ("hooks = false", "hooks=false")
    trust_note = "Codex skips hooks until you trust them: start `codex`, open /hooks, and trust observer's."
    instruction_files = ("AGENTS.md",)
    global_instructions = folder_instructions = ("AGENTS.override.md", "AGENTS.md")
    reads_one_file_a_folder = True
    hooks = (
        ("SessionStart", spec.START),
        ("SubagentStart", spec.SUBAGENT),
        ("UserPromptSubmit", spec.PROMPT),
        ("PreToolUse", spec.BEFORE_TOOL),
        ("PostToolUse", spec.AFTER_TOOL),
        ("Stop", spec.TURN_END),
    )
    shell_tools, edit_tools = ("Bash",), ("apply_patch",)
    reports_failures = False

    def settings_file(self) -> str:
        return self.mcp_file()

    def hooks_off_setting(self, settings: dict[str, object]) -> str:
        features = settings.get("features")
        if not isinstance(features, dict):
            return ""
        name = "hooks" if "hooks" in features else "codex_hooks"
        return f"features.{name}" if features.get(name) is False else ""

    def forked_from(self, request: dict[str, str]) -> str:
        try:
            with open(request["transcript_path"], "rb") as file:
                return str(plain_json.loads(file.readline().decode())["payload"]["forked_from_id"] or "")
        except (OSError, ValueError, LookupError, TypeError):
            return ""


AGENT = Codex()
