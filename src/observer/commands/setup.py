"""The `setup` and `doctor` commands."""

import platform
import sys
from importlib.metadata import version
from pathlib import Path
from typing import Annotated

import typer
from msgspec.structs import asdict, replace
from typer import Option

from observer.agents.spec import AGENTS, Agent
from observer.commands.context import opened, place_at
from observer.commands.options import DryRun, Json, Yes, agreed, can_ask, is_interactive
from observer.commands.scan import scan
from observer.config import settings
from observer.config.backends import BACKENDS
from observer.config.settings import Curator, Home
from observer.core.model import Notice, Ok, Problem
from observer.core.text import either, visible
from observer.curator.backends.protocol import Failure
from observer.diagnostics.doctor import examine
from observer.install import curators, hooks, service
from observer.install import plan as planning
from observer.install.plan import Choices, SetupPlan
from observer.lessons.delivery import agent_named
from observer.lessons.reach import AGENT_REMEDY
from observer.terminal.printing import json_mode, print_json, say, short_path

_OFFLINE_NOTE = "It misses most lessons. To use a model, add --curator NAME or run this in a terminal."
_AGENT_HELP = f"{either(AGENTS)}. Default: all installed."
_MARKS = {Ok: ("✓", "green"), Notice: ("·", "yellow"), Problem: ("✗", "red")}


def setup(
    curator: Annotated[str | None, Option(metavar="NAME", help=f"{either(BACKENDS)}.")] = None,
    agent: Annotated[list[str] | None, Option(metavar="NAME", help=_AGENT_HELP)] = None,
    capture: Annotated[bool, Option("--capture", help="Also log tool calls, through the hooks.")] = False,
    no_service: Annotated[bool, Option("--no-service", help="Do not install or start the daemon.")] = False,
    remove: Annotated[bool, Option("--remove", help="Uninstall hooks and service; keep lessons.")] = False,
    dry_run: DryRun = False,
    yes: Yes = False,
    as_json: Json = False,
) -> None:
    """Connect your agents, enable this project and start the daemon."""
    home = Home()
    settings.load(home).with_backend(curator)  # reject a bad setting or name before anything else
    named = list(map(agent_named, agent or []))
    dialogue = _Dialogue(home, yes=yes, dry_run=dry_run)
    if remove:
        plan = planning.plan_removal(home, named)
        done = f"Removed. Your lessons and history are still in {home.root}."
        dialogue.carry_out(plan, done, is_agreed=dialogue.show_and_ask(plan))
    else:
        place = place_at()
        project = None if Path.home().resolve().is_relative_to(place.root) else place
        choices = Choices(dialogue.profiles(named), None, is_interactive(), project, capture, not no_service)
        plan = dialogue.set_up(choices, curator)
    raise typer.Exit(bool(plan.obstacles) and not dry_run)


def doctor(as_json: Json = False) -> None:
    """Test the hooks, the curator and the service. Exits 1 on a problem."""
    home = Home()
    found = list(examine(home, place_at()))
    healthy = not any(isinstance(finding, Problem) for _, finding in found)
    facts = {
        "version": version("lesson-observer"),
        "python": platform.python_version(),
        "system": sys.platform,
        "home": str(home.root),
    }
    if as_json:
        checks = [{"name": name, "result": type(row).__name__.lower(), **asdict(row)} for name, row in found]
        print_json({"healthy": healthy, "checks": checks, **facts})
    else:
        for name, finding in found:
            detail = f"{finding.detail} {finding.remedy}".strip()
            say(_MARKS[type(finding)], (f" {name:<12}", "dim"), detail, indent=14)
        say(("\n" + " · ".join(f"{name} {fact}" for name, fact in facts.items()), "dim"))
    raise typer.Exit(not healthy)


class _Dialogue:
    """What `setup` says and asks."""

    def __init__(self, home: Home, *, yes: bool, dry_run: bool) -> None:
        self._home, self._yes, self._dry_run = home, yes, dry_run
        self._asks = can_ask() and not (yes or dry_run)
        self._failed: set[str] = set()  # the backends whose trial call has failed

    def profiles(self, named: list[Agent]) -> list[Agent]:
        if found := planning.profiles_to_set_up(self._home, named):
            say(f"Agents: {', '.join(map(_title, found))}")
        else:
            say((f"No agent was found. {AGENT_REMEDY}", "yellow"), err=True)
        return found

    def set_up(self, choices: Choices, backend: str | None) -> SetupPlan:
        while True:
            chosen = self._choose_curator(None if self._failed else backend)
            plan = planning.plan(self._home, choices._replace(curator=chosen))
            is_agreed = self.show_and_ask(plan)
            to_try = chosen if self._asks and is_agreed and chosen and chosen.uses_model else None
            if not to_try or self._try(to_try, with_service=choices.with_service):
                break
            say("Nothing was changed.")
            self._failed.add(to_try.backend)
        done = "Setup is complete." if choices.agents else "Setup is complete, but no agent is connected."
        self.carry_out(plan, done, is_agreed=is_agreed)
        if is_agreed and not to_try and service.installed(self._home):
            self._try_service()
        if not self._dry_run and (is_agreed or not plan.changes):
            self._warn_about_hooks(choices.agents, plan)
            if not choices.place:
                say("This folder is not a project, so none was enabled. Run `observer enable` in one.")
            elif is_agreed:
                self._offer_scan(choices.place.root)
        return plan

    def show_and_ask(self, plan: SetupPlan) -> bool:
        if not plan.changes:
            say("Nothing else to change." if plan.obstacles else "Nothing to change.")
            return False
        say("\nThis will:", *(f"\n  - {change}" for change in plan.changes))
        return not self._dry_run and agreed("Go ahead?", yes=self._yes, default=True)

    def carry_out(self, plan: SetupPlan, done: str, *, is_agreed: bool) -> None:
        """Apply the plan if the user agreed, and say what is left to do by hand."""
        if is_agreed:
            with opened() as store:
                plan.apply(store, say)
            say(("Done, except for this:", "yellow") if plan.obstacles else (done, "green"))
        if plan.left and (is_agreed or self._dry_run or not plan.changes):
            say("These files stay. Once observer is uninstalled, nothing updates them:")
            say("\n".join(f"  - {left}" for left in plan.left), wrap=False)
        problems = list(map(str, plan.obstacles))
        for problem in problems:
            say(f"\n{problem}", err=True, wrap=False)  # it may hold settings to copy
        if json_mode.get():
            outcome = {"changes": plan.changes, "applied": is_agreed, "problems": problems, "left": plan.left}
            print_json(outcome)

    def _choose_curator(self, name: str | None) -> Curator | None:
        """Return the curator that the user chooses now, if any, after saying what a model is sent."""
        home, present = self._home, settings.load(self._home)
        if name:
            chosen = present.with_backend(name).curator
            if self._asks and chosen.uses_model:
                chosen = self._complete(curators.offer_of(home, present, name).curator) or self._ask()
            elif lacking := curators.missing(home, chosen):
                say((f"The {name} curator cannot work yet. {' '.join(lacking)}", "yellow"), err=True)
        elif self._asks and (self._failed or not planning.has_full_consent(home, present.curator)):
            chosen = self._ask()
        else:
            name = present.curator.backend
            note = "--curator NAME chooses another." if present.curator.uses_model else _OFFLINE_NOTE
            if planning.reaches_another_recipient(home, present.curator):
                note = f"This shell's recipient is not the one you agreed to. --curator {name} accepts it."
            say(f"Curator: {name}. ", (note, "dim"))
            return None
        if chosen.uses_model:
            say()
            personal_files = is_interactive() or planning.has_full_consent(home, chosen)
            for label, text in curators.terms(home, chosen, personal_files=personal_files).items():
                say((f"  {label:<6}", "bold"), text, indent=8)
        return chosen

    def _ask(self) -> Curator:
        """Show the curators, and recommend the best one that could work and has not just failed."""
        present = settings.load(self._home)
        offers = {name: curators.offer_of(self._home, present, name, afresh=True) for name in BACKENDS}
        ready = [name for name, offer in offers.items() if not offer.obstacle and name not in self._failed]
        may_stay = present.curator.uses_model and present.curator.backend in ready
        default = present.curator.backend if may_stay else ready[0]
        say("\nWhich curator should find the lessons in your sessions?")
        for number, (name, (curator, obstacle, models)) in enumerate(offers.items(), 1):
            summary = f"{curator.model}, on this machine" if models else curator.provider.summary
            note = "  (recommended)" if name == default and curator.uses_model else ""
            say(f"  {number}  ", (f"{name:<14}", "dim" if obstacle else "bold"), summary, (note, "green"))
            if obstacle:
                say(" " * 19, (obstacle, "dim"))
        numbered = {str(number): name for number, name in enumerate(offers, 1)}
        while True:
            answer = str(typer.prompt("Which one?", default=default)).strip().lower()
            if (offer := offers.get(numbered.get(answer, answer))) is None:
                say(f"Type a number from 1 to {len(offers)}, or a name.")
            elif chosen := self._complete(offer.curator):
                return chosen

    def _complete(self, curator: Curator) -> Curator | None:
        """Ask for a server and its model if they are not known. None if the curator cannot work."""
        if curators.needs_address(self._home, curator):
            question = "Its address, such as http://localhost:8080/v1"
            address = typer.prompt(question, default="", show_default=False)
            curator = replace(curator, base_url=address.strip())
        curator, obstacle, models = curators.offer(self._home, curator)  # the user may have logged in since
        if obstacle:
            say((obstacle, "yellow"))
            return None
        if len(models) > 1:
            say(f"Its models: {', '.join(models)}")
        if len(models) > 1 or (not models and curators.needs_model(self._home, curator)):
            model = typer.prompt("Which model?", default=visible(curator.model))
            return replace(curator, model=model.strip())
        return curator

    def _try(self, curator: Curator, *, with_service: bool) -> bool:
        # Without a service manager the daemon is detached, and has this shell's environment.
        is_managed = service.definition(self._home) if with_service else service.installed(self._home)
        where = ", as the service will" if is_managed else ""
        say(f"Trying {curator.backend} with one small test call, without your data{where}…")
        with opened() as store:
            kept = curators.for_service(self._home, curator) if is_managed else None
            return _say_outcome(curators.prove(store, curator, kept), err=False)

    def _try_service(self) -> None:
        with opened() as store:
            if outcome := curators.prove_service(store):
                say("The service's curator was tried with one small test call, without your data.")
                _say_outcome(outcome, err=isinstance(outcome, Failure))

    def _warn_about_hooks(self, agents: list[Agent], plan: SetupPlan) -> None:
        for agent in agents:
            if all(obstacle.path != Path(agent.hooks_file()) for obstacle in plan.obstacles):
                for finding in hooks.installer(self._home, agent).check(projects=[]):
                    say((finding.detail, "yellow"))

    def _offer_scan(self, project: str) -> None:
        if not self._asks:
            say("`observer scan` looks for lessons in past sessions.")
        elif settings.load(self._home).curator.uses_model:
            say("\nReading this project's past sessions, to estimate the cost of finding their lessons.")
            scan(project=project)  # it asks before it sends anything
        elif typer.confirm("Look for lessons in this project's past sessions now?", default=True):
            scan(project=project)


def _title(profile: Agent) -> str:
    return f"{profile.title} ({short_path(profile.folder())})" if profile.moved_to() else profile.title


def _say_outcome(outcome: str | Failure, *, err: bool) -> bool:
    """Say how a trial call went, and return whether it worked."""
    if isinstance(outcome, Failure):
        say((f"It failed: {outcome}", "red"), err=err)
    else:
        say(("It works. ", "green"), outcome, err=err)
    return isinstance(outcome, str)
