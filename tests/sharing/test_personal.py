"""A personal lesson reaches its owner's agents, and no repository."""

import shutil
from pathlib import Path
from unittest import mock

import pytest
from support.curating import answer
from support.machine import Machine
from support.model_server import proposal
from support.world import World

from observer.lessons.render import blocks

TASTE, RULE = "Reply in German.", "Never log card numbers."
WORKFLOW = ("--kind", "workflow", "--step", "make zip", "--check", "make smoke")
WORKFLOW += ("--avoids", "a stale build", "--dead-end", "restarting")


class Crash(BaseException):
    pass


def holding(world, text):
    return {path.name for path in world.project.rglob("*.md") if text in path.read_text()}


def export(world):
    return world.json("export"), world.json("export", "--to", "CLAUDE.md")


def personal(world, text=TASTE, *options):
    return world.json("edit", world.active(text, *options), "--personal")["id"]


def is_personal(world, lesson):
    return world.json("show", lesson)["personal"]


def test_it_leaves_every_export_at_once_and_shared_brings_it_back(world):
    lesson, _ = world.active(TASTE), world.active(RULE)
    export(world)
    everywhere = holding(world, TASTE)
    assert len(everywhere) == 3
    world.run("edit", lesson, "--personal")
    assert (holding(world, "German"), len(holding(world, RULE))) == (set(), 3)
    assert [(done["lessons"], done["personal"], done["written"]) for done in export(world)] == [
        (1, 1, [])
    ] * 2
    assert TASTE in world.told()
    assert "· personal" in world.run("list").stdout and "Personal" in world.run("show", lesson).stdout
    world.run("edit", lesson, "--shared")
    export(world)
    assert holding(world, TASTE) == everywhere
    world.run("undo", lesson)
    assert (is_personal(world, lesson), holding(world, TASTE)) == (True, set())


def test_a_rule_from_your_own_notes_leaves_too(world):
    (notes := world.root / "notes.md").write_text("- Always reply in German.\n")
    (lesson,) = world.json("import", notes, "--accept")["activated"]
    export(world)
    world.run("edit", lesson, "--personal")
    assert holding(world, "German") == set()


def test_the_file_of_its_earlier_wording_leaves_too(world):
    world.active(TASTE)
    export(world)
    combined = world.json("evolve", *(world.lessons()[0]["id"], world.active("Be brief.")))["id"]
    world.run("accept", combined)
    world.run("edit", combined, "--personal")
    assert holding(world, "German") == set()


def test_what_git_brings_back_is_named_and_the_next_export_removes_it(world):
    lesson = world.active(TASTE)
    export(world)
    world.commit_all()
    world.run("edit", lesson, "--personal")
    world.git("checkout", ".")
    assert "CLAUDE.md" in " ".join(world.status()["notices"])
    export(world)
    assert (holding(world, TASTE), len(world.lessons())) == (set(), 1)


@pytest.mark.parametrize("is_own", [True, False])
def test_a_colleagues_file_and_line_stay(world, is_own):
    colleague = World(world.root / "colleague")
    colleague.active(TASTE)
    export(colleague)
    own = is_own and personal(world)
    shutil.copytree(colleague.project, world.project, dirs_exist_ok=True)
    lesson = own or world.json("import", ".observer", "--accept")["activated"][0]
    export(world)
    world.run("edit", lesson, "--personal", "--pin")
    export(world)
    assert holding(world, TASTE) == holding(colleague, TASTE)


def test_a_colleagues_file_stays_after_the_database_was_lost(world):
    colleague = World(world.root / "colleague")
    colleague.active(TASTE)
    colleague.run("export")
    shutil.copytree(colleague.project, world.project, dirs_exist_ok=True)
    (lesson,) = world.json("import", ".observer", "--accept")["activated"]
    for path in world.state.glob("observer.db*"):
        path.unlink()
    world.run("export")
    world.run("edit", lesson, "--personal")
    assert holding(world, TASTE) == holding(colleague, TASTE)


def test_a_workflow_loses_its_skill_and_comes_by_the_hook(world):
    world.set_up()
    lesson = world.active("Cut a release archive.", *WORKFLOW)
    assert holding(world, "make zip") == {"SKILL.md"}
    assert "when a prompt is relevant to it" in world.run("edit", lesson, "--personal").stdout
    export(world)
    assert holding(world, "release") == set()
    assert "make zip" in world.told("UserPromptSubmit", prompt="please cut a release archive")
    world.run("undo", lesson)
    assert holding(world, "make zip") == {"SKILL.md"}


def test_a_global_workflow_keeps_its_skill_in_your_home(world):
    personal(world, "Cut a release archive.", "--global", *WORKFLOW)
    assert len(list(world.home.glob(".claude/skills/*/SKILL.md"))) == 1


def test_the_mark_passes_to_what_is_promoted_combined_or_merged(world):
    lesson, other = personal(world), world.active("Answer in German.")
    assert world.json("promote", lesson)["personal"] and world.json("evolve", lesson, other)["personal"]
    export(world)
    assert "personal now" in world.run("merge", lesson, other).stdout
    assert (is_personal(world, other), holding(world, "German")) == (True, set())
    world.run("undo", lesson)
    assert (is_personal(world, lesson), is_personal(world, other)) == (True, False)


@pytest.mark.parametrize("is_overruled", [False, True])
def test_a_waiting_candidate_takes_a_later_mark_unless_you_chose_for_it(world, is_overruled):
    parts = world.active(TASTE), world.active(RULE)
    combined = world.json("evolve", *parts)["id"]
    world.run("edit", parts[0], "--personal")
    for flag in ("--personal", "--shared") if is_overruled else ():
        world.run("edit", combined, flag)
    assert world.json("accept", combined)["personal"] is not is_overruled


@pytest.mark.parametrize(("said", "marked"), [(True, True), ("true", True), (False, False), ("", False)])
def test_the_curator_suggests_it(world, store, said, marked):
    transcript = world.transcript().user("Please always reply in German")
    answer(store, transcript, proposal(TASTE, "always reply in German", personal=said))
    assert [card["personal"] for card in world.json("review")] == [marked]


@pytest.mark.parametrize("relation", ["same", "refines"])
@pytest.mark.parametrize("marked", [True, False])
def test_the_curator_does_not_overrule_your_choice(world, store, relation, marked):
    lesson = personal(world) if marked else world.active(TASTE)
    transcript = world.transcript().user("Please always reply in formal German")
    fields = {"relation": relation, "lesson_id": lesson, "personal": not marked}
    answer(store, transcript, proposal("Reply in formal German.", "reply in formal German", **fields))
    assert [card["personal"] for card in world.lessons()] == [marked] * (1 if relation == "same" else 2)


def test_the_mark_syncs_apart_from_the_wording(world):
    desk, laptop = (Machine(world.root / name, world.root / "carried") for name in ("desk", "laptop"))
    lesson = desk.active(TASTE)
    for marked, text in ((True, "Reply in Dutch."), (False, "Reply in Danish.")):
        desk.sync(), laptop.sync()
        desk.take("edit", lesson, personal=marked)
        laptop.take("edit", lesson, text=text)
        desk.sync(), laptop.sync(), desk.sync()
        for machine in (desk, laptop):
            found = machine.store.lessons.get(lesson)
            assert (found.personal, found.text) == (marked, text)


@pytest.mark.parametrize("command", ["observer edit abc --shared", "observer import .observer --accept"])
def test_an_agent_cannot_share_or_activate_for_you(world, command):
    world.active(RULE)
    for agent, decision in (("claude-code", "ask"), ("codex", "deny")):
        reply = world.hook("PreToolUse", agent, tool_name="Bash", tool_input={"command": command})
        assert reply["hookSpecificOutput"]["permissionDecision"] == decision


def test_the_index_is_written_once_for_many_lessons(world, monkeypatch):
    lessons = [world.active(f"Reply in dialect {number}.") for number in range(5)]
    world.run("export")
    monkeypatch.setattr(blocks, "write_index", write_index := mock.Mock(wraps=blocks.write_index))
    world.run("edit", *lessons, "--personal")
    assert (write_index.call_count, holding(world, "dialect")) == (1, set())


@pytest.mark.parametrize("command", [("edit", "{}", "--personal"), ("forget", "--lesson", "{}", "--yes")])
@pytest.mark.parametrize("step", ["write_index", "unlink"])
def test_the_index_loses_its_line_despite_a_crash(world, monkeypatch, command, step):
    lesson, _ = world.active(TASTE), world.active(RULE)
    world.run("export")
    unlink = Path.unlink

    def crash_after_unlinking(path, **options):
        unlink(path, **options)
        if path.parent == world.project / ".observer" and path.suffix == ".md":
            raise Crash

    with monkeypatch.context() as patch, pytest.raises(Crash):
        if step == "unlink":
            patch.setattr(Path, "unlink", crash_after_unlinking)
        else:
            patch.setattr(blocks, "write_index", mock.Mock(side_effect=Crash))
        world.run(*(word.format(lesson) for word in command))
    world.run("list")
    assert (holding(world, "German"), len(holding(world, RULE))) == (set(), 2)
