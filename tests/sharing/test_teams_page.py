"""The recipes of docs/teams.md, run as they stand on the page."""

import re
import subprocess

import pytest
from support.real_agents import Agents, bash
from support.world import CHECKOUT, OBSERVER, World, tool

RULE, TASTE = "Use pnpm, not npm.", "Reply in German."


def follow(machine, heading):
    page = (CHECKOUT / "docs/teams.md").read_text()
    (script,) = re.findall(
        r"(?s)```sh\n(.*?)```", page.partition(f"\n## {heading}\n")[2].partition("\n## ")[0]
    )
    done = subprocess.run(
        [tool("bash"), "-e", "-o", "pipefail", "-c", script],
        cwd=machine.project,
        env=machine.env,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def clone(machine, origin):
    machine.project = machine.root / "clone"
    machine.git("clone", origin, machine.project, cwd=machine.root)
    (machine.home / ".gitconfig").write_text("[user]\nname = Test\nemail = test@example.invalid\n")
    (machine.bin / "observer").symlink_to(OBSERVER)
    for name in ("git", "cat", "jq", "xargs"):
        (machine.bin / name).symlink_to(tool(name))


@pytest.fixture
def team(world):
    """`world` is a clone from before an author shared a guarded rule, but not a personal one."""
    author, origin = World(world.root / "author"), world.root / "origin.git"
    author.commit_all()
    author.git("clone", "--bare", author.project, origin)
    clone(author, origin)
    clone(world, origin)
    author.run("edit", author.active(TASTE), "--personal")
    author.run("guard", author.active(RULE), "--command", "npm install")
    follow(author, "Share your rules")
    return world


def test_a_colleague_reviews_the_rule_once_and_has_nothing_to_commit(team):
    assert RULE in follow(team, "A colleague with observer")
    (card,) = team.json("review")
    assert (card["text"], RULE in team.told()) == (RULE, False)
    team.run("accept", card["id"])
    assert RULE in team.told()
    for options in ([], ["--to", "AGENTS.md"]):
        assert [team.json("export", *options)[key] for key in ("written", "queued")] == [[], 0]


def test_a_colleague_without_observer_has_the_rule_and_no_personal_one(team):
    (team.bin / "observer").unlink()
    assert RULE in follow(team, "A colleague without observer")
    assert not any(TASTE in path.read_text() for path in team.project.rglob("*.md"))


def test_a_container_gives_the_rule_at_every_start(team):
    team.git("pull")
    for _ in range(2):
        follow(team, "A dev container")
    assert [(lesson["status"], lesson["guard"]) for lesson in team.lessons()] == [("activated", None)]
    assert RULE in team.told() and team.status()["healthy"]


def test_ci_turns_the_guards_on_and_leaves_the_checkout_clean(team):
    team.git("pull")
    assert RULE in follow(team, "CI")
    reply = team.hook("PreToolUse", tool_name="Bash", tool_input={"command": "npm install"})
    assert reply["hookSpecificOutput"]["permissionDecision"] == "deny"
    team.git("add", "-A")
    team.git("diff", "--cached", "--exit-code")


@pytest.mark.slow
def test_claude_code_in_ci_gets_the_rule_and_is_stopped(team, server):
    team.git("pull")
    (team.project / "AGENTS.md").unlink()
    agents = Agents(team, server)
    follow(team, "CI")
    first, *_ = agents.claude("go", bash("touch ran; npm install"))
    assert RULE in first and not (team.project / "ran").exists()


@pytest.mark.slow
def test_codex_gets_the_rule_from_the_block_alone(team, server):
    team.git("pull")
    assert RULE in Agents(team, server).codex("go")[0]
    assert not team.state.exists()
