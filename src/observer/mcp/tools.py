"""What the MCP tools do. An agent reads only active lessons, and its proposals need a source."""

import re
import secrets
import time
from pathlib import Path
from typing import Any

from msgspec import to_builtins

from observer.config import settings
from observer.core.errors import ObserverError
from observer.core.model import Activity, EventKind, Evidence, Fix, Kind, Lesson, Status
from observer.core.project import Place
from observer.core.redact import excerpt
from observer.core.text import one_line
from observer.impact import command_runs
from observer.lessons import actions, grounding, intake, succession
from observer.lessons.changes import transaction
from observer.lessons.render import documents
from observer.recall.selection import is_fresh
from observer.sources import discovery, tailer
from observer.sources.discovery import Scope
from observer.sources.ingest import Ingester
from observer.store.lessons import Filter
from observer.store.store import Store

_MAX_RESULTS = 8
_RECENT_SESSIONS = 20
_PAUSES_SECS = (0, 0.3, 1)


def search(store: Store, place: Place, query: str) -> list[dict[str, Any]]:
    if not settings.load(store.home).recall.inject_activated_instincts:
        return []
    where = Filter(statuses=[Status.ACTIVATED], projects=_scopes(store, place))
    if query.strip():
        found = store.lessons.with_id(query, where) or store.lessons.similar(query, where, _MAX_RESULTS)
    else:
        found = store.lessons.find(where, limit=_MAX_RESULTS)
    fresh = [lesson for lesson in found if is_fresh(lesson.files, place.checkout)]
    store.activity.add(
        Activity(lesson.id, f"mcp-{secrets.token_hex(4)}", "shown", time.time()) for lesson in fresh
    )
    return [
        {"id": lesson.id, "kind": lesson.kind, "text": documents.as_given(lesson), "files": [*lesson.files]}
        for lesson in fresh
    ]


def commands(store: Store, place: Place) -> dict[str, Any]:
    project_id = _scopes(store, place)[0]
    if project_id is None:
        return {"reliable": [], "failing": []}
    found = command_runs.commands(store, project_id, (Status.ACTIVATED,))
    return {"reliable": to_builtins(found.reliable[:20]), "failing": to_builtins(found.failing[:20])}


def _scopes(store: Store, place: Place) -> list[str | None]:
    """Return the project's id, if it is known, and None for the global scope."""
    if store.projects.enabled(place) is False:
        raise ObserverError("The user has disabled observer for this project.")
    project = store.projects.find(place)
    return [project.id, None] if project else [None]


def evidence_for(
    store: Store, place: Place, quote: str, file: str, line: int, failed_check: str
) -> list[Evidence]:
    """Check a proposal's sources. One that is not found in the history is attributed to the agent."""
    project_id, now = _scopes(store, place)[0], time.time()
    evidence = []
    if file:
        path = (Path(place.checkout) / file).resolve()
        is_inside = path.is_relative_to(place.checkout) and path.is_file()
        lines = path.read_text(errors="replace").splitlines() if is_inside else []
        if not 0 < line <= len(lines):
            raise ObserverError(f"{file} is no file in this project that has a line {line}.")
        name = f"{path.relative_to(place.checkout)}:{line}"
        evidence.append(Evidence(f"{name}: {excerpt(lines[line - 1].strip(), 300)}", "file", "", now))
    cited: dict[EventKind, str] = {"user": quote, "command": failed_check}
    for kind, text in cited.items():
        if words := documents.clean(text)[:1000]:
            found = _in_history(store, project_id, words, kind) if project_id else None
            evidence.append(found or Evidence(words, "agent", "", now))
    if not evidence:
        raise ObserverError(
            "A proposal needs a source: `quote` (the user's exact words), `file` and `line`, "
            "or `failed_check` (a command that failed)."
        )
    return evidence


def _in_history(store: Store, project_id: str, words: str, kind: EventKind) -> Evidence | None:
    """Find the words in recent sessions. Try again after a pause: clients write transcripts in batches."""
    is_followed = (project := store.projects.get(project_id)) and project.enabled
    for pause in _PAUSES_SECS if is_followed else (0,):
        time.sleep(pause)
        if is_followed:
            _read_latest(store, project_id)
        recent = store.events.recent(kind, project_id, _RECENT_SESSIONS)
        if hits := grounding.find(words, [event for event in recent if kind == "user" or event.failed]):
            event, role = hits[-1].event, "user" if kind == "user" else "tool"
            message = f"{event.text}\n{event.output}".strip()[:1500]
            return Evidence(hits[-1].quote, role, event.session, event.at, message, "", event.key)
    return None


def _read_latest(store: Store, project_id: str) -> None:
    chosen = settings.load(store.home)
    ingester = Ingester(store, chosen, Scope(store, chosen, only=project_id))
    paths = (path for source in discovery.watched(store.home, chosen) for path in source.files([]))
    since_ns = (time.time() - 3600) * 1e9
    ingester.read_all([name for name in ingester.changed(paths) if tailer.stamp_of(name).mtime_ns > since_ns])


def propose(
    store: Store, place: Place, text: str, kind: Kind, evidence: list[Evidence], question: str = ""
) -> Lesson:
    with transaction(store, "agent") as ledger:
        project = store.projects.ensure(place)
        lesson = ledger.new(project.id, kind, one_line(text), "agent", question=documents.clean(question))
        files = [re.split(r":\d+: ", item.quote)[0] for item in evidence if item.role == "file"]
        unverified = all(item.role == "agent" for item in evidence)
        lesson.source = "an agent's word, not found in the history" if unverified else ", ".join(files)
        if kind is Kind.ANSWER:
            lesson.files = grounding.source_digests(store, project.id, files)
        if kind is Kind.FIX and (failure := next((item for item in evidence if item.role == "tool"), None)):
            command, _, output = failure.message.partition("\n")
            lesson.fix = Fix(command, grounding.error_line(output))
        lesson, result = intake.submit(ledger, lesson, evidence)
    if result == "forgotten":
        raise ObserverError("The user has removed this lesson for good. Do not propose it again.")
    return lesson


def can_ask_to_accept(store: Store, place: Place, text: str) -> bool:
    """Return whether a yes would activate exactly the text that the user is shown, and replace nothing."""
    cleaned, scopes = documents.clean(text), _scopes(store, place)
    return all(
        lesson.live
        and not lesson.active
        and documents.body(lesson) == cleaned
        and not succession.superseded_by_accepting(store, lesson)
        for lesson in store.lessons.worded(cleaned)
        if lesson.project_id in scopes
    )


def make_permanent(store: Store, lesson: Lesson) -> Lesson:
    """Activate and pin a lesson. Call this only after the user has agreed in the client's dialog."""
    with transaction(store):
        actions.take(store, "accept", lesson.id)
        return actions.take(store, "pin", lesson.id)
