"""Which files an import reads, and which reader each one goes to."""

import os
from pathlib import Path

from msgspec import Struct

from observer.core import files
from observer.core.errors import ObserverError
from observer.lessons.render import blocks, documents
from observer.sharing import instincts, instructions, peers, shared_file
from observer.sharing.found import Reading
from observer.sharing.shared_file import SharedFile

_NOT_ENTERED = {".git", "node_modules", ".venv"}
_LESSON_FOLDERS = {blocks.FOLDER, ".arcforge", ".rc"}


class Read(Struct):
    shared: list[SharedFile] = []
    foreign: dict[Path, Reading] = {}  # other tools' files
    written: dict[Path, Reading] = {}  # instruction files
    skipped: list[Path] = []


def read(path: Path) -> Read:
    if path.name == blocks.FOLDER and not (path / "observer.db").exists():
        return Read([shared_file.read(file) for file in blocks.lesson_files(path)])
    result = Read()
    if not path.is_dir():
        _read_file(path, result, is_prose=path.suffix.lower() in (*instructions.SUFFIXES, ".txt", ""))
        return result
    found, is_repository = _files_in(path), (path / ".git").exists()
    visible = {file for file in found if not file.name.startswith(".")}
    is_rules_folder = not is_repository and all(
        one.suffix.lower() in instructions.SUFFIXES for one in visible
    )
    for file in found:
        is_prose = instructions.is_known(file, path) or (is_rules_folder and file in visible)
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
    if has_front_matter and shared_file.is_one(documents.split(text)[0]):
        result.shared.append(shared_file.read(file))
        return
    # An instruction file may quote front matter, or have an `id` in its own.
    may_be_instinct = has_front_matter and not instructions.is_certain(file, text)
    try:
        reader = peers if is_json else instincts
        if (is_json or may_be_instinct) and (reading := reader.read(file, text)):
            result.foreign[file] = reading
        elif is_prose:
            result.written[file] = instructions.read(file, text)
        else:
            result.skipped.append(file)
    except (ObserverError, ValueError, RecursionError) as error:
        cause = error if isinstance(error, ObserverError) else f"{error}. Mend or move that file."
        raise ObserverError(f"Cannot import {file}: {cause} Nothing was imported.") from None
