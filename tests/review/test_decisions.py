"""Decisions that the terminal and the page share."""

import pytest
from msgspec.structs import replace

from observer.core.model import Guard
from observer.lessons import actions, views
from observer.lessons.changes import Options
from observer.review import decisions


def shown(store, *ids):
    return {name: views.detail(store, store.lessons.get(name)).seen for name in ids}


@pytest.mark.parametrize(
    ("name", "verb"), [("accept", "Activated"), ("dismiss", "Dismissed"), ("defer", "Deferred")]
)
def test_a_selections_summary_does_not_depend_on_the_wording_for_one_lesson(
    world, store, monkeypatch, name, verb
):
    ids = [world.json("add", text)["id"] for text in ("One.", "Two.")]
    monkeypatch.setitem(actions.ACTIONS, name, replace(actions.ACTIONS[name], message="Done with {id}."))
    assert decisions.decide(store, name, shown(store, *ids)).message.startswith(f"{verb}: 2 lessons.")


def test_guarding_a_candidate_accepts_it(world, store):
    name, guard = world.json("add", "Use pnpm.")["id"], Guard(commands=("npm",), once=True)
    (lesson,) = decisions.decide(store, "guard", shown(store, name), Options(guard=guard)).lessons
    assert lesson.active and lesson.guard.commands == ("npm",)


def test_a_guards_form_keeps_its_exceptions_while_its_rules_are_the_same(world, store):
    lesson = store.lessons.get(world.active("Test in the project's environment."))
    lesson.guard = Guard(commands=("pytest",), allow=("uv run pytest",))
    assert decisions.guard(lesson, {"command": "pytest"}, "block").allow == ("uv run pytest",)
    assert decisions.guard(lesson, {"command": "tox"}).allow == ()
