"""Fixes that need no judgement: the whole command passed once it was started properly, or prepared for.

Only these shapes count, since any other change to a failing check may be a way around it.
"""

import re
import shlex
from difflib import SequenceMatcher
from pathlib import PurePath

from observer.core.model import Event, Kind
from observer.curator.failures import Episode, actions, bare, is_same
from observer.lessons.grounding import Proposal, error_line

MAX_CURE_STEPS = 2
SHOWN_CHARS = 110
ADVICE_CHARS = 240
RENAMED_LIKENESS = 0.8
# The command was called wrongly, or lacks something. Failing tests and type errors are cured by edits.
_MISUSE = re.compile(
    r"(?i)not found|unrecognized|unknown (?:option|command|flag|argument|subcommand)|invalid option"
    r"|no such (?:file|option|command)|cannot find|can't find|could not find|no module named|missing script"
    r"|not recognized|is not set|requires? |unsupported|externally.managed|usage:"
)
_CHECK_FAILED = re.compile(r"\bFAIL|(?i:\d+ (?:failed|failing|errors?)\b|assert)")
_PASSING_STATE = re.compile(
    r"(?i)already exists|nothing to commit|no matches found|timed? ?out|rate limit|try again"
)
_WRITES_FILES = re.compile(
    r"\bsed -i|\bperl -\w*i|\b(?:cat|echo|printf)\b[^|;&]*(?<![0-9])>(?!&| ?/dev/null)"
    r"|\btee\b|\bapply_patch\b"
)
_HOUSEKEEPING = (["git", "add"], ["git", "commit"], ["sleep"])
# Programs that do the same job with the same arguments.
_ALTERNATIVES = (
    {"npm", "pnpm", "yarn", "bun"},
    {"npx", "pnpx", "bunx"},
    {"python", "python3"},
    {"pip", "pip3"},
)
# What a step that prepares for a command is called. Removing, resetting and configuring are not among them.
_PREPARES = re.compile(
    r"\b(?:install|ci|sync|pull|fetch|generate|codegen|build|migrate|seed|up|start|trust|tidy|download|fmt"
    r"|format|setup|bootstrap|submodule)\b|^chmod u?\+x"
)
_WEAKENS = re.compile(
    r"(?i)skip|ignor|disabl|exclu|bypass|force|insecure|unsafe|legacy|allow|baseline|snapshot|golden|dry.?run"
    r"|\bno[-_]|\b(?:sudo|echo|true|timeout|husky|ci=)|\|\||=(?:0|1|false|on|off|yes)(?!\S)"
)


def propose(episode: Episode) -> tuple[Proposal, list[Event]] | None:
    failure, passed = episode.failure, episode.passed
    if passed is None or _PASSING_STATE.search(failure.output):
        return None
    if any(step.kind == "edit" or _WRITES_FILES.search(step.text) for step in episode.steps):
        return None
    error = error_line(failure.output)
    failing = f"If `{_shown(failure.text)}` fails" + (f' with "{_clipped(error)}"' if error else "")
    cures = [step for step in episode.steps if step.outcome == "passed" and _changes(step)]
    if is_same(failure.text, passed.text):
        if not 0 < len(cures) <= MAX_CURE_STEPS or not all(map(_prepares, cures)):
            return None
        advice = [_shown(cure.text, ADVICE_CHARS) for cure in cures]
        text = f"{failing}, run {' and '.join(f'`{command}`' for command in advice)} first."
    elif not cures and _is_same_job(failure, passed) and not _shown(failure.text).endswith("…"):
        advice = [_shown(passed.text, ADVICE_CHARS)]
        text = f"{failing}, use `{advice[0]}` instead."
    else:
        return None
    if any(command.endswith("…") for command in advice):  # nobody could follow a shortened command
        return None
    quotes = [error or _first_line(failure), *map(_first_line, [*cures, passed])]
    return Proposal(Kind.FIX, text, quotes), [failure, *cures, passed]


def _is_same_job(failure: Event, passed: Event) -> bool:
    """Whether only the way to start the program changed, or the spelling of an option that it refused."""
    try:
        tried, worked = shlex.split(bare(failure.text)), shlex.split(bare(passed.text))
    except ValueError:
        return False
    while tried and worked and tried[0] == worked[0]:
        tried, worked = tried[1:], worked[1:]
    rest: list[str] = []
    while tried and worked and tried[-1] == worked[-1]:
        rest.insert(0, tried.pop())
        worked.pop()
    if _WEAKENS.search(" ".join(worked)) or {"--version", "--help", "-h", "&&", ";"} & {*tried, *worked}:
        return False
    if len(tried) == len(worked) == 1 and any({*tried, *worked} <= group for group in _ALTERNATIVES):
        return not _CHECK_FAILED.search(failure.output)
    if not _MISUSE.search(failure.output):
        return False
    if len(tried) == len(worked) == 1 and tried[0].startswith("--"):
        (old, _, value), (new, _, new_value) = tried[0].partition("="), worked[0].partition("=")
        is_renamed = old != new and SequenceMatcher(None, old, new).ratio() > RENAMED_LIKENESS
        return is_renamed and value == new_value and old in failure.output
    programs = [words[0] for words in actions(failure.text)]
    if tried and worked:  # the same program, by another path
        name = PurePath(tried[0]).name
        return len(tried) == 1 and name in programs and PurePath(worked[-1]).name.removesuffix(".js") == name
    # A launcher such as `uv run` came or went, or a variable that the error names was set.
    variables = (word.partition("=")[0] for word in worked if re.match(r"\w+=", word))
    return (
        bool(rest)
        and PurePath((tried or rest)[0]).name in programs
        and len(tried) <= 1
        and all(name.endswith("PATH") or name in failure.output for name in variables)
    )


def _changes(step: Event) -> list[list[str]]:
    return [
        words
        for words in actions(step.text)
        if words[:1] not in _HOUSEKEEPING and words[:2] not in _HOUSEKEEPING
    ]


def _prepares(step: Event) -> bool:
    commands = (" ".join(word for word in words[:4] if "/" not in word) for words in _changes(step))
    return all(map(_PREPARES.search, commands)) and not _WEAKENS.search(bare(step.text))


def _first_line(event: Event) -> str:
    return event.text.partition("\n")[0]


def _shown(command: str, limit: int = SHOWN_CHARS) -> str:
    first, more, _ = re.sub(r"^cd /\S+ && ", "", bare(command)).partition("\n")
    return _clipped(first.partition(' "$(cat <<')[0] + (" …" if more else ""), limit)


def _clipped(text: str, limit: int = SHOWN_CHARS) -> str:
    return text if len(text) <= limit else text[:limit].rpartition(" ")[0] + " …"
