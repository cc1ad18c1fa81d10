"""Which lessons an agent gets at the start, at a prompt and in a scope, within the session's budget.

The hook, `preview` and every message about when a lesson arrives all ask this one class.
"""

from observer.recall import briefing_text
from observer.recall.briefing_text import FRAME_BYTES
from observer.recall.snapshot import PINNED, RECURRING, SCOPED, TAUGHT

TYPE_CHECKING = False
if TYPE_CHECKING:
    from observer.agents.spec import Agent
    from observer.recall.session import Memory
    from observer.recall.snapshot import Snapshot

START_SHARE = 0.75  # of the budget
SCOPE_SHARE = 0.125  # the most that prompts leave to the lessons that wait for their scope
MATCH_SHARE = 0.0625  # kept for lessons that bear on a later prompt
BEARING_PER_PROMPT = 3


class Plan:
    """Where each lesson with a claim to the start stands. All are lists of numbers, best first."""

    def __init__(self) -> None:
        self.start: list[int] = []
        self.overflow: list[int] = []  # no room at the start, so prompts bring them
        self.scoped: list[int] = []  # no room at the start, so they wait for their scope
        self.written: list[int] = []  # no room at the start, and an instruction file has them
        self.over_limit: list[int] = []  # beyond `recall.session_limit`


class Briefing:
    """Chooses lessons for one session, and notes in its memory each one that it gives."""

    def __init__(
        self, snapshot: "Snapshot", agent: "Agent", project: str, checkout: str, memory: "Memory"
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

    def plan(self) -> Plan:
        """When all do not fit, those in a file wait first, then those with a scope, and then rank decides."""
        claims, pool = self._snapshot.part("claims"), sorted(self.pool, key=self.in_files.__contains__)
        plan, limit = Plan(), self._snapshot.session_limit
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
        from observer.recall import relevance

        plan = self.plan()
        due = self._from_start(plan)
        if not prompt.strip():
            return due
        scores = relevance.matches(self._snapshot, self.pool, prompt) if self.pool else {}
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
        return self._give(new, self._room(), briefing_text.SCOPE_HEADING, with_reasons=is_roomy)

    def mark_given(self, numbers: list[int], text: str) -> None:
        """These lessons are in this reply. By itself, as for a guard or a fix, that costs no budget."""
        self.memory.given.update(map(self._keys.__getitem__, numbers))
        self._reply_bytes += len(text.encode(errors="replace")) + 2 * bool(text)

    def end_reply(self) -> None:
        self._reply_bytes = 0

    def prompts_bring_all(self, plan: Plan) -> bool:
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
        from observer.recall.freshness import is_fresh

        return is_fresh(files, self._checkout)

    def _from_start(self, plan: Plan) -> str:
        is_first = not self.memory.started
        self.memory.started = True
        self.left_to_files = plan.written if is_first else []
        room = min(self._start_room(), self._room()) if is_first else self._room()
        return self._give(plan.start, room, with_reasons=not (plan.overflow or plan.scoped))

    def _kept_for_scopes(self, plan: Plan) -> int:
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
        heading = heading or (briefing_text.MORE_HEADING if self.memory.given else briefing_text.HEADING)
        chosen = self._fitting(self._new(list(dict.fromkeys(numbers))), room)
        chosen = list({self._keys[number]: number for number in chosen}.values())  # a promoted one, once
        lessons = [self._snapshot.lesson(number) for number in chosen]
        text = briefing_text.render(heading, lessons, room - self.size(chosen) if with_reasons else 0)
        if text:
            self.memory.spent_bytes += len(text.encode(errors="replace")) + 2 * bool(self._reply_bytes)
            self.given += chosen
            self.mark_given(chosen, text)
        return text
