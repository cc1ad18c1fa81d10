"""`import --accept` activates without a terminal, and overrules nothing that the user decided."""

from pathlib import Path

import pytest
from support.curating import answer
from support.model_server import proposal

RULE = "Use pnpm, not npm."


def share(world, name, text, *fields):
    (folder := world.project / ".observer").mkdir(exist_ok=True)
    (folder / f"{name}.md").write_text("\n".join(["---", "observer: 1", *fields, "---", text, ""]))


def accept(world):
    return world.json("import", ".observer", "--accept")


def queued(world):
    share(world, "pnpm", RULE)
    return world.json("import", ".observer")["candidates"][0]["id"]


def test_what_was_queued_earlier_is_activated_once(world):
    lesson = queued(world)
    assert [accept(world)["activated"], accept(world)["activated"]] == [[lesson], []]
    assert RULE in world.told()


@pytest.mark.parametrize(
    ("verbs", "state"),
    [(["dismiss"], "dismissed"), (["defer"], "deferred"), (["accept", "deactivate"], "deactivated")],
)
def test_the_users_decision_stands_and_is_named(world, verbs, state):
    lesson = queued(world)
    for verb in verbs:
        world.run(verb, lesson)
    assert accept(world)["not_activated"] == [{"id": lesson, "text": RULE, "reason": f"It is {state}."}]
    assert RULE not in world.told()


def test_a_forgotten_lesson_stays_gone(world):
    world.run("forget", "--lesson", queued(world), "--yes")
    assert (accept(world)["forgotten"], world.lessons()) == (1, [])


def test_a_conflict_is_left_to_the_user(world, store):
    lesson, transcript = queued(world), world.transcript().user("From now on always use yarn")
    answer(
        store, transcript, proposal("Use yarn.", "always use yarn", relation="conflicts", lesson_id=lesson)
    )
    assert "conflicts with" in accept(world)["not_activated"][0]["reason"]
    assert len(world.json("review")) == 2


@pytest.mark.parametrize("options", [["--why", "An agent says so."], ["--global"]])
def test_another_candidate_with_the_same_words_is_not_activated(world, options):
    world.run("add", RULE, *options)
    share(world, "pnpm", RULE)
    done = accept(world)
    assert (done["activated"], len(done["not_activated"])) == ([], 1)


def test_a_guard_stays_off_and_a_new_version_keeps_the_one_that_you_set(world):
    share(world, "pnpm", RULE, 'guard: {"commands": ["npm install"]}')
    assert "Suggested guards stay off" in world.run("import", ".observer", "--accept").stdout
    (old,) = world.lessons()
    assert old["guard"] is None
    world.run("guard", old["id"], "--block")
    share(world, "pnpm", "Use pnpm 9, not npm.")
    done = accept(world)
    assert f"supersedes {old['id']}" in done["notes"][0]
    assert world.json("show", *done["activated"])["guard"]["block"]


def test_an_answer_needs_its_sources_and_is_not_vouched_for_again_once_stale(world):
    share(world, "a", "Jobs retry three times.", "kind: answer", "files: queue.toml")
    share(world, "b", RULE)
    done = accept(world)
    assert len(done["activated"]) == 1 and "queue.toml" in done["not_activated"][0]["reason"]
    (world.project / "queue.toml").write_text("retries = 3")
    assert len(accept(world)["activated"]) == 1
    (world.project / "queue.toml").write_text("retries = 5")
    assert accept(world)["activated"] == []


def test_a_broken_file_activates_nothing(world):
    share(world, "a", RULE)
    share(world, "b", "Be brief.", "kind: wish")
    world.run("import", ".observer", "--accept", code=1)
    assert world.lessons() == []


def test_a_file_with_only_the_block_says_that_the_block_was_skipped(world):
    world.active("Use pnpm, not npm.")
    world.run("export", "--to", "AGENTS.md")
    assert "observer's block was skipped" in world.run("import", "AGENTS.md", "--accept", code=1).stderr


def test_a_new_version_does_not_resolve_the_conflict_of_the_old_one(world, store):
    lesson, transcript = queued(world), world.transcript().user("From now on always use yarn")
    answer(
        store, transcript, proposal("Use yarn.", "always use yarn", relation="conflicts", lesson_id=lesson)
    )
    share(world, "pnpm", "Use pnpm 9, not npm.")
    assert "conflicts with" in accept(world)["not_activated"][0]["reason"]
    assert len(world.json("review")) == 2


def test_a_lesson_with_an_unusable_draft_does_not_stop_the_others(world):
    lesson = queued(world)
    world.run("approve", lesson)
    world.run("materialize", lesson)
    Path(world.json("show", lesson)["draft_path"]).write_text("")
    world.run("undo", lesson)
    world.run("undo", lesson)
    share(world, "main", "Never push to main.")
    done = accept(world)
    assert len(done["activated"]) == 1 and "Never push to main." in world.told()
    assert "Cannot use the draft" in done["not_activated"][0]["reason"]


def test_of_two_duplicates_only_one_is_reported_as_activated(world):
    share(world, "yarn", "Use yarn.")
    queued(world)
    ids = {lesson["text"]: lesson["id"] for lesson in world.lessons()}
    world.run("edit", ids["Use yarn."], "--text", RULE)
    done = accept(world)
    assert done["activated"] == [lesson["id"] for lesson in world.json("list", "--status", "active")]
    assert [left["reason"] for left in done["not_activated"]] == [
        f"It was merged into {done['activated'][0]}."
    ]
