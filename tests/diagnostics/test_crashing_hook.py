"""A hook that crashes is silent for agents, and loud for `doctor` and the tests."""

import json
import shutil
import subprocess
from pathlib import Path

import pytest

import observer
from observer.recall import dispatch

PACKAGE = Path(observer.__file__).parent


@pytest.fixture
def broken(world):
    """Set up from a copy of observer whose hook crashes after its reply."""
    copy = shutil.copytree(PACKAGE, world.root / "packages" / "observer")
    with open(copy / Path(dispatch.__file__).relative_to(PACKAGE), "a") as file:
        file.write("HookCall.record = lambda self: 1 / 0\n")
    world.env["PYTHONPATH"] = str(copy.parent)
    world.real_processes = True
    (world.home / ".claude").mkdir()
    world.run("setup", "--yes", "--no-service")


def test_doctor_reports_the_cause(world, broken):
    assert (
        "It failed on a test lesson: ZeroDivisionError: division by zero."
        in world.run("doctor", code=1).stdout
    )


def test_the_crash_fails_a_test_but_never_reaches_an_agent(world, broken):
    with pytest.raises(AssertionError, match="ZeroDivisionError"):
        world.hook("SessionStart")
    world.env["OBSERVER_HOOK_STRICT"] = "1"
    request = json.dumps({"hook_event_name": "SessionStart", "cwd": str(world.project)}).encode()
    command = world.hook_command(strict=False)
    done = subprocess.run(command, shell=True, input=request, env=world.env, capture_output=True)
    assert (done.returncode, done.stderr) == (0, b"")
