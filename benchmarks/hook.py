"""The hook's CPU time at each event, with 1,000 lessons and 200 guards in one project."""

import json
import shutil
import statistics
import subprocess
import tempfile
from pathlib import Path

from timing import BARE, environment, measure, report

from observer.config.settings import Home
from observer.core.model import Fix, Guard, Kind, Status
from observer.core.project import locate
from observer.install import hooks
from observer.lessons.changes import transaction
from observer.store.store import Store

ROUNDS = 41
_TOPICS = [f"{noun}{number}" for number in range(50) for noun in ("cache", "queue", "schema", "widget")]


def _fields(number: int) -> dict[str, object]:
    """Of the guards 50 are on text. 300 lessons have a scope, and 50 are fixes."""
    if number < 150:
        once = number % 2 == 0
        commands, paths = (f"tool{number} install --force",), (f"gen{number}/**",)
        return {"guard": Guard(commands=commands, paths=paths, block=not once, once=once)}
    if number < 200:
        return {"guard": Guard(adds=(rf"legacy{number}\(",), in_paths=(f"app{number}/**",), block=True)}
    if number < 450:
        return {"when_paths": [f"src/part{number}/**"], "why": "It broke the last release."}
    if number < 500:
        return {"when_commands": [f"tool{number} deploy"]}
    return {"fix": Fix(f"tool{number}", f"lockfile {'x' * (number - 499)} is stale")} if number < 550 else {}


def _fill(work: Path) -> Home:
    (work / ".git").mkdir()
    lines = (
        f"- Module {number} keeps its **tests** beside its source, in `tests/`.\n" for number in range(200)
    )
    (work / "CLAUDE.md").write_text("".join(lines))
    with Store(home := Home(work / ".observer")) as store, transaction(store) as ledger:
        project = store.projects.ensure(locate(str(work)))
        for number in range(1000):
            text = (
                f"When the {_TOPICS[number % 200]} changes, "
                f"rebuild {_TOPICS[number * 7 % 199]} with tool{number} and check the log."
            )
            fields = _fields(number)
            kind = Kind.FIX if "fix" in fields else Kind.RULE
            ledger.record(ledger.new(project.id, kind, text, status=Status.ACTIVATED, **fields), "accept")
    home.launcher.parent.mkdir()
    home.launcher.write_text(hooks.script(home))
    home.launcher.chmod(0o700)
    return home


def _call(tool: str, **given: str) -> dict[str, object]:
    return {"hook_event_name": "PreToolUse", "tool_name": tool, "tool_input": given}


def hook(source: Path | None, work: Path, megabytes: float) -> None:
    home = _fill(work)
    command = ["/bin/sh", "-c", hooks.command(home, "claude-code")]
    start = {"hook_event_name": "SessionStart"}
    prompt = {
        "hook_event_name": "UserPromptSubmit",
        "prompt": "rebuild cache7 with tool7, then check the log",
    }
    failure = {"hook_event_name": "PostToolUseFailure", "error": "Exit code 1\nError: lockfile xxx is stale"}

    def request(fields: dict[str, object]) -> bytes:
        return json.dumps({"cwd": str(work), "session_id": "s", **fields}).encode()

    def reply(fields: dict[str, object]) -> str:
        return subprocess.run(
            command, input=request(fields), env=environment(work), capture_output=True
        ).stdout.decode()

    def restore_memory() -> None:
        """A lesson is given once, and so is a refusal."""
        shutil.rmtree(home.recall_sessions)
        shutil.copytree(started, home.recall_sessions)

    reply(start)
    started = shutil.copytree(home.recall_sessions, work / "started")
    for what, fields, expected, target in (
        ("start", start, "rebuild", 1.8),
        ("first prompt", prompt, "tool7 ", 1.8),
        ("failure with a fix", _call("Bash", command="tool502 build") | failure, "tool502", 1.8),
        ("command that meets nothing", _call("Bash", command="cd web && make test | tail"), "", 1.8),
        (
            "blocked command",
            _call("Bash", command="cd web && CI=1 tool7 install --force | tail"),
            "deny",
            1.8,
        ),
        ("command refused once", _call("Bash", command="tool8 install --force"), "same call again", 1.8),
        ("command in a scope", _call("Bash", command="tool460 deploy"), "tool460", 1.8),
        ("edit that meets nothing", _call("Edit", file_path="lib/a.py", new_string="x = 1"), "", 1.8),
        ("blocked edit", _call("Edit", file_path="gen7/a.py", new_string="x = 1"), "deny", 1.8),
        (
            "edit under a text rule",
            _call("Edit", file_path="app160/a.py", new_string="legacy160()"),
            "deny",
            1.8,
        ),
        ("read in a scope", _call("Read", file_path="src/part300/a.py"), "tool300", 1.8),
        ("read that meets no scope", _call("Read", file_path="src/other/a.py"), "", 1.5),
    ):
        # A hook that fails is silent and fast, so its reply is checked first.
        restore_memory()
        answer = reply(fields)
        assert expected in answer if expected else not answer, f"a wrong reply to the {what}: {answer[:200]}"
        ours, bare = [], []
        for _ in range(ROUNDS):
            restore_memory()
            ours.append(measure(command, work, request(fields))[1])
            bare.append(measure(BARE, work)[1])
        report(
            f"hook's CPU, to a bare interpreter: {what}",
            statistics.median(ours) / statistics.median(bare),
            target,
        )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        hook(None, Path(folder).resolve(), 0)
