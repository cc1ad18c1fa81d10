"""Scores a curator on whole histories: folders of transcripts, with a lessons.jsonl of what they taught."""

import os
import shutil
import subprocess
import sys
from collections import Counter
from pathlib import Path
from unittest import mock

import msgspec
from common import Row, rows, share

from observer.config import settings
from observer.config.settings import Home
from observer.core import times, words
from observer.core.model import Evidence, Lesson, Status
from observer.curator.backlog import Selection
from observer.curator.run import curate_history
from observer.store.lessons import Filter
from observer.store.store import Store

LABELS = "lessons.jsonl"
FIRST_CARDS = 20
_WAITING = Filter(statuses=[Status.PENDING, Status.NEEDS_EVIDENCE])
_ACTIVE = Filter(statuses=[Status.ACTIVATED])


class _Teaching(msgspec.Struct):
    session: str
    quote: str
    at: str = ""


class _Label(msgspec.Struct):
    text: str
    taught: list[_Teaching]
    developer: str = ""


def labelled(folder: Path) -> dict[Path, list[Row]]:
    """Each history with its lessons. The labels are in `folder` or beside it, and may name a `developer`."""
    folder = folder.resolve()
    labels = next((one / LABELS for one in (folder, folder.parent) if (one / LABELS).exists()), None)
    found: dict[Path, list[Row]] = {}
    for row in rows(labels) if labels else ():
        try:
            msgspec.convert(row, _Label)
        except msgspec.ValidationError as error:
            sys.exit(f"{labels} has a line that is no lesson: {error}. --help shows the format.")
        history = labels.parent / row.get("developer", "")
        found.setdefault(history if history.is_dir() else folder, []).append(row)
    return {history: lessons for history, lessons in found.items() if history.is_relative_to(folder)}


def scan(history: Path, home: Home, variables: dict[str, str], accept_early: int = 0) -> None:
    """Run the real `observer scan` in `home`, with the user's settings."""
    home.create()
    for own, copy in ((Home().config, home.config), (Home().phrases, home.phrases)):
        if own.exists():
            shutil.copy(own, copy)
    with mock.patch.dict(os.environ, variables, OBSERVER_HOME=str(home.root)):
        _observer("scan", str(history), "--no-curate" if accept_early else "--yes")
        with Store(home) as store:
            if accept_early:
                _curate_and_accept(store, accept_early)
            if store.meta.get("budget_pause"):
                sys.exit("No score: the budget stopped the scan.")


def _observer(*arguments: str) -> None:
    if subprocess.run([sys.executable, "-m", "observer", *arguments]).returncode:
        sys.exit(f"No score: `observer {arguments[0]}` failed.")


def _curate_and_accept(store: Store, count: int) -> None:
    """Curate as `scan` does. Between windows, accept cards in review order until `count` are active."""

    def accept(_remaining: int = 0) -> None:
        active = {lesson.id for lesson in store.lessons.find(_ACTIVE)}
        for card in store.lessons.find(Filter(statuses=[Status.PENDING]), "review"):
            if len(active) < count and active.isdisjoint([*card.replaces, *card.conflicts_with]):
                _observer("accept", card.id)
                active.add(card.id)

    selection = Selection(history=store.sessions.of_project(None))
    summary = curate_history(store, settings.load(store.home), selection, accept)
    for reason, dropped in summary.dropped.items():
        print(f"Dropped {dropped}: {reason}.")
    if summary.failure or summary.set_aside:
        sys.exit(f"No score: {summary.failure or 'the curator kept failing on some events'}")


def print_sharper_wordings(store: Store) -> None:
    active = {lesson.id: lesson for lesson in store.lessons.find(_ACTIVE)}
    sharper = [card for card in store.lessons.find(_WAITING, "review") if card.refines in active]
    print(f"{len(sharper)} sharper wordings for {len(active)} active lessons")
    for number, card in enumerate(sharper, 1):
        print(f"{number:>3}. old: {active[card.refines].text!r}\n     new: {card.text!r}")
        for item in sorted(store.lessons.evidence(card.id), key=lambda item: item.at):
            print(f"       {times.iso(item.at)[:16]} {item.role}: {item.quote!r}")


def _rests_on(item: Evidence, teaching: Row) -> bool:
    """Whether both quote the same message. They need not choose the same words of it."""
    if item.session != teaching["session"]:
        return False
    is_same_time = teaching.get("at") and abs(item.at - times.parse(teaching["at"])) < 1
    return bool(is_same_time) or words.normal(teaching["quote"]) in words.normal(item.message)


def score(store: Store, lessons: list[Row], verbose: bool) -> None:
    cards = [*store.lessons.find(_ACTIVE), *store.lessons.find(_WAITING, "review")]
    matches: dict[str, Counter[int]] = {}  # for each card, how many teachings of each lesson it quotes
    for card in cards:
        evidence = store.lessons.evidence(card.id)
        terms = set(words.terms(card.text))
        # Of two lessons that one message taught, the one with more of the card's words is tried first.
        closest = sorted(enumerate(lessons), key=lambda one: -len(terms & set(words.terms(one[1]["text"]))))
        matches[card.id] = Counter(
            number
            for number, lesson in closest
            for teaching in lesson["taught"]
            if any(_rests_on(item, teaching) for item in evidence)
        )
    found = {number for matched in matches.values() for number in matched}
    repeated = {number for number, lesson in enumerate(lessons) if len(lesson["taught"]) > 1}
    assigned = _one_card_each(matches)
    baseless = [card for card in cards if not matches[card.id]]
    duplicates = [card for card in cards if matches[card.id] and card.id not in assigned.values()]
    share("lessons found", len(found), len(lessons))
    share("  with a card of their own", len(assigned), len(lessons))
    share("lessons taught twice or more, found", len(found & repeated), len(repeated))
    share("  with a card of their own", len(repeated & assigned.keys()), len(repeated))
    share("candidates that rest on no lesson", len(baseless), len(cards))
    first = cards[:FIRST_CARDS]
    share(f"  among the first {FIRST_CARDS}", sum(card in baseless for card in first), len(first))
    share("duplicates: a further card for the same lesson", len(duplicates), len(cards))
    spent = store.calls.spend()
    print(f"{spent.calls} calls, {spent.tokens:,} tokens, ${spent.usd:.4f}")
    labels = {card_id: lessons[number] for number, card_id in assigned.items()}
    for number, card in enumerate(cards, 1):
        print(f"{number:>3}. {card.kind}{' (active)' if card.active else ''}: {card.text!r}")
        if verbose:
            print(f"       label: {_label_of(card, labels, duplicates)!r}")
    if verbose:
        for number in sorted(set(range(len(lessons))) - assigned.keys()):
            print("shares a card:" if number in found else "missed:", ascii(lessons[number]["text"]))


def _one_card_each(matches: dict[str, Counter[int]]) -> dict[int, str]:
    """Pair as many lessons as possible with a card of their own: one message may teach several."""
    assigned: dict[int, str] = {}

    def place(card_id: str, tried: set[int]) -> bool:
        for number, _ in matches[card_id].most_common():
            if number not in tried:
                tried.add(number)
                if number not in assigned or place(assigned[number], tried):
                    assigned[number] = card_id
                    return True
        return False

    for card_id in matches:
        place(card_id, set())
    return assigned


def _label_of(card: Lesson, labels: dict[str, Row], duplicates: list[Lesson]) -> str:
    return labels.get(card.id, {"text": "duplicate" if card in duplicates else "no lesson"})["text"]
