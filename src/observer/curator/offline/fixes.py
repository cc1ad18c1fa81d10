"""Fixes that need no judgement: a different command worked, or the same one did after another had run."""

import re

from observer.core.model import Event, Kind
from observer.curator.failures import Episode, actions, bare, is_same
from observer.lessons.grounding import Proposal, error_line

MAX_CURE_STEPS = 2
SHOWN_CHARS = 110
ADVICE_CHARS = 240
# The command was called wrongly, or lacks something. Failing tests and type errors are cured by edits.
_MISUSE = re.compile(
    r"(?i)not found|unrecognized|unknown (?:option|command|flag|argument|subcommand)|invalid option"
    r"|no such (?:file|option|command)|not permitted|permission denied|cannot find|can't find|could not find"
    r"|no module named|missing script|not recognized|is not set|requires? |unsupported|externally.managed"
    r"|ERESOLVE|EACCES|no upstream|usage:"
)
_PASSING_STATE = re.compile(
    r"(?i)already exists|nothing to commit|no matches found|timed? ?out|rate limit|try again"
)
_WRITES_FILES = re.compile(
    r"\bsed -i|\bperl -\w*i|\b(?:cat|echo|printf)\b[^|;&]*(?<![0-9])>(?!&| ?/dev/null)"
    r"|\btee\b|\bapply_patch\b"
)
_HOUSEKEEPING = (["git", "add"], ["git", "commit"], ["git", "stash"], ["sleep"])


def propose(episode: Episode) -> tuple[Proposal, list[Event]] | None:
    failure, passed = episode.failure, episode.passed
    if passed is None or "|| true" in passed.text or _PASSING_STATE.search(failure.output):
        return None
    if any(step.kind == "edit" or _WRITES_FILES.search(step.text) for step in episode.steps):
        return None
    error = error_line(failure.output)
    failing = f"If `{_shown(failure.text)}` fails" + (f' with "{_clipped(error)}"' if error else "")
    cures = [step for step in episode.steps if step.outcome == "passed" and _changes_something(step)]
    tried, worked = actions(failure.text), actions(passed.text)
    is_rerun = is_same(failure.text, passed.text) or (bool(cures) and tried == worked)
    if is_rerun and 0 < len(cures) <= MAX_CURE_STEPS:
        advice = [_shown(cure.text, ADVICE_CHARS) for cure in cures]
        text = f"{failing}, run {' and '.join(f'`{command}`' for command in advice)} first."
    elif not is_rerun and len(worked) <= len(tried) <= 2 and _was_called_wrongly(failure, tried, worked):
        if _shown(passed.text) == _shown(failure.text) or _shown(failure.text).endswith("…"):
            return None
        cures, advice = [], [_shown(passed.text, ADVICE_CHARS)]
        text = f"{failing}, use `{advice[0]}` instead."
    else:
        return None
    if any(command.endswith("…") for command in advice):  # nobody could follow a shortened command
        return None
    quotes = [error or _first_line(failure), *map(_first_line, [*cures, passed])]
    return Proposal(Kind.FIX, text, quotes), [failure, *cures, passed]


def _was_called_wrongly(failure: Event, tried: list[list[str]], worked: list[list[str]]) -> bool:
    if any(word in ("--version", "--help", "-h") for words in worked for word in words):
        return False
    other_program = bool(tried and worked) and tried[0][0] != worked[0][0]
    # A mistyped path says nothing about next time.
    wrong_path = (
        tried != worked
        and not other_program
        and re.search(r"(?i)no such file|does not exist|file .*not found", failure.output)
    )
    return other_program or bool(_MISUSE.search(failure.output) and not wrong_path)


def _changes_something(step: Event) -> bool:
    return any(
        words[:1] not in _HOUSEKEEPING and words[:2] not in _HOUSEKEEPING for words in actions(step.text)
    )


def _first_line(event: Event) -> str:
    return event.text.partition("\n")[0]


def _shown(command: str, limit: int = SHOWN_CHARS) -> str:
    first, more, _ = re.sub(r"^cd /\S+ && ", "", bare(command)).partition("\n")
    return _clipped(first.partition(' "$(cat <<')[0] + (" …" if more else ""), limit)


def _clipped(text: str, limit: int = SHOWN_CHARS) -> str:
    return text if len(text) <= limit else text[:limit].rpartition(" ")[0] + " …"
