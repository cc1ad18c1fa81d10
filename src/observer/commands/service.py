"""Running the daemon, and asking how it is."""

import json
import time
from collections.abc import Iterator
from typing import Annotated, Any

import typer

from observer.commands.context import opened
from observer.commands.options import Json
from observer.commands.status import print_status
from observer.config.settings import Home
from observer.core import locks
from observer.install import service
from observer.terminal.printing import print_json, say


def status(as_json: Json = False) -> None:
    """Say whether everything works, and what is waiting. Exits 1 if there is a problem."""
    raise typer.Exit(print_status(as_json))


def run() -> None:
    """Run the daemon in the foreground."""
    from observer.daemon.process import Daemon

    Daemon(Home()).run()


def start() -> None:
    """Start the daemon in the background."""
    with opened() as store:
        if daemon := locks.holder(store.home.daemon_lock):
            say(f"The daemon is already running (pid {daemon.pid}).")
        else:
            say(f"The daemon runs {service.start(store.home)}.")


def stop() -> None:
    """Stop the daemon. Hooks keep working without it."""
    home = Home()
    was_running = locks.is_held(home.daemon_lock)
    service.stop(home)
    say("The daemon has stopped." if was_running else "The daemon was not running.")


def logs(
    lines: Annotated[int, typer.Option("--lines", "-n", min=1, help="How many.")] = 50,
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Keep printing new ones.")] = False,
    as_json: Json = False,
) -> None:
    """Print the end of the daemon's log."""
    home = Home()
    entries = list(_entries(home))[-lines:]
    if as_json and not follow:
        print_json(entries)
        return
    if not entries and not follow:
        say("The log is empty: the daemon has not run yet. `observer start` starts it.")
    latest = ""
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
        entries = [entry for entry in _entries(home) if entry.get("timestamp", "") > latest]


def _print_entry(entry: dict[str, Any], at: str) -> None:
    facts = (f" {key}={value}" for key, value in entry.items() if key not in ("timestamp", "level", "event"))
    say((f"{at[:19]} ", "dim"), (entry["event"], "bold" if entry.get("level") == "info" else "red"), *facts)


def _entries(home: Home) -> Iterator[dict[str, Any]]:
    for path in (home.log.with_name(f"{home.log.name}.1"), home.log):
        for line in path.read_text(errors="replace").splitlines() if path.exists() else ():
            try:
                yield json.loads(line)
            except ValueError:  # cut short by a full disk
                yield {"event": line}
