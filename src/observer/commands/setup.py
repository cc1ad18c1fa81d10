"""Installing, removing and checking."""

import platform
import sys
from contextlib import AbstractContextManager, nullcontext
from importlib.metadata import version
from pathlib import Path
from typing import Annotated

import typer
from msgspec.structs import replace

from observer.agents import installed
from observer.commands import choose_curator
from observer.commands.context import opened, place_at
from observer.commands.options import Json, Yes, agreed, is_interactive
from observer.commands.printing import print_json, say, short_path
from observer.commands.scan import scan
from observer.config import settings
from observer.config.backends import BACKENDS
from observer.config.paths import Home
from observer.core.agents import AGENTS, DEFAULT_AGENT, Agent
from observer.core.errors import UsageError
from observer.core.project import Place
from observer.core.wording import either
from observer.curator import consent
from observer.install import curators, installation
from observer.install import doctor as checks
from observer.install.installation import Choices, Plan
from observer.install.steps import Obstacle
from observer.lessons.render.publish import publish
from observer.store.store import Store

OFFLINE_NOTE = "It misses most lessons: `observer setup` in a terminal, or --curator NAME, chooses a model."


def setup(
    curator: Annotated[str | None, typer.Option(metavar="NAME", help=f"{either(BACKENDS)}.")] = None,
    agent: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help=f"{either(AGENTS)}. Default: all found."),
    ] = None,
    capture: Annotated[
        bool, typer.Option("--capture", help="Also log tool calls, for sessions that keep no transcript.")
    ] = False,
    no_service: Annotated[
        bool, typer.Option("--no-service", help="Do not install or start the daemon.")
    ] = False,
    yes: Yes = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only show what would change.")] = False,
    remove: Annotated[
        bool, typer.Option("--remove", help="Take the hooks and the service out. Lessons stay.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Connect your agents, enable this project and start the daemon."""
    home, asks = Home(), is_interactive() and not yes and not dry_run and not as_json
    settings.load(home).with_backend(curator)  # a mistake in either is an error before anything else
    named = _named_agents(agent or [])
    if remove:
        agents = installation.profiles_to_remove(home, named)
        with _store_if_any(home) as store:
            plan = installation.plan_removal(home, store, agents, everything=not named)
        done = f"Removed. Your lessons and history are still in {home.root}."
        is_agreed = _show_and_ask(plan, yes=yes, dry_run=dry_run, as_json=as_json)
        raise typer.Exit(_carry_out(plan, done, is_agreed=is_agreed, dry_run=dry_run, as_json=as_json))

    agents, place = _profiles(home, named), place_at()
    project = None if Path.home().resolve().is_relative_to(place.root) else place
    say(f"Agents: {', '.join(map(_title, agents))}", err=as_json)
    failed: set[str] = set()
    while True:
        chosen = _curator(home, None if failed else curator, failed, asks=asks, as_json=as_json)
        choices = Choices(agents, chosen, is_interactive(), project, capture, not no_service)
        with _store_if_any(home) as store:
            plan = installation.plan(home, store, choices)
        is_agreed = _show_and_ask(plan, yes=yes, dry_run=dry_run, as_json=as_json)
        if not (asks and is_agreed and chosen and chosen.uses_model):
            break
        with opened() as store:
            if choose_curator.works(store, replace(settings.load(home), curator=chosen)):
                break
        say("Nothing was changed.")
        failed.add(chosen.backend)
    exit_code = _carry_out(plan, "Set up.", is_agreed=is_agreed, dry_run=dry_run, as_json=as_json)
    if not dry_run and (is_agreed or not plan.changes):
        _say_what_hooks_lack(home, agents, plan, as_json=as_json)
        if not project:
            say("This folder is no project, so none was enabled. Run `observer enable` in one.", err=as_json)
        elif is_agreed:
            _offer_scan(home, project, asks=asks, as_json=as_json)
    raise typer.Exit(exit_code)


def _named_agents(names: list[str]) -> list[Agent]:
    known = {name: agent for agent in AGENTS.values() for name in (agent.name, *agent.aliases)}
    if unknown := set(names) - known.keys():
        raise UsageError(f"Unknown agent {unknown.pop()}. Choose from {', '.join(AGENTS)}.")
    return [known[name] for name in names]


def _profiles(home: Home, named: list[Agent]) -> list[Agent]:
    if found := installation.profiles_to_set_up(home, named):
        return found
    say(f"No agent was found, so this sets up {DEFAULT_AGENT.title}. --agent names another.", err=True)
    return installation.profiles_to_set_up(home, [DEFAULT_AGENT])


def _title(profile: Agent) -> str:
    return f"{profile.title} ({short_path(profile.folder())})" if profile.moved_to() else profile.title


def _store_if_any(home: Home) -> AbstractContextManager[Store | None]:
    return Store(home) if home.database.exists() else nullcontext()


def _has_full_consent(home: Home, chosen: settings.Settings) -> bool:
    with _store_if_any(home) as store:
        return bool(store and consent.covers_personal_files(store, chosen))


def _curator(
    home: Home, name: str | None, failed: set[str], *, asks: bool, as_json: bool
) -> settings.Curator | None:
    """The curator that the user chooses now, if any, after saying what a model is sent."""
    present = settings.load(home)
    chosen: settings.Curator | None
    if name:
        chosen = present.with_backend(name).curator
        if asks and chosen.uses_model:
            chosen = choose_curator.complete(home, curators.offer_of(home, present, name))
            chosen = chosen or choose_curator.ask(home, present, failed)
        elif lacking := curators.missing(home, chosen):
            say((f"The {name} curator cannot work yet. {' '.join(lacking)}", "yellow"), err=True)
    else:
        is_settled = not failed and _has_full_consent(home, present)
        if is_settled or not asks:
            other = (
                "--curator NAME chooses another."
                if is_settled or present.curator.uses_model
                else OFFLINE_NOTE
            )
            say(f"Curator: {present.curator.backend}. ", (other, "dim"), err=as_json)
            return None
        chosen = choose_curator.ask(home, present, failed)
    if chosen.uses_model:
        personal_files = is_interactive() or _has_full_consent(home, replace(present, curator=chosen))
        choose_curator.print_terms(home, chosen, personal_files=personal_files, err=as_json)
    return chosen


def _show_and_ask(plan: Plan, *, yes: bool, dry_run: bool, as_json: bool) -> bool:
    if not plan.changes:
        say("Nothing else to change." if plan.obstacles else "Nothing to change.", err=as_json)
        return False
    say("\nThis will:", *(f"\n  - {change}" for change in plan.changes), err=as_json)
    return not dry_run and agreed("Go ahead?", yes=yes, default=True)


def _carry_out(plan: Plan, done: str, *, is_agreed: bool, dry_run: bool, as_json: bool) -> int:
    """Apply the plan if the user agreed, and say what is left to do by hand. Returns the exit code."""
    obstacles = list(plan.obstacles)
    if is_agreed:
        with opened() as store:
            for step in plan.steps:
                try:
                    if isinstance(note := step.apply(store), str):
                        say(note, err=as_json)
                except Obstacle as obstacle:
                    obstacles.append(obstacle)
            publish(store)
        say(("Done, except for this:", "yellow") if obstacles else (done, "green"), err=as_json)
    for one in obstacles:
        say(f"\n{one}", err=True)
    if as_json:
        print_json({"changes": plan.changes, "applied": is_agreed, "problems": list(map(str, obstacles))})
    return int(bool(obstacles) and not dry_run)


def _say_what_hooks_lack(home: Home, agents: list[Agent], plan: Plan, *, as_json: bool) -> None:
    for one in agents:
        if not any(one.hooks_file() in str(obstacle) for obstacle in plan.obstacles):
            found = installed.check(home, one)
            for finding in found.problems + found.notices:
                say((finding, "yellow"), err=as_json)


def _offer_scan(home: Home, project: Place, *, asks: bool, as_json: bool) -> None:
    if not asks:
        say("`observer scan` looks for lessons in past sessions.", err=as_json)
    elif settings.load(home).curator.uses_model:
        say("\nReading this project's past sessions, to estimate what it takes to find their lessons.")
        scan(project=project.root)  # it asks before it sends anything
    elif typer.confirm("Look for lessons in this project's past sessions now?", default=True):
        scan(project=project.root)


def doctor(as_json: Json = False) -> None:
    """Check each thing that can silently break the loop. Exits 1 if one is broken."""
    home = Home()
    found = list(checks.examine(home, place_at()))
    healthy = all(check.result != "problem" for check in found)
    facts = {
        "version": version("lesson-observer"),
        "python": platform.python_version(),
        "system": sys.platform,
        "home": str(home.root),
    }
    if as_json:
        print_json({"healthy": healthy, "checks": [check._asdict() for check in found], **facts})
    else:
        marks = {"ok": ("✓", "green"), "notice": ("·", "yellow"), "problem": ("✗", "red")}
        for check in found:
            say(marks[check.result], (f" {check.name:<12}", "dim"), f"{check.detail} {check.remedy}".strip())
        say(("\n" + " · ".join(f"{name} {fact}" for name, fact in facts.items()), "dim"))
    raise typer.Exit(not healthy)
