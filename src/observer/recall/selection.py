"""Which lessons the agent gets at each moment."""

from __future__ import annotations

import os

from observer.core import words
from observer.recall.snapshot import ActiveLesson

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    Wanted = Callable[[ActiveLesson], bool]

FIXES_AT_START = 3
PER_PROMPT = 3
PROMPT_CHARS = 2000
# Under the clients' caps, which count characters (Claude Code) or bytes (Codex) up to 10,000.
MAX_BYTES = 9500
HEADING = "Lessons that the user has approved for this project (from observer):"
# Set with benchmarks/recall.py.
MIN_SCORE, TUNED_FOR_LESSONS = 0.36, 120
# Words that turn up in talk about any code. They count half.
_EVERYDAY = """
app application agent branch bug build button case class command comment commit config content data default
description detail directory doc document edit end error example feature field folder function hand id
instance issue item key last later line list local log long main merge message method mode module name
number open option order output page part path pr print problem process push read remove reply request
result return review script second server service session short single small source state step store string
summary support system task test text time tool type unless value version view word
"""


def at_start(lessons: list[ActiveLesson], limit: int, wanted: Wanted) -> list[ActiveLesson]:
    def first(count: int, candidates: list[ActiveLesson]) -> list[ActiveLesson]:
        chosen: list[ActiveLesson] = []
        for lesson in candidates:
            if len(chosen) >= count:
                break
            if wanted(lesson):
                chosen.append(lesson)
        return chosen

    rest = [lesson for lesson in lessons if not lesson.pinned]
    return (
        first(len(lessons), [lesson for lesson in lessons if lesson.pinned])
        + first(limit, [lesson for lesson in rest if lesson.kind in ("rule", "correction", "fact")])
        + first(FIXES_AT_START, [lesson for lesson in rest if lesson.recurs])
    )


def for_prompt(lessons: list[ActiveLesson], prompt: str, wanted: Wanted) -> list[ActiveLesson]:
    """Lessons whose rarer words make up a fair share of the prompt. Usually none."""
    asked = set(words.terms(prompt[:PROMPT_CHARS]))
    overlaps = [
        (lesson, shared) for lesson in lessons if (shared := asked.intersection(lesson.terms.split()))
    ]
    uses: dict[str, int] = {}
    for _, shared in overlaps:
        for term in shared:
            uses[term] = uses.get(term, 0) + 1
    everyday = set(words.stems(_EVERYDAY)) if overlaps else set()
    # With few lessons, a chance overlap is unlikely, so less is asked of one.
    needed = MIN_SCORE * min(1, len(lessons) / TUNED_FOR_LESSONS) ** 0.15 * max(len(asked), 3) ** 0.5
    scored = []
    for lesson, shared in overlaps:
        weight = sum(uses[term] ** -0.25 * (0.5 if term in everyday else 1) for term in shared)
        # Capped, so that the curator's search words do not count against a lesson as length.
        score = weight / min(lesson.terms.count(" ") + 1, 7) ** 0.25
        if score >= needed:
            scored.append((score, lesson))
    scored.sort(key=lambda pair: -pair[0])
    return [lesson for _, lesson in scored[: PER_PROMPT * 10] if wanted(lesson)][:PER_PROMPT]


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


def for_failure(lessons: list[ActiveLesson], programs: list[str], output: str) -> list[ActiveLesson]:
    fixes = [lesson for lesson in lessons if lesson.error]
    seen = set(words.stems(output[:3000] + "\n" + output[-3000:])) if fixes else set()
    return [lesson for lesson in fixes if is_same_failure(lesson.program, lesson.error, programs, seen)][
        :PER_PROMPT
    ]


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


def render(lessons: list[ActiveLesson], heading: str = HEADING) -> tuple[str, list[ActiveLesson]]:
    """The text for the agent, and the lessons in it. One that does not fit is left out whole."""
    lines, shown = [heading], []
    room = MAX_BYTES - len(heading)
    for lesson in lessons:
        line = bullet(lesson.body)
        size = len(line.encode()) + line.count("\n") + line.count('"') + line.count("\\") + 2  # as JSON
        if size <= room:
            room -= size
            lines.append(line)
            shown.append(lesson)
    return "\n".join(lines) if shown else "", shown
