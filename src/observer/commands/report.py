"""The report's first screen."""

import shutil
from collections.abc import Sized
from datetime import date
from typing import Annotated

import typer
from rich.cells import cell_len, set_cell_size

from observer.commands.context import opened
from observer.commands.options import Json, ProjectPath
from observer.config import settings
from observer.core.text import counted, one_line, visible
from observer.impact import report as impact_report
from observer.impact.repeats import Repeats
from observer.lessons import grounding
from observer.sources import ingest
from observer.terminal.printing import print_json, say

# With these, the screen has at most 40 lines at 80 columns.
WEEKS, LESSONS, GUARDS, VERDICTS = 8, 4, 2, 2
BAR_CELLS = 20
QUESTION = "Are you repeating yourself less?"
NO_HISTORY = "No history yet. `observer scan` reads your past sessions."


def report(
    everything: Annotated[
        bool,
        typer.Option("--all", help="Print whole lists, and the tables of commands, skills and sessions."),
    ] = False,
    markdown: Annotated[bool, typer.Option("--markdown", help="Print all of it as Markdown.")] = False,
    project: ProjectPath = None,
    as_json: Json = False,
) -> None:
    """Show whether you are repeating yourself less."""
    with opened() as store:
        ingest.read(store, settings.load(store.home))
        grounding.withhold_stale(store)
        build = impact_report.build if as_json or everything or markdown else impact_report.build_overview
        found = build(store, store.projects.named(project).id if project else None)
    if as_json:
        print_json(found)
    elif isinstance(found, impact_report.Report):
        _print_all(found, markdown=markdown)
    elif found.totals.sessions or found.guards.lessons:
        _print_overview(found)
    else:
        say(NO_HISTORY)


def _print_all(found: impact_report.Report, *, markdown: bool) -> None:
    from observer.commands.report_tables import print_tables

    totals, commands = found.totals, found.commands
    counts = (
        f"{counted(totals.sessions, 'session')}, {counted(totals.messages, 'message')}, "
        f"{counted(totals.corrections, 'correction')}; {counted(commands.runs, 'command run')}, "
        f"{commands.failed:,} failed."
    )
    say(*["# Observer report\n\n"] * markdown, counts if totals.sessions else NO_HISTORY)
    if totals.sessions:
        repeats = found.repeats
        say("\n", " ".join([QUESTION, repeats.answer, repeats.because, *repeats.caveats]))
    print_tables(found, markdown=markdown)


def _print_overview(found: impact_report.Overview) -> None:
    repeats = found.repeats
    say((f"{QUESTION} {repeats.answer}", "bold"))
    say(repeats.because)
    for caveat in repeats.caveats:
        say((caveat, "dim"))
    _print_weeks(repeats)
    if repeats.still_repeated:
        _heading("Still repeated", LESSONS, repeats.still_repeated)
    for one in repeats.still_repeated[:LESSONS]:
        say(_clipped(f"{one.repeats:>3}× {one_line(one.text)}"))
        say((f"     {one.next_step}: ", "dim"), (one.command, "cyan"))
    say()
    _fact("Lessons", found.lessons.summary)
    for lesson in found.lessons.helping_most[:VERDICTS]:
        say(_clipped(f"         {lesson.verdict}: {one_line(lesson.text)}"))
    _fact("Guards", found.guards.summary)
    for guard in found.guards.lessons[:GUARDS]:
        say(_clipped(f"         {guard.summary.partition(', ')[0]}: {one_line(guard.text)}"))
    _fact("Cost", found.curator.summary)
    say(("\n`observer report --all` has the whole lists, and the tables of commands.", "dim"))


def _print_weeks(repeats: Repeats) -> None:
    if not repeats.before_active + repeats.while_active:
        return
    weeks = repeats.weeks[-WEEKS:]
    most = max(BAR_CELLS, *(week.before_active + week.while_active for week in weeks))
    _heading("Repeats per week", WEEKS, repeats.weeks, "the last ")
    say(("  Week of  Sessions  ░ Lesson not active  █ Lesson active", "dim"))
    for week in weeks:
        before, after = (-(-count * BAR_CELLS // most) for count in (week.before_active, week.while_active))
        counts = f"{week.sessions:>10}{week.before_active:>21}{week.while_active:>17}"
        bars = f"  {'░' * before}{'█' * after}"
        say(_clipped(f"{date.fromisoformat(week.week):%e %b}".rjust(9) + counts + bars).rstrip())


def _heading(title: str, limit: int, rows: Sized, which: str = "") -> None:
    say((f"\n{title}", "bold"), (f" ({which}{limit} of {len(rows)})" * (len(rows) > limit), "dim"))


def _fact(name: str, text: str) -> None:
    say((f"{name:<9}", "bold"), text, indent=9)


def _clipped(line: str) -> str:
    line, width = visible(line), max(80, shutil.get_terminal_size().columns)
    return line if cell_len(line) <= width else set_cell_size(line, width - 1) + "…"
