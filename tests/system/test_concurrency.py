import threading
import urllib.request
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.world import SOAK, wait_for

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("round_number", range(10 if SOAK else 1))
def test_the_daemon_scans_the_dashboard_and_the_hooks_of_fifty_sessions_at_once(world, round_number):
    world.real_processes = True
    with ThreadPoolExecutor(4) as pool:  # the very first runs race to create the database
        lesson, *_ = pool.map(world.active, ["Use pnpm.", "Pin versions.", "Sign tags.", "Be brief."])
    world.run("enable")
    world.hook_command()
    daemon = world.daemon()
    url = world.start("dashboard", "--no-open", "--port", "0").stdout.readline().strip()
    browser = urllib.request.build_opener(urllib.request.HTTPCookieProcessor, urllib.request.ProxyHandler({}))
    browser.open(url)

    # The hook gives up after two seconds, so only as many run at once as a small machine can serve.
    running = threading.Semaphore(4)

    def work(number):
        transcript = world.transcript(f"s{number}")
        for turn in range(20):
            transcript.user(f"Always follow rule {number}." if turn == 0 else f"turn {turn}").command("make")
        if number % 10 == 0:
            assert world.run("scan").stderr == world.run("confirm", lesson).stderr == ""
        assert browser.open(url.partition("/?")[0] + ("/impact", "/", "/health")[number % 3]).status == 200
        with running:
            assert "Use pnpm." in world.told(session=f"s{number}")

    with ThreadPoolExecutor(50) as pool:
        list(pool.map(work, range(50)))
    wait_for(
        lambda: (
            world.status()["events"]
            == {"messages": 1000, "commands": 1000, "waiting": 0, "set_aside": 0, "skipped_lines": 0}
        )
    )
    assert (len(world.lessons()), world.status()["problems"], daemon.poll()) == (54, [], None)
    assert [entry for entry in world.json("logs", "-n", 1000) if entry["level"] != "info"] == []
