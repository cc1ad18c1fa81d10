"""Imports a file or folder of lessons as candidates: all of it, or nothing."""

import os
from pathlib import Path

from msgspec import Struct

from observer.core import files
from observer.core.errors import ObserverError
from observer.core.model import Evidence, Status
from observer.core.project import Place, locate
from observer.core.wording import one_line
from observer.lessons import confidence, intake
from observer.lessons.ledger import Ledger, acting
from observer.lessons.render import documents, shared_folder
from observer.sharing import peers, repository
from observer.store.store import Store

_SUFFIXES = (".md", ".yaml", ".yml", ".json", ".jsonl")


class Imported(Struct):
    queued: int = 0
    dismissed: int = 0
    known: int = 0
    forgotten: int = 0
    not_lessons: int = 0
    skipped_files: list[str] = []
    projects: list[str] = []  # where other tools' lessons went

    def count(self, result: intake.Result) -> None:
        name = "known" if result == "merged" else result
        setattr(self, name, getattr(self, name) + 1)


def run(store: Store, path: Path, place: Place | None) -> Imported:
    """Lessons go to `place` if given; else to the project that their file names; else to the current one."""
    if not path.exists():
        raise ObserverError(f"Cannot import {path}: there is no such file or folder.")
    result = Imported()
    is_shared = path.name == shared_folder.FOLDER and not (path / "observer.db").exists()
    found = (
        sorted(one for one in path.rglob("*") if one.is_file() and not one.is_symlink())
        if path.is_dir()
        else [path]
    )
    here = locate(str(Path.cwd()))
    foreign: list[tuple[Path, peers.Foreign]] = []
    with acting(store, "import") as ledger:
        for file in shared_folder.lesson_files(path) if is_shared else found:
            is_candidate = file.suffix.lower() in _SUFFIXES and not file.name.startswith(
                ("observations", "processed-")
            )
            text = files.read_text(file) if is_candidate else ""
            if is_shared or "observer" in documents.split(text)[0]:
                owner = locate(str(file.parent.parent)) if file.parent.name == shared_folder.FOLDER else here
                result.count(
                    repository.take(
                        ledger, store.projects.ensure(place or owner).id, file, repository.read(file)
                    )
                )
            elif is_candidate and (entries := peers.read(file, text)) is not None:
                foreign += [(file, entry) for entry in entries if entry]
                result.not_lessons += entries.count(None)
            else:
                result.skipped_files.append(str(file))
        if found and len(result.skipped_files) == len(found):
            hint = (
                "For a log of observations, use `observer scan`."
                if "observations" in path.name
                else "See `observer import --help` for what is read."
            )
            raise ObserverError(f"Cannot import {path}: it holds no lessons in a known format. {hint}")
        places = _places(store, {entry.folder for _, entry in foreign} - {""})
        # A lesson may stand in several files, and the first decides: a rejection, else a confidence.
        for file, entry in sorted(
            foreign, key=lambda pair: (pair[1].status is not Status.DISMISSED, pair[1].confidence is None)
        ):
            project = store.projects.ensure(place or places.get(entry.folder, here))
            result.projects = sorted({*result.projects, project.path})
            _take(ledger, project.id, file, entry, result)
    return result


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


def _take(ledger: Ledger, project_id: str, file: Path, entry: peers.Foreign, result: Imported) -> None:
    stated = (
        0.5 if entry.confidence is None else min(confidence.CEILING, max(confidence.FLOOR, entry.confidence))
    )
    try:
        lesson = ledger.new(
            project_id, entry.kind, entry.text, "imported", confidence=stated, status=entry.status
        )
    except ObserverError as error:
        raise ObserverError(f"Cannot import {file}: {error} Nothing was imported.") from None
    if intake.with_same_text(ledger.store, lesson):
        result.known += 1
        return
    lesson.source = documents.clean(f"{entry.tool} ({file.name})")
    lesson.trigger = one_line(documents.clean(entry.trigger))
    if entry.tool == "observer":
        documents.adopt_body(lesson, lesson.text)
    lesson.reason = f"rejected in {entry.tool}" if entry.status is Status.DISMISSED else ""
    _, outcome = intake.submit(ledger, lesson, [Evidence(lesson.source, "file", "", ledger.now)])
    if outcome == "queued" and not lesson.live:
        result.dismissed += 1
    else:
        result.count(outcome)
