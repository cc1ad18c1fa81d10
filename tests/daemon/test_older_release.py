import fcntl
import os

import pytest

from observer import __version__


@pytest.mark.parametrize(
    ("written", "named"),
    [("{pid}\n", "an older release"), ("{pid} 0.2.9\n", "observer 0.2.9")],
    ids=["as 0.1.0 and 0.2.0 write it", "with a version"],
)
def test_a_daemon_of_an_older_release_is_named_with_the_remedy(world, store, written, named):
    store.meta.set("daemon_problems", {"upkeep": "The database is from a newer version."})
    with store.home.daemon_lock.open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        print(written.format(pid=os.getpid()), end="", file=lock, flush=True)
        (problem,) = world.status()["problems"]
        assert f"(pid {os.getpid()}) still runs {named}, and this is observer {__version__}" in problem
        assert "`observer stop`, then `observer start`" in problem
        assert problem in world.run("doctor", code=1).stdout
    assert world.status()["problems"] == []


def test_a_daemon_of_this_release_is_no_problem_after_an_older_one(world, store):
    store.home.daemon_lock.write_text("4000000\n")
    daemon = world.daemon()
    status = world.status()
    assert status["problems"] == [] and status["daemon"]["pid"] == daemon.pid
