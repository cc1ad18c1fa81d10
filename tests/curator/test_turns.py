"""Windows are cut between turns, and no question is parted from its answer."""

import random
import re

import pytest
from support.curating import MODEL, answer, shown, windows
from support.model_server import Reply

from observer.config.settings import Settings
from observer.curator import prompt
from observer.curator.windows import MAX_MESSAGES


def talk(transcript, turns, name="", detail=lambda: 0):
    for number in range(turns):
        transcript.user(f"question {name}{number}.").edit(f"src/{number}.py")
        transcript.agent("Detail. " * detail() + f"reply {name}{number}.")
    return transcript


def assert_whole_turns(text):
    for block in re.findall(r"<session [^>]*>\n(.*?)</session>", text, re.DOTALL):
        assert block.startswith("<user")
        for turn in re.findall(r"reply (\w+)\.", block):
            assert f"question {turn}." in block
        for name, number in re.findall(r"<user>question ([a-z]*)(\d+)\.", block):
            assert number == "0" or f"reply {name}{int(number) - 1}." in block


@pytest.mark.parametrize("chars", [2000, 6000, 60_000])
def test_every_block_of_every_window_and_half_is_made_of_whole_turns(world, store, chars):
    chance, settings = random.Random(chars), Settings().with_backend("anthropic")
    settings.curator.window_chars = chars
    lengths = {"a": 40, "b": 3, "c": 17, "d": 1, "e": 12}
    sessions = [
        talk(world.transcript(name), turns, name, lambda: chance.randrange(60))
        for name, turns in lengths.items()
    ]
    planned = windows(store, *sessions, settings=settings)
    halves = [half for window in planned for half in window.halves()]
    for cut in (planned, halves):
        typed = [event.text for window in cut for event in window.new_events]
        assert len(typed) == len(set(typed)) == sum(lengths.values())
    for window in planned + [half for one in planned if one.messages > 1 for half in one.halves()]:
        assert window.size <= prompt.limits(store.home, settings).events
        assert_whole_turns(prompt.Builder(store, settings).request(window).prompt)


def test_a_session_that_fits_a_window_is_not_cut(world, store):
    sessions = [talk(world.transcript(name), MAX_MESSAGES - 5, name) for name in "abc"]
    assert [window.messages for window in windows(store, *sessions)] == [MAX_MESSAGES - 5] * 3


def test_a_later_batch_opens_with_the_message_that_was_seen(world, store):
    transcript = talk(world.transcript(), 2)
    answer(store, transcript)
    (window,) = windows(store, transcript.user("question 2."))
    text = prompt.Builder(store, MODEL).request(window).prompt
    assert '<user seen="yes">question 1.</user>' in text and "question 0." not in text
    assert [event.text for event in window.new_events] == ["question 2."]
    assert_whole_turns(text)


def test_a_failure_in_a_later_batch_comes_with_its_request(world, store):
    transcript = world.transcript().user("run the browser tests")
    answer(store, transcript)
    text = shown(store, transcript.command("make e2e", 1, "no such table"))
    assert '<user seen="yes">run the browser tests</user>\n<command' in text


def test_the_answer_to_a_sessions_last_question_is_shown(world, store):
    transcript = world.transcript().user("where are prices rounded?").command("grep -r round src")
    assert "In money.py." in shown(store, transcript.agent("In money.py."))


def test_a_message_that_the_model_refuses_does_not_take_the_next_one_with_it(world, model):
    talk(world.transcript(), 4)
    model.answer = lambda body: Reply("unacceptable input", 400) if "question 1." in body else Reply()
    for _ in range(4):
        world.scan(code=None)
    events = world.status()["events"]
    assert (events["waiting"], events["set_aside"]) == (0, 1)
