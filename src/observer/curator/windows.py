"""Chooses what a model sees of a session, and packs it into windows: what it is sent in one call.

Every typed message is shown; no keyword decides that.
"""

import re
from collections.abc import Sequence
from itertools import groupby, pairwise, takewhile

from msgspec import Struct

from observer.agents.instruction_files import INSTRUCTION_FILES
from observer.config.phrases import Phrases
from observer.core.model import Event
from observer.curator import episodes
from observer.store.events import Session

# From this many failed calls on, a window is sent in halves.
SPLIT_AT_FAILED_ATTEMPTS = 2
# Given more typed messages at once, a model reports the clearest few lessons and passes over the rest.
MAX_MESSAGES = 28

# How many characters are shown from the start and from the end of a text.
Room = tuple[int, int]
NOTHING, BRIEF, TURN_END, TURN, FULL, WHOLE = (0, 0), (120, 0), (0, 160), (180, 240), (400, 200), (6000, 2000)
_ACTIONS_BEFORE = 3
_STEPS_AFTER_UNCURED = 3
_DETOUR_STEPS = 6
_SHORT_REPLY_CHARS = 12  # "yes", "2", "commit": it answers the end of the agent's turn
_TAG_CHARS = 40
_ABOUT_INSTRUCTIONS = re.compile(r"(?i)\b(?:claude|agents|gemini)(?:\.local)?\.md|\bmemory\b|\bmemori[sz]e")

Span = tuple[int, int]
_CHOICE_CHARS, _ITEM_CHARS, _MAX_ITEMS = 80, 160, 3
_LABEL = re.compile(r"(?<![\w./-])([1-9A-F])(?![\w/-]|\.\d)", re.ASCII)
_LABELLED_ITEM = re.compile(r"(?m)^[-*#| ]{0,8}(?:[^\W\d]{2,12} )?\(?([1-9A-F])(?:[.):*]| [-–—|(])")
_LOG_HEAD, _LOG_TAIL = 300, 200
_PARAGRAPH_WORDS = 15
_LIST_ITEM = re.compile(r"\s*(?:[-*•>]|\d{1,2}[.)]) ")
_PLAIN_WORD = re.compile(r"""[("'“]?[^\W\d_]+(?:['’，。、-][^\W\d_]+)*[)"'”.,:;!?。！？]*""")


class Line(Struct):
    event: Event
    text: str  # as much as is shown
    output: str = ""
    is_new: bool = True  # not just context that the curator has seen
    confirmed: bool = False

    @property
    def size(self) -> int:
        return len(self.text) + len(self.output) + _TAG_CHARS


class Passage(Struct):
    """The smallest part of a window: at most one typed message, with what led up to it."""

    session: Session
    lines: list[Line]
    routine: int = 0  # for a repeated sequence of commands: its hash, and how often it ran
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
        parts = self.passages[:middle], self.passages[middle:]
        return [Window(self.project_id, part) for part in parts if part]


def of_session(
    session: Session, events: list[Event], fresh: set[int], confirmed: set[int], limit: int, roots: list[str]
) -> list[Passage]:
    """Cut a session into passages of at most `limit` characters. Edited paths are relative to `roots`."""
    excerpts = _Excerpts(events, fresh)
    found, size = [Passage(session, [])], 0
    for index, event in enumerate(events):
        if event.key not in excerpts.rooms:
            continue
        text = without_logs(event.text) if event.kind == "user" else event.text
        if event.kind == "edit":
            text = next((text[len(root) + 1 :] for root in roots if text.startswith(root + "/")), text)
        text_room, output_room = excerpts.rooms[event.key]
        output = _cut(event.output, output_room, limit) if output_room != NOTHING else ""
        text = _cut(text, text_room, limit, excerpts.replies.get(event.key, ""))
        line = Line(event, text, output, event.key in fresh, event.key in confirmed)
        if found[-1].lines and (found[-1].lines[-1].event.kind == "user" or size + line.size > limit):
            found[-1].continues = event.kind == "user" or index in excerpts.tied
            found.append(Passage(session, []))
            size = 0
        found[-1].lines.append(line)
        size += line.size
    return _merge_old_passages(found)


def _merge_old_passages(found: list[Passage]) -> list[Passage]:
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


def confirmed_messages(events: list[Event], phrases: Phrases) -> set[int]:
    """Return the keys of the typed messages whose result the user's next message approved."""
    typed = [event for event in events if event.kind == "user"]
    return {message.key for message, after in pairwise(typed) if phrases.confirms(after.text)}


def pack(project_id: str, found: list[Passage], limit: int) -> list[Window]:
    """Fill windows in the given order. What has failed before stays apart, to hold up nothing else."""
    windows: list[Window] = []
    for failed_attempts in sorted({passage.failed_attempts for passage in found}):
        singles = [[passage] for passage in found if passage.failed_attempts == failed_attempts]
        groups = _join(singles, limit, only_continued=True)
        packed = [Window(project_id, passages) for passages in _join(groups, limit, only_continued=False)]
        if failed_attempts >= SPLIT_AT_FAILED_ATTEMPTS:
            packed = [half for window in packed for half in window.halves()]
        windows += packed
    return windows


def _join(groups: list[list[Passage]], limit: int, *, only_continued: bool) -> list[list[Passage]]:
    """Join neighbouring groups as long as they fit one window."""
    joined: list[list[Passage]] = []
    room = messages_left = 0
    for group in groups:
        size, messages = sum(passage.size for passage in group), sum(passage.messages for passage in group)
        if size > room or messages > messages_left or (only_continued and not joined[-1][-1].continues):
            joined.append([])
            room, messages_left = limit, MAX_MESSAGES
        joined[-1] += group
        room -= size
        messages_left -= messages
    return joined


class _Excerpts:
    """The events of one session that are shown, and how much of each."""

    def __init__(self, events: list[Event], fresh: set[int]) -> None:
        self.rooms: dict[int, tuple[Room, Room]] = {}  # for its text and for its output
        self.replies: dict[int, str] = {}  # for the end of an agent's turn, what the user answered
        self.tied: set[int] = set()  # the indexes of events that belong in one window with the one before
        self._events, self._fresh = events, fresh
        self._position = {event.key: index for index, event in enumerate(events)}
        typed = [index for index, event in enumerate(events) if event.kind == "user"]
        for previous, index, following in zip([-1, *typed], typed, [*typed[1:], len(events)], strict=False):
            if events[index].key in fresh:
                self._show_message(events[index], events[previous + 1 : index], events[index:following])
        self._show_failures()

    def _show(self, event: Event, text: Room, output: Room = NOTHING) -> None:
        known = self.rooms.get(event.key, (NOTHING, NOTHING))
        self.rooms[event.key] = max(known[0], text, key=sum), max(known[1], output, key=sum)

    def _tie(self, first: Event, last: Event) -> None:
        self.tied.update(range(self._position[first.key] + 1, self._position[last.key] + 1))

    def _show_message(self, message: Event, turn: list[Event], following: list[Event]) -> None:
        self._show(message, WHOLE, TURN)  # its output is what was pasted into it
        said = [event for event in turn if event.kind == "agent"]
        is_short = len(message.text.encode()) <= _SHORT_REPLY_CHARS
        for event in said[-1:]:
            self._show(event, TURN_END if is_short else TURN)
            self.replies[event.key] = message.text
        self._show_actions(turn, 1 if is_short else _ACTIONS_BEFORE)
        if _ABOUT_INSTRUCTIONS.search(message.text):  # "add this to AGENTS.md" says nothing by itself
            for event in said[-12:]:
                self._show(event, WHOLE if event in said[-3:] else TURN)
            for event in following:
                if event.kind == "edit" and event.text.endswith(INSTRUCTION_FILES):
                    self._show(event, BRIEF, WHOLE)
                    self._tie(message, event)

    def _show_actions(self, events: list[Event], most: int) -> None:
        """Show the last few calls that differ and do more than look."""
        shown: set[str] = set()
        for event in reversed(events):
            if len(shown) < most and event.text not in shown and _is_action(event):
                shown.add(event.text)
                self._show(event, BRIEF)

    def _show_failures(self) -> None:
        retried: set[int] = set()
        cured_by_edits: set[str] = set()
        for episode in episodes.episodes(self._events):
            failure, passed = episode.failure, episode.passed
            if failure.key not in self._fresh and not (passed and passed.key in self._fresh):
                continue
            commands = [step for step in episode.steps if step.kind == "command" and _is_action(step)]
            edits = [step for step in episode.steps if step.kind == "edit"]
            retries = [step for step in commands if step.failed and episodes.is_same(failure.text, step.text)]
            if passed and edits and retries == commands and episodes.is_same(failure.text, passed.text):
                # The everyday loop of edit and test. It is seldom a lesson, so once a session is enough.
                if failure.key not in retried and episodes.bare(failure.text) not in cured_by_edits:
                    cured_by_edits.add(episodes.bare(failure.text))
                    self._show(failure, BRIEF, TURN)
                    self._show_actions([*edits, passed], 3)
                    self._tie(failure, passed)
            elif failure.output or _is_action(failure):
                if not (edits and failure.key in retried):
                    self._show(failure, FULL, TURN)
                    self._show_actions(edits if passed else [], 2)
                for step in commands if passed else commands[:_STEPS_AFTER_UNCURED]:
                    self._show(step, BRIEF if step in retries else FULL)  # any of them may be the cure
                # Other commands may have led around the failure, and their check comes last.
                for step in takewhile(lambda step: not step.failed, commands[:_DETOUR_STEPS]):
                    self._show(step, BRIEF)
                if passed:
                    self._show(passed, FULL)
                    self._tie(failure, passed)
            retried.update(retry.key for retry in retries if edits)


def _is_action(event: Event) -> bool:
    return event.kind in ("edit", "skill") or (event.kind == "command" and bool(episodes.actions(event.text)))


# Shortening. "…" marks each cut.
def _cut(text: str, room: Room, limit: int, reply: str = "") -> str:
    """Shorten a text to its room, and to at most two thirds of a window."""
    share = min(1, limit * 2 / 3 / sum(room))
    head, tail = int(room[0] * share), int(room[1] * share)
    return shorten(text, head, tail, _options_named(text, reply) if share == 1 else [])


def shorten(text: str, head: int, tail: int = 0, keep: Sequence[Span] = ()) -> str:
    """Return the start and the end of a text, and the spans to `keep` between them."""
    if len(text) <= head + tail + 3:
        return text
    spans = [(0, head)]
    for start, end in sorted([*keep, (len(text) - tail, len(text))]):
        if start <= spans[-1][1] + 3:
            spans[-1] = spans[-1][0], max(end, spans[-1][1])
        else:
            spans.append((start, end))
    return " … ".join(text[start:end].strip() for start, end in spans).strip()


def _options_named(text: str, reply: str) -> list[Span]:
    """Return where `text` lists the options that a reply such as "2" or "go with B" names."""
    labels = set(_LABEL.findall(reply[:_CHOICE_CHARS]))
    # Of several lists, the last is the one that was answered.
    starts = {item[1]: item.start() for item in _LABELLED_ITEM.finditer(text) if item[1] in labels}
    return [(start, start + _ITEM_CHARS) for start in list(starts.values())[:_MAX_ITEMS]]


def without_logs(message: str) -> str:
    """Cut each long run of log lines or code in a typed message to its ends. Sentences all stay."""
    if len(message) <= _LOG_HEAD + _LOG_TAIL:
        return message
    runs = groupby(filter(str.strip, message.splitlines()), _is_prose)
    return "\n".join(
        "\n".join(lines) if is_prose else shorten("\n".join(lines), _LOG_HEAD, _LOG_TAIL)
        for is_prose, lines in runs
    )


def _is_prose(line: str) -> bool:
    if _LIST_ITEM.match(line) or any("\u0e00" <= char <= "\ud7af" and char.isalpha() for char in line):
        return True  # Thai, Chinese and Japanese have no words to count
    tokens = line.split()
    plain = sum(bool(_PLAIN_WORD.fullmatch(token)) for token in tokens)
    # A log line starts with a timestamp, a path or an indent. So may a paragraph, but it has more words.
    starts_like_a_sentence = line[:4].lstrip()[:1].isalpha() or line[0] in "`\"'“(@#*"
    return plain >= _PARAGRAPH_WORDS or (starts_like_a_sentence and 2 * plain >= len(tokens))
