"""Periodic upkeep: decay, retention, out-of-date checks, colleagues' lessons and sync."""

import contextlib
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

from observer.config.settings import Settings
from observer.core.errors import ObserverError, explain
from observer.core.times import DAY, HOUR
from observer.curator import outdated
from observer.impact.measure import measure
from observer.lessons import confidence, grounding, intake, projects
from observer.lessons.render import blocks
from observer.lessons.render.publish import publish
from observer.opening import while_forgetting
from observer.sharing import export
from observer.sources import ingest
from observer.store.store import Store
from observer.sync import exchange

# A clock that jumps ahead by more than this is ignored for some days.
_LONGEST_STEP_SECS = 7 * DAY
_IGNORE_JUMP_SECS = 3 * DAY
_SESSION_FILE_DAYS = 30


def upkeep(store: Store, settings: Settings) -> None:
    problems = tidy(store, settings) + _run_each(
        lambda: measure(store),
        lambda: _receive_shared(store),
        lambda: _sync(store, settings),
    )
    if problems:
        raise ObserverError(" ".join(problems))


def tidy(store: Store, settings: Settings) -> list[str]:
    """Do the part of upkeep that `scan` does too. Return the problems."""
    return _run_each(
        lambda: ingest.read_own_log(store, settings),
        lambda: confidence.decay(store, at=_trusted_time(store)),
        lambda: grounding.withhold_stale(store),
        lambda: projects.join_removed_folders(store),
        lambda: intake.withdraw_unfounded(store),
        lambda: outdated.check(store, settings),
        lambda: _expire(store, settings),
        lambda: publish(store),
    )


def _run_each(*jobs: Callable[[], object]) -> list[str]:
    """Run all jobs, also after one has failed. Return the problems."""
    problems = []
    for job in jobs:
        try:
            job()
        except (ObserverError, OSError) as error:
            problems.append(explain(error))
    return list(dict.fromkeys(problems))


def _trusted_time(store: Store) -> float:
    """Return the time for decay and retention. A jump ahead counts only once it has lasted some days."""
    now = time.time()
    stored = store.meta.get("clock")
    last, jumped_at = stored or (now, 0)
    if jumped_at and now - jumped_at >= _IGNORE_JUMP_SECS:
        last, jumped_at = jumped_at, 0
    if now - last <= _LONGEST_STEP_SECS:
        last, jumped_at = now, 0
    elif not 0 < jumped_at <= now:
        jumped_at = now
    # An idle daemon writes once an hour.
    if not stored or jumped_at != stored[1] or not 0 <= last - stored[0] < HOUR:
        store.meta.set("clock", [last, jumped_at])
    return float(last)


def _expire(store: Store, settings: Settings) -> None:
    # At most hourly, since it scans all events; at once if the setting or the clock has changed.
    now, days = _trusted_time(store), settings.observe.retention_days
    last_at, last_days = store.meta.get("expired", (0, None))
    if 0 <= now - last_at < HOUR and last_days == days:
        return
    if sessions := store.events.sessions_read_before(now - days * DAY):
        measure(store)  # the report's counts are kept after the events are deleted
    for session_id in sessions:
        with store.transaction():
            store.events.expire(session_id, now - days * DAY)
    store.meta.set("expired", (now, days))
    for path in (*store.home.recall_sessions.glob("*"), *store.home.notes.glob("*")):
        with contextlib.suppress(FileNotFoundError):  # the hook has just removed it
            if path.stat().st_mtime < now - _SESSION_FILE_DAYS * DAY:
                path.unlink()


def _receive_shared(store: Store) -> None:
    problems = []
    for project in store.projects.all():
        folder = Path(project.path) / blocks.FOLDER
        if project.enabled and folder.is_absolute() and folder != store.home.root:
            problems += _run_each(partial(export.receive, store, project.id, folder))
    for block in store.outputs.of_kind("block"):
        if (owner := store.projects.get(block.owner)) and owner.enabled:
            problems += _run_each(partial(export.receive_block, store, block.owner, Path(block.path)))
    if problems != store.meta.get("unreceived", []):
        store.meta.set("unreceived", problems or None)


def _sync(store: Store, settings: Settings) -> None:
    if folder := exchange.agreed_folder(store, settings):
        with contextlib.suppress(ObserverError, OSError):  # it is recorded for `status`
            exchange.run(store, folder, exclusion=partial(while_forgetting, store))
