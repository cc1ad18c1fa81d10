"""The report's tables, for the terminal or as Markdown."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from msgspec.structs import asdict, astuple
from rich import box
from rich.table import Table

from observer.commands import cards
from observer.commands.printing import say, short_path
from observer.core.times import local_date, local_time
from observer.core.wording import dollars, duration, one_line
from observer.impact import command_runs, outcomes
from observer.impact import report as reports

SHOWN_ROWS = 12
CELL_CHARS = 100


class Section(NamedTuple):
    title: str
    columns: Sequence[str]
    rows: Sequence[Sequence[object]]
    limit: int = SHOWN_ROWS


def print_tables(found: reports.Report, *, markdown: bool) -> None:
    for section in (section for section in _sections(found) if section.rows):
        more = (
            f" ({section.limit} of {len(section.rows)}; --json has all)"
            if len(section.rows) > section.limit
            else ""
        )
        rows = [[_cell(value) for value in row] for row in section.rows[: section.limit]]
        if markdown:
            say(f"\n## {section.title}{more}\n")
            for row in [list(section.columns), None, *rows]:
                say(
                    "| ",
                    " | ".join(map(escaped, row) if row else ["---"] * len(section.columns)),
                    " |",
                    wrap=False,
                )
        else:
            table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, header_style="dim")
            for column in section.columns:
                table.add_column(column, overflow="fold")
            for row in rows:
                table.add_row(*map(cards.text, row))
            say((f"\n{section.title}", "bold"), (more, "dim"))
            cards.console().print(table)


def _cell(value: object) -> str:
    lines = [
        one_line(line)
        for line in (value if isinstance(value, list) else ["" if value is None else str(value)])
    ]
    return "\n".join(line if len(line) <= CELL_CHARS else line[: CELL_CHARS - 1] + "…" for line in lines)


def escaped(cell: str) -> str:
    return re.sub(r"([\\`*_\[\]<>|&~])", r"\\\1", cell).replace("\n", "<br>")


def _sections(found: reports.Report) -> Iterator[Section]:
    commands, repeats = found.commands, found.repeats
    for title, columns, whole in (
        (
            "Repeats per week",
            ["Week of", "Sessions", "Before the lesson was active", "While it was"],
            [astuple(week) for week in reversed(repeats.weeks)],
        ),
        (
            "Still repeated",
            ["Lesson", "Repeats", "While active", "Next step"],
            [(r.text, r.repeats, r.while_active, [r.next_step, r.command]) for r in repeats.still_repeated],
        ),
        (
            "Lessons with a verdict",
            ["Id", "Lesson", "Effect"],
            [(one.id, one.text, outcomes.summary(one)) for one in found.lessons.judged],
        ),
        (
            "Guards, in sessions",
            ["Id", "Lesson", "Stopped", "Overruled", "Warned"],
            [astuple(one) for one in found.guards.lessons],
        ),
    ):
        yield Section(title, columns, whole, len(whole))
    weeks = [
        [w.week, w.sessions, w.corrections, w.corrections_per_session, w.activations or ""]
        for w in reversed(found.weeks)
    ]
    yield Section(
        "Corrections per session", ["Week of", "Sessions", "Corrections", "Per session", "Activations"], weeks
    )
    reliable = [[one.command, one.runs, duration(one.mean_duration_ms)] for one in commands.reliable]
    yield Section("Reliable commands", ["Command", "Runs", "Mean"], reliable)
    failing = [
        [
            one.command,
            f"{one.passed}/{one.runs} ({one.pass_rate:.0%})",
            one.errors,
            one.fix and one.fix.text,
        ]
        for one in commands.failing
    ]
    yield Section("Commands with known failures", ["Command", "Passed", "Errors", "Known fix"], failing)
    runs = [
        [
            local_time(one.at),
            "failed" if one.failed else "passed",
            duration(one.duration_ms),
            one.command,
        ]
        for one in commands.last_runs
    ]
    yield Section("Last runs", ["When", "Result", "Took", "Command"], runs, command_runs.LAST_RUNS)
    yield Section(
        "Actual against expected cost",
        ["Name", "Expected", "Actual", "Ratio"],
        [astuple(one) for one in commands.costs],
    )
    skills = [[one.skill, one.invocations, f"{one.tokens:,}", one.corrections] for one in found.skills]
    yield Section("Skills", ["Skill", "Invocations", "Tokens", "Corrections after"], skills)
    for title, listed_answers in (
        ("Most used answers", found.answers.most_used),
        ("Stale answers", found.answers.stale),
    ):
        yield Section(title, ["Id", "Question", "Hits"], [astuple(one) for one in listed_answers])
    sessions = [
        [
            local_date(one.at),
            one.session[:13],
            short_path(one.project).rpartition("/")[2],
            [x.text for x in one.taught] or "nothing",
        ]
        for one in found.sessions
    ]
    yield Section("Recent sessions", ["Day", "Session", "Project", "Taught"], sessions)
    costs = [
        [name.replace("_", " ").capitalize(), one.calls, f"{one.tokens:,}", dollars(one.usd)]
        for name, one in asdict(found.curator).items()
    ]
    yield Section(
        "Curator cost", ["Period", "Calls", "Tokens", "Cost"], costs if found.totals.sessions else []
    )
