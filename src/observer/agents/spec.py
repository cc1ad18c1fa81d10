"""The table of coding agents. Only an agent's record and its transcript reader know one agent from another.

The hook imports this, so the records are plain classes and their paths are strings.
"""

import os

from observer.core import plain_json

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Self

# The moments at which an agent calls the hook.
START = "start"
SUBAGENT = "subagent"
PROMPT = "prompt"
BEFORE_TOOL = "before"
AFTER_TOOL = "after"
FAILURE = "failure"

POWERSHELL = "PowerShell"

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
    profile: str | None = None  # that variable's value, "" if unset; None follows the environment
    transcripts: tuple[tuple[str, str], ...]  # subfolders, each with a glob for the paths in it
    hooks_file_name: str
    mcp_file_name: str
    project_settings: tuple[str, ...]  # settings files in a project; they override the user's
    settings_allow_comments = False
    skills_folder: str  # in a project; it holds `skills/`

    # Its instruction files, as instruction_files.py finds them. A name that ends in / is a folder of rules.
    instruction_files: tuple[str, ...]  # those that people keep at a project's top, the usual one first
    global_instructions: tuple[str, ...]  # in its own folder
    folder_instructions: tuple[str, ...]  # in each folder, from the project's top down to the working one
    fallback_instructions: tuple[str, ...] = ()  # the same, if none of those folders has such a file
    reads_one_file_a_folder = False
    reads_above_project = False
    reads_html_comments = True
    import_depth = 0  # how far it follows `@path`

    hooks: tuple[tuple[str, str], ...]  # its event names, each with its moment
    hook_timeout = 5  # five seconds, in the agent's own unit
    shell_tools: tuple[str, ...]  # the usual one first
    edit_tools: tuple[str, ...]
    read_tools: tuple[str, ...] = ()  # without any, it reads through its shell
    skill_tool = ""

    context_bytes = 9500  # for one reply. Clients cut at 10,000 characters (Claude Code) or bytes (Codex).
    compaction_mark = b""  # if no hook tells of a compaction: what its transcript gains at one
    takes_context_before_tool = True
    reports_failures = True  # whether a hook can tell a failed command from one that passed
    capture_events: tuple[str, ...] = ()  # where `setup --capture` hooks in
    # Whether a hook can have it ask the user. Codex runs the call instead, and `gemini -p` waits for ever.
    can_ask = False
    hooks_off_marks: tuple[str, ...]  # text of the settings that `hooks_off_setting` looks for
    trust_note = ""  # if it skips a hook until the user trusts it: how to do that
    trusted_folders_file_name = ""  # if it runs no hook in a folder that this file marks as not trusted

    @property
    def moments(self) -> dict[str, str]:
        return dict(self.hooks)

    def hooked_tools(self, moment: str) -> tuple[str, ...]:
        """The tools that the hook must hear of at this moment; none if the moment is not about tools."""
        guarded = self.shell_tools + self.edit_tools
        if moment == (BEFORE_TOOL if self.takes_context_before_tool else AFTER_TOOL):
            return guarded + self.read_tools
        return {BEFORE_TOOL: guarded, AFTER_TOOL: self.shell_tools, FAILURE: self.shell_tools}.get(moment, ())

    def at(self, profile: str) -> "Self":
        """This agent under one of several profiles, whatever the environment says."""
        moved = type(self)()
        moved.profile = profile
        return moved

    def moved_to(self) -> str:
        return os.environ.get(self.folder_variable, "") if self.profile is None else self.profile

    def folder(self) -> str:
        return os.path.expanduser(self.moved_to() or self.default_folder)

    def settings_file(self) -> str:
        return self.hooks_file()

    def settings_files(self, checkout: str) -> list[str]:
        """All that apply in a project. A later one overrides an earlier one."""
        return [self.settings_file(), *(f"{checkout}/{name}" for name in self.project_settings)]

    def hooks_file(self) -> str:
        return os.path.join(self.folder(), self.hooks_file_name)

    def mcp_file(self) -> str:
        return os.path.join(self.folder(), self.mcp_file_name)

    def global_skills_folder(self) -> str:
        return os.path.expanduser(f"~/{self.skills_folder}")

    def forked_from(self, request: "dict[str, Any]") -> str:
        """The id of the session or subagent whose context a new subagent inherits, if it does."""
        return ""

    def added_instructions(self, checkout: str) -> list[str]:
        """The names of instruction files that its settings add."""
        return []

    def excluded_instructions(self, checkout: str) -> list[str]:
        """Globs for the instruction files that its settings tell it to skip."""
        return []

    def memory_folder(self, root: str, checkout: str) -> str:
        """Where it keeps its own notes on a repository, if it does."""
        return ""

    def refusal(self, event: str, reason: str) -> "dict[str, Any]":
        """The hook's reply that stops a tool call."""
        return _permission(event, "deny", reason)

    def left_to_user(self, event: str, reason: str) -> "dict[str, Any]":
        """The hook's reply to a call that must not run without the user."""
        return _permission(event, "ask", reason) if self.can_ask else self.refusal(event, reason)

    def failure_output(self, request: "dict[str, Any]") -> str:
        """The output of a finished command, or nothing if it is known not to have failed."""
        if request.get("is_interrupt"):
            return ""
        output = request.get("error") or request.get("tool_response") or ""
        return str(output.get("llmContent", "") if isinstance(output, dict) else output)

    def hooks_off_setting(self, settings: "dict[str, Any]") -> str:
        """The name of the setting in its settings file that turns all hooks off, if that is set."""
        return ""


class ClaudeCode(Agent):
    name, title, program, aliases = "claude-code", "Claude Code", "claude", ("claude",)
    folder_variable, default_folder = "CLAUDE_CONFIG_DIR", "~/.claude"
    transcripts = (("projects", "*.jsonl"),)
    hooks_file_name, mcp_file_name = "settings.json", ".claude.json"
    project_settings = (".claude/settings.json", ".claude/settings.local.json")
    instruction_files = ("CLAUDE.md", "CLAUDE.local.md", "AGENTS.md")
    global_instructions = ("CLAUDE.md", "rules/")
    folder_instructions = ("CLAUDE.md", ".claude/CLAUDE.md", ".claude/rules/", "CLAUDE.local.md")
    fallback_instructions = ("AGENTS.md", ".claude/AGENTS.md")
    reads_above_project, reads_html_comments, import_depth = True, False, 4
    skills_folder = ".claude"
    hooks = (
        ("SessionStart", START),
        ("SubagentStart", SUBAGENT),
        ("UserPromptSubmit", PROMPT),
        ("PreToolUse", BEFORE_TOOL),
        ("PostToolUseFailure", FAILURE),
    )
    shell_tools, edit_tools = ("Bash", POWERSHELL), ("Edit", "MultiEdit", "Write", "NotebookEdit")
    read_tools, skill_tool = ("Read",), "Skill"
    capture_events = ("PostToolUse", "PostToolUseFailure")
    can_ask, hooks_off_marks = True, ("disableAllHooks",)

    def mcp_file(self) -> str:
        return super().mcp_file() if self.moved_to() else os.path.expanduser(f"~/{self.mcp_file_name}")

    def global_skills_folder(self) -> str:
        return self.folder()

    def hooks_off_setting(self, settings: "dict[str, Any]") -> str:
        return "disableAllHooks" if settings.get("disableAllHooks") else ""

    def excluded_instructions(self, checkout: str) -> list[str]:
        return [glob for globs in self._settings("claudeMdExcludes", checkout) for glob in _strings(globs)]

    def memory_folder(self, root: str, checkout: str) -> str:
        is_off = os.environ.get("CLAUDE_CODE_DISABLE_AUTO_MEMORY", "").lower() in ("1", "true")
        if is_off or self._settings("autoMemoryEnabled", checkout)[-1:] == [False]:
            return ""
        # Only the user's own settings count: a repository must not point us at other files.
        if moved := _strings(_json_values("autoMemoryDirectory", self.hooks_file())):
            return os.path.expanduser(moved[-1])
        name = "".join(c if c.isascii() and c.isalnum() else "-" * (1 + (c > "\uffff")) for c in root)
        return os.path.join(self.folder(), "projects", name, "memory")

    def _settings(self, key: str, checkout: str) -> "list[Any]":
        return _json_values(key, *self.settings_files(checkout))


class Codex(Agent):
    name, title, program, aliases = "codex", "Codex", "codex", ("codex-cli",)
    folder_variable, default_folder = "CODEX_HOME", "~/.codex"
    transcripts = (("sessions", "*.jsonl*"), ("archived_sessions", "*.jsonl*"))
    hooks_file_name, mcp_file_name = "hooks.json", "config.toml"
    project_settings = (".codex/config.toml",)
    instruction_files = ("AGENTS.md",)
    global_instructions = folder_instructions = ("AGENTS.override.md", "AGENTS.md")
    reads_one_file_a_folder = True
    skills_folder = ".agents"
    hooks = (
        ("SessionStart", START),
        ("SubagentStart", SUBAGENT),
        ("UserPromptSubmit", PROMPT),
        ("PreToolUse", BEFORE_TOOL),
        ("PostToolUse", AFTER_TOOL),
    )
    shell_tools, edit_tools = ("Bash",), ("apply_patch",)
    reports_failures = False
    hooks_off_marks = ("hooks = false", "hooks=false")
    trust_note = "Codex skips hooks until you trust them: start `codex`, open /hooks, and trust observer's."

    def settings_file(self) -> str:
        return self.mcp_file()

    def hooks_off_setting(self, settings: "dict[str, Any]") -> str:
        features = settings.get("features")
        if not isinstance(features, dict):
            return ""
        name = "hooks" if "hooks" in features else "codex_hooks"
        return f"features.{name}" if features.get(name) is False else ""

    def forked_from(self, request: "dict[str, Any]") -> str:
        try:
            with open(request["transcript_path"], "rb") as file:
                return str(plain_json.loads(file.readline().decode())["payload"]["forked_from_id"] or "")
        except (OSError, ValueError, LookupError, TypeError):
            return ""


class Gemini(Agent):
    name, title, program, aliases = "gemini", "Gemini CLI", "gemini", ("gemini-cli",)
    folder_variable, default_folder = "GEMINI_CLI_HOME", "~"
    transcripts = (("tmp", "*/chats/*.json*"),)
    hooks_file_name = mcp_file_name = "settings.json"
    project_settings, settings_allow_comments = (".gemini/settings.json",), True
    instruction_files = global_instructions = folder_instructions = ("GEMINI.md",)
    import_depth = 5
    skills_folder = ".agents"
    # No SessionStart: context given there makes Gemini drop the user's prompt on resume.
    hooks = (("BeforeAgent", PROMPT), ("BeforeTool", BEFORE_TOOL), ("AfterTool", AFTER_TOOL))
    hook_timeout = 5000
    shell_tools, edit_tools = ("run_shell_command",), ("replace", "write_file")
    read_tools, skill_tool = ("read_file",), "activate_skill"
    context_bytes = 200_000
    # It puts this reply after its summary. PreCompress is of no use: it fires before every request.
    compaction_mark = b'"text":"Got it. Thanks for the additional context!"'
    takes_context_before_tool = False
    trusted_folders_file_name = "trustedFolders.json"
    hooks_off_marks = ("hooksConfig",)

    def added_instructions(self, checkout: str) -> list[str]:
        values = _json_values("fileName", *self.settings_files(checkout))
        return _strings(values[-1]) if values else []

    def folder(self) -> str:
        return os.path.join(super().folder(), ".gemini")

    def refusal(self, event: str, reason: str) -> "dict[str, Any]":
        return {"decision": "deny", "reason": reason}

    def failure_output(self, request: "dict[str, Any]") -> str:
        output = super().failure_output(request)
        return output if "Exit Code: " in output else ""

    def hooks_off_setting(self, settings: "dict[str, Any]") -> str:
        section = settings.get("hooksConfig")
        if not isinstance(section, dict):
            return ""
        if section.get("enabled") is False:
            return "hooksConfig.enabled"
        disabled = _strings(section.get("disabled"))
        return "hooksConfig.disabled" if any(f"bin/hook {self.name}" in one for one in disabled) else ""


def _permission(event: str, decision: str, reason: str) -> "dict[str, Any]":
    fields = {"hookEventName": event, "permissionDecision": decision, "permissionDecisionReason": reason}
    return {"hookSpecificOutput": fields}


def _after(key: str, path: str) -> list[str]:
    """The text after each mention of a key in a settings file, except those in line comments."""
    if not os.path.isfile(path) or not os.access(path, os.R_OK):
        return []
    with open(path, "rb") as file:
        parts = file.read().decode(errors="replace").split(key)
    return [
        parts[index]
        for index in range(1, len(parts))
        if not parts[index - 1].rpartition("\n")[2].lstrip().startswith(("#", "//"))
    ]


def _json_values(key: str, *paths: str) -> "list[Any]":
    """A setting's value in each of these files. Only the value is parsed, since they may hold comments."""
    values = []
    for text in (text for path in paths for text in _after(f'"{key}"', path)):
        try:
            values.append(plain_json.loads(text.lstrip().removeprefix(":")))
        except ValueError:
            continue  # the agent itself reports its broken settings
    return values


def _strings(value: object) -> list[str]:
    return [one for one in (value if isinstance(value, list) else [value]) if isinstance(one, str)]


AGENTS: dict[str, Agent] = {agent.name: agent for agent in (ClaudeCode(), Codex(), Gemini())}
# The one that is set up if none is found.
DEFAULT_AGENT_NAME = ClaudeCode.name
DEFAULT_AGENT = AGENTS[DEFAULT_AGENT_NAME]

SHELL_TOOLS = {tool for agent in AGENTS.values() for tool in agent.shell_tools}
EDIT_TOOLS = {tool for agent in AGENTS.values() for tool in agent.edit_tools}
READ_TOOLS = {tool for agent in AGENTS.values() for tool in agent.read_tools}
SKILL_TOOLS = {agent.skill_tool for agent in AGENTS.values() if agent.skill_tool}
INSTRUCTION_FILES = tuple({name: None for agent in AGENTS.values() for name in agent.instruction_files})
