"""Timing processes, and printing a figure beside its target."""

import os
import re
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

OBSERVER = str(Path(sys.executable).with_name("observer"))
BARE = [sys.executable, "-I", "-S", "-c", "pass"]
MOST_GROWTH = 12  # for ten times the input
MOST_CPU_SECS = 90  # a process is then killed, so that one slow command does not hold up the run

misses: list[str] = []


class Options(NamedTuple):
    """What the command line gives to each part of the benchmark."""

    work: Path  # the part's own folder
    transcripts: Path | None = None
    scale: float = 1  # of all sizes
    words: tuple[str, ...] = ()

    def selects(self, name: str) -> bool:
        return not self.words or any(word in name for word in self.words)


class Failed(Exception):
    """A measurement could not be taken. The others go on."""


class Times(NamedTuple):
    wall: float
    cpu: float  # with that of the children


def measure(command: list[str], home: Path, stdin: bytes = b"", *, cwd: Path | None = None) -> Times:
    with tempfile.TemporaryFile() as printed:
        streams = {"stdin": subprocess.PIPE, "stdout": printed, "stderr": printed}
        started = time.perf_counter()
        process = subprocess.Popen(command, cwd=cwd or home, env=environment(home), **streams)
        limit_cpu(process.pid)
        process.stdin.write(stdin)
        process.stdin.close()
        _, process.returncode, usage = os.wait4(process.pid, 0)
        times = Times(time.perf_counter() - started, usage.ru_utime + usage.ru_stime)
        if process.returncode:
            printed.seek(0)
            raise Failed(f"after {times.cpu:.0f} s of CPU. {printed.read().decode(errors='replace')[-1000:]}")
    return times


def limit_cpu(pid: int) -> None:
    resource.prlimit(pid, resource.RLIMIT_CPU, (MOST_CPU_SECS, MOST_CPU_SECS))


def environment(home: Path) -> dict[str, str]:
    return {"HOME": str(home), "PATH": os.environ["PATH"]}


def report(what: str, value: float, target: float | None, unit: str = "×") -> None:
    line = f"{what:<78} {value:8.2f}{unit}"
    if target is not None and value > target:
        line += f"  (target {target:g}{unit}: MISSED)"
        misses.append(line)
    elif target is not None:
        line += f"  (target {target:g}{unit}: met)"
    print(line, flush=True)


def report_growth(what: str, small_secs: float, large_secs: float) -> None:
    report(
        f"{what[:58]:<58} {small_secs:5.2f} s to {large_secs:5.2f} s", large_secs / small_secs, MOST_GROWTH
    )


def report_failure(what: str, error: object) -> None:
    misses.append(f"{what}: FAILED")
    print(f"{what}: FAILED {error}", flush=True)


def against_bare(command: list[str], home: Path) -> float:
    """Return the ratio of wall times."""
    pairs = [(measure(command, home).wall, measure(BARE, home).wall) for _ in range(41)]
    return statistics.median(ours for ours, _ in pairs) / statistics.median(bare for _, bare in pairs)


def process_facts(pid: int) -> tuple[float, float]:
    """CPU seconds so far, with those of the children that have ended, and peak resident MB."""
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    peak = re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())
    return sum(map(int, fields[11:15])) / os.sysconf("SC_CLK_TCK"), int(peak[1]) / 1024 if peak else 0
