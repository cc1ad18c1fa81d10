"""Questions to git and ssh about a repository. Where they fail, the answer is empty."""

import os
import subprocess
from collections.abc import Collection

TIMEOUT_SECS = 2  # the hook may be waiting
_SETTLED_COMMITS = 200


def origin_urls(git_dir: str) -> list[str]:
    """Where its origin really is: after git's `insteadOf`, and then after ssh's host aliases."""
    urls = _git(git_dir, "remote", "get-url", "origin")
    config = os.path.expanduser("~/.ssh/config")
    if urls and (urls[0].startswith("ssh://") or "://" not in urls[0]) and os.path.isfile(config):
        address = urls[0].removeprefix("ssh://").rpartition("@")[2]
        alias = address.partition("/")[0].partition(":")[0]
        for line in _run(["ssh", "-G", "-F", config, "--", alias]) if alias.strip(".") else ():
            if line.startswith("hostname "):
                start = urls[0].removesuffix(address)
                urls.append(start + line.removeprefix("hostname ") + address.removeprefix(alias))
    return urls


def old_commit(git_dir: str) -> str:
    """One that is far enough back to outlast a rebase. Finding the first takes seconds in a long history."""
    return "".join(_git(git_dir, "rev-list", "--first-parent", f"-{_SETTLED_COMMITS}", "HEAD")[-1:])


def commits_among(git_dir: str, hashes: Collection[str]) -> set[str]:
    """Those that it has. They may be abbreviated."""
    wanted = [one for one in hashes if one and not one.strip("0123456789abcdef")]
    kinds = _git(git_dir, "cat-file", "--batch-check=%(objecttype)", lines=wanted) if wanted else []
    return {one for one, kind in zip(wanted, kinds, strict=False) if kind == "commit"}


def worktrees(git_dir: str) -> list[str]:
    """The linked ones. Git also lists one whose folder was deleted, until it is pruned."""
    lines = _git(git_dir, "worktree", "list", "--porcelain")
    return [line.removeprefix("worktree ") for line in lines if line.startswith("worktree ")][1:]


def branches(git_dir: str) -> set[str]:
    """Those that it has, and the deleted ones that its reflog still names."""
    names = _git(git_dir, "for-each-ref", "--format=%(refname:lstrip=2)", "refs/heads")
    names += _git(git_dir, "for-each-ref", "--format=%(refname:lstrip=3)", "refs/remotes")
    for entry in _git(git_dir, "reflog", "--no-show-signature", "--format=%gs"):
        if entry.startswith("checkout: moving from "):
            names += entry.split()[3::2]
        elif entry.startswith("merge "):
            names.append(entry.removeprefix("merge ").partition(":")[0])
    return set(names)


def _git(git_dir: str, *arguments: str, lines: Collection[str] = ()) -> list[str]:
    return _run(["git", f"--git-dir={git_dir}", *arguments], lines)


def _run(command: list[str], lines: Collection[str] = ()) -> list[str]:
    environment = os.environ | {
        "PATH": f"{os.environ.get('PATH') or os.defpath}:{os.defpath}",  # a service gets a short one
        "GIT_ALLOW_PROTOCOL": "",  # or a partial clone would fetch each commit that it is asked about
    }
    given = "".join(f"{line}\n" for line in lines).encode()
    try:
        done = subprocess.run(
            command, input=given, env=environment, capture_output=True, timeout=TIMEOUT_SECS
        )
    except (OSError, subprocess.TimeoutExpired):
        return []
    return done.stdout.decode(errors="replace").splitlines()
