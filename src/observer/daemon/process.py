"""The daemon: the main thread reads files, and the scheduler's threads curate and do upkeep."""

import contextlib
import os
import signal
import socket
import threading
import time
from collections.abc import Callable, Iterator
from datetime import UTC, datetime
from pathlib import Path

from apscheduler.schedulers.background import BackgroundScheduler

from observer.config import settings
from observer.config.settings import Home
from observer.core import files, locks, log
from observer.core.errors import ObserverError, explain
from observer.core.log import logger
from observer.curator import backlog, consent
from observer.daemon import jobs
from observer.daemon.watcher import Watcher
from observer.install import hooks
from observer.opening import finish_forgetting, open_store
from observer.sources import discovery, removed_folders
from observer.sources.discovery import Scope
from observer.sources.ingest import Ingester
from observer.store.store import Store

TICK_SECS = 0.5
# Appends come in bursts. A short wait reads them together.
SETTLE_SECS = 0.05
HEARTBEAT_SECS = 30


def notify(state: str) -> None:
    """Tell systemd, if it is listening."""
    if address := os.environ.get("NOTIFY_SOCKET"):
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as sender, contextlib.suppress(OSError):
            sender.sendto(state.encode(), "\0" + address[1:] if address[0] == "@" else address)


class Daemon:
    def __init__(self, home: Home) -> None:
        self._home = home
        self._settings = settings.load(home)
        self._config_stamp = _modified_ns(home.config)
        self._stop, self._wake = threading.Event(), threading.Event()
        self._scheduler = BackgroundScheduler(timezone=UTC, job_defaults={"misfire_grace_time": None})
        self._watcher = Watcher(discovery.watched(home, self._settings), self._wake)
        self._busy_since: dict[str, float] = {}
        self._problems: dict[str, str] = {}
        self._reported: dict[str, str] | None = None
        self._last_heartbeat = 0.0
        self._snapshot_stamp = 0
        self._enabled: object = None

    def run(self) -> None:
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            signal.signal(number, lambda *_: self._stop.set())
        with Store(self._home) as store:
            # Before anyone can see that we run, so that what they write from then on is covered.
            if not locks.is_held(self._home.daemon_lock):
                consent.refresh(store, by_daemon=True)
        with Store(self._home) as store, self._only_instance():
            log.start(self._home.log)
            logger.info("started", pid=os.getpid(), curator=self._settings.curator.backend)
            if self._home.launcher.exists():  # an upgrade may have moved Python or the package
                files.replace(self._home.launcher, hooks.script(self._home))
            notify("READY=1")
            try:
                self._loop(store)
            finally:
                self._stop.set()
                notify("STOPPING=1")
                self._watcher.close()
                if self._scheduler.running:
                    self._scheduler.shutdown()
                logger.info("stopped")

    @contextlib.contextmanager
    def _only_instance(self) -> Iterator[None]:
        running = locks.holder(self._home.daemon_lock)
        pid = f" (pid {running.pid})" if running else ""
        busy = ObserverError(f"The daemon is already running{pid}. `observer stop` ends it.")
        with locks.hold(self._home.daemon_lock, 1, busy) as file:  # `status` takes it for an instant
            file.truncate(0)
            os.write(file.fileno(), f"{os.getpid()}\n".encode())
            yield

    def _loop(self, store: Store) -> None:
        self._attempt("reading", self._catch_up)
        listener = jobs.RememberRequests(store)
        while not self._stop.is_set():
            self._attempt("settings", lambda: self._reload(store))
            self._attempt("reading", lambda: self._read(store))
            self._attempt("listening", lambda: self._listen(store, listener))
            if not self._scheduler.running:  # after the first reading, so that its first run has work
                self._schedule()
                self._scheduler.start()
            elif self._is_schedule_too_far_off():
                self._schedule()
            self._heartbeat()
            self._report(store)
            if self._wake.wait(TICK_SECS):
                self._stop.wait(SETTLE_SECS)
                self._wake.clear()

    def _catch_up(self) -> None:
        with open_store(self._home):
            pass

    def _schedule(self) -> None:
        for name, job in (("curating", self._curate), ("upkeep", self._keep_up)):
            # The first run is now: a daemon that is restarted often would otherwise never get to one.
            self._scheduler.add_job(
                self._attempt,
                "interval",
                (name, job),
                id=name,
                replace_existing=True,
                seconds=self._settings.daemon.interval_secs,
                next_run_time=datetime.now(UTC),
            )

    def _is_schedule_too_far_off(self) -> bool:
        """The scheduler goes by the wall clock. When that is put back, it would wait out the difference."""
        latest = time.time() + self._settings.daemon.interval_secs + 1
        return any(job.next_run_time.timestamp() > latest for job in self._scheduler.get_jobs())

    def _reload(self, store: Store) -> None:
        stamp = _modified_ns(self._home.config)
        if stamp != self._config_stamp:
            self._settings = settings.load(self._home)
            consent.refresh(store, by_daemon=True)
            self._config_stamp = stamp
            self._watcher.sweep_soon()
            self._schedule()
            logger.info("settings reloaded", curator=self._settings.curator.backend)

    def _read(self, store: Store) -> None:
        self._follow_projects(store)
        is_sweep, hinted = self._watcher.is_sweep_due(), self._watcher.hints()
        if not is_sweep and not hinted:
            return
        if is_sweep:  # a profile may have been set up since
            self._watcher.sources = discovery.watched(self._home, self._settings)
        ingester = Ingester(store, self._settings, Scope(store, self._settings), self._on_piece)
        unreadable: list[OSError] = []
        try:
            ingester.read_all(ingester.changed(self._watcher.sweep(unreadable)) if is_sweep else hinted)
        except _Stopping:
            return
        except BaseException:
            self._stop.wait(5)  # a full disk is not mended in a tick
            self._watcher.sweep_soon()
            raise
        if is_sweep:
            self._watcher.poll_closely(store.files.stamps())
            self._set_problem("folders", " ".join(map(explain, unreadable[:3])))
            self._set_problem("watching", self._watcher.problem)
        for sentence in removed_folders.describe(ingester.tally.joined):
            logger.info("joined", what=sentence)
        if ingester.tally.skipped_lines or (is_sweep and ingester.tally.events):
            logger.info(
                "read",
                files=ingester.tally.files,
                events=ingester.tally.events,
                skipped_lines=ingester.tally.skipped_lines,
                damage=ingester.tally.damage[:3],
            )

    def _follow_projects(self, store: Store) -> None:
        """Enabling a project rewrites the snapshot, which is cheaper to watch than the database."""
        stamp = _modified_ns(self._home.snapshot)
        if stamp != self._snapshot_stamp:
            self._snapshot_stamp = stamp
            enabled = (
                store.projects.default(),
                [project.id for project in store.projects.all() if project.enabled],
            )
            if enabled != self._enabled:
                consent.refresh(store, by_daemon=True)
                self._enabled = enabled
                self._watcher.sweep_soon()

    def _on_piece(self) -> None:
        if self._stop.is_set():
            raise _Stopping
        self._heartbeat()

    def _listen(self, store: Store, listener: jobs.RememberRequests) -> None:
        if sessions := listener.sessions(store):
            self._scheduler.add_job(self._attempt, args=("remembering", lambda: self._curate(sessions)))

    def _curate(self, asked_in: set[str] | None = None) -> None:
        with (
            open_store(self._home, check_answers=False, resume_forget=False) as store,
            contextlib.suppress(backlog.Busy),  # a scan is at it
        ):
            finish_forgetting(store, self._settings)  # a failure ends the run, or its events would be sent
            summary = jobs.curate_and_note(store, self._settings, self._stop, asked_in)
            if failure := summary.failure:
                logger.warning("curator failed", cause=failure.cause, remedy=failure.remedy)
            if summary.calls or summary.queued or summary.merged:
                counts = {
                    name: getattr(summary, name)
                    for name in ("events", "calls", "queued", "merged", "set_aside")
                }
                logger.info(
                    "curated", **counts, dropped=dict(summary.dropped), cost_usd=round(summary.cost_usd, 6)
                )

    def _keep_up(self) -> None:
        with Store(self._home) as store:
            jobs.upkeep(store, self._settings)

    def _attempt(self, name: str, job: Callable[[], None]) -> None:
        """A job's failure is shown and the job is tried again. It never ends the daemon."""
        self._busy_since[name] = time.monotonic()
        try:
            job()
            self._set_problem(name, "")
        except (ObserverError, OSError) as error:
            self._set_problem(name, explain(error))
        except Exception as error:
            self._set_problem(
                name,
                f"{name.capitalize()} failed with {type(error).__name__}. This is a bug: "
                "`observer logs` has the details.",
                trace=True,
            )
        finally:
            self._busy_since.pop(name, None)  # two of one name may have overlapped

    def _set_problem(self, name: str, problem: str, *, trace: bool = False) -> None:
        if problem and problem != self._problems.get(name):  # once, not at every tick
            logger.error(f"{name} failed", problem=problem, exc_info=trace)
        self._problems[name] = problem

    def _report(self, store: Store) -> None:
        problems = {name: problem for name, problem in self._problems.copy().items() if problem}
        if problems != self._reported:
            # If the database itself fails, `status` runs into the same error.
            with contextlib.suppress(ObserverError):
                store.meta.set("daemon_problems", problems or None)
                self._reported = problems

    def _heartbeat(self) -> None:
        """Notify systemd's watchdog, or exit if a scheduled job is stuck."""
        now = time.monotonic()
        is_stuck = any(
            now - since > backlog.MAX_HOLD_SECS
            for name, since in self._busy_since.copy().items()
            if name != "reading"
        )
        if is_stuck:
            # Exiting frees the lock and ends the worker. A service manager starts us again.
            logger.error("a job has been stuck for 30 minutes; exiting")
            os._exit(1)
        watchdog_secs = int(os.environ.get("WATCHDOG_USEC", "0")) / 1e6
        if now - self._last_heartbeat >= min(HEARTBEAT_SECS, watchdog_secs / 4 or HEARTBEAT_SECS):
            self._last_heartbeat = now
            notify("WATCHDOG=1")


def _modified_ns(path: Path) -> int:
    return path.stat().st_mtime_ns if path.exists() else 0


class _Stopping(Exception):
    pass
