"""Claude Code."""

import os

from observer.agents import spec


class ClaudeCode(spec.Agent):
    name, title, program, aliases = "claude-code", "Claude Code", "claude", ("claude",)
    folder_variable, default_folder = "CLAUDE_CONFIG_DIR", "~/.claude"
    transcripts = (("projects", "*.jsonl"),)
    skills_folder = ".claude"
    hooks_file_name, mcp_file_name = "settings.json", ".claude.json"
    project_settings = (".claude/settings.json", ".claude/settings.local.json")
    capture_events = ("PostToolUse", "PostToolUseFailure")
    can_ask, hooks_off_marks = True, ("disableAllHooks",)
    instruction_files = ("CLAUDE.md", "CLAUDE.local.md", "AGENTS.md")
    global_instructions = ("CLAUDE.md", "rules/")
    folder_instructions = ("CLAUDE.md", ".claude/CLAUDE.md", ".claude/rules/", "CLAUDE.local.md")
    fallback_instructions = ("AGENTS.md", ".claude/AGENTS.md")
    reads_above_project, reads_html_comments, import_depth = True, False, 4
    hooks = (
        ("SessionStart", spec.START),
        ("SubagentStart", spec.SUBAGENT),
        ("UserPromptSubmit", spec.PROMPT),
        ("PreToolUse", spec.BEFORE_TOOL),
        ("PostToolUseFailure", spec.FAILURE),
        ("Stop", spec.TURN_END),
    )
    shell_tools, edit_tools = ("Bash", spec.POWERSHELL), ("Edit", "MultiEdit", "Write", "NotebookEdit")
    read_tools, skill_tool = ("Read",), "Skill"

    def mcp_file(self) -> str:
        return super().mcp_file() if self.moved_to() else os.path.expanduser(f"~/{self.mcp_file_name}")

    def global_skills_folder(self) -> str:
        return self.folder()

    def standard_request(self, request: dict[str, object]) -> dict[str, object] | None:
        # Cursor runs Claude Code's hooks beside its own.
        return None if "cursor_version" in request else request

    def excluded_instructions(self, checkout: str) -> list[str]:
        from observer.agents.settings_file import strings, values

        return strings(values("claudeMdExcludes", self.settings_files(checkout)))

    def memory_folder(self, root: str, checkout: str) -> str:
        from observer.agents.settings_file import strings, values

        is_off = os.environ.get("CLAUDE_CODE_DISABLE_AUTO_MEMORY", "").lower() in ("1", "true")
        if is_off or values("autoMemoryEnabled", self.settings_files(checkout))[-1:] == [False]:
            return ""
        # Only the user's own settings count: a repository must not point us at other files.
        if moved := strings(values("autoMemoryDirectory", [self.settings_file()])):
            return os.path.expanduser(moved[-1])
        # Claude Code writes a dash for each UTF-16 code unit that is not a letter or digit.
        dashed = (c if c.isascii() and c.isalnum() else "--" if c > "\uffff" else "-" for c in root)
        return os.path.join(self.folder(), "projects", "".join(dashed), "memory")


AGENT = ClaudeCode()
