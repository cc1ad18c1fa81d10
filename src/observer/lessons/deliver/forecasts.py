"""The hook's forecast for each project that is concerned and each agent that is set up."""

from collections.abc import Iterable, Iterator
from pathlib import Path

from observer.agents.spec import AGENTS, DEFAULT_AGENT, Agent
from observer.config import profiles
from observer.core.model import Lesson
from observer.recall.forecast import Forecast
from observer.recall.snapshot import GLOBAL, UNREADABLE, Snapshot
from observer.store.store import Store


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
