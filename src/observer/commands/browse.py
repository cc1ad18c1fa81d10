"""Finding, reading and adding lessons."""

import os
from typing import Annotated

import typer

from observer.commands import cards
from observer.commands.context import known_place, opened, scope
from observer.commands.options import (
    FIELD_FLAGS,
    Json,
    LessonId,
    ProjectPath,
    WhenCommands,
    WhenPaths,
    with_flags,
)
from observer.commands.printing import print_json, say
from observer.config import settings
from observer.core.errors import UsageError
from observer.core.model import LIVE, Fix, Kind, Route, Status
from observer.core.wording import counted, either, one_line
from observer.impact import outcomes
from observer.impact.measuring import measure
from observer.lessons import actions, answers, closest, confidence, delivery, intake, views
from observer.lessons.ledger import acting
from observer.lessons.render import documents
from observer.lessons.step import Done
from observer.sources.ingest import catch_up
from observer.store.lessons import Filter

_STATUS_HELP = f"Only this status: {either(status.label for status in Status)}."


def _status(name: str) -> Status:
    """By the word that people read, or by its value in JSON."""
    for status in Status:
        if name in (status.value, status.label):
            return status
    raise typer.BadParameter(_STATUS_HELP)


def list_(
    status: Annotated[
        list[Status] | None, typer.Option(metavar="NAME", parser=_status, help=_STATUS_HELP)
    ] = None,
    kind: Annotated[list[Kind] | None, typer.Option(help="Only this kind.")] = None,
    everything: Annotated[
        bool, typer.Option("--all", help="Also faded, dismissed and archived ones.")
    ] = False,
    project: ProjectPath = None,
    as_json: Json = False,
) -> None:
    """List lessons, the most trusted first."""
    with opened() as store:
        answers.withhold_stale(store)
        where = Filter(
            statuses=status or (() if everything else LIVE), kinds=kind or (), projects=scope(store, project)
        )
        lessons = store.lessons.find(where)
        shown = [
            one
            for one in lessons
            if everything or as_json or one.active or not one.live or one.confidence >= confidence.LISTED
        ]
        cards.print_lessons(store, shown, as_json=as_json)
        if len(shown) < len(lessons):
            say(
                (
                    f"{counted(len(lessons) - len(shown), 'lesson')} of low confidence left out; "
                    "--all shows them.",
                    "dim",
                )
            )
        elif not lessons and not as_json and (status or kind):
            say("No lesson here is of that status or kind.")
        elif not lessons and not as_json:
            say(
                "No lessons here. `observer scan` looks for some in your history, "
                "and `observer add` takes your own."
            )


def show(lesson_id: LessonId, as_json: Json = False) -> None:
    """Show a lesson with its evidence, its history and whether it helps."""
    with opened() as store:
        catch_up(store, settings.load(store.home))
        answers.withhold_stale(store)
        measure(store)
        lesson = store.lessons.named(lesson_id)
        found, proof = views.detail(store, lesson), outcomes.proof(store, lesson)
        arrival = delivery.arrivals(store, [lesson]).get(lesson.id)
    if as_json:
        print_json(found.as_json() | {"proof": proof, "arrives": arrival and arrival.arrives})
        return
    screen = cards.console()
    screen.print(
        cards.text(f"{lesson.id}  {lesson.status.label}{' · pinned' * lesson.pinned}", "bold"),
        cards.card(found),
        "",
    )
    counts = ", ".join(
        f"{name.replace('_', ' ')} in {getattr(proof, name)}"
        for name in ("shown", "taught_again", "followed", "broken")
    )
    facts = [("Effect", outcomes.summary(proof)), ("Sessions", counts)] if lesson.activated_at else []
    facts += [("Arrives", arrival.sentence)] if arrival else []
    facts += [("Draft", found.draft_path)] if found.draft_path else []
    facts.append(("Allowed now", ", ".join(found.allowed)))
    facts += [
        ("Suggestion", f"It is active in two projects: observer promote {lesson.id}")
    ] * found.suggest_promote
    for change in found.history:
        facts.append(
            (
                change.at[:16].replace("T", " "),
                f"{change.action} → {change.status.label}  {change.cause}",
            )
        )
    screen.print(cards.pairs([(label, cards.text(fact)) for label, fact in facts]))


def search(
    words: Annotated[list[str], typer.Argument(help="Words in any language.")],
    project: ProjectPath = None,
    as_json: Json = False,
) -> None:
    """Find the lessons that have all these words."""
    with opened() as store:
        answers.withhold_stale(store)
        lessons = store.lessons.find(Filter(search=" ".join(words) or " ", projects=scope(store, project)))
        cards.print_lessons(store, sorted(lessons, key=lambda lesson: not lesson.live), as_json=as_json)
        if not lessons and not as_json:
            say("No lesson has all of those words. Try fewer.")


@with_flags(FIELD_FLAGS)
def add(
    text: Annotated[str, typer.Argument(help="One sentence.")],
    kind: Annotated[Kind, typer.Option(help="What it is.")] = Kind.RULE,
    source: Annotated[
        list[str] | None, typer.Option(help="Where it comes from; for an answer, its files.")
    ] = None,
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
    clean = documents.clean
    fix = Fix(clean(command), clean(error)) if kind is Kind.FIX and (command or error) else None
    route = (
        Route("", list(map(clean, step or [])), clean(check), clean(avoids), clean(dead_end))
        if kind is Kind.WORKFLOW
        else None
    )
    with opened() as store:
        earlier = delivery.before_change(store)
        with acting(store):
            project_id = None if is_global else store.projects.ensure(known_place(store, project)).id
            sources = [_as_given(name, kind) for name in source or []]
            lesson, result = intake.add(
                store,
                project_id,
                text,
                kind,
                sources=sources,
                fields={name: value for name, value in fields.items() if value},
                fix=fix,
                route=route,
            )
            if lesson.live and (when_paths or when_commands):
                lesson = actions.take(
                    store, "edit", lesson.id, when_paths=when_paths, when_commands=when_commands
                )
            if accept and not lesson.active:
                lesson = actions.take(store, "accept", lesson.id)
        if lesson.active:
            hint = actions.with_arrivals(store, earlier, [Done(lesson)])[0].arrival
        else:
            hint = (
                f"`observer {'accept' if lesson.live else 'restore'} {lesson.id}` "
                f"{'activates it' if lesson.live else 'brings it back'}."
            )
        notes = ["" if result == "queued" else "You have this lesson already.", lesson.missing, hint]
        if result == "queued" and (alike := closest.active(store, lesson)):
            notes.append("The closest active lessons, in case it repeats or contradicts one:")
            notes += [f"  {other.id}  {one_line(other.text)}" for other in alike]
            notes.append(f"`observer merge {lesson.id} ID` joins two; `observer deactivate ID` retires one.")
        cards.print_results(store, [(lesson, "\n".join(filter(None, notes)))], as_json=as_json)


def _as_given(source: str, kind: Kind) -> str:
    """An answer's file may be named from the current folder."""
    return os.path.abspath(source) if kind is Kind.ANSWER and os.path.isfile(source) else source
