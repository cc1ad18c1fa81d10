"""The commands that change settings: `config`, `enable`, `disable` and `project`."""

import json
import os
from typing import Annotated, Any

import typer
from typer import Argument, Option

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

Key = Annotated[
    str, Argument(help="Such as curator.backend.", autocompletion=lambda: list(settings.Settings().flat()))
]
Folder = Annotated[str | None, Argument(metavar="[PATH]", help="A project's folder or id. Default: here.")]
All = Annotated[bool, Option("--all", help="All projects, including future ones.")]
_STATES = {True: "enabled", False: "disabled", None: "not enabled"}

config = typer.Typer(help="Read and change settings.", no_args_is_help=True)
project = typer.Typer(help="List or merge projects.", no_args_is_help=True)


@config.command()
def get(
    key: Annotated[str | None, Argument(help="One setting. Default: all.")] = None,
    as_json: Json = False,
) -> None:
    """Print the effective settings."""
    values = settings.load(Home()).flat()
    if key:
        settings.require_key(key, "the command")
    if as_json:
        print_json(values[key] if key else values)
    elif key:
        say(values[key] if isinstance(values[key], str) else json.dumps(values[key]), wrap=False)
    else:
        for name, value in values.items():
            variable = settings.variable(name)
            overridden = f"  # from {variable}" if variable in os.environ else ""
            say(f"{name} = {json.dumps(value, ensure_ascii=False)}", (overridden, "dim"), wrap=False)


@config.command("set", context_settings={"ignore_unknown_options": True})
def set_value(
    key: Key,
    value: Annotated[str, Argument(help="For a list, comma-separated values.")],
    as_json: Json = False,
) -> None:
    """Change a setting. A running daemon picks it up."""
    saved = settings.save(Home(), key, value)
    try:
        with opened() as store:
            if key == "curator.backend":
                chosen = settings.load(store.home, overrides=False)
                consent.choose(store, chosen)
                recipient = consent.agreed_recipient(store, chosen.curator)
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


def _view(store: Store, known: Project) -> dict[str, Any]:
    return {
        "id": known.id,
        "path": known.path,
        "paths": store.projects.paths(known.id),
        "joined": store.removed_folders.joined_to(known.id),
        "enabled": bool(known.enabled),
        "disabled": known.enabled is False,
        "sessions": len(store.sessions.of_project(known.id)),
        "lessons": store.lessons.count(Filter(projects=[known.id])),
    }


def _set_enabled(path: str | None, everything: bool, enabled: bool, as_json: bool) -> None:
    if path and everything:
        raise UsageError("Give a path or --all, not both.")
    with opened() as store:
        by_id = store.projects.get(path or "")
        place = None if everything or by_id else place_at(path)
        if place and not os.path.isdir(place.checkout) and not store.projects.find(place):
            say(f"Note: {place.checkout} does not exist at present. Check the path.", err=True)
        affected = projects.set_enabled(store, by_id or place, enabled)
        consent.follow_enabling(store)
        if as_json:
            views = [_view(store, known) for known in affected]
            print_json(views if everything else views[0])
            return
    effect = (
        "The daemon reads new sessions; `observer scan` reads past ones now."
        if enabled
        else "Nothing there is read or sent, and its agents get no lessons."
    )
    subject = "All projects are" if everything else f"{short_path(affected[0].path)} is"
    say(f"{subject} {_STATES[enabled]}. {effect}")
    for known in affected:
        if enabled and not known.enabled:
            say(f"{short_path(known.path)} stays disabled until you enable it by name.")


def enable(path: Folder = None, everything: All = False, as_json: Json = False) -> None:
    """Start reading a project's sessions."""
    _set_enabled(path, everything, True, as_json)


def disable(path: Folder = None, everything: All = False, as_json: Json = False) -> None:
    """Stop reading a project and giving its agents lessons."""
    _set_enabled(path, everything, False, as_json)


@project.command("list")
def list_projects(as_json: Json = False) -> None:
    """List known projects."""
    with opened() as store:
        found = [(known, _view(store, known)) for known in store.projects.all()]
        unplaced = removed_folders.unplaced(store, settings.load(store.home))
    if as_json:
        print_json([view for _, view in found])
        return
    for known, view in found:
        counts = f"  {counted(view['sessions'], 'session')}, {counted(view['lessons'], 'lesson')}"
        if view["joined"]:
            counts += f", {counted(len(view['joined']), 'removed folder')} joined"
        state = f"{_STATES[known.enabled]:<12} ", "green" if known.enabled else "dim"
        say((f"{known.id}  ", "dim"), state, short_path(known.path), (counts, "dim"))
    if not found:
        say("No project is known yet. Run `observer enable` in one.")
    if unplaced:
        say("\nThese removed folders match no known project. To assign one:")
    for command in unplaced.values():
        say(f"  {command}", wrap=False)


@project.command()
def merge(
    source: Annotated[str, Argument(help="The path or id of the project to merge.")],
    target: Annotated[str, Argument(help="The path or id of the project to keep.")],
    as_json: Json = False,
) -> None:
    """Merge a project's sessions and lessons into another."""
    with opened() as store:
        known = store.projects
        joined = known.ensure(place_at(target)) if os.path.isdir(target) else known.named(target)
        # A removed folder whose sessions were never read is not a project yet.
        place = place_at(source)
        is_unread = not known.lookup(source) and store.removed_folders.has_sessions_at(place.checkout)
        joining = known.ensure(place) if is_unread else known.named(source)
        with store.transaction():
            records.note_merge(store, joining, joined)
            store.removed_folders.end_doubt(joining.path)
        projects.merge(store, joining, joined)
        consent.follow_enabling(store)
        if as_json:
            print_json(_view(store, store.projects.named(joined.id)))
        else:
            say(f"{short_path(joining.path)} is now part of {short_path(joined.path)}.")
