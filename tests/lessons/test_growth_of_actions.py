"""The database's work for an action grows in step with the lessons that it is taken on."""

import pytest

from observer.config.settings import Home
from observer.core.model import Kind
from observer.lessons import actions, forget
from observer.lessons.changes import transaction
from observer.store.store import Store

STEPS_PER_TICK = 100


def ticks(home, count, name):
    """Count the steps of SQLite's virtual machine, which do not depend on the machine's load."""
    with Store(Home(home)) as store:
        with transaction(store, "curator") as ledger:
            lessons = [ledger.new(None, Kind.RULE, f"Run check {number}.") for number in range(count)]
            for lesson in lessons:
                ledger.record(lesson, "queue")
        ids, counted = [lesson.id for lesson in lessons], []
        if name in ("undo", "undo as one", "forget"):
            actions.perform(store, "accept", ids, as_one=name == "undo as one")
        store.database._connection.set_progress_handler(lambda: counted.append(None), STEPS_PER_TICK)
        if name == "forget":
            forget.begin(store, forget.of_lessons(store, ids))
            forget.finish(store)
        else:
            actions.perform(store, name.removesuffix(" as one"), ids)
        return len(counted)


@pytest.mark.parametrize("name", ["accept", "dismiss", "undo", "undo as one", "forget"])
def test_ten_times_the_lessons_cost_at_most_twelve_times_the_work(world, name):
    assert ticks(world.root / "large", 300, name) < 12 * ticks(world.root / "small", 30, name)
