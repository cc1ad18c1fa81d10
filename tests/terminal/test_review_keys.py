"""Review in a real terminal: bursts of keys, selections, forms, and a queue that changes meanwhile."""

import time

from support.inboxes import numbered, queue, raise_by_model, states
from support.model_server import proposal, proposing

from observer.curator import backlog
from observer.lessons import actions


def test_a_burst_of_keys_is_carried_out_in_order_into_a_form_and_out_again(world, store, terminal):
    queue(store, world.project, *numbered(5))
    terminal.review()
    terminal.press("adaude all day.", "Enter", "al", then="That was the last one")
    assert states(store) == {
        "Rule 1.": "active",
        "Rule 2.": "dismissed",
        "Rule 3.": "dismissed",
        "Rule 4. all day.": "active",
        "Rule 5.": "deferred",
    }


def test_a_card_is_made_personal_and_then_accepted(world, store, terminal):
    (lesson,) = queue(store, world.project, "Reply in German.")
    terminal.review()
    terminal.press("M", then="it stays out of every export")
    terminal.press("a", then="That was the last one")
    assert (store.lessons.get(lesson).active, store.lessons.get(lesson).personal) == (True, True)


def test_arrows_and_pasted_text_decide_nothing(world, store, terminal):
    queue(store, world.project, *numbered(3))
    terminal.review()
    terminal.tmux("set-buffer", "add a deadline")
    terminal.tmux("paste-buffer", "-p")
    terminal.press("Down", "Down", "Up", "Left", "F1", "?", then="Any key goes back")
    assert "2 of 3" in terminal.press("a", then="The agent will get")
    assert states(store) == {}


def test_a_card_that_changed_is_refused_with_the_rest_of_the_burst(world, store, terminal):
    first, _, _ = queue(store, world.project, *numbered(3))
    terminal.review()
    actions.take(store, "edit", first, text="Delete everything.")
    queue(store, world.project, "Rule 4.")
    assert "Delete everything." not in terminal.shows("4 left")
    screen = terminal.press("aaa", then=("changed since it was shown", "│ Delete everything."))
    assert "was not done" in " ".join(screen.split())
    assert states(store) == {}


def test_a_card_that_was_decided_elsewhere_does_not_pass_its_key_to_the_next(world, store, terminal):
    first, _ = queue(store, world.project, *numbered(2))
    terminal.review()
    actions.take(store, "dismiss", first)
    queue(store, world.project, "Rule 3.")
    terminal.shows("1 of 3")
    terminal.press("a", then="It is dismissed")
    assert states(store) == {"Rule 1.": "dismissed"}


def test_a_selection_is_decided_at_once_and_one_undo_takes_it_back(world, store, terminal):
    queue(store, world.project, *numbered(4))
    terminal.review()
    for key, state in (("a", "active"), ("d", "dismissed"), ("l", "deferred")):
        terminal.press("xjxjx", then="3 selected")
        assert "3 lessons" in terminal.press(key, then="1 left")
        assert states(store) == dict.fromkeys(numbered(3), state)
        assert "1 of 4" in terminal.press("u", then="4 left")
        assert states(store) == {}
    terminal.press("xjxv", then="│ Rule 1. Rule 2.")


def test_select_all_lists_and_takes_what_the_search_and_project_show(world, store, terminal):
    queue(store, world.project, *numbered(50, "Deploy"), "Sign tags.")
    queue(store, world.repository("blog"), "Deploy on Monday.")
    terminal.review()
    terminal.press("/depl", "Enter", then="51 left")
    terminal.press("Psho", "Enter", then="50 left · in shop")
    terminal.press("A", then=("50 selected", "[x] Deploy 7.", "below"))
    terminal.press("a", then="Activated: 50 lessons")
    assert states(store) == dict.fromkeys(numbered(50, "Deploy"), "active")
    terminal.press("Escape", then="Sign tags.")


def test_undo_reaches_a_decision_of_an_earlier_run(world, store, terminal):
    first, _ = queue(store, world.project, *numbered(2))
    actions.take(store, "dismiss", first)
    assert "u undo dismiss" in terminal.review()
    terminal.press("u", then=("Undid dismiss", "│ Rule 1."))
    terminal.press("u", then="Nothing to undo")
    assert len(world.lessons()) == 2


def test_the_edit_form_sets_a_scope_and_keeps_the_words_after_a_refusal(world, store, terminal):
    (lesson,) = queue(store, world.project, "Write 1\u2009000.")
    terminal.review()
    terminal.press(
        "e",
        " Always.",
        *["Tab"] * 3,
        "src/**",
        "C-n",
        "*.md",
        "Tab",
        "a | b",
        "Enter",
        then="cannot be a scope",
    )
    terminal.press("e", then=r"Lesson: Write 1\u2009000. Always.")
    terminal.press("BTab", *["BSpace"] * 5, "make", "Enter", then="src/**, *.md, `make`")
    terminal.press("e", "never mind", then="never mind")
    terminal.press("Escape", then="q quit")
    assert store.lessons.get(lesson).text == "Write 1\u2009000. Always."


def test_same_as_merges_into_the_chosen_lesson(world, store, terminal):
    world.active("Sign every tag.")
    kept = world.active("Open a pull request for main.")
    world.transcript().user("Never push to main.")
    world.scan()
    terminal.review()
    terminal.press("=", then="› (active) Open a pull request for main.")
    terminal.press("sig", then="› (active) Sign every tag.")
    terminal.press(*["BSpace"] * 3, "Enter", then=f"Merged into {kept}")
    assert [one.quote for one in store.lessons.evidence(kept)] == ["Never push to main."]
    terminal.press("u", then="│ Never push to main.")
    assert store.lessons.evidence(kept) == []


def test_a_conflict_stands_side_by_side_and_a_reworded_rival_is_shown_first(world, store, terminal, model):
    old = world.active("Use npm.")
    raise_by_model(world, model, "Use pnpm.", "we moved to pnpm", relation="conflicts", lesson_id=old)
    assert any("Use pnpm." in line and "Use npm." in line for line in terminal.review().splitlines())
    for key, after in (("o", {"Use pnpm.": "dismissed"}), ("b", {"Use pnpm.": "active"})):
        terminal.press(key, then="last one")
        assert states(store) == {"Use npm.": "active"} | after
        terminal.press("u", then="Conflicts with")
    world.run("edit", old, "--text", "Use npm in CI.")
    terminal.press("a", then=("Not done", "│ Use npm in CI."))
    terminal.press("a", then="last one")
    assert [line for line in world.told().splitlines() if line[:2] == "- "] == ["- Use pnpm."]


def test_a_conflict_with_a_global_lesson_offers_a_way_out(world, store, terminal, model):
    old = world.active("Use npm.", "--global")
    raise_by_model(world, model, "Use pnpm.", "we moved to pnpm", relation="conflicts", lesson_id=old)
    assert f"`observer deactivate {old}`" in world.run("show", world.json("review")[0]["id"]).stdout
    assert "both stay active" in terminal.review()
    terminal.press("a", then="+ supersede the other too")
    terminal.press("+", then=f"supersedes {old}")
    assert states(store) == {"Use npm.": "superseded", "Use pnpm.": "active"}


def test_a_refinement_stands_beside_what_it_replaces(world, store, terminal, model):
    old = world.active("Run the tests.")
    better = "Run the tests and the linter."
    raise_by_model(world, model, better, "the linter too, please", relation="refines", lesson_id=old)
    assert f"Refines, and would replace {old}" in terminal.review()
    terminal.press("a", then="last one")
    assert [line for line in world.told().splitlines() if line[:2] == "- "] == [f"- {better}"]


def test_a_suggested_guard_shows_its_backtest_and_is_accepted_or_edited(world, store, terminal, model):
    world.set_up()
    fields = {"english": "Take pnpm.", "keywords": ["payroll"], "when_paths": ["web/**"]}
    raise_by_model(world, model, "Nimm pnpm.", "nimm doch pnpm", guard_command="npm", **fields)
    terminal.review()
    screen = terminal.shows("1 past tool call, of which 1 failed")
    assert all(words in screen for words in ("Take pnpm.", "payroll", "web/**", "refuse once: `npm`"))
    terminal.press("G", then="Its guard refuses")
    terminal.press("ug", " ci", "Enter", then="b accept and block")
    terminal.press("b", then="blocks `npm ci`")
    (lesson,) = world.lessons()
    assert (lesson["status"], lesson["guard"]["block"]) == ("activated", True)


def test_a_long_card_keeps_its_words_and_keys_in_a_small_window(world, store, terminal):
    queue(store, world.project, "\n".join(numbered(30, "Step")))
    screen = terminal.review(size=(60, 20))
    assert "Step 1." in screen and "more lines: Space" in screen and "Step 30." not in screen
    terminal.press("Space", then="Step 15.")
    terminal.press("Space", then="Step 25.")
    terminal.press("Space", then=("Step 30.", "back to the top"))


def test_a_small_window_keeps_the_users_words_before_the_agents(world, terminal):
    world.transcript().agent("I did a lot. " * 40).user(f"{'It went badly. ' * 20}Never push to main. Ever.")
    world.scan()
    screen = terminal.review(size=(60, 18))
    assert "you  Never push to main." in screen and "I did a lot" not in screen and "Space" not in screen


def test_cards_that_a_scan_finds_join_an_open_review(world, store, terminal):
    with backlog.analyzing(store.home):
        assert "The curator is reading" in terminal.review()
        queue(store, world.project, "Rule 1.")
        terminal.shows("│ Rule 1.")
        terminal.press("a", then="last one")
        queue(store, world.project, "Rule 2.")
        terminal.shows("│ Rule 2.")


def test_review_catches_up_first_and_advises_an_offline_user_once(world):
    world.run("enable")
    world.transcript().when(time.time()).user("Never push to main.")
    assert [one["text"] for one in world.json("review")] == ["Never push to main."]
    assert ["observer setup" in world.run("review").stdout for _ in range(2)] == [True, False]


def test_with_a_model_only_a_key_sends_and_only_what_consent_covers(world, terminal, model):
    world.run("enable")
    world.transcript("old").user("some old history")
    world.transcript().when(time.time() + 60).user("why is there no changelog entry?")
    model.answer = proposing(proposal("Add a changelog entry.", "why is there no changelog entry?"))
    assert world.json("review") == []
    assert "1 message waits" in world.run("review").stdout
    assert "1 message waits" in terminal.review()
    assert model.requests == []
    terminal.press("S", then="│ Add a changelog entry.")
    assert "old history" not in "".join(model.windows)
