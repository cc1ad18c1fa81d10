"""Repairs of what format 1 stored, made once after the upgrade. Each may be killed and run again."""

from observer.lessons.render.publish import publish
from observer.store.store import Store


def run(store: Store) -> None:
    if not store.meta.get("repairs_due"):
        return
    with store.transaction():
        store.lessons.reindex()
    publish(store)
    store.meta.set("repairs_due", None)
