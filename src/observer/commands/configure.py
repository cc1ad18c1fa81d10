"""`observer config`."""

import json
import os
from typing import Annotated

import typer

from observer.commands.context import opened
from observer.commands.options import Json
from observer.config import settings
from observer.config.settings import Home
from observer.core.errors import ObserverError
from observer.curator import budget, consent
from observer.lessons.render.publish import publish
from observer.terminal.printing import print_json, say

Key = Annotated[
    str,
    typer.Argument(help="Such as curator.backend.", autocompletion=lambda: list(settings.Settings().flat())),
]

config = typer.Typer(help="Read and change settings.", no_args_is_help=True, rich_markup_mode=None)


@config.command()
def get(
    key: Annotated[str | None, typer.Argument(help="One setting. Default: all.")] = None,
    as_json: Json = False,
) -> None:
    """Print settings as they apply, overrides included."""
    values = settings.load(Home()).flat()
    if key:
        settings.require_key(key, "the command")
    if as_json:
        print_json(values[key] if key else values)
    elif key:
        say(values[key] if isinstance(values[key], str) else json.dumps(values[key]), wrap=False)
    else:
        for name, value in values.items():
            overridden = (
                f"  # from {settings.variable(name)}" if settings.variable(name) in os.environ else ""
            )
            say(f"{name} = {json.dumps(value, ensure_ascii=False)}", (overridden, "dim"), wrap=False)


@config.command("set", context_settings={"ignore_unknown_options": True})
def set_value(
    key: Key,
    value: Annotated[str, typer.Argument(help="For a list, values between commas.")],
    as_json: Json = False,
) -> None:
    """Change a setting in config.toml. A running daemon follows."""
    saved = settings.save(Home(), key, value)
    try:
        with opened() as store:
            if key == "curator.backend":
                consent.choose(store, settings.load(store.home, overrides=False))
                recipient = consent.agreed_recipient(
                    store, settings.load(store.home, overrides=False).curator
                )
            if key.startswith("curator."):
                budget.reset_backoff(store)
            publish(store)
    except ObserverError as error:
        raise ObserverError(f"{key} was saved, but: {error}") from None
    if as_json:
        print_json({key: saved})
    else:
        say(f"{key} = {json.dumps(saved, ensure_ascii=False)}")
    if settings.variable(key) in os.environ:
        say(f"{settings.variable(key)} overrides it in this shell.", err=True)
    if key == "curator.backend" and saved != "offline":
        say(
            f"From now on, redacted excerpts of enabled projects go to {recipient or 'that model'}. "
            "`observer scan --dry-run` shows them.",
            err=True,
        )
