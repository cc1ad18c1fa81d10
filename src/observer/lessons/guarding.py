"""Setting a guard, and trying it against the past."""

from collections.abc import Callable

from observer.core import matching, shell
from observer.core.errors import ObserverError, UsageError
from observer.core.model import Event, Guard, Lesson
from observer.core.project import locate
from observer.lessons import confidence
from observer.lessons.render import documents
from observer.lessons.render.publish import guard_words
from observer.lessons.step import Done, Step
from observer.store.store import Store

WARNING_NOTE = "A warning reaches the agent only after the command has run. To stop it first, block it."
BOUNDARY_NOTE = "Guards catch habits. They are no security boundary: a script or an alias gets past them."


def chosen(lesson: Lesson, command: str | None, path: str | None, *, block: bool) -> Guard:
    """The guard that the user describes; or else the present one, or the curator's suggestion."""
    known = lesson.guard or lesson.suggested_guard or Guard()
    if command is None and path is None:
        command, path = known.command, known.path
    guard = Guard(documents.clean(command or ""), documents.clean(path or ""), block)
    if not guard.command and not guard.path:
        raise UsageError("Say what to guard: --command WORDS, such as 'git push --force', or --path GLOB.")
    if guard.command and len(shell.commands(guard.command)) != 1:
        raise UsageError(
            f"Cannot guard {guard.command!r}. Give the leading words of one command, such as 'npm install'."
        )
    return guard


def describe(guard: Guard) -> str:
    targets = [f"`{guard.command}`"] * bool(guard.command) + [f"edits to {guard.path}"] * bool(guard.path)
    return f"{'blocks' if guard.block else 'warns about'} {' and '.join(targets)}"


def matcher(store: Store, guard: Guard) -> Callable[[Event], bool]:
    words = guard_words(guard)
    roots = sorted(store.projects.all_paths(), key=len, reverse=True)

    def matches(event: Event) -> bool:
        if event.kind == "command":
            return (
                bool(words)
                and words[0] in event.text
                and matching.command_matches(words, shell.commands(event.text))
            )
        if event.kind != "edit" or not guard.path or not event.text:
            return False
        checkout = next((root for root in roots if event.text.startswith(root + "/")), "")
        return matching.path_matches(
            guard.path, event.text, checkout or locate(event.text.rpartition("/")[0]).checkout or "/."
        )

    return matches


def backtest(store: Store, lesson: Lesson, guard: Guard) -> list[Event]:
    """The past calls that it would have met."""
    program = guard_words(guard)[:1]
    calls = list(store.events.of_kind("command", lesson.project_id, program[0])) if program else []
    calls += store.events.of_kind("edit", lesson.project_id) if guard.path else ()
    return sorted(filter(matcher(store, guard), calls), key=lambda event: event.at)


def set_guard(step: Step) -> Done:
    """Set the guard in the options, or turn the present one off if there is none."""
    lesson, guard = step.lesson, step.options.guard
    if guard and not lesson.active:
        raise ObserverError(
            f"Only an active lesson can have a guard, and {lesson.id} is {lesson.status.label}. "
            "Accept it first."
        )
    if guard != lesson.guard:
        confidence.restart(lesson, step.ledger.now)
        lesson.guard = guard
        lesson.attention = "" if guard else lesson.attention
        step.finish(describe(guard) if guard else "turned off")
    return Done(lesson, describe(guard) if guard else "is off")
