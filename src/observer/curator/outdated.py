"""Finds, without a model, the lessons that the repository has left behind. Only the user retires them.

A project is looked at again only when its lessons, its git state or its sessions have changed.
"""

import os
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import msgspec
from msgspec import Struct

from observer.config.settings import Settings
from observer.core import files
from observer.core.errors import ObserverError
from observer.core.model import LIVE, Doubt, Event, Fix, Lesson, Notice, Project, digest
from observer.core.redact import redact
from observer.core.repository import Repository, covered
from observer.core.text import one_line
from observer.curator import episodes
from observer.lessons.changes import Ledger, one_decision
from observer.sources.discovery import Scope
from observer.store.lessons import Filter
from observer.store.store import Store

_CHECKED = "repository_checked:"  # in `store.meta`, before a project's id
_RECENT_SESSIONS = 50

Doubts = dict[str, list[Doubt]]  # by lesson id


class _Checked(Struct):
    """What the last check of a project saw. Paths are hashed, so nothing of a forgotten lesson stays."""

    paths_stamp: int = 0
    runs_stamp: int = 0
    tip: str = ""
    existed: dict[int, bool] = {}  # whether the default branch has ever had a path, up to `tip`
    watched: list[str] = []  # the lessons that name a path which it has lost
    presence: int = 0  # which of their paths the checkout had
    problem: str = ""


def check(store: Store, settings: Settings) -> None:
    """Bring the doubts of each project's lessons up to date. A global lesson belongs to no repository."""
    scope, grown_at = Scope(store, settings, named=True), store.sessions.last_growth_by_project()
    by_project = defaultdict(list)
    for lesson in store.lessons.find(Filter(statuses=LIVE), "newest"):
        by_project[lesson.project_id].append(lesson)
    for project in checked_projects(store):
        lessons, earlier = by_project[project.id], _load(store, project)
        last = msgspec.structs.replace(earlier)
        if os.path.isdir(project.path):  # a checkout that is not mounted has lost nothing
            _check_paths(store, scope, project, lessons, last)
            _check_quotes(store, scope, project, lessons)
        fixes = [(lesson, lesson.fix) for lesson in lessons if lesson.fix and lesson.fix.cure]
        stamp = digest(grown_at.get(project.id), [lesson.id for lesson, _ in fixes])
        if fixes and stamp != last.runs_stamp:
            record(store, lessons, "passes", _needless_fixes(store, project, fixes))
            last.runs_stamp = stamp
        if last != earlier:
            store.meta.set(_CHECKED + project.id, last)


def checked_projects(store: Store) -> list[Project]:
    """Return the projects that have live lessons and are not disabled."""
    ids = store.lessons.project_ids(LIVE)
    return [project for project in store.projects.all() if project.id in ids and project.enabled is not False]


def record(store: Store, lessons: list[Lesson], kind: str, found: Doubts) -> None:
    """Replace the doubts of one kind, in the lessons that `found` names."""

    def differs(lesson: Lesson) -> bool:
        return found[lesson.id] != [doubt for doubt in lesson.doubts if doubt.kind == kind]

    def save(lesson_id: str) -> None:
        if (lesson := store.lessons.get(lesson_id)) and differs(lesson):  # again, now under the lock
            before = lesson.outdated
            lesson.doubts = [doubt for doubt in lesson.doubts if doubt.kind != kind] + found[lesson_id]
            if lesson.outdated == before:
                store.lessons.save(lesson)
            else:
                new = " ".join(str(doubt) for doubt in lesson.outdated if doubt not in before)
                Ledger(store, "daemon").record(lesson, "doubt", new or "its cause no longer holds")

    if changed := [lesson.id for lesson in lessons if lesson.id in found and differs(lesson)]:
        with one_decision(store):
            store.database.in_turns(changed, save)


def findings(store: Store, settings: Settings) -> Iterator[Notice]:
    for project in store.projects.all():
        if project.enabled is not False and (problem := _load(store, project).problem):
            yield Notice(
                f"Cannot tell whether the lessons of {project.path} name files that are gone: "
                f"{problem}. Check that `git log` works there. It is tried again after the next commit."
            )


def _load(store: Store, project: Project) -> _Checked:
    return msgspec.convert(store.meta.get(_CHECKED + project.id, {}), _Checked, str_keys=True)


def _check_paths(store: Store, scope: Scope, project: Project, lessons: list[Lesson], last: _Checked) -> None:
    place = scope.place(project.path)
    if not place.in_git or place.checkout != project.path:
        return
    repository = Repository(place)
    named = [(lesson.id, lesson.directions(), lesson.path_globs()) for lesson in lessons]
    stamp = digest(repository.stamps(), msgspec.json.encode(named).decode())
    if (stamp, _presence(project, lessons, last)) == (last.paths_stamp, last.presence):
        return
    if store.projects.find(place) == project and scope.allows_project(project):
        try:
            found, last.problem = _gone_paths(repository, lessons, last), ""
        except ObserverError as error:
            found, last.problem = {}, str(error)
        record(store, lessons, "gone", found)
        last.paths_stamp, last.presence = stamp, _presence(project, lessons, last)


def _presence(project: Project, lessons: list[Lesson], last: _Checked) -> int:
    """A file can come and go in the checkout without git's knowing."""
    names = (name for lesson in lessons if lesson.id in last.watched for name in lesson.named_paths())
    return digest([os.path.lexists(os.path.join(project.path, name)) for name in names])


def _gone_paths(repository: Repository, lessons: list[Lesson], last: _Checked) -> Doubts:
    """Find the paths that the default branch had, and that neither it nor the checkout has now."""
    readings = {
        (lesson.id, name): _readings(name, repository.checkout, is_glob=name in lesson.path_globs())
        for lesson in lessons
        for name in lesson.named_paths()
    }
    if readings and not repository.tip:
        return {}
    lost = _lost(repository, {glob for globs in readings.values() for glob in globs}, last)
    known = {doubt.subject: doubt for lesson in lessons for doubt in lesson.doubts if doubt.kind == "gone"}
    found: Doubts = {lesson.id: [] for lesson in lessons}
    last.watched = []
    for (lesson_id, name), globs in readings.items():
        meant = next((glob for glob in globs if last.existed[digest(glob)]), "")
        if meant not in lost:
            continue
        last.watched.append(lesson_id)
        if repository.has_in_checkout(meant):
            continue
        if name not in known and not (removal := repository.last_removal(meant)).is_ignored:
            known[name] = Doubt("gone", name, removal.commit, one_line(removal.renamed_to))
        if name in known:
            found[lesson_id].append(known[name])
    return found


def _readings(name: str, checkout: str, *, is_glob: bool) -> list[str]:
    """Return the globs that a name may stand for. The first that ever matched a file is the one meant."""
    path = os.path.expanduser(name) if name.startswith("~/") else name
    if path.startswith(checkout + "/"):
        return [path.removeprefix(checkout)]
    if is_glob:
        return [path]
    if path.startswith("/") or ".." in path.split("/"):
        return []
    path = path.removeprefix("./")
    if "/" in path.rstrip("/") or name.startswith("./"):
        return [f"/{path}", f"**/{path}"]  # from the top, or from some folder
    return [f"/{path}" if path.isalpha() and path.islower() else path]  # `test` is not every folder so named


def _lost(repository: Repository, globs: set[str], last: _Checked) -> set[str]:
    """Return the globs that matched on the default branch and no longer do. Note which ever matched."""
    absent = {glob for glob in globs if not covered(glob, repository.on_default_branch)}
    unproven = {glob for glob in absent if not last.existed.get(digest(glob))}
    never = set()
    if unproven:
        is_searched = all(digest(glob) in last.existed for glob in unproven)
        removed = repository.removed(since=last.tip if is_searched else "")
        never = {glob for glob in unproven if not covered(glob, removed)}
    last.existed = {digest(glob): glob not in never for glob in globs}
    last.tip = repository.tip if globs else ""
    return absent - never


def _needless_fixes(store: Store, project: Project, fixes: list[tuple[Lesson, Fix]]) -> Doubts:
    """Judge each fix by the latest session that ran its failing command before its cure."""
    recent = store.events.recent("command", project.id, _RECENT_SESSIONS)
    ran = [run for run in recent if run.failed or run.outcome == "passed"]
    found: Doubts = {}
    for lesson, fix in fixes:
        failed, cure, first_runs = episodes.bare(fix.failed), episodes.bare(fix.cure), dict[str, Event]()
        for run in ran:
            if cure in run.text or (failed in run.text and episodes.is_same(failed, run.text)):
                first_runs.setdefault(run.session, run)
        if tries := [run for run in first_runs.values() if episodes.is_same(failed, run.text)]:
            taught = store.lessons.evidence(lesson.id)
            passes = not tries[-1].failed and tries[-1].at > (taught[-1].at if taught else lesson.created_at)
            is_news = passes and not _is_precondition(store, fix, {item.session for item in taught})
            found[lesson.id] = [Doubt("passes", failed)] if is_news else []
    return found


def _is_precondition(store: Store, fix: Fix, taught_in: set[str]) -> bool:
    """A fix such as "start the database first" made its command pass when it was taught. That is no news."""
    sessions = filter(None, map(store.sessions.get, taught_in))
    runs = (event for session in sessions for event in store.events.of_session(session))
    passed = (run.text for run in runs if run.kind == "command" and run.outcome == "passed")
    return episodes.is_same(fix.failed, fix.cure) or any(episodes.is_same(fix.failed, run) for run in passed)


def _check_quotes(store: Store, scope: Scope, project: Project, lessons: list[Lesson]) -> None:
    """A model finds that a file says the opposite. That it no longer does needs none."""
    found: Doubts = {}
    for lesson in lessons:
        doubts = [doubt for doubt in lesson.doubts if doubt.kind == "opposite"]
        if doubts and scope.allows_project(project):
            found[lesson.id] = [doubt for doubt in doubts if is_written(project, doubt)]
    record(store, lessons, "opposite", found)


def is_written(project: Project, doubt: Doubt) -> bool:
    try:
        return doubt.subject in one_line(redact(files.decode(Path(project.path, doubt.where).read_bytes())))
    except OSError:
        return False
