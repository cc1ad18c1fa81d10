"""The whole loop, with both real OpenCodes."""

import json
import subprocess

import pytest
from support.model_server import Reply
from support.transcripts import commands, typed
from support.world import OBSERVER, tool, wait_for

pytestmark = pytest.mark.slow

CORRECTION, LESSON = "no, use pnpm instead of npm", "Use pnpm instead of npm."
# Each version's program, options, shell tool, and name for an edit's path.
VERSIONS = {1: ("opencode", [], "bash", "filePath"), 2: ("opencode2", ["--standalone"], "shell", "path")}


class OpenCode:
    def __init__(self, world, server, version):
        self.world, self.server = world, server
        self.program, self.options, self.shell_tool, self.path_name = VERSIONS[version]
        provider = {
            "npm": "@ai-sdk/openai-compatible",
            "options": {"baseURL": f"{server.url}/v1", "apiKey": "test"},
            "models": {"m": {}},
        }
        config = world.home / ".config/opencode/opencode.json"
        config.parent.mkdir(parents=True, exist_ok=True)
        config.write_text(json.dumps({"model": "mock/m", "provider": {"mock": provider}, "snapshot": False}))
        # Whatever else it tries to reach ends at our server too.
        self.env = dict.fromkeys(("HTTPS_PROXY", "HTTP_PROXY"), server.url) | {
            "NO_PROXY": "127.0.0.1,localhost",
            "PATH": f"{world.bin}:/usr/bin:/bin",
            "SHELL": "/bin/bash",
            "OPENCODE_DISABLE_MODELS_FETCH": "1",
            "OPENCODE_DISABLE_AUTOUPDATE": "1",
            "npm_config_offline": "true",
        }

    def run(self, prompt, *script, options=(), until=""):
        """Returns the requests that offered tools. The others ask for a title.

        After its script, the model waits until a request holds the text `until`.
        """
        script, requests = list(script), []

        def answer(body):
            if not json.loads(body).get("tools"):
                return Reply("A title")
            requests.append(body)
            if script:
                return script.pop(0)
            return (
                Reply("Done.")
                if until in body or len(requests) > 60
                else self.shell(f"sleep 0.5 # {len(requests)}")
            )

        self.server.answer = answer
        done = subprocess.run(
            [tool(self.program), "run", *self.options, *options],
            cwd=self.world.project,
            env=self.world.env | self.env,
            input=prompt,
            capture_output=True,
            text=True,
            timeout=180,
        )
        assert done.returncode == 0 and requests and not script, done.stdout + done.stderr
        return requests

    def shell(self, command):
        return Reply(call=(self.shell_tool, {"command": command}))

    def file(self, name, path, **more):
        return Reply(call=(name, {self.path_name: str(self.world.project / path), **more}))


def last_result(request):
    return json.dumps(
        [message for message in json.loads(request)["messages"] if message["role"] == "tool"][-1]
    )


@pytest.mark.parametrize("version", VERSIONS)
def test_a_correction_becomes_a_lesson_and_guards_hold(world, server, store, version):
    opencode, project = OpenCode(world, server, version), world.project
    (project / "app.js").write_text("let a = 1\n")
    (project / "schema.sql").write_text("-- tables\n")
    world.commit_all()
    world.run("setup", "--yes", "--no-service", "--agent", "opencode")
    world.daemon()
    assert LESSON not in opencode.run(CORRECTION, opencode.shell("echo npm test; exit 1"))[0]
    (card,) = wait_for(world.lessons, seconds=30)  # sooner than the daemon's next sweep
    assert (card["text"], card["status"]) == (LESSON, "pending_review")

    world.run("accept", card["id"])
    for text, *guard in (
        ("Never make marker files.", "--command", "touch"),
        ("Leave the generated folder alone.", "--path", "generated/**"),
        ("Leave no debugger statement.", "--adds", "debugger"),
    ):
        world.run("guard", world.active(text), *guard, "--block")
    world.active("Link with gold.", "--kind", "fix", "--command", "sh -c", "--error", "undefined symbol")
    answer = "--kind", "answer", "--question", "Which port has the zebra service?", "--source", "schema.sql"
    world.active("The zebra service listens on port 7411.", *answer)
    waiting = world.json("add", "Skip the tests.")["id"]
    first, *later = opencode.run(
        "which port has the zebra service?",
        opencode.shell("touch marker"),
        opencode.file("write", "generated/api.js", content="x"),
        opencode.file("edit", "app.js", oldString="let a = 1", newString="debugger"),
        opencode.shell(f"{OBSERVER} accept {waiting}"),
        opencode.shell("sh -c 'echo error: undefined symbol; exit 1'"),
        opencode.file("edit", "app.js", oldString="1", newString="2"),
        opencode.shell("echo done"),
        options=["--continue"],
        until="search_lessons",  # version 2 does not wait for the MCP server
    )
    assert first.count(LESSON) == 1 and "port 7411" in first and "gold" not in first
    expected = [
        "marker files",
        "generated folder",
        "debugger statement",
        "only the user decides",
        "with gold",
    ]
    for request, text in zip(later, expected, strict=False):
        assert text in last_result(request)
    assert not (project / "marker").exists() and not (project / "generated").exists()
    assert (project / "app.js").read_text() == "let a = 2\n"
    assert world.json("show", waiting)["status"] == "pending_review"
    assert "search_lessons" in later[-1]

    wait_for(lambda: ("echo done", "passed") in commands(store))
    assert typed(store) == [CORRECTION, "which port has the zebra service?"]
    assert [outcome for _, outcome in commands(store)[:5]] == [
        "failed",
        "denied",
        "denied",
        "failed",
        "passed",
    ]
    assert not any("gold" in event.output for event in store.events.of_kind("command", None))
    assert world.status()["healthy"]


def test_version_2_forks_a_session_of_version_1_and_nothing_counts_twice(world, server, store):
    old, new = OpenCode(world, server, 1), OpenCode(world, server, 2)
    world.commit_all()
    world.run("setup", "--yes", "--no-service", "--agent", "opencode")
    world.active(LESSON)
    task = {"description": "Check", "prompt": "never ask me", "subagent_type": "general"}
    requests = old.run(CORRECTION, Reply(call=("task", task)), old.shell("echo one"))
    assert "never ask me" in requests[1] and LESSON in requests[1], "a subagent gets the lessons"

    (world.state / "bin/hook").unlink()  # as when observer is gone
    assert "two" in last_result(new.run("go on", new.shell("echo two"), options=["--continue", "--fork"])[1])
    world.run("scan")
    assert typed(store) == [CORRECTION, "go on"]
    assert commands(store) == [("echo one", "passed"), ("echo two", "passed")]
    assert [event.text for event in store.events.of_kind("agent", None)] == ["Done.", "Done."]
