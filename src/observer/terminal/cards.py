"""Lessons in the terminal. All text goes through rich's Text, so markup in it stays text."""

from collections import defaultdict

from rich.console import Console, Group, RenderableType
from rich.padding import Padding
from rich.panel import Panel
from rich.table import Column, Table
from rich.text import Text

from observer.core.model import TOLD, Evidence, Kind, Lesson, Status
from observer.core.text import counted, one_line, visible
from observer.core.times import ago, local_date
from observer.impact.backtest import Backtest
from observer.lessons import confidence, delivery, views
from observer.lessons.views import LessonDetail, LessonView
from observer.review import cards
from observer.store.store import Store
from observer.terminal.printing import json_mode, print_json, say, short_path

MAX_WIDTH = 110
_STATUS_COLOURS = {"activated": "green", "pending_review": "yellow", "quarantined": "red"}
_SPEAKERS = {"user": "you", "agent": "agent", "tool": "shell", "file": "file"}


def text(value: object, style: str = "") -> Text:
    return Text(visible(str(value)), style)


def pairs(rows: list[tuple[str, RenderableType]]) -> Table:
    table = Table.grid(Column(style="dim", no_wrap=True), Column(overflow="fold"), padding=(0, 2))
    for label, value in rows:
        table.add_row(text(label), value)
    return table


def print_lessons(store: Store, lessons: list[Lesson]) -> None:
    """Print one line for each lesson, grouped by project; or with --json, an array."""
    arrivals = delivery.arrivals(store, lessons)
    if json_mode.get():
        arrives = {name: arrival.arrives for name, arrival in arrivals.items()}
        print_json([views.view(store, one).as_json() | {"arrives": arrives.get(one.id)} for one in lessons])
        return
    paths = {project.id: project.path for project in store.projects.all()}
    sessions = store.lessons.sessions(lesson.id for lesson in lessons)
    by_project = defaultdict(list)
    for lesson in lessons:
        by_project[lesson.project_id or ""].append(lesson)
    for project_id, group in by_project.items():
        say((short_path(paths.get(project_id)), "cyan"))
        for lesson in group:
            is_prominent = lesson.confidence >= confidence.PROMINENT
            taught = f" · {counted(sessions[lesson.id], 'session')}" if sessions.get(lesson.id) else ""
            say(
                (f"  {lesson.id}  {lesson.confidence:.2f}  ", "dim"),
                (f"{lesson.status.label:<11}  ", _STATUS_COLOURS.get(lesson.status, "dim")),
                (one_line(lesson.text), "bold" if is_prominent else ""),
                (taught + cards.marks(lesson, arrivals.get(lesson.id)), "dim"),
                indent=31,
            )
            for field in TOLD if is_prominent else ():
                if note := getattr(lesson, field.name):
                    say((f"{'':31}{field.label}: {note}", "dim"))


def print_results(store: Store, results: list[tuple[Lesson, str]], *, as_array: bool = False) -> None:
    """Print the lessons that an action changed, each with its message."""
    if json_mode.get():
        found = [views.view(store, lesson).as_json() for lesson, _ in results]
        print_json(found if as_array else found[0])
    for lesson, message in results:
        if not json_mode.get():
            status = (f"{lesson.status.label}  ", _STATUS_COLOURS.get(lesson.status, "dim"))
            say((f"{lesson.id} ", "dim"), status, lesson.text)
        if message:
            say(message)
    for problem in store.meta.get("unwritten", {}).values():
        say(problem)


def _heading(lesson: LessonView) -> Text:
    sessions = counted(lesson.sessions, "session") if lesson.sessions else ""
    facts = [lesson.kind, sessions, f"confidence {lesson.confidence:.2f}", short_path(lesson.project)]
    if any(item.confirmed for item in lesson.evidence):
        facts.append("you confirmed the result")
    return text(" · ".join(filter(None, facts)), "dim")


def _side(words: str, title: str, colour: str) -> Panel:
    return Panel(text(words), title=text(title), title_align="left", border_style=colour)


def card(
    lesson: LessonDetail,
    *,
    quotes: int | None = None,
    bare: bool = False,
    with_keys: bool = False,
    tried: RenderableType = "",
) -> Group:
    """Draw a lesson with all its quotes in full, or with the best `quotes` cut short.

    `bare` leaves out what was said around them. `with_keys` names review's keys in place of commands.
    `tried` is the backtest of its suggested guard.
    """
    words = text(lesson.draft)
    words.stylize("bold", 0, len(visible(lesson.draft_text)) if lesson.kind is not Kind.WORKFLOW else None)
    title = "The agent gets" if lesson.status is Status.ACTIVATED else "The agent will get"
    title = "The agent would get" if lesson.obstacle else title
    draft: RenderableType = Panel(words, title=title, title_align="left", border_style="cyan")
    others = [_side(r.text, f"Conflicts with {r.id} ({r.status.label})", "red") for r in lesson.rivals]
    if refined := cards.refined(lesson):
        others.append(_side(refined.text, f"Refines, and would replace {refined.id}", "yellow"))
    if others:
        columns = Table.grid(Column(ratio=1), Column(ratio=1), expand=True, padding=(0, 1))
        columns.add_row(draft, Group(*others))
        draft = columns
    facts: list[tuple[str, RenderableType]] = [(label, text(fact)) for label, fact in cards.facts(lesson)]
    facts += [("", tried)] if tried else []
    warnings = (text(warning, "yellow") for warning in cards.warnings(lesson, with_keys=with_keys))
    parts = [_heading(lesson), *warnings, draft, Padding(pairs(facts), (0, 2))]
    evidence = lesson.evidence if quotes is None else cards.best_first(lesson)
    for item in evidence[:quotes]:
        exchange = _bare_quote(item) if bare else _exchange(item, brief=quotes is not None)
        parts.append(Padding(exchange, (0 if bare else 1, 2, 0, 2)))
    if quotes and len(evidence) > quotes:
        more = f"  and {counted(len(evidence) - quotes, 'more quote')}"
        parts.append(text(f"{more}: Enter" if with_keys else more, "dim"))
    return Group(*parts)


def backtest(found: Backtest, examples: int | None = None) -> Group:
    lines = [text(line) for line in found.summary]
    for firing in found.examples[:examples]:
        parts = (f"  {local_date(firing.event.at)} ", "dim"), ("✗ " if firing.event.failed else "  ", "red")
        lines.append(Text.assemble(*parts, text(firing.text), no_wrap=True, overflow="ellipsis"))
    return Group(*filter(None, [*lines, text(found.warning, "yellow")]))


def _bare_quote(item: Evidence) -> Table:
    return pairs([(_SPEAKERS[item.role], text(cards.start_of(one_line(item.quote), 200), "bold yellow"))])


def _exchange(item: Evidence, *, brief: bool) -> Table:
    before, quote, after = cards.around_quote(item, 160 if brief else 1000)
    said = Text.assemble(text(before), text(quote, "bold yellow"), text(after))
    rows: list[tuple[str, RenderableType]] = []
    if item.session:
        rows.append(("", text(f"{ago(item.at)}, session {item.session[: 8 if brief else None]}", "dim")))
    if context := one_line(item.before):
        rows.append(("agent", text(cards.end_of(context, 160) if brief else context, "dim")))
    return pairs([*rows, (f"{_SPEAKERS[item.role]:<5}", said)])


def console() -> Console:
    """Return a console. In a pipe it is wide, so that grep finds a whole sentence."""
    screen = Console(stderr=json_mode.get(), highlight=False, markup=False, emoji=False)
    screen.width = min(screen.width, MAX_WIDTH) if screen.is_terminal else 160
    return screen
