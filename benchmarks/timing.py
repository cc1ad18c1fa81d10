"""Timing processes, and printing a figure beside its target."""

import os
import re
import statistics
import subprocess
import sys
import time
from pathlib import Path

OBSERVER = str(Path(sys.executable).with_name("observer"))
BARE = [sys.executable, "-I", "-S", "-c", "pass"]


def measure(command: list[str], home: Path, stdin: bytes = b"") -> tuple[float, float]:
    """Wall seconds and CPU seconds of one process with its children."""
    started = time.perf_counter()
    process = subprocess.Popen(
        command, cwd=home, env=environment(home), stdin=subprocess.PIPE, stdout=subprocess.DEVNULL
    )
    process.stdin.write(stdin)
    process.stdin.close()
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = status
    assert status == 0, f"{command} failed"
    return time.perf_counter() - started, usage.ru_utime + usage.ru_stime


def environment(home: Path) -> dict[str, str]:
    return {"HOME": str(home), "PATH": os.environ["PATH"]}


def report(what: str, value: float, target: float | None, unit: str = "×") -> None:
    verdict = (
        "" if target is None else f"  (target {target:g}{unit}: {'met' if value <= target else 'MISSED'})"
    )
    print(f"{what:<66} {value:8.2f}{unit}{verdict}", flush=True)


def against_bare(command: list[str], home: Path, stdin: bytes = b"", *, cpu: bool) -> float:
    pairs = [(measure(command, home, stdin)[cpu], measure(BARE, home)[cpu]) for _ in range(41)]
    return statistics.median(ours for ours, _ in pairs) / statistics.median(bare for _, bare in pairs)


def process_facts(pid: int) -> tuple[float, float]:
    """CPU seconds so far, and peak resident MB."""
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    peak = re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK"), int(peak[1]) / 1024 if peak else 0
