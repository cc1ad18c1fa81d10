"""Sync with 5,000 lessons on each of two machines, beside `observer list --json`."""

import shutil
import statistics
from pathlib import Path

from timing import OBSERVER, Options, measure, report

from observer.config.settings import Home
from observer.core.model import Evidence, Kind, Status
from observer.core.project import locate
from observer.lessons.changes import transaction
from observer.store.store import Store


def fill(home: Path, count: int) -> None:
    (home / "shop/.git").mkdir(parents=True)
    (home / "shop/.git/config").write_text('[remote "origin"]\n\turl = git@example.invalid:acme/shop.git\n')
    with Store(Home(home / ".observer")) as store, transaction(store, "curator") as ledger:
        project = store.projects.ensure(locate(str(home / "shop")))
        for number in range(count):
            text = f"Run the checks of service {number} before you change its schema, and report what fails."
            status = Status.PENDING if number % 2 else Status.ACTIVATED
            lesson = ledger.new(project.id, Kind.RULE, text, why="A migration broke it.", status=status)
            ledger.record(lesson, "queue", "seen in 1 session")
            store.lessons.add_evidence(lesson.id, [Evidence(text, "user", f"s{number}", ledger.now, text)])


def syncing(options: Options) -> None:
    work, count = options.work, round(5000 * options.scale)
    first, second, folder = work / "first", work / "second", work / "carried"
    fill(first, count)
    fill(second, 0)
    sync, listing = [OBSERVER, "sync"], [OBSERVER, "list", "--json"]
    measure([*sync, str(folder), "--yes"], first)
    shutil.copy(first / ".observer/sync.key", second / ".observer")
    measure([*sync, str(folder), "--yes"], second)
    measure(sync, first)

    def stamps() -> dict[Path, int]:
        rendered = (
            path for name in ("drafts", "instincts", "recall") for path in first.glob(f"*/{name}/**/*")
        )
        return {path: path.stat().st_mtime_ns for path in [*folder.iterdir(), *rendered]}

    def beside_list(*, is_touched: bool) -> list[float]:
        rounds = []
        for _ in range(3):
            for path in folder.iterdir() if is_touched else ():
                path.touch()
            before = stamps()
            rounds.append([a / b for a, b in zip(measure(sync, first), measure(listing, first), strict=True)])
            assert stamps() == before, "a file was written"
        return [statistics.median(figures) for figures in zip(*rounds, strict=True)]

    for is_touched, what in ((False, "with nothing new"), (True, "after the carrier touched every file")):
        wall, cpu = beside_list(is_touched=is_touched)
        report(f"sync {what}, to list --json", wall, 2)
        report("  in CPU time", cpu, None)
