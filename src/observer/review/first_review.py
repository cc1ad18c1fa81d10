"""Which candidates review shows first. A lesson that was taught only once is half as often worth keeping."""

from typing import NamedTuple

from observer.config.phrases import Phrases
from observer.core.model import Lesson
from observer.core.text import counted
from observer.curator.stated_rules import asks_to_remember
from observer.lessons import succession
from observer.store.lessons import Filter
from observer.store.store import Store

GO_ON_KEY = "."


class Split(NamedTuple):
    """A queue in the order of review, in two parts."""

    first: list[Lesson]
    rest: list[Lesson]  # held back until the user goes on

    @property
    def sentence(self) -> str:
        outdated = sum(bool(lesson.outdated) for lesson in self.rest)
        single = len(self.rest) - outdated
        parts = [
            f"{counted(single, 'more rests', 'more rest')} on one remark." if single else "",
            f"{outdated:,} more may be out of date." if outdated else "",
        ]
        return " ".join(filter(None, parts))


def split(store: Store, where: Filter, *, was_short: bool = False) -> Split:
    """Hold back the candidates that were taught only once or may be out of date, if another was repeated.

    An open review passes `was_short`, so that they stay back when the last repeated one is decided.
    A search holds nothing back.
    """
    lessons = store.lessons.find(where, "review")
    if where.search or not where.in_review:
        return Split(lessons, [])
    sessions = store.lessons.sessions(one.id for one in lessons if not one.active and not one.outdated)
    repeated = {lesson_id for lesson_id, count in sessions.items() if count > 1}
    if not repeated and not was_short:
        return Split(lessons, [])
    parts, phrases = Split([], []), Phrases(store.home)
    for lesson in lessons:
        is_first = lesson.id in repeated or _is_expected(store, lesson, phrases)
        (parts.first if is_first else parts.rest).append(lesson)
    return parts


def _is_expected(store: Store, lesson: Lesson, phrases: Phrases) -> bool:
    """Return whether the user asked for this lesson, or it affects what agents get now."""
    if lesson.active or lesson.outdated:
        return lesson.active
    if lesson.origin in ("user", "imported") or lesson.made_from:
        return True
    if lesson.conflicts_with and any(rival.active for rival in succession.rivals(store, lesson)):
        return True
    typed = (item.message for item in store.lessons.evidence(lesson.id) if item.role == "user")
    return any(asks_to_remember(phrases, message) for message in typed)
