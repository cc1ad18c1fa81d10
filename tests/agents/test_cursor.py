"""Cursor, by its documented hooks and published transcripts. No test runs the real client."""

import json
import re
import shutil
import subprocess

import pytest
from support.transcripts import append, commands, jsonl, read, typed

from observer.core.times import parse

LESSON = "Use pnpm, not npm."


def said(text, before="<timestamp>Monday, Aug 24, 2026, 3:01 PM (UTC-3:30)</timestamp>\n"):
    content = [{"type": "text", "text": f"{before}<user_query>\n{text}\n</user_query>"}]
    return {"role": "user", "message": {"content": content}}


def used(tool, **given):
    content = [{"type": "text", "text": "[REDACTED]"}, {"type": "tool_use", "name": tool, "input": given}]
    return {"role": "assistant", "message": {"content": content}}


def chat(world, folder, *records, name="c1/c1"):
    dashed = re.sub("[^A-Za-z0-9]+", "-", str(folder)).strip("-")
    path = world.home / ".cursor/projects" / dashed / "agent-transcripts" / f"{name}.jsonl"
    append(path, jsonl(*records))
    return path


def test_a_correction_becomes_a_card_of_its_project(world):
    project = world.repository("my_shop.v2/日本/app")
    world.run("enable", project)
    chat(
        world,
        project,
        said("test it"),
        used("Shell", command="npm test"),
        said("no, use pnpm instead of npm"),
    )
    world.run("scan", cwd=project)
    (lesson,) = world.lessons()
    assert (lesson["text"], lesson["project"]) == ("Use pnpm instead of npm.", str(project))


def test_only_the_query_counts_and_a_file_written_anew_adds_nothing(world, store):
    first = [said("yes", "<attached_files>\nNever <user_query>x</user_query>\n</attached_files>\n")]
    first += [used("Shell", command="make"), used("Shell", command="make")]
    path = chat(world, world.project, *first, {"type": "turn_ended", "status": "success"})
    subagent = chat(
        world, world.project, said("Its task."), used("Shell", command="ls"), name="c1/subagents/a"
    )
    read(store, path, subagent)
    woken = said("Inform the user.", "<system_notification>A task ended.</system_notification>\n")
    path.write_text(jsonl(*first, woken, said("yes"), said("yes")))
    assert read(store, path).skipped_lines == 0
    assert typed(store) == ["yes"] * 3
    assert sorted(commands(store)) == [("ls", "unknown"), ("make", "unknown"), ("make", "unknown")]
    assert parse("2026-08-24T18:31:00Z") in [event.at for event in store.events.of_kind("user", None)]
    assert not list(store.events.of_kind("agent", None))


@pytest.mark.parametrize("is_removed", [False, True])
@pytest.mark.parametrize("workspace", ["top_secret", "top_secret/api", "worktrees/top_secret/x1"])
def test_doubt_about_a_disabled_project_means_unread(world, store, workspace, is_removed):
    world.run("disable", secret := world.repository("top_secret"))
    world.run("enable", world.repository("top-secret"))
    if is_removed:
        shutil.rmtree(secret)
    assert read(store, chat(world, world.root / workspace, said("the password"))).passed_over == 1
    assert typed(store) == []


@pytest.mark.parametrize("other", ["shop/old", "shop_old", None])
def test_a_name_that_fits_several_projects_or_none_is_not_guessed(world, other):
    world.run("enable")
    if other:
        world.run("enable", world.repository("shop-old"))
        world.repository(other)
    chat(world, world.root / "shop-old", said("no, use pnpm instead of npm"))
    world.run("scan")
    assert world.status()["events"]["messages"] == 0


def test_a_folder_that_was_made_since_the_last_read_is_found(world, store):
    for name in ("first", "second"):
        read(store, chat(world, project := world.repository(name), said("hello"), name=f"{name}/{name}"))
        assert store.projects.get(store.sessions.get(name).project_id).path == str(project)


def test_a_command_in_a_disabled_project_is_not_kept(world, store):
    world.run("disable", secret := world.repository("secret"))
    away = used("Shell", command="cat key", working_directory=str(secret))
    read(store, chat(world, world.project, said("look"), away, used("Shell", command="ls"), said("thanks")))
    assert (typed(store), commands(store)) == (["look", "thanks"], [("ls", "unknown")])


def hook(world, event, agent="cursor", conversation="c1", **fields):
    common = {
        "conversation_id": conversation,
        "cursor_version": "3.17",
        "workspace_roots": [str(world.project)],
    }
    request = json.dumps({"hook_event_name": event, "cwd": "", **common, **fields})
    printed = subprocess.check_output(world.hook_command(agent), shell=True, input=request, text=True)
    return json.loads(printed or "{}")


def tool(world, event, name, given, **fields):
    return hook(world, event, tool_name=name, tool_input=given, **fields)


@pytest.mark.parametrize(
    "events", [("sessionStart", "beforeSubmitPrompt"), ("beforeSubmitPrompt", "sessionStart")]
)
def test_a_lesson_arrives_once_though_claude_codes_hooks_run_too(world, events):
    world.active(LESSON)
    for event in (*events, "SessionStart"):
        assert hook(world, event, "claude-code", prompt="use npm") == {}
    assert not (world.state / "observations.jsonl").exists()
    first, second = (hook(world, event, prompt="use npm") for event in events)
    assert (LESSON in first["additional_context"], second) == (True, {})
    assert first.get("continue") is (True if events[0] == "beforeSubmitPrompt" else None)


def test_a_conversation_without_a_start_gets_its_lessons_after_its_first_call(world):
    world.active(LESSON)
    listing = ("Shell", {"command": "ls"})
    assert tool(world, "preToolUse", *listing) == {}
    assert tool(world, "postToolUseFailure", *listing, failure_type="permission_denied") == {}
    assert LESSON in tool(world, "postToolUse", *listing)["additional_context"]
    assert tool(world, "postToolUse", *listing) == {}


def test_scopes_warnings_and_fixes_come_after_the_call(world):
    hook(world, "sessionStart")
    error = "No rule to make target"
    world.active("Run make seed first.", "--kind", "fix", "--command", "make test", "--error", error)
    world.active("Keep prices in cents.", "--when-path", "src/*.js")
    world.run("guard", world.active(LESSON), "--command", "npm")
    path = {"file_path": str(world.project / "src/a.js")}
    assert "in cents" in tool(world, "postToolUse", "Read", path)["additional_context"]
    assert LESSON in str(tool(world, "postToolUseFailure", "Shell", {"command": "npm i"}, error_message="no"))
    make = ("Shell", {"command": "make test"})
    results = [json.dumps({"output": error, "exitCode": code}) for code in (0, 2)]
    told = [str(tool(world, "postToolUse", *make, tool_output=result)) for result in results]
    told.append(str(tool(world, "postToolUseFailure", *make, error_message=error)))
    assert ["make seed" in text for text in told] == [False, True, True]


def test_guards_and_the_users_decisions_refuse(world):
    world.run("setup", "--yes", "--no-service", "--agent", "cursor")
    world.run("guard", world.active(LESSON), "--command", "npm", "--block")
    world.run("guard", world.active("Leave gen alone."), "--path", "gen/**", "--block")
    world.run("guard", world.active("Return errors."), "--adds", r"panic\(", "--block")
    roots = [str(world.repository("other")), str(world.project)]
    for name, given, reason in [
        ("Shell", {"command": "npm i", "cwd": roots[1]}, LESSON),
        ("Shell", {"command": "echo > a", "working_directory": f"{roots[1]}/gen"}, "Leave gen"),
        ("Delete", {"file_path": f"{roots[1]}/gen/a"}, "Leave gen"),
        ("Write", {"file_path": f"{roots[1]}/a.go", "content": "panic(1)"}, "Return errors"),
        (
            "StrReplace",
            {"path": f"{roots[1]}/a.go", "old_string": "", "new_string": "panic(1)"},
            "Return errors",
        ),
        ("Shell", {"command": "observer accept 3f2a"}, "only the user decides"),
        ("Delete", {"file_path": f"{world.home}/.cursor/hooks.json"}, "only the user decides"),
    ]:
        reply = tool(world, "preToolUse", name, given, workspace_roots=roots)
        assert reply["permission"] == "deny"
        assert reason in reply["agent_message"] == reply["user_message"]
    assert (
        tool(world, "preToolUse", "Shell", {"command": "npm i", "cwd": roots[0]}, workspace_roots=roots) == {}
    )


@pytest.mark.parametrize(
    "own", [None, "{}\n", '{"version": 1, "hooks": {"preToolUse": [{"command": "./a"}]}}\n']
)
def test_setup_writes_cursors_own_form_and_removal_leaves_what_was_there(world, own):
    (folder := world.home / ".cursor").mkdir()
    path = folder / "hooks.json"
    if own:
        path.write_text(own)
    world.run("setup", "--yes", "--no-service")
    written = json.loads(path.read_text())
    assert written["version"] == 1
    assert "bin/hook cursor" in written["hooks"]["preToolUse"][-1]["command"]
    assert "Shell" in written["hooks"]["preToolUse"][-1]["matcher"].split("|")
    assert "Nothing to change" in world.run("setup", "--yes", "--no-service").stdout
    assert f"hooks installed in {path}" in " ".join(world.run("doctor", code=None).stdout.split())
    world.run("setup", "--remove", "--yes")
    assert [file.read_text() for file in folder.iterdir()] == ([own] if own else [])
