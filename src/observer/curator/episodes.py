"""Patterns in an agent's commands.

An episode follows a failed command until it, or a variant of it, passes. A routine is a sequence of commands
that recurs in a project, and may be worth a workflow.
"""

import re
from functools import lru_cache

from msgspec import Struct

from observer.core import shell
from observer.core.model import Event, digest
from observer.sources.command_output import is_viewer

_MAX_STEPS = 20
_MIN_RUNS = 3
_OUTPUT_FILTERS = re.compile(r"\s*(?:\d?>&\d|\d?>\s*/dev/null)|\s*\|\s*(?:tail|head|grep|cat|tee)\b[^;&\n]*")
_MISSING_PROGRAM = re.compile(
    r"""command not found: ([\w.-]+)|([\w.-]+)["']?:? (?:command )?not found""", re.IGNORECASE
)


class Episode(Struct):
    failure: Event
    steps: list[Event]  # the commands and edits in between
    passed: Event | None = None


def bare(command: str) -> str:
    """Return a command without redirections and pipes that only filter its output."""
    return _OUTPUT_FILTERS.sub("", command).strip()


@lru_cache(maxsize=4096)
def actions(command: str) -> list[list[str]]:
    """Return the words of each command in a line that is not read-only."""
    return [words for words in shell.commands(bare(command)) if not is_viewer(words)]


def is_same(failed: str, later: str) -> bool:
    return bare(failed) == bare(later)


def _is_variant(failure: Event, later: str) -> bool:
    tried, now = actions(failure.text), actions(later)
    missing = _MISSING_PROGRAM.search(failure.output)
    program = (missing[1] or missing[2]) if missing else ""
    was_missing = program and any(program in words for words in tried)
    if was_missing and any(_runs(program, words) for words in now):
        return True
    return any(_alike(before, words) for before in tried for words in now)


def _runs(program: str, words: list[str]) -> bool:
    is_named = any(word.rpartition("/")[2].removesuffix(".js") == program for word in words)
    return is_named and not {"install", "add"} & set(words)


def _alike(first: list[str], second: list[str]) -> bool:
    shorter, longer = sorted((first, second), key=len)
    wrapped = any(longer[start : start + len(shorter)] == shorter for start in range(min(5, len(longer))))
    same_arguments = len(first) > 1 and first[1:] == second[1:]
    if wrapped or (same_arguments and first[1] not in ("--version", "--help", "-v")):
        return True
    # The same program and subcommand. `run` and its like need the script's name too.
    length = 3 if first[1:2] in (["run"], ["exec"], ["-m"], ["pr"], ["compose"]) else 2
    return _leading(first)[:length] == _leading(second)[:length]


def _leading(words: list[str]) -> list[str]:
    """Remove options, and the folder that `git -C` takes."""
    words = [words[0], *words[3:]] if words[1:2] == ["-C"] else words
    return [word for word in words if not word.startswith("-") or word == "-m"]


def episodes(events: list[Event]) -> list[Episode]:
    """Return an episode for each failed command among one session's events."""
    calls = (event for event in events if event.kind in ("command", "edit"))
    ran = [call for call in calls if call.outcome not in ("denied", "running")]
    failures = (index for index, call in enumerate(ran) if call.kind == "command" and call.failed)
    return [_follow(ran[index], ran[index + 1 : index + 200]) for index in failures]


def _follow(failure: Event, later: list[Event]) -> Episode:
    if not actions(failure.text):  # a search that finds nothing "fails" too, and needs no fix
        return Episode(failure, [])
    commands = [index for index, call in enumerate(later) if call.kind == "command"]
    for index in commands[:_MAX_STEPS]:
        run = later[index]
        if run.outcome == "passed" and (is_same(failure.text, run.text) or _is_variant(failure, run.text)):
            return Episode(failure, later[:index], run)
    return Episode(failure, later[: commands[_MAX_STEPS]] if len(commands) > _MAX_STEPS else later)


def routines(commands: list[Event]) -> dict[int, list[list[Event]]]:
    """Return the runs of each frequent sequence of two to four passing commands, by the sequence's hash."""
    by_session: dict[str, list[Event]] = {}
    for event in commands:
        if actions(event.text):
            by_session.setdefault(event.session, []).append(event)
    runs: dict[tuple[str, ...], list[list[Event]]] = {}
    for events in by_session.values():
        shapes = [" && ".join(" ".join(words[:3]) for words in actions(event.text)) for event in events]
        for length in (4, 3, 2):
            for start in range(len(events) - length + 1):
                shape, run = tuple(shapes[start : start + length]), events[start : start + length]
                if len(set(shape)) == length and all(event.outcome == "passed" for event in run):
                    runs.setdefault(shape, []).append(run)
    found = {}
    covered: set[str] = set()
    for shape, seen in sorted(runs.items(), key=lambda item: (-len(item[0]), -len(item[1]))):
        # Test, lint and commit recur in every order and combination. One of their sequences is enough.
        steps = {command for step in shape for command in step.split(" && ")}
        if len(seen) >= _MIN_RUNS and 2 * len(steps & covered) < len(steps):
            covered |= steps
            found[digest("routine", *shape)] = seen
    return found
