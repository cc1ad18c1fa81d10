"""A tool call of any agent: its command, its edits, the files that it touches and the scopes that it meets.

Most calls meet no rule. So each rule comes with a needle, text that every match contains, and nothing is
imported or parsed until a needle is found.
"""

import os

from observer.core import agents
from observer.core.project import Place, locate

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from observer.core.edits import Edit
    from observer.recall.snapshot import Snapshot

MAX_WORDS = 200  # of a command, that are tried as paths


class ToolCall:
    def __init__(self, request: "dict[str, Any]", place: Place) -> None:
        tool, given = request.get("tool_name"), request["tool_input"]
        self._place, self._folder = place, os.path.realpath(request["cwd"])
        self._read = str(given.get("file_path") or "") if tool in agents.READ_TOOLS else ""
        self.command = str(given.get("command") or "") if tool in agents.SHELL_TOOLS else ""
        self.edits: list[Edit] = []
        if tool in agents.EDIT_TOOLS or "apply_patch" in self.command:
            from observer.core import edits

            self.edits = edits.of_command(self.command) if self.command else edits.of_call(given)

    def paths(self, name: str) -> list[str]:
        """A file's full path, and also its target's if it is a link. A rule may name either."""
        path = os.path.join(self._folder, name)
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
                from observer.core import matching, shell

                commands = shell.invocations(self.command)
                numbers = {number for _, words, number in rules if matching.command_matches(words, commands)}
            text = f"{self._folder} {self.command}"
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

        folder, found = self._folder, []
        for program, *arguments in shell.commands(self.command):
            names = [os.path.join(folder, os.path.expanduser(word)) for word in arguments[:MAX_WORDS]]
            if program == "cd":
                folder = names[-1] if names else folder
            else:
                found += [name for name in names if os.path.isfile(name)]
        return found
