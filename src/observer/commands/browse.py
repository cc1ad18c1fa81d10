"""Finding and reading lessons."""

import os
from typing import Annotated

import typer

from observer.agents.spec import AGENTS
from observer.commands.context import opened, scope
from observer.commands.options import Json, LessonId, ProjectPath
from observer.config import settings
from observer.core.errors import ObserverError
from observer.core.model import LIVE, Kind, Status
from observer.core.text import counted, either, one_line
from observer.core.times import local_time
from observer.impact import verdicts
from observer.impact.measure import measure
from observer.lessons import confidence, delivery, grounding, views
from observer.sources import ingest
from observer.store.lessons import Filter
from observer.terminal import cards
from observer.terminal.printing import print_json, say

_STATUSES = either(status.label for status in Status)


def _status(name: str) -> Status:
    """By the word that people read, or by its value in JSON."""
    for status in Status:
        if name in (status.value, status.label):
            return status
    raise typer.BadParameter(f"Choose {_STATUSES}.")


def list_(
    status: Annotated[
        list[Status] | None,
        typer.Option(metavar="NAME", parser=_status, help=f"Only this status: {_STATUSES}."),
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
        grounding.withhold_stale(store)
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
            hidden = counted(len(lessons) - len(shown), "lesson")
            say((f"{hidden} of low confidence left out; --all shows them.", "dim"))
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
        ingest.read(store, settings.load(store.home))
        grounding.withhold_stale(store)
        measure(store)
        lesson = store.lessons.named(lesson_id)
        found, proof = views.detail(store, lesson), verdicts.proof(store, lesson)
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
    facts = [("Effect", verdicts.summary(proof)), ("Sessions", counts)] if lesson.activated_at else []
    facts += [("Arrives", arrival.sentence)] if arrival else []
    facts += [("Draft", found.draft_path)] if found.draft_path else []
    facts.append(("Allowed now", ", ".join(found.allowed)))
    for change in found.history:
        facts.append((local_time(change.at), f"{change.action} → {change.status.label}  {change.cause}"))
    screen.print(cards.pairs([(label, cards.text(fact)) for label, fact in facts]))


def search(
    words: Annotated[list[str], typer.Argument(help="Words in any language.")],
    project: ProjectPath = None,
    as_json: Json = False,
) -> None:
    """Find the lessons that have all these words."""
    with opened() as store:
        grounding.withhold_stale(store)
        lessons = store.lessons.find(Filter(search=" ".join(words) or " ", projects=scope(store, project)))
        cards.print_lessons(store, sorted(lessons, key=lambda lesson: not lesson.live), as_json=as_json)
        if not lessons and not as_json:
            say("No lesson has all of those words. Try fewer.")


# `observer preview`: what a new session would be told.
_WHEN = {
    "start": "at the start",
    "prompt": "with a prompt",
    "scope": "in their scope",
    "failure": "when their failure recurs",
    "file": "left to the instruction file, unless room remains",
    "skill": "as a skill",
    "never": "never",
}


def preview(
    agent: Annotated[str | None, typer.Option(metavar="NAME", help=f"{either(AGENTS)}.")] = None,
    prompt: Annotated[str, typer.Option(metavar="TEXT", help="Add what this first prompt would bring.")] = "",
    project: Annotated[str | None, typer.Option(metavar="PATH", help="Where the session starts.")] = None,
    as_json: Json = False,
) -> None:
    """Show what a new session would be told. Nothing is recorded."""
    folder = os.path.abspath(os.path.expanduser(project or "."))
    with opened() as store:
        if not os.path.isdir(folder) and folder not in store.projects.all_paths():
            raise ObserverError(f"{folder} is no folder and no known project. Check the path.")
        shown = delivery.preview(store, folder, agent, prompt)
        if as_json:
            print_json(shown)
            return
        later = {one["id"]: one["arrives"] for one in shown.lessons if one["arrives"] != "start"}
        texts = {lesson.id: one_line(lesson.text) for lesson in store.lessons.several(later)}
    if shown.text:
        say(shown.text)
    # The rest is about the text, and stays out of a pipe.
    title = AGENTS[shown.agent].title
    if shown.note or not shown.lessons:
        say(shown.note or f"{title} would be told nothing: no lesson is active here.", err=True)
        return
    size = counted(len(shown.text.encode()), "byte")
    summary = f"{title}: {size}, {counted(len(shown.lessons) - len(later), 'lesson')} at the start."
    say(("\n" * bool(shown.text) + summary, "dim"), err=True)
    for arrives, when in _WHEN.items():
        if names := [name for name in later if later[name] == arrives]:
            say((f"{len(names):,} {when}:", "bold"), err=True)
            for name in names:
                text = texts.get(name, "")
                say((f"  {name}  ", "cyan"), text[:68] + "…" * (len(text) > 68), err=True)
