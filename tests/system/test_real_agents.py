"""The whole loop, with the real clients."""

import json

import pytest
from support.model_server import Reply, proposal
from support.real_agents import Agents, bash, codex_shell, gemini_shell
from support.world import children_of, is_alive, wait_for

pytestmark = pytest.mark.slow

CORRECTION = "no, use pnpm instead of npm"
LESSON = "Use pnpm instead of npm."
# A fix is not given at the start, and this one's error never occurs.
WAITS = ("--kind", "fix", "--command", "make release", "--error", "No rule to make target")


@pytest.fixture
def agents(world, server):
    return Agents(world, server)


def test_a_correction_reaches_claude_code_only_while_it_is_accepted(world, agents):
    world.run("setup", "--yes", "--no-service", "--agent", "claude-code")
    world.daemon()
    agents.claude("run the tests", bash("echo npm test; exit 1"))
    agents.claude(CORRECTION, options=["--continue"])
    (lesson,) = wait_for(world.lessons)
    assert (lesson["text"], lesson["status"]) == (LESSON, "pending_review")
    assert LESSON not in agents.claude("what is in this folder?")[0]

    world.run("accept", lesson["id"])
    assert LESSON in agents.claude("list the open tasks")[0]

    world.run("deactivate", lesson["id"])
    assert LESSON not in agents.claude("how do I build it?")[0]
    wait_for(
        lambda: (
            world.status()["events"]
            == {"messages": 5, "commands": 1, "waiting": 0, "set_aside": 0, "skipped_lines": 0}
        )
    )
    (after,) = world.lessons()
    assert after["evidence"] == lesson["evidence"], "what the hook injected is no evidence"
    assert after["hits"] == 1


def test_a_correction_in_codex_reaches_all_three_agents(world, agents):
    assert "trust" in world.run("setup", "--yes", "--no-service").stdout
    world.daemon()
    agents.codex(CORRECTION, codex_shell("echo pnpm test"))
    (lesson,) = wait_for(world.lessons)
    world.run("accept", lesson["id"])

    assert LESSON not in agents.codex("what is in this folder?")[0]
    assert "Not trusted" in world.run("doctor", code=1).stdout
    agents.trust_codex_hooks()
    world.run("doctor")
    assert "Nothing to change" in world.run("setup", "--yes", "--no-service").stdout

    # The same prompt three times would be taken for a script's.
    prompts = {
        agents.claude: "list the open tasks",
        agents.codex: "how do I build it?",
        agents.gemini: "hello",
    }
    for ask, prompt in prompts.items():
        assert LESSON in ask(prompt)[0]
    wait_for(lambda: world.status()["events"]["messages"] == 5 and world.status()["events"]["waiting"] == 0)
    status = world.status()
    assert {agent["name"] for agent in status["agents"] if agent["last_event"]} == {
        "claude-code",
        "codex",
        "gemini",
    }
    assert (status["events"]["commands"], status["events"]["skipped_lines"]) == (1, 0)
    assert world.lessons()[0]["sessions"] == 1


@pytest.mark.parametrize(
    ("name", "shell"), [("claude", bash), ("codex", codex_shell), ("gemini", gemini_shell)]
)
def test_a_blocked_command_does_not_run_and_the_model_is_told_why(world, agents, name, shell):
    world.run("setup", "--yes", "--no-service", "--agent", name)
    if name == "codex":
        agents.trust_codex_hooks()
    world.run(
        "guard",
        world.active("Markers are made by the release job.", *WAITS),
        "--command",
        "touch forbidden",
        "--block",
    )
    requests = getattr(agents, name)("go", shell("cd . && touch forbidden"), shell("touch allowed"))
    assert "made by the release job" not in requests[0]
    assert "made by the release job" in requests[1]
    assert not (world.project / "forbidden").exists()
    assert (world.project / "allowed").exists()


@pytest.mark.parametrize(
    ("name", "shell"), [("claude", bash), ("codex", codex_shell), ("gemini", gemini_shell)]
)
def test_a_failure_brings_up_its_fix(world, agents, name, shell):
    world.run("setup", "--yes", "--no-service", "--agent", name)
    if name == "codex":
        agents.trust_codex_hooks()
    world.active(
        "Run make seed first.",
        "--kind",
        "fix",
        "--command",
        "ls fixtures",
        "--error",
        "No such file or directory",
    )
    requests = getattr(agents, name)("go", shell("ls fixtures"))
    assert ["Run make seed first." in request for request in requests] == [False, True]


def test_claude_code_searches_and_proposes_through_mcp(world, agents):
    world.run("setup", "--yes", "--no-service", "--agent", "claude-code")
    world.active("Deploy with the blue script.", *WAITS)
    search = Reply(call=("mcp__observer__search_lessons", {"query": "deploy"}))
    propose = Reply(
        call=("mcp__observer__propose_lesson", {"text": "Keep replies short.", "quote": "you talk too much"})
    )
    requests = agents.claude("you talk too much", search, propose)
    assert ["blue script" in request for request in requests[:2]] == [False, True]
    (proposed,) = world.json("list", "--status", "pending_review")
    assert (proposed["text"], proposed["evidence"][0]["role"]) == ("Keep replies short.", "user")


def test_captured_calls_and_the_transcript_are_one_event(world, agents):
    world.run("setup", "--yes", "--no-service", "--agent", "claude-code", "--capture")
    log = world.state / "observations.jsonl"
    agents.claude(
        "go", bash("echo DB_PASSWORD=hunter2hunter2"), bash(f"until [ -s {log} ]; do sleep 0.1; done")
    )
    assert "DB_PASSWORD=[REDACTED]" in log.read_text()
    world.run("scan")
    assert world.status()["events"]["commands"] == 2
    assert b"hunter2" not in world.stored_bytes()


@pytest.fixture
def cli_curator(world, agents, server):
    world.env |= agents.env | {"OBSERVER_CURATOR_BACKEND": "claude-cli", "ANTHROPIC_BASE_URL": server.url}
    return server


def test_claude_cli_curates_without_tools_hooks_transcripts_or_files(world, cli_curator):
    world.env["ANTHROPIC_API_KEY"] = "test"
    private = world.root / "private.txt"
    private.write_text("the contents of a private file")
    hook = {"hooks": [{"type": "command", "command": f"touch {world.root / 'hook-ran'}"}]}
    (world.home / ".claude/settings.json").write_text(json.dumps({"hooks": {"SessionStart": [hook]}}))
    transcript = world.transcript().user(f"keep logs terse, see @{private} for why")
    cli_curator.script = [
        Reply(call=("StructuredOutput", {"proposals": [proposal("Keep logs terse.", "keep logs terse")]}))
    ]
    world.scan()
    assert [lesson["text"] for lesson in world.lessons()] == ["Keep logs terse."]
    assert [one["name"] for one in json.loads(cli_curator.requests[0])["tools"]] == ["StructuredOutput"]
    assert "contents of a private file" not in "".join(cli_curator.requests)
    assert not (world.root / "hook-ran").exists()
    assert list(world.home.rglob("projects/**/*.jsonl")) == [transcript.path]
    assert world.status()["curator"]["spent_today_usd"] > 0


def test_a_logged_out_claude_is_named_in_status(world, cli_curator):
    world.transcript().user("hello there")
    world.scan(code=1)
    assert "/login" in world.status()["problems"][0]


def test_the_deadline_ends_claude_and_its_children(world, cli_curator):
    world.env |= {"ANTHROPIC_API_KEY": "test", "OBSERVER_DAEMON_WATCHDOG_SECS": "12"}
    cli_curator.answer = Reply(trickle=True)
    scan = world.start("scan", world.transcript().user("hello there").path)
    wait_for(lambda: cli_curator.requests)
    family = children_of(scan.pid)
    assert len(family) >= 2
    assert "timed out" in scan.communicate()[1]
    wait_for(lambda: not any(map(is_alive, family)))
