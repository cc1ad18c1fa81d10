"""An answer holds only while its source files are unchanged."""

from pathlib import Path

from observer.core.errors import ObserverError
from observer.core.model import Kind, Lesson, Status
from observer.lessons.ledger import acting
from observer.recall.selection import file_digest
from observer.store.lessons import Filter
from observer.store.store import Store


def fingerprint(store: Store, project_id: str | None, names: list[str]) -> dict[str, str]:
    """The digests of these files, by their paths within the project."""
    project = store.projects.get(project_id) if project_id else None
    if project is None or not names:
        raise ObserverError(
            "An answer belongs to a project and needs its source files. Name them with --source FILE."
        )
    roots = sorted(map(Path, store.projects.paths(project.id)), key=lambda root: -len(root.parts))
    digests = {}
    for name in names:
        path = (Path(project.path) / name).resolve()
        inside = next((str(path.relative_to(root)) for root in roots if path.is_relative_to(root)), None)
        if inside is None or not (found := file_digest(str(Path(project.path) / inside))):
            raise ObserverError(
                f"{name} is not a file in {project.path}. Name the answer's sources with --source FILE."
            )
        digests[inside] = found
    return digests


def changed_sources(store: Store, lesson: Lesson) -> list[str]:
    project = store.projects.get(lesson.project_id or "")
    return [
        name
        for name, known in lesson.files.items()
        if project and file_digest(f"{project.path}/{name}") != known
    ]


def withhold_stale(store: Store) -> None:
    for found in store.lessons.find(Filter(statuses=[Status.ACTIVATED], kinds=[Kind.ANSWER])):
        if changed := changed_sources(store, found):
            with acting(store, "daemon") as ledger:
                if (lesson := store.lessons.get(found.id)) and lesson.version == found.version:
                    lesson.status, lesson.attention = Status.PENDING, "stale"
                    ledger.record(lesson, "stale", f"{', '.join(changed)} changed or disappeared")
