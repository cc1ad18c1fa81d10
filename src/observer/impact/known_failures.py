"""Finds the fixes for a failure without trying every fix on it."""

from collections import Counter

from observer.core import shell, words
from observer.core.model import Event, Lesson
from observer.lessons.render.publish import failure_signature
from observer.recall import selection


class KnownFailures:
    def __init__(self, fixes: list[Lesson]) -> None:
        self._fixes = [(fix, failure_signature(fix)) for fix in fixes if fix.fix]
        uses = Counter(term for _, (_, error) in self._fixes for term in error.split())
        self._by_term: dict[str, list[int]] = {}
        for index, (_, (_, error)) in enumerate(self._fixes):
            # Most of an error's terms have to recur, so one of its rarest fifth does.
            terms = sorted(error.split(), key=uses.__getitem__)
            for term in terms[: len(terms) // 5 + 1]:
                self._by_term.setdefault(term, []).append(index)
        self._unexplained = {fix.fix.failed: fix for fix, (_, error) in self._fixes if fix.fix and not error}

    def matching(self, event: Event) -> list[Lesson]:
        """The fixes that the hook would give for this failure, in the order in which they were given."""
        if not event.failed or not self._by_term:
            return []
        terms = set(words.stems(event.output))
        likely = [self._fixes[i] for i in sorted({i for term in terms for i in self._by_term.get(term, ())})]
        programs = [command[0] for command in shell.commands(event.text)] if likely else []
        return [fix for fix, signature in likely if selection.is_same_failure(*signature, programs, terms)]

    def best(self, failures: list[Event]) -> Lesson | None:
        """A fix for one of them. One that names no error is known by its command."""
        for event in failures:
            if fix := next(iter(self.matching(event)), None) or self._unexplained.get(event.text):
                return fix
        return None
