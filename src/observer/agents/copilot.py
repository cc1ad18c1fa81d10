"""GitHub Copilot CLI. Under Claude Code's event names, its hooks get nearly Claude Code's input."""

import os

from observer.agents import spec


class Copilot(spec.Agent):
    name, title, program, aliases = "copilot", "Copilot CLI", "copilot", ("copilot-cli",)
    folder_variable, default_folder = "COPILOT_HOME", "~/.copilot"
    transcripts = (("session-state", "*/events.jsonl"),)
    hooks_file_name, mcp_file_name = "hooks/observer.json", "mcp-config.json"
    hooks_file_needs = (("version", 1),)
    project_settings = (".github/copilot/settings.json", ".github/copilot/settings.local.json")
    settings_allow_comments = True
    can_ask, hooks_off_marks = True, ("disableAllHooks",)
    instruction_files = ("AGENTS.md", ".github/copilot-instructions.md")
    global_instructions = ("copilot-instructions.md",)
    folder_instructions = (*instruction_files, ".github/instructions/")
    # No SubagentStart: a subagent's task comes as its first prompt.
    hooks = (
        ("SessionStart", spec.START),
        ("UserPromptSubmit", spec.PROMPT),
        ("PreCompact", spec.COMPACTION),
        ("PreToolUse", spec.BEFORE_TOOL),
        ("PostToolUse", spec.AFTER_TOOL),
        ("Stop", spec.TURN_END),
    )
    # Hooks get Claude Code's names for its tools, and transcripts its own.
    shell_tools = ("Bash", "bash")
    edit_tools = ("Edit", "Write", "edit", "create", "apply_patch")
    read_tools, skill_tool = ("Read",), "skill"
    argument_names = {  # noqa: RUF012  (the hook must not import `typing`)
        "path": "file_path",
        "old_str": "old_string",
        "new_str": "new_string",
        "file_text": "content",
    }
    forgetting_mark = b'"infoType":"rewind"'

    def settings_file(self) -> str:
        return os.path.join(self.folder(), "settings.json")

    def standard_request(self, request: "spec.Json") -> "spec.Json":
        own_session = request.get("session_id")
        return request | {
            "session_id": request.get("parent_agent_id") or own_session,
            "transcript_path": f"{self.folder()}/session-state/{own_session}/events.jsonl",
            "source": "startup",  # a resumed session has lost what it was given at its start
            "tool_input": self.standard_input(request.get("tool_input") or {}),
        }

    def own_replies(self, reply: "spec.Json") -> "list[spec.Json]":
        # It reads the fields at the top. VS Code, which runs the same hooks, reads them nested, in one line.
        lines = [reply | reply.get("hookSpecificOutput", {})]
        if "systemMessage" in reply and os.environ.get("COPILOT_CLI"):
            lines.insert(0, {"type": "progress", "message": reply["systemMessage"]})
        return lines

    def failure_output(self, request: "spec.Json") -> str:
        output = str(request.get("tool_result", {}).get("text_result_for_llm", ""))
        _, has_ended, code = output.rpartition(" with exit code ")
        return output if has_ended and not code.startswith("0") else ""


AGENT = Copilot()
