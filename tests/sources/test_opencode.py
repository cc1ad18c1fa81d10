"""OpenCode's database, in both versions' tables."""

import json
import sqlite3
import threading
import time
from contextlib import closing

import pytest
from support.transcripts import commands, read, typed

from observer.core.project import locate
from observer.daemon.watcher import Watcher
from observer.lessons import projects
from observer.sources.discovery import Location

SCHEMA = """
PRAGMA journal_mode = WAL;
CREATE TABLE credential (value);
INSERT INTO credential VALUES ('a login of the user');
CREATE TABLE event_sequence (aggregate_id PRIMARY KEY, seq);
CREATE TABLE session (id PRIMARY KEY, directory, parent_id, permission, time_created, time_updated);
CREATE TABLE session_v2 (id PRIMARY KEY, directory, parent_id, permission, time_created, time_updated);
CREATE TABLE message (id PRIMARY KEY, session_id, time_created, data);
CREATE TABLE part (id PRIMARY KEY, message_id, data);
CREATE TABLE session_message (id PRIMARY KEY, session_id, type, seq, data);
"""
START_MS = int(time.time() - 600) * 1000


class Session:
    """Writes as OpenCode does. A message's number is its id, its place and its time."""

    def __init__(self, database, version, name, folder, parent=None, permission=None):
        self.database, self.version, self.name = database, version, name
        table = "session" if version == 1 else "session_v2"
        values = name, str(folder), parent, permission, time.time(), START_MS
        database.execute(f"INSERT INTO {table} VALUES (?,?,?,?,?,?)", values)

    def message(self, number, kind, parts=(), **data):
        key, at = f"msg_{self.name}_{number}", START_MS + number
        data = {"time": {"created": at, "completed": at + 1}} | data
        if self.version == 1:
            values = key, self.name, at, json.dumps(data | {"role": kind})
            self.database.execute("REPLACE INTO message VALUES (?,?,?,?)", values)
            rows = [(f"{key}_{index}", key, json.dumps(part)) for index, part in enumerate(parts)]
            self.database.executemany("REPLACE INTO part VALUES (?,?,?)", rows)
        else:
            values = key, self.name, kind, number, json.dumps(data | {"content": list(parts)})
            self.database.execute("REPLACE INTO session_message VALUES (?,?,?,?,?)", values)
        count = "INSERT INTO event_sequence VALUES (?, 1) ON CONFLICT DO UPDATE SET seq = seq + 1"
        self.database.execute(count, [self.name])

    def user(self, number, text):
        if self.version == 1:
            added = {"type": "text", "text": "A lesson.", "synthetic": True}
            self.message(number, "user", [{"type": "text", "text": text}, added])
        else:
            self.message(number, "user", text=text)

    def call(self, number, tool, given, status="completed", output="", error="", **metadata):
        state = {"status": status, "input": given, "metadata": metadata}
        if self.version == 1:
            metadata["output"] = output
            state |= {"output": f"{output}\n\nA lesson.", "error": error}
            part = {"tool": tool, "callID": "call_0", "state": state}
        else:
            blocks = [{"type": "text", "text": text} for text in (output, "A lesson.")]
            part = {"name": tool, "id": "call_0", "state": state | {"content": blocks}}
        self.message(number, "assistant", [part | {"type": "tool"}])

    def shell(self, number, command, **more):
        self.call(
            number, "bash" if self.version == 1 else "shell", {"command": command}, **{"exit": 0} | more
        )

    def revert_to(self, number):
        keys = [(f"msg_{self.name}_{later}",) for later in range(number, number + 10)]
        table = "message" if self.version == 1 else "session_message"
        self.database.executemany(f"DELETE FROM {table} WHERE id = ?", keys)


@pytest.fixture
def path(world):
    (folder := world.home / ".local/share/opencode").mkdir(parents=True)
    return folder / "opencode.db"


@pytest.fixture
def database(path):
    with closing(sqlite3.connect(path, isolation_level=None)) as connection:
        connection.executescript(SCHEMA)
        yield connection


@pytest.fixture(params=[1, 2])
def session(request, world, database):
    return Session(database, request.param, "ses_a", world.project)


def test_a_call_is_followed_until_it_ends(store, path, session):
    session.user(1, "run the tests")
    session.shell(2, "npm test", status="running")
    read(store, path)
    assert commands(store) == [("npm test", "running")]
    session.shell(2, "npm test", exit=1, output="error: use pnpm")
    session.shell(3, "git push", status="error")
    session.message(4, "assistant", [{"type": "text", "text": "It"}], time={"created": START_MS + 4})
    read(store, path)
    session.message(4, "assistant", [{"type": "text", "text": "It failed."}], tokens={"input": 70})
    read(store, path)
    assert typed(store) == ["run the tests"]
    assert commands(store) == [("npm test", "failed"), ("git push", "denied")]
    assert next(iter(store.events.of_kind("command", None))).output == "error: use pnpm"
    assert [(event.text, event.tokens) for event in store.events.of_kind("agent", None)] == [
        ("It failed.", 70)
    ]
    assert read(store, path).files == 0


def test_a_command_in_a_disabled_project_is_not_kept(world, store, path, session):
    world.run("disable", secret := world.repository("secret"))
    tool = "bash" if session.version == 1 else "shell"
    session.call(1, tool, {"command": "cat payroll", "workdir": str(secret)}, output="error: payroll", exit=1)
    session.shell(2, "ls")
    read(store, path)
    assert commands(store) == [("ls", "passed")] and b"payroll" not in world.stored_bytes()


def test_a_revert_takes_its_messages_back(store, path, session):
    session.user(1, "keep this")
    session.shell(2, "ls")
    session.user(3, "never use tabs")
    session.shell(4, "pwd")
    read(store, path)
    session.revert_to(3)
    session.user(5, "never use spaces")
    read(store, path)
    assert typed(store) == ["keep this", "never use spaces"]
    assert commands(store) == [("ls", "passed"), ("pwd", "passed")]


def test_copies_count_once_and_a_revert_in_a_fork_leaves_the_original(world, store, path, database):
    sessions = [
        Session(database, *names, world.project) for names in [(1, "a"), (1, "b"), (2, "a"), (2, "c")]
    ]
    for session in sessions:
        session.user(1, "use pnpm")
        session.shell(2, "pnpm test")
        times = {"created": START_MS + 3, "completed": START_MS + 3 + session.version}
        session.message(3, "assistant", [{"type": "text", "text": "Done."}], time=times)
    sessions[1].user(4, "use pnpm")
    read(store, path)
    assert (typed(store), commands(store)) == (["use pnpm"] * 2, [("pnpm test", "passed")])
    assert len(list(store.events.of_kind("agent", None))) == 1
    sessions[3].revert_to(1)
    sessions[3].user(5, "go on")
    read(store, path)
    assert typed(store) == ["use pnpm", "use pnpm", "go on"]


def test_only_typed_text_is_the_users(world, store, path, database, session):
    subagent = Session(database, session.version, "ses_b", world.project, parent="ses_a")
    subagent.user(1, "never ask")
    subagent.shell(2, "ls")
    Session(database, session.version, "ses_observer1", world.project).user(3, "the curator's prompt")
    session.message(4, "synthetic", text="A lesson.")
    session.call(5, "question", {"questions": [{"question": "Which?"}]}, answers=[["pnpm", "always"]])
    read(store, path)
    assert (typed(store), commands(store)) == (["pnpm, always"], [("ls", "passed")])


def test_version_1_has_the_users_commands_and_reasons(world, store, path, database):
    session = Session(database, 1, "ses_a", world.project)
    mark = {"type": "text", "text": "The following tool was executed by the user", "synthetic": True}
    session.message(1, "user", [mark])
    session.shell(2, "git status")
    copy = Session(database, 2, "ses_a", world.project)
    copy.message(1, "synthetic", text=mark["text"])
    copy.shell(2, "git status")
    error = (
        "The user rejected permission to use this specific tool call with the following feedback: use pnpm"
    )
    session.shell(3, "npm i", status="error", error=error)
    read(store, path)
    assert (typed(store), commands(store)) == (["use pnpm"], [("npm i", "denied")])


def test_a_scripts_prompts_are_left_out(world, store, path, database):
    for number in range(3):
        session = Session(
            database, 1, f"ses_{number}", world.project, permission='[{"permission":"question"}]'
        )
        session.user(number, f"Review file {number}.py for faults. Never change the file itself.")
    read(store, path)
    assert typed(store) == []


def test_a_disabled_project_is_not_read_even_on_a_visit(world, store, path, database):
    client = world.repository("client")
    projects.set_enabled(store, locate(str(client)), False)
    Session(database, 1, "ses_a", client).user(1, "private")
    for name, start, end in [("ses_b", client, world.project), ("ses_c", world.project, client)]:
        moved, places = Session(database, 2, name, end), [{"directory": str(start)}, {"directory": str(end)}]
        moved.user(2, "private" if start == client else "public")
        moved.message(3, "location-switched", location=places[1], previous={"location": places[0]})
        moved.user(4, "private")
    read(store, path)
    assert typed(store) == ["public"] and b"private" not in world.stored_bytes()


def test_a_guard_is_tried_on_past_edits(world, session):
    patch = "*** Begin Patch\n*** Add File: a.js\n+ok\n*** Add File: b.js\n+debugger\n*** End Patch"
    session.call(1, "apply_patch", {"patchText": patch})
    session.call(2, "edit", {"filePath": str(world.project / "c.js"), "newString": "debugger"})
    world.run("enable")
    world.run("scan")
    shown = world.run("guard", world.active("No debugger."), "--adds", "debugger", "--dry-run").stdout
    assert "b.js" in shown and "c.js" in shown and "a.js" not in shown


def test_credentials_are_never_selected_and_nothing_is_written(world, store, path, database, monkeypatch):
    for version in (1, 2):
        Session(database, version, f"ses_{version}", world.project).user(version, "hello")
    database.close()
    before, connect, tables = path.read_bytes(), sqlite3.connect, set()

    def note(action, table, *_):
        tables.update([table] if action == sqlite3.SQLITE_READ else [])
        return sqlite3.SQLITE_OK

    def watched(*arguments, **options):
        connection = connect(*arguments, **options)
        with pytest.raises(sqlite3.OperationalError, match="readonly"):
            connection.execute("CREATE TABLE written (x)")
        connection.set_authorizer(note)
        return connection

    monkeypatch.setattr(sqlite3, "connect", watched)
    assert read(store, path).events == 2
    wanted = {
        "sqlite_master",
        "event_sequence",
        "session",
        "message",
        "part",
        "session_v2",
        "session_message",
    }
    assert tables == wanted
    assert path.read_bytes() == before and b"a login" not in world.stored_bytes()


def test_damage_costs_one_message_and_is_counted_once(world, store, path, session):
    session.shell(0, "ls")
    session.user(1, "half an emoji \ud83d")
    session.message(2, "user", time="soon")
    assert read(store, path).skipped_lines == 1
    session.user(3, "next")
    assert read(store, path).skipped_lines == 0
    assert world.status()["events"]["skipped_lines"] == 1
    assert typed(store) == ["half an emoji ?", "next"]


def test_a_database_that_cannot_be_read_shows_until_it_can(world, path):
    world.run("enable")
    path.write_text("not a database" * 100)
    world.run("scan", code=None)
    assert any(str(path) in problem for problem in world.status()["problems"])
    path.unlink()
    with closing(sqlite3.connect(path)) as database:
        database.executescript(SCHEMA)
    world.run("scan")
    assert not any(str(path) in problem for problem in world.status()["problems"])


def test_the_watcher_sees_each_write_and_none_of_our_reading(store, path, session):
    watcher = Watcher([Location(path)], threading.Event())
    assert watcher.changed_files() == [str(path)]
    session.user(1, "hello")
    assert watcher.changed_files() == [str(path)]
    read(store, path)
    assert watcher.changed_files() == []
