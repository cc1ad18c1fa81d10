"""Verifies evidence: a proposal's quotes against the events, and an answer's source files."""

import math
import re
from pathlib import Path
from typing import Literal, NamedTuple

from msgspec import Struct

from observer.core import matching
from observer.core.errors import ObserverError
from observer.core.model import TAUGHT_KINDS, Event, Evidence, Fix, Guard, Kind, Lesson, Status, Workflow
from observer.core.redact import excerpt
from observer.core.text import one_line
from observer.lessons import guard_rules
from observer.lessons.changes import Ledger, update_each
from observer.lessons.render import documents
from observer.recall.selection import file_digest
from observer.store.lessons import Filter
from observer.store.store import Store

MAX_PROPOSED_CHARS = 1000
# The prompt swaps "<" for "‹" where a transcript imitates its tags, and models straighten quotation marks.
_ALIKE = {char: f"[{group}]" for group in ("'‘’", '"“”„', "<‹") for char in group}
_ERROR_LINE = re.compile(
    r"(?i)error|fatal|fail|rejected|not found|no such|denied|not permitted|cannot|unable|unknown|ERR"
)


class Proposal(Struct):
    """What a curator proposes. A model is asked for these fields, by these names."""

    kind: Kind
    text: str
    quotes: list[str]
    lesson_id: str = ""  # before the relation, so that a model compares before it decides
    relation: Literal["new", "same", "refines", "conflicts", "retracts", "sharpens"] = "new"
    keywords: list[str] = []
    trigger: str = ""
    why: str = ""
    english: str = ""
    wrong: str = ""
    source: str = ""
    written: str = ""  # the sentence of an instruction file that says it already
    missing: str = ""
    personal: bool | str = False  # a model that is held to no schema may answer with text
    everywhere: bool | str = False  # the user said that it is for all their projects
    when_paths: list[str] = []
    when_commands: list[str] = []
    guard_command: str = ""
    guard_without: list[str] = []
    guard_path: str = ""
    guard_adds: str = ""
    guard_in: list[str] = []
    guard_except: list[str] = []
    combines: list[str] = []
    question: str = ""
    files: list[str] = []
    name: str = ""
    steps: list[str] = []
    check: str = ""
    avoids: str = ""
    dead_end: str = ""

    @property
    def guard(self) -> Guard | None:
        command, path, adds = _short(self.guard_command), _short(self.guard_path), self.guard_adds
        if not (command or path or adds.strip()):
            return None
        return Guard(
            commands=(command,) if command else (),
            paths=(path,) if path else (),
            without=tuple(_few(self.guard_without) if command else ()),
            adds=(adds,) if adds.strip() else (),
            in_paths=tuple(_few(self.guard_in) if adds else ()),
            except_paths=tuple(_few(self.guard_except) if adds else ()),
        )


class Ungrounded(Exception):
    pass


class Hit(NamedTuple):
    event: Event
    quote: str  # as it is spelled in the event
    in_output: bool

    @property
    def is_typed(self) -> bool:
        """A message's output is what the user pasted into it."""
        return self.event.kind == "user" and not self.in_output


def find(quote: str, events: list[Event]) -> list[Hit]:
    """Return the events that contain a quote, ignoring spacing and case."""
    words = quote.strip().removeprefix("$ ").split()
    if not words:
        return []
    spaced = r"\s+".join("".join(_ALIKE.get(char) or re.escape(char) for char in word) for word in words)
    pattern = re.compile(spaced, re.IGNORECASE)
    hits = []
    for event in events:
        for in_output, text in ((False, event.text), (True, event.output)):
            if (match := pattern.search(text)) and _is_substantial(match[0], text):
                hits.append(Hit(event, match[0], in_output))
                break
    return hits


def _is_substantial(quote: str, text: str) -> bool:
    """A word or two can be found anywhere, and proves nothing unless it is much of what was said."""
    return len(quote.encode()) >= 8 or len(quote) * 3 >= len(text)


def error_line(output: str) -> str:
    lines = [line.strip() for line in output.splitlines() if line.strip()]
    return next((line for line in lines if _ERROR_LINE.search(line)), lines[-1] if lines else "")[:300]


def ground(
    ledger: Ledger, project_id: str, proposal: Proposal, events: list[Event]
) -> tuple[Lesson, list[Evidence]]:
    """Return the lesson and its evidence, or raise `Ungrounded`. `events` are in order."""
    found = [find(quote, events) for quote in proposal.quotes if quote.strip()]
    if not found or not all(found):
        raise Ungrounded("a quote is not in the window")
    if not 0 < len(documents.clean(proposal.text)) <= MAX_PROPOSED_CHARS:
        raise Ungrounded("its text is empty or too long")
    hits = [hit for quoted in found for hit in quoted]
    lesson = ledger.new(project_id, proposal.kind, one_line(proposal.text))
    for name in ("wrong", "why", "trigger", "english", "source", "missing", "question"):
        setattr(lesson, name, _short(getattr(proposal, name)))
    # A source stays only if the window names it: a model may make one up.
    named = lesson.source.casefold()
    if not any(named in text.casefold() for event in events for text in (event.text, event.output)):
        lesson.source = ""
    lesson.keywords = _few(proposal.keywords)
    lesson.personal = proposal.kind in TAUGHT_KINDS and str(proposal.personal).lower() == "true"
    lesson.suggested_global = proposal.kind in TAUGHT_KINDS and str(proposal.everywhere).lower() == "true"
    lesson.when_paths = list(filter(_is_scope, _few(proposal.when_paths)))
    lesson.when_commands = [
        line for line in _few(proposal.when_commands) if not matching.command_problem(line)
    ]
    if lesson.english == lesson.text:
        lesson.english = ""

    if proposal.kind is Kind.FIX:
        hits = _ground_fix(lesson, hits)
    elif proposal.kind is Kind.WORKFLOW:
        hits = _ground_workflow(lesson, proposal, hits, events)
    else:
        hits = _with_typed(hits)
    if proposal.kind is Kind.ANSWER:
        try:
            lesson.files = source_digests(ledger.store, project_id, proposal.files)
        except ObserverError:
            raise Ungrounded("its source files are not in the project") from None
        lesson.question = lesson.question or _short(hits[0].quote)
    if proposal.kind not in TAUGHT_KINDS:
        lesson.missing = ""
    lesson.suggested_guard = proposal.guard and guard_rules.with_exceptions(proposal.guard, lesson)
    distinct = {(hit.event.key, hit.quote): hit for hit in hits}
    return lesson, [_evidence(hit, events) for hit in distinct.values()]


def _short(text: str) -> str:
    return excerpt(one_line(documents.clean(text)), 500)


def _few(texts: list[str]) -> list[str]:
    return list(dict.fromkeys(filter(None, map(_short, texts[:12]))))


def _is_scope(glob: str) -> bool:
    """A path outside the project would apply on this machine only, and "**" narrows nothing."""
    return glob[0] not in "/~" and bool(glob.strip("*./")) and not matching.problem(glob)


def _with_typed(hits: list[Hit]) -> list[Hit]:
    """The user's own words come first. Other quotes are context, and only from the sessions of those."""
    typed = [hit for hit in hits if hit.is_typed]
    if not typed:
        raise Ungrounded("no quote is from the user")
    sessions, quotes = {hit.event.session for hit in typed}, {hit.quote.lower() for hit in typed}
    context = {
        hit.quote: hit for hit in hits if hit.event.session in sessions and hit.quote.lower() not in quotes
    }
    return typed + list(context.values())


def _ground_fix(lesson: Lesson, hits: list[Hit]) -> list[Hit]:
    commands = [hit for hit in hits if hit.event.kind == "command"]
    kept: list[Hit] = []
    for session in dict.fromkeys(hit.event.session for hit in commands):
        here = [hit for hit in commands if hit.event.session == session]
        failures = sorted((hit for hit in here if hit.event.failed), key=lambda hit: hit.event.at)
        since = failures[0].event.at if failures else math.inf
        passes = [hit for hit in here if hit.event.outcome == "passed" and hit.event.at >= since]
        if passes:
            failure = next((hit for hit in failures if hit.in_output), failures[0])
            # One line for each distinct quote: a command that ran ten times is not ten proofs.
            kept += [failure, *{hit.quote: hit for hit in reversed(passes)}.values()]
            cure = next((hit for hit in passes if hit.event.text != failure.event.text), passes[0])
            error = error_line(failure.quote if failure.in_output else failure.event.output)
            lesson.fix = lesson.fix or Fix(failure.event.text, error, cure.event.text)
    if not kept:
        raise Ungrounded("it does not quote a command that failed and one that then passed")
    return kept


def _ground_workflow(lesson: Lesson, proposal: Proposal, hits: list[Hit], events: list[Event]) -> list[Hit]:
    commands = (event for event in events if event.kind == "command")
    ran = [event for event in commands if event.outcome not in ("denied", "running")]
    kept = list({(hit.event.session, hit.quote): hit for hit in hits if hit.event in ran}.values())
    steps = proposal.steps or list(
        dict.fromkeys(hit.quote for hit in kept if not hit.in_output and not hit.event.failed)
    )
    if not kept or not all(any(not hit.in_output for hit in find(step, ran)) for step in steps):
        raise Ungrounded("it names a command that did not run")
    checked = any(hit.event.outcome == "passed" for hit in find(proposal.check, ran))
    lesson.route = Workflow(
        documents.slug(proposal.name, ""),
        [documents.clean(step).removeprefix("$ ") for step in steps],
        _short(proposal.check) if checked else "",
        _short(proposal.avoids),
        _short(proposal.dead_end),
    )
    return kept


def _evidence(hit: Hit, events: list[Event]) -> Evidence:
    event = hit.event
    role = "user" if hit.is_typed else "agent" if event.kind == "agent" else "tool"
    prompt = "$ " if event.kind == "command" else ""
    text = f"{prompt}{event.text}\n{event.output}".strip()
    start = max(0, text.find(hit.quote) - 400)
    end = start + len(hit.quote) + 900
    message = ("… " if start else "") + text[start:end] + (" …" if end < len(text) else "")
    before = ""
    if role == "user":
        earlier = [other for other in events[: events.index(event)] if other.session == event.session]
        if earlier and earlier[-1].kind != "user":
            last = earlier[-1]
            labels = {"command": "$ ", "edit": "edited "}
            before = excerpt(labels.get(last.kind, "") + (last.text or last.tool), 0, 400)
    return Evidence(hit.quote, role, event.session, event.at, message, before, event.key)


def source_digests(store: Store, project_id: str | None, names: list[str]) -> dict[str, str]:
    """Return the digests of these files, by their paths within the project."""
    project = store.projects.get(project_id) if project_id else None
    if project is None or not names:
        raise ObserverError(
            "An answer belongs to a project and needs its source files. Name them with --source FILE."
        )
    roots = sorted(map(Path, store.projects.paths(project.id)), key=lambda root: -len(root.parts))
    digests = {}
    for name in names:
        path = (Path(project.path) / name).resolve()
        inside = next((str(path.relative_to(root)) for root in roots if path.is_relative_to(root)), None)
        if inside is None or not (found := file_digest(str(Path(project.path) / inside))):
            raise ObserverError(
                f"{name} is not a file in {project.path}. Name the answer's sources with --source FILE."
            )
        digests[inside] = found
    return digests


def withhold_stale(store: Store) -> None:
    """Send back to review each active answer whose source files have changed."""
    stale: dict[str, tuple[int, list[str]]] = {}
    for answer in store.lessons.find(Filter(statuses=[Status.ACTIVATED], kinds=[Kind.ANSWER])):
        project = store.projects.get(answer.project_id or "")
        digests = {name: file_digest(f"{project.path}/{name}") for name in answer.files} if project else {}
        if changed := [name for name in digests if digests[name] != answer.files[name]]:
            stale[answer.id] = answer.version, changed

    def withhold(ledger: Ledger, lesson: Lesson) -> None:
        version, changed = stale[lesson.id]
        if lesson.version == version:
            lesson.status, lesson.attention = Status.PENDING, "stale"
            ledger.record(lesson, "stale", f"{', '.join(changed)} changed or disappeared")

    update_each(store, "daemon", list(stale), withhold)
