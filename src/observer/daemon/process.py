"""The daemon: its main thread watches and reads transcripts, and scheduled threads curate and do upkeep."""

import contextlib
import os
import signal
import socket
import threading
import time
from collections.abc import Iterator
from datetime import UTC, datetime

from apscheduler.schedulers.background import BackgroundScheduler

from observer import __version__
from observer.config import settings
from observer.config.settings import Home
from observer.core import locks, log
from observer.core.errors import ObserverError, explain
from observer.core.log import logger
from observer.curator import backlog, consent
from observer.daemon import hearing, jobs
from observer.daemon.watcher import Watcher, file_stamp
from observer.install import hooks
from observer.lessons.render.publish import leave_note
from observer.opening import finish_forgetting, open_store
from observer.sources import discovery, removed_folders
from observer.sources.discovery import Scope
from observer.sources.ingest import Ingester
from observer.store.positions import Stamp
from observer.store.store import Store

_TICK_SECS = 0.5
_DEBOUNCE_SECS = 0.05  # appends come in bursts, which are read together
_HEARTBEAT_SECS = 10


class _Stopping(Exception):
    """Interrupts a long read after a stop signal."""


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
        self._config_stamp = file_stamp(str(home.config))
        self._snapshot_stamp: Stamp | None = None
        self._enabled_projects: object = None

    def run(self) -> None:
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            signal.signal(number, lambda *_: self._stop.set())
        with Store(self._home) as store:
            other = locks.lock_holder(self._home.daemon_lock)
            if not other:  # before the lock shows us running, so that consent covers what is typed from then
                consent.refresh(store, by_daemon=True)
            pid = f" (pid {other.pid})" if other else ""
            busy = ObserverError(f"The daemon is already running{pid}. Run `observer stop` to stop it.")
            with locks.lock(self._home.daemon_lock, 1, busy) as lock:  # `status` takes it for an instant
                locks.write_lock_holder(lock, __version__)
                log.start(self._home.log)
                logger.info("started", pid=os.getpid(), curator=self._settings.curator.backend)
                hooks.renew_launcher(self._home)
                _notify_systemd("READY=1")
                self._scheduler.start()
                try:
                    self._loop(store)
                finally:
                    self._stop.set()
                    _notify_systemd("STOPPING=1")
                    self._watcher.close()
                    self._scheduler.shutdown()
                    logger.info("stopped")

    def _loop(self, store: Store) -> None:
        with self._reporting("reading"), open_store(self._home):
            pass  # opening the store finishes an upgrade, which must come before the first read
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
            if not self._is_scheduled():  # after the first read, so that the first run has work
                self._schedule()
            self._heartbeat()
            self._save_problems(store)
            if self._wake.wait(_TICK_SECS):
                self._stop.wait(_DEBOUNCE_SECS)
                self._wake.clear()

    def _schedule(self) -> None:
        # The first run is now: a daemon that is restarted often would otherwise never get to one.
        timing = {"seconds": self._settings.daemon.interval_secs, "next_run_time": datetime.now(UTC)}
        for name, job in (("curate", self._curate), ("upkeep", self._upkeep)):
            self._scheduler.add_job(job, "interval", id=name, replace_existing=True, **timing)

    def _is_scheduled(self) -> bool:
        """False also after the wall clock was set back, since the scheduler would wait out the difference."""
        job, interval_secs = self._scheduler.get_job("curate"), self._settings.daemon.interval_secs
        return job is not None and job.next_run_time.timestamp() <= time.time() + interval_secs + 1

    def _reload_settings(self, store: Store) -> None:
        if (stamp := file_stamp(str(self._home.config))) != self._config_stamp:
            self._settings = settings.load(self._home)
            consent.refresh(store, by_daemon=True)
            self._config_stamp = stamp
            self._watcher.sweep_soon()
            self._schedule()
            logger.info("settings reloaded", curator=self._settings.curator.backend)

    def _follow_projects(self, store: Store) -> None:
        """Detect that a project was enabled. That rewrites the snapshot, which is cheap to poll."""
        if (stamp := file_stamp(str(self._home.snapshot))) != self._snapshot_stamp:
            self._snapshot_stamp = stamp
            enabled = [project.id for project in store.projects.all() if project.enabled]
            if (state := (store.projects.default(), enabled)) != self._enabled_projects:
                consent.refresh(store, by_daemon=True)
                self._enabled_projects = state
                self._watcher.sweep_soon()

    def _read(self, store: Store) -> None:
        is_sweep, changed = self._watcher.is_sweep_due(), self._watcher.changed_files()
        if not is_sweep and not changed:
            return
        ingester = Ingester(store, self._settings, Scope(store, self._settings), self._on_piece)
        try:
            ingester.read_all(self._sweep(ingester) if is_sweep else changed)
        except Exception:
            self._stop.wait(5)  # a cause such as a full disk outlasts a tick
            self._watcher.sweep_soon()
            raise
        tally = ingester.tally
        for sentence in removed_folders.describe(tally.joined):
            logger.info("joined", what=sentence)
        if tally.skipped_lines or (is_sweep and tally.events):
            logger.info("read", **_fields(tally, "files", "events", "skipped_lines"), damage=tally.damage[:3])

    def _sweep(self, ingester: Ingester) -> dict[str, int]:
        """Compare every transcript with what is stored, and return those that changed."""
        unreadable: list[OSError] = []
        self._watcher.sources = discovery.watched(self._home, self._settings)  # a profile may be new
        changed = ingester.changed(self._watcher.sweep(unreadable))
        self._set_problem("folders", " ".join(map(explain, unreadable[:3])))
        self._set_problem("watching", self._watcher.problem)
        return changed

    def _on_piece(self) -> None:
        if self._stop.is_set():
            raise _Stopping
        self._heartbeat()

    def _curate(self, requests: hearing.Requests | None = None) -> None:
        # `Busy`: a scan is curating.
        with self._reporting("remembering" if requests else "curating"), contextlib.suppress(backlog.Busy):
            try:
                with open_store(self._home, check_answers=False, resume_forget=False) as store:
                    finish_forgetting(store, self._settings)  # if this fails, nothing may be sent
                    summary = hearing.curate_and_note(store, self._settings, self._stop, requests)
            except Exception as error:
                for session in requests or ():
                    leave_note(self._home, session, f"not noted yet. {_explain('curating', error)}")
                raise
            if failure := summary.failure:
                logger.warning("curator failed", cause=failure.cause, remedy=failure.remedy)
            if summary.calls or summary.queued or summary.merged:
                counts = _fields(summary, "events", "calls", "queued", "merged", "set_aside", "dropped")
                logger.info("curated", **counts, cost_usd=round(summary.cost_usd, 6))

    def _upkeep(self) -> None:
        # Not `open_store`: while config.toml is broken, upkeep continues with the last valid settings.
        with self._reporting("upkeep"), Store(self._home) as store:
            jobs.upkeep(store, self._settings)

    @contextlib.contextmanager
    def _reporting(self, job: str) -> Iterator[None]:
        """Turn a job's failure into a problem in `status`, so that it never stops the daemon."""
        self._busy_since[job] = time.monotonic()
        try:
            yield
            self._set_problem(job, "")
        except Exception as error:
            self._set_problem(job, _explain(job, error), trace=not isinstance(error, ObserverError | OSError))
        finally:
            self._busy_since.pop(job, None)  # two jobs of one name may have overlapped

    def _set_problem(self, job: str, problem: str, *, trace: bool = False) -> None:
        if problem and problem != self._problems.get(job):  # log it once, not at every tick
            logger.error(f"{job} failed", problem=problem, exc_info=trace)
        self._problems[job] = problem

    def _save_problems(self, store: Store) -> None:
        problems = {job: problem for job, problem in self._problems.copy().items() if problem}
        if problems != self._saved_problems:
            with contextlib.suppress(ObserverError):  # if the database fails, `status` gets the same error
                store.meta.set("daemon_problems", problems or None)
                self._saved_problems = problems

    def _heartbeat(self) -> None:
        """Show `status` and systemd's watchdog that we are alive, or exit if a scheduled job is stuck."""
        watchdog_secs = int(os.environ.get("WATCHDOG_USEC", "0")) / 1e6
        interval_secs = min(_HEARTBEAT_SECS, watchdog_secs / 4 or _HEARTBEAT_SECS)
        # By the wall clock, like `status`, which would report us as frozen after the machine has slept.
        if 0 <= time.time() - self._last_heartbeat < interval_secs:
            return
        self._last_heartbeat, now = time.time(), time.monotonic()
        starts = [since for job, since in self._busy_since.copy().items() if job != "reading"]
        if now - min(starts, default=now) > backlog.MAX_HOLD_SECS:
            # Exiting frees the lock and ends the worker. A service manager restarts us.
            logger.error("a job has been stuck for 30 minutes; exiting")
            os._exit(1)
        _notify_systemd("WATCHDOG=1")
        with contextlib.suppress(OSError):
            os.utime(self._home.daemon_lock)


def _explain(job: str, error: Exception) -> str:
    if isinstance(error, ObserverError | OSError):
        return explain(error)
    cause = f"{job.capitalize()} failed with {type(error).__name__}."
    return f"{cause} This is a bug: `observer logs` has the details."


def _notify_systemd(state: str) -> None:
    if address := os.environ.get("NOTIFY_SOCKET"):
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as sender, contextlib.suppress(OSError):
            sender.sendto(state.encode(), "\0" + address[1:] if address[0] == "@" else address)


def _fields(record: object, *names: str) -> dict[str, object]:
    return {name: getattr(record, name) for name in names}
