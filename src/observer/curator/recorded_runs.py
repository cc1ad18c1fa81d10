"""A run that a script reports with `observer record`."""

import secrets
import time

from msgspec import Struct

from observer.config.settings import Settings
from observer.core.errors import ObserverError
from observer.core.model import Event, Evidence, Fix, Kind, Lesson
from observer.impact import command_runs
from observer.lessons import intake
from observer.lessons.changes import transaction
from observer.lessons.grounding import error_line
from observer.sources.discovery import Scope
from observer.sources.formats.observations import Line, Observations
from observer.sources.ingest import BatchWriter
from observer.sources.reader import ParserState
from observer.store.store import Store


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
