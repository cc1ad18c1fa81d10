"""What an action asks before it is taken: new words, a guard, a reason, or the lesson that says the same."""

from rich.console import RenderableType

from observer.commands import cards
from observer.commands.reviewing import prompts
from observer.commands.reviewing.keyboard import Keyboard
from observer.commands.reviewing.prompts import Cancelled
from observer.commands.reviewing.view import View
from observer.core.errors import ObserverError
from observer.core.model import Guard, Lesson
from observer.core.text import visible
from observer.impact import backtest
from observer.lessons import guards, views
from observer.lessons.views import LessonDetail
from observer.review import decisions
from observer.review.cards import by_id
from observer.review.decisions import Field
from observer.store.store import Store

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
