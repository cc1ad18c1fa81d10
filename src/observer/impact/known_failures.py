"""Finds the fixes for a failure without trying every fix on it."""

from collections import Counter

from observer.core import shell, words
from observer.core.model import Event, Lesson
from observer.lessons.render.snapshot import failure_signature
from observer.recall.selection import is_same_failure


class KnownFailures:
    def __init__(self, fixes: list[Lesson]) -> None:
        self._fixes = [fix for fix in fixes if fix.fix]
        self._by_error: dict[str, dict[str, list[int]]] = {}  # then by program
        self._unexplained: dict[str, Lesson] = {}
        for index, fix in enumerate(self._fixes):
            program, error = failure_signature(fix)
            if error:
                self._by_error.setdefault(error, {}).setdefault(program, []).append(index)
            elif fix.fix:
                self._unexplained.setdefault(fix.fix.failed, fix)
        uses = Counter(term for error in self._by_error for term in error.split())
        self._by_term: dict[str, list[str]] = {}
        for error in self._by_error:
            # Most of an error's terms have to recur, so one of its rarest fifth does.
            terms = sorted(error.split(), key=uses.__getitem__)
            for term in terms[: len(terms) // 5 + 1]:
                self._by_term.setdefault(term, []).append(error)

    def matching(self, event: Event) -> list[Lesson]:
        """The fixes that the hook would give for this failure, in the order in which they were given."""
        if not event.failed or not self._by_term:
            return []
        terms = set(words.stems(event.output))
        likely = {error for term in terms for error in self._by_term.get(term, ())}
        programs = [command[0] for command in shell.commands(event.text)] if likely else []
        found: set[int] = set()
        for error in likely:
            by_program = self._by_error[error]
            fits_any_program = is_same_failure("", error, [], terms)
            for program in by_program if fits_any_program else programs:
                if fits_any_program or is_same_failure(program, error, programs, terms):
                    found.update(by_program.get(program, ()))
        return [self._fixes[index] for index in sorted(found)]

    def best(self, failures: list[Event]) -> Lesson | None:
        """A fix for one of them. One that names no error is known by its command."""
        for event in failures:
            if fix := next(iter(self.matching(event)), None) or self._unexplained.get(event.text):
                return fix
        return None
