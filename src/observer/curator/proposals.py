"""Checks proposals and queues them for review: those of a curator, and the hint of `observer record`."""

import os
import secrets
import time
from collections import Counter
from functools import lru_cache
from typing import NamedTuple

from msgspec import Struct, field, structs

from observer.agents.instruction_files import sentences
from observer.config.phrases import Phrases
from observer.config.settings import Settings
from observer.core import words
from observer.core.errors import ObserverError
from observer.core.model import TAUGHT_KINDS, Event, Evidence, Fix, Guard, Kind, Lesson
from observer.core.project import locate
from observer.core.repository import Repository
from observer.curator import stated_rules
from observer.curator.backends.protocol import Failure
from observer.curator.prompt import Instructions
from observer.impact import backtest, command_runs
from observer.lessons import grounding, guards, intake
from observer.lessons.changes import Ledger, transaction
from observer.lessons.grounding import MAX_PROPOSED_CHARS, Proposal, Ungrounded, error_line, ground
from observer.sources.discovery import Scope
from observer.sources.formats.observations import Line, Observations
from observer.sources.ingest import store_batch
from observer.sources.reader import ParserState
from observer.store.store import Store

_WHY_DROPPED = {
    "outdated": "you said otherwise later",
    "reworded": "you have reworded that lesson",
    "forgotten": "you have dismissed or forgotten it",
}


class Summary(Struct):
    """What a curator run did."""

    events: int = 0
    calls: int = 0
    cost_usd: float = 0
    queued: int = 0
    merged: int = 0
    dropped: Counter[str] = field(default_factory=Counter)  # by reason
    set_aside: int = 0
    failure: Failure | None = None
    paused: str = ""  # why the budget or a lack of consent stopped the run
    out_of_time: bool = False


class Written(NamedTuple):
    """The instruction file that already contains a proposal."""

    file: str
    was_committed: bool  # git had that text when the user said it


def find_written(
    store: Store, proposal: Proposal | None, events: list[Event], files: list[Instructions]
) -> Written | None:
    """Look for the proposal in the instruction files. This may run git, so call it outside a transaction."""
    if proposal is None:
        return None
    text = _text_of(store, proposal)
    for file in files:
        if _says(file.text, text, proposal.written):
            typed_at = [hit.event.at for hit in _hits(proposal, events) if hit.is_typed]
            committed = _committed_text(file.real_path, max(typed_at)) if typed_at else ""
            return Written(file.name, _says(committed, text, proposal.written))
    return None


def take(
    ledger: Ledger,
    project_id: str,
    proposal: Proposal | None,
    events: list[Event],
    written: Written | None,
    summary: Summary,
) -> None:
    """Store a proposal, or roll it back and count why it is dropped. None stands for a malformed one."""
    try:
        if proposal is None:
            raise Ungrounded("it does not fit the schema")
        with ledger.store.database.savepoint():
            result = _store(ledger, project_id, proposal, events, written)
    except Ungrounded as reason:
        summary.dropped[str(reason)] += 1
    except (ObserverError, OSError):  # the database or the disk failed, not the proposal
        raise
    except Exception as error:  # else its window would be paid for again in every run
        summary.dropped[f"storing it failed with {type(error).__name__}"] += 1
    else:
        summary.queued += result == "queued"
        summary.merged += result == "merged"
        if result in _WHY_DROPPED:
            summary.dropped[_WHY_DROPPED[result]] += 1


def _store(
    ledger: Ledger, project_id: str, proposal: Proposal, events: list[Event], written: Written | None
) -> intake.Result:
    store = ledger.store
    found = store.lessons.several([proposal.lesson_id, *proposal.combines])
    named = {known.id: known for known in found if known.project_id in (project_id, None)}
    known = named.get(proposal.lesson_id)
    if proposal.relation == "retracts":
        _retract(ledger, project_id, proposal, events, known)
        return "known"
    if known and proposal.relation in ("same", "sharpens") and not proposal.text.strip():
        proposal = structs.replace(proposal, relation="same", text=known.text[:MAX_PROPOSED_CHARS])
    lesson, evidence = _grounded(ledger, project_id, proposal, events)
    lesson.suggested_global |= _is_for_all_projects(store, evidence)
    others = [other for other in named.values() if other.id in proposal.combines]
    if written and written.was_committed and lesson.kind in TAUGHT_KINDS:
        lesson.written_in = written.file
    # A file has no guard, reaches no other project, and updates no known lesson.
    elif written and not (lesson.suggested_guard or lesson.suggested_global):
        is_related = others or (known and proposal.relation != "new") or intake.with_same_text(store, lesson)
        if not is_related and not _may_have_been_ignored(store, lesson, evidence, written, proposal.written):
            raise Ungrounded("the project's instructions say it already")
    lesson, result = _submit(ledger, lesson, evidence, proposal.relation, known, others)
    return result if lesson.live or result in _WHY_DROPPED else "forgotten"


def _grounded(
    ledger: Ledger, project_id: str, proposal: Proposal, events: list[Event]
) -> tuple[Lesson, list[Evidence]]:
    try:
        return ground(ledger, project_id, proposal, events)
    except (ObserverError, ValueError, OSError, RuntimeError):  # a model's text may be no valid path
        raise Ungrounded("one of its fields cannot be used") from None


def _submit(
    ledger: Ledger,
    lesson: Lesson,
    evidence: list[Evidence],
    relation: str,
    known: Lesson | None,
    combined: list[Lesson],
) -> tuple[Lesson, intake.Result]:
    if known and relation == "sharpens":
        known = intake.active_original(ledger.store, known) or known
        if known.active:
            return intake.submit_sharper(ledger, lesson, evidence, known)
        relation = "refines"
    related = {relation: known}
    same, rival, refined = related.get("same"), related.get("conflicts"), related.get("refines")
    covered = {other.id: other for other in (refined, *combined) if other and other is not rival}
    parts = [other for other in covered.values() if _can_absorb(lesson, other)]
    if same or rival:
        lesson, result = intake.submit(ledger, lesson, evidence, same_as=same, rival=rival)
    else:
        lesson, result = intake.submit_refinement(ledger, lesson, evidence, refined, parts)
    intake.absorb(ledger, lesson, parts)
    return lesson, result


def _retract(
    ledger: Ledger, project_id: str, proposal: Proposal, events: list[Event], known: Lesson | None
) -> None:
    """Send the lesson that the user retracted back to review."""
    known = known and intake.in_force(ledger.store, known)
    if known is None:
        raise Ungrounded("it takes back no lesson that is active or waiting")
    # Checked as a rule, whatever the lesson's kind: a retraction must quote the user.
    as_rule = Proposal(Kind.RULE, known.text[:MAX_PROPOSED_CHARS], proposal.quotes)
    said = _last_typed(_grounded(ledger, project_id, as_rule, events)[1])
    if said.at < intake.last_taught(ledger.store.lessons.evidence(known.id)):
        raise Ungrounded(_WHY_DROPPED["outdated"])
    intake.retract(ledger, known, said)


def _last_typed(evidence: list[Evidence]) -> Evidence:
    return max((item for item in evidence if item.role == "user"), key=lambda item: item.at)


def _is_for_all_projects(store: Store, evidence: list[Evidence]) -> bool:
    """Return whether a quoted sentence says so: `offline` and small models leave that field empty."""
    phrases = Phrases(store.home)
    typed = (item for item in evidence if item.role == "user")
    return any(stated_rules.says_everywhere(phrases, item.message, item.quote) for item in typed)


def _can_absorb(lesson: Lesson, known: Lesson) -> bool:
    """A project's wording replaces no global lesson, and only what was taught in words can be joined."""
    return known.live and bool(known.project_id) and {lesson.kind, known.kind} <= {*TAUGHT_KINDS}


def _says(markdown: str, text: str, quote: str) -> bool:
    """Return whether a file has the text in whole sentences, or else the model's quote."""
    wording, part = set(sentences(text)), _unmarked(quote)
    if wording and wording <= _sentences_of(markdown):
        return True
    return len(part) >= 8 and part in _unmarked(markdown)  # it may be part of a sentence, or of a code block


@lru_cache(maxsize=256)
def _sentences_of(markdown: str) -> frozenset[str]:
    return frozenset(sentences(markdown))


def _unmarked(markdown: str) -> str:
    return words.normal(markdown.replace("**", ""))


def _hits(proposal: Proposal, events: list[Event]) -> list[grounding.Hit]:
    return [hit for quote in proposal.quotes for hit in grounding.find(quote, events)]


def _text_of(store: Store, proposal: Proposal) -> str:
    """A proposal that repeats a known lesson may leave out the text."""
    known = None if proposal.text.strip() else store.lessons.get(proposal.lesson_id)
    return known.text if known else proposal.text


def _committed_text(path: str, at: float) -> str:
    """Return the file as git had it at that time, or nothing if git cannot tell."""
    place = locate(os.path.dirname(path))
    try:
        return Repository(place).text_at(path, at) if place.git_dir else ""
    except ObserverError:
        return ""


def _may_have_been_ignored(
    store: Store, lesson: Lesson, evidence: list[Evidence], written: Written, quote: str
) -> bool:
    """Return whether the file may have had the rule, uncommitted: no agent added it afterwards."""
    if lesson.kind not in TAUGHT_KINDS:
        return False
    said = _last_typed(evidence)
    return not any(
        edit.at >= said.at and (edit.session == said.session or _says(edit.output, lesson.text, quote))
        for edit in store.events.of_kind("edit", lesson.project_id or "", os.path.basename(written.file))
    )


def drop_bad_guards(store: Store, project_id: str, proposal: Proposal, events: list[Event]) -> None:
    """Remove each proposed guard rule that does not parse, or would not have matched the mistake.

    Call it outside a transaction: a rule about added text is backtested on the transcripts.
    """
    if (guard := proposal.guard) is None:
        return
    text = _text_of(store, proposal)
    lesson = Lesson(id="", project_id=project_id, kind=proposal.kind, text=text, created_at=0)
    calls = _calls_with_the_mistake(store, proposal, events)
    rules = {
        "guard_command": Guard(commands=guard.commands, without=guard.without),
        "guard_path": Guard(paths=guard.paths),
        "guard_adds": Guard(adds=guard.adds, in_paths=guard.in_paths, except_paths=guard.except_paths),
    }
    for name, rule in rules.items():
        if getattr(proposal, name) and not _catches(store, lesson, rule, calls):
            setattr(proposal, name, "")


def _calls_with_the_mistake(store: Store, proposal: Proposal, events: list[Event]) -> list[Event]:
    """Return the commands and edits that led up to its quotes."""
    hits = _hits(proposal, events)
    if proposal.kind is Kind.FIX:
        return [hit.event for hit in hits if hit.event.failed]
    # What the agent did after the user's words is the fix, even if it is quoted too.
    quoted = [hit.event for hit in hits if hit.is_typed or proposal.kind is Kind.WORKFLOW]
    calls: list[Event] = []
    # The window shows only the last few calls of a turn.
    last_quoted_at = {event.session: event.at for event in sorted(quoted, key=lambda event: event.at)}
    for key, until in last_quoted_at.items():
        session = store.sessions.get(key)
        earlier = store.events.of_session(session) if session else []
        calls += [event for event in earlier if event.kind in ("command", "edit") and event.at <= until]
    return calls


def _catches(store: Store, lesson: Lesson, rule: Guard, calls: list[Event]) -> bool:
    try:
        rule = guards.checked(rule, lesson)
        return backtest.meets_any(store, lesson, rule, calls)
    except Exception:  # whatever a model's rule raises must not lose the reply, which is paid for
        return False


class Recorded(Struct):
    event: Event
    candidate: Lesson | None = None
    known_fix: command_runs.LessonStatus | None = None


def record(
    store: Store, settings: Settings, line: Line, hint: str, costs: tuple[float | None, float | None]
) -> Recorded:
    """Store a run that a script reports. Queue its hint as a fix, or look up the known fix if it failed."""
    scope = Scope(store, settings, named=True)
    if not scope.allows(line.cwd):
        raise ObserverError(
            f"Nothing was recorded: {line.cwd} is disabled or skipped. Run `observer enable` there."
        )
    line.event, line.tool, line.ts, line.id = "tool", "Bash", time.time(), secrets.token_hex(8)
    reader = Observations(store.home.observations, ParserState())
    event = reader.take(line, b"")
    assert event
    event.expected_cost, event.actual_cost = costs
    recorded = Recorded(event)
    with transaction(store, "record") as ledger:
        store_batch(store, scope, reader.batch, reader.agent, reader.state)
        project = store.projects.ensure(scope.place(line.cwd, ""))
        if hint.strip():
            error = error_line(event.output) if event.failed else ""
            fix = Fix(event.text, error)
            lesson = ledger.new(project.id, Kind.FIX, hint, fix=fix, source="observer record")
            lesson.trigger = f"{event.text} fails" + (f" with: {error}" if error else "")
            context = f"$ {event.text}\n{event.output}".strip()
            evidence = Evidence(error or event.text, "tool", event.session, event.at, context, "", event.key)
            recorded.candidate, _ = intake.submit(ledger, lesson, [evidence])
        elif event.failed:
            recorded.known_fix = command_runs.known_fix(store, project.id, event)
    return recorded
