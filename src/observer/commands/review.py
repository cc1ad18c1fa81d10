"""The queue in the terminal: one key a decision."""

from collections.abc import Callable
from typing import Annotated, Any, NamedTuple

import typer
from rich.columns import Columns
from rich.text import Text

from observer.commands import cards
from observer.commands.context import opened, scope
from observer.commands.guard import print_backtest
from observer.commands.options import Json, ProjectPath, is_interactive
from observer.commands.printing import say
from observer.core.errors import ObserverError
from observer.core.model import Lesson, Status
from observer.core.wording import counted, visible
from observer.lessons import answers, guarding, lifecycle, views
from observer.lessons.ledger import acting
from observer.sharing import repository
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
            keys["p"] = Key("pin the last", self._pin)
        if self._done:
            keys["u"] = Key("undo", self._undo)
        labels = {key: entry.label for key, entry in keys.items()} | {"q": "quit"}
        self._screen.print()
        self._screen.print(
            Columns([Text.assemble((key, "bold cyan"), f" {label}") for key, label in labels.items()], (0, 2))
        )
        return keys

    def _keys(self, lesson: Lesson, shown: dict[str, Any]) -> dict[str, Key]:
        store = self._store

        def change(action: Callable[[], object], note: str = "") -> str:
            with acting(store):
                views.require_unchanged(store, lesson.id, shown["seen"])
                action()
            self._done.append((self._position, lesson.id))
            self._to_pin = ""
            now = store.lessons.named(lesson.id)
            if now.active and not lesson.active:
                when, may_pin = views.delivery(store, now)
                self._to_pin = lesson.id if may_pin else ""
                return f"Accepted. {when}"
            return note or f"{lesson.id} is {now.status}."

        def move(action: str, **options: Any) -> str:
            return change(lambda: lifecycle.move(store, lesson.id, action, **options))

        def edit() -> str:
            text = _ask("Lesson", shown["draft_text"])
            return (
                change(lambda: lifecycle.edit(store, lesson.id, text=text), "Edited.")
                if text not in ("", shown["draft_text"])
                else ""
            )

        def guard() -> str:
            known = lesson.guard or lesson.suggested_guard
            command = _ask(
                "Leading words of the command, or nothing for paths", known.command if known else ""
            )
            path = "" if command else _ask("Glob of the paths", known.path if known else "")
            print_backtest(
                guarding.backtest(store, lesson, guarding.chosen(lesson, command, path, block=False))
            )
            say(
                f"{guarding.WARNING_NOTE}\n{guarding.BOUNDARY_NOTE}\n\n",
                ("w", "cyan"),
                " warn  ",
                ("b", "cyan"),
                " block  any other key: cancel",
            )
            if (how := typer.getchar()) not in ("w", "b"):
                return ""

            def accept_and_guard() -> None:
                if not lesson.active:
                    lifecycle.move(store, lesson.id, "accept")
                guarding.set_guard(store, lesson.id, guarding.chosen(lesson, command, path, block=how == "b"))

            return change(accept_and_guard, "Guarded.")

        if lesson.active:
            keys = {
                "k": Key("keep", lambda: move("keep")),
                "x": Key("archive", lambda: move("archive")),
                "e": Key("reword", edit),
                "g": Key("guard", guard),
            }
            if lesson.project_id and lesson.attention == "repeated":
                keys["m"] = Key(
                    "move to CLAUDE.md",
                    lambda: change(
                        lambda: repository.move_to_instructions(store, lesson.id),
                        "The project's active lessons are in its instruction file now.",
                    ),
                )
            return keys | {"s": Key("skip", self._skip)}
        keys = {"a": Key("accept this one" if shown["rivals"] else "accept", lambda: move("accept"))}
        if shown["rivals"]:
            keys["o"] = Key(
                "keep the other", lambda: change(lambda: lifecycle.prefer_rivals(store, lesson.id))
            )
        if shown["supersedes"]:
            keys["b"] = Key("keep both", lambda: move("accept", keep_both=True))
        keys["d"] = Key("dismiss", lambda: move("dismiss"))
        keys["r"] = Key("dismiss with reason", lambda: move("dismiss", reason=_ask("Why")))
        if "defer" in shown["allowed"]:
            keys["l"] = Key("later", lambda: move("defer"))
        return keys | {
            "e": Key("edit", edit),
            "g": Key("accept and guard", guard),
            "s": Key("skip", self._skip),
        }

    def _skip(self) -> str:
        self._position += 1
        return ""

    def _pin(self) -> str:
        lifecycle.edit(self._store, self._to_pin, pinned=True)
        self._done.append(self._done[-1])
        self._to_pin = ""
        return "Pinned: it is shown at every start."

    def _undo(self) -> str:
        self._position, lesson_id = self._done.pop()
        self._to_pin = ""
        return f"Took back {lifecycle.undo(self._store, lesson_id)[1]}."
