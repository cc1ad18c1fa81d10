"""When agents get a lesson, in words. Every answer here comes from the hook's own selection."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from msgspec import Struct

from observer.agents.spec import AGENTS, DEFAULT_AGENT, START, Agent
from observer.config import profiles
from observer.config.settings import Settings
from observer.core.errors import UsageError
from observer.core.model import Findings, Lesson
from observer.core.project import locate
from observer.core.text import counted, either, one_line
from observer.lessons.render.publish import write_snapshot
from observer.recall.selection import LessonSelector
from observer.recall.session import SessionState
from observer.recall.snapshot import GLOBAL, PINNED, SKILL, UNREADABLE, Snapshot
from observer.store.store import Store

# What a new session would be given, and when, by the hook's own selection. Nothing is recorded.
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


# The hook's forecast for each project that is concerned and each agent that is set up.
def current_snapshot(store: Store) -> Snapshot:
    """One that is missing or damaged is written again first."""
    try:
        return Snapshot(str(store.home.root))
    except UNREADABLE:
        from observer.lessons.render.publish import publish

        publish(store)
        return Snapshot(str(store.home.root))


def for_projects(store: Store, snapshot: Snapshot, projects: Iterable[str]) -> Iterator[Forecast]:
    agents = agents_in_use(store)
    for project in projects:
        folder = project_folder(store, project)
        for agent in agents:
            yield Forecast(snapshot, agent, project, folder)


def projects_of(snapshot: Snapshot, lessons: Iterable[Lesson]) -> list[str]:
    """A global lesson concerns every project."""
    own = {lesson.project_id or GLOBAL for lesson in lessons}
    return sorted(own.union(snapshot.projects_with_lessons()) if GLOBAL in own else own)


def agents_in_use(store: Store) -> list[Agent]:
    """Those that were set up."""
    names = store.meta.get("agents", [])
    named = [agent for name, agent in AGENTS.items() if name in names]
    return profiles.remembered(store.home) or named or [DEFAULT_AGENT]


def project_folder(store: Store, project_id: str) -> str:
    project = store.projects.get(project_id) if project_id else None
    return project.path if project else ""


def project_name(store: Store, project_id: str) -> str:
    return Path(project_folder(store, project_id)).name


# When one lesson arrives, in words.
_SENTENCES = {
    IN_FILE: "{who} finds it in {file}. The start is full, so hooks add it only if there is room.",
    AT_START: "{who} will see it from the start of its next session, "
    "and at your next prompt in a running one that has room.",
    IN_SCOPE: "{who} will see it when it works on {scope}.",
    AT_FAILURE: "{who} will see it when that failure recurs or a prompt bears on it.",
    WITH_FIRST_PROMPTS: "{who} will see it with your first prompts, since the start is full.",
    ON_REQUEST: "{who} will see it when a prompt bears on it.",
    OVER_LIMIT: "{who} will see it only when a prompt bears on it: it is outside the top {limit}.",
    CROWDED_OUT: "{who} may miss it: the start is full, so it waits for a prompt that bears on it.",
    STALE: "{who} will not see it: its source files have changed.",
    TOO_LONG: "{who} will not see it: it is too long for the room that is left. "
    "Shorten it with `observer edit`, or raise recall.session_bytes.",
    SWITCHED_OFF: "No agent will see it while recall.inject_activated_instincts is false.",
    DISABLED: "No agent will see it while its project is disabled. `observer enable` changes that.",
}


class Arrival(Struct):
    arrives: str  # start, prompt, scope, failure, file, skill or never; the worst, if agents differ
    sentence: str
    may_pin: bool  # pinning would bring it forward
    sure: bool


def explain(
    store: Store,
    snapshot: Snapshot,
    lesson: Lesson,
    seen: list[list[tuple[Forecast, int]]],
    *,
    is_set_up: bool,
) -> Arrival:
    """`seen` has a list for each project, with an item for each agent. The worst project is described."""

    def badness(group: list[tuple[Forecast, int]]) -> int:
        return max(WAYS.index(one.ways[number]) for one, number in group)

    group = max([one for one in seen if not one[0][0].silenced] or seen, key=badness)
    worst = WAYS[badness(group)]
    if worst == AS_SKILL:
        from observer.lessons.render import drafts

        paths = ", ".join(map(str, drafts.paths(store, lesson)))
        if paths:
            return Arrival("skill", f"It is a skill now: {paths}", False, True)
        owner = store.projects.get(lesson.project_id or "")
        cause = (
            "is disabled. `observer enable` changes that" if owner and owner.enabled is False else "is gone"
        )
        return Arrival("never", f"No skill was written: the project's folder {cause}.", False, False)
    titles: dict[tuple[str, str], dict[str, None]] = {}
    for one, number in group:
        file = one.in_files[number] if one.ways[number] == IN_FILE else ""
        titles.setdefault((one.ways[number], file), {})[one.agent.title] = None
    scope = either([f"`{one}`" for one in (*lesson.when_paths, *lesson.when_commands)] or ["its scope"])
    sentences = [
        _SENTENCES[way].format(who=who, file=file, scope=scope, limit=snapshot.session_limit)
        for (way, file), names in titles.items()
        for who in (names if len(titles) > 1 else ["The agent"])
    ]
    if not lesson.project_id and (project := group[0][0].project) and badness(group) > badness(seen[0]):
        sentences.insert(0, f"In {project_name(store, project)}:")
    if not is_set_up and not worst.startswith(("never", "file")):
        sentences.append("No agent is set up yet: run `observer setup`.")
    return Arrival(
        arrives=worst.split()[0],
        sentence=" ".join(dict.fromkeys(sentences)),
        may_pin=not lesson.pinned and worst in (OVER_LIMIT, CROWDED_OUT),
        sure=WAYS.index(worst) <= WAYS.index(WITH_FIRST_PROMPTS),
    )


_NAMED_AT_MOST = 3
_FROM_THE_START = (AT_START, IN_FILE)
_UNSURE = (OVER_LIMIT, CROWDED_OUT, TOO_LONG)
_SWITCHED_OFF = (
    "Recall is switched off, so no agent gets a lesson and no guard fires. "
    "`observer config set recall.inject_activated_instincts true` switches it on."
)


class Preview(Struct):
    agent: str
    text: str
    start: str
    prompt: str
    lessons: list[dict[str, str]]
    note: str  # why the hook is silent


def arrivals(store: Store, lessons: Iterable[Lesson]) -> dict[str, Arrival]:
    """For the active ones among these lessons, by id."""
    active = [lesson for lesson in lessons if lesson.active]
    if not active:
        return {}
    snapshot = current_snapshot(store)
    keys = snapshot.part("keys").split()
    key_of = dict(zip(snapshot.part("ids").split(), keys, strict=True))
    # A promoted lesson and its original are given as one, so they are looked up by their words.
    by_project: dict[str, list[tuple[Forecast, dict[str, int]]]] = {}
    for one in for_projects(store, snapshot, projects_of(snapshot, active)):
        by_project.setdefault(one.project, []).append((one, {keys[number]: number for number in one.ways}))
    is_set_up, found = store.home.launcher.exists(), {}
    for lesson in active:
        key = key_of.get(lesson.id, "")
        concerned = [by_project.get(lesson.project_id, [])] if lesson.project_id else by_project.values()
        seen = [[(one, numbers[key]) for one, numbers in group if key in numbers] for group in concerned]
        if all(seen):
            found[lesson.id] = explain(store, snapshot, lesson, seen, is_set_up=is_set_up)
        else:  # another process has just changed it
            found[lesson.id] = Arrival("never", "It is no longer active.", False, False)
    return found


def describe(store: Store, lesson: Lesson) -> tuple[str, bool]:
    """When the agent will see an active lesson, and whether pinning it would bring that forward."""
    arrival = arrivals(store, [lesson]).get(lesson.id)
    return (arrival.sentence, arrival.may_pin) if arrival else ("", False)


def before_change(store: Store) -> Snapshot | None:
    """For `pushed_out`. Inside a transaction there is nothing to compare: the snapshot waits for its end."""
    if store.database.in_transaction or store.is_scratch:
        return None
    return current_snapshot(store)


def pushed_out(store: Store, earlier: Snapshot | None, changed: Sequence[Lesson]) -> str:
    """Names the other lessons that a change to these has cost their place at the start, if any."""
    if earlier is None:
        return ""
    now = current_snapshot(store)
    projects, own = projects_of(now, changed), {lesson.id for lesson in changed}
    ids_before, ids_now = earlier.part("ids").split(), now.part("ids").split()
    lost: dict[str, str] = {}
    for before, after in zip(
        for_projects(store, earlier, projects),
        for_projects(store, now, projects),
        strict=True,
    ):
        started = {ids_before[number] for number, way in before.ways.items() if way == AT_START} - own
        for number, way in after.ways.items():
            if ids_now[number] in started and way not in _FROM_THE_START:
                lost[ids_now[number]] = one_line(now.lesson(number).brief.partition("\n")[0])
    if not lost:
        return ""
    named = [f"{name} ({text[:40]}{'…' * (len(text) > 40)})" for name, text in lost.items()]
    return f"That pushed {_some(named)} out of the start. `observer preview` shows what comes when."


def preview(store: Store, folder: str, agent_name: str | None = None, prompt: str = "") -> Preview:
    """What a new session in this folder would get. Without a folder, one outside any project."""
    write_snapshot(store)  # an instruction file may have changed
    snapshot = current_snapshot(store)
    place = locate(folder)
    agent = agent_named(agent_name) if agent_name else profiles.current(agents_in_use(store)[0])
    session = Forecast(snapshot, agent, snapshot.project_at(place), place.checkout)
    at_prompt, ids = session.at_prompt(prompt), snapshot.part("ids").split()
    lessons = [{"id": ids[number], "arrives": way.split()[0]} for number, way in session.ways.items()]
    notes = {
        SWITCHED_OFF: _SWITCHED_OFF,
        DISABLED: "This project is disabled, so no agent gets a lesson here. See `observer enable`.",
    }
    text = "\n\n".join(filter(None, (session.start, at_prompt)))
    return Preview(agent.name, text, session.start, at_prompt, lessons, notes.get(session.silenced, ""))


def findings(store: Store, settings: Settings) -> Findings:
    if not settings.recall.inject_activated_instincts:
        return Findings(notices=[_SWITCHED_OFF])
    snapshot = current_snapshot(store)
    ids, claims = snapshot.part("ids").split(), snapshot.part("claims")
    ways = [
        (one.project, number, way)
        for one in for_projects(store, snapshot, snapshot.projects_with_lessons())
        if not one.silenced
        for number, way in one.ways.items()
        if way not in (*_FROM_THE_START, STALE)
    ]
    notices = []
    if pinned := list({ids[number]: None for _, number, _ in ways if claims[number] == PINNED}):
        notices.append(
            f"The start of a session has no room for {counted(len(pinned), 'pinned lesson')}: "
            f"{_some(pinned)}. Shorten or unpin some, or move them to the instruction file."
        )
    if unsure := [item for item in ways if item[2] in _UNSURE]:
        projects, numbers, causes = (set(column) for column in zip(*unsure, strict=True))
        names = sorted(project_name(store, project) for project in projects)
        setting = "recall.session_limit" if OVER_LIMIT in causes else "recall.session_bytes"
        notices.append(
            f"{counted(len(numbers), 'active lesson has', 'active lessons have')} no sure way to the agent"
            f"{'' if GLOBAL in projects else f' in {_some(names)}'}; `observer preview` says which. "
            "Give them a scope (`observer edit ID --when-path GLOB`), combine them (`observer evolve`), "
            f"move them to the instruction file (`observer export --to FILE`), or raise {setting}."
        )
    return Findings(notices=notices)


def agent_named(name: str) -> Agent:
    for agent in AGENTS.values():
        if name.lower() in (agent.name, *agent.aliases):
            return agent
    raise UsageError(f"No agent is called {name}. Choose {either(AGENTS)}.")


def _some(names: list[str]) -> str:
    rest = len(names) - _NAMED_AT_MOST
    return ", ".join(names[:_NAMED_AT_MOST]) + f" and {rest:,} more" * (rest > 0)
