"""The health checks behind `status` and the page. They stay quick with a million events."""

import os
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Literal

from msgspec import Struct

from observer import __version__
from observer.config.settings import Settings
from observer.core import locks
from observer.core.model import NEEDS_MODEL, NEEDS_OFFLINE, Finding, Notice, Problem, Progress, Status
from observer.core.text import counted
from observer.core.times import HOUR, iso, iso_or_none
from observer.curator import backlog, budget, offline, outdated, prompt
from observer.lessons import delivery, forget
from observer.lessons.reach import Reach
from observer.lessons.render import blocks, publish
from observer.sources import removed_folders
from observer.store.lessons import Filter
from observer.store.store import Store
from observer.sync import exchange

# A session's first request logs about this much before anything is typed.
_SUSPECT_BYTES_WITHOUT_EVENTS = 256 * 1024
_LOW_DISK_BYTES = 2**20
_FROZEN_AFTER_SECS = 120
# The checks that other packages provide.
_CHECKS = (
    delivery.findings,
    exchange.findings,
    forget.findings,
    budget.findings,
    offline.findings,
    blocks.findings,
    publish.findings,
    removed_folders.notices,
    prompt.findings,
    outdated.findings,
)


class DaemonStatus(Struct):
    running: bool
    pid: int | None
    installed: bool


class EventCounts(Struct):
    messages: int
    commands: int
    waiting: int
    set_aside: int
    skipped_lines: int


class CuratorStatus(Struct):
    backend: str
    model: str | None
    last_success: str | None
    last_error: str | None
    next_try: str | None
    spent_today_usd: float
    tokens_today: int
    daily_budget_usd: float
    dropped_proposals: int


class SourceStatus(Struct):
    name: str
    files: int
    last_event: str | None
    skipped_lines: int
    barren_files: int  # files that grew without new events


class Health(Struct):
    healthy: bool  # nothing is broken, which the exit code says too; what the user switched off is not broken
    state: Literal["ok", "warning", "problem"]
    headline: str
    problems: list[str]
    notices: list[str]
    daemon: DaemonStatus
    events: EventCounts
    lessons: dict[str, int]
    in_review: int
    curator: CuratorStatus
    agents: list[SourceStatus]
    sync: exchange.SyncStatus | None


def status(store: Store, settings: Settings) -> Health:
    daemon, agents = locks.lock_holder(store.home.daemon_lock), _agents(store)
    is_installed = bool(store.meta.get("service"))
    events = _events(store, settings, agents)
    reach = Reach(store)
    outdated_count = store.lessons.count(Filter(statuses=[Status.ACTIVATED], outdated=True))
    stale = f"{counted(outdated_count, 'active lesson')} may be out of date" if outdated_count else ""
    found = [
        *reach.findings(),
        *_check_daemon(store, daemon, is_installed),
        *_check_curating(store, settings, events),
        *_check_reading(store, agents, events),
        *_check_machine(store),
    ]
    if stale:
        found.append(Notice(f"{stale}. Run `observer review` to see why, and to decide."))
    for check in _CHECKS:
        found += check(store, settings)
    problems = [finding.detail for finding in found if isinstance(finding, Problem)]
    warning = reach.summary() or stale or ("" if daemon else "Healthy, but the daemon is not running")
    return Health(
        healthy=not problems,
        state="problem" if problems else "warning" if warning else "ok",
        headline=counted(len(problems), "problem") if problems else warning or "Healthy",
        problems=problems,
        notices=[finding.detail for finding in found if isinstance(finding, Notice)],
        daemon=DaemonStatus(bool(daemon), (daemon and daemon.pid) or None, is_installed),
        events=events,
        lessons=store.lessons.count_by_status(),
        in_review=store.lessons.count(Filter(in_review=True)),
        curator=_curator(store, settings),
        agents=agents,
        sync=exchange.status(store, settings),
    )


def _events(store: Store, settings: Settings, agents: list[SourceStatus]) -> EventCounts:
    by_kind, by_progress = Counter[str](), Counter[int]()
    for kind, progress, is_disabled, count in store.events.counts():
        by_kind[kind] += count
        if not is_disabled:
            by_progress[progress] += count
    waiting = NEEDS_MODEL if settings.curator.uses_model else NEEDS_OFFLINE
    return EventCounts(
        messages=by_kind["user"],
        commands=by_kind["command"],
        waiting=sum(by_progress[progress] for progress in waiting),
        set_aside=by_progress[Progress.SET_ASIDE],
        skipped_lines=sum(agent.skipped_lines for agent in agents),
    )


def _curator(store: Store, settings: Settings) -> CuratorStatus:
    curator = settings.curator
    spent, failing = budget.spent_today(store), budget.last_failure(store)
    return CuratorStatus(
        backend=curator.backend,
        model=curator.model if curator.uses_model else None,
        last_success=iso_or_none(store.calls.last_success(curator.backend)),
        last_error=failing.cause if failing else None,
        next_try=iso(failing.next_try(settings.daemon.interval_secs)) if failing else None,
        spent_today_usd=spent.usd,
        tokens_today=spent.tokens,
        daily_budget_usd=curator.daily_budget_usd,
        dropped_proposals=store.calls.spend().dropped,
    )


def _agents(store: Store) -> list[SourceStatus]:
    last_events = store.sessions.last_event_by_agent()
    return [
        SourceStatus(name, count, iso_or_none(last_events.get(name)), skipped_lines, barren_files)
        for name, count, skipped_lines, barren_files in store.files.by_agent(_SUSPECT_BYTES_WITHOUT_EVENTS)
    ]


def _check_daemon(store: Store, daemon: locks.LockHolder | None, is_installed: bool) -> Iterator[Finding]:
    restart = "Run `observer stop`, then `observer start`."
    if not daemon and is_installed:
        yield Problem("The daemon is installed but not running. Run `observer start`; see `observer logs`.")
    elif not daemon:
        remedy = "Run `observer setup` to install it."
        yield Notice(f"The daemon is not running, so only `observer scan` finds lessons. {remedy}")
    elif daemon.pid and daemon.version != __version__:
        release = f"observer {daemon.version}" if daemon.version else "an older release"
        cause = f"still runs {release}, and this is observer {__version__}"
        yield Problem(f"The daemon (pid {daemon.pid}) {cause}. {restart}")
    elif daemon.pid and _is_frozen(store.home.daemon_lock, daemon.pid):
        yield Problem(f"The daemon (pid {daemon.pid}) is frozen, so new sessions are not read. {restart}")
    else:
        for job, problem in store.meta.get("daemon_problems", {}).items():
            yield Notice(problem) if job == "watching" else Problem(problem)


def _is_frozen(lock: Path, pid: int) -> bool:
    """Return whether the daemon is suspended, which Linux shows, or has stopped touching its lock file."""
    with suppress(OSError):
        if Path(f"/proc/{pid}/stat").read_bytes().rpartition(b") ")[2].startswith(b"T"):
            return True
    return time.time() - lock.stat().st_mtime > _FROZEN_AFTER_SECS


def _check_curating(store: Store, settings: Settings, events: EventCounts) -> Iterator[Finding]:
    if settings.curator.uses_model and (held := events.waiting - backlog.covered(store, settings).total()):
        yield Notice(
            f"{counted(held, 'event')} of history will go to the model only when you run `observer scan` "
            "(with --all for projects that are not enabled)."
        )
    if events.set_aside:
        yield Notice(
            f"{counted(events.set_aside, 'event')} set aside after repeated curator failures "
            f"({store.meta.get('set_aside_cause')}). Run `observer scan --retry`; --dry-run shows them."
        )
    if failing := budget.last_failure(store):
        yield Problem(f"The {failing.backend} curator is failing: {failing}")


def _check_reading(store: Store, agents: list[SourceStatus], events: EventCounts) -> Iterator[Finding]:
    for agent in agents:
        if agent.barren_files:
            yield Notice(
                f"{counted(agent.barren_files, f'{agent.name} file')} grew but had no readable events. "
                "The format may have changed: upgrade observer."
            )
    if events.skipped_lines:
        skipped = counted(events.skipped_lines, "damaged or oversized line")
        yield Notice(f"{skipped} skipped; the rest was read.")
    failed = [file for file in store.files.with_problems() if file.exists()]
    for kind, is_unreadable in ((Problem, True), (Notice, False)):
        problems = [file.problem for file in failed if file.is_unreadable == is_unreadable]
        yield from map(kind, problems[:2])
        if problems[2:]:
            yield kind(f"And {counted(len(problems) - 2, 'more file')} like these.")


def _check_machine(store: Store) -> Iterator[Finding]:
    yield from map(Problem, [*store.meta.get("unwritten", {}).values(), *store.meta.get("unreceived", [])])
    disk = os.statvfs(store.home.root)
    if disk.f_bavail * disk.f_frsize < _LOW_DISK_BYTES:
        yield Problem(f"The disk that holds {store.home.root} is full. Free some disk space to resume.")
    latest = max(store.history.latest()[1], *(call.at for call in store.calls.recent(1)), 0)
    if latest > time.time() + HOUR:
        yield Notice(
            f"The system clock has jumped back: the last change is dated {iso(latest)}. Check the time. "
            "If it ran ahead for days, `observer list --status archived` and `observer restore` "
            "recover the candidates that expired."
        )
    if not store.projects.any_enabled():
        yield Notice("No project is enabled. Run `observer enable` in one.")
