"""In the terminal, a key decides only the card that the user chose."""

import pytest
from support.inboxes import numbered, queue, raise_by_model, rewrite, states

from observer.lessons import actions

NOT_CHOSEN = "Keys decide nothing"


def test_cards_that_were_passed_over_are_not_decided(world, store, terminal):
    queue(store, world.project, *numbered(50))
    terminal.review()
    terminal.press("j" * 19 + "add", then="23 of 50")
    assert states(store) == {"Rule 20.": "active", "Rule 21.": "dismissed", "Rule 22.": "dismissed"}


@pytest.mark.parametrize(
    ("opens", "prompt", "closes"),
    [("e", "Enter save", "Enter"), ("r", "Enter dismiss", "Escape"), ("=", "Enter choose", "Enter")],
)
def test_after_a_card_is_decided_elsewhere_letters_wait_for_a_pick(
    world, store, terminal, opens, prompt, closes
):
    first, *_ = queue(store, world.project, *numbered(3))
    terminal.review()
    terminal.press(opens, then=prompt)
    actions.take(store, "defer", first)
    terminal.press(closes, then=(NOT_CHOSEN, "│ Rule 2."))
    terminal.tmux("send-keys", "and just add", "Enter")
    for letter in "adul":
        terminal.tmux("send-keys", letter)
    terminal.press_until("?", then="Any key goes back")
    assert states(store) == {"Rule 1.": "deferred"}
    terminal.press("?", "j", "a", then="3 of 3")
    assert states(store) == {"Rule 1.": "deferred", "Rule 2.": "active"}


def test_a_card_that_arrives_after_the_last_waits_for_a_pick(world, store, terminal):
    queue(store, world.project, "Rule 1.")
    terminal.review()
    terminal.press("d", then="last one")
    queue(store, world.project, "Rule 2.")
    terminal.shows("│ Rule 2.", NOT_CHOSEN)
    terminal.tmux("send-keys", "d")
    terminal.press_until("?", then="Any key goes back")
    terminal.press("?", "Down", "a", then="last one")
    assert states(store) == {"Rule 1.": "dismissed", "Rule 2.": "active"}


def test_a_key_for_a_card_that_the_last_decision_retired_does_not_reach_the_next(world, store, terminal):
    queue(store, world.project, *numbered(3))
    terminal.review()
    terminal.press("xjxv", then="│ Rule 1. Rule 2.")
    terminal.press("ad", then=(NOT_CHOSEN, "│ Rule 3."))
    assert "dismissed" not in states(store).values()


def test_clearing_a_search_stays_on_the_card(world, store, terminal):
    queue(store, world.project, "Sign tags.", "Deploy on Monday.")
    terminal.review()
    terminal.press("/depl", "Enter", then="search: depl")
    terminal.press("Escape", then="2 of 2")
    terminal.press("a", then="last one")
    assert states(store) == {"Deploy on Monday.": "active"}


def test_a_search_ends_the_selection_and_a_reason_goes_on_one_card(world, store, terminal):
    ids = queue(store, world.project, "Sign tags.", "Deploy on Monday.", "Deploy by hand.", "Deploy twice.")
    terminal.review()
    terminal.press("x/depl", "Enter", "xjxjxrtoo often", "Enter", then="Dismissed.")
    terminal.press("d", then="Dismissed: 2 lessons")
    assert [store.lessons.get(name).reason for name in ids] == ["", "", "", "too often"]
    assert "Sign tags." not in states(store)


def test_undo_names_a_decision_that_was_made_elsewhere_before_taking_it_back(world, store, terminal):
    *_, last = queue(store, world.project, *numbered(4))
    terminal.review()
    terminal.press("d", then="2 of 4")
    actions.take(store, "defer", last)
    terminal.press("d", "uuu", then=("Not done", "take back defer"))
    assert states(store) == {"Rule 1.": "dismissed", "Rule 4.": "deferred"}
    terminal.press("uu", then="Undid dismiss")
    assert states(store) == {}


def test_a_wording_from_elsewhere_is_shown_before_the_form_replaces_it(world, store, terminal):
    (lesson,) = queue(store, world.project, "Sign tags.")
    terminal.review(size=(80, 24))
    terminal.press("e", " Always.", then="Sign tags. Always.")
    actions.take(store, "edit", lesson, text="Sign commits.")
    terminal.press("Enter", "Enter", then="Not done")
    terminal.press("e", then=("set elsewhere: Sign commits.", "Lesson: Sign tags. Always."))
    assert store.lessons.get(lesson).text == "Sign commits."


@pytest.mark.parametrize("second", ["yarn add", "npm ci", "bun add"])
def test_a_command_typed_after_enter_joins_the_guard_which_still_blocks(world, store, terminal, second):
    world.set_up()
    lesson = world.active("Use pnpm.")
    world.run("guard", lesson, "--command", "npm install", "--block")
    rewrite(store, lesson, attention="repeated")
    terminal.review()
    terminal.press("g", "Enter", then="Enter block")
    terminal.press(second, "Enter", then=f"On `npm install` or `{second}`")
    terminal.press("Enter", then="Its guard blocks")
    now = store.lessons.get(lesson)
    assert (now.active, now.guard.block, now.guard.commands) == (True, True, ("npm install", second))


def test_a_path_typed_after_enter_joins_the_scope(world, store, terminal):
    first, _ = queue(store, world.project, *numbered(2))
    terminal.review()
    terminal.press("e", *["Tab"] * 3, "src/**", "Enter", "docs/**", "Enter", then="Saved.")
    assert (store.lessons.get(first).when_paths, states(store)) == (["src/**", "docs/**"], {})


def test_same_as_marks_a_rival_and_does_not_preselect_it(world, store, terminal, model):
    old = world.active("Use npm to install.")
    raise_by_model(world, model, "Use pnpm to install.", "pnpm now", relation="conflicts", lesson_id=old)
    terminal.review()
    assert "›" not in terminal.press("=", "Enter", then="(active, conflicts with this one) Use npm")
    terminal.press("Down", then="› (active, conflicts")
    assert states(store) == {"Use npm to install.": "active"}


def test_same_as_refuses_a_lesson_that_was_reworded_while_it_was_listed(world, store, terminal):
    kept = world.active("Sign every tag.")
    queue(store, world.project, "Sign tags.")
    terminal.review()
    terminal.press("=", then="› (active) Sign every tag.")
    actions.take(store, "edit", kept, text="Never sign a tag.")
    terminal.press("Enter", then="Not done")
    assert states(store) == {"Never sign a tag.": "active"}


def test_a_key_for_a_selection_that_went_away_does_not_decide_the_current_card(world, store, terminal):
    first, *_ = queue(store, world.project, *numbered(3))
    terminal.review()
    terminal.press("xj", then=("1 selected", "2 of 3"))
    actions.take(store, "defer", first)
    terminal.shows(NOT_CHOSEN)
    terminal.tmux("send-keys", "d")
    terminal.press_until("?", then="Any key goes back")
    assert states(store) == {"Rule 1.": "deferred"}


def test_a_selected_card_that_is_forgotten_elsewhere_does_not_end_the_review(world, store, terminal):
    first, _ = queue(store, world.project, *numbered(2))
    terminal.review()
    terminal.press("A", then="2 selected")
    world.run("forget", "--lesson", first, "--yes")
    queue(store, world.project, "Rule 3.")
    terminal.shows("Rule 3.")
    assert "Rule 1." not in terminal.press("j", then="1 selected")
