"""Review while slow backtests run, beside review in a home where they end at once."""

import statistics
import threading
import time
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from frontends import Dashboard, Review
from sessions import Session, write_claude_code
from timing import OBSERVER, Options, measure, report
from year_home import write_repository

from observer.config.settings import Home
from observer.core.model import Guard, Kind
from observer.lessons.actions import review_fingerprint
from observer.lessons.changes import transaction
from observer.store.lessons import Filter
from observer.store.store import Store

ROUNDS = 5
# A text rule on every path, so that the backtest reads the transcripts again and searches each edit.
GUARD = Guard(adds=(r"\b[a-z]+7\b",), once=True)
Times = dict[str, list[float]]


def _build(home: Path, sessions: int) -> None:
    project = home / "shop"
    write_repository(home, project)
    for number in range(sessions):
        write_claude_code(home, Session(number, project, time.time() - (number + 1) * 10_000, length=40))
    for command in (["enable", "--all"], ["scan"]):
        measure([OBSERVER, *command], home)
    with Store(Home(home / ".observer")) as store, transaction(store, "curator") as ledger:
        project_id = store.projects.named(str(project)).id
        for number in range(ROUNDS * 10):
            ledger.record(
                ledger.new(project_id, Kind.RULE, f"Rule {number}.", suggested_guard=GUARD), "queue"
            )


def _timed(times: Times, what: str, action: Callable[..., object], *arguments: object, **named: str) -> None:
    started = time.perf_counter()
    action(*arguments, **named)
    times[what].append(time.perf_counter() - started)


def _in_the_terminal(home: Path, times: Times) -> None:
    with Review(home, home / "shop") as review:
        _timed(times, "terminal: the first candidate", review.press, "", then="1 of ")
        _timed(times, "terminal: skip three", review.press, "sss", then="4 of ")
        _timed(times, "terminal: accept with the guard", review.press, "G", then="5 of ")
        _timed(times, "terminal: write a guard and block", review.press, "g\rb", then="6 of ")
        _timed(times, "terminal: quit", review.press, "q", then="to review.")


def _in_the_page(home: Path, times: Times) -> None:
    with Store(Home(home / ".observer")) as store:
        lesson = store.lessons.find(Filter(in_review=True), "review")[0]
        seen = {lesson.id: review_fingerprint(store, lesson)}

    def backtest() -> None:
        with suppress(OSError):  # the dashboard is stopped before a slow one ends
            dashboard.get(f"/lessons/{lesson.id}/backtest")

    with Dashboard(home, home / "shop") as dashboard:
        _timed(times, "page: the inbox", dashboard.get, "/")
        threading.Thread(target=backtest).start()
        time.sleep(0.1)
        _timed(times, "page: accept", dashboard.act, "accept", seen)
        dashboard.process.terminate()
        _timed(times, "page: stop the dashboard", dashboard.process.wait)


def reviewing(options: Options) -> None:
    quick, slow = options.work / "quick", options.work / "slow"
    _build(quick, 1)
    _build(slow, round(300 * options.scale))
    times: dict[Path, Times] = {quick: defaultdict(list), slow: defaultdict(list)}
    for home in (quick, slow) * ROUNDS:  # in turns, so that a busy moment does not fall on one alone
        _in_the_terminal(home, times[home])
        _in_the_page(home, times[home])
    with Store(Home(slow / ".observer")) as store:
        lesson = store.lessons.find(Filter(in_review=True))[0]
    with Dashboard(slow, slow) as dashboard:
        started = time.perf_counter()
        dashboard.get(f"/lessons/{lesson.id}/backtest")
    print(f"With 300 sessions, where a backtest takes {time.perf_counter() - started:.1f} s, to one session:")
    for what in times[slow]:
        short, long = (statistics.median(times[home][what]) for home in (quick, slow))
        report(f"  {what} ({long:.2f} s)", long / short, 2)
