"""Steps that the tests of the page share."""

from playwright.sync_api import expect


def settled(page, message):
    expect(page.locator("#message")).to_contain_text(message)
    expect(page.locator("[aria-busy]")).to_have_count(0)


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
