"""Applying decay by hand."""

from typing import Annotated

import typer

from observer.commands.context import opened, scope
from observer.commands.options import Json, ProjectPath
from observer.core import times
from observer.core.errors import UsageError
from observer.core.text import counted
from observer.impact.measure import measure
from observer.lessons import confidence
from observer.store.lessons import Filter
from observer.terminal import cards
from observer.terminal.printing import say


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
        measure(store)
        results = confidence.decay(
            store, Filter(projects=scope(store, project)), at=at, by_user=True, dry_run=dry_run
        )
        changed = [(lesson, cause) for lesson, cause in results if cause]
        if as_json:
            cards.print_lessons(store, [lesson for lesson, _ in results], as_json=True)
            return
        for lesson, cause in results if dry_run else changed:
            say(
                (f"{lesson.id} {lesson.status.label:<11} ", "dim"),
                lesson.text,
                "\n    ",
                cause or f"{lesson.confidence:.2f}: unchanged",
            )
        say(f"{counted(len(changed), 'lesson')} {'would change' if dry_run else 'changed'}.")
