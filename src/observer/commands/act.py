"""The commands that act on lessons. Most are generated from the table of actions."""

from collections.abc import Callable
from typing import Annotated, Any

import typer

from observer.commands.context import opened
from observer.commands.options import (
    FIELD_FLAGS,
    Json,
    LessonId,
    LessonIds,
    WhenCommands,
    WhenPaths,
    is_interactive,
    with_flags,
)
from observer.core.errors import UsageError
from observer.lessons import actions, delivery, lifecycle
from observer.lessons.changes import Options
from observer.lessons.render import drafts
from observer.store.store import Store
from observer.terminal import cards
from observer.terminal.printing import say

# Each option's annotation and default.
_FLAGS: dict[str, tuple[object, object]] = {
    "keep_both": (
        Annotated[
            bool, typer.Option("--keep-both", help="Leave the lessons that it would supersede as they are.")
        ],
        False,
    ),
    "reason": (Annotated[str, typer.Option(help="Why. A model curator learns from it.")], ""),
    "harmful": (
        Annotated[bool, typer.Option("--harmful", help="It did damage. The second time quarantines it.")],
        False,
    ),
    "text": (Annotated[str | None, typer.Option(help="The combined wording.")], None),
}


def command_for(action: actions.Action) -> Callable[..., None]:
    @with_flags({name: _FLAGS[name] for name in action.flags})
    def command(lesson_ids: LessonIds, as_json: Json = False, **flags: Any) -> None:
        _act(action.name, lesson_ids, Options(**flags), as_json)

    command.__doc__ = action.help
    return command


@with_flags(FIELD_FLAGS)
def edit(
    lesson_ids: LessonIds,
    text: Annotated[str | None, typer.Option(help="The new wording.")] = None,
    pin: Annotated[
        bool | None, typer.Option("--pin/--unpin", help="Show it at every start, and stop its decay.")
    ] = None,
    source: Annotated[
        list[str] | None, typer.Option(help="Where it comes from; for an answer, its files.")
    ] = None,
    when_paths: WhenPaths = None,
    when_commands: WhenCommands = None,
    as_json: Json = False,
    **fields: str | None,
) -> None:
    """Change what a lesson says, or pin it."""
    given = {name: value for name, value in fields.items() if value is not None}
    options = Options(
        text=text,
        fields=given,
        pinned=pin,
        sources=source or (),
        when_paths=when_paths,
        when_commands=when_commands,
    )
    if options == Options():
        raise UsageError(
            "Say what to change, such as --text or --pin. `observer edit --help` lists the flags."
        )
    _act("edit", lesson_ids, options, as_json)


def merge(
    lesson_id: LessonId,
    into: Annotated[str, typer.Argument(metavar="INTO", help="The id of the lesson that stays.")],
    as_json: Json = False,
) -> None:
    """Say that two lessons are one. The first one's evidence counts as a repeat of the second."""
    _act("merge", [lesson_id], Options(into=into), as_json)


def _act(name: str, lesson_ids: list[str], options: Options, as_json: bool) -> None:
    action, asks = actions.ACTIONS[name], is_interactive() and not as_json
    activates = action.activates
    with opened() as store:
        if activates:
            _confirm_activation(store, name, lesson_ids, options, asks=asks, err=as_json)
        results = actions.perform(store, name, lesson_ids, options)
        as_array = len(lesson_ids) > 1 and not action.takes_all
        told = [(done.lesson, actions.message(store, name, done)) for done in results]
        cards.print_results(store, told, as_json=as_json, as_array=as_array)
        if activates and not as_array and delivery.describe(store, lesson := results[0].lesson)[1]:
            if not asks:
                say(f"`observer edit {lesson.id} --pin` shows it at every start.", err=as_json)
            elif typer.confirm("Pin it, so that it is shown at every start?"):
                actions.take(store, "pin", lesson.id)


def _confirm_activation(
    store: Store, name: str, lesson_ids: list[str], options: Options, *, asks: bool, err: bool
) -> None:
    """Say what activating would supersede or write. In a terminal, ask first."""
    lessons = [actions.require(store, name, one) for one in lesson_ids]
    displaced = [other for one in lessons for other in lifecycle.superseded_by_accepting(store, one)]
    if displaced and not options.keep_both:
        for other in displaced:
            say(f"This supersedes {other.id} ({other.status.label}): {other.text}", err=err)
        if asks:
            options.keep_both = not typer.confirm("Supersede? No keeps both", default=True)
        else:
            ids = " ".join(one.id for one in lessons)
            say(f"To keep both: `observer undo {ids}`, then {name} with --keep-both.", err=err)
    for path in (path for one in lessons for path in drafts.paths(store, one)) if asks else ():
        typer.confirm(f"Write the skill to {path}?", default=True, abort=True)
