"""The report's tables, for the terminal or as Markdown."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from msgspec.structs import asdict, astuple
from rich import box
from rich.table import Table

from observer.core.text import dollars, duration, one_line
from observer.core.times import local_date, local_time
from observer.impact import report as reports
from observer.impact import verdicts
from observer.review.cards import start_of
from observer.terminal import cards
from observer.terminal.printing import say, short_path

SHOWN_ROWS = 12
CELL_CHARS = 100
Rows = Sequence[Sequence[object]]


class Section(NamedTuple):
    title: str
    columns: Sequence[str]
    rows: Rows
    limit: int | None = SHOWN_ROWS  # None for all


def print_tables(found: reports.Report, *, markdown: bool) -> None:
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


def _sections(found: reports.Report) -> Iterator[Section]:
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


def _session_row(one: reports.RecentSession) -> Sequence[object]:
    folder = short_path(one.project).rpartition("/")[2]
    return local_date(one.at), one.session[:13], folder, [lesson.text for lesson in one.taught] or "nothing"
