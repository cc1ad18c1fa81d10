"""`setup` on a machine without an agent, and what `setup --remove` leaves."""

import subprocess

SETUP = ("setup", "--yes", "--no-service")
WORKFLOW = ("--kind", "workflow", "--step", "make", "--check", "make", "--avoids", "a", "--dead-end", "b")
OLD_CLAIM = "<!-- Kept up to date by observer. Edits between these markers are replaced. -->"


def test_with_no_agent_nothing_is_hooked_until_one_is_named(world):
    assert "No agent was found" in world.run(*SETUP).stderr
    assert [path.name for path in world.home.iterdir()] == [".observer"]
    said = world.run("status", code=1).stdout
    assert "No agent is set up" in said and "Healthy" not in said
    assert "No agent is set up" in world.run("add", "Be brief.", "--accept").stdout
    world.run(*SETUP, "--agent", "claude-code")
    assert world.status()["healthy"] and (world.home / ".claude/settings.json").exists()


def test_skills_go_only_to_the_agents_that_are_there(world):
    (world.home / ".gemini").mkdir()
    world.active("Cut a release.", *WORKFLOW)
    assert [path.parts[-4] for path in world.project.rglob("SKILL.md")] == [".agents"]
    assert world.json("preview")["agent"] == "gemini"


def test_removal_names_what_stays_and_changes_none_of_it(world):
    world.run(*SETUP, "--agent", "claude-code")
    world.active("Cut a release.", *WORKFLOW)
    world.active("Be brief.")
    world.run("export")
    world.run("export", "--to", "docs/AGENTS.md")
    before = {path: path.read_text() for path in world.project.rglob("*.md")}
    left = world.json("setup", "--remove", "--dry-run")["left"]
    said = world.run("setup", "--remove", "--yes").stdout
    assert len(left) == 3 and all(line in said for line in left)
    for name in ("docs/AGENTS.md", ".claude/skills/cut-a-release/SKILL.md", ".observer"):
        assert str(world.project / name) in said
    assert {path: path.read_text() for path in before} == before


def test_removal_takes_only_the_claim_out_of_an_older_block(world):
    world.run(*SETUP, "--agent", "claude-code")
    text = f"# Shop\r\n<!-- observer:begin -->\r\n{OLD_CLAIM}\r\n- Be brief.\r\n<!-- observer:end -->\r\n"
    (path := world.project / "CLAUDE.md").write_bytes(text.encode())
    assert str(path) in " ".join(world.json("setup", "--remove", "--dry-run")["changes"])
    assert path.read_bytes().decode() == text
    world.run("setup", "--remove", "--yes")
    head, _, tail = text.partition(OLD_CLAIM)
    now = path.read_bytes().decode()
    assert now.startswith(head) and now.endswith(tail) and "up to date" not in now


def test_the_launcher_is_silent_in_a_curators_own_client(world):
    request = b'{"hook_event_name": "SessionStart", "cwd": "/"}'
    options = {"shell": True, "input": request, "capture_output": True}
    world.active("Be kind.", "--global")
    assert b"Be kind." in subprocess.run(world.hook_command(), **options).stdout
    assert subprocess.run(f"OBSERVER_NO_HOOK=1 {world.hook_command()}", **options).stdout == b""


def test_a_removal_leaves_what_another_home_has_set_up(world):
    world.run("setup", "--yes", "--no-service", "--agent", "cursor")
    before = {path: path.read_text() for path in (world.home / ".cursor").glob("*.json")}
    world.env["OBSERVER_HOME"] = str(world.home / "second")
    world.run("setup", "--remove", "--yes")
    assert len(before) == 2 and before == {path: path.read_text() for path in before}
