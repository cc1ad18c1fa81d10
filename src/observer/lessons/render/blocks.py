"""The marked block in an instruction file such as CLAUDE.md. Every byte outside it stays as it is."""

import os
import re
from pathlib import Path

from observer.core import files, instruction_files
from observer.core.agents import AGENTS, BLOCK_END, BLOCK_START
from observer.core.errors import ObserverError
from observer.core.model import Kind, Lesson, Status
from observer.lessons.render import documents, leftovers
from observer.recall import written
from observer.recall.briefing_text import bullet
from observer.store.lessons import Filter
from observer.store.outputs import Output
from observer.store.store import Store

# A workflow has its skill, and an answer must be checked for freshness each time that it is given.
_KINDS = (Kind.RULE, Kind.CORRECTION, Kind.FACT, Kind.FIX)
_HEADING = "## Lessons\n<!-- Kept up to date by observer. Edits between these markers are replaced. -->"


def wording(lesson: Lesson, folders: list[str]) -> str:
    """The body, unable to end the block or to make a client import a file with `@path`."""
    text = documents.body(lesson) + documents.scope_line(lesson)
    text = documents.without_local_paths(text, folders).replace("<!--", "&lt;!--")
    return re.sub(
        r"`[^`\n]*`|(?<!\S)(@[^\s`]+)", lambda match: f"`{match[1]}`" if match[1] else match[0], text
    )


def write(store: Store, path: Path, project_id: str) -> tuple[list[Lesson], bool]:
    """The lessons now in the file, and whether the file changed."""
    lessons = store.lessons.find(
        Filter(statuses=[Status.ACTIVATED], kinds=_KINDS, projects=[project_id]), "newest"
    )[::-1]
    text = files.read_text(path, exact=True) if path.exists() else _imports_for(path)
    newline = "\r\n" if "\r\n" in text else "\n"
    folders = store.projects.paths(project_id)
    # A rule that was imported from this file stands in it already.
    own = set(written.sentences(_outside(text)))
    bullets = {
        lesson.id: bullet(words)
        for lesson in lessons
        if not own.issuperset(written.sentences(words := wording(lesson, folders)) or [words])
    }
    block = "\n".join([BLOCK_START, _HEADING, *bullets.values(), BLOCK_END]).replace("\n", newline)
    start, end = text.find(BLOCK_START), text.find(BLOCK_END)
    if start == end == -1:
        gap = "" if not text.lstrip("\ufeff") else newline if text.endswith("\n") else newline * 2
        text += gap + block + newline
    elif text.count(BLOCK_START) == text.count(BLOCK_END) == 1 and start < end:
        text = text[:start] + block + text[end + len(BLOCK_END) :]
    else:
        raise ObserverError(
            f"{path} must have one {BLOCK_START} followed by one {BLOCK_END}. Mend or remove the markers."
        )
    changed = files.replace(path, text, 0o644)
    store.outputs.save(Output(str(path), "block", project_id, 0))
    store.outputs.note_lines([(leftovers.line_key(line), lesson_id) for lesson_id, line in bullets.items()])
    return lessons, changed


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
        write(store, path, output.owner)


def _outside(text: str) -> str:
    before, _, rest = text.partition(BLOCK_START)
    return before + rest.partition(BLOCK_END)[2]
