"""What reaches a model's API, against a plain statement of the rule."""

import contextlib
import itertools
import os
import re
import shutil
import threading
import time
from datetime import UTC, datetime

import pytest
from hypothesis import settings as hypothesis_settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, rule, run_state_machine_as_test
from support.model_server import ModelServer, Reply
from support.world import SOAK, World, wait_for

from observer.commands import tree
from observer.config import settings
from observer.config.settings import Home
from observer.curator import consent, run
from observer.curator.backends.worker import Worker
from observer.daemon import hearing
from observer.review import refresh
from observer.store.store import Store

PROJECTS = ("shop", "client")
projects = st.sampled_from(PROJECTS)


def now():
    """A transcript's timestamp, clear of the commands before and after it."""
    time.sleep(0.02)
    stamp = datetime.now(UTC).isoformat()
    time.sleep(0.02)
    return stamp


@pytest.mark.slow
def test_the_api_gets_all_that_the_rule_allows_and_nothing_else(world, server, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_API_KEY", "key-for-the-test-server")
    numbers = itertools.count()

    class Machine(RuleBasedStateMachine):
        def __init__(self):
            super().__init__()
            self.world = World(world.root / f"run{next(numbers)}")
            monkeypatch.setenv("HOME", str(self.world.home))
            self.folders = {name: self.world.repository(f"{name}-repo") for name in PROJECTS}
            self.world.commit_all(self.folders["client"])
            self.worktree = None
            self.chosen, self.enabled = None, dict.fromkeys(PROJECTS)
            self.sessions, self.project_of = {}, {}
            self.live = set()  # typed while its project was enabled and this curator chosen
            self.scanned = {api: set() for api in apis}
            self.unread_in_worktree, self.lost, self.sent = set(), set(), set()
            self.seen = {api: len(api.requests) for api in apis}

        def command(self, *arguments):
            with contextlib.suppress(SystemExit):
                tree.build(arguments[0])(list(map(str, arguments)), prog_name="observer")

        def allowed(self, api):
            return self.scanned[api] | (self.live if api is self.chosen else set())

        def check(self, owed=frozenset()):
            for api in apis:
                got = set(re.findall(r"token\d+x", "".join(api.requests[self.seen[api] :])))
                self.seen[api] = len(api.requests)
                assert got <= self.allowed(api)
                self.sent |= got
            assert owed - self.lost <= self.sent

        @initialize(first=st.booleans())
        def start(self, first):
            if first:
                self.choose(0)
                self.enable("shop")
                self.type_a_message("shop", False, False)
                self.daemon_cycle()

        @rule(project=projects, goes_on=st.booleans(), in_worktree=st.booleans())
        def type_a_message(self, project, goes_on, in_worktree):
            token, folder = f"token{next(numbers)}x", self.folders[project]
            if in_worktree and project == "client":
                if not self.worktree:
                    self.worktree = self.world.root / f"hotfix{next(numbers)}"
                    self.world.git("worktree", "add", self.worktree, cwd=folder)
                folder = self.worktree
                self.unread_in_worktree.add(token)
            if not goes_on or folder not in self.sessions:
                self.sessions[folder] = self.world.transcript(f"s{next(numbers)}", folder)
            self.sessions[folder].user(f"please look at {token}", timestamp=now())
            self.project_of[token] = project
            if self.chosen and self.enabled[project]:
                self.live.add(token)

        @rule()
        def remove_the_worktree(self):
            if self.worktree:
                self.command("scan", "--all", "--no-curate")  # else nothing says whose it was
                self.world.git("worktree", "remove", self.worktree, cwd=self.folders["client"])
                self.worktree = None
                # What was passed over while it was disabled may be known as its own no more.
                self.lost |= self.unread_in_worktree if self.enabled["client"] is False else set()
                self.check()

        @rule(project=projects)
        def enable(self, project):
            self.command("enable", self.folders[project])
            self.enabled[project] = True

        @rule(project=projects)
        def disable(self, project):
            self.command("disable", self.folders[project])
            self.enabled[project] = False
            for tokens in (self.live, *self.scanned.values()):
                tokens -= {token for token in tokens if self.project_of[token] == project}

        @rule(which=st.sampled_from([0, 1, None]))
        def choose(self, which):
            api = None if which is None else apis[which]
            if api is self.chosen:
                return
            self.command("config", "set", "curator.backend", "offline")
            if api:
                self.command("config", "set", "curator.base_url", api.url)
                self.command("config", "set", "curator.backend", "anthropic")
            self.chosen, self.live, self.scanned = api, set(), {one: set() for one in apis}

        @rule(everything=st.booleans(), curates=st.booleans())
        def scan(self, everything, curates):
            self.command("scan", "--yes", *["--all"] * everything, *["--no-curate"] * (not curates))
            named = {
                token
                for token, project in self.project_of.items()
                if self.enabled[project] or (everything and self.enabled[project] is None)
            }
            if curates and self.chosen:
                self.scanned[self.chosen] |= named
            self.check(named if curates and self.chosen else frozenset())

        @rule()
        def daemon_cycle(self):
            with Store(Home()) as store:
                chosen = settings.load(store.home)
                chosen.daemon.quiet_secs = 0
                consent.refresh(store, by_daemon=True)
                refresh.run(store, chosen)
                hearing.curate_and_note(store, chosen, threading.Event())
            self.check(self.allowed(self.chosen) if self.chosen else frozenset())

        def teardown(self):
            self.daemon_cycle()

    # One real worker serves all runs, since starting one takes seconds.
    with ModelServer() as other, Worker("anthropic", threading.Event()) as worker:
        apis = [server, other]
        monkeypatch.setattr(run, "Worker", lambda *_: contextlib.nullcontext(worker))
        run_state_machine_as_test(
            Machine,
            settings=hypothesis_settings(max_examples=200 if SOAK else 15, stateful_step_count=20),
        )
    assert server.requests


def choose_in_settings(world, server):
    world.env["ANTHROPIC_API_KEY"] = "key-for-the-test-server"
    world.run("config", "set", "curator.base_url", server.url)
    world.run("config", "set", "curator.backend", "anthropic")


@pytest.mark.parametrize(
    "change", ["disable", "config set curator.backend offline", "config set observe.skip_paths {project}"]
)
def test_taking_consent_back_stops_a_scan_at_its_next_window(world, server, change):
    change = change.format(project=world.project).split()
    choose_in_settings(world, server)
    world.run("config", "set", "curator.window_chars", 2000)
    transcript = world.transcript()
    for number in range(20):
        transcript.user(f"step {number}: " + f"look at page {number} " * 20)
    server.answer = lambda body: world.run(*change) and Reply()
    assert "no longer agree" in world.scan().stdout
    assert len(server.requests) == 1


def test_the_daemon_finishes_a_scan_that_the_budget_stopped_but_not_for_another_address(world, server, store):
    choose_in_settings(world, server)
    world.run("config", "set", "curator.daily_budget_usd", 0)
    world.transcript().user("an old message")
    world.scan()
    world.run("config", "set", "curator.daily_budget_usd", 1)
    elsewhere = settings.load(store.home)
    elsewhere.curator.base_url = f"{server.url}/other"
    assert refresh.waiting(store, elsewhere)[:2] == (0, 1)
    world.daemon()
    wait_for(lambda: "an old message" in "".join(server.requests))


def choice_as_text(server):
    return f'[curator]\nbackend = "anthropic"\nbase_url = "{server.url}"\n'


def covered_and_history(store):
    return refresh.run(store, settings.load(store.home))[:2]


def test_a_curator_that_was_chosen_by_editing_the_file_counts_from_when_that_is_seen(world, server, store):
    world.run("enable")
    transcript = world.transcript().user("before the edit", timestamp=now())
    store.home.config.write_text(choice_as_text(server))
    os.utime(store.home.config, (0, 0))  # as a copy from a dotfiles repository may be dated
    transcript.user("after the edit", timestamp=now())
    world.status()
    transcript.user("after it was seen", timestamp=now())
    assert covered_and_history(store) == (1, 2)
    assert not server.requests


def test_linking_to_an_old_settings_file_covers_nothing_from_before(world, server, store):
    (old := world.root / "dotfiles.toml").write_text(choice_as_text(server))
    world.run("enable")
    world.transcript().user("while the curator was offline", timestamp=now())
    store.home.config.unlink(missing_ok=True)
    store.home.config.symlink_to(old)
    assert covered_and_history(store) == (0, 1)


@pytest.mark.parametrize("change", ["touch", "copy", "restore"])
def test_touching_copying_or_restoring_files_does_not_move_consent(world, server, store, change):
    world.run("enable")
    transcript = world.transcript().user("before the choice", timestamp=now())
    choose_in_settings(world, server)
    transcript.user("after the choice", timestamp=now())
    agreed = store.consents.of_projects()
    for path in (store.home.config, store.home.snapshot):
        if change == "touch":
            path.touch()
        else:
            os.replace(shutil.copy(path, world.root / "copy"), path)
        if change == "restore":
            os.utime(path, (0, 0))
    assert covered_and_history(store) == (1, 1)
    assert store.consents.of_projects() == agreed


def test_enabling_all_does_not_cover_the_time_in_which_a_project_was_disabled(world, server, store):
    choose_in_settings(world, server)
    world.run("enable", "--all")
    world.transcript("new", world.repository("new")).user("in a new project", timestamp=now())
    world.run("disable")
    world.transcript().user("while it was disabled", timestamp=now())
    world.run("enable")
    assert refresh.run(store, settings.load(store.home))[:2] == (1, 1)
