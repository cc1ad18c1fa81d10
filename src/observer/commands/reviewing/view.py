"""What review shows: a message, the count, the card or the list, and the keys."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Literal, NamedTuple

from rich.console import RenderableType
from rich.text import Text

from observer.commands import cards
from observer.commands.reviewing.position import Position
from observer.commands.reviewing.screen import Lines, Screen
from observer.core.model import Guard
from observer.core.text import counted
from observer.impact import backtest
from observer.review.cards import by_id
from observer.review.refresh import Background, Curation
from observer.store.store import Store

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
