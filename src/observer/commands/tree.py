"""Builds the command tree."""

import importlib
from typing import Annotated

import typer

# Help panel, module and commands. A command's module is imported only when it runs.
GROUPS = (
    ("Every day", "daemon", "status"),
    ("Every day", "review", "review"),
    ("Every day", "serve", "dashboard"),
    ("Every day", "browse", "list show search add"),
    ("Every day", "report", "report"),
    ("Set-up", "setup", "setup doctor"),
    ("Set-up", "configure", "enable disable project config"),
    ("Set-up", "demo", "demo"),
    ("Learning", "scan", "scan"),
    ("Learning", "daemon", "run start stop logs"),
    ("Learning", "record", "record"),
    (
        "Lessons",
        "lifecycle",
        "accept approve defer dismiss materialize activate deactivate restore keep archive",
    ),
    ("Lessons", "revise", "promote evolve edit undo confirm contradict decay"),
    ("Lessons", "guard", "guard"),
    ("Data", "data", "export import forget"),
    ("Data", "serve", "mcp"),
)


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
    """Learns from your corrections to coding agents, so that you make each one once.

    New here? Try `observer demo`, then run `observer setup` in a project.
    """


def build(only: str = "") -> typer.Typer:
    commands = {name: (panel, module) for panel, module, names in GROUPS for name in names.split()}
    app = typer.Typer(
        no_args_is_help=True,
        add_completion=only not in commands,
        pretty_exceptions_enable=False,
        rich_markup_mode="markdown",
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    app.callback()(_root)
    for name in [only] if only in commands else commands:
        panel, module_name = commands[name]
        module = importlib.import_module(f"observer.commands.{module_name}")
        command = getattr(module, f"{name}_" if name in ("list", "import") else name)
        if isinstance(command, typer.Typer):
            app.add_typer(command, name=name, rich_help_panel=panel)
        else:
            app.command(name, rich_help_panel=panel)(command)
    return app
