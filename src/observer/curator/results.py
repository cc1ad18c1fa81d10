"""Takes a curator's proposals into the queue, and counts what became of them."""

from collections import Counter

from msgspec import Struct, field, structs

from observer.core.errors import ObserverError
from observer.core.model import TAUGHT_KINDS, Event, Evidence, Lesson
from observer.curator import written
from observer.curator.model.protocol import Failure
from observer.curator.written import Written
from observer.lessons import intake
from observer.lessons.changes import Ledger
from observer.lessons.grounding import MAX_PROPOSED_CHARS, Proposal, Ungrounded, ground
from observer.store.store import Store

_WHY_DROPPED = {
    "outdated": "you said otherwise later",
    "reworded": "you have reworded that lesson",
    "forgotten": "you have dismissed or forgotten it",
}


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
    ledger: Ledger,
    project_id: str,
    proposal: Proposal | None,
    events: list[Event],
    told: list[Written],
    summary: Summary,
) -> None:
    """A proposal that is malformed (None) or cannot be used is counted, and costs only itself."""
    if proposal is None:
        summary.dropped["it does not fit the schema"] += 1
        return
    try:
        with ledger.store.database.savepoint():
            _take(ledger, project_id, proposal, events, told, summary)
    except (ObserverError, OSError):  # the database or the disk, which no proposal is to blame for
        raise
    except Exception as error:  # else its window would be paid for again in every run
        summary.dropped[f"storing it failed with {type(error).__name__}"] += 1


def _take(
    ledger: Ledger,
    project_id: str,
    proposal: Proposal,
    events: list[Event],
    told: list[Written],
    summary: Summary,
) -> None:
    store = ledger.store
    named = {
        one.id: one
        for one in store.lessons.several([proposal.lesson_id, *proposal.combines])
        if one.project_id in (project_id, None)
    }
    related = named.get(proposal.lesson_id) if proposal.relation != "new" else None
    same = related if proposal.relation == "same" else None
    if same and not proposal.text.strip():
        proposal = structs.replace(proposal, text=same.text[:MAX_PROPOSED_CHARS])
    try:
        lesson, evidence = ground(ledger, project_id, proposal, events)
    except Ungrounded as reason:
        summary.dropped[str(reason)] += 1
        return
    except (ObserverError, ValueError, OSError, RuntimeError):  # a model's text may be no valid path or name
        summary.dropped["one of its fields cannot be used"] += 1
        return
    is_only_written = _note_written(store, lesson, proposal, evidence, told)
    if is_only_written and not same and not intake.with_same_text(store, lesson):
        summary.dropped["the project's instructions say it already"] += 1
        return
    rival = related if proposal.relation == "conflicts" else None
    refined = related if proposal.relation == "refines" else None
    covered = [one for one in named.values() if one is refined or one.id in proposal.combines]
    # A project's wording replaces no global lesson, and only what was taught in words can be joined.
    parts = [
        one
        for one in covered
        if one.live and one.project_id and one is not rival and {lesson.kind, one.kind} <= {*TAUGHT_KINDS}
    ]
    if same or rival:
        lesson, result = intake.submit(ledger, lesson, evidence, same_as=same, rival=rival)
    else:
        lesson, result = intake.submit_refinement(ledger, lesson, evidence, refined, parts)
    intake.absorb(ledger, lesson, parts)
    summary.queued += result == "queued"
    summary.merged += result == "merged"
    if result in _WHY_DROPPED or not lesson.live:
        summary.dropped[_WHY_DROPPED.get(result, _WHY_DROPPED["forgotten"])] += 1


def _note_written(
    store: Store, lesson: Lesson, proposal: Proposal, evidence: list[Evidence], told: list[Written]
) -> bool:
    """Set `written_in` if the user repeated an instruction file. True if one says it and they did not."""
    file, sentence = written.saying(told, lesson.text), lesson.text
    if file is None:
        file, sentence = written.quoted(told, proposal.written), proposal.written
    if file is None:
        return False
    typed = [item for item in evidence if item.role == "user"]
    if lesson.kind not in TAUGHT_KINDS or written.came_later(
        store, lesson.project_id or "", file, sentence, max(typed, key=lambda item: item.at)
    ):
        return True
    lesson.written_in = file.name
    return False
