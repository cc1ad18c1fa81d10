"""OpenCode's database, in the tables of versions 1 and 2.

It also holds the user's credentials. So it is opened read-only, and all queries are listed below.
"""

import errno
import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
from msgspec import Struct, field

from observer.agents.opencode import AGENT
from observer.core.model import Outcome
from observer.sources.reader import PRINT_MODE, Cursor, Piece, Reader, ReadOptions, outcome_of, tool_kind
from observer.store.positions import Stamp


class _Queries(NamedTuple):
    session: str  # the folder where it started, its parent, and its permissions
    ids: str  # of its messages, in order
    message: str  # as a `_Row`


_TABLES = "SELECT name FROM sqlite_master"
# Oldest first, so that a fork's copies are known already. The curator's own sessions are left out.
_STAMPS = """SELECT id, ifnull(seq, 0), time_updated FROM {table}
    LEFT JOIN event_sequence ON aggregate_id = id
    WHERE id NOT GLOB 'ses_observer*' {only} ORDER BY time_created"""
# By the table of sessions. Version 2 copies version 1's and leaves them, so a session may be in both.
_VERSIONS = {
    "session": _Queries(
        "SELECT directory, parent_id, permission FROM session WHERE id = ?",
        "SELECT id FROM message WHERE session_id = ? ORDER BY time_created, id",
        """SELECT CAST(printf('{"id":"%s","data":%s,"parts":[%s]}', id, data, (SELECT group_concat(data)
        FROM (SELECT data FROM part WHERE message_id = ?1 ORDER BY id))) AS BLOB)
        FROM message WHERE id = ?1""",
    ),
    "session_v2": _Queries(
        """SELECT ifnull((SELECT json_extract(data, '$.previous.location.directory') FROM session_message
        WHERE session_id = ?1 AND type = 'location-switched' ORDER BY seq), directory), parent_id, permission
        FROM session_v2 WHERE id = ?1""",
        "SELECT id FROM session_message WHERE session_id = ? ORDER BY seq",
        """SELECT CAST(printf('{"id":"%s","type":"%s","data":%s}', id, type, data) AS BLOB)
        FROM session_message WHERE id = ?""",
    ),
}
# OpenCode marks these only by its fixed words.
_USERS_COMMAND = "The following tool was executed by the user"
_REJECTED = "The user rejected permission to use this specific tool call"
_FEEDBACK = f"{_REJECTED} with the following feedback: "


class _Time(Struct):
    created: float = 0
    completed: float = 0
    start: float = 0
    end: float = 0


class _Error(Struct):
    type: str = ""
    message: str = ""


class _Result(Struct):
    exit: int | None = None
    output: Any = ""  # without what our plugin adds
    answers: Any = None


class _State(Struct):
    status: str = ""
    input: dict[str, Any] | str = ""  # text while it streams
    content: "list[_Part]" = []
    error: _Error | str = ""
    metadata: _Result = field(default_factory=_Result)
    time: _Time | None = None


class _Part(Struct):
    type: str = ""
    text: str = ""
    synthetic: bool = False
    ignored: bool = False
    id: str = ""
    callID: str = ""
    name: Any = ""
    tool: str = ""
    state: _State = field(default_factory=_State)
    time: _Time = field(default_factory=_Time)


class _Tokens(Struct):
    input: int = 0
    output: int = 0
    reasoning: int = 0
    cache: dict[str, int] = {}


class _Message(Struct):
    time: _Time
    role: str = ""
    mode: str = ""
    text: str = ""
    content: list[_Part] = []
    tokens: _Tokens = field(default_factory=_Tokens)
    location: dict[str, Any] = {}


class _Row(Struct):
    id: str
    data: _Message
    type: str = ""
    parts: list[_Part] = []


class Database:
    """The whole database, or `path#table:id` for one session in it."""

    def __init__(self, name: str) -> None:
        folder, file_name = os.path.split(name)
        file_name, _, session = file_name.partition("#")
        self._path = Path(folder, file_name)
        self._table, _, self._session = session.partition(":")

    def changed(self) -> dict[str, Stamp]:
        only, values = ("AND id = ?", [self._session]) if self._session else ("", [])
        with self._opened() as database:
            present = {name for (name,) in database.execute(_TABLES)}
            return {
                f"{self._path}#{table}:{session}": Stamp(0, changes, updated_ms * 10**6)
                for table in _VERSIONS
                if table in present and self._table in ("", table)
                for session, changes, updated_ms in database.execute(
                    _STAMPS.format(table=table, only=only), values
                )
            }

    def pieces(self, cursor: Cursor, options: ReadOptions) -> Iterator[Piece]:
        queries, reader = _VERSIONS[self._table], OpenCode(self._path, cursor.state, options)
        with self._opened() as database:
            folder, parent, permissions = database.execute(queries.session, [self._session]).fetchone()
            ids = [message for (message,) in database.execute(queries.ids, [self._session])]
            reader.rewind_missing(ids)  # a revert deletes its messages, once it can no longer be undone
            resume_at = cursor.state.notes.get("resume_at")
            if resume_at not in ids:
                cursor = Cursor(agent=OpenCode.agent)
            first, start = ids.index(resume_at) if resume_at in ids else 0, cursor.offset
            reader.state = state = cursor.state
            state.session, state.folder = self._session, folder
            # `opencode run` makes its session with the rule that nobody is asked questions.
            reader.is_subagent, reader.is_scripted = bool(parent), '"question"' in (permissions or "")
            for number in range(first, len(ids)) if options.may_read(*state.start) else ():
                (line,) = database.execute(queries.message, [ids[number]]).fetchone()
                cause = reader.feed(line)
                if number >= cursor.lines:
                    cursor.offset += len(line)
                    if cause:
                        reader.batch.note_skipped(f"{self._path}, message {ids[number]}", cause)
            cursor.lines = len(ids)
        yield Piece(reader.batch, cursor, start)

    @contextmanager
    def _opened(self) -> Iterator[sqlite3.Connection]:
        self._path.stat()  # raises FileNotFoundError, which callers ignore; SQLite's error is vague
        try:
            with closing(sqlite3.connect(f"{self._path.absolute().as_uri()}?mode=ro", uri=True)) as database:
                database.execute("BEGIN")  # all queries see one state
                yield database
        except sqlite3.Error as error:
            cause = f"{error} (it may be damaged, or in a newer format)"
            raise OSError(errno.EIO, cause, str(self._path)) from None


class OpenCode(Reader):
    """Reads a message with its parts. A fork's copies have new ids, so events are known by their time."""

    agent = AGENT.name
    is_subagent = is_scripted = _users_command_follows = False

    def read(self, line: bytes) -> None:
        row = msgspec.json.decode(line, type=_Row)
        message, kind, parts = row.data, row.type or row.data.role, row.parts or row.data.content
        is_users_command = self._users_command_follows and kind == "assistant"
        self._users_command_follows = _USERS_COMMAND in (message.text, *(part.text for part in parts))
        if is_users_command:
            return
        texts = [part.text for part in parts if part.type == "text" and not (part.synthetic or part.ignored)]
        text, moment = message.text or "\n\n".join(texts), f"opencode:{message.time.created}"
        identity = f"{moment}:{kind}:{text.split()[:1]}"  # two sessions may write in one millisecond
        self.move_clock(message.time.created)
        if kind in ("assistant", "location-switched"):
            self.state.notes["resume_at"] = row.id  # rows change in place, but none before the latest reply
        if kind == "location-switched":
            self.move_to(message.location["directory"])
        elif kind == "user" and not self.is_subagent:
            if not self.has_turn(row.id):
                self.start_turn(row.id)
            self.add_typed(identity, text, PRINT_MODE if self.is_scripted else "")
        elif kind == "assistant":
            used = message.tokens
            self.count_tokens(row.id, used.input + used.output + used.reasoning + sum(used.cache.values()))
            if message.time.completed and not self.is_subagent and message.mode != "compaction":
                self.add_reply(identity, text)
            for part in parts:
                if part.state.status not in ("", "pending") and isinstance(part.state.input, dict):
                    with self.working_in(part.state.input.get("workdir")):
                        self._call(f"{moment}:{part.callID or part.id}", part, part.state.input)

    def _call(self, identity: str, part: _Part, arguments: dict[str, Any]) -> None:
        state, tool = part.state, part.tool or str(part.name)
        kind, result, time = tool_kind(tool), state.metadata, state.time or part.time
        self.move_clock(time.start or time.created)
        call_ids = self.start_standard_call(identity, tool, AGENT.standard_input(arguments))
        if state.status not in ("completed", "error"):
            return
        self.move_clock(time.end or time.completed)
        error = _Error("", state.error) if isinstance(state.error, str) else state.error
        outcome: Outcome = outcome_of(result.exit) if kind == "command" else "passed"
        if state.status == "error":  # a command that ran is "completed", whatever its exit code
            is_rejected = error.type == "permission.rejected" or error.message.startswith(_REJECTED)
            outcome = "denied" if kind == "command" or is_rejected else "failed"
        output = str(result.output or "".join(block.text for block in state.content[:1]))
        for call_id in call_ids:
            self.end_call(call_id, outcome, output if kind == "command" else "", result.exit or None)
        if error.message.startswith(_FEEDBACK):
            self.add_typed(f"{identity}:feedback", error.message.removeprefix(_FEEDBACK))
        if tool == "question" and result.answers:
            self.add_questions(identity, arguments.get("questions", []))
            self.add_typed(f"{identity}:answer", "\n".join(map(", ".join, result.answers)))
