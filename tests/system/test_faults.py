import os
import resource
import shutil
import sqlite3
import subprocess

import pytest
from support.world import CHECKOUT, OBSERVER, tool


def test_a_full_disk_names_the_remedy_and_loses_nothing(world):
    world.run("add", "Keep me.")
    transcript = world.transcript()
    for number in range(1000):
        transcript.user(f"message {number} " + "words " * 100)
    # Writes beyond a size limit fail as they do on a full disk, and setting one needs no privilege.
    full = world.scan(
        code=1,
        real_process=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (200_000, 200_000)),
    )
    assert "Free some disk space" in full.stderr
    world.scan()
    assert (world.status()["events"]["messages"], len(world.lessons())) == (1000, 1)


def test_an_unreadable_file_is_named_and_read_once_it_can_be(world):
    locked = world.transcript("a").user("locked").path
    world.transcript("b").user("open")
    locked.chmod(0)
    without_privilege = (
        [tool("setpriv"), "--bounding-set=-dac_override,-dac_read_search"] if os.geteuid() == 0 else []
    )
    done = subprocess.run(
        [*without_privilege, OBSERVER, "scan", "--all"], env=world.env, capture_output=True, text=True
    )
    assert (done.returncode, f"{locked}: permission denied. Fix its permissions" in done.stderr) == (1, True)
    assert (world.status()["healthy"], world.status()["events"]["messages"]) == (False, 1)
    locked.chmod(0o600)
    world.run("scan", "--all")
    assert world.json("status")["events"]["messages"] == 2


@pytest.mark.parametrize(
    "damage",
    [lambda data: b"garbage" * 1000, lambda data: data[:4096] + b"\xff" * (len(data) - 4096)],
    ids=["header", "pages"],
)
def test_a_damaged_database_is_left_alone_and_its_remedy_works(world, damage):
    world.active("Use pnpm.", "--trigger", "installing")
    database = world.state / "observer.db"
    database.write_bytes(damaged := damage(database.read_bytes()))
    for command in ("status", "list", "run"):
        assert "move it aside" in world.run(command, code=1).stderr
    assert (database.read_bytes(), "Use pnpm." in world.told()) == (damaged, True)
    database.rename(world.root / "aside.db")
    world.run("import", world.state / "instincts")
    assert [(one["text"], one["trigger"]) for one in world.lessons()] == [("Use pnpm.", "installing")]


def test_a_database_from_a_newer_version_is_refused_untouched(world):
    world.run("add", "Use pnpm.")
    connection = sqlite3.connect(world.state / "observer.db")
    connection.execute("PRAGMA user_version = 99")
    connection.close()
    before = (world.state / "observer.db").read_bytes()
    assert "Upgrade observer" in world.run("add", "More.", code=1).stderr
    assert (world.state / "observer.db").read_bytes() == before


def test_a_database_of_format_1_opens_whole(world):
    world.state.mkdir()
    shutil.copy(CHECKOUT / "tests" / "fixtures" / "format-1.db", world.state / "observer.db")
    status = world.status()
    assert (status["events"]["messages"], status["events"]["commands"]) == (12, 12)
    assert status["lessons"] == {"activated": 2, "dismissed": 1, "pending_review": 5}
    (found,) = world.json("search", "pnpm", "instead", "npm", "--project", "/home/dev/shop")[:1]
    lesson = world.json("show", found["id"])
    assert (lesson["text"], lesson["sessions"], lesson["guard"]["command"]) == (
        "Use pnpm instead of npm.",
        2,
        "npm install",
    )
    assert [change["action"] for change in lesson["history"]] == ["queue", "evidence", "accept", "guard"]
    assert world.told(cwd="/home/dev/shop").splitlines()[1:] == [
        "- Use pnpm instead of npm.",
        "- Keep replies short.",
    ]
    assert world.json("undo", lesson["id"])["guard"] is None
    assert "Read 0 new events" in world.run("scan", CHECKOUT / "src/observer/commands/examples").stdout
