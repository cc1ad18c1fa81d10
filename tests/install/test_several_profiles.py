"""Several profiles on one machine, and one settings file on several machines."""

import json
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest
from support.transcripts import Transcript
from support.world import World

from observer.agents.spec import AGENTS
from observer.config import profiles
from observer.install import hooks

RULE = "Seed the database before the tests."


def set_up(world, *options, code=0, **variables):
    shell = world.env
    world.env = shell | {name: str(value) for name, value in variables.items()}
    done = world.run("setup", "--yes", "--no-service", *options, code=code)
    world.env = shell
    return done


def start_hooks(world, path):
    """What the SessionStart hooks of a settings file print, errors included."""
    request = json.dumps({"hook_event_name": "SessionStart", "cwd": str(world.project)})
    return [
        subprocess.check_output(
            hook["command"], shell=True, input=request, env=world.env, text=True, stderr=subprocess.STDOUT
        )
        for group in json.loads(path.read_text())["hooks"]["SessionStart"]
        for hook in group["hooks"]
    ]


@pytest.fixture
def both(world):
    folders = [world.root / "elsewhere" / "work", world.home / ".claude"]
    set_up(world, "--agent", "claude", CLAUDE_CONFIG_DIR=folders[0])
    set_up(world, "--agent", "claude")
    return folders


def test_every_profile_is_read_hooked_checked_and_cleaned(world, both):
    world.active(RULE)
    for number, folder in enumerate(both):
        Transcript(folder / "projects/shop/one.jsonl", f"s{number}", world.project).user(f"hello {number}")
        assert [RULE in told for told in start_hooks(world, folder / "settings.json")] == [True]
    world.run("scan")
    assert world.status()["events"]["messages"] == 2

    (both[0] / "settings.json").write_text("{}")
    assert f"missing from {both[0]}/settings.json" in world.run("doctor", code=1).stdout
    set_up(world)
    world.run("doctor")

    world.run("setup", "--remove", "--yes")
    left = [path for folder in (world.home, *both) for path in folder.glob("*.json")]
    assert [path for path in left if "observer" in path.read_text()] == []
    assert json.loads((world.state / profiles.FILE).read_text()) == {}


def test_one_profile_can_be_removed_alone(world, both):
    set_up(world, "--remove", "--agent", "claude", CLAUDE_CONFIG_DIR=both[0])
    assert [(folder / "settings.json").exists() for folder in both] == [False, True]
    assert world.status()["healthy"]


def test_a_backup_of_a_profile_is_not_set_up(world):
    set_up(world, "--agent", "claude")
    shutil.copytree(world.home / ".claude", world.home / ".claude.bak")
    assert "Nothing to change" in set_up(world).stdout


def as_released(store, agent, launcher=None):
    """Write an agent's hooks with the command of release 0.1.0."""
    path, groups = Path(agent.hooks_file()), hooks.installer(store.home, agent).groups()
    for (group,) in groups.values():
        group["hooks"][0]["command"] = (
            f"{shlex.quote(str(launcher or store.home.launcher))} {agent.name} || true"
        )
    path.parent.mkdir(exist_ok=True)
    path.write_text(json.dumps({"hooks": groups}))
    return path


def test_profiles_that_the_release_set_up_are_found_without_setup(world, store):
    work = AGENTS["claude-code"].at(str(world.home / ".claude-work"))
    as_released(store, work)
    (world.home / ".claude-never-set-up").mkdir()
    hooks.adopt_profiles(store.home, ["claude-code"])
    assert [one.folder() for one in profiles.remembered(store.home)] == [work.folder()]


def test_hooks_that_went_missing_under_the_release_are_still_missed(world, store):
    (world.home / ".claude").mkdir()
    hooks.adopt_profiles(store.home, ["claude-code"])
    assert any("hooks are missing" in problem for problem in world.status()["problems"])


@pytest.mark.parametrize("name", ["claude-code", "codex", "gemini"])
def test_released_entries_are_replaced_in_place_and_removed(world, store, name):
    path = as_released(store, AGENTS[name])
    set_up(world, "--agent", name)
    assert json.loads(path.read_text())["hooks"] == hooks.installer(store.home, AGENTS[name]).groups()
    as_released(store, AGENTS[name])
    set_up(world, "--remove")
    assert json.loads(path.read_text()) == {}


def test_released_entries_of_another_machine_are_replaced_and_another_homes_are_kept(world, store):
    path = as_released(store, AGENTS["claude-code"], "/Users/someone/.observer/bin/hook")
    set_up(world, "--agent", "claude")
    assert "/Users/someone" not in path.read_text() and len(start_hooks(world, path)) == 1
    set_up(world, "--agent", "claude", OBSERVER_HOME=world.home / ".observer-second")
    assert len(start_hooks(world, path)) == 2


def test_settings_carried_to_another_machine_are_silent_there_until_setup_and_then_unchanged(world):
    set_up(world, "--agent", "claude", "--agent", "gemini")
    laptop, names = World(world.root / "a laptop"), [".claude/settings.json", ".gemini/settings.json"]
    for name in names:
        (laptop.home / name).parent.mkdir()
        (laptop.home / name).write_text((world.home / name).read_text())
    assert start_hooks(laptop, laptop.home / names[0]) == [""]
    set_up(laptop)
    laptop.active(RULE)
    assert [RULE in told for told in start_hooks(laptop, laptop.home / names[0])] == [True]
    assert all((laptop.home / name).read_text() == (world.home / name).read_text() for name in names)


def test_a_workflow_becomes_a_skill_where_gemini_looks(world):
    set_up(world, "--agent", "gemini")
    world.active("Release: tag, build, upload.", "--kind", "workflow")
    assert len(list(world.project.glob(".agents/skills/*/SKILL.md"))) == 1
