"""The table of coding agents. Only an agent's record and its transcript reader know one agent from another.

The hook imports this, so the records are plain classes and their paths are strings.
"""

from __future__ import annotations

import os

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

# The moments at which an agent calls the hook.
START = "start"
SUBAGENT = "subagent"
PROMPT = "prompt"
BEFORE_TOOL = "before"
AFTER_TOOL = "after"
FAILURE = "failure"

# The markers of the block that `export --to` keeps in an instruction file.
BLOCK_START = "<!-- observer:begin -->"
BLOCK_END = "<!-- observer:end -->"


class Agent:
    name: str
    title: str
    program: str
    aliases: tuple[str, ...] = ()

    folder_variable: str  # the environment variable that moves its folder
    default_folder: str
    transcripts: tuple[tuple[str, str], ...]  # subfolders, each with a glob for the paths in it
    hooks_file_name: str
    mcp_file_name: str
    instruction_files: tuple[str, ...]  # it reads the first that exists
    skills_folder: str  # in a project; it holds `skills/`

    hooks: tuple[tuple[str, str], ...]  # its event names, each with its moment
    hook_timeout = 5  # five seconds, in the agent's own unit
    shell_tool: str
    edit_tools: tuple[str, ...]
    skill_tool = ""

    takes_context_before_tool = True
    reports_failures = True  # whether a hook can tell a failed command from one that passed
    capture_events: tuple[str, ...] = ()  # where `setup --capture` hooks in
    trust_note = ""  # if it skips a hook until the user trusts it: how to do that

    @property
    def moments(self) -> dict[str, str]:
        return dict(self.hooks)

    def folder(self) -> str:
        return os.path.expanduser(os.environ.get(self.folder_variable) or self.default_folder)

    def hooks_file(self) -> str:
        return os.path.join(self.folder(), self.hooks_file_name)

    def mcp_file(self) -> str:
        return os.path.join(self.folder(), self.mcp_file_name)

    def global_skills_folder(self) -> str:
        return os.path.expanduser(f"~/{self.skills_folder}")

    def refusal(self, event: str, reason: str) -> dict[str, Any]:
        """The hook's reply that stops a tool call."""
        decision = {"permissionDecision": "deny", "permissionDecisionReason": reason}
        return {"hookSpecificOutput": {"hookEventName": event, **decision}}

    def failure_output(self, request: dict[str, Any]) -> str:
        """The output of a finished command, or nothing if it is known not to have failed."""
        if request.get("is_interrupt"):
            return ""
        output = request.get("error") or request.get("tool_response") or ""
        return str(output.get("llmContent", "") if isinstance(output, dict) else output)

    def hooks_off_setting(self, settings: dict[str, Any]) -> str:
        """The name of the setting in its hooks file that turns all hooks off, if that is set."""
        return ""


class ClaudeCode(Agent):
    name, title, program, aliases = "claude-code", "Claude Code", "claude", ("claude",)
    folder_variable, default_folder = "CLAUDE_CONFIG_DIR", "~/.claude"
    transcripts = (("projects", "*.jsonl"),)
    hooks_file_name, mcp_file_name = "settings.json", ".claude.json"
    instruction_files = ("CLAUDE.md", "CLAUDE.local.md", "AGENTS.md")
    skills_folder = ".claude"
    hooks = (
        ("SessionStart", START),
        ("SubagentStart", SUBAGENT),
        ("UserPromptSubmit", PROMPT),
        ("PreToolUse", BEFORE_TOOL),
        ("PostToolUseFailure", FAILURE),
    )
    shell_tool, edit_tools, skill_tool = "Bash", ("Edit", "MultiEdit", "Write", "NotebookEdit"), "Skill"
    capture_events = ("PostToolUse", "PostToolUseFailure")

    def mcp_file(self) -> str:
        is_moved = os.environ.get(self.folder_variable)
        return super().mcp_file() if is_moved else os.path.expanduser(f"~/{self.mcp_file_name}")

    def global_skills_folder(self) -> str:
        return self.folder()

    def hooks_off_setting(self, settings: dict[str, Any]) -> str:
        return "disableAllHooks" if settings.get("disableAllHooks") else ""


class Codex(Agent):
    name, title, program, aliases = "codex", "Codex", "codex", ("codex-cli",)
    folder_variable, default_folder = "CODEX_HOME", "~/.codex"
    transcripts = (("sessions", "*.jsonl*"), ("archived_sessions", "*.jsonl*"))
    hooks_file_name, mcp_file_name = "hooks.json", "config.toml"
    instruction_files = ("AGENTS.md",)
    skills_folder = ".agents"
    hooks = (
        ("SessionStart", START),
        ("UserPromptSubmit", PROMPT),
        ("PreToolUse", BEFORE_TOOL),
        ("PostToolUse", AFTER_TOOL),
    )
    shell_tool, edit_tools = "Bash", ("apply_patch",)
    reports_failures = False
    trust_note = "Codex skips hooks until you trust them: start `codex`, open /hooks, and trust observer's."


class Gemini(Agent):
    name, title, program, aliases = "gemini", "Gemini CLI", "gemini", ("gemini-cli",)
    folder_variable, default_folder = "GEMINI_CLI_HOME", "~"
    transcripts = (("tmp", "*/chats/*.json*"),)
    hooks_file_name = mcp_file_name = "settings.json"
    instruction_files = ("GEMINI.md",)
    skills_folder = ".agents"
    # No SessionStart: context given there makes Gemini drop the user's prompt on resume.
    hooks = (("BeforeAgent", PROMPT), ("BeforeTool", BEFORE_TOOL), ("AfterTool", AFTER_TOOL))
    hook_timeout = 5000
    shell_tool, edit_tools, skill_tool = "run_shell_command", ("replace", "write_file"), "activate_skill"
    takes_context_before_tool = False

    def folder(self) -> str:
        return os.path.join(super().folder(), ".gemini")

    def refusal(self, event: str, reason: str) -> dict[str, Any]:
        return {"decision": "deny", "reason": reason}

    def failure_output(self, request: dict[str, Any]) -> str:
        output = super().failure_output(request)
        return output if "Exit Code: " in output else ""

    def hooks_off_setting(self, settings: dict[str, Any]) -> str:
        section = settings.get("hooksConfig")
        return "hooksConfig.enabled" if isinstance(section, dict) and section.get("enabled") is False else ""


AGENTS: dict[str, Agent] = {agent.name: agent for agent in (ClaudeCode(), Codex(), Gemini())}
# The one that is set up if none is found.
DEFAULT_AGENT = AGENTS[ClaudeCode.name]

SHELL_TOOLS = {agent.shell_tool for agent in AGENTS.values()}
EDIT_TOOLS = {tool for agent in AGENTS.values() for tool in agent.edit_tools}
SKILL_TOOLS = {agent.skill_tool for agent in AGENTS.values() if agent.skill_tool}
INSTRUCTION_FILES = tuple({name: None for agent in AGENTS.values() for name in agent.instruction_files})
