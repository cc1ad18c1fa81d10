"""Where the user is in the queue, and what they have selected."""

from observer.core.model import Lesson
from observer.lessons import views
from observer.review import cards
from observer.review.decisions import MOST_AT_ONCE, Queue
from observer.store.store import Store


class Position:
    def __init__(self, store: Store, queue: Queue, projects: list[str | None] | None) -> None:
        self._store, self.queue = store, queue
        self.shown: views.LessonDetail | None = None  # the current card, as it is on the screen
        self.filter(projects, "")

    def filter(self, projects: list[str | None] | None, search: str) -> None:
        self.projects, self.search = projects, search
        self.order: list[str] = []  # decided ones too, so that an undo puts a card back in its place
        self.index = 0
        self.selected: dict[str, str] = {}  # each id, with its card's fingerprint when it was selected
        self.waiting: dict[str, Lesson] = {}

    def refresh(self) -> bool:
        """Read the queue and the current card afresh. Return whether it is another card than before."""
        earlier = self.shown and self.shown.id
        self._reload()
        self.shown = views.detail(self._store, self.current) if self.current else None
        return earlier != (self.shown and self.shown.id)

    def refresh_queue(self) -> None:
        """Read the queue afresh, but not the current card: if that has changed, a decision is refused."""
        if self.current:
            self._reload(self.current)
        else:
            self.refresh()

    def _reload(self, *held: Lesson) -> None:
        """Arrivals join the end, and lessons that were settled, here or elsewhere, are passed over."""
        lessons = self._store.lessons
        matching = {
            one.id: one for one in lessons.find(self.queue.where(self.projects, self.search), "review")
        }
        self.order = list(dict.fromkeys([*self.order, *matching]))
        others = lessons.several(one for one in self.order if one not in matching)
        found = (
            matching
            | {one.id: one for one in others if self.queue.keeps(one)}
            | {one.id: one for one in held}
        )
        self.waiting = {one: found[one] for one in self.order if one in found}
        self.selected = {one: seen for one, seen in self.selected.items() if one in found}
        self._stop_at_a_waiting_one()

    def _stop_at_a_waiting_one(self) -> None:
        while self.index < len(self.order) and self.order[self.index] not in self.waiting:
            self.index += 1

    @property
    def current(self) -> Lesson | None:
        """None after the last card."""
        return self.waiting[self.order[self.index]] if self.index < len(self.order) else None

    def forward(self) -> None:
        self.index = min(self.index + 1, len(self.order))
        self._stop_at_a_waiting_one()

    def back(self) -> None:
        earlier = (index for index in reversed(range(self.index)) if self.order[index] in self.waiting)
        self.index = next(earlier, self.index)

    def go_to(self, lessons: list[Lesson]) -> None:
        """Go to the first of these, wherever the queue or the filter would have put them."""
        ids = [one.id for one in lessons if self.queue.keeps(one)]
        self.order[self.index : self.index] = [one for one in ids if one not in self.order]
        self.index = min(map(self.order.index, ids), default=self.index)

    def toggle(self, shown: views.LessonDetail) -> None:
        if not self.selected.pop(shown.id, None):
            self.selected[shown.id] = cards.fingerprint(shown)

    def toggle_all(self) -> None:
        lessons = list(self.waiting.values())[:MOST_AT_ONCE]
        if all(one.id in self.selected for one in lessons):
            lessons = []
        self.selected = {one.id: self._fingerprint(one) for one in lessons}

    def unselect_changed(self) -> None:
        """Those that changed since they were selected have to be read again, so go to the first."""
        lessons = self._store.lessons.several(self.selected)
        changed = [one for one in lessons if self._fingerprint(one) != self.selected[one.id]]
        for one in changed:
            del self.selected[one.id]
        self.go_to(changed)

    def clear(self) -> None:
        """Clear the selection; or, if there is none, the search."""
        if self.search and not self.selected:
            self.filter(self.projects, "")
        self.selected = {}

    def _fingerprint(self, lesson: Lesson) -> str:
        return cards.fingerprint(views.detail(self._store, lesson))
