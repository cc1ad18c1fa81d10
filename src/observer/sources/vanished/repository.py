"""What a repository on this machine knows: worktrees, branches and commits. It reads git's files."""

import bisect
import contextlib
import mmap
import os
import re
from functools import cached_property
from glob import escape, glob

from observer.core.project import Place, listed_worktrees, read_git_file

# Deleted branches live on in the reflog, in the last fetch and in the settings.
_BRANCH = re.compile(
    r"refs/(?:heads|remotes/[^/\s]+)/(\S+)|\tcheckout: moving from (\S+) to (\S+)|\tmerge (\S+):"
    r"|branch ['\"](\S+)['\"]"
)
_INDEX_HEADER = b"\xfftOc\0\0\0\2"
_NAMES_START = len(_INDEX_HEADER) + 256 * 4


class Repository:
    def __init__(self, place: Place, project_id: str = "", *, disabled: bool = False) -> None:
        """Without `project_id` it is no project of ours, and counts only as a rival."""
        self.place, self.project_id, self.disabled = place, project_id, disabled
        self._git_dir = place.git_dir
        names = (os.path.basename(path).removesuffix(".git").lower() for path in (place.root, place.origin))
        self._names = set(filter(None, names))

    def is_named_by(self, name: str) -> bool:
        """`shop` names it, and so do `shop-hotfix` and `shop.worktrees`."""
        return any(re.match(rf"{re.escape(own)}(?:[-._]|$)", name.lower()) for own in self._names)

    @cached_property
    def worktrees(self) -> list[str]:
        return listed_worktrees(self._git_dir)

    @cached_property
    def branches(self) -> set[str]:
        texts = [path.removeprefix(self._git_dir) for path in self._files("refs/**")]
        texts += (
            read_git_file(f"{self._git_dir}/{name}")
            for name in ("packed-refs", "logs/HEAD", "FETCH_HEAD", "config")
        )
        return {name for text in texts for names in _BRANCH.findall(text) for name in names if name}

    def has_file(self, relative: str) -> bool:
        return os.path.isfile(f"{self.place.root}/{relative}")

    def commits_among(self, hashes: set[str]) -> set[str]:
        """Those that it has. They may be abbreviated."""
        wanted = {one for one in hashes if re.fullmatch("[0-9a-f]{7,64}", one)}
        found = {one for one in wanted if self._files(f"objects/{one[:2]}/{one[2:]}*")}
        for path in self._pack_indexes if wanted - found else ():
            with (
                contextlib.suppress(OSError, ValueError),
                open(path, "rb") as file,
                mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as index,
            ):
                found |= {one for one in wanted - found if _is_indexed(index, one, self._hash_bytes)}
        return found

    @cached_property
    def _pack_indexes(self) -> list[str]:
        return self._files("objects/pack/*.idx")

    @cached_property
    def _hash_bytes(self) -> int:
        return 32 if "objectformat = sha256" in read_git_file(f"{self._git_dir}/config") else 20

    def _files(self, pattern: str) -> list[str]:
        return glob(f"{escape(self._git_dir)}/{pattern}", recursive=True)


def _is_indexed(index: mmap.mmap, prefix: str, size: int) -> bool:
    """A pack's index holds the names of its objects in order, after their count."""

    def name(number: int) -> str:
        return index[_NAMES_START + number * size : _NAMES_START + (number + 1) * size].hex()

    if index[: len(_INDEX_HEADER)] != _INDEX_HEADER:
        return False
    count = int.from_bytes(index[_NAMES_START - 4 : _NAMES_START])
    at = bisect.bisect_left(range(count), prefix, key=name)
    return at < count and name(at).startswith(prefix)
