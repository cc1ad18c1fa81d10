"""A lesson's guard in the form that the hook and the backtest evaluate."""

from __future__ import annotations

import marshal
import re
import sys
import warnings
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from observer.core import matching, shell
from observer.core.errors import UsageError
from observer.core.model import Guard, Lesson
from observer.recall import guards

# A guard's regular expressions outside the hook: checking one, and searching many edits with it.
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

    command = [sys.executable, "-I", "-S", "-c", _SERVE, str(Path(__file__).parents[2])]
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


# The spellings that a lesson asks for, as in "Use `uv run pytest`". Its guard never stops those.
_CODE = re.compile(r"`+([^`\n]+)`+|(?<!\w)\"([^\"\n]+)\"(?!\w)|(?<!\w)'([^'\n]+)'(?!\w)")
_CLAUSE_END = re.compile(
    r"(?i)[,;:.!?](?:\s|$)|[\n，；。—]|\s[-–]\s|\s\((?=\w)|\bbut\b"
    r"|(?=\b(?:instead of|rather than|and not|and never)\b)"
)
_FORBIDS = re.compile(
    r"(?i)\b(?:never|not|no|nor|\w+n['’]t|dont|cannot|avoid|stop|instead of|rather than|forbidden|banned)\b"
)
_CONDITIONAL = re.compile(r"(?i)\b(?:ask\w*|confirm\w*|approv\w+|permission|only (?:when|if|after|in))\b")
# Such a clause says what happens, as in "Pushing with `--force` loses work".
_DESCRIBES = re.compile(
    r"(?i)^\W*using\b|(?:^\W*\w+ing|\bfail\w*|\bbr(?:eak|oke)\w*|\bsuch) (?:with|as|via|through|under)\b"
    r"|\b(?:if|when|whenever|after|once|because) (?:you|we|it|I)\b"
)
_EXCEPTION = re.compile(r"(?i)\b(?:without|except (?:with|via|through)|outside(?: of)?)\s+")
_LEADS_IN = re.compile(
    r"(?i)\b(?:always|use|using|run|call|write|prefer|invoke|with|via|through|as|under)\s+(?:the\s+)?"
)
_PROSE_END = re.compile(r"(?i)\s+(?:for|to|when|in|on|and|or|so|because|if|instead|over|before|after|here)\b")
_VERSION = re.compile(r"(?<=[a-z])3[.\d]*\b")  # python3
_MARK = "\0"  # stands for a span of code


class Spelling(NamedTuple):
    text: str
    is_code: bool  # it stood in backticks or quotes
    unconditional: bool  # its clause holds nothing but the instruction


def suggest_exceptions(lesson: Lesson) -> list[Spelling]:
    found = [Spelling(lesson.fix.cure, True, False)] if lesson.fix and lesson.fix.cure else []
    for text in (lesson.text, lesson.english):
        spans = iter([next(filter(None, match.groups())) for match in _CODE.finditer(text)])
        for clause in _CLAUSE_END.split(_CODE.sub(_MARK, text)):
            own_spans = [next(spans, "") for _ in range(clause.count(_MARK))]
            found += _in_clause(clause, own_spans)
            if not (_FORBIDS.search(clause) or _CONDITIONAL.search(clause)):
                found += [Spelling(span, True, False) for span in own_spans if _is_set_against(span, text)]
    return found


def _is_set_against(span: str, text: str) -> bool:
    """In any language: a command has a runner or a version here, and stands without it elsewhere."""
    layers = shell.wrapper_layers(span.split())
    has_runner = len(layers) > 1 and layers[0][1][0] in shell.RUNNERS
    bare = " ".join(layers[-1][1]) if has_runner else _VERSION.sub("", span)
    return bare != span and text.count(span) == 1 and bare in text.replace(span, "")


def _in_clause(clause: str, spans: list[str]) -> list[Spelling]:
    if _CONDITIONAL.search(clause):
        return []
    if forbids := _FORBIDS.search(clause):
        # "Use X not Y" asks for what comes before, and "never Y without X" for what comes after.
        exception = _EXCEPTION.search(clause, forbids.end())
        after = [_at(clause, exception.end(), spans)._replace(unconditional=False)] if exception else []
        return _in_clause(clause[: forbids.start()], spans) + after
    if _DESCRIBES.search(clause):
        return []
    found = [_at(clause, lead.end(), spans) for lead in _LEADS_IN.finditer(clause)]
    choices = re.finditer(f"(?<={_MARK} or )", clause) if found else ()
    return [one for one in found + [_at(clause, choice.end(), spans) for choice in choices] if one.text]


def _at(clause: str, start: int, spans: list[str]) -> Spelling:
    rest = clause[start:].strip()
    if rest.startswith(_MARK):
        is_all = rest == _MARK and len(clause.split()) <= 3 and bool(_LEADS_IN.match(clause.strip()))
        return Spelling(spans[clause.count(_MARK, 0, start)], True, is_all)
    return Spelling(_PROSE_END.split(rest.partition(_MARK)[0])[0].strip(), False, False)


if TYPE_CHECKING:
    from observer.recall.guards import CommandRule, Globs, Rules


def compiled(guard: Guard, lesson: Lesson) -> Rules:
    spellings = suggest_exceptions(lesson) if guard.commands or guard.adds else []
    rules = filter(None, map(shell.rule_words, guard.commands))
    commands = tuple(_command_rule(words, guard.without, spellings) for words in rules)
    allowed = tuple(one.text for one in spellings if one.is_code)
    adds = tuple((required_text(pattern), pattern) for pattern in guard.adds)
    text = (adds, allowed, _globs(guard.in_paths), _globs(guard.except_paths)) if guard.adds else None
    return mode(guard), commands, _globs(guard.paths), text


def mode(guard: Guard) -> str:
    return guards.ONCE if guard.once else guards.BLOCK if guard.block else guards.WARN


def _globs(given: tuple[str, ...]) -> Globs:
    return tuple((matching.longest_literal(glob), glob) for glob in given)


def _command_rule(words: list[str], without: tuple[str, ...], spellings: list[Spelling]) -> CommandRule:
    """The rule, with exceptions for the spellings that its lesson asks for."""
    needed, wanted = shell.wrapper_layers(words)[-1]
    allowed = []
    for command in (command for one in spellings for command in shell.invocations(one.text)):
        before, own = shell.wrapper_layers(command, guessing=True)[-1]
        if _is_only_a_runner(command):
            without += (command[0],) * (command[0] not in (*needed, wanted[0]))
        elif command[0].startswith("-"):  # "Always merge with `--no-ff`"
            without += (command[0],) * (not matching.has(wanted, wanted, command[0]))
        elif matching.command_matches(words, [command]) or (before and own == wanted[: len(own)]):
            # Its arguments are an example. What it asks for is the runner, or else the further words.
            if set(before) - set(needed) and own[0] == wanted[0]:
                command = command[: len(command) - len(own) + 1] + wanted[1:]
            elif flags := [word for word in own if word.startswith("-") and word not in wanted]:
                command = command[: len(command) - len(own) + 1] + matching.leading(wanted)[1:] + flags
            if not matching.command_matches(command, [words]):
                allowed.append(command)
    return matching.longest_literal(wanted[0]), words, without, allowed


def _is_only_a_runner(command: list[str]) -> bool:
    """As in "Use uv", or "Run everything through `bundle exec`"."""
    verbs = shell.RUNNERS.get(command[0])
    return verbs is not None and all(word in verbs for word in command[1:])
