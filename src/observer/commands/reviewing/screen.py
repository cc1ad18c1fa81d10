"""Draws review so that it fits the window, with the lesson's words always on it."""

import shutil
from collections.abc import Iterable, Mapping

from rich.columns import Columns
from rich.console import RenderableType
from rich.segment import Segment, Segments
from rich.table import Table
from rich.text import Text

from observer.commands import cards
from observer.commands.reviewing.position import Position
from observer.core.model import Lesson
from observer.core.text import counted
from observer.lessons.render import documents

Lines = list[list[Segment]]
_NAMES = {"enter": "Enter", "escape": "Esc", "space": "Space", "tab": "Tab"}


class Screen:
    def __init__(self) -> None:
        self.console = cards.console()
        self.scrolled = 0  # lines of a long card that are above the window
        self._page = 0  # how many of its lines fit

    def size(self) -> tuple[int, int]:
        """Follow the window, which the user may resize."""
        columns, lines = shutil.get_terminal_size()
        self.console.size = min(columns, cards.MAX_WIDTH), lines
        return columns, lines

    def lines(self, *parts: RenderableType) -> Lines:
        return [line for part in parts for line in self.console.render_lines(part, pad=False)]

    def legend(self, labels: Mapping[str, str], style: str = "") -> Lines:
        rows = [Text()]
        for key, label in labels.items():
            entry = _key(key, f"{label}  ", style)
            if rows[-1].cell_len + entry.cell_len > self.console.width:
                rows.append(Text())
            rows[-1].append(entry)
        return self.lines(*rows) if labels else []

    def in_columns(self, labels: Mapping[str, str]) -> Columns:
        return Columns([_key(key, label) for key, label in labels.items()], (0, 3), column_first=True)

    def room(self, top: Lines, bottom: Lines) -> int:
        return max(3, self.console.height - len(top) - len(bottom) - 1)

    def fitted(self, versions: Iterable[RenderableType], room: int, sign: str = "") -> Lines:
        """The first version that fits; or else a part of the last, which Space scrolls."""
        for version in versions:
            if len(lines := self.lines(version)) <= room:
                return lines
        self.scrolled = self.scrolled if self.scrolled < len(lines) else 0
        below = len(lines) - self.scrolled - (room - 1)
        sign = sign or (f"… {counted(below, 'more line')}: Space" if below > 0 else "Space: back to the top")
        self._page = room - 1
        return lines[self.scrolled :][: room - 1] + self.lines(Text(sign, "yellow"))

    def scroll(self) -> None:
        self.scrolled += self._page

    def rows(self, position: Position, room: int) -> Lines:
        """The queue as a list, around the current lesson."""
        lessons = list(position.waiting.values())
        at = lessons.index(position.current) if position.current else len(lessons)
        first = max(0, min(at - room // 6, len(lessons) - room // 3))
        while True:
            lines = self.lines(Text(f"  … {first} above", "dim")) if first else []
            for index, lesson in enumerate(lessons[first:], first):
                row = self.lines(_row(lesson, position))
                if len(lines) + len(row) >= room and index > first:
                    if index > at:
                        return lines + self.lines(Text(f"  … {len(lessons) - index} below", "dim"))
                    break
                lines += row
            else:
                return lines
            first += 1

    def draw(self, lines: Lines) -> None:
        with self.console:  # one write, so that nothing flickers
            self.console.clear()
            self.console.print(Segments([part for line in lines for part in (*line, Segment.line())]), end="")


def _key(key: str, label: str, style: str = "") -> Text:
    return Text.assemble((_NAMES.get(key, key), "bold cyan"), (f" {label}", style))


def _row(lesson: Lesson, position: Position) -> Table:
    is_current, is_selected = lesson is position.current, lesson.id in position.selected
    text, _, notes = documents.body(lesson).partition("\n")
    words = Text.assemble(
        cards.text(text, "bold" if is_current else ""), " ", cards.text(notes.replace("\n", " "), "dim")
    )
    if others := [*lesson.conflicts_with, *lesson.replaces]:
        words.append(f" (may supersede {', '.join(dict.fromkeys(others))})", "yellow")
    table = Table.grid(padding=(0, 1))
    table.add_column(no_wrap=True)
    table.add_column(overflow="fold")
    table.add_row(
        Text(
            f"{'›' if is_current else ' '} [{'x' if is_selected else ' '}]",
            "cyan" if is_selected or is_current else "dim",
        ),
        words,
    )
    return table
