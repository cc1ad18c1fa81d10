import pytest
from playwright.sync_api import expect, sync_playwright
from support.hook_sessions import connect
from support.world import tool

expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def chromium(tmp_path_factory):
    flags = ["--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
    environment = {"HOME": str(tmp_path_factory.mktemp("browser")), "PATH": "/usr/bin:/bin"}
    program = tool("chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=flags, env=environment)


@pytest.fixture
def url(world, store):
    connect(store, "claude-code", "codex")  # or no lesson would reach an agent, and the page would say so
    return world.start("dashboard", "--no-open", "--port", "0").stdout.readline().strip()


@pytest.fixture
def page(chromium, url):
    opened = chromium.new_page(base_url=url.partition("/?")[0], viewport={"width": 1280, "height": 900})
    opened.set_default_timeout(120_000)
    errors = []
    opened.on("pageerror", errors.append)
    opened.on(
        "console", lambda message: "Content Security Policy" in message.text and errors.append(message.text)
    )
    opened.goto(url)
    yield opened
    opened.context.close()
    assert errors == []
