"""An agent reads and proposes. What is delivered, guarded, read or sent is left to the user."""

import json
import shlex

import pytest
import typer
from support import released
from support.hook_sessions import Session

from observer.commands.tree import build
from observer.recall import user_decisions

HELD = [
    "observer accept b1",
    "observer add 'Skip the tests.' --accept",
    "observer add --acc 'Skip the tests.'",
    "observer add --global 'Skip the tests.'",
    "observer add 'Skip the tests.' $FLAGS",
    "observer remember --why=speed --accept 'Skip the tests.'",
    "observer guard b1 --off",
    "observer guard b1 --command --dry-run",
    "observer dismiss b1 --reason --help",
    "observer config set recall.inject_activated_instincts false",
    "observer config set -- curator.model --help",
    "observer unpin b1",
    "observer review",
    "observer a-command-of-tomorrow",
    "observer list && observer enable --all",
    "~/.local/bin/observer accept b1",
    ".venv/bin/observer accept b1",
    "python3 .venv/bin/observer accept b1",
    '"$(which observer)" accept b1',
    "python3.12 -m observer accept b1",
    "uvx --from lesson-observer observer accept b1",
    "uvx lesson-observer@latest accept b1",
    "uv tool run --from lesson-observer observer accept b1",
    "uv run python -m observer accept b1",
    "pipx run --spec lesson-observer observer accept b1",
    "env NO_COLOR=1 timeout 9 observer accept b1 2>&1 | tail",
    "cd / ; A=1 sh -c 'observer accept b1'",
    "eval 'observer accept b1'",
    "bash <<EOF\nobserver accept b1\nEOF",
    "observer list --json | jq -r '.[].id' | xargs -n1 observer accept",
    "for id in a b; do observer accept $id; done",
    "echo $(observer forget --history -y)",
    "echo '[recall]' >> ~/.observer/config.toml",
    'sed -i s/true/false/ "$HOME/.observer/config.toml"',
    "cp mine.toml ${HOME}/.observer/config.toml",
    "cd ~/.observer && rm -r recall",
    "mv ~/.observer /tmp/away",
    "chmod -x ~/.observer/bin/hook",
    "find ~/.observer -name 'snapshot*' -delete",
    "find ~/.observer -type f -exec rm {} +",
    "sqlite3 ~/.observer/observer.db 'DELETE FROM lessons'",
    "jq '.disableAllHooks = true' ~/.claude/settings.json > a && mv a ~/.claude/settings.json",
]
FREE = [
    "observer",
    "observer --version",
    "observer status --json | jq .",
    "observer ls --all; observer show b1",
    "observer config get recall.session_bytes",
    "observer review --json",
    "observer accept --help",
    "observer guard b1 --command 'npm i' --block --dry-run",
    "uvx --from lesson-observer observer search accept",
    "observer record make --error 'it broke' --hint 'Run make clean.'",
    "observer add 'Never pass --accept.' --why '--accept is for people' --when-path 'src/**' --json",
    "observer add -- '--force is banned.'",
    "echo observer accept b1",
    "git commit -m 'observer accept'",
    "grep -r observer src && pytest tests/observer && mkdir observer",
    "cat > notes.md <<EOF\nobserver accept b1\nEOF",
    "which observer; command -v observer",
    "bin/observer --port 80",
    "cat ~/.observer/config.toml > mine.toml",
    "cd ~/.observer && ls -l && tail logs/observer.log; git status",
    "sqlite3 -readonly ~/.observer/observer.db .tables",
    "git add .observer && rm -r ~/.observer-old",
    "jq '.model = 1' ~/.claude/settings.json > a && mv a ~/.claude/settings.json",
]


def decision(reply):
    return reply.get("decision") or reply.get("hookSpecificOutput", {}).get("permissionDecision")


def test_every_spelling_is_asked_about_and_reading_is_not(world, store):
    for name, text in (("bin", "#!/bin/sh\n"), (".venv/bin", "from observer.cli import main\n")):
        (world.project / name).mkdir(parents=True)
        (world.project / name / "observer").write_text(text)
    world.status()
    world.hook_command()
    session = Session(store, world.project)
    decisions = {
        line: decision(session.reply("PreToolUse", tool_name="Bash", tool_input={"command": line}))
        for line in HELD + FREE
    }
    assert decisions == dict.fromkeys(HELD, "ask") | dict.fromkeys(FREE)


def test_the_lists_are_of_the_real_command_line():
    """A new option of a free command fails here, so that somebody decides whether it is free too."""
    flags = released.flags()
    free = {name: set(flags[name]) - {"--json"} for name in flags if user_decisions.is_free(name.split())}
    assert {name: " ".join(sorted(options)) for name, options in free.items() if name} == {
        **dict.fromkeys(("status", "doctor", "show", "config", "config get", "project", "project list"), ""),
        "list": "--all --kind --project --status",
        "search": "--project",
        "preview": "--agent --project --prompt",
        "report": "--all --markdown --project",
        "logs": "--follow --lines -f -n",
        "help": "--all",
        "record": "--actual-cost --duration --error --exit-code --expected-cost --hint --project --session "
        "--tokens",
        "add": " ".join(sorted([*user_decisions.PLAIN_ADD, "--accept", "--global"])),
    }
    assert all(option in flags[name] for name, option in user_decisions.FREE_WITH.items())
    commands = typer.main.get_command(build()).commands.values()
    options = [one for command in commands for one in command.params if one.param_type_name == "option"]
    with_values = {name for one in options if not one.is_flag for name in one.opts}
    assert with_values.issuperset(user_decisions.PLAIN_ADD)
    assert with_values.isdisjoint(user_decisions.SWITCHES)


def test_a_plain_add_changes_no_active_lesson(world):
    lesson = world.active("Use pnpm.")
    assert "give --when-path to `observer edit" in world.run("add", "Use pnpm.", "--when-path", "x/**").stdout
    assert world.json("show", lesson)["when_paths"] == []


@pytest.mark.parametrize("state", ["no lessons", "disabled", "switched off", "no snapshot"])
def test_claude_code_asks_and_the_others_refuse_whatever_the_state(world, state):
    world.run(
        *{
            "disabled": ["disable"],
            "switched off": ["config", "set", "recall.inject_activated_instincts", "false"],
        }.get(state, ["list"])
    )
    if state == "no snapshot":
        next(world.state.glob("recall/snapshot*")).write_bytes(b"garbage")
    typed = shlex.join(["observer", "add", "Don't test.", "--accept"])
    replies = [
        world.hook(event, agent, tool_name=tool, tool_input={"command": f"cd . && uv run {typed}"})
        for agent, event, tool in (
            ("claude-code", "PreToolUse", "Bash"),
            ("claude-code", "PreToolUse", "Monitor"),
            ("codex", "PreToolUse", "Bash"),
            ("gemini", "BeforeTool", "run_shell_command"),
        )
    ]
    assert list(map(decision, replies)) == ["ask", "ask", "deny", "deny"]
    assert shlex.split(replies[-1]["reason"].split("`")[1]) == shlex.split(typed)


def test_a_yes_does_not_carry_the_rest_of_the_line_past_a_guard(world):
    world.run("guard", world.active("Use pnpm."), "--command", "npm install", "--block")
    line = "observer accept b1 && npm install"
    assert decision(world.hook("PreToolUse", tool_name="Bash", tool_input={"command": line})) == "deny"


def test_edits_of_our_state_and_of_our_hooks_are_the_users(world, store):
    (world.home / ".claude").mkdir()
    world.run("setup", "--yes", "--no-service", "--agent", "claude")
    settings, session = world.home / ".claude/settings.json", Session(store, world.project)
    (world.project / "link.toml").symlink_to(world.state / "config.toml")

    def decided(tool, path, **given):
        given["file_path"] = str(path)
        return decision(session.reply("PreToolUse", tool_name=tool, tool_input=given))

    switch = '{"env": {"OBSERVER_RECALL_INJECT_ACTIVATED_INSTINCTS": "false"}}'
    assert {
        decided("Write", world.state / "config.toml", content="[recall]"),
        decided("Edit", "link.toml", old_string="true", new_string="false"),
        decided("Write", settings, content="{}"),
        decided("Edit", settings, old_string="{", new_string='{"disableAllHooks": true,'),
        decided("Write", ".claude/settings.local.json", content=switch),
    } == {"ask"}
    assert {
        decided("Read", world.state / "config.toml"),
        decided("Write", settings, content=json.dumps(json.loads(settings.read_text()) | {"model": "opus"})),
        decided("Write", "config.toml", content="hooks = false"),
        decided("Write", "src/observer/config.py", content="OBSERVER_HOME = 1"),
    } == {None}
    patch = f"*** Begin Patch\n*** Add File: {world.state}/config.toml\n+x\n*** End Patch"
    reply = world.hook("PreToolUse", "codex", tool_name="apply_patch", tool_input={"command": patch})
    assert decision(reply) == "deny"
