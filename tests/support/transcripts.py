"""Writes transcripts as Claude Code does, and reads files through the real tailer."""

import json
import time

from observer.config.settings import Settings
from observer.core.times import iso
from observer.sources.discovery import Scope
from observer.sources.ingest import Ingester


def jsonl(*records):
    return "".join(json.dumps(record) + "\n" for record in records)


def read(store, *paths):
    settings = Settings()
    ingester = Ingester(store, settings, Scope(store, settings, named=True))
    ingester.read_all(ingester.changed(map(str, paths)))
    return ingester.tally


def typed(store):
    return [event.text for event in store.events.of_kind("user", None)]


def commands(store):
    return [(event.text, event.outcome) for event in store.events.of_kind("command", None)]


def append(path, data):
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("ab") as file:
        file.write(data.encode() if isinstance(data, str) else data)


class Transcript:
    def __init__(self, path, session, cwd):
        self.path, self.session, self.cwd = path, session, cwd
        self.count = 0
        self.at = time.time() - 3600

    def when(self, at):
        self.at = at
        return self

    def record(self, kind, content=None, **fields):
        self.count += 1
        self.at += 1
        message = (
            {}
            if content is None
            else {"message": {"role": kind, "content": content} | fields.pop("message", {})}
        )
        head = {
            "type": kind,
            "uuid": f"{self.session}-{self.count}",
            "sessionId": self.session,
            "cwd": str(self.cwd),
        }
        return head | {"timestamp": iso(self.at)} | message | fields

    def line(self, kind, content=None, **fields):
        append(self.path, jsonl(self.record(kind, content, **fields)))
        return self

    def user(self, text, **fields):
        return self.line("user", text, **fields)

    def agent(self, text, **fields):
        return self.line("assistant", [{"type": "text", "text": text}], **fields)

    def call(self, tool, given, output="ok", is_error=False, beside=(), **fields):
        call_id = f"toolu_{self.session}_{self.count}"
        self.line("assistant", [{"type": "tool_use", "id": call_id, "name": tool, "input": given}])
        result = {"type": "tool_result", "tool_use_id": call_id, "content": output, "is_error": is_error}
        return self.user([result, *beside], **fields)

    def command(self, command, exit_code=0, output="ok"):
        return self.call(
            "Bash",
            {"command": command},
            f"Exit code {exit_code}\n{output}" if exit_code else output,
            bool(exit_code),
        )

    def edit(self, path, text="x"):
        return self.call("Edit", {"file_path": str(self.cwd / path), "new_string": text})
