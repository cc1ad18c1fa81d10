"""Writes docs/commands.md from the commands' own help."""

import typer

from observer.commands.tree import build, commands

HEAD = """# Commands

Generated from `--help` by `make docs`.

Results go to stdout and progress to stderr. Exit 0 is success, 1 a failure or an unhealthy `status`, and 2 a
usage error. Nothing prompts without a terminal. Every command that prints data takes `--json`; see
[formats](formats.md#json-output). A lesson's id may be shortened to any start that is unique.
An action takes several ids: it is done to all or none, and `--json` then prints an array.
`observer --install-completion` adds shell completion, for ids too.
"""


def _describe(name, command):
    if subcommands := getattr(command, "commands", None):
        return [line for sub, one in subcommands.items() for line in _describe(f"{name} {sub}", one)]
    arguments = [one for one in command.params if one.param_type_name == "argument"]
    usage = " ".join(
        [name, *(one.name.upper() if one.required else f"[{one.name.upper()}]" for one in arguments)]
    )
    lines = ["", f"### `observer {usage}`", "", " ".join(command.help.split())]
    options = [one for one in command.params if one not in arguments and one.opts != ["--json"]]
    return (
        lines
        + [""] * bool(options)
        + [f"- `{'`, `'.join(one.opts + one.secondary_opts)}`: {one.help}" for one in options]
    )


def reference():
    panels, headings = {}, commands()
    for name, command in typer.main.get_command(build()).commands.items():
        panels.setdefault(headings[name][0], []).extend(_describe(name, command))
    return HEAD + "".join("\n".join(["", f"## {panel}", *lines, ""]) for panel, lines in panels.items())


if __name__ == "__main__":
    print(reference(), end="")
