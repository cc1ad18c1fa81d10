"""Whether a tool call needs the user's approval: it changes what is delivered, guarded, read or sent.

This is an allowlist, so a new command needs approval until it is added here. It stops an eager agent or a
prompt injection, but is not a sandbox.
"""

import os

from observer.agents.spec import AGENTS
from observer.core import shell
from observer.recall.guards import read_text

TYPE_CHECKING = False
if TYPE_CHECKING:
    from observer.core.shell import Command
    from observer.recall.guards import ToolCall

# Allowed with any options.
FREE = (
    *("status", "doctor", "list", "ls", "show", "search", "find", "preview", "report", "logs", "help"),
    *("config get", "project list", "record"),
)
# Each is allowed with its option, which makes it only print.
FREE_WITH = {"review": "--json"} | dict.fromkeys(("guard", "decay", "scan", "setup"), "--dry-run")
# The options of an `add` that only puts a candidate in review. Each takes a value.
PLAIN_ADD = (
    *("--kind", "--source", "--project", "--when-path", "--when-command", "--question", "--trigger", "--why"),
    *("--command", "--error", "--step", "--check", "--avoids", "--dead-end"),
)
# Options without a value. After any other, `--help` or `--dry-run` may be that option's value.
SWITCHES = ("--json", "--once", "--block", "--off", "--all", "--yes", "-y", "--remove", "--no-service")

_PROGRAMS = ("observer", "lesson-observer", "observer.__main__")
# They change no file that they name, other than by what `Command.written` finds.
_READERS = """cat head tail less more ls tree stat file du df wc grep egrep rg jq diff cmp sort cut awk sed
find cp cd pushd echo printf test [ [[ realpath readlink dirname basename strings xxd shasum sha256sum for
read Get-Content Get-ChildItem Test-Path Select-String"""
# In an agent's settings: our hook, an override of our settings, and each agent's switch for all hooks.
_SETTINGS_MARKS = (
    "/bin/hook ",
    "OBSERVER_",
    *(mark for agent in AGENTS.values() for mark in agent.hooks_off_marks),
)
_MAX_SHOWN_CHARS = 2000


def reason(call: "ToolCall", home: str, *, asks: bool) -> str:
    """Return why the call is stopped, as a question to the user or as a refusal. Return "" if it may run."""
    if commands := _restricted_commands(call):
        typed = " and ".join(f"`{command}`" for command in commands[:4])
        what = f"{typed} can change what observer delivers, guards, reads or sends"
        remedy = "they can type that themselves, in a terminal or here after `!`"
    elif path := _restricted_file(call, home):
        what = f"this call can change {path}, which controls observer"
        remedy = "they can change the file themselves, or a setting with `observer config set KEY VALUE`"
    else:
        return ""
    if asks:
        return f"Only the user decides: {what}."
    return (
        f"Not run, since only the user decides: {what}. Do not work around this. Tell the user that {remedy}."
    )


def _restricted_commands(call: "ToolCall") -> list[str]:
    """Return the call's `observer` commands that only the user may run, as the user would type them."""
    found = []
    for command in call.commands():
        for _, (program, *arguments) in shell.wrapper_layers(command.words)[-1:]:
            if program.startswith("python") and arguments:  # given our script by its path
                program = os.path.basename(arguments.pop(0))
            is_ours = program in _PROGRAMS and not _is_project_script(call, command, len(arguments))
            if is_ours and not is_free(arguments):
                found.append(_printable(" ".join(["observer", *map(_quoted, arguments)])))
    return found


def is_free(arguments: list[str]) -> bool:
    verb = arguments[0] if arguments else "help"
    if verb in FREE or " ".join(arguments[:2]) in FREE:
        return True
    if arguments in (["--version"], ["--show-completion"], ["config"], ["project"]):
        return True
    if any(_has_switch(arguments, flag) for flag in ("--help", "-h", FREE_WITH.get(verb)) if flag):
        return True
    return verb in ("add", "remember") and _is_plain_add(arguments[1:])


def _restricted_file(call: "ToolCall", home: str) -> str:
    """Return a file that the call changes: one of ours, or an agent's settings that concern our hooks."""
    changed = [(edit.path, edit.old, edit.new) for edit in call.edits]
    for command in call.commands():
        changed += [(path, "", call.command) for path in _touched(command, call.folder)]
    own = (f"{home}/", f"{os.path.realpath(home)}/")
    for name, old, new in changed:
        for path in call.paths(name):
            if f"{path}/".startswith(own):
                return _printable(path)
            if _is_agents_settings(call, path):
                before = read_text(path) if old is None else old
                is_all_ours = os.path.basename(path).startswith("observer.")
                if is_all_ours or any(before.count(mark) != new.count(mark) for mark in _SETTINGS_MARKS):
                    return _printable(path)
    return ""


def _has_switch(arguments: list[str], switch: str) -> bool:
    before = arguments[: arguments.index(switch)] if switch in arguments else ["--"]
    last = before[-1] if before else ""
    return "--" not in before and (not last.startswith("-") or "=" in last or last in SWITCHES)


def _is_plain_add(arguments: list[str]) -> bool:
    texts, words = [], iter(arguments)
    for word in words:
        option, has_value, _ = word.partition("=")
        if word == "--":
            texts += list(words)
        elif not word.startswith("-"):
            texts.append(word)
        elif option in PLAIN_ADD:
            if not has_value:
                next(words, "")
        elif word != "--json":
            return False
    return len(texts) <= 1  # a second one is a variable, which may hold options


def _is_project_script(call: "ToolCall", command: "Command", argument_count: int) -> bool:
    """Return whether the program is a file of the project's own that is also called observer."""
    word = command.words[-argument_count - 1]
    path = os.path.realpath(command.resolve(word, call.folder))
    is_projects = "/" in word and path.startswith(call.checkout(path) + "/") and os.path.isfile(path)
    return is_projects and "observer.cli" not in read_text(path, 4096)


def _touched(command: "Command", start: str) -> list[str]:
    """Return the files that the command writes and, unless it is known only to read, all that it names."""
    paths = command.written(start)
    for _, (program, *arguments) in shell.wrapper_layers(command.words)[-1:]:
        only_reads = program in _READERS.split() and "-delete" not in arguments
        if "-exec" in command.words and not only_reads:
            arguments = command.words[1:]  # with the folder that find searches
        if not (only_reads or program in _PROGRAMS or "-readonly" in arguments):
            words = (word for word in arguments if word and not word.startswith("-"))
            named = (command.resolve(word, start) for word in words)
            paths += [path for path in named if "*" in path or os.path.lexists(path)]
    return paths


def _is_agents_settings(call: "ToolCall", path: str) -> bool:
    return path.endswith((".json", ".toml", ".js")) and any(
        path in call.paths(file)
        for agent in AGENTS.values()
        for file in (agent.hooks_file(), *agent.settings_files(call.checkout(path)))
    )


def _quoted(word: str) -> str:
    """Quote a word for the shell. shlex would import re."""
    is_plain = word and all(char.isalnum() or char in "-_=.,:/@+~" for char in word)
    return word if is_plain else "'" + word.replace("'", "'\\''") + "'"


def _printable(text: str) -> str:
    shown = "".join(char if char.isprintable() else " " for char in text[:_MAX_SHOWN_CHARS])
    return f"{shown}…" if len(text) > _MAX_SHOWN_CHARS else shown
