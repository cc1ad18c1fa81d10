"""A lesson's guard in the form that the hook and the backtest evaluate."""

from __future__ import annotations

from typing import TYPE_CHECKING

from observer.core import matching, shell
from observer.core.model import Guard, Lesson
from observer.lessons.guard import asked, patterns
from observer.recall import guards

if TYPE_CHECKING:
    from observer.recall.guards import CommandRule, Globs, Rules


def compiled(guard: Guard, lesson: Lesson) -> Rules:
    spellings = asked.spellings(lesson) if guard.commands or guard.adds else []
    rules = filter(None, map(shell.rule_words, guard.commands))
    commands = tuple(_command_rule(words, guard.without, spellings) for words in rules)
    allowed = tuple(one.text for one in spellings if one.is_code)
    adds = tuple((patterns.required_text(pattern), pattern) for pattern in guard.adds)
    text = (adds, allowed, _globs(guard.in_paths), _globs(guard.except_paths)) if guard.adds else None
    return mode(guard), commands, _globs(guard.paths), text


def mode(guard: Guard) -> str:
    return guards.ONCE if guard.once else guards.BLOCK if guard.block else guards.WARN


def _globs(given: tuple[str, ...]) -> Globs:
    return tuple((matching.longest_literal(glob), glob) for glob in given)


def _command_rule(words: list[str], without: tuple[str, ...], spellings: list[asked.Spelling]) -> CommandRule:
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
