"""A lesson's own files: its draft, its instinct while it is active, and a workflow's skill in the project.

We only ever change or remove a file that we wrote.
"""

import contextlib
import os
import re
import time
from pathlib import Path

from msgspec.structs import replace

from observer.agents.spec import AGENTS
from observer.config import profiles
from observer.core import files
from observer.core.model import Kind, Lesson, Status, digest
from observer.lessons.render import documents
from observer.store.lessons import Output, OutputKind
from observer.store.store import Store

SKILL_MARKER = "<!-- Written by observer for lesson {}. -->"  # ends each skill that we write
_WITH_DRAFT = (Status.MATERIALIZED, Status.ACTIVATED, Status.DEACTIVATED)


def draft_path(store: Store, lesson: Lesson) -> Path:
    return store.home.drafts / lesson.id / ("SKILL.md" if lesson.kind is Kind.WORKFLOW else f"{lesson.id}.md")


def instinct_path(store: Store, lesson: Lesson) -> Path:
    return store.home.instincts / (lesson.project_id or "global") / f"{lesson.id}.md"


def was_edited_by_hand(store: Store, path: Path, *ours: str) -> bool:
    """Return whether the file exists and has neither the text that we last wrote nor one of `ours`."""
    if not path.is_file():
        return False
    recorded, found = store.outputs.at(str(path)), digest(path.read_bytes().decode(errors="replace"))
    return found not in (recorded and recorded.digest, *map(digest, ours))


def edited_draft(store: Store, lesson: Lesson) -> str | None:
    """Return the draft's text, if it has edits that have not been activated yet."""
    path = draft_path(store, lesson)
    if not was_edited_by_hand(store, path, documents.document(lesson)):
        return None
    text = files.read_text(path)
    return None if digest(text) == lesson.draft_taken else text


def write(store: Store, path: Path, text: str, kind: OutputKind, owner: str, mode: int = 0o600) -> None:
    files.replace(path, text, mode)
    store.outputs.save(Output(str(path), kind, owner, digest(text)))


def back_up(store: Store, path: Path, lesson: Lesson) -> None:
    content = path.read_bytes()
    name = f"{time.strftime('%Y%m%dT%H%M%S')}-{digest(content) % 16**4:04x}-{path.name}"
    files.replace(store.home.backups / lesson.id / name, content)


def remove(store: Store, path: Path) -> None:
    path.unlink(missing_ok=True)
    store.outputs.remove(str(path))
    with contextlib.suppress(OSError):  # the folder is not empty
        path.parent.rmdir()


def discard(store: Store, path: Path, lesson: Lesson) -> None:
    """Remove a file that we wrote, after backing up any edits."""
    if was_edited_by_hand(store, path, documents.document(lesson)):
        back_up(store, path, lesson)
    remove(store, path)


def sync_files(store: Store, lesson: Lesson) -> None:
    """Write the files that the lesson should have, and remove its others."""
    text, draft = documents.document(lesson), draft_path(store, lesson)
    if not was_edited_by_hand(store, draft, text):
        if lesson.status in _WITH_DRAFT:
            write(store, draft, text, "draft", lesson.id)
        elif draft.exists():
            remove(store, draft)
    wanted = [instinct_path(store, lesson), *skill_paths(store, lesson)] if lesson.active else []
    for output in store.outputs.of(lesson.id):
        if output.kind == "skill" and not _is_marked(Path(output.path), lesson):
            store.outputs.remove(output.path)  # someone has replaced it
        elif output.kind in ("instinct", "skill") and Path(output.path) not in wanted:
            discard(store, Path(output.path), lesson)
    if lesson.active:
        instinct, *skills = wanted
        if was_edited_by_hand(store, instinct, text):
            back_up(store, instinct, lesson)
        write(store, instinct, text, "instinct", lesson.id)
        for path in skills:
            _write_skill(store, path, lesson)


def remove_own_files(store: Store, lesson: Lesson) -> None:
    """Remove the files of a lesson that is deleted or gets another id."""
    sync_files(store, replace(lesson, status=Status.SUPERSEDED))


def skill_paths(store: Store, lesson: Lesson) -> list[Path]:
    """Return where a workflow's skill is, or would go."""
    if not lesson.is_skill:
        return []
    project = store.projects.get(lesson.project_id or "")
    root = Path(project.path) if project else Path.home()
    if not root.is_absolute() or not root.is_dir():  # writing must not recreate a deleted project
        return []
    used = {profile.name for profile in profiles.served(store.home)}
    used.update(filter(store.sessions.any_of_agent, AGENTS))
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
        if free := [path for path in choices if _is_free(store, path, lesson)]:
            found.setdefault((folder / "skills").resolve(), free[0])
    is_disabled = project is not None and project.enabled is False  # then it gets no new skills
    return [path for path in found.values() if not is_disabled or _is_marked(path, lesson)]


def _write_skill(store: Store, path: Path, lesson: Lesson) -> None:
    text = re.sub(r"(?m)^name: .*$", f"name: {path.parent.name}", documents.document(lesson), count=1)
    text = documents.without_local_paths(text, store.projects.paths(lesson.project_id or ""))
    text = f"{text}\n{SKILL_MARKER.format(lesson.id)}\n"
    if not was_edited_by_hand(store, path, text):
        write(store, path, text, "skill", lesson.id, 0o644)


def _is_marked(path: Path, lesson: Lesson) -> bool:
    return path.is_file() and SKILL_MARKER.format(lesson.id).encode() in path.read_bytes()


def _is_free(store: Store, path: Path, lesson: Lesson) -> bool:
    if not os.path.lexists(path):
        return not path.parent.is_symlink()
    return any(
        _is_marked(path, owner)
        for owner in [lesson, *store.lessons.several(lesson.replaces)]
        if owner is lesson or not (owner.active and lesson.active)
    )
