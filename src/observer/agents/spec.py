"""The description of a coding agent, and the table of all agents.

The hook imports this module and one agent's record on every tool call. So both import almost nothing, the
records are plain classes, and paths are strings.
"""

import os
from _collections_abc import Iterator, Mapping  # `os` has loaded it already, unlike `collections.abc`

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Self

    Json = dict[str, Any]

# Each agent's name, and the module whose `AGENT` describes it.
_MODULES = {
    "claude-code": "observer.agents.claude_code",
    "codex": "observer.agents.codex",
    "gemini": "observer.agents.gemini",
    "copilot": "observer.agents.copilot",
    "opencode": "observer.agents.opencode",
    "cursor": "observer.agents.cursor",
}
DEFAULT_AGENT_NAME = "claude-code"  # for `demo`, `doctor`'s trial, and forecasts on a machine with no agent

# The moments at which an agent calls the hook.
START = "start"
SUBAGENT = "subagent"
PROMPT = "prompt"
BEFORE_TOOL = "before"
AFTER_TOOL = "after"
FAILURE = "failure"
COMPACTION = "compaction"  # for an agent that does not call at START after one
TURN_END = "end"  # only for a note to the user, which otherwise waits for the next prompt

POWERSHELL = "PowerShell"

# The markers of the block that `export --to` keeps in an instruction file.
BLOCK_START = "<!-- observer:begin -->"
BLOCK_END = "<!-- observer:end -->"


class Agent:
    """One coding agent, under one profile. Only this record and the transcript reader tell agents apart."""

    name: str
    title: str
    program: str
    aliases: tuple[str, ...] = ()

    folder_variable = ""  # the environment variable that moves its folder
    default_folder: str
    profile: str | None = None  # that variable's value, "" if unset; None follows the environment
    transcripts: tuple[tuple[str, str], ...] = ()  # subfolders, each with a glob for the paths in it
    skills_folder = ".agents"  # in a project; it holds `skills/`

    installer = "observer.install.json_hooks:JsonHooks"  # an `Installer`, by name: the hook must not load it
    hooks_file_name: str  # the file in its folder that makes it call the hook
    hooks_file_needs: tuple[tuple[str, int], ...] = ()  # keys beside "hooks", with their values
    groups_hooks = True  # whether hooks are grouped under a matcher, or each has its own
    mcp_file_name: str
    project_settings: tuple[str, ...] = ()  # settings files in a project; they override the user's
    settings_allow_comments = False
    hook_timeout = 5  # five seconds, in the agent's own unit
    capture_events: tuple[str, ...] = ()  # where `setup --capture` hooks in
    hooks_off_marks: tuple[str, ...] = ()  # the settings that can turn hooks off, as text
    trust_note = ""  # if it skips a hook until the user trusts it: how to do that
    trusted_folders_file_name = ""  # if it runs no hook in a folder that this file marks as not trusted

    # Its instruction files. A name that ends in / is a folder of rules.
    instruction_files: tuple[str, ...]  # those that people keep at a project's top, the usual one first
    global_instructions: tuple[str, ...] = ()  # in its own folder
    folder_instructions: tuple[str, ...] = ()  # in each folder from the project's top to the working one
    fallback_instructions: tuple[str, ...] = ()  # the same, if none of those folders has such a file
    reads_one_file_a_folder = False
    reads_above_project = False
    reads_html_comments = True
    import_depth = 0  # how far it follows `@path`

    hooks: tuple[tuple[str, str], ...]  # its event names, each with its moment
    shell_tools: tuple[str, ...]  # the usual one first
    edit_tools: tuple[str, ...]
    read_tools: tuple[str, ...] = ()  # without any, it reads through its shell
    skill_tool = ""
    # Its tools' arguments, each with Claude Code's name for it.
    argument_names: dict[str, str] = {}  # noqa: RUF012  (the hook must not import `typing`)
    context_bytes = 9500  # for one reply. Clients cut at 10,000 characters (Claude Code) or bytes (Codex).
    forgetting_mark = b""  # what its transcript gains when it loses context, if no hook reports that
    repeats_start = False  # whether our plugin puts the start's text into every request
    takes_context_before_tool = True
    reports_failures = True  # whether a hook can tell a failed command from one that passed
    # Whether a hook can have it ask the user. Codex runs the call instead, and `gemini -p` hangs.
    can_ask = False

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Agent) and (self.name, self.profile) == (other.name, other.profile)

    def __hash__(self) -> int:
        return hash((self.name, self.profile))

    @property
    def moments(self) -> dict[str, str]:
        return dict(self.hooks)

    def at(self, profile: str) -> "Self":
        """Return this agent under the given profile, whatever the environment says."""
        moved = type(self)()
        moved.profile = profile
        return moved

    def moved_to(self) -> str:
        """Return the value of `folder_variable` for this profile."""
        return os.environ.get(self.folder_variable, "") if self.profile is None else self.profile

    def folder(self) -> str:
        return os.path.expanduser(self.moved_to() or self.default_folder)

    def hooks_file(self) -> str:
        return os.path.join(self.folder(), self.hooks_file_name)

    def mcp_file(self) -> str:
        return os.path.join(self.folder(), self.mcp_file_name)

    def settings_file(self) -> str:
        return self.hooks_file()

    def settings_files(self, checkout: str) -> list[str]:
        """Return the settings files that apply in a project. A later one overrides an earlier one."""
        return [self.settings_file(), *(f"{checkout}/{name}" for name in self.project_settings)]

    def global_skills_folder(self) -> str:
        return os.path.expanduser(f"~/{self.skills_folder}")

    def memory_folder(self, root: str, checkout: str) -> str:
        """Return where the agent keeps its own notes on a repository, or "" if it keeps none."""
        return ""

    def added_instructions(self, checkout: str) -> list[str]:
        """Return the names of the instruction files that the agent's settings add."""
        return []

    def excluded_instructions(self, checkout: str) -> list[str]:
        """Return globs for the instruction files that the agent's settings exclude."""
        return []

    def hooks_off_setting(self, settings: "Json") -> str:
        """Return the name of the setting that turns our hooks off in these settings, or ""."""
        return next(filter(settings.get, self.hooks_off_marks), "")

    def standard_input(self, given: "Json | str") -> "Json":
        """Return a tool's input under Claude Code's names. An input that is a string is a patch."""
        if isinstance(given, str):
            return {"command": given}
        return {self.argument_names.get(name, name): value for name, value in given.items()}

    def standard_request(self, request: "Json") -> "Json | None":
        """Return the hook's input in Claude Code's form, or None if it is to get no answer."""
        return request

    def own_replies(self, reply: "Json") -> "list[Json]":
        """Return the lines that the hook prints for a reply in Claude Code's form."""
        return [reply]

    def forked_from(self, request: "Json") -> str:
        """Return the id of the session or subagent whose context a new subagent inherits, or ""."""
        return ""

    def refusal(self, event: str, reason: str, decision: str = "deny") -> "Json":
        """Return the hook's reply that stops a tool call. With `can_ask`, the decision may be "ask"."""
        fields = {"hookEventName": event, "permissionDecision": decision, "permissionDecisionReason": reason}
        return {"hookSpecificOutput": fields}

    def failure_output(self, request: "Json") -> str:
        """Return the output of a finished command, or "" if it is known not to have failed."""
        if request.get("is_interrupt"):
            return ""
        output = request.get("error") or request.get("tool_response") or ""
        return str(output.get("llmContent", "") if isinstance(output, dict) else output)


class _Agents(Mapping[str, Agent]):
    """The agents by name. A record is imported when it is looked up, so the hook loads only its own."""

    def __getitem__(self, name: str) -> Agent:
        agent: Agent = __import__(_MODULES[name], fromlist=["AGENT"]).AGENT
        return agent

    def __iter__(self) -> Iterator[str]:
        return iter(_MODULES)

    def __len__(self) -> int:
        return len(_MODULES)


AGENTS = _Agents()
