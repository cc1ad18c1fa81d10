"""Forecasts how and when agents get each lesson, by running the hook's own selection. Nothing is recorded."""

from collections.abc import Iterable, Iterator, Sequence
from enum import Enum, StrEnum
from pathlib import Path
from typing import NamedTuple

from msgspec import Struct

from observer.agents.spec import AGENTS, START, Agent
from observer.config import profiles
from observer.config.settings import Settings
from observer.core.errors import UsageError
from observer.core.model import Finding, Lesson, Notice
from observer.core.project import locate
from observer.core.text import counted, either, one_line
from observer.lessons.reach import Reach
from observer.lessons.render import drafts
from observer.lessons.render.publish import publish, write_snapshot
from observer.recall.selection import LessonSelector
from observer.recall.session import SessionState
from observer.recall.snapshot import GLOBAL, PINNED, SKILL, UNREADABLE, Snapshot
from observer.store.store import Store

_NAMED_AT_MOST = 3


class DeliveryMode(StrEnum):
    """How a lesson arrives: `arrives` in JSON, with its heading in `preview` and its label in a list."""

    START = "start", "at the start", ""
    PROMPT = "prompt", "with a prompt", "given when a prompt bears on it"
    SCOPE = "scope", "in their scope", "given in its scope"
    FAILURE = "failure", "when their failure recurs", "given when the failure recurs"
    FILE = "file", "left to the instruction file, unless room remains", "left to an instruction file"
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

    AT_START = (
        "start",
        "{who} will see it from the start of its next session, "
        "and at your next prompt in a running one that has room.",
    )
    IN_FILE = "file", "{who} finds it in {file}. The start is full, so hooks add it only if there is room."
    AS_SKILL = "skill", "It is a skill now: {paths}"
    IN_SCOPE = "scope", "{who} will see it when it works on {scope}."
    AT_FAILURE = "failure", "{who} will see it when that failure recurs or a prompt bears on it."
    WITH_FIRST_PROMPTS = "prompt", "{who} will see it with your first prompts, since the start is full."
    ON_REQUEST = "prompt", "{who} will see it when a prompt bears on it."
    CROWDED_OUT = "prompt", "{who} may miss it: the start is full, so it waits for a prompt that bears on it."
    STALE = "never", "{who} will not see it: its source files have changed."
    TOO_LONG = (
        "never",
        "{who} will not see it: it is too long for the room that is left. "
        "Shorten it with `observer edit`, or raise recall.session_bytes.",
    )
    INACTIVE = "never", "It is no longer active."  # another process has just changed it

    def __init__(self, mode: str, sentence: str) -> None:
        self.mode, self.sentence = DeliveryMode(mode), sentence
        self.severity = len(type(self).__members__)


class Arrival(Struct):
    arrives: DeliveryMode  # the worst, if agents or projects differ
    sentence: str
    sure: bool = False  # it comes whatever the user's prompts say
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
    """What the hook selects for a new session of one agent in one project, if nothing keeps it from that."""

    def __init__(self, snapshot: Snapshot, agent: Agent, project: str, checkout: str) -> None:
        self.agent, self.project = agent, project
        self.selector = selector = LessonSelector(snapshot, agent, project, checkout, SessionState())
        self.start = selector.at_start()
        if START in agent.moments.values():  # otherwise the agent gets both texts in one reply
            selector.reply_bytes = 0
        priorities = snapshot.part("priorities")
        scoped = {row[-1] for row in snapshot.rows("scopes", project)}
        fixes = {row[-1] for row in snapshot.rows("fixes", project)}
        given, overflow, brings_all = (
            set(selector.given),
            set(selector.overflow),
            selector.prompts_bring_all(),
        )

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
        # A promoted lesson and its original are given as one, so they are looked up by their words.
        self._numbers = {selector.keys[number]: number for number in selector.pool}

    def case_of(self, key: str) -> _Case:
        return self.cases[self._numbers[key]] if key in self._numbers else _Case.INACTIVE

    def file_of(self, key: str) -> str:
        return self.selector.in_files[self._numbers[key]] if self.case_of(key) is _Case.IN_FILE else ""


class _Outlook(NamedTuple):
    """What becomes of lessons in one project."""

    forecasts: list[_Forecast]  # one for each agent that they reach
    missed: list[str]  # the titles of the other agents that were set up
    obstacle: str


def arrivals(store: Store, lessons: Iterable[Lesson]) -> dict[str, Arrival]:
    """Return how each active one of these lessons arrives, by id."""
    active = [lesson for lesson in lessons if lesson.active]
    if not active:
        return {}
    snapshot = _open_snapshot(store)
    reach = Reach(store, snapshot)
    keys = dict(zip(snapshot.ids(), snapshot.part("keys").split(), strict=True))
    projects = {name: _outlook(store, snapshot, reach, name) for name in _projects_of(snapshot, active)}
    found = {}
    for lesson in active:
        own = [projects[lesson.project_id]] if lesson.project_id else list(projects.values())
        found[lesson.id] = _explain(store, lesson, keys.get(lesson.id, ""), own)
    return found


def obstacle(store: Store, project_id: str | None) -> str:
    """Return why no agent gets this project's lessons, or the global ones, with the remedy; or ""."""
    return current_reach(store).obstacle_for_lessons(project_id or GLOBAL)


def current_reach(store: Store) -> Reach:
    return Reach(store, _open_snapshot(store))


def _outlook(store: Store, snapshot: Snapshot, reach: Reach, project: str) -> _Outlook:
    forecasts = list(_forecasts(store, snapshot, [project]))
    reached = [one for one in forecasts if not reach.hook_obstacle(project, one.agent)]
    missed = [agent.title for agent in reach.agents if reach.hook_obstacle(project, agent)]
    return _Outlook(reached or forecasts, missed, reach.obstacle_for_lessons(project))


def _explain(store: Store, lesson: Lesson, key: str, projects: list[_Outlook]) -> Arrival:
    """Describe the project in which the lesson fares worst, among those in which it can arrive at all."""

    def severity(project: _Outlook) -> int:
        return max(forecast.case_of(key).severity for forecast in project.forecasts)

    forecasts, missed, obstacle = max([one for one in projects if not one.obstacle] or projects, key=severity)
    worst = max((forecast.case_of(key) for forecast in forecasts), key=lambda case: case.severity)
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
    agents: dict[tuple[_Case, str], list[str]] = {}
    for forecast in forecasts:
        agents.setdefault((forecast.case_of(key), forecast.file_of(key)), []).append(forecast.agent.title)
    scope = either([f"`{rule}`" for rule in (*lesson.when_paths, *lesson.when_commands)] or ["its scope"])
    sentences = [
        case.sentence.format(who=who, file=file, scope=scope, paths="")
        for (case, file), titles in agents.items()
        for who in (titles if len(agents) > 1 or missed else ["The agent"])
    ]
    if worst.severity > severity(projects[0]):
        sentences.insert(0, f"In {Path(_folder(store, forecasts[0].project)).name}:")
    if missed:
        sentences.append(f"It does not reach {either(dict.fromkeys(missed))}; `observer status` says why.")
    is_sure = worst.severity <= _Case.WITH_FIRST_PROMPTS.severity
    return Arrival(worst.mode, " ".join(dict.fromkeys(sentences)), is_sure, worst is _Case.CROWDED_OUT)


def before_change(store: Store) -> Snapshot | None:
    """Open the snapshot for `pushed_out`. None inside a transaction, whose end the snapshot waits for."""
    return None if store.database.in_transaction or store.is_scratch else _open_snapshot(store)


def pushed_out(store: Store, earlier: Snapshot | None, changed: Sequence[Lesson]) -> str:
    """Name the other lessons that a change to these has cost their place at the start, if any."""
    if earlier is None or not earlier.inject:
        return ""
    now = _open_snapshot(store)
    projects, own = _projects_of(now, changed), {lesson.id for lesson in changed}
    ids_before, ids_now = earlier.ids(), now.ids()
    lost: dict[str, str] = {}
    for before, after in zip(
        _forecasts(store, earlier, projects), _forecasts(store, now, projects), strict=True
    ):
        started = {
            ids_before[number] for number, case in before.cases.items() if case is _Case.AT_START
        } - own
        for number, case in after.cases.items():
            if ids_now[number] in started and case not in (_Case.AT_START, _Case.IN_FILE):
                text = one_line(now.lesson(number).brief.partition("\n")[0])
                lost[ids_now[number]] = f"{text[:40]}…" if len(text) > 40 else text
    named = _first_few([f"{lesson_id} ({text})" for lesson_id, text in lost.items()])
    return named and f"That pushed {named} out of the start. `observer preview` shows what comes when."


def preview(store: Store, folder: str, agent_name: str | None = None, prompt: str = "") -> Preview:
    """Return what a new session in this folder would get. Without a folder, one outside any project."""
    write_snapshot(store)  # an instruction file may have changed
    snapshot, place = _open_snapshot(store), locate(folder)
    reach, project, ids = Reach(store, snapshot), snapshot.project_at(place), snapshot.ids()
    agent = _previewed(store, reach, project, agent_name)
    session, note = _Forecast(snapshot, agent, project, place.checkout), reach.obstacle(project, agent)
    lessons = [
        {
            "id": ids[number],
            "arrives": DeliveryMode.NEVER if note and case is not _Case.AS_SKILL else case.mode,
        }
        for number, case in session.cases.items()
    ]
    if note:
        return Preview(agent.name, "", "", "", lessons, note)
    at_prompt = session.selector.at_prompt(prompt)
    text = "\n\n".join(filter(None, (session.start, at_prompt)))
    return Preview(agent.name, text, session.start, at_prompt, lessons, "")


def _previewed(store: Store, reach: Reach, project: str, name: str | None) -> Agent:
    """Choose a profile of the named agent, or of any: first one that lessons reach, then this shell's."""
    named = agent_named(name) if name else None
    fitting = [one for one in profiles.served(store.home) if not named or one.name == named.name]

    def rank(profile: Agent) -> tuple[bool, bool]:
        return bool(reach.hook_obstacle(project, profile)), profile != profiles.current(profile)

    return named if named and not fitting else min(fitting, key=rank)


def findings(store: Store, settings: Settings) -> Iterator[Finding]:
    """Yield the lessons for which the budget has no room."""
    snapshot = _open_snapshot(store)
    served = [name for name in snapshot.projects_with_lessons() if not snapshot.is_disabled(name)]
    ids, priorities = snapshot.ids(), snapshot.part("priorities")
    pinned, unsure, projects = dict[str, None](), set(), set()
    for forecast in _forecasts(store, snapshot, served if snapshot.inject else []):
        for number, case in forecast.cases.items():
            if priorities[number] == PINNED and case not in (_Case.AT_START, _Case.IN_FILE, _Case.STALE):
                pinned[ids[number]] = None
            if case in (_Case.CROWDED_OUT, _Case.TOO_LONG):
                unsure.add(number)
                projects.add(forecast.project)
    if pinned:
        yield Notice(
            f"The start of a session has no room for {counted(len(pinned), 'pinned lesson')}: "
            f"{_first_few(list(pinned))}. Shorten or unpin some, or move them to the instruction file."
        )
    if unsure:
        names = sorted(Path(_folder(store, project)).name for project in projects)
        yield Notice(
            f"{counted(len(unsure), 'active lesson has', 'active lessons have')} no sure way to the agent"
            f"{'' if GLOBAL in projects else f' in {_first_few(names)}'}; `observer preview` says which. "
            "Give them a scope (`observer edit ID --when-path GLOB`), combine them (`observer combine`), "
            "move them to the instruction file (`observer export --to FILE`), or raise recall.session_bytes."
        )


def agent_named(name: str) -> Agent:
    for agent in AGENTS.values():
        if name.lower() in (agent.name, *agent.aliases):
            return agent
    raise UsageError(f"No agent is called {name}. Choose {either(AGENTS)}.")


def _open_snapshot(store: Store) -> Snapshot:
    """Open the hook's snapshot, rebuilding it if it is missing or corrupt."""
    try:
        return Snapshot(str(store.home.root))
    except UNREADABLE:
        publish(store)
        return Snapshot(str(store.home.root))


def _forecasts(store: Store, snapshot: Snapshot, projects: list[str]) -> Iterator[_Forecast]:
    agents = profiles.in_use(store.home) or profiles.served(store.home)
    for project in projects:
        folder = _folder(store, project)
        yield from (_Forecast(snapshot, agent, project, folder) for agent in agents)


def _projects_of(snapshot: Snapshot, lessons: Iterable[Lesson]) -> list[str]:
    """Return the projects that these lessons concern. A global lesson concerns them all."""
    own = {lesson.project_id or GLOBAL for lesson in lessons}
    return sorted(own.union(snapshot.projects_with_lessons()) if GLOBAL in own else own)


def _folder(store: Store, project_id: str) -> str:
    project = store.projects.get(project_id) if project_id else None
    return project.path if project else ""


def _first_few(names: list[str]) -> str:
    named, rest = ", ".join(names[:_NAMED_AT_MOST]), len(names) - _NAMED_AT_MOST
    return f"{named} and {rest:,} more" if rest > 0 else named
