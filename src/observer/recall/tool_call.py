"""A tool call of any agent: its command, its edits, the files that it touches and the scopes that it meets.

Most calls meet no rule. So each rule comes with a needle, text that every match contains, and nothing is
imported or parsed until a needle is found.
"""

import os

from observer.agents import spec
from observer.core.project import Place, locate

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from observer.core.edits import Edit
    from observer.core.shell import Command
    from observer.recall.snapshot import Snapshot

MAX_WORDS = 200  # of a command, that are tried as paths
MAX_FILE_CHARS = 8 * 2**20


def on_disk(path: str, chars: int = MAX_FILE_CHARS) -> str:
    try:
        if os.path.isfile(path):  # opening a pipe would wait
            with open(path, encoding="utf-8", errors="replace") as file:
                return file.read(chars).removeprefix("\ufeff")
    except OSError:
        pass
    return ""


class ToolCall:
    def __init__(self, request: "dict[str, Any]", place: Place) -> None:
        tool, given = request.get("tool_name"), request["tool_input"]
        self._place = place
        self.folder = os.path.realpath(os.path.join(request["cwd"], str(given.get("dir_path") or "")))
        self._read = str(given.get("file_path") or "") if tool in spec.READ_TOOLS else ""
        # Not only the shell's: Claude Code's Monitor runs a command too, and comes under the same matcher.
        self.command = "" if tool in spec.EDIT_TOOLS else str(given.get("command") or "")
        if tool == spec.POWERSHELL:
            # Its escape is the backtick, and a backslash parts a path. The rest is near enough to sh.
            self.command = self.command.replace("\\", "/").replace("`", "\\")
        self._commands: list[Command] | None = None
        self.edits: list[Edit] = []
        if tool in spec.EDIT_TOOLS or "apply_patch" in self.command:
            from observer.core import edits

            self.edits = edits.of_command(self.command) if self.command else edits.of_call(given)

    def commands(self) -> "list[Command]":
        if self._commands is None and self.command:
            from observer.core import shell

            self._commands = shell.parse(self.command)
        return self._commands or []

    def may_concern_us(self, home: str) -> bool:
        """A quick look, before user_decisions.py is loaded, for our command, our state or settings."""
        paths = [path for edit in self.edits for path in self.paths(edit.path)]
        text = " ".join([self.command, *paths, self.folder if self.command else ""])
        marks = ("observer", "OBSERVER_", os.path.basename(home), "settings.", "hooks.json", "config.toml")
        return any(mark in text for mark in marks) or os.path.realpath(home) in text

    def written_by_shell(self) -> list[str]:
        """The files that the command writes, as far as its words tell."""
        from observer.core import shell

        return [path for one in self.commands() for path in shell.written(one, self.folder)]

    def paths(self, name: str) -> list[str]:
        """A file's full path, and also its target's if it is a link. A rule may name either."""
        path = os.path.join(self.folder, name)
        return sorted({os.path.normpath(path), os.path.realpath(path)})

    def checkout(self, path: str) -> str:
        """Where globs start for this file. It may be in another worktree than the agent is."""
        other = locate(os.path.dirname(path))
        return (other if other.in_git and other.git_dir == self._place.git_dir else self._place).checkout

    def scopes_met(self, snapshot: "Snapshot", project: str) -> list[int]:
        """The numbers of the lessons that have this call in their scope, best first."""
        globs, numbers = snapshot.rows("paths", project), set()
        names = [edit.path for edit in self.edits] + [self._read] * bool(self._read)
        if self.command:
            if rules := [row for row in snapshot.rows("commands", project) if row[0] in self.command]:
                from observer.core import matching

                commands = [command.words for command in self.commands()]
                numbers = {number for _, words, number in rules if matching.command_matches(words, commands)}
            text = f"{self.folder} {self.command}"
            names += self._files_in_command() if any(row[0] in text for row in globs) else []
        for path in {path for name in names for path in self.paths(name)} if globs else ():
            if likely := [row for row in globs if row[0] in path]:
                from observer.core.matching import path_matches

                checkout = self.checkout(path)
                numbers.update(number for _, glob, number in likely if path_matches(glob, path, checkout))
        return sorted(numbers)

    def _files_in_command(self) -> list[str]:
        """The existing files that the command names. Codex has no other way to read one."""
        from observer.core import shell

        found: list[str] = []
        for command in self.commands():
            paths = (shell.resolved(command, word, self.folder) for word in command.words[1:MAX_WORDS])
            found += filter(os.path.isfile, paths)
        return found
