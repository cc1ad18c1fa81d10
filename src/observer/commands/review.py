"""The queue in the terminal: one key a decision."""

from collections.abc import Callable
from functools import partial
from typing import Annotated, NamedTuple

import typer
from rich.columns import Columns
from rich.text import Text

from observer.commands import cards
from observer.commands.context import opened, scope
from observer.commands.guard import print_backtest
from observer.commands.options import Json, ProjectPath, is_interactive
from observer.commands.printing import say
from observer.core.errors import ObserverError
from observer.core.model import Guard, Lesson, Status
from observer.core.wording import counted, visible
from observer.lessons import actions, answers, delivery, guarding, views
from observer.lessons.fingerprint import require_unchanged
from observer.lessons.ledger import acting
from observer.lessons.step import Options
from observer.store.lessons import Filter
from observer.store.store import Store

SHOWN_QUOTES = 2


class Key(NamedTuple):
    label: str
    act: Callable[[], str]  # returns what to tell the user


def review(
    project: ProjectPath = None,
    unclear: Annotated[
        bool, typer.Option("--unclear", help="Review those that need more evidence instead.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Decide on the waiting lessons, the most repeated first. Without a terminal, list them."""
    with opened() as store:
        answers.withhold_stale(store)
        projects = scope(store, project)
        deferred = Filter(statuses=[Status.NEEDS_EVIDENCE], projects=projects)
        where = deferred if unclear else Filter(in_review=True, projects=projects)
        queue = store.lessons.find(where, "review")
        if as_json or not is_interactive():
            cards.print_lessons(store, queue, as_json=as_json)
        elif queue:
            Review(store, [lesson.id for lesson in queue], unclear).run()
        if not as_json:
            left = store.lessons.count(where)
            say(f"{counted(left, 'lesson')} to review." if left else "Nothing to review.")
            if not unclear and (waiting := store.lessons.count(deferred)):
                say((f"{waiting} more need evidence: `observer review --unclear`.", "dim"))


def _ask(prompt: str, initial: str = "") -> str:
    # Not readline: with libedit, as on macOS, it cannot offer a text to edit. Slow to import, so late.
    import prompt_toolkit

    return prompt_toolkit.prompt(f"\n{prompt}: ", default=visible(initial)).strip()


def _ask_guard(store: Store, lesson: Lesson) -> Guard | None:
    known = lesson.guard or lesson.suggested_guard or Guard()
    command = _ask("Leading words of the command, or nothing for paths", known.command)
    path = "" if command else _ask("Glob of the paths", known.path)
    print_backtest(guarding.backtest(store, lesson, guarding.chosen(lesson, command, path, block=False)))
    say(f"{guarding.WARNING_NOTE}\n{guarding.BOUNDARY_NOTE}\n")
    say(("w", "cyan"), " warn  ", ("b", "cyan"), " block  any other key: cancel")
    how = typer.getchar()
    return guarding.chosen(lesson, command, path, block=how == "b") if how in ("w", "b") else None


class Review:
    def __init__(self, store: Store, queue: list[str], unclear: bool) -> None:
        self._store, self._queue, self._unclear = store, queue, unclear
        self._position = 0
        self._done: list[tuple[int, str]] = []  # where each action was taken, for undo
        self._to_pin = ""
        self._screen = cards.console()

    def run(self) -> None:
        note = Text()
        while True:
            lesson = self._current()
            self._screen.clear()
            keys = self._draw(lesson, note)
            try:
                pressed = typer.getchar()[:1]
                if pressed in ("q", "") or (lesson is None and pressed not in keys):
                    return
                note = cards.text(keys[pressed].act(), "green") if pressed in keys else note
            except ObserverError as error:
                note = cards.text(error, "red")
            except (KeyboardInterrupt, EOFError):
                return

    def _current(self) -> Lesson | None:
        """Lessons that were settled meanwhile, here or elsewhere, are passed over."""
        while self._position < len(self._queue):
            lesson = self._store.lessons.get(self._queue[self._position])
            if lesson and (lesson.status is Status.NEEDS_EVIDENCE if self._unclear else lesson.in_review):
                return lesson
            self._position += 1
        return None

    def _draw(self, lesson: Lesson | None, note: Text) -> dict[str, Key]:
        keys: dict[str, Key] = {}
        self._screen.print(note)
        if lesson:
            shown = views.detail(self._store, lesson)
            keys = self._keys(lesson, shown)
            title = cards.text(f"{self._position + 1} of {len(self._queue)}  {lesson.id}", "bold")
            self._screen.print(
                title, cards.card(shown, quotes=SHOWN_QUOTES if self._screen.height >= 30 else 1)
            )
        else:
            self._screen.print(cards.text("That was the last one.", "bold"))
        if self._to_pin:
            keys["+"] = Key("pin the last", self._pin)
        if self._done:
            keys["u"] = Key("undo", self._undo)
        labels = {key: entry.label for key, entry in keys.items()} | {"q": "quit"}
        self._screen.print()
        self._screen.print(
            Columns([Text.assemble((key, "bold cyan"), f" {label}") for key, label in labels.items()], (0, 2))
        )
        return keys

    def _keys(self, lesson: Lesson, shown: views.LessonDetail) -> dict[str, Key]:
        offered = [one for one in actions.offered(self._store, lesson) if one.place == "card" or one.asks]
        keys = {one.key: Key(one.label.lower(), partial(self._act, one, lesson, shown)) for one in offered}
        return keys | {"s": Key("skip", self._skip)}

    def _act(self, action: actions.Action, lesson: Lesson, shown: views.LessonDetail) -> str:
        store, options = self._store, Options()
        if action.asks == "reason":
            options.reason = _ask("Why")
        elif action.asks == "edit":
            options.text = _ask("Lesson", shown.draft_text)
            if options.text in ("", shown.draft_text):
                return ""
        elif action.asks == "guard":
            options.guard = _ask_guard(store, lesson)
            if options.guard is None:
                return ""
        with acting(store):
            require_unchanged(store, lesson.id, shown.seen)
            if options.guard and not lesson.active:
                actions.take(store, "accept", lesson.id)
            (done,) = actions.perform(store, action.name, [lesson.id], options)
        self._done.append((self._position, lesson.id))
        may_pin = done.lesson.active and not lesson.active and delivery.describe(store, done.lesson)[1]
        self._to_pin = lesson.id if may_pin else ""
        return actions.message(store, action.name, done)

    def _skip(self) -> str:
        self._position += 1
        return ""

    def _pin(self) -> str:
        (done,) = actions.perform(self._store, "pin", [self._to_pin])
        self._done.append(self._done[-1])
        self._to_pin = ""
        return actions.message(self._store, "pin", done)

    def _undo(self) -> str:
        self._position, lesson_id = self._done.pop()
        self._to_pin = ""
        return actions.message(self._store, "undo", actions.perform(self._store, "undo", [lesson_id])[0])
