"""OpenCode's plugin: its installer, and how it behaves when the hook does not answer."""

import json
import subprocess

import pytest
from support.world import tool

SETUP = ("setup", "--yes", "--no-service", "--agent", "opencode")
DRIVER = """
const hooks = await (await import(process.argv[1])).default.server({ client: {}, directory: process.cwd() })
const system = [], args = { command: "npm i " + "x".repeat(200000) }
await Promise.all([
  hooks["experimental.chat.system.transform"]({ sessionID: "s" }, { system }),
  hooks["tool.execute.before"]({ sessionID: "s", tool: "bash" }, { args }),
])
console.log(JSON.stringify(system))
process.exit()
"""


@pytest.fixture
def plugin(world):
    return world.home / ".config/opencode/plugins/observer.js"


def test_setup_writes_one_file_and_removal_leaves_nothing(world, plugin):
    plugin.parents[1].mkdir(parents=True)
    assert str(plugin) in world.run("setup", "--yes", "--no-service").stdout
    assert "Nothing to change" in world.run(*SETUP).stdout
    assert world.status()["healthy"] and str(plugin) in world.run("doctor").stdout
    world.active("Use pnpm.")
    assert "Use pnpm." in world.run("preview", "--agent", "opencode").stdout

    plugin.write_text(plugin.read_text() + "// changed\n")
    assert "out of date" in world.status()["problems"][0]
    world.run(*SETUP)
    assert world.status()["healthy"]
    world.run("setup", "--remove", "--yes")
    assert list(plugin.parents[1].iterdir()) == []


def test_the_hook_knows_opencodes_arguments(world, plugin):
    world.run(*SETUP)
    world.run("guard", world.active("Leave the API alone."), "--path", "gen/**", "--block")
    world.run("guard", world.active("No debugger."), "--adds", "debugger")

    def call(event, name, **given):
        return json.dumps(world.hook(event, "opencode", tool_name=name, tool_input=given))

    patch = "*** Begin Patch\n*** Add File: gen/a.js\n+x\n*** End Patch"
    assert "deny" in call("PreToolUse", "apply_patch", patchText=patch)
    assert "deny" in call("PreToolUse", "shell", command="echo x > a.js", workdir="gen")
    assert "only the user decides" in call("PreToolUse", "write", path=str(plugin), content="")
    edit = {"filePath": "a.js", "oldString": "x", "newString": "debugger"}
    assert call("PreToolUse", "edit", **edit) == "{}"
    assert "No debugger." in call("PostToolUse", "edit", **edit)


def test_a_plugin_of_the_users_own_stays(world, plugin):
    plugin.parent.mkdir(parents=True)
    plugin.write_text("// mine\n")
    done = world.run(*SETUP, code=1)
    assert "is not observer's plugin" in done.stdout + done.stderr
    world.run("setup", "--remove", "--yes")
    assert plugin.read_text() == "// mine\n"


@pytest.mark.parametrize("launcher", [None, "echo not json", "echo null", "exit 2", "exec /bin/sleep 20"])
def test_a_hook_that_is_gone_broken_or_stuck_stops_nothing(world, plugin, launcher):
    world.run(*SETUP)
    hook = world.state / "bin/hook"
    hook.write_text(f"#!/bin/sh\n{launcher}\n") if launcher else hook.unlink()
    (module := world.root / "plugin.mjs").write_text(plugin.read_text())
    command = [tool("node"), "--input-type=module", "-e", DRIVER, module]
    assert json.loads(subprocess.check_output(command, env=world.env, timeout=15)) == []
