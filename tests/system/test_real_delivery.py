"""What reaches the model's request, through the real clients."""

import json

import pytest
from support import model_server
from support.hook_sessions import activate, fillers
from support.model_server import Reply
from support.real_agents import Agents, codex_shell, gemini_shell

pytestmark = pytest.mark.slow

SCOPED = "Run database migrations with alembic, and never by hand. " * 3 + "The end."
READS = {
    "claude": lambda path: Reply(call=("Read", {"file_path": str(path)})),
    "codex": lambda path: codex_shell(f"cat db/{path.name}"),
    "gemini": lambda path: Reply(call=("read_file", {"file_path": f"db/{path.name}"})),
}


@pytest.fixture
def agents(world, server):
    return Agents(world, server)


def set_up(world, agents, name):
    world.run("setup", "--yes", "--no-service", "--agent", name)
    if name == "codex":
        agents.trust_codex_hooks()
    return getattr(agents, name)


@pytest.mark.parametrize("name", READS)
def test_a_full_start_arrives_uncut_and_a_scoped_lesson_once(world, agents, store, name):
    ask = set_up(world, agents, name)
    texts = [f"Rule {number:02} says to keep it short. ".ljust(148, "x") + "END." for number in range(60)]
    texts += fillers(50)
    activate(store, world.project, *texts[60:])
    activate(store, world.project, *texts[:60])
    activate(store, world.project, SCOPED, when_paths=["db/**"])
    (world.project / "db").mkdir()
    for path in (paths := [world.project / "db" / file for file in ("a.sql", "b.sql")]):
        path.write_text("SELECT 1;\n")
    requests = ask("go", *map(READS[name], paths))
    assert [text for text in texts if requests[0].count(text) != 1] == []
    assert [request.count(SCOPED) for request in requests] == [0, 1, 1]


def test_gemini_gets_its_lessons_again_after_a_compaction(world, agents, store, monkeypatch):
    def summary(reply, request):
        content = {"role": "model", "parts": [{"text": "<state_snapshot>So far.</state_snapshot>"}]}
        return json.dumps({"candidates": [{"content": content, "finishReason": "STOP"}]})

    monkeypatch.setitem(model_server._DIALECTS, ":generateContent", summary)
    ask = set_up(world, agents, "gemini")
    settings = world.home / ".gemini/settings.json"
    settings.write_text(
        json.dumps(json.loads(settings.read_text()) | {"model": {"compressionThreshold": 0.005}})
    )
    activate(store, world.project, SCOPED)
    ask("first", *[gemini_shell("seq 1 3000")] * 2)
    last = [ask(prompt, options=["--resume", "latest"])[-1] for prompt in ("second", "third")]
    assert [(request.count(SCOPED), "So far." in request) for request in last] == [(0, True), (1, True)]


@pytest.mark.parametrize("fork_turns", ["none", "all"])
def test_a_codex_subagent_has_each_lesson_once(world, agents, store, server, fork_turns):
    ask = set_up(world, agents, "codex")
    activate(store, world.project, SCOPED)
    wait = Reply(call=("collaboration.wait_agent", {"timeout_ms": 60_000}))

    def is_of_subagent(request):
        return '"recipient":"/root/helper"' in request

    server.answer = lambda body: Reply("Done.") if is_of_subagent(body) or "timeout_ms\\" in body else wait
    spawn = {"task_name": "helper", "message": "look around", "fork_turns": fork_turns}
    requests = ask("go", Reply(call=("collaboration.spawn_agent", spawn)))
    assert [request.count(SCOPED) for request in requests if is_of_subagent(request)] == [1]
