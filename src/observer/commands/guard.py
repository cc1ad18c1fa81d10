"""The `guard` command: tries a guard on past calls, and sets it."""

import sys
from typing import Annotated, Any

import msgspec
import typer

from observer.commands.context import opened
from observer.commands.options import (
    Json,
    LessonId,
    is_interactive,
)
from observer.core.errors import UsageError
from observer.core.model import Guard
from observer.core.times import iso, local_date
from observer.impact import backtest
from observer.lessons import actions, guards
from observer.lessons.changes import Options
from observer.terminal import cards
from observer.terminal.printing import print_json, say, terminal_width

_PIPE_WIDTH, _DATE_WIDTH = 125, 15
Rules = list[str] | None


def _print_backtest(
    found: backtest.Backtest, examples: int = backtest.EXAMPLES, *, err: bool = False
) -> None:
    for line in found.summary:
        say(line, err=err)
    room = max((terminal_width(sys.stderr if err else sys.stdout) or _PIPE_WIDTH) - _DATE_WIDTH, 20)
    for firing in found.examples[:examples]:
        text = firing.text if len(firing.text) <= room else firing.text[: room - 1] + "…"
        say(
            (f"  {local_date(firing.event.at)} ", "dim"),
            ("✗ ", "red") if firing.event.failed else "  ",
            text,
            err=err,
        )
    if found.warning:
        say((found.warning, "yellow"), err=err)


def _as_json(found: backtest.Backtest) -> dict[str, Any]:
    matches = [
        {
            "command": event.text,
            "failed": event.failed,
            "session": event.session,
            "at": iso(event.at),
            "line": line,
        }
        for event, line in ((firing.event, firing.line) for firing in found.firings)
    ]
    return {
        "matches": matches,
        "sessions": found.sessions,
        "sessions_met": found.sessions_met,
        "per_session": round(found.per_session, 3),
        "before_taught": msgspec.to_builtins(found.before_taught),
        "after_taught": msgspec.to_builtins(found.after_taught),
        "transcripts": found.transcripts,
        "transcripts_gone": found.transcripts_gone,
        "nags": found.nags,
        "warning": found.warning,
    }


def _rules(name: str, metavar: str, text: str) -> Any:
    return typer.Option(name, metavar=metavar, help=text, show_default=False)


def guard(
    lesson_id: LessonId,
    command: Annotated[
        Rules, _rules("--command", "WORDS", "A command, such as 'git push --force'; * within a word.")
    ] = None,
    without: Annotated[Rules, _rules("--without", "WORD", "A word that excuses the command.")] = None,
    path: Annotated[Rules, _rules("--path", "GLOB", "Paths not to edit, such as 'src/generated/**'.")] = None,
    adds: Annotated[Rules, _rules("--adds", "REGEX", "Text that an edit must not add.")] = None,
    in_paths: Annotated[Rules, _rules("--in", "GLOB", "Where --adds applies, such as '*.go'.")] = None,
    except_paths: Annotated[Rules, _rules("--except", "GLOB", "Where --adds does not apply.")] = None,
    once: Annotated[
        bool,
        typer.Option("--once", help="Refuse the first try. The same call goes through if it is repeated."),
    ] = False,
    block: Annotated[
        bool, typer.Option("--block", help="Refuse the call always. A warning comes only after it ran.")
    ] = False,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Only show the past calls that it would have met.")
    ] = False,
    off: Annotated[bool, typer.Option("--off", help="Remove the guard.")] = False,
    as_json: Json = False,
) -> None:
    """Warn about, or refuse, calls that go against an active lesson.

    One call sets the whole guard, and each rule's flag can be repeated. With no rule, it takes those of the
    present or suggested guard.

    Guards catch habits. They are no security boundary: a script or an alias gets past them.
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
            note = "Its guard would be off." if dry_run else "Its guard is off."
            cards.print_results(store, [(lesson, note)], as_json=as_json)
            return
        if "" in (adds or ()):
            raise UsageError("--adds is empty. Give a regular expression, in single quotes.")
        chosen = guards.completed(lesson, typed)
        if not dry_run:
            guards.require_active(lesson)
        found = backtest.run(store, lesson, chosen)
        if dry_run and as_json:
            print_json(_as_json(found))
            return
        _print_backtest(found, err=as_json)
        for note in guards.notes(lesson, chosen):
            flags = " --once and --block do that." if note == guards.WARNING_NOTE else ""
            say((note + flags, "dim"), err=as_json)
        if not dry_run and (
            as_json or not is_interactive() or typer.confirm("Set this guard?", default=not found.warning)
        ):
            (done,) = actions.perform(store, "guard", [lesson.id], Options(guard=chosen))
            message = actions.message(store, "guard", done)
            cards.print_results(store, [(done.lesson, message)], as_json=as_json)
