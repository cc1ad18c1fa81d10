"""Cursor's editor and CLI, by their documented hooks. It has not been run against the real client.

Users report that context at a prompt works, but it is not documented. A subagent gets lessons only if it has
its own conversation id.
"""

import os

from observer.agents import spec
from observer.core import plain_json


class Cursor(spec.Agent):
    name, title, program, aliases = "cursor", "Cursor", "cursor", ("cursor-agent",)
    default_folder = "~/.cursor"
    transcripts = (("projects", "*/agent-transcripts/*.jsonl"),)
    hooks_file_name, mcp_file_name = "hooks.json", "mcp.json"
    hooks_file_needs, groups_hooks, settings_allow_comments = (("version", 1),), False, True
    instruction_files = ("AGENTS.md",)
    folder_instructions = ("AGENTS.md", ".cursorrules", ".cursor/rules/")
    # No subagentStart: it takes no context.
    hooks = (
        ("sessionStart", spec.START),
        ("beforeSubmitPrompt", spec.PROMPT),
        ("preCompact", spec.COMPACTION),
        ("preToolUse", spec.BEFORE_TOOL),
        ("postToolUse", spec.AFTER_TOOL),
        ("postToolUseFailure", spec.FAILURE),
    )
    shell_tools, edit_tools = ("Shell",), ("Write", "StrReplace", "Delete", "ApplyPatch")
    read_tools = ("Read",)
    argument_names = {  # noqa: RUF012  (the hook must not import `typing`)
        "path": "file_path",
        "contents": "content",
        "cwd": "dir_path",
        "working_directory": "dir_path",
    }
    takes_context_before_tool = False

    def standard_request(self, request: "spec.Json") -> "spec.Json | None":
        if request.get("failure_type") == "permission_denied" or request.get("is_interrupt"):
            return None
        given = self.standard_input(request.get("tool_input") or {})
        given["dir_path"] = given.get("dir_path") or request.get("cwd") or ""
        if request.get("tool_name") == "Delete":
            given["content"] = ""
        # A workspace may have several folders, or none.
        roots = request.get("workspace_roots") or [os.path.expanduser("~")]
        target = given.get("file_path") or given["dir_path"]
        return request | {
            "cwd": max((root for root in roots if f"{target}/".startswith(f"{root}/")), default=roots[0]),
            "session_id": request.get("conversation_id"),
            "source": "resume",  # nothing waits for sessionStart, so the first prompt may have come before it
            "tool_input": given,
        }

    def own_replies(self, reply: "spec.Json") -> "list[spec.Json]":
        output = reply.get("hookSpecificOutput", {})
        if reason := output.get("permissionDecisionReason"):
            # In some versions the model gets only the user's message.
            both = f"{reason}\n{reply.get('systemMessage', '')}".strip()
            return [{"permission": "deny", "agent_message": both, "user_message": both}]
        going_on = {"continue": True} if output.get("hookEventName") == "beforeSubmitPrompt" else {}
        return [going_on | {"additional_context": output["additionalContext"]}] if output else []

    def failure_output(self, request: "spec.Json") -> str:
        text = request.get("tool_output") or ""
        result = plain_json.loads(text) if text.startswith("{") else {}
        printed = "\n".join(str(result.get(name) or "") for name in ("output", "stdout", "stderr"))
        return printed if result.get("exitCode") else str(request.get("error_message") or "")


AGENT = Cursor()
