"""`observer review`, `dashboard` and `mcp`. Their libraries are slow to import, so each imports its own."""

import importlib.util
from typing import Annotated

import typer

from observer.commands.context import opened, scope
from observer.commands.options import Json, ProjectPath, is_interactive
from observer.config import settings
from observer.core.errors import ObserverError
from observer.core.text import counted
from observer.curator import offline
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
        queue, projects = QUEUES["unclear" if unclear else "review"], scope(store, project)
        where = queue.where(projects)
        if as_json or not is_interactive():
            cards.print_lessons(store, store.lessons.find(where, "review"), as_json=as_json)
        elif store.lessons.count(where) or (not unclear and (state.may_send or state.is_running)):
            from observer.terminal.review import Session

            Session(store, queue, projects, curation).run(offline.advice_once(store, chosen, "review"))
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
        if advice := offline.advice_once(store, chosen, "review"):
            say(advice)


def dashboard(
    port: Annotated[
        int, typer.Option(min=0, max=65535, help="The port on 127.0.0.1; 0 for any free one.")
    ] = 3334,
    no_open: Annotated[bool, typer.Option("--no-open", help="Do not open a browser.")] = False,
) -> None:
    """Review lessons in the browser."""
    import threading
    import webbrowser

    from observer.dashboard.server import serve

    def announce(url: str) -> None:
        say(url)
        say(("The address holds a private token. Ctrl-C stops the dashboard.", "dim"), err=True)
        if not no_open:
            threading.Thread(target=webbrowser.open, args=(url,), daemon=True).start()

    with opened() as store:
        home = store.home
    serve(home, port, announce)


def mcp() -> None:
    """Serve active lessons to an agent over MCP. `setup` registers this."""
    if not importlib.util.find_spec("mcp"):
        raise ObserverError("The MCP server needs the mcp package. Install observer with its [mcp] extra.")
    from observer.mcp.server import serve

    serve()
