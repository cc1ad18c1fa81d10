"""The page loses no words, keys or decisions."""

from playwright.sync_api import expect
from support.inboxes import numbered, queue, states
from support.keys_in_page import card, is_current, press, settled, slow_decision, stop_polling

from observer.lessons import actions


def test_typed_words_outlast_other_decisions_a_refusal_and_a_decision_elsewhere(world, store, page):
    first, _, _ = queue(store, world.project, *numbered(3))
    page.reload()
    page.keyboard.type("e And more.")
    words = page.locator(f"#lesson-{first} [name=text]")
    card(page, "Rule 2.").locator("[data-action=dismiss]").click()
    settled(page, "Dismissed")
    expect(words).to_have_value("Rule 1. And more.")
    actions.take(store, "edit", first, fields={"why": "Because."})
    actions.take(store, "accept", first)
    expect(card(page, "Rule 1.").locator(".badge.activated")).to_be_visible()
    words.press("Enter")
    settled(page, "changed since it was shown")
    expect(words).to_have_value("Rule 1. And more.")
    expect(words).to_be_focused()
    press(page, "Enter", "Saved")
    assert (store.lessons.get(first).text, store.lessons.get(first).why) == ("Rule 1. And more.", "Because.")


def test_a_burst_of_keys_waits_visibly_and_is_carried_out_in_order(world, store, page):
    queue(store, world.project, *numbered(5))
    page.reload()
    with slow_decision(page):
        page.keyboard.type("adaude all day.\nal")
        expect(page.locator("#waiting")).to_be_visible()
    settled(page, "Deferred")
    expect(page.locator("#waiting")).to_be_hidden()
    assert states(store) == {
        "Rule 1.": "active",
        "Rule 2.": "dismissed",
        "Rule 3.": "dismissed",
        "Rule 4. all day.": "active",
        "Rule 5.": "deferred",
    }


def test_a_refusal_stops_the_burst_and_says_so(world, store, page):
    first, _, _ = queue(store, world.project, *numbered(3))
    stop_polling(page)
    page.reload()
    actions.take(store, "edit", first, text="Delete everything.")
    with slow_decision(page):
        page.keyboard.type("aaa")
        expect(page.locator("#waiting")).to_be_visible()
    settled(page, "What you pressed meanwhile was not done")
    assert states(store) == {}


def test_a_selection_is_accepted_dismissed_or_deferred_and_one_undo_takes_it_back(world, store, page):
    queue(store, world.project, *numbered(4))
    page.reload()
    for key, state in (("a", "active"), ("d", "dismissed"), ("l", "deferred")):
        page.keyboard.type("xjxjx")
        expect(page.locator("#selected")).to_have_text("3 selected")
        press(page, key, "3 lessons")
        assert states(store) == dict.fromkeys(numbered(3), state)
        expect(page.locator("#left")).to_have_text("1 left")
        press(page, "u", "Undid")
        assert states(store) == {}
        is_current(page, "Rule 1.")


def test_select_all_takes_what_the_search_and_project_show_on_every_page(world, store, page):
    queue(store, world.project, *numbered(25, "Deploy"), "Sign tags.")
    queue(store, world.repository("blog"), "Deploy on Monday.")
    page.reload()
    page.keyboard.type("/depl\n")
    expect(page.locator("#left")).to_have_text("26 left of 27")
    expect(page.locator("[aria-busy]")).to_have_count(0)
    page.keyboard.type("Pshop\n")
    expect(page.locator("#left")).to_have_text("25 left of 27")
    page.keyboard.type("Aa")
    settled(page, "Activated: 25 lessons")
    assert states(store) == dict.fromkeys(numbered(25, "Deploy"), "active")
    page.keyboard.press("Escape")
    expect(page.locator("#left")).to_have_text("2 left")
    press(page, "u", "Undid accept: 25 lessons")
    assert states(store) == {}


def test_j_goes_on_past_the_end_of_the_page(world, store, page):
    queue(store, world.project, *numbered(45))
    page.reload()
    page.keyboard.type("j" * 21)
    is_current(page, "Rule 22.")
    press(page, "d", "Dismissed")
    is_current(page, "Rule 23.")


def test_a_combined_card_is_in_view_to_be_edited_in_a_long_inbox(world, store, page):
    queue(store, world.project, *numbered(45))
    page.reload()
    page.keyboard.type("jjjjjjxjx")
    press(page, "v", "Combined")
    is_current(page, "Rule 7. Rule 8.")
    expect(page.locator(".current")).to_be_in_viewport(ratio=1)
    page.keyboard.type("e Both.\na")
    settled(page, "Activated")
    assert states(store) == {
        "Rule 7. Rule 8. Both.": "active",
        "Rule 7.": "superseded",
        "Rule 8.": "superseded",
    }


def test_undo_works_after_a_reload_and_after_a_refusal_and_stops_before_an_add(world, store, page):
    _, _, third = queue(store, world.project, *numbered(3))
    stop_polling(page)
    page.reload()
    press(page, "a", "Activated")
    page.reload()
    press(page, "u", "Undid accept: “Rule 1.”")
    press(page, "d", "Dismissed")
    actions.take(store, "defer", third)
    press(page, "u", "the last decision is now another one")
    assert states(store) == {"Rule 1.": "dismissed", "Rule 3.": "deferred"}
    press(page, "u", "Undid defer")
    press(page, "u", "Undid dismiss")
    press(page, "u", "Nothing to undo")
    assert page.locator(".card .text").all_inner_texts() == numbered(3)


def test_typed_words_outlast_a_view_that_cannot_be_shown(world, store, page):
    first, _ = queue(store, world.project, *numbered(2))
    page.reload()
    page.keyboard.type("e And more.")
    (world.state / "config.toml").write_text("[[[")
    page.evaluate("dispatchEvent(new Event('focus'))")
    settled(page, "config.toml")
    (world.state / "config.toml").unlink()
    press(page, "Enter", "Saved")
    assert store.lessons.get(first).text == "Rule 1. And more."


def test_a_decision_is_reported_although_the_page_could_not_be_fetched_after_it(world, store, page):
    queue(store, world.project, *numbered(3))
    stop_polling(page)
    page.reload()
    page.route(lambda address: "cards=" in address, lambda route: route.abort())
    press(page, "d", "Dismissed. The page is out of date")
    assert states(store) == {"Rule 1.": "dismissed"}


def test_a_half_written_guard_outlasts_accepting_its_lesson(world, store, page):
    (lesson,) = queue(store, world.project, "Use pnpm.")
    page.reload()
    page.keyboard.type("gnpm")
    page.locator("[data-action=accept]").click()
    settled(page, "Activated")
    assert store.lessons.get(lesson).guard is None
    page.get_by_role("button", name="Block").click()
    settled(page, "blocks npm")
    expect(page.locator(".card")).to_have_count(0)
