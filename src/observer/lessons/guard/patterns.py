"""A guard's regular expressions outside the hook: checking one, and searching many edits with it."""

import marshal
import re
import sys
import warnings
from pathlib import Path

from observer.core.errors import UsageError

MAX_CHARS = 500
_PROBE_CHARS = 2000
_SERVE = "import sys; sys.path.append(sys.argv[1]); from observer.recall.added_text import serve; serve()"

Search = tuple[str, tuple[str, ...], str, str]  # a pattern, the allowed spellings, the old and the new text


def search_all(searches: list[Search]) -> list[list[str] | None]:
    """The added lines that each search finds, as the hook would. None where the pattern was too slow.

    It runs in a child process: only a main thread can interrupt a pattern, and the page's are not.
    """
    if not searches:
        return []
    import subprocess  # not at the top: every command that renders the snapshot imports this module

    command = [sys.executable, "-I", "-S", "-c", _SERVE, str(Path(__file__).parents[3])]
    done = subprocess.run(command, input=marshal.dumps(searches), capture_output=True, check=True)
    found: list[list[str] | None] = marshal.loads(done.stdout)
    return found


def required_text(pattern: str) -> str:
    """Text that every match contains, so that the hook need not load re for an edit without it."""
    try:
        if re.compile(pattern).flags & re.IGNORECASE:
            return ""
        parsed = re._parser.parse(pattern)  # type: ignore[attr-defined]
        # A line break ends a run too, since an edit may spell it CRLF.
        literals = "".join(chr(value) if str(kind) == "LITERAL" else "\n" for kind, value in parsed)
    except (re.error, AttributeError, TypeError, ValueError):
        return ""  # re has no public parser. Where this one has changed, the hook is only slower.
    return max(literals.split("\n"), key=len)


def check(pattern: str) -> None:
    """Raise UsageError if the pattern is invalid, matches anything, or can take too long."""
    if len(pattern) > MAX_CHARS:
        raise UsageError(f"That pattern has {len(pattern):,} characters. Shorten it to {MAX_CHARS} at most.")
    try:
        with warnings.catch_warnings(action="error"):  # as for `[[:space:]]`, which Python reads otherwise
            compiled = re.compile(pattern, re.MULTILINE)
    except (re.error, FutureWarning, DeprecationWarning, OverflowError, RecursionError) as error:
        raise UsageError(
            f"`{pattern}` is no Python regular expression: {error}. "
            "Put a backslash before each of ( ) [ ] . * + ? that stands for itself."
        ) from None
    if None in search_all([(pattern, (), "", probe) for probe in _probes(pattern)]):
        raise UsageError(
            f"`{pattern}` can take too long on a long line, and the agent would wait for it. "
            "Avoid a repeat inside a repeat, as in (a+)+, and several .* in a row."
        )
    if all(compiled.search(text) for text in ("q", "7")):
        raise UsageError(
            f"`{pattern}` matches any text. Name the text to stop, or guard the files with --path."
        )


def _probes(pattern: str) -> list[str]:
    """Long lines that nearly match: runs of one character, word or pair after each of the pattern's words."""
    plain = re.sub(r"\\([^A-Za-z0-9])|\\.", lambda match: match[1] or " ", pattern)
    literals = list(dict.fromkeys(re.findall(r"\w+", plain)))[:6]
    bare = re.sub(r"\\([^A-Za-z0-9])|\\s|(\\.|[\^$*+?|()])", lambda m: m[1] or " " * (not m[2]), pattern)
    starts = list(dict.fromkeys([bare[:end] for end in range(min(len(bare), 24) + 1)] + literals))
    characters = list(dict.fromkeys("aA1 " + plain))[:30]
    units = [*characters, *literals, *(f"a{one}" for one in characters if not one.isalnum())]
    # A short run shows a cost that doubles with each character, and a long one a cost that grows as a power.
    short = "".join(f"{start}{unit * 40}\x01\n" for start in starts for unit in units)
    pieces = [short[at : at + 4000] for at in range(0, len(short), 3900)]
    return pieces + [
        f"{start}{unit * (_PROBE_CHARS // len(unit) // 2)}\x01"
        for start in ("", *literals[:1])
        for unit in units
    ]
