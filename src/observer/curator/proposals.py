"""A run that a script reports with `observer record`."""

import secrets
import time
from collections import Counter
from collections.abc import Sequence

from msgspec import Struct, field, structs

from observer.config.settings import Settings
from observer.core.errors import ObserverError
from observer.core.model import TAUGHT_KINDS, Event, Evidence, Fix, Guard, Kind, Lesson
from observer.curator import prompt
from observer.curator.backends.protocol import Failure
from observer.curator.prompt import Written
from observer.impact import backtest, command_runs
from observer.lessons import grounding, guards, intake
from observer.lessons.changes import Ledger, transaction
from observer.lessons.grounding import MAX_PROPOSED_CHARS, Proposal, Ungrounded, error_line, ground
from observer.sources.discovery import Scope
from observer.sources.formats.observations import Line, Observations
from observer.sources.ingest import BatchWriter
from observer.sources.reader import ParserState
from observer.store.store import Store

# Takes a curator's proposals into the queue, and counts what became of them.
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
    file, sentence = prompt.saying(told, lesson.text), lesson.text
    if file is None:
        file, sentence = prompt.quoted(told, proposal.written), proposal.written
    if file is None:
        return False
    typed = [item for item in evidence if item.role == "user"]
    if lesson.kind not in TAUGHT_KINDS or prompt.came_later(
        store, lesson.project_id or "", file, sentence, max(typed, key=lambda item: item.at)
    ):
        return True
    lesson.written_in = file.name
    return False


# Checks the guards that a model proposes, against the mistake that the user was correcting.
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


class Recorded(Struct):
    event: Event
    candidate: Lesson | None = None
    known_fix: command_runs.LessonStatus | None = None


def record(
    store: Store, settings: Settings, line: Line, hint: str, costs: tuple[float | None, float | None]
) -> Recorded:
    scope = Scope(store, settings, named=True)
    if not scope.allows(line.cwd):
        raise ObserverError(
            f"Nothing was recorded: {line.cwd} is disabled or skipped. `observer enable` turns it on."
        )
    line.event, line.tool, line.ts, line.id = "tool", "Bash", time.time(), secrets.token_hex(8)
    reader = Observations(store.home.observations, ParserState())
    event = reader.take(line, b"")
    assert event
    event.expected_cost, event.actual_cost = costs
    recorded = Recorded(event)
    with transaction(store, "record") as ledger:
        BatchWriter(store, scope).write(reader.batch, reader.agent, reader.memory)
        project = store.projects.ensure(scope.place(line.cwd, ""))
        if hint.strip():
            error = error_line(event.output) if event.failed else ""
            lesson = ledger.new(
                project.id, Kind.FIX, hint, fix=Fix(event.text, error), source="observer record"
            )
            lesson.trigger = f"{event.text} fails" + (f" with: {error}" if error else "")
            evidence = Evidence(
                error or event.text,
                "tool",
                event.session,
                event.at,
                f"$ {event.text}\n{event.output}".strip(),
                "",
                event.key,
            )
            recorded.candidate, _ = intake.submit(ledger, lesson, [evidence])
        elif event.failed:
            recorded.known_fix = command_runs.known_fix(store, project.id, event)
    return recorded
