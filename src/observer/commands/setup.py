"""Installing, removing and checking."""

import platform
import sys
from importlib.metadata import version
from pathlib import Path
from typing import Annotated

import typer

from observer.agents import entries
from observer.commands.context import opened, place_at
from observer.commands.options import Json, Yes, agreed, is_interactive
from observer.commands.printing import print_json, say
from observer.commands.scan import scan
from observer.config import settings
from observer.config.backends import BACKENDS
from observer.config.paths import Home
from observer.core.agents import AGENTS, DEFAULT_AGENT, Agent
from observer.core.errors import UsageError
from observer.core.wording import either
from observer.install import doctor as checks
from observer.install import installation
from observer.lessons.render.publish import publish
from observer.store.store import Store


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
    present = settings.load(home).with_backend(curator).curator.backend
    agents = _agents(agent or [], everyone=remove)
    place = place_at()
    is_project = not Path.home().resolve().is_relative_to(place.root)
    if not remove and not as_json:
        say(f"Agents: {', '.join(one.title for one in agents)}")
        curator = curator or _offer_curators(home, present, asks=asks and not home.launcher.exists())

    def plan(store: Store | None) -> list[installation.Step]:
        if remove:
            return installation.plan_removal(home, store, agents, everything=not agent)
        return installation.plan(
            home,
            store,
            installation.Choices(agents, curator, place if is_project else None, capture, not no_service),
        )

    if home.database.exists():
        with Store(home) as store:
            steps = plan(store)
    else:
        steps = plan(None)
    changes = [step.what for step in steps if step.what]
    say(
        "\nThis will:" if changes else "Nothing to change.",
        *(f"\n  - {change}" for change in changes),
        err=as_json,
    )
    applied = bool(changes) and not dry_run and agreed("Go ahead?", yes=yes, default=True)
    if applied:
        with opened() as store:
            for step in steps:
                if isinstance(note := step.apply(store), str):
                    say(note, err=as_json)
            publish(store)
        say(
            (
                f"Removed. Your lessons and history are still in {home.root}." if remove else "Set up.",
                "green",
            ),
            err=as_json,
        )
    if as_json:
        print_json({"changes": changes, "applied": applied})
    if remove or dry_run or (changes and not applied):
        return
    for one in agents:
        if entries.untrusted_hooks(home, one):
            say((one.trust_note, "yellow"), err=as_json)
    if not is_project:
        say("This folder is no project, so none was enabled. Run `observer enable` in one.", err=as_json)
    elif (
        applied
        and asks
        and typer.confirm("Look for lessons in this project's past sessions now?", default=True)
    ):
        scan(project=place.root)
    elif applied:
        say("`observer scan` looks for lessons in past sessions.", err=as_json)


def _agents(names: list[str], *, everyone: bool) -> list[Agent]:
    known = {name: agent for agent in AGENTS.values() for name in (agent.name, *agent.aliases)}
    if unknown := set(names) - known.keys():
        raise UsageError(f"Unknown agent {unknown.pop()}. Choose from {', '.join(AGENTS)}.")
    if names or everyone:
        return list(dict.fromkeys(known[name] for name in names or AGENTS))
    found = list(filter(entries.is_present, AGENTS.values()))
    if not found:
        say(f"No agent was found, so this sets up {DEFAULT_AGENT.title}. --agent names another.", err=True)
    return found or [DEFAULT_AGENT]


def _offer_curators(home: Home, present: str, *, asks: bool) -> str | None:
    offers = installation.possible_curators(home)
    say("Curators:")
    for name, meaning in offers.items():
        say(f"  {'*' if name == present else ' '} ", (f"{name:<11}", "bold"), meaning)
    if not asks:
        say(("  --curator NAME chooses another.", "dim"))
        return None
    while (answer := typer.prompt("Which one?", default=present)) not in (*offers, present):
        say(f"Choose from {', '.join(offers)}.")
    return str(answer)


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
