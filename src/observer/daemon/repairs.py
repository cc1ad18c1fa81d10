"""Repairs of what format 1 stored, made once after the upgrade. Each may be killed and run again."""

from observer.agents import installed
from observer.curator.repairs import join_split_projects, withdraw_wrappers
from observer.lessons import bundles
from observer.lessons.render.publish import publish
from observer.store.store import Store


def run(store: Store) -> None:
    if not store.meta.get("repairs_due"):
        return
    with store.transaction():
        store.lessons.reindex()
    installed.adopt_released_profiles(store)
    join_split_projects(store)
    withdraw_wrappers(store)
    bundles.withdraw(store)
    publish(store)
    store.meta.set("repairs_due", None)
