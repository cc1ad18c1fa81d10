import os
import time

import pytest
from support.model_server import Reply
from support.transcripts import read
from support.world import children_of, is_alive, wait_for

from observer.config import settings
from observer.curator import backlog, budget, consent, windows
from observer.curator.backlog import Selection
from observer.curator.run import curate

FAILURES = {
    "timed out": Reply(trickle=True),
    "401": Reply("bad key key-for-the-test-server", 401),
    "429": Reply("slow down", 429, headers={"retry-after": "4000000"}),
    "529": Reply("overloaded", 529),
    "cut off": Reply('{"proposals": [', stop_reason="max_tokens"),
    "invalid": Reply("I would rather not."),
    "schema_enforcement_failed": Reply(stop_reason="schema_enforcement_failed"),
}


@pytest.mark.slow
@pytest.mark.parametrize(("cause", "reply"), FAILURES.items(), ids=FAILURES)
def test_a_failed_call_leaves_its_events_waiting_and_the_next_scan_tries_at_once(world, model, cause, reply):
    world.transcript().user("hello there")
    model.script = [reply]
    world.env["OBSERVER_DAEMON_WATCHDOG_SECS"] = "2" if reply.trickle else "120"
    assert cause in world.scan(code=1).stderr
    status = world.json("status", code=1)
    assert (len(model.requests), status["events"]["waiting"]) == (1, 1)
    assert cause in status["curator"]["last_error"]
    assert cause in world.hook("SessionStart")["systemMessage"]
    assert b"key-for-the-test-server" not in world.stored_bytes()
    world.env["OBSERVER_DAEMON_WATCHDOG_SECS"] = "120"
    world.scan()
    status = world.json("status")
    assert (status["events"]["waiting"], status["curator"]["last_error"]) == (0, None)


def test_a_missing_key_is_named(world, model):
    del world.env["ANTHROPIC_API_KEY"]
    world.transcript().user("hello there")
    assert "ANTHROPIC_API_KEY" in world.scan(code=1).stderr


def test_a_window_that_keeps_failing_is_split_and_set_aside(world, model):
    transcript = world.transcript()
    for number in range(12):
        transcript.user("poison" if number == 4 else f"message {number}.")
    world.transcript("other", world.repository("other")).when(1.7e9).user("in another project")
    model.answer = lambda body: Reply("unacceptable input", 400) if "poison" in body else Reply()
    world.scan(code=1)
    assert world.status()["events"]["waiting"] == 12, "the other project was not held up"
    assert "set aside" in world.scan(code=1).stderr
    status = world.status()
    assert (status["events"]["waiting"], status["events"]["set_aside"]) == (0, 1)
    passed = "".join(window for window in model.windows if "poison" not in window)
    assert [passed.count(f"message {number}.") for number in range(12)] == [
        number != 4 for number in range(12)
    ]
    assert "poison" in world.run("scan", "--retry", "--dry-run").stdout
    model.answer = Reply()
    world.run("scan", "--retry")
    assert world.json("status")["events"]["set_aside"] == 0


@pytest.mark.slow
@pytest.mark.parametrize("reply", [Reply("down", 500), Reply("not JSON")], ids=["server", "reply"])
def test_a_day_of_failures_makes_at_most_50_calls(world, model, store, monkeypatch, reply):
    for name, value in world.env.items():
        monkeypatch.setenv(name, value)
    chosen, model.answer = settings.load(store.home), reply
    transcript, start = world.transcript(), time.time()
    before = set(children_of(os.getpid()))
    consent.refresh(store)
    for tick in range(24 * 12):
        monkeypatch.setattr(time, "time", lambda now=start + tick * 300: now)
        if tick % 12 == 0:
            read(store, transcript.user(f"message {tick}").path)
            consent.grant_history(store, chosen, store.sessions.of_project(None))
        if not budget.must_back_off(store, chosen):
            curate(store, chosen, Selection(by_daemon=True))
    assert 20 <= len(model.requests) <= 50
    assert budget.last_failure(store)
    assert not any(map(is_alive, set(children_of(os.getpid())) - before))


@pytest.mark.slow
def test_one_run_at_a_time_and_a_dead_holder_frees_the_lock_and_its_worker(world, model, store):
    model.script = [Reply(trickle=True)]
    first = world.start("scan", world.transcript().user("hello there").path)
    wait_for(lambda: model.requests)
    (worker,) = children_of(first.pid)
    with pytest.raises(backlog.Busy), backlog.analyzing(store.home):
        pass
    first.kill()
    first.wait()
    with backlog.analyzing(store.home):
        wait_for(lambda: not is_alive(worker))
    world.scan()
    assert world.status()["events"]["waiting"] == 0


def test_a_run_gives_up_the_lock_when_its_time_is_over(world, store, monkeypatch):
    read(store, world.transcript().user("hello there").path)
    monkeypatch.setattr(backlog, "MAX_HOLD_SECS", 0)
    summary = curate(store, settings.Settings(), Selection())
    assert (summary.out_of_time, summary.events) == (True, 0)


def test_an_error_that_every_request_gets_sets_nothing_aside(world, model):
    world.transcript().user("hello there")
    model.answer = Reply("unacceptable", 400)
    for _ in range(3):
        done = world.scan(code=1)
    assert "without any events fails too" in done.stderr
    assert world.json("status", code=1)["events"]["set_aside"] == 0
    model.answer = lambda body: Reply("unacceptable", 400) if "hello" in body else Reply()
    assert "set aside" in world.scan(code=1).stderr


def test_windows_are_cut_to_fit_a_small_budget_and_one_that_fits_no_call_is_a_problem(world, model):
    transcript = world.transcript()
    for number in range(60):
        transcript.user(f"step {number}: " + f"look at page {number} " * 30)
    world.env["OBSERVER_CURATOR_MODEL"] = "unpriced"
    world.run("config", "set", "curator.daily_budget_usd", 0.01)
    world.scan()
    (problem,) = world.json("status", code=1)["problems"]
    assert "too small" in problem and "curator.daily_budget_usd" in problem and not model.requests
    assert "price is unknown" in problem
    world.run("config", "set", "curator.daily_budget_usd", 0.15)
    world.scan()
    assert model.requests and world.status()["healthy"]


def test_a_model_on_the_users_own_server_is_held_to_the_token_limit(world, server):
    world.env |= {
        "OBSERVER_CURATOR_BACKEND": "openai",
        "OBSERVER_CURATOR_BASE_URL": f"{server.url}/v1",
        "OBSERVER_CURATOR_MODEL": "unpriced",
    }
    world.transcript().user("we only ever use pnpm here")
    world.run("config", "set", "curator.daily_token_limit", 500)
    world.scan()
    (problem,) = world.json("status", code=1)["problems"]
    assert "too small" in problem and "curator.daily_token_limit" in problem and not server.requests
    world.run("config", "set", "curator.daily_token_limit", 8000)
    world.scan()
    assert server.requests and world.status()["healthy"]


def test_a_session_that_cannot_be_cut_into_windows_holds_up_no_other(world, model, store, monkeypatch):
    def faulty(text):
        if "poison" in text:
            raise IndexError(text)
        return text

    monkeypatch.setattr(windows, "without_logs", faulty)
    for name, value in world.env.items():
        monkeypatch.setenv(name, value)
    chosen = settings.load(store.home)
    read(store, world.transcript("a").user("the poison").path, world.transcript("b").user("hello there").path)
    consent.refresh(store)
    consent.grant_history(store, chosen, store.sessions.of_project(None))
    assert [curate(store, chosen, Selection()).set_aside for _ in range(2)] == [1, 0]
    assert ["hello there" in window for window in model.windows] == [True]
    said = str(world.status())
    assert "IndexError" in said and "poison" not in said
