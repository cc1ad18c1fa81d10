"""No key in review waits for a backtest."""

from support.inboxes import states, suggest_guards_with_endless_backtests
from support.world import children_of, is_alive


def test_moving_deciding_and_quitting_work_while_a_backtest_runs(world, store, terminal):
    suggest_guards_with_endless_backtests(world, store, 5)
    assert "Running the backtest" in terminal.review()
    terminal.press("sa", then="3 of 5")
    terminal.press("G", then="4 of 5")
    terminal.press("g", " ci", "Enter", then=("b accept and block", "Running the backtest"))
    terminal.press("b", then=("5 of 5", "`tool4 ci`", "Running the backtest"))
    assert states(store) == {"Rule 2.": "active", "Rule 3.": "active", "Rule 4.": "active"}
    started = children_of(int(terminal.tmux("display-message", "-p", "#{pane_pid}")))
    assert len(started) == 2  # review, and the backtest of the candidate that it shows
    terminal.press("q", then="EXIT 0")
    assert not any(map(is_alive, started))


def test_the_guard_form_shows_its_backtest_when_that_ends(world, store, terminal):
    world.transcript().command("npm ci").user("Never run npm ci.")
    world.scan()
    terminal.review()
    terminal.press("g", "npm ci", "Enter", then=("b accept and block", "in 1 of 1 session"))
