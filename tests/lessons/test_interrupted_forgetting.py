"""However a forget ends, the next command finishes it, and until then `status` says so."""

import json
import resource
import shutil
import subprocess
import sys

import pytest
from support.machine import KEY, readable
from support.world import SOAK, wait_for

from observer.config.settings import Home
from observer.sync.folder import save

PRIVATE = "Never deploy to the zanzibar cluster."
# Forgets, and prints how many SQL statements followed the job's record, unless it is killed at one of them.
FORGET_UNTIL = """
import os, sqlite3, sys
from observer.cli import main
statements, connect, until = [], sqlite3.connect, int(sys.argv.pop())
def trace(sql):
    if statements or sql.startswith("REPLACE INTO meta VALUES ('forgetting'"):
        statements.append(sql)
        len(statements) == until and os.kill(os.getpid(), 9)
    if sql == "DELETE FROM meta WHERE key = 'forgetting'":
        print(len(statements), flush=True)
def traced(*arguments, **options):
    connection = connect(*arguments, **options)
    connection.set_trace_callback(trace)
    return connection
sqlite3.connect = traced
main()
"""
KILLS = 25 if SOAK else 5


def log(world, padding=0):
    said = {"event": "message", "role": "user", "session": "private", "cwd": str(world.project)}
    lines = [said | {"text": PRIVATE}]
    lines += [said | {"session": "other", "cwd": "/elsewhere", "text": "on " * 300}] * padding
    world.run("enable")
    (world.state / "observations.jsonl").write_text("".join(json.dumps(line) + "\n" for line in lines))
    world.run("scan")
    (lesson,) = world.lessons()
    return lesson["id"]


@pytest.mark.slow
@pytest.mark.parametrize("moment", range(KILLS))
def test_a_forget_that_is_killed_is_finished_by_any_command(world, moment):
    def forget(home, until):
        arguments = ["forget", "--session", "private", "--yes", str(until)]
        environment = world.env | {"OBSERVER_HOME": str(home)}
        return subprocess.run(
            [sys.executable, "-c", FORGET_UNTIL, *arguments], env=environment, capture_output=True, text=True
        )

    world.run("accept", log(world))
    rehearsal = shutil.copytree(world.state, world.root / "rehearsal")
    statements = next(int(line) for line in forget(rehearsal, 0).stdout.split("\n") if line.isdigit())
    save(Home(world.state), KEY)
    world.run("sync", folder := world.root / "carried", "--yes")
    # From the first statement after the record's commit to near the end.
    assert forget(world.state, 3 + int(0.9 * statements * moment / (KILLS - 1))).returncode == -9
    assert "Finished a forget" in world.run("list").stderr
    assert b"zanzibar" not in world.stored_bytes() + readable(*folder.iterdir())
    assert world.status()["healthy"]


@pytest.mark.parametrize("finish", ["the same command", "the daemon"])
def test_on_a_full_disk_status_is_unhealthy_until_it_is_finished(world, finish):
    lesson = log(world, padding=3000)
    full = {
        "real_process": True,
        "preexec_fn": lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (2**21, 2**21)),
    }
    world.run("forget", "--lesson", lesson, "--yes", code=1, **full)
    assert any("forget" in problem for problem in world.json("status", code=None, **full)["problems"])
    if finish == "the daemon":
        world.start("run")
        wait_for(lambda: b"zanzibar" not in (world.state / "observations.jsonl").read_bytes())
        wait_for(lambda: world.status()["healthy"])
    else:
        assert "Forgotten" in world.run("forget", "--lesson", lesson, "--yes").stdout
    assert b"zanzibar" not in world.stored_bytes()
