"""Plays Claude Code histories through the installed hook, and counts the repeats that it had covered.

A repeat is a later teaching of a lesson. It is covered if the agent had been given the lesson since its last
compaction, before the message that repeats it. With another release's Python, this measures that release.
"""

import argparse
import json
import os
import random
import re
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from datetime import datetime
from pathlib import Path
from typing import Any, NamedTuple

from observer.config.settings import Home
from observer.core.model import Evidence, Kind, Lesson, Status
from observer.core.project import locate
from observer.lessons.changes import transaction
from observer.store.store import Store

Row = dict[str, Any]
# At the same instant: a repeat is judged before its prompt reaches the hook, and accepted after.
START, REPEAT, HOOK, LEARN = range(4)
NOT_TYPED = ("<local-command", "<bash-", "[Request interrupted", "<system-reminder>")


class Step(NamedTuple):
    at: float
    what: int
    session: str
    content: Row


def rows(path: Path) -> list[Row]:
    return [json.loads(line) for line in path.read_text("utf-8-sig").split("\n") if line.strip()]


def seconds(timestamp: str) -> float:
    return datetime.fromisoformat(timestamp).timestamp()


def hook_requests(record: Row) -> Iterator[Row]:
    """What Claude Code sends its hooks for one line of a transcript."""
    content = record.get("message", {}).get("content") or []
    blocks = [{"type": "text", "text": content}] if isinstance(content, str) else content
    if record.get("subtype") == "compact_boundary":
        yield {"hook_event_name": "SessionStart", "source": "compact"}
    elif record["type"] == "user" and not (record.get("isMeta") or record.get("isCompactSummary")):
        prompt = "\n".join(block["text"] for block in blocks if block["type"] == "text")
        if prompt and not prompt.startswith(NOT_TYPED):
            yield {"hook_event_name": "UserPromptSubmit", "prompt": prompt}
    for block in blocks:
        if block["type"] == "tool_use":
            yield {"hook_event_name": "PreToolUse", "tool_name": block["name"], "tool_input": block["input"]}


def session_steps(folder: Path, project: Path) -> Iterator[Step]:
    """Every session's calls of the hook, as if each checkout had been at `project`."""
    sessions = {
        path.stem: [
            one for one in rows(path) if {"cwd", "timestamp"} <= one.keys() and not one.get("isSidechain")
        ]
        for path in sorted(folder.glob("*.jsonl"))
    }
    launched_in = {records[0]["cwd"] for records in sessions.values() if records}
    for session, records in sessions.items():
        if not records:
            continue
        root = min((one for one in launched_in if f"{records[0]['cwd']}/".startswith(f"{one}/")), key=len)
        checkout = re.compile(re.escape(root) + r"(/\.(claude/)?worktrees/[^/\s\"]+)?")
        start = {"hook_event_name": "SessionStart", "source": "startup", "cwd": str(project)}
        yield Step(min(seconds(one["timestamp"]) for one in records) - 60, START, session, start)
        for record in records:
            for request in hook_requests(record):
                moved = json.loads(checkout.sub(str(project), json.dumps(request | {"cwd": record["cwd"]})))
                if not moved["cwd"].startswith(str(project)):
                    moved["cwd"] = str(project)
                yield Step(seconds(record["timestamp"]), HOOK, session, moved)


def teaching_steps(lessons: list[Row]) -> Iterator[Step]:
    for lesson in lessons:
        for index, taught in enumerate(sorted(lesson["taught"], key=lambda one: one["at"])):
            for what in (REPEAT, LEARN) if index else (LEARN,):
                yield Step(
                    seconds(taught["at"]), what, taught["session"], lesson | {"quote": taught["quote"]}
                )


class Installation:
    """A new user's home with one project, after `observer setup`."""

    def __init__(self, home: Path) -> None:
        self.project = home / "project"
        (home / ".claude").mkdir()
        (self.project / ".git").mkdir(parents=True)
        os.environ.clear()
        os.environ.update(HOME=str(home), PATH="/usr/bin:/bin")
        command = [
            sys.executable,
            "-m",
            "observer",
            "setup",
            "--yes",
            "--no-service",
            "--agent",
            "claude-code",
        ]
        subprocess.run(command, cwd=self.project, check=True, capture_output=True)
        self._hooks = json.loads((home / ".claude/settings.json").read_text())["hooks"]
        self.store = Store(Home())
        self._project_id = self.store.projects.ensure(locate(str(self.project))).id
        self._ids: dict[str, str] = {}

    def accept(self, row: Row, origin: str = "curated") -> str:
        if row["text"] not in self._ids:
            fields = {name: row[name] for name in ("trigger", "why", "keywords") if name in row}
            if "when_paths" in Lesson.__struct_fields__:
                fields |= {f"when_{name}": values for name, values in row.get("when", {}).items()}
            with transaction(self.store) as ledger:
                lesson = ledger.new(
                    self._project_id, Kind(row.get("kind", "rule")), row["text"], origin, **fields
                )
                lesson.status, lesson.activated_at = Status.ACTIVATED, ledger.now
                ledger.record(lesson, "accept")
            self._ids[row["text"]] = lesson.id
        return self._ids[row["text"]]

    def add_evidence(self, step: Step) -> None:
        with transaction(self.store):
            evidence = Evidence(step.content["quote"], "user", step.session, step.at)
            self.store.lessons.add_evidence(self.accept(step.content), [evidence])

    def told(self, request: Row) -> str:
        texts = []
        for group in self._hooks.get(request["hook_event_name"], []):
            if re.fullmatch(group.get("matcher", ".*"), request.get("tool_name", "")):
                for hook in group["hooks"]:
                    done = subprocess.run(
                        hook["command"], shell=True, input=json.dumps(request).encode(), capture_output=True
                    )
                    reply = json.loads(done.stdout or "{}")
                    texts.append(reply.get("hookSpecificOutput", {}).get("additionalContext", ""))
        return "".join(texts)


class Result(NamedTuple):
    covered: dict[str, list[bool]]  # by lesson, for each repeat
    session_bytes: list[int]


def replay(folder: Path, lessons: list[Row], active: list[Row], *, counts_teachings: bool) -> Result:
    """`active` are added beforehand, and the other lessons are accepted when they are first taught."""
    covered: dict[str, list[bool]] = {}
    context: dict[str, str] = {}
    spent: dict[str, int] = {}
    with tempfile.TemporaryDirectory() as home:
        installed = Installation(Path(home).resolve())
        with transaction(installed.store):
            for row in active:
                installed.accept(row, "user")
        steps = [*session_steps(folder, installed.project), *teaching_steps(lessons)]
        for step in sorted(steps, key=lambda one: (one.at, one.what)):
            if step.what == REPEAT:
                text = step.content["text"]
                covered.setdefault(text, []).append(text in context.get(step.session, ""))
            elif step.what == LEARN:
                installed.add_evidence(step) if counts_teachings else installed.accept(step.content)
            else:
                told = installed.told(step.content | {"session_id": step.session})
                is_start = step.content["hook_event_name"] == "SessionStart"
                context[step.session] = told if is_start else context[step.session] + told
                spent[step.session] = spent.get(step.session, 0) + len(told.encode())
        installed.store.database.close()
    return Result(covered, list(spent.values()))


def report(label: str, results: list[Result]) -> None:
    lessons = [repeats for result in results for repeats in result.covered.values()]
    covered, repeats = sum(map(sum, lessons)), sum(map(len, lessons))
    median = statistics.median(size for result in results for size in result.session_bytes)
    print(
        f"{label:<34} {covered:>3} of {repeats:<3} repeats {covered / max(repeats, 1):>6.1%}   "
        f"by lesson {statistics.fmean(map(statistics.fmean, lessons or [[0]])):>6.1%}   "
        f"median {median:>6,.0f} bytes a session",
        flush=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("history", type=Path, help="holds lessons.jsonl, and a folder for each developer")
    parser.add_argument("--pool", type=Path, help="lesson-pairs.jsonl; adds the case with all lessons active")
    parser.add_argument("--seed", type=int, default=0, help="of the order in which those are accepted")
    parser.add_argument("--unranked", action="store_true", help="a repeat does not raise its lesson's rank")
    arguments = parser.parse_args()
    lessons = rows(arguments.history / "lessons.jsonl")
    cases: dict[str, list[Row]] = {"as lessons came": []}
    if arguments.pool:
        pool = [{"text": text} for text in dict.fromkeys(row["a"] for row in rows(arguments.pool))]
        everything = random.Random(arguments.seed).sample(lessons + pool, len(lessons + pool))
        cases[f"{len(everything)} lessons active"] = everything
    for case, active in cases.items():
        results = []
        for developer in dict.fromkeys(row["developer"] for row in lessons):
            own = [row for row in lessons if row["developer"] == developer]
            folder = arguments.history / developer
            results.append(replay(folder, own, active, counts_teachings=not arguments.unranked))
            report(f"{case}, {developer}", results[-1:])
        report(case, results)


if __name__ == "__main__":
    main()
