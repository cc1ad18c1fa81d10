"""Calls go to the recipient that `setup` named, from the service too. The client is the real one."""

import json
import sys
import time

import pytest
from support.model_server import ModelServer, Reply
from support.real_agents import Agents
from support.world import wait_for

from observer.config import credentials
from observer.config.settings import Home

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="stands in for systemd")
SAID = "we only ever use pnpm here"


@pytest.fixture(autouse=True)
def systemctl(world):
    (world.bin / "systemctl").write_text("#!/bin/sh\n")
    (world.bin / "systemctl").chmod(0o755)


@pytest.fixture
def client(world, server):
    """A shell in which Claude Code has no login. Whatever it sends elsewhere ends at the test's server."""
    world.env |= Agents(world, server).env | {"ANTHROPIC_BASE_URL": server.url}
    server.answer = Reply(call=("StructuredOutput", {"proposals": []}))


def sent(server):
    return SAID in "".join(server.requests)


@pytest.mark.parametrize("proxy_variable", ["http_proxy", "HTTP_PROXY", "all_proxy"])
def test_a_local_model_is_never_reached_through_a_proxy(world, server, proxy_variable):
    world.run("config", "set", "curator.base_url", f"{server.url}/v1")
    world.run("config", "set", "curator.backend", "openai")
    world.transcript().user(SAID)
    with ModelServer() as proxy:
        world.env[proxy_variable] = proxy.url
        world.scan()
        assert (sent(server), proxy.requests, proxy.tunnels) == (True, [], [])


def test_another_address_in_the_shell_gets_nothing_until_setup_names_it(world, server):
    world.env |= {"ANTHROPIC_API_KEY": "key", "ANTHROPIC_BASE_URL": server.url}
    world.run("setup", "--yes", "--no-service", "--agent", "claude", "--curator", "anthropic")
    world.transcript().user(SAID)
    with ModelServer() as other:
        world.env["ANTHROPIC_BASE_URL"] = other.url
        assert f"you agreed to {server.url}" in " ".join(world.scan(code=1).stderr.split())
        assert (other.requests, sent(server)) == ([], False)
        world.run("setup", "--yes", "--no-service", "--agent", "claude", "--curator", "anthropic")
        world.scan()
        assert sent(other)


def test_doctor_tries_the_service_with_its_own_variables(world, server):
    world.env |= {"ANTHROPIC_API_KEY": "key-of-the-gateway", "ANTHROPIC_BASE_URL": server.url}
    world.run("setup", "--yes", "--curator", "anthropic")
    assert f"answered at {server.url}" in " ".join(world.run("doctor", code=None).stdout.split())
    calls = len(server.requests)
    Home().credentials.write_text("ANTHROPIC_API_KEY=key-of-the-gateway\n")
    shown = " ".join(world.run("doctor", code=1).stdout.split())
    assert "In the service: it would send to https://api.anthropic.com" in shown
    assert len(server.requests) == calls


@pytest.mark.slow
def test_a_logins_token_is_not_stored_and_setup_says_that_the_service_lacks_it(world, client):
    world.env["CLAUDE_CODE_OAUTH_TOKEN"] = "token-of-the-login"
    done = world.run("setup", "--yes", "--agent", "claude", "--curator", "claude-cli")
    assert "a login's token is never stored" in " ".join(done.stderr.split())
    assert b"token-of-the-login" not in world.stored_bytes()


@pytest.mark.slow
def test_the_service_calls_the_gateway_of_the_shell_and_stops_when_the_client_is_sent_elsewhere(
    world, server, client
):
    shell = world.env
    world.env = shell | {"ANTHROPIC_AUTH_TOKEN": "key-of-the-gateway"}
    world.run("setup", "--yes", "--agent", "claude", "--curator", "claude-cli")
    world.env = {"HOME": shell["HOME"], "PATH": str(world.root), credentials.SERVICE_VARIABLE: "1"}
    world.daemon()
    transcript = world.transcript().when(time.time()).user(SAID)
    wait_for(lambda: sent(server))
    with ModelServer() as other:
        path = world.home / ".claude/settings.json"
        path.write_text(json.dumps(json.loads(path.read_text()) | {"env": {"ANTHROPIC_BASE_URL": other.url}}))
        transcript.when(time.time()).user("and we sign our tags")
        wait_for(lambda: f"would send to {other.url}" in str(world.status()["problems"]))
        assert other.requests == []


@pytest.mark.slow
def test_setup_names_the_cloud_that_the_client_would_use(world, client):
    world.env |= {"CLAUDE_CODE_USE_BEDROCK": "1", "AWS_REGION": "eu-west-1", "AWS_PROFILE": "work"}
    shown = " ".join(world.run("setup", "--dry-run", "--curator", "claude-cli").stdout.split())
    assert all(word in shown for word in ("Amazon Bedrock", "eu-west-1", "work"))
    assert "api.anthropic.com" not in shown
