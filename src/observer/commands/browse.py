"""The commands that find and show lessons: `list`, `show`, `search` and `preview`."""

import os
from typing import Annotated

import typer

from observer.agents.spec import AGENTS
from observer.commands.context import opened, scope
from observer.commands.options import Json, LessonId, ProjectPath
from observer.commands.report import read_new_sessions
from observer.core.errors import ObserverError
from observer.core.model import LIVE, Kind, Status
from observer.core.text import counted, either, one_line
from observer.core.times import local_time
from observer.impact import verdicts
from observer.impact.measure import catch_up
from observer.lessons import changes, delivery, views
from observer.review.cards import is_listed
from observer.store.lessons import Filter
from observer.terminal import cards
from observer.terminal.printing import print_json, say

_STATUSES = either(status.label for status in Status)
_NO_LESSONS = (
    "No lessons here. `observer scan` looks for some in your history, and `observer add` takes your own."
)


def _status(name: str) -> Status:
    """Parse a status from its label, or from its value in JSON."""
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
        where = Filter(
            statuses=status or (() if everything else LIVE), kinds=kind or (), projects=scope(store, project)
        )
        lessons = store.lessons.find(where)
        shown = lessons if everything or as_json else list(filter(is_listed, lessons))
        cards.print_lessons(store, shown, as_json=as_json)
    if len(shown) < len(lessons):
        hidden = counted(len(lessons) - len(shown), "lesson")
        say((f"{hidden} of low confidence left out; --all shows them.", "dim"))
    elif not lessons and not as_json:
        say("No lesson here is of that status or kind." if status or kind else _NO_LESSONS)


def show(lesson_id: LessonId, as_json: Json = False) -> None:
    """Show a lesson with its evidence, its history and whether it helps."""
    with opened() as store:
        if store.lessons.named(lesson_id).activated_at:  # for its verdict
            read_new_sessions(store)
        catch_up(store)
        lesson = store.lessons.named(lesson_id)
        found, effect = views.detail(store, lesson), verdicts.effect(store, lesson)
        arrival = delivery.arrivals(store, [lesson]).get(lesson.id)
    if as_json:
        print_json(found.as_json() | {"proof": effect, "arrives": arrival and arrival.arrives})
        return
    title = f"{lesson.id}  {lesson.status.label}{' · pinned' if lesson.pinned else ''}"
    facts = [("Effect", effect.summary), ("Sessions", effect.counts)] if lesson.activated_at else []
    facts += [("Arrives", arrival.sentence)] if arrival else []
    facts += [("Draft", found.draft_path)] if found.draft_path else []
    facts.append(("Allowed now", ", ".join(map(changes.spoken, found.allowed))))
    for change in found.history:
        what = f"{changes.spoken(change.action)} → {change.status.label}  {change.cause}"
        facts.append((local_time(change.at), what))
    cards.console().print(cards.text(title, "bold"), cards.card(found), "")
    cards.console().print(cards.pairs([(label, cards.text(fact)) for label, fact in facts]))


def search(
    words: Annotated[list[str], typer.Argument(help="Words in any language.")],
    project: ProjectPath = None,
    as_json: Json = False,
) -> None:
    """Find the lessons that have all these words."""
    with opened() as store:
        lessons = store.lessons.find(Filter(search=" ".join(words) or " ", projects=scope(store, project)))
        cards.print_lessons(store, sorted(lessons, key=lambda lesson: not lesson.live), as_json=as_json)
        if not lessons and not as_json:
            say("No lesson has all of those words. Try fewer.")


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
        later = {row["id"]: row["arrives"] for row in shown.lessons if row["arrives"] != "start"}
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
    say((f"\n{summary}" if shown.text else summary, "dim"), err=True)
    for mode in delivery.DeliveryMode:
        if names := [name for name in later if later[name] == mode]:
            say((f"{len(names):,} {mode.heading}:", "bold"), err=True)
        for name in names:
            text = texts.get(name, "")
            say((f"  {name}  ", "cyan"), f"{text[:68]}…" if len(text) > 68 else text, err=True)
