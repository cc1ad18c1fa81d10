"""Which known fixes fit a command's failure."""

from observer.core import shell, words

TYPE_CHECKING = False
if TYPE_CHECKING:
    from observer.recall.snapshot import Snapshot

FIXES_PER_FAILURE = 3
LEAD = "A fix for this failure is known (from observer):"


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


def for_failure(
    snapshot: "Snapshot", project: str, command: str, output: str, *, known_to_fail: bool
) -> list[int]:
    programs = [program for program, *_ in shell.commands(command)]
    seen = set(words.stems(output[:3000] + "\n" + output[-3000:]))
    numbers = {
        number
        for program, error, number in snapshot.rows("fixes", project)
        # `cat` of a log that holds the error is no failure.
        if (known_to_fail or program in programs) and is_same_failure(program, error, programs, seen)
    }
    return sorted(numbers.intersection(snapshot.pool(project)))[:FIXES_PER_FAILURE] if numbers else []
