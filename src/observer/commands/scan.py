"""`observer scan`, which reads and curates history in the foreground, and `observer record`."""

import json
import math
import sys
from pathlib import Path
from typing import Annotated, Any

import typer
from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn
from typer import Argument, Option

from observer.commands.context import known_place, opened
from observer.commands.options import Json, ProjectPath, Yes, can_ask
from observer.config import settings
from observer.config.backends import BACKENDS
from observer.config.settings import Settings
from observer.core.errors import ObserverError, UsageError, explain
from observer.core.model import Status
from observer.core.text import counted, dollars, either
from observer.curator import backlog, proposals, run
from observer.curator.backlog import Selection
from observer.curator.proposals import Summary
from observer.daemon import jobs
from observer.lessons import projects, views
from observer.sources import discovery, ingest, removed_folders
from observer.sources.discovery import Scope
from observer.sources.formats.observations import Line
from observer.sources.ingest import Ingester, Tally
from observer.store.lessons import Filter
from observer.store.store import Store
from observer.terminal.printing import print_json, say


def scan(
    paths: Annotated[list[Path] | None, Argument(help="Transcripts or folders. Default: all.")] = None,
    everything: Annotated[bool, Option("--all", help="Include projects that are not enabled.")] = False,
    curator: Annotated[str | None, Option(metavar="NAME", help=f"{either(BACKENDS)}.")] = None,
    no_curate: Annotated[bool, Option("--no-curate", help="Only read the transcripts.")] = False,
    retry: Annotated[bool, Option("--retry", help="Retry events that the curator failed on.")] = False,
    dry_run: Annotated[bool, Option("--dry-run", help="Only print the model requests and cost.")] = False,
    project: ProjectPath = None,
    yes: Yes = False,
    as_json: Json = False,
) -> None:
    """Find lessons in past sessions. Resumes if interrupted."""
    if project and everything:
        raise UsageError("Give --project or --all, not both.")
    for path in paths or []:
        if not path.exists():
            raise ObserverError(f"Cannot read {path}: there is no such file or folder. Check the path.")
    with opened(scratch=dry_run) as store:
        stored = settings.load(store.home)
        chosen = stored.with_backend(curator)
        only = store.projects.ensure(known_place(store, project)).id if project else None
        scope = Scope(store, chosen, named=bool(paths) or everything, only=only)
        named = [discovery.Location(path.resolve()) for path in paths or []]
        tally, found = _read(store, stored, scope, named or discovery.watched(store.home, chosen))
        selection = Selection(sessions=set(store.files.sessions(found)) if paths else None, project_id=only)
        if retry:
            backlog.retry_set_aside(store, chosen, selection)
        if dry_run:
            _preview(store, chosen, selection, scope, as_json)
            return
        projects.join_removed_folders(store)  # before curating, or each part would get the same lessons
        if not as_json:
            waiting = backlog.sessions_at(store, chosen, selection, backlog.stages(chosen.curator.backend))
            _print_reading(tally, len(found), scope.named, len(waiting))
            for notice in removed_folders.notices(store, stored):
                say(notice.detail)
        ask = can_ask() and not yes
        summary = Summary() if no_curate else _curate(store, chosen, selection, scope, ask=ask)
        for problem in jobs.tidy(store, stored):
            say(problem, err=True)
        if as_json:
            print_json({"read": tally, "curated": summary})
        elif not no_curate:
            _print_curating(store, summary)
    if summary.failure:
        retry_note = "The next `observer scan` retries."
        raise ObserverError(f"The curator failed: {summary.failure} {retry_note}")
    if summary.set_aside:
        raise ObserverError(
            f"{counted(summary.set_aside, 'event')} set aside, because the curator kept failing on them. "
            "`observer scan --retry` tries again."
        )
    raise typer.Exit(bool(tally.unreadable) or (bool(paths) and 0 < len(found) == len(tally.unknown)))


def _bar() -> Progress:
    columns = (TextColumn("{task.description}"), BarColumn(), TaskProgressColumn(), TimeRemainingColumn())
    return Progress(*columns, console=Console(stderr=True), transient=True, disable=not sys.stderr.isatty())


def _read(
    store: Store, chosen: Settings, scope: Scope, sources: list[discovery.Location]
) -> tuple[Tally, list[str]]:
    unreadable: list[OSError] = []
    found = list(dict.fromkeys(path for source in sources for path in source.files(unreadable)))
    ingester = Ingester(store, chosen, scope)
    sizes = ingester.changed(found)
    with _bar() as bar:
        task = bar.add_task(f"Reading {counted(len(sizes), 'file')}", total=sum(sizes.values()))
        ingest.read_in_bulk(ingester, sizes, lambda size: bar.advance(task, size))
    ingester.tally.unreadable += map(explain, unreadable)
    for problem in ingester.tally.unknown + ingester.tally.unreadable:
        say(problem, err=True)
    return ingester.tally, found


def _curate(store: Store, chosen: Settings, selection: Selection, scope: Scope, *, ask: bool) -> Summary:
    calls = 0
    if chosen.curator.uses_model:
        # Select first, so that consent covers nothing that is written while the question is open.
        selection = backlog.with_history(store, chosen, selection, scope)
        estimate = run.preview(store, chosen, selection)[1]
        if calls := estimate.calls:
            say(estimate.describe(store, chosen), err=True)
        if calls and ask and not typer.confirm("Send it?", default=True, err=True):
            return Summary()
        if calls > 1 and sys.stderr.isatty():
            say("Meanwhile, you can run this in another terminal: ", ("observer review", "bold"), err=True)
    with _bar() as bar:
        task = bar.add_task("Curating", total=calls or None)
        return run.curate_history(
            store, chosen, selection, lambda left: bar.update(task, completed=calls - left)
        )


def _preview(store: Store, chosen: Settings, selection: Selection, scope: Scope, as_json: bool) -> None:
    is_offline = not chosen.curator.uses_model
    model = chosen.with_backend("anthropic") if is_offline else chosen
    requests, estimate = run.preview(store, model, backlog.with_history(store, model, selection, scope))
    shared: dict[str, Any] = {"system": requests[0].system, "schema": requests[0].schema} if requests else {}
    if as_json:
        print_json({"estimate": estimate, **shared, "requests": [request.prompt for request in requests]})
        return
    if requests:
        heading = ("── Sent with every request ──\n", "cyan")
        say(heading, requests[0].system, json.dumps(requests[0].schema), wrap=False)
    for number, request in enumerate(requests, 1):
        own = "" if request.system == shared["system"] else f"{request.system}\n"
        say((f"\n── Request {number} of {len(requests)} ──\n", "cyan"), own, request.prompt, wrap=False)
    if is_offline:
        say("\nThe offline curator sends nothing and costs nothing. This is what a model would get.")
    say(estimate.describe(store, model))


def _print_reading(tally: Tally, found: int, named: bool, waiting: int) -> None:
    files = found - len(tally.unknown) - len(tally.unreadable)
    if waiting and not tally.events:
        say(f"No new events. The curator has yet to search {counted(waiting, 'session')}.")
    elif tally.events or not files or files > tally.passed_over:
        say(f"Read {counted(tally.events, 'new event')} from {counted(files, 'file')}.")
    for sentence in removed_folders.describe(tally.joined):
        say(sentence)
    if tally.skipped_lines:
        say(f"Skipped {counted(tally.skipped_lines, 'damaged or oversized line')}; the rest was read.")
        for example in tally.damage[:3]:
            say(f"  {example}")
    if tally.passed_over:
        why = "disabled or skipped" if named else "not enabled. `observer enable` or --all includes them"
        say(f"Left out {counted(tally.passed_over, 'file')} from projects that are {why}.")


def _print_curating(store: Store, summary: Summary) -> None:
    cost = f" ({counted(summary.calls, 'call')}, {dollars(summary.cost_usd)})" if summary.calls else ""
    more = f", and found {counted(summary.merged, 'repeat')}" if summary.merged else ""
    say(f"Queued {counted(summary.queued, 'lesson')}{more}{cost}.")
    for reason, count in summary.dropped.items():
        say(f"Dropped {counted(count, 'proposal')}: {reason}.")
    if summary.paused:
        say((summary.paused, "yellow"))
    if doubted := store.lessons.count(Filter(statuses=[Status.ACTIVATED], outdated=True)):
        say((f"{counted(doubted, 'active lesson')} may be out of date.", "yellow"))
    if waiting := store.lessons.count(Filter(in_review=True)):
        say(f"{counted(waiting, 'lesson')} to review: ", ("observer review", "bold"))


def record(
    name: Annotated[str, Argument(help="What ran, such as its command line.")],
    exit_code: Annotated[int | None, Option(help="Default: 1 with --error, else 0.")] = None,
    duration: Annotated[float | None, Option(min=0, help="In seconds.")] = None,
    error: Annotated[str, Option(help="Its error output.")] = "",
    hint: Annotated[str, Option(help="The fix; it becomes a candidate.")] = "",
    tokens: Annotated[int, Option(min=0, help="Tokens used.")] = 0,
    expected_cost: Annotated[float | None, Option(min=0, help="In any unit.")] = None,
    actual_cost: Annotated[float | None, Option(min=0, help="In the same unit.")] = None,
    session: Annotated[str, Option(help="Default: one per day.")] = "",
    project: ProjectPath = None,
    as_json: Json = False,
) -> None:
    """Record a script's run. If it failed, print the known fix."""
    are_finite = all(math.isfinite(number or 0) for number in (duration, expected_cost, actual_cost))
    if not name.strip() or not are_finite:
        raise UsageError("A run needs a name, and its duration and costs must be finite numbers.")
    line = Line(session=session, input=name, output=error, tokens=tokens)
    line.exit_code = int(bool(error)) if exit_code is None else exit_code
    line.duration_ms = None if duration is None else duration * 1000
    with opened() as store:
        line.cwd = known_place(store, project).checkout
        done = proposals.record(store, settings.load(store.home), line, hint, (expected_cost, actual_cost))
        candidate = done.candidate and views.view(store, done.candidate).as_json()
    if as_json:
        outcome = {"name": done.event.text, "failed": done.event.failed}
        print_json(outcome | {"candidate": candidate, "known_fix": done.known_fix})
        return
    say(f"Recorded {done.event.text}: {'failed' if done.event.failed else 'passed'}.")
    if done.candidate:
        say(f"The hint is lesson {done.candidate.id} ({done.candidate.status.label}).")
    if done.known_fix:
        say(f"Known fix ({done.known_fix.id}, {done.known_fix.status.label}): {done.known_fix.text}")
