"""Finds the project of a session whose folder is not on this machine: a removed worktree, or a container's.

Each session is placed by its own evidence. One without any gets its folder's project, if that is unambiguous.
"""

import os
import re
import shlex
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import NamedTuple

from msgspec import Struct

from observer.config.settings import Settings
from observer.core import project as git
from observer.core.model import Notice, Project, digest
from observer.core.project import Place, as_url, is_named_after, locate, may_be_mount, origin_keys
from observer.core.text import counted, either
from observer.sources import tailer
from observer.sources.discovery import Scope
from observer.sources.reader import Clues
from observer.store.lessons import Filter
from observer.store.positions import Stamp, Start
from observer.store.projects import SHORT_HASH, Placed
from observer.store.store import Store

BY_ORIGIN, BY_LIST, BY_COMMIT, BY_AGE = "its origin", "git's list of worktrees", "a commit", "its age"
_NAMED_FOLDERS = 3  # in `scan` and `status`
_SURE_DIGITS = 14  # one short hash among many that were listed can match by chance
_COMMON_BRANCH = re.compile(
    r"(?:main|master|trunk|HEAD|dev|develop|development|staging|prod|production|next|gh-pages|)$"
    r"|release|dependabot/|renovate/|v?\d"
)


class Joined(Struct):
    folder: str
    project: str  # its path
    evidence: str


class _Session(NamedTuple):
    key: str
    folder: str
    clues: Clues

    @property
    def hashes(self) -> set[str]:
        return self.clues.commits | self.clues.logged


def place_unread(
    store: Store, scope: Scope, transcripts: dict[str, Start | None], changes: dict[str, Stamp]
) -> list[Joined]:
    """Place sessions before they are read, by searching their transcripts.

    The caller passes the starts and stamps that it knows, since they are slow to look up in a database.
    """
    if not transcripts or not store.projects.without_placeholders():
        return []
    projects_stamp, searched, stamps = _projects_stamp(store), store.removed_folders.searched(), {}
    found: dict[tuple[str, str], Clues] = defaultdict(Clues)
    existing: dict[Place, list[tuple[Start, int]]] = defaultdict(list)
    for name, known in transcripts.items():
        written_ns = (changes.get(name) or tailer.stamp_of(name)).mtime_ns
        stamp = digest(projects_stamp, written_ns)
        if searched.get(name) == stamp:
            continue
        start = known or tailer.start_of(name)
        if not start.folder.startswith("/") or not start.session or scope.skips(start.folder):
            continue
        place = scope.place(start.folder, start.origin)
        if place.in_git:
            existing[place].append((start, written_ns))
        elif not os.path.isdir(start.folder):
            stamps[name] = stamp
            clues = Clues(origins={place.origin}) if place.origin else tailer.clues_in(name)
            found[start.session, start.folder].add(clues)
    for place, starts in existing.items():
        _place_in_existing(store, place, starts)
    if not found:
        return []
    unknown = {place.origin or place.git_dir: place for place in existing if not store.projects.find(place)}
    placer = _Placer(store, [_Repository(place, None) for place in unknown.values()])
    joined = placer.place([_Session(*key, clues) for key, clues in found.items()])
    store.removed_folders.note_searched(stamps)
    return joined


def note_session(store: Store, scope: Scope, start: Start, clues: Clues) -> None:
    """Store the clues of a session in a removed folder that is being read, for `place_stored`."""
    if session := store.sessions.get(start.session):
        place, is_new = scope.place(start.folder, start.origin), False
        if start.folder.startswith("/") and not place.in_git:
            clues.origins.add(place.origin)
            is_new = store.removed_folders.place(session.key, Placed(start.folder))
        store.removed_folders.add_clues(session.id, clues.identifying(), is_new=is_new)


def place_stored(store: Store) -> list[Joined]:
    """Place the stored sessions that are new or have new clues; all of them if the projects have changed."""
    stamp, due = _projects_stamp(store), store.removed_folders.due()
    is_same = store.meta.get("placed_at") == stamp
    if is_same and not due:
        return []
    sessions = _stored_sessions(store, due.values() if is_same else None)
    if is_same:
        sessions = _stored_sessions(store, [*due.values(), *_sharing_clues(store, sessions)])
    joined = []
    while sessions:
        placer = _Placer(store, [])
        # Those with an origin first, since they make the projects that the others' commits may fit.
        joined += placer.place([session for session in sessions if session.clues.origins])
        joined += placer.place([session for session in sessions if not session.clues.origins])
        # A placed session's commits may place another.
        sessions = _stored_sessions(store, _sharing_clues(store, placer.newly_placed))
    store.removed_folders.clear_due(max(due, default=0))
    store.meta.set("placed_at", stamp)
    return joined


def _stored_sessions(store: Store, ids: Iterable[int] | None) -> list[_Session]:
    stored = store.removed_folders.clues(ids)
    sizes = Counter(folder for _, folder in stored)
    sessions = [_Session(key, folder, Clues.of_stored(pairs)) for (key, folder), pairs in stored.items()]
    # The largest folder names a new project.
    return sorted(sessions, key=lambda session: (-sizes[session.folder], session.folder))


def _sharing_clues(store: Store, sessions: list[_Session]) -> list[int]:
    """The ids of the unplaced sessions that these sessions' clues may help to place."""
    commits = {commit[:SHORT_HASH] for session in sessions for commit in session.hashes}
    folders = {session.folder for session in sessions if session.hashes or session.clues.origins}
    return store.removed_folders.unplaced_sharing(commits, folders) if folders else []


def _projects_stamp(store: Store) -> int:
    """A hash that changes when a session might fit another project than before."""
    real = store.projects.without_placeholders()
    origins = sorted(key for key in store.projects.by_key() if key.startswith("origin:"))
    return digest([(project.id, project.path, project.enabled is False) for project in real], origins)


def _place_in_existing(store: Store, place: Place, starts: list[tuple[Start, int]]) -> None:
    """The repository that is in a session's folder today may not be the one that the session worked in."""
    former, present = store.projects.former_at(place), store.projects.find(place)
    entries = os.scandir(place.git_dir) if former and os.access(place.git_dir, os.R_OK) else ()
    made_ns = min((entry.stat(follow_symlinks=False).st_mtime_ns for entry in entries), default=0)
    for start, written_ns in starts:
        named = store.projects.by_keys(origin_keys(git.normal_origin(start.origin)))
        project, evidence = (named, BY_ORIGIN) if named else (former, BY_AGE)
        if project and project != present and not place.submodule and (named or written_ns < made_ns):
            placed = Placed(start.folder, project.id, "", evidence)
            if store.removed_folders.placed(start.session) != placed:
                store.removed_folders.place(start.session, placed)


class _Repository:
    """A repository on this machine. Without a project, it only makes evidence that fits it ambiguous."""

    def __init__(self, place: Place, project: Project | None) -> None:
        self.place, self.id = place, project.id if project else ""
        self.is_disabled = bool(project and project.enabled is False)

    @cached_property
    def worktrees(self) -> tuple[str, ...]:
        return tuple(f"{folder}/" for folder in git.worktrees(self.place.git_dir))

    @cached_property
    def branches(self) -> set[str]:
        return {name for name in git.branches(self.place.git_dir) if not _COMMON_BRANCH.match(name)}

    def resembles(self, session: _Session) -> bool:
        """Test for weak evidence: not enough to join a session, but enough to leave it unread."""
        inside = (path.removeprefix(f"{session.folder}/") for path in session.clues.files)
        files = [path for path in inside if path.find("/") > 0]
        found = sum(os.path.isfile(f"{self.place.root}/{path}") for path in files)
        return (
            is_named_after(session.folder, self.place.root, self.place.origin)
            or bool(session.clues.branches & self.branches)
            or (found >= 2 and found * 2 > len(files))
        )


class _Placer:
    def __init__(self, store: Store, unknown: list[_Repository]) -> None:
        self._store, self._projects, self._table = store, store.projects, store.removed_folders
        self._unknown = unknown  # repositories that are no project
        self.newly_placed: list[_Session] = []

    @cached_property
    def _repositories(self) -> dict[str, _Repository]:
        """The projects that have a repository on this machine, by their ids."""
        found = {}
        for project in self._projects.all():
            place = locate(project.path) if os.path.isdir(project.path) else None
            if place and place.in_git and self._projects.find(place) == project:
                found[project.id] = _Repository(place.submodule or place, project)
        return found

    def place(self, sessions: list[_Session]) -> list[Joined]:
        self._holders = self._holders_of({commit for session in sessions for commit in session.hashes})
        self._origins = Counter(origin for session in sessions for origin in session.clues.known_origins())
        by_folder = defaultdict(list)
        for session in sessions:
            by_folder[session.folder].append(session)
        found = (self._place_folder(folder, own) for folder, own in by_folder.items())
        return [joined for joined in found if joined and joined.folder != joined.project]

    def _holders_of(self, hashes: set[str]) -> dict[str, set[str]]:
        """The projects that have each commit. For one that is not cloned here, ask its sessions."""
        if not hashes:
            return {}
        holders, named = defaultdict(set), defaultdict(set)
        for repository in [*self._repositories.values(), *self._unknown]:
            for commit in git.commits_among(repository.place.git_dir, hashes):
                holders[commit].add(repository.id)
        for short, project_id in self._table.projects_naming(name[:SHORT_HASH] for name in hashes):
            if project_id not in self._repositories:
                named[short].add(project_id)
        return {commit: holders.get(commit) or named[commit[:SHORT_HASH]] for commit in hashes}

    def _fits(self, session: _Session) -> tuple[set[str], str]:
        """Return the ids of the projects that a session's evidence fits best, and that evidence."""
        clues, origins, local = session.clues, session.clues.known_origins(), self._repositories
        known = filter(None, (self._projects.by_keys(origin_keys(origin)) for origin in origins))
        named = {project.id for project in known}
        listed = {id for id in local if f"{session.folder}/".startswith(local[id].worktrees)}
        digits: Counter[str] = Counter()
        # A fork lists its upstream's commits, so beside another origin only those count that it made.
        for commit in clues.commits if origins else session.hashes:
            for holder in self._holders[commit]:
                digits[holder] += _SURE_DIGITS if commit in clues.commits else len(commit)
        held = {id for id in digits if digits[id] >= _SURE_DIGITS}
        if origins:
            held &= {*local, ""}  # a repository without a project has no id
        fits, evidence = set[str](), ""
        for kind, found in ((BY_ORIGIN, named), (BY_LIST, listed), (BY_COMMIT, held)):
            if len(fits) != 1 and (narrowed := found & fits if fits else found):
                fits, evidence = narrowed, kind
        return fits, evidence

    def _place_folder(self, folder: str, sessions: list[_Session]) -> Joined | None:
        found = [self._fits(session) for session in sessions]  # git is asked before the write lock is taken
        fits = [ids for ids, _ in found if ids]
        suspect = self._suspect(folder, sessions, fits) if folder else ""
        with self._store.transaction():
            moved = [self._place_session(session, *fit) for session, fit in zip(sessions, found, strict=True)]
            if not folder or os.path.isdir(folder):
                return None
            # Only new evidence can end a join, or the next scan would undo the user's merge.
            news = [{placed.project_id} for placed in moved if placed]
            news += [ids for ids in fits if suspect and suspect in ids]
            root = locate(folder).root
            if followed := self._followed(root):
                self._end_join(root, followed, news)
            joined = None if followed else self._join(folder, root, fits)
            if suspect and not self._followed(root):  # stored, since the transcript may be deleted
                self._table.save(root, suspect)
            return joined

    def _place_session(self, session: _Session, fits: set[str], evidence: str) -> Placed | None:
        """Store where a session belongs, and return that if it is new."""
        earlier, stored = self._table.placed(session.key), self._store.sessions.get(session.key)
        # A join that is stored stays, unless the session names the origin of another project.
        is_joined = stored and not self._projects.is_placeholder(stored.project_id)
        placed, origins = Placed(session.folder), session.clues.known_origins()
        if len(fits) == 1 and all(fits):
            if not stored or not is_joined or evidence == BY_ORIGIN or fits == {stored.project_id}:
                placed = Placed(session.folder, min(fits), "", evidence)
        elif origins and evidence != BY_ORIGIN and not is_joined:
            origin = max(sorted(origins), key=self._origins.__getitem__)
            placed = Placed(session.folder, "", as_url(origin), BY_ORIGIN)
            if stored:
                project = self._projects.ensure(locate(session.folder, placed.origin))
                placed = Placed(session.folder, project.id, "", BY_ORIGIN)
        if placed != earlier and (session.folder or placed.evidence):
            self._table.place(session.key, placed)
        if stored and placed.project_id not in ("", stored.project_id):
            self._table.move(session.key, placed.project_id)
        if not placed.evidence or placed == earlier:
            return None
        self.newly_placed.append(session)
        return placed

    def _suspect(self, folder: str, sessions: list[_Session], fits: list[set[str]]) -> str:
        """Return the id of a disabled repository that a session without sure evidence may have worked in."""
        local = self._repositories
        disabled = [id for id in local if local[id].is_disabled]
        seen = {placed.project_id for placed in self._table.placed_at(folder)}.union(*fits)
        for id in disabled:
            if id in seen or any(map(local[id].resembles, sessions)):
                return id
        # A container that has mounted one of the user's repositories may mount any other.
        mounted = (local[id].place for id in seen & local.keys())
        is_mount = may_be_mount(folder) and (
            folder.count("/") == 1 or any(may_be_mount(folder, place.root, place.origin) for place in mounted)
        )
        return disabled[0] if disabled and is_mount else ""

    def _followed(self, root: str) -> Project | None:
        """The project that a folder's sessions without evidence go to, unless it is a placeholder."""
        project = self._projects.by_keys([f"path:{root}"])
        return project if project and not self._projects.is_placeholder(project.id) else None

    def _end_join(self, root: str, project: Project, news: list[set[str]]) -> None:
        """Detach a folder from its project, if a session there fits only other projects."""
        is_chosen = project.path == root and self._projects.choice(project) is not None
        if not is_chosen and any(project.id not in ids for ids in news):
            self._projects.remove_key(f"path:{root}")
            self._table.save(root, project.id)

    def _join(self, folder: str, root: str, fits: list[set[str]]) -> Joined | None:
        """Join a folder to a project, if all its sessions with evidence fit that one."""
        projects, placed = self._projects, self._table.placed_at(folder)
        project = projects.get(placed[0].project_id) if len({row.project_id for row in placed}) == 1 else None
        if not project or any(project.id not in ids for ids in fits):
            return None
        if may_be_mount(root, *projects.origins(project.id), project.path if project.path != root else ""):
            return None
        evidence = min((row.evidence for row in placed), key=(BY_LIST, BY_ORIGIN, BY_COMMIT, BY_AGE).index)
        projects.remember_folders(project.id, [root])
        if root != project.path:
            self._table.save(root, project.id, evidence)
        return Joined(root, project.path, evidence)


# What `scan` and `status` say.
def describe(joined: list[Joined]) -> list[str]:
    """A sentence for each project that gained folders."""
    sentences = []
    for target in dict.fromkeys(join.project for join in joined):
        own = [join for join in joined if join.project == target]
        what = counted(len(own), "removed folder") if own[1:] else f"the removed folder {own[0].folder}"
        kinds = dict.fromkeys(join.evidence for join in own)
        sentences.append(f"Joined {what} to {target}, by {either(kinds)}.")
    return sentences


def notices(store: Store, settings: Settings) -> Iterator[Notice]:
    """Report the folders and projects that only the user can decide to merge."""
    yield from map(Notice, _pairs(store))
    folders = _unplaced_folders(store, settings)
    for folder, command in _merge_commands(store, folders[:_NAMED_FOLDERS]).items():
        yield Notice(
            f"The folder {folder} is not on this machine, and its sessions do not identify a repository. "
            f"Run `{command}` to add it to a project, or `observer disable {shlex.quote(folder)}` to skip it."
        )
    if (more := len(folders) - _NAMED_FOLDERS) > 0:
        yield Notice(f"And {counted(more, 'more folder')} like these: `observer project list` shows all.")


def unplaced(store: Store, settings: Settings) -> dict[str, str]:
    """Return the removed folders that belong to no project, each with the command that merges it."""
    return _merge_commands(store, _unplaced_folders(store, settings))


def _unplaced_folders(store: Store, settings: Settings) -> list[str]:
    projects, scope = store.projects, Scope(store, settings, named=True)
    if all(project.enabled is False for project in projects.without_placeholders()):
        return []  # there is nothing to merge them into
    placeholders = {project.id: project.path for project in projects.placeholders()}
    by_size = Counter(store.sessions.count_by_project()).most_common()
    read = [placeholders[project_id] for project_id, _ in by_size if project_id in placeholders]

    def is_unplaced(folder: str) -> bool:
        project = projects.find(scope.place(folder, ""))
        return (not project or project.id in placeholders) and not os.path.isdir(folder)

    folders = dict.fromkeys(read + store.removed_folders.unplaced())
    return [folder for folder in folders if is_unplaced(folder) and not scope.bars(folder)]


def _merge_commands(store: Store, folders: list[str]) -> dict[str, str]:
    targets = [known for known in store.projects.without_placeholders() if known.enabled is not False]
    targets.sort(key=lambda target: not os.path.isdir(target.path))
    commands = {}
    for folder in folders:
        own = None if folder.startswith("/") else store.projects.find(locate(folder))
        named = (_name(store, target) for target in targets if is_named_after(folder, target.path))
        source = own.id if own else shlex.quote(folder)
        commands[folder] = f"observer project merge {source} {next(named, 'PROJECT')}"
    return commands


def _pairs(store: Store) -> list[str]:
    sentences = {}
    for source, target, cause, is_sure in store.projects.related():
        command = f"Run `observer project merge {_name(store, source)} {_name(store, target)}` to merge them"
        first = f"{source.path} (disabled)" if source.enabled is False else source.path
        both = f"{first} and {target.path}{' (disabled)' if target.enabled is False else ''}"
        if store.projects.choice(source) is False and store.projects.choice(target) is None:
            advice = f"The second is not read until you run `observer enable {_name(store, target)}`."
            notice = f"{both} may be one repository: {cause}. {advice}"
        elif is_sure:
            notice = f"{both} are two projects here, but {cause}. {command}."
        elif source.enabled is not False and store.lessons.count(Filter(projects=[source.id])):
            advice = f"If they are different, run `observer disable {source.id}` to disable the first."
            notice = f"{both} may be one repository: {cause}. {command}. {advice}"
        else:
            continue
        sentences[frozenset((source.id, target.id))] = notice
    return list(sentences.values())


def _name(store: Store, project: Project) -> str:
    """Return how to name a project in a command: by its path, unless that names another."""
    is_own = project.path.startswith("/") and store.projects.lookup(project.path) == project
    return shlex.quote(project.path) if is_own else project.id
