"""Builds the command tree, and its short and long help."""

import importlib
from collections.abc import Callable
from typing import Annotated

import typer
from typer import Argument, Option

from observer import __version__
from observer.core.errors import UsageError
from observer.terminal.printing import say

# Heading, module and commands. A command's module is imported only when it runs.
_GROUPS = (
    ("Setup", "setup", "setup doctor"),
    ("Setup", "settings", "enable disable project config"),
    ("Setup", "demo", "demo"),
    ("Every day", "browse", "review list show search preview"),
    ("Every day", "service", "status dashboard"),
    ("Every day", "report", "report"),
    ("Every day", "tree", "help"),
    ("Learning", "scan", "scan record"),
    ("Learning", "service", "run start stop logs mcp"),
    ("Data", "data", "export import sync forget"),
    ("Lessons", "guard", "guard"),
    ("Lessons", "change", "add edit merge decay"),
)
_PLACES = {name: (heading, module) for heading, module, names in _GROUPS for name in names.split()}
# What a person needs in their first month.
_SHORT_LIST = "setup scan review dashboard status list show add accept edit deactivate guard preview report"
_SUMMARY = "Learns from your corrections to coding agents, so that you make each one once."
# Verbs that people guess, and the commands that do what they mean.
_SYNONYMS = {
    "pin": "edit --pin",
    "unpin": "edit --unpin",
    "reject": "dismiss",
    "ls": "list",
    "find": "search",
    "remember": "add",
    "combine": "evolve",
    "init": "setup",
    "inbox": "review",
}

Command = Callable[..., None] | typer.Typer


def commands(only: str = "") -> dict[str, tuple[str, Command]]:
    """Return each command with its heading. If `only` names one, the others are not loaded."""
    if only in _PLACES:
        return {only: _load(only)}
    from observer.commands.change import command_for
    from observer.lessons.actions import ACTIONS

    actions = {name: ("Lessons", command_for(action)) for name, action in ACTIONS.items() if action.help}
    return {only: actions[only]} if only in actions else {name: _load(name) for name in _PLACES} | actions


def _load(name: str) -> tuple[str, Command]:
    heading, module_name = _PLACES[name]
    module = importlib.import_module(f"observer.commands.{module_name}")
    return heading, getattr(module, f"{name}_", None) or getattr(module, name)


def help_(
    command: Annotated[list[str] | None, Argument(metavar="[COMMAND]", help="Show its flags.")] = None,
    everything: Annotated[bool, Option("--all", help="List every command.")] = False,
) -> None:
    """Show help for a command."""
    if command:
        build(command[0])([*command, "--help"], prog_name="observer")
    known = commands()
    say(f"Usage: observer COMMAND [OPTIONS]\n\n{_SUMMARY}")
    last_heading = ""
    for name in known if everything else _SHORT_LIST.split():
        group, target = known[name]
        heading = group if everything else "Commands"
        if heading != last_heading:
            say((f"\n{heading}:", "bold"))
            last_heading = heading
        summary = (target.info.help if isinstance(target, typer.Typer) else target.__doc__) or ""
        say((f"  {name:<12}", "cyan"), summary.partition("\n")[0].partition(". ")[0].rstrip("."), indent=14)
    if everything:
        say("\nOptions: --version, --install-completion, --show-completion")
    else:
        say("\nNew here? Run `observer setup` in a project. `observer help --all` lists more.")


def _print_version(wanted: bool) -> None:
    if wanted:
        typer.echo(f"observer {__version__}")
        raise typer.Exit


def _root(
    version: Annotated[bool, Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    """Declare the options that come before a command."""


def build(only: str = "") -> typer.Typer:
    found = commands(only)
    app = typer.Typer(
        add_completion=only not in found,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    app.callback(help=_SUMMARY)(_root)
    for name, (_, command) in found.items():
        if isinstance(command, typer.Typer):
            app.add_typer(command, name=name)
        else:
            app.command(name)(command)
    return app


def resolve(arguments: list[str]) -> list[str]:
    """Replace a guessed verb with its command, or say which commands it might mean."""
    verb = arguments[0] if arguments else ""
    if verb in ("remove", "rm", "delete"):  # one of their meanings cannot be undone, so none is run
        lesson = next((word for word in arguments[1:] if not word.startswith("-")), "ID")
        raise UsageError(
            f"There is no `observer {verb}`. Choose one:\n"
            f"  observer dismiss {lesson}          rejects a candidate\n"
            f"  observer deactivate {lesson}       stops giving a lesson to agents\n"
            f"  observer forget --lesson {lesson}  deletes a lesson permanently"
        )
    if verb == "forget" and arguments[1:] and not arguments[1].startswith("-"):
        example = f"`observer forget --lesson {arguments[1]}`"
        raise UsageError(f"Put --lesson, --session or --project before the id, as in {example}.")
    if verb in _SYNONYMS:
        say((f"Running `observer {_SYNONYMS[verb]}`.", "dim"), err=True)
        return [*_SYNONYMS[verb].split(), *arguments[1:]]
    return arguments
