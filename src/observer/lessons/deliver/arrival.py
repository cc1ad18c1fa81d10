"""When one lesson arrives, in words."""

from msgspec import Struct

from observer.core.model import Lesson
from observer.core.text import either
from observer.lessons.deliver import forecasts
from observer.recall import forecast
from observer.recall.forecast import Forecast
from observer.recall.snapshot import Snapshot
from observer.store.store import Store

_SENTENCES = {
    forecast.IN_FILE: "{who} finds it in {file}. The start is full, so hooks add it only if there is room.",
    forecast.AT_START: "{who} will see it from the start of its next session, "
    "and at your next prompt in a running one that has room.",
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
        return max(forecast.WAYS.index(one.ways[number]) for one, number in group)

    group = max([one for one in seen if not one[0][0].silenced] or seen, key=badness)
    worst = forecast.WAYS[badness(group)]
    if worst == forecast.AS_SKILL:
        from observer.lessons.render import skills

        paths = ", ".join(map(str, skills.paths(store, lesson)))
        if paths:
            return Arrival("skill", f"It is a skill now: {paths}", False, True)
        owner = store.projects.get(lesson.project_id or "")
        cause = (
            "is disabled. `observer enable` changes that" if owner and owner.enabled is False else "is gone"
        )
        return Arrival("never", f"No skill was written: the project's folder {cause}.", False, False)
    titles: dict[tuple[str, str], dict[str, None]] = {}
    for one, number in group:
        file = one.in_files[number] if one.ways[number] == forecast.IN_FILE else ""
        titles.setdefault((one.ways[number], file), {})[one.agent.title] = None
    scope = either([f"`{one}`" for one in (*lesson.when_paths, *lesson.when_commands)] or ["its scope"])
    sentences = [
        _SENTENCES[way].format(who=who, file=file, scope=scope, limit=snapshot.session_limit)
        for (way, file), names in titles.items()
        for who in (names if len(titles) > 1 else ["The agent"])
    ]
    if not lesson.project_id and (project := group[0][0].project) and badness(group) > badness(seen[0]):
        sentences.insert(0, f"In {forecasts.project_name(store, project)}:")
    if not is_set_up and not worst.startswith(("never", "file")):
        sentences.append("No agent is set up yet: run `observer setup`.")
    return Arrival(
        arrives=worst.split()[0],
        sentence=" ".join(dict.fromkeys(sentences)),
        may_pin=not lesson.pinned and worst in (forecast.OVER_LIMIT, forecast.CROWDED_OUT),
        sure=forecast.WAYS.index(worst) <= forecast.WAYS.index(forecast.WITH_FIRST_PROMPTS),
    )
