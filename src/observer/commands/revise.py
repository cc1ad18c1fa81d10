"""Changing what a lesson says, where it holds and how far it is trusted."""

from typing import Annotated

import typer

from observer.commands import cards
from observer.commands.context import opened, scope
from observer.commands.options import Json, LessonId, ProjectPath
from observer.commands.printing import say
from observer.core import times
from observer.core.errors import UsageError
from observer.core.wording import counted
from observer.impact import outcomes
from observer.lessons import confidence, lifecycle, views
from observer.lessons.render import own_files
from observer.store.lessons import Filter


def promote(lesson_id: LessonId, as_json: Json = False) -> None:
    """Propose a project's lesson for all projects."""
    with opened() as store:
        lesson = lifecycle.promote(store, lesson_id)
        cards.print_result(
            store,
            lesson,
            f"This is a new global candidate. `observer accept {lesson.id}` activates it.",
            as_json=as_json,
        )


def evolve(
    lesson_ids: Annotated[list[str], typer.Argument(metavar="ID...", help="The lessons to combine.")],
    text: Annotated[str | None, typer.Option(help="The combined wording.")] = None,
    as_json: Json = False,
) -> None:
    """Combine lessons into one new candidate."""
    with opened() as store:
        lesson = lifecycle.evolve(store, lesson_ids, text)
        cards.print_result(
            store, lesson, f"Accepting it supersedes {', '.join(lesson.replaces)}.", as_json=as_json
        )


def edit(
    lesson_id: LessonId,
    text: Annotated[str | None, typer.Option(help="The new wording.")] = None,
    trigger: Annotated[str | None, typer.Option(help="When it applies; empty for always.")] = None,
    pin: Annotated[
        bool | None, typer.Option("--pin/--unpin", help="Show it at every start, and stop its decay.")
    ] = None,
    source: Annotated[
        list[str] | None, typer.Option(help="Where it comes from; for an answer, its files.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Change a lesson's text, trigger or source, or pin it."""
    if (text, trigger, pin) == (None, None, None) and not source:
        raise UsageError("Say what to change: --text, --trigger, --source, --pin or --unpin.")
    with opened() as store:
        lesson = lifecycle.edit(
            store, lesson_id, text=text, trigger=trigger, pinned=pin, sources=source or ()
        )
        draft = own_files.draft_path(store, lesson)
        is_passed_over = text is not None and own_files.is_foreign(store, draft)
        note = (
            f"This text replaces your edits in {draft}. That file stays as it is." if is_passed_over else ""
        )
        cards.print_result(
            store, lesson, note, views.delivery(store, lesson)[0] if lesson.active else "", as_json=as_json
        )


def undo(lesson_id: LessonId, as_json: Json = False) -> None:
    """Take back your last action on a lesson."""
    with opened() as store:
        lesson, action = lifecycle.undo(store, lesson_id)
        gone = "" if store.lessons.get(lesson.id) else " This candidate is gone."
        cards.print_result(store, lesson, f"Took back {action}.{gone}", as_json=as_json)


def confirm(lesson_id: LessonId, as_json: Json = False) -> None:
    """Say that a lesson holds. This raises its confidence and restarts its decay."""
    with opened() as store:
        lesson = confidence.confirm(store, lesson_id)
        cards.print_result(
            store, lesson, f"Confidence {store.history.of(lesson.id)[-1].cause}.", as_json=as_json
        )


def contradict(
    lesson_id: LessonId,
    harmful: Annotated[
        bool, typer.Option("--harmful", help="It did damage. The second time quarantines it.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Say that a lesson was wrong here. This lowers its confidence."""
    with opened() as store:
        lesson = confidence.contradict(store, lesson_id, harmful=harmful)
        cards.print_result(
            store, lesson, f"Confidence {store.history.of(lesson.id)[-1].cause}.", as_json=as_json
        )


def decay(
    as_of: Annotated[
        str | None, typer.Option(metavar="DATE", help="As on this day, such as 2027-03-01.")
    ] = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Change nothing; print every live lesson.")
    ] = False,
    project: ProjectPath = None,
    as_json: Json = False,
) -> None:
    """Apply decay, and archive what has faded, active lessons too."""
    try:
        # A day counts whole, so that "in seven days" is a week whatever the time is now.
        at = times.parse(f"{as_of}T23:59:59" if len(as_of) == 10 else as_of) if as_of else None
    except ValueError:
        raise UsageError(f"Cannot read {as_of!r} as a date. Write it as YYYY-MM-DD.") from None
    with opened() as store:
        outcomes.measure(store)
        results = confidence.decay(
            store, Filter(projects=scope(store, project)), at=at, by_user=True, dry_run=dry_run
        )
        changed = [(lesson, cause) for lesson, cause in results if cause]
        if as_json:
            cards.print_lessons(store, [lesson for lesson, _ in results], as_json=True)
            return
        for lesson, cause in results if dry_run else changed:
            say(
                (f"{lesson.id} {lesson.status:<14} ", "dim"),
                lesson.text,
                "\n    ",
                cause or f"{lesson.confidence:.2f}: unchanged",
            )
        say(f"{counted(len(changed), 'lesson')} {'would change' if dry_run else 'changed'}.")
