"""Every command, page, MCP tool and daemon job on a heavy user's year, and how its cost grows."""

import filecmp
import json
import shlex
import shutil
import sqlite3
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import closing
from functools import partial
from pathlib import Path

import year_home
from frontends import Dashboard, McpServer, Review
from timing import Failed, Options, Times, environment, measure, report, report_failure, report_growth
from year_home import Size

from observer.config.settings import Home
from observer.core.model import Status
from observer.lessons.actions import review_fingerprint
from observer.store.lessons import Filter
from observer.store.store import Store

YEAR = Size(lessons=1000, sessions=5000, projects=20)
EMPTY = Size(lessons=2, sessions=1, projects=1)
SPREAD = Size(lessons=10_000, sessions=2000, projects=20)
ONE_PROJECT = Size(lessons=10_000, sessions=1000, projects=1)

EVERY_DAY = ("review", "list", "accept {waiting}", "preview")
EVERY_DAY_ROUNDS = 5  # their target is close; one round tells whether the others grow twelvefold
# Each scenario starts from the home as it was built, and each of its steps is timed.
# These go through all projects, so they run on both shapes of home.
WHOLE_HOME = (
    ("status", "doctor", "list", "list --all --json", "search cache1", "review --json", "project list"),
    ("job upkeep", "job curating", "report", "report --all --json", "scan", "setup --yes --no-service"),
    ("accept {all_waiting}", "undo {all_waiting}", "dismiss {all_waiting}"),
    ("terminal", "dashboard"),
    ("forget --project . --yes",),
)
# These cost most when all lessons are in the current project.
IN_A_PROJECT = (
    ("scan --dry-run {transcripts}", "decay --as-of {next_year}"),
    ("sync {home}/carried --yes", "sync", "arrive"),
    ("forget --session {session} --yes", "forget --history --yes"),
    ("preview", "preview --prompt 'rebuild cache1'", "show {active}", "config get", "logs"),
    ("add 'Sign every tag.'", "defer {waiting}", "approve {waiting}", "accept {waiting}", "undo {waiting}"),
    ("edit {active} --text 'Sign tags.'", "confirm {active}", "contradict {active}", "promote {active}"),
    ("evolve {active} {waiting}", "merge {waiting} {active}", "deactivate {active}"),
    ("guard {active} --adds cache1 --dry-run", "guard {active} --command 'git status' --once"),
    ("record make --error 'no rule' --hint 'Run configure.'", "forget --lesson {active} --yes"),
    ("disable", "enable", "export", "export --to CLAUDE.md", "job upkeep", "import .observer"),
    ("import {home}/rules.md", "accept --taught 1 --yes"),
    ("import {home}/rules.md --accept",),
    ("import {home}/many-rules.md --project ../spare", "project merge ../spare ."),
    ("mcp",),
)
# Those that write much, for the longest hold of the write lock.
WRITING = (
    ("job upkeep", "decay --as-of {next_year}", "sync {home}/carried --yes", "arrive"),
    ("export", "import CLAUDE.md", "project merge ../project1 .", "forget --project . --yes"),
)
PAGES = (
    *("/", "/?more=all", "/lessons", "/lessons?q=rebuild", "/lessons?prompt=cache1", "/impact", "/health"),
    *("/lessons/{active}", "/lessons/{waiting}/same-as", "/lessons/{waiting}/backtest?command=git+status"),
)
# Each key, with a text that shows when it is done.
KEYS = {"s": "2 of ", "\t": "[ ]", "A": "selected", "a": "Activated", "u": "Undid"}
TOOLS = {
    "search_lessons": {"query": "rebuild cache1"},
    "reliable_commands": {},
    "propose_lesson": {"text": "Sign every tag.", "file": "CLAUDE.md", "line": 1},
}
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
Timings = Iterator[tuple[str, float]]  # what was done, and its CPU seconds


class Sample:
    """One home. It is built once, and `reset` brings it back to that state."""

    def __init__(self, work: Path, size: Size) -> None:
        self.home = work / "-".join(map(str, size))
        self.project = self.home / "code" / "project0"
        self._state, self._saved = self.home / ".observer", self.home / "saved"
        self.holds: dict[str, float] = {}  # each command's longest hold of the write lock
        if not self._saved.exists():
            print(f"building a home with {size}", flush=True)
            shutil.rmtree(self.home, ignore_errors=True)
            year_home.build(self.home, size)
            shutil.copytree(self._state, self._saved)
        self.reset()
        with Store(Home(self._state)) as store:
            here = store.projects.named(str(self.project)).id
            active = store.lessons.find(Filter(statuses=[Status.ACTIVATED], projects=[here]), limit=1)
            waiting = store.lessons.find(Filter(statuses=[Status.PENDING]))
            self._names = {
                "home": str(self.home),
                "next_year": f"{time.localtime().tm_year + 1}-12-31",
                "session": store.sessions.of_project(here)[0].key,
                "active": active[0].id,
                "waiting": next(lesson.id for lesson in waiting if lesson.project_id == here),
                "transcripts": str(self.home / ".claude/projects/project0"),
                "all_waiting": " ".join(lesson.id for lesson in waiting),
            }

    def reset(self) -> None:
        _restore(self._saved, self._state)
        for step in (["checkout", "."], ["clean", "-dfx"]):
            subprocess.run(["git", *step], cwd=self.project, env=environment(self.home), capture_output=True)
        shutil.rmtree(self.home / "carried", ignore_errors=True)
        (self.home / "carried").mkdir()
        with closing(sqlite3.connect(self._state / "observer.db")) as database, database:
            database.execute("DELETE FROM meta WHERE key = 'expired'")  # so that the hourly work is due

    def run(self, scenario: tuple[str, ...]) -> Timings:
        self.reset()
        special = {
            "arrive": self._arrive,
            "terminal": self._keys,
            "dashboard": self._pages,
            "mcp": self._tools,
        }
        for step in scenario:
            yield from special[step]() if step in special else [(step, self.command(step).cpu)]

    def command(self, line: str) -> Times:
        script, hold = Path(__file__).resolve().with_name("lock_holds.py"), self.home / "hold"
        arguments = shlex.split(line.format(**self._names))
        times = measure([sys.executable, str(script), str(hold), *arguments], self.home, cwd=self.project)
        for kind, held in json.loads(hold.read_text()).items():
            name = line if kind == "writing" else f"{kind}, in forget"
            self.holds[name] = max(self.holds.get(name, 0), held)
        return times

    def every_day(self, line: str) -> float:
        """Return the wall time of a command, or of `review` until it shows its first candidate."""
        self.reset()
        if line != "review":
            return self.command(line).wall
        started = time.perf_counter()
        with Review(self.home, self.project) as review:
            review.press("", then="1 of ")
            return time.perf_counter() - started

    def _arrive(self) -> Timings:
        key = (self._state / "sync.key").read_text()
        shutil.rmtree(self._state)
        self._state.mkdir()
        (self._state / "sync.key").write_text(key)
        yield "sync onto a new machine", self.command("sync --yes {home}/carried").cpu

    def _keys(self) -> Timings:
        with Review(self.home, self.project) as review:
            review.press("", then="1 of ")
            yield "review: the first candidate", review.cpu
            for key, shown in KEYS.items():
                yield f"review: key {key!r}", review.cpu_of(partial(review.press, key, then=shown))

    def _pages(self) -> Timings:
        with Dashboard(self.home, self.project) as dashboard:
            for path in PAGES:
                yield f"page {path}", dashboard.cpu_of(partial(dashboard.get, path.format(**self._names)))
            with Store(Home(self._state)) as store:
                lesson = store.lessons.named(self._names["waiting"])
                seen = {lesson.id: review_fingerprint(store, lesson)}
            yield "page: accept", dashboard.cpu_of(partial(dashboard.act, "accept", seen))

    def _tools(self) -> Timings:
        with McpServer(self.home, self.project) as server:
            for tool, arguments in TOOLS.items():
                yield f"MCP {tool}", server.cpu_of(partial(server.call, tool, arguments))


def _restore(saved: Path, live: Path) -> None:
    """Make `live` equal to `saved` again. Copying only what changed saves seconds for each scenario."""
    live.mkdir(exist_ok=True)
    compared = filecmp.dircmp(saved, live, ignore=[])
    for path in (live / name for name in compared.right_only):
        shutil.rmtree(path) if path.is_dir() else path.unlink()
    for name in compared.left_only + compared.common_dirs + compared.diff_files:
        (_restore if (saved / name).is_dir() else shutil.copy2)(saved / name, live / name)


def _growth(options: Options, size: Size, scenarios: tuple[tuple[str, ...], ...]) -> None:
    size = size.scaled(options.scale)
    small, large = Sample(options.work, size.scaled(0.1)), Sample(options.work, size)
    print(f"CPU time with {size}, to a tenth of each:", flush=True)
    for scenario in scenarios:
        if options.selects(" ".join(scenario)):
            try:
                for (what, few), (_, many) in zip(small.run(scenario), large.run(scenario), strict=True):
                    report_growth(f"  {what}", few, many)
            except (Failed, OSError) as error:
                report_failure(f"  the next step of {scenario}", error)


def many_projects(options: Options) -> None:
    _growth(options, SPREAD, WHOLE_HOME)


def one_project(options: Options) -> None:
    _growth(options, ONE_PROJECT, WHOLE_HOME + IN_A_PROJECT)


def year(options: Options) -> None:
    """A year with 1,000 lessons: the everyday commands, the checks of repositories, and the write lock."""
    empty, whole = Sample(options.work, EMPTY), Sample(options.work, YEAR.scaled(options.scale))
    for line in EVERY_DAY:
        # The homes take turns, so that a busy moment does not fall on one alone.
        rounds = [(empty.every_day(line), whole.every_day(line)) for _ in range(EVERY_DAY_ROUNDS)]
        bare, loaded = map(statistics.median, zip(*rounds, strict=True))
        report(f"{line} on the year ({loaded:.2f} s), to an empty home", loaded / bare, 2)
    for scenario in WRITING:
        list(whole.run(scenario))
    for name in sorted(whole.holds, key=whole.holds.__getitem__, reverse=True)[:4]:
        report(f"longest hold of the write lock: {name[:44]}", whole.holds[name], 0.25, " s")
    report("the checks for outdated lessons, to the rest of a scan with nothing new", _checks(whole), 0.1)


def _checks(sample: Sample) -> float:
    list(sample.run(("scan",)))  # the hourly work, which would flatter them
    command, shares = [sys.executable, "-c", TIMED_SCAN], []
    for _ in range(EVERY_DAY_ROUNDS):
        printed = subprocess.check_output(command, cwd=sample.project, env=environment(sample.home))
        checks, whole = map(float, printed.split()[-2:])
        shares.append(checks / (whole - checks))
    return statistics.median(shares)
