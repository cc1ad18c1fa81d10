"""Finds a guard's pattern in the lines that an edit adds. It imports re, so the hook loads it last."""

import _signal
import marshal
import re
import sys

# CPU time, so that a busy machine changes no verdict.
LIMIT_SECS = 0.1
MAX_LINES = 20


class _TooSlow(Exception):
    pass


def search(pattern: str, allowed: tuple[str, ...], old: str, new: str) -> list[str] | None:
    """The lines of `new` that match and are not in `old`, or None if that takes too long to tell.

    A match inside one of the `allowed` spellings does not count. Only the main thread may call this.
    """

    def give_up(*_: object) -> None:
        raise _TooSlow

    _signal.signal(_signal.SIGVTALRM, give_up)
    try:
        _signal.setitimer(_signal.ITIMER_VIRTUAL, LIMIT_SECS)
        try:
            return _added_lines(pattern, allowed, old, new.replace("\r\n", "\n"))
        finally:
            _signal.setitimer(_signal.ITIMER_VIRTUAL, 0)
    except _TooSlow:
        return None


def _added_lines(pattern: str, allowed: tuple[str, ...], old: str, new: str) -> list[str]:
    found: list[str] = []
    known: dict[str, int] | None = None
    searched_to = -1
    for match in re.finditer(pattern, new, re.MULTILINE):
        start, end = match.span()
        if end <= searched_to or any(_is_inside(one, new, start, end) for one in allowed):
            continue
        if known is None:
            known = {}
            for line in old.split("\n"):
                known[line.strip()] = known.get(line.strip(), 0) + 1
        # A pattern may take in the line breaks around its text.
        text = match[0]
        start, end = start + len(text) - len(text.lstrip("\n")), start + len(text.rstrip("\n"))
        first = max(new.rfind("\n", 0, start), searched_to) + 1
        searched_to = len(new) if (stop := new.find("\n", max(start, end))) < 0 else stop
        # Counted, so that a second copy of a line is new. Stripped, so that indenting one is not.
        for line in filter(None, map(str.strip, new[first:searched_to].split("\n"))):
            known[line] = known.get(line, 0) - 1
            if known[line] < 0:
                found.append(line)
        if len(found) >= MAX_LINES:
            break
    return found


def _is_inside(spelling: str, text: str, start: int, end: int) -> bool:
    """A spelling that is no more than the match excuses nothing, or the guard would never fire."""
    around = text[max(0, end - len(spelling)) : start + len(spelling)]
    return len(spelling) > end - start and spelling in around


def serve() -> None:
    """Answer a list of searches on stdin, for a process that cannot be interrupted where it stands."""
    slow: set[str] = set()
    answers = []
    for job in marshal.loads(sys.stdin.buffer.read()):
        answers.append(None if job[0] in slow else search(*job))
        if answers[-1] is None:
            slow.add(job[0])
    sys.stdout.buffer.write(marshal.dumps(answers))
