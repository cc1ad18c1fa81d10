"""Each agent's names for the moments of recall, and the instruction files that it reads by itself."""

START, SUBAGENT, PROMPT, BEFORE_TOOL, FAILURE, AFTER_TOOL = (
    "start",
    "subagent",
    "prompt",
    "before",
    "failure",
    "after",
)

MOMENTS = {
    "claude-code": {
        "SessionStart": START,
        "SubagentStart": SUBAGENT,
        "UserPromptSubmit": PROMPT,
        "PreToolUse": BEFORE_TOOL,
        "PostToolUseFailure": FAILURE,
    },
    "codex": {
        "SessionStart": START,
        "UserPromptSubmit": PROMPT,
        "PreToolUse": BEFORE_TOOL,
        "PostToolUse": AFTER_TOOL,
    },
    # No SessionStart: context given there makes Gemini drop the user's prompt on resume.
    "gemini": {"BeforeAgent": PROMPT, "BeforeTool": BEFORE_TOOL, "AfterTool": AFTER_TOOL},
}

# An agent reads the first of its files that exists.
INSTRUCTION_FILES = {
    "claude-code": ("CLAUDE.md", "CLAUDE.local.md", "AGENTS.md"),
    "codex": ("AGENTS.md",),
    "gemini": ("GEMINI.md",),
}
BLOCK_START = "<!-- observer:begin -->"
BLOCK_END = "<!-- observer:end -->"

SHELL_TOOLS = ("Bash", "run_shell_command")
EDIT_TOOLS = ("Edit", "MultiEdit", "Write", "NotebookEdit", "apply_patch", "replace", "write_file")
