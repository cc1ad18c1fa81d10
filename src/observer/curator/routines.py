"""Sequences of commands that recur in a project, and may be worth a workflow."""

from observer.core.model import Event, digest
from observer.curator import failures

MIN_RUNS = 3


def find(commands: list[Event]) -> dict[int, list[list[Event]]]:
    """Runs of two to four different commands that all passed, by identity, where seen often enough."""
    by_session: dict[str, list[Event]] = {}
    for event in commands:
        if failures.actions(event.text):
            by_session.setdefault(event.session, []).append(event)
    runs: dict[tuple[str, ...], list[list[Event]]] = {}
    for events in by_session.values():
        shapes = [
            " && ".join(" ".join(words[:3]) for words in failures.actions(event.text)) for event in events
        ]
        for length in (4, 3, 2):
            for start in range(len(events) - length + 1):
                shape, run = tuple(shapes[start : start + length]), events[start : start + length]
                if len(set(shape)) == length and all(event.outcome == "passed" for event in run):
                    runs.setdefault(shape, []).append(run)
    found = {}
    covered: set[str] = set()
    for shape, seen in sorted(runs.items(), key=lambda item: (-len(item[0]), -len(item[1]))):
        # Test, lint and commit recur in every order and company. One of their sequences is enough.
        steps = {command for step in shape for command in step.split(" && ")}
        if len(seen) >= MIN_RUNS and 2 * len(steps & covered) < len(steps):
            covered |= steps
            found[digest("routine", *shape)] = seen
    return found
