"""Speed and size, each as a ratio to a baseline from the same run, beside its target."""

import argparse
import contextlib
import json
import os
import re
import select
import statistics
import subprocess
import sys
import tempfile
import time
import traceback
from pathlib import Path

from hook import hook
from reviewing import reviewing
from sessions import WRITERS, Session
from syncing import syncing
from timing import (
    OBSERVER,
    Options,
    against_bare,
    environment,
    measure,
    misses,
    process_facts,
    report,
    report_failure,
    report_growth,
)
from year import many_projects, one_project, year
from year_home import write_repository

from observer.config.settings import Home
from observer.core.model import Event, Progress
from observer.core.project import locate
from observer.store.store import Store

SCAN_MEGABYTES = 500
IDLE_SECS = 120
BARE_LOOP = """
import json, pathlib, sys
for path in pathlib.Path(sys.argv[1]).rglob("*.jsonl"):
    for line in path.open("rb"):
        try: json.loads(line)
        except ValueError: pass
"""
IDS = re.compile(
    rb"(?:[0-9a-f]{8}(?=-[0-9a-f]{4}-[0-9a-f]{4}-)|(?<=toolu_)\w{8}|(?<=call_)\w{8}(?=\w{8})|(?<=msg_)\w{8})"
)


def multiply(
    source: Path, target: Path, *, megabytes: float = float("inf"), count: float = float("inf")
) -> int:
    """Copies of the transcripts under fresh ids, up to a size or a number of files."""
    paths = [path for path in sorted(source.rglob("*.jsonl")) if path.name != "typed-messages.jsonl"]
    split = [(IDS.split(data), IDS.findall(data)) for data in map(Path.read_bytes, paths)]
    size = number = 0
    while size < megabytes * 1e6 and number < count:
        copy, (texts, ids) = number // len(paths), split[number % len(paths)]
        fresh = {old: b"%08x" % (hash((old, copy)) % 16**8) for old in set(ids)}
        folder = target / f"copy-{copy % 100}"
        folder.mkdir(parents=True, exist_ok=True)
        size += (folder / f"{number}.jsonl").write_bytes(
            b"".join(text + fresh.get(old, b"") for text, old in zip(texts, [*ids, b""], strict=True))
        )
        number += 1
    os.sync()  # or writing them back competes with the scan
    return size


def scan_with_peak(data: Path) -> tuple[float, float, float, int]:
    """One scan into an empty home: wall seconds, CPU seconds, peak MB, and the database's bytes."""
    with tempfile.TemporaryDirectory() as home:
        started, cpu_before, peak = time.perf_counter(), children_cpu(), 0.0
        process = subprocess.Popen(
            [OBSERVER, "scan", "--no-curate", str(data)],
            env=environment(Path(home)),
            stdout=subprocess.DEVNULL,
        )
        # The kernel keeps each peak, so a look a second will do. More would take time from the scan.
        ended = os.pidfd_open(process.pid)
        while not select.select([ended], [], [], 1)[0]:
            with contextlib.suppress(OSError):  # one may end just now
                children = Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text().split()
                peak = max(peak, sum(process_facts(int(pid))[1] for pid in [process.pid, *children]))
        os.close(ended)
        assert process.wait() == 0
        stored = Path(home, ".observer/observer.db").stat().st_size
        return time.perf_counter() - started, children_cpu() - cpu_before, peak, stored


def children_cpu() -> float:
    return os.times().children_user + os.times().children_system


def scan_beside_loop(data: Path) -> list[float]:
    """Medians of three rounds. The loop goes first, so that the scan always finds the same cache."""
    loop = [sys.executable, "-c", BARE_LOOP, str(data)]
    rounds = [(*measure(loop, data), *scan_with_peak(data)) for _ in range(3)]
    return [statistics.median(figures) for figures in zip(*rounds, strict=True)]


def scanning(options: Options) -> None:
    source, work, megabytes = options.transcripts, options.work, SCAN_MEGABYTES * options.scale
    size = multiply(source, work, megabytes=megabytes)
    bare, bare_cpu, ours, our_cpu, _, stored = scan_beside_loop(work)
    report(f"scan of {megabytes:g} MB, to a loop of json.loads ({bare:.1f} s)", ours / bare, 1.2)
    report("  in CPU time, since it uses two cores", our_cpu / bare_cpu, 2.2)
    report("the database, to the transcripts", stored / size * 100, 10, "%")
    multiply(source, work, megabytes=megabytes * 10)
    longer, _, peak, _ = scan_with_peak(work)
    report("scan of ten times as much, to that scan", longer / ours, 11)
    report("  its memory, all processes together", peak, 150, " MB")


def write_sessions(home: Path, agent: str, numbers: range, turns: int = 8) -> None:
    """Write sessions of four projects, none of which overlap in time."""
    for number in numbers:
        project = home / "code" / f"project{number % 4}"
        if not project.exists():
            write_repository(home, project)
        WRITERS[agent](home, Session(number, project, time.time() - (number + 1) * turns * 300, turns))


def first_scan(home: Path, agent: str, sessions: int, turns: int) -> float:
    write_sessions(home, agent, range(sessions), turns)
    measure([OBSERVER, "enable", "--all"], home)
    seconds = measure([OBSERVER, "scan", "--no-curate"], home).cpu
    with Store(Home(home / ".observer")) as store:
        assert len(list(store.events.of_kind("user", None))) == sessions * turns, "some prompts were not read"
    return seconds


def sources(options: Options) -> None:
    """Reading each agent's sessions: ten times as many, and one that is ten times as long."""
    count = round(200 * options.scale)
    shapes = {
        "sessions": [(count, 8), (count * 10, 8)],
        "turns in one session": [(1, count * 5), (1, count * 50)],
    }
    for agent in filter(options.selects, WRITERS):
        for what, sizes in shapes.items():
            times = [
                first_scan(options.work / f"{agent}-{size[0]}-{size[1]}", agent, *size) for size in sizes
            ]
            report_growth(f"{agent}: {max(sizes[1]):,} {what}, to a tenth", *times)


def many_files(options: Options) -> None:
    """5,000 sessions: half are copies of the real transcripts, and the rest are the five other agents'."""
    work, each = options.work, round(500 * options.scale)
    projects = work / ".claude" / "projects"
    multiply(options.transcripts, projects, count=each * 5)
    for index, agent in enumerate(list(WRITERS)[1:]):
        write_sessions(work, agent, range(index * each, (index + 1) * each))
    measure([OBSERVER, "enable", "--all"], work)
    first, second = (measure([OBSERVER, "scan", "--no-curate"], work)[0] for _ in range(2))
    report(f"second scan of 5,000 sessions, to the first ({first:.1f} s)", second / first, 0.1)
    measure([OBSERVER, "scan"], work)
    measure([OBSERVER, "report", "--json"], work)
    daemon = subprocess.Popen([OBSERVER, "run"], env=environment(work))
    try:
        time.sleep(10)
        before = process_facts(daemon.pid)[0]
        time.sleep(IDLE_SECS)
        after, peak = process_facts(daemon.pid)
        report("the idle daemon with all six agents' sessions, over two minutes: memory", peak, 55, " MB")
        report("  of one core", (after - before) / IDLE_SECS * 100, 0.5, "%")
        with Store(Home(work / ".observer")) as store:
            report(
                "from an appended line to a stored event, worst of 10",
                max(latency(store, projects, n) for n in range(10)),
                1,
                " s",
            )
    finally:
        daemon.terminate()
        daemon.wait()


def latency(store: Store, projects: Path, number: int) -> float:
    line = {
        "type": "user",
        "uuid": f"u{number}",
        "sessionId": f"s{number}",
        "cwd": "/latency",
        "message": {"content": "hello"},
    }
    with (projects / "copy-0" / "live.jsonl").open("a") as file:
        file.write(json.dumps(line) + "\n")
    started = time.perf_counter()
    while not store.sessions.get(f"s{number}"):
        time.sleep(0.005)
    return time.perf_counter() - started


def status(options: Options) -> None:
    work = options.work
    with Store(Home(work / ".observer")) as store, store.transaction():
        project = store.projects.ensure(locate("/million"))
        for number in range(round(10_000 * options.scale)):
            session = store.sessions.open(f"s{number}", "claude-code", project.id, 1.7e9)
            events = [
                Event(number * 100 + n, session.key, "command" if n % 5 else "user", 1.7e9, "make test")
                for n in range(100)
            ]
            store.events.add(session, events, Progress.NEW, 1.7e9)
    report(
        "status with a million events, to a bare interpreter",
        against_bare([OBSERVER, "status"], work),
        15,
    )


PARTS = (hook, status, year, many_projects, one_project, reviewing, sources, syncing, scanning, many_files)
_NEED_TRANSCRIPTS = (scanning, many_files)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path, help="real transcripts, for the scans")
    parser.add_argument("--only", choices=[part.__name__ for part in PARTS], action="append", default=[])
    parser.add_argument("--matching", action="append", default=[], help="only the steps with this text")
    parser.add_argument("--scale", type=float, default=1, help="of all sizes; 1 needs 6 GB of disk")
    parser.add_argument("--keep", type=Path, help="a folder for the generated homes, to use them again")
    arguments = parser.parse_args()
    started = time.monotonic()
    for part in PARTS:
        if arguments.only and part.__name__ not in arguments.only:
            continue
        print(f"\n== {part.__name__}, at minute {(time.monotonic() - started) / 60:.1f}", flush=True)
        if part in _NEED_TRANSCRIPTS and not arguments.folder:
            print("left out, because no folder of transcripts was given (make bench DATA=FOLDER)")
            continue
        with tempfile.TemporaryDirectory() as scratch:
            is_kept = arguments.keep and part in (year, many_projects, one_project)
            work = Path(arguments.keep if is_kept else scratch).resolve()
            try:
                part(Options(work, arguments.folder, arguments.scale, tuple(arguments.matching)))
            except Exception:
                report_failure(part.__name__, traceback.format_exc())
    print(f"\n== {len(misses)} missed, in {(time.monotonic() - started) / 60:.1f} minutes", *misses, sep="\n")


if __name__ == "__main__":
    main()
