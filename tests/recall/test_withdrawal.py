"""A running session is told when a lesson that it was given ends or changes."""

import json
import random
import subprocess

import pytest
from support.hook_sessions import EVENTS, Session, activate, fillers
from support.machine import KEY
from support.world import OBSERVER, World, tool

from observer.config.settings import Home
from observer.core.model import Kind
from observer.lessons.changes import transaction
from observer.sync.folder import save

BUN, NPM, TAGS = "Install packages with bun.", "Install packages with npm.", "Sign every tag."
ENDED = 'This no longer applies: "{}"'.format
OPENCODE_TURNS = """
const [, plugin, observer, lesson] = process.argv
const hooks = await (await import(plugin)).default.server({ client: {}, directory: process.cwd() })
for (const turn of [1, 2, 3]) {
  if (turn == 2) (await import("node:child_process")).execFileSync(observer, ["deactivate", lesson])
  const parts = [{ id: "p", type: "text", text: "go" }], system = []
  await hooks["chat.message"]({ sessionID: "s" }, { message: {}, parts })
  await hooks["experimental.chat.system.transform"]({ sessionID: "s" }, { system })
  console.log(JSON.stringify([system.join(), parts[1]?.text ?? ""]))
}
"""


@pytest.fixture
def bun(world, store):
    return activate(store, world.project, BUN, TAGS)[0]


@pytest.fixture
def session(world, store, bun):
    session = Session(store, world.project)
    assert BUN in session.start()
    return session


@pytest.mark.parametrize("agent", [*EVENTS, "copilot", "opencode"])
def test_an_ended_lesson_is_withdrawn_once_and_only_where_it_was_given(world, store, bun, agent):
    event = "BeforeAgent" if agent == "gemini" else "UserPromptSubmit"
    given, later = (Session(store, world.project, agent) for _ in range(2))
    assert BUN in given.told(event, prompt="go")
    world.run("deactivate", bun)
    told = given.told(event, prompt="go")
    assert ENDED(BUN) in told and TAGS not in told
    assert given.told(event, prompt="go") == ""
    assert BUN not in later.told(event, prompt="go")


def test_cursor_is_told_in_its_own_form(world, bun):
    def prompt():
        fields = {"conversation_id": "c", "workspace_roots": [str(world.project)], "prompt": "go"}
        return world.hook("beforeSubmitPrompt", "cursor", **fields).get("additional_context", "")

    prompt()
    world.run("deactivate", bun)
    assert [ENDED(BUN) in prompt() for _ in range(2)] == [True, False]


def test_new_words_come_once_beside_the_old_ones_and_undo_swaps_them_back(world, session, bun):
    world.run("edit", bun, "--text", "Install packages with yarn.")
    world.run("edit", bun, "--text", NPM)
    assert session.prompt("go").endswith(f"{ENDED(BUN)}\n  It is replaced by: {NPM}")
    world.run("undo", bun)
    assert session.prompt("go").endswith(f"{ENDED(NPM)}\n  It is replaced by: Install packages with yarn.")
    assert session.prompt("go") == ""


def test_a_merged_or_combined_lesson_names_what_stands_for_it(world, store, session, bun):
    (twin,) = activate(store, world.project, "Use bun for packages.")
    world.run("merge", bun, twin)
    told = session.prompt("go")
    assert told.endswith(f"{ENDED(BUN)}\n  It is replaced by: Use bun for packages.")
    tags = next(lesson["id"] for lesson in world.lessons() if lesson["text"] == TAGS)
    world.run("accept", world.json("evolve", twin, tags, "--text", "Use bun, and sign tags.")["id"])
    told = session.prompt("go")
    assert ENDED(TAGS) in told and told.endswith("It is replaced by: Use bun, and sign tags.")


def test_an_accepted_rival_replaces_it(world, store, session, bun):
    with transaction(store) as ledger:
        rival = ledger.new(store.lessons.get(bun).project_id, Kind.RULE, NPM, conflicts_with=[bun])
        ledger.record(rival, "queue")
    world.run("accept", rival.id)
    assert session.prompt("go").endswith(f"{ENDED(BUN)}\n  It is replaced by: {NPM}")


def test_a_change_on_another_machine_is_told(world, store):
    laptop, folder = World(world.root / "laptop"), world.root / "carried"
    (lesson,), session = activate(store, None, BUN), Session(store, world.project)
    session.start()
    for machine in (world, laptop):
        save(Home(machine.state), KEY)
        machine.run("sync", folder, "--yes")
    laptop.run("edit", lesson, "--text", NPM)
    for machine in (laptop, world):
        machine.run("sync")
    assert session.prompt("go").endswith(f"{ENDED(BUN)}\n  It is replaced by: {NPM}")


def test_a_replacement_comes_although_the_budget_is_spent(world, store, bun):
    world.run("edit", bun, "--pin")
    activate(store, world.project, *fillers(300))
    session = Session(store, world.project)
    session.start()
    while session.prompt("go on with service0001 service0002 service0003"):
        pass
    world.run("edit", bun, "--text", longer := "Install packages with npm. " * 100 + "The end.")
    assert longer in session.prompt("go")


def test_what_keeps_its_words_is_not_withdrawn(world, session, bun):
    world.run("deactivate", bun)
    world.run("activate", bun)
    world.run("edit", bun, "--why", "It is fast.", "--pin")
    world.run("accept", world.json("promote", bun)["id"], code=None)
    assert session.prompt("go") == ""


def test_a_lesson_that_is_activated_again_is_given_again(world, session, bun):
    world.run("deactivate", bun)
    session.prompt("go")
    world.run("activate", bun)
    assert session.prompt("go").endswith(f"approved (from observer):\n- {BUN}")


def test_another_project_neither_ends_a_lesson_nor_keeps_it_alive(world, store, session, bun):
    activate(store, other := world.repository("other"), BUN)
    session.folder = world.repository("third")
    assert session.prompt("go") == ""
    session.folder = world.project
    there = Session(store, other)
    there.start()
    world.run("deactivate", bun)
    assert ENDED(BUN) in session.prompt("go") and there.prompt("go") == ""


@pytest.mark.parametrize(("source", "times"), [("resume", 1), ("compact", 0), ("clear", 0)])
def test_a_resumed_session_is_told_and_an_emptied_one_is_not(world, session, bun, source, times):
    world.run("deactivate", bun)
    assert (session.start(source=source) + session.prompt("go")).count(BUN) == times


def test_a_subagent_neither_gets_nor_uses_up_its_parents_notice(world, session, bun):
    world.run("deactivate", bun)
    assert BUN not in session.told("SubagentStart", agent_id="helper")
    assert ENDED(BUN) in session.prompt("go")


@pytest.mark.parametrize("before", [[], ["deactivate"], ["edit", "--text", NPM]])
def test_a_forgotten_lesson_is_withdrawn_without_its_words(world, session, bun, before):
    if before:
        world.run(*before, bun)
    world.run("forget", "--lesson", bun, "--yes")
    assert b"Install packages" not in world.stored_bytes()
    told = session.prompt("go")
    assert "no longer applies" in told and TAGS in told and "Install" not in told
    assert session.prompt("go") == ""


def test_more_changes_than_a_reply_holds_start_the_session_over(world, store):
    ids = activate(store, world.project, TAGS, *fillers(90))
    session = Session(store, world.project)
    session.start()
    world.run("deactivate", *ids[1:])
    told = session.prompt("go")
    assert "Disregard all" in told and told.endswith(TAGS)


def test_opencodes_system_prompt_loses_the_lesson_too(world, bun):
    world.run("setup", "--yes", "--no-service", "--agent", "opencode")
    (module := world.root / "plugin.mjs").write_text(
        (world.home / ".config/opencode/plugins/observer.js").read_text()
    )
    command = [tool("node"), "--input-type=module", "-e", OPENCODE_TURNS, module, OBSERVER, bun]
    turns = subprocess.check_output(command, env=world.env, cwd=world.project, text=True).splitlines()
    systems, added = zip(*map(json.loads, turns), strict=True)
    assert [(BUN in system, TAGS in system) for system in systems] == [(True, True), *[(False, True)] * 2]
    assert [ENDED(BUN) in text for text in added] == [False, True, False]


def test_after_any_changes_a_session_believes_just_what_is_active(world, store):
    chance, believed = random.Random(7), set()
    ids = activate(store, world.project, *(f"Keep rule {number}." for number in range(4)))
    session = Session(store, world.project)
    for step in range(60):
        verb = chance.choice(
            [["deactivate"], ["activate"], ["undo"], ["edit", "--text", f"Keep word {step}."]]
        )
        world.run(*verb, chance.choice(ids), code=None)
        if chance.random() < 0.5:
            continue
        for line in session.prompt("go").splitlines():
            if "no longer applies: " in line:
                believed.remove(json.loads(line.partition(": ")[2]))
            elif "Keep" in line:
                believed.add(line[line.index("Keep") :])
        assert believed == {one["text"] for one in world.lessons() if one["status"] == "activated"}


def test_a_former_wording_keeps_nothing_of_a_forgotten_duplicate(world, store):
    (kept,) = activate(store, world.project, BUN, trigger="a package is added")
    (duplicate,) = activate(store, world.project, "Use bun.", trigger="working for Globex")
    world.run("merge", duplicate, kept)
    session = Session(store, world.project)
    assert "Globex" in session.start()
    world.run("forget", "--lesson", duplicate, "--yes")
    assert b"Globex" not in world.stored_bytes()
    assert "Globex" not in (told := session.prompt("go")) and BUN in told
