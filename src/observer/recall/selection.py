"""Which lessons an agent gets at the start, at a prompt and in a scope, within the session's budget.

The hook, `preview` and every message about when a lesson arrives all ask this one class.
"""

import hashlib
import marshal
import os

from observer.core import shell, words
from observer.recall.snapshot import PINNED, RECURRING, SCOPED, TAUGHT


# Whether the files that an answer rests on are what they were when it was written.
def is_fresh(files: dict[str, str] | None, checkout: str) -> bool:
    return all(file_digest(os.path.join(checkout, path)) == known for path, known in (files or {}).items())


def file_digest(path: str) -> str:
    if not os.path.isfile(path) or not os.access(path, os.R_OK):
        return ""
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


# How well lessons match a prompt.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from observer.recall.snapshot import Snapshot

PROMPT_CHARS = 2000
# Set with benchmarks/recall.py.
MIN_SCORE, TUNED_FOR_LESSONS = 0.36, 120
# Words that turn up in talk about any code. They count half.
_EVERYDAY = """
app application agent branch bug build button case class command comment commit config content data default
description detail directory doc document edit end error example feature field folder function hand id
instance issue item key last later line list local log long main merge message method mode module name
number open option order output page part path pr print problem process push read remove reply request
result return review script second server service session short single small source state step store string
summary support system task test text time tool type unless value version view word
"""


def weighted(users: dict[str, list[int]]) -> dict[str, tuple[float, list[int]]]:
    """For the snapshot: each search word with its weight, and the lessons that have it."""
    everyday = set(words.stems(_EVERYDAY))
    return {term: (0.5 if term in everyday else 1.0, numbers) for term, numbers in users.items()}


def matches(snapshot: "Snapshot", pool: list[int], prompt: str) -> dict[int, float]:
    """The lessons that share a word with the prompt, by rank, each with its score.

    From a score of 1 a lesson bears on the prompt: its rarer words make up a fair share of it.
    """
    asked, index, members = set(words.terms(prompt[:PROMPT_CHARS])), snapshot.part("terms"), set(pool)
    weights: dict[int, float] = {}
    for term in sorted(index.keys() & asked):
        weight, numbers = marshal.loads(index[term])
        users = members.intersection(numbers)
        weight *= max(len(users), 1) ** -0.25
        for number in users:
            weights[number] = weights.get(number, 0) + weight
    # With few lessons, a chance overlap is unlikely, so less is asked of one.
    needed = MIN_SCORE * min(1, len(pool) / TUNED_FOR_LESSONS) ** 0.15 * max(len(asked), 3) ** 0.5
    counts = snapshot.part("term_counts")
    # The length is capped, so that the curator's search words do not count against a lesson.
    divisors = [needed * count**0.25 for count in range(8)]
    return {
        number: weights[number] / divisors[counts[number] if counts[number] < 7 else 7]
        for number in sorted(weights)
    }


# Which known fixes fit a command's failure.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from observer.recall.snapshot import Snapshot

FIXES_PER_FAILURE = 3
LEAD = "A fix for this failure is known (from observer):"


def error_terms(error: str) -> str:
    """The words of an error that stay the same from one occurrence to the next."""
    steady = " ".join(word.rpartition("/")[2] for word in error.split())
    return " ".join(dict.fromkeys(t for t in words.stems(steady) if t.isalpha() and t not in ("exit", "cod")))


def is_same_failure(program: str, error: str, programs: list[str], output_terms: set[str]) -> bool:
    known = error.split()
    if not known or sum(term in output_terms for term in known) < 0.85 * len(known):
        return False
    # A long error speaks for itself. A short one ("not found") only counts from the same program.
    return len(known) >= 5 or program in programs


def for_failure(
    snapshot: "Snapshot", project: str, command: str, output: str, *, known_to_fail: bool
) -> list[int]:
    programs = [program for program, *_ in shell.commands(command)]
    seen = set(words.stems(output[:3000] + "\n" + output[-3000:]))
    numbers = {
        number
        for program, error, number in snapshot.rows("fixes", project)
        # `cat` of a log that holds the error is no failure.
        if (known_to_fail or program in programs) and is_same_failure(program, error, programs, seen)
    }
    return sorted(numbers.intersection(snapshot.pool(project)))[:FIXES_PER_FAILURE] if numbers else []


# Lessons as the text that an agent reads.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from observer.recall.snapshot import ActiveLesson

HEADING = "Lessons that the user has approved for this project (from observer):"
MORE_HEADING = "More lessons that the user has approved (from observer):"
SCOPE_HEADING = "The user's lessons for what you are working on (from observer):"

# Rules and corrections stand first, under the heading itself.
_GROUPS = {"fact": "Facts:", "fix": "Known fixes:", "answer": "Answers:", "workflow": "Workflows:"}
_GROUP_ORDER = {kind: place for place, kind in enumerate(_GROUPS, 1)}
# The most that the headings of one text take. It is the same at every moment, so that a forecast holds.
FRAME_BYTES = max(map(len, (HEADING, MORE_HEADING, SCOPE_HEADING))) + len("\n".join(["", *_GROUPS.values()]))


def bullet(body: str) -> str:
    return "- " + body.replace("\n", "\n  ")


def size(body: str) -> int:
    """The bytes that a lesson adds to a text."""
    return len(bullet(body).encode(errors="replace")) + 1


def render(heading: str, lessons: "list[ActiveLesson]", room_for_reasons: int) -> str:
    """Grouped, and oldest first whatever their rank, so that the text and a prompt cache stay the same.

    The first lessons keep their reasons while there is room.
    """
    bodies = {}
    for lesson in lessons:
        extra = size(lesson.body) - size(lesson.brief) if lesson.body != lesson.brief else 0
        fits = extra <= room_for_reasons
        room_for_reasons -= extra * fits
        bodies[lesson.id] = lesson.body if fits else lesson.brief
    lines = [heading]
    group = "" if len({lesson.kind for lesson in lessons}) > 1 else None
    for lesson in sorted(lessons, key=lambda one: (_GROUP_ORDER.get(one.kind, 0), one.created_at, one.id)):
        if group is not None and _GROUPS.get(lesson.kind, "") != group:
            lines.append(group := _GROUPS[lesson.kind])
        lines.append(bullet(bodies[lesson.id]))
    return "\n".join(lines) if lessons else ""


def render_each(lead: str, lessons: "list[ActiveLesson]", closing: str, room: int) -> str:
    """For a guard or a fix. The lesson starts on the first line, the only one that a client may show.

    It has only this moment, so a text that is too long loses its reasons and is then cut, not left out.
    """
    room -= len(closing) + len(" [cut]\n")
    for bodies in ([one.body for one in lessons], [one.brief for one in lessons]):
        text = "\n".join(lead + bullet(body)[1:] for body in dict.fromkeys(bodies)).encode(errors="replace")
        if len(text) <= room:
            break
    return f"{text[:room].decode(errors='ignore')}{' [cut]' * (len(text) > room)}\n{closing}".rstrip()


TYPE_CHECKING = False
if TYPE_CHECKING:
    from observer.agents.spec import Agent
    from observer.recall.session import SessionState
    from observer.recall.snapshot import Snapshot

START_SHARE = 0.75  # of the budget
SCOPE_SHARE = 0.125  # the most that prompts leave to the lessons that wait for their scope
MATCH_SHARE = 0.0625  # kept for lessons that bear on a later prompt
BEARING_PER_PROMPT = 3


class StartSelection:
    """Where each lesson with a claim to the start stands. All are lists of numbers, best first."""

    def __init__(self) -> None:
        self.start: list[int] = []
        self.overflow: list[int] = []  # no room at the start, so prompts bring them
        self.scoped: list[int] = []  # no room at the start, so they wait for their scope
        self.written: list[int] = []  # no room at the start, and an instruction file has them
        self.over_limit: list[int] = []  # beyond `recall.session_limit`


class LessonSelector:
    """Chooses lessons for one session, and notes in its memory each one that it gives."""

    def __init__(
        self, snapshot: "Snapshot", agent: "Agent", project: str, checkout: str, memory: "SessionState"
    ) -> None:
        self._snapshot, self._agent, self._project = snapshot, agent, project
        self._checkout, self.memory = checkout, memory
        self._keys: list[str] = snapshot.part("keys").split()
        self._sizes: list[int] = snapshot.part("sizes")
        self._budget = snapshot.session_bytes
        self._reply_bytes = 0
        self.pool = snapshot.pool(project)
        self.given: list[int] = []  # by this object
        # These rank last, and no more: nothing tells us whether the agent has loaded the file.
        self.in_files: dict[int, str] = snapshot.part(f"written:{agent.name}:{project}") or {}
        self.left_to_files: list[int] = []  # by this object

    def plan(self) -> StartSelection:
        """When all do not fit, those in a file wait first, then those with a scope, and then rank decides."""
        claims, pool = self._snapshot.part("claims"), sorted(self.pool, key=self.in_files.__contains__)
        plan, limit = StartSelection(), self._snapshot.session_limit
        if len(pool) > limit:
            plan.over_limit = [number for number in pool if claims[number] in (TAUGHT, SCOPED)][limit:]
            pool = sorted(set(pool).difference(plan.over_limit))
        unscoped, scoped, written = list[int](), list[int](), list[int]()
        for number in pool:
            claim = claims[number]
            if claim in (TAUGHT, RECURRING, SCOPED) or (claim == PINNED and self.is_fresh(number)):
                (written if number in self.in_files else scoped if claim == SCOPED else unscoped).append(
                    number
                )
        plan.start = self._fitting(unscoped + scoped + written, self._start_room())
        chosen = set(plan.start)
        plan.overflow, plan.scoped, plan.written = (
            [number for number in numbers if number not in chosen] for numbers in (unscoped, scoped, written)
        )
        return plan

    def at_start(self) -> str:
        """What belongs at the start and was not given yet: later, the lessons accepted since."""
        return self._from_start(self.plan())

    def at_prompt(self, prompt: str) -> str:
        """Lessons accepted since the start, what did not fit there, and what bears on the prompt."""

        plan = self.plan()
        due = self._from_start(plan)
        if not prompt.strip():
            return due
        scores = matches(self._snapshot, self.pool, prompt) if self.pool else {}
        matching = sorted(scores, key=scores.__getitem__, reverse=True)
        bearing = self._new([number for number in matching if scores[number] >= 1])
        bearing = list(filter(self.is_fresh, bearing[: BEARING_PER_PROMPT * 10]))[:BEARING_PER_PROMPT]
        waiting = self._new(plan.overflow)
        members = set(waiting)
        ordered = [*bearing, *filter(members.__contains__, matching), *waiting]
        for_scopes, for_matches = self._kept_for_scopes(plan), int(self._budget * MATCH_SHARE)
        room = self._room(reserved=for_scopes)
        if self.prompts_bring_all(plan):
            ordered = [*filter(members.__contains__, ordered), *bearing]
        else:
            # Most of the budget is spent now, since a lesson prevents nothing until it is given.
            unreserved = self._room(reserved=max(for_scopes, for_matches) + for_matches)
            room = min(room, max(unreserved, self.size(bearing)))
        more = self._give(ordered, room, with_reasons=not waiting)
        # What a file has too takes no room from the others, nor from those that are accepted later.
        spare = 0 if self._new(waiting) else self._room(reserved=for_scopes + 2 * for_matches)
        return "\n\n".join(filter(None, (due, more, self._give(plan.written, spare, with_reasons=False))))

    def in_scope(self, numbers: list[int]) -> str:
        new = list(filter(self.is_fresh, self._new(numbers)))
        # While the budget is short, a reason would take the place of a later lesson.
        is_roomy = self._room(reserved=int(self._budget * SCOPE_SHARE)) > 2 * self.size(new)
        return self._give(new, self._room(), SCOPE_HEADING, with_reasons=is_roomy)

    def mark_given(self, numbers: list[int], text: str) -> None:
        """These lessons are in this reply. By itself, as for a guard or a fix, that costs no budget."""
        self.memory.given.update(map(self._keys.__getitem__, numbers))
        self._reply_bytes += len(text.encode(errors="replace")) + 2 * bool(text)

    def end_reply(self) -> None:
        self._reply_bytes = 0

    def prompts_bring_all(self, plan: StartSelection) -> bool:
        """Whether the budget holds all that did not fit the start, so that it comes whatever is asked."""
        room = self._room()
        waiting = self.size([number for number in self._new(plan.overflow) if self._sizes[number] <= room])
        replies = 1 + 2 * waiting // self._agent.context_bytes
        left = self._budget - self.memory.spent_bytes - self._kept_for_scopes(plan)
        return not waiting or waiting + replies * FRAME_BYTES <= left

    def has_room_for(self, number: int) -> bool:
        """In some later reply."""
        left = min(self._agent.context_bytes, self._budget - self.memory.spent_bytes)
        return self._sizes[number] + FRAME_BYTES <= left

    def size(self, numbers: list[int]) -> int:
        return sum(map(self._sizes.__getitem__, numbers))

    def is_fresh(self, number: int) -> bool:
        if not (files := self._snapshot.lesson(number).files):
            return True

        return is_fresh(files, self._checkout)

    def _from_start(self, plan: StartSelection) -> str:
        is_first = not self.memory.started
        self.memory.started = True
        self.left_to_files = plan.written if is_first else []
        room = min(self._start_room(), self._room()) if is_first else self._room()
        return self._give(plan.start, room, with_reasons=not (plan.overflow or plan.scoped))

    def _kept_for_scopes(self, plan: StartSelection) -> int:
        waiting = self._new(plan.scoped)
        return min(self.size(waiting) + len(waiting) * FRAME_BYTES, int(self._budget * SCOPE_SHARE))

    def _start_room(self) -> int:
        return min(self._agent.context_bytes, int(self._budget * START_SHARE)) - FRAME_BYTES

    def _room(self, reserved: int = 0) -> int:
        left = self._budget - self.memory.spent_bytes - reserved - 2 * bool(self._reply_bytes)
        return min(self._agent.context_bytes - self._reply_bytes, left) - FRAME_BYTES

    def _new(self, numbers: list[int]) -> list[int]:
        had, keys = self.memory.given, self._keys
        return [number for number in numbers if keys[number] not in had]

    def _fitting(self, numbers: list[int], room: int) -> list[int]:
        """A lesson that does not fit is left out whole, and a later, shorter one may take its place."""
        chosen, sizes = [], self._sizes
        for number in numbers:
            if sizes[number] <= room:
                room -= sizes[number]
                chosen.append(number)
        return chosen

    def _give(self, numbers: list[int], room: int, heading: str = "", *, with_reasons: bool) -> str:
        heading = heading or (MORE_HEADING if self.memory.given else HEADING)
        chosen = self._fitting(self._new(list(dict.fromkeys(numbers))), room)
        chosen = list({self._keys[number]: number for number in chosen}.values())  # a promoted one, once
        lessons = [self._snapshot.lesson(number) for number in chosen]
        text = render(heading, lessons, room - self.size(chosen) if with_reasons else 0)
        if text:
            self.memory.spent_bytes += len(text.encode(errors="replace")) + 2 * bool(self._reply_bytes)
            self.given += chosen
            self.mark_given(chosen, text)
        return text
