"""Makes the hook's snapshot and the lessons' files follow the database.

A changed lesson stays marked until this has run, so a crash in between is mended by the next command.
"""

import fcntl
from collections.abc import Callable
from functools import partial

from observer.core import files
from observer.core.errors import ObserverError, explain
from observer.core.model import Kind
from observer.lessons.render import blocks, hook_snapshot, own_files, skills, spare
from observer.store.store import Store


def publish(store: Store) -> None:
    spare.restore_if_lost(store)
    # Read before the snapshot is: what changes later keeps its mark, and its own publisher follows.
    marked, earlier_problems = store.lessons.unpublished(), store.meta.get("unwritten", {})
    write_snapshot(store)
    if not marked and not earlier_problems:
        return
    # Those that leave go first: a new version of a skill takes over the old one's folder.
    changed = sorted(marked + store.lessons.several(earlier_problems), key=lambda lesson: lesson.active)
    tasks: dict[str, Callable[[], None]] = {one.id: partial(_sync, store, one.id) for one in changed}
    scopes = {lesson.project_id for lesson in changed}
    for block in store.outputs.of_kind("block"):
        if block.owner in scopes or block.path in earlier_problems:
            tasks[block.path] = partial(_refresh, store, block.path)
    problems = {}

    def attempt(name: str) -> None:
        try:
            tasks[name]()
        except (OSError, ObserverError) as error:
            # One bad file must not stop the others; status shows it.
            problems[name] = explain(error)

    # Each task reads its lessons again under the write lock, so no process writes an older state last.
    store.database.in_turns(tasks, attempt)
    if len(tasks) > len({lesson.id for lesson in changed}):
        write_snapshot(store)  # a lesson that has gone into a block ranks last now
    with store.transaction():
        tried = {*tasks, *earlier_problems}
        others = {name: why for name, why in store.meta.get("unwritten", {}).items() if name not in tried}
        store.meta.set("unwritten", others | problems or None)
        store.lessons.mark_published(marked)


def write_snapshot(store: Store) -> None:
    """One process at a time, so the newest state is written last. The holder waits for no other lock."""
    spare.restore_if_lost(store)  # before the copy is written over
    with (store.home.root / ".snapshot.lock").open("a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        with store.database.reading():
            rendered, copy = hook_snapshot.render(store), spare.render(store)
        files.replace(store.home.snapshot, rendered)
        files.replace(store.home.spare, copy)
    # Another release's may hold the words of a lesson that is forgotten later.
    for other in set(store.home.snapshot.parent.glob("snapshot-[0-9]")) - {store.home.snapshot}:
        other.unlink(missing_ok=True)


def _sync(store: Store, lesson_id: str) -> None:
    if lesson := store.lessons.get(lesson_id):
        own_files.sync(store, lesson)
        if lesson.kind is Kind.WORKFLOW:
            skills.sync(store, lesson)


def _refresh(store: Store, path: str) -> None:
    if block := store.outputs.at(path):
        blocks.refresh(store, block)
