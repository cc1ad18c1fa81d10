"""The tests call the command in their own process. That must look the same as a real one."""

import gc
import os
import sys

import pytest


@pytest.mark.parametrize(
    "arguments", [["list", "--all"], ["show", "nothing"], ["list", "--nonsense"], ["status"], []], ids=str
)
def test_a_call_gives_what_a_real_process_gives(world, arguments):
    world.active("Write naïve with its dots.")
    world.run("status")  # it gives some advice only once
    ours, real = (world.run(*arguments, code=None, real_process=is_real) for is_real in (False, True))
    assert (ours.returncode, ours.stdout, ours.stderr) == (real.returncode, real.stdout, real.stderr)


def test_a_call_leaves_nothing_behind(world):
    def state():
        return dict(os.environ), os.getcwd(), sys.argv, sys.stdin, sys.stdout, sorted(os.listdir("/dev/fd"))

    gc.collect()  # what earlier tests left open must not close meanwhile
    before = state()
    world.run("demo", cwd=world.home)  # it changes HOME
    world.run("show", "nothing", code=1)
    assert state() == before
