"""What a new session would be given, and when, by the hook's own selection. Nothing is recorded."""

from observer.agents.spec import START, Agent
from observer.recall.selection import LessonSelector
from observer.recall.session import SessionState
from observer.recall.snapshot import SKILL, Snapshot

# How a lesson arrives, from the best to the worst. The first word of each is the value of `arrives` in JSON.
AT_START = "start"
IN_FILE = "file"
AS_SKILL = "skill"
IN_SCOPE = "scope"
AT_FAILURE = "failure"
WITH_FIRST_PROMPTS = "prompt sure"
ON_REQUEST = "prompt asked"  # an answer, which is meant to wait until it is asked for
OVER_LIMIT = "prompt over-limit"
CROWDED_OUT = "prompt crowded"
STALE = "never stale"
TOO_LONG = "never too-long"
SWITCHED_OFF = "never off"
DISABLED = "never disabled"
WAYS = (
    *(AT_START, IN_FILE, AS_SKILL, IN_SCOPE, AT_FAILURE, WITH_FIRST_PROMPTS, ON_REQUEST),
    *(OVER_LIMIT, CROWDED_OUT, STALE, TOO_LONG, SWITCHED_OFF, DISABLED),
)


class Forecast:
    def __init__(self, snapshot: Snapshot, agent: Agent, project: str, checkout: str) -> None:
        self._snapshot, self.agent, self.project = snapshot, agent, project
        self.silenced = (
            SWITCHED_OFF if not snapshot.inject else DISABLED if snapshot.enabled(project) is False else ""
        )
        self._briefing = LessonSelector(snapshot, agent, project, checkout, SessionState())
        self.in_files = self._briefing.in_files
        self._plan = self._briefing.plan()
        self.start = "" if self.silenced else self._briefing.at_start()
        # An agent without a start event gets both texts in one reply.
        if START in agent.moments.values():
            self._briefing.end_reply()
        self.ways = self._ways()

    def at_prompt(self, prompt: str) -> str:
        return "" if self.silenced else self._briefing.at_prompt(prompt)

    def _ways(self) -> dict[int, str]:
        briefing, plan, snapshot = self._briefing, self._plan, self._snapshot
        claims = snapshot.part("claims")
        scoped = {row[-1] for table in ("paths", "commands") for row in snapshot.rows(table, self.project)}
        fixes = {row[-1] for row in snapshot.rows("fixes", self.project)}
        given, overflow, over_limit = set(briefing.given), set(plan.overflow), set(plan.over_limit)
        brings_all = briefing.prompts_bring_all(plan)

        def way(number: int) -> str:
            if number in given:
                return AT_START
            if claims[number] == SKILL:
                return AS_SKILL
            if self.silenced:
                return self.silenced
            if number in self.in_files:
                return IN_FILE
            if number not in overflow and not briefing.is_fresh(number):
                return STALE
            if not briefing.has_room_for(number):
                return AT_FAILURE if number in fixes else TOO_LONG
            if number in overflow and brings_all:
                return WITH_FIRST_PROMPTS
            if number in scoped or number in fixes:
                return IN_SCOPE if number in scoped else AT_FAILURE
            return CROWDED_OUT if number in overflow else OVER_LIMIT if number in over_limit else ON_REQUEST

        return {number: way(number) for number in briefing.pool}
