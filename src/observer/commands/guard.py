"""Setting a guard, after its backtest."""

from typing import Annotated

import typer

from observer.commands import cards
from observer.commands.context import opened
from observer.commands.options import Json, LessonId, is_interactive
from observer.commands.printing import print_json, say
from observer.core.model import Event
from observer.core.times import iso
from observer.core.wording import counted
from observer.lessons import actions, guarding
from observer.lessons.step import Options

SHOWN_MATCHES = 8


def print_backtest(matches: list[Event], *, err: bool = False) -> None:
    failed = sum(event.failed for event in matches)
    say(f"It would have met {counted(len(matches), 'past call')}, of which {failed} failed.", err=err)
    for event in matches[-SHOWN_MATCHES:]:
        say(
            (f"  {iso(event.at)[:10]} ", "dim"),
            ("✗ ", "red") if event.failed else "  ",
            event.text.partition("\n")[0][:100],
            err=err,
        )


def guard(
    lesson_id: LessonId,
    command: Annotated[
        str | None, typer.Option(metavar="WORDS", help="Leading words, such as 'git push --force'.")
    ] = None,
    path: Annotated[
        str | None, typer.Option(metavar="GLOB", help="Paths not to edit, such as 'src/generated/**'.")
    ] = None,
    block: Annotated[
        bool, typer.Option("--block", help="Refuse the call. A warning comes only after it ran.")
    ] = False,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Only show the past calls that it would have met.")
    ] = False,
    off: Annotated[bool, typer.Option("--off", help="Remove the guard.")] = False,
    as_json: Json = False,
) -> None:
    """Warn about, or block, calls that go against an active lesson.

    Guards catch habits. They are no security boundary: a script or an alias gets past them.
    """
    with opened() as store:
        lesson = store.lessons.named(lesson_id)
        if off:
            lesson = lesson if dry_run else actions.take(store, "guard", lesson.id)
            note = "Its guard would be off." if dry_run else "Its guard is off."
            cards.print_results(store, [(lesson, note)], as_json=as_json)
            return
        chosen = guarding.chosen(lesson, command, path, block=block)
        matches = guarding.backtest(store, lesson, chosen)
        if dry_run and as_json:
            print_json(
                {
                    "matches": [
                        {"command": e.text, "failed": e.failed, "session": e.session, "at": iso(e.at)}
                        for e in matches
                    ]
                }
            )
            return
        print_backtest(matches, err=as_json)
        if lesson.guard and lesson.guard != chosen:
            say(f"This replaces its guard, which {guarding.describe(lesson.guard)}.", err=as_json)
        for note in [guarding.WARNING_NOTE + " (--block)"] * (not block) + [guarding.BOUNDARY_NOTE]:
            say((note, "dim"), err=as_json)
        if not dry_run and (
            as_json or not is_interactive() or typer.confirm("Set this guard?", default=True)
        ):
            (done,) = actions.perform(store, "guard", [lesson.id], Options(guard=chosen))
            cards.print_results(
                store, [(done.lesson, actions.message(store, "guard", done))], as_json=as_json
            )
