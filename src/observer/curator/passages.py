"""Chooses what a model sees of a session. Every typed message is shown; no keyword decides that."""

import re
from itertools import accumulate, takewhile

from msgspec import Struct

from observer.agents.spec import INSTRUCTION_FILES
from observer.core.model import Event
from observer.curator import failures
from observer.curator.shortening import ends, items_named, without_logs
from observer.store.events import Session

# How many characters are shown from the start and from the end of a text.
Room = tuple[int, int]
NOTHING, BRIEF, TURN_END, TURN, FULL, WHOLE = (0, 0), (120, 0), (0, 160), (180, 240), (400, 200), (6000, 2000)
ACTIONS_BEFORE = 3
STEPS_AFTER_UNCURED = 3
ROUTE_STEPS = 6
SHORT_REPLY_CHARS = 12  # "yes", "2", "commit": it answers the end of the agent's turn
_TAG_CHARS = 40
_ABOUT_INSTRUCTIONS = re.compile(r"(?i)\b(?:claude|agents|gemini)(?:\.local)?\.md|\bmemory\b|\bmemori[sz]e")


class Line(Struct):
    event: Event
    text: str  # as much as is shown
    output: str
    is_new: bool
    confirmed: bool = False

    @property
    def size(self) -> int:
        return len(self.text) + len(self.output) + _TAG_CHARS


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
    def messages(self) -> int:
        return sum(line.is_new and line.event.kind == "user" for line in self.lines)

    @property
    def failed_attempts(self) -> int:
        return max((line.event.failed_attempts for line in self.lines if line.is_new), default=0)


class _Choice:
    """The events of one session that are shown, and how much of each."""

    def __init__(self, events: list[Event], fresh: set[int]) -> None:
        self.rooms: dict[int, tuple[Room, Room]] = {}  # for its text and for its output
        self.replies: dict[int, str] = {}  # for the end of an agent's turn, what the user answered
        self._events, self._fresh = events, fresh
        self._position = {event.key: index for index, event in enumerate(events)}
        self._span_edges = [0] * (len(events) + 1)
        typed = [index for index, event in enumerate(events) if event.kind == "user"]
        for previous, index, following in zip([-1, *typed], typed, [*typed[1:], len(events)], strict=False):
            if events[index].key in fresh:
                self._show_message(events[index], events[previous + 1 : index], events[index:following])
        self._show_failures()

    def within_span(self) -> list[int]:
        """For each event, whether it belongs in one window with the event before it."""
        return list(accumulate(self._span_edges))

    def _show(self, event: Event, text: Room, output: Room = NOTHING) -> None:
        known = self.rooms.get(event.key, (NOTHING, NOTHING))
        self.rooms[event.key] = max(known[0], text, key=sum), max(known[1], output, key=sum)

    def _span(self, first: Event, last: Event) -> None:
        self._span_edges[self._position[first.key] + 1] += 1
        self._span_edges[self._position[last.key] + 1] -= 1

    def _show_message(self, message: Event, turn: list[Event], sequel: list[Event]) -> None:
        self._show(message, WHOLE, TURN)  # its output is what was pasted into it
        said = [event for event in turn if event.kind == "agent"]
        is_short = len(message.text.encode()) <= SHORT_REPLY_CHARS
        for event in said[-1:]:
            self._show(event, TURN_END if is_short else TURN)
            self.replies[event.key] = message.text
        self._show_actions(turn, 1 if is_short else ACTIONS_BEFORE)
        if _ABOUT_INSTRUCTIONS.search(message.text):  # "add this to AGENTS.md" says nothing by itself
            for event in said[-12:]:
                self._show(event, WHOLE if event in said[-3:] else TURN)
            for edit in (
                one for one in sequel if one.kind == "edit" and one.text.endswith(INSTRUCTION_FILES)
            ):
                self._show(edit, BRIEF, WHOLE)
                self._span(message, edit)

    def _show_actions(self, events: list[Event], most: int) -> None:
        """The last few that differ and do more than look."""
        shown: set[str] = set()
        for event in reversed(events):
            if len(shown) < most and event.text not in shown and _is_action(event):
                shown.add(event.text)
                self._show(event, BRIEF)

    def _show_failures(self) -> None:
        retried: set[int] = set()
        cured_by_edits: set[str] = set()
        for episode in failures.episodes(self._events):
            failure, passed = episode.failure, episode.passed
            if failure.key not in self._fresh and not (passed and passed.key in self._fresh):
                continue
            commands = [step for step in episode.steps if step.kind == "command" and _is_action(step)]
            edits = [step for step in episode.steps if step.kind == "edit"]
            retries = [one for one in commands if one.failed and failures.is_same(failure.text, one.text)]
            if passed and edits and retries == commands and failures.is_same(failure.text, passed.text):
                # The everyday loop of edit and test. It is seldom a lesson, so once a session is enough.
                if failure.key not in retried and failures.bare(failure.text) not in cured_by_edits:
                    cured_by_edits.add(failures.bare(failure.text))
                    self._show(failure, BRIEF, TURN)
                    self._show_actions([*edits, passed], 3)
                    self._span(failure, passed)
            elif failure.output or _is_action(failure):
                if not (edits and failure.key in retried):
                    self._show(failure, FULL, TURN)
                    self._show_actions(edits if passed else [], 2)
                for step in commands if passed else commands[:STEPS_AFTER_UNCURED]:
                    self._show(step, BRIEF if step in retries else FULL)  # any of them may be the cure
                # Another route may have led around the failure, and its check comes last.
                for step in takewhile(lambda one: not one.failed, commands[:ROUTE_STEPS]):
                    self._show(step, BRIEF)
                if passed:
                    self._show(passed, FULL)
                    self._span(failure, passed)
            retried.update(one.key for one in retries if edits)


def _is_action(event: Event) -> bool:
    return event.kind in ("edit", "skill") or (event.kind == "command" and bool(failures.actions(event.text)))


def of_session(
    session: Session, events: list[Event], fresh: set[int], confirmed: set[int], limit: int, roots: list[str]
) -> list[Passage]:
    """`limit` is a window's room. An edit's path is shown from the one of `roots` that it is in."""
    choice = _Choice(events, fresh)
    within_span = choice.within_span()
    found, size = [Passage(session, [])], 0
    for index, event in enumerate(events):
        if event.key not in choice.rooms:
            continue
        text = without_logs(event.text) if event.kind == "user" else event.text
        if event.kind == "edit":
            text = next((text[len(root) + 1 :] for root in roots if text.startswith(root + "/")), text)
        text_room, output_room = choice.rooms[event.key]
        output = _cut(event.output, output_room, limit) if output_room != NOTHING else ""
        text = _cut(text, text_room, limit, choice.replies.get(event.key, ""))
        line = Line(event, text, output, event.key in fresh, event.key in confirmed)
        if found[-1].lines and (found[-1].lines[-1].event.kind == "user" or size + line.size > limit):
            found[-1].continues = event.kind == "user" or within_span[index] > 0
            found.append(Passage(session, []))
            size = 0
        found[-1].lines.append(line)
        size += line.size
    return _without_idle(found)


def _cut(text: str, room: Room, limit: int, reply: str = "") -> str:
    """A text takes at most two thirds of a window, however small that is."""
    share = min(1, limit * 2 / 3 / sum(room))
    head, tail = int(room[0] * share), int(room[1] * share)
    return ends(text, head, tail, items_named(text, reply) if share == 1 else [])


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
