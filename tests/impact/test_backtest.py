import time

from observer.core.model import Guard
from observer.core.times import DAY
from observer.impact import backtest


def test_text_is_tried_on_the_transcripts_that_still_exist(world):
    now = time.time()
    early = world.transcript("early").when(now - 3 * DAY).edit("a.ts", "let a: any").edit("a.md", "any")
    early.call(
        "Edit", {"file_path": f"{world.project}/a.ts", "old_string": "b: any", "new_string": "b: any\nc"}
    )
    world.transcript("taught").when(now - 2 * DAY).user("Never use the any type.")
    late = world.transcript("late", world.project / ".claude/worktrees/gone").when(now - DAY)
    late.edit("src/b.ts", "const DB_PASSWORD='hunter2hunter2' as any")
    gone = world.transcript("gone").when(now - DAY).edit("c.ts", "any")
    world.scan()
    gone.path.unlink()
    (lesson,) = world.lessons()
    command = ("guard", lesson["id"], "--adds", r"\bany\b", "--in", "/*.ts", "--in", "src/**", "--dry-run")
    found = world.json(*command)
    assert [match["session"] for match in found["matches"]] == ["early", "late"]
    assert (found["before_taught"], found["after_taught"]) == (
        {"sessions": 2, "firings": 1},
        {"sessions": 1, "firings": 1},
    )
    printed = world.run(*command).stdout
    assert "in 2 of 3 sessions (0.67 a session)" in printed and "3 transcripts; 1 more no longer" in printed
    assert "src/b.ts: const" in printed and "hunter2" not in printed and "nag" not in printed
    assert b"let a: any" not in world.stored_bytes()


def test_it_warns_of_a_guard_that_would_nag_and_a_card_tries_only_the_newest(world, store, monkeypatch):
    for number in range(12):
        world.transcript(f"s{number}").command(f"git status {number}").command("ls")
    world.scan("--no-curate")
    lesson = store.lessons.get(world.active("Do not look."))
    assert "would nag" in backtest.run(store, lesson, Guard(commands=("git status",))).warning
    assert backtest.run(store, lesson, Guard(commands=("git status 1",))).warning == ""
    monkeypatch.setattr(backtest, "QUICK_SESSIONS", 5)
    assert (
        "in 5 of the last 5 sessions"
        in backtest.run(store, lesson, Guard(commands=("ls",)), quick=True).summary[0]
    )


def test_a_proposed_guard_is_checked_against_given_calls(world, store):
    world.transcript().edit("a.go", "panic(err)").edit("b.go", "return err")
    world.scan("--no-curate")
    lesson, edits = store.lessons.get(world.active("No panics.")), list(store.events.of_kind("edit", None))
    guard = Guard(adds=(r"panic\(",))
    assert [backtest.meets_any(store, lesson, guard, [edit]) for edit in edits] == [True, False]


def test_a_pattern_that_is_slow_on_a_past_edit_is_named(world, store):
    world.transcript().edit("a.go", "a" * 60 + "!")
    world.scan("--no-curate")
    found = backtest.run(store, store.lessons.get(world.active("Slow.")), Guard(adds=("(a+)+$",)))
    assert "too slow" in found.warning


def test_the_rules_stay_when_only_the_mode_is_given(world):
    lesson = world.active("Be careful.")
    rules = ("--command", "a", "--command", "b *", "--without", "-n", "--path", "gen/**", "--adds", "x ")
    first = world.json("guard", lesson, *rules, "--in", "*.py")["guard"]
    assert (first["command"], first["commands"], first["adds"]) == ("a", ["a", "b *"], ["x "])
    assert world.json("guard", lesson, "--once")["guard"] == first | {"once": True}
    assert world.json("guard", lesson, "--path", "c")["guard"]["commands"] == []
    assert "not a valid Python" in world.run("guard", lesson, "--adds", "(", code=2).stderr
    assert world.json("show", lesson)["guard"]["paths"] == ["c"]
