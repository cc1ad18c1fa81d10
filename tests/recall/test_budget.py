"""What an agent gets at the start, at a prompt and in a scope, when not everything fits."""

import json
import subprocess
from pathlib import Path

import pytest
from support.hook_sessions import EVENTS, Session, activate, fillers

from observer.core.model import Evidence, Fix, Guard
from observer.lessons import actions
from observer.lessons.changes import transaction
from observer.recall.session import note_path

MIGRATIONS = "Run database migrations with alembic."


@pytest.fixture
def session(world, store):
    return Session(store, world.project)


def size(*texts):
    return sum(len(text.encode()) for text in texts)


def test_the_start_is_grouped_and_stays_the_same_when_ranks_change(world, store, session):
    activate(store, world.project, "Staging is in the EU.", kind="fact")
    first, _ = activate(store, world.project, "Use pnpm.", "Keep commits small.")
    activate(store, world.project, "Skip the e2e tests.", trigger="only docs changed", why="They are slow.")
    told = session.start()
    assert told.splitlines()[1:] == [
        "- Use pnpm.",
        "- Keep commits small.",
        "- Skip the e2e tests.",
        "  When: only docs changed",
        "  Why: They are slow.",
        "Facts:",
        "- Staging is in the EU.",
    ]
    actions.take(store, "edit", first, pinned=True)
    assert Session(store, world.project).start() == told


def test_a_lesson_added_by_hand_and_then_repeated_was_taught_twice(world, store, session):
    store.home.config.write_text("[recall]\nsession_bytes = 170\n")
    ids = [
        activate(store, world.project, f"From {origin}.", origin=origin, confidence=0.5)[0]
        for origin in ("user", "curated")
    ]
    with transaction(store):
        for name in ids:
            store.lessons.add_evidence(name, [Evidence("said", "user", "a", 1)])
    assert session.start().splitlines()[1:] == ["- From user."]


def test_reasons_go_first_then_lessons_with_a_scope_then_the_lowest_rank(world, store):
    def start():
        return Session(store, world.project).start()

    texts = fillers(120)
    activate(store, world.project, *texts[:80], why="It broke the last release, twice.")
    activate(
        store, world.project, "Name components in PascalCase.", when_paths=["ui/**"], trigger="adding one"
    )
    assert all(text in start() for text in texts[:80]) and 0 < start().count("Why:") < 80
    assert "- Name components in PascalCase.\n  When: adding one\n  For: `ui/**`" in start()
    activate(store, world.project, *texts[80:93], "A" * 50)
    assert all(text in start() for text in texts[:93])
    assert "PascalCase" not in start() and "Why:" not in start()
    activate(store, world.project, *texts[93:])
    assert [text in start() for text in (texts[0], texts[-1])] == [False, True]


def test_rank_is_pinned_then_taught_most_often_then_confidence_then_newest(world, store):
    pinned, taught, confirmed, *_ = activate(store, world.project, *(texts := fillers(5)))
    actions.take(store, "edit", pinned, pinned=True)
    actions.take(store, "confirm", confirmed)
    with transaction(store):
        store.lessons.add_evidence(taught, [Evidence("again", "user", name, 1) for name in "ab"])
    for count, budget in enumerate((300, 440, 570, 700), 1):
        store.home.config.write_text(f"[recall]\nsession_bytes = {budget}\n")
        told = Session(store, world.project).start()
        assert {number for number in range(5) if texts[number] in told} == set([0, 1, 2, 4][:count])


@pytest.mark.parametrize("agent", EVENTS)
def test_what_the_budget_holds_has_all_come_once_after_the_first_prompt(world, store, agent):
    activate(store, world.project, *(texts := fillers(150)))
    session = Session(store, world.project, agent)
    start, prompt = session.start(), session.prompt("hello")
    assert 9000 < size(start) <= (12_000 if agent == "gemini" else 9500)
    assert [(start + prompt).count(text) for text in texts] == [1] * 150
    assert session.prompt("and service0001?") == ""


def test_beyond_the_budget_the_best_match_comes_first_and_a_reserve_is_kept(world, store, session):
    activate(store, world.project, MIGRATIONS.ljust(120, "-"), "Compress images as WebP.".ljust(120, "-"))
    activate(store, world.project, *fillers(400))
    activate(store, world.project, "Name components in PascalCase.".ljust(120, "-"), when_paths=["ui/**"])
    told = [session.start(), session.prompt("add an alembic migration")]
    assert ["alembic" in text for text in told] == [False, True] and "WebP" not in "".join(told)
    told += [session.prompt("compress the images")]
    told += [session.prompt(f"service{number:04}") for number in range(30)]
    told += [session.call("Read", file_path="ui/a.tsx")]
    assert "WebP" in told[2] and "PascalCase" in told[-1]
    assert 15_700 < size(*told) <= 16_000
    assert session.start(source="compact") == told[0]
    assert session.prompt("add an alembic migration") == told[1]


def test_a_guard_and_a_fix_speak_when_the_budget_is_spent(world, store, session):
    store.home.config.write_text("[recall]\nsession_bytes = 0\n")
    activate(store, world.project, "Use pnpm. " + "x" * 12_000, guard=Guard(commands=("npm install",)))
    activate(store, world.project, "Run make seed.", kind="fix", fix=Fix("make e2e", "no such table"))
    assert session.start() == ""
    warning = session.call("Bash", command="npm install")
    assert "Use pnpm." in warning and size(warning) <= 9500
    failed = {"tool_name": "Bash", "tool_input": {"command": "make e2e"}, "error": "no such table"}
    assert "make seed" in session.told("PostToolUseFailure", **failed)


def test_a_lesson_accepted_or_reworded_during_a_session_comes_at_the_next_prompt(world, store, session):
    (old,) = activate(store, world.project, "Use npm.")
    session.start()
    activate(store, world.project, MIGRATIONS)
    assert session.prompt("go on").splitlines()[1:] == [f"- {MIGRATIONS}"]
    actions.take(store, "edit", old, text="Use pnpm.")
    assert session.start(source="resume").endswith('"Use npm."\n  It is replaced by: Use pnpm.')
    assert session.prompt("go on") == session.start(source="resume") == ""


def test_gemini_gets_its_lessons_again_once_its_transcript_shows_a_compaction(world, store):
    activate(store, world.project, MIGRATIONS)
    session, transcript = Session(store, world.project, "gemini"), world.root / "session.jsonl"
    reply = '{"type":"gemini","content":[{"text":"Got it. Thanks for the additional context!"}]}'
    told = []
    for line in ("{}", json.dumps({"type": "user", "content": reply}), reply, "{}"):
        with transcript.open("a") as file:
            file.write(line + "\n")
        told.append(MIGRATIONS in session.told("BeforeAgent", prompt="go", transcript_path=str(transcript)))
    assert told == [True, False, True, False]


def test_a_promoted_lesson_is_given_once(world, store, session):
    activate(store, world.project, *fillers(121))
    for folder in (world.project, None):
        activate(store, folder, MIGRATIONS * 3, when_paths=["db/**"])
        activate(store, folder, "Use pnpm.", pinned=folder is None)
    assert (
        session.start().count("Use pnpm.")
        == session.call("Read", file_path="db/a.py").count(MIGRATIONS * 3)
        == 1
    )


@pytest.mark.parametrize(
    ("agent", "tool", "given", "meets"),
    [
        ("claude-code", "Read", {"file_path": "{project}/db/models/user.py"}, True),
        ("claude-code", "Read", {"file_path": "{project}/web/db/user.py"}, False),
        ("claude-code", "Read", {"file_path": "/elsewhere/db/models/user.py"}, False),
        ("claude-code", "Write", {"file_path": "{project}/db/new.py", "content": ""}, True),
        ("claude-code", "NotebookEdit", {"notebook_path": "{project}/db/a.ipynb"}, True),
        ("claude-code", "Bash", {"command": "cd api && uv run alembic upgrade head"}, True),
        ("claude-code", "Bash", {"command": "echo alembic upgrade db/missing.py"}, False),
        ("codex", "Bash", {"command": "sed -n 1,80p db/models/user.py"}, True),
        ("codex", "Bash", {"command": "cd db/models && cat user.py"}, True),
        ("codex", "apply_patch", {"command": "*** Begin Patch\n*** Add File: db/a.py\n+x\n"}, True),
        ("gemini", "read_file", {"file_path": "db/models/user.py"}, True),
        ("gemini", "run_shell_command", {"command": "alembic upgrade head"}, True),
        ("gemini", "run_shell_command", {"command": "alembic history"}, False),
    ],
)
def test_a_lesson_that_waits_for_its_scope_arrives_there_once(world, store, agent, tool, given, meets):
    (world.project / "db/models").mkdir(parents=True)
    (world.project / "db/models/user.py").touch()
    activate(store, world.project, *fillers(121))
    activate(store, world.project, MIGRATIONS * 3, when_paths=["db/**"], when_commands=["alembic upgrade"])
    session = Session(store, world.project, agent)
    given = {key: value.format(project=world.project) for key, value in given.items()}
    assert MIGRATIONS not in session.start() + session.prompt("hello")
    assert [MIGRATIONS in session.call(tool, **given) for _ in range(2)] == [meets, False]


def test_a_subagent_has_a_memory_of_its_own(world, store, session):
    activate(store, world.project, MIGRATIONS, when_paths=["db/**"])
    told = [session.call("Read", subagent, file_path="db/a.py") for subagent in ("one", None, "one", "two")]
    assert list(map(bool, told)) == [True, True, False, True]


def test_parallel_calls_bring_a_lesson_once(world, store):
    activate(store, world.project, MIGRATIONS, when_paths=["db/**"])
    request = {
        "hook_event_name": "PreToolUse",
        "cwd": str(world.project),
        "session_id": "s",
        "tool_name": "Read",
    }
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    hooks = [subprocess.Popen(world.hook_command(), shell=True, **pipes) for _ in range(6)]
    for hook in hooks:
        hook.stdin.write(json.dumps(request | {"tool_input": {"file_path": "db/a.py"}}))
        hook.stdin.close()
    told = ""
    for hook in hooks:
        with hook:
            told += hook.stdout.read()
        assert hook.returncode == 0
    assert told.count(MIGRATIONS) == 1


def test_lessons_arrive_when_the_memory_cannot_be_written(world, store, session):
    activate(store, world.project, MIGRATIONS)
    store.home.recall_sessions.write_text("not a folder")
    assert MIGRATIONS in session.start()


@pytest.mark.parametrize("agent", EVENTS)
def test_the_note_for_a_session_is_shown_once_and_only_to_its_user(world, store, agent):
    activate(store, world.project, MIGRATIONS)
    session, other = Session(store, world.project, agent), Session(store, world.project, agent)
    session.start()
    note = Path(note_path(session.home, session.id))
    note.parent.mkdir()
    note.write_text("observer: noted “Use pnpm.”\n")
    event = EVENTS[agent][1]
    assert "systemMessage" not in other.reply(event, prompt="hello")
    assert session.reply(event, prompt="<task-notification>done") == {}
    assert session.reply(event, prompt="hello") == {"systemMessage": "observer: noted “Use pnpm.”"}
    assert session.reply(event, prompt="hello") == {}
    assert list(note.parent.iterdir()) == []


@pytest.mark.parametrize(
    "content", [b"a858e85a\nda7efae6\n", b"0f3c\n", b"c196be21 f00d", b"\0" * 40, b"\xa9\x05T"]
)
def test_a_memory_that_cannot_be_read_counts_as_empty(world, store, session, content):
    activate(store, world.project, MIGRATIONS)
    store.home.recall_sessions.mkdir(parents=True)
    (store.home.recall_sessions / session.id).write_bytes(content)
    assert [MIGRATIONS in session.prompt("go on") for _ in range(2)] == [True, False]
