"""The text of `status`. Prompts and status bars call it often, so it runs without typer."""

from observer.commands.context import opened
from observer.config import settings
from observer.core.errors import ObserverError
from observer.core.text import counted, dollars
from observer.core.times import ago
from observer.curator import offline
from observer.diagnostics import health
from observer.terminal.printing import print_json, say, short_path

_COLOURS = {"ok": "green", "warning": "yellow", "problem": "red"}


def print_status(as_json: bool) -> int:
    """Print the status, and return the exit code."""
    try:
        with opened(check_answers=False) as store:
            chosen = settings.load(store.home)
            found = health.status(store, chosen)
            # The advice is shown once, and a program that polls the JSON must not use that up.
            advice = (offline.pending_advice if as_json else offline.advice_once)(store, chosen, "status")
            found.notices += filter(None, [advice])
    except ObserverError as error:
        if as_json:
            verdict = {"healthy": False, "state": "problem", "headline": "1 problem"}
            print_json(verdict | {"problems": [str(error)], "notices": []})
        raise
    (print_json if as_json else _print)(found)
    return int(not found.healthy)


def _row(label: str, *facts: object) -> None:
    say((f"  {label:<13}", "dim"), " · ".join(str(fact) for fact in facts if fact), indent=15)


def _print(found: health.Health) -> None:
    daemon, events, curator = found.daemon, found.events, found.curator
    say((f"● {found.headline}", _COLOURS[found.state]))
    _row("Daemon", f"running (pid {daemon.pid})" if daemon.running else "not running")
    _row("Lessons", f"{found.in_review:,} to review", f"{found.lessons.get('activated', 0):,} active")
    read = counted(events.messages, "message"), counted(events.commands, "command")
    _row("Events", *read, f"{events.waiting:,} waiting")
    _row(
        "Curator",
        curator.backend,
        curator.model,
        f"last success {ago(curator.last_success)}",
        curator.model and f"{dollars(curator.spent_today_usd)} of {dollars(curator.daily_budget_usd)} today",
        curator.dropped_proposals and f"{counted(curator.dropped_proposals, 'proposal')} dropped",
    )
    if sync := found.sync:
        _row(
            "Sync",
            short_path(sync.folder),
            f"last sync {ago(sync.last_sync)}",
            counted(len(sync.machines), "other machine"),
            sync.waiting and f"{counted(sync.waiting, 'lesson')} waiting for a clone",
        )
    for agent in found.agents:
        if agent.last_event or agent.barren_files:  # skip a log that has only the hook's entries
            _row(agent.name, counted(agent.files, "file"), f"last event {ago(agent.last_event)}")
    if found.problems or found.notices:
        say()
    for problem in found.problems:
        say(("✗ ", "red"), problem)
    for notice in found.notices:
        say(("· ", "yellow"), notice)
    if found.in_review:
        say("\nNext: ", ("observer review", "bold"))
