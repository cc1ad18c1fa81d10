"""The commands that find and show lessons: `review`, `list`, `show`, `search` and `preview`."""

import os
from typing import Annotated

import typer
from typer import Argument, Option

from observer.agents.spec import AGENTS
from observer.commands.context import opened, scope
from observer.commands.options import ID, Json, ProjectPath, can_ask
from observer.commands.report import read_new_sessions
from observer.config import settings
from observer.core.errors import ObserverError
from observer.core.model import LIVE, Kind, Status
from observer.core.text import counted, either, one_line
from observer.core.times import local_time
from observer.curator import offline
from observer.impact import verdicts
from observer.impact.measure import catch_up
from observer.lessons import changes, delivery, views
from observer.review.cards import is_listed, start_of
from observer.review.decisions import QUEUES
from observer.review.refresh import Curation
from observer.store.lessons import Filter
from observer.terminal import cards
from observer.terminal.printing import print_json, say

_STATUSES = f"{either(status.label for status in Status)}."
_NO_LESSONS = "No lessons here. `observer scan` finds them in past sessions; `observer add` adds your own."


def review(
    unclear: Annotated[bool, Option("--unclear", help="Review deferred candidates instead.")] = False,
    project: ProjectPath = None,
    as_json: Json = False,
) -> None:
    """Accept or dismiss proposed lessons. Without a terminal, list them."""
    with opened() as store:
        chosen, curation = settings.load(store.home), Curation(store.home)
        state = curation.look(store, read_transcripts=True)
        queue, projects = QUEUES["unclear" if unclear else "review"], scope(store, project)
        where = queue.where(projects)
        if not can_ask():
            cards.print_lessons(store, store.lessons.find(where, "review"))
        elif store.lessons.count(where) or (not unclear and (state.may_send or state.is_running)):
            from observer.terminal.review import Session  # prompt_toolkit is slow to import

            Session(store, queue, projects, curation).run(offline.advice_once(store, chosen, "review"))
            state = curation.state
        if as_json:
            return
        left = store.lessons.count(where)
        say(f"{counted(left, 'lesson')} to review." if left else "Nothing to review.")
        if not unclear and (deferred := store.lessons.count(QUEUES["unclear"].where(projects))):
            say((f"{deferred} more need evidence: `observer review --unclear`.", "dim"))
        offer = " To send, press S in `observer review`." if state.may_send else ""
        notes = [state.sentence + offer, state.unsent_history, offline.advice_once(store, chosen, "review")]
        for note in filter(None, notes):
            say(note)


def _status(name: str) -> Status:
    """Parse a status from its label, or from its value in JSON."""
    for status in Status:
        if name in (status.value, status.label):
            return status
    raise typer.BadParameter(f"Choose {_STATUSES}")


def list_(
    status: Annotated[list[Status] | None, Option(metavar="NAME", parser=_status, help=_STATUSES)] = None,
    kind: Annotated[list[Kind] | None, Option(help="Only this kind.")] = None,
    everything: Annotated[bool, Option("--all", help="Include retired and low-confidence lessons.")] = False,
    project: ProjectPath = None,
    as_json: Json = False,
) -> None:
    """List lessons, highest confidence first."""
    with opened() as store:
        statuses, projects = status or (() if everything else LIVE), scope(store, project)
        lessons = store.lessons.find(Filter(statuses=statuses, kinds=kind or (), projects=projects))
        shown = lessons if everything or as_json else list(filter(is_listed, lessons))
        cards.print_lessons(store, shown)
    if len(shown) < len(lessons):
        hidden = counted(len(lessons) - len(shown), "lesson")
        say((f"{hidden} of low confidence left out; --all shows them.", "dim"))
    elif not lessons and not as_json:
        say("No lessons match that status or kind." if status or kind else _NO_LESSONS)


def show(lesson_id: Annotated[str, ID], as_json: Json = False) -> None:
    """Show a lesson's evidence, history and effect."""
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
    words: Annotated[list[str], Argument(help="Words in any language.")],
    project: ProjectPath = None,
    as_json: Json = False,
) -> None:
    """Find lessons that contain all these words."""
    with opened() as store:
        lessons = store.lessons.find(Filter(search=" ".join(words) or " ", projects=scope(store, project)))
        cards.print_lessons(store, sorted(lessons, key=lambda lesson: not lesson.live))
        if not lessons and not as_json:
            say("No lesson contains all of those words. Try fewer.")


def preview(
    agent: Annotated[str | None, Option(metavar="NAME", help=f"{either(AGENTS)}.")] = None,
    prompt: Annotated[str, Option(metavar="TEXT", help="Include lessons for this prompt.")] = "",
    project: ProjectPath = None,
    as_json: Json = False,
) -> None:
    """Show the lessons that a new session would get."""
    folder = os.path.abspath(os.path.expanduser(project or "."))
    with opened() as store:
        if not os.path.isdir(folder) and folder not in store.projects.all_paths():
            raise ObserverError(f"{folder} is not a folder or a known project. Check the path.")
        shown = delivery.preview(store, folder, agent, prompt)
        if as_json:
            print_json(shown)
            return
        later = {row["id"]: row["arrives"] for row in shown.lessons if row["arrives"] != "start"}
        texts = {lesson.id: one_line(lesson.text) for lesson in store.lessons.several(later)}
    if shown.text:
        say(shown.text)
    # The summary goes to stderr, so that a pipe gets only what the agent would.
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
            say((f"  {name}  ", "cyan"), start_of(texts.get(name, ""), 66), err=True)
