"""The actions that move a lesson from one status to another."""

from typing import Annotated

import typer

from observer.commands import cards
from observer.commands.context import opened
from observer.commands.options import Json, LessonId, is_interactive
from observer.commands.printing import say
from observer.lessons import lifecycle, suggestions, views
from observer.lessons.render import own_files, skills

KeepBoth = Annotated[
    bool, typer.Option("--keep-both", help="Leave the lessons that it would supersede as they are.")
]


def _move(lesson_id: str, action: str, as_json: bool, reason: str = "") -> None:
    with opened() as store:
        lesson = lifecycle.move(store, lesson_id, action, reason=reason)
        notes = {
            "approve": f"`observer accept {lesson.id}` activates it.",
            "defer": "Evidence from a new session will bring it back.",
            "materialize": f"Edit {own_files.draft_path(store, lesson)} if you like, "
            f"then `observer activate {lesson.id}`.",
            "deactivate": "New sessions will not see it.",
        }
        cards.print_result(store, lesson, notes.get(action, ""), as_json=as_json)


def _activate(lesson_id: str, action: str, keep_both: bool, as_json: bool) -> None:
    asks = is_interactive() and not as_json
    with opened() as store:
        lesson = lifecycle.require(store, lesson_id, action)
        displaced = [] if keep_both else lifecycle.displaced(store, lesson)
        for other in displaced:
            say(f"This supersedes {other.id} ({other.status}): {other.text}", err=as_json)
        if displaced and asks:
            keep_both = not typer.confirm("Supersede? No keeps both", default=True)
        elif displaced:
            say(f"To keep both: `observer undo {lesson.id}`, then {action} it with --keep-both.", err=as_json)
        for path in skills.paths(store, lesson) if asks else ():
            typer.confirm(f"Write the skill to {path}?", default=True, abort=True)
        lesson = lifecycle.move(store, lesson.id, action, keep_both=keep_both)
        when, may_pin = views.delivery(store, lesson)
        pin = f"`observer edit {lesson.id} --pin` shows it at every start." if may_pin and not asks else ""
        wider = (
            suggestions.wants_promotion(store, lesson)
            and f"It is active in another project too: `observer promote {lesson.id}` proposes it for all."
        )
        cards.print_result(store, lesson, when, pin, wider or "", as_json=as_json)
        if may_pin and asks and typer.confirm("Pin it, so that it is shown at every start?"):
            lifecycle.edit(store, lesson.id, pinned=True)


def accept(lesson_id: LessonId, keep_both: KeepBoth = False, as_json: Json = False) -> None:
    """Approve, draft and activate a lesson in one step."""
    _activate(lesson_id, "accept", keep_both, as_json)


def activate(lesson_id: LessonId, keep_both: KeepBoth = False, as_json: Json = False) -> None:
    """Give a lesson's draft to the agent, with your edits."""
    _activate(lesson_id, "activate", keep_both, as_json)


def approve(lesson_id: LessonId, as_json: Json = False) -> None:
    """Agree with a lesson, without activating it yet."""
    _move(lesson_id, "approve", as_json)


def defer(lesson_id: LessonId, as_json: Json = False) -> None:
    """Put a lesson aside until there is more evidence."""
    _move(lesson_id, "defer", as_json)


def dismiss(
    lesson_id: LessonId,
    reason: Annotated[str, typer.Option(help="Why. A model curator learns from it.")] = "",
    as_json: Json = False,
) -> None:
    """Reject a lesson. It is not proposed again."""
    _move(lesson_id, "dismiss", as_json, reason)


def materialize(lesson_id: LessonId, as_json: Json = False) -> None:
    """Write a lesson's draft, for you to edit."""
    _move(lesson_id, "materialize", as_json)


def deactivate(lesson_id: LessonId, as_json: Json = False) -> None:
    """Stop giving a lesson to the agent."""
    _move(lesson_id, "deactivate", as_json)


def restore(lesson_id: LessonId, as_json: Json = False) -> None:
    """Bring a dismissed, archived, quarantined or superseded lesson back to review."""
    _move(lesson_id, "restore", as_json)


def keep(lesson_id: LessonId, as_json: Json = False) -> None:
    """Say that an active lesson that is back in review is still right."""
    _move(lesson_id, "keep", as_json)


def archive(lesson_id: LessonId, as_json: Json = False) -> None:
    """Retire an active lesson that is back in review."""
    _move(lesson_id, "archive", as_json)
