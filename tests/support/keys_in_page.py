"""Steps that the tests of the page share."""

from contextlib import contextmanager

from playwright.sync_api import expect

from support.world import wait_for


def is_idle(page):
    expect(page.locator("[aria-busy]")).to_have_count(0)


def settled(page, message):
    expect(page.locator("#message")).to_contain_text(message)
    is_idle(page)


def press(page, key, then):
    page.keyboard.press(key)
    settled(page, then)


def card(page, text):
    return page.get_by_role("article", name=text, exact=True)


def is_current(page, text):
    expect(page.locator(".current")).to_have_attribute("aria-label", text)


def stop_polling(page):
    """The page does not learn of a change until it sends a decision."""
    page.route("**/revision", lambda route: route.fulfill(status=503))


@contextmanager
def slow_decision(page):
    """The first decision gets no answer until the block ends, as with a slow disk."""
    held = []
    page.route("**/act", lambda route: held.append(route), times=1)
    yield
    wait_for(lambda: page.evaluate("true") and held)  # routes are handled only during a call to the page
    held[0].continue_()
