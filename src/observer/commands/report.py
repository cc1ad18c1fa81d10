"""`observer report`: the first screen, or all the tables, for the terminal or as Markdown."""

import re
import shutil
from collections.abc import Sized
from datetime import date
from typing import Annotated

import rich.box
import rich.table
from rich.cells import cell_len, set_cell_size
from typer import Option

from observer.commands.context import opened
from observer.commands.options import Json, ProjectPath
from observer.config import settings
from observer.core import locks
from observer.core.text import counted, one_line, visible
from observer.impact.repeats import Repeats
from observer.impact.report import Overview, Report, Table, build, build_overview, tables
from observer.review import refresh
from observer.review.cards import start_of
from observer.store.store import Store
from observer.terminal import cards
from observer.terminal.printing import print_json, say

# With these, the first screen has at most 40 lines at 80 columns.
WEEKS, LESSONS, GUARDS, VERDICTS = 8, 4, 2, 2
BAR_CELLS = 20
CELL_CHARS = 100
QUESTION = "Are you repeating yourself less?"
NO_HISTORY = "No history yet. `observer scan` reads your past sessions."


def report(
    everything: Annotated[bool, Option("--all", help="Print all tables in full.")] = False,
    markdown: Annotated[bool, Option("--markdown", help="Print them as Markdown.")] = False,
    project: ProjectPath = None,
    as_json: Json = False,
) -> None:
    """Show whether you are repeating yourself less."""
    with opened() as store:
        read_new_sessions(store)
        project_id = store.projects.named(project).id if project else None
        found = (build if as_json or everything or markdown else build_overview)(store, project_id)
    if as_json:
        print_json(found)
    elif isinstance(found, Report):
        _print_all(found, markdown=markdown)
    elif found.totals.sessions or found.guards.lessons:
        _print_overview(found)
    else:
        say(NO_HISTORY)


def read_new_sessions(store: Store) -> None:
    """Without the daemon, read the enabled projects' new sessions. Nothing is sent."""
    if store.projects.any_enabled() and not locks.is_locked(store.home.daemon_lock):
        refresh.run(store, settings.load(store.home))


def _print_all(found: Report, *, markdown: bool) -> None:
    totals, commands, repeats = found.totals, found.commands, found.repeats
    if markdown:
        say("# Observer report\n")
    if totals.sessions:
        say(
            f"{counted(totals.sessions, 'session')}, {counted(totals.messages, 'message')}, "
            f"{counted(totals.corrections, 'correction')}; {counted(commands.runs, 'command run')}, "
            f"{commands.failed:,} failed."
        )
        say("\n", " ".join([QUESTION, repeats.answer, repeats.because, *repeats.caveats]))
    else:
        say(NO_HISTORY)
    for table in tables(found):
        if table.rows:
            _print_table(table, markdown=markdown)


def _print_table(table: Table, *, markdown: bool) -> None:
    rows = [[_cell(value) for value in row] for row in table.rows[: table.limit]]
    more = f" ({len(rows)} of {len(table.rows)}; --json has all)" if len(table.rows) > len(rows) else ""
    if markdown:
        say(f"\n## {table.title}{more}\n")
        for row in [table.columns, ["---"] * len(table.columns), *rows]:
            escaped = (re.sub(r"([\\`*_\[\]<>|&~])", r"\\\1", cell).replace("\n", "<br>") for cell in row)
            say(f"| {' | '.join(escaped)} |", wrap=False)
        return
    drawn = rich.table.Table(box=rich.box.SIMPLE_HEAD, show_edge=False, pad_edge=False, header_style="dim")
    for column in table.columns:
        drawn.add_column(column, overflow="fold")
    for row in rows:
        drawn.add_row(*map(cards.text, row))
    say((f"\n{table.title}", "bold"), (more, "dim"))
    cards.console().print(drawn)


def _cell(value: object) -> str:
    items = value if isinstance(value, list) else ["" if value is None else value]
    return "\n".join(start_of(one_line(str(item)), CELL_CHARS) for item in items)


def _print_overview(found: Overview) -> None:
    repeats = found.repeats
    say((f"{QUESTION} {repeats.answer}", "bold"))
    say(repeats.because)
    for caveat in repeats.caveats:
        say((caveat, "dim"))
    _print_weeks(repeats)
    if repeats.still_repeated:
        _heading("Still repeated", LESSONS, repeats.still_repeated)
    for row in repeats.still_repeated[:LESSONS]:
        say(_clipped(f"{row.repeats:>3}× {one_line(row.text)}"))
        say((f"     {row.next_step}: ", "dim"), (row.command, "cyan"))
    say()
    _fact("Lessons", found.lessons.summary)
    for lesson in found.lessons.helping_most[:VERDICTS]:
        say(_clipped(f"         {lesson.verdict}: {one_line(lesson.text)}"))
    _fact("Guards", found.guards.summary)
    for guard in found.guards.lessons[:GUARDS]:
        say(_clipped(f"         {guard.phrases[0]}: {one_line(guard.text)}"))
    _fact("Cost", found.curator.summary)
    say(("\n`observer report --all` prints the full lists and more tables.", "dim"))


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
    say((f"\n{title}", "bold"), (f" ({which}{limit} of {len(rows)})" if len(rows) > limit else "", "dim"))


def _fact(name: str, text: str) -> None:
    say((f"{name:<9}", "bold"), text, indent=9)


def _clipped(line: str) -> str:
    line, width = visible(line), max(80, shutil.get_terminal_size().columns)
    return line if cell_len(line) <= width else set_cell_size(line, width - 1) + "…"
