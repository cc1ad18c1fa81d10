"""What users of a release stored still opens, and what their programs call still answers."""

import json
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest
from support import released
from support.released import PROJECT
from support.world import CHECKOUT, SOAK, wait_for

import observer
from observer.config.settings import Home
from observer.store.store import Store

# For each release, the messages and commands in its home.
EVENTS = {"0.1.0": (12, 12), "0.2.0": (5, 3)}


@pytest.fixture(params=EVENTS)
def release(request):
    return CHECKOUT / "tests" / "fixtures" / f"release-{request.param}"


@pytest.fixture
def interface(release):
    return json.loads((release / "interface.json").read_text())


@pytest.fixture
def upgraded(world, release):
    """The release's home, with today's code at the paths that its launcher names."""
    shutil.copytree(release / "home", world.state)
    launcher = world.state / "bin" / "hook"
    script = launcher.read_text()
    for written, today in (
        ("/home/dev/venv/bin/python", sys.executable),
        ("/home/dev/venv/site-packages", Path(observer.__file__).parents[1]),
        ("/home/dev/.observer", world.state),
    ):
        script = script.replace(written, str(today))
    launcher.write_text(script)
    launcher.chmod(0o700)
    with closing(sqlite3.connect(world.state / "observer.db")) as database, database:
        database.execute(
            "UPDATE outputs SET path = replace(path, '/home/dev/.observer', ?)", [str(world.state)]
        )
    return world


def assert_hooks_deliver_and_block(world, session):
    if not Home(world.state).snapshot.exists():
        assert "rebuilt" in world.hook("SessionStart")["systemMessage"]
        wait_for(lambda: not (world.state / "recall/rebuilding").exists())
    for agent, start, before, shell in (
        ("claude-code", "SessionStart", "PreToolUse", "Bash"),
        ("codex", "SessionStart", "PreToolUse", "Bash"),
        ("gemini", "BeforeAgent", "BeforeTool", "run_shell_command"),
    ):
        where = {"agent": agent, "cwd": PROJECT, "session": f"{session}-{agent}"}
        told = world.told(start, prompt="hello", **where)
        assert "Use pnpm instead of npm." in told and "Keep replies short." in told
        assert "changelog" not in told
        replies = [
            json.dumps(world.hook(before, tool_name=shell, tool_input={"command": command}, **where))
            for command in ("npm install", "pnpm install")
        ]
        assert ['"deny"' in reply for reply in replies] == [True, False]
    edit = {"file_path": f"{PROJECT}/src/generated/api.ts"}
    assert "generated" in world.told(
        "PreToolUse", cwd=PROJECT, session=session, tool_name="Edit", tool_input=edit
    )


def test_the_hooks_work_before_any_command_has_run_and_after(upgraded):
    assert_hooks_deliver_and_block(upgraded, "first")
    assert list(upgraded.state.glob("recall/snapshot*")) == [Home(upgraded.state).snapshot]
    upgraded.status()
    assert_hooks_deliver_and_block(upgraded, "second")


def contains(new, old):
    """Whether `new` has all of `old`. It may have more keys."""
    if isinstance(old, dict):
        return isinstance(new, dict) and all(
            key in new and contains(new[key], item) for key, item in old.items()
        )
    if isinstance(old, list):
        return len(new) == len(old) and all(map(contains, new, old))
    return new == old


def assert_opens_whole(upgraded, release):
    for stored in json.loads((release / "lessons.json").read_text()):
        shown = upgraded.json("show", stored["id"])
        assert [key for key, value in stored.items() if not contains(shown[key], value)] == []
    events = upgraded.status()["events"]
    assert (events["messages"], events["commands"]) == EVENTS[release.name.removeprefix("release-")]
    assert "session_limit" not in Home(upgraded.state).config.read_text()


def test_the_home_opens_whole(upgraded, release):
    assert_opens_whole(upgraded, release)


@pytest.mark.parametrize("field", ["conflicts_with", "replaces", "former_ids"])
def test_a_lesson_is_found_by_the_ids_that_it_named_before_the_upgrade(upgraded, field):
    with closing(sqlite3.connect(upgraded.state / "observer.db")) as database, database:
        lesson_id, body = database.execute("SELECT id, body FROM lessons").fetchone()
        body = json.dumps(json.loads(body) | {field: ["0123abcd"]}).encode()
        database.execute("UPDATE lessons SET body = ? WHERE id = ?", [body, lesson_id])
    with Store(Home(upgraded.state)) as store:
        assert [lesson.id for lesson in store.lessons.linking_to("0123abcd")] == [lesson_id]


def test_a_stored_login_token_is_deleted_and_the_other_variables_stay(upgraded):
    Home(upgraded.state).credentials.write_text("CLAUDE_CODE_OAUTH_TOKEN=of-the-login\nAWS_PROFILE=work\n")
    upgraded.status()
    assert Home(upgraded.state).credentials.read_text() == "AWS_PROFILE=work\n"


def test_a_guard_from_before_the_upgrade_comes_back_whole_by_undo(upgraded):
    (lesson,) = (found for found in upgraded.lessons() if found["text"] == "Use pnpm instead of npm.")
    upgraded.run("guard", lesson["id"], "--off")
    assert upgraded.json("undo", lesson["id"])["guard"] == lesson["guard"]
    assert (lesson["guard"]["command"], lesson["guard"]["commands"]) == ("npm install", ["npm install"])
    assert upgraded.json("undo", lesson["id"])["guard"] is None


@pytest.fixture
def derived(world):
    """Ids by text. With 0.2.0, lessons were combined and kept both, merged and restored, and guarded."""
    world.state.mkdir()
    shutil.copy(CHECKOUT / "tests/fixtures/release-0.2.0/derived-lessons.db", world.state / "observer.db")
    return {lesson["text"]: lesson["id"] for lesson in world.lessons()}


def test_the_upgrade_finds_what_lessons_and_quotes_came_from(world, derived):
    world.run("forget", "--lesson", derived["Never deploy to zanzibar on Fridays."], "--yes")
    assert b"zanzibar" not in world.stored_bytes()
    left = {lesson["text"]: [item["quote"] for item in lesson["evidence"]] for lesson in world.lessons()}
    assert len(left) == 3 and all(quotes == [text] for text, quotes in left.items())


def test_the_upgrade_stores_a_guards_exceptions_also_for_undo(world, derived):
    def is_denied(command, session):
        call = {"tool_name": "Bash", "tool_input": {"command": command}, "session": session}
        return "deny" in json.dumps(world.hook("PreToolUse", **call))

    lesson = derived["Use `uv run pytest`, not bare pytest."]
    world.run("edit", lesson, "--text", "Tests go through the project's runner.")
    assert (is_denied("uv run pytest", "a"), is_denied("pytest", "a")) == (False, True)
    for _ in ("the edit", "the second guard", "turning the first off"):
        undone = world.json("undo", lesson)
    assert undone["guard"]["block"]
    assert (is_denied("uv run pytest", "b"), is_denied("pytest", "b")) == (False, True)


# Prints how many SQL statements the upgrade takes, unless it is killed at the one that is given.
UPGRADE_UNTIL = """
import itertools, os, sqlite3, sys
from observer.commands.context import opened
statements, connect = itertools.count(), sqlite3.connect
def traced(*arguments, **options):
    connection = connect(*arguments, **options)
    connection.set_trace_callback(lambda _: next(statements) == int(sys.argv[1]) and os.kill(os.getpid(), 9))
    return connection
sqlite3.connect = traced
with opened():
    print(next(statements))
"""
KILLS = 12 if SOAK else 4


@pytest.mark.slow
@pytest.mark.parametrize("moment", range(KILLS))
def test_an_upgrade_that_is_killed_leaves_the_hooks_working_and_is_finished_later(upgraded, release, moment):
    def upgrade(home, until):
        environment = upgraded.env | {"OBSERVER_HOME": str(home)}
        return subprocess.run(
            [sys.executable, "-c", UPGRADE_UNTIL, str(until)], env=environment, capture_output=True
        )

    rehearsal = shutil.copytree(release / "home", upgraded.root / "rehearsal")
    statements = int(upgrade(rehearsal, -1).stdout)
    # Denser at the start, where the format changes.
    assert upgrade(upgraded.state, int(0.95 * statements * ((moment + 1) / KILLS) ** 2)).returncode == -9
    assert_hooks_deliver_and_block(upgraded, "killed")
    assert_opens_whole(upgraded, release)
    with Store(Home(upgraded.state)) as store:
        assert store.database.column("SELECT key FROM meta WHERE key LIKE '%_due'") == []
    assert_hooks_deliver_and_block(upgraded, "finished")


def test_every_released_command_and_flag_exists(interface):
    today = released.flags()
    lost = {name: set(flags.split()) - set(today[name]) for name, flags in interface["flags"].items()}
    assert {name: flags for name, flags in lost.items() if flags} == {}


def test_every_released_json_key_and_setting_is_printed(upgraded, interface):
    today = released.json_keys(lambda *arguments: upgraded.json(*arguments, code=None))
    lost = {name: set(keys.split()) - set(today[name]) for name, keys in interface["json"].items()}
    lost["config get"] -= {".recall.session_limit"}  # removed in 0.3.0, as the changelog says
    assert {name: keys for name, keys in lost.items() if keys} == {}
