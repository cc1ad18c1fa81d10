"""What `status` says about the hooks."""

import json
import shutil
import subprocess
import sys
import time

import pytest
from support.real_agents import Agents

from observer.agents.spec import AGENTS
from observer.core.model import Notice, Problem
from observer.core.project import locate
from observer.install import plan
from observer.lessons.reach import Reach


def set_up(world, store, name):
    agents = plan.profiles_to_set_up(store.home, [AGENTS[name]])
    choices = plan.Choices(agents, None, False, locate(str(world.project)), False, False)
    for step in plan.plan(store.home, choices).steps:
        step.apply(store)


def found(store):
    findings = list(Reach(store).findings())
    return tuple([item.detail for item in findings if isinstance(item, kind)] for kind in (Problem, Notice))


def change(path, edit):
    data = json.loads(path.read_text())
    edit(data)
    path.write_text(json.dumps(data))


CLAUDE, GEMINI = ".claude/settings.json", ".gemini/settings.json"
BREAKAGES = {
    "all removed": (CLAUDE, lambda data: data.pop("hooks"), "are missing"),
    "the start removed": (CLAUDE, lambda data: data["hooks"].pop("SessionStart"), "are missing"),
    "claude off": (CLAUDE, lambda data: data.update(disableAllHooks=True), "disableAllHooks"),
    "gemini off": (GEMINI, lambda data: data.update(hooksConfig={"enabled": False}), "hooksConfig.enabled"),
    "damaged": (GEMINI, lambda data: data.update(hooks=[]), "Cannot parse"),
}


@pytest.mark.parametrize(("name", "edit", "cause"), BREAKAGES.values(), ids=BREAKAGES)
def test_hooks_that_cannot_run_are_a_problem(world, store, name, edit, cause):
    for agent in ("claude-code", "gemini"):
        set_up(world, store, agent)
    assert found(store) == ([], [])
    change(world.home / name, edit)
    (problem,), notices = found(store)
    assert cause in problem and name in problem and not notices


def test_a_launcher_whose_python_is_gone_is_a_problem(world, store):
    set_up(world, store, "claude-code")
    store.home.launcher.write_text(store.home.launcher.read_text().replace(sys.executable, "/gone/python"))
    assert "cannot run" in world.json("status", code=1)["problems"][0]


@pytest.mark.parametrize(
    "edit",
    [
        lambda data: data["hooks"].pop("SubagentStart"),
        lambda data: data["hooks"]["PreToolUse"][0].update(matcher="Bash|Edit|MultiEdit|Write|NotebookEdit"),
    ],
    ids=["an event", "a tool"],
)
def test_a_hook_that_an_upgrade_added_is_a_problem_until_setup(world, store, edit):
    set_up(world, store, "claude-code")
    change(world.home / CLAUDE, edit)
    (problem,), notices = found(store)
    assert not notices and "out of date" in problem and "observer setup" in problem
    set_up(world, store, "claude-code")
    assert found(store) == ([], [])


def test_a_project_that_turns_hooks_off_is_named(world, store):
    set_up(world, store, "claude-code")
    (world.project / ".claude").mkdir()
    (world.project / ".claude/settings.local.json").write_text('{"disableAllHooks": true}')
    assert "settings.local.json turns hooks off" in found(store)[1][0]


@pytest.mark.parametrize(
    ("levels", "is_named"),
    [
        ({}, False),
        ({"shop": "DO_NOT_TRUST"}, True),
        ({".": "DO_NOT_TRUST"}, True),
        ({".": "DO_NOT_TRUST", "shop": "TRUST_FOLDER"}, False),
        ({".": "DO_NOT_TRUST", "elsewhere": "TRUST_PARENT"}, False),
        ({"sho": "DO_NOT_TRUST"}, False),
    ],
)
def test_a_project_that_gemini_does_not_trust_is_named(world, store, levels, is_named):
    set_up(world, store, "gemini")
    rules = {str(world.root / name): level for name, level in levels.items()}
    (world.home / ".gemini/trustedFolders.json").write_text(json.dumps(rules))
    problems, notices = found(store)
    assert (problems, [f"does not trust {world.project}" in one for one in notices]) == (
        [],
        [True] * is_named,
    )
    change(world.home / GEMINI, lambda data: data.update(security={"folderTrust": {"enabled": False}}))
    assert found(store) == ([], [])


def test_an_agent_that_was_uninstalled_is_no_problem_unless_it_was_the_last(world, store):
    set_up(world, store, "claude-code")
    set_up(world, store, "gemini")
    shutil.rmtree(world.home / ".claude")
    assert found(store) == ([], [])
    shutil.rmtree(world.home / ".gemini")
    (problem,), _ = found(store)
    assert "No agent is set up" in problem


@pytest.mark.slow
@pytest.mark.parametrize("switch", ["hooks", "codex_hooks"])
def test_status_agrees_with_the_real_codex(world, store, server, switch):
    agents, config, lesson = Agents(world, server), world.home / ".codex/config.toml", "Keep replies short."
    config.write_text('mcp_servers.docs = { command = "docs", enabled = false }\n' + config.read_text())
    set_up(world, store, "codex")
    world.active(lesson)
    assert "Not trusted" in found(store)[0][0]
    agents.trust_codex_hooks()
    assert found(store) == ([], []) and lesson in agents.codex("hello")[0]
    config.write_text(f"{config.read_text()}\n[features]\n{switch} = false\n")
    assert f"features.{switch}" in found(store)[0][0] and lesson not in agents.codex("hello")[0]


@pytest.mark.slow
def test_the_real_gemini_runs_the_hooks_and_the_server_of_a_file_with_comments(world, store, server):
    agents, path = Agents(world, server), world.home / GEMINI
    path.write_text(path.read_text().replace("{", "{ // mine\n /* too */", 1))
    set_up(world, store, "gemini")
    world.active("Keep replies short.")
    world.env["GEMINI_CLI_TRUST_WORKSPACE"] = "true"
    request = agents.gemini("hello")[0]
    assert "Keep replies short." in request and "search_lessons" in request


def test_the_check_imports_nothing_heavy():
    code = "import sys, observer.install.json_hooks; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert {"tomlkit", "typer", "rich", "anthropic"}.isdisjoint(loaded)


def test_hooks_that_are_installed_but_never_called_are_named(world):
    def is_named():
        world.scan("--no-curate")
        return any("allowManagedHooksOnly" in notice for notice in world.status()["notices"])

    (world.home / ".claude").mkdir(exist_ok=True)
    world.run("setup", "--yes", "--no-service")
    for name in ("early", "earlier", "earliest"):
        world.transcript(name).user(f"fix the {name} test")
    assert not is_named()
    for name in ("one", "two", "three"):
        world.transcript(name).when(time.time()).user(f"fix test {name}")
    assert is_named()
    world.hook("SessionStart", session="three")
    assert not is_named()
