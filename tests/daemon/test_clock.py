"""A wrong clock stops nothing, and costs nothing."""

import os
import time
from unittest import mock

from support.transcripts import typed
from support.world import wait_for

from observer.config.settings import Settings
from observer.core.times import DAY
from observer.daemon import jobs
from observer.daemon.process import Daemon

SHIFTED_CLOCK = """
import datetime, pathlib, time
real = time.time
time.time = lambda: real() + float(pathlib.Path(__file__).with_name("shift").read_text() or 0)
class Shifted(datetime.datetime):
    now = classmethod(lambda cls, tz=None: cls.fromtimestamp(time.time(), tz))
datetime.datetime = Shifted
"""


def tidy_after(store, *days):
    start = time.time()
    for day in days:
        with mock.patch("time.time", return_value=start + day * DAY):
            assert jobs.tidy(store, Settings()) == []


def test_the_daemon_goes_on_curating_when_the_clock_is_put_back(world):
    (world.bin / "sitecustomize.py").write_text(SHIFTED_CLOCK)
    (shift := world.bin / "shift").write_text(str(DAY))
    world.real_processes = True  # only a new Python loads the shifted clock
    world.env["PYTHONPATH"] = str(world.bin)
    world.run("enable")
    world.transcript("before").user("Always use pnpm.")
    world.daemon()
    wait_for(world.lessons)
    shift.write_text("0")
    world.transcript("after").user("Never use tabs.")
    wait_for(lambda: len(world.lessons()) == 2)


def test_the_daemon_touches_its_lock_as_soon_as_the_machine_wakes(store):
    daemon, lock = Daemon(store.home), store.home.daemon_lock
    lock.touch()
    daemon._heartbeat()
    os.utime(lock, (0, 0))
    with mock.patch("time.time", return_value=time.time() + DAY):  # the monotonic clock stops during sleep
        daemon._heartbeat()
    assert lock.stat().st_mtime > 0


def test_a_clock_that_is_far_ahead_for_a_while_deletes_and_archives_nothing(world, store):
    world.transcript().user("Always use pnpm.")
    world.scan()
    before = world.lessons()
    tidy_after(store, 400, 400.5, 402, 0, 400, 1)
    assert (typed(store), world.lessons()) == (["Always use pnpm."], before)


def test_time_that_has_really_passed_counts_even_for_someone_who_rarely_scans(world, store):
    world.transcript().user("Always use pnpm.")
    world.scan()
    tidy_after(store, 30, 60, 89, 200)
    assert typed(store) == ["Always use pnpm."]
    tidy_after(store, 230)
    assert (typed(store), world.lessons()[0]["status"]) == ([], "archived")
