"""What we say about when a lesson arrives is what the hook then does."""

import tempfile
from pathlib import Path

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from support.hook_sessions import EVENTS, Session, activate, connect, fillers
from support.world import SOAK

from observer.agents.spec import AGENTS
from observer.config.settings import Home
from observer.core.model import Fix
from observer.lessons import delivery
from observer.store.store import Store

WORDS = st.lists(st.sampled_from(["deploy", "alembic", "cache", "длинно", "图片", '"<b>"', "\n"]), max_size=6)
LESSONS = st.lists(
    st.fixed_dictionaries(
        {
            "words": WORDS,
            "length": st.sampled_from([0, 0, 200, 1500, 4000, 11_000]),
            "is_global": st.booleans(),
            "file": st.sampled_from(
                ["", "", "", "CLAUDE.md", "AGENTS.md", "GEMINI.md", "AGENTS.override.md"]
            ),
            "kind": st.sampled_from(["rule", "rule", "fact", "fix", "answer"]),
            "pinned": st.sampled_from([False, False, False, True]),
            "why": st.sampled_from(["", "It broke."]),
            "when_paths": st.sampled_from([[], [], ["db/**"]]),
        }
    ),
    max_size=14,
)


@settings(max_examples=1500 if SOAK else 60)
@given(
    LESSONS,
    st.sampled_from(list(EVENTS)),
    WORDS.map(" ".join),
    st.sampled_from([300, 3000, 16_000, 16_000, 40_000]),
)
@example([], "gemini", "", 16_000)
def test_the_preview_is_what_the_hook_gives(monkeypatch, lessons, agent, prompt, budget):
    with tempfile.TemporaryDirectory() as root, Store(Home(Path(root) / "home")) as store:
        monkeypatch.setenv("HOME", root)
        connect(store, agent)
        project = Path(root).resolve() / "shop"
        (project / ".git").mkdir(parents=True)
        store.home.config.write_text(f"[recall]\nsession_bytes = {budget}\n")
        marks = {activate(store, project, "Lesson first.")[0]: "Lesson first"}
        for number, drawn in enumerate(map(dict, lessons)):
            text = " ".join([f"Lesson {number}th", *drawn.pop("words"), "x" * drawn.pop("length"), "end."])
            if name := drawn.pop("file"):
                with (project / name).open("a") as file:
                    file.write(f"- {text}\n")
            folder = None if drawn.pop("is_global") else project
            fix = Fix("make", "no such table") if drawn["kind"] == "fix" else None
            marks[activate(store, folder, text, fix=fix, **drawn)[0]] = f"Lesson {number}th"

        preview = delivery.preview(store, str(project), agent, prompt)
        assert not store.home.observations.exists() and not store.home.recall_sessions.exists()
        session = Session(store, project, agent)
        told = [session.prompt(prompt)] if agent == "gemini" else [session.start(), session.prompt(prompt)]
        assert preview.text == "\n\n".join(filter(None, told))

        told += [session.prompt("go on") for _ in range(8)] + [session.call("Read", file_path="db/a.py")]
        sizes = [len(text.encode()) for text in told]
        assert max(sizes) <= AGENTS[agent].context_bytes and sum(sizes) <= budget
        assert {one["id"] for one in preview.lessons} == set(marks)
        for one in preview.lessons:
            assert (marks[one["id"]] in preview.start) == (one["arrives"] == "start")
            assert "".join(told).count(marks[one["id"]]) <= (one["arrives"] != "never")


def test_the_preview_command_says_how_each_lesson_arrives(world, store):
    connect(store, "claude-code")
    (world.project / "CLAUDE.md").write_text("- Be brief.\n")
    expected = {
        activate(store, world.project, "Be brief. " * 12)[0]: "file",
        activate(store, world.project, "Use the ORM. " * 9, when_paths=["db/**"])[0]: "scope",
        activate(store, world.project, "Seed.", kind="fix", fix=Fix("make", "no such table"))[0]: "failure",
        activate(store, world.project, "Release it.", kind="workflow")[0]: "skill",
        activate(store, world.project, "x" * 10_000)[0]: "never",
    }
    ids = activate(store, world.project, *fillers(100))
    expected |= {ids[0]: "prompt", ids[-1]: "start"}
    shown = world.json("preview")
    assert (shown["agent"], shown["text"]) == ("claude-code", world.told())
    assert {one["id"]: one["arrives"] for one in shown["lessons"]}.items() >= expected.items()
    arrivals = delivery.arrivals(store, store.lessons.several(expected))
    assert {name: arrival.arrives for name, arrival in arrivals.items()} == expected
    printed = world.run("preview")
    assert printed.stdout == shown["text"] + "\n" and f"{ids[0]}  Keep service0000" in printed.stderr
    connect(store, "gemini")
    assert "Be brief." in world.json("preview", "--agent", "gemini-cli")["text"]
    assert "Choose claude-code, codex" in world.run("preview", "--agent", "nobody", code=2).stderr
    assert "not a folder" in world.run("preview", "--project", "nowhere", code=1).stderr
    world.run("disable")
    assert "disabled" in world.run("preview").stderr and world.json("preview")["text"] == ""


def test_each_agent_is_named_where_they_differ(world, store):
    connect(store, "claude-code", "codex")
    (world.project / "CLAUDE.md").write_text("- Be brief.\n")
    activate(store, world.project, *fillers(100))
    said = world.run("add", "Be brief. " * 12, "--accept").stdout
    assert "Claude Code finds it in CLAUDE.md." in said and "Codex will see it in its next session" in said


def test_a_global_lesson_is_described_where_it_fares_worst(world, store):
    connect(store, "claude-code")
    (name,) = activate(store, None, "Be brief. " * 12)
    activate(store, world.project, *fillers(200))
    arrival = delivery.arrivals(store, [store.lessons.get(name)])[name]
    assert arrival.sentence.startswith("In shop: The agent may miss it") and arrival.crowded_out


def test_accepting_or_pinning_names_the_lesson_that_it_pushes_out(world, store):
    ids = activate(store, world.project, *fillers(93))
    assert "pushed" not in world.run("add", "Be brief.", "--accept").stdout
    assert f"pushed {ids[0]} " in world.run("add", fillers(94)[-1], "--accept").stdout
    assert f"pushed {ids[1]} " in world.run("edit", ids[0], "--pin").stdout


def test_status_says_when_lessons_may_not_reach_the_agent(world, store):
    def notices():
        return " ".join(world.status()["notices"])

    activate(store, world.project, *fillers(150))
    assert "may not reach" not in notices()
    activate(store, world.project, *fillers(200)[150:])
    assert "107 active lessons may not reach the agent in shop" in notices()
    world.run("config", "set", "recall.session_bytes", "22000")
    assert "may not reach" not in notices()
    session = Session(store, world.project)
    told = session.start() + session.prompt("go") + session.prompt("go on")
    assert all(text in told for text in fillers(200))
    world.run("config", "set", "recall.inject_activated_instincts", "false")
    assert "Recall is switched off" in notices()


def test_a_damaged_snapshot_is_written_again_by_whatever_reads_it(world, store):
    connect(store)
    activate(store, world.project, "Be brief.")
    for damaged in (b"", b"garbage", store.home.snapshot.read_bytes()[:-10]):
        store.home.snapshot.write_bytes(damaged)
        assert "Be brief." in delivery.preview(store, str(world.project)).text
        assert "Be brief." in Session(store, world.project).start()


@pytest.mark.parametrize("agent", EVENTS)
def test_a_lesson_is_said_never_to_arrive_exactly_when_the_budget_has_no_room_for_it(world, store, agent):
    connect(store)
    last, _ = activate(store, world.project, *fillers(2), pinned=True)
    outcomes = set()
    for budget in range(350, 400):
        store.home.config.write_text(f"[recall]\nsession_bytes = {budget}\n")
        said = {
            one["id"]: one["arrives"] for one in delivery.preview(store, str(world.project), agent).lessons
        }
        session = Session(store, world.project, agent)
        told = session.start() + session.prompt("service0000") + session.prompt("service0000")
        outcomes.add((said[last], fillers(1)[0] in told))
    assert outcomes == {("never", False), ("prompt", True)}
