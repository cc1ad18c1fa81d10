"""Renders files from the database: the hook's snapshot, the lessons' files, a spare copy and notes.

A changed lesson stays marked until this has run, so the next command recovers from a crash in between.
"""

import contextlib
import time
from collections.abc import Iterator
from pathlib import Path

import msgspec
from msgspec import Struct

from observer.config.settings import Home, Settings
from observer.core import files, locks
from observer.core.errors import ObserverError, explain
from observer.core.model import Change, Finding, Lesson, Notice, Problem, Status
from observer.core.text import counted, one_line, visible
from observer.core.times import WEEK, iso
from observer.lessons.render import blocks, drafts, snapshot
from observer.recall.session import note_path
from observer.store.changes import Syncing
from observer.store.lessons import Filter, Output
from observer.store.projects import SpareProject, SpareProjects
from observer.store.store import Store


def publish(store: Store) -> None:
    _restore_if_lost(store)
    # Read before the snapshot is: a lesson that changes later stays marked, and is published again.
    marked, earlier_problems = store.lessons.unpublished(), store.meta.get("unwritten", {})
    write_snapshot(store)
    if not marked and not earlier_problems:
        return
    # Inactive ones go first: a new version of a skill takes over the old one's folder.
    changed = sorted(marked + store.lessons.several(earlier_problems), key=lambda lesson: lesson.active)
    projects = {lesson.project_id for lesson in changed}
    paths = [block.path for block in store.outputs.of_kind("block") if block.owner in projects]
    made_personal = [lesson.project_id for lesson in changed if lesson.personal and lesson.activated_at]
    names = [*(lesson.id for lesson in changed), *filter(None, made_personal), *paths, *earlier_problems]
    tasks, problems = dict.fromkeys(names), {}

    def attempt(name: str) -> None:
        try:
            _write(store, name)
        except (OSError, ObserverError) as error:
            problems[name] = explain(error)  # for `status`; one bad file must not stop the others

    # Each task reads its lessons again under the write lock, so no process writes an older state last.
    store.database.in_turns(tasks, attempt)
    folders = dict.fromkeys(blocks.stale_indexes(store))
    store.database.in_turns(folders, attempt)
    tasks |= folders
    if paths or earlier_problems:
        write_snapshot(store)  # a lesson that is now in a block ranks last
    with store.transaction():
        others = {name: why for name, why in store.meta.get("unwritten", {}).items() if name not in tasks}
        store.meta.set("unwritten", others | problems or None)
        store.lessons.mark_published(marked)


def write_snapshot(store: Store) -> None:
    """Write the snapshot and the spare copy, under a lock so that the newest state is written last."""
    _restore_if_lost(store)  # before the copy is overwritten
    with locks.lock(store.home.root / ".snapshot.lock"):
        with store.database.reading():
            rendered, copy = snapshot.render(store), _render_spare(store)
        files.replace(store.home.snapshot, rendered)
        files.replace(store.home.spare, copy)
    # Another release's snapshot would keep the text of a lesson that is forgotten later.
    for other in set(store.home.snapshot.parent.glob("snapshot-[0-9]")) - {store.home.snapshot}:
        other.unlink(missing_ok=True)


def _write(store: Store, name: str) -> None:
    """Update the files of a lesson or a project, given its id, or a block or an index, given its path."""
    if lesson := store.lessons.get(name):
        drafts.sync_files(store, lesson)
        if lesson.personal and lesson.activated_at:
            blocks.unexport(store, lesson)
    elif block := store.outputs.at(name):
        blocks.refresh(store, block)
    elif name in blocks.stale_indexes(store):
        blocks.refresh_index(store, name)
    else:
        blocks.withdraw(store, name)


class _Spare(Struct):
    """A copy of the active lessons, from which they are restored if the database is lost."""

    lessons: list[Lesson] = []
    wordings: dict[str, list[int]] = {}
    projects: list[SpareProject] = []
    blocks: list[Output] = []


def _render_spare(store: Store) -> bytes:
    lessons = store.lessons.find(Filter(statuses=[Status.ACTIVATED]), "newest")[::-1]
    wordings = Syncing(store.database).wordings([lesson.id for lesson in lessons])
    blocks = store.outputs.of_kind("block")
    owners = {*(lesson.project_id for lesson in lessons), *(block.owner for block in blocks)}
    return msgspec.json.encode(_Spare(lessons, wordings, SpareProjects(store.database).read(owners), blocks))


def is_spare_checked(store: Store) -> bool:
    return bool(store.meta.get("spare_checked"))


def _restore_if_lost(store: Store) -> None:
    """Fill a new database from the spare copy. It runs once, before the copy is first overwritten."""
    if is_spare_checked(store):
        return
    home = store.home
    with store.transaction():
        is_empty = not is_spare_checked(store) and not any(store.lessons.count_by_status().values())
        # Release 0.2 kept no copy, only the instinct files.
        if is_empty and (home.spare.exists() or any(home.instincts.glob("*/*.md"))):
            spare = _Spare()
            with contextlib.suppress(FileNotFoundError, msgspec.DecodeError):  # it may be damaged too
                spare = msgspec.json.decode(home.spare.read_bytes(), type=_Spare)
            _restore(store, spare)
        store.meta.set("spare_checked", True)


def _restore(store: Store, spare: _Spare) -> None:
    now = time.time()
    for project in spare.projects:
        SpareProjects(store.database).restore(project)
    for lesson in spare.lessons:
        # Not through the ledger: a new timestamp would override another machine's later decision.
        store.lessons.save(lesson)
        line = Change(now, "recover", "daemon", "the database was lost", lesson.status, lesson.confidence)
        store.history.add(lesson.id, line)
        Syncing(store.database).add_wordings(lesson.id, spare.wordings.get(lesson.id, []))
    for block in spare.blocks:
        store.outputs.save(block)
    store.meta.set("lost", (now, len(spare.lessons)))


def findings(store: Store, _: Settings) -> Iterator[Finding]:
    if not (lost := store.meta.get("lost")):
        return
    at, restored = lost
    back = f"{counted(restored, 'active lesson')} came back from a spare copy."
    if not restored and any(store.home.instincts.glob("*/*.md")):
        back = f"`observer import {store.home.instincts}` offers the lessons that were active."
    sentence = f"The database was missing or empty at {iso(at)}, so a new one was created. {back}"
    if not store.projects.any_enabled():
        yield Problem(
            f"{sentence} Nothing is read until you run `observer setup` or `observer enable` again. "
            "`observer sync` or `observer scan` brings back the candidates."
        )
    elif time.time() < at + WEEK:
        yield Notice(sentence)


def leave_note(home: Home, session: str, line: str) -> None:
    files.replace(Path(note_path(str(home.root), session)), f"observer: {visible(one_line(line))}")


def withdraw_notes(store: Store, lesson_ids: list[str]) -> None:
    """Delete the notes on lessons that the user has decided on since."""
    for path in store.home.notes.glob("[!.]*"):  # not one that is being written
        with contextlib.suppress(FileNotFoundError):  # the hook has just shown it
            line = path.read_text(errors="replace")
            if any(lesson_id in line for lesson_id in lesson_ids):
                path.unlink()
