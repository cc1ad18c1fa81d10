"""A guard on text, with the real clients."""

import json

import pytest
from support.model_server import Reply
from support.real_agents import Agents

pytestmark = pytest.mark.slow

LESSON = "Use the logger, which knows the request."


def claude_write(path, line):
    return Reply(call=("Write", {"file_path": str(path), "content": f"{line}\n"}))


def codex_write(path, line):
    patch = f"*** Begin Patch\n*** Add File: {path.name}\n+{line}\n*** End Patch"
    return Reply(call=("exec", f"text(await tools.apply_patch({json.dumps(patch)}))"))


def gemini_write(path, line):
    return Reply(call=("write_file", {"file_path": path.name, "content": f"{line}\n"}))


@pytest.mark.parametrize(
    ("name", "write"), [("claude", claude_write), ("codex", codex_write), ("gemini", gemini_write)]
)
def test_a_forbidden_edit_reaches_the_disk_only_if_the_guard_refuses_once_and_the_agent_insists(
    world, server, name, write
):
    agents = Agents(world, server)
    (world.home / ".claude/settings.json").write_text(
        json.dumps({"permissions": {"allow": ["Write", "Edit"]}})
    )
    world.run("setup", "--yes", "--no-service", "--agent", name)
    if name == "codex":
        agents.trust_codex_hooks()
    once, never = world.active(LESSON), world.active("Return errors.")
    world.run("guard", once, "--adds", r"fmt\.Println", "--in", "*.go", "--once")
    world.run("guard", never, "--adds", r"panic\(", "--block")
    tries = [
        ("given_up.go", "fmt.Println(1)"),
        *[("insisted.go", "fmt.Println(2)")] * 2,
        *[("blocked.go", "panic(3)")] * 2,
        ("fine.go", "log.Info(4)"),
    ]
    requests = getattr(agents, name)("go", *(write(world.project / file, line) for file, line in tries))
    assert sorted(path.name for path in world.project.glob("*.go")) == ["fine.go", "insisted.go"]
    assert ["same call again" in request for request in requests[:2]] == [False, True]
    assert LESSON.rstrip(".") in requests[1].partition("Blocked by")[2].partition("same call again")[0]

    world.run("scan", "--no-curate")
    matches = world.json("guard", once, "--dry-run")["matches"]
    assert "fmt.Println(2)" in [match["line"] for match in matches]
    proofs = [world.json("show", lesson)["proof"] for lesson in (once, never)]
    assert [(one["blocked"], one["insisted"], one["broken"]) for one in proofs] == [(1, 1, 1), (1, 0, 0)]
