"""Which repository a folder belongs to. The hook imports this, so it reads git's files and runs nothing."""

import os

WORKTREE_FOLDERS = ("/.claude/worktrees/", "/.worktrees/")


class Place:
    """A folder's repository: `checkout` is its working tree, and `root` the repository's main one."""

    def __init__(self, root: str, checkout: str, origin: str = "", *, git_dir: str = "") -> None:
        self.root = root
        self.checkout = checkout
        self.origin = origin
        self.git_dir = git_dir  # the one that all its worktrees share
        self.in_git = bool(git_dir)
        self.submodule: Place | None = None  # if the folder is in one; all else describes its superproject

    def keys(self) -> list[str]:
        """The lookup keys of its project. A submodule that is on record as a project of its own stays one."""
        return [f"path:{self.submodule.root}", *self.own_keys()] if self.submodule else self.own_keys()

    def own_keys(self) -> list[str]:
        """The lookup keys of the repository, the most reliable first."""
        if not self.origin:
            return [f"path:{self.root}", *self.bare_keys()]
        # A path alone proves nothing here: another repository may have been cloned to it. But this one
        # may have changed its origin, or have had none. git writes `description` once, at the start.
        try:
            created = os.stat(f"{self.root}/.git/description").st_mtime_ns
        except OSError:
            created = 0
        return [f"origin:{self.origin}", f"clone:{created}:{self.root}", f"no-origin:{self.root}"]

    def bare_keys(self) -> list[str]:
        """A bare repository has no main working tree, so each of its worktrees is its own `root`."""
        return [f"bare:{self.git_dir}"] if self.in_git and self.git_dir != f"{self.root}/.git" else []

    def outer_keys(self) -> list[str]:
        """The lookup keys of its parent folders, except the home folder and those above it."""
        return [f"path:{outer}" for outer in _below_home(_upwards(self.root)[1:])]


def locate(folder: str, origin: str = "") -> Place:
    """`origin` is what a transcript says of the repository; it counts only when the folder cannot tell."""
    folder = folder.replace("\0", "")  # no system call takes a path with one
    if not folder.startswith("/"):
        return Place(_without_worktree(folder), folder, normal_origin(origin))
    folder = os.path.realpath(folder)
    exists = os.path.isdir(folder)
    # A home folder in git holds dotfiles, not all the repositories that were ever deleted from it.
    checkouts = _upwards(folder) if exists else [] if origin else _below_home(_upwards(folder))
    return _repository(checkouts) or Place(
        folder if exists else _without_worktree(folder), folder, normal_origin(origin)
    )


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
    return None


def listed_worktrees(git_dir: str) -> list[str]:
    """Git also lists a worktree whose folder was deleted, until it is pruned."""
    try:
        entries = [entry.path for entry in os.scandir(f"{git_dir}/worktrees")]
    except OSError:
        return []
    pointers = ((entry, read_git_file(f"{entry}/gitdir")) for entry in entries)
    return [os.path.dirname(os.path.realpath(os.path.join(entry, to))) for entry, to in pointers if to]


def normal_origin(url: str) -> str:
    """One spelling for the SSH and HTTPS addresses of a repository, without any credentials."""
    url = url.strip().rstrip("/").removesuffix(".git").removeprefix("file://")
    if not url or url.startswith("/"):
        return url
    _, has_scheme, rest = url.rpartition("://")
    rest = rest.rpartition("@")[2]
    host, _, path = rest.partition("/" if has_scheme else ":")
    return f"{host.partition(':')[0]}/{path.lstrip('/')}".lower()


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


def read_git_file(path: str) -> str:
    """Its text, or nothing if it cannot be read."""
    try:
        with open(path, "rb") as file:
            return file.read().decode(errors="replace").strip()
    except OSError:
        return ""


def _common_git_dir(checkout: str) -> str:
    entry = os.path.join(checkout, ".git")
    if os.path.isdir(entry):
        return entry
    pointer = read_git_file(entry)
    if not pointer.startswith("gitdir:"):
        return ""
    git_dir = os.path.join(checkout, pointer.removeprefix("gitdir:").strip())
    return os.path.realpath(os.path.join(git_dir, read_git_file(os.path.join(git_dir, "commondir"))))


def _origin(git_dir: str) -> str:
    in_origin = False
    for line in read_git_file(os.path.join(git_dir, "config")).splitlines():
        key, _, value = line.strip().partition("=")
        if key.startswith("["):
            in_origin = key == '[remote "origin"]'
        elif in_origin and key.strip() == "url":
            url = value.strip().strip('"')
            relative = url.startswith(".")
            return normal_origin(os.path.normpath(os.path.join(git_dir, "..", url)) if relative else url)
    return ""
