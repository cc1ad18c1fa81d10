"""With the daemon at its default interval, which no test waits for."""

import threading
import time

import pytest
from support.model_server import Reply, proposal, proposing
from support.world import wait_for

from observer.config import settings
from observer.daemon import hearing
from observer.review import refresh


@pytest.fixture
def listening(world, store):
    def start():
        world.run("enable")
        world.env |= {"OBSERVER_DAEMON_INTERVAL_SECS": "300", "OBSERVER_DAEMON_QUIET_SECS": "60"}
        world.daemon()
        wait_for(lambda: store.meta.get("expired"))  # its first periodic run is over

    return start


def line_after(world, text, session="one"):
    world.transcript(session).when(time.time()).user(text)
    wait_for(lambda: list((world.state / "recall" / "notes").glob("[!.]*")))
    return world.hook("UserPromptSubmit", session=session, prompt="go on")


def test_remember_is_noted_at_once_and_the_user_alone_is_told_once(world, listening):
    listening()
    reply = line_after(world, "remember: we deploy on Tuesdays")
    (lesson,) = world.lessons()
    assert (
        lesson["text"] in reply["systemMessage"]
        and f"observer accept {lesson['id']}" in reply["systemMessage"]
    )
    assert "hookSpecificOutput" not in reply
    assert world.hook("UserPromptSubmit", session="one", prompt="go on") == {}


def test_repeating_an_active_lesson_offers_a_guard(world, listening):
    active = world.active("Always sign tags.")
    listening()
    line = line_after(world, "remember: always sign tags")["systemMessage"]
    assert "repeat an active lesson" in line and f"observer guard {active}" in line


def test_a_model_gets_only_that_session_and_a_spent_budget_is_admitted(world, model, listening):
    model.answer = proposing(proposal("Deploy on Tuesdays.", "we deploy on Tuesdays"))
    listening()
    world.transcript("other").when(time.time()).user("please sort the export")
    assert "Deploy on Tuesdays." in line_after(world, "remember: we deploy on Tuesdays")["systemMessage"]
    assert ["sort the export" in request for request in model.requests] == [False]
    world.run("config", "set", "curator.daily_budget_usd", 0)
    wait_for(lambda: model.requests[1:] or "reloaded" in world.run("logs").stdout)
    line = line_after(world, "remember: tag releases", "two")["systemMessage"]
    assert "budget is spent" in line and "curator.daily_budget_usd" in line


def test_a_failing_curator_is_named_also_while_the_daemon_backs_off(world, model, listening):
    model.answer = Reply(status=401)
    listening()
    lines = [line_after(world, f"remember: sign {name}", name)["systemMessage"] for name in ("tags", "zips")]
    assert lines[0] == lines[1] and "not noted yet. The curator is failing" in lines[0]


def test_a_message_that_may_not_be_sent_says_so(world, model, listening):
    listening()
    world.transcript().when(time.time() - 600).user("remember: we deploy on Tuesdays")  # before the consent
    wait_for(lambda: list((world.state / "recall" / "notes").glob("[!.]*")))
    assert "have not agreed" in world.hook("Stop", session="one")["systemMessage"] and not model.requests


def test_a_request_that_gives_no_card_says_why(world, listening):
    dismissed = world.json("add", "We deploy on Tuesdays.")["id"]
    world.run("dismiss", dismissed)
    listening()
    assert "no new lesson" in line_after(world, "remember this")["systemMessage"]
    assert "dismissed" in line_after(world, "remember: we deploy on Tuesdays", "two")["systemMessage"]


def test_a_run_that_ends_in_an_error_is_admitted(world, store, listening):
    listening()
    wait_for(store.home.analyzing_lock.exists)
    store.home.analyzing_lock.unlink()
    store.home.analyzing_lock.mkdir()
    line = line_after(world, "remember: we deploy on Tuesdays")["systemMessage"]
    assert "not noted yet" in line and store.home.analyzing_lock.name in line


def test_the_daemon_marks_a_request_as_read(world, listening):
    listening()
    assert world.hook("UserPromptSubmit", session="one", prompt="remember: sign tags") == {}
    assert list((world.state / "recall" / "notes").glob(".unread-*"))
    world.transcript().when(time.time()).user("sort the export")
    wait_for(lambda: not list((world.state / "recall" / "notes").glob(".unread-*")))


def test_the_line_for_a_rule_that_is_taken_back_deactivates_it(world, listening):
    lesson = world.active("Keep the Chinese version of the README up to date.")
    listening()
    line = line_after(world, "forget the rule about the Chinese version")["systemMessage"]
    world.run(*line.split("`")[1].removeprefix("! observer ").split())
    assert [(one["id"], one["status"]) for one in world.lessons()] == [(lesson, "deactivated")]


def test_a_line_is_dropped_once_the_user_has_decided(world, listening):
    listening()
    world.transcript().when(time.time()).user("remember: we deploy on Tuesdays")
    wait_for(lambda: list((world.state / "recall" / "notes").glob("[!.]*")))
    world.run("dismiss", world.lessons()[0]["id"])
    assert world.hook("UserPromptSubmit", session="one", prompt="go on") == {}


def test_catching_up_needs_no_daemon_and_sends_only_when_asked(world, model, store, monkeypatch):
    world.run("enable")
    world.transcript().user("an old message").when(time.time()).user("Always sign tags.")
    assert refresh.run(store, settings.load(store.home)) == (0, 0, "")
    assert [lesson["text"] for lesson in world.lessons()] == ["Always sign tags."]
    for name, value in world.env.items():
        monkeypatch.setenv(name, value)
    assert refresh.run(store, settings.load(store.home))[:2] == (1, 1) and not model.requests
    refresh.send(store, settings.load(store.home))
    assert ["old message" in request for request in model.requests] == [False]


def test_taking_a_lesson_back_is_answered_each_time_also_after_keep(world, listening):
    lesson = world.active("Keep the Chinese version of the README up to date.")
    listening()
    transcript = world.transcript().when(time.time())
    for _ in range(2):
        transcript.user("forget the rule about the Chinese version")
        assert f"deactivate {lesson}" in wait_for(lambda: world.hook("Stop", session="one"))["systemMessage"]
        world.run("keep", lesson)


def test_taking_back_an_unknown_lesson_says_how_to_find_it(world, listening):
    listening()
    line = line_after(world, "forget the rule about Kubernetes")["systemMessage"]
    assert "observer deactivate" in line and "observer add" not in line


def test_a_run_that_waited_for_another_tells_all_that_came_of_the_message(world, store, monkeypatch):
    lesson = world.active("Reply in German.")
    world.transcript().when(time.time()).user("Forget the rule about German. Remember: sign tags")
    monkeypatch.setattr(hearing, "curate", lambda *_, **__: world.scan())
    hearing.curate_and_note(store, settings.load(store.home), threading.Event())
    line = world.hook("Stop", session="one")["systemMessage"]
    assert f"deactivate {lesson}" in line and "Sign tags." in line
