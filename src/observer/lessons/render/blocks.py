"""The marked block in an instruction file such as CLAUDE.md.

Colleagues commit to it too, so only our own lines change.
"""

import contextlib
import os
import re
from collections.abc import Container
from pathlib import Path

from observer.agents import instruction_files
from observer.agents.spec import AGENTS, BLOCK_END, BLOCK_START
from observer.core import files
from observer.core.errors import ObserverError
from observer.core.model import Kind, Lesson, Status
from observer.lessons.render import documents, leftovers
from observer.lessons.render.documents import without_local_paths
from observer.recall.selection import bullet
from observer.store.lessons import Filter, Output, wording_key
from observer.store.store import Store

# A workflow has its skill, and an answer must be checked for freshness each time that it is given.
_KINDS = (Kind.RULE, Kind.CORRECTION, Kind.FACT, Kind.FIX)
# In `Output.digest`. Before that the whole block was ours, and its lines were not always noted.
LINES_NOTED = 1


def wording(lesson: Lesson, folders: list[str]) -> str:
    """The body, unable to end the block or to make a client import a file with `@path`."""
    text = documents.body(lesson) + documents.scope_line(lesson)
    text = without_local_paths(text, folders).replace("<!--", "&lt;!--")
    return re.sub(
        r"`[^`\n]*`|(?<!\S)(@[^\s`]+)", lambda match: f"`{match[1]}`" if match[1] else match[0], text
    )


def write(
    store: Store, path: Path, project_id: str, *, may_add: bool = True, forgotten: Container[str] = ()
) -> tuple[list[Lesson], bool]:
    """The project's lessons of the kinds that go into a block, and whether the file changed.

    `forgotten` are items that were ours, though their lessons are gone.
    """
    lessons = store.lessons.find(
        Filter(statuses=[Status.ACTIVATED], kinds=_KINDS, projects=[project_id]), "newest"
    )[::-1]
    text = files.read_text(path, exact=True) if path.exists() else _imports_for(path)
    leftovers.check(path, text)
    before, wanted = leftovers.items(text), _bullets(store, project_id, lessons, text)
    if (output := store.outputs.at(str(path))) and output.digest != LINES_NOTED:
        _note_by_wording(store, project_id, before)
    after = []
    for item in before:
        _, line = wanted.pop(key := leftovers.our_key(item), ("", ""))
        if not store.outputs.lessons_behind(key, project_id) and (line or item not in forgotten):
            after.append(item)
        elif line:
            after.append(line if may_add else item)
    if may_add:
        after += [line for _, line in wanted.values()]
        store.outputs.note_lines([(key, lesson_id) for key, (lesson_id, _) in wanted.items()])
    if may_add or output:
        store.outputs.save(Output(str(path), "block", project_id, LINES_NOTED))
    is_due = may_add or after != before
    return lessons, is_due and files.replace(path, leftovers.with_items(text, after), 0o644)


def _bullets(store: Store, project_id: str, lessons: list[Lesson], text: str) -> dict[int, tuple[str, str]]:
    """The lines that we would have in this file, each with its lesson's id."""
    folders, found = store.projects.paths(project_id), {}
    # A rule that was imported from this file stands in it already.
    own = set(instruction_files.sentences(leftovers.outside(text)))
    for lesson in lessons:
        line = bullet(words := wording(lesson, folders))
        # When a colleague withdraws their line, our copy of the lesson must not put it back.
        is_theirs = lesson.id in store.outputs.lessons_behind(leftovers.their_key(line), project_id)
        if not is_theirs and not own.issuperset(instruction_files.sentences(words) or [words]):
            found[leftovers.our_key(line)] = lesson.id, line
    return found


def _note_by_wording(store: Store, project_id: str, items: list[str]) -> None:
    for item in items:
        worded = store.outputs.lessons_behind(wording_key(item.partition("\n")[0][2:]), project_id)
        ids = [one.id for one in store.lessons.several(worded) if one.activated_at]
        store.outputs.note_lines([(leftovers.our_key(item), one) for one in ids])


def withdraw(store: Store, project_id: str) -> None:
    """Take our withdrawn lines out of the project's blocks that another machine of ours keeps."""
    if project := store.projects.get(project_id):
        for path in leftovers.instruction_files_in(project.path):
            if leftovers.has_withdrawn(store, path, project_id):
                write(store, path, project_id, may_add=False)


def _imports_for(new_file: Path) -> str:
    """A new CLAUDE.md would hide AGENTS.md from Claude Code, so it starts by importing that."""
    hidden = [
        file.path
        for agent in AGENTS.values()
        if agent.import_depth and new_file.name in agent.folder_instructions
        for file in instruction_files.loaded(agent, str(new_file.parent.absolute()))
        if Path(file.path).name in agent.fallback_instructions and not file.personal
    ]
    return "".join(f"@{os.path.relpath(path, new_file.parent.resolve())}\n" for path in hidden)


def default_file(store: Store, lesson: Lesson) -> Path:
    """The instruction file that a project has; a new CLAUDE.md would hide its AGENTS.md from Claude Code."""
    project = store.projects.get(lesson.project_id or "")
    if project is None or not Path(project.path).is_dir():
        raise ObserverError("Only a lesson of a project whose folder exists can move to its CLAUDE.md.")
    paths = [Path(project.path) / name for name in (agent.instruction_files[0] for agent in AGENTS.values())]
    return next((path for path in paths if path.exists()), paths[0])


def refresh(store: Store, output: Output) -> None:
    """A file without the block is left alone. It stays on record, since another branch may have the block."""
    path = Path(output.path)
    if path.is_file() and any(marker.encode() in path.read_bytes() for marker in (BLOCK_START, BLOCK_END)):
        project = store.projects.get(output.owner)
        write(store, path, output.owner, may_add=project is None or project.enabled is not False)


# The `.observer/` folder of a repository: its lesson files and its index.
FOLDER = ".observer"
INDEX = "INDEX.md"


def write_index(folder: Path) -> bool:
    if not folder.is_dir() or (folder / INDEX).is_symlink():
        return False
    lines = ["# Lessons", ""]
    for path in lesson_files(folder):
        block, content = documents.split(files.read_text(path))
        fields: documents.Fields = {}
        with contextlib.suppress(ObserverError):  # the import names a colleague's broken file
            fields = documents.parse(block)
        first, *rest = content.strip().splitlines() or [""]
        english = next((line.removeprefix("English: ") for line in rest if line.startswith("English: ")), "")
        lines.append(
            f"- [{fields.get('kind', Kind.RULE)}]({path.name}): {fields.get('english') or english or first}"
        )
    return files.replace(folder / INDEX, "\n".join(lines) + "\n", 0o644)


def lesson_files(folder: Path) -> list[Path]:
    """The lesson files in a shared folder. Symlinks are skipped: one could point at any file."""
    found = sorted(folder.glob("*.[mM][dD]")) if not folder.is_symlink() else []
    return [
        path
        for path in found
        if path.stem.upper() not in ("INDEX", "README") and path.is_file() and not path.is_symlink()
    ]
