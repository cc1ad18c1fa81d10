"""The whole loop, with the real Copilot CLI."""

import subprocess

import pytest
from support.model_server import Reply
from support.world import OBSERVER, tool, wait_for

from observer.lessons.render.publish import leave_note

pytestmark = pytest.mark.slow

LESSON = "Use pnpm instead of npm."


@pytest.fixture
def copilot(world, server, tmp_path_factory):
    """Runs one prompt, and returns the bodies of the requests that it made."""
    (world.bin / "node").symlink_to(tool("node"))
    server.answer = Reply("Done.")
    world.commit_all()
    world.run("setup", "--yes", "--no-service", "--agent", "copilot")
    variables = {
        "PATH": f"{world.bin}:/usr/bin:/bin",
        "COPILOT_PROVIDER_BASE_URL": f"{server.url}/v1",
        "COPILOT_MODEL": "m",
        "COPILOT_OFFLINE": "true",
        "COPILOT_AUTO_UPDATE": "false",
        "XDG_CACHE_HOME": str(tmp_path_factory.getbasetemp() / "cache"),  # it unpacks itself there
    }

    def run(prompt, *calls, options=()):
        first = len(server.requests)
        server.script = [Reply(call=call) for call in calls]
        command = [tool("copilot"), "--yolo", *options, "-p", prompt]
        done = subprocess.run(
            command, env=world.env | variables, input="", capture_output=True, text=True, timeout=180
        )
        assert done.returncode == 0, done.stdout + done.stderr
        run.printed = done.stdout
        return server.requests[first:]

    return run


def bash(command):
    return "bash", {"command": command, "description": "Run"}


def test_a_correction_becomes_a_card_that_only_the_user_accepts_and_then_arrives(world, copilot):
    world.daemon()
    copilot("no, use pnpm instead of npm", bash("echo npm test; exit 1"))
    (lesson,) = wait_for(world.lessons)
    assert (lesson["text"], lesson["status"]) == (LESSON, "pending_review")

    (world.bin / "observer").symlink_to(OBSERVER)
    requests = copilot(
        "what waits?", bash("observer --version > ran"), bash(f"observer accept {lesson['id']}")
    )
    assert "1 lesson waits for you" in copilot.printed
    assert (world.project / "ran").read_text()
    assert LESSON not in requests[0]
    assert world.lessons()[0]["status"] == "pending_review"

    world.run("accept", lesson["id"])
    task = {"name": "look", "description": "Look", "prompt": "Look around.", "agent_type": "general-purpose"}
    main, subagent, *_ = copilot("list the tasks", ("task", task | {"mode": "sync"}), options=["--continue"])
    assert (main.count(LESSON), subagent.count(LESSON)) == (1, 1)
    assert "list the tasks" not in subagent
    assert copilot("how do I build it?", options=["--continue"])[0].count(LESSON) == 1

    wait_for(lambda: (events := world.status()["events"])["messages"] == 4 and not events["waiting"])
    assert world.status()["events"]["skipped_lines"] == 0
    assert world.lessons()[0]["evidence"] == lesson["evidence"], "what the hook injected is no evidence"
    world.run("doctor")


def test_guards_hold_and_warnings_fixes_and_mcp_reach_the_model(world, copilot):
    world.run("guard", world.active("Make no folders."), "--command", "mkdir", "--block")
    world.run("guard", world.active("Leave the lock file alone."), "--path", "*.lock", "--block")
    world.run("guard", world.active("Return errors."), "--adds", r"panic\(", "--block")
    world.run("guard", world.active("Print nothing."), "--command", "printf")
    fix = ("--kind", "fix", "--command", "cat seed", "--error", "No such file or directory")
    world.active("Run make seed first.", *fix)
    world.active("Deploy with the blue script.", "--kind", "fix", "--command", "make x", "--error", "No rule")
    (source := world.project / "a.go").write_text("return err\n")
    requests = copilot(
        "go",
        bash("mkdir made"),
        ("create", {"path": str(world.project / "a.lock"), "file_text": "x"}),
        ("edit", {"path": str(source), "old_str": "return err", "new_str": "panic(err)"}),
        ("create", {"path": str(world.project / "fine.go"), "file_text": "x"}),
        bash("printf x"),
        bash("cat seed"),
        ("observer-search_lessons", {"query": "deploy"}),
    )
    assert sorted(path.name for path in world.project.iterdir()) == [".git", "a.go", "fine.go"]
    assert source.read_text() == "return err\n"
    assert [request.count("Blocked by a rule") for request in requests[:5]] == [0, 1, 2, 3, 3]
    for step, text in enumerate(["went against a rule", "Run make seed first.", "blue script"], 5):
        assert [text in request for request in requests[step - 1 : step + 1]] == [False, True]


def test_a_note_shows_when_the_turn_ends(world, server, store, copilot):
    def answer(_):
        (session,) = (world.home / ".copilot/session-state").glob("[!.]*")
        leave_note(store.home, session.name, "noted that")
        return Reply("Done.")

    server.answer = answer
    assert len(copilot("go")) == 1 and "observer: noted that" in copilot.printed
