"""The daemon: the main thread reads files, and the scheduler's threads curate and do upkeep."""

import contextlib
import os
import signal
import socket
import threading
import time
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path

from apscheduler.schedulers.background import BackgroundScheduler

from observer import __version__
from observer.config import settings
from observer.config.settings import Home
from observer.core import files, log
from observer.core.errors import ObserverError, explain
from observer.core.log import logger
from observer.curator import backlog, consent
from observer.daemon import hearing, jobs
from observer.daemon.watcher import Watcher
from observer.install import hooks
from observer.opening import finish_forgetting, open_store
from observer.sources import discovery, removed_folders
from observer.sources.discovery import Scope
from observer.sources.ingest import Ingester
from observer.store.store import Store

_TICK_SECS = 0.5
# Appends come in bursts. A short wait reads them together.
_SETTLE_SECS = 0.05
_HEARTBEAT_SECS = 10


class _Stopping(Exception):
    """Ends a long reading when a stop signal has come."""


class Daemon:
    def __init__(self, home: Home) -> None:
        self._home = home
        self._settings = settings.load(home)
        self._stop, self._wake = threading.Event(), threading.Event()
        self._scheduler = BackgroundScheduler(timezone=UTC, job_defaults={"misfire_grace_time": None})
        self._watcher = Watcher(discovery.watched(home, self._settings), self._wake)
        self._busy_since: dict[str, float] = {}
        self._problems: dict[str, str] = {}
        self._saved_problems: dict[str, str] | None = None
        self._last_heartbeat = 0.0
        self._config_mtime, self._snapshot_mtime = _mtime(home.config), 0
        self._enabled_projects: object = None

    def run(self) -> None:
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            signal.signal(number, lambda *_: self._stop.set())
        with Store(self._home) as store:
            other = files.lock_holder(self._home.daemon_lock)
            if not other:  # before anyone can see that we run, so that consent covers what they write then
                consent.refresh(store, by_daemon=True)
            pid = f" (pid {other.pid})" if other else ""
            busy = ObserverError(f"The daemon is already running{pid}. `observer stop` ends it.")
            with files.lock(self._home.daemon_lock, 1, busy) as lock:  # `status` takes it for an instant
                files.write_lock_holder(lock, __version__)
                log.start(self._home.log)
                logger.info("started", pid=os.getpid(), curator=self._settings.curator.backend)
                hooks.renew_launcher(self._home)
                _notify_systemd("READY=1")
                try:
                    self._loop(store)
                finally:
                    self._shut_down()

    def _loop(self, store: Store) -> None:
        with self._reporting("reading"), open_store(self._home):
            pass  # repairs come before the first reading
        listener = hearing.Listener(store)
        while not self._stop.is_set():
            with self._reporting("settings"):
                self._reload_settings(store)
            with self._reporting("reading"), contextlib.suppress(_Stopping):
                self._follow_projects(store)
                self._read(store)
            with self._reporting("listening"):
                if requests := listener.new_requests():
                    self._scheduler.add_job(self._curate, args=[requests])
            if not self._scheduler.running:  # after the first reading, so that its first run has work
                self._schedule()
                self._scheduler.start()
            elif self._is_schedule_too_far_off():
                self._schedule()
            self._heartbeat()
            self._save_problems(store)
            if self._wake.wait(_TICK_SECS):
                self._stop.wait(_SETTLE_SECS)
                self._wake.clear()

    def _shut_down(self) -> None:
        self._stop.set()
        _notify_systemd("STOPPING=1")
        self._watcher.close()
        if self._scheduler.running:
            self._scheduler.shutdown()
        logger.info("stopped")

    def _schedule(self) -> None:
        # The first run is now: a daemon that is restarted often would otherwise never get to one.
        timing = {"seconds": self._settings.daemon.interval_secs, "next_run_time": datetime.now(UTC)}
        for job in (self._curate, self._upkeep):
            self._scheduler.add_job(job, "interval", id=job.__name__, replace_existing=True, **timing)

    def _is_schedule_too_far_off(self) -> bool:
        """The scheduler goes by the wall clock. When that is put back, it would wait out the difference."""
        latest = time.time() + self._settings.daemon.interval_secs + 1
        return any(job.next_run_time.timestamp() > latest for job in self._scheduler.get_jobs())

    def _reload_settings(self, store: Store) -> None:
        mtime = _mtime(self._home.config)
        if mtime != self._config_mtime:
            self._settings = settings.load(self._home)
            consent.refresh(store, by_daemon=True)
            self._config_mtime = mtime
            self._watcher.sweep_soon()
            self._schedule()
            logger.info("settings reloaded", curator=self._settings.curator.backend)

    def _follow_projects(self, store: Store) -> None:
        """Notice a project being enabled. That rewrites the snapshot, which is cheap to watch."""
        mtime = _mtime(self._home.snapshot)
        if mtime != self._snapshot_mtime:
            self._snapshot_mtime = mtime
            enabled = [project.id for project in store.projects.all() if project.enabled]
            if (state := (store.projects.default(), enabled)) != self._enabled_projects:
                consent.refresh(store, by_daemon=True)
                self._enabled_projects = state
                self._watcher.sweep_soon()

    def _read(self, store: Store) -> None:
        is_sweep, hinted = self._watcher.is_sweep_due(), self._watcher.hints()
        if not is_sweep and not hinted:
            return
        if is_sweep:  # a profile may have been set up since
            self._watcher.sources = discovery.watched(self._home, self._settings)
        ingester = Ingester(store, self._settings, Scope(store, self._settings), self._on_piece)
        unreadable: list[OSError] = []
        try:
            ingester.read_all(ingester.changed(self._watcher.sweep(unreadable)) if is_sweep else hinted)
        except Exception:
            self._stop.wait(5)  # a full disk is not mended in a tick
            self._watcher.sweep_soon()
            raise
        if is_sweep:
            self._watcher.poll_closely(store.files.stamps())
            self._set_problem("folders", " ".join(map(explain, unreadable[:3])))
            self._set_problem("watching", self._watcher.problem)
        tally = ingester.tally
        for sentence in removed_folders.describe(tally.joined):
            logger.info("joined", what=sentence)
        if tally.skipped_lines or (is_sweep and tally.events):
            logger.info("read", **_fields(tally, "files", "events", "skipped_lines"), damage=tally.damage[:3])

    def _on_piece(self) -> None:
        if self._stop.is_set():
            raise _Stopping
        self._heartbeat()

    def _curate(self, requests: hearing.Requests | None = None) -> None:
        with (
            self._reporting("remembering" if requests else "curating"),
            contextlib.suppress(backlog.Busy),  # a scan is curating
            hearing.admitting_errors(self._home, requests or {}),
            open_store(self._home, check_answers=False, resume_forget=False) as store,
        ):
            finish_forgetting(store, self._settings)  # a failure ends the run, or its events would be sent
            summary = hearing.curate_and_note(store, self._settings, self._stop, requests)
            if failure := summary.failure:
                logger.warning("curator failed", cause=failure.cause, remedy=failure.remedy)
            if summary.calls or summary.queued or summary.merged:
                counts = _fields(summary, "events", "calls", "queued", "merged", "set_aside", "dropped")
                logger.info("curated", **counts, cost_usd=round(summary.cost_usd, 6))

    def _upkeep(self) -> None:
        # Not `open_store`: while config.toml is broken, upkeep goes on with the last good settings.
        with self._reporting("upkeep"), Store(self._home) as store:
            jobs.upkeep(store, self._settings)

    @contextlib.contextmanager
    def _reporting(self, job: str) -> Iterator[None]:
        """Turn a job's failure into a problem in `status`. It never ends the daemon."""
        self._busy_since[job] = time.monotonic()
        try:
            yield
            self._set_problem(job, "")
        except (ObserverError, OSError) as error:
            self._set_problem(job, explain(error))
        except Exception as error:
            cause = f"{job.capitalize()} failed with {type(error).__name__}."
            self._set_problem(job, f"{cause} This is a bug: `observer logs` has the details.", trace=True)
        finally:
            self._busy_since.pop(job, None)  # two of one name may have overlapped

    def _set_problem(self, job: str, problem: str, *, trace: bool = False) -> None:
        if problem and problem != self._problems.get(job):  # once, not at every tick
            logger.error(f"{job} failed", problem=problem, exc_info=trace)
        self._problems[job] = problem

    def _save_problems(self, store: Store) -> None:
        problems = {job: problem for job, problem in self._problems.copy().items() if problem}
        if problems != self._saved_problems:
            # If the database itself fails, `status` runs into the same error.
            with contextlib.suppress(ObserverError):
                store.meta.set("daemon_problems", problems or None)
                self._saved_problems = problems

    def _heartbeat(self) -> None:
        """Show `status` and systemd's watchdog that we are alive, or exit if a scheduled job is stuck."""
        now = time.monotonic()
        starts = [since for job, since in self._busy_since.copy().items() if job != "reading"]
        if now - min(starts, default=now) > backlog.MAX_HOLD_SECS:
            # Exiting frees the lock and ends the worker. A service manager starts us again.
            logger.error("a job has been stuck for 30 minutes; exiting")
            os._exit(1)
        watchdog_secs = int(os.environ.get("WATCHDOG_USEC", "0")) / 1e6
        if now - self._last_heartbeat >= min(_HEARTBEAT_SECS, watchdog_secs / 4 or _HEARTBEAT_SECS):
            self._last_heartbeat = now
            _notify_systemd("WATCHDOG=1")
            with contextlib.suppress(OSError):
                os.utime(self._home.daemon_lock)


def _notify_systemd(state: str) -> None:
    if address := os.environ.get("NOTIFY_SOCKET"):
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as sender, contextlib.suppress(OSError):
            sender.sendto(state.encode(), "\0" + address[1:] if address[0] == "@" else address)


def _mtime(path: Path) -> int:
    return path.stat().st_mtime_ns if path.exists() else 0


def _fields(record: object, *names: str) -> dict[str, object]:
    return {name: getattr(record, name) for name in names}
