"""Adding a run from a script."""

import math
from typing import Annotated

import typer

from observer.commands.context import known_place, opened
from observer.commands.options import Json
from observer.config import settings
from observer.core.errors import UsageError
from observer.curator import proposals
from observer.lessons import views
from observer.sources.formats.observations import Line
from observer.terminal.printing import print_json, say


def record(
    name: Annotated[str, typer.Argument(help="What ran, such as its command line.")],
    exit_code: Annotated[
        int | None, typer.Option(help="Its exit code. Default: 1 with --error, else 0.")
    ] = None,
    duration: Annotated[
        float | None, typer.Option(min=0, metavar="SECONDS", help="How long it took.")
    ] = None,
    error: Annotated[str, typer.Option(help="What it printed when it failed.")] = "",
    hint: Annotated[str, typer.Option(help="How to fix that. It becomes a candidate.")] = "",
    tokens: Annotated[int, typer.Option(min=0, help="The tokens that it used.")] = 0,
    expected_cost: Annotated[
        float | None, typer.Option(min=0, help="What it should have cost, in any unit.")
    ] = None,
    actual_cost: Annotated[float | None, typer.Option(min=0, help="What it did cost.")] = None,
    session: Annotated[str, typer.Option(help="A session to count it in. Default: one a day.")] = "",
    project: Annotated[
        str | None, typer.Option(metavar="PATH", help="For this project, not the current one.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Add a script's run to the history, and look up the known fix if it failed."""
    if not name.strip() or not all(
        math.isfinite(number or 0) for number in (duration, expected_cost, actual_cost)
    ):
        raise UsageError("A run needs a name, and its duration and costs must be finite numbers.")
    line = Line(session=session, input=name, output=error, tokens=tokens)
    line.exit_code = int(bool(error)) if exit_code is None else exit_code
    line.duration_ms = None if duration is None else duration * 1000
    with opened() as store:
        line.cwd = known_place(store, project).checkout
        done = proposals.record(store, settings.load(store.home), line, hint, (expected_cost, actual_cost))
        if as_json:
            candidate = done.candidate and views.view(store, done.candidate).as_json()
            print_json(
                {
                    "name": done.event.text,
                    "failed": done.event.failed,
                    "candidate": candidate,
                    "known_fix": done.known_fix,
                }
            )
            return
    say(f"Recorded {done.event.text}: {'failed' if done.event.failed else 'passed'}.")
    if done.candidate:
        say(f"The hint is lesson {done.candidate.id} ({done.candidate.status.label}).")
    if done.known_fix:
        say(f"Known fix ({done.known_fix.id}, {done.known_fix.status.label}): {done.known_fix.text}")
