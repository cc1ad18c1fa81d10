"""The part of `setup` in which the user chooses who finds the lessons."""

import shutil
import textwrap

import typer
from msgspec.structs import replace

from observer.commands.printing import say
from observer.config.paths import Home
from observer.config.settings import Curator, Settings
from observer.core.wording import visible
from observer.curator.model import trial
from observer.install import curators
from observer.install.curators import Offer
from observer.store.store import Store


def ask(home: Home, settings: Settings, failed: set[str]) -> Curator:
    """Show the curators, and recommend the best one that could work and has not just failed."""
    offers = {offer.curator.backend: offer for offer in curators.offers(home, settings)}
    ready = [name for name, offer in offers.items() if not offer.obstacle and name not in failed]
    present = settings.curator
    default = present.backend if present.uses_model and present.backend in ready else ready[0]
    say("\nWho should find the lessons in your sessions?")
    for number, (name, (curator, obstacle, models)) in enumerate(offers.items(), 1):
        summary = f"{curator.model}, on this machine" if models else curator.provider.summary
        note = "  (recommended)" if name == default and curator.uses_model else ""
        say(f"  {number}  ", (f"{name:<12}", "dim" if obstacle else "bold"), summary, (note, "green"))
        if obstacle:
            say((_wrapped(obstacle, " " * 17), "dim"))
    numbered = {str(number): name for number, name in enumerate(offers, 1)}
    while True:
        answer = str(typer.prompt("Which one?", default=default)).strip().lower()
        if (offer := offers.get(numbered.get(answer, answer))) is None:
            say(f"Type a number from 1 to {len(offers)}, or a name.")
        elif chosen := complete(home, offer):
            return chosen


def complete(home: Home, offer: Offer) -> Curator | None:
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
        say(_wrapped(f"Its models: {', '.join(offer.models)}"))
    if len(offer.models) > 1 or (not offer.models and curators.needs_model(home, offer.curator)):
        model = typer.prompt("Which model?", default=visible(offer.curator.model))
        return replace(offer.curator, model=model.strip())
    return offer.curator


def print_terms(home: Home, curator: Curator, *, personal_files: bool, err: bool) -> None:
    say(err=err)
    for label, text in curators.terms(home, curator, personal_files=personal_files).items():
        say((f"  {label:<6}", "bold"), _wrapped(text, " " * 8).lstrip(), err=err)


def works(store: Store, settings: Settings) -> bool:
    say(f"Trying {settings.curator.model} with one tiny call, which holds nothing of yours…")
    if failure := trial.run(store, settings):
        say((f"It failed: {failure.cause.rstrip('.')}. {failure.remedy}", "red"))
    else:
        say(("It works.", "green"))
    return failure is None


def _wrapped(text: str, indent: str = "") -> str:
    width = max(40, shutil.get_terminal_size().columns - 1)
    return textwrap.fill(text, width, initial_indent=indent, subsequent_indent=indent, break_on_hyphens=False)
