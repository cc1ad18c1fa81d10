"""What people see, in a real terminal where it matters."""

import os
import shlex
import subprocess
import tempfile
import termios

import pytest
from command_reference import reference
from model_server import proposal, proposing
from world import CHECKOUT, OBSERVER, tool, wait_for

from observer.config.settings import Settings


class Terminal:
    def __init__(self, world, socket):
        self.world, self.socket = world, socket

    def tmux(self, *arguments):
        command = [tool("tmux"), "-u", "-S", self.socket, *arguments]
        return subprocess.run(
            command, env=self.world.env | {"SHELL": "/bin/sh"}, capture_output=True, text=True
        ).stdout

    def run(self, *arguments):
        command = f"{shlex.join([OBSERVER, *map(str, arguments)])}; echo EXIT $?; read done"
        self.tmux("new-session", "-d", "-x", "110", "-y", "40", "-c", self.world.project, command)

    def shows(self, text):
        return wait_for(lambda: text in (screen := self.tmux("capture-pane", "-p")) and screen)

    def awaits_a_key(self):
        descriptor = os.open(self.tmux("display", "-p", "#{pane_tty}").strip(), os.O_RDONLY | os.O_NOCTTY)
        with open(descriptor) as device:
            return not termios.tcgetattr(device)[3] & termios.ICANON

    def press(self, *keys, then):
        wait_for(self.awaits_a_key)  # a key pressed while a card is drawn decides nothing
        self.tmux("send-keys", *keys)
        return self.shows(then)


@pytest.fixture
def terminal(world):
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        opened = Terminal(world, f"{folder}/tmux")
        yield opened
        opened.tmux("kill-server")


def test_review_takes_one_key_a_decision(world, terminal):
    world.transcript("a").agent("I ran npm.").user("oh no. Always use pnpm. And hurry").user(
        "Never push to main."
    ).user("Always sign tags.")
    world.transcript("b").user("Always use pnpm.").when(1.7e9)
    world.scan()
    terminal.run("review")
    screen = terminal.shows("q quit")
    assert all(
        part in screen for part in ("1 of 3", "2 sessions", "I ran npm.", "oh no. Always use pnpm. And hurry")
    )
    terminal.press("d", then="2 of 3")
    terminal.press("u", then="Took back dismiss")
    terminal.press("e", then="Lesson: Always use pnpm.")
    terminal.press(" Really.", "Enter", then="Saved.")
    terminal.press("a", then="next session")
    terminal.press("s", then="3 of 3")
    terminal.press("l", then="last one")
    terminal.press("q", then="EXIT 0")
    assert {one["text"]: one["status"] for one in world.lessons()} == {
        "Always use pnpm. Really.": "activated",
        "Never push to main.": "pending_review",
        "Always sign tags.": "needs_more_evidence",
    }


def test_review_shows_a_conflict_side_by_side_and_sets_a_guard(world, terminal, model):
    old = world.active("Use npm.")
    world.transcript().command("npm ci", 1).user("we moved to pnpm")
    model.answer = proposing(
        proposal("Use pnpm.", "we moved to pnpm", relation="conflicts", lesson_id=old, guard_command="npm")
    )
    world.scan()
    terminal.run("review")
    assert any("Use pnpm." in line and "Use npm." in line for line in terminal.shows("quit").splitlines())
    terminal.press("b", then="last one")
    assert len(world.json("list", "--status", "activated")) == 2
    terminal.press("u", then="Took back")
    terminal.press("g", then="paths: npm")
    assert "1 past call, of which 1 failed" in terminal.press("Enter", then="any other key")
    terminal.press("b", then="last one")
    assert [one["guard"] for one in world.json("list")] == [{"command": "npm", "path": "", "block": True}]


def test_declining_the_estimate_sends_nothing_now_or_later(world, terminal, model):
    world.run("enable")
    world.transcript().user("old history")
    terminal.run("scan")
    terminal.shows("Send it?")
    terminal.tmux("send-keys", "n", "Enter")
    terminal.shows("EXIT 0")
    world.transcript("two").user("new work")
    world.daemon()
    wait_for(lambda: model.requests)
    assert "old history" not in "".join(model.windows)


def test_escape_codes_and_markup_are_shown_as_text(world, terminal):
    hostile = "Always print [bold red]x[/oops] \x1b]0;title\x07\x1b[2J \x9b31m \u202e."
    world.transcript().agent(hostile).command(hostile, 1, hostile).user(hostile)
    world.scan()
    lesson = world.lessons()[0]["id"]
    for command in (
        ["list"],
        ["show", lesson],
        ["review"],
        ["search", "print"],
        ["report"],
        ["scan", "--dry-run"],
        ["list", "--json"],
    ):
        printed = world.run(*command).stdout
        assert "[bold red]x[/oops]" in printed
        assert set(printed).isdisjoint("\x1b\x07\x9b\u202e")
    terminal.run("review")
    assert r"[bold red]x[/oops] \x1b]0;title\x07\x1b[2J" in terminal.shows("quit")


def test_a_terminals_line_endings_do_not_show_in_evidence(world):
    world.transcript().command("npm test", 1, "error: no\r\nbye\r\n").command("pnpm test")
    world.scan()
    printed = world.run("show", world.lessons()[0]["id"]).stdout
    assert "error: no" in [line.strip() for line in printed.splitlines()]


def test_the_demo_runs_the_pipeline_and_leaves_nothing(world):
    assert "Use pnpm instead of npm." in world.run("demo").stdout
    assert list(world.home.iterdir()) == []


def test_errors_name_the_remedy_and_have_their_exit_codes(world):
    assert "observer list" in world.run("show", "nothing", code=1).stderr
    assert "no such file" in world.run("scan", "missing", code=1).stderr
    for usage in (
        ["list", "--status", "nope"],
        ["add", " "],
        ["forget"],
        ["scan", "--curator", "nope"],
        ["nonsense"],
    ):
        world.run(*usage, code=2)


def test_shell_completion_offers_commands_and_ids(world):
    lesson = world.json("add", "Use pnpm.")["id"]
    for typed, offered in (("observer rev", "review"), ("observer accept ", lesson)):
        world.env |= {
            "_OBSERVER_COMPLETE": "complete_bash",
            "COMP_WORDS": typed,
            "COMP_CWORD": str(typed.count(" ")),
        }
        assert world.run().stdout.split() == [offered]


def test_the_docs_cover_every_command_and_setting():
    assert (CHECKOUT / "docs" / "commands.md").read_text() == reference(), "run make docs"
    page = (CHECKOUT / "docs" / "settings.md").read_text()
    assert [key for key in Settings().flat() if f"`{key}`" not in page] == []
