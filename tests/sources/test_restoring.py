"""Release 0.2 took what a person repeated for a wrapper. The upgrade brings it back."""

import pytest
from support.transcripts import typed

from observer.lessons import intake
from observer.sources.reader import WRAPPER

RULE = "remember: never edit the files under db/migrations by hand."
SAID = [f"add a discount column\n\n{RULE}", f"rename the invoice table\n\n{RULE}", RULE]


@pytest.fixture
def transcripts(world, store):
    """Three sessions, with the rule cut out of them and its card archived, as that release left them."""
    world.run("enable")
    written = [world.transcript(f"s{at}").user(text).user("thanks") for at, text in enumerate(SAID)]
    world.scan()
    messages = [one for one in store.events.of_kind("user", None) if RULE in one.text]
    store.retractions.retract({one.key: one.text.replace(RULE, "").strip() for one in messages}, WRAPPER)
    intake.withdraw_unfounded(store)
    assert [one["status"] for one in world.lessons()] == ["archived"]
    return written


def upgrade(world, store):
    for flag in ("restoring_due", "upgrade_due"):
        store.meta.set(flag, True)
    return world.json("review")


def test_the_card_and_the_text_come_back_once(world, store, transcripts):
    (card,) = upgrade(world, store)
    assert "db/migrations" in card["text"]
    assert sorted(text for text in typed(store) if RULE in text) == sorted(SAID)
    world.scan()
    assert [(one["id"], one["sessions"]) for one in world.lessons()] == [(card["id"], 3)]


def test_the_card_comes_back_where_the_transcripts_are_gone(world, store, transcripts):
    for transcript in transcripts:
        transcript.path.unlink()
    (card,) = upgrade(world, store)
    assert "db/migrations" in card["text"]


@pytest.mark.parametrize("choice", ["disable", "forget"])
def test_nothing_is_read_again_that_was_disabled_or_forgotten_since(world, store, transcripts, choice):
    world.run(*{"disable": ["disable"], "forget": ["forget", "--project", world.project, "--yes"]}[choice])
    upgrade(world, store)
    assert not any(RULE in text for text in typed(store))
