"""Imports a file or folder of lessons as candidates: all of it, or nothing."""

import heapq
import os
from pathlib import Path

from msgspec import Struct

from observer.agents.spec import AGENTS
from observer.core import files, words
from observer.core.errors import ObserverError
from observer.core.model import Evidence, Lesson, Status
from observer.core.project import Place, locate
from observer.core.text import one_line
from observer.lessons import confidence, intake, lifecycle
from observer.lessons.changes import Ledger, transaction
from observer.lessons.render import blocks, documents
from observer.sharing import export, from_markdown, from_tools
from observer.sharing.export import SharedFile
from observer.sharing.from_markdown import ImportedLesson, ParsedFile
from observer.store.lessons import Filter
from observer.store.store import Store

# Which files an import reads, and which reader each one goes to.
_NOT_ENTERED = {".git", "node_modules", ".venv"}
_LESSON_FOLDERS = {blocks.FOLDER, ".arcforge", ".rc"}


class Read(Struct):
    shared: list[SharedFile] = []
    foreign: dict[Path, ParsedFile] = {}  # other tools' files
    written: dict[Path, ParsedFile] = {}  # instruction files
    skipped: list[Path] = []


def read_files(path: Path) -> Read:
    if path.name == blocks.FOLDER and not (path / "observer.db").exists():
        return Read([export.read(file) for file in blocks.lesson_files(path)])
    result = Read()
    if not path.is_dir():
        _read_file(path, result, is_prose=path.suffix.lower() in (*from_markdown.SUFFIXES, ".txt", ""))
        return result
    found, is_repository = _files_in(path), (path / ".git").exists()
    visible = {file for file in found if not file.name.startswith(".")}
    is_rules_folder = not is_repository and all(
        one.suffix.lower() in from_markdown.SUFFIXES for one in visible
    )
    for file in found:
        is_prose = from_markdown.is_known(file, path) or (is_rules_folder and file in visible)
        is_log = file.suffix.lower() == ".jsonl" and "queue" not in file.name.lower()
        if file.is_symlink() or is_log:  # a link could lead to any file
            result.skipped.append(file)
            continue
        try:
            _read_file(file, result, is_prose=is_prose and file.stem.upper() not in ("README", "INDEX"))
        except ObserverError:
            # A repository is full of JSON and YAML that was never meant for us.
            if is_prose or not is_repository or _LESSON_FOLDERS.intersection(file.parts):
                raise
            result.skipped.append(file)
    return result


def _files_in(folder: Path) -> list[Path]:
    found = []
    for parent, folders, names in os.walk(folder):
        folders[:] = set(folders) - _NOT_ENTERED
        found += [path for name in names if (path := Path(parent, name)).is_file()]
    return sorted(found)


def _read_file(file: Path, result: Read, *, is_prose: bool) -> None:
    suffix = file.suffix.lower()
    is_json, has_front_matter = suffix in (".json", ".jsonl"), suffix in (".md", ".yaml", ".yml")
    text = files.read_text(file) if is_json or has_front_matter or is_prose else ""
    text = text.replace("\u00a0", " ")  # as pasted from a web page, where Markdown needs a space
    if has_front_matter and export.is_one(documents.split(text)[0]):
        result.shared.append(export.read(file))
        return
    # An instruction file may quote front matter, or have an `id` in its own.
    may_be_instinct = has_front_matter and not from_markdown.is_certain(file, text)
    try:
        read = from_tools.read_json if is_json else from_tools.read_instinct
        if (is_json or may_be_instinct) and (reading := read(file, text)):
            result.foreign[file] = reading
        elif is_prose:
            result.written[file] = from_markdown.read(file, text)
        else:
            result.skipped.append(file)
    except (ObserverError, ValueError, RecursionError) as error:
        cause = error if isinstance(error, ObserverError) else f"{error}. Mend or move that file."
        raise ObserverError(f"Cannot import {file}: {cause} Nothing was imported.") from None


_PASSED_OVER_CHARS = 80
_MOST_ALIKE = 3
_Active = list[tuple[Lesson, set[str]]]  # each with its terms


class Alike(Struct):
    id: str
    text: str


class Candidate(Struct):
    id: str
    text: str
    source: str
    closest: list[Alike]  # active lessons that it may repeat or contradict


class PassedOver(Struct):
    text: str
    source: str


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


def run(store: Store, path: Path, place: Place | None, *, is_global: bool = False) -> Imported:
    """Lessons go to `place` if given; else to the project that their file names; else to the current one."""
    if not path.exists():
        raise ObserverError(f"Cannot import {path}: there is no such file or folder.")
    read = read_files(path)
    _require_lessons(path, read, is_global=is_global)
    readings, here = read.foreign | read.written, locate(str(Path.cwd()))
    if not (place or is_global):
        _place_own_instincts(store, read.foreign)
    passed_over = [
        PassedOver(
            one_line(documents.clean(one.text))[:_PASSED_OVER_CHARS], _source(file, one, place or here)
        )
        for file, reading in readings.items()
        for one in reading.passed_over
    ]
    result = Imported(
        not_lessons=len(passed_over),
        passed_over=passed_over,
        skipped_files=list(map(str, read.skipped)),
        notes=[f"{file.name}: {note}" for file, reading in readings.items() for note in reading.notes],
    )
    named = _places(
        store, {one.folder for reading in read.foreign.values() for one in reading.lessons} - {""}
    )
    owners = {file: _owner(store, file) for file in read.written}
    # A lesson may stand in several files, and the first decides: a rejection, else a confidence.
    entries = sorted(
        ((file, entry) for file, reading in readings.items() for entry in reading.lessons),
        key=lambda pair: (pair[1].status is not Status.DISMISSED, pair[1].confidence is None),
    )
    outcomes: list[tuple[Lesson, intake.Result]] = []
    with transaction(store, "import") as ledger:
        for shared in read.shared:
            folder = shared.path.parent
            owner = locate(str(folder.parent)) if folder.name == blocks.FOLDER else here
            outcomes.append(export.take(ledger, store.projects.ensure(place or owner).id, shared))
        targets = [place or owners.get(file) or named.get(entry.folder, here) for file, entry in entries]
        distinct = {} if is_global else {target.root: target for target in targets}
        projects = {root: store.projects.ensure(target) for root, target in distinct.items()}
        for (file, entry), target in zip(entries, targets, strict=True):
            outcomes.append(
                _take(ledger, None if is_global else projects[target.root].id, file, entry, target)
            )
    result.projects = sorted({project.path for project in projects.values()})
    active = [(one, _terms(one)) for one in store.lessons.find(Filter(statuses=[Status.ACTIVATED]))]
    for lesson, outcome in outcomes:
        _count(active, result, lesson, outcome)
    return result


def _require_lessons(path: Path, read: Read, *, is_global: bool) -> None:
    if read.shared and is_global:
        raise ObserverError(
            f"Cannot import {path} with --global: a colleague's lessons belong to the project."
        )
    if read.shared or read.foreign or any(one.lessons for one in read.written.values()):
        return
    if read.written:
        notes = "".join(f" {file.name}: {note}" for file, one in read.written.items() for note in one.notes)
        raise ObserverError(
            f"Cannot import {path}: no list item or short paragraph in it states a rule.{notes} "
            "`observer add` takes a lesson in any words."
        )
    if read.skipped:
        hint = (
            "For a log of observations, use `observer scan`."
            if "observations" in path.name
            else "See `observer import --help` for what is read."
        )
        raise ObserverError(f"Cannot import {path}: it holds no lessons in a known format. {hint}")


def _place_own_instincts(store: Store, readings: dict[Path, ParsedFile]) -> None:
    """Ours lie in a folder that is named for their project, and must not end up in another."""
    for file, reading in readings.items():
        own = [one for one in reading.lessons if one.own_id and file.parent.parent.name == "instincts"]
        for entry in own:
            if project := store.projects.get(file.parent.name):
                entry.folder = project.path
            elif not store.lessons.get(entry.own_id):
                reading.lessons.remove(entry)
                reading.passed_over.append(entry)
                remedy = "--global" if file.parent.name == "global" else "--project PATH"
                reading.notes.append(
                    f"it is of no project that is known here. Import {file.parent} with {remedy}."
                )


def _places(store: Store, folders: set[str]) -> dict[str, Place]:
    """Where the named projects are. A single one that is not on this machine is left out."""
    places = {folder: locate(folder) for folder in folders}
    lost = {
        folder
        for folder, place in places.items()
        if not (os.path.isdir(folder) or store.projects.find(place))
    }
    are_several = len({folder.rpartition("/")[2] for folder in lost}) > 1
    return {folder: place for folder, place in places.items() if are_several or folder not in lost}


def _owner(store: Store, file: Path) -> Place | None:
    """The project whose memory or instruction file this is. A home that is kept in git is none."""
    if file.parent.name == "memory":
        for project in store.projects.all():
            folders = (agent.memory_folder(project.path, project.path) for agent in AGENTS.values())
            if file.parent.parent.name in (Path(folder).parent.name for folder in folders if folder):
                return locate(project.path)
    place = locate(str(file.parent))
    return place if place.in_git and Path(place.root) != Path.home().resolve() else None


def _take(
    ledger: Ledger, project_id: str | None, file: Path, entry: ImportedLesson, place: Place
) -> tuple[Lesson, intake.Result]:
    stated = (
        0.5 if entry.confidence is None else min(confidence.CEILING, max(confidence.FLOOR, entry.confidence))
    )
    try:
        lesson = ledger.new(
            project_id, entry.kind, entry.text, "imported", confidence=stated, status=entry.status
        )
    except ObserverError as error:
        raise ObserverError(f"Cannot import {file}: {error} Nothing was imported.") from None
    if known := ledger.store.lessons.get(entry.own_id) or intake.with_same_text(ledger.store, lesson):
        return known, "known"
    lesson.source = _source(file, entry, place)
    lesson.trigger, lesson.why = (one_line(documents.clean(one)) for one in (entry.trigger, entry.why))
    lifecycle.set_scope(lesson, entry.paths, None)
    if entry.tool == "observer":
        documents.adopt_body(lesson, lesson.text)
    lesson.reason = f"rejected in {entry.tool}" if entry.status is Status.DISMISSED else ""
    return intake.submit(ledger, lesson, [Evidence(lesson.source, "file", "", ledger.now)])


def _source(file: Path, entry: ImportedLesson, place: Place) -> str:
    name = file.relative_to(place.checkout) if file.is_relative_to(place.checkout) else file.name
    line = f":{entry.line}" if entry.line else ""
    return documents.clean(f"{entry.tool} ({file.name})" if entry.tool else f"{name}{line}")


def _count(active: _Active, result: Imported, lesson: Lesson, outcome: intake.Result) -> None:
    if outcome == "forgotten":
        result.forgotten += 1
    elif outcome not in ("queued", "outdated"):
        result.known += 1
    elif not lesson.live:
        result.dismissed += 1
    else:
        result.queued += 1
        result.notes += filter(None, [documents.masking_note(lesson)])
        result.candidates.append(Candidate(lesson.id, lesson.text, lesson.source, _alike(lesson, active)))


def _terms(lesson: Lesson) -> set[str]:
    return set(words.terms(f"{lesson.text} {lesson.english}"))


def _alike(lesson: Lesson, active: _Active) -> list[Alike]:
    """In a list of fifty candidates, one word in common with a long lesson is only noise."""
    ours = _terms(lesson)
    shares = [
        (len(common) / len(ours | theirs), Alike(other.id, other.text))
        for other, theirs in active
        if other.id != lesson.id and (not lesson.project_id or other.project_id in (lesson.project_id, None))
        if (common := ours & theirs) and 4 * len(common) >= min(len(ours), len(theirs))
    ]
    return [one for _, one in heapq.nlargest(_MOST_ALIKE, shares, key=lambda pair: pair[0])]
