"""Whether a tool call meets a guard. Guards catch habits; they are no security boundary.

Each module is imported only once a call needs it, since most calls meet no guard.
"""

import os

from observer.core import agents

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from typing import Any

    from observer.core.edits import Edit

    Globs = tuple[tuple[str, str], ...]  # each after some text that every match contains
    # Text that the line must contain, the rule's words, the words that excuse it, the spellings to let by.
    CommandRule = tuple[str, list[str], tuple[str, ...], list[list[str]]]
    TextRule = tuple[Globs, tuple[str, ...], Globs, Globs]  # patterns, allowed text, in, except
    Rules = tuple[str, tuple[CommandRule, ...], Globs, TextRule | None]  # the mode first

WARN, ONCE, BLOCK = "warn", "once", "block"
MAX_FILE_BYTES = 8 * 2**20
_BLOCKED = "Blocked by a rule that the user has set:"
_REFUSED_ONCE = (
    "Blocked by a rule that the user has set. Follow it. "
    "Only if it does not apply here, make the same call again and it will go through:"
)
_WARNED = "That call went against a rule that the user has set:"


class Verdict:
    """The lessons whose guards a call met, by what comes of it, and the words to put before them."""

    def __init__(self) -> None:
        self.refused: list[Any] = []
        self.warned: list[Any] = []
        self.insisted: list[Any] = []
        self.heading = _WARNED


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
    inside = path_meets(rule[2], path, checkout) if rule[2] else path.startswith(checkout + "/")
    return inside and not path_meets(rule[3], path, checkout)


class _Call:
    def __init__(self, request: "dict[str, Any]", checkout: str) -> None:
        tool, given = request.get("tool_name"), request["tool_input"]
        self._checkout = checkout
        self._parsed: dict[str, list[list[str]]] = {}
        self._line = str(given.get("command") or "") if tool in agents.SHELL_TOOLS else ""
        self.edits: list[Edit] = []
        head, has_patch, _ = self._line.partition("*** Begin Patch")
        if tool in agents.EDIT_TOOLS or (has_patch and "apply_patch" in head):
            from observer.core import edits

            self.edits = edits.of_call(given)
        for edit in self.edits:
            edit.path = os.path.realpath(os.path.join(request["cwd"], edit.path))

    def offence(self, rules: "Rules") -> str:
        """What meets the guard, in words that are the same when the agent tries again. Nothing if none."""
        if self._line and command_meets(rules, self._line, self._parsed):
            return self._line.strip()
        found = []
        for edit in self.edits:
            if path_meets(rules[2], edit.path, self._checkout):
                found += [edit.path, edit.new]
            elif rules[3] and edit.new and text_applies(rules[3], edit.path, self._checkout):
                lines = _added(rules[3], edit)
                found += [edit.path, *lines] if lines else []
        return "\n".join(found)


def _added(rule: "TextRule", edit: "Edit") -> list[str]:
    if not (likely := [pattern for needle, pattern in rule[0] if needle in edit.new]):
        return []
    from observer.recall import added_text

    if edit.old is None:
        edit.old = _on_disk(edit.path)
    searches = (added_text.search(pattern, rule[1], edit.old, edit.new) for pattern in likely)
    return [line for lines in searches for line in lines or ()]


def _on_disk(path: str) -> str:
    try:
        if os.path.isfile(path):  # opening a pipe would wait
            with open(path, encoding="utf-8", errors="replace") as file:
                return file.read(MAX_FILE_BYTES).removeprefix("\ufeff")
    except OSError:
        pass
    return ""


class _Memory:
    """Hashes of a session's calls that were refused once, or whose warning is due when they have run."""

    def __init__(self, path: str, request: "dict[str, Any]") -> None:
        self._path, self._agent = path, request.get("agent_id")

    def has(self, *parts: str) -> bool:
        known = _on_disk(self._path)
        return bool(known) and self._key(parts) in known

    def add(self, *parts: str) -> bool:
        try:
            os.makedirs(os.path.dirname(self._path), exist_ok=True)
            descriptor = os.open(self._path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
            os.write(descriptor, f"{self._key(parts)}\n".encode())
            os.close(descriptor)
        except OSError:
            return False
        return True

    def _key(self, parts: tuple[str, ...]) -> str:
        import hashlib

        return hashlib.blake2b(ascii((self._agent, parts)).encode(), digest_size=12).hexdigest()


def judge(
    request: "dict[str, Any]",
    checkout: str,
    lessons: "Sequence[Any]",
    memory: str,
    *,
    before: bool,
    can_warn: bool,
) -> Verdict:
    """`lessons` have `id` and `guard`. `can_warn` is whether the agent takes context at this moment."""
    call, remembered, verdict = _Call(request, checkout), _Memory(f"{memory}.guards", request), Verdict()
    # Once a file is written, the disk no longer tells which of its lines are new.
    written = [text for edit in call.edits if edit.old is None for text in (edit.path, edit.new)]
    is_final = False
    for lesson in lessons:
        rules = lesson.guard if len(lesson.guard) > 3 else _released(*lesson.guard)
        if rules[0] != WARN and not before:
            continue
        if not (offence := call.offence(rules)):
            if not before and written and rules[3] and remembered.has(WARN, lesson.id, *written):
                verdict.warned.append(lesson)
        elif rules[0] == WARN:
            if can_warn:
                verdict.warned.append(lesson)
            elif written:
                remembered.add(WARN, lesson.id, *written)
        elif rules[0] == BLOCK:
            verdict.refused.append(lesson)
            is_final = True
        elif remembered.has(ONCE, lesson.id, offence):
            verdict.insisted.append(lesson)
        # A refusal that cannot be remembered would come again for ever.
        elif remembered.add(ONCE, lesson.id, offence):
            verdict.refused.append(lesson)
    if verdict.refused:
        verdict.warned, verdict.insisted = [], []
        verdict.heading = _BLOCKED if is_final else _REFUSED_ONCE
    return verdict


def _released(words: list[str], glob: str, blocks: bool) -> "Rules":
    """A guard as the first layout of the snapshot has it."""
    commands: tuple[CommandRule, ...] = (("", words, (), []),) if words else ()
    return BLOCK if blocks else WARN, commands, (("", glob),) if glob else (), None
