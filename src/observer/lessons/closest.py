"""The lessons that look most like another, for a person to compare. Opposites look alike too."""

from observer.core.model import LIVE, Lesson, Status
from observer.lessons import merging
from observer.store.lessons import Filter
from observer.store.store import Store


def active(store: Store, lesson: Lesson, limit: int = 3) -> list[Lesson]:
    """Those that an agent would get beside it."""
    projects = [lesson.project_id, None] if lesson.project_id else None
    found = store.lessons.similar(
        _wording(lesson), Filter(statuses=[Status.ACTIVATED], projects=projects), limit + 1
    )
    return [other for other in found if other.id != lesson.id][:limit]


def merge_targets(store: Store, lesson: Lesson, search: str = "", limit: int = 5) -> list[Lesson]:
    """Those that it can be merged into: the closest, or those that a search finds."""
    where = Filter(
        statuses=[Status.ACTIVATED] if lesson.active else LIVE,
        projects=[lesson.project_id, None],
        search=search,
    )
    found = (
        store.lessons.find(where, limit=limit + 1)
        if search
        else store.lessons.similar(_wording(lesson), where, limit + 1)
    )
    return [other for other in found if not merging.why_not(lesson, other)][:limit]


def _wording(lesson: Lesson) -> str:
    return " ".join([lesson.text, lesson.english, *lesson.keywords])
