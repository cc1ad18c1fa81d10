"""The health checks behind `status` and the page. It stays quick with a million events."""

import os
import time

from msgspec import Struct

from observer import __version__
from observer.config.settings import Settings
from observer.core import locks
from observer.core.model import NEEDS_MODEL, NEEDS_OFFLINE, Findings, Progress
from observer.core.text import counted
from observer.core.times import HOUR, iso, iso_or_none
from observer.curator import backlog, budget, offline, prompt
from observer.install import hook_checks
from observer.lessons import delivery, forget
from observer.lessons.render import leftovers, publish
from observer.sources import removed_folders
from observer.store.lessons import Filter
from observer.store.store import Store
from observer.sync import state

# A session's first request logs about this much before anything is typed.
SUSPECT_BYTES_WITHOUT_EVENTS = 256 * 1024
LOW_DISK_BYTES = 2**20
# Each part of the product checks itself.
_CHECKS = (
    hook_checks.findings,
    delivery.findings,
    state.findings,
    forget.findings,
    budget.findings,
    offline.findings,
    leftovers.findings,
    publish.findings,
    removed_folders.findings,
    prompt.findings,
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
    skipped_lines: int = 0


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
    barren_files: int  # those that grew without giving events


class Health(Struct):
    healthy: bool
    problems: list[str]
    notices: list[str]
    daemon: DaemonStatus
    events: EventCounts
    lessons: dict[str, int]
    in_review: int
    curator: CuratorStatus
    agents: list[SourceStatus]
    sync: state.SyncStatus | None

    @property
    def headline(self) -> str:
        if self.problems:
            return counted(len(self.problems), "problem")
        return "Healthy" if self.daemon.running else "Healthy, but the daemon is not running"


def status(store: Store, settings: Settings) -> Health:
    found = Findings()
    daemon, events = _daemon(store, found), _events(store, settings, found)
    curator, agents = _curator(store, settings, found), _agents(store, found)
    events.skipped_lines = sum(agent.skipped_lines for agent in agents)
    if events.skipped_lines:
        found.notices.append(
            f"{counted(events.skipped_lines, 'damaged or oversized line')} skipped; the rest was read."
        )
    _files_disk_and_clock(store, found)
    for check in _CHECKS:
        more = check(store, settings)
        found.problems += more.problems
        found.notices += more.notices
    lessons, in_review = store.lessons.count_by_status(), store.lessons.count(Filter(in_review=True))
    return Health(
        not found.problems,
        found.problems,
        found.notices,
        daemon,
        events,
        lessons,
        in_review,
        curator,
        agents,
        state.status(store, settings),
    )


def _daemon(store: Store, found: Findings) -> DaemonStatus:
    daemon, is_installed = locks.holder(store.home.daemon_lock), bool(store.meta.get("service"))
    if daemon and daemon.pid and daemon.version != __version__:
        release = f"observer {daemon.version}" if daemon.version else "an older release"
        found.problems.append(
            f"The daemon (pid {daemon.pid}) still runs {release}, and this is observer {__version__}. "
            "Run `observer stop`, then `observer start`."
        )
    elif daemon:
        for name, problem in store.meta.get("daemon_problems", {}).items():
            (found.notices if name == "watching" else found.problems).append(problem)
    elif is_installed:
        found.problems.append(
            "The daemon is installed but not running. Run `observer start`; "
            "`observer logs` may say why it stopped."
        )
    else:
        found.notices.append(
            "The daemon is not running, so lessons come only from `observer scan`. "
            "`observer setup` installs it."
        )
    return DaemonStatus(running=bool(daemon), pid=(daemon and daemon.pid) or None, installed=is_installed)


def _events(store: Store, settings: Settings, found: Findings) -> EventCounts:
    counts = store.events.counts()
    is_offline = not settings.curator.uses_model

    def at(*stages: Progress) -> int:
        return sum(
            count for _, progress, is_disabled, count in counts if progress in stages and not is_disabled
        )

    events = EventCounts(
        messages=sum((count for kind, _, _, count in counts if kind == "user")),
        commands=sum((count for kind, _, _, count in counts if kind == "command")),
        waiting=at(*(NEEDS_OFFLINE if is_offline else NEEDS_MODEL)),
        set_aside=at(Progress.SET_ASIDE),
    )
    if not is_offline and (held := events.waiting - backlog.covered(store, settings).total()):
        found.notices.append(
            f"{counted(held, 'event')} of history will go to the model only when you run `observer scan` "
            "(with --all for projects that are not enabled)."
        )
    if events.set_aside:
        found.notices.append(
            f"{counted(events.set_aside, 'event')} set aside, because the curator kept failing there "
            f"({store.meta.get('set_aside_cause')}). `observer scan --retry` tries again; "
            "add --dry-run to see them."
        )
    return events


def _curator(store: Store, settings: Settings, found: Findings) -> CuratorStatus:
    curator = settings.curator
    spent, failing = budget.spent_today(store), budget.current(store)
    if failing:
        found.problems.append(
            f"The {failing.backend} curator is failing: {failing.cause.rstrip('.')}. {failing.remedy}"
        )
    return CuratorStatus(
        backend=curator.backend,
        model=None if not curator.uses_model else curator.model,
        last_success=iso_or_none(store.calls.last_success(curator.backend)),
        last_error=failing.cause if failing else None,
        next_try=iso(failing.next_try(settings.daemon.interval_secs)) if failing else None,
        spent_today_usd=spent.usd,
        tokens_today=spent.tokens,
        daily_budget_usd=curator.daily_budget_usd,
        dropped_proposals=store.calls.spend().dropped,
    )


def _agents(store: Store, found: Findings) -> list[SourceStatus]:
    last_events = store.sessions.last_event_by_agent()
    agents = []
    for name, files, skipped_lines, barren in store.files.by_agent(SUSPECT_BYTES_WITHOUT_EVENTS):
        last_event = iso_or_none(last_events.get(name))
        agents.append(
            SourceStatus(
                name=name,
                files=files,
                last_event=last_event,
                skipped_lines=skipped_lines,
                barren_files=barren,
            )
        )
        if barren:
            found.notices.append(
                f"{counted(barren, f'{name} file')} kept growing but gave no events. "
                "Its format may have changed: upgrade observer."
            )
    return agents


def _first_two(problems: list[str]) -> list[str]:
    if len(problems) <= 2:
        return problems
    return [*problems[:2], f"And {counted(len(problems) - 2, 'more file')} like these."]


def _files_disk_and_clock(store: Store, found: Findings) -> None:
    with_problems = [problem for path, problem in store.files.problems().items() if os.path.lexists(path)]
    found.problems += _first_two([problem for problem in with_problems if problem.startswith("Cannot")])
    found.notices += _first_two([problem for problem in with_problems if not problem.startswith("Cannot")])
    found.problems += [*store.meta.get("unwritten", {}).values(), *store.meta.get("unreceived", [])]
    disk = os.statvfs(store.home.root)
    if disk.f_bavail * disk.f_frsize < LOW_DISK_BYTES:
        found.problems.append(
            f"The disk that holds {store.home.root} is full. Free some disk space; "
            "reading then goes on where it stopped."
        )
    latest = max(store.history.latest()[1], *(call.at for call in store.calls.recent(1)), 0)
    if latest > time.time() + HOUR:
        found.notices.append(
            f"The clock has jumped back: the last change is dated {iso(latest)}. Set the system's time. "
            "If it ran ahead for days, `observer list --status archived` and `observer restore` "
            "bring back what decayed."
        )
    if not store.projects.default() and not any(project.enabled for project in store.projects.all()):
        found.notices.append("No project is enabled. Run `observer enable` in one.")
