"""Which repository a folder belongs to, and which project that is.

A project is stored with keys that identify it, such as `origin:ADDRESS` and `path:FOLDER`.
The hook imports this module, so it reads git's files, and runs git only when those do not decide.
"""

import os

WORKTREE_FOLDERS = ("/.claude/worktrees/", "/.worktrees/")
# Other addresses of the same hosts: ssh over the HTTPS port, and Azure's addresses for ssh.
_USUAL_HOSTS = {
    "ssh.github.com/": "github.com/",
    "altssh.gitlab.com/": "gitlab.com/",
    "altssh.bitbucket.org/": "bitbucket.org/",
    "ssh.dev.azure.com/v3/": "dev.azure.com/",
    "vs-ssh.visualstudio.com/v3/": "dev.azure.com/",
}

_TIMEOUT_SECS = 2  # for git and ssh: the hook may be waiting
_OLD_COMMIT_DEPTH = 200


class Place:
    """A folder's repository: `checkout` is its working tree, and `root` the repository's main one."""

    def __init__(self, root: str, checkout: str, origin: str = "", *, git_dir: str = "") -> None:
        self.root = root
        self.checkout = checkout
        self.origin = origin
        self.git_dir = git_dir  # the one that all its worktrees share
        self.in_git = bool(git_dir)
        self.submodule: Place | None = None  # if the folder is in one; all else describes its superproject
        self.jj_folders: list[str] = []  # from the folder up to its jj workspace

    def project_in(self, known: dict[str, str]) -> str:
        """The id of its project, given the project of each key. Empty if it has none."""
        if found := next((known[key] for key in self.keys() if key in known), ""):
            return found
        # Resolving an address runs git and ssh, so it is tried only if a known origin has the same name.
        name = "/" + self.origin.rpartition("/")[2]
        if self.in_git and self.origin and any(k.endswith(name) and k.startswith("origin:") for k in known):
            found = next((known[key] for key in self.address_keys() if key in known), "")
        return found or self._project_at_path(known)

    def keys(self) -> list[str]:
        """The keys that identify its project for certain, the most reliable first."""
        if not self.in_git:
            return origin_keys(self.origin) or [f"path:{self.root}"]
        return [*self.part_keys(), *origin_keys(self.origin), *self.clone_keys()]

    def part_keys(self) -> list[str]:
        """A submodule or jj workspace that is stored as a separate project stays separate."""
        keys = [f"no-origin:{folder}" for folder in self.jj_folders]
        return [f"path:{self.submodule.root}", *keys] if self.submodule else keys

    def clone_keys(self) -> list[str]:
        """Keys that survive a change of origin; the first also survives a move.

        Git writes `description` only once. If a template leaves it out, `config` is used until it changes.
        """
        for name in ("description", "config"):
            try:
                file = os.stat(f"{self.git_dir}/{name}")
            except OSError:
                continue
            at_path = [f"clone:{file.st_mtime_ns}:{self.root}"] if name == "description" else []
            return [f"file:{file.st_ino}:{file.st_mtime_ns}", *at_path]
        return []

    def address_keys(self) -> list[str]:
        """The keys of its origin's real address, with git's `insteadOf` and ssh's host aliases resolved."""
        url = "".join(_git(self.git_dir, "remote", "get-url", "origin")[:1])
        return origin_keys(normal_origin(url)) + origin_keys(normal_origin(_resolve_ssh_alias(url)))

    def path_keys(self) -> list[str]:
        """The keys of the project that had this path before. That may be this repository, or another."""
        if not self.origin:
            return [f"path:{self.root}", *self.bare_keys()]
        has_description = len(self.clone_keys()) > 1
        return [f"no-origin:{self.root}", *([] if has_description else [f"path:{self.root}"])]

    def _project_at_path(self, known: dict[str, str]) -> str:
        if not self.in_git:
            is_own = self.origin and not may_be_mount(self.root, self.origin)
            return known.get(f"no-origin:{self.root}", "") if is_own else ""
        path_key = next((key for key in self.path_keys() if key in known), "")
        if not path_key:
            return ""
        commits = {
            key.split(":")[1]
            for key, project in known.items()
            if project == known[path_key] and key.startswith("commit:") and key.endswith(f":{self.root}")
        }
        if not commits:  # assume the same repository, unless its origin is a different one
            return "" if self.origin and path_key.startswith("path:") else known[path_key]
        return known[path_key] if commits_among(self.git_dir, commits) else ""

    def bare_keys(self) -> list[str]:
        """A bare repository has no main working tree, so each of its worktrees is its own `root`."""
        return [f"bare:{self.git_dir}"] if self.in_git and self.git_dir != f"{self.root}/.git" else []

    def outer_keys(self) -> list[str]:
        """The lookup keys of its parent folders, except the home folder and those above it."""
        return [f"path:{outer}" for outer in _below_home(_upwards(self.root)[1:])]


def locate(folder: str, origin: str = "") -> Place:
    """Find a folder's repository. `origin`, from a transcript, is used only if the folder is not in git."""
    folder = folder.replace("\0", "")  # no system call takes a path with one
    if not folder.startswith("/"):
        return Place(_without_worktree(folder), folder, normal_origin(origin))
    folder = os.path.realpath(folder)
    exists = os.path.isdir(folder)
    # A home folder in git holds dotfiles, not all the repositories that were ever deleted from it.
    checkouts = _upwards(folder) if exists else [] if origin else _below_home(_upwards(folder))
    root = folder if exists else _without_worktree(folder)
    return _repository(checkouts) or Place(root, folder, normal_origin(origin))


def _repository(checkouts: list[str]) -> Place | None:
    for index, checkout in enumerate(checkouts):
        if git_dir := _common_git_dir(checkout):
            root = os.path.dirname(git_dir) if os.path.basename(git_dir) == ".git" else checkout
            place = Place(root, checkout, _origin(git_dir), git_dir=git_dir)
            outer = _repository(checkouts[index + 1 :]) if "/modules/" in git_dir else None
            if outer and git_dir.startswith(outer.git_dir + "/"):
                outer.submodule = place
                return outer
            return place
        if workspace := _jj_workspace(checkout):
            workspace.jj_folders = checkouts[: index + 1]
            return workspace
    return None


def _jj_workspace(checkout: str) -> Place | None:
    """`.jj/repo` is the repository, or a file that points to it. Its store points to git's."""
    entry = f"{checkout}/.jj/repo"
    if not os.path.exists(entry):
        return None
    repository = os.path.realpath(os.path.join(checkout, ".jj", _read(entry) or "repo"))
    if not (target := _read(f"{repository}/store/git_target")):
        return None
    git_dir = os.path.realpath(os.path.join(repository, "store", target))
    return Place(os.path.dirname(os.path.dirname(repository)), checkout, _origin(git_dir), git_dir=git_dir)


def may_be_mount(folder: str, *repository: str) -> bool:
    """Whether a missing folder may be a mount point that containers use for several repositories.

    It is not if it is in a home folder, or named after the repository's path or origin.
    """
    is_in_home = folder.startswith((os.path.realpath(os.path.expanduser("~")) + "/", "/Users/"))
    return not is_in_home and not is_named_after(folder, *repository)


def is_named_after(folder: str, *repository: str) -> bool:
    """`shop`, `shop-hotfix` and `shop.worktrees/x` are named after a path or origin that ends in `shop`."""
    parts = folder.removeprefix(os.path.expanduser("~") + "/").lower().split("/")
    names = [os.path.basename(name).removesuffix(".git").lower() for name in repository if name]
    return any(f"{part}-".startswith((f"{n}-", f"{n}.", f"{n}_")) for part in parts for n in names)


def origin_keys(origin: str) -> list[str]:
    """The origin as it is written and, if that differs, by its host's usual address."""
    usual = next((to + origin[len(at) :] for at, to in _USUAL_HOSTS.items() if origin.startswith(at)), origin)
    host, _, path = usual.partition("/")
    if host.endswith(".visualstudio.com"):
        usual = f"dev.azure.com/{host.partition('.')[0]}/{path.removeprefix('defaultcollection/')}"
    if usual.startswith("dev.azure.com/"):
        usual = usual.replace("/_git/", "/")
    return [f"origin:{address}" for address in dict.fromkeys((origin, usual)) if address]


def normal_origin(url: str) -> str:
    """One spelling for the SSH and HTTPS addresses of a repository, without any credentials."""
    url = url.strip().rstrip("/").removesuffix(".git").removeprefix("file://")
    if not url or url.startswith("/"):
        return url
    _, has_scheme, rest = url.rpartition("://")
    rest = rest.rpartition("@")[2]
    host, _, path = rest.partition("/" if has_scheme else ":")
    return f"{host.partition(':')[0]}/{path.lstrip('/')}".lower()


def as_url(origin: str) -> str:
    """An address that `normal_origin` turns into this origin."""
    return origin if origin.startswith("/") or not origin else f"https://{origin}"


def _upwards(folder: str) -> list[str]:
    parts = folder.split("/")
    return [path for end in range(len(parts), 0, -1) if (path := "/".join(parts[:end]))]


def _below_home(folders: list[str]) -> list[str]:
    home = os.path.realpath(os.path.expanduser("~")) + "/"
    return [folder for folder in folders if not home.startswith(folder + "/")]


def _without_worktree(folder: str) -> str:
    for marker in WORKTREE_FOLDERS:
        folder = folder.partition(marker)[0]
    return folder


def _read(path: str) -> str:
    """Return the file's text, or "" if it cannot be read."""
    try:
        with open(path, "rb") as file:
            return file.read().decode(errors="replace").strip()
    except OSError:
        return ""


def _common_git_dir(checkout: str) -> str:
    entry = os.path.join(checkout, ".git")
    if os.path.isdir(entry):
        return entry
    pointer = _read(entry)
    if not pointer.startswith("gitdir:"):
        return ""
    git_dir = os.path.join(checkout, pointer.removeprefix("gitdir:").strip())
    return os.path.realpath(os.path.join(git_dir, _read(os.path.join(git_dir, "commondir"))))


def _origin(git_dir: str) -> str:
    in_origin = False
    for line in _read(os.path.join(git_dir, "config")).splitlines():
        key, _, value = line.strip().partition("=")
        if key.startswith("["):
            in_origin = key == '[remote "origin"]'
        elif in_origin and key.strip() == "url":
            url = value.strip().strip('"')
            relative = url.startswith(".")
            return normal_origin(os.path.normpath(os.path.join(git_dir, "..", url)) if relative else url)
    return ""


# Calls of git and ssh. If one fails, its result is empty.
def old_commit(git_dir: str) -> str:
    """A commit that is old enough to survive a rebase. Finding the root takes seconds in a long history."""
    return "".join(_git(git_dir, "rev-list", "--first-parent", f"-{_OLD_COMMIT_DEPTH}", "HEAD")[-1:])


def commits_among(git_dir: str, hashes: set[str]) -> set[str]:
    """Return the hashes, full or abbreviated, that name a commit of this repository."""
    wanted = [name for name in hashes if name and not name.strip("0123456789abcdef")]
    kinds = wanted and _git(git_dir, "cat-file", "--batch-check=%(objecttype)", given="\n".join(wanted))
    return {name for name, kind in zip(wanted, kinds, strict=False) if kind == "commit"}


def worktrees(git_dir: str) -> list[str]:
    """The folders of the linked worktrees. Git also lists a deleted one, until it is pruned."""
    lines = _git(git_dir, "worktree", "list", "--porcelain")
    return [line.removeprefix("worktree ") for line in lines if line.startswith("worktree ")][1:]


def branches(git_dir: str) -> set[str]:
    """The repository's branches, and the deleted ones that its reflog still names."""
    names = _git(git_dir, "for-each-ref", "--format=%(refname:lstrip=2)", "refs/heads")
    names += _git(git_dir, "for-each-ref", "--format=%(refname:lstrip=3)", "refs/remotes")
    for entry in _git(git_dir, "reflog", "--no-show-signature", "--format=%gs"):
        if entry.startswith("checkout: moving from "):
            names += entry.split()[3::2]
        elif entry.startswith("merge "):
            names.append(entry.removeprefix("merge ").partition(":")[0])
    return set(names)


def _resolve_ssh_alias(url: str) -> str:
    config = os.path.expanduser("~/.ssh/config")
    address = url.removeprefix("ssh://").rpartition("@")[2]
    alias = address.partition("/")[0].partition(":")[0]
    if (url.startswith("ssh://") or "://" not in url) and alias.strip(".") and os.path.isfile(config):
        for line in _run(["ssh", "-G", "-F", config, "--", alias]):
            if line.startswith("hostname "):
                return url.removesuffix(address) + address.replace(alias, line.removeprefix("hostname "), 1)
    return ""


def _git(git_dir: str, *arguments: str, given: str = "") -> list[str]:
    return _run(["git", f"--git-dir={git_dir}", *arguments], given)


def git_environment() -> dict[str, str]:
    return os.environ | {
        "PATH": f"{os.environ.get('PATH') or os.defpath}:{os.defpath}",  # a service gets a short one
        "GIT_ALLOW_PROTOCOL": "",  # or a partial clone would fetch each commit that it is asked about
    }


def _run(command: list[str], given: str = "") -> list[str]:
    import subprocess  # too slow for every call of the hook

    try:
        done = subprocess.run(
            command, input=given.encode(), env=git_environment(), capture_output=True, timeout=_TIMEOUT_SECS
        )
    except (OSError, subprocess.TimeoutExpired):
        return []
    return done.stdout.decode(errors="replace").splitlines()
