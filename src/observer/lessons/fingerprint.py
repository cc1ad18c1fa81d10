"""Refusing a decision on a card that has changed since it was shown."""

from observer.core.errors import ObserverError
from observer.core.model import Lesson, digest
from observer.lessons import lifecycle
from observer.lessons.render import own_files
from observer.store.store import Store


def review_fingerprint(store: Store, lesson: Lesson) -> str:
    """A hash of what the reviewer saw: the lesson, its draft and what it would replace."""
    displaced = [other.id for other in lifecycle.displaced(store, lesson)]
    draft = own_files.draft_path(store, lesson)
    return str(digest(lesson.version, draft.read_bytes() if draft.is_file() else b"", displaced))


def require_unchanged(store: Store, lesson_id: str, shown: str) -> None:
    lesson = store.lessons.named(lesson_id)
    if review_fingerprint(store, lesson) != shown:
        last = store.history.of(lesson.id)[-1]
        raise ObserverError(
            f"Not done: this lesson or its draft changed since it was shown. It is {lesson.status.label}; "
            f"the last change was {last.action}, by the {last.actor}{last.cause and f' ({last.cause})'}. "
            "Look at it again."
        )
