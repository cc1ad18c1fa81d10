"""Each backend against what its service really answers. For claude-cli that is the real client."""

import json
import os
import threading
import time

import pytest
from support.model_server import ModelServer, Reply
from support.real_agents import Agents

from observer.config import settings
from observer.config.backends import ASSUMED_PRICE, BACKENDS, CLIENTS_CHOICE
from observer.config.settings import Home
from observer.curator import budget, prompt
from observer.curator.backends import anthropic, openai
from observer.curator.backends.protocol import Failure, Request, Response, current_login
from observer.curator.backends.worker import Worker
from observer.install import curators

ANSWER = '{"proposals": []}'
STRUCTURED = Reply(call=("StructuredOutput", {"proposals": []}))


def request(address="", text="Say what the user taught."):
    chosen = settings.Settings(settings.Curator("anthropic"))
    schema = prompt.schema(chosen, prompt.limits(Home(), chosen))
    return Request("some-model", address, "You curate.", text, schema, 900)


@pytest.mark.parametrize(
    ("status", "message", "fault"),
    [
        (400, "Schema is too complex for compilation.", "service"),
        (400, "output_config.format: Extra inputs are not permitted", "service"),
        (400, "The model `nano` does not support structured outputs", "service"),
        (400, "max_tokens: 8000 > 4096, which is the most for this model", "service"),
        (400, "Your credit balance is too low", "service"),
        (405, "Method not allowed", "service"),
        (400, "prompt is too long: 210000 tokens > 200000 maximum", "window"),
        (400, "This model's maximum context length is 4096 tokens. Lower max_tokens.", "window"),
        (400, "Output blocked by content filtering policy", "window"),
        (413, "Request exceeds the maximum size", "window"),
    ],
)
def test_a_window_is_blamed_only_for_what_another_window_could_avoid(status, message, fault):
    assert Failure.of_http(status, message, "Sign in.").fault == fault


def test_anthropic_takes_a_gateways_token_and_headers(server, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_BASE_URL", server.url)
    monkeypatch.setenv("ANTHROPIC_AUTH_TOKEN", "token-of-the-gateway")
    monkeypatch.setenv("ANTHROPIC_CUSTOM_HEADERS", "X-Team: shop")
    assert curators.missing(Home(), settings.Curator("anthropic")) is None
    assert anthropic.ask(request()).text == ANSWER
    (headers,) = server.request_headers
    assert (headers["authorization"], headers["x-team"]) == ("Bearer token-of-the-gateway", "shop")


@pytest.fixture
def chat(server, monkeypatch):
    """Asks a server whose answer is a function of the parsed request."""
    monkeypatch.setattr(openai, "_dialect", openai._Dialect())

    def ask(answer, **options):
        server.answer = lambda body: answer(json.loads(body))
        return openai.ask(request(f"{server.url}/v1", **options))

    return ask


def test_an_ordinary_chat_server_gets_a_strict_schema_and_the_limit_that_ollama_knows(chat, server):
    assert chat(lambda body: Reply()).text == ANSWER
    (sent,) = map(json.loads, server.requests)
    assert (sent["max_tokens"], sent["temperature"]) == (900, 0)
    assert sent["response_format"]["json_schema"]["strict"] is True
    assert "reasoning_effort" not in sent


def test_parameters_that_a_model_refuses_are_replaced_and_not_sent_again(chat, server):
    def answer(body):
        for name in ("max_tokens", "temperature"):
            if name in body:
                return Reply("Not with this model.", 400, error={"param": name, "code": "unsupported_value"})
        if body["response_format"]["json_schema"].get("strict"):
            return Reply("strict mode is not available", 400)
        return Reply()

    assert [chat(answer).failure, chat(answer).failure] == [None, None]
    assert len(server.requests) == 5
    assert json.loads(server.requests[-1])["max_completion_tokens"] == 900


def test_a_refusal_that_no_parameter_cures_ends_as_the_services_fault(chat, server):
    failure = chat(lambda body: Reply("Invalid schema for response_format", 400)).failure
    assert (failure.fault, len(server.requests)) == ("service", 2)


@pytest.mark.parametrize("unfinished", ["", "<think>The user seems to"])
@pytest.mark.parametrize("takes_effort", [True, False])
def test_a_thinking_model_gets_room_and_both_calls_are_counted(chat, unfinished, takes_effort):
    def answer(body):
        if "reasoning_effort" in body and not takes_effort:
            return Reply('"some-model" does not support thinking levels', 400)
        if body["max_tokens"] < 3000:
            return Reply(unfinished, stop_reason="max_tokens")
        return Reply(f"<think>Nothing here.</think>\n{ANSWER}")

    response = chat(answer)
    assert (response.failure, response.text, response.output_tokens) == (None, ANSWER, 200)
    assert chat(answer).output_tokens == 100


@pytest.mark.parametrize(
    ("reply", "fault", "calls"),
    [
        (Reply("", stop_reason="max_tokens"), "service", 2),
        (Reply('{"proposals": [', stop_reason="max_tokens"), "window", 1),
        (Reply("", stop_reason="refusal"), "window", 1),
    ],
    ids=["only thought", "too many proposals", "refused"],
)
def test_splitting_is_tried_only_where_it_can_help(chat, server, reply, fault, calls):
    assert (chat(lambda body: reply).failure.fault, len(server.requests)) == (fault, calls)


@pytest.mark.parametrize(("counted", "is_cut"), [(2048, True), (4096, True), (8800, False), (0, False)])
def test_a_prompt_that_the_server_cut_short_is_a_failure(chat, counted, is_cut):
    text = "Keep every label in line with the heading above it. " * 800
    failure = chat(lambda body: Reply(input_tokens=counted), text=text).failure
    assert bool(failure) == is_cut
    assert not is_cut or (failure.fault == "window" and "OLLAMA_CONTEXT_LENGTH" in failure.remedy)


def test_each_backend_has_its_own_default_model(world):
    home = Home()
    assert settings.load(home).with_backend("openai").curator.model.startswith("gpt-")
    settings.save(home, "curator.backend", "openai")
    assert settings.load(home).curator.model.startswith("gpt-")
    assert settings.load(home).with_backend("claude-cli").curator.model.startswith("claude-")
    settings.save(home, "curator.model", "mine")
    assert settings.load(home).with_backend("claude-cli").curator.model == "mine"


@pytest.fixture
def claude(world, server, monkeypatch):
    """Asks the real client, logged in with a made-up token."""
    variables = {"ANTHROPIC_BASE_URL": server.url, "CLAUDE_CODE_OAUTH_TOKEN": "token-of-the-login"}
    for name, value in (Agents(world, server).env | variables).items():
        monkeypatch.setenv(name, value)
    server.answer = STRUCTURED

    def ask(address=""):
        login = current_login(Home(), settings.Curator("claude-cli", base_url=address))
        if login.obstacle:
            return Response(failure=login.obstacle)
        with Worker("claude-cli", threading.Event()) as worker:
            return worker.ask(request(address), login.variables, 120)

    return ask


def payers(server):
    return {headers["x-api-key"] or headers["authorization"] for headers in server.request_headers}


@pytest.mark.slow
def test_claude_answers_a_user_who_has_verbose_output(world, claude):
    (world.home / ".claude/settings.json").write_text('{"verbose": true, "viewMode": "verbose"}')
    (world.home / ".claude.json").write_text('{"verbose": true}')
    response = claude()
    assert (response.failure, response.text) == (None, ANSWER)
    assert response.input_tokens == 1000


@pytest.mark.slow
@pytest.mark.parametrize("stop_reason", ["refusal", "max_tokens"])
def test_what_claude_refuses_or_cannot_finish_is_the_windows_fault(claude, server, stop_reason):
    server.answer = Reply("I cannot", stop_reason=stop_reason)
    assert claude().failure.fault == "window"


@pytest.mark.slow
def test_claude_pays_with_the_login_though_keys_lie_in_the_shell_and_in_our_file(
    world, claude, server, monkeypatch
):
    monkeypatch.setenv("ANTHROPIC_API_KEY", "key-for-something-else")
    world.state.mkdir()
    Home().credentials.write_text(f"ANTHROPIC_AUTH_TOKEN=stored-token\nANTHROPIC_BASE_URL={server.url}\n")
    assert claude().failure is None
    assert payers(server) == {"Bearer token-of-the-login"}


@pytest.mark.slow
def test_without_a_login_claude_gets_a_key_only_at_a_gateway(claude, server, monkeypatch):
    monkeypatch.delenv("CLAUDE_CODE_OAUTH_TOKEN")
    monkeypatch.setenv("ANTHROPIC_API_KEY", "key-of-the-gateway")
    assert claude().failure is None
    assert payers(server) == {"key-of-the-gateway"}

    monkeypatch.delenv("ANTHROPIC_BASE_URL")
    cause, remedy = curators.missing(Home(), settings.Curator("claude-cli"))
    assert "not logged in" in cause and "--curator anthropic" in remedy
    assert "ANTHROPIC_API_KEY is not used" in claude().failure.remedy
    assert len(server.requests) == 1


@pytest.mark.slow
def test_a_usage_limit_is_named_with_the_time_until_it_resets(claude, server):
    limit = {"status": "rejected", "reset": str(int(time.time()) + 7200), "representative-claim": "five_hour"}
    headers = {f"anthropic-ratelimit-unified-{name}": value for name, value in limit.items()}
    server.answer = Reply("limit", 429, headers=headers, error={"type": "rate_limit_error"})
    failure = claude().failure
    assert "usage limit" in failure.cause and "resets" in failure.cause
    assert failure.fault == "service" and 6000 < failure.retry_after_secs <= 7200


@pytest.mark.slow
def test_the_address_that_we_name_is_where_claude_sends(world, claude, server):
    with ModelServer() as own:
        own.answer = STRUCTURED
        (world.home / ".claude/settings.json").write_text(
            json.dumps({"env": {"ANTHROPIC_BASE_URL": own.url}})
        )
        assert current_login(Home(), settings.Curator("claude-cli")).recipient.address == own.url
        assert (claude().failure, len(own.requests), len(server.requests)) == (None, 1, 0)
        named = settings.Curator("claude-cli", base_url=server.url)
        assert current_login(Home(), named).recipient.address == server.url
        assert (claude(server.url).failure, len(own.requests), len(server.requests)) == (None, 1, 1)


@pytest.mark.slow
def test_doctor_notices_a_logout_without_calling_a_model(world, claude, server):
    world.env = dict(os.environ)
    world.run("setup", "--yes", "--no-service", "--agent", "claude", "--curator", "claude-cli")
    world.run("doctor")
    del world.env["CLAUDE_CODE_OAUTH_TOKEN"]
    assert "/login" in world.run("doctor", code=1).stdout
    assert server.requests == []


@pytest.mark.slow
def test_calls_stop_once_they_are_charged_beyond_the_plan(world, claude, server):
    limit = {
        "status": "rejected",
        "reset": str(int(time.time()) + 7200),
        "representative-claim": "five_hour",
        "overage-status": "allowed",
    }
    headers = {f"anthropic-ratelimit-unified-{name}": value for name, value in limit.items()}
    server.answer = Reply(call=STRUCTURED.call, headers=headers)
    world.env = dict(os.environ)
    world.run("config", "set", "curator.backend", "claude-cli")
    for name in ("lab", "blog"):
        world.transcript(name, world.repository(name)).user("we only ever use pnpm here")
    world.scan()
    assert len(server.requests) == 1 and "extra usage" in str(world.status()["notices"])


@pytest.mark.slow
def test_a_model_that_answers_in_the_place_of_ours_is_named(world, claude):
    (world.home / ".claude/settings.json").write_text('{"availableModels": ["sonnet"]}')
    world.env = dict(os.environ)
    world.run("config", "set", "curator.backend", "claude-cli")
    world.transcript().user("we only ever use pnpm here")
    world.scan()
    assert "answers in place of claude-haiku" in str(world.status()["notices"])


@pytest.mark.parametrize("backend", [one for one in BACKENDS.values() if one.module])
def test_every_hosted_model_has_a_price_for_the_budget(backend):
    curator, address = settings.Curator(backend.name), backend.default_address
    price = budget.price_at(curator, address, backend.default_model)
    assert price is not None and (price is ASSUMED_PRICE) == (backend.default_model == CLIENTS_CHOICE)
    assert budget.price_at(curator, "https://gateway.example/v1", "unheard-of") is ASSUMED_PRICE
