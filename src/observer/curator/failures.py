"""Follows each failed command until it, or a variant of it, passes."""

import re
from functools import lru_cache

from msgspec import Struct

from observer.core import shell
from observer.core.model import Event
from observer.sources.command_output import is_viewer

MAX_STEPS = 20
_PLUMBING = re.compile(r"\s*(?:\d?>&\d|\d?>\s*/dev/null)|\s*\|\s*(?:tail|head|grep|cat|tee)\b[^;&\n]*")
_MISSING_PROGRAM = re.compile(
    r"""command not found: ([\w.-]+)|([\w.-]+)["']?:? (?:command )?not found""", re.IGNORECASE
)


class Episode(Struct):
    failure: Event
    steps: list[Event]  # the commands and edits in between
    passed: Event | None = None


def bare(command: str) -> str:
    """A command without what only trims its output."""
    return _PLUMBING.sub("", command).strip()


@lru_cache(maxsize=4096)
def actions(command: str) -> list[list[str]]:
    """The commands in a line that do more than look."""
    return [words for words in shell.commands(bare(command)) if not is_viewer(words)]


def is_same(failed: str, later: str) -> bool:
    return bare(failed) == bare(later)


def is_variant(failure: Event, later: str) -> bool:
    tried, now = actions(failure.text), actions(later)
    missing = _MISSING_PROGRAM.search(failure.output)
    program = missing and (missing[1] or missing[2])
    was_missing = program and any(program in words for words in tried)
    return any(
        (was_missing and _runs(program or "", words)) or any(_alike(before, words) for before in tried)
        for words in now
    )


def _runs(program: str, words: list[str]) -> bool:
    is_named = any(word.rpartition("/")[2].removesuffix(".js") == program for word in words)
    return is_named and not {"install", "add"} & set(words)


def _alike(one: list[str], other: list[str]) -> bool:
    shorter, longer = sorted((one, other), key=len)
    wrapped = any(longer[start : start + len(shorter)] == shorter for start in range(min(5, len(longer))))
    if wrapped or (len(one) > 1 and one[1:] == other[1:] and one[1] not in ("--version", "--help", "-v")):
        return True
    # The same program and subcommand. `run` and its like need the script's name too.
    length = 3 if one[1:2] in (["run"], ["exec"], ["-m"], ["pr"], ["compose"]) else 2
    return _leading(one)[:length] == _leading(other)[:length]


def _leading(words: list[str]) -> list[str]:
    """Without options, and without the folder that `git -C` takes."""
    words = [words[0], *words[3:]] if words[1:2] == ["-C"] else words
    return [word for word in words if not word.startswith("-") or word == "-m"]


def episodes(events: list[Event]) -> list[Episode]:
    """`events` are one session's, in order."""
    ran = [e for e in events if e.kind in ("command", "edit") and e.outcome not in ("denied", "running")]
    found = []
    for index, failure in enumerate(ran):
        if failure.kind != "command" or not failure.failed:
            continue
        episode = Episode(failure, [])
        found.append(episode)
        commands = 0
        # A search that finds nothing "fails" too, and has no sequel.
        for later in ran[index + 1 : index + 200] if actions(failure.text) else ():
            if later.kind == "command":
                commands += 1
                if commands > MAX_STEPS:
                    break
                if later.outcome == "passed" and (
                    is_same(failure.text, later.text) or is_variant(failure, later.text)
                ):
                    episode.passed = later
                    break
            episode.steps.append(later)
    return found
