"""Finds the project of a session whose folder is not on this machine: a removed worktree, or a container's.

Each session goes by its own evidence. One that has none follows its folder, if that was one repository's.
"""

import os
import re
import shlex
from collections import Counter, defaultdict
from functools import cached_property
from typing import NamedTuple

from msgspec import Struct

from observer.config.settings import Settings
from observer.core import project
from observer.core.model import Findings, Project, digest
from observer.core.project import (
    Place,
    as_url,
    is_named_after,
    locate,
    may_be_mount,
    normal_origin,
    origin_keys,
)
from observer.core.text import counted
from observer.sources import tailer
from observer.sources.discovery import Scope
from observer.sources.reader import Clues
from observer.store.lessons import Filter
from observer.store.positions import Start
from observer.store.projects import Placed
from observer.store.store import Store

BY_ORIGIN, BY_LIST, BY_COMMIT, BY_AGE = "its origin", "git's list of worktrees", "a commit", "its age"
_SHORT_HASH = 7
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


class _Repository:
    """One on this machine. Without `project` it is none of ours, and counts only as a rival."""

    def __init__(self, place: Place, project: Project | None) -> None:
        self.place, self.id = place, project.id if project else ""
        self.is_disabled = bool(project and project.enabled is False)

    @cached_property
    def worktrees(self) -> tuple[str, ...]:
        return tuple(f"{one}/" for one in project.worktrees(self.place.git_dir))

    @cached_property
    def branches(self) -> set[str]:
        return {name for name in project.branches(self.place.git_dir) if not _COMMON_BRANCH.match(name)}

    def resembles(self, session: _Session) -> bool:
        """Too little to join by, and enough to leave a session unread."""
        inside = (path.removeprefix(f"{session.folder}/") for path in session.clues.files)
        files = [path for path in inside if path.find("/") > 0]
        found = sum(os.path.isfile(f"{self.place.root}/{path}") for path in files)
        return (
            is_named_after(session.folder, self.place.root, self.place.origin)
            or bool(session.clues.branches & self.branches)
            or (found >= 2 and found * 2 > len(files))
        )


def place_unread(store: Store, scope: Scope, files: dict[str, Start | None]) -> list[Joined]:
    """Before reading: search these transcripts in memory. A start that is known saves opening one."""
    strays = {one.id for one in store.projects.strays()} if files else set()
    if not files or all(one.id in strays and not one.enabled for one in store.projects.all()):
        return []
    stamp, searched, stamps = _stamp(store), store.vanished.searched(), {}
    found: dict[tuple[str, str], Clues] = defaultdict(Clues)
    here: dict[Place, list[tuple[str, Start]]] = defaultdict(list)
    for path, known in files.items():
        if searched.get(path) == (now := digest(stamp, _written_at(path))):
            continue
        start = known or tailer.start_of(path)
        if not start.folder.startswith("/") or not start.session or scope.skips(start.folder):
            continue
        place = scope.place(start.folder, start.origin)
        if place.in_git:
            here[place].append((path, start))
        elif not os.path.isdir(start.folder):
            stamps[path] = now
            clues = Clues(origins={place.origin}) if place.origin else tailer.clues_in(path)
            found[start.session, start.folder].add(clues)
    for place, starts in here.items():
        _place_in_existing(store, place, starts)
    if not found:
        return []
    rivals = {one.origin or one.git_dir: one for one in here if not store.projects.find(one)}
    placer = _Placer(store, [_Repository(one, None) for one in rivals.values()])
    joined = placer.place([_Session(*key, clues) for key, clues in found.items()])
    store.vanished.note_searched(stamps)
    return joined


def place_stored(store: Store) -> list[Joined]:
    """After reading: place the stored sessions by what they have named since, and the projects known now."""
    if store.meta.get("placed_at") == (stamp := digest(_stamp(store), store.vanished.counts())):
        return []
    stored = store.vanished.clues()
    sizes = Counter(folder for _, _, folder in stored)
    sessions = [_Session(key, folder, Clues.of_stored(pairs)) for (key, _, folder), pairs in stored.items()]
    sessions.sort(key=lambda one: (-sizes[one.folder], one.folder))  # the largest folder names a project
    # Those with an origin first, since they make the projects that the others' commits may fit.
    joined = _Placer(store, []).place([one for one in sessions if one.clues.origins])
    others = [one for one in sessions if not one.clues.origins]
    while True:  # a placed session's commits may place another
        proven = store.vanished.count_proven()
        joined += _Placer(store, []).place(others)
        if store.vanished.count_proven() == proven:
            break
    store.meta.set("placed_at", stamp)
    return joined


def describe(joined: list[Joined]) -> list[str]:
    """A sentence for each project that gained folders."""
    sentences = []
    for target in dict.fromkeys(one.project for one in joined):
        first, *more = folders = [one for one in joined if one.project == target]
        kinds = Counter(one.evidence for one in folders).most_common()
        how = ", ".join(f"{count} by {evidence}" for evidence, count in kinds)
        sentences.append(
            f"Joined {counted(len(folders), 'removed folder')} to {target}: {how}."
            if more
            else f"Joined the removed folder {first.folder} to {target}, by {first.evidence}."
        )
    return sentences


def _stamp(store: Store) -> int:
    """Changes when a session might fit another project than before."""
    strays = {one.id for one in store.projects.strays()}
    projects = [
        (one.id, one.path, one.enabled is False) for one in store.projects.all() if one.id not in strays
    ]
    return digest(projects, sorted(key for key in store.projects.by_key() if key.startswith("origin:")))


def _written_at(path: str) -> float:
    return os.path.getmtime(path) if os.path.exists(path) else 0


def _place_in_existing(store: Store, place: Place, starts: list[tuple[str, Start]]) -> None:
    """The repository that is in a session's folder today may not be the one that the session worked in."""
    former, present = store.projects.former_at(place), store.projects.find(place)
    entries = os.scandir(place.git_dir) if former and os.access(place.git_dir, os.R_OK) else ()
    made_at = min((entry.stat(follow_symlinks=False).st_mtime for entry in entries), default=0)
    for path, start in starts:
        named = store.projects.by_keys(origin_keys(normal_origin(start.origin)))
        project, evidence = (named, BY_ORIGIN) if named else (former, BY_AGE)
        is_other = project and project != present and not place.submodule
        if project and is_other and (named or _written_at(path) < made_at):
            placed = Placed(start.folder, project.id, "", evidence)
            if store.vanished.placed(start.session) != placed:
                store.vanished.place(start.session, placed)


class _Placer:
    def __init__(self, store: Store, rivals: list[_Repository]) -> None:
        self._store, self._projects, self._rivals = store, store.projects, rivals

    @cached_property
    def _repositories(self) -> list[_Repository]:
        places = {one.id: locate(one.path) for one in self._projects.all() if os.path.isdir(one.path)}
        return [
            _Repository(place.submodule or place, project)
            for project_id, place in places.items()
            if place.in_git and (project := self._projects.find(place)) and project.id == project_id
        ]

    def place(self, sessions: list[_Session]) -> list[Joined]:
        if not sessions:
            return []
        self._holders = self._holders_of(
            {h for one in sessions for h in one.clues.commits | one.clues.logged}
        )
        self._origins = Counter(origin for one in sessions for origin in one.clues.known_origins())
        by_folder = defaultdict(list)
        for session in sessions:
            by_folder[session.folder].append(session)
        found = (self._place_folder(folder, own) for folder, own in by_folder.items())
        return [one for one in found if one and one.folder != one.project]

    def _holders_of(self, hashes: set[str]) -> dict[str, set[str]]:
        """The projects that have each commit. For one that is only an origin, its sessions tell."""
        holders = defaultdict(set)
        for one in self._repositories + self._rivals:
            for commit in project.commits_among(one.place.git_dir, hashes):
                holders[commit].add(one.id)
        absent = {one.id for one in self._projects.all() if self._projects.origins(one.id)}
        absent -= {one.id for one in self._repositories}
        named = defaultdict(set)
        for (_, project_id, _), pairs in self._store.vanished.clues().items() if absent and hashes else ():
            clues = Clues.of_stored(pairs)
            for commit in clues.commits | clues.logged if project_id in absent else ():
                named[commit[:_SHORT_HASH]].add(project_id)
        return {one: holders.get(one) or named[one[:_SHORT_HASH]] for one in hashes}

    def _fits(self, session: _Session) -> tuple[set[str], str]:
        """The projects that its evidence fits best, and that evidence."""
        clues, origins = session.clues, session.clues.known_origins()
        named = {one.id for origin in origins if (one := self._projects.by_keys(origin_keys(origin)))}
        listed = {one.id for one in self._repositories if f"{session.folder}/".startswith(one.worktrees)}
        digits: Counter[str] = Counter()
        # A fork lists its upstream's commits, so beside another origin only those count that it made.
        for commit in clues.commits | (set() if origins else clues.logged):
            for holder in self._holders[commit]:
                digits[holder] += _SURE_DIGITS if commit in clues.commits else len(commit)
        held = {one for one in digits if digits[one] >= _SURE_DIGITS}
        if origins:
            held &= {one.id for one in self._repositories + self._rivals}
        fits, evidence = set[str](), ""
        for kind, found in ((BY_ORIGIN, named), (BY_LIST, listed), (BY_COMMIT, held)):
            if len(fits) != 1 and (narrowed := found & fits if fits else found):
                fits, evidence = narrowed, kind
        return fits, evidence

    def _place_folder(self, folder: str, sessions: list[_Session]) -> Joined | None:
        fits = [self._fits(one) for one in sessions]  # git is asked before the write lock is taken
        suspect = self._suspect(folder, sessions, fits) if folder else ""
        with self._store.transaction():
            moved = [self._place_session(one, *fit) for one, fit in zip(sessions, fits, strict=True)]
            if not folder or os.path.isdir(folder):
                return None
            # Only news can end a join, or the user's merge would be undone at the next look.
            news = [{one.project_id} for one in moved if one] + [
                ids for ids, _ in fits if suspect in ids - {""}
            ]
            joined = self._settle(folder, news, [ids for ids, _ in fits if ids])
            if suspect and not self._followed(folder):  # the doubt outlives its transcript
                self._store.vanished.save(locate(folder).root, suspect)
            return joined

    def _place_session(self, session: _Session, fits: set[str], evidence: str) -> Placed | None:
        """Return its place, if that is new."""
        earlier, stored = self._store.vanished.placed(session.key), self._store.sessions.get(session.key)
        # A join that is stored stays, unless the session names the origin of another project.
        is_settled = stored and not self._projects.is_stray(stored.project_id)
        placed, origins = Placed(session.folder), session.clues.known_origins()
        if len(fits) == 1 and all(fits):
            if not stored or not is_settled or evidence == BY_ORIGIN or fits == {stored.project_id}:
                placed = Placed(session.folder, min(fits), "", evidence)
        elif origins and evidence != BY_ORIGIN and not is_settled:
            origin = max(sorted(origins), key=self._origins.__getitem__)
            placed = Placed(session.folder, "", as_url(origin), BY_ORIGIN)
            if stored:
                project = self._projects.ensure(locate(session.folder, placed.origin))
                placed = Placed(session.folder, project.id, "", BY_ORIGIN)
        if placed != earlier and (session.folder or placed.evidence):
            self._store.vanished.place(session.key, placed)
        if stored and placed.project_id not in ("", stored.project_id):
            self._store.vanished.move(session.key, placed.project_id)
        return placed if placed.evidence and placed != earlier else None

    def _suspect(self, folder: str, sessions: list[_Session], fits: list[tuple[set[str], str]]) -> str:
        """A disabled repository that a session without sure evidence may have worked in."""
        disabled = [one for one in self._repositories if one.is_disabled]
        local = {one.id: one.place for one in self._repositories}
        seen = {one.project_id for one in self._store.vanished.placed_at(folder)}.union(*(f for f, _ in fits))
        # A container that has mounted one of the user's repositories may mount any other.
        is_mount = may_be_mount(folder) and (
            folder.count("/") == 1
            or any(may_be_mount(folder, local[one].root, local[one].origin) for one in seen & local.keys())
        )
        likely = (one for one in disabled if one.id in seen or any(map(one.resembles, sessions)))
        return next((one.id for one in (*likely, *(disabled if is_mount else ()))), "")

    def _followed(self, folder: str) -> Project | None:
        """The project that the folder's sessions without evidence go to, unless it is only that folder."""
        project = self._projects.by_keys([f"path:{locate(folder).root}"])
        return project if project and not self._projects.is_stray(project.id) else None

    def _settle(self, folder: str, news: list[set[str]], fits: list[set[str]]) -> Joined | None:
        """Join the folder to the one project that its sessions fit, or take it back from one."""
        projects, vanished, root = self._projects, self._store.vanished, locate(folder).root
        if followed := self._followed(folder):
            is_chosen = followed.path == root and projects.choice(followed) is not None
            if not is_chosen and any(followed.id not in ids for ids in news):
                projects.remove_key(f"path:{root}")
                vanished.save(root, followed.id)
            return None
        placed = vanished.placed_at(folder)
        project = projects.get(placed[0].project_id) if len({one.project_id for one in placed}) == 1 else None
        if not project or any(project.id not in ids for ids in fits):
            return None
        if may_be_mount(root, *projects.origins(project.id), project.path if project.path != root else ""):
            return None
        evidence = min((one.evidence for one in placed), key=(BY_LIST, BY_ORIGIN, BY_COMMIT, BY_AGE).index)
        projects.remember_folders(project.id, [root])
        if root != project.path:
            vanished.save(root, project.id, evidence)
        return Joined(root, project.path, evidence)


# What `scan` and `status` say where only the user can tell whether two projects are one.
NAMED_FOLDERS = 3


def findings(store: Store, settings: Settings) -> Findings:
    folders = unplaced(store, settings)
    notices = [
        f"The folder {folder} is not on this machine, and its sessions do not tell their repository. "
        f"`{command}` joins it to one; `observer disable {shlex.quote(folder)}` leaves it out."
        for folder, command in list(folders.items())[:NAMED_FOLDERS]
    ]
    if (more := len(folders) - NAMED_FOLDERS) > 0:
        notices.append(f"And {counted(more, 'more folder')} like these: `observer project list` names all.")
    return Findings(notices=_pairs(store) + notices)


def unplaced(store: Store, settings: Settings) -> dict[str, str]:
    """The removed folders that no project has taken, each with the command that would join it to one."""
    projects, scope = store.projects, Scope(store, settings, named=True)
    strays, sessions = projects.strays(), store.sessions.count_by_project()
    targets = [one for one in projects.all() if one not in strays and one.enabled is not False]
    targets.sort(key=lambda one: not os.path.isdir(one.path))
    read = sorted((one for one in strays if one.id in sessions), key=lambda one: -sessions[one.id])
    found = {}
    for folder in dict.fromkeys([*(one.path for one in read), *store.vanished.unplaced()]) if targets else ():
        project = projects.find(scope.place(folder, ""))
        if (not project or project in strays) and not os.path.isdir(folder) and not scope.bars(folder):
            named = next((one for one in targets if is_named_after(folder, one.path)), None)
            source = shlex.quote(folder) if folder.startswith("/") or not project else project.id
            found[folder] = f"observer project merge {source} {_name(store, named) if named else 'PROJECT'}"
    return found


def _pairs(store: Store) -> list[str]:
    notices = {}
    for source, target, cause, is_sure in store.projects.related():
        command = f"`observer project merge {_name(store, source)} {_name(store, target)}` joins them"
        first = f"{source.path} (disabled)" if source.enabled is False else source.path
        both = f"{first} and {target.path}{' (disabled)' if target.enabled is False else ''}"
        if store.projects.choice(source) is False and store.projects.choice(target) is None:
            advice = f"The second is not read until you run `observer enable {_name(store, target)}`."
            notice = f"{both} may be one repository: {cause}. {advice}"
        elif is_sure:
            notice = f"{both} are two projects here, but {cause}. {command}."
        elif source.enabled is not False and store.lessons.count(Filter(projects=[source.id])):
            advice = f"If they are two, `observer disable {source.id}` puts the first away."
            notice = f"{both} may be one repository: {cause}. {command}. {advice}"
        else:
            continue
        notices[frozenset((source.id, target.id))] = notice
    return list(notices.values())


def _name(store: Store, project: Project) -> str:
    """Its path, unless that names another project."""
    is_own = project.path.startswith("/") and store.projects.lookup(project.path) == project
    return shlex.quote(project.path) if is_own else project.id
