"""Where a review stops at first. A lesson that was taught only once is half as likely to be worth keeping."""

from typing import NamedTuple

from observer.config.phrases import Phrases
from observer.core.model import Lesson
from observer.core.text import counted
from observer.curator.stated_rules import asks_to_remember
from observer.store.lessons import Filter
from observer.store.store import Store

GO_ON_KEY = "."


class Split(NamedTuple):
    """A queue in the order of review, in two parts."""

    first: list[Lesson]
    rest: list[Lesson]  # held back until the user goes on

    @property
    def sentence(self) -> str:
        return f"{counted(len(self.rest), 'more rests', 'more rest')} on one remark." if self.rest else ""


def split(store: Store, where: Filter, *, was_short: bool = False) -> Split:
    """Hold back the candidates that rest on one remark, if another was taught in several sessions.

    An open review passes `was_short`, so that they stay back when the last repeated card is decided.
    A search holds nothing back.
    """
    lessons = store.lessons.find(where, "review")
    if where.search or not where.in_review:
        return Split(lessons, [])
    repeated = {lesson.id for lesson in lessons if not lesson.active and _sessions(store, lesson) > 1}
    if not repeated and not was_short:
        return Split(lessons, [])
    parts, phrases = Split([], []), Phrases(store.home)
    for lesson in lessons:
        is_first = lesson.id in repeated or _is_expected(store, lesson, phrases)
        (parts.first if is_first else parts.rest).append(lesson)
    return parts


def _sessions(store: Store, lesson: Lesson) -> int:
    return len({item.session for item in store.lessons.evidence(lesson.id) if item.session})


def _is_expected(store: Store, lesson: Lesson, phrases: Phrases) -> bool:
    """Return whether the user asked for this card, or it bears on what agents get now."""
    if lesson.active or lesson.origin in ("user", "imported") or lesson.made_from:
        return True
    if lesson.conflicts_with and any(rival.active for rival in store.lessons.several(lesson.conflicts_with)):
        return True
    typed = (item.message for item in store.lessons.evidence(lesson.id) if item.role == "user")
    return any(asks_to_remember(phrases, message) for message in typed)
