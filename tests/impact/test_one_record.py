"""The report follows a lesson through what the user does to it, and keeps to the chosen project."""

import time

import pytest

from observer.core.model import Activity, Guard
from observer.core.project import locate
from observer.impact import report
from observer.lessons import actions, intake
from observer.lessons.changes import Options

NPM = Guard(commands=("npm",))


@pytest.fixture
def helping(story):
    story.sessions(6, "npm install", shown=False)
    story.take("accept")
    story.take("guard", guard=NPM)
    story.sessions(6)
    story.store.activity.add([Activity(story.lesson.id, "s7", "blocked", time.time())])
    assert story.proof() == ("helps", (6, 6), (0, 6))
    return story


def another(story, text):
    lesson, _ = intake.add(story.store, story.lesson.project_id, text)
    return actions.take(story.store, "accept", lesson.id)


def promote(story):
    story.lesson = actions.take(story.store, "promote", story.lesson.id)
    story.take("accept")


def combine(story):
    ids = [story.lesson.id, another(story, "Sign commits.").id]
    story.lesson = actions.perform(story.store, "evolve", ids, Options())[0].lesson
    story.take("accept")


def merge(story):
    target = another(story, "Install with pnpm only.")
    story.take("merge", into=target.id)
    story.lesson = target


def combine_and_promote(story):
    combine(story)
    promote(story)


MOVES = [promote, combine, merge, combine_and_promote]


def steps(story, project_id=None):
    return report.build_overview(story.store, project_id).repeats.still_repeated


@pytest.mark.parametrize("has_aged_out", [False, True])
@pytest.mark.parametrize("move", MOVES)
def test_a_lesson_that_moves_keeps_one_row_and_its_verdict(helping, move, has_aged_out):
    helping.sessions(9, shown=False, cwd=helping.world.repository("blog"))
    helping.proof()
    if has_aged_out:
        helping.store.events.erase_sessions(helping.store.sessions.of_project(None))
    move(helping)
    assert helping.proof() == ("helps", (6, 6), (0, 6))
    found = report.build_overview(helping.store)
    assert [(row.id, row.verdict) for row in found.lessons.judged] == [(helping.lesson.id, "helps")]
    assert [(row.id, row.stopped) for row in found.guards.lessons] == [(helping.lesson.id, 1)]


@pytest.mark.parametrize("move", MOVES)
def test_a_lesson_that_moves_keeps_its_repeats_and_was_given(story, move):
    story.sessions(1, taught=True, shown=False)
    story.take("accept")
    story.sessions(2, taught=True)
    move(story)
    (row,) = steps(story)
    assert (row.id, row.repeats, row.while_active) == (story.lesson.id, 2, 2)
    assert "not given" not in row.next_step


def test_a_promotion_that_waits_has_no_row_of_its_own(story):
    story.take("accept")
    story.sessions(2, taught=True)
    story.take("promote")
    assert [row.id for row in steps(story)] == [story.lesson.id]


def test_a_global_lesson_is_judged_in_the_chosen_project(story):
    blog = story.world.repository("blog")
    story.lesson = actions.take(story.store, "promote", story.lesson.id)
    for cwd in (None, blog):
        story.sessions(6, "npm install", shown=False, cwd=cwd)
    story.take("accept")
    story.take("guard", guard=NPM)
    story.sessions(6)
    story.sessions(7, "npm install", cwd=blog)
    for folder, expected in ((story.world.project, ("helps", 6, 0)), (blog, ("not helping", 7, 7))):
        project = story.store.projects.find(locate(str(folder)))
        (row,) = report.build_overview(story.store, project.id).lessons.judged
        assert (row.verdict, row.shown, row.broken) == expected and row.before.sessions == 6


def test_a_lesson_is_broken_only_while_it_is_active(helping):
    helping.sessions(1, "npm install")
    helping.take("deactivate")
    helping.sessions(2, "npm install", shown=False)
    assert "broken in 1" in helping.world.run("show", helping.lesson.id).stdout


def test_a_rewording_is_advised_until_it_is_made(story):
    def advice():
        return steps(story)[0].next_step

    story.take("accept")
    story.sessions(1, taught=True)
    story.take("pin")
    assert "reword it" in advice()
    story.take("edit", text="Install with `pnpm install`, never with npm.")
    assert "reworded it since" in advice()
    story.take("undo")
    assert "reword it" in advice()
    story.take("edit", text="Install with `pnpm install`.")
    story.sessions(1, taught=True)
    assert "reword it" in advice()


def test_a_deactivated_lesson_comes_up_only_when_it_is_taught_again(story):
    story.take("accept")
    story.sessions(2, taught=True)
    story.take("deactivate")
    assert steps(story) == []
    story.sessions(1, taught=True, shown=False)
    (row,) = steps(story)
    assert "You deactivated it" in row.next_step and row.command == f"observer activate {story.lesson.id}"


@pytest.mark.parametrize("view", ["report", "page"])
def test_new_sessions_count_without_the_daemon(world, view):
    world.run("enable")
    world.transcript("one").user("Always use pnpm.")
    world.run("scan")
    world.transcript("two").user("Always use pnpm.")
    said = world.run("report").stdout if view == "report" else world.page()("/impact")
    assert "You repeated yourself 1 time in 2 sessions" in said


def test_a_candidates_json_counts_the_sessions_that_needed_it(world):
    world.run("enable")
    world.transcript().command("make build", 1, "error: the cache is stale")
    world.scan("--no-curate")
    head = 'observer: 1\nkind: fix\ncommand: "make build"\nerror: "error: the cache is stale"'
    (world.project / ".observer").mkdir()
    (world.project / ".observer/cache.md").write_text(f"---\n{head}\n---\nRun make clean first.\n")
    world.run("import", world.project / ".observer")
    (lesson,) = world.json("search", "cache")
    assert world.json("show", lesson["id"])["proof"]["broken"] == 1
    world.run("accept", lesson["id"])
    assert world.json("show", lesson["id"])["proof"]["broken"] == 0
