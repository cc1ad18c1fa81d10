"""A lost database costs no active lesson, and does not pass for a new home."""

import shutil

import pytest
from support.world import CHECKOUT

KEYS = ("id", "text", "status", "project", "pinned", "guard", "when_paths", "why")


def active(world):
    return sorted([one[key] for key in KEYS] for one in world.json("list", "--all", "--status", "activated"))


@pytest.mark.parametrize("loss", ["emptied", "moved aside"])
def test_the_active_lessons_come_back_as_they_were_and_status_says_what_happened(world, loss):
    blog, secret = world.repository("blog"), world.repository("secret")
    world.run("enable")
    world.run("disable", secret)
    world.run("guard", world.active("Use pnpm.", "--when-path", "web/**"), "--command", "npm", "--block")
    world.run("edit", world.active("Be brief.", "--global"), "--pin")
    world.active("Publish unreviewed.", "--project", blog, "--why", "It is a diary.")
    tags = world.active("Sign tags.")
    world.run("export", "--to", "CLAUDE.md")
    before, database = active(world), world.state / "observer.db"
    database.write_bytes(b"") if loss == "emptied" else database.unlink()

    assert any("4 active lessons came back" in problem for problem in world.status()["problems"])
    assert active(world) == before
    call = {"tool_name": "Bash", "tool_input": {"command": "npm install"}}
    assert world.hook("PreToolUse", **call)["hookSpecificOutput"]["permissionDecision"] == "deny"
    assert world.json("import", world.state / "instincts")["known"] == 4
    world.run("deactivate", tags)
    assert "Sign tags." not in (world.project / "CLAUDE.md").read_text()
    world.run("enable", "--all")
    assert world.status()["healthy"]
    world.transcript(cwd=secret).user("Never name the client.")
    world.run("scan", "--all")
    assert world.json("review") == []


def test_a_new_home_reports_no_loss(world):
    assert not any("database" in one for one in world.status()["notices"] + world.status()["problems"])


def test_instincts_of_a_release_without_the_copy_go_to_no_other_project(world):
    shutil.copytree(CHECKOUT / "tests/fixtures/release-0.2.0/home/instincts", world.state / "instincts")
    assert any("observer import" in problem for problem in world.status()["problems"])
    world.run("enable")
    result = world.json("import", world.state / "instincts")
    assert (result["queued"], len(result["passed_over"]), "--project" in str(result["notes"])) == (0, 3, True)
    world.run("enable", clone := world.repository("clone", "git@example.invalid:acme/shop.git"))
    world.run("import", world.state / "instincts")
    assert [one["project"] for one in world.lessons()] == [str(clone)] * 2
