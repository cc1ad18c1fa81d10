"""One call of the hook: what to tell the agent and the user, and the record of it."""

from __future__ import annotations

import os
import time

from observer.core import agents, matching, plain_json, shell
from observer.core.project import locate
from observer.recall import selection
from observer.recall.snapshot import GLOBAL, ActiveLesson, Snapshot

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

STARTED = "started"


class HookCall:
    def __init__(self, home: str, agent: str, request: dict[str, Any]) -> None:
        self._home, self._agent, self._request = home, agents.AGENTS[agent], request
        self._event = request["hook_event_name"]
        self._snapshot = Snapshot(home)
        self._place = locate(request["cwd"])
        self._project = self._snapshot.project_at(self._place)
        self._session = str(request.get("session_id") or "")
        name = "".join(char for char in self._session if char.isalnum() or char == "-")[:100]
        self._memory = os.path.join(home, "recall", "sessions", name or "unnamed")
        self._seen: set[str] = set()
        self._seen_changed = False
        self._sightings: dict[str, list[ActiveLesson]] = {}
        self._block: str | None = None

    def reply(self) -> dict[str, Any]:
        if not self._snapshot.inject or self._snapshot.enabled(self._project) is False:
            return {}
        moment = self._agent.moments[self._event]
        if moment == agents.BEFORE_TOOL:
            return self._before_tool()
        if moment in (agents.FAILURE, agents.AFTER_TOOL):
            return self._after_tool()
        lessons = self._snapshot.lessons(self._project)
        if moment == agents.SUBAGENT:
            return self._context(selection.at_start(lessons, self._snapshot.session_limit, self._wanted))
        return self._turn(moment, lessons)

    def record(self) -> None:
        for what, lessons in self._sightings.items():
            line = {
                "ts": time.time(),
                "event": what,
                "session": self._session,
                "lessons": [c.id for c in lessons],
            }
            _write(os.path.join(self._home, "observations.jsonl"), plain_json.dumps(line) + "\n", os.O_APPEND)
        if self._seen_changed:
            os.makedirs(os.path.dirname(self._memory), exist_ok=True)
            _write(self._memory, "\n".join(self._seen), os.O_TRUNC)

    def _turn(self, moment: str, lessons: list[ActiveLesson]) -> dict[str, Any]:
        prompt = str(self._request.get("prompt") or "")
        if prompt.lstrip().startswith("<task-notification>"):
            return {}
        # After a compaction or /clear the agent has forgotten what it was shown. After a resume it has not.
        remembered = set(_read(self._memory).split())
        self._seen = set() if moment == agents.START else set(remembered)
        starts_here = agents.START not in self._agent.moments.values() and STARTED not in remembered
        starting = moment == agents.START or starts_here
        chosen = selection.at_start(lessons, self._snapshot.session_limit, self._wanted) if starting else []
        if prompt:
            chosen += selection.for_prompt(
                lessons, prompt, lambda lesson: lesson not in chosen and self._wanted(lesson)
            )
        reply = self._context(chosen)
        self._seen.update(lesson.id for lesson in self._sightings.get("shown", []))
        self._seen.update(remembered if self._request.get("source") == "resume" else [])
        self._seen.update([STARTED] if starts_here else [])
        self._seen_changed = self._seen != remembered
        if starting and self._request.get("source") != "compact" and (notice := self._notice()):
            reply["systemMessage"] = notice
        return reply

    def _before_tool(self) -> dict[str, Any]:
        met = self._met_guards()
        if blocking := [lesson for lesson in met if lesson.guard and lesson.guard[2]]:
            reason, self._sightings["blocked"] = selection.render(
                blocking, "Blocked by a rule that the user has set:"
            )
            return self._agent.refusal(self._event, reason)
        return self._warn(met) if self._agent.takes_context_before_tool else {}

    def _after_tool(self) -> dict[str, Any]:
        if not self._agent.takes_context_before_tool and (met := self._met_guards()):
            return self._warn(met)
        if not (output := self._agent.failure_output(self._request)):
            return {}
        programs = [words[0] for words in shell.commands(self._command())]
        lessons = self._snapshot.lessons(self._project)
        if not self._agent.reports_failures:
            # `cat` of a log that holds the error is no failure.
            lessons = [lesson for lesson in lessons if lesson.program in programs]
        return self._context(
            selection.for_failure(lessons, programs, output),
            "A fix for this failure is known (from observer):",
        )

    def _command(self) -> str:
        is_shell = self._request.get("tool_name") in agents.SHELL_TOOLS
        return str(self._request["tool_input"].get("command", "")) if is_shell else ""

    def _met_guards(self) -> list[ActiveLesson]:
        lessons = self._snapshot.lessons(self._project, guarded_only=True)
        if not lessons:
            return []
        commands = shell.commands(self._command())
        paths: list[str] = []
        if self._request.get("tool_name") in agents.EDIT_TOOLS:
            given = self._request["tool_input"]
            named = given.get("file_path") or given.get("notebook_path")
            paths = [named] if named else matching.patched_paths(str(given.get("command", "")))
            paths = [os.path.realpath(os.path.join(self._request["cwd"], path)) for path in paths]
        met = []
        for lesson in lessons:
            words, glob, _ = lesson.guard or ([], "", False)
            edits = glob and any(matching.path_matches(glob, path, self._place.checkout) for path in paths)
            if edits or (words and matching.command_matches(words, commands)):
                met.append(lesson)
        return met

    def _warn(self, lessons: list[ActiveLesson]) -> dict[str, Any]:
        return self._context(lessons, "That call went against a rule that the user has set:", "warned")

    def _context(
        self, lessons: list[ActiveLesson], heading: str = selection.HEADING, what: str = "shown"
    ) -> dict[str, Any]:
        text, shown = selection.render(lessons, heading)
        if not shown:
            return {}
        self._sightings[what] = shown
        return {"hookSpecificOutput": {"hookEventName": self._event, "additionalContext": text}}

    def _wanted(self, lesson: ActiveLesson) -> bool:
        if (
            lesson.id in self._seen
            or f"\n{selection.bullet(lesson.in_block or lesson.body)}\n" in self._exported()
        ):
            return False
        return selection.is_fresh(lesson.files, self._place.checkout)

    def _exported(self) -> str:
        """Our marked block in the instruction file that this agent reads anyway."""
        if self._block is None:
            paths = (os.path.join(self._place.checkout, name) for name in self._agent.instruction_files)
            text = next((_read(path) for path in paths if os.path.isfile(path)), "")
            self._block = text.partition(agents.BLOCK_START)[2].partition(agents.BLOCK_END)[0]
        return self._block

    def _notice(self) -> str:
        if self._snapshot.failure:
            return f"observer: the curator is failing ({self._snapshot.failure}). Run `observer status`."
        waiting = sum(self._snapshot.in_review.get(scope, 0) for scope in {self._project, GLOBAL})
        lessons = "1 lesson waits" if waiting == 1 else f"{waiting} lessons wait"
        return f"observer: {lessons} for you. Run `observer review`." if waiting else ""


def _read(path: str) -> str:
    try:
        with open(path, encoding="utf-8", errors="replace") as file:
            return file.read()
    except OSError:
        return ""


def _write(path: str, text: str, how: int) -> None:
    descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | how, 0o600)
    os.write(descriptor, text.encode(errors="replace"))
    os.close(descriptor)
