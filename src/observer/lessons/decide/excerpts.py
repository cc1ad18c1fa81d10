"""The part of a lesson's evidence that a card shows. A cut falls between words, and has an ellipsis."""

import re

from observer.core import words
from observer.lessons.views import EvidenceView, LessonView


def best_first(lesson: LessonView) -> list[EvidenceView]:
    """Its quotes: the user's first, by how many of the lesson's terms they have; else the latest session."""
    terms = set(words.terms(lesson.text))
    latest = {item.session: index for index, item in enumerate(lesson.evidence)}

    def rank(item: EvidenceView) -> tuple[int, int]:
        shared = len(terms.intersection(words.terms(item.quote))) if item.role == "user" else -1
        return -shared, -latest[item.session]

    return sorted(lesson.evidence, key=rank)


def start_of(text: str, chars: int) -> str:
    return text if len(text) <= chars else re.sub(r"\s+\S{0,20}\Z", "", text[:chars]) + " …"


def end_of(text: str, chars: int) -> str:
    return text if len(text) <= chars else "… " + re.sub(r"\A\S{0,20}\s+", "", text[-chars:])


def around_quote(evidence: EvidenceView, chars: int) -> tuple[str, str, str]:
    """A quote, with this much of its message on each side."""
    before, quote, after = evidence.message.partition(evidence.quote)
    if not quote:
        return "", evidence.quote, ""
    if evidence.role != "tool":
        return end_of(before, chars), quote, start_of(after, chars)
    # Of a command's output, the command and the quote's own lines are enough.
    command, *output = before.split("\n")
    lines = [
        start_of(command, chars),
        *["…"] * (len(output) > 1),
        *(end_of(one, chars) for one in output[-1:]),
    ]
    rest, _, below = after.partition("\n")
    return "\n".join(lines), quote, start_of(rest, chars) + "\n…" * bool(below.strip())
