"""The user takes a lesson back, has to repeat an active one, or teaches one for all projects."""

import json

import pytest
from support.curating import answer, shown
from support.model_server import proposal, proposing
from support.transcripts import read

from observer.config.phrases import Phrases
from observer.config.settings import Settings
from observer.core.model import Status
from observer.curator import run, stated_rules
from observer.curator.backlog import Selection
from observer.lessons import actions, forget, intake, views
from observer.lessons.changes import Options
from observer.store.lessons import Filter

DAY, START = 86400, 1_767_261_600
CHINESE, FORGET = "Always update the Chinese README too.", "Forget the rule about the Chinese version"
VAGUE, SHARP, SHARPER = (
    "Test your work.",
    "Run `make test` before a commit.",
    "Run `make check` before a commit.",
)


@pytest.fixture
def say(world, store):
    """Type a message on a day, and have a model answer with one proposal that quotes it."""

    def say(day, typed, text="", relation="new", known=None, **fields):
        transcript = world.transcript(f"day{day}").when(START + day * DAY).user(typed)
        given = proposal(text, typed, relation=relation, lesson_id=known and known.id, **fields)
        return answer(store, transcript, given)

    return say


@pytest.fixture
def say_offline(world, store):
    def say_offline(day, typed):
        read(store, world.transcript(f"day{day}").when(START + day * DAY).user(typed).path)
        return run.curate(store, Settings(), Selection(for_estimate=True))

    return say_offline


def every(store):
    return store.lessons.find(Filter(), "newest")[::-1]


def waiting(store):
    return [lesson for lesson in every(store) if lesson.status is Status.PENDING]


def activate(store, say, text, **fields):
    say(0, "this is how I want it", text, **fields)
    return actions.perform(store, "accept", [every(store)[-1].id])[0].lesson


def taught_in(store, lesson):
    return len({item.session for item in store.lessons.evidence(lesson.id)})


@pytest.mark.parametrize("curator", ["model", "offline"])
@pytest.mark.parametrize("is_active", [True, False])
def test_a_lesson_that_is_taken_back_is_offered_for_retiring(store, say, say_offline, curator, is_active):
    say(0, "the Chinese one too, please", CHINESE)
    if is_active:
        actions.perform(store, "accept", [every(store)[0].id])
    (before,) = every(store)
    say(1, FORGET, "No Chinese.", "retracts", before) if curator == "model" else say_offline(1, FORGET)
    (after,) = every(store)
    assert after.in_review and views.view(store, after).as_json()["outdated"] == [
        f"You took it back: “{FORGET}”"
    ]
    assert (after.status, after.confidence, after.attention) == (before.status, before.confidence, "")
    assert taught_in(store, after) == 1


def test_only_typed_words_take_a_lesson_back(world, store, say):
    lesson = activate(store, say, CHINESE)
    transcript = world.transcript("later").agent(FORGET).user("what did you just say?")
    given = proposal("", FORGET, kind="fix", relation="retracts", lesson_id=lesson.id)
    assert answer(store, transcript, given).dropped == {"no quote is from the user": 1}
    assert not every(store)[0].in_review


def test_taking_back_an_unknown_lesson_makes_no_rule(store, say):
    assert say(1, FORGET, "No Chinese.", "retracts").dropped.total() == 1
    assert every(store) == []


@pytest.mark.parametrize(("taught_on", "is_in_doubt"), [(1, True), (3, False)])
@pytest.mark.parametrize("taught_first", [True, False])
def test_the_later_of_a_teaching_and_a_retraction_holds(store, say, taught_on, is_in_doubt, taught_first):
    lesson = activate(store, say, CHINESE)
    steps = [(taught_on, "and the Chinese one", "", "same"), (2, FORGET, "", "retracts")]
    for step in steps if taught_first else reversed(steps):
        say(*step, lesson)
    assert bool(every(store)[0].outdated) == is_in_doubt


def test_forgetting_its_session_erases_the_quote(store, say):
    say(1, FORGET, "", "retracts", activate(store, say, CHINESE))
    forget.begin(store, forget.of_session(store, "day1"))
    forget.finish(store)
    assert not every(store)[0].in_review
    kept = (path.read_bytes() for path in store.home.root.rglob("*") if path.is_file())
    assert not any(FORGET.encode() in content for content in kept)


@pytest.mark.parametrize(
    ("typed", "taken_back", "queued"),
    [
        ("ok, please forget the Chinese README rule.", CHINESE, []),
        ("Can you forget the rule about tabs?", "Indent with tabs.", []),
        ("Forget the rule that we always indent with tabs", "Indent with tabs.", []),
        ("From now on, forget what I said about tabs", "Indent with tabs.", []),
        ("The rule about the Chinese README no longer applies.", CHINESE, []),
        ("Ignore the rule about tabs from now on", "Indent with tabs.", []),
        ("Vergiss die Regel zu Tabs", "Indent with tabs.", []),
        (
            "Forget the rule about tabs, always format with prettier",
            "Indent with tabs.",
            ["Always format with prettier."],
        ),
        ("Forget the rule about tabs for now", None, []),
        ("Why did you forget the rule about tabs?", None, []),
        ("Forget the rule about signing release tags", None, []),
        ("Forget that rule", None, []),
        ("Drop the CSS rule for tabs", None, []),
        ('Add a test for "forget the rule about tabs"', None, []),
    ],
)
def test_offline_finds_the_lesson_that_is_meant(store, say, say_offline, typed, taken_back, queued):
    first = activate(store, say, CHINESE)
    actions.perform(store, "accept", [intake.add(store, first.project_id, "Indent with tabs.")[0].id])
    say_offline(1, typed)
    assert [lesson.text for lesson in every(store) if lesson.outdated] == ([taken_back] if taken_back else [])
    assert [lesson.text for lesson in waiting(store)] == queued


@pytest.mark.parametrize(("typed", "is_urgent"), [(FORGET, True), (f"{FORGET} for now", False)])
def test_a_retraction_is_curated_at_once(typed, is_urgent):
    assert stated_rules.asks_to_remember(Phrases(), typed) == is_urgent


def test_a_lapse_gives_one_sharper_wording_and_counts_as_a_repeat(store, say):
    lesson = activate(store, say, VAGUE, when_paths=["src/**"])
    say(1, "you did not run the tests", SHARP, "sharpens", lesson)
    say(2, "and again no tests, nor lint", SHARPER, "sharpens", lesson)
    say(3, "tests, please", "", "same", waiting(store)[0])
    (card,) = waiting(store)
    assert (card.text, card.refines, card.when_paths) == (SHARPER, lesson.id, ["src/**"])
    assert taught_in(store, lesson) == 4 and store.lessons.get(lesson.id).text == VAGUE
    actions.perform(store, "accept", [card.id])
    assert [one.text for one in every(store) if one.active] == [SHARPER]


@pytest.mark.parametrize("names_the_card", [True, False])
@pytest.mark.parametrize(("text", "relation"), [(SHARPER, "sharpens"), (SHARP, "sharpens"), ("", "same")])
@pytest.mark.parametrize("decision", ["dismiss", "edit"])
def test_after_a_decision_no_other_wording_is_offered(store, say, decision, text, relation, names_the_card):
    lesson = activate(store, say, VAGUE)
    say(1, "you did not run the tests", SHARP, "sharpens", lesson)
    (card,) = waiting(store)
    actions.perform(store, decision, [card.id], Options(text="Run the tests first."))
    say(2, "and again no tests", text, relation, card if names_the_card else lesson)
    assert [one.text for one in waiting(store)] == ([] if decision == "dismiss" else ["Run the tests first."])
    assert len(every(store)) == 2 and taught_in(store, lesson) == 3


def test_a_scan_shows_the_model_the_earlier_lapses_and_queues_its_wording(world, model, store):
    actions.perform(store, "accept", [world.json("add", VAGUE)["id"]])
    (lesson,) = every(store)
    for day, (typed, text) in enumerate([("you did not run the tests", ""), ("again no tests", SHARP)]):
        world.transcript(f"day{day}").when(START + day * DAY).user(typed)
        model.answer = proposing(proposal(text, typed, relation="sharpens", lesson_id=lesson.id))
        world.scan()
    request = json.loads(model.requests[-1])
    assert (
        f'active="yes">{VAGUE} (said again: you did not run the tests)' in request["messages"][0]["content"]
    )
    assert [(card.text, card.refines) for card in waiting(store)] == [(SHARP, lesson.id)]


def test_lapses_are_not_sent_without_consent(world, store, say):
    say(1, "you did not run the tests", "", "same", activate(store, say, VAGUE))
    assert f'active="yes">{VAGUE}</lesson>' in shown(store, world.transcript("next").user("what is next?"))


def test_a_quote_that_the_lesson_has_is_no_lapse(world, store, say):
    lesson = activate(store, say, VAGUE)
    transcript = world.transcript("day1").when(START + DAY).user("you did not run the tests")
    repeat, sharper = (
        proposal(text, "did not run the tests", relation=relation, lesson_id=lesson.id)
        for text, relation in (("", "same"), (SHARP, "sharpens"))
    )
    answer(store, transcript, repeat, sharper)
    assert waiting(store) == []


def test_taking_a_lesson_back_marks_its_sharper_wording_too(store, say):
    lesson = activate(store, say, VAGUE)
    say(1, "you did not run the tests", SHARP, "sharpens", lesson)
    say(2, "forget the rule about testing", "", "retracts", waiting(store)[0])
    assert [bool(one.outdated) for one in every(store)] == [True, True]


@pytest.mark.parametrize(
    ("typed", "text", "is_suggested"),
    [
        ("In all my projects, use pnpm.", "Use pnpm.", True),
        ("For all of my repos: never force-push", "Never force-push.", True),
        ("Always sign tags in all my projects", "Always sign tags in all my projects.", True),
        ("remember: in every project, prices are in cents", "In every project, prices are in cents.", True),
        (
            "Always sign tags here, not in all my projects",
            "Always sign tags here, not in all my projects.",
            False,
        ),
        ("Bump the year in all my projects. Always sign tags.", "Always sign tags.", False),
    ],
)
def test_offline_suggests_that_a_lesson_be_global(store, say_offline, typed, text, is_suggested):
    say_offline(1, typed)
    (card,) = every(store)
    assert (card.text, card.suggested_global) == (text, is_suggested)
    assert card.project_id and not card.active


@pytest.mark.parametrize(
    ("typed", "fields"),
    [("whatever I work on, sign the tags", {"everywhere": True}), ("In all my projects, sign the tags", {})],
)
@pytest.mark.parametrize("relation", ["new", "same", "refines"])
def test_a_model_suggests_that_a_lesson_be_global(store, say, typed, fields, relation):
    if relation != "new":
        say(0, "sign that tag, please", "Sign release tags.")
    say(1, typed, "Sign tags.", relation, next(iter(every(store)), None), **fields)
    (card,) = every(store)
    assert card.suggested_global and card.project_id


@pytest.mark.parametrize("names_the_card", [True, False])
def test_a_wording_that_covers_a_lesson_and_its_waiting_wording_makes_no_second_card(
    store, say, names_the_card
):
    lesson = activate(store, say, VAGUE)
    say(1, "you did not run the tests", SHARP, "sharpens", lesson)
    (card,) = waiting(store)
    named, combined = (card, lesson) if names_the_card else (lesson, card)
    say(2, "the linter too, please", SHARPER, "refines", named, combines=[combined.id])
    assert [(one.id, one.text, one.replaces) for one in waiting(store)] == [(card.id, SHARPER, [lesson.id])]
    assert taught_in(store, lesson) == 3


def test_a_wording_for_two_lessons_takes_in_the_waiting_wording_of_one(store, say):
    lesson = activate(store, say, VAGUE)
    say(1, "and mind the linter", "Run the linter.")
    other = actions.perform(store, "accept", [waiting(store)[0].id])[0].lesson
    say(2, "you did not run the tests", SHARP, "sharpens", lesson)
    say(3, "just run all checks", SHARPER, "refines", waiting(store)[0], combines=[other.id])
    (card,) = waiting(store)
    assert (card.text, set(card.replaces), taught_in(store, card)) == (SHARPER, {lesson.id, other.id}, 4)
