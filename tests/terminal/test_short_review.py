"""Review in the terminal stops after the repeated cards."""

import re

from support.inboxes import queue, rewrite, states, teach

from observer.review.decisions import QUEUES
from observer.terminal.position import Position

TAUGHT = {"Always use pnpm.": 3, "Always sign tags.": 2, "Never push to main.": 1, "Never skip the hooks.": 1}


def test_review_stops_after_the_repeated_cards_and_one_key_goes_on(world, store, terminal):
    teach(world, TAUGHT)
    assert "2 left · 2 held back" in terminal.review(size=(80, 24))
    terminal.press("aaaa", then="2 more rest on one remark")
    assert states(store) == {"Always use pnpm.": "active", "Always sign tags.": "active"}
    terminal.press("u", then="│ Always sign tags.")
    terminal.press("d.ll", then="That was the last one")
    assert sorted(states(store).values()) == ["active", "deferred", "deferred", "dismissed"]


def test_the_list_shows_project_and_sessions_and_selects_nothing_that_is_held_back(world, store, terminal):
    teach(world, TAUGHT)
    terminal.review(size=(80, 24))
    screen = terminal.press("A", then=("2 selected", "2 more rest on one remark"))
    assert re.search(r"\[x\] Always use pnpm\. +shop +3 sessions", screen)
    terminal.press("d", then="Dismissed: 2 lessons")
    assert len(states(store)) == 2


def test_cards_that_arrive_join_their_own_part(world, store, terminal):
    teach(world, TAUGHT)
    terminal.review()
    teach(world, {"Never push to main.": 2, "Never edit the lock file.": 1, "Never force a push.": 1})
    queue(store, world.project, "Reply in German.")
    terminal.shows("4 left · 3 held back")


def test_moving_through_the_queue_does_not_read_it_again(world, store, monkeypatch):
    first, second, third = queue(store, world.project, "Rule 1.", "Rule 2.", "Rule 3.")
    position = Position(store, QUEUES["review"], None)
    with monkeypatch.context() as patch:
        patch.setattr(type(store.lessons), "find", None)
        position.forward()
        position.refresh()
    assert position.shown.id == second
    world.run("forget", "--lesson", second, "--yes")  # which adds no line to the history
    position.refresh()
    assert (list(position.waiting), position.is_chosen) == ([first, third], False)


def test_a_change_without_a_history_line_is_shown_on_the_next_key(world, store):
    _, second = queue(store, world.project, "Rule 1.", "Rule 2.")
    position = Position(store, QUEUES["review"], None)
    rewrite(store, second, text="Rule 3.")
    position.forward()
    position.refresh()
    assert position.shown.text == "Rule 3."
