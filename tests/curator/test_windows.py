"""What a model is shown, and what it is asked for."""

import json

import pytest
from support.curating import MODEL, answer, shown, windows
from support.model_server import proposal

from observer.config.settings import Settings
from observer.curator import prompt
from observer.curator.windows import MAX_MESSAGES, without_logs

DAY, START = 86400, 1_767_261_600  # 2026-01-01, 10:00 UTC
WORDS = ("east", "west", "down")
LOG = "\n".join(f"2026-01-01 10:00:{n:02} WARN pool.go:{n} retry in {n}ms" for n in range(60))


def test_sessions_late_messages_and_lessons_carry_dates(world, store):
    first = world.transcript("a").when(START + 9 * DAY).user("we sign our tags")
    answer(store, first, proposal("Sign tags.", "we sign our tags"))
    text = shown(store, world.transcript("b").when(START).user("one").when(START + 2 * DAY).user("two"))
    assert 'date="2026-01-10T10:00">Sign tags.' in text
    assert '<session date="2026-01-01T10:00">\n<user>one</user>\n<later date="2026-01-03T10:00"/>' in text


def test_a_turn_is_shown_from_both_ends_and_a_cure_is_whole(world, store):
    cure = "docker compose run --rm " + "--env A=b " * 25 + "db migrate"
    transcript = world.transcript().command("make e2e", 1, "no such table").command("ls").command(cure)
    transcript.command("make e2e").agent("I mocked it. " + "Details. " * 150 + "Shall I go on?")
    text = shown(store, transcript.user("why did you do it that way?"))
    assert all(part in text for part in (cure, "I mocked it.", "Shall I go on?"))
    assert ">ls<" not in text


@pytest.mark.parametrize("label", ["{}. ", "**{})** ", "### Option {}: ", "- **{}.** ", "| {} | "])
@pytest.mark.parametrize(("labels", "reply"), [("123", "2"), ("ABC", "I think B is the one for us")])
def test_the_option_that_a_reply_names_is_shown(world, store, label, labels, reply):
    more = "Details. " * 40
    options = [f"{label.format(one)}Go {way}. {more}" for one, way in zip(labels, WORDS, strict=True)]
    text = shown(store, world.transcript().agent("\n".join([more, *options, "Which one?"])).user(reply))
    assert [way for way in WORDS if way in text] == ["west"]
    assert "Which one?" in text


def test_many_short_messages_are_spread_over_windows_and_each_is_sent_once(world, store):
    transcript, said = world.transcript(), [f"step {number}" for number in range(2 * MAX_MESSAGES + 1)]
    for message in said:
        transcript.user(message)
    typed = [[event.text for event in window.new_events] for window in windows(store, transcript)]
    assert list(map(len, typed)) == [MAX_MESSAGES, MAX_MESSAGES, 1]
    assert [message for window in typed for message in window] == said


def test_known_lessons_get_the_room_that_a_short_window_leaves(world, store):
    texts = [f"Keep module {number} free of {'very ' * 30}old code." for number in range(120)]
    first = world.transcript("a").user("keep them all tidy")
    answer(store, first, *(proposal(text, "keep them all tidy") for text in texts))
    text = shown(store, world.transcript("b").user("hello"))
    assert len(text) > prompt.limits(store.home, MODEL).known
    assert all(one in text for one in texts)


def test_a_loop_of_edits_and_tests_is_shown_once(world, store):
    transcript = world.transcript()
    for _ in range(5):
        for _ in range(4):
            transcript.command("make test", 1, "1 failed").edit("src/a.py").edit("src/a.py")
        transcript.command("make test")
    text = shown(store, transcript)
    assert (text.count("1 failed"), text.count("<edit>"), text.count("<edit>src/a.py<")) == (1, 1, 1)


@pytest.mark.parametrize(
    "said",
    [
        "never retry more than twice",
        "- no `sleep()` in `pool.go`",
        "ログは英語で書いてください",
        "@pool.go is generated, leave it",
        "3 is right, and " + "I would like that to hold for all the other services too, " * 12,
    ],
)
def test_a_pasted_log_is_folded_and_the_sentence_in_it_stays(said):
    short = without_logs(f"{LOG}\n{said}\n{LOG}")
    assert said in short
    assert len(short) < len(said) + len(LOG) / 2


def test_a_message_too_long_for_a_small_window_keeps_both_ends(world, store):
    small = Settings().with_backend("anthropic")
    small.curator.window_chars = 3000
    text = shown(
        store, world.transcript().user("First this. " + "Then more. " * 500 + "Last that."), settings=small
    )
    assert ("First this." in text, "Last that." in text, len(text) < 3000) == (True, True, True)


def test_a_routine_does_not_pull_an_old_window_ahead(world, store):
    small = Settings().with_backend("anthropic")
    small.curator.window_chars = 2000
    sessions = [world.transcript(f"s{day}").when(START + day * DAY) for day in range(3)]
    for day, session in enumerate(sessions):
        session.user(f"{WORDS[day]} " * 140).command("make build").command("make ship")
    order = [one.passages[0].session.key for one in windows(store, *sessions, settings=small)]
    assert order == ["s2", "s1", "s0"]


def test_nothing_is_optional_and_a_small_model_can_fit_a_full_reply(store):
    local = Settings()
    local.curator.backend, local.curator.base_url = "openai", "http://localhost:11434/v1"
    for settings in (MODEL, local):
        space = prompt.limits(store.home, settings)
        proposals = prompt.schema(settings, space)["properties"]["proposals"]
        item = proposals["items"]
        assert item["required"] == list(item["properties"])
        assert all(name in prompt.system(space) for name in item["required"])
    usual = dict.fromkeys(item["required"], "") | {"text": "x" * 120, "quotes": ["x" * 100]}
    assert len(json.dumps([usual] * proposals["maxItems"])) / 3 < space.reply_tokens
    assert len(prompt.system(space)) / 4 + prompt.SMALL_WINDOW_CHARS / 3 + space.reply_tokens < 4096


@pytest.mark.parametrize(
    ("address", "model", "is_small"),
    [
        ("", "gpt-5.4-mini", False),
        ("https://shop.openai.azure.com/openai/v1", "our-deployment", False),
        ("https://gateway.example/v1", "openai/gpt-5.4-mini", False),
        ("https://gateway.example/v1", "tiny", True),
        ("http://localhost:11434/v1", "gpt-5.4-mini", True),
    ],
)
def test_a_window_is_small_unless_the_model_is_known_to_be_large(store, address, model, is_small):
    chosen = Settings()
    chosen.curator.backend, chosen.curator.base_url, chosen.curator.model = "openai", address, model
    assert prompt.limits(store.home, chosen).is_small == is_small
