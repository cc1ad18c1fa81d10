"""What the hook shows the user: the daemon's note, why there will be none, and what stopped a call."""

import json
import os
import time

import pytest
from support.hook_sessions import Session

from observer.agents.spec import AGENTS, TURN_END
from observer.core import locks
from observer.lessons.render.publish import leave_note
from observer.recall.session import unread_path

ENDS = {name: event for name, agent in AGENTS.items() for event, moment in agent.hooks if moment == TURN_END}


def line(session, prompt):
    return session.reply("UserPromptSubmit", prompt=prompt).get("systemMessage", "")


@pytest.fixture
def session(world, store):
    world.run("enable")
    return Session(store, world.project)


@pytest.mark.parametrize(("agent", "event"), ENDS.items())
def test_a_note_shows_once_when_the_turn_ends_and_does_not_continue_it(world, store, agent, event):
    world.active("Sign tags.")
    leave_note(store.home, "s1", "noted")
    assert world.hook(event, agent) == {"systemMessage": "observer: noted"}
    assert world.hook(event, agent) == {}


@pytest.mark.parametrize(
    "prompt",
    [
        "remember: we deploy on Tuesdays",
        "Thanks. And please remember that we deploy on Tuesdays",
        "fix the test\n\n**Remember:** is it Tuesday? Then deploy",
        "ok, note to self: tag releases",
        "Merk dir: wir deployen dienstags",
        "请记住我们周二部署",
        "use pnpm, add this to CLAUDE.md",
        "forget my old rule about tags",
        pytest.param("out of memory in the rule\n" * 20000 + "remember: use more workers", id="after a log"),
    ],
)
def test_a_request_that_nobody_will_read_gets_its_cause_and_remedy(world, store, session, prompt):
    assert "daemon is not running. `! observer start`" in line(session, prompt)
    assert "`! observer enable`" in line(Session(store, world.repository("other")), prompt)
    world.run("disable")
    assert "`! observer enable`" in line(session, prompt)


@pytest.mark.parametrize(
    "prompt",
    [
        "do you remember the bug?",
        "remember that bug?",
        "add a remember me checkbox",
        "I don't remember the name",
        "remember to run it",
        "why does this fail\n```\nremember: true\n```",
        "remembered: nothing",
        "add that",
    ],
)
def test_other_talk_of_remembering_gets_no_line(session, prompt):
    assert line(session, prompt) == ""


def test_the_users_own_phrases_count_and_the_kill_switch_holds(world, store, session):
    store.home.phrases.write_text('[french]\nremember = ["^(retiens|souviens-toi)"]\n')
    world.active("Sign tags.")
    assert "not running" in line(session, "Retiens: on livre le mardi")
    world.run("config", "set", "recall.inject_activated_instincts", "false")
    assert line(session, "remember: we deploy on Tuesdays") == ""


def test_a_daemon_that_reads_nothing_is_admitted_once(store, session):
    with locks.lock(store.home.daemon_lock):
        assert line(session, "remember: we deploy on Tuesdays") == ""
        assert session.reply("Stop") == {}
        os.utime(unread_path(session.home, session.id), (time.time() - 100,) * 2)
        assert "has not been read" in session.reply("Stop")["systemMessage"]
        assert line(session, "go on") == ""


def test_a_refusal_names_its_lesson_to_the_user(world):
    lesson = world.active("Use pnpm.")
    world.run("guard", lesson, "--command", "npm", "--block")
    call = {"tool_input": {"command": "npm ci"}, "workspace_roots": [str(world.project)]}
    assert lesson in world.hook("preToolUse", "cursor", tool_name="Shell", **call)["user_message"]
    assert (
        lesson in world.hook("BeforeTool", "gemini", tool_name="run_shell_command", **call)["systemMessage"]
    )
    shown = world.hook("PreToolUse", tool_name="Bash", **call)["systemMessage"]
    world.run(*shown.split("`")[1].removeprefix("! observer ").split())
    assert world.hook("PreToolUse", tool_name="Bash", **call) == {}


def test_an_installation_without_the_end_of_turn_hook_is_healthy_and_setup_adds_it(world):
    world.run("setup", "--yes", "--no-service", "--agent", "claude-code")
    world.daemon()
    path = world.home / ".claude/settings.json"
    complete, earlier = json.loads(path.read_text()), json.loads(path.read_text())
    del earlier["hooks"]["Stop"]
    path.write_text(json.dumps(earlier))
    assert world.status()["healthy"] and "no Stop hook" in json.dumps(world.status())
    world.run("setup", "--yes", "--no-service", "--agent", "claude-code")
    assert json.loads(path.read_text()) == complete


def test_the_short_help_says_how_to_take_a_lesson_back(world):
    assert "\n  deactivate " in world.run("--help").stdout
