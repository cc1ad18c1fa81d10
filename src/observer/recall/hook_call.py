"""One call of the hook: what to tell the agent and the user, and the record of it."""

import os
import time

from observer.core import agents, plain_json
from observer.core.project import locate
from observer.recall.snapshot import GLOBAL, Snapshot

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from observer.recall.briefing import Briefing
    from observer.recall.session import Memory


class _Guarded:
    __slots__ = ("guard", "id", "number")

    def __init__(self, lesson_id: str, guard: object, number: int) -> None:
        self.id, self.guard, self.number = lesson_id, guard, number


class HookCall:
    """Most calls have nothing to say, so each step imports what it needs only when it is reached."""

    def __init__(self, home: str, agent: str, request: "dict[str, Any]") -> None:
        self._home, self._agent, self._request = home, agents.AGENTS[agent], request
        self._event = request["hook_event_name"]
        self._snapshot = Snapshot(home)
        self._place = locate(request["cwd"])
        self._project = self._snapshot.project_at(self._place)
        self._session = str(request.get("session_id") or "")
        self._memory: Memory | None = None
        self._briefing: Briefing | None = None
        self._sightings: dict[str, list[int]] = {}

    def reply(self) -> "dict[str, Any]":
        if not self._snapshot.inject or self._snapshot.enabled(self._project) is False:
            return {}
        moment = self._agent.moments[self._event]
        if moment in (agents.START, agents.SUBAGENT):
            return self._start(moment)
        return self._prompt() if moment == agents.PROMPT else self._tool_call(moment)

    def record(self) -> None:
        if self._memory and self._briefing:
            self._memory.save()
            self._sight("shown", [*self._briefing.given, *self._briefing.in_files])
        if self._sightings:
            ids, now = self._snapshot.part("ids").split(), time.time()
            records = (
                {"ts": now, "event": what, "session": self._session, "lessons": [ids[n] for n in numbers]}
                for what, numbers in self._sightings.items()
            )
            log = os.path.join(self._home, "observations.jsonl")
            lines = "".join(plain_json.dumps(record) + "\n" for record in records)
            descriptor = os.open(log, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
            os.write(descriptor, lines.encode(errors="replace"))
            os.close(descriptor)

    def _start(self, moment: str) -> "dict[str, Any]":
        from observer.recall.session import Memory, memory_path

        # After a compaction or /clear the agent has forgotten what it was given. After a resume it has not.
        source = self._request.get("source")
        earlier = None if source == "resume" else Memory()
        if moment == agents.SUBAGENT and (parent := self._agent.forked_from(self._request)):
            earlier = Memory(
                memory_path(self._home, self._session, "" if parent == self._session else parent)
            )
            earlier.save()
        reply = self._context(self._open_briefing(earlier).at_start())
        return reply | _to_user(self._notice() if moment == agents.START and source != "compact" else "")

    def _prompt(self) -> "dict[str, Any]":
        from observer.recall.session import take_note

        prompt = str(self._request.get("prompt") or "")
        if prompt.lstrip().startswith("<task-notification>"):
            return {}
        briefing = self._open_briefing()
        starts_here = not briefing.has_started and agents.START not in self._agent.moments.values()
        reply = self._context(briefing.at_prompt(prompt))
        return reply | _to_user(self._notice() if starts_here else "", take_note(self._home, self._session))

    def _tool_call(self, moment: str) -> "dict[str, Any]":
        tool, before = self._request.get("tool_name"), moment == agents.BEFORE_TOOL
        # The one moment of each call at which this agent takes context, whether or not the call fails.
        can_speak = moment != agents.FAILURE and before == self._agent.takes_context_before_tool
        told: list[tuple[list[int], str]] = []
        if tool not in agents.READ_TOOLS and (before or can_speak):
            refusal = self._judge(told, before=before, can_warn=can_speak)
            if refusal:
                return self._agent.refusal(self._event, refusal)
        if not before and tool in agents.SHELL_TOOLS:
            self._find_fixes(told)
        in_scope = self._in_scope() if can_speak else []
        if not told and not in_scope:
            return {}
        briefing = self._open_briefing()
        for numbers, text in told:
            briefing.note(numbers, text)
        return self._context(*(text for _, text in told), briefing.in_scope(in_scope))

    def _judge(self, told: list[tuple[list[int], str]], *, before: bool, can_warn: bool) -> str:
        """The reason for refusing the call, if a guard does. A warning is added to `told`."""
        guarded = [_Guarded(*row) for row in self._snapshot.rows("guards", self._project)]
        if not guarded:
            return ""
        from observer.recall import guards

        checkout, memory = self._place.checkout, self._memory_path()
        verdict = guards.judge(self._request, checkout, guarded, memory, before=before, can_warn=can_warn)
        for what, met in (
            ("blocked", verdict.refused),
            ("warned", verdict.warned),
            ("insisted", verdict.insisted),
        ):
            self._sight(what, [lesson.number for lesson in met])
        if numbers := [lesson.number for lesson in verdict.refused or verdict.warned]:
            told.append((numbers, self._text(verdict.heading, numbers)))
        return told[-1][1] if verdict.refused else ""

    def _find_fixes(self, told: list[tuple[list[int], str]]) -> None:
        output = self._agent.failure_output(self._request)
        if output and self._snapshot.rows("fixes", self._project):
            from observer.core import shell
            from observer.recall import briefing_text, selection

            commands = shell.commands(str(self._request["tool_input"].get("command") or ""))
            programs, failed = [words[0] for words in commands], self._agent.reports_failures
            numbers = selection.for_failure(
                self._snapshot, self._project, programs, output, known_to_fail=failed
            )
            if numbers:
                self._sight("shown", numbers)
                told.append((numbers, self._text(briefing_text.FIX_HEADING, numbers)))

    def _in_scope(self) -> list[int]:
        if not self._snapshot.has_rows(self._project, "paths", "commands"):
            return []
        from observer.recall import scopes

        request, checkout = self._request, self._place.checkout
        is_shell = request.get("tool_name") in agents.SHELL_TOOLS
        return scopes.met(
            self._snapshot, self._project, checkout, request["cwd"], request["tool_input"], is_shell=is_shell
        )

    def _open_briefing(self, in_place_of_saved: "Memory | None" = None) -> "Briefing":
        from observer.recall.briefing import Briefing
        from observer.recall.session import Memory

        self._memory = memory = Memory(self._memory_path())
        if in_place_of_saved:
            memory.become(in_place_of_saved)
        elif mark := self._agent.compaction_mark:
            memory.forget_if_compacted(str(self._request.get("transcript_path") or ""), mark)
        checkout = self._place.checkout
        self._briefing = briefing = Briefing(self._snapshot, self._agent, self._project, checkout, memory)
        if (
            not memory.started
            and self._request.get("agent_type") not in self._agent.subagents_without_instructions
        ):
            briefing.read_files(self._agent.launch_folder(self._request["cwd"]))
        return briefing

    def _memory_path(self) -> str:
        from observer.recall.session import memory_path

        return memory_path(self._home, self._session, str(self._request.get("agent_id") or ""))

    def _text(self, heading: str, numbers: list[int]) -> str:
        from observer.recall.briefing_text import render_within

        return render_within(heading, list(map(self._snapshot.lesson, numbers)), self._agent.context_bytes)

    def _context(self, *texts: str) -> "dict[str, Any]":
        text = "\n\n".join(filter(None, texts))
        return (
            {"hookSpecificOutput": {"hookEventName": self._event, "additionalContext": text}} if text else {}
        )

    def _sight(self, what: str, numbers: list[int]) -> None:
        if numbers:
            self._sightings.setdefault(what, []).extend(numbers)

    def _notice(self) -> str:
        if self._snapshot.failure:
            return f"observer: the curator is failing ({self._snapshot.failure}). Run `observer status`."
        waiting = sum(self._snapshot.in_review.get(scope, 0) for scope in {self._project, GLOBAL})
        lessons = "1 lesson waits" if waiting == 1 else f"{waiting} lessons wait"
        return f"observer: {lessons} for you. Run `observer review`." if waiting else ""


def _to_user(*lines: str) -> dict[str, str]:
    """No client passes this on to the model."""
    return {"systemMessage": "\n".join(filter(None, lines))} if any(lines) else {}
