"""Whether a tool call meets a guard. Guards catch habits; they are no security boundary.

A rule's needle is text that every match contains. Nothing is imported or parsed until one is found.
"""

from observer.recall.tool_call import on_disk

TYPE_CHECKING = False
if TYPE_CHECKING:
    from observer.core.edits import Edit
    from observer.recall.tool_call import ToolCall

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
