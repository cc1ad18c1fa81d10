"""The two servers. Their libraries are heavy, so they are imported only here."""

import importlib.util
from typing import Annotated

import typer

from observer.commands.context import opened
from observer.core.errors import ObserverError
from observer.terminal.printing import say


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
