"""No key or click in the page does what the user did not mean."""

import pytest
from playwright.sync_api import expect
from support.inboxes import numbered, queue, raise_by_model, states
from support.keys_in_page import card, is_current, press, settled, slow_decision, stop_polling

from observer.lessons import actions


@pytest.mark.parametrize("how", ["the card's button", "ctrl-enter"])
def test_accept_takes_the_words_in_the_open_form_and_one_undo_takes_back_both(world, store, page, how):
    (lesson,) = queue(store, world.project, "Use npm.")
    page.reload()
    page.keyboard.press("e")
    page.get_by_label("Lesson").fill("Use pnpm.")
    if how == "ctrl-enter":
        page.keyboard.press("Control+Enter")
    else:
        page.locator("[data-action=accept]").click()
    settled(page, "Activated")
    assert "- Use pnpm." in world.told().splitlines()
    press(page, "u", "Undid accept")
    assert (store.lessons.get(lesson).text, states(store)) == ("Use npm.", {})


def double_click(page, button):
    """The second click comes once the page has changed under the pointer."""
    button.hover()
    page.mouse.down(), page.mouse.up()
    expect(page.locator("#toast")).to_be_visible()
    page.mouse.down(click_count=2), page.mouse.up(click_count=2)


@pytest.mark.parametrize(("action", "state"), [("accept", "active"), ("dismiss", "dismissed")])
def test_a_double_click_is_one_action(world, store, page, action, state):
    queue(store, world.project, *numbered(4))
    page.reload()
    double_click(page, page.locator(f"[data-action={action}]").first)
    # Elsewhere on the button: at the same spot and this soon, it would be a third click of the first gesture.
    card(page, "Rule 2.").locator(f"[data-action={action}]").dblclick(position={"x": 8, "y": 8})
    is_current(page, "Rule 3.")
    press(page, "l", "Deferred")
    assert states(store) == {"Rule 1.": state, "Rule 2.": state, "Rule 3.": "deferred"}


def test_a_double_click_on_restore_leaves_the_lesson_in_review(world, store, page):
    (lesson,) = queue(store, world.project, "Use pnpm.")
    actions.take(store, "dismiss", lesson)
    page.goto(f"/lessons/{lesson}")
    double_click(page, page.get_by_role("button", name="Restore"))
    press(page, "c", "Confidence")
    assert states(store) == {}


def test_a_held_key_decides_once(world, store, page):
    queue(store, world.project, *numbered(3))
    page.reload()
    page.keyboard.down("a")
    settled(page, "Activated")
    page.keyboard.down("a"), page.keyboard.down("a"), page.keyboard.up("a")
    press(page, "d", "Dismissed")
    assert states(store) == {"Rule 1.": "active", "Rule 2.": "dismissed"}


@pytest.mark.parametrize("control", [".card:nth-of-type(2) [data-action=dismiss]", "nav a[href='/health']"])
def test_the_focus_and_the_cards_stay_where_they_are_when_a_candidate_arrives(world, store, page, control):
    queue(store, world.project, *numbered(2))
    page.reload()
    page.locator(control).focus()
    place = page.locator(control).bounding_box()
    for name in "ab":  # taught twice, so the queue ranks it first
        world.transcript(name).user("Never push to main.")
    world.scan()
    expect(page.locator(".card")).to_have_count(3)
    expect(page.locator("#curating")).to_have_count(0)
    expect(page.locator(control)).to_be_focused()
    assert page.locator(control).bounding_box()["y"] == place["y"]
    assert page.locator(".card .text").all_inner_texts() == ["Rule 1.", "Rule 2.", "Never push to main."]


def test_a_key_first_brings_the_current_card_back_into_view(world, store, page):
    queue(store, world.project, *numbered(15))
    page.reload()
    page.evaluate("scrollTo(0, 1200)")
    press(page, "a", "Nothing was done")
    assert states(store) == {}
    expect(card(page, "Rule 1.")).to_be_in_viewport(ratio=1)
    press(page, "a", "Activated")
    assert states(store) == {"Rule 1.": "active"}


@pytest.mark.parametrize("has_refreshed", [False, True])
def test_a_rival_that_was_reworded_is_not_superseded_unseen(world, store, model, page, has_refreshed):
    old = world.active("Use npm.")
    raise_by_model(world, model, "Use pnpm.", "we moved to pnpm", relation="conflicts", lesson_id=old)
    if not has_refreshed:
        stop_polling(page)
    page.reload()
    world.run("edit", old, "--text", "Use npm in CI.")
    if has_refreshed:
        expect(page.locator(".rival")).to_contain_text("Use npm in CI.")
    press(page, "a", "now says: Use npm in CI.")
    expect(page.locator(".rival")).to_contain_text("Use npm in CI.")
    assert states(store) == {"Use npm in CI.": "active"}
    press(page, "a", "Activated")
    assert states(store) == {"Use npm in CI.": "superseded", "Use pnpm.": "active"}


def test_one_more_quote_does_not_refuse_the_decision(world, store, page):
    world.transcript("a").user("Never push to main.")
    world.scan()
    stop_polling(page)
    page.reload()
    world.transcript("b").user("Never push to main.")
    world.scan()
    press(page, "a", "Activated")
    assert states(store) == {"Never push to main.": "active"}


def test_a_conflict_with_a_global_lesson_says_that_both_stay_and_offers_a_way_out(world, store, model, page):
    old = world.active("Use npm.", "--global")
    raise_by_model(world, model, "Use pnpm.", "we moved to pnpm", relation="conflicts", lesson_id=old)
    page.reload()
    expect(page.locator(".card .note")).to_contain_text("both stay active")
    press(page, "a", "both stay active")
    assert states(store) == {"Use npm.": "active", "Use pnpm.": "active"}
    expect(page.locator("#follow-up")).to_contain_text("Supersede the other")
    press(page, "+", f"supersedes {old}")
    assert states(store) == {"Use npm.": "superseded", "Use pnpm.": "active"}


def test_block_takes_the_command_that_is_in_the_field(world, store, page):
    world.transcript().command("npm ci", 1)
    world.scan()
    lesson = world.active("Use pnpm.")
    page.goto(f"/lessons/{lesson}")
    page.keyboard.type("gnpm\n")
    expect(page.locator("form .backtest")).to_contain_text("npm ci")
    page.get_by_label("Command", exact=True).fill("yarn")
    expect(page.locator("form .backtest")).to_be_empty()
    page.get_by_role("button", name="Block").click()
    settled(page, "blocks yarn")
    page.keyboard.press("g")
    page.get_by_label("Command", exact=True).fill("")
    page.get_by_role("button", name="Warn").click()
    settled(page, "Say what to guard")
    guard = store.lessons.get(lesson).guard
    assert (guard.commands, guard.block) == (("yarn",), True)


def test_a_character_that_is_shown_as_an_escape_is_not_stored_as_one(world, store, page):
    text = "Write 1\u2009000, and \ue000 as \\u00e9."
    (lesson,) = queue(store, world.project, text)
    page.reload()
    page.keyboard.press("e")
    expect(page.get_by_label("Lesson")).to_have_value(r"Write 1\u2009000, and \ue000 as \u00e9.")
    press(page, "Enter", "Saved")
    assert store.lessons.get(lesson).text == text
    page.keyboard.type("e Always.\n")
    is_current(page, r"Write 1\u2009000, and \ue000 as \u00e9. Always.")
    assert store.lessons.get(lesson).text == f"{text} Always."


def test_words_for_a_form_are_not_taken_for_keys_when_its_card_is_out_of_view(world, store, page):
    first, *_ = queue(store, world.project, *numbered(15))
    page.reload()
    page.evaluate("scrollTo(0, 1200)")
    page.keyboard.type("e and all day.")
    expect(card(page, "Rule 1.")).to_be_in_viewport()
    press(page, "Enter", "Saved")
    assert (store.lessons.get(first).text, states(store)) == ("Rule 1. and all day.", {})


def test_a_second_click_on_a_slow_decision_is_neither_taken_nor_refused(world, store, page):
    queue(store, world.project, *numbered(2))
    page.reload()
    with slow_decision(page):
        for place in (8, 40):
            page.locator("[data-action=accept]").first.click(position={"x": place, "y": 8})
    settled(page, "Activated")
    expect(page.locator("#toast.failed")).to_have_count(0)
    assert states(store) == {"Rule 1.": "active"}


@pytest.mark.parametrize("has_refreshed", [False, True])
def test_a_selected_card_that_was_reworded_leaves_the_selection_and_is_shown(
    world, store, page, has_refreshed
):
    first, *_ = queue(store, world.project, *numbered(15))
    if not has_refreshed:
        stop_polling(page)
    page.reload()
    page.keyboard.type("xjx" + "j" * 12)
    actions.take(store, "edit", first, text="Delete everything.")
    expect(card(page, "Delete everything.")).to_have_count(int(has_refreshed))
    press(page, "a", "changed since it was shown")
    expect(card(page, "Delete everything.")).to_be_in_viewport(ratio=1)
    press(page, "a", "Activated")
    assert states(store) == {"Rule 2.": "active"}


def test_accept_and_guard_takes_the_guard_in_the_open_form(world, store, model, page):
    raise_by_model(world, model, "Use pnpm.", "we moved to pnpm", guard_command="npm")
    page.reload()
    page.keyboard.type("g ci")
    page.get_by_role("button", name="Accept and guard").click()
    settled(page, "Its guard refuses")
    assert world.lessons()[0]["guard"]["commands"] == ["npm ci"]


def test_promoting_on_a_lessons_page_goes_to_the_new_candidate(world, store, page):
    (lesson,) = queue(store, world.project, "Use pnpm.")
    page.goto(f"/lessons/{lesson}")
    press(page, "w", "new global candidate")
    press(page, "a", "Activated")
    assert [one["project"] for one in world.json("list", "--status", "activated")] == [None]
