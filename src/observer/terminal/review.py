"""The queue in the terminal: one key a decision."""

from functools import partial

from rich.console import RenderableType

from observer.core.errors import ObserverError, explain
from observer.core.model import Guard, Lesson
from observer.core.text import visible
from observer.impact import backtest
from observer.lessons import actions, guards, views
from observer.lessons.actions import Action
from observer.lessons.changes import Options
from observer.lessons.views import LessonDetail
from observer.review import decisions
from observer.review.cards import by_id, fingerprint
from observer.review.decisions import Field, Queue
from observer.review.refresh import Curation
from observer.store.store import Store
from observer.terminal import cards, prompts
from observer.terminal.prompts import Cancelled, Keyboard
from observer.terminal.screen import Key, Position, View

# What an action asks before it is taken: new words, a guard, a reason, or the lesson that says the same.
_LISTED = 8


class Questions:
    def __init__(self, store: Store, keyboard: Keyboard, view: View) -> None:
        self._store, self._keyboard, self._view = store, keyboard, view
        # By lesson and form, until it is saved or cancelled, so that a refusal loses nothing.
        self._typed: dict[str, dict[str, dict[str, str]]] = {}

    def has_unsaved(self, lesson_id: str) -> bool:
        return any(self._typed.get(lesson_id, {}).values())

    def discard_typed(self, lesson_id: str) -> None:
        self._typed.pop(lesson_id, None)

    def _form(self, lesson_id: str, fields: list[Field], verb: str, refusal: str = "") -> dict[str, str]:
        """The value of every field."""
        unsaved = self._typed.setdefault(lesson_id, {})
        shown = {field.name: visible(field.value) for field in fields}
        start = shown | unsaved.pop(verb, {})
        self._view.draw_question([cards.text(refusal, "red")] if refusal else [], {}, len(fields) + 2)
        values = prompts.form(self._keyboard, [one._replace(value=start[one.name]) for one in fields], verb)
        unsaved[verb] = {name: value for name, value in values.items() if value != shown[name]}
        return values

    def edits(self, shown: LessonDetail) -> dict[str, str]:
        return self._form(shown.id, decisions.edit_fields(shown), "save")

    def reason(self, lesson: Lesson) -> str:
        return self._form(lesson.id, [decisions.REASON], "dismiss")[decisions.REASON.name]

    def guard(self, lesson: Lesson) -> Guard | None:
        """The guard to set, or None to turn the present one off."""
        modes = {mode.key: name for name, mode in decisions.GUARD_MODES.items()}
        lead = "" if lesson.active else "accept and "
        keys = {mode.key: lead + mode.label.lower() for mode in decisions.GUARD_MODES.values()}
        keys |= ({"n": "turn off"} if lesson.guard else {}) | {"e": "edit", "escape": "cancel"}
        refusal = ""
        while True:
            values = self._form(lesson.id, decisions.guard_fields(lesson), "backtest", refusal)
            if lesson.guard and not "".join(values.values()).strip():
                return None
            try:
                guard = decisions.guard(lesson, values)
            except ObserverError as error:
                refusal = str(error)
                self._keyboard.discard()
                continue
            found = backtest.run(self._store, lesson, guard, quick=True)
            parts: list[RenderableType] = [
                cards.text(f"On {guards.describe_rules(guard)}:", "bold"),
                cards.backtest(found, examples=4),
            ]
            notes = [cards.text(note, "dim") for note in guards.notes(lesson, guard)]
            self._view.draw_question([*parts, *notes, ""], keys, 0)
            pressed = refusal = ""
            while pressed not in (*keys, "enter", "q"):
                pressed = self._keyboard.read(None)
            if pressed == "n":
                return None
            if pressed in ("escape", "q"):
                raise Cancelled
            if pressed != "e":
                return decisions.guard(lesson, values, modes.get(pressed, "once"))

    def same_as(self, lesson: Lesson) -> str:
        def find(search: str) -> list[tuple[str, str]]:
            found = views.merge_targets(self._store, lesson, search)
            return [(one.id, f"({one.status.label}) {one.text}") for one in found]

        self._view.draw_question([], {}, 2 * len(find("")) + 3)
        return prompts.choose(self._keyboard, decisions.SAME_AS, find)

    def search(self, words: str) -> str:
        self._view.draw_question([], {}, 3)
        field = Field("q", "Search", words, "Words or an id; nothing for all")
        return prompts.form(self._keyboard, [field], "search")[field.name].strip()

    def projects(self) -> list[str | None] | None:
        labels, counts = by_id(self._store), self._store.lessons.in_review_by_project()
        choices: list[tuple[list[str | None] | None, str]] = [(None, "All projects")]
        for one in sorted([*labels, ""], key=lambda one: -counts.get(one, 0)):
            choices.append(([one or None], f"{labels.get(one, 'Global')} ({counts.get(one, 0)})"))
        self._view.draw_question([], {}, _LISTED + 3)
        return prompts.choose(
            self._keyboard,
            Field("project", "Project", hint="Type a part of its name"),
            lambda typed: [one for one in choices if typed.casefold() in one[1].casefold()][:_LISTED],
        )


POLL_SECS = 0.3


class Session:
    def __init__(
        self, store: Store, queue: Queue, projects: list[str | None] | None, curation: Curation
    ) -> None:
        self._store, self._keyboard = store, prompts.Keyboard()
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
