"""Which cards the first review holds back."""

import pytest
from support.inboxes import queue, raise_by_model, rewrite, teach

from observer.core.model import Doubt
from observer.lessons import actions
from observer.review import cards
from observer.review.decisions import QUEUES

REPEATED, SINGLE = "Always use pnpm.", "Never push to main."


def held_back(store, search="", **options):
    return [one.text for one in cards.hold_back(store, QUEUES["review"].where(None, search), **options)[1]]


def change(store, text, **values):
    rewrite(store, store.lessons.worded(text)[0].id, **values)


def sentence_in(store):
    return cards.held_back_sentence(cards.hold_back(store, QUEUES["review"].where())[1])


def test_cards_of_one_session_wait_behind_a_repeated_one_but_a_search_finds_them(world, store):
    teach(world, {REPEATED: 2, SINGLE: 1})
    assert sentence_in(store) == "1 more rests on one remark."
    assert (held_back(store), held_back(store, "push")) == ([SINGLE], [])


def test_with_no_repeated_card_only_a_review_that_was_short_holds_back(world, store):
    teach(world, {SINGLE: 1})
    assert (held_back(store), held_back(store, was_short=True)) == ([], [SINGLE])


def test_what_the_user_asked_for_is_not_held_back(world, store):
    teach(world, {REPEATED: 2, SINGLE: 1, "Remember: the staging database is read-only.": 1})
    queue(store, world.project, "Sign tags.")
    (world.project / "RULES.md").write_text("- Always write a changelog entry.\n")
    world.run("import", "RULES.md")
    assert (len(world.json("review")), held_back(store)) == (5, [SINGLE])


def test_an_active_lesson_that_is_back_in_review_is_shown_and_holds_nothing_back(world, store):
    teach(world, {REPEATED: 2, "Always sign tags.": 2, SINGLE: 1})
    for text, expected in ((REPEATED, [SINGLE]), ("Always sign tags.", [])):
        actions.take(store, "accept", store.lessons.worded(text)[0].id)
        change(store, text, attention="repeated")
        assert held_back(store) == expected


@pytest.mark.parametrize("relation", ["conflicts", "refines"])
def test_a_card_that_would_change_an_active_lesson_is_not_held_back(world, store, model, relation):
    old = world.active("Run the tests.")
    raise_by_model(
        world, model, "Run only the fast tests.", "only fast ones", relation=relation, lesson_id=old
    )
    assert (len(world.json("review")), held_back(store, was_short=True)) == (1, [])


def test_a_candidate_that_is_out_of_date_comes_last_however_often_it_was_taught(world, store):
    old = "Always run scripts/check.sh first."
    teach(world, {old: 3, REPEATED: 2, SINGLE: 1})
    change(store, old, doubts=[Doubt("gone", "scripts/check.sh")])
    assert held_back(store) == [SINGLE, old]
    sentence = sentence_in(store)
    assert sentence == "1 more rests on one remark. 1 more may be out of date."


def test_a_pipe_and_json_get_every_card_with_its_project_and_sessions(world):
    teach(world, {REPEATED: 2, SINGLE: 1})
    assert [one["text"] for one in world.json("review")] == [REPEATED, SINGLE]
    for command in ("review", "list"):
        printed = world.run(command).stdout
        assert all(part in printed for part in ("shop", f"{REPEATED} · 2 sessions", f"{SINGLE} · 1 session"))
