"""The `.observer/` folder of a repository: its lesson files and its index."""

import contextlib
from pathlib import Path

from observer.core import files
from observer.core.errors import ObserverError
from observer.core.model import Kind
from observer.lessons.render import front_matter

FOLDER = ".observer"
INDEX = "INDEX.md"


def write_index(folder: Path) -> bool:
    if not folder.is_dir() or (folder / INDEX).is_symlink():
        return False
    lines = ["# Lessons", ""]
    for path in lesson_files(folder):
        block, content = front_matter.split(files.read_text(path))
        fields: front_matter.Fields = {}
        with contextlib.suppress(ObserverError):  # the import names a colleague's broken file
            fields = front_matter.parse(block)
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
