"""When agents get a lesson, in words. Every answer here comes from the hook's own selection."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from msgspec import Struct

from observer.config import profiles
from observer.config.settings import Settings
from observer.core.agents import AGENTS, DEFAULT_AGENT, Agent
from observer.core.errors import UsageError
from observer.core.model import Findings, Lesson
from observer.core.project import locate
from observer.core.wording import counted, either, one_line
from observer.recall import forecast
from observer.recall.forecast import Forecast
from observer.recall.snapshot import GLOBAL, Snapshot
from observer.store.store import Store

_NAMED_AT_MOST = 3
_SENTENCES = {
    forecast.IN_FILE: "{who} reads it in {file}.",
    forecast.AT_START: "{who} will see it from the start of its next session.",
    forecast.IN_SCOPE: "{who} will see it when it works on {scope}.",
    forecast.AT_FAILURE: "{who} will see it when that failure recurs or a prompt bears on it.",
    forecast.WITH_FIRST_PROMPTS: "{who} will see it with your first prompts, since the start is full.",
    forecast.ON_REQUEST: "{who} will see it when a prompt bears on it.",
    forecast.OVER_LIMIT: "{who} will see it only when a prompt bears on it: it is outside the top {limit}.",
    forecast.CROWDED_OUT: "{who} may miss it: the start is full, so it waits for a prompt that bears on it.",
    forecast.STALE: "{who} will not see it: its source files have changed.",
    forecast.TOO_LONG: "{who} will not see it: it is too long for the room that is left. "
    "Shorten it with `observer edit`, or raise recall.session_bytes.",
    forecast.SWITCHED_OFF: "No agent will see it while recall.inject_activated_instincts is false.",
    forecast.DISABLED: "No agent will see it while its project is disabled. `observer enable` changes that.",
}
_UNSURE = (forecast.OVER_LIMIT, forecast.CROWDED_OUT, forecast.TOO_LONG)
_SWITCHED_OFF = (
    "Recall is switched off, so no agent gets a lesson and no guard fires. "
    "`observer config set recall.inject_activated_instincts true` switches it on."
)


class Arrival(Struct):
    arrives: str  # start, prompt, scope, failure, file, skill or never; the worst, if agents differ
    sentence: str
    may_pin: bool  # pinning would bring it forward
    sure: bool
    by_agent: dict[str, str]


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
    snapshot = Snapshot(str(store.home.root))
    keys = snapshot.part("keys").split()
    key_of = dict(zip(snapshot.part("ids").split(), keys, strict=True))
    # A promoted lesson and its original are given as one, so they are looked up by their words.
    forecasts: dict[str, list[tuple[Forecast, dict[str, int]]]] = {}
    for one in _forecasts(store, snapshot, _projects_of(snapshot, active)):
        forecasts.setdefault(one.project, []).append((one, {keys[number]: number for number in one.ways}))
    is_set_up, found = store.home.launcher.exists(), {}
    for lesson in active:
        key = key_of.get(lesson.id, "")
        concerned = [forecasts.get(lesson.project_id, [])] if lesson.project_id else forecasts.values()
        seen = [[(one, numbers[key]) for one, numbers in group if key in numbers] for group in concerned]
        if all(seen):
            found[lesson.id] = _arrival(store, snapshot, lesson, seen, is_set_up=is_set_up)
        else:  # another process has just changed it
            found[lesson.id] = Arrival("never", "It is no longer active.", False, False, {})
    return found


def describe(store: Store, lesson: Lesson) -> tuple[str, bool]:
    """When the agent will see an active lesson, and whether pinning it would bring that forward."""
    arrival = arrivals(store, [lesson]).get(lesson.id)
    return (arrival.sentence, arrival.may_pin) if arrival else ("", False)


def before_change(store: Store) -> Snapshot | None:
    """For `pushed_out`. Inside a transaction there is nothing to compare: the snapshot waits for its end."""
    if store.database.in_transaction or not store.home.snapshot.exists():
        return None
    return Snapshot(str(store.home.root))


def pushed_out(store: Store, earlier: Snapshot | None, changed: Sequence[Lesson]) -> str:
    """Names the other lessons that a change to these has cost their place at the start, if any."""
    if earlier is None:
        return ""
    now = Snapshot(str(store.home.root))
    projects, own = _projects_of(now, changed), {lesson.id for lesson in changed}
    ids_before, ids_now = earlier.part("ids").split(), now.part("ids").split()
    lost: dict[str, str] = {}
    for before, after in zip(
        _forecasts(store, earlier, projects), _forecasts(store, now, projects), strict=True
    ):
        started = {ids_before[number] for number, way in before.ways.items() if way == forecast.AT_START}
        for number, way in after.ways.items():
            if ids_now[number] in started - own and way not in (forecast.AT_START, forecast.IN_FILE):
                lost[ids_now[number]] = one_line(now.lesson(number).brief.partition("\n")[0])
    named = [f"{name} ({text[:40]}{'…' * (len(text) > 40)})" for name, text in lost.items()]
    return f"That pushed {_some(named)} out of the start. `observer preview` shows what comes when." * bool(
        lost
    )


def preview(store: Store, folder: str, agent_name: str | None = None, prompt: str = "") -> Preview:
    """What a new session in this folder would get. Without a folder, one outside any project."""
    snapshot = Snapshot(str(store.home.root))
    place = locate(folder)
    return _preview(store, snapshot, snapshot.project_at(place), folder, agent_name, prompt)


def recall_preview(
    store: Store, project_id: str | None, prompt: str, agent_name: str | None = None
) -> dict[str, str]:
    """The same for a project, whether or not its folder is still there."""
    snapshot, project = Snapshot(str(store.home.root)), project_id or GLOBAL
    shown = _preview(store, snapshot, project, _folder(store, project), agent_name, prompt)
    return {"start": shown.start, "prompt": shown.prompt}


def findings(store: Store, settings: Settings) -> Findings:
    if not settings.recall.inject_activated_instincts:
        return Findings(notices=[_SWITCHED_OFF])
    snapshot = Snapshot(str(store.home.root))
    ids = snapshot.part("ids").split()
    unsure: dict[str, dict[str, str]] = {}
    unpinned: dict[str, dict[str, str]] = {}
    for one in _forecasts(store, snapshot, snapshot.projects_with_lessons()):
        if not one.silenced:
            left_out = (n for n in one.pinned() if one.ways[n] not in (forecast.AT_START, forecast.IN_FILE))
            unpinned.setdefault(one.project, {}).update((ids[n], one.ways[n]) for n in left_out)
            unsure.setdefault(one.project, {}).update(
                (ids[n], w) for n, w in one.ways.items() if w in _UNSURE
            )
    notices = []
    if found := {
        name: way for group in unpinned.values() for name, way in group.items() if way != forecast.STALE
    }:
        notices.append(
            f"The start of a session has no room for {counted(len(found), 'pinned lesson')}: "
            f"{_some(list(found))}. Shorten or unpin some, or move them to the instruction file."
        )
    if found := {name: way for group in unsure.values() for name, way in group.items()}:
        places = [_name(store, project) for project, group in unsure.items() if group and project]
        setting = "recall.session_limit" if forecast.OVER_LIMIT in found.values() else "recall.session_bytes"
        notices.append(
            f"{counted(len(found), 'active lesson has', 'active lessons have')} no sure way to the agent"
            f"{f' in {_some(places)}' if places and not unsure.get(GLOBAL) else ''}; `observer preview` says "
            "which. Give them a scope (`observer edit ID --when-path GLOB`), combine them "
            "(`observer evolve`), move them to the instruction file (`observer export --to FILE`), "
            f"or raise {setting}."
        )
    return Findings(notices=notices)


def _preview(
    store: Store, snapshot: Snapshot, project: str, folder: str, agent_name: str | None, prompt: str
) -> Preview:
    agent = _agent_named(agent_name) if agent_name else profiles.current(_agents(store)[0])
    session = Forecast(snapshot, agent, project, folder, locate(folder).checkout)
    at_prompt, ids = session.at_prompt(prompt), snapshot.part("ids").split()
    lessons = [{"id": ids[number], "arrives": way.split()[0]} for number, way in session.ways.items()]
    notes = {
        forecast.SWITCHED_OFF: _SWITCHED_OFF,
        forecast.DISABLED: "This project is disabled, so no agent gets a lesson here. See `observer enable`.",
    }
    text = "\n\n".join(filter(None, (session.start, at_prompt)))
    return Preview(agent.name, text, session.start, at_prompt, lessons, notes.get(session.silenced, ""))


def _arrival(
    store: Store,
    snapshot: Snapshot,
    lesson: Lesson,
    seen: list[list[tuple[Forecast, int]]],
    *,
    is_set_up: bool,
) -> Arrival:
    """`seen` has a list for each project, with an item for each agent. The worst project is described."""

    def badness(group: list[tuple[Forecast, int]]) -> int:
        return max(forecast.WAYS.index(one.ways[number]) for one, number in group)

    group = max([one for one in seen if not one[0][0].silenced] or seen, key=badness)
    worst = forecast.WAYS[badness(group)]
    if worst == forecast.AS_SKILL:
        from observer.lessons.render import skills

        paths = ", ".join(map(str, skills.paths(store, lesson)))
        sentence = (
            f"It is a skill now: {paths}" if paths else "No skill was written: the project's folder is gone."
        )
        arrives = "skill" if paths else "never"
        return Arrival(arrives, sentence, False, bool(paths), {one.agent.name: arrives for one, _ in group})
    titles: dict[tuple[str, str], dict[str, None]] = {}
    for one, number in group:
        titles.setdefault((one.ways[number], one.in_files.get(number, "")), {})[one.agent.title] = None
    scope = either([f"`{one}`" for one in (*lesson.when_paths, *lesson.when_commands)] or ["its scope"])
    sentences = [
        _SENTENCES[way].format(who=who, file=Path(file).name, scope=scope, limit=snapshot.session_limit)
        for (way, file), names in titles.items()
        for who in (names if len(titles) > 1 else ["The agent"])
    ]
    if not lesson.project_id and (project := group[0][0].project) and badness(group) > badness(seen[0]):
        sentences.insert(0, f"In {_name(store, project)}:")
    if not is_set_up and not worst.startswith(("never", "file")):
        sentences.append("No agent is set up yet: run `observer setup`.")
    return Arrival(
        arrives=worst.split()[0],
        sentence=" ".join(dict.fromkeys(sentences)),
        may_pin=not lesson.pinned and worst in (forecast.OVER_LIMIT, forecast.CROWDED_OUT),
        sure=forecast.WAYS.index(worst) <= forecast.WAYS.index(forecast.WITH_FIRST_PROMPTS),
        by_agent={one.agent.name: one.ways[number].split()[0] for one, number in group},
    )


def _forecasts(store: Store, snapshot: Snapshot, projects: Iterable[str]) -> Iterator[Forecast]:
    agents = _agents(store)
    for project in projects:
        folder = _folder(store, project)
        for agent in agents:
            yield Forecast(snapshot, agent, project, folder, folder)


def _projects_of(snapshot: Snapshot, lessons: Iterable[Lesson]) -> list[str]:
    """A global lesson concerns every project."""
    own = {lesson.project_id or GLOBAL for lesson in lessons}
    return sorted(own.union(snapshot.projects_with_lessons()) if GLOBAL in own else own)


def _agents(store: Store) -> list[Agent]:
    """Those that were set up."""
    names = store.meta.get("agents", [])
    return (
        profiles.remembered(store.home)
        or [AGENTS[name] for name in AGENTS if name in names]
        or [DEFAULT_AGENT]
    )


def _agent_named(name: str) -> Agent:
    for agent in AGENTS.values():
        if name.lower() in (agent.name, *agent.aliases):
            return agent
    raise UsageError(f"No agent is called {name}. Choose {either(AGENTS)}.")


def _folder(store: Store, project_id: str) -> str:
    project = store.projects.get(project_id) if project_id else None
    return project.path if project else ""


def _name(store: Store, project_id: str) -> str:
    return Path(_folder(store, project_id)).name


def _some(names: list[str]) -> str:
    rest = len(names) - _NAMED_AT_MOST
    return ", ".join(names[:_NAMED_AT_MOST]) + f" and {rest:,} more" * (rest > 0)
