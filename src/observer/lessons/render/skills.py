"""Active workflows as skills in the project. We only ever change or remove a skill that we wrote."""

import os
import re
from pathlib import Path

from observer.agents.spec import DEFAULT_AGENT
from observer.config import profiles
from observer.core.model import Kind, Lesson
from observer.lessons.render import documents, own_files
from observer.lessons.render.local_paths import without_local_paths
from observer.store.store import Store


def paths(store: Store, lesson: Lesson) -> list[Path]:
    """Where a workflow's skill is, or would go."""
    project = store.projects.get(lesson.project_id) if lesson.project_id else None
    root = Path(project.path) if project else Path.home()
    if lesson.kind is not Kind.WORKFLOW or not root.is_absolute() or not root.is_dir():
        return []
    used = {DEFAULT_AGENT.name, *store.meta.get("agents", []), *store.sessions.last_event_by_agent()}
    folders = [
        root / agent.skills_folder if project else Path(agent.global_skills_folder())
        for agent in profiles.known(store.home)
        if agent.name in used or (root / agent.skills_folder).is_dir()
    ]
    name = documents.skill_name(lesson)
    found: dict[Path, Path] = {}
    for folder in folders:
        choices = (folder / "skills" / choice / "SKILL.md" for choice in (name, f"{name}-{lesson.id}"))
        # One skills folder is often a link to the other.
        if folder.joinpath("skills").resolve() not in found and (
            path := next((p for p in choices if _is_free(store, p, lesson)), None)
        ):
            found[folder.joinpath("skills").resolve()] = path
    is_disabled = project is not None and project.enabled is False  # it keeps what it has, and gets no more
    return [path for path in found.values() if not is_disabled or _is_marked(path, lesson)]


def sync(store: Store, lesson: Lesson) -> None:
    wanted = paths(store, lesson) if lesson.active else []
    for path in (Path(output.path) for output in store.outputs.of(lesson.id) if output.kind == "skill"):
        if not _is_marked(path, lesson):
            store.outputs.remove(str(path))
        elif path not in wanted:
            if own_files.is_foreign(store, path):
                own_files.back_up(store, path, lesson)
            own_files.remove(store, path)
    for path in wanted:
        text = re.sub(r"(?m)^name: .*$", f"name: {path.parent.name}", documents.document(lesson), count=1)
        text = without_local_paths(text, store.projects.paths(lesson.project_id or ""))
        text = f"{text}\n{documents.skill_marker(lesson)}\n"
        if not own_files.is_foreign(store, path, text):
            own_files.write(store, path, text, "skill", lesson.id, 0o644)


def _is_marked(path: Path, lesson: Lesson) -> bool:
    return path.is_file() and documents.skill_marker(lesson).encode() in path.read_bytes()


def _is_free(store: Store, path: Path, lesson: Lesson) -> bool:
    if not os.path.lexists(path):
        return not path.parent.is_symlink()
    return any(
        _is_marked(path, owner)
        for owner in [lesson, *store.lessons.several(lesson.replaces)]
        if owner is lesson or not (owner.active and lesson.active)
    )
