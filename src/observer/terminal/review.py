"""Review in the terminal: one key a decision, and the questions that some actions ask first."""

from functools import partial

from observer.core.errors import ObserverError, explain
from observer.core.model import Guard, Lesson
from observer.core.text import visible
from observer.impact import backtest
from observer.lessons import actions, guards, views
from observer.lessons.actions import Action
from observer.lessons.changes import Options
from observer.review import decisions
from observer.review.cards import project_labels
from observer.review.decisions import Field, Queue
from observer.review.refresh import Curation
from observer.store.store import Store
from observer.terminal import cards, prompts
from observer.terminal.prompts import Cancelled, Keyboard
from observer.terminal.screen import Key, Position, Screen

POLL_SECS = 0.3
_LISTED = 8  # projects


class Session:
    def __init__(
        self, store: Store, queue: Queue, projects: list[str | None] | None, curation: Curation
    ) -> None:
        self._store, self._keyboard = store, prompts.Keyboard()
        self._position, self._curation = Position(store, queue, projects), curation
        self._screen = Screen(store, self._position, curation)
        self._ask = _Questions(store, self._keyboard, self._screen)
        self._follow_up: tuple[Action, dict[str, str]] | None = None

    def run(self, note: str) -> None:
        """Show the queue and act on keys until the user quits."""
        self._screen.note = cards.text(note, "yellow")
        with self._keyboard.attached(), self._screen.console.screen(hide_cursor=False):
            while True:
                pressed, keys = self._next_key()
                if self._screen.mode == "keys":
                    self._screen.switch("keys")
                elif pressed == "q" or (pressed == "enter" and pressed not in keys):
                    return
                elif pressed in keys:
                    self._press(keys[pressed])

    def _next_key(self) -> tuple[str, dict[str, Key]]:
        """Draw, and wait. The counts follow the store meanwhile; the card stays as the user is reading it."""
        position, screen, drawn = self._position, self._screen, None
        revision, last = self._store.history.latest(), decisions.last(self._store)
        if position.refresh():
            screen.scrolled, screen.mode = 0, "card" if screen.mode == "whole" else screen.mode
        while True:
            if drawn != (state := (revision, screen.state(), self._curation.look(self._store))):
                keys, drawn = self._card_keys() | self._other_keys(last), state
                screen.draw(keys)
            if pressed := self._keyboard.read(POLL_SECS):
                return pressed, keys
            if revision != (revision := self._store.history.latest()):
                position.refresh_queue()

    def _press(self, key: Key) -> None:
        self._screen.note = cards.text("")
        try:
            key.press()
        except Cancelled:
            pass
        except (ObserverError, OSError) as error:
            message, shown = explain(error), self._position.shown
            if shown and any(self._ask.unsaved.get(shown.id, {}).values()):
                message += " What you typed is kept in its form."
            if self._keyboard.discard():
                message += " What you pressed after it was not done."
            self._screen.note = cards.text(message, "red")

    def _card_keys(self) -> dict[str, Key]:
        position, keys = self._position, {}
        if (lesson := position.current) and (shown := position.shown):
            for action in actions.offered(self._store, lesson):
                if action.place != "page" and not action.takes_all and action.name != "undo":
                    act = partial(self._act, action, lesson, shown)
                    is_listed = action.place == "card" and not position.selected
                    keys[action.key] = Key(action.label.lower(), act, "decisions" if is_listed else "")
            keys["s"] = Key("skip", position.forward, "others")
            keys["j"] = Key("next; also ↓ and ↑", position.forward)
            keys["x"] = Key("select", partial(position.toggle, shown), "others")
            keys["enter"] = Key("show all quotes", partial(self._screen.switch, "whole"))
            keys["space"] = Key("scroll a long card", self._screen.scroll)
        for action in decisions.FOR_A_SELECTION if position.selected else ():
            label = f"{action.label.lower()} ({len(position.selected)})"
            keys[action.key] = Key(label, partial(self._act_on_selection, action), "decisions")
        return keys

    def _other_keys(self, last: decisions.LastDecision | None) -> dict[str, Key]:
        screen, keys = self._screen, {}
        if self._follow_up:
            action, seen = self._follow_up
            label = f"{action.label.lower()} (last card)"
            keys["+"] = Key(label, partial(self._decide, action.name, seen), "decisions")
        if self._curation.state.may_send:
            keys["S"] = Key("send waiting messages", self._curation.send)
        undo = partial(self._undo, last.mark if last else 0)
        return keys | {
            "k": Key("back", self._position.back, "others"),
            "A": Key("select all", self._select_all, "others"),
            "escape": Key("clear selection or search", self._position.clear),
            "tab": Key("card" if screen.mode == "list" else "list", partial(screen.switch, "list"), "others"),
            "/": Key("search", self._search, "others"),
            "P": Key("project", self._choose_project, "others"),
            "u": Key(f"undo {last.action}", undo, "others") if last else Key("undo", undo),
            "?": Key("keys", partial(screen.switch, "keys"), "others"),
            "q": Key("quit", lambda: None, "others"),
        }

    def _select_all(self) -> None:
        self._position.toggle_all()
        self._screen.mode = "list"

    def _search(self) -> None:
        self._position.filter(self._position.projects, self._ask.search(self._position.search))

    def _choose_project(self) -> None:
        self._position.filter(self._ask.projects(), self._position.search)

    def _act(self, action: Action, lesson: Lesson, shown: views.LessonDetail) -> None:
        options, typed = Options(), {}
        if action.asks == "edit":
            typed[shown.id] = self._ask.form(shown.id, decisions.edit_fields(shown), "save")
        elif action.asks == "reason":
            options.reason = self._ask.form(shown.id, [decisions.REASON], "dismiss")["reason"]
        elif action.asks == "merge":
            options.into = self._ask.same_as(lesson)
        elif action.asks == "guard":
            options.guard = self._ask.guard(lesson)
        self._decide(action.name, {shown.id: shown.seen}, options, typed)
        self._ask.unsaved.pop(shown.id, None)

    def _act_on_selection(self, action: Action) -> None:
        position = self._position
        try:
            self._decide(action.name, position.selected)
        except ObserverError:
            position.unselect_changed()
            raise
        position.selected, self._screen.mode = {}, "card"

    def _decide(
        self,
        name: str,
        seen: dict[str, str],
        options: Options | None = None,
        typed: dict[str, dict[str, str]] | None = None,
    ) -> None:
        outcome = decisions.decide(self._store, name, seen, options, typed)
        self._tell(outcome)
        self._position.go_to([lesson for lesson in outcome.lessons if lesson.id not in seen])

    def _undo(self, mark: int) -> None:
        outcome = decisions.take_back(self._store, mark)
        self._tell(outcome)
        self._position.go_to(outcome.lessons)

    def _tell(self, outcome: decisions.Outcome) -> None:
        self._screen.note, self._follow_up = cards.text(outcome.message, "green"), None
        if outcome.follow_up:
            lesson = self._store.lessons.named(outcome.lessons[0].id)
            self._follow_up = outcome.follow_up, {lesson.id: actions.review_fingerprint(self._store, lesson)}


class _Questions:
    """The forms and lists under a card."""

    def __init__(self, store: Store, keyboard: Keyboard, screen: Screen) -> None:
        self._store, self._keyboard, self._screen = store, keyboard, screen
        # By lesson and form, until it is saved or cancelled, so that a refusal loses nothing.
        self.unsaved: dict[str, dict[str, dict[str, str]]] = {}

    def form(self, lesson_id: str, fields: list[Field], verb: str, refusal: str = "") -> dict[str, str]:
        unsaved = self.unsaved.setdefault(lesson_id, {})
        shown = {field.name: visible(field.value) for field in fields}
        start = shown | unsaved.pop(verb, {})
        self._screen.draw_question(len(fields) + 2, *filter(None, [cards.text(refusal, "red")]))
        values = prompts.form(self._keyboard, [f._replace(value=start[f.name]) for f in fields], verb)
        unsaved[verb] = {name: value for name, value in values.items() if value != shown[name]}
        return values

    def guard(self, lesson: Lesson) -> Guard | None:
        """Ask for a guard, show its backtest and ask for its mode. None turns the present one off."""
        modes = {mode.key: name for name, mode in decisions.GUARD_MODES.items()}
        lead = "" if lesson.active else "accept and "
        keys = {mode.key: lead + mode.label.lower() for mode in decisions.GUARD_MODES.values()}
        keys |= ({"n": "turn off"} if lesson.guard else {}) | {"e": "edit", "escape": "cancel"}
        refusal = ""
        while True:
            values = self.form(lesson.id, decisions.guard_fields(lesson), "backtest", refusal)
            if lesson.guard and not "".join(values.values()).strip():
                return None
            try:
                guard = decisions.guard(lesson, values)
            except ObserverError as error:
                refusal = str(error)
                self._keyboard.discard()
                continue
            title = cards.text(f"On {guards.describe_rules(guard)}:", "bold")
            tried = cards.backtest(backtest.run(self._store, lesson, guard, quick=True), examples=4)
            notes = [cards.text(note, "dim") for note in guards.notes(lesson, guard)]
            self._screen.draw_question(0, title, tried, *notes, "", keys=keys)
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
            return [(other.id, f"({other.status.label}) {other.text}") for other in found]

        self._screen.draw_question(2 * len(find("")) + 3)
        return prompts.choose(self._keyboard, decisions.SAME_AS, find)

    def search(self, words: str) -> str:
        self._screen.draw_question(3)
        field = Field("q", "Search", words, "Words or an id; nothing for all")
        return prompts.form(self._keyboard, [field], "search")[field.name].strip()

    def projects(self) -> list[str | None] | None:
        labels, counts = project_labels(self._store), self._store.lessons.in_review_by_project()
        choices: list[tuple[list[str | None] | None, str]] = [(None, "All projects")]
        for name in sorted([*labels, ""], key=lambda name: -counts.get(name, 0)):
            choices.append(([name or None], f"{labels.get(name, 'Global')} ({counts.get(name, 0)})"))
        self._screen.draw_question(_LISTED + 3)
        return prompts.choose(
            self._keyboard,
            Field("project", "Project", hint="Type a part of its name"),
            lambda typed: [pair for pair in choices if typed.casefold() in pair[1].casefold()][:_LISTED],
        )
