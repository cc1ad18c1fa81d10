"""One call of the hook: what to tell the agent and the user, and the record of it."""

import time

from observer.agents import spec
from observer.core import plain_json
from observer.core.project import locate
from observer.recall.snapshot import GLOBAL, UNREADABLE, Snapshot

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from observer.recall.guards import ToolCall
    from observer.recall.selection import LessonSelector
    from observer.recall.session import SessionState


class HookCall:
    """Most calls have nothing to say, so each step imports what it needs only when it is reached."""

    def __init__(self, home: str, agent: str, request: "dict[str, Any]") -> None:
        self._home, self._agent, self._request = home, spec.AGENTS[agent], request
        self._event = request["hook_event_name"]
        self._place = locate(request["cwd"])
        self._session = str(request.get("session_id") or "")
        self._snapshot_note = ""
        self._briefing: LessonSelector | None = None
        self._logged: dict[str, list[int]] = {}  # the lessons, by what happened to them

    def reply(self) -> "dict[str, Any]":
        reply = self._reply()
        return reply | _to_user(self._snapshot_note, reply.get("systemMessage", ""))

    def _reply(self) -> "dict[str, Any]":
        moment = self._agent.moments[self._event]
        if moment in (spec.START, spec.SUBAGENT):
            return self._start(moment) if self._open_snapshot() else {}
        if moment == spec.PROMPT:
            return self._prompt() if self._open_snapshot() else {}
        from observer.recall.guards import ToolCall

        call = ToolCall(self._request, self._place)
        if moment == spec.BEFORE_TOOL and (held := self._held_for_user(call)):
            return held
        return self._tool_call(call, moment) if self._open_snapshot() else {}

    def record(self) -> None:
        """After the reply is out: save the session's memory, and log what was shown and what fired."""
        if self._briefing:
            self._briefing.memory.save()
            self._log("shown", [*self._briefing.given, *self._briefing.left_to_files])
        if self._logged:
            from observer.recall.session import append

            ids, now = self._snapshot.part("ids").split(), time.time()
            records = (
                {"ts": now, "event": what, "session": self._session, "lessons": [ids[n] for n in numbers]}
                for what, numbers in self._logged.items()
            )
            append(
                f"{self._home}/observations.jsonl", "".join(plain_json.dumps(one) + "\n" for one in records)
            )

    def _open_snapshot(self) -> bool:
        """Whether lessons are given here."""
        try:
            self._snapshot = Snapshot(self._home)
        except UNREADABLE:
            from observer.recall import snapshot

            rebuilt, self._snapshot_note = snapshot.rebuild(self._home, self._agent.moments[self._event])
            if not rebuilt:
                return False
            self._snapshot = rebuilt
        self._project = self._snapshot.project_at(self._place)
        return self._snapshot.inject and self._snapshot.enabled(self._project) is not False

    def _held_for_user(self, call: "ToolCall") -> "dict[str, Any]":
        """This holds in every project, and whatever the kill switch says."""
        if not call.may_concern_us(self._home):
            return {}
        from observer.recall import user_decisions

        if not (reason := user_decisions.reason(call, self._home, asks=self._agent.can_ask)):
            return {}
        if self._agent.can_ask and self._open_snapshot():
            # The user's yes to this question must not carry the rest of the line past a guard.
            _, warning, is_refused = self._judge(call, before=True, can_warn=False)
            if is_refused:
                return self._agent.refusal(self._event, warning)
        return self._agent.left_to_user(self._event, reason)

    def _start(self, moment: str) -> "dict[str, Any]":
        from observer.recall.session import SessionState, memory_path

        # After a compaction or /clear the agent has forgotten what it was given. After a resume it has not.
        source = self._request.get("source")
        earlier = None if source == "resume" else SessionState()
        if moment == spec.SUBAGENT and (parent := self._agent.forked_from(self._request)):
            subagent = "" if parent == self._session else parent
            earlier = SessionState(memory_path(self._home, self._session, subagent))
            earlier.save()  # to release its lock
        reply = self._context(self._open_briefing(earlier).at_start())
        return reply | _to_user(self._notice() if moment == spec.START and source != "compact" else "")

    def _prompt(self) -> "dict[str, Any]":
        from observer.recall.session import take_note

        prompt = str(self._request.get("prompt") or "")
        if prompt.lstrip().startswith("<task-notification>"):
            return {}
        briefing = self._open_briefing()
        starts_here = not briefing.memory.started and spec.START not in self._agent.moments.values()
        reply = self._context(briefing.at_prompt(prompt))
        return reply | _to_user(self._notice() if starts_here else "", take_note(self._home, self._session))

    def _tool_call(self, call: "ToolCall", moment: str) -> "dict[str, Any]":
        before = moment == spec.BEFORE_TOOL
        # The one moment of each call at which this agent takes context, whether or not the call fails.
        can_speak = moment != spec.FAILURE and before == self._agent.takes_context_before_tool
        warned, warning, is_refused = self._judge(call, before=before, can_warn=can_speak)
        if is_refused:
            return self._agent.refusal(self._event, warning)
        fixes, fix = self._fixes(call.command) if call.command and not before else ([], "")
        in_scope = call.scopes_met(self._snapshot, self._project) if can_speak else []
        if not (warned or fixes or in_scope):
            return {}
        briefing = self._open_briefing()
        briefing.mark_given(warned, warning)
        briefing.mark_given(fixes, fix)
        return self._context(warning, fix, briefing.in_scope(in_scope))

    def _judge(self, call: "ToolCall", *, before: bool, can_warn: bool) -> tuple[list[int], str, bool]:
        """The lessons whose guards speak, their text, and whether the call is refused."""
        may_meet = (call.command or call.edits) and (before or can_warn)
        if not may_meet or not (guarded := self._snapshot.rows("guards", self._project)):
            return [], "", False
        from observer.recall import guards

        verdict = guards.judge(call, guarded, self._memory_path(), before=before, can_warn=can_warn)
        self._log("blocked", verdict.refused)
        self._log("warned", verdict.warned)
        self._log("insisted", verdict.insisted)
        numbers = verdict.refused or verdict.warned
        return numbers, self._text(verdict.lead, numbers, verdict.closing), bool(verdict.refused)

    def _fixes(self, command: str) -> tuple[list[int], str]:
        """The lessons that fix this command's failure, and their text."""
        output = self._agent.failure_output(self._request)
        if not (output and self._snapshot.rows("fixes", self._project)):
            return [], ""
        from observer.recall import selection

        has_failed = self._agent.reports_failures
        numbers = selection.for_failure(
            self._snapshot, self._project, command, output, known_to_fail=has_failed
        )
        self._log("shown", numbers)
        return numbers, self._text(selection.LEAD, numbers)

    def _open_briefing(self, in_place_of_saved: "SessionState | None" = None) -> "LessonSelector":
        from observer.recall.selection import LessonSelector
        from observer.recall.session import SessionState

        memory = SessionState(self._memory_path())
        if in_place_of_saved:
            memory.become(in_place_of_saved)
        elif mark := self._agent.compaction_mark:
            memory.forget_if_compacted(str(self._request.get("transcript_path") or ""), mark)
        self._briefing = LessonSelector(
            self._snapshot, self._agent, self._project, self._place.checkout, memory
        )
        return self._briefing

    def _memory_path(self) -> str:
        from observer.recall.session import memory_path

        return memory_path(self._home, self._session, str(self._request.get("agent_id") or ""))

    def _text(self, lead: str, numbers: list[int], closing: str = "") -> str:
        if not numbers:
            return ""
        from observer.recall.selection import render_each

        lessons = [self._snapshot.lesson(number) for number in numbers]
        return render_each(lead, lessons, closing, self._agent.context_bytes)

    def _context(self, *texts: str) -> "dict[str, Any]":
        text = "\n\n".join(filter(None, texts))
        return (
            {"hookSpecificOutput": {"hookEventName": self._event, "additionalContext": text}} if text else {}
        )

    def _log(self, what: str, numbers: list[int]) -> None:
        if numbers:
            self._logged.setdefault(what, []).extend(numbers)

    def _notice(self) -> str:
        if self._snapshot.failure:
            return f"observer: the curator is failing ({self._snapshot.failure}). Run `observer status`."
        waiting = sum(self._snapshot.in_review.get(scope, 0) for scope in {self._project, GLOBAL})
        lessons = "1 lesson waits" if waiting == 1 else f"{waiting} lessons wait"
        return f"observer: {lessons} for you. Run `observer review`." if waiting else ""


def _to_user(*lines: str) -> dict[str, str]:
    """No client passes this on to the model."""
    return {"systemMessage": "\n".join(filter(None, lines))} if any(lines) else {}
