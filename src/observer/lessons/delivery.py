"""Forecasts how and when agents get each lesson, by running the hook's own selection. Nothing is recorded."""

from collections.abc import Iterable, Iterator, Sequence
from enum import Enum, StrEnum
from pathlib import Path

from msgspec import Struct

from observer.agents.spec import AGENTS, START, Agent
from observer.config import profiles
from observer.config.settings import Settings
from observer.core.errors import UsageError
from observer.core.model import Finding, Lesson, Notice
from observer.core.project import locate
from observer.core.text import counted, either, one_line
from observer.lessons.reach import Reach, open_snapshot
from observer.lessons.render import drafts
from observer.lessons.render.publish import write_snapshot
from observer.recall.selection import LessonSelector
from observer.recall.session import SessionState
from observer.recall.snapshot import GLOBAL, PINNED, SKILL, Snapshot
from observer.store.store import Store

_NAMED_AT_MOST = 3
_IF_RUNNING = "and in a running session at your next prompt if the budget allows."
_DOES_NOT_FIT = "it does not fit the session-start budget."
_SHORTEN = "Shorten it with `observer edit`, or raise recall.session_bytes."


class DeliveryMode(StrEnum):
    """How a lesson arrives: `arrives` in JSON, with its heading in `preview` and its label in a list."""

    START = "start", "at the start", ""
    PROMPT = "prompt", "with a prompt", "given with a relevant prompt"
    SCOPE = "scope", "in their scope", "given in its scope"
    FAILURE = "failure", "when their failure recurs", "given when the failure recurs"
    FILE = "file", "from the instruction file, and by hook if there is room", "in an instruction file"
    SKILL = "skill", "as a skill", "a skill"
    NEVER = "never", "never", "reaches no agent"

    heading: str
    label: str

    def __new__(cls, value: str, heading: str = "", label: str = "") -> "DeliveryMode":
        mode = str.__new__(cls, value)
        mode._value_, mode.heading, mode.label = value, heading, label
        return mode


class _Case(Enum):
    """Why a lesson arrives as it does, from the best to the worst, with the sentence for the user."""

    AT_START = "start", "{who} will see it in its next session, " + _IF_RUNNING
    IN_FILE = "file", "{who} finds it in {file}. Hooks add it only if there is room: " + _DOES_NOT_FIT
    AS_SKILL = "skill", "It is a skill now: {paths}"
    IN_SCOPE = "scope", "{who} will see it when it works on {scope}."
    AT_FAILURE = "failure", "{who} will see it when that failure recurs or a prompt is relevant to it."
    WITH_FIRST_PROMPTS = "prompt", "{who} will see it with your first prompts: " + _DOES_NOT_FIT
    ON_REQUEST = "prompt", "{who} will see it when a prompt is relevant to it."
    CROWDED_OUT = "prompt", "{who} may miss it, and gets it only with a relevant prompt: " + _DOES_NOT_FIT
    STALE = "never", "{who} will not see it: its source files have changed."
    TOO_LONG = "never", "{who} will not see it: it is too long for the remaining budget. " + _SHORTEN
    INACTIVE = "never", "It is no longer active."  # another process has just changed it

    def __init__(self, mode: str, sentence: str) -> None:
        self.mode, self.sentence = DeliveryMode(mode), sentence
        self.severity = len(type(self).__members__)


class Arrival(Struct):
    arrives: DeliveryMode  # the worst, if agents or projects differ
    sentence: str
    sure: bool = False  # it arrives whatever the user's prompts say
    crowded_out: bool = False  # better lessons fill the budget, so pinning would bring it forward
    obstacle: str = ""  # why no hook gives it or enforces its guard, with the remedy


class Preview(Struct):
    agent: str
    text: str
    start: str
    prompt: str
    lessons: list[dict[str, str]]
    note: str  # why the hook is silent


class _Forecast:
    """What the hook selects for a new session of one agent in one project, provided that it is called."""

    def __init__(self, snapshot: Snapshot, agent: Agent, project: str, checkout: str) -> None:
        self.agent, self.project, self.checkout = agent, project, checkout
        self.selector = selector = LessonSelector(snapshot, agent, project, checkout, SessionState())
        self.start = selector.at_start()
        if START in agent.moments.values():  # otherwise the agent gets both texts in one reply
            selector.reply_bytes = 0
        priorities, brings_all = snapshot.part("priorities"), selector.prompts_bring_all()
        scoped = {row[-1] for row in snapshot.rows("scopes", project)}
        fixes = {row[-1] for row in snapshot.rows("fixes", project)}
        given, overflow = set(selector.given), set(selector.overflow)

        def case(number: int) -> _Case:
            if priorities[number] == SKILL:
                return _Case.AS_SKILL
            if number in given:
                return _Case.AT_START
            if number in selector.in_files:
                return _Case.IN_FILE
            if number not in overflow and not selector.is_fresh(number):
                return _Case.STALE
            if not selector.has_room_for(number):
                return _Case.AT_FAILURE if number in fixes else _Case.TOO_LONG
            if number in overflow and brings_all:
                return _Case.WITH_FIRST_PROMPTS
            if number in scoped or number in fixes:
                return _Case.IN_SCOPE if number in scoped else _Case.AT_FAILURE
            return _Case.CROWDED_OUT if number in overflow else _Case.ON_REQUEST

        self.cases = {number: case(number) for number in selector.pool}
        # A promoted lesson and its original are delivered as one, so they are looked up by their text's key.
        self._numbers = {selector.keys[number]: number for number in selector.pool}

    def case_of(self, key: str) -> _Case:
        return self.cases[self._numbers[key]] if key in self._numbers else _Case.INACTIVE

    def sentence(self, key: str, who: str, scope: str) -> str:
        file = self.selector.in_files.get(self._numbers.get(key, -1))
        return self.case_of(key).sentence.format(who=who, file=file, scope=scope, paths="")


class _Outlook:
    """The forecasts for one project, and what keeps lessons from agents there."""

    def __init__(self, store: Store, reach: Reach, project: str) -> None:
        every = list(_forecasts(store, reach.snapshot, [project]))
        missed = [agent for agent in reach.agents if reach.hook_obstacle(project, agent)]
        self.forecasts = [forecast for forecast in every if forecast.agent not in missed] or every
        self.missed = either(dict.fromkeys(agent.title for agent in missed)) if missed else ""
        self.obstacle = reach.obstacle_for_lessons(project)

    def worst(self, key: str) -> _Case:
        return max((forecast.case_of(key) for forecast in self.forecasts), key=lambda case: case.severity)


def arrivals(store: Store, lessons: Iterable[Lesson]) -> dict[str, Arrival]:
    """Return how each active one of these lessons arrives, by id."""
    active = [lesson for lesson in lessons if lesson.active]
    if not active:
        return {}
    reach = Reach(store)
    keys = dict(zip(reach.snapshot.part("ids"), reach.snapshot.part("keys"), strict=True))
    projects = {name: _Outlook(store, reach, name) for name in _projects_of(reach.snapshot, active)}
    found = {}
    for lesson in active:
        own = [projects[lesson.project_id]] if lesson.project_id else list(projects.values())
        found[lesson.id] = _explain(store, lesson, keys.get(lesson.id, ""), own)
    return found


def obstacle(store: Store, project_id: str | None) -> str:
    """Return why no agent gets this project's lessons, or the global ones, with the remedy; or ""."""
    return Reach(store).obstacle_for_lessons(project_id or GLOBAL)


def _explain(store: Store, lesson: Lesson, key: str, projects: list[_Outlook]) -> Arrival:
    """Describe the project with the worst forecast, among those in which the lesson can arrive at all."""
    reachable = [project for project in projects if not project.obstacle] or projects
    project = max(reachable, key=lambda project: project.worst(key).severity)
    worst, obstacle = project.worst(key), project.obstacle
    if worst is _Case.AS_SKILL:
        if paths := ", ".join(map(str, drafts.skill_paths(store, lesson))):
            return Arrival(worst.mode, worst.sentence.format(paths=paths), sure=True, obstacle=obstacle)
        owner = store.projects.get(lesson.project_id or "")
        is_disabled = owner and owner.enabled is False
        cause = "is disabled. `observer enable` changes that" if is_disabled else "is gone"
        sentence = f"No skill was written: the project's folder {cause}."
        return Arrival(DeliveryMode.NEVER, sentence, obstacle=obstacle)
    if obstacle:
        return Arrival(DeliveryMode.NEVER, obstacle, obstacle=obstacle)
    scope = either([f"`{rule}`" for rule in (*lesson.when_paths, *lesson.when_commands)] or ["its scope"])
    sentences = [forecast.sentence(key, "The agent", scope) for forecast in project.forecasts]
    if project.missed or len(set(sentences)) > 1:
        sentences = [forecast.sentence(key, forecast.agent.title, scope) for forecast in project.forecasts]
    if worst.severity > projects[0].worst(key).severity:
        sentences.insert(0, f"In {Path(project.forecasts[0].checkout).name}:")
    if project.missed:
        sentences.append(f"It does not reach {project.missed}; `observer status` says why.")
    is_sure = worst.severity <= _Case.WITH_FIRST_PROMPTS.severity
    return Arrival(worst.mode, " ".join(dict.fromkeys(sentences)), is_sure, worst is _Case.CROWDED_OUT)


def before_change(store: Store) -> Snapshot | None:
    """Open the snapshot for `pushed_out`. None inside a transaction: it is rendered only after the commit."""
    return None if store.database.in_transaction or store.is_scratch else open_snapshot(store)


def pushed_out(store: Store, earlier: Snapshot | None, changed: Sequence[Lesson]) -> str:
    """Name the other lessons that no longer fit the session-start budget after a change to these."""
    if earlier is None or not earlier.inject:
        return ""
    now, lost = open_snapshot(store), {}
    projects, own = _projects_of(now, changed), {lesson.id for lesson in changed}
    pairs = zip(_forecasts(store, earlier, projects), _forecasts(store, now, projects), strict=True)
    for before, after in pairs:
        started = {earlier.part("ids")[number] for number in before.selector.given} - own
        for number, case in after.cases.items():
            if (name := now.part("ids")[number]) in started and case not in (_Case.AT_START, _Case.IN_FILE):
                text = one_line(now.lesson(number).brief.partition("\n")[0])
                lost[name] = f"{name} ({text[:40]}{'…' if len(text) > 40 else ''})"
    named = _first_few(list(lost.values()))
    return named and f"That pushed {named} out of the session-start budget. See `observer preview`."


def preview(store: Store, folder: str, agent_name: str | None = None, prompt: str = "") -> Preview:
    """Return what a new session in this folder would get. Without a folder, one outside any project."""
    write_snapshot(store)  # an instruction file may have changed
    reach, place = Reach(store), locate(folder)
    project, ids = reach.snapshot.project_at(place), reach.snapshot.part("ids")
    agent = _previewed(store, reach, project, agent_name)
    session, note = _Forecast(reach.snapshot, agent, project, place.checkout), reach.obstacle(project, agent)
    lessons = []
    for number, case in session.cases.items():
        mode = DeliveryMode.NEVER if note and case is not _Case.AS_SKILL else case.mode
        lessons.append({"id": ids[number], "arrives": mode})
    start, at_prompt = ("", "") if note else (session.start, session.selector.at_prompt(prompt))
    return Preview(agent.name, "\n\n".join(filter(None, (start, at_prompt))), start, at_prompt, lessons, note)


def _previewed(store: Store, reach: Reach, project: str, name: str | None) -> Agent:
    """Choose a profile of the named agent, or of any: first one that lessons reach, then this shell's."""
    named = agent_named(name) if name else None
    fitting = [one for one in profiles.served(store.home) if not named or one.name == named.name]

    def rank(profile: Agent) -> tuple[bool, bool]:
        return bool(reach.hook_obstacle(project, profile)), profile != profiles.current(profile)

    return named if named and not fitting else min(fitting, key=rank)


def findings(store: Store, settings: Settings) -> Iterator[Finding]:
    """Report the lessons that do not fit the budget."""
    snapshot = open_snapshot(store)
    served = [name for name in snapshot.projects_with_lessons() if not snapshot.is_disabled(name)]
    ids, priorities = snapshot.part("ids"), snapshot.part("priorities")
    pinned, unsure, projects = dict[str, None](), set(), {}
    for forecast in _forecasts(store, snapshot, served if snapshot.inject else []):
        for number, case in forecast.cases.items():
            if priorities[number] == PINNED and case not in (_Case.AT_START, _Case.IN_FILE, _Case.STALE):
                pinned[ids[number]] = None
            if case in (_Case.CROWDED_OUT, _Case.TOO_LONG):
                unsure.add(number)
                projects[forecast.project] = forecast.checkout
    if pinned:
        yield Notice(
            f"The session-start budget has no room for {counted(len(pinned), 'pinned lesson')}: "
            f"{_first_few(list(pinned))}. Shorten or unpin some, or copy them to the instruction file."
        )
    if unsure:
        names = _first_few(sorted(Path(folder).name for folder in projects.values()))
        yield Notice(
            f"{counted(len(unsure), 'active lesson')} may not reach the agent"
            f"{'' if GLOBAL in projects else f' in {names}'}, since the session-start budget is full. "
            "`observer preview` says which. "
            "Give them a scope (`observer edit ID --when-path GLOB`), combine them (`observer combine`), "
            "copy them to the instruction file (`observer export --to FILE`), or raise recall.session_bytes."
        )


def agent_named(name: str) -> Agent:
    for agent in AGENTS.values():
        if name.lower() in (agent.name, *agent.aliases):
            return agent
    raise UsageError(f"No agent is called {name}. Choose {either(AGENTS)}.")


def _forecasts(store: Store, snapshot: Snapshot, projects: list[str]) -> Iterator[_Forecast]:
    agents = profiles.in_use(store.home) or profiles.served(store.home)
    for name in projects:
        project = store.projects.get(name) if name else None
        yield from (_Forecast(snapshot, agent, name, project.path if project else "") for agent in agents)


def _projects_of(snapshot: Snapshot, lessons: Iterable[Lesson]) -> list[str]:
    """Return the projects that these lessons concern. A global lesson concerns them all."""
    own = {lesson.project_id or GLOBAL for lesson in lessons}
    return sorted(own.union(snapshot.projects_with_lessons()) if GLOBAL in own else own)


def _first_few(names: list[str]) -> str:
    named, rest = ", ".join(names[:_NAMED_AT_MOST]), len(names) - _NAMED_AT_MOST
    return f"{named} and {rest:,} more" if rest > 0 else named
