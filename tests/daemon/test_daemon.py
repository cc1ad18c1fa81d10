import os
import shutil
import signal
import socket
import tempfile
import threading
import time
from pathlib import Path

import pytest
from support.model_server import Reply
from support.transcripts import append, jsonl, read, typed
from support.world import children_of, is_alive, wait_for

from observer.config.settings import Settings
from observer.core.model import Progress
from observer.core.times import DAY, WEEK
from observer.curator.backlog import Selection
from observer.curator.run import curate
from observer.daemon import jobs
from observer.daemon.watcher import Watcher
from observer.lessons.changes import transaction
from observer.sources import ingest
from observer.sources.discovery import Location


@pytest.mark.slow
def test_it_follows_folders_that_appear_vanish_and_are_enabled_later(world, store):
    daemon = world.daemon()
    assert f"pid {daemon.pid}" in world.run("run", code=1, real_process=True).stderr
    path = str(world.transcript().user("Always use pnpm.").path)
    wait_for(lambda: (record := store.files.get(path)) and record.passed_over)
    world.run("enable")
    wait_for(world.lessons)
    shutil.rmtree(world.home / ".claude")
    world.transcript("two").user("second")
    wait_for(lambda: "second" in typed(store))
    extra = world.root / "extra.jsonl"
    world.run("config", "set", "observe.extra_sources", extra)
    for path in (extra, world.state / "observations.jsonl"):
        append(
            path, jsonl({"event": "message", "role": "user", "text": path.name, "cwd": str(world.project)})
        )
        wait_for(lambda path=path: path.name in typed(store))
    daemon.terminate()
    assert (daemon.wait(), daemon.communicate()) == (0, ("", ""))
    assert world.json("logs")[-1]["event"] == "stopped"
    assert b"pnpm" not in (world.state / "logs" / "observer.log").read_bytes()


@pytest.mark.slow
def test_sigterm_during_a_call_stops_cleanly_and_loses_nothing(world, model):
    world.run("enable")
    model.script = [Reply(trickle=True)]
    world.transcript().when(time.time()).user("hello there")
    daemon = world.daemon()
    wait_for(lambda: model.requests)
    (worker,) = children_of(daemon.pid)
    if (maps := Path(f"/proc/{daemon.pid}/maps")).exists():
        assert "pydantic" not in maps.read_text(), "the SDK stays out of the daemon"
    daemon.send_signal(signal.SIGTERM)
    assert (daemon.wait(), is_alive(worker)) == (0, False)
    assert (world.status()["healthy"], world.status()["events"]["waiting"]) == (True, 1)
    world.daemon()
    wait_for(lambda: world.status()["events"]["waiting"] == 0)


@pytest.mark.slow
def test_the_latest_turn_waits_for_its_outcome(world, model):
    world.run("enable")
    world.env["OBSERVER_DAEMON_QUIET_SECS"] = "3600"
    world.transcript().when(time.time()).user("the earlier turn").user("the latest turn")
    world.daemon()
    wait_for(lambda: world.status()["events"]["waiting"] == 1)
    assert ["latest turn" in window for window in model.windows] == [False]


@pytest.mark.slow
def test_history_from_before_a_model_was_chosen_goes_only_through_scan(world, model):
    world.run("enable")
    world.env["OBSERVER_CURATOR_BACKEND"] = "offline"
    transcript = world.transcript().user("old message").command("old-command", 1).agent("old reply")
    world.run("scan")
    world.env["OBSERVER_CURATOR_BACKEND"] = "anthropic"
    transcript.when(time.time()).user("new message")
    world.daemon()
    wait_for(lambda: model.requests and world.status()["events"]["waiting"] == 2)
    assert "old" not in model.windows[0]
    assert any("only when you run `observer scan`" in notice for notice in world.status()["notices"])
    world.run("scan")
    assert "old message" in "".join(model.windows)


def test_a_broken_setting_is_reported_and_does_not_end_it(world, store):
    daemon = world.daemon()
    (world.state / "config.toml").write_text("[daemon]\nintervall = 1")
    wait_for(lambda: "intervall" in str(store.meta.get("daemon_problems")))
    (world.state / "config.toml").unlink()
    wait_for(lambda: world.status()["healthy"])
    assert daemon.poll() is None


def test_it_tells_systemd_that_it_is_ready_and_alive(world):
    with (
        tempfile.TemporaryDirectory(dir="/tmp") as folder,
        socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd,
    ):
        systemd.bind(f"{folder}/notify")
        systemd.settimeout(60)
        world.env |= {"NOTIFY_SOCKET": f"{folder}/notify", "WATCHDOG_USEC": "1000000"}
        world.daemon()
        assert [systemd.recv(100) for _ in range(3)] == [b"READY=1", b"WATCHDOG=1", b"WATCHDOG=1"]


def test_even_a_short_run_applies_decay(world, store):
    with transaction(store, "curator") as ledger:
        ledger.now -= 3 * WEEK
        ledger.record(ledger.new(None, "rule", "Use pnpm."), "queue")
    world.env["OBSERVER_DAEMON_INTERVAL_SECS"] = "86400"
    world.daemon()
    wait_for(lambda: world.lessons()[0]["confidence"] == 0.44)


def test_old_events_go_and_stay_gone_while_evidence_and_waiting_events_stay(world, store, monkeypatch):
    curated = world.transcript("a").user("Always use pnpm.")
    read(store, curated.path)
    curate(store, Settings(), Selection())
    read(store, world.transcript("b").user("still waiting").path)
    later = time.time() + 91 * DAY
    monkeypatch.setattr(time, "time", lambda: later)
    jobs.upkeep(store, Settings())
    read(store, shutil.copy(curated.path, world.root / "copy.jsonl"))
    assert typed(store) == ["still waiting"]
    assert world.lessons()[0]["evidence"][0]["quote"] == "Always use pnpm."


def test_our_log_is_rotated_only_after_it_was_read(world, store):
    world.run("enable")
    line = {
        "event": "message",
        "role": "user",
        "cwd": str(world.project),
        "padding": "x" * ingest.ROTATE_BYTES,
    }
    for text in ("one", "two", "three"):
        append(store.home.observations, jsonl(line | {"text": text}))
        ingest.read_own_log(store, Settings())
        assert not store.home.observations.exists()
    assert typed(store) == ["one", "two", "three"]


def test_a_scan_applies_retention_and_one_event_set_aside_keeps_no_other(world, store):
    world.transcript().user("Always use pnpm.").user("set aside").user("please go on")
    world.scan()
    store.events.advance(
        [one for one in store.events.of_kind("user", None) if "aside" in one.text], Progress.SET_ASIDE
    )
    world.run("config", "set", "observe.retention_days", 0)
    world.scan()
    assert typed(store) == ["set aside"]
    assert world.json("report")["totals"]["messages"] == 3


def test_an_offline_user_is_told_once_how_to_do_better(world):
    assert any("offline curator finds only" in notice for notice in world.status()["notices"])
    assert ["offline curator finds only" in world.run("status").stdout for _ in range(2)] == [True, False]


def test_a_file_that_a_sweep_found_is_polled_until_it_is_old(tmp_path):
    """No watch is started here, as on macOS, which reports no append to an open file."""
    append(path := tmp_path / "open.jsonl", "one\n")
    watcher = Watcher([Location(tmp_path)], threading.Event())
    watcher.sweep([])
    assert watcher.changed_files() == []
    append(path, "two\n")
    os.utime(path, (time.time() - DAY,) * 2)
    assert watcher.changed_files() == [str(path)]
    append(path, "three\n")
    assert watcher.changed_files() == []
