"""Withdrawn lessons that git has brought back, in a block or a skill of another branch or worktree.

They are named in `status` and not rewritten: a change made behind the user's back can stop a checkout or a
rebase. `status` imports this, so it knows lines by their hashes and renders nothing.
"""

import re
from collections.abc import Iterator
from pathlib import Path

from observer.agents.spec import AGENTS, INSTRUCTION_FILES
from observer.config.settings import Settings
from observer.core.model import Findings, Kind, digest
from observer.lessons.render import block_text
from observer.store.lessons import Filter
from observer.store.store import Store

SHOWN_FILES = 3
_PROJECTS = "projects_with_forgotten_skills"
_SKILL_MARKER = re.compile(r"<!-- Written by observer for lesson (\w+)\. -->")


def has_withdrawn(store: Store, path: Path, project_id: str) -> bool:
    """A line that none of this person's machines added is a colleague's."""
    for key in map(block_text.our_key, block_text.items(_read(path))):
        lessons = store.lessons.several(store.outputs.lessons_behind(key, project_id))
        if (lessons or store.events.tombstoned([key])) and not any(lesson.active for lesson in lessons):
            return True
    return False


def instruction_files_in(folder: str) -> list[Path]:
    return [Path(folder, name) for name in INSTRUCTION_FILES] if Path(folder).is_absolute() else []


def note_forgotten_skill(store: Store, lesson_id: str, project_id: str | None) -> None:
    store.events.add_tombstones([digest("skill", lesson_id)])
    if project_id:
        store.meta.set(_PROJECTS, sorted({project_id, *store.meta.get(_PROJECTS, [])}))


def findings(store: Store, settings: Settings) -> Findings:
    notices = []
    for paths, remedy in (
        (_blocks(store), "`observer export --to FILE` rewrites the block"),
        (_skills(store), "Delete the skill's folder"),
    ):
        if found := [str(path) for path in dict.fromkeys(paths)]:
            more = f" and {len(found) - SHOWN_FILES} more" if len(found) > SHOWN_FILES else ""
            notices.append(
                f"Agents still read a withdrawn or forgotten lesson in {', '.join(found[:SHOWN_FILES])}"
                f"{more}, as after a change of branch. {remedy}; then commit that."
            )
    return Findings(notices=notices)


def _blocks(store: Store) -> Iterator[Path]:
    for block in store.outputs.of_kind("block"):
        written, folders = Path(block.path), list(map(Path, store.projects.paths(block.owner)))
        names = [written.relative_to(folder) for folder in folders if written.is_relative_to(folder)]
        paths = (written, *(folder / name for folder in folders for name in names))
        yield from (path for path in paths if has_withdrawn(store, path, block.owner))
    for project in store.projects.all():  # another machine of ours may keep the block
        paths_there = instruction_files_in(project.path) if project.enabled else []
        yield from (path for path in paths_there if has_withdrawn(store, path, project.id))


def _skills(store: Store) -> Iterator[Path]:
    workflows = {one.id: one for one in store.lessons.find(Filter(kinds=[Kind.WORKFLOW]))}
    projects = {one.project_id for one in workflows.values() if one.activated_at and not one.active}
    for project_id in sorted(filter(None, projects.union(store.meta.get(_PROJECTS, [])))):
        for folder in store.projects.paths(project_id):
            for name in dict.fromkeys(agent.skills_folder for agent in AGENTS.values()):
                for path in sorted(Path(folder, name, "skills").glob("*/SKILL.md")):
                    if marker := _SKILL_MARKER.search(_read(path)):
                        known = workflows.get(marker[1])
                        if (
                            not known.active
                            if known
                            else store.events.tombstoned([digest("skill", marker[1])])
                        ):
                            yield path


def _read(path: Path) -> str:
    try:
        return path.read_text("utf-8", errors="replace")
    except OSError:  # most are in worktrees that are gone
        return ""
