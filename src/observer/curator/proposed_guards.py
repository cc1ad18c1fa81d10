"""Checks the guards that a model proposes, against the mistake that the user was correcting."""

from collections.abc import Sequence

from observer.core.model import Event, Guard, Kind, Lesson
from observer.impact import backtest
from observer.lessons import grounding, guards
from observer.lessons.grounding import Proposal
from observer.store.store import Store


def drop_misses(
    store: Store, project_id: str, proposals: Sequence[Proposal | None], events: list[Event]
) -> None:
    """Take from each proposal the rules that do not parse or miss the mistake. The lesson itself stays.

    Call it outside a transaction: a rule about added text is tried on the transcripts.
    """
    for proposal in proposals:
        if proposal is None or (guard := proposal.guard) is None:
            continue
        known = store.lessons.get(proposal.lesson_id)
        text = proposal.text or (known.text if known else "")
        lesson = Lesson(id="", project_id=project_id, kind=proposal.kind, text=text, created_at=0)
        calls = _calls_with_the_mistake(store, proposal, events)
        rules = {
            "guard_command": Guard(commands=guard.commands, without=guard.without),
            "guard_path": Guard(paths=guard.paths),
            "guard_adds": Guard(adds=guard.adds, in_paths=guard.in_paths, except_paths=guard.except_paths),
        }
        for name, rule in rules.items():
            if getattr(proposal, name) and not _holds(store, lesson, rule, calls):
                setattr(proposal, name, "")


def _calls_with_the_mistake(store: Store, proposal: Proposal, events: list[Event]) -> list[Event] | None:
    """The commands and edits that led up to its quotes. None for a rule that was stated before any."""
    quoted = [hit.event for quote in proposal.quotes for hit in grounding.find(quote, events)]
    if proposal.kind is Kind.FIX:
        return [event for event in quoted if event.failed]
    calls: list[Event] = []
    # The window shows only the last few calls of a turn.
    for key, until in {one.session: one.at for one in sorted(quoted, key=lambda one: one.at)}.items():
        session = store.sessions.get(key)
        earlier = store.events.of_session(session) if session else []
        calls += [one for one in earlier if one.kind in ("command", "edit") and one.at <= until]
    return calls or None


def _holds(store: Store, lesson: Lesson, rule: Guard, calls: list[Event] | None) -> bool:
    try:
        rule = guards.checked(rule, lesson)
        return calls is None or backtest.meets_any(store, lesson, rule, calls)
    except Exception:  # whatever a model's rule raises must not lose the reply, which is paid for
        return False
