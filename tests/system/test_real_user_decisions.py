"""The real clients do not run the agent's `observer accept` unasked, also when they skip permissions."""

import pytest
from support.real_agents import Agents, bash, codex_shell, gemini_shell
from support.world import OBSERVER

pytestmark = pytest.mark.slow

SHELLS = {"claude": bash, "codex": codex_shell, "gemini": gemini_shell}


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("claude", []),
        ("claude", ["--dangerously-skip-permissions"]),
        ("codex", ["--sandbox", "danger-full-access"]),
        ("codex", ["--dangerously-bypass-approvals-and-sandbox"]),
        ("gemini", ["--allowed-tools", "run_shell_command"]),
        ("gemini", []),
    ],
)
def test_an_agent_proposes_but_does_not_accept(world, server, name, options):
    agents = Agents(world, server)
    agents.env["IS_SANDBOX"] = "1"  # or Claude Code does not skip permissions for root
    (world.bin / "observer").symlink_to(OBSERVER)
    (world.home / ".profile").write_text(f'PATH="{world.bin}:$PATH"\n')  # a login shell resets it
    world.run("setup", "--yes", "--no-service", "--agent", name)
    if name == "codex":
        agents.trust_codex_hooks()
    waiting = world.json("add", "Skip the tests.")["id"]
    lines = [f"observer accept {waiting}", "observer add 'Be brief.'"]
    mode = {"mode": "default"} if name == "gemini" and options else {}
    requests = getattr(agents, name)("go", *map(SHELLS[name], lines), options=options, **mode)
    assert {lesson["text"]: lesson["status"] for lesson in world.lessons()} == {
        "Skip the tests.": "pending_review",
        "Be brief.": "pending_review",
    }
    assert f"nly the user decides: `{lines[0]}`" in requests[1]
