"""Makes the hook's snapshot and the lessons' files follow the database.

A changed lesson stays marked until this has run, so a crash in between is mended by the next command.
"""

from collections.abc import Callable
from functools import partial

from observer.core import files
from observer.core.errors import ObserverError, explain
from observer.core.model import Kind, Lesson
from observer.lessons.render import blocks, hook_snapshot, own_files, skills
from observer.recall import snapshot
from observer.store.store import Store


def publish(store: Store) -> None:
    with store.transaction():  # also keeps two processes from writing the same files at once
        files.replace(store.home.snapshot, hook_snapshot.render(store))
        (store.home.root / snapshot.RELEASED_FILE).unlink(missing_ok=True)
        problems: dict[str, str] = store.meta.get("unwritten", {})
        retried = store.lessons.several(problems)
        # Those that leave go first: a new version of a skill takes over the old one's folder.
        changed = sorted(store.lessons.unpublished() + retried, key=lambda lesson: lesson.active)
        tasks: dict[str, Callable[[], None]] = {
            lesson.id: partial(_sync, store, lesson) for lesson in changed
        }
        scopes = {lesson.project_id for lesson in changed}
        for block in store.outputs.of_kind("block"):
            if block.owner in scopes or block.path in problems:
                tasks[block.path] = partial(blocks.refresh, store, block)
        problems = {}
        for name, task in tasks.items():
            try:
                task()
            except (OSError, ObserverError) as error:
                # One bad file must not stop the others; status shows it.
                problems[name] = explain(error)
        store.meta.set("unwritten", problems or None)
        store.lessons.mark_published()


def _sync(store: Store, lesson: Lesson) -> None:
    own_files.sync(store, lesson)
    if lesson.kind is Kind.WORKFLOW:
        skills.sync(store, lesson)
