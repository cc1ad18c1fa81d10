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
from pathlib import Path

from guards import hook_cost
from hook import hook
from syncing import syncing
from timing import OBSERVER, against_bare, environment, measure, process_facts, report
from year import year

from observer.config.settings import Home
from observer.core.model import Event, Progress
from observer.core.project import locate
from observer.store.store import Store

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


def scanning(source: Path, work: Path, megabytes: float) -> None:
    size = multiply(source, work, megabytes=megabytes)
    bare, bare_cpu, ours, our_cpu, _, stored = scan_beside_loop(work)
    report(f"scan of {megabytes:g} MB, to a loop of json.loads ({bare:.1f} s)", ours / bare, 1.5)
    report("  in CPU time, since it uses two cores", our_cpu / bare_cpu, 2.2)
    report("the database, to the transcripts", stored / size * 100, 10, "%")
    multiply(source, work, megabytes=megabytes * 10)
    longer_bare, _, longer, _, peak, _ = scan_beside_loop(work)
    report("scan of ten times as much, to that scan", longer / ours, 11)
    report("  the loop on ten times as much, to that loop", longer_bare / bare, None)
    report("  its memory, all processes together", peak, 150, " MB")


def many_files(source: Path, work: Path, megabytes: float) -> None:
    projects = work / ".claude" / "projects"
    multiply(source, projects, count=5000)
    measure([OBSERVER, "enable", "--all"], work)
    first, second = (measure([OBSERVER, "scan", "--no-curate"], work)[0] for _ in range(2))
    report(f"second scan of 5,000 files, to the first ({first:.1f} s)", second / first, 0.1)
    measure([OBSERVER, "scan"], work)
    measure([OBSERVER, "report", "--json"], work)
    daemon = subprocess.Popen([OBSERVER, "run"], env=environment(work))
    try:
        time.sleep(10)
        before = process_facts(daemon.pid)[0]
        time.sleep(120)
        after, peak = process_facts(daemon.pid)
        report("the idle daemon with those files, over two minutes: memory", peak, 55, " MB")
        report("  of one core", (after - before) / 120 * 100, 0.5, "%")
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


def status(source: Path, work: Path, megabytes: float) -> None:
    with Store(Home(work / ".observer")) as store, store.transaction():
        project = store.projects.ensure(locate("/million"))
        for number in range(10_000):
            session = store.sessions.open(f"s{number}", "claude-code", project.id, 1.7e9)
            events = [
                Event(number * 100 + n, session.key, "command" if n % 5 else "user", 1.7e9, "make test")
                for n in range(100)
            ]
            store.events.add(session, events, Progress.NEW, 1.7e9)
    report(
        "status with a million events, to a bare interpreter",
        against_bare([OBSERVER, "status"], work, cpu=False),
        15,
    )


def main() -> None:
    parts = {part.__name__: part for part in (hook, hook_cost, status, year, syncing, scanning, many_files)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "folder", nargs="?", type=Path, help="real transcripts; without them, scans are left out"
    )
    parser.add_argument(
        "--megabytes", type=float, default=500, help="of the scan; ten times this goes on disk"
    )
    parser.add_argument("--only", choices=parts, action="append")
    arguments = parser.parse_args()
    for name in arguments.only or parts:
        if name in ("scanning", "many_files") and not arguments.folder:
            print(f"{name}: left out, because no folder of transcripts was given (make bench DATA=FOLDER)")
            continue
        with tempfile.TemporaryDirectory() as work:
            parts[name](arguments.folder, Path(work).resolve(), arguments.megabytes)


if __name__ == "__main__":
    main()
