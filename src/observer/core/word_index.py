"""Finds the texts that share the rarest words with a query, with a bound on the work for each query."""

import heapq
from collections import defaultdict
from collections.abc import Iterable
from itertools import islice

from observer.core import words

_PREFIX_CHARS = 5  # so that "config" finds "configuration"
_MOST_HITS = 1000  # for one query; the rarest words come first, and decide the order anyway


class WordIndex:
    def __init__(self, texts: Iterable[str]) -> None:
        self._by_word: dict[str, list[int]] = defaultdict(list)
        for number, text in enumerate(texts):
            for word in _words(text):
                self._by_word[word].append(number)

    def closest(self, query: str, limit: int) -> list[tuple[float, int]]:
        """Return the scores and positions of the best texts. A word counts for more the fewer have it."""
        rarest_first = sorted((self._by_word.get(word, []) for word in _words(query)), key=len)
        hits = ((number, 1 / len(numbers)) for numbers in rarest_first for number in numbers)
        scores: dict[int, float] = defaultdict(float)
        for number, weight in islice(hits, _MOST_HITS):
            scores[number] += weight
        return heapq.nlargest(limit, zip(scores.values(), scores, strict=True))


def _words(text: str) -> Iterable[str]:
    return dict.fromkeys(term[:_PREFIX_CHARS] for term in words.terms(text))
