"""Installing, removing and checking."""

import platform
import sys
from importlib.metadata import version
from pathlib import Path
from typing import Annotated, NamedTuple

import typer
from msgspec.structs import replace

from observer.agents.spec import AGENTS, DEFAULT_AGENT, Agent
from observer.commands.context import opened, place_at
from observer.commands.options import Json, Yes, agreed, is_interactive
from observer.commands.scan import scan
from observer.config import settings
from observer.config.backends import BACKENDS
from observer.config.settings import Curator, Home, Settings, load
from observer.core.project import Place
from observer.core.text import either, visible
from observer.curator.backends.protocol import Failure
from observer.diagnostics.doctor import examine
from observer.install import curators, hook_checks
from observer.install import plan as install_plan
from observer.install.curators import Offer
from observer.install.hooks import Obstacle
from observer.install.plan import Choices, SetupPlan, has_full_consent, reaches_another_recipient
from observer.lessons.delivery import agent_named
from observer.lessons.render.publish import publish
from observer.terminal.printing import print_json, say, short_path

# The part of `setup` in which the user chooses who finds the lessons.
OFFLINE_NOTE = "It misses most lessons: `observer setup` in a terminal, or --curator NAME, chooses a model."


def choose(home: Home, name: str | None, failed: set[str], *, asks: bool, err: bool) -> Curator | None:
    """The curator that the user chooses now, if any, after saying what a model is sent."""
    present = load(home)
    if name:
        chosen = present.with_backend(name).curator
        if asks and chosen.uses_model:
            chosen = _complete(home, curators.offer_of(home, present, name)) or _ask(home, present, failed)
        elif lacking := curators.missing(home, chosen):
            say((f"The {name} curator cannot work yet. {' '.join(lacking)}", "yellow"), err=True)
    elif asks and (failed or not has_full_consent(home, present.curator)):
        chosen = _ask(home, present, failed)
    else:
        note = "--curator NAME chooses another." if present.curator.uses_model else OFFLINE_NOTE
        if reaches_another_recipient(home, present.curator):
            name = present.curator.backend
            note = f"This shell would send elsewhere than you agreed to; --curator {name} agrees to that."
        say(f"Curator: {present.curator.backend}. ", (note, "dim"), err=err)
        return None
    if chosen.uses_model:
        say(err=err)
        personal_files = is_interactive() or has_full_consent(home, chosen)
        for label, text in curators.terms(home, chosen, personal_files=personal_files).items():
            say((f"  {label:<6}", "bold"), text, err=err, indent=8)
    return chosen


def _ask(home: Home, settings: Settings, failed: set[str]) -> Curator:
    """Show the curators, and recommend the best one that could work and has not just failed."""
    offers = {name: curators.offer_of(home, settings, name, afresh=True) for name in BACKENDS}
    ready = [name for name, offer in offers.items() if not offer.obstacle and name not in failed]
    present = settings.curator
    default = present.backend if present.uses_model and present.backend in ready else ready[0]
    say("\nWho should find the lessons in your sessions?")
    for number, (name, (curator, obstacle, models)) in enumerate(offers.items(), 1):
        summary = f"{curator.model}, on this machine" if models else curator.provider.summary
        note = "  (recommended)" if name == default and curator.uses_model else ""
        say(f"  {number}  ", (f"{name:<12}", "dim" if obstacle else "bold"), summary, (note, "green"))
        if obstacle:
            say(" " * 17, (obstacle, "dim"))
    numbered = {str(number): name for number, name in enumerate(offers, 1)}
    while True:
        answer = str(typer.prompt("Which one?", default=default)).strip().lower()
        if (offer := offers.get(numbered.get(answer, answer))) is None:
            say(f"Type a number from 1 to {len(offers)}, or a name.")
        elif chosen := _complete(home, offer):
            return chosen


def _complete(home: Home, offer: Offer) -> Curator | None:
    """Ask for a server and its model where they are still open. None if the curator cannot work."""
    if curators.needs_address(home, offer.curator):
        address = typer.prompt(
            "Its address, such as http://localhost:8080/v1", default="", show_default=False
        )
        offer = curators.offer(home, replace(offer.curator, base_url=address.strip()))
    else:
        offer = curators.offer(home, offer.curator)  # the user may have logged in meanwhile
    if offer.obstacle:
        say((offer.obstacle, "yellow"))
        return None
    if len(offer.models) > 1:
        say(f"Its models: {', '.join(offer.models)}")
    if len(offer.models) > 1 or (not offer.models and curators.needs_model(home, offer.curator)):
        model = typer.prompt("Which model?", default=visible(offer.curator.model))
        return replace(offer.curator, model=model.strip())
    return offer.curator


def works(curator: Curator, *, as_service: bool) -> bool:
    where = ", as the service will" * as_service
    say(f"Trying {curator.model} with one tiny call that holds nothing of yours{where}…")
    with opened() as store:
        kept = curators.for_service(store.home, curator) if as_service else None
        return _tell(curators.prove(store, curator, kept), err=False)


def check_service(*, err: bool) -> None:
    with opened() as store:
        if outcome := curators.prove_service(store):
            say("The service's curator was tried with one tiny call that holds nothing of yours.", err=err)
            _tell(outcome, err=err or isinstance(outcome, Failure))


def _tell(outcome: str | Failure, *, err: bool) -> bool:
    if isinstance(outcome, Failure):
        say((f"It failed: {outcome.cause.rstrip('.')}. {outcome.remedy}", "red"), err=err)
    else:
        say(("It works. ", "green"), outcome, err=err)
    return isinstance(outcome, str)


class _Mode(NamedTuple):
    yes: bool
    dry_run: bool
    as_json: bool

    @property
    def asks(self) -> bool:
        return is_interactive() and not any(self)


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
    home, mode = Home(), _Mode(yes, dry_run, as_json)
    settings.load(home).with_backend(curator)  # a mistake in either is an error before anything else
    named = list(map(agent_named, agent or []))
    if remove:
        plan = install_plan.plan_removal(home, named)
        done = f"Removed. Your lessons and history are still in {home.root}."
        raise typer.Exit(_carry_out(plan, done, mode, is_agreed=_show_and_ask(plan, mode)))
    agents, place = _profiles(home, named), place_at()
    project = None if Path.home().resolve().is_relative_to(place.root) else place
    say(f"Agents: {', '.join(map(_title, agents))}", err=as_json)
    choices = Choices(agents, None, is_interactive(), project, capture, not no_service)
    plan, is_agreed, was_tried = _agree_on_a_plan(home, choices, curator, mode)
    exit_code = _carry_out(plan, "Set up.", mode, is_agreed=is_agreed)
    if is_agreed and not was_tried and install_plan.will_be_managed(home, with_service=False):
        check_service(err=as_json)
    if not dry_run and (is_agreed or not plan.changes):
        _say_what_hooks_lack(home, agents, plan, mode)
        if not project:
            say("This folder is no project, so none was enabled. Run `observer enable` in one.", err=as_json)
        elif is_agreed:
            _offer_scan(home, project, mode)
    raise typer.Exit(exit_code)


def _agree_on_a_plan(
    home: Home, choices: Choices, name: str | None, mode: _Mode
) -> tuple[SetupPlan, bool, bool]:
    """The plan, whether it is agreed, and whether the model was tried. If that fails, they choose again."""
    failed: set[str] = set()
    as_service = install_plan.will_be_managed(home, with_service=choices.with_service)
    while True:
        chosen = choose(home, None if failed else name, failed, asks=mode.asks, err=mode.as_json)
        plan = install_plan.plan(home, choices._replace(curator=chosen))
        is_agreed = _show_and_ask(plan, mode)
        if not (mode.asks and is_agreed and chosen and chosen.uses_model):
            return plan, is_agreed, False
        if works(chosen, as_service=as_service):
            return plan, is_agreed, True
        say("Nothing was changed.")
        failed.add(chosen.backend)


def _profiles(home: Home, named: list[Agent]) -> list[Agent]:
    if found := install_plan.profiles_to_set_up(home, named):
        return found
    say(f"No agent was found, so this sets up {DEFAULT_AGENT.title}. --agent names another.", err=True)
    return install_plan.profiles_to_set_up(home, [DEFAULT_AGENT])


def _title(profile: Agent) -> str:
    return f"{profile.title} ({short_path(profile.folder())})" if profile.moved_to() else profile.title


def _show_and_ask(plan: SetupPlan, mode: _Mode) -> bool:
    if not plan.changes:
        say("Nothing else to change." if plan.obstacles else "Nothing to change.", err=mode.as_json)
        return False
    say("\nThis will:", *(f"\n  - {change}" for change in plan.changes), err=mode.as_json)
    return not mode.dry_run and agreed("Go ahead?", yes=mode.yes, default=True)


def _carry_out(plan: SetupPlan, done: str, mode: _Mode, *, is_agreed: bool) -> int:
    """Apply the plan if the user agreed, and say what is left to do by hand. Returns the exit code."""
    obstacles = list(plan.obstacles)
    if is_agreed:
        with opened() as store:
            for step in plan.steps:
                try:
                    if isinstance(note := step.apply(store), str):
                        say(note, err=mode.as_json)
                except Obstacle as obstacle:
                    obstacles.append(obstacle)
            publish(store)
        say(("Done, except for this:", "yellow") if obstacles else (done, "green"), err=mode.as_json)
    for one in obstacles:
        say(f"\n{one}", err=True, wrap=False)  # it may hold settings to copy
    if mode.as_json:
        print_json({"changes": plan.changes, "applied": is_agreed, "problems": list(map(str, obstacles))})
    return int(bool(obstacles) and not mode.dry_run)


def _say_what_hooks_lack(home: Home, agents: list[Agent], plan: SetupPlan, mode: _Mode) -> None:
    for one in agents:
        if not any(one.hooks_file() in str(obstacle) for obstacle in plan.obstacles):
            found = hook_checks.check(home, one)
            for finding in found.problems + found.notices:
                say((finding, "yellow"), err=mode.as_json)


def _offer_scan(home: Home, project: Place, mode: _Mode) -> None:
    if not mode.asks:
        say("`observer scan` looks for lessons in past sessions.", err=mode.as_json)
    elif settings.load(home).curator.uses_model:
        say("\nReading this project's past sessions, to estimate what it takes to find their lessons.")
        scan(project=project.root)  # it asks before it sends anything
    elif typer.confirm("Look for lessons in this project's past sessions now?", default=True):
        scan(project=project.root)


def doctor(as_json: Json = False) -> None:
    """Check each thing that can silently break the loop. Exits 1 if one is broken."""
    home = Home()
    found = list(examine(home, place_at()))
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
            detail = f"{check.detail} {check.remedy}".strip()
            say(marks[check.result], (f" {check.name:<12}", "dim"), detail, indent=14)
        say(("\n" + " · ".join(f"{name} {fact}" for name, fact in facts.items()), "dim"))
    raise typer.Exit(not healthy)
