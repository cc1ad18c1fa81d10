"""The commands that add or change lessons. Most are generated from the table of actions."""

import os
from collections import Counter
from collections.abc import Callable
from typing import Annotated, Any

import typer

from observer.commands.context import known_place, opened, scope
from observer.commands.options import (
    FIELD_FLAGS,
    Json,
    LessonId,
    LessonIds,
    OptionalLessonIds,
    ProjectPath,
    WhenCommands,
    WhenPaths,
    Yes,
    agreed,
    is_interactive,
    with_flags,
)
from observer.core import times
from observer.core.errors import UsageError
from observer.core.model import Fix, Kind, Lesson, Status, Workflow
from observer.core.text import counted, one_line
from observer.impact.measure import measure
from observer.lessons import actions, confidence, delivery, intake, succession, views
from observer.lessons.changes import Options, transaction
from observer.lessons.lifecycle import why_not_merge
from observer.lessons.render import documents, drafts
from observer.review.cards import project_labels
from observer.store.lessons import Filter
from observer.store.store import Store
from observer.terminal import cards
from observer.terminal.printing import say

Sources = Annotated[list[str] | None, typer.Option(help="Where it comes from; for an answer, its files.")]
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
    if action.name == "accept":
        return accept

    @with_flags({name: _FLAGS[name] for name in action.flags})
    def command(lesson_ids: LessonIds, as_json: Json = False, **flags: Any) -> None:
        _act(action.name, lesson_ids, Options(**flags), as_json)

    command.__doc__ = action.help
    return command


@with_flags({"keep_both": _FLAGS["keep_both"]})
def accept(
    lesson_ids: OptionalLessonIds = None,
    taught: Annotated[
        int | None,
        typer.Option(metavar="N", min=1, help="All candidates that were taught in N or more sessions."),
    ] = None,
    is_global: Annotated[bool, typer.Option("--global", help="For all projects.")] = False,
    project: ProjectPath = None,
    yes: Yes = False,
    as_json: Json = False,
    **flags: Any,
) -> None:
    """Activate lessons, so that your agents get them."""
    name, options = "accept global" if is_global else "accept", Options(**flags)
    if taught and not lesson_ids:
        _accept_taught(name, taught, project, options, yes=yes, as_json=as_json)
    elif lesson_ids and not (taught or project):
        _act(name, lesson_ids, options, as_json, yes=yes)
    else:
        raise UsageError("Give the ids of the lessons, or else --taught N, which --project can narrow.")


def _accept_taught(
    name: str, times: int, project: str | None, options: Options, *, yes: bool, as_json: bool
) -> None:
    with opened() as store:
        waiting = store.lessons.find(
            Filter(statuses=[Status.PENDING], projects=scope(store, project)), "review"
        )
        sessions = store.lessons.sessions(lesson.id for lesson in waiting)
        often = [lesson for lesson in waiting if sessions[lesson.id] >= times]
        obstacles = {lesson.id: _needs_a_look(store, lesson, name) for lesson in often}
        chosen = [lesson for lesson in often if not obstacles[lesson.id]]
        shown = {lesson.id: actions.review_fingerprint(store, lesson) for lesson in chosen}
        labels = project_labels(store)
        for lesson in chosen:
            facts = (
                f"{counted(sessions[lesson.id], 'session')}  {labels.get(lesson.project_id or '', 'global')}"
            )
            say((f"{lesson.id}  {facts}  ", "dim"), one_line(documents.body(lesson)), err=as_json)
            for path in drafts.skill_paths(store, lesson):
                say(f"  Its skill goes to {path}.", err=as_json)
        for old in [] if options.keep_both else actions.retiring(store, name, list(shown)):
            say(f"This supersedes {old.id} (active): {old.text}", err=as_json)
        if left_out := Counter(filter(None, obstacles.values())):
            counts = ", ".join(f"{count} {obstacle}" for obstacle, count in left_out.items())
            say(f"Left out, for `observer review`: {counts}.", err=as_json)
        question = (
            f"Accept {counted(len(chosen), 'lesson')}{' for all projects' if name != 'accept' else ''}?"
        )
        if not chosen:
            say(
                f"No {'other ' if often else ''}candidate was taught in {times} or more sessions.",
                err=as_json,
            )
        elif not agreed(question, yes=yes):
            raise typer.Abort
        results = actions.perform(store, name, list(shown), options, shown=shown, as_one=True)
        cards.print_results(
            store, [(done.lesson, done.note) for done in results], as_json=as_json, as_array=True
        )
        if results:
            last = results[-1]
            undo = f"`observer undo {last.lesson.id}` takes all of that back."
            say(f"Activated {counted(len(results), 'lesson')}. {undo}", err=as_json)
            for arrival in dict.fromkeys(done.arrival for done in results):
                say(arrival, err=as_json)


def _needs_a_look(store: Store, lesson: Lesson, name: str) -> str:
    """Return why a candidate is not accepted in bulk, if it is not."""
    if succession.rivals(store, lesson):
        return "in conflict"
    if lesson.outdated or lesson.attention == "stale":
        return "out of date"
    return (
        "for this project only" if name == "accept global" and actions.ACTIONS[name].obstacle(lesson) else ""
    )


@with_flags(FIELD_FLAGS)
def edit(
    lesson_ids: LessonIds,
    text: Annotated[str | None, typer.Option(help="The new wording.")] = None,
    pin: Annotated[
        bool | None, typer.Option("--pin/--unpin", help="Show it at every start, and stop its decay.")
    ] = None,
    personal: Annotated[
        bool | None, typer.Option("--personal/--shared", help="Keep it out of every export, or let it in.")
    ] = None,
    source: Sources = None,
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
        personal=personal,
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


def _act(name: str, lesson_ids: list[str], options: Options, as_json: bool, *, yes: bool = False) -> None:
    action, asks = actions.ACTIONS[name], is_interactive() and not (as_json or yes)
    activates = action.activates
    with opened() as store:
        if activates:
            _confirm_activation(store, name, lesson_ids, options, asks=asks, err=as_json)
        elif name == "merge":
            _confirm_merge(store, lesson_ids[0], options.into, asks=asks, err=as_json)
        results = actions.perform(store, name, lesson_ids, options)
        as_array = len(lesson_ids) > 1 and not action.takes_all
        told = [(done.lesson, actions.message(store, name, done)) for done in results]
        cards.print_results(store, told, as_json=as_json, as_array=as_array)
        if activates and not as_array and actions.pinning_would_help(store, lesson := results[0].lesson):
            if not asks:
                say(f"`observer edit {lesson.id} --pin` shows it at every start.", err=as_json)
            elif typer.confirm("Pin it, so that it is shown at every start?"):
                actions.take(store, "pin", lesson.id)


def _confirm_merge(store: Store, lesson_id: str, into: str, *, asks: bool, err: bool) -> None:
    lesson, target = actions.require(store, "merge", lesson_id), store.lessons.named(into)
    if not why_not_merge(lesson, target) and (effects := succession.before_merging(store, lesson, target)):
        say("\n".join(effects), err=err)
        if asks:
            typer.confirm("Merge?", default=True, abort=True)


def _confirm_activation(
    store: Store, name: str, lesson_ids: list[str], options: Options, *, asks: bool, err: bool
) -> None:
    """Say what activating would supersede or write. In a terminal, ask first."""
    lessons = [actions.require(store, name, lesson_id) for lesson_id in lesson_ids]
    replaced = [] if options.keep_both else actions.retiring(store, name, lesson_ids, active_only=False)
    for other in replaced:
        say(f"This supersedes {other.id} ({other.status.label}): {other.text}", err=err)
    # Two with the same words cannot both be kept.
    if {succession.identity(other) for other in replaced} - set(map(succession.identity, lessons)):
        if asks:
            options.keep_both = not typer.confirm("Supersede? No keeps both", default=True)
        else:
            ids = " ".join(lesson.id for lesson in lessons)
            say(
                f"To keep both: `observer undo {ids}`, then {name.replace(' ', ' --')} with --keep-both.",
                err=err,
            )
    for path in (path for lesson in lessons for path in drafts.skill_paths(store, lesson)) if asks else ():
        typer.confirm(f"Write the skill to {path}?", default=True, abort=True)


@with_flags(FIELD_FLAGS)
def add(
    text: Annotated[str, typer.Argument(help="One sentence.")],
    kind: Annotated[Kind, typer.Option(help="What it is.")] = Kind.RULE,
    source: Sources = None,
    is_global: Annotated[bool, typer.Option("--global", help="For all projects.")] = False,
    accept: Annotated[bool, typer.Option("--accept", help="Activate it at once.")] = False,
    command: Annotated[str, typer.Option(help="For a fix: the command that fails.")] = "",
    error: Annotated[str, typer.Option(help="For a fix: its error line.")] = "",
    step: Annotated[list[str] | None, typer.Option(help="For a workflow: each command, in order.")] = None,
    check: Annotated[str, typer.Option(help="For a workflow: the check that passed.")] = "",
    avoids: Annotated[str, typer.Option(help="For a workflow: the failure that it avoids.")] = "",
    dead_end: Annotated[str, typer.Option(help="For a workflow: what did not work.")] = "",
    project: Annotated[
        str | None, typer.Option(metavar="PATH", help="For this project, not the current one.")
    ] = None,
    when_paths: WhenPaths = None,
    when_commands: WhenCommands = None,
    as_json: Json = False,
    **fields: str | None,
) -> None:
    """Add a lesson of your own to the current folder's project."""
    if not text.strip() or (is_global and project):
        raise UsageError("Give the lesson's text, and at most one of --global and --project.")
    flags_by_kind: dict[Kind, dict[str, object]] = {
        Kind.FIX: {"--command": command, "--error": error},
        Kind.WORKFLOW: {"--step": step, "--check": check, "--avoids": avoids, "--dead-end": dead_end},
    }
    for needed, flags in flags_by_kind.items():
        for flag in (flag for flag, value in flags.items() if value and kind is not needed):
            say(f"{flag} is ignored: it needs --kind {needed}.", err=True)
    given = {name: value for name, value in fields.items() if value}
    clean = documents.clean
    fix = Fix(clean(command), clean(error)) if kind is Kind.FIX and (command or error) else None
    route = (
        Workflow("", list(map(clean, step or [])), clean(check), clean(avoids), clean(dead_end))
        if kind is Kind.WORKFLOW
        else None
    )
    with opened() as store:
        earlier = delivery.before_change(store)
        with transaction(store):
            project_id = None if is_global else store.projects.ensure(known_place(store, project)).id
            sources = [_as_given(name, kind) for name in source or []]
            lesson, result = intake.add(
                store, project_id, text, kind, sources=sources, fields=given, fix=fix, route=route
            )
            done = actions.finish_adding(store, lesson, when_paths, when_commands, accept=accept)
        if (lesson := done.lesson).active:
            hint = actions.with_arrivals(store, earlier, [done])[0].arrival
        else:
            verb, effect = ("accept", "activates it") if lesson.live else ("restore", "brings it back")
            hint = f"`observer {verb} {lesson.id}` {effect}."
        notes = [done.note, documents.masking_note(lesson), lesson.missing, hint]
        if result != "queued":
            notes.insert(0, "You have this lesson already.")
            unused = [f"--{name}" for name, value in given.items() if value != getattr(lesson, name)]
            scope = {"--when-path": when_paths, "--when-command": when_commands}
            unused += [flag for flag, value in scope.items() if value and lesson.active and not accept]
            if unused:
                notes.append(f"It is unchanged: give {' and '.join(unused)} to `observer edit {lesson.id}`.")
        if result == "queued" and (alike := views.closest_active(store, [lesson])[0]):
            notes.append("The closest active lessons, in case it repeats or contradicts one:")
            notes += [f"  {other.id}  {one_line(other.text)}" for other in alike]
            notes.append(f"`observer merge {lesson.id} ID` joins two; `observer deactivate ID` retires one.")
        cards.print_results(store, [(lesson, "\n".join(filter(None, notes)))], as_json=as_json)


def _as_given(source: str, kind: Kind) -> str:
    """An answer's file may be named from the current folder."""
    return os.path.abspath(source) if kind is Kind.ANSWER and os.path.isfile(source) else source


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
