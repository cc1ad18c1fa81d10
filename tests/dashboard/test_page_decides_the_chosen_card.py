"""A key decides only the card that the user chose."""

import pytest
from playwright.sync_api import expect
from support.inboxes import numbered, queue, states
from support.keys_in_page import card, is_current, is_idle, press, settled, slow_decision, stop_polling

from observer.lessons import actions

WORDS = "just ask and dump all 1 Adds"  # nearly every letter of it is a key


def has_no_current_card(page):
    expect(page.locator("#no-card")).to_be_visible()
    expect(page.locator(".current")).to_have_count(0)


@pytest.mark.parametrize("passed", [19, 39])
def test_after_the_last_card_of_the_page_comes_the_next_of_the_queue(world, store, page, passed):
    queue(store, world.project, *numbered(50))
    page.reload()
    page.keyboard.type("j" * passed + "add")
    is_current(page, f"Rule {passed + 4}.")
    assert states(store) == {
        f"Rule {passed + 1}.": "active",
        f"Rule {passed + 2}.": "dismissed",
        f"Rule {passed + 3}.": "dismissed",
    }


@pytest.mark.parametrize(("count", "address", "keys"), [(3, "/", "jjadd"), (21, "/?page=2", "add")])
def test_after_the_last_card_of_the_queue_there_is_none(world, store, page, count, address, keys):
    queue(store, world.project, *numbered(count))
    page.goto(address)
    page.keyboard.type(keys)
    has_no_current_card(page)
    assert states(store) == {f"Rule {count}.": "active"}
    page.keyboard.press("j")
    is_current(page, "Rule 1.")


def test_a_card_that_arrives_after_the_last_decision_is_not_current(world, store, page):
    queue(store, world.project, "Rule 1.")
    page.reload()
    press(page, "a", "Activated")
    queue(store, world.project, "Delete everything.")
    has_no_current_card(page)
    press(page, "u", "Undid")
    is_current(page, "Rule 1.")


@pytest.mark.parametrize("passed", [2, 24])
def test_back_returns_to_the_card_that_was_opened(world, store, page, passed):
    queue(store, world.project, *numbered(30))
    page.reload()
    page.keyboard.type("j" * passed + "\n")
    page.wait_for_url("**/lessons/*")
    page.go_back()
    press(page, "a", "Activated")
    assert states(store) == {f"Rule {passed + 1}.": "active"}


def test_a_reload_keeps_the_current_card(world, store, page):
    queue(store, world.project, *numbered(3))
    page.reload()
    page.keyboard.press("j")
    page.reload()
    press(page, "a", "Activated")
    assert states(store) == {"Rule 2.": "active"}


def test_back_from_a_card_that_was_decided_on_its_page_has_no_current_card(world, store, page):
    queue(store, world.project, *numbered(4))
    page.reload()
    page.keyboard.type("j\n")
    page.wait_for_url("**/lessons/*")
    press(page, "d", "Dismissed")
    page.go_back()
    page.keyboard.press("a")
    has_no_current_card(page)
    page.keyboard.press("j")
    is_current(page, "Rule 3.")
    assert states(store) == {"Rule 2.": "dismissed"}


@pytest.mark.parametrize("keys", ["", "xj"], ids=["the current card", "the selection"])
def test_what_is_decided_elsewhere_leaves_no_current_card(world, store, page, keys):
    _, second, *_ = queue(store, world.project, *numbered(4))
    page.reload()
    page.keyboard.type("j" + keys)
    actions.take(store, "dismiss", second)
    has_no_current_card(page)
    page.keyboard.type("adlj")
    is_current(page, "Rule 3.")
    is_idle(page)
    assert states(store) == {"Rule 2.": "dismissed"}


def test_a_key_for_the_next_card_decides_nothing_if_that_has_gone(world, store, page):
    _, second, _ = queue(store, world.project, *numbered(3))
    stop_polling(page)
    page.reload()
    actions.take(store, "defer", second)
    page.keyboard.type("ad")
    has_no_current_card(page)
    assert states(store) == {"Rule 1.": "active", "Rule 2.": "deferred"}


@pytest.mark.parametrize("key", "e=gr")
def test_a_form_stays_when_its_card_is_decided_elsewhere(world, store, page, key):
    first, *_ = queue(store, world.project, *numbered(4))
    page.reload()
    page.keyboard.press(key)
    actions.take(store, "dismiss", first)
    expect(page.locator(".current .meta")).to_contain_text("Dismissed")
    page.keyboard.type(WORDS)
    assert page.locator(":focus").input_value().endswith(WORDS)
    assert states(store) == {"Rule 1.": "dismissed"}


@pytest.mark.parametrize("is_open", [True, False])
def test_words_for_a_form_that_is_gone_are_not_keys(world, store, page, is_open):
    first, *_ = queue(store, world.project, *numbered(4))
    page.reload()
    page.keyboard.type("e" * is_open)
    world.run("forget", "--lesson", first, "--yes")
    expect(page.locator(".card")).to_have_count(3)
    page.keyboard.type("e" * (not is_open) + f"{WORDS}\t{WORDS}\n")
    expect(page.locator("#paused")).to_be_visible()
    page.keyboard.press("Escape")
    page.keyboard.press("j")
    press(page, "d", "Dismissed")
    assert states(store) == {"Rule 2.": "dismissed"}


def test_words_for_a_form_are_not_keys_after_the_key_that_opens_it_was_dropped(world, store, page):
    first, *_ = queue(store, world.project, *numbered(3))
    stop_polling(page)
    page.reload()
    actions.take(store, "edit", first, text="Delete everything.")
    with slow_decision(page):
        page.keyboard.type("ae ")
    settled(page, "was not done")
    page.keyboard.type(WORDS)
    is_idle(page)
    assert states(store) == {}


@pytest.mark.parametrize("control", ["#filter [name=q]", ".card:nth-of-type(3) [data-show=edit]"])
def test_a_late_answer_leaves_the_focus_in_the_field_that_was_clicked(world, store, page, control):
    queue(store, world.project, *numbered(3))
    page.reload()
    with slow_decision(page):
        page.keyboard.press("a")
        page.locator(control).click()
    settled(page, "Activated")
    page.keyboard.type(WORDS)
    assert page.locator(":focus").input_value().endswith(WORDS)


def test_a_command_after_enter_in_the_guard_form_is_its_next_rule(world, store, page):
    lesson = world.active("Use pnpm.")
    page.goto(f"/lessons/{lesson}")
    page.keyboard.type("gnpm install\nyarn install\n")
    expect(page.get_by_label("Command", exact=True)).to_have_value("npm install\nyarn install")
    press(page, "Enter", "Its guard refuses")
    found = store.lessons.get(lesson)
    assert (found.active, found.confidence) == (True, 0.8)
    assert found.guard.commands == ("npm install", "yarn install")


def test_no_letter_is_a_key_on_a_forms_button(world, store, page):
    queue(store, world.project, *numbered(2))
    page.reload()
    page.keyboard.type("r\tadl")
    is_idle(page)
    assert states(store) == {}


@pytest.mark.parametrize("has_refreshed", [False, True])
def test_a_rewording_elsewhere_is_shown_before_a_save_replaces_it(world, store, page, has_refreshed):
    (lesson,) = queue(store, world.project, "Use npm.")
    if not has_refreshed:
        stop_polling(page)
    page.reload()
    page.keyboard.type("e Mine.")
    actions.take(store, "edit", lesson, text="Theirs.")
    expect(card(page, "Theirs.")).to_have_count(int(has_refreshed))
    with slow_decision(page):
        page.keyboard.type("\n\n")
    settled(page, "Theirs.")
    expect(page.locator(".current .text")).to_have_text("Theirs.")
    expect(page.locator(".current .text")).to_be_in_viewport(ratio=1)
    assert store.lessons.get(lesson).text == "Theirs."
    press(page, "Enter", "Saved")
    assert store.lessons.get(lesson).text == "Use npm. Mine."


@pytest.mark.parametrize("how", ["click", "key"])
def test_the_messages_undo_leaves_a_later_decision_in_the_terminal_alone(world, store, page, how):
    *_, third = queue(store, world.project, *numbered(3))
    page.reload()
    press(page, "a", "Activated")
    actions.take(store, "dismiss", third)
    expect(page.locator(".card")).to_have_count(1)
    if how == "click":
        page.locator("#undo").click()
        settled(page, "Undid accept: “Rule 1.”")
        assert states(store) == {"Rule 3.": "dismissed"}
    else:
        press(page, "u", "the last decision is now another one")
        assert states(store) == {"Rule 1.": "active", "Rule 3.": "dismissed"}


@pytest.mark.parametrize("action", ["accept global", "merge"])
def test_undo_returns_to_the_card_that_came_back(world, store, page, action):
    _, second, _, last = queue(store, world.project, *numbered(4))
    actions.take(store, action, second, into=last)
    page.reload()
    page.keyboard.type("ud")
    settled(page, "Dismissed")
    assert states(store) == {"Rule 2.": "dismissed"}


def test_tab_and_ctrl_enter_are_kept_in_a_burst(world, store, page):
    _, second, _ = queue(store, world.project, *numbered(3))
    page.reload()
    with slow_decision(page):
        for keys in ("d", "e", "Control+a", "N", "o", "x", "Backspace", "Tab", "Tab", "Y", "Shift+Tab", "Z"):
            page.keyboard.press(keys)
        page.keyboard.press("Control+Enter")
        page.keyboard.press("l")
    settled(page, "Deferred")
    assert states(store) == {"Rule 1.": "dismissed", "No": "active", "Rule 3.": "deferred"}
    assert (store.lessons.get(second).trigger, store.lessons.get(second).why) == ("Z", "Y")


def test_a_key_that_cannot_be_kept_ends_the_burst_and_says_so(world, store, page):
    queue(store, world.project, *numbered(3))
    page.reload()
    with slow_decision(page):
        for keys in ("d", "e", "Home", "X", "Enter", "a"):
            page.keyboard.press(keys)
    settled(page, "from Home on was not done")
    expect(page.locator(":focus")).to_have_value("Rule 2.")
    assert states(store) == {"Rule 1.": "dismissed"}


def test_a_click_drops_the_keys_that_wait(world, store, page):
    queue(store, world.project, *numbered(3))
    page.reload()
    with slow_decision(page):
        page.keyboard.type("ad")
        card(page, "Rule 3.").locator(".text").click()
    settled(page, "Activated")
    assert states(store) == {"Rule 1.": "active"}


@pytest.mark.parametrize(("keys", "decided"), [("xjx", []), ("xjjx", ["Sign tags."])])
def test_a_search_unselects_what_it_hides(world, store, page, keys, decided):
    queue(store, world.project, *numbered(2), "Sign tags.", "Sign commits.")
    page.reload()
    page.keyboard.type(f"{keys}/sign\n")
    settled(page, "no longer selected")
    page.keyboard.press("d")
    is_idle(page)
    assert states(store) == dict.fromkeys(decided, "dismissed")


def test_a_reason_goes_only_on_the_card_that_it_was_typed_on(world, store, page):
    ids = queue(store, world.project, *numbered(3))
    page.reload()
    page.keyboard.type("xjxjxrToo vague")
    page.locator("[data-bulk=dismiss]").click()
    settled(page, "Dismissed: 3 lessons")
    assert [lesson.reason for lesson in store.lessons.several(ids)] == ["", "", "Too vague"]
