"""What people see, in a real terminal where it matters."""

import time

from support.command_reference import reference
from support.world import CHECKOUT, wait_for

from observer.config.settings import Settings
from observer.lessons.actions import ACTIONS


def test_review_takes_one_key_a_decision(world, terminal):
    world.set_up()
    world.transcript("a").agent("I ran npm.").user("oh no. Always use pnpm. And hurry").user(
        "Never push to main."
    ).user("Always sign tags.")
    world.transcript("b").user("Always use pnpm.").when(1.7e9)
    world.scan()
    terminal.run("review")
    screen = terminal.shows("q quit")
    assert all(
        part in screen for part in ("1 of 1", "2 sessions", "I ran npm.", "oh no. Always use pnpm. And hurry")
    )
    terminal.press("d.", then="2 of 3")
    terminal.press("u", then="Undid dismiss")
    terminal.press("e", then="Lesson: Always use pnpm.")
    terminal.press(" Really.", "Enter", then="Saved.")
    terminal.press("a", then="next session")
    terminal.press("s", then="3 of 3")
    terminal.press("l", then="last one")
    assert "1 lesson to review" in terminal.press("q", then="EXIT 0")
    assert {one["text"]: one["status"] for one in world.lessons()} == {
        "Always use pnpm. Really.": "activated",
        "Never push to main.": "pending_review",
        "Always sign tags.": "needs_more_evidence",
    }


def test_declining_the_estimate_sends_nothing_now_or_later(world, terminal, model):
    world.run("enable")
    world.transcript().user("old history")
    terminal.run("scan")
    terminal.shows("Send it?")
    terminal.tmux("send-keys", "n", "Enter")
    terminal.shows("EXIT 0")
    world.transcript("two").when(time.time()).user("new work")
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
        ["report", "--all"],
        ["scan", world.home / ".claude", "--dry-run"],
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


def test_the_docs_cover_the_key_of_every_action():
    page = (CHECKOUT / "docs" / "review.md").read_text()
    assert [action.name for action in ACTIONS.values() if f"`{action.key}`" not in page] == []
