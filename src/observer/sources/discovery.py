"""Finds the files to read."""

import errno
import os
from collections.abc import Iterator
from fnmatch import fnmatchcase
from pathlib import Path
from typing import NamedTuple

from observer.config import profiles
from observer.config.settings import Home, Settings

# Kept beside transcripts by the clients, or by git, and never transcripts themselves.
_OTHER_FOLDERS = frozenset(["tool-results", ".git", "node_modules"])


class Source(NamedTuple):
    """A file, or a folder with a glob for the paths in it that count."""

    root: Path
    glob: str = "*"

    def holds(self, path: str) -> bool:
        root = str(self.root)
        inside = path.startswith(root + "/") and _OTHER_FOLDERS.isdisjoint(path[len(root) :].split("/"))
        return path == root or (inside and self._counts(path) and _is_storable(path))

    def files(self, unreadable: list[OSError]) -> Iterator[str]:
        if os.path.isfile(self.root):
            yield str(self.root)
        elif _may_be_folder(self.root):
            for folder, names in _walk(str(self.root), unreadable):
                for path in filter(self._counts, (f"{folder}/{name}" for name in sorted(names))):
                    if _is_storable(path):
                        yield path
                    else:
                        unreadable.append(OSError(errno.EILSEQ, "its name is not UTF-8", ascii(path)))

    def _counts(self, path: str) -> bool:
        is_companion = path.endswith(".meta.json") or path.rpartition("/")[2].startswith(".")
        return not is_companion and (self.glob == "*" or fnmatchcase(path, self.glob))


def _walk(root: str, unreadable: list[OSError]) -> Iterator[tuple[str, list[str]]]:
    """Each folder once, with its files. Links come last, so a folder keeps its own name if it can."""
    tops, seen, home = [root], set(), Path(os.path.realpath(root))
    for top in tops:
        real = os.path.realpath(top)
        if Path(real) in home.parents:  # all that lies beside the root is none of ours
            continue
        for folder, subfolders, names in os.walk(top, onerror=unreadable.append):
            is_new = (place := real + folder[len(top) :]) not in seen
            seen.add(place)
            subfolders[:] = sorted(set(subfolders) - _OTHER_FOLDERS) if is_new else []
            tops += filter(os.path.islink, (f"{folder}/{name}" for name in subfolders))
            yield folder, names if is_new else []


def _may_be_folder(root: Path) -> bool:
    """If a parent forbids the look, walking it reports that."""
    try:
        return root.is_dir()
    except OSError:
        return True


def _is_storable(path: str) -> bool:
    return path.isascii() or path.encode(errors="replace").decode() == path


def own_logs(home: Home) -> list[Source]:
    return [Source(home.rotated_observations), Source(home.observations)]


def watched(home: Home, settings: Settings) -> list[Source]:
    """The folders of every agent's profiles, the user's extra sources and our log."""
    agents = [
        Source(Path(agent.folder(), name), glob)
        for agent in profiles.known(home)
        for name, glob in agent.transcripts
    ]
    extra = [
        Source(home.root / Path(path).expanduser(), "*.json*") for path in settings.observe.extra_sources
    ]
    return [*agents, *extra, *own_logs(home)]
