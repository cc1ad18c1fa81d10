"""Describes the interface that a release promises to keep: commands, flags, settings and JSON keys.

Run as a script by a release, in a copy of its fixture home, it prints that release's interface.
"""

import json
import subprocess
import sys
from pathlib import Path

import typer

from observer.commands.tree import build

PROJECT = "/home/dev/shop"


def flags(command=None, name=""):
    command = command or typer.main.get_command(build())
    options = [one for one in command.params if one.param_type_name == "option"]
    found = {name: sorted(flag for one in options for flag in one.opts + one.secondary_opts)}
    for sub, one in getattr(command, "commands", {}).items():
        found |= flags(one, f"{name} {sub}".strip())
    return found


def key_paths(value, path=""):
    if isinstance(value, dict):
        return {
            found
            for key, item in value.items()
            if " " not in key  # such a key is data, as a verdict is
            for found in {f"{path}.{key}", *key_paths(item, f"{path}.{key}")}
        }
    return (
        {found for item in value for found in key_paths(item, f"{path}[]")}
        if isinstance(value, list)
        else set()
    )


def json_keys(ask):
    """`ask` runs a command with --json, and returns what it printed."""
    ids = {lesson["text"]: lesson["id"] for lesson in ask("list", "--all")}
    guarded, waiting = ids["Use pnpm instead of npm."], ids["Keep the changelog short."]
    commands = {
        "status": ["status"],
        "doctor": ["doctor"],
        "list": ["list", "--all"],
        "search": ["search", "pnpm"],
        "review": ["review"],
        "show": ["show", guarded],
        "report": ["report"],
        "config get": ["config", "get"],
        "project list": ["project", "list"],
        "guard --dry-run": ["guard", guarded, "--command", "npm", "--dry-run"],
        "guard": ["guard", guarded, "--path", "package-lock.json"],
        "decay": ["decay", "--dry-run"],
        "accept": ["accept", waiting],
        "undo": ["undo", waiting],
        "evolve": ["evolve", guarded, waiting],
        "add": ["add", "Sign tags.", "--global"],
        "record": ["record", "make", "--error", "no rule", "--hint", "Run configure.", "--project", PROJECT],
        "scan": ["scan"],
        "scan --dry-run": ["scan", "--dry-run"],
        "setup": ["setup", "--dry-run"],
        "enable": ["enable"],
        "export": ["export"],
        "forget": ["forget", "--lesson", waiting, "--yes"],
    }
    return {name: sorted(key_paths(ask(*arguments))) for name, arguments in commands.items()}


def _ask(*arguments):
    command = [Path(sys.executable).with_name("observer"), *arguments, "--json"]
    return json.loads(subprocess.run(command, capture_output=True).stdout)


if __name__ == "__main__":
    interface = {"flags": flags(), "json": json_keys(_ask)}
    print(
        json.dumps(
            {
                part: {name: " ".join(words) for name, words in found.items()}
                for part, found in interface.items()
            },
            indent=1,
        )
    )
