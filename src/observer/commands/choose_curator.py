"""The part of `setup` in which the user chooses who finds the lessons."""

import typer
from msgspec.structs import replace

from observer.commands.context import opened
from observer.commands.options import is_interactive
from observer.config.backends import BACKENDS
from observer.config.settings import Curator, Home, Settings, load
from observer.core.text import visible
from observer.curator.backends.protocol import Failure
from observer.install import curators
from observer.install.curators import Offer
from observer.install.plan import has_full_consent, reaches_another_recipient
from observer.terminal.printing import say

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
