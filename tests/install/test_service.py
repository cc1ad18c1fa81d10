"""What the service is given of the shell, and how it is started."""

import sys
import time

import pytest
from support.model_server import ModelServer
from support.world import wait_for

from observer.config import credentials
from observer.config.backends import ANTHROPIC, CLAUDE_CLI
from observer.config.settings import Curator, Home
from observer.install import curators, service

GATEWAY = {"ANTHROPIC_API_KEY": "key-of-the-gateway", "ANTHROPIC_BASE_URL": "https://gateway.invalid"}


def program(world, name, script):
    (world.bin / name).write_text(f"#!/bin/sh\n{script}\n")
    (world.bin / name).chmod(0o755)


@pytest.fixture
def home():
    Home().create()
    return Home()


@pytest.mark.skipif(sys.platform != "linux", reason="reads the systemd unit")
@pytest.mark.parametrize(
    ("backend", "variable", "path"),
    [
        ("anthropic", "ANTHROPIC_BASE_URL", ""),
        ("anthropic", "OBSERVER_CURATOR_BASE_URL", ""),
        ("openai", "OPENAI_BASE_URL", "/v1"),
    ],
)
def test_the_service_sends_the_shells_key_to_the_shells_address(world, server, backend, variable, path):
    program(world, "systemctl", "")
    bare, key = world.env, "key-of-the-gateway"
    with ModelServer() as proxy:
        network = {"HTTPS_PROXY": proxy.url, "NO_PROXY": "127.0.0.1"}
        world.env = bare | network | {variable: server.url + path, f"{backend.upper()}_API_KEY": key}
        world.run("setup", "--yes", "--curator", backend)
        unit = world.home / ".config/systemd/user/observer.service"
        assert key not in unit.read_text()
        assert Home().credentials.stat().st_mode & 0o777 == 0o600
        assert credentials.stored(Home()).items() >= network.items()

        world.env = bare
        world.daemon()
        world.transcript().when(time.time()).user("hello there")
        wait_for(lambda: server.requests or proxy.tunnels)
        assert proxy.tunnels == [] and key in str(server.request_headers[0])
    world.run("setup", "--remove", "--yes")
    assert key.encode() not in world.stored_bytes() and not unit.exists()


@pytest.mark.parametrize(
    ("shell", "key", "address"),
    [
        ({}, "key-of-the-gateway", "https://gateway.invalid"),
        ({"ANTHROPIC_API_KEY": "key-of-the-gateway"}, "key-of-the-gateway", "https://gateway.invalid"),
        ({"ANTHROPIC_API_KEY": "another"}, "another", "https://api.anthropic.com"),
        ({"ANTHROPIC_BASE_URL": "https://me:secret@other.invalid/"}, None, "https://other.invalid"),
    ],
)
def test_a_stored_key_and_address_are_never_mixed_with_the_shells(home, monkeypatch, shell, key, address):
    home.credentials.write_text(credentials.as_text(home, GATEWAY))
    for name, value in shell.items():
        monkeypatch.setenv(name, value)
    curator = Curator("anthropic")
    kept = curators.for_service(home, curator)
    for variables in (credentials.environment(home, ANTHROPIC), kept):
        assert (variables.get("ANTHROPIC_API_KEY"), credentials.address(curator, variables)) == (key, address)


def test_every_setting_is_kept_exactly_and_no_secret_but_the_curators_own(home, monkeypatch):
    needed = {
        "ANTHROPIC_AUTH_TOKEN": "token",
        "ANTHROPIC_CUSTOM_HEADERS": 'X-Team: "shop" # 1\nX-Cost: ü',
        "https_proxy": "http://proxy.invalid:3128",
        "SSL_CERT_FILE": str(home.root / "our certificates.pem"),
        "SSL_CERT_DIR": "/etc/ours",
        "NODE_EXTRA_CA_CERTS": "/etc/ours/root.pem",
        "AWS_PROFILE": "work",
        "ASDF_NODEJS_VERSION": "24.1.0",
    }
    (home.root / "our certificates.pem").touch()
    others = {
        "OPENAI_API_KEY": "unrelated",
        "CLAUDE_CODE_OAUTH_TOKEN": "token-of-the-login",
        "AWS_SECRET_ACCESS_KEY": "of-another-job",
        "DATABASE_URL": "postgres://shop:hunter22@db.invalid/shop",
        "SHOP_SIGNING": "q8Zr2LmX0vTb91Kd",
        "SSH_AUTH_SOCK": "/tmp/agent.1",
    }
    for name, value in (needed | others).items():
        monkeypatch.setenv(name, value)
    home.credentials.write_text(credentials.as_text(home, curators.for_service(home, Curator("anthropic"))))
    kept = credentials.stored(home)
    assert kept.pop("PATH") and kept == needed


def test_the_path_outlasts_a_link_that_was_made_for_one_shell(world, home, monkeypatch):
    (installation := world.home / "node/bin").mkdir(parents=True)
    (link := world.home / "shell-4242").symlink_to(installation.parent)
    monkeypatch.setenv("PATH", f"{link}/bin:{world.project}/node_modules/.bin")
    assert curators.for_service(home, Curator("anthropic"))["PATH"] == f"{link}/bin:{installation}"


def test_a_file_typed_by_hand_is_understood(home):
    home.credentials.write_bytes(
        b"\xef\xbb\xbf# mine\r\nexport A=one  # note\r\n\r\nB = 'two'\r\nC=\"a#b\" # note\r\n"
    )
    assert credentials.stored(home) == {"A": "one", "B": "two", "C": "a#b"}


def test_a_second_profile_does_not_take_over_the_curators_login(world, monkeypatch):
    program(world, "systemctl", "")
    monkeypatch.setattr(world, "env", world.env | {"CLAUDE_CONFIG_DIR": str(world.home / "personal")})
    world.run("setup", "--yes", "--curator", "claude-cli")
    world.env["CLAUDE_CONFIG_DIR"] = str(world.home / "work")
    world.run("setup", "--yes")
    assert credentials.environment(Home(), CLAUDE_CLI)["CLAUDE_CONFIG_DIR"] == str(world.home / "personal")


def test_launchd_is_asked_again_while_it_still_refuses_the_job(world, home, monkeypatch):
    monkeypatch.setattr(sys, "platform", "darwin")
    asked = world.root / "asked"
    program(world, "launchctl", f'[ "$1" = bootout ] && exit 0\n[ -f {asked} ] || {{ : > {asked}; exit 5; }}')
    path, text = service.definition(home)
    path.parent.mkdir(parents=True)
    path.write_text(text)
    assert service.start(home) == "as a service" and asked.exists()


@pytest.mark.parametrize("platform", ["linux", "darwin"])
def test_a_service_file_is_known_by_its_home_whatever_that_is_called(world, monkeypatch, platform):
    monkeypatch.setattr(sys, "platform", platform)
    program(world, "systemctl", "")
    ours = Home(world.root / 'R&D "100%"')
    path, text = service.definition(ours)
    path.parent.mkdir(parents=True)
    path.write_text(text)
    assert service.installed(ours) and not service.installed(Home(world.root / "R&D"))
