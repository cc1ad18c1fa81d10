"""Whether a lesson wants to be global."""

from observer.core.model import Kind, Lesson
from observer.store.store import Store


def wants_promotion(store: Store, lesson: Lesson) -> bool:
    if not lesson.active or lesson.kind is Kind.ANSWER:
        return False
    twins = store.lessons.worded(lesson.text)
    return (
        all(twin.project_id for twin in twins) and len({twin.project_id for twin in twins if twin.active}) > 1
    )
