"""Every command, page and daemon job on a heavy user's year, on a tenth of it, and on an empty home.

`python benchmarks/year.py FOLDER [WORD...]` keeps the homes there, and times what starts with a WORD.
"""

import json
import os
import pty
import shlex
import shutil
import sqlite3
import statistics
import subprocess
import sys
import time
import urllib.request
from collections.abc import Callable, Sequence
from contextlib import closing
from functools import partial
from pathlib import Path

import year_home
from timing import OBSERVER, environment, report

from observer.config.settings import Home
from observer.core.model import Status
from observer.store.lessons import Filter
from observer.store.store import Store

EVERY_DAY_ROUNDS = 5  # their target is close; one round tells whether the others grow twelvefold
SHARES = {"empty": 0, "tenth": 0.1, "year": 1}
FIRST_CARD = "review to its first card"
ARRIVING = "sync onto a new machine"
CHECKS = "checks of the repositories"
# Prints the CPU time of the checks, with git's, and of the whole process.
TIMED_SCAN = """
import atexit, resource, sys
from observer import cli
from observer.curator import outdated

def cpu():
    return sum(sum(resource.getrusage(who)[:2]) for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))

def timed(*arguments, check=outdated.check):
    started = cpu()
    check(*arguments)
    atexit.register(lambda spent: print(spent, cpu()), cpu() - started)

outdated.check, sys.argv[1:] = timed, ["scan"]
cli.main()
"""
EVERY_DAY = (FIRST_CARD, "list", "accept {waiting}", "preview")
COMMANDS = """
status; doctor; list; list --all --json; search cache1; show {active}; review --json; preview; report
report --json; project list; config get; logs; add 'Sign every tag.'; accept {waiting}; dismiss {waiting}
defer {waiting}; approve {waiting}; deactivate {active}; edit {active} --text 'Sign tags.'; confirm {active}
contradict {active}; promote {active}; evolve {active} {waiting}; merge {waiting} {active}
guard {active} --command 'git status' --dry-run; guard {active} --command 'git status' --once
guard {active} --adds cache1 --dry-run; decay --as-of {next_year}
record make --error 'no rule' --hint 'Run configure.'
scan; scan --dry-run; enable; disable; export; import CLAUDE.md; sync {home}/carried --yes
project merge {home}/code/project1 .; forget --lesson {active} --yes; forget --session {session} --yes
forget --project . --yes; setup --yes --no-service; job upkeep; job curating
"""
PAGES = ("/", "/lessons", "/lessons?q=rebuild", "/lessons/{active}", "/impact", "/health")


class Sample:
    """One home. Each measurement starts from the same state."""

    def __init__(self, home: Path, share: float) -> None:
        self.home, self._state, self._saved = home, home / ".observer", home / "saved"
        self._project = home / "code" / "project0"
        self.holds: dict[str, float] = {}  # each command's longest hold of the write lock
        if not self._saved.exists():
            year_home.build(home, share)
            shutil.copytree(self._state, self._saved)
        self._reset()
        with Store(Home(self._state)) as store:
            here = [store.projects.named(str(self._project)).id]
            found = {
                name: store.lessons.find(Filter(statuses=[status], projects=here), limit=1)
                for name, status in (("active", Status.ACTIVATED), ("waiting", Status.PENDING))
            }
            sessions = store.sessions.of_project(here[0])
        self._names = {name: lessons[0].id for name, lessons in found.items() if lessons}
        self._names["next_year"] = f"{time.localtime().tm_year + 1}-12-31"
        self._names |= {"home": str(home), "session": sessions[0].key if sessions else ""}

    def command(self, line: str) -> float:
        self._reset()
        return self._run(line)

    def checks(self) -> float:
        """What the checks add to a scan with nothing new, in CPU time."""
        self.command("scan")  # the hourly work, which would flatter them
        command, shares = [sys.executable, "-c", TIMED_SCAN], []
        for _ in range(EVERY_DAY_ROUNDS):
            printed = subprocess.check_output(command, cwd=self._project, env=environment(self.home))
            checks, whole = map(float, printed.split()[-2:])
            shares.append(checks / (whole - checks))
        return statistics.median(shares)

    def arriving(self) -> float:
        """A first sync that brings every lesson."""
        self.command("sync {home}/carried --yes")
        key = (self._state / "sync.key").read_text()
        shutil.rmtree(self._state)
        self._state.mkdir()
        (self._state / "sync.key").write_text(key)
        return self._run("sync --yes {home}/carried")

    def _run(self, line: str) -> float:
        script, hold = Path(__file__).resolve().with_name("lock_holds.py"), self.home / "hold"
        command = [sys.executable, str(script), str(hold), *shlex.split(line.format(**self._names))]
        started = time.perf_counter()
        done = subprocess.run(
            command, cwd=self._project, env=environment(self.home), capture_output=True, text=True
        )
        seconds = time.perf_counter() - started
        assert done.returncode == 0, f"{line}: {done.stdout[-500:]}{done.stderr[-2000:]}"
        for kind, held in json.loads(hold.read_text()).items():
            name = line if kind == "writing" else f"{kind}, in forget"
            self.holds[name] = max(self.holds.get(name, 0), held)
        return seconds

    def first_card(self) -> float:
        self._reset()
        ours, theirs = pty.openpty()
        started, seen = time.perf_counter(), b""
        with subprocess.Popen(
            [OBSERVER, "review"],
            cwd=self._project,
            env=environment(self.home) | {"TERM": "xterm"},
            stdin=theirs,
            stdout=theirs,
            stderr=theirs,
        ) as review:
            os.close(theirs)
            while b"The agent will get" not in seen:
                seen += os.read(ours, 2**16)
            seconds = time.perf_counter() - started
            review.kill()
        os.close(ours)
        return seconds

    def page(self, path: str) -> float:
        self._reset()
        with subprocess.Popen(
            [OBSERVER, "dashboard", "--no-open", "--port", "0"],
            env=environment(self.home),
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            text=True,
        ) as server:
            try:
                url, handlers = server.stdout.readline().strip(), urllib.request.ProxyHandler({})
                browser = urllib.request.build_opener(urllib.request.HTTPCookieProcessor, handlers)
                browser.open(url).read()
                started = time.perf_counter()
                browser.open(url.partition("/?")[0] + path.format(**self._names)).read()
                return time.perf_counter() - started
            finally:
                server.terminate()

    def _reset(self) -> None:
        for folder in (self._state, self.home / "carried", self._project / ".observer"):
            shutil.rmtree(folder, ignore_errors=True)
        shutil.copytree(self._saved, self._state)
        (self.home / "carried").mkdir()
        with closing(sqlite3.connect(self._state / "observer.db")) as database, database:
            database.execute("DELETE FROM meta WHERE key = 'expired'")  # so that the hourly work is due
        os.sync()


def year(source: Path | None, work: Path, megabytes: float, only: Sequence[str] = ("",)) -> None:
    empty, tenth, whole = (Sample(work / name, share) for name, share in SHARES.items())
    lines = [line.strip() for line in COMMANDS.strip().replace("\n", ";").split(";")]
    timed: dict[str, Callable[[Sample], float]] = {FIRST_CARD: Sample.first_card}
    timed |= {line: partial(Sample.command, line=line) for line in lines}
    timed[ARRIVING] = Sample.arriving
    timed |= {f"page {path}": partial(Sample.page, path=path) for path in PAGES}
    for name in (name for name in timed if name.startswith(tuple(only))):
        samples, rounds = (
            ((tenth, whole, empty), EVERY_DAY_ROUNDS) if name in EVERY_DAY else ((tenth, whole), 1)
        )
        # The homes take turns, so that a busy moment does not fall on one alone.
        times = [[timed[name](sample) for sample in samples] for _ in range(rounds)]
        small, large, *bare = map(statistics.median, zip(*times, strict=True))
        report(f"{name[:44]} ({large:.2f} s), to a tenth", large / small, 12)
        if bare:
            report("  to an empty home", large / bare[0], 2)
    if CHECKS.startswith(tuple(only)):
        report(f"{CHECKS}, to the rest of a scan with nothing new", whole.checks(), 0.1)
    holds = whole.holds
    for name in sorted(holds, key=holds.__getitem__, reverse=True)[:8]:
        report(f"longest hold of the write lock: {name[:34]}", holds[name], 0.25, " s")


if __name__ == "__main__":
    year(None, Path(sys.argv[1]).resolve(), 0, sys.argv[2:] or ("",))
