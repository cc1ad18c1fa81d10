"""Enabling, listing and merging projects."""

import json
import os
from typing import Annotated, Any

import typer

from observer.commands.context import opened, place_at
from observer.commands.options import Json
from observer.config import settings
from observer.config.settings import Home
from observer.core.errors import ObserverError, UsageError
from observer.core.model import Project
from observer.core.text import counted
from observer.curator import budget, consent
from observer.lessons import projects
from observer.lessons.render.publish import publish
from observer.sources import removed_folders
from observer.store.lessons import Filter
from observer.store.store import Store
from observer.sync import records
from observer.terminal.printing import print_json, say, short_path

# `observer config`.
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


Folder = Annotated[
    str | None,
    typer.Argument(metavar="[PATH]", help="A folder in the project, or its id. Default: this one."),
]
All = Annotated[bool, typer.Option("--all", help="All projects, future ones too.")]
_STATES = {True: "enabled", False: "disabled", None: "not enabled"}

project = typer.Typer(
    help="List projects, or merge two that are one.", no_args_is_help=True, rich_markup_mode=None
)


def _view(store: Store, one: Project) -> dict[str, Any]:
    return {
        "id": one.id,
        "path": one.path,
        "paths": store.projects.paths(one.id),
        "joined": store.vanished.joined_to(one.id),
        "enabled": bool(one.enabled),
        "disabled": one.enabled is False,
        "sessions": len(store.sessions.of_project(one.id)),
        "lessons": store.lessons.count(Filter(projects=[one.id])),
    }


def _switch(path: str | None, everything: bool, enabled: bool, as_json: bool) -> None:
    if path and everything:
        raise UsageError("Give a path or --all, not both.")
    with opened() as store:
        by_id = store.projects.get(path or "")
        place = None if everything or by_id else place_at(path)
        if place and not os.path.isdir(place.checkout) and not store.projects.find(place):
            say(f"Note: {place.checkout} is no folder at present. Check the path.", err=True)
        concerned = projects.set_enabled(store, by_id or place, enabled)
        consent.follow_enabling(store)
        if as_json:
            print_json([_view(store, one) for one in concerned] if everything else _view(store, concerned[0]))
            return
    effect = (
        "The daemon reads new sessions; `observer scan` reads past ones now."
        if enabled
        else "Nothing there is read or sent, and its agents get no lessons."
    )
    say(
        f"{'All projects are' if everything else f'{short_path(concerned[0].path)} is'} "
        f"{_STATES[enabled]}. {effect}"
    )
    for one in (one for one in concerned if enabled and not one.enabled):
        say(f"{short_path(one.path)} stays disabled until you enable it by name.")


def enable(path: Folder = None, everything: All = False, as_json: Json = False) -> None:
    """Let observer read a project's sessions."""
    _switch(path, everything, True, as_json)


def disable(path: Folder = None, everything: All = False, as_json: Json = False) -> None:
    """Stop reading a project, and stop giving its agents lessons."""
    _switch(path, everything, False, as_json)


@project.command("list")
def list_projects(as_json: Json = False) -> None:
    """List the known projects."""
    with opened() as store:
        found = [(one, _view(store, one)) for one in store.projects.all()]
        unplaced = removed_folders.unplaced(store, settings.load(store.home))
    if as_json:
        print_json([view for _, view in found])
        return
    for one, view in found:
        counts = f"  {counted(view['sessions'], 'session')}, {counted(view['lessons'], 'lesson')}"
        counts += f", {counted(len(view['joined']), 'removed folder')} joined" * bool(view["joined"])
        say(
            (f"{one.id}  ", "dim"),
            (f"{_STATES[one.enabled]:<12} ", "green" if one.enabled else "dim"),
            short_path(one.path),
            (counts, "dim"),
        )
    if not found:
        say("No project is known yet. Run `observer enable` in one.")
    if unplaced:
        say("\nThese removed folders could not be placed. To join one to its project:")
    for command in unplaced.values():
        say(f"  {command}", wrap=False)


@project.command()
def merge(
    source: Annotated[str, typer.Argument(help="The path or id of the project that goes.")],
    target: Annotated[str, typer.Argument(help="The path or id of the project that it joins.")],
    as_json: Json = False,
) -> None:
    """Make one project part of another, with its sessions and lessons."""
    with opened() as store:
        joined = (
            store.projects.ensure(place_at(target)) if os.path.isdir(target) else store.projects.named(target)
        )
        # A removed folder whose sessions were never read is no project yet.
        place = place_at(source)
        is_unread = not store.projects.lookup(source) and store.vanished.has_sessions_at(place.checkout)
        joining = store.projects.ensure(place) if is_unread else store.projects.named(source)
        with store.transaction():
            records.note_merge(store, joining, joined)
            store.vanished.end_doubt(joining.path)
        projects.merge(store, joining, joined)
        consent.follow_enabling(store)
        if as_json:
            print_json(_view(store, store.projects.named(joined.id)))
        else:
            say(f"{short_path(joining.path)} is now part of {short_path(joined.path)}.")
