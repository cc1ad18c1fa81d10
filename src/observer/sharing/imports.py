"""Imports a file or folder of lessons as candidates: all of it, or nothing."""

import os
import re
from itertools import groupby
from pathlib import Path

from msgspec import Struct

from observer.agents.spec import AGENTS
from observer.core import files
from observer.core.errors import ObserverError
from observer.core.model import Evidence, Kind, Lesson, Status
from observer.core.project import Place, locate
from observer.core.text import one_line
from observer.lessons import actions, confidence, grounding, intake, lifecycle, succession, views
from observer.lessons.changes import Ledger, transaction
from observer.lessons.render import blocks, documents
from observer.sharing import export, from_markdown, from_tools
from observer.sharing.from_markdown import ImportedLesson, ParsedFile
from observer.store.store import Store

_NOT_ENTERED = {".git", "node_modules", ".venv"}
_LESSON_FOLDERS = {blocks.FOLDER, ".arcforge", ".rc"}
_PASSED_OVER_CHARS = 80


class Candidate(Struct):
    id: str
    text: str
    source: str
    closest: list[views.LessonRef]  # active lessons that it may repeat or contradict


class PassedOver(Struct):
    text: str
    source: str


class NotActivated(Struct):
    id: str
    text: str
    reason: str


class Imported(Struct):
    queued: int = 0
    dismissed: int = 0
    known: int = 0
    forgotten: int = 0
    not_lessons: int = 0
    skipped_files: list[str] = []
    projects: list[str] = []  # where the lessons of other tools and of instruction files went
    notes: list[str] = []
    candidates: list[Candidate] = []
    passed_over: list[PassedOver] = []  # what `not_lessons` counts
    activated: list[str] = []
    not_activated: list[NotActivated] = []


class _Files(Struct):
    shared: list[export.SharedFile] = []
    of_tools: dict[Path, ParsedFile] = {}
    instructions: dict[Path, ParsedFile] = {}
    skipped: list[Path] = []


def run(
    store: Store, path: Path, place: Place | None, *, is_global: bool = False, accept: bool = False
) -> Imported:
    """Import to `place` if given; else to the project that a lesson's file names; else to the current one."""
    found, here = _read_files(path), locate(str(Path.cwd()))
    _require_lessons(path, found, is_global=is_global)
    if not (place or is_global):
        _place_own_instincts(store, found.of_tools)
    parsed_files, entries = found.of_tools | found.instructions, []
    result = Imported(skipped_files=list(map(str, found.skipped)), notes=_notes(parsed_files))
    for file, parsed in parsed_files.items():
        entries += [(file, entry) for entry in parsed.lessons]
        for entry in parsed.passed_over:
            text = one_line(documents.clean(entry.text))[:_PASSED_OVER_CHARS]
            result.passed_over.append(PassedOver(text, _source(file, entry, place or here)))
    result.not_lessons = len(result.passed_over)
    # If a lesson is in several files the first wins, so rejections go first, then stated confidences.
    entries.sort(key=lambda pair: (pair[1].status is not Status.DISMISSED, pair[1].confidence is None))
    named = _places(store, {entry.folder for _, entry in entries} - {""})
    owners = {file: _owner(store, file) for file in found.instructions}
    targets = [place or owners.get(file) or named.get(entry.folder, here) for file, entry in entries]
    outcomes: list[intake.Submitted] = []
    with transaction(store, "import") as ledger:
        for folder, shared in groupby(found.shared, lambda shared: shared.path.parent):
            owner = locate(str(folder.parent)) if folder.name == blocks.FOLDER else here
            outcomes += export.take(ledger, store.projects.ensure(place or owner).id, shared)
        distinct = {} if is_global else {target.root: target for target in targets}
        projects = {root: store.projects.ensure(target) for root, target in distinct.items()}
        for (file, entry), target in zip(entries, targets, strict=True):
            project_id = None if is_global else projects[target.root].id
            outcomes.append(_take(ledger, project_id, file, entry, target))
    result.projects = sorted({project.path for project in projects.values()})
    _count(store, result, outcomes)
    if accept:
        _accept(store, result, [lesson.id for lesson, _ in outcomes], is_global=is_global)
    return result


def _accept(store: Store, result: Imported, lesson_ids: list[str], *, is_global: bool) -> None:
    """Activate the imported lessons that wait for review, including those of an earlier import."""
    chosen = []
    with transaction(store):
        for lesson in (lesson for lesson in store.lessons.several(lesson_ids) if not lesson.active):
            try:
                _require_acceptable(store, lesson, is_global=is_global)
                chosen.append(lesson.id)
            except ObserverError as reason:
                result.not_activated.append(NotActivated(lesson.id, lesson.text, str(reason)))
        for done in actions.perform(store, "accept", chosen):
            result.notes += [f"{done.lesson.id} {done.detail}. {done.note}".strip()] if done.detail else []
        accepted = store.lessons.several(chosen)
    for old in (lesson for lesson in accepted if not lesson.active):
        result.not_activated.append(NotActivated(old.id, old.text, f"It was merged into {old.merged_into}."))
    activated = [lesson for lesson in accepted if lesson.active]
    result.activated = [lesson.id for lesson in activated]
    if off := [lesson.id for lesson in activated if lesson.suggested_guard and not lesson.guard]:
        result.notes.append(f"Suggested guards stay off: {', '.join(off)}. `observer guard ID` turns one on.")


def _require_acceptable(store: Store, lesson: Lesson, *, is_global: bool) -> None:
    """Raise if the lesson needs a decision by the user: a script must not overrule them."""
    if lesson.status is not Status.PENDING:
        raise ObserverError(f"It is {lesson.status.label}.")
    if lesson.origin != "imported" or lesson.activated_at or (lesson.project_id is None) != is_global:
        raise ObserverError("It was already in review for another reason.")
    if conflicting := [other.id for other in succession.rivals(store, lesson)]:
        raise ObserverError(f"It conflicts with {', '.join(conflicting)}.")
    # These two raise what would otherwise stop the whole batch: an unusable draft, a missing source file.
    lifecycle.as_shown(store, lesson)
    if lesson.kind is Kind.ANSWER:
        grounding.source_digests(store, lesson.project_id, list(lesson.files))


def _read_files(path: Path) -> _Files:
    if not path.exists():
        raise ObserverError(f"Cannot import {path}: there is no such file or folder.")
    if path.name == blocks.FOLDER and not (path / "observer.db").exists():
        return _Files([export.read(file) for file in blocks.lesson_files(path)])
    found = _Files()
    if not path.is_dir():
        _read_file(path, found, is_prose=path.suffix.lower() in (*from_markdown.SUFFIXES, ".txt", ""))
        return found
    paths, is_repository = _files_in(path), (path / ".git").exists()
    visible = {file for file in paths if not file.name.startswith(".")}
    is_all_markdown = all(file.suffix.lower() in from_markdown.SUFFIXES for file in visible)
    rule_files = visible if is_all_markdown and not is_repository else set()
    for file in paths:
        is_prose = file in rule_files or from_markdown.is_named_as_instructions(file, path)
        is_log = file.suffix.lower() == ".jsonl" and "queue" not in file.name.lower()
        if file.is_symlink() or is_log:  # a link could lead to any file
            found.skipped.append(file)
            continue
        try:
            _read_file(file, found, is_prose=is_prose and file.stem.upper() not in ("README", "INDEX"))
        except ObserverError:
            # A repository is full of JSON and YAML that was never meant for us.
            if is_prose or not is_repository or _LESSON_FOLDERS.intersection(file.parts):
                raise
            found.skipped.append(file)
    return found


def _files_in(folder: Path) -> list[Path]:
    found = []
    for parent, folders, names in os.walk(folder):
        folders[:] = set(folders) - _NOT_ENTERED
        found += [Path(parent, name) for name in names]
    return sorted(filter(Path.is_file, found))


def _read_file(file: Path, found: _Files, *, is_prose: bool) -> None:
    suffix = file.suffix.lower()
    is_json, has_front_matter = suffix in (".json", ".jsonl"), suffix in (".md", ".yaml", ".yml")
    text = files.read_text(file) if is_json or has_front_matter or is_prose else ""
    text = text.replace("\u00a0", " ")  # as pasted from a web page, where Markdown needs a space
    if has_front_matter and re.search(r"(?m)^\s*observer ?:", documents.split(text)[0]):
        found.shared.append(export.read(file))
        return
    # An instruction file may quote front matter, or have an `id` in its own.
    may_be_instinct = has_front_matter and not from_markdown.is_surely_instructions(file, text)
    read_tools_file = from_tools.read_json if is_json else from_tools.read_instincts
    with export.importing(file):
        try:
            if (is_json or may_be_instinct) and (parsed := read_tools_file(file, text)):
                found.of_tools[file] = parsed
            elif is_prose:
                found.instructions[file] = from_markdown.read(file, text)
            else:
                found.skipped.append(file)
        except (ValueError, RecursionError) as error:
            raise ObserverError(f"{error}. Fix or move that file.") from None


def _require_lessons(path: Path, found: _Files, *, is_global: bool) -> None:
    if found.shared and is_global:
        raise ObserverError(
            f"Cannot import {path} with --global: a colleague's lessons belong to the project."
        )
    if found.shared or found.of_tools or any(parsed.lessons for parsed in found.instructions.values()):
        return
    if found.instructions:
        notes = "".join(f" {note}" for note in _notes(found.instructions))
        raise ObserverError(
            f"Cannot import {path}: no list item or short paragraph in it states a rule.{notes} "
            "Use `observer add` to add a lesson by hand."
        )
    if found.skipped:
        hint = "See `observer import --help` for the supported formats."
        if "observations" in path.name:
            hint = "For a log of observations, use `observer scan`."
        raise ObserverError(f"Cannot import {path}: it has no lessons in a known format. {hint}")


def _notes(parsed_files: dict[Path, ParsedFile]) -> list[str]:
    return [f"{file.name}: {note}" for file, parsed in parsed_files.items() for note in parsed.notes]


def _place_own_instincts(store: Store, parsed_files: dict[Path, ParsedFile]) -> None:
    """Assign our own instinct files to the project that their folder is named after, or leave them out."""
    for file, parsed in parsed_files.items():
        folder = file.parent
        own = [entry for entry in parsed.lessons if entry.own_id and folder.parent.name == "instincts"]
        for entry in own:
            if project := store.projects.get(folder.name):
                entry.folder = project.path
            elif not store.lessons.get(entry.own_id):
                parsed.lessons.remove(entry)
                parsed.passed_over.append(entry)
                remedy = "--global" if folder.name == "global" else "--project PATH"
                parsed.notes.append(f"its project is not known here. Import {folder} with {remedy}.")


def _places(store: Store, folders: set[str]) -> dict[str, Place]:
    """Locate the projects that files name. A single missing one is left out, to mean the current project."""
    places = {folder: locate(folder) for folder in folders}
    lost = {
        folder for folder in folders if not (os.path.isdir(folder) or store.projects.find(places[folder]))
    }
    are_several = len({folder.rpartition("/")[2] for folder in lost}) > 1
    return {folder: place for folder, place in places.items() if are_several or folder not in lost}


def _owner(store: Store, file: Path) -> Place | None:
    """Return the project whose memory or instruction file this is. A home folder in git does not count."""
    for project in store.projects.all() if file.parent.name == "memory" else ():
        folders = (agent.memory_folder(project.path, project.path) for agent in AGENTS.values())
        if file.parent.parent.name in (Path(folder).parent.name for folder in folders if folder):
            return locate(project.path)
    place = locate(str(file.parent))
    return place if place.in_git and Path(place.root) != Path.home().resolve() else None


def _take(
    ledger: Ledger, project_id: str | None, file: Path, entry: ImportedLesson, place: Place
) -> intake.Submitted:
    stated = 0.5 if entry.confidence is None else entry.confidence
    stated = min(confidence.CEILING, max(confidence.FLOOR, stated))
    with export.importing(file):
        lesson = ledger.new(project_id, entry.kind, entry.text, "imported", confidence=stated)
    if known := ledger.store.lessons.get(entry.own_id) or intake.with_same_text(ledger.store, lesson):
        return known, "known"
    lesson.status, lesson.source = entry.status, _source(file, entry, place)
    lesson.trigger, lesson.why = (one_line(documents.clean(text)) for text in (entry.trigger, entry.why))
    lifecycle.set_scope(lesson, entry.paths, None)
    if entry.tool == "observer":
        documents.adopt_body(lesson, lesson.text)
    lesson.reason = f"rejected in {entry.tool}" if entry.status is Status.DISMISSED else ""
    return intake.submit(ledger, lesson, [Evidence(lesson.source, "file", "", ledger.now)])


def _source(file: Path, entry: ImportedLesson, place: Place) -> str:
    name = file.relative_to(place.checkout) if file.is_relative_to(place.checkout) else file.name
    line = f":{entry.line}" if entry.line else ""
    return documents.clean(f"{entry.tool} ({file.name})" if entry.tool else f"{name}{line}")


def _count(store: Store, result: Imported, outcomes: list[intake.Submitted]) -> None:
    new = [lesson for lesson, outcome in outcomes if outcome in ("queued", "outdated")]
    queued = [lesson for lesson in new if lesson.live]
    result.queued, result.dismissed = len(queued), len(new) - len(queued)
    result.forgotten = sum(outcome == "forgotten" for _, outcome in outcomes)
    result.known = len(outcomes) - len(new) - result.forgotten
    result.notes += filter(None, map(documents.masking_note, queued))
    for lesson, closest in zip(queued, views.closest_active(store, queued), strict=True):
        refs = [views.LessonRef(other.id, other.text) for other in closest]
        result.candidates.append(Candidate(lesson.id, lesson.text, lesson.source, refs))
