"""No decision in the page waits for a backtest, and neither does stopping the dashboard."""

import pytest
from playwright.sync_api import expect
from support.inboxes import states, suggest_guards_with_endless_backtests
from support.keys_in_page import press, settled
from support.world import children_of, is_alive, wait_for


@pytest.fixture
def url(world, store):
    suggest_guards_with_endless_backtests(world, store, 12)
    return world.start("dashboard", "--no-open", "--port", "0").stdout.readline().strip()


def test_deciding_and_stopping_work_while_backtests_run(world, store, page):
    page.set_viewport_size({"width": 1280, "height": 6000})  # more cards than a browser has connections
    expect(page.locator(".facts .backtest").last).to_contain_text("Running the backtest")
    press(page, "a", "Activated")
    page.keyboard.press("g")
    for _ in range(8):
        page.get_by_role("button", name="Backtest").click()
    page.get_by_role("button", name="Block").click()
    settled(page, "tool2")
    assert states(store) == {"Rule 1.": "active", "Rule 2.": "active"}
    (server,) = world.processes
    wait_for(lambda: len(children_of(server.pid)) == 1)
    (backtest,) = children_of(server.pid)
    server.terminate()
    server.wait(60)
    assert not is_alive(backtest)
