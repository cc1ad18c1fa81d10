"""Which lessons were made from which, since each of those may repeat the words of its sources."""

from collections import defaultdict
from collections.abc import Iterable

from observer.core import words
from observer.core.model import Lesson
from observer.store.changes import Erasure
from observer.store.lessons import Filter
from observer.store.store import Store


class Lineage:
    def __init__(self, store: Store) -> None:
        self.lessons = {one.id: one for one in store.lessons.find(Filter(), "newest")[::-1]}
        self.sources: dict[str, set[str]] = defaultdict(set)
        self._followers: dict[str, set[str]] = defaultdict(set)  # those that go when this one does
        for lesson in self.lessons.values():
            for source in (*lesson.replaces, lesson.promoted_from, lesson.refines):
                self._link(source, lesson.id)
            # A retired duplicate or earlier wording is the same lesson in other words.
            if lesson.merged_into and not lesson.live:
                self._followers[lesson.merged_into].add(lesson.id)
            if (earlier := self.lessons.get(lesson.refines)) and not earlier.live:
                self._followers[lesson.id].add(earlier.id)
        # Accepting a lesson beside its sources drops its links, and an undo may delete a source.
        erasure = Erasure(store.database)
        for source, made in erasure.made_from():
            self._link(source, made)
        for older, newer in erasure.sharing_a_quote():
            wordings = map(words.normal, (self.lessons[older].text, *erasure.earlier_texts(older)))
            if any(one in words.normal(self.lessons[newer].text) for one in wordings):
                self._link(older, newer)

    def with_derived(self, ids: Iterable[str]) -> list[Lesson]:
        """These lessons, then all that were made from them in any number of steps."""
        found = list(dict.fromkeys(ids))
        seen = set(found)
        for one in found:
            found += sorted(self._followers[one] - seen)
            seen |= self._followers[one]
        return [self.lessons[one] for one in found if one in self.lessons]

    def _link(self, source: str, made: str) -> None:
        if source in self.lessons and made in self.lessons:
            self.sources[made].add(source)
            self._followers[source].add(made)
