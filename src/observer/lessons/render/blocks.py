"""Lessons in a repository's files: the marked block in CLAUDE.md, the index of .observer/, and leftovers.

Colleagues commit to the block too, so only our own items change. They are recognized by a stored hash.
"""

import contextlib
import os
import re
from collections.abc import Container, Iterator
from pathlib import Path

from observer.agents import instruction_files
from observer.agents.spec import AGENTS, BLOCK_END, BLOCK_START
from observer.config.settings import Settings
from observer.core import files
from observer.core.errors import ObserverError
from observer.core.model import Finding, Kind, Lesson, Notice, Status, digest
from observer.lessons.render import documents, drafts
from observer.recall.selection import bullet
from observer.store.changes import BlockUndo
from observer.store.lessons import Filter, Output, wording_key
from observer.store.store import Store

FOLDER, INDEX = ".observer", "INDEX.md"
# A workflow has its skill, and an answer must be checked for freshness each time that it is given.
_KINDS = (Kind.RULE, Kind.CORRECTION, Kind.FACT, Kind.FIX)
# Stored in `Output.digest`. Up to release 0.2 the whole block was ours, and not all lines were recorded.
_LINES_NOTED = 1
# A formatter would rewrite a lesson's `*` and `_`, and the line would no longer be recognized as ours.
_OPENING = (
    "<!-- prettier-ignore-start -->",
    "## Lessons",
    "<!-- Written with observer. Anyone may add lines here. -->",  # it stays true once observer is removed
)
_UPKEEP_CLAIM = "<!-- Kept up to date by observer. Edits between these markers are replaced. -->"  # of 0.2
_CLOSING = "<!-- prettier-ignore-end -->"
_MARKER = re.compile(f"{BLOCK_START}|{BLOCK_END}")
_FRAME = re.compile(r"(?m)^(?:## Lessons|<!-- (?:prettier-ignore-\w+|.*\bobserver\b.*) -->)[ \t]*$")
_ITEM = re.compile(r"(?m)^[ \t]*\S.*(?:\n(?:[ \t]*\n)*[ \t]+\S.*)*")  # with the indented lines below it
_SKILL_MARKER = re.compile(drafts.SKILL_MARKER.format(r"(\w+)"))
_SKILL_PROJECTS = "projects_with_forgotten_skills"
_STALE_INDEXES = "stale_indexes"
_FILES_SHOWN = 3


def write(
    store: Store, path: Path, project_id: str, *, may_add: bool = True, forgotten: Container[int] = ()
) -> tuple[list[Lesson], bool]:
    """Update our items in a file's block. Return the lessons that belong there, and whether it changed.

    `forgotten` has the keys of items that were ours, whose lessons were deleted.
    """
    where = Filter(statuses=[Status.ACTIVATED], kinds=_KINDS, projects=[project_id])
    lessons = [lesson for lesson in store.lessons.find(where, "newest")[::-1] if lesson.exportable]
    text = files.read_text(path, exact=True) if path.exists() else _imports_for(path)
    _check(path, text)
    before, wanted = _items(text), _wanted_items(store, project_id, lessons, text)
    if (output := store.outputs.at(str(path))) and output.digest != _LINES_NOTED:
        _note_by_wording(store, project_id, before)
    after = []
    for item in before:
        key = our_key(item)
        _, line = wanted.pop(key, ("", ""))
        is_ours = store.outputs.lessons_behind(key, project_id) or (key in forgotten and not line)
        if not is_ours:
            after.append(item)
        elif line:
            after.append(line if may_add else item)
    if may_add:
        after += [line for _, line in wanted.values()]
        store.outputs.note_lines([(key, lesson_id) for key, (lesson_id, _) in wanted.items()])
    if may_add or output:
        store.outputs.save(Output(str(path), "block", project_id, _LINES_NOTED))
    is_due = may_add or after != before
    return lessons, is_due and files.replace(path, _with_items(text, after), 0o644)


def before_writing(store: Store, path: Path) -> BlockUndo:
    text = files.read_text(path, exact=True) if path.exists() else ""
    length = len(text) if path.exists() else None
    items = list(map(our_key, _items(text))) if BLOCK_START in text else None
    return BlockUndo(str(path), length, items, bool(store.outputs.at(str(path))))


def undo_writing(store: Store, before: BlockUndo, project_id: str) -> None:
    """Remove what `write` added to a file, and stop updating it. What others wrote since stays."""
    path, had = Path(before.path), set(before.items or ())
    if not before.was_kept_up:
        store.outputs.remove(before.path)
    if (before.was_kept_up and before.items is not None) or BLOCK_START not in _read(path):
        return
    _check(path, text := files.read_text(path, exact=True))
    keyed = ((our_key(item), item) for item in _items(text))
    items = [item for key, item in keyed if key in had or not store.outputs.lessons_behind(key, project_id)]
    if items or before.items is not None:
        files.replace(path, _with_items(text, items))
        return
    head, tail = _around_block(text)
    # The blank line before the block, and the line break after it, came with it.
    is_intact = before.length is not None and len(head.rstrip()) <= before.length <= len(head)
    head = head[: before.length] if is_intact else re.sub(r"(?<=\n)\r?\n\Z", "", head)
    tail = re.sub(r"\A\r?\n", "", tail) if head.endswith("\n") or not tail.strip() else tail
    files.replace(path, head + tail)
    if before.length is None and all(line.startswith("@") for line in (head + tail).splitlines()):
        path.unlink()


def refresh(store: Store, output: Output) -> None:
    """Update a recorded block. A file without it stays on record, since another branch may have the block."""
    path = Path(output.path)
    if path.is_file() and _MARKER.search(files.decode(path.read_bytes())):
        project = store.projects.get(output.owner)
        write(store, path, output.owner, may_add=project is None or project.enabled is not False)


def withdraw(store: Store, project_id: str) -> None:
    """Remove our withdrawn items from the project's blocks, also if another machine of ours wrote them."""
    project = store.projects.get(project_id)
    for path in _instruction_files_in(project.path) if project else ():
        if _has_withdrawn(store, path, project_id):
            write(store, path, project_id, may_add=False)


def unexport(store: Store, lesson: Lesson) -> None:
    """Delete a personal lesson's file from .observer/, and those of its earlier versions."""
    earlier = [old for old in store.lessons.several(lesson.made_from) if not old.active]
    paths = [path for version in (lesson, *earlier) for path in exported_paths(store, version)]
    for path in filter(Path.exists, paths):
        drafts.discard(store, path, lesson)
        store.outputs.note_lines([(file_key(path), lesson.id)])
    if paths:  # also if they are gone: a crash may have followed the deletion
        store.meta.set(_STALE_INDEXES, sorted({*stale_indexes(store), *(str(path.parent) for path in paths)}))


def stale_indexes(store: Store) -> list[str]:
    """Return the folders whose index may still list a file that `unexport` deleted."""
    return list(store.meta.get(_STALE_INDEXES, []))


def refresh_index(store: Store, folder: str) -> None:
    write_index(Path(folder))
    store.meta.set(_STALE_INDEXES, [other for other in stale_indexes(store) if other != folder] or None)


def default_file(store: Store, lesson: Lesson) -> Path:
    """Return the instruction file that the project has: a new CLAUDE.md would hide its AGENTS.md."""
    project = store.projects.get(lesson.project_id or "")
    if project is None or not Path(project.path).is_dir():
        raise ObserverError("Cannot copy it to CLAUDE.md: it is global, or its project's folder is gone.")
    paths = [Path(project.path, agent.instruction_files[0]) for agent in AGENTS.values()]
    return next(filter(Path.exists, paths), paths[0])


def wording(lesson: Lesson, folders: list[str]) -> str:
    """Return the lesson's text, escaped so that it cannot end the block or include an `@path`."""
    text = documents.body(lesson) + documents.scope_line(lesson)
    text = documents.without_local_paths(text, folders).replace("<!--", "&lt;!--")
    return re.sub(r"`[^`\n]*`|(?<!\S)(@[^\s`]+)", lambda hit: f"`{hit[1]}`" if hit[1] else hit[0], text)


def our_key(item: str) -> int:
    """Return the hash that is stored with a lesson when we add its item. It is synced, and outlives it."""
    return digest("block line", item.partition("\n")[0].strip())


def their_key(item: str) -> int:
    """Return the hash that is stored with a lesson that was taken from a colleague's item."""
    return digest("colleague's block line", item.partition("\n")[0].strip())


def items_in(path: Path) -> list[str]:
    """Return the list items and paragraphs in a file's block."""
    return _items(files.read_text(path)) if path.is_file() else []


def lesson_in(item: str) -> str:
    """Return the text of a list item; nothing for a paragraph."""
    return re.sub(r"\n {1,2}", "\n", item[2:]) if item.startswith(("- ", "* ", "+ ")) else ""


def _items(text: str) -> list[str]:
    inside = text.partition(BLOCK_START)[2].partition(BLOCK_END)[0].replace("\r\n", "\n")
    return _ITEM.findall(_FRAME.sub("", inside))


def _around_block(text: str) -> tuple[str, str]:
    before, _, rest = text.partition(BLOCK_START)
    return before, rest.partition(BLOCK_END)[2]


def _check(path: Path, text: str) -> None:
    if _MARKER.findall(text) not in ([], [BLOCK_START, BLOCK_END]):
        raise ObserverError(
            f"{path} must have one {BLOCK_START} followed by one {BLOCK_END}. Fix or remove the markers."
        )
    if any(item.startswith(("<<<<<<< ", ">>>>>>> ")) for item in _items(text)):
        raise ObserverError(f"The block in {path} has merge conflict markers. Keep the lines of both sides.")


def _with_items(text: str, items: list[str]) -> str:
    """Return the file with these items in its block, which is added at the end if there is none."""
    newline = "\r\n" if "\r\n" in text else "\n"
    # A paragraph straight after a list item would become part of it.
    listing = "\n".join(item if lesson_in(item) else f"\n{item}" for item in items).strip("\n")
    parts = filter(None, [BLOCK_START, *_OPENING, listing, _CLOSING, BLOCK_END])
    block = "\n\n".join(parts).replace("\n", newline)
    if BLOCK_START in text:
        return block.join(_around_block(text))
    if text.removeprefix(files.BYTE_ORDER_MARK):
        text += newline if text.endswith("\n") else newline * 2
    return text + block + newline


def _wanted_items(
    store: Store, project_id: str, lessons: list[Lesson], text: str
) -> dict[int, tuple[str, str]]:
    """Return, by key, each lesson's id and the item that we would have for it in this file."""
    folders, wanted = store.projects.paths(project_id), {}
    # A rule that was imported from this file is already in it.
    written = set(instruction_files.sentences("".join(_around_block(text))))
    for lesson in lessons:
        words = wording(lesson, folders)
        # When a colleague withdraws their line, our copy of the lesson must not put it back.
        is_theirs = lesson.id in store.outputs.lessons_behind(their_key(bullet(words)), project_id)
        if not is_theirs and not written.issuperset(instruction_files.sentences(words) or [words]):
            wanted[our_key(bullet(words))] = lesson.id, bullet(words)
    return wanted


def _note_by_wording(store: Store, project_id: str, items: list[str]) -> None:
    """Record as ours the items of an older block that have the text of a lesson that was active."""
    for item in items:
        worded = store.outputs.lessons_behind(wording_key(item.partition("\n")[0][2:]), project_id)
        lessons = store.lessons.several(worded)
        store.outputs.note_lines([(our_key(item), lesson.id) for lesson in lessons if lesson.activated_at])


def _imports_for(new_file: Path) -> str:
    """A new CLAUDE.md would hide AGENTS.md from Claude Code, so it starts by importing that."""
    hidden = [
        file.path
        for agent in AGENTS.values()
        if agent.import_depth and new_file.name in agent.folder_instructions
        for file in instruction_files.loaded(agent, str(new_file.parent.absolute()))
        if Path(file.path).name in agent.fallback_instructions and not (file.personal or file.on_demand)
    ]
    return "".join(f"@{os.path.relpath(path, new_file.parent.resolve())}\n" for path in hidden)


# The files in .observer/


def exported_paths(store: Store, lesson: Lesson) -> list[Path]:
    """Return where we exported this lesson to, even if the file is gone. A colleague's file is left out."""
    shared = [Path(output.path) for output in store.outputs.of(lesson.id) if output.kind == "shared"]
    # Either may be lost: `source` to an edit, the evidence with the database.
    sources = [lesson.source, *(item.quote for item in store.lessons.evidence(lesson.id))]
    is_theirs = lesson.origin == "imported" and any(name.startswith(f"{FOLDER}/") for name in sources)
    return [] if is_theirs else shared


def exported_files(store: Store, lesson: Lesson) -> list[Path]:
    return list(filter(Path.exists, exported_paths(store, lesson)))


def file_key(path: Path) -> int:
    """Return the hash that links a personal lesson to its deleted file, in case git restores that."""
    return digest("shared file", path.name)


def write_index(folder: Path) -> bool:
    """List the folder's lesson files in INDEX.md. Return whether it changed."""
    if not folder.is_dir() or (folder / INDEX).is_symlink():
        return False
    lines = ["# Lessons", ""]
    for path in lesson_files(folder):
        front_matter, content = documents.split(files.read_text(path))
        fields: documents.Fields = {}
        with contextlib.suppress(ObserverError):  # the import names a colleague's broken file
            fields = documents.parse(front_matter)
        first, *rest = content.strip().splitlines() or [""]
        english = next((line.removeprefix("English: ") for line in rest if line.startswith("English: ")), "")
        title = fields.get("english") or english or first
        lines.append(f"- [{fields.get('kind', Kind.RULE)}]({path.name}): {title}")
    return files.replace(folder / INDEX, "\n".join(lines) + "\n", 0o644)


def lesson_files(folder: Path) -> list[Path]:
    """Return the lesson files in a shared folder. Links are skipped: one could point at any file."""
    found = sorted(folder.glob("*.[mM][dD]")) if not folder.is_symlink() else []
    regular = [path for path in found if path.is_file() and not path.is_symlink()]
    return [path for path in regular if path.stem.upper() not in ("INDEX", "README")]


# Leftovers: withdrawn lessons that are still in another branch or worktree. They are reported and not
# rewritten, because an unexpected change to a tracked file can block a checkout or a rebase.


def findings(store: Store, _: Settings) -> Iterator[Finding]:
    for found, remedy in (
        (_withdrawn_blocks(store), "`observer export --to FILE` rewrites the block"),
        (_withdrawn_skills(store), "Delete the skill's folder"),
    ):
        if paths := list(dict.fromkeys(map(str, found))):
            more = f" and {len(paths) - _FILES_SHOWN} more" if len(paths) > _FILES_SHOWN else ""
            yield Notice(
                f"Agents still read a withdrawn or forgotten lesson in {', '.join(paths[:_FILES_SHOWN])}"
                f"{more}, perhaps after a branch switch. {remedy}; then commit that."
            )


def left_behind(store: Store) -> dict[Path, str]:
    """Return what stays outside our home when observer is removed: each path, with what it is."""
    kept = [Path(output.path) for output in store.outputs.of_kind("block")]
    at_top = [path for project in store.projects.all() for path in _instruction_files_in(project.path)]
    found = {path: "the block in" for path in kept + at_top if BLOCK_START in _read(path)}
    found |= {Path(output.path): "the skill" for output in store.outputs.of_kind("skill")}
    found |= {Path(output.path).parent: "the lessons in" for output in store.outputs.of_kind("shared")}
    return {path: what for path, what in found.items() if path.exists()}


def claims_upkeep(path: Path) -> bool:
    return _UPKEEP_CLAIM in _read(path)


def drop_claim(path: Path) -> None:
    files.replace(path, files.read_text(path, exact=True).replace(_UPKEEP_CLAIM, _OPENING[-1]), 0o644)


def note_forgotten_skill(store: Store, lesson_id: str, project_id: str | None) -> None:
    store.events.add_tombstones([digest("skill", lesson_id)])
    if project_id:
        store.meta.set(_SKILL_PROJECTS, sorted({project_id, *store.meta.get(_SKILL_PROJECTS, [])}))


def _withdrawn_blocks(store: Store) -> Iterator[Path]:
    for block in store.outputs.of_kind("block"):
        written, folders = Path(block.path), store.projects.paths(block.owner)
        names = [written.relative_to(folder) for folder in folders if written.is_relative_to(folder)]
        paths = [written, *(folder / name for folder in folders for name in names)]
        yield from (path for path in paths if _has_withdrawn(store, path, block.owner))
    for project in store.projects.all():  # another machine of ours may keep the block
        paths = _instruction_files_in(project.path) if project.enabled else []
        yield from (path for path in paths if _has_withdrawn(store, path, project.id))


def _has_withdrawn(store: Store, path: Path, project_id: str) -> bool:
    """Return whether the file's block has an item of ours whose lesson is personal or no longer active."""
    for key in map(our_key, _items(_read(path))):
        lessons = store.lessons.several(store.outputs.lessons_behind(key, project_id))
        if (lessons or store.events.tombstoned([key])) and not any(known.exportable for known in lessons):
            return True
    return False


def _withdrawn_skills(store: Store) -> Iterator[Path]:
    workflows = {lesson.id: lesson for lesson in store.lessons.find(Filter(kinds=[Kind.WORKFLOW]))}
    ids = {known.project_id for known in workflows.values() if known.activated_at and not known.exportable}
    projects = sorted(filter(None, ids.union(store.meta.get(_SKILL_PROJECTS, []))))
    roots = [root for project_id in projects for root in store.projects.paths(project_id)]
    folders = dict.fromkeys(Path(root, agent.skills_folder) for root in roots for agent in AGENTS.values())
    for path in (path for folder in folders for path in sorted(folder.glob("skills/*/SKILL.md"))):
        if marker := _SKILL_MARKER.search(_read(path)):
            known = workflows.get(marker[1])
            if not known.exportable if known else store.events.tombstoned([digest("skill", marker[1])]):
                yield path


def _instruction_files_in(folder: str) -> list[Path]:
    return [Path(folder, name) for name in instruction_files.INSTRUCTION_FILES if os.path.isabs(folder)]


def _read(path: Path) -> str:
    try:
        return files.decode(path.read_bytes())
    except OSError:  # most are in worktrees that are gone
        return ""
