"""Lessons in the terminal. All text goes through rich's Text, so markup in it stays text."""

from rich.console import Console, Group, RenderableType
from rich.padding import Padding
from rich.panel import Panel
from rich.table import Table
from rich.text import Text

from observer.commands.printing import print_json, say, short_path
from observer.core.lesson_fields import TOLD
from observer.core.model import Lesson
from observer.core.times import ago
from observer.core.wording import counted, one_line, visible
from observer.lessons import confidence, guarding, views
from observer.lessons.views import EvidenceView, LessonDetail, LessonView
from observer.store.store import Store

_STATUS_COLOURS = {"activated": "green", "pending_review": "yellow", "quarantined": "red"}
_SPEAKERS = {"user": "you", "agent": "agent", "tool": "shell", "file": "file"}


def text(value: object, style: str = "") -> Text:
    return Text(visible(str(value)), style)


def pairs(rows: list[tuple[str, RenderableType]]) -> Table:
    table = Table.grid(padding=(0, 2))
    table.add_column(style="dim", no_wrap=True)
    table.add_column(overflow="fold")
    for label, value in rows:
        table.add_row(text(label), value)
    return table


def print_lessons(store: Store, lessons: list[Lesson], *, as_json: bool) -> None:
    if as_json:
        print_json([views.view(store, lesson).as_json() for lesson in lessons])
        return
    paths = {project.id: project.path for project in store.projects.all()}
    for project_id in dict.fromkeys(lesson.project_id for lesson in lessons):
        say((short_path(paths.get(project_id or "")), "cyan"))
        for lesson in (lesson for lesson in lessons if lesson.project_id == project_id):
            is_prominent = lesson.confidence >= confidence.PROMINENT
            marks = (
                " · pinned" * lesson.pinned
                + " · guarded" * bool(lesson.guard)
                + " · in review" * bool(lesson.attention)
            )
            say(
                (f"  {lesson.id}  {lesson.confidence:.2f}  ", "dim"),
                (f"{lesson.status.label:<11}  ", _STATUS_COLOURS.get(lesson.status, "dim")),
                (one_line(lesson.text), "bold" if is_prominent else ""),
                (marks, "dim"),
            )
            for field in TOLD if is_prominent else ():
                if note := getattr(lesson, field.name):
                    say((f"{'':31}{field.label}: {note}", "dim"))


def print_results(
    store: Store, results: list[tuple[Lesson, str]], *, as_json: bool, as_array: bool = False
) -> None:
    """The lessons that an action leaves behind, each with a message. With --json those go to stderr."""
    if as_json:
        found = [views.view(store, lesson).as_json() for lesson, _ in results]
        print_json(found if as_array else found[0])
    for lesson, message in results:
        if not as_json:
            status = (f"{lesson.status.label}  ", _STATUS_COLOURS.get(lesson.status, "dim"))
            say((f"{lesson.id} ", "dim"), status, lesson.text)
        if message:
            say(message, err=as_json)
    for problem in store.meta.get("unwritten", {}).values():
        say(problem, err=as_json)


def heading(lesson: LessonView) -> Text:
    facts = [lesson.kind, *[counted(lesson.sessions, "session")] * bool(lesson.sessions)]
    facts += [f"confidence {lesson.confidence:.2f}", short_path(lesson.project)]
    facts += ["you confirmed the result"] * any(item.confirmed for item in lesson.evidence)
    return text(" · ".join(facts), "dim")


def card(lesson: LessonDetail, *, quotes: int | None = None) -> Group:
    draft = Panel(
        text(lesson.draft, "bold"), title="The agent will get", title_align="left", border_style="cyan"
    )
    parts: list[RenderableType] = [heading(lesson)]
    if lesson.attention:
        parts.append(text(lesson.attention, "yellow"))
    if lesson.rivals:
        columns = Table.grid(expand=True, padding=(0, 1))
        rivals = [
            Panel(
                text(rival.text),
                title=text(f"Conflicts with {rival.id} ({rival.status.label})"),
                title_align="left",
                border_style="red",
            )
            for rival in lesson.rivals
        ]
        columns.add_column(ratio=1)
        columns.add_column(ratio=1)
        columns.add_row(draft, Group(*rivals))
        parts.append(columns)
    else:
        parts.append(draft)
    guard, suggested = (one and guarding.describe(one) for one in (lesson.guard, lesson.suggested_guard))
    notes = [
        *lesson.notes,
        ("Guard", guard or (suggested and f"suggested: {suggested}")),
        ("Skill", ", ".join(lesson.skill_paths)),
        *(("Would supersede", f"{other.id}  {other.text}") for other in lesson.supersedes),
    ]
    parts.append(Padding(pairs([(label, text(note)) for label, note in notes if note]), (0, 2)))
    evidence = views.best_first(lesson.evidence) if quotes else lesson.evidence
    for item in evidence[:quotes]:
        parts.append(Padding(_exchange(item, brief=quotes is not None), (1, 2, 0, 2)))
    if quotes and len(evidence) > quotes:
        parts.append(text(f"\n  and {len(evidence) - quotes} more: observer show {lesson.id}", "dim"))
    return Group(*parts)


def _exchange(item: EvidenceView, *, brief: bool) -> Table:
    before, quote, after = views.around_quote(item, 160 if brief else 1000)
    said = Text.assemble(text(before), text(quote, "bold yellow"), text(after))
    rows: list[tuple[str, RenderableType]] = []
    if item.session:
        rows.append(("", text(f"{ago(item.at)}, session {item.session[: 8 if brief else None]}", "dim")))
    if context := one_line(item.before):
        rows.append(
            ("agent", text("… " + context[-160:] if brief and len(context) > 160 else context, "dim"))
        )
    return pairs([*rows, (f"{_SPEAKERS[item.role]:<5}", said)])


def console() -> Console:
    """Off a terminal, lines are not wrapped, so that grep finds a whole sentence."""
    screen = Console(highlight=False, markup=False, emoji=False)
    screen.width = min(screen.width, 110) if screen.is_terminal else 160
    return screen
