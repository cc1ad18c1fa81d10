"""Tries the labelled checks of real histories as guards.

A history is a folder of transcripts. `lessons.jsonl` beside it has each lesson's `developer` (that folder's
name), `text`, `taught` and, for some, a `check`.
"""

import argparse
import random
from pathlib import Path

from common import Row, read, rows, share, throwaway_store

from observer.config.settings import Settings
from observer.core import times
from observer.core.errors import UsageError
from observer.core.model import Evidence, Guard, Kind, Lesson
from observer.impact import backtest
from observer.lessons import guards
from observer.lessons.changes import transaction
from observer.store.store import Store


def as_guard(check: Row) -> Guard:
    """A check's `paths` say where its text applies. Without a text they are not to be edited at all."""
    paths, adds = tuple(check.get("paths", ())), check.get("adds")
    return Guard(
        once=True,
        commands=tuple(check.get("command", ())),
        without=tuple(check.get("without", ())),
        paths=() if adds else paths,
        adds=(adds,) if adds else (),
        in_paths=paths if adds else (),
        except_paths=tuple(check.get("except", ())) if adds else (),
    )


def add_lesson(store: Store, row: Row) -> Lesson:
    with transaction(store) as ledger:
        lesson = ledger.new(None, Kind.RULE, row["text"])
        taught = [Evidence(t["quote"], "user", t["session"], times.parse(t["at"])) for t in row["taught"]]
        ledger.record(lesson, "add", evidence=taught)
    return lesson


def trial(root: Path, developer: str, sample: int) -> None:
    lessons = [row for row in rows(root / "lessons.jsonl") if row["developer"] == developer]
    checked = [row for row in lessons if row.get("check")]
    results = []
    with throwaway_store() as store:
        read(store, Settings(), root / developer)
        for row in checked:
            lesson = add_lesson(store, row)
            try:
                guard = guards.checked(as_guard(row["check"]), lesson)
            except UsageError as error:
                print(f"  refused: {error}")
                continue
            results.append((lesson, backtest.run(store, lesson, guard)))
    firings = [(lesson, firing) for lesson, found in results for firing in found.firings]
    sessions = max(found.sessions for _, found in results)
    since = sum(found.after_taught.firings for _, found in results)
    print(developer)
    share("lessons with a check", len(checked), len(lessons))
    share("checks that can be set as guards", len(results), len(checked))
    share("guards that fire", sum(bool(found.firings) for _, found in results), len(results))
    share("guards that would nag", sum(found.nags for _, found in results), len(results))
    share("sessions with a firing", len({firing.event.session for _, firing in firings}), sessions)
    share("firings after the lesson was taught", since, len(firings))
    print(f"firings per session: {len(firings) / sessions:.2f}, or {since / sessions:.2f} once taught")
    quiet = sum(len(found.firings) for _, found in results if not found.nags)
    print(f"firings per session without the guards that would nag: {quiet / sessions:.2f}")
    for lesson, firing in random.Random(0).sample(firings, min(sample, len(firings))):
        print(
            f"\n{lesson.text}\n  {times.iso(firing.event.at)} {firing.event.session[:8]} {firing.text[:300]}"
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("histories", type=Path, nargs="+", help="folders of transcripts")
    parser.add_argument("--sample", type=int, default=0, help="print this many random firings of each")
    arguments = parser.parse_args()
    for history in arguments.histories:
        trial(history.parent, history.name, arguments.sample)
