"""Asks git which files a repository has and had: on its default branch, and in its checkout."""

import os
import subprocess
from collections.abc import Iterable
from contextlib import suppress
from functools import cached_property
from typing import NamedTuple

from observer.core import matching
from observer.core.errors import ObserverError
from observer.core.project import Place, git_environment
from observer.core.times import iso

_TIMEOUT_SECS = 30
_REMOVING_COMMITS = 2000  # how far back a long history is searched
_USUAL_DEFAULTS = ("main", "master", "trunk", "develop")


def covered(glob: str, paths: Iterable[str]) -> list[str]:
    """Return the files that a path or glob matches, as in .gitignore."""
    literal = matching.longest_literal(glob)
    return [path for path in paths if literal in path and matching.path_matches(glob, path, "/-")]


def stamps(paths: Iterable[str]) -> list[object]:
    """Return a value that changes when one of these files or folders is changed, created or removed."""
    found: list[object] = []
    for path in paths:
        with suppress(OSError):
            status = os.stat(path)
            found.append((path, status.st_ino, status.st_size, status.st_mtime_ns))
    return found


def _plain(glob: str) -> str:
    return glob.removeprefix("**/").lstrip("/")


class Removal(NamedTuple):
    commit: str
    renamed_to: str  # for a single file
    is_ignored: bool  # then it is generated or private now, and its absence says nothing


class Repository:
    def __init__(self, place: Place) -> None:
        self.checkout, self._git_dir = place.checkout, place.git_dir

    def stamps(self) -> list[object]:
        """Return a value that changes when a branch moves or the index is written, without running git."""
        paths = [f"{self._git_dir}/{name}" for name in ("HEAD", "index", "packed-refs", "reftable")]
        for refs in ("heads", "remotes"):  # git renames a ref's file into place, which changes its folder
            paths += [folder for folder, _, _ in os.walk(f"{self._git_dir}/refs/{refs}")]
        return stamps(paths)

    @cached_property
    def tip(self) -> str:
        """The default branch's latest commit, or "" if there is none. With no such branch, use HEAD."""
        lines = self._git("for-each-ref", "--format=%(refname) %(objectname) %(symref)", check=False)
        refs = {name: rest for name, *rest in map(str.split, lines.splitlines())}
        remote = "refs/remotes/origin/"
        named = [target.removeprefix(remote) for target in refs.get(f"{remote}HEAD", [])[1:]]
        for branch in (*named, *_USUAL_DEFAULTS):
            if tips := [refs[ref][0] for ref in (f"refs/heads/{branch}", remote + branch) if ref in refs]:
                ours, theirs = tips[0], tips[-1]
                is_behind = ours != theirs and not self._git("rev-list", "-1", ours, f"^{theirs}")
                return theirs if is_behind else ours
        return self._git("rev-parse", "--verify", "--quiet", "HEAD", check=False).strip()

    @cached_property
    def on_default_branch(self) -> list[str]:
        return self._paths("ls-tree", "-r", "-z", "--name-only", self.tip)

    def removed(self, since: str = "") -> list[str]:
        """Return the files deleted from the default branch after the commit `since`, latest first."""
        if since == self.tip:
            return []
        commits = ["--ignore-missing", self.tip, *([f"^{since}"] if since else [])]
        return list(dict.fromkeys(self._removals(_REMOVING_COMMITS, "--format=", "--name-only", *commits)))

    def has_in_checkout(self, glob: str) -> bool:
        names = [_plain(glob), *covered(glob, self._in_checkout)]
        return any(os.path.lexists(f"{self.checkout}/{name}") for name in names)

    def last_removal(self, glob: str) -> Removal:
        """Return the latest commit on the default branch that deleted a matching file, if any."""
        start = glob.strip("/") if "/" in glob.rstrip("/") else f"**/{glob.rstrip('/')}"
        specs = (f":(glob){start}", f":(glob){start}/**")
        commit, *files = self._removals(1, "--format=%h", "--name-only", self.tip, "--", *specs) or [""]
        paths = [f"./{path.lstrip()}" for path in files[:1] or [_plain(glob)]]
        is_ignored = bool(self._git("check-ignore", "--no-index", "--", *paths, check=False))
        # Finding renames reads the files, which a partial clone may lack.
        options = ("-r", "-z", "-M", "--diff-filter=R", "--name-status", "--no-commit-id")
        fields = self._git("diff-tree", *options, commit, check=False).split("\0") if commit else []
        renames = zip(fields[1::3], fields[2::3], strict=False)
        new_names = (new for old, new in renames if f"/{old}".endswith(f"/{_plain(glob)}"))
        return Removal(commit, next(new_names, ""), is_ignored)

    def tracked(self, names: Iterable[str]) -> list[str]:
        """Return the files with these names, in any folder."""
        specs = (f":(glob)**/{name}" for name in names)
        return self._paths("ls-files", "-z", "--", *specs, check=False)

    def text_at(self, path: str, at: float) -> str:
        """Return a file as the checkout's branch had it at that time, or "" if it had none."""
        # By first parents, since a commit may be older than the merge that brought it here.
        options = ("-1", "--first-parent", f"--before={iso(at)}")
        commit = self._git("rev-list", *options, "HEAD", "--", check=False).strip()
        name = os.path.relpath(path, self.checkout)
        return commit and self._git("cat-file", "blob", f"{commit}:{name}", check=False)

    @cached_property
    def _in_checkout(self) -> list[str]:
        return self._paths("ls-files", "-z", "--cached", "--others", "--exclude-standard")

    def _removals(self, commits: int, *arguments: str) -> list[str]:
        options = ("-z", "--no-show-signature", "--no-renames", "--diff-filter=D", f"-{commits}")
        return self._paths("log", *options, *arguments)

    def _paths(self, *arguments: str, check: bool = True) -> list[str]:
        return list(filter(None, self._git(*arguments, check=check).split("\0")))

    def _git(self, *arguments: str, check: bool = True) -> str:
        own = f"{self.checkout}/.git"  # a worktree has its own index
        places = [f"--git-dir={own if os.path.exists(own) else self._git_dir}", "--work-tree=."]
        command = ["git", *places, "-c", "core.fsmonitor=false", *arguments]
        try:
            done = subprocess.run(
                command, cwd=self.checkout, env=git_environment(), capture_output=True, timeout=_TIMEOUT_SECS
            )
        except subprocess.TimeoutExpired:
            raise ObserverError(f"`git {arguments[0]}` took over {_TIMEOUT_SECS} seconds") from None
        except OSError as error:
            raise ObserverError(f"git cannot be run ({error.strerror})") from None
        if check and done.returncode:
            raise ObserverError(f"`git {arguments[0]}` failed with exit code {done.returncode}")
        return done.stdout.decode(errors="replace")
