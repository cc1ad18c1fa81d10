"""What an edit tool's call does to files, whichever agent made it. The hook imports this."""

import os

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_PATCH_START = "*** Begin Patch"
_ADD, _UPDATE, _DELETE, _MOVE = "*** Add File: ", "*** Update File: ", "*** Delete File: ", "*** Move to: "


class Edit:
    """`new` takes the place of `old` in a file. If `old` is None, it replaces the whole file."""

    def __init__(self, path: str, old: str | None, new: str) -> None:
        self.path, self.old, self.new = path, old, new


def of_call(given: "dict[str, Any]") -> list[Edit]:
    """Return one edit for each file that a tool's input touches."""
    path = given.get("file_path") or given.get("notebook_path")
    if not path:
        return of_patch(str(given.get("command") or ""))
    if "content" in given:
        return [Edit(str(path), None, str(given["content"] or ""))]
    several = given.get("edits")
    parts = [part for part in several if isinstance(part, dict)] if isinstance(several, list) else [given]
    old = "\n".join(str(part.get("old_string") or "") for part in parts)
    new = "\n".join(str(part.get("new_string") or part.get("new_source") or "") for part in parts)
    return [Edit(str(path), old, "" if given.get("edit_mode") == "delete" else new)]


def of_command(line: str) -> list[Edit]:
    """Return the edits of a shell command that runs `apply_patch`, as in `cd web && apply_patch <<EOF`."""
    head, _, patch = line.partition(_PATCH_START)
    found = of_patch(patch) if "apply_patch" in head else []
    if head.lstrip().startswith("cd ") and "&&" in head:
        folder = head.partition("&&")[0].strip().removeprefix("cd ").strip(" \"'")
        for edit in found:
            edit.path = os.path.join(folder, edit.path)
    return found


def of_patch(patch: str) -> list[Edit]:
    """Return the edits of an `apply_patch` text. A move touches two files; its changes go with the second."""
    sections: list[tuple[str, list[str]]] = []
    for line in patch.split("\n"):
        if line.startswith((_ADD, _UPDATE, _DELETE, _MOVE)):
            sections.append((line, []))
        elif sections:
            sections[-1][1].append(line)
    found = []
    for header, lines in sections:
        edit = _of_hunks(header.partition(": ")[2].strip(), lines)
        edit.old = None if header.startswith(_ADD) else edit.old
        found.append(edit)
    return found


def of_diff(path: str, diff: str) -> Edit:
    """Return the edit that one file's unified diff describes."""
    lines = diff.split("\n")
    first_hunk = next((index for index, line in enumerate(lines) if line.startswith("@@")), 0)
    return _of_hunks(path, lines[first_hunk:])


def _of_hunks(path: str, lines: list[str]) -> Edit:
    old = "\n".join(line[1:] for line in lines if line.startswith((" ", "-")))
    return Edit(path, old, "\n".join(line[1:] for line in lines if line.startswith((" ", "+"))))
