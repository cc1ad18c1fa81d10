"""One call of the hook: what to tell the agent and the user, and the record of it."""

import os
import time

from observer.agents import spec
from observer.core import plain_json
from observer.core.project import locate
from observer.recall.snapshot import GLOBAL, open_or_rebuild

TYPE_CHECKING = False
if TYPE_CHECKING:
    from observer.recall.guards import ToolCall
    from observer.recall.selection import LessonSelector

    Reply = spec.Json

_BLOCKED = "Blocked by a rule that the user has set:"
_MAY_INSIST = "Follow it. Only if it does not apply here, make the same call again and it will go through."
_STOPPED = "observer: lesson {0} stopped that call. `! observer guard {0} --off` turns its guard off."
_WARNED = "That call went against a rule that the user has set:"
_KNOWN_FIX = "A fix for this failure is known (from observer):"


class HookCall:
    """Most calls need no reply, so each step imports its modules only when it runs."""

    def __init__(self, home: str, agent: str, request: "spec.Json") -> None:
        self._home, self._agent, self._request = home, spec.AGENTS[agent], request
        self._event = request["hook_event_name"]
        self._moment = self._agent.moments[self._event]
        self._place = locate(request["cwd"])
        self._session = str(request.get("session_id") or "")
        self._is_on = False  # whether there is a snapshot, and recall is not switched off
        self._selector: LessonSelector | None = None
        self._for_user: list[str] = []  # no client passes these on to the model
        self._logged: dict[str, list[int]] = {}  # the lessons, by what happened to them

    def reply(self) -> "Reply":
        handlers = {
            spec.START: self._at_start,
            spec.SUBAGENT: self._at_start,
            spec.PROMPT: self._at_prompt,
            spec.TURN_END: self._at_turn_end,
            spec.COMPACTION: self._at_compaction,
            **dict.fromkeys((spec.BEFORE_TOOL, spec.AFTER_TOOL, spec.FAILURE), self._at_tool_call),
        }
        reply = handlers[self._moment]()
        if any(self._for_user):
            reply["systemMessage"] = "\n".join(filter(None, self._for_user))
        return reply

    def record(self) -> None:
        """Save the session's state, and log what was shown and what fired. Call it after replying."""
        if self._selector:
            self._selector.state.save()
            self._log("shown", [*self._selector.given, *self._selector.left_to_files])
        if self._logged:
            ids, lines = self._snapshot.part("ids"), ""
            for event, numbers in self._logged.items():
                record = {"ts": time.time(), "event": event, "session": self._session}
                lines += plain_json.dumps(record | {"lessons": [ids[number] for number in numbers]}) + "\n"
            plain_json.append_lines(f"{self._home}/observations.jsonl", lines)

    def _at_start(self) -> "Reply":
        if not self._open_snapshot():
            return {}
        selector, source = self._open_selector(), self._request.get("source")
        if self._moment == spec.SUBAGENT and (parent := self._agent.forked_from(self._request)):
            selector.state.reset(inherit_from=self._state_path("" if parent == self._session else parent))
        elif source != "resume":  # after a compaction or /clear the agent has lost what it was given
            selector.state.reset()
        if self._moment == spec.START and source != "compact":
            self._for_user.append(self._notice())
        return self._context(selector.withdraw_outdated(), selector.at_start())

    def _at_prompt(self) -> "Reply":
        from observer.recall import session

        prompt = str(self._request.get("prompt") or "")
        gives_lessons = self._open_snapshot()
        if not self._is_on or prompt.lstrip().startswith("<task-notification>"):
            return {}
        self._for_user.append(session.take_note(self._home, self._session))
        if session.asks_to_remember(self._snapshot, prompt):
            is_enabled = self._snapshot.is_enabled(self._place)
            self._for_user.append(session.expect_note(self._home, self._session, is_enabled=is_enabled))
        if not gives_lessons:
            return {}
        selector = self._open_selector()
        if not selector.state.started and spec.START not in self._agent.moments.values():
            self._for_user.append(self._notice())
        withdrawals = selector.withdraw_outdated()
        reply = self._context(withdrawals, selector.at_prompt(prompt))
        return reply | {"startIsOutdated": True} if withdrawals and self._agent.repeats_start else reply

    def _at_turn_end(self) -> "Reply":
        """Return no context here: it would make the agent continue."""
        from observer.recall.session import take_note

        self._open_snapshot()
        if self._is_on:
            self._for_user.append(take_note(self._home, self._session))
        return {}

    def _at_compaction(self) -> "Reply":
        if os.path.exists(path := self._state_path()):
            os.unlink(path)
        return {}

    def _at_tool_call(self) -> "Reply":
        from observer.recall.guards import ToolCall

        call = ToolCall(self._agent, self._request, self._place, self._state_path)
        before = self._moment == spec.BEFORE_TOOL
        if before and call.may_concern_us(self._home) and (stopped := self._ask_user(call)):
            return stopped
        if not self._open_snapshot():
            return {}
        # Each agent accepts context at one event of a tool call, whether or not the call fails.
        takes_context = before == self._agent.takes_context_before_tool
        refusal, warned = self._judge(call, before=before, can_warn=takes_context)
        if refusal:
            return refusal
        fixes = self._fixes(call.command) if call.command and not before else []
        in_scope = call.matching_scopes(self._snapshot, self._project) if takes_context else []
        # After a compaction or in a subagent, such an agent has had no start event.
        lacks_start = takes_context and spec.COMPACTION in self._agent.moments.values()
        is_new = lacks_start and not os.path.exists(self._state_path())
        if not (warned or fixes or in_scope or is_new):
            return {}
        self._log("shown", fixes)
        warning, fix = self._render(_WARNED, warned), self._render(_KNOWN_FIX, fixes)
        selector = self._open_selector()
        selector.mark_given(warned, warning)
        selector.mark_given(fixes, fix)
        scoped = selector.in_scope(in_scope)
        return self._context(warning, fix, scoped, selector.at_start() if is_new else "")

    def _open_snapshot(self) -> bool:
        """Open the snapshot, and return whether lessons are given in this project."""
        snapshot, message = open_or_rebuild(self._home, self._moment)
        self._for_user.append(message)
        if not snapshot:
            return False
        self._snapshot, self._project = snapshot, snapshot.project_at(self._place)
        self._is_on = snapshot.inject
        return snapshot.inject and not snapshot.is_disabled(self._project)

    def _ask_user(self, call: "ToolCall") -> "Reply":
        """Stop a call that needs the user's approval, in every project and also with recall switched off."""
        from observer.recall import user_decisions

        if not (reason := user_decisions.reason(call, self._home, asks=self._agent.can_ask)):
            return {}
        if self._agent.can_ask and self._open_snapshot():
            # The user's approval must not let the rest of the command line bypass a guard.
            refusal, _ = self._judge(call, before=True, can_warn=False)
            if refusal:
                return refusal
        return self._agent.refusal(self._event, reason, "ask" if self._agent.can_ask else "deny")

    def _judge(self, call: "ToolCall", *, before: bool, can_warn: bool) -> "tuple[Reply, list[int]]":
        """Return the reply that refuses the call, or else the lessons whose guards warn about it."""
        from observer.recall.guards import BLOCK, INSISTED, ONCE, WARN, judge

        if not ((call.command or call.edits) and (before or can_warn)):
            return {}, []
        fired = judge(call, self._snapshot, self._project, before=before, can_warn=can_warn)
        if refused := sorted(fired[BLOCK] + fired[ONCE]):
            self._log("blocked", refused)
            self._for_user += [_STOPPED.format(self._snapshot.part("ids")[number]) for number in refused]
            reason = self._render(_BLOCKED, refused, "" if fired[BLOCK] else _MAY_INSIST)
            return self._agent.refusal(self._event, reason), []
        self._log("warned", fired[WARN])
        self._log("insisted", fired[INSISTED])
        return {}, fired[WARN]

    def _fixes(self, command: str) -> list[int]:
        """Return the lessons that fix this command's failure."""
        output = self._agent.failure_output(self._request)
        if not (output and self._snapshot.rows("fixes", self._project)):
            return []
        from observer.recall.selection import fixes_for

        return fixes_for(self._snapshot, self._project, command, output, failed=self._agent.reports_failures)

    def _open_selector(self) -> "LessonSelector":
        from observer.recall.selection import LessonSelector
        from observer.recall.session import SessionState

        state = SessionState(self._state_path())
        if mark := self._agent.forgetting_mark:
            state.reset_if_forgotten(str(self._request.get("transcript_path") or ""), mark)
        checkout = self._place.checkout
        self._selector = LessonSelector(self._snapshot, self._agent, self._project, checkout, state)
        return self._selector

    def _state_path(self, subagent: str | None = None) -> str:
        from observer.recall.session import state_path

        own = str(self._request.get("agent_id") or "")
        return state_path(self._home, self._session, own if subagent is None else subagent)

    def _render(self, lead: str, numbers: list[int], closing: str = "") -> str:
        """Put each lesson of a guard or a fix on the same line as `lead`: a client may show only one line.

        They cannot be delivered later, so a text that is too long loses its reasons and is then truncated.
        """
        lessons = [self._snapshot.lesson(number) for number in numbers]
        room = self._agent.context_bytes - len(f" [cut]\n{closing}")
        for bodies in ([lesson.body for lesson in lessons], [lesson.brief for lesson in lessons]):
            lines = (f"{lead} {body}".replace("\n", "\n  ") for body in dict.fromkeys(bodies))
            text = "\n".join(lines).encode(errors="replace")
            if len(text) <= room:
                break
        else:
            text = text[:room] + b" [cut]"
        return f"{text.decode(errors='ignore')}\n{closing}".rstrip()

    def _context(self, *texts: str) -> "Reply":
        output = {"hookEventName": self._event, "additionalContext": "\n\n".join(filter(None, texts))}
        return {"hookSpecificOutput": output} if any(texts) else {}

    def _log(self, event: str, numbers: list[int]) -> None:
        if numbers:
            self._logged.setdefault(event, []).extend(numbers)

    def _notice(self) -> str:
        if self._snapshot.failure:
            return f"observer: the curator is failing ({self._snapshot.failure}). Run `observer status`."
        waiting = sum(self._snapshot.in_review.get(scope, 0) for scope in {self._project, GLOBAL})
        lessons = "1 lesson waits" if waiting == 1 else f"{waiting} lessons wait"
        return f"observer: {lessons} for you. Run `observer review`." if waiting else ""
