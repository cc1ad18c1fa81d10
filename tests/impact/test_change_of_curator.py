"""The report after a change of curator."""

import time

from observer.core.model import Progress
from observer.core.times import DAY


def test_fewer_repeats_are_no_yes_once_offline_has_taken_over_from_a_model(world, store):
    for number in range(6):
        world.transcript(f"before{number}").when(time.time() - DAY + number).user("Always use pnpm.")
    world.scan()
    earlier = store.sessions.of_project(None)
    world.run("accept", world.lessons()[0]["id"])
    for number in range(6):
        world.transcript(f"after{number}").when(time.time() + 5).user("hello")
    world.scan()
    assert world.json("report")["repeats"]["answer"] == "Yes."
    with store.transaction():
        store.events.restage(earlier, [Progress.SEEN_OFFLINE], Progress.DONE)
    repeats = world.json("report")["repeats"]
    assert repeats["answer"] == "Not clearly." and "a model" in repeats["because"]
