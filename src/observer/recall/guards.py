"""Which guards and scopes a tool call matches. Guards catch habits; they are not a security boundary.

Most calls match no rule. So each rule has a required text, which every match contains, and nothing is
imported or parsed until that text is found.
"""

import _signal
import marshal
import os
import sys

from observer.agents.spec import POWERSHELL, Agent
from observer.core.plain_json import append_lines
from observer.core.project import Place, locate

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from observer.core.edits import Edit
    from observer.core.shell import Command
    from observer.recall.snapshot import Snapshot

    # Plain tuples, since marshal stores no classes. lessons/guard_rules.py makes them.
    Globs = tuple[tuple[str, str], ...]  # each the required text and a glob or pattern
    # The required text, the rule's words, the words that exempt it, and the commands to let through.
    CommandRule = tuple[str, list[str], tuple[str, ...], list[list[str]]]
    TextRule = tuple[Globs, tuple[str, ...], Globs, Globs]  # patterns, exceptions, in, except
    Rules = tuple[str, tuple[CommandRule, ...], Globs, TextRule | None]  # mode, commands, paths, text
    Verdicts = dict[str, list[int]]  # the lessons' numbers, by what their guards do to a call

WARN, ONCE, BLOCK = "warn", "once", "block"  # a guard's modes, and what it can do to a call
INSISTED = "insisted"  # the call was refused once, and now goes through

# A line in which `Command.written` finds a file has one of these.
_WRITE_MARKS = (">", "tee", "sed", "perl", "cp", "mv", "-content", "out-file")
_MAX_PATH_WORDS = 200  # of a command, that are tried as paths
_MAX_FILE_CHARS = 8 * 2**20
_MAX_OFFENDING_LINES = 20
_SEARCH_CPU_SECS = 0.1  # not wall time, so that a busy machine changes no verdict


class ToolCall:
    """A tool call of any agent: its shell command, its edits and the files that it touches."""

    def __init__(
        self, agent: Agent, request: "dict[str, Any]", place: Place, state_path: "Callable[[], str]"
    ) -> None:
        tool, given = request.get("tool_name"), request["tool_input"]
        self._place, self._state_path = place, state_path
        self.folder = os.path.realpath(os.path.join(request["cwd"], str(given.get("dir_path") or "")))
        self._read = [str(given["file_path"])] if tool in agent.read_tools and given.get("file_path") else []
        # Not only the shell's: Claude Code's Monitor runs a command too, and comes under the same matcher.
        self.command = "" if tool in agent.edit_tools else str(given.get("command") or "")
        if tool == POWERSHELL:
            # Its escape is the backtick, and a backslash separates folders. The rest is near enough to sh.
            self.command = self.command.replace("\\", "/").replace("`", "\\")
        self._commands: list[Command] | None = None
        self._invocations: dict[str, list[list[str]]] = {}
        self.edits: list[Edit] = []
        if tool in agent.edit_tools or "apply_patch" in self.command:
            from observer.core import edits

            self.edits = edits.of_command(self.command) if self.command else edits.of_call(given)

    def commands(self) -> "list[Command]":
        if self._commands is None and self.command:
            from observer.core import shell

            self._commands = shell.parse(self.command)
        return self._commands or []

    def may_concern_us(self, home: str) -> bool:
        """Look quickly for our command, state or settings, so that most calls never load `user_decisions`."""
        paths = [path for edit in self.edits for path in self.paths(edit.path)]
        text = " ".join([self.command, *paths, self.folder if self.command else ""])
        marks = ("observer", "OBSERVER_", os.path.basename(home), "settings.", "hooks.json", "config.toml")
        return any(mark in text for mark in marks) or os.path.realpath(home) in text

    def paths(self, name: str) -> list[str]:
        """Return a file's full path, and also its target's if it is a link. A rule may name either."""
        path = os.path.join(self.folder, name)
        return sorted({os.path.normpath(path), os.path.realpath(path)})

    def checkout(self, path: str) -> str:
        """Return the folder where globs start for this file, which may lie in another worktree."""
        other = locate(os.path.dirname(path))
        return (other if other.in_git and other.git_dir == self._place.git_dir else self._place).checkout

    def matching_scopes(self, snapshot: "Snapshot", project: str) -> list[int]:
        """Return the numbers of the lessons that have this call in their scope, best first."""
        names = [edit.path for edit in self.edits] + self._read
        if self.command and snapshot.rules("scopes", project, f"{self.folder} {self.command}"):
            # Codex has no other way to read a file than to name it in a command.
            for command in self.commands():
                named = (command.resolve(word, self.folder) for word in command.words[1:_MAX_PATH_WORDS])
                names += filter(os.path.isfile, named)
        paths = [path for name in set(names) for path in self.paths(name)]
        scopes = snapshot.rules("scopes", project, " ".join([self.command, *paths]))
        checkouts = {path: self.checkout(path) for path in paths} if scopes else {}
        return sorted(n for n, (_, rules) in scopes.items() if self.matches(rules, paths, checkouts))

    def matches(self, rules: "Rules", paths: list[str], checkouts: dict[str, str]) -> bool:
        """Return whether the command matches a command rule, or one of these paths a path rule."""
        if self.command and command_meets(rules, self.command, self._invocations):
            return True
        return any(path_meets(rules[2], path, checkouts[path]) for path in paths)

    def written_by_shell(self) -> list[str]:
        """Return the files that the command writes, as far as its arguments show."""
        line = self.command.lower()
        commands = self.commands() if any(mark in line for mark in _WRITE_MARKS) else []
        names = [name for command in commands for name in command.written(self.folder)]
        return [path for name in names for path in self.paths(name)]

    def was_seen(self, *parts: str) -> bool:
        """Return whether `mark_seen` has recorded this in the session: a first refusal, or a warning due."""
        checksums = read_text(f"{self._state_path()}.guards")
        return bool(checksums) and _checksum(parts) in checksums

    def mark_seen(self, *parts: str) -> bool:
        return append_lines(f"{self._state_path()}.guards", _checksum(parts))


def judge(call: ToolCall, snapshot: "Snapshot", project: str, *, before: bool, can_warn: bool) -> "Verdicts":
    """Find the guards that the call matches. `can_warn` is whether the agent takes context at this moment."""
    fired: Verdicts = {WARN: [], ONCE: [], BLOCK: [], INSISTED: []}
    edited = [(edit, path) for edit in call.edits for path in call.paths(edit.path)]
    written = call.written_by_shell() if snapshot.rows("guards", project) else []
    paths = [*written, *(path for _, path in edited)]
    guarded = snapshot.rules("guards", project, " ".join([call.command, *paths]))
    checkouts = {path: call.checkout(path) for path in paths} if guarded else {}
    # Once a whole file is written, the disk no longer tells which of its lines are new.
    rewritten = [text for edit in call.edits if edit.old is None for text in (edit.path, edit.new)]
    for number, (lesson_id, rules) in guarded.items():
        mode, _, _, text_rule = rules
        if mode != WARN and not before:
            continue
        # What matches the guard, as text that is the same when the agent retries.
        violation = [call.command.strip()] if call.matches(rules, written, checkouts) else []
        for edit, path in edited:
            violation += _violation_in_edit(rules, edit, path, checkouts[path])
        if not violation:
            if not before and rewritten and text_rule and call.was_seen(WARN, lesson_id, *rewritten):
                fired[WARN].append(number)
        elif mode == WARN and not can_warn:
            if rewritten:
                call.mark_seen(WARN, lesson_id, *rewritten)
        elif mode == ONCE and call.was_seen(ONCE, lesson_id, *violation):
            fired[INSISTED].append(number)
        # A first refusal that cannot be remembered would repeat forever.
        elif mode != ONCE or call.mark_seen(ONCE, lesson_id, *violation):
            fired[mode].append(number)
    return fired


def command_meets(rules: "Rules", line: str, parsed: dict[str, list[list[str]]]) -> bool:
    """Return whether a command line matches a guard. `parsed` caches its commands between guards."""
    for required, words, without, allowed in rules[1]:
        if required not in line:
            continue
        from observer.core import matching, shell

        if line not in parsed:
            parsed[line] = shell.invocations(line)
        for command in parsed[line]:
            if matching.command_matches(words, [command], without) and not any(
                matching.command_matches(exception, [command]) for exception in allowed
            ):
                return True
    return False


def path_meets(globs: "Globs", path: str, checkout: str) -> bool:
    for required, glob in globs:
        if required in path:
            from observer.core import matching

            if matching.path_matches(glob, path, checkout):
                return True
    return False


def text_applies(rule: "TextRule", path: str, checkout: str) -> bool:
    """With no globs of its own, a text rule covers the checkout: not the agent's plans or scratch files."""
    _, _, within, excepted = rule
    inside = path_meets(within, path, checkout) if within else path.startswith(checkout + "/")
    return inside and not path_meets(excepted, path, checkout)


def _violation_in_edit(rules: "Rules", edit: "Edit", path: str, checkout: str) -> list[str]:
    """Return the path and the offending text, if the edit matches the guard."""
    _, _, globs, text_rule = rules
    if path_meets(globs, path, checkout):
        return [path, edit.new]
    if not (text_rule and edit.new):
        return []
    patterns, allowed, _, _ = text_rule
    likely = [pattern for required, pattern in patterns if required in edit.new]
    if not likely or not text_applies(text_rule, path, checkout):
        return []
    if edit.old is None:
        edit.old = read_text(path)
    lines = [line for pattern in likely for line in search_added(pattern, allowed, edit.old, edit.new) or ()]
    return [path, *lines] if lines else []


def search_added(pattern: str, allowed: tuple[str, ...], old: str, new: str) -> list[str] | None:
    """Return the lines of `new` that match and are not in `old`, or None if that takes too long to tell.

    A match inside one of the `allowed` texts does not count. Only the main thread may call this.
    """
    import re

    new = new.replace("\r\n", "\n")
    _signal.signal(_signal.SIGVTALRM, _time_out)
    try:
        _signal.setitimer(_signal.ITIMER_VIRTUAL, _SEARCH_CPU_SECS)
        try:
            return _added_lines(re.finditer(pattern, new, re.MULTILINE), allowed, old, new)
        finally:
            _signal.setitimer(_signal.ITIMER_VIRTUAL, 0)
    except TimeoutError:
        return None


def _time_out(*_: object) -> None:
    raise TimeoutError


def _added_lines(matches: "Any", allowed: tuple[str, ...], old: str, new: str) -> list[str]:
    found: list[str] = []
    old_counts: dict[str, int] = {}
    searched_to = -1
    for match in matches:
        start, end = match.span()
        if end <= searched_to or any(_is_inside(exception, new, start, end) for exception in allowed):
            continue
        if not old_counts:
            for line in map(str.strip, old.split("\n")):
                old_counts[line] = old_counts.get(line, 0) + 1
        # A pattern may take in the line breaks around its text.
        text = match[0]
        start, end = start + len(text) - len(text.lstrip("\n")), start + len(text.rstrip("\n"))
        first = max(new.rfind("\n", 0, start), searched_to) + 1
        searched_to = len(new) if (stop := new.find("\n", max(start, end))) < 0 else stop
        # Counted, so that a second copy of a line is new. Stripped, so that indenting one is not.
        for line in filter(None, map(str.strip, new[first:searched_to].split("\n"))):
            old_counts[line] = old_counts.get(line, 0) - 1
            if old_counts[line] < 0:
                found.append(line)
        if len(found) >= _MAX_OFFENDING_LINES:
            break
    return found


def _is_inside(exception: str, text: str, start: int, end: int) -> bool:
    """An exception that is no longer than the match is ignored, or the guard would never fire."""
    around = text[max(0, end - len(exception)) : start + len(exception)]
    return len(exception) > end - start and exception in around


def serve() -> None:
    """Run the searches on stdin and write their results to stdout, for `guard_rules.search_all`."""
    too_slow, results = set(), []
    for pattern, *arguments in marshal.loads(sys.stdin.buffer.read()):
        results.append(None if pattern in too_slow else search_added(pattern, *arguments))
        if results[-1] is None:
            too_slow.add(pattern)
    sys.stdout.buffer.write(marshal.dumps(results))


def read_text(path: str, max_chars: int = _MAX_FILE_CHARS) -> str:
    """Return the start of a regular file, or "" if it cannot be read."""
    try:
        if os.path.isfile(path):  # opening a pipe would wait
            with open(path, encoding="utf-8", errors="replace") as file:
                return file.read(max_chars).removeprefix("\ufeff")
    except OSError:
        pass
    return ""


def _checksum(parts: tuple[str, ...]) -> str:
    """A remainder by a 64-bit prime, since hashlib and zlib are slow to load."""
    return f"{int.from_bytes(ascii(parts).encode()) % (2**64 - 59):016x}\n"
