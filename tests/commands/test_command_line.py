import re
from datetime import datetime, timedelta

import pytest
from support import released

from observer.lessons.actions import ACTIONS


def listed(text):
    return re.findall(r"(?m)^  ([a-z]+) ", text)


def test_the_help_is_short_and_the_long_one_has_every_command(world):
    short = world.run("--help").stdout
    assert 0 < len(listed(short)) <= 14
    assert len(short.splitlines()) <= 24 and max(map(len, short.splitlines())) <= 80
    every = {name for name in released.flags() if name and " " not in name}
    assert set(listed(world.run("help", "--all").stdout)) == every
    flags = world.run("help", "accept").stdout
    assert "--keep-both" in flags and "<bool>" not in flags


def test_a_guessed_verb_gets_its_command(world):
    active, waiting = world.active("Use pnpm."), world.json("add", "Sign tags.")["id"]
    assert "observer edit --pin" in world.run("pin", active).stderr
    assert world.json("show", active)["pinned"]
    assert world.json("reject", waiting)["status"] == "dismissed"
    for verb in ("rm", "remove"):
        assert f"observer forget --lesson {active}" in world.run(verb, active, code=2).stderr
    assert len(world.lessons()) == 2


def test_an_action_on_several_lessons_is_done_to_all_or_none(world):
    one, two, three = (world.json("add", text)["id"] for text in ("One.", "Two.", "Three."))
    world.run("dismiss", three)
    for bad in (three, "nothing"):
        world.run("accept", one, two, bad, code=1)
        assert world.told() == ""
    assert [lesson["status"] for lesson in world.json("accept", one, two, one)] == ["activated"] * 2
    assert [lesson["pinned"] for lesson in world.json("edit", one, two, "--pin")] == [True] * 2
    world.run("undo", one, two)
    assert world.json("undo", one)["status"] == "pending_review"
    assert [lesson["id"] for lesson in world.json("list", "--status", "active")] == [two]


def test_messages_use_no_internal_names(world):
    lesson = world.json("add", "Use pnpm.")["id"]
    printed = ""
    for action in ("list", "activate", "defer", "defer", "approve", "materialize", "list", "approve", "show"):
        done = world.run(action, *[lesson] * (action != "list"), code=None)
        printed += done.stdout + done.stderr
    assert "drafted" in printed
    assert re.findall("pending_review|needs_more_evidence|materialized", printed) == []


@pytest.mark.parametrize("key", sorted({action.key for action in ACTIONS.values()}))
def test_a_key_has_one_meaning(key):
    toggles = [["pin", "unpin"], ["personal", "shared"]]  # a card offers one of each pair
    names = [action.name for action in ACTIONS.values() if action.key == key]
    assert len(names) == 1 or names in toggles
    assert key not in "jkxusq/+[]?1234"  # these move, select, undo and quit


def test_add_names_the_flags_that_it_does_not_use(world):
    done = world.run("add", "Use pnpm.", "--command", "npm", "--check", "pnpm test")
    assert done.stderr.splitlines() == [
        "--command is ignored: it needs --kind fix.",
        "--check is ignored: it needs --kind workflow.",
    ]
    (lesson,) = world.lessons()
    again = world.run("add", "Use pnpm.", "--why", "one lock file").stdout
    assert f"give --why to `observer edit {lesson['id']}`" in again


@pytest.mark.parametrize("hours", [-11, 13])
def test_a_history_is_dated_by_the_users_clock(world, hours):
    world.env["TZ"] = f"LOCAL{-hours:+}"
    lesson = world.json("add", "Use pnpm.")
    at = datetime.fromisoformat(world.json("show", lesson["id"])["history"][0]["at"]) + timedelta(hours=hours)
    assert f"{at:%Y-%m-%d %H:%M}" in world.run("show", lesson["id"]).stdout


def test_forget_with_a_bare_id_names_the_flag_and_erases_nothing(world):
    lesson = world.active("Use pnpm.")
    assert f"`observer forget --lesson {lesson}`" in world.run("forget", lesson, "--yes", code=2).stderr
    assert len(world.lessons()) == 1


@pytest.mark.parametrize("glob", ["*.ts,*.tsx", "../shared/**"])
def test_a_scope_that_could_never_meet_a_file_is_refused(world, glob):
    assert glob in world.run("add", "Use tabs.", "--when-path", glob, code=2).stderr
    assert world.lessons() == []
