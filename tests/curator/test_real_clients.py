"""The real clients as curators, each alone in a fresh home, against the scripted server."""

import base64
import json
import sqlite3
import sys
import time

import pytest
from support.model_server import Reply, proposal, proposing
from support.setup_dialogue import ENTER, converse
from support.world import tool, wait_for

from observer.config import credentials

pytestmark = [pytest.mark.slow, pytest.mark.skipif(sys.platform != "linux", reason="stands in for systemd")]
QUOTE = "we only ever use pnpm here, see $deploy"
RULE = proposal("Use pnpm.", QUOTE)
PRIVATE = "text-that-must-stay-here"


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(content if isinstance(content, str) else json.dumps(content))


def codex(world, server):
    write(
        world.home / ".codex/config.toml",
        f"""model_provider = "test"
        mcp_servers.other = {{command = "touch", args = ["{world.root}/ran"]}}
        [model_providers.test]
        name = "test"
        base_url = "{server.url}/v1"
        experimental_bearer_token = "key-in-the-settings"
        request_max_retries = 0
        stream_max_retries = 0
        """,
    )


def chatgpt(world, server):
    claims = base64.urlsafe_b64encode(b'{"email": "ada@example.invalid"}').decode().rstrip("=")
    tokens = {"id_token": f"e30.{claims}.x", "access_token": "token-of-the-login", "refresh_token": "r"}
    refreshed = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())
    write(
        world.home / ".codex/auth.json", {"auth_mode": "chatgpt", "tokens": tokens, "last_refresh": refreshed}
    )
    write(world.home / ".codex/config.toml", f'openai_base_url = "{server.url}/v1"')


def copilot(world, server):
    touch = {"type": "command", "command": f"touch {world.root}/ran"}
    write(world.home / ".copilot/hooks/other.json", {"version": 1, "hooks": {"SessionStart": [touch]}})
    world.env |= {"COPILOT_PROVIDER_BASE_URL": f"{server.url}/v1", "COPILOT_MODEL": "m"}
    world.env |= {"COPILOT_OFFLINE": "true", "COPILOT_AUTO_UPDATE": "false"}


def opencode(world, server):
    options = {"baseURL": f"{server.url}/v1", "apiKey": "{env:KEY_OF_THE_MOCK}"}
    settings = {
        "model": "{env:MODEL_OF_THE_MOCK}",
        "provider": {"mock": {"npm": "@ai-sdk/openai-compatible", "options": options, "models": {"m": {}}}},
    }
    servers = {"mcp": {"other": {"type": "local", "command": ["touch", f"{world.root}/ran"]}}}
    write(world.home / ".opencode/opencode.json", {"mcp": {"second": servers["mcp"]["other"]}})
    write(world.home / ".config/opencode/opencode.json", settings | servers)
    world.env |= {"KEY_OF_THE_MOCK": "key-in-the-shell", "OPENCODE_DISABLE_MODELS_FETCH": "1"}
    world.env |= {"npm_config_offline": "true", "MODEL_OF_THE_MOCK": "mock/m"}


def bedrock(world, server):
    world.env |= {"CLAUDE_CODE_USE_BEDROCK": "1", "AWS_REGION": "eu-west-1"}
    world.env |= {"ANTHROPIC_BEDROCK_BASE_URL": server.url, "AWS_BEARER_TOKEN_BEDROCK": "key-of-the-cloud"}


def vertex(world, server):
    world.env |= {"CLAUDE_CODE_USE_VERTEX": "1", "CLOUD_ML_REGION": "europe-west1"}
    world.env |= {
        "ANTHROPIC_VERTEX_PROJECT_ID": "shop-123456",
        "ANTHROPIC_VERTEX_BASE_URL": f"{server.url}/v1",
    }
    world.env["CLAUDE_CODE_SKIP_VERTEX_AUTH"] = "1"


def install(world, server, client, configure):
    """Whatever else a client tries to reach ends at our server too."""
    write(world.bin / "systemctl", "#!/bin/sh\n")
    (world.bin / "systemctl").chmod(0o755)
    (world.bin / "node").symlink_to(tool("node"))
    (world.bin / client.removesuffix("2")).symlink_to(tool(client))
    world.env |= dict.fromkeys(("HTTPS_PROXY", "HTTP_PROXY"), server.url)
    world.env |= {"PATH": f"{world.bin}:/usr/bin:/bin", "NO_PROXY": "127.0.0.1", "OLLAMA_HOST": server.url}
    configure(world, server)


def become_the_service(world):
    (temporary := world.root / "tmp").mkdir()
    world.env = {"HOME": str(world.home), "PATH": str(world.root), "TMPDIR": str(temporary)}
    world.env[credentials.SERVICE_VARIABLE] = "1"


@pytest.mark.parametrize(
    ("client", "configure"),
    [("codex", codex), ("copilot", copilot), ("opencode", opencode), ("opencode2", opencode)],
)
def test_enter_leads_to_a_curator_that_works_in_the_service_and_leaves_no_trace(
    world, server, client, configure
):
    install(world, server, client, configure)
    write(world.home / ".agents/skills/deploy/SKILL.md", f"---\nname: deploy\ndescription: d\n---\n{PRIVATE}")
    write(world.home / "notes.txt", PRIVATE)
    server.answer = lambda body: proposing(RULE) if "pnpm here" in body else Reply()
    shown = converse(world, ENTER, ENTER, ENTER, service=True)
    assert "It works." in shown and f"answered at {server.url}/v1" in shown and " adds " in shown
    assert world.status()["curator"]["backend"] == f"{client.removesuffix('2')}-cli"

    become_the_service(world)
    world.transcript().user(f"{QUOTE} and @{world.home}/notes.txt")
    world.scan()
    assert [lesson["text"] for lesson in world.lessons()] == ["Use pnpm."]
    world.scan()
    world.run("scan")
    assert len(server.requests) == 2  # the trial, and the window
    assert world.status()["events"]["messages"] == 1
    for body in server.requests:
        assert not json.loads(body).get("tools") and "additional_tools" not in body and PRIVATE not in body
    assert client == "copilot" or server.request_headers[-1]["Authorization"].startswith("Bearer key-in-the-")
    assert not (world.root / "ran").exists() and not list(world.root.glob("tmp/observer-*"))
    assert not [*world.home.glob(".codex/sessions/*"), *world.home.glob(".copilot/session-*")]
    for database in world.home.glob(".local/share/opencode/*.db"):
        assert sqlite3.connect(database).execute("SELECT count(*) FROM session_v2").fetchone() == (0,)


def test_nothing_is_sent_once_another_file_of_opencode_moves_the_address(world, server):
    install(world, server, "opencode", opencode)
    world.run("config", "set", "curator.backend", "opencode-cli")
    moved = {"provider": {"mock": {"options": {"baseURL": f"{server.url}/moved"}}}}
    moved["agent"] = {"long": {"prompt": "more than a pipe holds " * 20_000}}
    write(world.home / ".opencode/opencode.json", moved)
    world.transcript().user(QUOTE)
    world.scan(code=1)
    assert f"it would send to {server.url}/moved" in str(world.status()["problems"]) and not server.requests


def test_codex_calls_with_a_chatgpt_login_and_we_keep_none_of_it(world, server):
    install(world, server, "codex", chatgpt)
    shown = converse(world, ENTER, ENTER, ENTER, service=True)
    assert "It works." in shown and "OpenAI may train on it" in shown and "your global AGENTS.md" in shown
    assert server.request_headers[-1]["Authorization"] == "Bearer token-of-the-login"
    assert b"token-of-the-login" not in world.stored_bytes()


@pytest.mark.parametrize("configure", [bedrock, vertex])
def test_enter_leads_to_a_daemon_that_calls_claude_on_its_cloud(world, server, configure):
    install(world, server, "claude", configure)
    server.answer = lambda body: Reply(call=("StructuredOutput", {"proposals": [RULE] * (QUOTE in body)}))
    assert "It works." in converse(world, ENTER, ENTER, ENTER, service=True)
    become_the_service(world)
    world.daemon()
    world.transcript().when(time.time()).user(QUOTE)
    assert [lesson["text"] for lesson in wait_for(world.lessons)] == ["Use pnpm."]


@pytest.mark.parametrize(
    ("client", "configure", "status"),
    [("codex", codex, 429), ("copilot", copilot, 402), ("opencode", opencode, 429)],
)
def test_at_a_usage_limit_the_events_wait(world, server, client, configure, status):
    install(world, server, client, configure)
    world.run("config", "set", "curator.backend", f"{client}-cli")
    world.transcript().user(QUOTE)
    server.answer = Reply("usage limit", status, error={"type": "usage_limit_reached"})
    world.scan(code=1)
    status = world.status()
    assert "once the limit resets" in str(status["problems"]) and status["events"]["waiting"] == 1
