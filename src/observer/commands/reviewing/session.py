"""The queue in the terminal: one key a decision."""

from functools import partial

from observer.commands import cards
from observer.commands.reviewing import keyboard
from observer.commands.reviewing.position import Position
from observer.commands.reviewing.prompts import Cancelled
from observer.commands.reviewing.questions import Questions
from observer.commands.reviewing.view import Key, View
from observer.core.errors import ObserverError, explain
from observer.core.model import Lesson
from observer.lessons import actions, views
from observer.lessons.actions import Action
from observer.lessons.changes import Options
from observer.review import decisions
from observer.review.cards import fingerprint
from observer.review.decisions import Queue
from observer.review.refresh import Curation
from observer.store.store import Store

POLL_SECS = 0.3


class Session:
    def __init__(
        self, store: Store, queue: Queue, projects: list[str | None] | None, curation: Curation
    ) -> None:
        self._store, self._keyboard = store, keyboard.Keyboard()
        self._position, self._curation = Position(store, queue, projects), curation
        self._view = View(store, self._position, curation)
        self._ask = Questions(store, self._keyboard, self._view)
        self._follow_up: tuple[Action, dict[str, str]] | None = None

    def run(self, note: str) -> None:
        """Until the user quits."""
        self._view.note = cards.text(note, "yellow")
        with self._keyboard.attached(), self._view.screen.console.screen(hide_cursor=False):
            while True:
                pressed, keys = self._next_key()
                if self._view.mode == "keys":
                    self._view.switch("keys")
                elif pressed == "q" or (pressed == "enter" and pressed not in keys):
                    return
                elif pressed in keys:
                    self._press(keys[pressed])

    def _next_key(self) -> tuple[str, dict[str, Key]]:
        """Draw, and wait. The counts follow the store meanwhile; the card stays as the user is reading it."""
        position, view, drawn = self._position, self._view, None
        revision, last = self._store.history.latest(), decisions.last(self._store)
        if position.refresh():
            view.screen.scrolled, view.mode = 0, "card" if view.mode == "whole" else view.mode
        while True:
            if drawn != (state := (revision, view.state(), self._curation.look(self._store))):
                keys, drawn = self._card_keys() | self._other_keys(last), state
                view.draw(keys)
            if pressed := self._keyboard.read(POLL_SECS):
                return pressed, keys
            if revision != (revision := self._store.history.latest()):
                position.refresh_queue()

    def _press(self, key: Key) -> None:
        self._view.note = cards.text("")
        try:
            key.press()
        except Cancelled:
            pass
        except (ObserverError, OSError) as error:
            shown = self._position.shown
            kept = " What you typed is kept in its form." * bool(shown and self._ask.has_unsaved(shown.id))
            dropped = " What you pressed after it was not done." * self._keyboard.discard()
            self._view.note = cards.text(explain(error) + kept + dropped, "red")

    def _card_keys(self) -> dict[str, Key]:
        position, keys = self._position, {}
        if (lesson := position.current) and (shown := position.shown):
            for one in actions.offered(self._store, lesson):
                if one.place != "page" and not one.takes_all and one.name != "undo":
                    act = partial(self._act, one, lesson, shown)
                    is_listed = one.place == "card" and not position.selected
                    keys[one.key] = Key(one.label.lower(), act, "decisions" if is_listed else "")
            keys["s"] = Key("skip", position.forward, "others")
            keys["j"] = Key("next; also ↓ and ↑", position.forward)
            keys["x"] = Key("select", partial(position.toggle, shown), "others")
            keys["enter"] = Key("show all quotes", partial(self._view.switch, "whole"))
            keys["space"] = Key("scroll a long card", self._view.screen.scroll)
        for one in decisions.FOR_A_SELECTION if position.selected else ():
            label = f"{one.label.lower()} ({len(position.selected)})"
            keys[one.key] = Key(label, partial(self._act_on_selection, one), "decisions")
        return keys

    def _other_keys(self, last: decisions.LastDecision | None) -> dict[str, Key]:
        view, keys = self._view, {}
        if self._follow_up:
            action, seen = self._follow_up
            keys["+"] = Key(
                f"{action.label.lower()} (last card)", partial(self._decide, action.name, seen), "decisions"
            )
        if self._curation.state.may_send:
            keys["S"] = Key("send waiting messages", self._curation.send)
        return keys | {
            "k": Key("back", self._position.back, "others"),
            "A": Key("select all", self._select_all, "others"),
            "escape": Key("clear selection or search", self._position.clear),
            "tab": Key("card" if view.mode == "list" else "list", partial(view.switch, "list"), "others"),
            "/": Key("search", self._search, "others"),
            "P": Key("project", self._choose_project, "others"),
            "u": Key(
                f"undo {last.action}" if last else "undo", partial(self._undo, last), "others" if last else ""
            ),
            "?": Key("keys", partial(view.switch, "keys"), "others"),
            "q": Key("quit", lambda: None, "others"),
        }

    def _select_all(self) -> None:
        self._position.toggle_all()
        self._view.mode = "list"

    def _search(self) -> None:
        self._position.filter(self._position.projects, self._ask.search(self._position.search))

    def _choose_project(self) -> None:
        self._position.filter(self._ask.projects(), self._position.search)

    def _act(self, action: Action, lesson: Lesson, shown: views.LessonDetail) -> None:
        name, options, typed = action.name, Options(), {}
        if action.asks == "edit":
            typed[shown.id] = self._ask.edits(shown)
        elif action.asks == "reason":
            options.reason = self._ask.reason(lesson)
        elif action.asks == "merge":
            options.into = self._ask.same_as(lesson)
        elif action.asks == "guard":
            options.guard = self._ask.guard(lesson)
            name = decisions.to_guard(lesson) if options.guard else name
        self._decide(name, {shown.id: fingerprint(shown)}, options, typed)
        self._ask.discard_typed(shown.id)

    def _act_on_selection(self, action: Action) -> None:
        position = self._position
        try:
            self._decide(action.name, position.selected)
        except ObserverError:
            position.unselect_changed()
            raise
        position.selected, self._view.mode = {}, "card"

    def _decide(
        self,
        name: str,
        seen: dict[str, str],
        options: Options | None = None,
        typed: dict[str, dict[str, str]] | None = None,
    ) -> None:
        outcome = decisions.decide(self._store, name, seen, options, typed)
        self._tell(outcome)
        self._position.go_to([one for one in outcome.lessons if one.id not in seen])

    def _undo(self, last: decisions.LastDecision | None) -> None:
        outcome = decisions.take_back(self._store, last.mark if last else 0)
        self._tell(outcome)
        self._position.go_to(outcome.lessons)

    def _tell(self, outcome: decisions.Outcome) -> None:
        self._view.note, self._follow_up = cards.text(outcome.message, "green"), None
        if outcome.follow_up:
            card = views.detail(self._store, outcome.lessons[0])
            self._follow_up = outcome.follow_up, {card.id: fingerprint(card)}
