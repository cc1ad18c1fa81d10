"""What review shows: a message, the count, the card or the list, and the keys."""

import shutil
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Literal, NamedTuple

from rich.columns import Columns
from rich.console import RenderableType
from rich.segment import Segment, Segments
from rich.table import Table
from rich.text import Text

from observer.core.model import Guard, Lesson
from observer.core.text import counted
from observer.impact import backtest
from observer.lessons import views
from observer.lessons.render import documents
from observer.review.cards import by_id, fingerprint
from observer.review.decisions import MOST_AT_ONCE, Queue
from observer.review.refresh import Background, Curation
from observer.store.store import Store
from observer.terminal import cards


# Where the user is in the queue, and what they have selected.
class Position:
    def __init__(self, store: Store, queue: Queue, projects: list[str | None] | None) -> None:
        self._store, self.queue = store, queue
        self.shown: views.LessonDetail | None = None  # the current card, as it is on the screen
        self.filter(projects, "")

    def filter(self, projects: list[str | None] | None, search: str) -> None:
        self.projects, self.search = projects, search
        self.order: list[str] = []  # decided ones too, so that an undo puts a card back in its place
        self.index = 0
        self.selected: dict[str, str] = {}  # each id, with its card's fingerprint when it was selected
        self.waiting: dict[str, Lesson] = {}

    def refresh(self) -> bool:
        """Read the queue and the current card afresh. Return whether it is another card than before."""
        earlier = self.shown and self.shown.id
        self._reload()
        self.shown = views.detail(self._store, self.current) if self.current else None
        return earlier != (self.shown and self.shown.id)

    def refresh_queue(self) -> None:
        """Read the queue afresh, but not the current card: if that has changed, a decision is refused."""
        if self.current:
            self._reload(self.current)
        else:
            self.refresh()

    def _reload(self, *held: Lesson) -> None:
        """Arrivals join the end, and lessons that were settled, here or elsewhere, are passed over."""
        lessons = self._store.lessons
        matching = {
            one.id: one for one in lessons.find(self.queue.where(self.projects, self.search), "review")
        }
        self.order = list(dict.fromkeys([*self.order, *matching]))
        others = lessons.several(one for one in self.order if one not in matching)
        found = (
            matching
            | {one.id: one for one in others if self.queue.keeps(one)}
            | {one.id: one for one in held}
        )
        self.waiting = {one: found[one] for one in self.order if one in found}
        self.selected = {one: seen for one, seen in self.selected.items() if one in found}
        self._stop_at_a_waiting_one()

    def _stop_at_a_waiting_one(self) -> None:
        while self.index < len(self.order) and self.order[self.index] not in self.waiting:
            self.index += 1

    @property
    def current(self) -> Lesson | None:
        """None after the last card."""
        return self.waiting[self.order[self.index]] if self.index < len(self.order) else None

    def forward(self) -> None:
        self.index = min(self.index + 1, len(self.order))
        self._stop_at_a_waiting_one()

    def back(self) -> None:
        earlier = (index for index in reversed(range(self.index)) if self.order[index] in self.waiting)
        self.index = next(earlier, self.index)

    def go_to(self, lessons: list[Lesson]) -> None:
        """Go to the first of these, wherever the queue or the filter would have put them."""
        ids = [one.id for one in lessons if self.queue.keeps(one)]
        self.order[self.index : self.index] = [one for one in ids if one not in self.order]
        self.index = min(map(self.order.index, ids), default=self.index)

    def toggle(self, shown: views.LessonDetail) -> None:
        if not self.selected.pop(shown.id, None):
            self.selected[shown.id] = fingerprint(shown)

    def toggle_all(self) -> None:
        lessons = list(self.waiting.values())[:MOST_AT_ONCE]
        if all(one.id in self.selected for one in lessons):
            lessons = []
        self.selected = {one.id: self._fingerprint(one) for one in lessons}

    def unselect_changed(self) -> None:
        """Those that changed since they were selected have to be read again, so go to the first."""
        lessons = self._store.lessons.several(self.selected)
        changed = [one for one in lessons if self._fingerprint(one) != self.selected[one.id]]
        for one in changed:
            del self.selected[one.id]
        self.go_to(changed)

    def clear(self) -> None:
        """Clear the selection; or, if there is none, the search."""
        if self.search and not self.selected:
            self.filter(self.projects, "")
        self.selected = {}

    def _fingerprint(self, lesson: Lesson) -> str:
        return fingerprint(views.detail(self._store, lesson))


# Draws review so that it fits the window, with the lesson's words always on it.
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


Mode = Literal["card", "whole", "list", "keys"]


class Key(NamedTuple):
    label: str
    press: Callable[[], object]
    line: Literal["decisions", "others", ""] = ""  # of the legend; `?` lists every key


class View:
    def __init__(self, store: Store, position: Position, curation: Curation) -> None:
        self._store, self._position, self._curation = store, position, curation
        self.screen = Screen()
        self.mode: Mode = "card"
        self.note = Text()
        self._backtests: dict[tuple[str, Guard], Background[backtest.Backtest]] = {}

    def switch(self, mode: Mode) -> None:
        self.mode, self.screen.scrolled = "card" if self.mode == mode else mode, 0

    def state(self) -> object:
        """Changes when the screen should be drawn again although no lesson has changed."""
        return self.screen.size(), [one.running for one in self._backtests.values()]

    def draw(self, keys: Mapping[str, Key]) -> None:
        screen, top = self.screen, self._top()
        if self.mode == "keys":
            every = screen.in_columns({name: key.label for name, key in keys.items()})
            screen.draw(top + screen.lines("", every, "", Text("Any key goes back.", "dim")))
            return
        bottom = screen.lines("")
        for line, style in (("decisions", ""), ("others", "dim")):
            bottom += screen.legend(
                {name: key.label for name, key in keys.items() if key.line == line}, style
            )
        screen.draw(top + self._body(screen.room(top, bottom)) + bottom)

    def draw_question(
        self, parts: Sequence[RenderableType], keys: Mapping[str, str], free_lines: int
    ) -> None:
        """The card, with these parts under it and room for a form."""
        screen = self.screen
        top, bottom = self._top(), screen.lines("", *parts) + screen.legend(keys)
        room = max(4, screen.room(top, bottom) - free_lines)
        screen.draw(top + self._body(room, is_asking=True) + bottom)

    def _top(self) -> Lines:
        position, curation, shown = self._position, self._curation.state, self._position.shown
        facts = [f"{len(position.waiting)} left"]
        facts += [f"{len(position.selected)} selected"] * bool(position.selected)
        if position.projects:
            labels = by_id(self._store)
            facts.append("in " + " and ".join(labels.get(one or "", "global") for one in position.projects))
        facts += [f"search: {position.search}"] * bool(position.search)
        title = Text()
        if shown:
            title.append("[x] " * (shown.id in position.selected), "bold cyan")
            title.append(f"{position.index + 1} of {len(position.order)}  {shown.id}  ", "bold")
        title.append(cards.text(" · ".join(facts), "cyan"))
        offer = " S sends them now." if curation.may_send else ""
        news = [cards.text(curation.sentence + offer, "yellow"), cards.text(curation.failure, "red")]
        return self.screen.lines(self.note or " ", *filter(None, news), title)

    def _body(self, room: int, *, is_asking: bool = False) -> Lines:
        screen, position = self.screen, self._position
        if self.mode == "list" and position.waiting and not is_asking:
            return screen.rows(position, room)
        if position.shown is None:
            skipped = f" You skipped {counted(len(position.waiting), 'lesson')}." * bool(position.waiting)
            end = f"That was the last one.{skipped}" if position.order else "Nothing here."
            return screen.lines("", cards.text(end, "bold"))
        card = partial(
            cards.card, position.shown, with_keys=True, tried="" if is_asking else self._backtest()
        )
        if self.mode == "whole" and not is_asking:
            return screen.fitted([card()], room)
        versions = [card(quotes=1), card(quotes=1, bare=True)]
        if is_asking:
            return screen.fitted([*versions, card(quotes=0)], room, sign="…")
        return screen.fitted([card(quotes=2), *versions], room)

    def _backtest(self) -> RenderableType:
        """Of the suggested guard. It may read transcripts, so the card does not wait for it."""
        lesson = self._position.current
        if lesson is None or lesson.guard or not (guard := lesson.suggested_guard):
            return ""
        if (key := (lesson.id, guard)) not in self._backtests:
            self._backtests[key] = Background(
                self._store.home, lambda store: backtest.run(store, lesson, guard, quick=True)
            )
        work = self._backtests[key]
        if work.result:
            return cards.backtest(work.result, examples=2)
        return cards.text(work.error or "Trying it on your history…", "dim")
