"""Review's screen: draws the card or the list so that it fits the window."""

import shutil
from collections.abc import Callable, Mapping
from functools import partial
from typing import Literal, NamedTuple

from rich.cells import cell_len
from rich.columns import Columns
from rich.console import RenderableType
from rich.segment import Segment, Segments
from rich.table import Column, Table
from rich.text import Text

from observer.core.model import Guard, Lesson
from observer.core.text import counted
from observer.impact.backtest import BacktestProcess
from observer.lessons import actions
from observer.lessons.render import documents
from observer.review.cards import GO_ON_KEY, cautions, project_labels
from observer.review.refresh import Curation
from observer.store.store import Store
from observer.terminal import cards
from observer.terminal.position import Position

Lines = list[list[Segment]]
Line = Literal["decisions", "others", ""]  # of the legend; `?` lists every key
Mode = Literal["card", "whole", "list", "keys"]
_KEY_NAMES = {"enter": "Enter", "escape": "Esc", "space": "Space", "tab": "Tab"}
_NOT_CHOSEN = "The queue has changed. Keys decide nothing until you pick a lesson with j or ↓."


class Key(NamedTuple):
    label: str
    press: Callable[[], object]
    line: Line = ""


class Screen:
    """Draws a message, the count, the card or the list, and the keys."""

    def __init__(self, store: Store, position: Position, curation: Curation) -> None:
        self._store, self._position, self._curation = store, position, curation
        self.console = cards.console()
        self.mode: Mode = "card"
        self.note = Text()
        self.scrolled = 0  # lines of a long card that are above the window
        self._page = 0  # how many of its lines fit
        self._backtest: BacktestProcess | None = None

    def switch(self, mode: Mode) -> None:
        self.mode, self.scrolled = "card" if self.mode == mode else mode, 0

    def scroll(self) -> None:
        self.scrolled += self._page

    def state(self) -> object:
        """Follow the window's size, and return a value that changes when the screen needs drawing again."""
        columns, lines = shutil.get_terminal_size()
        self.console.size = min(columns, cards.MAX_WIDTH), lines
        return columns, lines, self._backtest, self._backtest and self._backtest.is_running()

    def draw(self, keys: Mapping[str, Key]) -> None:
        top = self._top()
        if self.mode == "keys":
            every = Columns([_key(name, key.label) for name, key in keys.items()], (0, 3), column_first=True)
            self._write(top + self._lines("", every, "", Text("Any key goes back.", "dim")))
            return
        bottom = self._lines("")
        for line, style in (("decisions", ""), ("others", "dim")):
            bottom += self._legend({name: key.label for name, key in keys.items() if key.line == line}, style)
        room = max(3, self.console.height - len(top) - len(bottom) - 1)
        body = self._list(room) if self.mode == "list" and self._position.waiting else self._card(room)
        self._write(top + body + bottom)

    def draw_question(self, free_lines: int, *parts: RenderableType, keys: Mapping[str, str] = {}) -> None:
        """Draw the card with these parts and keys under it, and leave lines free for a form."""
        top, bottom = self._top(), self._lines("", *parts) + self._legend(keys)
        room = max(4, self.console.height - len(top) - len(bottom) - 1 - free_lines)
        self._write(top + self._card(room, is_asking=True) + bottom)

    def _write(self, lines: Lines) -> None:
        with self.console:  # one write, so that nothing flickers
            self.console.clear()
            self.console.print(Segments([part for line in lines for part in (*line, Segment.line())]), end="")

    def _lines(self, *parts: RenderableType) -> Lines:
        return [line for part in parts for line in self.console.render_lines(part, pad=False)]

    def _top(self) -> Lines:
        position, curation, shown = self._position, self._curation.state, self._position.shown
        facts = [f"{len(position.waiting)} left"]
        if position.selected:
            facts.append(f"{len(position.selected)} selected")
        if position.held_back:
            facts.append(f"{len(position.held_back)} held back")
        if position.projects:
            labels = project_labels(self._store)
            facts.append("in " + " and ".join(labels.get(key or "", "global") for key in position.projects))
        if position.search:
            facts.append(f"search: {position.search}")
        title = Text()
        if shown:
            title.append("[x] " if shown.id in position.selected else "", "bold cyan")
            title.append(f"{position.index + 1} of {len(position.order)}  {shown.id}  ", "bold")
        title.append(cards.text(" · ".join(facts), "cyan"))
        offer = " S sends them now." if curation.may_send else ""
        news = [cards.text(curation.sentence + offer, "yellow"), cards.text(curation.failure, "red")]
        news.append(cards.text("" if position.is_chosen else _NOT_CHOSEN, "bold yellow"))
        return self._lines(self.note or " ", *filter(None, news), title, *self._retiring())

    def _retiring(self) -> list[Text]:
        """Name the active lessons that accepting the selection retires, as their rows may be out of view."""
        selected = self._store.lessons.several(self._position.selected)
        retired = actions.retiring(self._store, "accept", [one.id for one in selected if not one.active])
        ids = ", ".join(lesson.id for lesson in retired)
        line = f"Accepting the selection retires {counted(len(retired), 'active lesson')}: {ids}."
        return [cards.text(line, "yellow")] if retired else []

    def _legend(self, labels: Mapping[str, str], style: str = "") -> Lines:
        rows: list[Text] = []
        for key, label in labels.items():
            entry = _key(key, f"{label}  ", style)
            if not rows or rows[-1].cell_len + entry.cell_len > self.console.width:
                rows.append(Text())
            rows[-1].append(entry)
        return self._lines(*rows)

    def _card(self, room: int, *, is_asking: bool = False) -> Lines:
        """Render the fullest version of the card that fits, or else a part of the shortest."""
        position = self._position
        if position.shown is None:
            return self._lines("", *self._end())
        tried = "" if is_asking else self._suggested_backtest()
        card = partial(cards.card, position.shown, with_keys=True, tried=tried)
        if is_asking:
            versions = [card(quotes=1), card(quotes=1, bare=True), card(quotes=0)]
        elif self.mode == "whole":
            versions = [card()]
        else:
            versions = [card(quotes=2), card(quotes=1), card(quotes=1, bare=True)]
        for version in versions:
            if len(lines := self._lines(version)) <= room:
                return lines
        self.scrolled, self._page = self.scrolled if self.scrolled < len(lines) else 0, room - 1
        below = len(lines) - self.scrolled - self._page
        sign = f"… {counted(below, 'more line')}: Space" if below > 0 else "Space: back to the top"
        return lines[self.scrolled :][: self._page] + self._lines(Text("…" if is_asking else sign, "yellow"))

    def _end(self) -> list[Text]:
        position = self._position
        skipped = f" You skipped {counted(len(position.waiting), 'lesson')}." if position.waiting else ""
        if position.held_back:
            choice = f"Press {GO_ON_KEY} to review them, or q to quit.{skipped}"
            return [cards.text(position.held_back_sentence, "bold"), cards.text(choice)]
        end = "That was the last one." if position.order else "Nothing here."
        return [cards.text(end + skipped, "bold")]

    def _suggested_backtest(self) -> RenderableType:
        lesson = self._position.current
        if lesson is None or lesson.guard or not (guard := lesson.suggested_guard):
            return ""
        return self.backtest(lesson, guard, examples=2)

    def backtest(self, lesson: Lesson, guard: Guard, *, examples: int) -> RenderableType:
        """Render a guard's backtest, or start it in place of the last one. `state` changes when it ends."""
        if not self._backtest or self._backtest.subject != (lesson.id, guard):
            if self._backtest:
                self._backtest.cancel()
            self._backtest = BacktestProcess(self._store.home, lesson, guard)
        if self._backtest.result:
            return cards.backtest(self._backtest.result, examples=examples)
        return cards.text(self._backtest.error or "Running the backtest…", "dim")

    def _list(self, room: int) -> Lines:
        """Render the queue as a list, around the current lesson."""
        position, lessons = self._position, list(self._position.waiting.values())
        at = lessons.index(position.current) if position.current else len(lessons)
        first = max(0, min(at - room // 6, len(lessons) - room // 3))
        labels, end = project_labels(self._store), []
        projects = [labels.get(lesson.project_id or "", "global") for lesson in lessons]
        width = min(max(map(cell_len, projects)), self.console.width // 6)
        if position.held_back:
            end = self._lines(Text(f"  {position.held_back_sentence} Press {GO_ON_KEY} to show them.", "dim"))
        while True:
            lines = self._lines(Text(f"  … {first} above", "dim")) if first else []
            for index, lesson in enumerate(lessons[first:], first):
                row = self._lines(self._row(lesson, projects[index], width))
                if len(lines) + len(row) >= room and index > first:
                    if index > at:
                        return lines + self._lines(Text(f"  … {len(lessons) - index} below", "dim"))
                    break
                lines += row
            else:
                return lines + end
            first += 1

    def _row(self, lesson: Lesson, project: str, project_width: int) -> Table:
        is_current, is_selected = lesson is self._position.current, lesson.id in self._position.selected
        text, _, notes = documents.body(lesson).partition("\n")
        words = Text.assemble(
            cards.text(text, "bold" if is_current else ""), " ", cards.text(notes.replace("\n", " "), "dim")
        )
        for caution in cautions(self._store, lesson):
            words.append(cards.text(f"\n{caution}", "yellow"))
        sessions = self._store.lessons.sessions([lesson.id]).get(lesson.id)
        taught = Text(counted(sessions, "session") if sessions else "", "dim")
        marks = f"{'›' if is_current else ' '} [{'x' if is_selected else ' '}]"
        table = Table.grid(
            Column(no_wrap=True),
            Column(overflow="fold", ratio=1),
            Column(no_wrap=True, width=project_width),
            Column(no_wrap=True, width=11, justify="right"),
            padding=(0, 1),
            expand=True,
        )
        mark = Text(marks, "cyan" if is_selected or is_current else "dim")
        table.add_row(mark, words, cards.text(project, "cyan"), taught)
        return table


def _key(key: str, label: str, style: str = "") -> Text:
    return Text.assemble((_KEY_NAMES.get(key, key), "bold cyan"), (f" {label}", style))
