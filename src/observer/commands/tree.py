"""Builds the command tree, and its short and long help."""

import importlib
from collections.abc import Callable
from typing import Annotated

import typer

from observer.core.errors import UsageError
from observer.terminal.printing import say

# Heading, module and commands. A command's module is imported only when it runs.
GROUPS = (
    ("Set-up", "setup", "setup doctor"),
    ("Set-up", "settings", "enable disable project"),
    ("Set-up", "settings", "config"),
    ("Set-up", "demo", "demo"),
    ("Every day", "service", "status"),
    ("Every day", "review", "review"),
    ("Every day", "review", "dashboard"),
    ("Every day", "browse", "list show search"),
    ("Every day", "change", "add"),
    ("Every day", "browse", "preview"),
    ("Every day", "report", "report"),
    ("Every day", "tree", "help"),
    ("Learning", "scan", "scan"),
    ("Learning", "service", "run start stop logs"),
    ("Learning", "scan", "record"),
    ("Data", "data", "export import"),
    ("Data", "data", "sync"),
    ("Data", "data", "forget"),
    ("Data", "review", "mcp"),
    ("Lessons", "change", "edit merge"),
    ("Lessons", "change", "guard"),
    ("Lessons", "change", "decay"),
)
_WRITTEN = {name: (heading, module) for heading, module, names in GROUPS for name in names.split()}
# What a person needs in their first month.
SHORT_LIST = "setup scan review dashboard status list show add accept edit guard preview report help"
SUMMARY = "Learns from your corrections to coding agents, so that you make each one once."

Command = Callable[..., None] | typer.Typer


def commands(only: str = "") -> dict[str, tuple[str, Command]]:
    """Each command with its heading. If `only` names one, the others are not loaded."""
    found: dict[str, tuple[str, Command]] = {}
    if only not in _WRITTEN:
        from observer.commands.change import command_for
        from observer.lessons.actions import ACTIONS

        found = {name: ("Lessons", command_for(action)) for name, action in ACTIONS.items() if action.help}
        if only in found:
            return {only: found[only]}
    written = {}
    for name in [only] if only in _WRITTEN else _WRITTEN:
        heading, module_name = _WRITTEN[name]
        module = importlib.import_module(f"observer.commands.{module_name}")
        written[name] = (heading, getattr(module, f"{name}_", None) or getattr(module, name))
    return written | found


def help_(
    command: Annotated[list[str] | None, typer.Argument(metavar="[COMMAND]", help="Show its flags.")] = None,
    everything: Annotated[bool, typer.Option("--all", help="List every command.")] = False,
) -> None:
    """Show a command's flags; with --all, list every command."""
    if command:
        build(command[0])([*command, "--help"], prog_name="observer")
    known = commands()
    say(f"Usage: observer COMMAND [OPTIONS]\n\n{SUMMARY}")
    last_heading = ""
    for name in known if everything else SHORT_LIST.split():
        heading, one = known[name]
        if (heading := heading if everything else "Commands") != last_heading:
            say((f"\n{(last_heading := heading)}:", "bold"))
        summary = (one.info.help if isinstance(one, typer.Typer) else one.__doc__) or ""
        say((f"  {name:<12}", "cyan"), summary.partition("\n")[0].partition(". ")[0].rstrip("."), indent=14)
    if everything:
        say("\nOptions: --version, --install-completion, --show-completion")
    else:
        say("\nNew here? Run `observer setup` in a project. `observer help --all` has the rest.")


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        typer.echo(f"observer {version('lesson-observer')}")
        raise typer.Exit


def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """The options that stand before any command."""


def build(only: str = "") -> typer.Typer:
    found = commands(only)
    app = typer.Typer(
        add_completion=only not in found,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    app.callback(help=SUMMARY)(_root)
    for name, (_, command) in found.items():
        if isinstance(command, typer.Typer):
            app.add_typer(command, name=name)
        else:
            app.command(name)(command)
    return app


# Verbs that people guess, and the commands that do what they mean.
_SYNONYMS = {
    "pin": ["edit", "--pin"],
    "unpin": ["edit", "--unpin"],
    "reject": ["dismiss"],
    "ls": ["list"],
    "find": ["search"],
    "remember": ["add"],
    "combine": ["evolve"],
    "init": ["setup"],
    "inbox": ["review"],
}
# These have several meanings, one of which cannot be undone, so none is run.
_REMOVALS = ("remove", "rm", "delete")


def resolve(arguments: list[str]) -> list[str]:
    """The arguments with a guessed verb replaced by its command."""
    verb = arguments[0] if arguments else ""
    if verb in _REMOVALS:
        lesson = next((word for word in arguments[1:] if not word.startswith("-")), "ID")
        raise UsageError(
            f"There is no `observer {verb}`. Choose one:\n"
            f"  observer dismiss {lesson}          rejects a lesson that waits\n"
            f"  observer deactivate {lesson}       takes an active one from the agent\n"
            f"  observer forget --lesson {lesson}  erases one for good"
        )
    if verb == "forget" and arguments[1:] and not arguments[1].startswith("-"):
        raise UsageError(
            f"Say what {arguments[1]} is: `observer forget --lesson {arguments[1]}`, "
            "or with --session or --project."
        )
    if verb in _SYNONYMS:
        say((f"That is `observer {' '.join(_SYNONYMS[verb])}`.", "dim"), err=True)
        return [*_SYNONYMS[verb], *arguments[1:]]
    return arguments
