"""Where the user is in review's queue, which card they chose, and what they have selected."""

from observer.core.model import Lesson
from observer.lessons import views
from observer.lessons.actions import review_fingerprint
from observer.review import cards
from observer.review.decisions import MOST_AT_ONCE, Queue
from observer.store.store import Store


class Position:
    def __init__(self, store: Store, queue: Queue, projects: list[str | None] | None) -> None:
        self._store, self.queue = store, queue
        self.shown: views.LessonDetail | None = None  # the current card, as it is on the screen
        self._chosen: list[str] | None = None  # the id of the card that the user moved to; empty at the end
        self._has_gone_on = False
        self.filter(projects, "")

    def filter(self, projects: list[str | None] | None, search: str) -> None:
        self.projects, self.search = projects, search
        self.order: list[str] = []  # decided ones too, so that an undo puts a card back in its place
        self.index = 0
        self.selected: dict[str, str] = {}  # each id, with its card's fingerprint when it was selected
        self._reload()

    def refresh(self) -> bool:
        """Read the current lesson, and the queue if it changed. Return whether it is another lesson."""
        earlier = self.shown and self.shown.id
        if self._is_out_of_date():
            self._reload()
        self.shown = views.detail(self._store, self.current) if self.current else None
        return earlier != (self.shown and self.shown.id)

    def _is_out_of_date(self) -> bool:
        if self._loaded != self._store.revision():
            return True
        # A lesson can change without a history line, and a decision on the old copy would be refused.
        return self.current is not None and self.current != self._store.lessons.get(self.current.id)

    def refresh_queue(self) -> None:
        """Read the queue again, but not the current card: if that has changed, a decision is refused."""
        if self.current:
            self._reload(self.current)
        else:
            self.refresh()

    def _reload(self, *kept: Lesson) -> None:
        """Add new lessons at the end, and drop those that were decided, here or elsewhere, unless `kept`."""
        self._loaded = None if kept else self._store.revision()  # None makes `refresh` read it again
        where, is_start = self.queue.where(self.projects, self.search), not self.order
        if not self._has_gone_on and (is_start or self.held_back):
            matching, rest = cards.hold_back(self._store, where, was_short=not is_start)
        else:
            matching, rest = self._store.lessons.find(where, "review"), []
        found = {lesson.id: lesson for lesson in matching}
        self.order = list(dict.fromkeys([*self.order, *found]))
        others = self._store.lessons.several(name for name in self.order if name not in found)
        found |= {lesson.id: lesson for lesson in [*filter(self.queue.keeps, others), *kept]}
        self.waiting: dict[str, Lesson] = {name: found[name] for name in self.order if name in found}
        self.held_back: list[Lesson] = [lesson for lesson in rest if lesson.id not in found]
        if self.selected and found.keys().isdisjoint(self.selected):
            self._chosen = None  # or a key for the selection would decide the current card
        self.selected = {name: seen for name, seen in self.selected.items() if name in found}
        self._skip_decided()
        if is_start:
            self.choose()

    def _skip_decided(self) -> None:
        while self.index < len(self.order) and self.order[self.index] not in self.waiting:
            self.index += 1

    @property
    def current(self) -> Lesson | None:
        """None after the last card."""
        return self.waiting[self.order[self.index]] if self.index < len(self.order) else None

    @property
    def held_back_sentence(self) -> str:
        return cards.held_back_sentence(self.held_back)

    def choose(self) -> None:
        self._chosen = self.order[self.index : self.index + 1]

    @property
    def is_chosen(self) -> bool:
        """False if the user did not move here: their lesson left the queue, or this one just arrived."""
        return self._chosen == self.order[self.index : self.index + 1]

    def forward(self) -> None:
        self.index = min(self.index + 1, len(self.order))
        self._skip_decided()
        self.choose()

    def back(self) -> None:
        earlier = (index for index in reversed(range(self.index)) if self.order[index] in self.waiting)
        self.index = next(earlier, self.index)
        self.choose()

    def go_on(self) -> None:
        """Add the cards that were held back to the end of the queue."""
        self._has_gone_on = True
        self._reload()
        self.choose()

    def pass_decided(self, lessons: list[Lesson]) -> None:
        """Choose the next card of the queue as the user saw it, if their decision removed the current one."""
        for lesson in lessons:
            if not self.queue.keeps(lesson):
                self.waiting.pop(lesson.id, None)
                self.selected.pop(lesson.id, None)
        self._skip_decided()
        self.choose()

    def go_to(self, lessons: list[Lesson]) -> None:
        """Go to the first of these, wherever the queue or the filter would have put them."""
        if ids := [lesson.id for lesson in lessons if self.queue.keeps(lesson)]:
            self.order[self.index : self.index] = [name for name in ids if name not in self.order]
            self.index, self._loaded = min(map(self.order.index, ids)), None
            self.choose()

    def toggle(self, shown: views.LessonDetail) -> None:
        if not self.selected.pop(shown.id, None):
            self.selected[shown.id] = shown.seen

    def toggle_all(self) -> None:
        lessons = list(self.waiting.values())[:MOST_AT_ONCE]
        if all(lesson.id in self.selected for lesson in lessons):
            lessons = []
        self.selected = {lesson.id: review_fingerprint(self._store, lesson) for lesson in lessons}

    def unselect_changed(self) -> None:
        """Unselect the lessons that changed since they were selected, and go to the first of them."""
        changed = []
        for lesson in self._store.lessons.several(self.selected):
            if review_fingerprint(self._store, lesson) != self.selected[lesson.id]:
                del self.selected[lesson.id]
                changed.append(lesson)
        self.go_to(changed)

    def clear(self) -> None:
        """Clear the selection; or, if there is none, the search. The cursor stays on its card."""
        if self.search and not self.selected:
            current, chosen = self.current, self._chosen
            self.filter(self.projects, "")
            self.go_to([current] if current else [])
            self._chosen = chosen
        self.selected = {}
