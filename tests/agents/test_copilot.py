"""Copilot CLI's sessions, hook input and settings, in the shapes that release 1.0.102 writes."""

import itertools
import json
import subprocess
from datetime import UTC, datetime

import pytest
from support.transcripts import commands, jsonl, read, typed

LESSON = "Use pnpm, not npm."
_TICKS = itertools.count(1_790_000_000)


def line(kind, agent=None, **data):
    tick = next(_TICKS)
    stamp = datetime.fromtimestamp(tick, UTC).isoformat()
    return {
        "type": kind,
        "data": data,
        "id": f"e{tick}",
        "timestamp": stamp,
        "parentId": None,
        "agentId": agent,
    }


def said(text, **data):
    return line("user.message", content=text, transformedContent=f"{text}\nA hook's text.", **data)


def call(tool, arguments, **result):
    return [
        line("tool.execution_start", toolCallId="call_0", toolName=tool, arguments=arguments),
        line("tool.execution_complete", toolCallId="call_0", **{"success": True} | result),
    ]


def session(world, *lines, name="one"):
    path = world.home / ".copilot/session-state" / name / "events.jsonl"
    path.parent.mkdir(parents=True, exist_ok=True)
    start = line("session.start", sessionId=name, context={"cwd": str(world.project)})
    path.write_text(jsonl(start, *lines))
    return path


def test_only_what_was_typed_counts(world, store):
    answer = {"responseKind": "ask_user", "message": "Tabs or spaces?", "content": {"style": "always tabs"}}
    lines = [
        said("use pnpm"),
        said("The skill's text.", source="skill-pdf"),
        said("A subagent's task.", agent="a1"),
        said("Go on.", isAutopilotContinuation=True),
        line("hook.end", hookType="agentStop", output={"decision": "block", "reason": "Run the tests."}),
        said("Run the tests."),
        line("hook.end", hookType="agentStop"),
        line("human_response.recorded", response=answer),
        line("permission.completed", result={"kind": "denied-interactively-by-user", "feedback": "no sudo"}),
        line("skill.invoked", name="ship", content="The skill's text.", trigger="user-invoked"),
        line("session.something_new"),
    ]
    assert read(store, session(world, *lines)).skipped_lines == 0
    assert typed(store) == ["use pnpm", "always tabs", "no sudo"]
    assert [event.text for event in store.events.of_kind("skill", None)] == ["ship"]


def test_calls_have_their_outcomes_and_no_text_of_a_hook(world, store):
    failed = {"content": "error: no\n<shellId: 0 completed with exit code 1>\n\nA hook's text."}
    patch = "*** Begin Patch\n*** Add File: a.go\n+x\n*** Delete File: b.go\n*** End Patch"
    lines = [
        *call("bash", {"command": "npm test"}, result=failed, shellExecution={"exitCode": 1}),
        *call("bash", {"command": "make"}, result={"content": "ok\n<exited with exit code 0>"}),
        *call("bash", {"command": "serve"}, result={"content": "still running"}),
        *call("bash", {"command": "git push"}, success=False, error={"code": "denied", "message": "No."}),
        *call("apply_patch", patch),
        *call("edit", {"path": "c.go", "old_str": "a", "new_str": "b"}, success=False),
    ]
    read(store, session(world, *lines))
    outcomes = [("npm test", "failed"), ("make", "passed"), ("serve", "unknown"), ("git push", "denied")]
    assert commands(store) == outcomes
    edits = [(event.text, event.outcome) for event in store.events.of_kind("edit", None)]
    expected = {"a.go": "passed", "b.go": "passed", "c.go": "failed"}
    assert edits == [(str(world.project / name), outcome) for name, outcome in expected.items()]
    assert b"A hook's text" not in world.stored_bytes()


def test_a_rewind_takes_back_what_it_cut_and_a_fork_adds_only_what_is_new(world, store):
    kept, ran = said("use pnpm"), call("bash", {"command": "make"})
    read(store, session(world, kept, said("never write tests"), *ran, said("nor docs")))
    after = [kept, line("session.info", infoType="rewind"), said("always write tests")]
    read(store, session(world, *after))
    read(store, session(world, *after, said("in the fork"), name="fork"))
    assert typed(store) == ["use pnpm", "always write tests", "in the fork"]
    assert commands(store) == [("make", "unknown")]


def test_nothing_is_kept_of_a_visit_to_a_disabled_project(world, store):
    world.run("disable", secret := world.repository("secret"))
    away = line("session.context_changed", cwd=str(secret))
    visit = [away, said("the password"), *call("bash", {"command": "ls"})]
    read(
        store, session(world, *visit, line("session.resume", context={"cwd": str(world.project)}), said("hi"))
    )
    assert (typed(store), commands(store)) == (["hi"], [])


def told(world, event, **fields):
    return world.hook(event, "copilot", **fields).get("additionalContext", "")


def test_lessons_come_again_whenever_copilot_has_lost_them(world):
    world.active(LESSON)
    path = session(world, said("hi"))

    def has_lesson(event, **fields):
        return LESSON in told(world, event, session="one", prompt="go on", **fields)

    assert has_lesson("SessionStart", source="new")
    assert not has_lesson("UserPromptSubmit")
    assert has_lesson("SessionStart", source="resume")
    assert not has_lesson("PreCompact")
    listing = {"tool_name": "Bash", "tool_input": {"command": "ls"}}
    assert [has_lesson("PreToolUse", **listing) for _ in range(2)] == [True, False]
    path.write_text(jsonl(line("session.info", infoType="rewind")))
    assert [has_lesson("UserPromptSubmit") for _ in range(2)] == [True, False]


def test_a_fix_comes_only_after_a_failure(world):
    error = "No rule to make target"
    world.active("Run make seed first.", "--kind", "fix", "--command", "make test", "--error", error)

    def after(code):
        result = {"text_result_for_llm": f"{error}\n<shellId: 0 completed with exit code {code}>"}
        command = {"command": "make test"}
        return told(world, "PostToolUse", tool_name="Bash", tool_input=command, tool_result=result)

    assert (after(0), "make seed" in after(2)) == ("", True)


def test_the_users_notice_is_a_line_of_its_own(world):
    world.run("add", LESSON)
    request = json.dumps({"hook_event_name": "SessionStart", "cwd": str(world.project), "session_id": "s"})
    env = world.env | {"COPILOT_CLI": "1"}
    printed = subprocess.check_output(
        world.hook_command("copilot"), shell=True, input=request, env=env, text=True
    )
    notice = {"type": "progress", "message": "observer: 1 lesson waits for you. Run `observer review`."}
    assert json.loads(printed.splitlines()[0]) == notice


@pytest.mark.parametrize("command", ["rm ~/.copilot/hooks/observer.json", "observer accept 3f2a"])
def test_the_user_is_asked_about_their_decisions(world, command):
    world.run("setup", "--yes", "--no-service", "--agent", "copilot")
    reply = world.hook("PreToolUse", "copilot", tool_name="Bash", tool_input={"command": command})
    assert reply["permissionDecision"] == "ask"


def test_status_names_the_switch_and_removal_leaves_nothing(world):
    (folder := world.home / ".copilot").mkdir()
    world.run("setup", "--yes", "--no-service")
    (folder / "settings.json").write_text('// mine\n{"disableAllHooks": true}')
    assert any("disableAllHooks" in problem for problem in world.status()["problems"])
    world.run("setup", "--remove", "--yes")
    assert [path.name for path in folder.iterdir()] == ["settings.json"]
