"""Takes a curator's proposals into the queue, and counts what became of them."""

from collections import Counter

from msgspec import Struct, field

from observer.core import words
from observer.core.model import Event, Kind
from observer.curator.model.protocol import Failure
from observer.lessons import intake, suggestions
from observer.lessons.grounding import Proposal, Ungrounded, ground
from observer.lessons.ledger import Ledger


class Summary(Struct):
    events: int = 0
    calls: int = 0
    cost_usd: float = 0
    queued: int = 0
    merged: int = 0
    dropped: Counter[str] = field(default_factory=Counter)  # by reason
    set_aside: int = 0
    failure: Failure | None = None
    paused: str = ""  # why the budget stopped it
    out_of_time: bool = False


def take(
    ledger: Ledger, project_id: str, proposal: Proposal, events: list[Event], told: str, summary: Summary
) -> None:
    """`told` is the project's instruction files, normalised."""
    store = ledger.store
    try:
        lesson, evidence = ground(ledger, project_id, proposal, events)
    except Ungrounded as reason:
        summary.dropped[str(reason)] += 1
        return
    named = {
        one.id: one
        for one in store.lessons.several([proposal.lesson_id, *proposal.combines])
        if one.project_id in (project_id, None)
    }
    related = named.get(proposal.lesson_id)
    same = related if proposal.relation == "same" else None
    if not same and not intake.with_same_text(store, lesson) and _is_told(lesson.text, told):
        summary.dropped["the project's instructions say it already"] += 1
        return
    parts = [one for one in named.values() if one.id in proposal.combines and one.live and one.project_id]
    if len(parts) > 1 and lesson.kind in (Kind.RULE, Kind.CORRECTION):
        lesson.kind, lesson.replaces = Kind.RULE, [part.id for part in parts]
    rival = related if proposal.relation == "conflicts" else None
    lesson, result = intake.submit(ledger, lesson, evidence, same_as=same, rival=rival)
    for part in parts if result == "queued" and lesson.replaces else ():
        store.lessons.add_evidence(lesson.id, store.lessons.evidence(part.id))
    summary.queued += result == "queued"
    summary.merged += result == "merged"
    if result == "forgotten" or not lesson.live:
        summary.dropped["you have dismissed or forgotten it"] += 1


def finish(ledger: Ledger, project_id: str, confirmed: list[int], summary: Summary) -> None:
    ledger.store.lessons.mark_confirmed(confirmed)
    summary.queued += suggestions.combine_themes(ledger, project_id)


def normal_lines(instructions: str) -> str:
    lines = (
        line.strip().lstrip("-*#>0123456789. ").replace("**", "")
        for line in instructions.replace(". ", ".\n").splitlines()
    )
    return "".join(f"\n{words.normal(line)}" for line in lines) + "\n"


def _is_told(text: str, told: str) -> bool:
    # From the start of a sentence: "Never use npm" does not say "Use npm".
    wording = words.normal(text)
    return f"\n{wording}\n" in told or f"\n{wording} " in told
