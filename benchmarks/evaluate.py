"""Scores a curator through the real pipeline: on whole histories, or on labelled rows.

It uses your settings and keys, and a throwaway database. With a hosted model it costs money.

A history is a folder of transcripts, with a lessons.jsonl in it or beside it that has one lesson a line:

  {"text": "Use pnpm.", "taught": [{"session": "ID", "at": "2026-01-05T13:35:42Z", "quote": "why npm?"}]}

"at" is optional. With "developer": "NAME", the lesson belongs to that subfolder, which is scored on its own.
A lesson is found if a candidate quotes a message that taught it. That goes by quotes, not by meaning, so
judge the wording with --verbose. Labelled rows are messages, failures and pairs, as in benchmarks/data.
"""

import argparse
import json
import os
import sys
import tempfile
from contextlib import nullcontext
from pathlib import Path

import answers_folder
import histories
from common import Row, read, rows, share, throwaway_store

from observer.config import credentials, settings
from observer.config.settings import Home
from observer.core.model import Progress
from observer.core.project import locate
from observer.core.word_index import WordIndex
from observer.curator import consent, prompt
from observer.curator.backlog import Selection
from observer.curator.run import curate
from observer.lessons import intake
from observer.lessons.changes import transaction
from observer.store.lessons import Filter
from observer.store.store import Store

FILES = ("messages.jsonl", "failures.jsonl", "lesson-pairs.jsonl")


def message_session(row: Row) -> list[Row]:
    said = [{"event": "message", "role": "agent", "text": row["previous"]}] if row.get("previous") else []
    return [*said, {"event": "message", "role": "user", "text": row["text"]}]


def failure_session(row: Row) -> list[Row]:
    """Made without a look at the label. The commands in between are not known, so `ls` stands for them."""

    def call(tool: str, target: str, exit_code: int = 0, output: str = "") -> Row:
        return {"event": "tool", "tool": tool, "input": target, "exit_code": exit_code, "output": output}

    return [
        call("Bash", row["failed_command"], 1, row["first_error_line"]),
        *[call("Bash", "ls")] * (row.get("commands_between") or 0),
        *[call("Edit", "src/file")] * (row.get("edits_between") or 0),
        *([call("Bash", row["passed_command"])] if row.get("passed_command") else []),
    ]


def run(store: Store, chosen: settings.Settings, sessions: dict[str, tuple[str, list[Row]]]) -> set[str]:
    """Curate these sessions, each in its project, and name those that a lesson then quotes."""
    lines = [
        {**line, "session": name, "cwd": f"/evaluation/{project}", "ts": 1.7e9 + number * 1000 + index}
        for number, (name, (project, events)) in enumerate(sessions.items())
        for index, line in enumerate(events)
    ]
    log = store.home.root / "labelled.jsonl"
    log.write_text("".join(json.dumps(line) + "\n" for line in lines))
    read(store, chosen, log)
    consent.refresh(store)
    consent.grant_history(store, chosen, store.sessions.of_project(None))
    while (summary := curate(store, chosen, Selection())).out_of_time or (
        summary.failure and summary.failure.fault == "window"
    ):
        pass  # a window that keeps failing is set aside in the end
    if summary.failure or summary.paused:
        sys.exit(f"No score: {summary.failure.cause if summary.failure else summary.paused}")
    lessons = store.lessons.find(Filter())
    return {
        item.session for lesson in lessons for item in store.lessons.evidence(lesson.id)
    } & sessions.keys()


def score(store: Store, chosen: settings.Settings, folder: Path, verbose: bool) -> None:
    messages, failures, pairs = (rows(folder / name) if (folder / name).exists() else [] for name in FILES)
    for noun, labelled, wanted, make in (
        ("lessons", messages, "lesson", message_session),
        ("fixes", failures, "fix", failure_session),
    ):
        projects = [
            row.get("source", "all") if noun == "lessons" else f"f{n}" for n, row in enumerate(labelled)
        ]
        flagged = run(
            store, chosen, {f"{noun}{n}": (projects[n], make(row)) for n, row in enumerate(labelled)}
        )
        hits = [row for n, row in enumerate(labelled) if f"{noun}{n}" in flagged]
        found, total = (sum(row["label"] == wanted for row in group) for group in (hits, labelled))
        share(f"{noun} found", found, total)
        share("  false alarms", len(hits) - found, len(labelled) - total)
        for row in (row for row in hits if verbose and row["label"] != wanted):
            print("   ", ascii(row.get("text") or row["failed_command"])[:300])

    with transaction(store):
        known = [
            intake.add(store, store.projects.ensure(locate(f"/evaluation/p{n}")).id, row["a"])[0]
            for n, row in enumerate(pairs)
        ]
    taught = {
        f"p{n}": (f"p{n}", message_session({"text": f"Remember: {row['b']}"})) for n, row in enumerate(pairs)
    }
    run(store, chosen, taught)
    for label, name in (
        ("same", "duplicates merged"),
        ("conflict", "opposites merged"),
        ("distinct", "unrelated merged"),
    ):
        ids = [lesson.id for lesson, row in zip(known, pairs, strict=True) if row["label"] == label]
        share(name, sum(bool(store.lessons.evidence(one)) for one in ids), len(ids))
        if label == "conflict":
            share(
                "  linked as conflicts",
                sum(bool(one.conflicts_with) for one in store.lessons.several(ids)),
                len(ids),
            )
    spent = store.calls.spend()
    set_aside = sum(
        count for _, progress, _, count in store.events.counts() if progress == Progress.SET_ASIDE
    )
    print(f"{spent.calls} calls, {spent.tokens:,} tokens, ${spent.usd:.4f}; {set_aside} events set aside")
    shortlist(pairs)


def shortlist(pairs: list[Row]) -> None:
    """The same for every backend: is the model shown the right partner when not all lessons fit?"""
    texts = list(dict.fromkeys(row["a"] for row in pairs))
    index, related = WordIndex(texts), [row for row in pairs if row["label"] != "distinct"]
    found = 0
    for row in related:
        found += row["a"] in (texts[number] for _, number in index.closest(row["b"], prompt.SHORTLIST))
    share(f"partner in a shortlist of {prompt.SHORTLIST}, from {len(texts)} lessons", found, len(related))


def score_history(history: Path, lessons: list[Row], arguments: argparse.Namespace) -> None:
    print(history.name, flush=True)
    with tempfile.TemporaryDirectory() as scratch:
        home = Home((arguments.keep or Path(scratch)) / history.name)
        if not arguments.score_only:
            chosen = {"OBSERVER_CURATOR_BACKEND": arguments.curator} if arguments.curator else {}
            answers = arguments.answers and answers_folder.serving(arguments.answers / history.name)
            with answers or nullcontext(chosen) as variables:
                histories.scan(history, home, variables, arguments.accept_early)
        with Store(home) as store:
            histories.score(store, lessons, arguments.verbose)
            if arguments.accept_early:
                histories.print_sharper_wordings(store)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument(
        "folder",
        nargs="?",
        type=Path,
        default=Path(__file__).parent / "data",
        help=f"holds transcripts and {histories.LABELS}, or {', '.join(FILES)}",
    )
    parser.add_argument("--curator", choices=settings.BACKENDS, help="default: the one in your settings")
    parser.add_argument("--verbose", action="store_true", help="print the labels or the false alarms")
    for_history = parser.add_argument_group("for a history")
    for_history.add_argument("--answers", type=Path, help="write each prompt there, and wait for its answer")
    for_history.add_argument(
        "--accept-early",
        type=int,
        default=0,
        metavar="N",
        help="accept the first N cards as they come, and list the sharper wordings proposed for them",
    )
    for_history.add_argument("--keep", type=Path, help="keep the home in this folder, or go on with it")
    for_history.add_argument("--score-only", action="store_true", help="score the kept home as it is")
    arguments = parser.parse_args()
    if arguments.score_only and not arguments.keep:
        parser.error("--score-only needs --keep")
    chosen = settings.load(Home()).with_backend(arguments.curator)
    if arguments.accept_early < 0:
        parser.error("--accept-early needs a number of cards, such as 10")
    if arguments.accept_early and not (
        arguments.answers or arguments.score_only or chosen.curator.uses_model
    ):
        parser.error("--accept-early needs a model: give --answers or --curator")
    os.environ.update(credentials.environment(Home(), chosen.curator.provider))
    if found := histories.labelled(arguments.folder):
        for history, lessons in found.items():
            score_history(history, lessons, arguments)
        return
    if not any((arguments.folder / name).exists() for name in FILES):
        parser.error(f"{arguments.folder} holds none of {', '.join([histories.LABELS, *FILES])}")
    print(f"{chosen.curator.backend} on {arguments.folder}")
    with throwaway_store() as store:
        score(store, chosen, arguments.folder, arguments.verbose)


if __name__ == "__main__":
    main()
