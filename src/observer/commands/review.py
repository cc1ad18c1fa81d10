"""`observer review`: catch up, then open the queue, or list it where there is no terminal."""

from typing import Annotated

import typer

from observer.commands import cards
from observer.commands.context import opened, scope
from observer.commands.options import Json, ProjectPath, is_interactive
from observer.commands.printing import say
from observer.config import settings
from observer.core.wording import counted
from observer.curator import offline_advice
from observer.daemon import catch_up
from observer.lessons import answers
from observer.lessons.queues import QUEUES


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
        unsent = catch_up.run(store, chosen)
        answers.withhold_stale(store)
        queue, projects = QUEUES["unclear" if unclear else "review"], scope(store, project)
        where = queue.where(projects)
        if as_json or not is_interactive():
            cards.print_lessons(store, store.lessons.find(where, "review"), as_json=as_json)
        elif store.lessons.count(where) or (not unclear and (unsent.messages or catch_up.is_curating(store))):
            from observer.commands.reviewing.session import Session  # prompt_toolkit is slow to import

            session = Session(store, queue, projects, unsent)
            session.run(offline_advice.once(store, chosen, "review"))
            unsent = session.curation.unsent
        if as_json:
            return
        left = store.lessons.count(where)
        say(f"{counted(left, 'lesson')} to review." if left else "Nothing to review.")
        if not unclear and (deferred := store.lessons.count(QUEUES["unclear"].where(projects))):
            say((f"{deferred} more need evidence: `observer review --unclear`.", "dim"))
        if unsent.messages:
            waits = counted(unsent.messages, "message waits", "messages wait")
            say(f"{waits} for {unsent.curator}. In a terminal, S in `observer review` sends them now.")
        if unsent.history:
            older = counted(unsent.history, "older message has", "older messages have")
            say((f"{older} not been sent. `observer scan` shows what that would cost, and asks.", "dim"))
        if advice := offline_advice.once(store, chosen, "review"):
            say(advice)
