"""Compiles a guard into the rules that the hook evaluates, checks its patterns, and suggests exceptions."""

from __future__ import annotations

import marshal
import re
import shlex
import sys
import warnings
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from observer.core import matching, shell
from observer.core.errors import UsageError
from observer.core.model import Guard, Lesson
from observer.recall import guards

Search = tuple[str, tuple[str, ...], str, str]  # a pattern, the exceptions, the old and the new text

_MAX_PATTERN_CHARS = 500
_PROBE_CHARS = 1000
_SERVE = "import sys; sys.path.append(sys.argv[1]); from observer.recall.guards import serve; serve()"
# An escape, a character class, a counted repeat, or one character.
_PATTERN_TOKEN = re.compile(r"\\.|\[\^?\]?(?:\\.|[^\]\\])*\]|\{[\d,]*\}|.", re.DOTALL)
# Longer escapes, comments, and the flags for verbose or case-insensitive matching.
_UNUSUAL_SYNTAX = re.compile(r"\\[xuUN\d]|\(\?(?:#|[a-zL]*[ix])")

# For reading which spellings a lesson asks for.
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
_NODE_TOOLS = {"npm", "npx", "pnpm", "yarn", "bun"}  # "Use pnpm" replaces another of these, and runs none


def compiled(guard: Guard) -> guards.Rules:
    commands = tuple(_command_rule(words, guard) for words in map(shell.rule_words, guard.commands) if words)
    adds = tuple((required_text(pattern), pattern) for pattern in guard.adds)
    text = (adds, guard.allow, _globs(guard.in_paths), _globs(guard.except_paths)) if adds else None
    return mode(guard), commands, _globs(guard.paths), text


def mode(guard: Guard) -> str:
    return guards.ONCE if guard.once else guards.BLOCK if guard.block else guards.WARN


def _globs(globs: tuple[str, ...]) -> guards.Globs:
    return tuple((matching.longest_literal(glob), glob) for glob in globs)


def _command_rule(words: list[str], guard: Guard) -> guards.CommandRule:
    """Each rule takes only the exceptions that are its own, so none weakens another rule of the guard."""
    _, wanted = shell.wrapper_layers(words)[-1]
    stored = (command for text in guard.allow for command in shell.invocations(text))
    own = list(filter(None, (_exception(words, command) for command in stored)))
    flags = [command[0] for command in own if command[0].startswith("-")]
    allowed = [command for command in own if command[0] not in flags]
    return matching.longest_literal(wanted[0]), words, (*guard.without, *flags), allowed


def required_text(pattern: str) -> str:
    """Return text that every match contains, so that the hook need not load re for an edit without it."""
    if _UNUSUAL_SYNTAX.search(pattern):
        return ""
    # Line breaks separate the runs of literal text. A literal one does too, since an edit may spell it CRLF.
    runs, open_groups = "", 0
    for token in _PATTERN_TOKEN.findall(pattern):
        open_groups += {"(": 1, ")": -1}.get(token, 0)
        if token == "|" and not open_groups:
            return ""
        if token[0] in "?*+{":
            runs = runs[:-1] + "\n"
        elif open_groups or re.match(r"[.^$)[]|\\[A-Za-z]", token):
            runs += "\n"
        else:
            runs += token[-1]
    return max(runs.split("\n"), key=len)


def check(pattern: str) -> None:
    """Raise UsageError if the pattern is invalid, matches anything, or can take too long."""
    if len(pattern) > _MAX_PATTERN_CHARS:
        raise UsageError(
            f"That pattern has {len(pattern):,} characters. Shorten it to {_MAX_PATTERN_CHARS} at most."
        )
    try:
        with warnings.catch_warnings(action="error"):  # as for `[[:space:]]`, which Python reads otherwise
            regex = re.compile(pattern, re.MULTILINE)
    except (re.error, FutureWarning, DeprecationWarning, OverflowError, RecursionError) as error:
        raise UsageError(
            f"`{pattern}` is not a valid Python regular expression: {error}. "
            "Escape a literal ( ) [ ] . * + or ? with a backslash."
        ) from None
    if None in search_all([(pattern, (), "", probe) for probe in _probes(pattern)]):
        raise UsageError(
            f"`{pattern}` can take too long on a long line, and the agent would wait for it. "
            "Avoid a repeat inside a repeat, as in (a+)+, and several .* in a row."
        )
    if all(regex.search(text) for text in ("q", "7")):
        raise UsageError(f"`{pattern}` matches any text. Name the text to stop, or guard the files by path.")


def _probes(pattern: str) -> list[str]:
    """Long lines that nearly match: runs of one character, word or pair after each of the pattern's words."""
    plain = re.sub(r"\\([^A-Za-z0-9])|\\.", lambda match: match[1] or " ", pattern)
    literals = list(dict.fromkeys(re.findall(r"\w+", plain)))[:6]
    bare = re.sub(r"\\([^A-Za-z0-9])|\\.|[\^$*+?|()]", r"\1", pattern.replace(r"\s", " "))
    starts = list(dict.fromkeys([bare[:end] for end in range(min(len(bare), 24) + 1)] + literals))
    characters = list(dict.fromkeys("aA1 " + plain))[:30]
    units = [*characters, *literals, *(f"a{char}" for char in characters if not char.isalnum())]
    # A short run shows a cost that doubles with each character, and a long one a cost that grows as a power.
    short = "".join(f"{start}{unit * 40}\x01\n" for start in starts for unit in units)
    long_runs = [unit * (_PROBE_CHARS // len(unit)) for unit in units]
    pieces = [short[at : at + 4000] for at in range(0, len(short), 3900)]
    return pieces + [f"{start}{run}\x01" for start in ("", *literals[:1]) for run in long_runs]


def search_all(searches: list[Search]) -> list[list[str] | None]:
    """Return the added lines that each search finds, as the hook would. None where the pattern was too slow.

    It runs in a child process: only a main thread can interrupt a pattern, and the page's are not.
    """
    if not searches:
        return []
    import subprocess  # not at the top: every command that renders the snapshot imports this module

    command = [sys.executable, "-I", "-S", "-c", _SERVE, str(Path(__file__).parents[2])]
    done = subprocess.run(command, input=marshal.dumps(searches), capture_output=True, check=True)
    found: list[list[str] | None] = marshal.loads(done.stdout)
    return found


class Spelling(NamedTuple):
    """A command or a piece of code that a lesson asks for, as in "Use `uv run pytest`"."""

    text: str
    is_code: bool = True  # it was in backticks or quotes
    unconditional: bool = False  # its clause has nothing but the instruction


def with_exceptions(guard: Guard, lesson: Lesson) -> Guard:
    """Add to the guard's exceptions what the lesson asks for and the guard's rules would stop."""
    spellings = spellings_asked_for(lesson)
    commands = [command for spelling in spellings for command in shell.invocations(spelling.text)]
    rules = list(filter(None, map(shell.rule_words, guard.commands)))
    exceptions = list(guard.allow)
    for command in commands:
        wanted = [_exception(rule, command) for rule in rules]
        for short in filter(None, wanted):  # the short form, if every rule takes it as it takes the command
            is_same = [_exception(rule, short) for rule in rules] == wanted
            exceptions.append(shlex.join(short if is_same else command))
    for text in (spelling.text for spelling in spellings if spelling.is_code):
        if any((match := re.search(pattern, text)) and match[0] != text for pattern in guard.adds):
            exceptions.append(text)
    return replace(guard, allow=tuple(dict.fromkeys(exceptions)))


def _exception(rule: list[str], command: list[str]) -> list[str]:
    """Return the words that tell a command which the lesson asks for from the rule's mistake, if any do."""
    needed, wanted = shell.wrapper_layers(rule)[-1]
    before, own = shell.wrapper_layers(command, guessing=True)[-1]
    first, program = command[0], command[: len(command) - len(own) + 1]
    if first.startswith("-"):  # "Always merge with `--no-ff`"
        return [] if matching.has(wanted, wanted, first) else [first]
    if first in shell.RUNNERS and set(command[1:]) <= set(shell.RUNNERS[first]):  # "Use uv", "`bundle exec`"
        return [] if first in (*needed, wanted[0]) or {first, wanted[0]} <= _NODE_TOOLS else [first]
    if not (matching.command_matches(rule, [command]) or (before and own == wanted[: len(own)])):
        return []
    # Its arguments are an example. What it asks for is the runner, or else the further words.
    if set(before) - set(needed) and own[0] == wanted[0]:
        command = program + wanted[1:]
    elif flags := [word for word in own if word.startswith("-") and word not in wanted]:
        command = program + matching.leading(wanted)[1:] + flags
    return [] if matching.command_matches(command, [rule]) else command


def spellings_asked_for(lesson: Lesson) -> list[Spelling]:
    found = [Spelling(lesson.fix.cure)] if lesson.fix and lesson.fix.cure else []
    for text in (lesson.text, lesson.english):
        spans = iter([next(filter(None, match.groups())) for match in _CODE.finditer(text)])
        for clause in _CLAUSE_END.split(_CODE.sub(_MARK, text)):
            own_spans = [next(spans, "") for _ in range(clause.count(_MARK))]
            found += _asked_in_clause(clause, own_spans)
            if not (_FORBIDS.search(clause) or _CONDITIONAL.search(clause)):
                found += [Spelling(span) for span in own_spans if _contrasts_with_bare_form(span, text)]
    return found


def _contrasts_with_bare_form(span: str, text: str) -> bool:
    """In any language: a command has a runner or a version here, and appears without it elsewhere."""
    layers = shell.wrapper_layers(span.split())
    has_runner = len(layers) > 1 and layers[0][1][0] in shell.RUNNERS
    bare = " ".join(layers[-1][1]) if has_runner else _VERSION.sub("", span)
    return bare != span and text.count(span) == 1 and bare in text.replace(span, "")


def _asked_in_clause(clause: str, spans: list[str]) -> list[Spelling]:
    if _CONDITIONAL.search(clause):
        return []
    if forbids := _FORBIDS.search(clause):
        # "Use X not Y" asks for what comes before, and "never Y without X" for what comes after.
        exception = _EXCEPTION.search(clause, forbids.end())
        after = (
            [_spelling_at(clause, exception.end(), spans)._replace(unconditional=False)] if exception else []
        )
        return _asked_in_clause(clause[: forbids.start()], spans) + after
    if _DESCRIBES.search(clause) or not _LEADS_IN.search(clause):
        return []
    leads = [*_LEADS_IN.finditer(clause), *re.finditer(f"(?<={_MARK} or )", clause)]
    return [_spelling_at(clause, lead.end(), spans) for lead in leads]


def _spelling_at(clause: str, start: int, spans: list[str]) -> Spelling:
    rest = clause[start:].strip()
    if rest.startswith(_MARK):
        is_all = rest == _MARK and len(clause.split()) <= 3 and bool(_LEADS_IN.match(clause.strip()))
        return Spelling(spans[clause.count(_MARK, 0, start)], unconditional=is_all)
    return Spelling(_PROSE_END.split(rest.partition(_MARK)[0])[0].strip(), is_code=False)
