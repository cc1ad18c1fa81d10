"""How well lessons match a prompt."""

import marshal

from observer.core import words

TYPE_CHECKING = False
if TYPE_CHECKING:
    from observer.recall.snapshot import Snapshot

PROMPT_CHARS = 2000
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


def weighted(users: dict[str, list[int]]) -> dict[str, tuple[float, list[int]]]:
    """For the snapshot: each search word with its weight, and the lessons that have it."""
    everyday = set(words.stems(_EVERYDAY))
    return {term: (0.5 if term in everyday else 1.0, numbers) for term, numbers in users.items()}


def matches(snapshot: "Snapshot", pool: list[int], prompt: str) -> dict[int, float]:
    """The lessons that share a word with the prompt, by rank, each with its score.

    From a score of 1 a lesson bears on the prompt: its rarer words make up a fair share of it.
    """
    asked, index, members = set(words.terms(prompt[:PROMPT_CHARS])), snapshot.part("terms"), set(pool)
    weights: dict[int, float] = {}
    for term in sorted(index.keys() & asked):
        weight, numbers = marshal.loads(index[term])
        users = members.intersection(numbers)
        weight *= max(len(users), 1) ** -0.25
        for number in users:
            weights[number] = weights.get(number, 0) + weight
    # With few lessons, a chance overlap is unlikely, so less is asked of one.
    needed = MIN_SCORE * min(1, len(pool) / TUNED_FOR_LESSONS) ** 0.15 * max(len(asked), 3) ** 0.5
    counts = snapshot.part("term_counts")
    # The length is capped, so that the curator's search words do not count against a lesson.
    divisors = [needed * count**0.25 for count in range(8)]
    return {
        number: weights[number] / divisors[counts[number] if counts[number] < 7 else 7]
        for number in sorted(weights)
    }
