"""Writes docs/commands.md from the commands' own help."""

from collections import Counter

import typer

from observer.commands.tree import build, commands

HEAD = """# Commands

Generated from `--help` by `make docs`.

Results go to stdout and progress to stderr. Exit code 0 is success, 1 a failure, and 2 a usage error.
Nothing prompts without a terminal. Commands that print data take [`--json`](formats.md#json-output).
A lesson id may be shortened to a unique prefix. With several `IDS`, a command changes all or none, and
`--json` prints an array.
`observer --install-completion` adds shell completion.
"""


def _leaves(name, command):
    subcommands = getattr(command, "commands", {})
    return [(f"{name} {sub}", one) for sub, one in subcommands.items()] or [(name, command)]


def _options(command):
    """Return each option's names and help text."""
    options = (one for one in command.params if one.param_type_name == "option" and one.opts != ["--json"])
    return [("/".join(one.opts + one.secondary_opts), one.help) for one in options]


def _bullets(options):
    return [""] * bool(options) + [f"- `{names}`: {text}" for names, text in options]


def _describe(name, command, shared):
    arguments = [one for one in command.params if one.param_type_name == "argument"]
    usage = [name, *(one.name.upper() if one.required else f"[{one.name.upper()}]" for one in arguments)]
    usage += [f"[{option[0]}]" for option in _options(command) if option in shared]
    own = [option for option in _options(command) if option not in shared]
    return ["", f"**`{' '.join(usage)}`**: {' '.join(command.help.split())}", *_bullets(own)]


def reference():
    tree, headings = typer.main.get_command(build()).commands, commands()
    leaves = [(headings[name][0], *leaf) for name, one in tree.items() for leaf in _leaves(name, one)]
    uses = Counter(option for *_, command in leaves for option in _options(command))
    shared = sorted(option for option, count in uses.items() if count > 1)
    panels = {}
    for heading, name, command in leaves:
        panels.setdefault(heading, []).extend(_describe(name, command, shared))
    panels["Shared options"] = _bullets(shared)
    return HEAD + "".join("\n".join(["", f"## {panel}", *lines, ""]) for panel, lines in panels.items())


if __name__ == "__main__":
    print(reference(), end="")
