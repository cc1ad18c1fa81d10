"""A verdict rests on what happened at the time."""

import pytest

from observer.core.model import Guard
from observer.impact import report, verdicts


@pytest.fixture
def guarded(story):
    story.sessions(6, "npm install", shown=False)
    story.take("accept")
    story.take("guard", guard=Guard(commands=("npm",)))
    return story


def test_a_lesson_helps_if_its_lapses_end_and_not_if_they_go_on(guarded):
    guarded.sessions(4)
    assert guarded.proof() == ("too early to tell", (6, 6), (0, 4))
    guarded.sessions(2)
    assert guarded.proof() == ("helps", (6, 6), (0, 6))
    guarded.sessions(7, "npm install")
    assert guarded.proof() == ("not helping", (6, 6), (7, 13))


@pytest.mark.parametrize("guard", [None, Guard(commands=("yarn",))])
def test_sessions_in_which_no_lapse_could_be_seen_give_no_verdict(guarded, guard):
    guarded.proof()
    guarded.take("guard", guard=guard)
    guarded.sessions(6, "npm install")
    assert guarded.proof() == ("not measurable", (0, 6), (0, 6))


@pytest.mark.parametrize("command", ["pnpm install", "npm install"])
def test_a_lesson_that_no_agent_was_given_has_no_verdict(guarded, command):
    guarded.sessions(6, command, shown=False)
    assert guarded.proof()[0] == "too early to tell"
    assert "no agent was given it" in guarded.world.run("show", guarded.lesson.id).stdout


def test_the_record_outlives_a_pause_and_the_events(guarded):
    guarded.sessions(6)
    guarded.take("deactivate")
    assert "off while the lesson is deactivated" in guarded.world.run("show", guarded.lesson.id).stdout
    guarded.sessions(3, "npm install", shown=False)
    guarded.take("activate")
    assert guarded.proof() == ("helps", (6, 6), (0, 6))
    guarded.store.events.erase_sessions(guarded.store.sessions.of_project(None))
    assert guarded.proof() == ("helps", (6, 6), (0, 6))


def test_the_count_restarts_when_the_guard_changes(guarded):
    guarded.sessions(6, "npm install")
    assert guarded.proof() == ("not helping", (6, 6), (6, 6))
    guarded.take("guard", guard=Guard(commands=("npm install",)))
    assert guarded.proof() == ("too early to tell", (6, 6), (0, 0))
    guarded.sessions(6)
    assert guarded.proof() == ("helps", (6, 6), (0, 6))


def test_a_new_mode_keeps_what_the_rules_saw_in_sessions_that_have_aged_out(guarded):
    guarded.proof()
    guarded.store.events.erase_sessions(guarded.store.sessions.of_project(None))
    guarded.take("guard", guard=Guard(commands=("npm",), block=True))
    guarded.sessions(6)
    assert guarded.proof() == ("helps", (6, 6), (0, 6))


def test_a_text_rule_sees_lapses_in_the_transcripts(story):
    story.sessions(6, text="var a", shown=False)
    story.take("accept")
    story.take("guard", guard=Guard(adds=(r"\bvar\b",)))
    story.sessions(5, text="let a")
    story.sessions(1, text="var b")
    assert story.proof() == ("helps", (6, 6), (1, 6))


def test_one_teaching_proves_nothing(story):
    story.sessions(1, taught=True, shown=False)
    story.take("accept")
    story.sessions(8)
    assert story.proof() == ("too early to tell", (1, 1), (0, 8))


def test_repeats_are_split_by_whether_the_lesson_was_active_then(story):
    story.sessions(3, taught=True, shown=False)
    (waiting,) = report.build_overview(story.store).repeats.still_repeated
    assert (waiting.repeats, waiting.command) == (2, f"observer accept {story.lesson.id}")
    story.take("accept")
    assert report.build_overview(story.store).repeats.still_repeated == []
    for shown, step in ((False, "was not given it"), (True, "reword it")):
        story.sessions(1, taught=True, shown=shown)
        assert step in report.build_overview(story.store).repeats.still_repeated[0].next_step
    story.take("promote")
    story.take("deactivate")
    story.sessions(1, taught=True, shown=False)
    story.take("activate")
    repeats = report.build_overview(story.store).repeats
    assert (repeats.before_active, repeats.while_active) == (3, 2)


def test_a_dismissed_lessons_message_is_no_correction(world):
    world.transcript().command("npm test").user("no, use pnpm instead of npm")
    world.scan()
    (lesson,) = world.lessons()
    counts = []
    for action in ("dismiss", "restore"):
        world.run(action, lesson["id"])
        counts.append(world.json("report")["totals"]["corrections"])
    assert counts == [0, 1]


@pytest.mark.parametrize(
    ("before", "after", "fell"),
    [((4, 3), (5, 0), True), ((60, 2), (60, 0), False), ((60, 8), (60, 1), True), ((1, 1), (99, 0), False)],
)
def test_a_fall_that_chance_explains_is_none(before, after, fell):
    assert verdicts.fell(verdicts.LapseCount(*before), verdicts.LapseCount(*after)) == fell


def test_the_users_silence_proves_nothing_once_the_guard_that_saw_more_is_off(story):
    story.sessions(6, "npm install", shown=False, taught=True)
    story.take("accept")
    story.take("guard", guard=Guard(commands=("npm",)))
    story.proof()
    story.take("guard", guard=None)
    story.sessions(6, "npm install")
    assert story.proof() == ("not measurable", (6, 6), (0, 6))
    story.sessions(7, "npm install", taught=True)
    assert story.proof() == ("not helping", (6, 6), (7, 13))


def test_a_guard_that_never_saw_a_lapse_leaves_the_verdict_to_the_repeats(story):
    story.sessions(6, shown=False, taught=True)
    story.take("accept")
    story.take("guard", guard=Guard(commands=("yarn",)))
    story.take("guard", guard=None)
    story.sessions(6)
    assert story.proof() == ("helps", (6, 6), (0, 6))


def test_an_accept_that_was_taken_back_at_once_does_not_end_the_time_before(story):
    story.sessions(1, shown=False, taught=True)
    story.take("accept")
    story.take("undo")
    story.sessions(5, shown=False, taught=True)
    story.take("accept")
    story.sessions(6)
    assert story.proof() == ("helps", (6, 6), (0, 6))
