"""A guard and a scope in an exported file."""

import shutil

import pytest
from support.transcripts import append
from support.world import World

from observer.core.errors import ObserverError
from observer.sharing import imports

CALL = {"tool_name": "Bash", "tool_input": {"command": "npm install"}}


def test_a_colleague_gets_the_guard_as_a_suggestion_and_the_scope_as_it_is(world):
    lesson = world.active("Use pnpm.", "--when-path", "web/*.{js,ts}", "--when-command", "npm")
    rules = ("--command", "npm install", "--adds", r"npm run \w+", "--in", f"{world.project}/web/**")
    world.run("guard", lesson, *rules, "--block")
    world.run("export")
    colleague = World(world.root / "colleague")

    def receive():
        shutil.copytree(world.project / ".observer", colleague.project / ".observer", dirs_exist_ok=True)
        (arrived,) = colleague.json("import", ".observer")["candidates"]
        return colleague.json("accept", arrived["id"])

    found = receive()
    assert (found["when_paths"], found["when_commands"], found["guard"]) == (["web/*.{js,ts}"], ["npm"], None)
    suggested = found["suggested_guard"]
    assert (suggested["adds"], suggested["in_paths"], suggested["block"]) == (
        [r"npm run \w+"],
        ["web/**"],
        False,
    )
    assert "deny" not in str(colleague.hook("PreToolUse", **CALL))
    assert "nothing changed" in colleague.run("export").stdout
    colleague.run("guard", found["id"], "--once")
    assert "nothing changed" in colleague.run("export").stdout

    world.run("guard", lesson, "--command", "yarn add")
    world.run("export")
    changed = receive()
    assert (changed["guard"]["command"], changed["suggested_guard"]["command"]) == ("npm install", "yarn add")


def test_a_guards_exceptions_are_exported_and_a_file_without_them_gets_them(world):
    lesson = world.active("Use `uv run pytest`, not `pytest`.")
    world.run("guard", lesson, "--command", "pytest")
    world.run("export")
    (path,) = (world.project / ".observer").glob("use-*.md")
    allow = ', "allow": ["uv run pytest"]'
    assert allow in path.read_text()
    path.write_text(path.read_text().replace(allow, ""))  # as release 0.2 wrote it
    assert world.json("import", ".observer")["queued"] == 0
    colleague = World(world.root / "colleague")
    shutil.copytree(path.parent, colleague.project / ".observer")
    colleague.run("import", ".observer")
    assert colleague.lessons()[0]["suggested_guard"]["allow"] == ["uv run pytest"]


@pytest.mark.parametrize("guard", ['{"adds": ["("]}', '{"adds": "(a+)+$"}', "npm install", '{"block": true}'])
def test_a_guard_that_cannot_be_used_is_named(world, store, guard):
    append(path := world.project / ".observer/x.md", f"---\nobserver: 1\nguard: {guard}\n---\nUse pnpm.\n")
    with pytest.raises(ObserverError, match=r"x\.md: its guard"):
        imports.run(store, path.parent, None)
