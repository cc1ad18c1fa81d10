"""The dialogue of `setup`, in a pseudo-terminal."""

import json

import pytest
from support.model_server import Reply, proposal, proposing
from support.real_agents import Agents
from support.setup_dialogue import ENTER, converse

from observer.config import settings
from observer.curator import consent

SAID = "why is there a second lockfile? we only ever use pnpm here"
RULE = proposal("Use pnpm.", "we only ever use pnpm here")


@pytest.fixture(autouse=True)
def history(world, server):
    """One past session. Ollama is looked for at the test's server, which lists no model unless told to."""
    world.env["OLLAMA_HOST"] = server.url
    return world.transcript().user(SAID)


@pytest.fixture
def key(world, server):
    world.env |= {"ANTHROPIC_API_KEY": "key-for-the-test-server", "ANTHROPIC_BASE_URL": server.url}
    server.answer = lambda body: proposing(RULE) if SAID in body else Reply()


def chosen(world):
    values = world.json("config", "get")
    return tuple(values[f"curator.{name}"] for name in ("backend", "model", "base_url"))


@pytest.mark.slow
def test_three_keys_lead_from_a_claude_login_to_the_first_lesson(world, server, store, history, monkeypatch):
    history.path.parents[2].rename(world.home / "aside")
    world.env |= Agents(world, server).env
    (world.home / "aside/projects").rename(world.home / ".claude/projects")
    world.env |= {"CLAUDE_CODE_OAUTH_TOKEN": "made-up", "ANTHROPIC_BASE_URL": server.url}
    world.env["ANTHROPIC_API_KEY"] = "key-for-something-else"
    server.answer = lambda body: Reply(call=("StructuredOutput", {"proposals": [RULE] * (SAID in body)}))

    shown = converse(world, ENTER, ENTER, ENTER, options=["--agent", "claude"])
    in_order = ["Claude Code login (recommended)", "global instruction files", server.url, "$0.50"]
    places = [shown.index(part) for part in (*in_order, "Go ahead?", "It works.", "Estimate:", "Send it?")]
    assert places == sorted(places)
    assert [SAID in body for body in server.requests] == [False, True]
    assert [lesson["text"] for lesson in world.lessons()] == ["Use pnpm."]
    monkeypatch.setenv("ANTHROPIC_BASE_URL", server.url)
    assert consent.covers_personal_files(store, settings.load(store.home))


def test_a_key_is_recommended_next_and_a_declined_scan_sends_nothing(world, server, key):
    assert "with your key (recommended)" in converse(world, ENTER, ENTER, "n")
    assert [SAID in body for body in server.requests] == [False]
    assert chosen(world)[0] == "anthropic"
    assert "Nothing to change" in converse(world)


def test_no_call_is_made_before_the_user_agrees(world, server, key):
    converse(world, ENTER, "n")
    assert (server.requests, world.state.exists()) == ([], False)


def test_a_curator_that_fails_its_trial_is_not_chosen(world, server, key):
    server.answer = Reply("invalid x-api-key", 401)
    shown = converse(world, ENTER, ENTER, "claude-cli", "nonsense", ENTER, ENTER, "n")
    assert "It failed: authentication failed" in shown and "Which one? [offline]" in shown
    assert (chosen(world)[0], len(server.requests), world.status()["problems"]) == ("offline", 1, [])


def test_a_local_server_is_found_with_its_models(world, server):
    server.models = ["nomic-embed-text", "big:120b-cloud", "qwen3:8b", "llama3.2"]
    shown = converse(world, ENTER, "llama3.2", ENTER, "n")
    assert "qwen3:8b, on this machine (recommended)" in shown and "Its models: qwen3:8b, llama3.2 " in shown
    assert chosen(world) == ("openai", "llama3.2", f"{server.url}/v1")
    assert json.loads(server.requests[0])["model"] == "llama3.2"


def test_another_apis_address_and_model_are_not_carried_over(world, server, key):
    world.state.mkdir()
    (world.state / "config.toml").write_text(
        f'[curator]\nbackend = "openai"\nmodel = "llama3.2"\nbase_url = "{server.url}/v1"\n'
    )
    converse(world, "5", ENTER, "n")
    assert chosen(world) == ("anthropic", settings.Curator().model, "")


def test_a_script_stays_offline_unless_it_names_a_curator(world, server, store, key, monkeypatch):
    assert "--curator" in world.run("setup", "--yes", "--no-service").stdout
    assert chosen(world)[0] == "offline"
    said = world.run("setup", "--yes", "--no-service", "--curator", "anthropic").stdout
    assert server.url in said and "global instruction files" not in said and server.requests == []
    monkeypatch.setenv("ANTHROPIC_BASE_URL", server.url)
    assert not consent.covers_personal_files(store, settings.load(store.home))
