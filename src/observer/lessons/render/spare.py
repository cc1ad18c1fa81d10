"""A spare copy of the active lessons. A new database takes them from it, so a lost one loses none."""

import time

import msgspec
from msgspec import Struct

from observer.config.settings import Settings
from observer.core.model import Change, Findings, Lesson, Status
from observer.core.text import counted
from observer.core.times import WEEK, iso
from observer.store.changes import Syncing
from observer.store.lessons import Filter, Output
from observer.store.projects import SpareProject, SpareProjects
from observer.store.store import Store


class _Spare(Struct):
    lessons: list[Lesson] = []
    wordings: dict[str, list[int]] = {}
    projects: list[SpareProject] = []
    blocks: list[Output] = []


def render(store: Store) -> bytes:
    lessons = store.lessons.find(Filter(statuses=[Status.ACTIVATED]), "newest")[::-1]
    wordings = Syncing(store.database).wordings([lesson.id for lesson in lessons])
    blocks = store.outputs.of_kind("block")
    owners = {*(lesson.project_id for lesson in lessons), *(block.owner for block in blocks)}
    return msgspec.json.encode(_Spare(lessons, wordings, SpareProjects(store.database).read(owners), blocks))


def is_checked(store: Store) -> bool:
    return bool(store.meta.get("spare_checked"))


def restore_if_lost(store: Store) -> None:
    """Once in a database's life, before it first writes over the copy."""
    if is_checked(store):
        return
    home, now = store.home, time.time()
    with store.transaction():
        is_empty = not is_checked(store) and not any(store.lessons.count_by_status().values())
        # Release 0.2 kept no copy, only the instinct files.
        if is_empty and (home.spare.exists() or any(home.instincts.glob("*/*.md"))):
            spare = _read(store)
            for project in spare.projects:
                SpareProjects(store.database).restore(project)
            for lesson in spare.lessons:
                # Not through the ledger: this is no new decision, and must not beat another machine's.
                store.lessons.save(lesson)
                cause = "the database was lost"
                store.history.add(
                    lesson.id, Change(now, "recover", "daemon", cause, lesson.status, lesson.confidence)
                )
                Syncing(store.database).add_wordings(lesson.id, spare.wordings.get(lesson.id, []))
            for block in spare.blocks:
                store.outputs.save(block)
            store.meta.set("lost", (now, len(spare.lessons)))
        store.meta.set("spare_checked", True)


def findings(store: Store, _: Settings) -> Findings:
    if not (lost := store.meta.get("lost")):
        return Findings()
    at, restored = lost
    back = f"{counted(restored, 'active lesson')} came back from a spare copy."
    if not restored and any(store.home.instincts.glob("*/*.md")):
        back = f"`observer import {store.home.instincts}` offers the lessons that were active."
    sentence = f"The database was missing or empty at {iso(at)}, and was started anew. {back}"
    if not store.projects.default() and not any(project.enabled for project in store.projects.all()):
        return Findings(
            problems=[
                f"{sentence} Nothing is read until you run `observer setup` or `observer enable` again. "
                "`observer sync` or `observer scan` brings back the candidates."
            ]
        )
    return Findings(notices=[sentence] if time.time() < at + WEEK else [])


def _read(store: Store) -> _Spare:
    try:
        return msgspec.json.decode(store.home.spare.read_bytes(), type=_Spare)
    except (FileNotFoundError, msgspec.DecodeError):  # the crash may have taken it too
        return _Spare()
