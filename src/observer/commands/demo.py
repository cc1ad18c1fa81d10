"""The real pipeline on example sessions, in a temporary home."""

import contextlib
import io
import json
import os
import subprocess
import tempfile
from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from observer.agents.spec import AGENTS, DEFAULT_AGENT_NAME
from observer.commands import browse, scan, service
from observer.commands.context import opened
from observer.commands.options import is_interactive
from observer.core import files
from observer.core.model import Guard
from observer.install import hooks, plan
from observer.lessons import actions, views
from observer.lessons.changes import Options
from observer.store.lessons import Filter
from observer.store.store import Store
from observer.terminal import cards
from observer.terminal.printing import say

EXAMPLES = Path(__file__).parent / "examples"
_EXAMPLES_PROJECT = "/home/dev/shop"
_MISTAKE = "npm install left-pad"


def demo(
    dashboard: Annotated[bool, Option("--dashboard", help="Review in the browser instead.")] = False,
) -> None:
    """Try observer on example sessions. Needs no key and changes nothing."""
    with tempfile.TemporaryDirectory(prefix="observer-demo-") as folder:
        moved = {agent.folder_variable for agent in AGENTS.values()}
        for name in [name for name in os.environ if name.startswith("OBSERVER_") or name in moved]:
            del os.environ[name]
        os.environ["OBSERVER_HOME"] = folder
        if not dashboard:  # the browser needs the real one
            os.environ["HOME"] = folder  # so that the user's own instruction files change nothing here
        sessions = _set_up(Path(folder).resolve())
        with contextlib.suppress(typer.Exit), contextlib.redirect_stdout(io.StringIO()):
            scan.scan([sessions])
        if dashboard:
            service.dashboard(port=0)
        else:
            with opened() as store:
                waiting = _walk_through(store)
            if is_interactive() and typer.confirm(f"\nReview the other {waiting} candidates yourself?"):
                browse.review()
    say("\nThe demo's data is deleted. To use your own sessions, run `observer setup` in a project.")


def _set_up(home: Path) -> Path:
    """Give the home a project and an agent with hooks. Return the folder of the project's sessions."""
    project, sessions = home / "shop", home / "sessions"
    project.mkdir()
    for example in EXAMPLES.glob("*.jsonl"):
        text = example.read_text().replace(_EXAMPLES_PROJECT, json.dumps(str(project))[1:-1])
        files.replace(sessions / example.name, text)
    agent = AGENTS[DEFAULT_AGENT_NAME].at(str(home / "agent"))
    with opened() as store:
        choices = plan.Choices([agent], None, False, None, capture=False, with_service=False)
        plan.plan(store.home, choices).apply(store, lambda *_: None)
    return sessions


def _walk_through(store: Store) -> int:
    """Follow the most repeated lesson from its correction to its guard. Return how many others wait."""
    lesson, *others = store.lessons.find(Filter(in_review=True), "review")
    project = store.projects.get(lesson.project_id or "")
    assert project

    _step("1. You corrected your agent in two example sessions, so observer proposes a lesson.")
    cards.console().print(cards.card(views.detail(store, lesson), quotes=2), width=100)

    _step("2. You accept it, with a guard that refuses the mistake once.")
    say((f"$ observer accept {lesson.id} && observer guard {lesson.id} --command npm --once", "dim"))
    (done,) = actions.perform(
        store, "accept with guard", [lesson.id], Options(guard=Guard(commands=("npm",), once=True))
    )
    say(actions.message(store, "accept with guard", done))

    _step("3. The next session starts, and the hook gives the agent this:")
    _quote(_hook(store, project.path, "SessionStart")["additionalContext"])

    _step(f"4. The agent tries `{_MISTAKE}` anyway. The guard blocks it, and the agent is told:")
    call = {"tool_name": AGENTS[DEFAULT_AGENT_NAME].shell_tools[0], "tool_input": {"command": _MISTAKE}}
    _quote(_hook(store, project.path, "PreToolUse", **call)["permissionDecisionReason"])
    return len(others)


def _step(text: str) -> None:
    say((f"\n{text}", "bold"))


def _quote(text: str) -> None:
    for line in text.splitlines():
        say(("  │ ", "cyan"), line)


def _hook(store: Store, folder: str, event: str, **fields: object) -> dict[str, str]:
    """Call the real hook, as an agent does."""
    request = json.dumps({"hook_event_name": event, "cwd": folder, "session_id": "demo", **fields})
    command = [*hooks.hook_process(store.home), DEFAULT_AGENT_NAME]
    reply = subprocess.run(command, input=request, capture_output=True, text=True, check=True)
    output: dict[str, str] = json.loads(reply.stdout)["hookSpecificOutput"]
    return output
