"""Writes generated sessions in the formats of the six agents, where each agent keeps them."""

import json
import random
import re
import sqlite3
import time
import uuid
from collections.abc import Iterable, Iterator
from contextlib import closing
from pathlib import Path
from typing import Any, NamedTuple

from observer.core.times import iso

NOUNS = [
    f"{noun}{number}" for number in range(100) for noun in ("cache", "queue", "schema", "widget", "page")
]
_VERBS = ("rename", "sort", "split", "merge", "export", "import", "cache", "check", "rebuild", "test")
_TOOLS = 1000
_TURN_SECS = 200
_OPENCODE_TABLES = """
PRAGMA journal_mode = WAL;
PRAGMA synchronous = OFF;
CREATE TABLE IF NOT EXISTS event_sequence (aggregate_id text PRIMARY KEY, seq);
CREATE TABLE IF NOT EXISTS session
    (id text PRIMARY KEY, directory, parent_id, permission, time_created, time_updated);
CREATE TABLE IF NOT EXISTS message (id text PRIMARY KEY, session_id text, time_created, data);
CREATE TABLE IF NOT EXISTS part (id text PRIMARY KEY, message_id text, data);
CREATE INDEX IF NOT EXISTS message_session ON message (session_id, time_created, id);
CREATE INDEX IF NOT EXISTS part_message ON part (message_id, id);
"""
Record = dict[str, Any]


class Command(NamedTuple):
    id: str
    text: str
    exit_code: int = 0
    output: str = "ok"


class Turn(NamedTuple):
    id: str
    at: float
    prompt: str
    edited: str
    added: str
    commands: list[Command]
    reply: str


class Session(NamedTuple):
    number: int
    project: Path
    started_at: float
    length: int = 8  # in turns

    @property
    def id(self) -> str:
        return str(uuid.UUID(int=random.Random(self.number).getrandbits(128)))

    def turns(self) -> Iterator[Turn]:
        chance = random.Random(self.id)
        for number in range(self.length):
            key, tool = f"{chance.getrandbits(96):x}", chance.randrange(_TOOLS)
            verb, (noun, other) = chance.choice(_VERBS), chance.sample(NOUNS, 2)
            install = Command(f"{key}a", f"tool{tool} install")
            if chance.random() < 0.2:
                install = install._replace(exit_code=1, output=error_of(tool))
            yield Turn(
                id=key,
                at=self.started_at + number * _TURN_SECS,
                prompt=f"please {verb} the {noun} so that the {other} works",
                edited=f"{self.project}/src/{noun}.py",
                added=other,
                commands=[install, Command(f"{key}b", f"make {verb}"), Command(f"{key}c", "git status")],
                reply=f"I changed the {noun}, and the checks pass.",
            )


def word(number: int) -> str:
    """Return a made-up word. It has no digits, which an error's signature leaves out."""
    return f"q{''.join(chr(ord('a') + int(digit)) for digit in str(number))}x"


def error_of(tool: int) -> str:
    return f"Error: the {word(tool)}file of {word(tool)} is stale"


def _write(path: Path, records: Iterable[Record]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(json.dumps(record, separators=(",", ":")) + "\n" for record in records))


def write_claude_code(home: Path, session: Session) -> None:
    def messages(turn: Turn) -> Iterator[tuple[str, Any]]:
        yield "user", turn.prompt
        edit = {"file_path": turn.edited, "old_string": "a", "new_string": turn.added}
        calls = [("Bash", {"command": command.text}, command) for command in turn.commands]
        for name, given, call in [("Edit", edit, Command(turn.id, "")), *calls]:
            output = f"Exit code 1\n{call.output}" if call.exit_code else call.output
            result = {"tool_use_id": f"toolu_{call.id}", "is_error": bool(call.exit_code), "content": output}
            yield "assistant", [{"type": "tool_use", "id": f"toolu_{call.id}", "name": name, "input": given}]
            yield "user", [{"type": "tool_result", **result}]
        yield "assistant", [{"type": "text", "text": turn.reply}]

    records, parent, place = [], None, {"sessionId": session.id, "cwd": str(session.project)}
    for turn in session.turns():
        for step, (role, content) in enumerate(messages(turn)):
            head = {"parentUuid": parent, "type": role, "uuid": f"{turn.id}-{step}", **place}
            message = {"role": role, "content": content}
            records.append(head | {"timestamp": iso(turn.at + step * 10), "message": message})
            parent = head["uuid"]
    _write(home / ".claude/projects" / session.project.name / f"{session.id}.jsonl", records)


def write_codex(home: Path, session: Session) -> None:
    def payloads(turn: Turn) -> Iterator[tuple[str, Record]]:
        yield "event_msg", {"type": "user_message", "message": turn.prompt}
        for command in turn.commands:
            call = {
                "call_id": command.id,
                "name": "shell",
                "arguments": json.dumps({"command": command.text}),
            }
            output = json.dumps({"output": command.output, "metadata": {"exit_code": command.exit_code}})
            yield "response_item", {"type": "function_call", **call}
            yield "response_item", {"type": "function_call_output", "call_id": command.id, "output": output}
        yield "event_msg", {"type": "agent_message", "message": turn.reply}

    head = {"id": session.id, "cwd": str(session.project), "source": "cli"}
    records = [{"timestamp": iso(session.started_at), "type": "session_meta", "payload": head}]
    for turn in session.turns():
        records += [{"timestamp": iso(turn.at), "type": kind, "payload": one} for kind, one in payloads(turn)]
    day = time.strftime("%Y/%m/%d", time.gmtime(session.started_at))
    _write(home / ".codex/sessions" / day / f"rollout-{session.id}.jsonl", records)


def write_gemini(home: Path, session: Session) -> None:
    def call(command: Command) -> Record:
        response = {"output": f"Output: {command.output}\nExit Code: {command.exit_code}"}
        given = {"id": command.id, "name": "run_shell_command", "args": {"command": command.text}}
        return given | {"status": "success", "result": [{"functionResponse": {"response": response}}]}

    records: list[Record] = [{"sessionId": session.id, "projectHash": "0" * 64, "kind": "main"}]
    for turn in session.turns():
        reply = {"type": "gemini", "content": turn.reply, "toolCalls": list(map(call, turn.commands))}
        records.append({"id": turn.id, "timestamp": iso(turn.at), "type": "user", "content": turn.prompt})
        records.append({"id": f"{turn.id}r", "timestamp": iso(turn.at), **reply})
    folder = home / ".gemini/tmp" / session.project.name
    _write(folder / "chats" / f"session-{session.id}.jsonl", records)
    (folder / ".project_root").write_text(str(session.project))


def write_copilot(home: Path, session: Session) -> None:
    def events(turn: Turn) -> Iterator[tuple[str, Record]]:
        yield "user.message", {"content": turn.prompt}
        for command in turn.commands:
            call = {"toolCallId": command.id}
            result = {
                "result": {"content": command.output},
                "shellExecution": {"exitCode": command.exit_code},
            }
            yield "tool.execution_start", call | {"toolName": "bash", "arguments": {"command": command.text}}
            yield "tool.execution_complete", call | {"success": True, **result}
        yield "assistant.message", {"content": turn.reply}

    def record(key: str, at: float, kind: str, data: Record) -> Record:
        return {"type": kind, "data": data, "id": key, "timestamp": iso(at), "parentId": None}

    start = {"sessionId": session.id, "context": {"cwd": str(session.project)}}
    records = [record(session.id, session.started_at, "session.start", start)]
    for turn in session.turns():
        records += [record(f"{turn.id}-{step}", turn.at, *event) for step, event in enumerate(events(turn))]
    _write(home / ".copilot/session-state" / session.id / "events.jsonl", records)


def write_cursor(home: Path, session: Session) -> None:
    records = []
    for turn in session.turns():
        stamp = time.strftime("%A, %b %d, %Y, %I:%M %p (UTC)", time.gmtime(turn.at))
        query = f"<timestamp>{stamp}</timestamp>\n<user_query>\n{turn.prompt}\n</user_query>"
        calls = [
            {"type": "tool_use", "name": "Shell", "input": {"command": one.text}} for one in turn.commands
        ]
        records.append({"role": "user", "message": {"content": [{"type": "text", "text": query}]}})
        records.append({"role": "assistant", "message": {"content": [{"text": turn.reply}, *calls]}})
    workspace = home / ".cursor/projects" / re.sub("[^A-Za-z0-9]+", "-", str(session.project)).strip("-")
    _write(workspace / "agent-transcripts" / session.id / f"{session.id}.jsonl", records)


def write_opencode(home: Path, session: Session) -> None:
    def call(command: Command) -> Record:
        result = {"exit": command.exit_code, "output": command.output}
        state = {"status": "completed", "input": {"command": command.text}, "metadata": result}
        return {"type": "tool", "tool": "bash", "callID": command.id, "state": state}

    messages, parts, key = [], [], f"ses_{session.id}"
    for turn in session.turns():
        reply = [*map(call, turn.commands), {"type": "text", "text": turn.reply}]
        for step, (role, own) in enumerate(
            {"user": [{"type": "text", "text": turn.prompt}], "assistant": reply}.items()
        ):
            name, at_ms = f"msg_{turn.id}{step}", int(turn.at * 1000) + step
            data = {"role": role, "time": {"created": at_ms, "completed": at_ms}}
            messages.append((name, key, at_ms, json.dumps(data)))
            parts += [(f"{name}-{number}", name, json.dumps(part)) for number, part in enumerate(own)]
    path = home / ".local/share/opencode/opencode.db"
    path.parent.mkdir(parents=True, exist_ok=True)
    with closing(sqlite3.connect(path)) as database, database:
        database.executescript(_OPENCODE_TABLES)
        row = key, str(session.project), messages[0][2], messages[-1][2]
        database.execute("INSERT INTO session VALUES (?, ?, NULL, NULL, ?, ?)", row)
        database.execute("INSERT INTO event_sequence VALUES (?, ?)", (key, len(parts)))
        database.executemany("INSERT INTO message VALUES (?, ?, ?, ?)", messages)
        database.executemany("INSERT INTO part VALUES (?, ?, ?)", parts)


WRITERS = {
    "claude-code": write_claude_code,
    "codex": write_codex,
    "gemini": write_gemini,
    "copilot": write_copilot,
    "opencode": write_opencode,
    "cursor": write_cursor,
}
