"""Which lessons have a tool call in their scope."""

import os

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from observer.recall.snapshot import Snapshot

MAX_WORDS = 200  # of a command, that are tried as paths


def met(
    snapshot: "Snapshot", project: str, checkout: str, cwd: str, given: "dict[str, Any]", *, is_shell: bool
) -> list[int]:
    """The lessons' numbers, best first. `given` is the tool's input."""
    command = str(given.get("command") or "")
    globs, rules = snapshot.rows("paths", project), snapshot.rows("commands", project) if is_shell else []
    numbers = set()
    if is_shell:
        # Parsing is put off until the plain text shows that something may match.
        text = f"{os.path.realpath(cwd)} {command}"
        globs = [row for row in globs if row[0] in text]
        rules = [row for row in rules if row[0] in command]
    if rules:
        from observer.core import matching, shell

        commands = shell.invocations(command)
        numbers = {number for _, words, number in rules if matching.command_matches(words, commands)}
    names = [] if not globs else _in_command(command, cwd) if is_shell else _named(given)
    for path in {os.path.realpath(os.path.join(cwd, name)) for name in names}:
        if candidates := [row for row in globs if row[0] in path]:
            from observer.core.matching import path_matches

            numbers.update(number for _, glob, number in candidates if path_matches(glob, path, checkout))
    return sorted(numbers)


def _named(given: "dict[str, Any]") -> list[str]:
    if path := given.get("file_path"):
        return [str(path)]
    from observer.core import edits

    return [edit.path for edit in edits.of_call(given)]


def _in_command(command: str, folder: str) -> list[str]:
    """The files that a command names. Codex has no other way to read one."""
    from observer.core import edits, shell

    paths = [edit.path for edit in edits.of_patch(command)] if edits.PATCH_START in command else []
    for program, *arguments in shell.commands(command):
        names = [os.path.join(folder, os.path.expanduser(word)) for word in arguments[:MAX_WORDS]]
        if program == "cd":
            folder = names[-1] if names else folder
        else:
            paths += filter(os.path.isfile, names)
    return paths
