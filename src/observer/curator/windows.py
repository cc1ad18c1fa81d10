"""Chooses what a model sees of a session, and packs it into windows: what it is sent in one call.

Every typed message is shown; no keyword decides that.
"""

import re
from collections.abc import Sequence
from itertools import groupby, pairwise, takewhile

from msgspec import Struct
from msgspec.structs import replace

from observer.agents.instruction_files import INSTRUCTION_FILES
from observer.config.phrases import Phrases
from observer.core.model import Event
from observer.curator import episodes
from observer.store.events import Session

# From this many failed calls on, a window is sent in halves.
SPLIT_AT_FAILED_ATTEMPTS = 2
# Given more typed messages at once, a model reports the clearest few lessons and passes over the rest.
MAX_MESSAGES = 30

# How many characters are shown from the start and from the end of a text.
Room = tuple[int, int]
NOTHING, BRIEF, TURN_END, TURN, FULL, WHOLE = (0, 0), (120, 0), (0, 160), (180, 240), (400, 200), (6000, 2000)
REPORT = (100, 160)  # enough to tell what was done, and how it ended
_ACTIONS_BEFORE = 3
_STEPS_AFTER_UNCURED = 3
_DETOUR_STEPS = 6
_SHORT_REPLY_CHARS = 12  # "yes", "2", "commit": it answers the end of the agent's turn
_LONG_MESSAGE_CHARS = 400  # it says itself what it is about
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
    """The smallest part of a window: a turn, from a typed message to the next, or a part of a long one."""

    session: Session
    lines: list[Line]
    routine: int = 0  # for a repeated sequence of commands: its hash, and how often it ran
    runs: int = 0
    continues: bool = False  # the next passage completes it, so they stay together where they can
    lead: list[Line] = []  # what led up to it, for a window that lacks the passage before
    follows: bool = False  # the passage before it is planned too
    edits: list[Event] = []  # also those that are not shown

    @property
    def size(self) -> int:
        return sum(line.size for line in self.lines)

    @property
    def is_new(self) -> bool:
        return any(line.is_new for line in self.lines)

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
    def edits(self) -> list[Event]:
        return [edit for passage in self.passages for edit in passage.edits]

    @property
    def size(self) -> int:
        return sum(passage.size for passage in self.passages)

    @property
    def messages(self) -> int:
        return sum(passage.messages for passage in self.passages)

    @property
    def failed_attempts(self) -> int:
        return max(passage.failed_attempts for passage in self.passages)

    def in_order(self) -> list[Passage]:
        return sorted(
            self.passages,
            key=lambda passage: (bool(passage.routine), passage.session.started_at, passage.session.id),
        )

    def halves(self) -> list["Window"]:
        """Split between turns. A single turn loses its lead instead, which may be what the model refuses."""
        new = [index for index, passage in enumerate(self.passages) if passage.is_new]
        if len(new) == 1:
            return [Window(self.project_id, [self.passages[new[0]]])]
        middle = new[len(new) // 2 - 1] + 1
        parts = self.passages[:middle], _with_lead(self.passages[middle:])
        return [Window(self.project_id, part) for part in parts]


def of_session(
    session: Session, events: list[Event], fresh: set[int], confirmed: set[int], limit: int, roots: list[str]
) -> list[Passage]:
    """Cut a session into turns, and one of more than `limit` characters into parts."""
    excerpts = _Excerpts(events, fresh)

    def line_of(event: Event, rooms: tuple[Room, Room], is_new: bool) -> Line:
        text = without_logs(event.text) if event.kind == "user" else event.text
        text = relative(text, roots) if event.kind == "edit" else text
        if event.outcome == "passed" and rooms[0] == BRIEF and text.startswith(bare := episodes.bare(text)):
            text = bare  # only from the end, so that a quote of it is still found
        text = _cut(text, rooms[0], limit, excerpts.replies.get(event.key, ""))
        output = _cut(event.output, rooms[1], limit) if rooms[1] != NOTHING else ""
        return Line(event, text, output, is_new, event.key in confirmed)

    found: list[Passage] = []
    lead: list[Line] = []
    for turn in _turns(events):
        shown = [event for event in turn if event.key in excerpts.rooms]
        if not shown:
            lead = []
            continue
        opening = [line_of(turn[0], (TURN, NOTHING), is_new=False)] if turn[0].kind == "user" else []
        lines = [line_of(event, excerpts.rooms[event.key], event.key in fresh) for event in shown]
        if shown[0] is not turn[0]:  # the message is not new, but the rest is about it
            lines, lead = [*opening, *lines], []
        edits = [event for event in turn if event.kind == "edit"]
        for part in _parts(lines, limit):
            if found:
                found[-1].continues = part[0].event.key in excerpts.tied
            found.append(Passage(session, part, lead=_fitted(lead, part, limit), edits=edits))
            lead = opening
        lead_up = [replace(line, is_new=False) for line in lines if line.event.key in excerpts.lead_up]
        lead = opening + lead_up if lead_up else []
    return _without_old_passages(found)


def relative(path: str, roots: list[str]) -> str:
    """Return the path within the innermost of these folders that holds it, or else as it is."""
    return min((path.removeprefix(root + "/") for root in roots), key=len, default=path)


def _turns(events: list[Event]) -> list[list[Event]]:
    """Split before each typed message. What precedes the first one counts as a turn too."""
    starts = [index for index, event in enumerate(events) if event.kind == "user" or index == 0]
    return [events[start:end] for start, end in pairwise([*starts, len(events)])]


def _parts(lines: list[Line], limit: int) -> list[list[Line]]:
    parts: list[list[Line]] = []
    room = 0
    for line in lines:
        if line.size > room:
            parts.append([])
            room = limit
        parts[-1].append(line)
        room -= line.size
    return parts


def _fitted(lead: list[Line], lines: list[Line], limit: int) -> list[Line]:
    """Drop from the middle of a lead what does not fit. The message and the last reply always stay."""
    while len(lead) > 2 and sum(line.size for line in lead + lines) > limit:
        lead = [lead[0], *lead[2:]]
    return lead


def _without_old_passages(found: list[Passage]) -> list[Passage]:
    """Make each passage that has no new event the lead of the next, so that it never costs a call."""
    kept: list[Passage] = []
    old: list[Passage] = []
    for passage in found:
        if not passage.is_new:
            old.append(passage)
            continue
        if old:
            passage.lead = old[0].lead + [line for earlier in old for line in earlier.lines]
            passage.edits = [edit for one in [*old, passage] for edit in one.edits]
        passage.follows = bool(kept) and not old
        kept.append(passage)
        old = []
    if kept:
        kept[-1].lines += [line for passage in old for line in passage.lines]
    return kept


def _with_lead(passages: list[Passage]) -> list[Passage]:
    first = passages[0]
    return [Passage(first.session, first.lead), *passages] if first.lead else passages


def confirmed_messages(events: list[Event], phrases: Phrases) -> set[int]:
    """Return the keys of the typed messages whose result the user's next message approved."""
    typed = [event for event in events if event.kind == "user"]
    return {message.key for message, after in pairwise(typed) if phrases.confirms(after.text)}


def pack(project_id: str, found: list[Passage], limit: int) -> list[Window]:
    """Fill windows, with whole sessions where they fit. What has failed stays apart, to hold up nothing."""
    by_attempts: dict[int, list[Window]] = {}
    for stretch in _stretches(found):
        packed, start = by_attempts.setdefault(stretch[0].failed_attempts, []), 0
        for piece in _pieces(project_id, stretch, limit):
            size, messages = piece.size, piece.messages
            while start < len(packed) and not _has_room(packed[start], size, messages, limit):
                start += 1
            if start == len(packed):
                packed.append(Window(project_id, []))
            packed[start].passages += piece.passages
            start += 1  # a session's pieces are sent in their order
    return [
        part
        for attempts, packed in sorted(by_attempts.items())
        for window in packed
        for part in (window.halves() if attempts >= SPLIT_AT_FAILED_ATTEMPTS else [window])
    ]


def _stretches(found: list[Passage]) -> list[list[Passage]]:
    """Group the passages that follow each other in a session, and have failed equally often."""
    stretches: list[list[Passage]] = []
    for passage in found:
        if not (passage.follows and stretches[-1][-1].failed_attempts == passage.failed_attempts):
            stretches.append([])
        stretches[-1].append(passage)
    return stretches


def _pieces(project_id: str, stretch: list[Passage], limit: int) -> list[Window]:
    """Cut a stretch into pieces that fit a window, where possible not after a passage that continues."""
    groups: list[Window] = []
    for passage in stretch:
        is_tied = groups and groups[-1].passages[-1].continues
        if not (is_tied and _has_room(groups[-1], passage.size, passage.messages, limit)):
            groups.append(Window(project_id, []))
        groups[-1].passages.append(passage)
    pieces: list[Window] = []
    for group in groups:
        if pieces and _has_room(pieces[-1], group.size, group.messages, limit):
            pieces[-1].passages += group.passages
        else:
            pieces.append(Window(project_id, _with_lead(group.passages)))
    return pieces


def _has_room(window: Window, size: int, messages: int, limit: int) -> bool:
    return window.messages + messages <= MAX_MESSAGES and window.size + size <= limit


class _Excerpts:
    """The events of one session that are shown, and how much of each."""

    def __init__(self, events: list[Event], fresh: set[int]) -> None:
        self.rooms: dict[int, tuple[Room, Room]] = {}  # for its text and for its output
        self.replies: dict[int, str] = {}  # for the end of an agent's turn, what the user answered
        self.tied: set[int] = set()  # the events that belong in one window with the one before
        self.lead_up: set[int] = set()  # those that the next message reacts to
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
        between = self._events[self._position[first.key] + 1 : self._position[last.key] + 1]
        self.tied.update(event.key for event in between)

    def _show_message(self, message: Event, turn: list[Event], following: list[Event]) -> None:
        self._show(message, WHOLE, TURN)  # its output is what was pasted into it
        said = [event for event in turn if event.kind == "agent"]
        is_short = len(message.text.encode()) <= _SHORT_REPLY_CHARS
        needs_little = is_short or len(message.text) > _LONG_MESSAGE_CHARS
        for event in said[-1:]:
            self._show(event, TURN_END if needs_little else REPORT)
            self.replies[event.key] = message.text
        self._show_actions(turn, 1 if needs_little else _ACTIONS_BEFORE)
        if _ABOUT_INSTRUCTIONS.search(message.text):  # "add this to AGENTS.md" says nothing by itself
            for event in said[-12:]:
                self._show(event, WHOLE if event in said[-3:] else TURN)
            for event in following:
                if event.kind == "edit" and event.text.endswith(INSTRUCTION_FILES):
                    self._show(event, BRIEF, WHOLE)
                    self._tie(message, event)
        self.lead_up.update(event.key for event in turn if event.key in self.rooms)
        if not is_short and not any(map(_is_action, following)):  # a question, and its answer
            for event in [event for event in following if event.kind == "agent"][-1:]:
                self._show(event, TURN)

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
                    self._show(failure, BRIEF, REPORT)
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
