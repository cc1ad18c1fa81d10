"""The commands for the daemon, the dashboard and the MCP server. Their slow imports are local."""

import importlib.util
import json
import threading
import time
import webbrowser
from collections.abc import Iterator
from typing import Annotated, Any

import typer
from typer import Option

from observer.commands.context import opened
from observer.commands.options import Json
from observer.commands.status import print_status
from observer.config.settings import Home
from observer.core import locks
from observer.core.errors import ObserverError
from observer.install import service
from observer.terminal.printing import print_json, say


def status(as_json: Json = False) -> None:
    """Show health and pending work. Exits 1 on a problem."""
    raise typer.Exit(print_status(as_json))


def run() -> None:
    """Run the daemon in the foreground."""
    from observer.daemon.process import Daemon

    Daemon(Home()).run()


def start() -> None:
    """Start the daemon in the background."""
    with opened() as store:
        if daemon := locks.lock_holder(store.home.daemon_lock):
            say(f"The daemon is already running (pid {daemon.pid}).")
        else:
            say(f"The daemon runs {service.start(store.home)}.")


def stop() -> None:
    """Stop the daemon. Hooks keep working."""
    was_running = service.is_running(Home())
    service.stop(Home())
    say("The daemon has stopped." if was_running else "The daemon was not running.")


def logs(
    lines: Annotated[int, Option("--lines", "-n", min=1, help="How many entries.")] = 50,
    follow: Annotated[bool, Option("--follow", "-f", help="Keep printing new entries.")] = False,
    as_json: Json = False,
) -> None:
    """Print the daemon's log."""
    entries, latest = list(_log_entries())[-lines:], ""
    if as_json and not follow:
        print_json(entries)
        return
    if not entries and not follow:
        say("The log is empty: the daemon has not run yet. `observer start` starts it.")
    while True:
        for entry in entries:
            latest = entry.get("timestamp", latest)
            if as_json:
                typer.echo(json.dumps(entry))
            else:
                _print_entry(entry, latest)
        if not follow:
            return
        time.sleep(1)
        entries = [entry for entry in _log_entries() if entry.get("timestamp", "") > latest]


def _print_entry(entry: dict[str, Any], at: str) -> None:
    facts = (f" {key}={value}" for key, value in entry.items() if key not in ("timestamp", "level", "event"))
    say((f"{at[:19]} ", "dim"), (entry["event"], "bold" if entry.get("level") == "info" else "red"), *facts)


def _log_entries() -> Iterator[dict[str, Any]]:
    log = Home().log
    for path in (log.with_name(f"{log.name}.1"), log):
        for line in path.read_text(errors="replace").splitlines() if path.exists() else ():
            try:
                yield json.loads(line)
            except ValueError:  # cut short by a full disk
                yield {"event": line}


def dashboard(
    port: Annotated[int, Option(min=0, max=65535, help="The port on 127.0.0.1; 0 picks a free one.")] = 3334,
    no_open: Annotated[bool, Option("--no-open", help="Do not open a browser.")] = False,
) -> None:
    """Review lessons in the browser."""
    from observer.dashboard.server import serve

    def announce(url: str) -> None:
        say(url)
        say(("This URL contains a private token. Ctrl-C stops the dashboard.", "dim"), err=True)
        if not no_open:
            threading.Thread(target=webbrowser.open, args=(url,), daemon=True).start()

    with opened() as store:
        home = store.home
    serve(home, port, announce)


def mcp() -> None:
    """Run the MCP server. `setup` registers it."""
    if not importlib.util.find_spec("mcp"):
        raise ObserverError("The MCP server needs the mcp package. Install observer with its [mcp] extra.")
    from observer.mcp.server import serve

    serve()
