"""The queues of lessons that wait for a decision."""

from typing import NamedTuple

from observer.core.model import Lesson, Status
from observer.store.lessons import Filter


class Queue(NamedTuple):
    label: str
    statuses: tuple[Status, ...] = ()  # none: whatever is in review

    def where(self, projects: list[str | None] | None = None, search: str = "") -> Filter:
        return Filter(statuses=self.statuses, in_review=not self.statuses, projects=projects, search=search)

    def keeps(self, lesson: Lesson) -> bool:
        """Whether a card that the user has in hand stays, though it may no longer fit their filter."""
        return lesson.in_review or lesson.status in self.statuses


QUEUES = {
    "review": Queue("To review"),
    "unclear": Queue("Needs evidence", (Status.NEEDS_EVIDENCE,)),
    "approved": Queue("Approved", (Status.APPROVED, Status.MATERIALIZED)),
}
# A decision on a selection is one transaction, which must not keep other writers waiting.
MOST_AT_ONCE = 100
