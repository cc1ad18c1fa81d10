"""Which lessons an agent gets at the start, at a prompt, in a scope and at a failure, and in what words.

The hook, `preview` and every message about when a lesson arrives all ask `LessonSelector`.
"""

import marshal
import os

from observer.recall.snapshot import GLOBAL, PINNED, SCOPED, STANDARD

TYPE_CHECKING = False
if TYPE_CHECKING:
    from observer.agents.spec import Agent
    from observer.recall.session import SessionState
    from observer.recall.snapshot import ActiveLesson, Snapshot

RELEVANT_PER_PROMPT = 3
_FIXES_PER_FAILURE = 3
_PROMPT_CHARS = 2000
_MIN_SCORE, _TUNED_FOR_LESSONS = 0.36, 120  # set with benchmarks/recall.py

# Shares of a session's budget.
_START_SHARE = 0.75
_SCOPE_SHARE = 0.125  # the most that prompts leave to the lessons that wait for their scope
_MATCH_SHARE = 0.0625  # kept for lessons that are relevant to a later prompt

_HEADING = "Lessons that the user has approved for this project (from observer):"
_MORE_HEADING = "More lessons that the user has approved (from observer):"
_SCOPE_HEADING = "The user's lessons for what you are working on (from observer):"
_CHANGED_HEADING = "Lessons that you were given earlier in this session have changed (from observer):"
_START_OVER = (
    "A lesson that you were given earlier in this session no longer applies (from observer). "
    "Disregard all of observer's earlier lessons: any that still apply are given again from here on."
)
# Rules and corrections come first, directly under the heading.
_GROUPS = {"fact": "Facts:", "fix": "Known fixes:", "answer": "Answers:", "workflow": "Workflows:"}
# The most that the headings of one text take. It is the same at every moment, so that forecasts are exact.
_FRAME_BYTES = len("\n".join([max(_HEADING, _MORE_HEADING, _SCOPE_HEADING, key=len), *_GROUPS.values()]))


class LessonSelector:
    """Chooses lessons for one session within its budget, and records each in the session's state."""

    def __init__(
        self, snapshot: "Snapshot", agent: "Agent", project: str, checkout: str, state: "SessionState"
    ) -> None:
        self._snapshot, self._agent, self._checkout, self.state = snapshot, agent, checkout, state
        self.project = project
        self._sizes: list[int] = snapshot.part("sizes")
        self._budget = snapshot.session_bytes
        self.keys: list[str] = snapshot.part("keys")
        self.pool = snapshot.pool(project)
        # These rank last but are not withheld: we cannot tell whether the agent has loaded the file.
        self.in_files: dict[int, str] = snapshot.part(f"written:{agent.name}:{project}") or {}
        # The current reply.
        self.reply_bytes = 0
        self.given: list[int] = []
        self.left_to_files: list[int] = []
        # Lessons that do not fit the session-start budget, best first. `at_start` fills them.
        self.overflow: list[int] = []  # prompts bring them
        self._scoped: list[int] = []  # they wait for their scope
        self._written: list[int] = []  # an instruction file has them

    def at_start(self) -> str:
        """Give what belongs at the start and was not given yet: later, the lessons accepted since.

        When all do not fit, those in a file wait first, then those with a scope, and then rank decides.
        """
        priorities = self._snapshot.part("priorities")
        unscoped, scoped, written = list[int](), list[int](), list[int]()
        for number in self.pool:
            priority = priorities[number]
            if priority in (STANDARD, SCOPED) or (priority == PINNED and self.is_fresh(number)):
                queue = written if number in self.in_files else scoped if priority == SCOPED else unscoped
                queue.append(number)
        start_room = min(self._agent.context_bytes, int(self._budget * _START_SHARE)) - _FRAME_BYTES
        start = self._fitting(unscoped + scoped + written, start_room)
        chosen, room = set(start), self._room()
        self.overflow, self._scoped, self._written = (
            [number for number in queue if number not in chosen] for queue in (unscoped, scoped, written)
        )
        if not self.state.started:
            self.state.started, self.left_to_files = True, self._written
            room = min(room, start_room)
        return self._give(start, room, with_reasons=not (self.overflow or self._scoped))

    def at_prompt(self, prompt: str) -> str:
        """Give the lessons accepted since the start, those that did not fit there, and the relevant ones."""
        due = self.at_start()
        if not prompt.strip():
            return due
        scores = prompt_scores(self._snapshot, self.pool, prompt) if self.pool else {}
        matching = sorted(scores, key=scores.__getitem__, reverse=True)
        relevant = self._not_given([number for number in matching if scores[number] >= 1])
        relevant = list(filter(self.is_fresh, relevant[: RELEVANT_PER_PROMPT * 10]))[:RELEVANT_PER_PROMPT]
        waiting = self._not_given(self.overflow)
        is_waiting = set(waiting).__contains__
        ordered = [*relevant, *filter(is_waiting, matching), *waiting]
        for_scopes, for_matches = self._kept_for_scopes(), int(self._budget * _MATCH_SHARE)
        room = self._room(reserved=for_scopes)
        if self.prompts_bring_all():
            ordered = [*filter(is_waiting, ordered), *relevant]
        else:
            # Most of the budget is spent now, since a lesson prevents nothing until it is given.
            unreserved = self._room(reserved=max(for_scopes, for_matches) + for_matches)
            room = min(room, max(unreserved, self._size(relevant)))
        more = self._give(ordered, room, with_reasons=not waiting)
        # Lessons that an instruction file also has take no room from others, even ones accepted later.
        spare = 0 if self._not_given(waiting) else self._room(reserved=for_scopes + 2 * for_matches)
        return "\n\n".join(filter(None, (due, more, self._give(self._written, spare, with_reasons=False))))

    def in_scope(self, numbers: list[int]) -> str:
        new = list(filter(self.is_fresh, self._not_given(numbers)))
        # While the budget is short, a reason would take the place of a later lesson.
        is_roomy = self._room(reserved=int(self._budget * _SCOPE_SHARE)) > 2 * self._size(new)
        return self._give(new, self._room(), _SCOPE_HEADING, with_reasons=is_roomy)

    def mark_given(self, numbers: list[int], text: str) -> None:
        """Mark the lessons as delivered in this reply, without charging the session's budget."""
        self.state.given.update(dict.fromkeys(map(self.keys.__getitem__, numbers), self.project))
        if text:
            self.reply_bytes += len(f"{text}\n\n".encode(errors="replace"))

    def withdraw_outdated(self) -> str:
        """Tell the session which of its lessons have ended or were reworded. The budget is not charged.

        Its state has only their keys. Their text comes from the snapshot, which drops a forgotten lesson's.
        """
        if not (outdated := self._outdated_keys()):
            return ""
        numbers = {self.keys[number]: number for number in self.pool}
        lines, successors = [_CHANGED_HEADING], list[int]()
        for key in outdated:
            scopes = (self.state.given.pop(key), self.project, GLOBAL)
            rows = [row for row in self._snapshot.part("former") if row[0] == key and row[2] in scopes]
            if not rows:
                return self._start_over()
            *_, old_text, successor_keys = rows[-1]
            lines.append(bullet(f'This no longer applies: "{old_text}"'))
            for number in filter(self.is_fresh, sorted({numbers[k] for k in successor_keys if k in numbers})):
                new_text = self._snapshot.lesson(number).brief.replace("\n", "\n  ")
                lines.append(f"  It is replaced by: {new_text}")
                successors.append(number)
        text = "\n".join(lines)
        if len(text.encode(errors="replace")) > self._agent.context_bytes:
            return self._start_over()
        self.given += dict.fromkeys(successors)
        self.mark_given(successors, text)
        return text

    def _start_over(self) -> str:
        self.state.reset()
        self.mark_given([], _START_OVER)
        return _START_OVER

    def _outdated_keys(self) -> list[str]:
        given, key_of = self.state.given, self.keys.__getitem__
        gone = given.keys() - map(key_of, self.pool) if given else set()
        # A session that has moved to another project keeps the first one's lessons.
        for project in {given[key] for key in gone} - {self.project}:
            gone -= {key for key in map(key_of, self._snapshot.pool(project)) if given.get(key) == project}
        return sorted(gone)

    def prompts_bring_all(self) -> bool:
        """Return whether all of `overflow` fits the session's budget, so that any prompts deliver it."""
        room = self._room()
        waiting = self._size([n for n in self._not_given(self.overflow) if self._sizes[n] <= room])
        replies = 1 + 2 * waiting // self._agent.context_bytes
        left = self._budget - self.state.spent_bytes - self._kept_for_scopes()
        return not waiting or waiting + replies * _FRAME_BYTES <= left

    def has_room_for(self, number: int) -> bool:
        """Return whether the lesson still fits in a later reply and in this session's budget."""
        left = min(self._agent.context_bytes, self._budget - self.state.spent_bytes)
        return self._sizes[number] + _FRAME_BYTES <= left

    def is_fresh(self, number: int) -> bool:
        return is_fresh(self._snapshot.lesson(number).files, self._checkout)

    def _size(self, numbers: list[int]) -> int:
        return sum(map(self._sizes.__getitem__, numbers))

    def _kept_for_scopes(self) -> int:
        waiting = self._not_given(self._scoped)
        return min(self._size(waiting) + len(waiting) * _FRAME_BYTES, int(self._budget * _SCOPE_SHARE))

    def _room(self, reserved: int = 0) -> int:
        left = self._budget - self.state.spent_bytes - reserved - self._separator_bytes()
        return min(self._agent.context_bytes - self.reply_bytes, left) - _FRAME_BYTES

    def _separator_bytes(self) -> int:
        return len("\n\n") if self.reply_bytes else 0

    def _not_given(self, numbers: list[int]) -> list[int]:
        given, keys = self.state.given, self.keys
        return [number for number in numbers if keys[number] not in given]

    def _fitting(self, numbers: list[int], room: int) -> list[int]:
        """A lesson that does not fit is left out whole, and a later, shorter one may take its place."""
        chosen, sizes = [], self._sizes
        for number in numbers:
            if sizes[number] <= room:
                room -= sizes[number]
                chosen.append(number)
        return chosen

    def _give(self, numbers: list[int], room: int, heading: str = "", *, with_reasons: bool) -> str:
        chosen = self._fitting(self._not_given(list(dict.fromkeys(numbers))), room)
        chosen = list({self.keys[number]: number for number in chosen}.values())  # a promoted one, once
        if not chosen:
            return ""
        heading = heading or (_MORE_HEADING if self.state.given else _HEADING)
        lessons = [self._snapshot.lesson(number) for number in chosen]
        text = _render_grouped(heading, lessons, room - self._size(chosen) if with_reasons else 0)
        self.state.spent_bytes += len(text.encode(errors="replace")) + self._separator_bytes()
        self.given += chosen
        self.mark_given(chosen, text)
        return text


def prompt_scores(snapshot: "Snapshot", pool: list[int], prompt: str) -> dict[int, float]:
    """Return the lessons that share a word with the prompt, by rank, each with its score.

    From a score of 1 a lesson is relevant: its rarer words make up a fair share of the prompt.
    """
    from observer.core import words

    asked, index, members = set(words.terms(prompt[:_PROMPT_CHARS])), snapshot.part("terms"), set(pool)
    weights: dict[int, float] = {}
    for term in sorted(index.keys() & asked):
        weight, numbers = marshal.loads(index[term])
        with_term = members.intersection(numbers)
        weight *= max(len(with_term), 1) ** -0.25
        for number in with_term:
            weights[number] = weights.get(number, 0) + weight
    # With few lessons, a chance overlap is unlikely, so the threshold is lower.
    needed = _MIN_SCORE * min(1, len(pool) / _TUNED_FOR_LESSONS) ** 0.15 * max(len(asked), 3) ** 0.5
    counts = snapshot.part("term_counts")
    divisors = [needed * count**0.25 for count in range(max(counts) + 1)]
    return {number: weights[number] / divisors[counts[number]] for number in sorted(weights)}


def fixes_for(snapshot: "Snapshot", project: str, command: str, output: str, *, failed: bool) -> list[int]:
    """Return the fixes that fit a command's output. `failed` is whether it is known to have failed.

    Codex gives a hook no exit code, so a fix also fits when the same program prints its error.
    """
    from observer.core import shell, words

    programs = [program for program, *_ in shell.commands(command)]
    seen = set(words.stems(output[:3000] + "\n" + output[-3000:]))
    numbers = {
        number
        for program, error, number in snapshot.rows("fixes", project)
        # `cat` of a log that holds the error is no failure.
        if (failed or program in programs) and is_same_failure(program, error, programs, seen)
    }
    return sorted(numbers.intersection(snapshot.pool(project)))[:_FIXES_PER_FAILURE] if numbers else []


def is_same_failure(program: str, error: str, programs: list[str], output_terms: set[str]) -> bool:
    known = error.split()
    if not known or sum(term in output_terms for term in known) < 0.85 * len(known):
        return False
    # A long error is specific enough. A short one ("not found") only counts from the same program.
    return len(known) >= 5 or program in programs


def is_fresh(files: dict[str, str], checkout: str) -> bool:
    """Return whether an answer's source files are as they were when it was written."""
    return all(file_digest(os.path.join(checkout, path)) == digest for path, digest in files.items())


def file_digest(path: str) -> str:
    if not os.path.isfile(path) or not os.access(path, os.R_OK):
        return ""
    import hashlib  # it loads OpenSSL

    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def bullet(body: str) -> str:
    return "- " + body.replace("\n", "\n  ")


def size(body: str) -> int:
    """Return the bytes that a lesson adds to a text."""
    return len(bullet(body).encode(errors="replace")) + 1


def _render_grouped(heading: str, lessons: "list[ActiveLesson]", room_for_reasons: int) -> str:
    """Group by kind, oldest first whatever the rank, so that the text and a prompt cache stay the same.

    The first lessons keep their reasons while there is room.
    """
    groups: dict[str, list[tuple[object, str]]] = {title: [] for title in ("", *_GROUPS.values())}
    for lesson in lessons:
        body = lesson.brief
        if lesson.body != body and (extra := size(lesson.body) - size(body)) <= room_for_reasons:
            body, room_for_reasons = lesson.body, room_for_reasons - extra
        groups[_GROUPS.get(lesson.kind, "")].append((lesson.sort_key, bullet(body)))
    lines, has_titles = [heading], len({lesson.kind for lesson in lessons}) > 1
    for title, bullets in groups.items():
        if title and bullets and has_titles:
            lines.append(title)
        lines += [text for _, text in sorted(bullets)]
    return "\n".join(lines)
