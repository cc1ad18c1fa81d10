"""Selects the excerpts of a session that a model sees, and packs them into windows, one for each call.

Every typed message is included; there is no keyword filter.
"""

import re
from collections.abc import Callable, Iterable, Sequence
from itertools import groupby, pairwise, takewhile
from typing import TypeVar

from msgspec import Struct
from msgspec.structs import replace

from observer.agents.instruction_files import INSTRUCTION_FILES
from observer.config.phrases import Phrases
from observer.core.model import Event
from observer.curator import episodes
from observer.store.events import Session

# From this many failed calls on, a window is sent in halves.
SPLIT_AT_FAILED_ATTEMPTS = 2
MAX_FAILED_ATTEMPTS = 3  # after these, input that cannot be split is set aside
# Given more typed messages at once, a model reports the clearest few lessons and passes over the rest.
MAX_MESSAGES = 30

# How many characters are shown from the start and from the end of a text.
Room = tuple[int, int]
NOTHING, BRIEF, TURN_END, TURN, FULL, WHOLE = (0, 0), (120, 0), (0, 160), (180, 240), (400, 200), (6000, 2000)
REPORT = (100, 160)  # enough to tell what was done, and how it ended
_ACTIONS_BEFORE = 3
_STEPS_AFTER_UNFIXED = 3
_DETOUR_STEPS = 6
_SHORT_REPLY_CHARS = 12  # "yes", "2", "commit": it answers the end of the agent's turn
_LONG_MESSAGE_CHARS = 400  # it needs little context
_TAG_CHARS = 40
_ABOUT_INSTRUCTIONS = re.compile(r"(?i)\b(?:claude|agents|gemini)(?:\.local)?\.md|\bmemory\b|\bmemori[sz]e")

_Item = TypeVar("_Item")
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
    text: str  # the excerpt that is shown
    output: str = ""
    is_new: bool = True  # false for context that an earlier window showed
    confirmed: bool = False


class Passage(Struct):
    """The smallest part of a window: a turn, from a typed message to the next, or a part of a long one."""

    session: Session
    lines: list[Line]
    routine: int = 0  # for a repeated sequence of commands: its hash, and how often it ran
    runs: int = 0
    continues: bool = False  # the next passage completes it, so they stay together where they can
    lead: list[Line] = []  # context to show first, in a window that lacks the previous passage
    follows: bool = False  # the previous passage is part of this run too
    edits: list[Event] = []  # also those that are not shown

    @property
    def is_new(self) -> bool:
        return any(line.is_new for line in self.lines)

    @property
    def failed_attempts(self) -> int:
        return max((line.event.failed_attempts for line in self.lines if line.is_new), default=0)


class Window:
    def __init__(self, project_id: str, passages: list[Passage]) -> None:
        lines = [line for passage in passages for line in passage.lines]
        self.project_id, self.passages, self.size = project_id, passages, _size(lines)
        self.messages = sum(line.is_new and line.event.kind == "user" for line in lines)

    def extend(self, other: "Window") -> None:
        self.passages = self.passages + other.passages
        self.size += other.size
        self.messages += other.messages

    def has_room(self, other: "Window", limit: int) -> bool:
        return self.messages + other.messages <= MAX_MESSAGES and self.size + other.size <= limit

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
    for turn in chunks(events, lambda _, event: event.kind != "user"):
        shown = [event for event in turn if event.key in excerpts.rooms]
        if not shown:
            lead = []
            continue
        opening = [line_of(turn[0], (TURN, NOTHING), is_new=False)] if turn[0].kind == "user" else []
        lines = [line_of(event, excerpts.rooms[event.key], event.key in fresh) for event in shown]
        if shown[0] is not turn[0]:  # the message is not new, but the rest is about it
            lines, lead = [*opening, *lines], []
        edits = [event for event in turn if event.kind == "edit"]
        for part in chunks(lines, lambda part, line: _size([*part, line]) <= limit):
            if found:
                found[-1].continues = part[0].event.key in excerpts.tied
            found.append(Passage(session, part, lead=_fitted(lead, part, limit), edits=edits))
            lead = opening
        lead_up = [replace(line, is_new=False) for line in lines if line.event.key in excerpts.lead_up]
        lead = opening + lead_up if lead_up else []
    return _without_old_passages(found)


def relative(path: str, roots: list[str]) -> str:
    """Return the path relative to the innermost of these folders that contains it, or else unchanged."""
    return min((path.removeprefix(root + "/") for root in roots), key=len, default=path)


def chunks(items: Iterable[_Item], joins: Callable[[list[_Item], _Item], bool]) -> list[list[_Item]]:
    """Split the items into consecutive lists. `joins` decides whether an item extends the current list."""
    found: list[list[_Item]] = []
    for item in items:
        if not (found and joins(found[-1], item)):
            found.append([])
        found[-1].append(item)
    return found


def _size(lines: list[Line]) -> int:
    return sum(len(line.text) + len(line.output) + _TAG_CHARS for line in lines)


def _fitted(lead: list[Line], lines: list[Line], limit: int) -> list[Line]:
    """Drop from the middle of a lead what does not fit. The message and the last reply always stay."""
    while len(lead) > 2 and _size(lead + lines) > limit:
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
    """Fill windows first-fit, with whole sessions where possible.

    Passages are packed by their number of failed attempts, so that one that fails blocks no others.
    """
    by_attempts: dict[int, list[Window]] = {}
    for stretch in chunks(found, _extends_stretch):
        packed, start = by_attempts.setdefault(stretch[0].failed_attempts, []), 0
        for piece in _pieces(project_id, stretch, limit):
            while start < len(packed) and not packed[start].has_room(piece, limit):
                start += 1
            if start == len(packed):
                packed.append(Window(project_id, []))
            packed[start].extend(piece)
            start += 1  # a session's pieces are sent in their order
    return [
        part
        for attempts, packed in sorted(by_attempts.items())
        for window in packed
        for part in (window.halves() if attempts >= SPLIT_AT_FAILED_ATTEMPTS else [window])
    ]


def _extends_stretch(stretch: list[Passage], passage: Passage) -> bool:
    return passage.follows and stretch[-1].failed_attempts == passage.failed_attempts


def _pieces(project_id: str, stretch: list[Passage], limit: int) -> list[Window]:
    """Cut consecutive passages into pieces that fit a window, if possible not after one that continues."""

    def is_tied(group: list[Passage], passage: Passage) -> bool:
        so_far, more = Window(project_id, group), Window(project_id, [passage])
        return group[-1].continues and so_far.has_room(more, limit)

    pieces: list[Window] = []
    for group in chunks(stretch, is_tied):
        if pieces and pieces[-1].has_room(more := Window(project_id, group), limit):
            pieces[-1].extend(more)
        else:
            pieces.append(Window(project_id, _with_lead(group)))
    return pieces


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
        """Show the last few distinct tool calls that are not read-only."""
        shown: set[str] = set()
        for event in reversed(events):
            if len(shown) < most and event.text not in shown and _is_action(event):
                shown.add(event.text)
                self._show(event, BRIEF)

    def _show_failures(self) -> None:
        retried: set[int] = set()
        fixed_by_edits: set[str] = set()
        for episode in episodes.episodes(self._events):
            failure, passed = episode.failure, episode.passed
            if failure.key not in self._fresh and not (passed and passed.key in self._fresh):
                continue
            commands = [step for step in episode.steps if step.kind == "command" and _is_action(step)]
            edits = [step for step in episode.steps if step.kind == "edit"]
            retries = [step for step in commands if step.failed and episodes.is_same(failure.text, step.text)]
            if passed and edits and retries == commands and episodes.is_same(failure.text, passed.text):
                # The everyday loop of edit and test. It is seldom a lesson, so once a session is enough.
                if failure.key not in retried and episodes.bare(failure.text) not in fixed_by_edits:
                    fixed_by_edits.add(episodes.bare(failure.text))
                    self._show(failure, BRIEF, REPORT)
                    self._show_actions([*edits, passed], 3)
                    self._tie(failure, passed)
            elif failure.output or _is_action(failure):
                if not (edits and failure.key in retried):
                    self._show(failure, FULL, TURN)
                    self._show_actions(edits if passed else [], 2)
                for step in commands if passed else commands[:_STEPS_AFTER_UNFIXED]:
                    self._show(step, BRIEF if step in retries else FULL)  # any of them may be the fix
                # The next commands may be a workaround, which the last of them verifies.
                for step in takewhile(lambda step: not step.failed, commands[:_DETOUR_STEPS]):
                    self._show(step, BRIEF)
                if passed:
                    self._show(passed, FULL)
                    self._tie(failure, passed)
            retried.update(retry.key for retry in retries if edits)


def _is_action(event: Event) -> bool:
    return event.kind in ("edit", "skill") or (event.kind == "command" and bool(episodes.actions(event.text)))


def _cut(text: str, room: Room, limit: int, reply: str = "") -> str:
    """Shorten a text to its room, and to at most two thirds of a window."""
    share = min(1, limit * 2 / 3 / sum(room))
    head, tail = int(room[0] * share), int(room[1] * share)
    return shorten(text, head, tail, _options_named(text, reply) if reply and share == 1 else [])


def shorten(text: str, head: int, tail: int = 0, keep: Sequence[Span] = ()) -> str:
    """Return the start and the end of a text, and the spans to `keep`. "…" marks each cut."""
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
