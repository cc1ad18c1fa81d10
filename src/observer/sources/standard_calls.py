"""Events for a tool call whose input has Claude Code's names, as `Agent.standard_input` gives it."""

import os
from typing import Any

from observer.core import edits
from observer.sources.reader import Reader, tool_kind


def start(reader: Reader, identity: str, tool: str, given: dict[str, Any]) -> list[str]:
    """Start the call, or one for each file that it edits, and return their identities."""
    kind = tool_kind(tool)
    if path := given.get("file_path"):
        reader.batch.clues.files.add(str(path))
    if kind != "edit":
        target = "" if kind == "tool" else str(given.get("command") or given.get("skill") or "")
        reader.start_call(identity, kind, tool, target)
        return [identity]
    by_identity = {f"{identity}:{edit.path}": edit for edit in edits.of_call(given)}
    for name, edit in by_identity.items():
        edit.path = os.path.normpath(os.path.join(reader.state.folder, edit.path))
        reader.note_edit(name, [edit])
        reader.start_call(name, kind, tool, edit.path, edit.new)
    return list(by_identity)
