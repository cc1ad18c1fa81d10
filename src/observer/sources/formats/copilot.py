"""Copilot CLI sessions: one log of events, with those of its subagents."""

import re
from typing import Any

import msgspec
from msgspec import Struct

from observer.agents.copilot import AGENT
from observer.core.model import digest
from observer.sources.reader import Reader, outcome_of

# The shell's last line. Hooks' text may follow it. Older releases have the exit code only here.
_EXITED = re.compile(r"^<(?:shellId: \S+ completed|exited) with exit code (-?\d+)>", re.MULTILINE)


class _Context(Struct):
    cwd: str = ""
    repository: str | None = None
    repositoryHost: str | None = None
    branch: str | None = None
    headCommit: str | None = None


class _Record(Struct):
    type: str
    id: str = ""
    timestamp: str = ""
    agentId: str | None = None
    data: dict[str, Any] = {}


class Copilot(Reader):
    agent = AGENT.name

    @staticmethod
    def recognises(record: dict[str, Any]) -> bool:
        return "parentId" in record and "data" in record and "." in str(record.get("type"))

    def read(self, line: bytes) -> None:
        record = msgspec.json.decode(line, type=_Record)
        data, notes, is_main = record.data, self.state.notes, not record.agentId
        self.move_clock(record.timestamp)
        match record.type:
            case "session.start" | "session.resume" | "session.context_changed":
                self._enter(data.get("sessionId"), msgspec.convert(data.get("context", data), _Context))
            case "user.message" if is_main:
                self._message(record)
            case "human_response.recorded" if is_main:
                self._answer(record.id, data["response"])
            case "permission.completed" if feedback := data["result"].get("feedback"):
                self._typed(record.id, feedback)
            case "skill.invoked" if data.get("trigger") == "user-invoked":
                self.start_call(record.id, "skill", "slash command", data["name"])
                self.end_call(record.id, "unknown")
            case "hook.end" if data.get("hookType") == "agentStop" and is_main:
                notes["sent_back"] = digest((data.get("output") or {}).get("reason"))
            case "assistant.message" if is_main:
                self.add_reply(record.id, data.get("content") or "")
            case "session.usage_record":
                usage = data["usage"]
                self.count_tokens(record.id, int(usage.get("inputTokens", 0) + usage.get("outputTokens", 0)))
            case "tool.execution_start":
                given = AGENT.standard_input(data.get("arguments") or {})
                # Some providers restart their call ids in each session, so the line's id is added.
                self.start_standard_call(f"{data['toolCallId']} {record.id}", data["toolName"], given)
            case "tool.execution_complete":
                prefix = f"{data['toolCallId']} "
                for call_id in [name for name in self.state.open_calls if name.startswith(prefix)]:
                    self._end(call_id, data)
            case "session.info" if data.get("infoType") == "rewind":
                # The file was rewritten, without the turns that came just before this line.
                self.batch.rewound.append((notes.get("typed_at", 0), self.state.at))

    def _enter(self, session: str | None, context: _Context) -> None:
        state = self.state
        if not state.session:
            state.session = session or self.path.parent.name
            state.folder = context.cwd or str(self.path.parent)
            if context.repository and context.repositoryHost:
                state.origin = f"https://{context.repositoryHost}/{context.repository}"
            self.batch.clues.commits.update(filter(None, [context.headCommit]))
            self.batch.clues.branches.update(filter(None, [context.branch]))
        self.move_to(context.cwd or state.folder)

    def _message(self, record: _Record) -> None:
        data, text = record.data, record.data["content"]
        # A Stop hook's reason is stored like a typed prompt.
        is_sent_back = digest(text) == self.state.notes.get("sent_back")
        if data.get("source") in (None, "user") and not (is_sent_back or data.get("isAutopilotContinuation")):
            self._typed(record.id, text)

    def _answer(self, identity: str, response: dict[str, Any]) -> None:
        if response.get("responseKind") == "ask_user":
            self.add_questions(identity, [{"question": response.get("message", "")}])
            self._typed(identity, "\n".join(map(str, (response.get("content") or {}).values())))

    def _typed(self, identity: str, text: str) -> None:
        self.state.notes["typed_at"] = self.state.at
        self.add_typed(identity, text)

    def _end(self, call_id: str, data: dict[str, Any]) -> None:
        error = data.get("error") or {}
        if not data.get("success"):
            is_refused = error.get("code") in ("denied", "rejected")
            self.end_call(call_id, "denied" if is_refused else "failed", error.get("message", ""))
        elif self.state.open_calls[call_id].kind == "command":
            text = (data.get("result") or {}).get("content", "")
            output, *codes = _EXITED.split(text)
            code = (data.get("shellExecution") or {}).get("exitCode", int(codes[-2]) if codes else None)
            self.end_call(call_id, outcome_of(code), output, code)
        else:
            self.end_call(call_id, "passed")
