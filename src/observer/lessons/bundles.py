"""Withdraws the "About X: …" candidates that format 1 made from corrections that shared a word."""

from observer.core.model import Status
from observer.lessons import reversals
from observer.lessons.ledger import acting
from observer.store.lessons import Filter
from observer.store.store import Store


def withdraw(store: Store) -> None:
    for lesson in store.lessons.find(Filter(statuses=[Status.PENDING, Status.NEEDS_EVIDENCE])):
        made = store.history.of(lesson.id)[:1] if lesson.replaces else []
        if any((one.action, one.actor) == ("evolve", "curator") for one in made) and reversals.is_untouched(
            store, lesson
        ):
            with acting(store, "curator") as ledger:
                lesson.status = Status.ARCHIVED
                ledger.record(lesson, "withdraw", "it only joined corrections that share a word")
