"""The MCP server, over stdio. It serves the project of the folder that the agent starts it in.

An agent reads only active lessons, and its proposals need a source.
"""

import os
import re
import secrets
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any, Literal

from mcp.server.mcpserver import AcceptedElicitation, Context, Elicit, ElicitationResult, MCPServer, Resolve
from mcp.server.mcpserver.exceptions import ToolError
from mcp.types import ToolAnnotations
from msgspec import to_builtins
from pydantic import BaseModel, Field

from observer.config import settings
from observer.config.settings import Home
from observer.core.errors import ObserverError, explain
from observer.core.model import Activity, EventKind, Evidence, Fix, Kind, Lesson, Status
from observer.core.project import Place, locate
from observer.core.redact import excerpt
from observer.core.text import one_line
from observer.impact import command_runs
from observer.lessons import actions, grounding, intake, succession
from observer.lessons.changes import transaction
from observer.lessons.render import documents
from observer.opening import open_store
from observer.recall.selection import is_fresh
from observer.sources import discovery, tailer
from observer.sources.discovery import Scope
from observer.sources.ingest import Ingester
from observer.store.lessons import Filter
from observer.store.store import Store

# Codex shows only about 250 characters up front, so the first two sentences say when to use which tool.
_INSTRUCTIONS = (
    "The user's approved lessons for this project. Call search_lessons before you research how something is "
    "done here, or when a command fails. Call propose_lesson when the user corrects you or says to remember "
    "something. Propose only what should hold in later sessions, as one sentence with the user's exact words "
    "as `quote`. A proposal waits until the user accepts it, so do not say that it is saved as a rule."
)
_MAX_RESULTS, _MAX_COMMANDS, _RECENT_SESSIONS = 8, 20, 20
_PAUSES_SECS = (0, 0.3, 1)
_NOTES = {
    Status.ACTIVATED: "It is active.",
    Status.PENDING: "It waits for the user in `observer review`.",
    Status.DISMISSED: "The user has rejected it.",
}


class Decision(BaseModel):
    permanent: bool = Field(description="Tell the agent this at the start of every session in this project")


@contextmanager
def _project() -> Iterator[tuple[Store, Place, str | None]]:
    """Yield the store, the agent's folder, and its project's id if that is known."""
    try:
        with open_store(Home()) as store:
            place = locate(os.environ.get("CLAUDE_PROJECT_DIR") or os.getcwd())
            if store.projects.enabled(place) is False:
                raise ObserverError("The user has disabled observer for this project.")
            project = store.projects.find(place)
            yield store, place, project.id if project else None
    except (ObserverError, OSError) as error:
        raise ToolError(explain(error)) from None


def search_lessons(query: str) -> dict[str, Any]:
    """Search this project's approved rules, fixes and answers. Try it before researching."""
    with _project() as (store, place, project_id):
        where = Filter(statuses=[Status.ACTIVATED], projects=[project_id, None])
        if not settings.load(store.home).recall.inject_activated_instincts:
            found = []
        elif query.strip():
            found = store.lessons.with_id(query, where) or store.lessons.similar(query, where, _MAX_RESULTS)
        else:
            found = store.lessons.find(where, limit=_MAX_RESULTS)
        fresh = [lesson for lesson in found if is_fresh(lesson.files, place.checkout)]
        session = f"mcp-{secrets.token_hex(4)}"
        store.activity.add(Activity(lesson.id, session, "shown", time.time()) for lesson in fresh)
    lessons = [
        {"id": lesson.id, "kind": lesson.kind, "text": documents.as_given(lesson), "files": [*lesson.files]}
        for lesson in fresh
    ]
    return {"lessons": lessons}


def reliable_commands() -> dict[str, Any]:
    """The shell commands that have always passed in this project, and those that fail, with known fixes."""
    with _project() as (store, _, project_id):
        if project_id is None:
            return {"reliable": [], "failing": []}
        found = command_runs.commands(store, project_id, (Status.ACTIVATED,))
    reliable, failing = found.reliable[:_MAX_COMMANDS], found.failing[:_MAX_COMMANDS]
    return {"reliable": to_builtins(reliable), "failing": to_builtins(failing)}


def _ask_user(
    context: Context, text: str, kind: str, quote: str, file: str, line: int, failed_check: str
) -> Decision | Elicit[Decision]:
    """Ask in the client's own dialog. The answer is not a tool argument, so the model cannot give it."""
    with _project() as (store, place, project_id):
        wording = one_line(documents.checked(text))
        modes = context.client_capabilities.elicitation if context.client_capabilities else None
        # A client that names no mode has forms.
        has_forms = modes is not None and (modes.form is not None or modes.url is None)
        if not has_forms or kind == Kind.ANSWER or not _can_offer(store, project_id, wording):
            return Decision(permanent=False)
        evidence = _evidence(store, place, project_id, quote, file, line, failed_check)
    return Elicit(f"Make this a permanent rule?\n\n{wording}\n\nSource: {evidence[0].quote!r}", Decision)


def _can_offer(store: Store, project_id: str | None, text: str) -> bool:
    """Return whether a yes would activate exactly the text that the user is shown, and replace nothing."""
    cleaned = documents.clean(text)
    return text.isprintable() and all(
        lesson.live
        and not lesson.active
        and documents.body(lesson) == cleaned
        and not succession.superseded_by_accepting(store, lesson)
        for lesson in store.lessons.worded(cleaned)
        if lesson.project_id in (project_id, None)
    )


def propose_lesson(
    text: str,
    decision: Annotated[ElicitationResult[Decision], Resolve(_ask_user)],
    kind: Literal["rule", "correction", "fact", "fix", "answer"] = "rule",
    quote: str = "",
    file: str = "",
    line: int = 0,
    failed_check: str = "",
    question: str = "",
) -> dict[str, Any]:
    """Propose one sentence that should hold in future sessions. The user decides whether it does.

    Give a source: `quote` (the user's exact words), `file` and `line`, or `failed_check` (a failed command).
    An answer needs its `question` and a `file`.
    """
    with _project() as (store, place, project_id):
        evidence = _evidence(store, place, project_id, quote, file, line, failed_check)
        lesson = _propose(store, place, text, Kind(kind), evidence, question if kind == "answer" else "")
        said_yes = isinstance(decision, AcceptedElicitation) and decision.data.permanent
        if said_yes and lesson.live and not lesson.active:
            with transaction(store):
                actions.take(store, "accept", lesson.id)
                lesson = actions.take(store, "pin", lesson.id)
    note = _NOTES.get(lesson.status, "It is known, but neither active nor in review.")
    return {"id": lesson.id, "status": lesson.status, "note": note}


def _propose(
    store: Store, place: Place, text: str, kind: Kind, evidence: list[Evidence], question: str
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
        raise ObserverError("The user has permanently deleted this lesson. Do not propose it again.")
    return lesson


def _evidence(
    store: Store, place: Place, project_id: str | None, quote: str, file: str, line: int, failed_check: str
) -> list[Evidence]:
    """Check a proposal's sources. One that is not found in the history is attributed to the agent."""
    evidence, now = [], time.time()
    if file:
        path = (Path(place.checkout) / file).resolve()
        is_inside = path.is_relative_to(place.checkout) and path.is_file()
        lines = path.read_text(errors="replace").splitlines() if is_inside else []
        if not 0 < line <= len(lines):
            raise ObserverError(f"There is no file in this project named {file} with a line {line}.")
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


def serve() -> None:
    server = MCPServer("observer", instructions=_INSTRUCTIONS, log_level="WARNING")
    for tool in (search_lessons, reliable_commands):
        server.add_tool(tool, annotations=ToolAnnotations(read_only_hint=True, open_world_hint=False))
    # Without these Codex asks before each call, or fails it where it may not ask.
    adds_only = ToolAnnotations(read_only_hint=False, destructive_hint=False, open_world_hint=False)
    server.add_tool(propose_lesson, annotations=adds_only)
    server.run()
