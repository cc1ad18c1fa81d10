import json
import plistlib
import subprocess

import pytest
from support.world import CHECKOUT, tool

from observer.config.settings import Home
from observer.install import service

THEIRS = {
    "model": "ö",
    "hooks": {"SessionStart": [{"hooks": [{"type": "command", "command": "their-hook"}]}]},
}


def files_in(folder):
    return {
        path: path.read_bytes()
        for path in folder.rglob("*")
        if path.is_file() and ".observer" not in path.parts
    }


@pytest.fixture
def settings_file(world):
    (world.home / ".claude").mkdir()
    return world.home / ".claude" / "settings.json"


@pytest.mark.parametrize(("mark", "newline"), [("", "\n"), ("\ufeff", "\r\n")])
def test_setup_keeps_the_users_settings_and_remove_restores_every_byte(world, settings_file, mark, newline):
    real = world.home / "dotfiles.json"
    real.write_bytes(
        (mark + json.dumps(THEIRS, indent=4, ensure_ascii=False) + "\n").replace("\n", newline).encode()
    )
    real.chmod(0o640)
    settings_file.symlink_to(real)
    for folder in (".codex", ".gemini"):
        (world.home / folder).mkdir()
    (world.home / ".codex/config.toml").write_text('# mine\nmodel = "x"\n')
    before = files_in(world.home)

    assert str(settings_file) in world.run("setup", "--dry-run").stdout
    assert "--yes" in world.run("setup", code=2).stderr
    assert (files_in(world.home), world.state.exists()) == (before, False)

    world.run("setup", "--yes", "--no-service", "--capture")
    written = json.loads(real.read_bytes())
    assert (written["model"], written["hooks"]["SessionStart"][0]) == (
        "ö",
        THEIRS["hooks"]["SessionStart"][0],
    )
    assert written["hooks"]["PostToolUse"][0]["hooks"][0]["async"] is True
    assert (settings_file.is_symlink(), real.stat().st_mode & 0o777) == (True, 0o640)
    assert world.json("project", "list")[0]["enabled"]
    installed = files_in(world.home)
    assert "Nothing to change" in world.run("setup", "--yes", "--no-service").stdout
    assert files_in(world.home) == installed

    world.run("setup", "--remove", "--yes")
    assert files_in(world.home) == before


def test_without_a_service_manager_the_daemon_is_detached_and_its_absence_is_a_problem(world, settings_file):
    assert "detached" in world.run("setup", "--yes").stdout
    assert world.json("status")["daemon"]["running"]
    assert "Nothing to change" in world.run("setup", "--yes").stdout
    world.run("doctor")
    world.run("stop")
    assert "observer start" in world.json("status", code=1)["problems"][0]
    world.run("start")
    world.run("setup", "--remove", "--yes")
    assert world.json("status")["daemon"] == {"running": False, "pid": None, "installed": False}


def test_the_service_definitions_are_valid(world):
    home = Home(world.root / 'an "odd" 100% home')
    (unit := world.root / "observer.service").write_text(service.systemd_unit(home))
    for path in (unit, CHECKOUT / "systemd" / "observer.service"):
        verified = subprocess.run([tool("systemd-analyze"), "verify", path], capture_output=True, text=True)
        assert (verified.returncode, "observer.service" in verified.stderr) == (0, False), verified.stderr
    job = plistlib.loads(service.launchd_plist(home).encode())
    assert (job["ProgramArguments"][-1], job["EnvironmentVariables"]["OBSERVER_HOME"]) == (
        "run",
        str(home.root),
    )


BREAKAGES = {
    "hooks are missing": lambda world, path: path.write_text("{}"),
    "turns all hooks off": lambda world, path: path.write_text(
        json.dumps(json.loads(path.read_text()) | {"disableAllHooks": True})
    ),
    "another installation": lambda world, path: (world.state / "bin/hook").write_text("#!/bin/sh\n"),
    "no lesson is delivered": lambda world, path: world.run(
        "config", "set", "recall.inject_activated_instincts", "false"
    ),
    "ANTHROPIC_API_KEY is not set": lambda world, path: world.run(
        "config", "set", "curator.backend", "anthropic"
    ),
    "is damaged": lambda world, path: (world.state / "observer.db").write_text("garbage" * 1000),
}


@pytest.mark.parametrize(("finding", "damage"), BREAKAGES.items(), ids=BREAKAGES)
def test_doctor_names_what_breaks_the_loop(world, settings_file, finding, damage):
    world.run("setup", "--yes", "--no-service")
    damage(world, settings_file)
    problems = [
        check["detail"] for check in world.json("doctor", code=1)["checks"] if check["result"] == "problem"
    ]
    assert [finding in problem for problem in problems] == [True]
