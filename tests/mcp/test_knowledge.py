"""Answers, skills and the MCP server."""

import asyncio
import json
import shutil
import sqlite3
from contextlib import closing

import pytest
from mcp import Client, StdioServerParameters
from mcp.types import ElicitationCapability, ElicitResult, UrlElicitationCapability
from support.model_server import proposal, proposing
from support.released import PROJECT
from support.world import CHECKOUT, OBSERVER

from observer.config.settings import Home
from observer.mcp import server as mcp_server

ROUTE = {
    "name": "../../Release",
    "steps": ["make build", "TOKEN=[REDACTED] make ship"],
    "check": "make smoke",
    "avoids": "a stale bundle",
    "dead_end": "make quick",
}


def mcp_calls(world, *calls, **options):
    async def talk():
        async with Client(
            StdioServerParameters(command=OBSERVER, args=["mcp"], env=world.env, cwd=world.project), **options
        ) as client:
            results = [await client.call_tool(name, arguments) for name, arguments in calls]
            return [
                result.content[0].text if result.is_error else json.loads(result.content[0].text)
                for result in results
            ]

    return asyncio.run(talk())


@pytest.mark.parametrize(
    "change",
    [lambda path: path.write_text("retries = 5"), lambda path: path.unlink()],
    ids=["changed", "deleted"],
)
def test_an_answer_is_served_only_while_its_sources_are_unchanged(world, change):
    (source := world.project / "queue.toml").write_text("retries = 3")
    answer = world.active(
        "Jobs retry three times.",
        "--kind",
        "answer",
        "--source",
        "queue.toml",
        "--question",
        "How often do jobs retry?",
    )
    source.write_text("retries = 3")
    assert "three times" in world.told("UserPromptSubmit", prompt="how often do jobs retry?")
    assert world.json("report")["answers"]["most_used"][0]["hits"] == 1
    change(source)
    assert world.told("UserPromptSubmit", prompt="how often do jobs retry?", session="next") == ""
    assert mcp_calls(world, ("search_lessons", {"query": "jobs retry"})) == [{"lessons": []}]
    assert [(one["id"], one["stale"]) for one in world.json("review")] == [(answer, True)]
    assert world.json("report")["answers"]["stale"][0]["id"] == answer
    world.run("accept", answer, code=0 if source.exists() else 1)
    assert (
        bool(world.told("UserPromptSubmit", prompt="how often do jobs retry?", session="last"))
        == source.exists()
    )


@pytest.mark.parametrize("release", ["0.1.0", "0.2.0"])
def test_a_released_home_is_repaired_when_mcp_is_the_first_to_open_it(world, release):
    shutil.copytree(CHECKOUT / "tests" / "fixtures" / f"release-{release}" / "home", world.state)
    home = Home(world.state)
    with closing(sqlite3.connect(home.database)) as database, database:
        database.execute(
            "UPDATE outputs SET path = replace(path, '/home/dev/.observer', ?)", [str(home.root)]
        )
    home.credentials.write_text("CLAUDE_CODE_OAUTH_TOKEN=of-the-login\nAWS_PROFILE=work\n")
    world.env["CLAUDE_PROJECT_DIR"] = PROJECT
    (found,) = mcp_calls(world, ("search_lessons", {"query": "pnpm"}))
    assert "Use pnpm instead of npm." in found["lessons"][0]["text"]
    assert home.credentials.read_text() == "AWS_PROFILE=work\n"
    assert home.snapshot.exists()


def teach_workflow(world, model, session, **changes):
    transcript = world.transcript(session).command("make quick", 1, "stale bundle")
    for command in ("make build", "make build --clean", "TOKEN=hunter2hunter2 make ship", "make smoke"):
        transcript.command(command)
    model.answer = proposing(proposal("Release the app.", "make build", kind="workflow", **(ROUTE | changes)))
    world.scan()
    return max(world.lessons(), key=lambda lesson: (lesson["status"] != "activated", lesson["created_at"]))


def test_a_workflow_becomes_a_skill_that_a_near_identical_route_updates(world, model):
    (world.project / ".agents").mkdir()
    incomplete = teach_workflow(world, model, "a", dead_end="", check="make never-ran")
    assert incomplete["status"] == "needs_more_evidence"
    assert (
        incomplete["missing"] == "A skill still needs a check that passed and a dead end that was ruled out."
    )
    lesson = teach_workflow(world, model, "b")
    assert (lesson["id"], lesson["status"]) == (incomplete["id"], "pending_review")
    skill = world.project / ".claude/skills/release/SKILL.md"
    assert str(skill) in world.run("accept", lesson["id"]).stdout
    assert all(
        part in skill.read_text()
        for part in ("name: release", "1. `make build`", '2. `TOKEN="$TOKEN" make ship`', "make quick")
    )
    assert (world.project / ".agents/skills/release/SKILL.md").read_text() == skill.read_text()

    newer = teach_workflow(world, model, "c", name="other", steps=["make build --clean", ROUTE["steps"][1]])
    assert "--clean" not in skill.read_text()
    world.run("accept", newer["id"])
    assert "--clean" in skill.read_text()
    assert list(world.project.glob(".claude/skills/*")) == [skill.parent]
    world.run("deactivate", newer["id"])
    assert list(world.project.rglob("SKILL.md")) == []


def test_a_skill_that_we_did_not_write_is_never_touched(world, model):
    (theirs := world.project / ".claude/skills/release/SKILL.md").parent.mkdir(parents=True)
    theirs.write_text("theirs")
    lesson = teach_workflow(world, model, "a")["id"]
    world.run("accept", lesson)
    assert (world.project / f".claude/skills/release-{lesson}/SKILL.md").exists()
    world.run("deactivate", lesson)
    assert [path.read_text() for path in world.project.rglob("SKILL.md")] == ["theirs"]


def test_an_agent_sees_only_what_is_active_and_its_proposals_wait(world):
    world.active("Deploy with the blue script.")
    world.run("add", "Deploy on Fridays.")
    world.run("add", "Deploy elsewhere.", "--accept", cwd=world.repository("other"))
    world.transcript().command("make").command("make").command("make")
    world.scan("--no-curate")
    (world.project / "README").write_text("Ports start at 4100.\n")
    found, reliable, *refused, proposed = mcp_calls(
        world,
        ("search_lessons", {"query": "how do I deploy"}),
        ("reliable_commands", {}),
        ("propose_lesson", {"text": "No source."}),
        ("propose_lesson", {"text": "Outside.", "file": "../home/.observer/observer.db", "line": 1}),
        (
            "propose_lesson",
            {
                "text": "Use port 4100.",
                "file": "README",
                "line": 1,
                "decision": {"action": "accept", "data": {"permanent": True}},
            },
        ),
    )
    assert [lesson["text"] for lesson in found["lessons"]] == ["Deploy with the blue script."]
    assert [one["command"] for one in reliable["reliable"]] == ["make"]
    assert ["needs a source" in refused[0], "no file in this project" in refused[1]] == [True, True]
    assert world.json("show", proposed["id"])["evidence"][0]["quote"] == "README:1: Ports start at 4100."
    assert "4100" not in world.told()


def test_a_quote_counts_as_the_users_though_the_client_writes_it_a_moment_later(world, store, monkeypatch):
    world.run("enable")
    transcript = world.transcript().user("hello")
    monkeypatch.setattr(mcp_server.time, "sleep", lambda secs: secs and transcript.user("you talk too much"))
    proposed = mcp_server.propose_lesson("Be brief.", None, quote="you talk too much")
    assert [found.role for found in store.lessons.evidence(proposed["id"])] == ["user"]


@pytest.mark.parametrize("mode", ["auto", "legacy"])
@pytest.mark.parametrize(("action", "permanent"), [("accept", True), ("accept", False), ("decline", None)])
def test_only_the_users_yes_activates_and_pins(world, mode, action, permanent):
    questions = []

    async def user(context, question):
        questions.append(question.message)
        return ElicitResult(action=action, content=None if permanent is None else {"permanent": permanent})

    mcp_calls(
        world,
        ("propose_lesson", {"text": "Keep replies short.", "quote": "too long"}),
        elicitation_callback=user,
        mode=mode,
    )
    (lesson,) = world.lessons()
    assert ["Keep replies short." in question for question in questions] == [True]
    assert (lesson["status"], lesson["pinned"]) == (
        ("activated", True) if permanent else ("pending_review", False)
    )
    assert lesson["evidence"][0]["role"] == "agent", "the history does not bear the quote out"


@pytest.mark.parametrize("mode", ["auto", "legacy"])
def test_a_client_without_forms_puts_the_proposal_in_review(world, mode):
    async def user(context, question):
        return ElicitResult(action="accept", content={"permanent": True})

    (reply,) = mcp_calls(
        world,
        ("propose_lesson", {"text": "Keep replies short.", "quote": "too long"}),
        elicitation_callback=user,
        elicitation_capabilities=ElicitationCapability(url=UrlElicitationCapability()),
        mode=mode,
    )
    assert reply["status"] == "pending_review"


def test_an_agent_is_not_told_that_a_deactivated_lesson_waits_in_review(world):
    world.run("deactivate", world.active("Keep replies short."))
    (reply,) = mcp_calls(world, ("propose_lesson", {"text": "Keep replies short.", "quote": "too long"}))
    assert (world.json("review"), reply["note"]) == ([], "It is known, but neither active nor in review.")
