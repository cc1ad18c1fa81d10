"""The `guard` command: backtests a guard on past tool calls, and sets it."""

from typing import Annotated, Any

import typer
from typer import Option

from observer.commands.context import opened
from observer.commands.options import ID, Json, can_ask
from observer.core.errors import UsageError
from observer.core.model import Guard
from observer.core.times import iso
from observer.impact import backtest
from observer.lessons import actions, guards
from observer.lessons.changes import Options
from observer.terminal import cards
from observer.terminal.printing import print_json, say

Rules = list[str] | None


def guard(
    lesson_id: Annotated[str, ID],
    command: Annotated[Rules, Option(metavar="WORDS", help="Such as 'git push --force'; * allowed.")] = None,
    without: Annotated[Rules, Option(metavar="WORD", help="A word that exempts the command.")] = None,
    path: Annotated[Rules, Option(metavar="GLOB", help="Files not to edit.")] = None,
    adds: Annotated[Rules, Option(metavar="REGEX", help="Text that an edit must not add.")] = None,
    in_paths: Annotated[Rules, Option("--in", metavar="GLOB", help="Limit --adds to these files.")] = None,
    except_paths: Annotated[Rules, Option("--except", metavar="GLOB", help="Exempt from --adds.")] = None,
    once: Annotated[bool, Option("--once", help="Refuse the first attempt; allow a retry.")] = False,
    block: Annotated[bool, Option("--block", help="Always refuse. The default only warns.")] = False,
    dry_run: Annotated[bool, Option("--dry-run", help="Only list matching past tool calls.")] = False,
    off: Annotated[bool, Option("--off", help="Remove the guard.")] = False,
    as_json: Json = False,
) -> None:
    """Warn about or block tool calls that violate a lesson.

    Replaces the whole guard; rule flags can be repeated. Without rules, it uses the current or suggested
    ones. A guard is not a security boundary: a script or an alias bypasses it.
    """
    typed = Guard(
        block=block,
        once=once,
        commands=tuple(command or ()),
        without=tuple(without or ()),
        paths=tuple(path or ()),
        adds=tuple(adds or ()),
        in_paths=tuple(in_paths or ()),
        except_paths=tuple(except_paths or ()),
    )
    with opened() as store:
        lesson = store.lessons.named(lesson_id)
        if off:
            lesson = lesson if dry_run else actions.take(store, "guard", lesson.id)
            cards.print_results(store, [(lesson, f"Its guard {'would be' if dry_run else 'is'} off.")])
            return
        if "" in typed.adds:
            raise UsageError("--adds is empty. Give a regular expression, in single quotes.")
        chosen = guards.completed(lesson, typed)
        if not dry_run:
            guards.require_active(lesson)
        found = backtest.run(store, lesson, chosen)
        if dry_run and as_json:
            print_json(_as_json(found))
            return
        cards.console().print(cards.backtest(found))
        for note in guards.notes(lesson, chosen):
            say((note + (" Use --once or --block." if note == guards.WARNING_NOTE else ""), "dim"))
        if not dry_run and (not can_ask() or typer.confirm("Set this guard?", default=not found.warning)):
            (done,) = actions.perform(store, "guard", [lesson.id], Options(guard=chosen))
            cards.print_results(store, [(done.lesson, actions.message(store, "guard", done))])


def _as_json(found: backtest.Backtest) -> dict[str, Any]:
    matches = []
    for firing in found.firings:
        call = {"command": firing.event.text, "failed": firing.event.failed, "session": firing.event.session}
        matches.append(call | {"at": iso(firing.event.at), "line": firing.line})
    return {
        "matches": matches,
        "sessions": found.sessions,
        "sessions_met": found.sessions_met,
        "per_session": round(found.per_session, 3),
        "before_taught": found.before_taught,
        "after_taught": found.after_taught,
        "transcripts": found.transcripts,
        "transcripts_gone": found.transcripts_gone,
        "nags": found.nags,
        "warning": found.warning,
    }
