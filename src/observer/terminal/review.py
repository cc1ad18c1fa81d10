"""Review in the terminal: one key a decision, and the questions that some actions ask first."""

from collections import defaultdict
from functools import partial

from observer.core.errors import ObserverError, explain
from observer.core.model import Guard, Lesson
from observer.lessons import actions, guards, views
from observer.lessons.actions import Action
from observer.lessons.changes import Options
from observer.review import decisions
from observer.review.cards import GO_ON_KEY, project_labels
from observer.review.decisions import Field, Queue
from observer.review.refresh import Curation
from observer.store.store import Store
from observer.terminal import cards, prompts
from observer.terminal.position import Position
from observer.terminal.prompts import Cancelled, Form, Keyboard, Option, Unsaved
from observer.terminal.screen import Key, Line, Screen

POLL_SECS = 0.3
_PROJECTS_SHOWN = 8
_SCOPES = ("when_paths", "when_commands")  # the fields of the edit form that take one rule a line


class Session:
    def __init__(
        self, store: Store, queue: Queue, projects: list[str | None] | None, curation: Curation
    ) -> None:
        self._store, self._keyboard = store, prompts.Keyboard()
        self._position, self._curation = Position(store, queue, projects), curation
        self._screen = Screen(store, self._position, curation)
        self._ask = _Questions(store, self._keyboard, self._screen)
        self._follow_up: tuple[Action, dict[str, str]] | None = None
        self._opened_at = store.history.latest()[0]
        # The decisions that `u` may undo besides those from before, by mark, each with its lessons' ids.
        self._undoable: dict[int, list[str]] = {}

    def run(self, note: str) -> None:
        """Show the queue and act on keys until the user quits."""
        self._screen.note = cards.text(note, "yellow")
        with self._keyboard.attached(), self._screen.console.screen(hide_cursor=False):
            while True:
                pressed, keys = self._next_key()
                if self._screen.mode == "keys":
                    self._screen.switch("keys")
                elif pressed in keys and pressed != "q":
                    self._press(keys[pressed])
                elif pressed != "q" and not self._position.is_chosen:
                    self._keyboard.discard()  # the rest of a word, whose j would pick this lesson
                elif pressed in ("q", "enter"):
                    return

    def _next_key(self) -> tuple[str, dict[str, Key]]:
        """Draw, and wait. The counts follow the store meanwhile; the card stays as the user is reading it."""
        position, screen, drawn = self._position, self._screen, None
        seen, last = self._store.revision(), decisions.last(self._store)
        if position.refresh():
            screen.scrolled, screen.mode = 0, "card" if screen.mode == "whole" else screen.mode
        while True:
            if drawn != (state := (seen, screen.state(), self._curation.look(self._store))):
                keys, drawn = self._keys(last), state
                screen.draw(keys)
            if pressed := self._keyboard.read(POLL_SECS):
                return pressed, keys
            if seen != (seen := self._store.revision()):
                position.refresh_queue()

    def _press(self, key: Key) -> None:
        self._screen.note = cards.text("")
        try:
            key.press()
        except Cancelled:
            pass
        except (ObserverError, OSError) as error:
            message, shown = explain(error), self._position.shown
            if shown and self._ask.unsaved[shown.id]:
                message += " What you typed is kept in its form."
            if self._keyboard.discard():
                message += " What you pressed after it was not done."
            self._screen.note = cards.text(message, "red")

    def _keys(self, last: decisions.LastDecision | None) -> dict[str, Key]:
        others = self._other_keys(last)
        if self._position.is_chosen:
            return self._card_keys() | others
        pick = Key("pick this lesson" if self._position.shown else "continue", self._position.choose)
        harmless = {name: others[name] for name in ("tab", "/", "?", "q")}
        return {"j": pick._replace(line="decisions"), "k": pick} | harmless

    def _card_keys(self) -> dict[str, Key]:
        position, keys = self._position, {}
        if (lesson := position.current) and (shown := position.shown):
            for action in actions.offered(self._store, lesson):
                if action.place != "page" and not action.takes_all and action.name != "undo":
                    act = partial(self._act, action, lesson, shown)
                    is_listed = action.place == "card" and not position.selected
                    keys[action.key] = Key(_label(action), act, "decisions" if is_listed else "")
            keys["s"] = Key("skip", position.forward, "others")
            keys["j"] = Key("next; also ↓ and ↑", position.forward)
            keys["x"] = Key("select", partial(position.toggle, shown), "others")
            keys["enter"] = Key("show all quotes", partial(self._screen.switch, "whole"))
            keys["space"] = Key("scroll", self._screen.scroll)
        for action in decisions.FOR_A_SELECTION if position.selected else ():
            label = f"{_label(action)} ({len(position.selected)})"
            keys[action.key] = Key(label, partial(self._act_on_selection, action), "decisions")
        return keys

    def _other_keys(self, last: decisions.LastDecision | None) -> dict[str, Key]:
        screen, keys = self._screen, {}
        if self._follow_up:
            action, seen = self._follow_up
            label = f"{_label(action)} (previous lesson)"
            keys["+"] = Key(label, partial(self._decide, action.name, seen), "decisions")
        if self._curation.state.may_send:
            keys["S"] = Key("send waiting messages", self._curation.send)
        if self._position.held_back:
            line: Line = "" if self._position.shown else "decisions"
            keys[GO_ON_KEY] = Key("show the rest", self._position.go_on, line)
        is_known = last and (last.mark <= self._opened_at or last.mark in self._undoable)
        undo = partial(self._undo, last.mark if last and is_known else 0)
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
            typed[shown.id] = self._ask.edit(shown)
        elif action.asks == "reason":
            options.reason = self._ask.reason(shown.id)
        elif action.asks == "merge":
            options.into = self._ask.same_as(lesson)
        elif action.asks == "guard":
            options.guard = self._ask.guard(lesson)
        self._decide(action.name, {shown.id: shown.seen}, options, typed)
        self._ask.unsaved[shown.id].clear()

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
        self._undoable[outcome.mark] = list(seen)
        self._position.pass_decided(self._store.lessons.several(seen))
        self._position.go_to([lesson for lesson in outcome.lessons if lesson.id not in seen])

    def _undo(self, mark: int) -> None:
        try:
            outcome = decisions.take_back(self._store, mark)
        except ObserverError:
            if last := decisions.last(self._store):  # the refusal names it, so the next `u` means it
                self._undoable.setdefault(last.mark, [])
            raise
        self._tell(outcome)
        self._position.go_to(self._store.lessons.several(self._undoable.pop(mark, [])) or outcome.lessons)

    def _tell(self, outcome: decisions.Outcome) -> None:
        self._screen.note, self._follow_up = cards.text(outcome.message, "green"), None
        if outcome.follow_up:
            lesson = self._store.lessons.named(outcome.lessons[0].id)
            self._follow_up = outcome.follow_up, {lesson.id: actions.review_fingerprint(self._store, lesson)}


def _label(action: Action) -> str:
    return action.label[0].lower() + action.label[1:]


class _Questions:
    """The forms and lists under a card."""

    def __init__(self, store: Store, keyboard: Keyboard, screen: Screen) -> None:
        self._store, self._keyboard, self._screen = store, keyboard, screen
        self.unsaved: dict[str, Unsaved] = defaultdict(dict)  # by lesson, so that a refusal loses nothing

    def _fill(self, form: Form) -> dict[str, str]:
        self._screen.draw_question(form.height, *(cards.text(warning, "red") for warning in form.warnings))
        return form.ask()

    def reason(self, lesson_id: str) -> str:
        form = Form(self._keyboard, [decisions.REASON], "dismiss", self.unsaved[lesson_id])
        return self._fill(form)["reason"]

    def edit(self, shown: views.LessonDetail) -> dict[str, str]:
        form = Form(self._keyboard, decisions.edit_fields(shown), "save", self.unsaved[shown.id])
        while True:
            values = self._fill(form)
            if form.field.name not in _SCOPES or not self._keyboard.is_typing():
                return values
            form.add_line()

    def guard(self, lesson: Lesson) -> Guard | None:
        """Ask for a guard, show its backtest and ask for its mode. None turns the present one off."""
        modes = {mode.key: name for name, mode in decisions.GUARD_MODES.items()}
        lead = "" if lesson.active else "accept and "
        keys = {mode.key: lead + mode.label.lower() for mode in decisions.GUARD_MODES.values()}
        keys["enter"] = keys[decisions.GUARD_MODES[decisions.guard_mode(lesson)].key]
        keys |= ({"n": "turn off"} if lesson.guard else {}) | {"e": "edit", "escape": "cancel"}
        form = Form(self._keyboard, decisions.guard_fields(lesson), "backtest", self.unsaved[lesson.id])
        while True:
            values = self._fill(form)
            if lesson.guard and not "".join(values.values()).strip():
                return None
            try:
                guard, form.warnings = decisions.guard(lesson, values), []
            except ObserverError as error:
                form.warnings = [str(error)]
                self._keyboard.discard()
                continue
            pressed = self._guard_mode(lesson, guard, keys)
            if pressed == "n":
                return None
            if pressed in ("escape", "q"):
                raise Cancelled
            if not pressed:  # Enter was meant to start the next rule
                form.add_line()
            elif pressed != "e":
                return decisions.guard(lesson, values, modes.get(pressed, ""))

    def _guard_mode(self, lesson: Lesson, guard: Guard, keys: dict[str, str]) -> str:
        """Wait for one of the keys, and show the backtest if it ends before that.

        Return "" if the user types a word, even one that starts with a key.
        """
        title = cards.text(f"On {guards.describe_rules(guard)}:", "bold")
        notes = [cards.text(note, "dim") for note in guards.notes(lesson, guard)]
        allowed, drawn = [*keys, "q"], None
        while True:
            if drawn != (drawn := self._screen.state()):
                tried = self._screen.backtest(lesson, guard, examples=4)
                self._screen.draw_question(0, title, tried, *notes, "", keys=keys)
            if not self._keyboard.has_key(POLL_SECS):
                continue
            if self._keyboard.is_typing(keys=allowed):
                return ""
            if (pressed := self._keyboard.read(None)) in allowed:
                return pressed

    def same_as(self, lesson: Lesson) -> str:
        def find(search: str) -> list[Option[tuple[str, str]]]:
            options = []
            for other, is_rival, effects in decisions.same_as(self._store, lesson, search):
                state = other.status.label + (", conflicts with this one" if is_rival else "")
                seen = actions.review_fingerprint(self._store, other)
                options.append(Option((other.id, seen), f"({state}) {other.text}", is_rival, effects))
            return options

        self._screen.draw_question(sum(4 if option.caution else 2 for option in find("")) + 3)
        target, seen = prompts.choose(self._keyboard, decisions.SAME_AS, find)
        actions.require_unchanged(self._store, target, seen)
        return target

    def search(self, words: str) -> str:
        field = Field("q", "Search", words, "Words or an id; empty to show all")
        return self._fill(Form(self._keyboard, [field], "search", {}))[field.name].strip()

    def projects(self) -> list[str | None] | None:
        labels, counts = project_labels(self._store), self._store.lessons.in_review_by_project()
        options: list[Option[list[str | None] | None]] = [Option(None, "All projects")]
        for name in sorted([*labels, ""], key=lambda name: -counts.get(name, 0)):
            options.append(Option([name or None], f"{labels.get(name, 'Global')} ({counts.get(name, 0)})"))
        self._screen.draw_question(_PROJECTS_SHOWN + 3)

        def find(typed: str) -> list[Option[list[str | None] | None]]:
            return [one for one in options if typed.casefold() in one.label.casefold()][:_PROJECTS_SHOWN]

        return prompts.choose(self._keyboard, Field("project", "Project", hint="Type part of its name"), find)
