"""Packs passages into windows: what a model is sent in one call."""

from collections.abc import Iterator
from itertools import pairwise

from msgspec import Struct

from observer.config.phrases import Phrases
from observer.core.model import Event
from observer.curator.passages import Passage

# From this many failed calls on, a window is sent in halves.
SPLIT_AT_FAILED_ATTEMPTS = 2
# Given more typed messages at once, a model reports the clearest few lessons and passes over the rest.
MAX_MESSAGES = 28


class Window(Struct):
    project_id: str
    passages: list[Passage]

    @property
    def events(self) -> list[Event]:
        return [line.event for passage in self.in_order() for line in passage.lines]

    @property
    def new_events(self) -> list[Event]:
        return [line.event for passage in self.passages for line in passage.lines if line.is_new]

    @property
    def size(self) -> int:
        return sum(passage.size for passage in self.passages)

    @property
    def failed_attempts(self) -> int:
        return max(passage.failed_attempts for passage in self.passages)

    def in_order(self) -> list[Passage]:
        return sorted(
            self.passages,
            key=lambda passage: (bool(passage.routine), passage.session.started_at, passage.session.id),
        )

    def halves(self) -> list["Window"]:
        middle = len(self.passages) // 2
        return [
            Window(self.project_id, part) for part in (self.passages[:middle], self.passages[middle:]) if part
        ]


def confirmed_messages(events: list[Event], phrases: Phrases) -> set[int]:
    """The typed messages whose result the user's next message approved."""
    typed = [event for event in events if event.kind == "user"]
    return {one.key for one, after in pairwise(typed) if phrases.confirms(after.text)}


def pack(project_id: str, found: list[Passage], limit: int) -> list[Window]:
    """Fill windows in the given order. What has failed before stays apart, to hold up nothing else."""
    windows: list[Window] = []
    for failed_attempts in sorted({passage.failed_attempts for passage in found}):
        packed: list[Window] = []
        room = messages_left = 0
        for group in _groups([one for one in found if one.failed_attempts == failed_attempts], limit):
            size = sum(passage.size for passage in group)
            messages = sum(passage.messages for passage in group)
            if size > room or messages > messages_left:
                packed.append(Window(project_id, []))
                room, messages_left = limit, MAX_MESSAGES
            packed[-1].passages += group
            room -= size
            messages_left -= messages
        if failed_attempts >= SPLIT_AT_FAILED_ATTEMPTS:
            packed = [half for window in packed for half in window.halves()]
        windows += packed
    return windows


def _groups(found: list[Passage], limit: int) -> Iterator[list[Passage]]:
    """Runs of passages that belong in one window, as far as they fit."""
    group: list[Passage] = []
    size = messages = 0
    for passage in found:
        is_full = size + passage.size > limit or messages + passage.messages > MAX_MESSAGES
        if group and (not group[-1].continues or is_full):
            yield group
            group, size, messages = [], 0, 0
        group.append(passage)
        size += passage.size
        messages += passage.messages
    if group:
        yield group
