"""What a guard saw under an earlier release cannot be measured again once the events have aged out."""

import shutil
import sqlite3
from contextlib import closing

from support.world import CHECKOUT


def test_the_lapses_that_the_latest_guard_saw_outlive_the_upgrade(world):
    shutil.copytree(CHECKOUT / "tests/fixtures/release-0.2.0/home", world.state)
    with closing(sqlite3.connect(world.state / "observer.db")) as database, database:
        database.execute(
            "UPDATE outputs SET path = replace(path, '/home/dev/.observer', ?)", [str(world.state)]
        )
        version, lesson = database.execute("SELECT max(id), lesson_id FROM guard_versions").fetchone()
        database.execute("DELETE FROM events")
        database.execute("DELETE FROM sightings")
        for session, what in (("one", f"met:{version}"), ("two", "met:0")):
            database.execute("INSERT INTO sightings VALUES (?, ?, ?, 0)", [lesson, session, what])
    assert [world.json("show", lesson)["proof"]["before"]["lapses"] for _ in range(2)] == [1, 1]
