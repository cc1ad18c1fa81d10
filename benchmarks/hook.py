"""The hook's CPU time, with 1,000 lessons and 200 guards in one project.

It prints the slowest call of each of three classes, and with --each every call.
"""

import json
import shutil
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from timing import BARE, Options, environment, measure, report

from observer.config.settings import Home
from observer.core.model import Fix, Guard, Kind, Status
from observer.core.project import locate
from observer.install import hooks
from observer.lessons.changes import transaction
from observer.store.store import Store

ROUNDS = 101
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


def hook(options: Options) -> None:
    work = options.work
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

    def restore_state() -> None:
        """A lesson is given once, and so is a refusal."""
        shutil.rmtree(home.recall_sessions)
        shutil.copytree(started, home.recall_sessions)

    reply(start)
    started = shutil.copytree(home.recall_sessions, work / "started")

    def edit(path: str, text: str) -> dict[str, object]:
        return _call("Edit", file_path=path, new_string=text)

    # Each class of call with its target, and its calls, each with a word of the right reply.
    classes = {
        ("nothing to say", 1.5): {
            "command": (_call("Bash", command="cd web && make test | tail"), ""),
            "command that writes a file": (_call("Bash", command="make test > log.txt"), ""),
            "guarded program, harmless use": (_call("Bash", command="tool7 status"), ""),
            "edit": (edit("lib/a.py", "x = 1"), ""),
            "read": (_call("Read", file_path="src/other/a.py"), ""),
        },
        ("any other call", 1.7): {
            "start": (start, "rebuild"),
            "first prompt": (prompt, "tool7 "),
            "failure with a fix": (_call("Bash", command="tool502 build") | failure, "tool502"),
            "blocked command": (_call("Bash", command="cd web && CI=1 tool7 install --force | tail"), "deny"),
            "command refused once": (_call("Bash", command="tool8 install --force"), "same call again"),
            "command in a scope": (_call("Bash", command="tool460 deploy"), "tool460"),
            "blocked edit": (edit("gen7/a.py", "x = 1"), "deny"),
            "read in a scope": (_call("Read", file_path="src/part300/a.py"), "tool300"),
        },
        ("a text rule needs re", 2.2): {"blocked text": (edit("app160/a.py", "legacy160()"), "deny")},
    }

    def ratio(fields: dict[str, object], expected: str) -> float:
        # A hook that fails is silent and fast, so its reply is checked first.
        restore_state()
        answer = reply(fields)
        assert expected in answer if expected else not answer, f"a wrong reply to {fields}: {answer[:200]}"
        ratios = []
        for _ in range(ROUNDS):
            restore_state()
            # In pairs, so that other load on the machine weighs on both alike.
            ratios.append(measure(command, work, request(fields)).cpu / measure(BARE, work).cpu)
        return statistics.median(ratios)

    for (title, target), calls in classes.items():
        ratios = {name: ratio(*call) for name, call in calls.items()}
        report(f"hook's CPU, to a bare interpreter: {title}", max(ratios.values()), target)
        if "--each" in sys.argv:
            print("".join(f"    {name}: {value:.2f}\n" for name, value in ratios.items()), end="")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        hook(Options(Path(folder).resolve()))
