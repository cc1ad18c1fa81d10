"""`observer review`: catch up, then open the queue, or list it where there is no terminal."""

from typing import Annotated

import typer

from observer.commands.context import opened, scope
from observer.commands.options import Json, ProjectPath, is_interactive
from observer.config import settings
from observer.core.text import counted
from observer.curator import offline
from observer.lessons import grounding
from observer.review.decisions import QUEUES
from observer.review.refresh import Curation
from observer.terminal import cards
from observer.terminal.printing import say


def review(
    project: ProjectPath = None,
    unclear: Annotated[
        bool, typer.Option("--unclear", help="Review those that need more evidence instead.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Decide on the waiting lessons, the most repeated first. Without a terminal, list them."""
    with opened() as store:
        chosen = settings.load(store.home)
        curation = Curation(store.home)
        state = curation.look(store, read_transcripts=True)
        grounding.withhold_stale(store)
        queue, projects = QUEUES["unclear" if unclear else "review"], scope(store, project)
        where = queue.where(projects)
        if as_json or not is_interactive():
            cards.print_lessons(store, store.lessons.find(where, "review"), as_json=as_json)
        elif store.lessons.count(where) or (not unclear and (state.may_send or state.is_running)):
            from observer.terminal.review import Session  # prompt_toolkit is slow to import

            Session(store, queue, projects, curation).run(offline.once(store, chosen, "review"))
            state = curation.state
        if as_json:
            return
        left = store.lessons.count(where)
        say(f"{counted(left, 'lesson')} to review." if left else "Nothing to review.")
        if not unclear and (deferred := store.lessons.count(QUEUES["unclear"].where(projects))):
            say((f"{deferred} more need evidence: `observer review --unclear`.", "dim"))
        if state.may_send:
            say(f"{state.sentence} In a terminal, S in `observer review` sends them now.")
        elif state.is_running:
            say(state.sentence)
        if state.unsent_history:
            say((state.unsent_history, "dim"))
        if advice := offline.once(store, chosen, "review"):
            say(advice)
