"""Withdrawn lessons that git has brought back, in a block or a skill of another branch or worktree.

They are named in `status` and not rewritten: a change made behind the user's back can stop a checkout or a
rebase. `status` imports this, so it knows lines by their hashes and renders nothing.
"""

import re
from collections.abc import Iterator
from pathlib import Path

from observer.agents.instruction_files import INSTRUCTION_FILES
from observer.agents.spec import AGENTS, BLOCK_END, BLOCK_START
from observer.config.settings import Settings
from observer.core.errors import ObserverError
from observer.core.model import Findings, Kind, digest
from observer.store.lessons import Filter
from observer.store.store import Store

# The text of the marked block, and the hashes by which its lines are known. It stays light for `status`.
# A formatter would rewrite a lesson's `*` and `_`, and the line would no longer be known as ours.
_OPENING = (
    "<!-- prettier-ignore-start -->",
    "## Lessons",
    "<!-- Each person's observer adds and removes their own lines here. Other lines stay. -->",
)
_CLOSING = "<!-- prettier-ignore-end -->"
_FRAME = re.compile(r"(?m)^(?:## Lessons|<!-- (?:prettier-ignore-\w+|.*\bobserver\b.*) -->)[ \t]*$")
_ITEM = re.compile(r"(?m)^[ \t]*\S.*(?:\n(?:[ \t]*\n)*[ \t]+\S.*)*")  # with the indented lines below it


def our_key(item: str) -> int:
    """Noted with a lesson when we add its line. It travels with sync, and outlives a forgetting."""
    return digest("block line", _first_line(item))


def their_key(item: str) -> int:
    """Noted with a lesson that was taken from a colleague's line."""
    return digest("colleague's block line", _first_line(item))


def lesson_in(item: str) -> str:
    """The words of a list item. Nothing for any other line."""
    return re.sub(r"\n {1,2}", "\n", item[2:]) if item.startswith(("- ", "* ", "+ ")) else ""


def items(text: str) -> list[str]:
    """What stands in a file's block, besides our heading and comments."""
    inside = text.partition(BLOCK_START)[2].partition(BLOCK_END)[0].replace("\r\n", "\n")
    return _ITEM.findall(_FRAME.sub("", inside))


def outside(text: str) -> str:
    before, _, rest = text.partition(BLOCK_START)
    return before + rest.partition(BLOCK_END)[2]


def check(path: Path, text: str) -> None:
    start, end = text.find(BLOCK_START), text.find(BLOCK_END)
    if start != end and not (text.count(BLOCK_START) == text.count(BLOCK_END) == 1 and start < end):
        raise ObserverError(
            f"{path} must have one {BLOCK_START} followed by one {BLOCK_END}. Mend or remove the markers."
        )
    if any(item.startswith(("<<<<<<< ", ">>>>>>> ")) for item in items(text)):
        raise ObserverError(f"The block in {path} has merge conflict markers. Keep the lines of both sides.")


def with_items(text: str, found: list[str]) -> str:
    """The file with this in its block, which is added at the end if there is none."""
    newline = "\r\n" if "\r\n" in text else "\n"
    # A paragraph straight after a list item would become part of it.
    listing = "\n".join(item if lesson_in(item) else f"\n{item}" for item in found).strip("\n")
    parts = filter(None, [BLOCK_START, *_OPENING, listing, _CLOSING, BLOCK_END])
    block = "\n\n".join(parts).replace("\n", newline)
    before, marker, rest = text.partition(BLOCK_START)
    if marker:
        return before + block + rest.partition(BLOCK_END)[2]
    gap = "" if not text.lstrip("\ufeff") else newline if text.endswith("\n") else newline * 2
    return text + gap + block + newline


def _first_line(item: str) -> str:
    return item.partition("\n")[0].strip()


SHOWN_FILES = 3
_PROJECTS = "projects_with_forgotten_skills"
_SKILL_MARKER = re.compile(r"<!-- Written by observer for lesson (\w+)\. -->")


def has_withdrawn(store: Store, path: Path, project_id: str) -> bool:
    """A line that none of this person's machines added is a colleague's."""
    for key in map(our_key, items(_read(path))):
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
