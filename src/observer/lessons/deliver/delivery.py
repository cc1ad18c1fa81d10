"""When agents get a lesson, in words. Every answer here comes from the hook's own selection."""

from collections.abc import Iterable, Sequence

from msgspec import Struct

from observer.agents.spec import AGENTS, Agent
from observer.config import profiles
from observer.config.settings import Settings
from observer.core.errors import UsageError
from observer.core.model import Findings, Lesson
from observer.core.project import locate
from observer.core.text import counted, either, one_line
from observer.lessons.deliver import forecasts
from observer.lessons.deliver.arrival import Arrival, explain
from observer.lessons.render.publish import write_snapshot
from observer.recall import forecast
from observer.recall.forecast import Forecast
from observer.recall.snapshot import GLOBAL, PINNED, Snapshot
from observer.store.store import Store

_NAMED_AT_MOST = 3
_FROM_THE_START = (forecast.AT_START, forecast.IN_FILE)
_UNSURE = (forecast.OVER_LIMIT, forecast.CROWDED_OUT, forecast.TOO_LONG)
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
    snapshot = forecasts.current_snapshot(store)
    keys = snapshot.part("keys").split()
    key_of = dict(zip(snapshot.part("ids").split(), keys, strict=True))
    # A promoted lesson and its original are given as one, so they are looked up by their words.
    by_project: dict[str, list[tuple[Forecast, dict[str, int]]]] = {}
    for one in forecasts.for_projects(store, snapshot, forecasts.projects_of(snapshot, active)):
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
    return forecasts.current_snapshot(store)


def pushed_out(store: Store, earlier: Snapshot | None, changed: Sequence[Lesson]) -> str:
    """Names the other lessons that a change to these has cost their place at the start, if any."""
    if earlier is None:
        return ""
    now = forecasts.current_snapshot(store)
    projects, own = forecasts.projects_of(now, changed), {lesson.id for lesson in changed}
    ids_before, ids_now = earlier.part("ids").split(), now.part("ids").split()
    lost: dict[str, str] = {}
    for before, after in zip(
        forecasts.for_projects(store, earlier, projects),
        forecasts.for_projects(store, now, projects),
        strict=True,
    ):
        started = {
            ids_before[number] for number, way in before.ways.items() if way == forecast.AT_START
        } - own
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
    snapshot = forecasts.current_snapshot(store)
    place = locate(folder)
    agent = agent_named(agent_name) if agent_name else profiles.current(forecasts.agents_in_use(store)[0])
    session = Forecast(snapshot, agent, snapshot.project_at(place), place.checkout)
    at_prompt, ids = session.at_prompt(prompt), snapshot.part("ids").split()
    lessons = [{"id": ids[number], "arrives": way.split()[0]} for number, way in session.ways.items()]
    notes = {
        forecast.SWITCHED_OFF: _SWITCHED_OFF,
        forecast.DISABLED: "This project is disabled, so no agent gets a lesson here. See `observer enable`.",
    }
    text = "\n\n".join(filter(None, (session.start, at_prompt)))
    return Preview(agent.name, text, session.start, at_prompt, lessons, notes.get(session.silenced, ""))


def findings(store: Store, settings: Settings) -> Findings:
    if not settings.recall.inject_activated_instincts:
        return Findings(notices=[_SWITCHED_OFF])
    snapshot = forecasts.current_snapshot(store)
    ids, claims = snapshot.part("ids").split(), snapshot.part("claims")
    ways = [
        (one.project, number, way)
        for one in forecasts.for_projects(store, snapshot, snapshot.projects_with_lessons())
        if not one.silenced
        for number, way in one.ways.items()
        if way not in (*_FROM_THE_START, forecast.STALE)
    ]
    notices = []
    if pinned := list({ids[number]: None for _, number, _ in ways if claims[number] == PINNED}):
        notices.append(
            f"The start of a session has no room for {counted(len(pinned), 'pinned lesson')}: "
            f"{_some(pinned)}. Shorten or unpin some, or move them to the instruction file."
        )
    if unsure := [item for item in ways if item[2] in _UNSURE]:
        projects, numbers, causes = (set(column) for column in zip(*unsure, strict=True))
        names = sorted(forecasts.project_name(store, project) for project in projects)
        setting = "recall.session_limit" if forecast.OVER_LIMIT in causes else "recall.session_bytes"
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
