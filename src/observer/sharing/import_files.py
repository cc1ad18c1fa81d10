"""Which files an import reads, and which reader each one goes to."""

import os
from pathlib import Path

from msgspec import Struct

from observer.core import files
from observer.core.errors import ObserverError
from observer.lessons.render import front_matter, shared_folder
from observer.sharing import instincts, instructions, peers, shared_file
from observer.sharing.found import Reading
from observer.sharing.shared_file import SharedFile

_NOT_ENTERED = {".git", "node_modules", ".venv"}


class Read(Struct):
    shared: list[SharedFile] = []
    foreign: dict[Path, Reading] = {}  # other tools' files
    written: dict[Path, Reading] = {}  # instruction files
    skipped: list[Path] = []


def read(path: Path) -> Read:
    if path.name == shared_folder.FOLDER and not (path / "observer.db").exists():
        return Read([shared_file.read(file) for file in shared_folder.lesson_files(path)])
    found, result = _files_in(path) if path.is_dir() else [path], Read()
    suffixes = {one.suffix.lower() for one in found if one.name[0] != "."}
    is_rules_folder = suffixes.issubset(instructions.SUFFIXES) and not (path / ".git").exists()
    for file in found:
        if file == path:
            is_prose = file.suffix.lower() in (*instructions.SUFFIXES, ".txt", "")
        else:
            is_prose = instructions.is_known(file, path) or (is_rules_folder and file.name[0] != ".")
            is_prose = is_prose and file.stem.upper() not in ("README", "INDEX")
        if file != path and file.is_symlink():  # it could lead to any file
            result.skipped.append(file)
        else:
            _read_file(file, result, is_prose=is_prose)
    return result


def _files_in(folder: Path) -> list[Path]:
    found = []
    for parent, folders, names in os.walk(folder):
        folders[:] = set(folders) - _NOT_ENTERED
        found += [path for name in names if (path := Path(parent, name)).is_file()]
    return sorted(found)


def _read_file(file: Path, result: Read, *, is_prose: bool) -> None:
    suffix = file.suffix.lower()
    is_json = suffix in (".json", ".jsonl") and not file.name.startswith(("observations", "processed-"))
    has_front_matter = suffix in (".md", ".yaml", ".yml")
    text = files.read_text(file) if is_json or has_front_matter or is_prose else ""
    if has_front_matter and shared_file.is_one(front_matter.split(text)[0]):
        result.shared.append(shared_file.read(file))
        return
    # An instruction file may quote front matter, or have an `id` in its own.
    may_be_instinct = has_front_matter and not instructions.is_certain(file, text)
    try:
        reading = (
            peers.read(file, text) if is_json else instincts.read(file, text) if may_be_instinct else None
        )
        if reading:
            result.foreign[file] = reading
        elif is_prose:
            result.written[file] = instructions.read(file, text)
        else:
            result.skipped.append(file)
    except ObserverError as error:
        raise ObserverError(f"Cannot import {file}: {error} Nothing was imported.") from None
    except (ValueError, RecursionError) as error:
        raise ObserverError(
            f"Cannot import {file}: {error}. Mend or move that file. Nothing was imported."
        ) from None
