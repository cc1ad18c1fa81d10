"""Refusing a decision on a card that has changed since it was shown."""

from observer.core.errors import ObserverError
from observer.core.model import Lesson, digest
from observer.lessons.render import documents, own_files
from observer.store.store import Store


def review_fingerprint(store: Store, lesson: Lesson) -> str:
    """A hash of what the reviewer saw: the lesson, its draft, and its rivals and what it would replace."""
    others = [(other.id, other.status, documents.body(other)) for other in _shown_with(store, lesson)]
    draft = own_files.draft_path(store, lesson)
    return str(digest(lesson.version, draft.read_bytes() if draft.is_file() else b"", others))


def require_unchanged(store: Store, lesson_id: str, shown: str) -> None:
    lesson = store.lessons.named(lesson_id)
    if review_fingerprint(store, lesson) == shown:
        return
    last = store.history.of(lesson.id)[-1]
    others = "".join(
        f" {other.id} ({other.status.label}) now says: {other.text}" for other in _shown_with(store, lesson)
    )
    what = "this lesson, its draft or one that it would replace" if others else "this lesson or its draft"
    raise ObserverError(
        f"Not done: {what} changed since it was shown. It is {lesson.status.label}; "
        f"the last change was {last.action}, by the {last.actor}{last.cause and f' ({last.cause})'}."
        f"{others} Look at it again."
    )


def _shown_with(store: Store, lesson: Lesson) -> list[Lesson]:
    return [one for one in store.lessons.several([*lesson.replaces, *lesson.conflicts_with]) if one.live]
