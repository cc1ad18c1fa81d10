import json
import shutil
import sqlite3
import subprocess
import sys

import pytest
from support import hook_sessions
from support.world import CHECKOUT, wait_for

from observer.agents import spec
from observer.core import shell
from observer.core.model import Fix
from observer.lessons import actions, intake
from observer.lessons.changes import transaction
from observer.recall.dispatch import HookCall


def activate(store, *texts):
    return [actions.take(store, "accept", intake.add(store, None, text)[0].id).id for text in texts]


def test_with_a_small_budget_a_session_starts_with_the_pinned_and_the_top_ones(world, store):
    world.set_up()
    world.run("config", "set", "recall.session_bytes", "1000")
    texts = hook_sessions.fillers(8)
    ids = activate(store, *texts)
    actions.take(store, "confirm", ids[1])
    assert "does not fit the session-start budget" in world.run("edit", ids[0], "--trigger", "").stdout
    actions.take(store, "edit", ids[0], pinned=True)
    intake.add(store, None, "Not accepted.")
    reply = world.hook("SessionStart")
    assert reply["hookSpecificOutput"]["additionalContext"].splitlines()[1:] == [
        f"- {texts[n]}" for n in (0, 1, 4, 5, 6, 7)
    ]
    assert reply["systemMessage"] == "observer: 1 lesson waits for you. Run `observer review`."
    assert (
        world.told("SubagentStart")
        == world.told(source="compact")
        == reply["hookSpecificOutput"]["additionalContext"]
    )
    assert [world.json("show", ids[number])["proof"]["shown"] for number in (0, 2)] == [1, 0]


def test_a_prompt_brings_up_a_lesson_once_a_session(world, store):
    texts = "Run database migrations with alembic.", "图片用 WebP 格式保存。"
    hook_sessions.activate(store, None, *texts, kind="answer")
    prompt = {"event": "UserPromptSubmit", "prompt": "add an alembic migration for users"}
    assert world.told("UserPromptSubmit", prompt="make the header blue") == ""
    assert [bool(world.told(**prompt, session=session)) for session in ("a", "a", "b")] == [True, False, True]
    world.hook("SessionStart", session="a", source="compact")
    assert "alembic" in world.told(**prompt, session="a")
    assert "WebP" in world.told("UserPromptSubmit", prompt="保存图片")


def test_search_words_find_what_the_text_does_not(world, store):
    with transaction(store, "curator") as ledger:
        lesson = ledger.new(None, "fix", "Use pnpm.", keywords=["install", "dependency", "package"])
        lesson.fix = Fix("npm ci", "lockfile is stale")
        ledger.record(lesson, "queue")
    world.run("accept", lesson.id)
    assert "Use pnpm." in world.told("UserPromptSubmit", prompt="install date-fns as a dependency")


def test_lessons_over_the_cap_are_left_out_whole(world, store):
    texts = [f"{number} " + "длинно " * 300 + "END." for number in range(5)]
    activate(store, "Short.", *texts)
    told = world.told()
    assert len(json.dumps(world.hook("SessionStart"), ensure_ascii=False).encode()) < 10_000
    assert told.splitlines()[1:] == [f"- {text}" for text in ("Short.", texts[3], texts[4])]


def test_a_failure_gets_its_fix_and_a_recurring_one_is_told_at_the_start(world):
    for name in "ab":
        world.transcript(name).command("make e2e", 1, "Error: relation products does not exist").command(
            "make seed"
        ).command("make e2e")
        world.scan()
        if name == "a":
            world.run("accept", world.lessons()[0]["id"])
        assert bool(world.told()) == (name == "b")
    failed = {
        "event": "PostToolUseFailure",
        "tool_name": "Bash",
        "tool_input": {"command": "make e2e ONLY=cart"},
    }
    assert "make seed" in world.told(**failed, error="Exit code 2\nError: relation products does not exist")
    assert world.told(**failed, error="Exit code 2\nError: 3 assertions failed") == ""


def test_the_kill_switch_works_the_moment_it_is_saved(world):
    world.active("Use pnpm.")
    (world.state / "config.toml").write_text("[recall]\ninject_activated_instincts = false\n")
    assert world.hook("SessionStart") == {}
    (world.state / "config.toml").unlink()
    assert world.told()
    world.env["OBSERVER_RECALL_INJECT_ACTIVATED_INSTINCTS"] = "false"
    assert world.hook("SessionStart") == {}


@pytest.mark.parametrize(
    "data",
    [b"", b"{", b"[]", b"null", b"\xff\x00", b"[" * 100_000, b'{"hook_event_name": "PreToolUse", "cwd": 5}'],
    ids=range(7),
)
def test_broken_input_is_met_with_silence(world, data):
    world.active("Use pnpm.")
    world.hook_command()
    launcher = world.state / "bin" / "hook"
    done = subprocess.run([launcher, "claude-code"], input=data, capture_output=True)
    assert (done.returncode, done.stdout, done.stderr) == (0, b"", b"")


def test_an_unknown_event_is_an_error_only_in_strict_mode(world):
    world.active("Use pnpm.")
    request = json.dumps({"hook_event_name": "SessionEnd", "cwd": str(world.project), "tool_input": {}})
    strict, usual = (
        subprocess.run(
            world.hook_command(strict=is_strict), shell=True, input=request, capture_output=True, text=True
        )
        for is_strict in (True, False)
    )
    assert strict.returncode == 1 and "KeyError: 'SessionEnd'" in strict.stderr
    assert (usual.returncode, usual.stdout, usual.stderr) == (0, "", "")


def test_an_unknown_moment_is_not_taken_for_a_tool_call(world, monkeypatch):
    monkeypatch.setattr(type(spec.AGENTS["codex"]), "moments", {"Stop": "end of turn"})
    request = {"hook_event_name": "Stop", "cwd": str(world.project), "tool_input": {}}
    with pytest.raises(KeyError, match="end of turn"):
        HookCall(str(world.state), "codex", request).reply()


def test_the_hook_does_not_wait_for_input_that_never_ends(world):
    world.hook_command()
    pipes = {"stdin": subprocess.PIPE, "stderr": subprocess.PIPE}
    with (
        subprocess.Popen([world.state / "bin" / "hook", "claude-code"], **pipes) as hook,
        subprocess.Popen(world.hook_command(), shell=True, **pipes) as strict,
    ):
        assert (hook.wait(timeout=60), hook.stderr.read()) == (0, b"")
        assert (strict.wait(timeout=60), strict.stderr.read()) == (1, b"No answer within 2 s\n")


def test_the_hook_needs_no_database_and_survives_an_uninstall(world):
    world.active("Use pnpm.")
    holder = sqlite3.connect(world.state / "observer.db")
    holder.execute("BEGIN EXCLUSIVE")
    assert world.told()
    holder.close()
    (world.state / "observer.db").unlink()
    assert world.told()
    next(world.state.glob("recall/snapshot*")).write_bytes(b"garbage")
    assert "run `observer status`" in world.hook("SessionStart")["systemMessage"]
    assert not (world.state / "observer.db").exists()
    script = world.state / "bin" / "hook"
    command, whole = world.hook_command(strict=False), script.read_text()
    for uninstall in (
        lambda: script.write_text(whole.replace("from observer.", "from uninstalled.")),
        lambda: script.write_text(whole.replace(sys.executable, "/gone/python")),
        script.unlink,
    ):
        uninstall()
        done = subprocess.run(command, shell=True, input=b"{}", capture_output=True)
        assert (done.returncode, done.stdout, done.stderr) == (0, b"", b"")


def leave_only_an_older_snapshot(path):
    path.unlink()
    shutil.copy(CHECKOUT / "tests/fixtures/release-0.2.0/home/recall/snapshot-2", path.parent)


@pytest.mark.parametrize(
    "damage",
    [
        pytest.param(lambda path: path.unlink(), id="missing"),
        pytest.param(lambda path: path.write_bytes(b"garbage"), id="garbage"),
        pytest.param(lambda path: path.write_bytes(path.read_bytes()[:-10]), id="cut short"),
        pytest.param(leave_only_an_older_snapshot, id="older release"),
    ],
)
def test_a_snapshot_that_cannot_be_read_is_rebuilt_and_the_user_is_told(world, damage):
    world.run("guard", world.active("Use pnpm."), "--command", "npm install", "--block")
    damage(next(world.state.glob("recall/snapshot*")))
    first = world.hook("SessionStart")
    assert "rebuilt" in first["systemMessage"]
    wait_for(lambda: not (world.state / "recall/rebuilding").exists())
    assert json.dumps([first, world.hook("UserPromptSubmit", prompt="go")]).count("Use pnpm.") == 1
    assert "deny" in json.dumps(
        world.hook("PreToolUse", tool_name="Bash", tool_input={"command": "npm install"})
    )


def test_a_rebuild_that_fails_is_not_tried_again_at_each_call(world):
    world.active("Use pnpm.")
    next(world.state.glob("recall/snapshot*")).unlink()
    (world.state / "config.toml").write_text("[recall")
    call = {"event": "PreToolUse", "tool_name": "Bash", "tool_input": {"command": "ls"}}
    assert world.hook(**call).keys() == {"systemMessage"}
    began = (world.state / "recall/rebuilding").stat().st_mtime_ns
    assert world.hook(**call) == {}
    assert "observer status" in world.hook("UserPromptSubmit", prompt="go")["systemMessage"]
    assert (world.state / "recall/rebuilding").stat().st_mtime_ns == began


def test_the_hook_imports_nothing_slow():
    code = "import sys; sys.path.append(sys.argv[1]); "
    code += "from observer.recall import dispatch, guards, selection, session, user_decisions; "
    code += "from observer.core import edits, matching, words; print(*sys.modules)"
    packages = shell.__file__.rpartition("/observer/")[0]
    loaded = subprocess.run(
        [sys.executable, "-I", "-S", "-c", code, packages], capture_output=True, text=True, check=True
    )
    assert {"re", "json", "typing", "enum", "pathlib", "hashlib"}.isdisjoint(loaded.stdout.split())


def test_a_guard_warns_blocks_and_ends_with_its_lesson(world):
    lesson = world.active("Use pnpm.")
    world.run("guard", lesson, "--command", "npm install", "--path", "gen/**")

    def reply(tool="Bash", agent="claude-code", **given):
        return world.hook("PreToolUse", agent, tool_name=tool, tool_input=given).get("hookSpecificOutput", {})

    assert reply(command="npm install").keys() == {"hookEventName", "additionalContext"}
    world.run("guard", lesson, "--block")
    assert "Use pnpm." in reply(command="npm install")["permissionDecisionReason"]
    assert reply("Edit", file_path=f"{world.project}/gen/a.ts")["permissionDecision"] == "deny"
    assert (
        reply("apply_patch", "codex", command="*** Begin Patch\n*** Update File: gen/a.ts\n")[
            "permissionDecision"
        ]
        == "deny"
    )
    assert reply(command="npm install 'unclosed") == reply("Read", file_path="gen/a.ts") == {}
    world.run("deactivate", lesson)
    assert reply(command="npm install") == {}
