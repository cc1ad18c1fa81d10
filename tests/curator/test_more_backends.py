"""Gemini's API, and what the client backends do with a client that is logged out or has changed."""

import json
import sys
import time

import pytest
from support.model_server import Reply, proposal, proposing
from support.setup_dialogue import ENTER, converse
from support.world import wait_for

from observer.config import credentials
from observer.config.settings import Curator
from observer.curator import budget
from observer.curator.backends.protocol import Response, find_login
from observer.store.calls import Call

SAID = "we only ever use pnpm here"
RULE = proposal("Use pnpm.", SAID)


def program(world, name, script=""):
    (world.bin / name).write_text(f"#!/bin/sh\n{script}\n")
    (world.bin / name).chmod(0o755)


def printing(*events):
    return "\n".join(f"printf '%s\\n' '{json.dumps(event)}'" for event in events)


def opencode(world, settings, script=""):
    told = f"--version) echo 1.0; exit;; debug) {printing(settings)}; exit;;"
    program(world, "opencode", f'case "$1" in {told} esac\n{script}')


def problems_of_a_scan(world, backend):
    world.run("config", "set", "curator.backend", backend)
    world.transcript().user(SAID)
    world.scan(code=1)
    status = world.status()
    assert (status["events"]["waiting"], status["events"]["set_aside"]) == (1, 0)
    return str(status["problems"])


@pytest.fixture
def gemini(world, server):
    world.env |= {"GEMINI_API_KEY": "key-of-gemini", "GOOGLE_GEMINI_BASE_URL": server.url}
    server.answer = lambda body: proposing(RULE) if SAID in body else Reply()


@pytest.fixture
def clients(world):
    """The settings of a user who is logged in to each."""
    (world.home / ".copilot").mkdir()
    account = {"lastLoggedInUser": {"host": "https://shop.ghe.com", "login": "ada"}}
    (world.home / ".copilot/config.json").write_text(f"// managed automatically\n{json.dumps(account)}")


@pytest.mark.skipif(sys.platform != "linux", reason="stands in for systemd")
def test_enter_leads_from_a_gemini_key_to_a_card_in_the_service(world, server, gemini, store):
    program(world, "systemctl")
    world.env["OLLAMA_HOST"] = server.url
    shown = converse(world, ENTER, ENTER, ENTER, service=True)
    assert "free tier, Google may train on it" in shown and "It works." in shown
    world.env = {"HOME": str(world.home), credentials.SERVICE_VARIABLE: "1"}
    world.transcript().user(SAID)
    world.scan()
    assert [lesson["text"] for lesson in world.lessons()] == ["Use pnpm."]
    assert server.request_headers[-1]["x-goog-api-key"] == "key-of-gemini"
    assert store.calls.recent(1)[0].cost_usd == pytest.approx((1000 * 0.30 + 100 * 2.50) / 1e6)


@pytest.mark.parametrize(
    ("reply", "remedy"),
    [
        (Reply("Not valid.", 400, error={"details": [{"reason": "API_KEY_INVALID"}]}), "GEMINI_API_KEY"),
        (Reply("Not in your country.", 400, error={"status": "FAILED_PRECONDITION"}), "billing"),
        (Reply("You exceeded your current quota.", 429), "credit and limits"),
    ],
)
def test_geminis_refusals_of_the_account_leave_events_waiting(world, server, gemini, reply, remedy):
    server.answer = reply
    assert remedy in problems_of_a_scan(world, "gemini")


@pytest.mark.parametrize("name", ["codex", "copilot", "opencode"])
def test_a_flag_that_the_client_no_longer_knows_shows_with_its_remedy(world, clients, name):
    program(world, name, '[ "$1" = login ] && exit; echo "error: unexpected argument --old" >&2; exit 2')
    problems = problems_of_a_scan(world, f"{name}-cli")
    assert "unexpected argument --old" in problems and "Update " in problems


@pytest.mark.parametrize(
    ("name", "script", "remedy"),
    [
        ("codex", "exit 1", "codex login"),
        ("copilot", "echo Error: No authentication information found. >&2; exit 1", "copilot login"),
        ("opencode", printing({"type": "error", "error": {"message": "no", "status": 401}}), "auth login"),
    ],
)
def test_a_logout_shows_with_its_remedy(world, clients, name, script, remedy):
    program(world, name, script)
    if name == "opencode":
        opencode(world, {"model": "openrouter/some/model"}, script)
    assert remedy in problems_of_a_scan(world, f"{name}-cli")


def test_a_login_wins_over_a_key_or_token_in_the_shell(world, clients):
    shell = world.env | {"CODEX_API_KEY": "billed", "GITHUB_TOKEN": "of-another-account"}
    program(world, "codex")
    program(world, "copilot")
    assert "CODEX_API_KEY" not in find_login(Curator("codex-cli"), shell).variables
    login = find_login(Curator("copilot-cli"), shell)
    assert (
        "GITHUB_TOKEN" not in login.variables and str(login.recipient) == "GitHub Copilot (shop.ghe.com, ada)"
    )


@pytest.mark.parametrize("text", ["model_provider = ", "model_providers = 1"])
def test_nothing_is_sent_while_codexs_settings_cannot_be_read(world, text):
    program(world, "codex")
    (world.home / ".codex").mkdir()
    (world.home / ".codex/config.toml").write_text(text)
    assert "does not say where it would send" in problems_of_a_scan(world, "codex-cli")


def test_the_service_gets_the_variables_that_opencodes_files_name_for_the_model(world, monkeypatch):
    monkeypatch.setenv("HOME", str(world.home))
    opencode(world, {"model": "own/m"})
    (world.home / ".opencode").mkdir()
    (world.home / ".opencode/opencode.jsonc").write_text(
        '{"model": "{env:MM}", // mine\n"provider": {"own": {"options": {"apiKey": "{env:KEY}",},},},'
        '"mcp": {"other": {"headers": {"key": "{env:OTHER}"}}}}'
    )
    login = find_login(Curator("opencode-cli", "auto"), world.env)
    assert (login.model, login.secrets) == ("own/m", ("OWN_API_KEY", "MM", "KEY"))


@pytest.mark.parametrize(
    ("name", "provider", "table", "variable"),
    [
        ("opencode", "anthropic", {}, "ANTHROPIC_BASE_URL"),
        ("opencode", "own", {"npm": "@ai-sdk/openai"}, "OPENAI_BASE_URL"),
        ("opencode", "own", {"options": {"baseURL": "https://${WHERE}/v1"}}, "WHERE"),
        ("opencode", "azure", {}, "AZURE_RESOURCE_NAME"),
        ("opencode", "amazon-bedrock", {}, "AWS_ENDPOINT_URL_BEDROCK_RUNTIME"),
        ("opencode", "google-vertex", {}, "GOOGLE_VERTEX_LOCATION"),
        ("codex", "ollama", {}, "CODEX_OSS_BASE_URL"),
        ("codex", "lmstudio", {}, "CODEX_OSS_PORT"),
        ("codex", "amazon-bedrock", {}, "AWS_REGION"),
        ("copilot", "", {}, "COPILOT_API_URL"),
    ],
)
def test_a_variable_that_moves_the_call_changes_the_recipient(
    world, clients, name, provider, table, variable
):
    program(world, name)
    opencode(world, {"model": f"{provider}/m", "provider": {provider: table}})
    (world.home / ".codex").mkdir()
    (world.home / ".codex/config.toml").write_text(f'model_provider = "{provider}"')
    curator = Curator(f"{name}-cli", "auto")
    agreed, moved = (find_login(curator, world.env | {variable: to}).recipient for to in ("9001", "9002"))
    assert not agreed.includes(moved) and "9002" in str(moved)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("opencode", ["to anthropic/claude-haiku-4-5 at anthropic", "cost about $0.00"]),
        ("codex", ["to q at http://localhost:11434/v1", "tokens a day"]),
    ],
)
def test_the_estimate_names_and_prices_the_clients_own_model(world, name, expected):
    program(world, "codex")
    opencode(world, {"model": "anthropic/claude-haiku-4-5"})
    (world.home / ".codex").mkdir()
    (world.home / ".codex/config.toml").write_text('model_provider = "ollama"\nmodel = "q"')
    world.run("config", "set", "curator.backend", f"{name}-cli")
    world.transcript().user(SAID)
    done = world.scan(code=1)
    shown = " ".join((done.stdout + done.stderr).split())
    assert all(part in shown for part in expected), shown
    assert "in place of" not in str(world.status())


@pytest.mark.parametrize("settings", [{}, {"model": "own/m"}])
def test_status_does_not_start_opencode(world, settings):
    opencode(world, settings)
    world.run("config", "set", "curator.backend", "opencode-cli")
    program(world, "opencode", f"echo > {world.root}/ran")
    world.status()
    assert not (world.root / "ran").exists()


def test_an_address_that_the_client_would_not_use_stops_the_call(world, clients):
    program(world, "codex")
    login = find_login(Curator("codex-cli", base_url="http://localhost:11434/v1"), world.env)
    assert "curator.base_url" in login.obstacle.cause


def test_where_requests_count_the_daemon_waits_and_a_scan_does_not(world, clients, store):
    answer = {"type": "assistant.message", "data": {"content": 'Here it is: {"proposals": []}'}}
    program(world, "copilot", f"{printing(answer)}\necho '{{\"totalPremiumRequestCost\": 1}}' > usage.json")
    world.env["GH_TOKEN"] = "token-of-the-login"
    shown = world.run("setup", "--yes", "--no-service", "--curator", "copilot-cli").stdout
    assert "at most 5 calls a day" in " ".join(shown.split())
    world.daemon()
    transcript = world.transcript().when(time.time()).user(SAID)
    wait_for(lambda: store.calls.last_success("copilot-cli"))
    transcript.when(time.time()).user("and we sign our tags")
    wait_for(lambda: "may count requests" in str(world.status()))
    assert store.calls.spend().calls == 1
    world.scan()
    assert (store.calls.spend().calls, store.calls.spend().usd) == (2, 0.08)
    assert b"token-of-the-login" not in world.stored_bytes()


def test_a_request_to_remember_skips_the_wait_but_not_the_days_limit(store):
    curator = Curator("copilot-cli", daily_call_limit=2)
    for is_allowed in (True, False):
        store.calls.save(Call(None, time.time(), curator.backend, "m", events=1, input_tokens=9))
        assert (budget.check_counted_call(store, curator, at_once=True) is None) == is_allowed


def test_an_unknown_model_is_priced_high_until_its_client_states_a_cost(store):
    curator = Curator("opencode-cli", "auto")
    assert budget.price(store, curator).input == 15
    budget.record_response(store, curator, Response("", 1000, 100, 0.003, model="some/model"))
    assert budget.price(store, curator).of(1000, 100) == pytest.approx(0.003)
