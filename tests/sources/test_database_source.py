"""An agent that keeps its sessions in SQLite needs one `Source` and one entry in `formats.DATABASES`."""

import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from support.transcripts import commands, read, typed

from observer.core.project import locate
from observer.lessons import projects
from observer.sources import formats
from observer.sources.reader import Piece, Reader, outcome_of
from observer.store.positions import Stamp

SECRET = "ghp_" + "a1B2" * 9


class Database:
    def __init__(self, name):
        self.path, _, self.session = name.partition("#")

    def rows(self, sql, *values):
        with closing(sqlite3.connect(f"file:{self.path}?mode=ro", uri=True)) as connection:
            return connection.execute(sql, values).fetchall()

    def changed(self):
        sql = "SELECT session, max(id) FROM steps WHERE ? IN ('', session) GROUP BY session"
        return {f"{self.path}#{key}": Stamp(0, last, last) for key, last in self.rows(sql, self.session)}

    def pieces(self, cursor, options):
        start, reader = cursor.offset, Reader(Path(self.path), cursor.state, options)
        cursor.agent, cursor.state.session = "toy", self.session
        sql = "SELECT id, folder, text, exit_code, output FROM steps WHERE session = ? AND id > ? ORDER BY id"
        for number, folder, text, exit_code, output in self.rows(sql, self.session, start):
            cursor.offset, cursor.state.folder = number, folder
            reader.move_clock(1.7e9 + number)
            if exit_code is None:
                reader.add_typed(f"toy:{number}", text)
            else:
                reader.start_call(f"toy:{number}", "command", "bash", text)
                reader.end_call(f"toy:{number}", outcome_of(exit_code), output, exit_code)
        yield Piece(reader.batch, cursor, start)


@pytest.fixture
def path(world, monkeypatch):
    monkeypatch.setitem(formats.DATABASES, "toy.db", Database)
    return world.root / "toy.db"


def step(path, session, folder, text, exit_code=None, output=""):
    with closing(sqlite3.connect(path)) as connection, connection:
        columns = "session, folder, text, exit_code, output"
        connection.execute(f"CREATE TABLE IF NOT EXISTS steps (id INTEGER PRIMARY KEY, {columns})")
        values = session, str(folder), text, exit_code, output
        connection.execute("INSERT INTO steps VALUES (NULL,?,?,?,?,?)", values)


def test_only_the_sessions_that_changed_are_read_from_their_cursor(world, store, path):
    step(path, "a", world.project, f"use {SECRET}")
    step(path, "b", world.project, "npm test", 1)
    assert read(store, path).events == 2
    assert read(store, path).files == 0
    step(path, "a", world.project, "thanks")
    tally = read(store, path)
    assert (tally.files, tally.events) == (1, 1)
    assert (typed(store), commands(store)) == (["use [REDACTED]", "thanks"], [("npm test", "failed")])
    assert sorted(store.files.sessions([str(path)])) == ["a", "b"]


def test_each_session_goes_by_its_own_project(world, store, path):
    client = world.repository("client", "git@example.invalid:dev/client.git")
    projects.set_enabled(store, locate(str(client)), False)
    step(path, "open", world.project, "public")
    step(path, "closed", client, "private")
    step(path, "moved", gone := world.home / "oslo", "private too")
    step(path, "moved", gone, "git push", 0, "To example.invalid:dev/client.git")
    assert read(store, path).passed_over == 2
    assert b"private" not in world.stored_bytes()
    project = projects.set_enabled(store, locate(str(client)), True)[0]
    read(store, path)
    assert typed(store) == ["public", "private", "private too"]
    assert store.sessions.get("moved").project_id == project.id
