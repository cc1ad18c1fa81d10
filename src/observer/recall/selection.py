"""Which lessons the agent gets at each moment."""

from __future__ import annotations

import os

from observer.recall import words
from observer.recall.snapshot import Card

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    Wanted = Callable[[Card], bool]

FIXES_AT_START = 3
PER_PROMPT = 3
PROMPT_CHARS = 2000
# Under the clients' caps, which count characters (Claude Code) or bytes (Codex) up to 10,000.
MAX_BYTES = 9500
HEADING = "Lessons that the user has approved for this project (from observer):"
# A prompt must share this much weight with a lesson, where a word that no other lesson has weighs 1.
MIN_WEIGHT = 1.5
MIN_SHARE = 0.22


def at_start(cards: list[Card], limit: int, wanted: Wanted) -> list[Card]:
    def first(count: int, candidates: list[Card]) -> list[Card]:
        chosen: list[Card] = []
        for card in candidates:
            if len(chosen) >= count:
                break
            if wanted(card):
                chosen.append(card)
        return chosen

    rest = [card for card in cards if not card.pinned]
    return (
        first(len(cards), [card for card in cards if card.pinned])
        + first(limit, [card for card in rest if card.kind in ("rule", "correction", "fact")])
        + first(FIXES_AT_START, [card for card in rest if card.recurs])
    )


def for_prompt(cards: list[Card], prompt: str, wanted: Wanted) -> list[Card]:
    """Lessons whose rarer words make up a fair share of the prompt. Usually none."""
    asked = set(words.terms(prompt[:PROMPT_CHARS]))
    overlaps = [(card, shared) for card in cards if (shared := asked.intersection(card.terms.split()))]
    uses: dict[str, int] = {}
    for _, shared in overlaps:
        for term in shared:
            uses[term] = uses.get(term, 0) + 1
    scored = []
    for card, shared in overlaps:
        weight = sum(uses[term] ** -0.25 for term in shared)
        enough = (
            weight >= MIN_WEIGHT or (len(shared) > 1 and len(asked) <= 6) or (weight == 1 and len(asked) <= 4)
        )
        if enough and weight / len(asked) >= MIN_SHARE / (
            len(shared) * len(shared) / 4 if len(shared) > 2 else 1
        ):
            scored.append((weight, card))
    scored.sort(key=lambda pair: -pair[0])
    return [card for _, card in scored[: PER_PROMPT * 10] if wanted(card)][:PER_PROMPT]


def error_terms(error: str) -> str:
    """The words of an error that stay the same from one occurrence to the next."""
    steady = " ".join(word.rpartition("/")[2] for word in error.split())
    return " ".join(dict.fromkeys(t for t in words.stems(steady) if t.isalpha() and t not in ("exit", "cod")))


def is_same_failure(program: str, error: str, programs: list[str], output_terms: set[str]) -> bool:
    known = error.split()
    if not known or sum(term in output_terms for term in known) < 0.85 * len(known):
        return False
    # A long error speaks for itself. A short one ("not found") only counts from the same program.
    return len(known) >= 5 or program in programs


def for_failure(cards: list[Card], programs: list[str], output: str) -> list[Card]:
    fixes = [card for card in cards if card.error]
    seen = set(words.stems(output[:3000] + "\n" + output[-3000:])) if fixes else set()
    return [card for card in fixes if is_same_failure(card.program, card.error, programs, seen)][:PER_PROMPT]


def is_fresh(files: dict[str, str] | None, checkout: str) -> bool:
    """Whether an answer's sources are what they were when it was written."""
    return all(file_digest(os.path.join(checkout, path)) == known for path, known in (files or {}).items())


def file_digest(path: str) -> str:
    import hashlib

    if not os.path.isfile(path) or not os.access(path, os.R_OK):
        return ""
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def bullet(body: str) -> str:
    return "- " + body.replace("\n", "\n  ")


def render(cards: list[Card], heading: str = HEADING) -> tuple[str, list[Card]]:
    """The text for the agent, and the lessons in it. One that does not fit is left out whole."""
    lines, shown = [heading], []
    room = MAX_BYTES - len(heading)
    for card in cards:
        line = bullet(card.body)
        size = len(line.encode()) + line.count("\n") + line.count('"') + line.count("\\") + 2  # as JSON
        if size <= room:
            room -= size
            lines.append(line)
            shown.append(card)
    return "\n".join(lines) if shown else "", shown
