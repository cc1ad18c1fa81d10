"""The report's first screen."""

import re
import shutil
from collections.abc import Iterator, Sequence, Sized
from datetime import date
from typing import Annotated, NamedTuple

import typer
from msgspec.structs import asdict, astuple
from rich import box
from rich.cells import cell_len, set_cell_size
from rich.table import Table

from observer.commands.context import opened
from observer.commands.options import Json, ProjectPath
from observer.config import settings
from observer.core.text import counted, dollars, duration, one_line, visible
from observer.core.times import local_date, local_time
from observer.impact import report as impact_report
from observer.impact import verdicts
from observer.impact.repeats import Repeats
from observer.lessons import grounding
from observer.review.cards import start_of
from observer.sources import ingest
from observer.terminal import cards
from observer.terminal.printing import print_json, say, short_path

# The report's tables, for the terminal or as Markdown.
SHOWN_ROWS = 12
CELL_CHARS = 100
Rows = Sequence[Sequence[object]]


class Section(NamedTuple):
    title: str
    columns: Sequence[str]
    rows: Rows
    limit: int | None = SHOWN_ROWS  # None for all


def print_tables(found: impact_report.Report, *, markdown: bool) -> None:
    for title, columns, whole, limit in _sections(found):
        if not (rows := [[_cell(value) for value in row] for row in whole[:limit]]):
            continue
        more = f" ({len(rows)} of {len(whole)}; --json has all)" if len(whole) > len(rows) else ""
        if markdown:
            say(f"\n## {title}{more}\n")
            for row in [columns, ["---"] * len(columns), *rows]:
                say(f"| {' | '.join(map(_escaped, row))} |", wrap=False)
        else:
            table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, header_style="dim")
            for column in columns:
                table.add_column(column, overflow="fold")
            for row in rows:
                table.add_row(*map(cards.text, row))
            say((f"\n{title}", "bold"), (more, "dim"))
            cards.console().print(table)


def _cell(value: object) -> str:
    """A list gets a line for each item."""
    items = value if isinstance(value, list) else ["" if value is None else str(value)]
    return "\n".join(start_of(one_line(item), CELL_CHARS) for item in items)


def _escaped(cell: str) -> str:
    return re.sub(r"([\\`*_\[\]<>|&~])", r"\\\1", cell).replace("\n", "<br>")


def _sections(found: impact_report.Report) -> Iterator[Section]:
    commands, repeats = found.commands, found.repeats
    columns = ["Week of", "Sessions", "Before the lesson was active", "While it was"]
    yield Section("Repeats per week", columns, [astuple(week) for week in reversed(repeats.weeks)], None)

    rows: Rows = [
        (r.text, r.repeats, r.while_active, [r.next_step, r.command]) for r in repeats.still_repeated
    ]
    yield Section("Still repeated", ["Lesson", "Repeats", "While active", "Next step"], rows, None)

    rows = [(one.id, one.text, verdicts.summary(one)) for one in found.lessons.judged]
    yield Section("Lessons with a verdict", ["Id", "Lesson", "Effect"], rows, None)

    rows = [astuple(one) for one in found.guards.lessons]
    yield Section("Guards, in sessions", ["Id", "Lesson", "Stopped", "Overruled", "Warned"], rows, None)

    columns = ["Week of", "Sessions", "Corrections", "Per session", "Activations"]
    yield Section("Corrections per session", columns, [astuple(week) for week in reversed(found.weeks)])

    rows = [(one.command, one.runs, duration(one.mean_duration_ms)) for one in commands.reliable]
    yield Section("Reliable commands", ["Command", "Runs", "Mean"], rows)

    rows = [
        (one.command, f"{one.passed}/{one.runs} ({one.pass_rate:.0%})", one.errors, one.fix and one.fix.text)
        for one in commands.failing
    ]
    yield Section("Commands with known failures", ["Command", "Passed", "Errors", "Known fix"], rows)

    rows = [
        (local_time(one.at), "failed" if one.failed else "passed", duration(one.duration_ms), one.command)
        for one in commands.last_runs
    ]
    yield Section("Last runs", ["When", "Result", "Took", "Command"], rows, None)

    rows = [astuple(one) for one in commands.costs]
    yield Section("Actual against expected cost", ["Name", "Expected", "Actual", "Ratio"], rows)

    rows = [(one.skill, one.invocations, f"{one.tokens:,}", one.corrections) for one in found.skills]
    yield Section("Skills", ["Skill", "Invocations", "Tokens", "Corrections after"], rows)

    for title, answers in (("Most used", found.answers.most_used), ("Stale", found.answers.stale)):
        yield Section(f"{title} answers", ["Id", "Question", "Hits"], [astuple(one) for one in answers])

    yield Section(
        "Recent sessions", ["Day", "Session", "Project", "Taught"], list(map(_session_row, found.sessions))
    )

    rows = [
        (name.replace("_", " ").capitalize(), one.calls, f"{one.tokens:,}", dollars(one.usd))
        for name, one in asdict(found.curator).items()
    ]
    yield Section(
        "Curator cost", ["Period", "Calls", "Tokens", "Cost"], rows if found.totals.sessions else []
    )


def _session_row(one: impact_report.RecentSession) -> Sequence[object]:
    folder = short_path(one.project).rpartition("/")[2]
    return local_date(one.at), one.session[:13], folder, [lesson.text for lesson in one.taught] or "nothing"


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
