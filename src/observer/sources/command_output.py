"""Detects failures in a command's output, and picks the excerpt to store."""

import re

from observer.core import shell
from observer.core.redact import excerpt, lower

_COLOUR = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")
# Searched for in lower-case text, which is much faster than ignoring case.
_ERROR_WORDS = re.compile(
    r"error|fatal|f(?<!\wf)ail|✗|✘|rejected|not found|no such|denied|not permitted|cannot|could not|unable to"
    r"|panic|unrecognized|unknown|invalid|exception|err[_!]|refused|missing"
)
# Stricter than the above: these overrule an exit code of 0.
_FAILURE_LINE = re.compile(
    r"\n[ \t]*(?:FAIL(?:ED)?\b|--- FAIL|\(fail\)|(?:fatal|error|Error|ERROR|panic)(?:\[[\w-]+\])?:"
    r"|npm (?:ERR!|error)|Traceback \(most|ERR_PNPM|ELIFECYCLE|make(?:\[\d\])?: \*\*\*|[A-Z]\w+Error:)"
)
_FAILURE_PHRASES = (" failed", " fail\n", " failing", ": command not found", ": error TS")
_FAILURE_PHRASE = re.compile(
    r"\b[1-9]\d* (?:tests? )?(?:failed|fail\n|failing)|: command not found|: error TS"
)
_NONE_FAILED = re.compile(r"\b0 fail")  # tests that pass may still log errors
# What these print is content, whatever it says.
_VIEWING_PROGRAMS = """cat grep rg head tail sed awk ls find echo jq sort wc cut nl diff tr uniq cd printf xxd
tee pwd which test [ stat file tree true"""
_VIEWING_SUBCOMMANDS = """log show diff grep blame cat-file status ls-files ls-tree rev-parse
view list checks api"""
_VIEWERS, _VIEWS = frozenset(_VIEWING_PROGRAMS.split()), frozenset(_VIEWING_SUBCOMMANDS.split())
_SEARCHED_CHARS = 1500


def is_masked_failure(command: str, output: str) -> bool:
    """A pipeline exits as its last command does, so `npm test | tail` passes with failing tests."""
    return "|" in command and shows_failure(command, output)


def shows_failure(command: str, output: str) -> bool:
    """Return whether the output shows a failure, for a command whose exit code says nothing."""
    end = "\n" + plain(output[-_SEARCHED_CHARS:]) + "\n"
    has_phrase = any(phrase in end for phrase in _FAILURE_PHRASES) and _FAILURE_PHRASE.search(end)
    if not has_phrase and (not _FAILURE_LINE.search(end) or _NONE_FAILED.search(end)):
        return False
    return not all(map(is_viewer, shell.commands(command)))


def is_viewer(words: list[str]) -> bool:
    """Return whether a command only displays things."""
    if words[0] in ("git", "gh"):
        return not _VIEWS.isdisjoint(words[1:4])
    return words[0] in _VIEWERS


def only_shows(command: str) -> bool:
    """Guess, without parsing the command, whether its output is only a file's content."""
    return is_viewer(command.split(None, 4) or ["true"]) and "&&" not in command


def looks_like_error(output: str) -> bool:
    return bool(_ERROR_WORDS.search(lower(output)))


def of_failure(output: str) -> str:
    """Return an excerpt that starts at the first line with an error, and has the end."""
    text = plain(output if len(output) <= 200_000 else output[-200_000:].partition("\n")[2]).strip()
    if len(text) > 600:
        error = _FAILURE_LINE.search("\n" + text) or _ERROR_WORDS.search(lower(text[:20_000]))
        text = text[text.rfind("\n", 0, error.start()) + 1 :] if error else text
    return excerpt(text, 400, 200)


def of_success(output: str) -> str:
    return excerpt(plain(output[-1000:]).strip(), 0, 100)


def plain(text: str) -> str:
    """Remove colour codes and Windows line ends."""
    return (_COLOUR.sub("", text) if "\x1b" in text else text).replace("\r\n", "\n")
