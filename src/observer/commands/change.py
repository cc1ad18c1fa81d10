"""The commands that add or change lessons. Most are generated from the table of actions."""

import os
from collections import Counter
from collections.abc import Callable
from typing import Annotated, Any

import typer
from typer import Argument, Option

from observer.commands.context import known_place, opened, scope
from observer.commands.options import ID, DryRun, Global, Json, ProjectPath, Yes, agreed, can_ask, with_flags
from observer.core import times
from observer.core.errors import UsageError
from observer.core.model import EDITABLE, Fix, Kind, Lesson, Status, Workflow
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

Sources = Annotated[list[str] | None, Option(help="The lesson's source; for an answer, its files.")]
WhenPath = Annotated[list[str] | None, Option(metavar="GLOB", help="Scope to files. Repeatable; '' clears.")]
WhenCommand = Annotated[list[str] | None, Option(metavar="WORDS", help="Scope to a command. Repeatable.")]
KeepBoth = Annotated[bool, Option("--keep-both", help="Do not supersede other lessons.")]
# Each option's annotation and default.
_FIELD_FLAGS = {field.name: (Annotated[str | None, Option(help=field.editable)], None) for field in EDITABLE}
_ACTION_FLAGS: dict[str, tuple[object, object]] = {
    "keep_both": (KeepBoth, False),
    "reason": (Annotated[str, Option(help="Why. A model curator learns from it.")], ""),
    "harmful": (Annotated[bool, Option("--harmful", help="It did damage. Twice quarantines it.")], False),
    "text": (Annotated[str | None, Option(help="The combined text.")], None),
}


def command_for(action: actions.Action) -> Callable[..., None]:
    @with_flags({name: _ACTION_FLAGS[name] for name in action.flags})
    def command(ids: Annotated[list[str], ID], as_json: Json = False, **flags: Any) -> None:
        _act(action.name, ids, Options(**flags))

    command.__doc__ = action.help
    return accept if action.name == "accept" else command


def accept(
    ids: Annotated[list[str] | None, ID] = None,
    taught: Annotated[int | None, Option(metavar="N", min=1, help="All taught in N+ sessions.")] = None,
    is_global: Global = False,
    keep_both: KeepBoth = False,
    project: ProjectPath = None,
    yes: Yes = False,
    as_json: Json = False,
) -> None:
    """Activate lessons, so that your agents get them."""
    name, options = "accept global" if is_global else "accept", Options(keep_both=keep_both)
    if taught and not ids:
        with opened() as store:
            _accept_all(store, name, _often_taught(store, name, taught, project), options, yes=yes)
    elif ids and not (taught or project):
        _act(name, ids, options, yes=yes)
    else:
        raise UsageError("Give either lesson ids or --taught N. --project goes with --taught.")


def _often_taught(store: Store, name: str, at_least: int, project: str | None) -> list[Lesson]:
    """Print and return the candidates that were taught in enough sessions and need no closer look."""
    waiting = store.lessons.find(Filter(statuses=[Status.PENDING], projects=scope(store, project)), "review")
    sessions, labels = store.lessons.sessions(lesson.id for lesson in waiting), project_labels(store)
    chosen, left_out = [], Counter[str]()
    for lesson in (lesson for lesson in waiting if sessions[lesson.id] >= at_least):
        if succession.rivals(store, lesson):
            left_out["in conflict"] += 1
        elif lesson.outdated or lesson.attention == "stale":
            left_out["out of date"] += 1
        elif name == "accept global" and actions.ACTIONS[name].obstacle(lesson):
            left_out["for this project only"] += 1
        else:
            chosen.append(lesson)
            taught, where = counted(sessions[lesson.id], "session"), labels.get(lesson.project_id or "")
            say((f"{lesson.id}  {taught}  {where or 'global'}  ", "dim"), one_line(documents.body(lesson)))
            for path in drafts.skill_paths(store, lesson):
                say(f"  Its skill goes to {path}.")
    if left_out:
        say(f"Left out, for `observer review`: {', '.join(f'{n} {why}' for why, n in left_out.items())}.")
    if not chosen:
        say(f"No {'other ' if left_out else ''}candidate was taught in {at_least} or more sessions.")
    return chosen


def _accept_all(store: Store, name: str, lessons: list[Lesson], options: Options, *, yes: bool) -> None:
    shown = {lesson.id: actions.review_fingerprint(store, lesson) for lesson in lessons}
    for old in [] if options.keep_both else actions.retiring(store, name, list(shown)):
        say(f"This supersedes {old.id} (active): {old.text}")
    where = "" if name == "accept" else " for all projects"
    if lessons and not agreed(f"Accept {counted(len(lessons), 'lesson')}{where}?", yes=yes):
        raise typer.Abort
    results = actions.perform(store, name, list(shown), options, shown=shown, as_one=True)
    cards.print_results(store, [(done.lesson, done.note) for done in results], as_array=True)
    if results:
        undo = f"`observer undo {results[-1].lesson.id}` undoes all of them."
        say(f"Activated {counted(len(results), 'lesson')}. {undo}")
        say("\n".join(dict.fromkeys(done.arrival for done in results)))


@with_flags(_FIELD_FLAGS)
def edit(
    ids: Annotated[list[str], ID],
    text: Annotated[str | None, Option(help="The new text.")] = None,
    pin: Annotated[bool | None, Option("--pin/--unpin", help="Load in every session; no decay.")] = None,
    personal: Annotated[bool | None, Option("--personal/--shared", help="Exclude from exports.")] = None,
    source: Sources = None,
    when_path: WhenPath = None,
    when_command: WhenCommand = None,
    as_json: Json = False,
    **fields: str | None,
) -> None:
    """Change a lesson's text or scope, or pin it."""
    options = Options(
        text=text,
        fields={name: value for name, value in fields.items() if value is not None},
        pinned=pin,
        personal=personal,
        sources=source or (),
        when_paths=when_path,
        when_commands=when_command,
    )
    if options == Options():
        raise UsageError("Nothing to change. Give a flag such as --text or --pin; --help lists them.")
    _act("edit", ids, options)


def merge(
    lesson_id: Annotated[str, ID],
    into: Annotated[str, Argument(metavar="INTO", help="The id of the lesson to keep.")],
    as_json: Json = False,
) -> None:
    """Merge a duplicate into another lesson. Its evidence counts as a repeat."""
    with opened() as store:
        lesson, target = actions.require(store, "merge", lesson_id), store.lessons.named(into)
        effects = [] if why_not_merge(lesson, target) else succession.before_merging(store, lesson, target)
    if effects:
        say("\n".join(effects))
        if can_ask():
            typer.confirm("Merge?", default=True, abort=True)
    _act("merge", [lesson_id], Options(into=into))


def _act(name: str, ids: list[str], options: Options, *, yes: bool = False) -> None:
    action, asks = actions.ACTIONS[name], can_ask() and not yes
    with opened() as store:
        if action.activates:
            _confirm_activation(store, name, ids, options, asks=asks)
        results = actions.perform(store, name, ids, options)
        messages = [(done.lesson, actions.message(store, name, done)) for done in results]
        cards.print_results(store, messages, as_array=len(ids) > 1 and not action.takes_all)
        if action.activates and len(ids) == 1 and actions.pinning_would_help(store, results[0].lesson):
            if not asks:
                say(f"`observer edit {results[0].lesson.id} --pin` loads it in every session.")
            elif typer.confirm("Pin it, so that it loads in every session?"):
                actions.take(store, "pin", results[0].lesson.id)


def _confirm_activation(store: Store, name: str, ids: list[str], options: Options, *, asks: bool) -> None:
    """Say what activating would supersede or write. In a terminal, ask first."""
    lessons = [actions.require(store, name, lesson_id) for lesson_id in ids]
    replaced = [] if options.keep_both else actions.retiring(store, name, ids, active_only=False)
    for other in replaced:
        say(f"This supersedes {other.id} ({other.status.label}): {other.text}")
    # Two lessons with the same text cannot both be kept.
    if set(map(succession.identity, replaced)) - set(map(succession.identity, lessons)):
        if asks:
            options.keep_both = not typer.confirm("Supersede? No keeps both", default=True)
        else:
            undo = " ".join(["observer undo", *(lesson.id for lesson in lessons)])
            say(f"To keep both: `{undo}`, then {name.replace(' ', ' --')} with --keep-both.")
    for lesson in lessons if asks else ():
        for path in drafts.skill_paths(store, lesson):
            typer.confirm(f"Write the skill to {path}?", default=True, abort=True)


@with_flags(_FIELD_FLAGS)
def add(
    text: Annotated[str, Argument(help="One sentence.")],
    kind: Annotated[Kind, Option(help="The kind of lesson.")] = Kind.RULE,
    accept: Annotated[bool, Option("--accept", help="Activate without review.")] = False,
    command: Annotated[str, Option(help="Fix: the failing command.")] = "",
    error: Annotated[str, Option(help="Fix: its error line.")] = "",
    step: Annotated[list[str] | None, Option(help="Workflow: each command, in order.")] = None,
    check: Annotated[str, Option(help="Workflow: the check that passed.")] = "",
    avoids: Annotated[str, Option(help="Workflow: the failure it avoids.")] = "",
    dead_end: Annotated[str, Option(help="Workflow: what did not work.")] = "",
    is_global: Global = False,
    project: ProjectPath = None,
    source: Sources = None,
    when_path: WhenPath = None,
    when_command: WhenCommand = None,
    as_json: Json = False,
    **fields: str | None,
) -> None:
    """Add your own lesson to the current project."""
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
    clean, fix, route, sources = documents.clean, None, None, source or []
    if kind is Kind.FIX and (command or error):
        fix = Fix(clean(command), clean(error))
    elif kind is Kind.WORKFLOW:
        route = Workflow("", list(map(clean, step or [])), clean(check), clean(avoids), clean(dead_end))
    elif kind is Kind.ANSWER:  # its files may be relative to the current folder
        sources = [os.path.abspath(name) if os.path.isfile(name) else name for name in sources]
    with opened() as store:
        earlier = delivery.before_change(store)
        with transaction(store):
            project_id = None if is_global else store.projects.ensure(known_place(store, project)).id
            lesson, result = intake.add(
                store, project_id, text, kind, sources=sources, fields=given, fix=fix, route=route
            )
            done = actions.finish_adding(store, lesson, when_path, when_command, accept=accept)
        if (lesson := done.lesson).active:
            hint = actions.with_arrivals(store, earlier, [done])[0].arrival
        else:
            verb, effect = ("accept", "activates it") if lesson.live else ("restore", "brings it back")
            hint = f"`observer {verb} {lesson.id}` {effect}."
        notes = [done.note, documents.masking_note(lesson), lesson.missing, hint]
        if result != "queued":
            notes.insert(0, "You have this lesson already.")
            unused = [f"--{name}" for name, value in given.items() if value != getattr(lesson, name)]
            scope = {"--when-path": when_path, "--when-command": when_command}
            unused += [flag for flag, value in scope.items() if value and lesson.active and not accept]
            if unused:
                notes.append(f"It is unchanged: give {' and '.join(unused)} to `observer edit {lesson.id}`.")
        elif alike := views.closest_active(store, [lesson])[0]:
            notes.append("The closest active lessons, in case it duplicates or contradicts one:")
            notes += [f"  {other.id}  {one_line(other.text)}" for other in alike]
            notes.append(f"`observer merge {lesson.id} ID` joins two; `observer deactivate ID` retires one.")
        cards.print_results(store, [(lesson, "\n".join(filter(None, notes)))])


def decay(
    as_of: Annotated[str | None, Option(metavar="YYYY-MM-DD", help="Use this date as today.")] = None,
    dry_run: DryRun = False,
    project: ProjectPath = None,
    as_json: Json = False,
) -> None:
    """Apply decay, and archive low-confidence lessons, even active ones."""
    try:
        # A day counts whole, so that "in seven days" is a week whatever the time is now.
        at = times.parse(f"{as_of}T23:59:59" if len(as_of) == 10 else as_of) if as_of else None
    except ValueError:
        raise UsageError(f"Cannot read {as_of!r} as a date. Write it as YYYY-MM-DD.") from None
    with opened() as store:
        measure(store)
        where = Filter(projects=scope(store, project))
        results = confidence.decay(store, where, at=at, by_user=True, dry_run=dry_run)
        if as_json:
            cards.print_lessons(store, [lesson for lesson, _ in results])
            return
    changed = [(lesson, cause) for lesson, cause in results if cause]
    for lesson, cause in results if dry_run else changed:
        say((f"{lesson.id} {lesson.status.label:<11} ", "dim"), lesson.text)
        say("    ", cause or f"{lesson.confidence:.2f}: unchanged")
    say(f"{counted(len(changed), 'lesson')} {'would change' if dry_run else 'changed'}.")
