"""Chooses what a model sees. Every typed message is in a window; no keyword decides that."""

import re
from collections import Counter
from collections.abc import Iterator
from itertools import pairwise

from msgspec import Struct

from observer.config.phrases import Phrases
from observer.core.agents import INSTRUCTION_FILES
from observer.core.model import Event, digest
from observer.curator import failures
from observer.store.sessions import Session

SAID_CHARS, COMMAND_CHARS, STEP_CHARS, WHOLE = 350, 400, 120, 10_000
ACTIONS_BEFORE = 2
ROUTINE_RUNS = 3
# From this many failed calls on, a window is sent in halves.
SPLIT_AT_FAILED_ATTEMPTS = 2
_ABOUT_INSTRUCTIONS = re.compile(r"(?i)\b(?:claude|agents|gemini)(?:\.local)?\.md|\bmemory\b|\bmemori[sz]e")


class Line(Struct):
    event: Event
    chars: int  # how much of its text is shown
    is_new: bool
    confirmed: bool = False

    @property
    def size(self) -> int:
        output = len(self.event.output) if self.shows_output else 0
        return min(len(self.event.text), self.chars) + min(output, self.chars) + 40

    @property
    def shows_output(self) -> bool:
        return self.chars > STEP_CHARS


class Passage(Struct):
    """The smallest part of a window: at most one typed message, with what led up to it."""

    session: Session
    lines: list[Line]
    routine: int = 0  # for a repeated sequence of commands: its identity, and how often it ran
    runs: int = 0
    continues: bool = False  # the next passage completes it, so they stay together where they can

    @property
    def size(self) -> int:
        return sum(line.size for line in self.lines)

    @property
    def failed_attempts(self) -> int:
        return max((line.event.failed_attempts for line in self.lines if line.is_new), default=0)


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


def passages(
    session: Session, events: list[Event], fresh: set[int], confirmed: set[int], limit: int
) -> list[Passage]:
    shown: dict[int, int] = {}
    spans: list[tuple[int, int]] = []
    position = {event.key: index for index, event in enumerate(events)}

    def show(event: Event, chars: int) -> None:
        shown[event.key] = min(max(shown.get(event.key, 0), chars), limit // 2)

    typed = [index for index, event in enumerate(events) if event.kind == "user"]
    for previous, index, following in zip([-1, *typed], typed, [*typed[1:], len(events)], strict=False):
        if events[index].key not in fresh:
            continue
        show(events[index], WHOLE)
        turn = events[previous + 1 : index]
        said = [event for event in turn if event.kind == "agent"]
        for event in [event for event in turn if event.kind in ("command", "edit", "skill")][
            -ACTIONS_BEFORE:
        ]:
            show(event, STEP_CHARS)
        for event in said[-1:]:
            show(event, SAID_CHARS)
        if _ABOUT_INSTRUCTIONS.search(events[index].text):  # "add this to AGENTS.md" says nothing by itself
            edits = [
                e for e in events[index:following] if e.kind == "edit" and e.text.endswith(INSTRUCTION_FILES)
            ]
            for event in said[-12:] + edits:
                show(event, WHOLE)
            spans += [(index, position[edit.key]) for edit in edits]
    for episode in failures.episodes(events):
        if episode.failure.key in fresh or (episode.passed and episode.passed.key in fresh):
            for step in episode.steps:
                show(step, STEP_CHARS)
            for event in filter(None, (episode.failure, episode.passed)):
                show(event, COMMAND_CHARS)
                spans.append((position[episode.failure.key], position[event.key]))

    found = [Passage(session, [])]
    for index, event in enumerate(events):
        if event.key in shown:
            line = Line(event, shown[event.key], event.key in fresh, event.key in confirmed)
            if found[-1].lines and (
                found[-1].lines[-1].event.kind == "user" or found[-1].size + line.size > limit
            ):
                found[-1].continues = event.kind == "user" or any(
                    start < index <= end for start, end in spans
                )
                found.append(Passage(session, []))
            found[-1].lines.append(line)
    return _without_idle(found)


def _without_idle(found: list[Passage]) -> list[Passage]:
    """Merge each passage that has no new event into a neighbour, so that it never costs a call."""
    kept: list[Passage] = []
    carried: list[Line] = []
    for passage in found:
        if any(line.is_new for line in passage.lines):
            passage.lines[:0], carried = carried, []
            kept.append(passage)
        else:
            carried += passage.lines
    if kept:
        kept[-1].lines += carried
    return kept


def routines(commands: list[Event]) -> dict[int, list[list[Event]]]:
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
    covered: Counter[str] = Counter()
    for shape, seen in sorted(runs.items(), key=lambda item: (-len(item[0]), -len(item[1]))):
        if len(seen) >= ROUTINE_RUNS and not all(covered[step] for step in shape):
            covered.update(shape)
            found[digest("routine", *shape)] = seen
    return found


def pack(project_id: str, found: list[Passage], limit: int) -> list[Window]:
    """Fill windows in the given order. What has failed before stays apart, to hold up nothing else."""
    windows: list[Window] = []
    for failed_attempts in sorted({passage.failed_attempts for passage in found}):
        packed: list[Window] = []
        room = 0
        for group in _groups(
            [passage for passage in found if passage.failed_attempts == failed_attempts], limit
        ):
            size = sum(passage.size for passage in group)
            if size > room:
                packed.append(Window(project_id, []))
                room = limit
            packed[-1].passages += group
            room -= size
        windows += (
            [half for window in packed for half in window.halves()]
            if failed_attempts >= SPLIT_AT_FAILED_ATTEMPTS
            else packed
        )
    return windows


def _groups(found: list[Passage], limit: int) -> Iterator[list[Passage]]:
    group: list[Passage] = []
    for passage in found:
        if group and (not group[-1].continues or sum(one.size for one in group) + passage.size > limit):
            yield group
            group = []
        group.append(passage)
    if group:
        yield group
