"""Lines as Codex, Gemini CLI and the observation logs write them."""

import json

AT = "2026-03-02T09:00:00Z"


def codex(kind, **payload):
    return {"timestamp": AT, "type": kind, "payload": payload}


def prompt(text):
    message = codex(
        "response_item", type="message", role="user", content=[{"type": "input_text", "text": text}]
    )
    return [message, codex("event_msg", type="user_message", message=text)]


def call(call_id, name, output, **arguments):
    return [
        codex(
            "response_item", type="function_call", name=name, call_id=call_id, arguments=json.dumps(arguments)
        ),
        codex("response_item", type="function_call_output", call_id=call_id, output=output),
    ]


OLD_ROLLOUT = [
    codex(
        "response_item",
        type="message",
        role="user",
        content=[{"text": "# AGENTS.md instructions for /shop\nalways x"}],
    ),
    *prompt("yes"),
    *call(
        "c1",
        "exec_command",
        "Wall time: 10 seconds\nProcess running with session ID 7\nOutput:\n",
        cmd="npm test",
    ),
    *call(
        "c2", "write_stdin", "Wall time: 1 seconds\nProcess exited with code 1\nOutput:\nboom", session_id=7
    ),
    *prompt("yes"),
    *call(
        "c3",
        "shell",
        json.dumps({"output": "ok", "metadata": {"exit_code": 0}}),
        command=["bash", "-lc", "pnpm test"],
    ),
    *prompt("<codex_delegation>always x</codex_delegation>"),
    *prompt("# Context from my IDE setup:\n## My request for Codex:\ntidy up"),
]


def gemini_messages():
    def shell(status, output):
        result = [{"functionResponse": {"response": {"output": output}}}]
        tool_call = {
            "id": "c1",
            "name": "run_shell_command",
            "args": {"command": "npm test"},
            "status": status,
            "result": result,
        }
        return {"id": "2", "timestamp": AT, "type": "gemini", "content": "Running.", "toolCalls": [tool_call]}

    return [
        {
            "id": "0",
            "timestamp": AT,
            "type": "user",
            "content": [{"text": "<session_context>x</session_context>"}],
        },
        {
            "id": "1",
            "timestamp": AT,
            "type": "user",
            "content": [{"text": "run it"}, {"text": "<hook_context>always x</hook_context>"}],
        },
        shell("scheduled", ""),
        shell("success", "Output: boom\nExit Code: 1\nProcess Group PGID: 2"),
    ]


LOGS = {
    "ours": (
        [
            {
                "ts": AT,
                "event": "tool",
                "session": "one",
                "cwd": "/shop",
                "tool": "Bash",
                "input": "npm test",
                "exit_code": 1,
            }
        ],
        "failed",
    ),
    "arcforge": (
        [
            {
                "ts": AT,
                "event": event,
                "tool": "Bash",
                "session": "session-one",
                "project": "shop",
                "project_id": "e8",
            }
            | more
            for event, more in (("tool_start", {"input": "npm test"}), ("tool_end", {"outcome": "error"}))
        ],
        "failed",
    ),
    "ECC": (
        [
            {
                "timestamp": AT,
                "event": event,
                "tool": "Bash",
                "session": "one",
                "project_id": "fc",
                "project_name": "shop",
            }
            | more
            for event, more in (
                ("tool_start", {"input": '{"command": "npm test", "descr'}),
                ("tool_complete", {"output": '{"is_error": true}'}),
            )
        ],
        "failed",
    ),
    "rc": ([{"ts": AT, "tool": "Bash", "target": "npm test"}], "unknown"),
}
