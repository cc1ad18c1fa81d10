"""Whether a tool call meets a guard. Guards catch habits; they are no security boundary.

A rule's needle is text that every match contains. Nothing is imported or parsed until one is found.
"""

import os

from observer.agents import spec
from observer.core.project import Place, locate

# A tool call of any agent: its command, its edits, the files that it touches and the scopes that it meets.
#
# Most calls meet no rule. So each rule comes with a needle, text that every match contains, and nothing is
# imported or parsed until a needle is found.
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


TYPE_CHECKING = False
if TYPE_CHECKING:
    from observer.core.edits import Edit

    # Plain tuples, since marshal stores no classes. lessons/guard/guard_rules.py makes them.
    Globs = tuple[tuple[str, str], ...]  # each a needle and a glob, or a needle and a pattern
    # A needle, the rule's words, the words that excuse it, and the spellings to let through.
    CommandRule = tuple[str, list[str], tuple[str, ...], list[list[str]]]
    TextRule = tuple[Globs, tuple[str, ...], Globs, Globs]  # patterns, allowed text, in, except
    Rules = tuple[str, tuple[CommandRule, ...], Globs, TextRule | None]  # mode, commands, paths, text

WARN, ONCE, BLOCK = "warn", "once", "block"
_BLOCKED = "Blocked by a rule that the user has set:"
_WARNED = "That call went against a rule that the user has set:"
_MAY_INSIST = "Follow it. Only if it does not apply here, make the same call again and it will go through."


class Verdict:
    """The numbers of the lessons whose guards a call met, and the words to put around them."""

    def __init__(self) -> None:
        self.refused: list[int] = []
        self.warned: list[int] = []
        self.insisted: list[int] = []  # refused once before, and now let through
        self.lead, self.closing = _WARNED, ""


def judge(
    call: "ToolCall", guarded: "list[tuple[str, Rules, int]]", memory: str, *, before: bool, can_warn: bool
) -> Verdict:
    """`guarded` has each lesson's id, rules and number. `can_warn` is whether the agent takes context now."""
    verdict, seen, is_final = Verdict(), _SeenCalls(f"{memory}.guards"), False
    parsed: dict[str, list[list[str]]] = {}
    files = [(edit, path, call.checkout(path)) for edit in call.edits for path in call.paths(edit.path)]
    # Once a whole file is written, the disk no longer tells which of its lines are new.
    written = [text for edit in call.edits if edit.old is None for text in (edit.path, edit.new)]
    names = call.written_by_shell() if call.command and any(rules[2] for _, rules, _ in guarded) else []
    by_shell = [(path, call.checkout(path)) for name in names for path in call.paths(name)]
    for lesson_id, rules, number in guarded:
        mode, _, paths, text_rule = rules
        if mode != WARN and not before:
            continue
        # What meets the guard, in words that are the same when the agent tries again.
        offence = []
        if call.command and (
            command_meets(rules, call.command, parsed)
            or (by_shell and any(path_meets(paths, *one) for one in by_shell))
        ):
            offence.append(call.command.strip())
        for edit, path, checkout in files:
            offence += _in_edit(rules, edit, path, checkout)
        if not offence:
            if not before and written and text_rule and seen.has(WARN, lesson_id, *written):
                verdict.warned.append(number)
        elif mode == WARN:
            if can_warn:
                verdict.warned.append(number)
            elif written:
                seen.add(WARN, lesson_id, *written)
        elif mode == BLOCK:
            verdict.refused.append(number)
            is_final = True
        elif seen.has(ONCE, lesson_id, *offence):
            verdict.insisted.append(number)
        # A refusal that cannot be remembered would come again for ever.
        elif seen.add(ONCE, lesson_id, *offence):
            verdict.refused.append(number)
    if verdict.refused:
        verdict.warned, verdict.insisted = [], []
        verdict.lead, verdict.closing = _BLOCKED, "" if is_final else _MAY_INSIST
    return verdict


def command_meets(rules: "Rules", line: str, parsed: dict[str, list[list[str]]]) -> bool:
    """`parsed` keeps the line's commands from one guard to the next."""
    for needle, words, without, allowed in rules[1]:
        if needle not in line:
            continue
        from observer.core import matching, shell

        if line not in parsed:
            parsed[line] = shell.invocations(line)
        for command in parsed[line]:
            if matching.command_matches(words, [command], without) and not any(
                matching.command_matches(spelling, [command]) for spelling in allowed
            ):
                return True
    return False


def path_meets(globs: "Globs", path: str, checkout: str) -> bool:
    for needle, glob in globs:
        if needle in path:
            from observer.core import matching

            if matching.path_matches(glob, path, checkout):
                return True
    return False


def text_applies(rule: "TextRule", path: str, checkout: str) -> bool:
    """With no globs of its own, a text rule covers the checkout: not the agent's plans or scratch files."""
    _, _, within, excepted = rule
    inside = path_meets(within, path, checkout) if within else path.startswith(checkout + "/")
    return inside and not path_meets(excepted, path, checkout)


def _in_edit(rules: "Rules", edit: "Edit", path: str, checkout: str) -> list[str]:
    """The path and the offending text, if the edit meets the guard."""
    _, _, paths, text_rule = rules
    if path_meets(paths, path, checkout):
        return [path, edit.new]
    if not (text_rule and edit.new):
        return []
    patterns, allowed, _, _ = text_rule
    likely = [pattern for needle, pattern in patterns if needle in edit.new]
    if not likely or not text_applies(text_rule, path, checkout):
        return []
    from observer.recall import added_text

    if edit.old is None:
        edit.old = on_disk(path)
    lines = [line for one in likely for line in added_text.search(one, allowed, edit.old, edit.new) or ()]
    return [path, *lines] if lines else []


class _SeenCalls:
    """Checksums of a session's calls that were refused once, or whose warning is due when they have run."""

    def __init__(self, path: str) -> None:
        self._path = path

    def has(self, *parts: str) -> bool:
        known = on_disk(self._path)
        return bool(known) and self._line(parts) in known

    def add(self, *parts: str) -> bool:
        from observer.recall.session import append

        return append(self._path, self._line(parts))

    def _line(self, parts: tuple[str, ...]) -> str:
        import zlib  # not hashlib, which loads OpenSSL

        return f"{zlib.crc32(ascii(parts).encode()):08x}\n"
