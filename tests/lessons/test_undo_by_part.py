import pytest
from support.machine import settle

from observer.core.errors import ObserverError

OLD, NEW = "Use pnpm.", "Use pnpm, never npm."


def test_a_pin_on_another_machine_leaves_the_undo_of_an_edit_here(pair):
    a, b = pair
    lesson = a.active(OLD)
    settle(a, b)
    a.take("edit", lesson, text=NEW)
    b.take("pin", lesson)
    settle(a, b)
    a.take("undo", lesson)
    settle(a, b)
    for machine in pair:
        found = machine.store.lessons.get(lesson)
        assert (found.text, found.pinned, found.active) == (OLD, True, True)


def test_an_edit_on_another_machine_ends_the_undo_of_an_edit_here(pair):
    a, b = pair
    lesson = a.active(OLD)
    a.take("edit", lesson, text=NEW)
    settle(a, b)
    b.take("edit", lesson, text="Use bun.")
    settle(a, b)
    with pytest.raises(ObserverError, match="nothing to undo"):
        a.take("undo", lesson)


def test_undo_keeps_what_the_curator_added_since(pair):
    a, _ = pair
    lesson = a.learn(OLD, "first")
    a.take("edit", lesson, when_paths=["web/**"])
    a.learn(OLD.lower(), "second")
    earned = a.store.lessons.get(lesson).confidence
    undone = a.take("undo", lesson)
    assert (undone.when_paths, undone.confidence) == ([], earned) and earned > undone.starting_confidence
