"""Repairs of what earlier formats stored, made once after the upgrade. Each may be killed and run again."""

from observer.config import credentials, settings
from observer.core.model import Status
from observer.install import hook_checks
from observer.lessons import intake, projects
from observer.lessons.changes import transaction
from observer.lessons.render.publish import publish
from observer.sources import removed_folders, restoring, tailer
from observer.sources.discovery import Scope
from observer.sources.reader import WRAPPER, Clues
from observer.store.lessons import Filter
from observer.store.store import Store


def run(store: Store) -> None:
    if store.meta.get("restoring_due"):
        restoring.restore_recurring(store, Scope(store, settings.load(store.home), named=True))
        intake.bring_back(store, WRAPPER)
        store.meta.set("restoring_due", None)
    if store.meta.get("repairs_due"):
        _repair_format_1(store)
    if store.meta.get("format_3_repairs_due"):
        credentials.remove_login_tokens(store.home)
        projects.identify_stored(store)
        publish(store)
        store.meta.set("format_3_repairs_due", None)


def _repair_format_1(store: Store) -> None:
    with store.transaction():
        store.lessons.reindex()
    hook_checks.adopt_released_profiles(store)
    join_split_projects(store)
    withdraw_wrappers(store)
    withdraw_bundles(store)
    publish(store)
    store.meta.set("repairs_due", None)


def join_split_projects(store: Store) -> None:
    projects.join_bare_worktrees(store)
    for stray in store.projects.strays():
        # Format 1 stored no clues. Where the transcripts are gone, its commands still hold some.
        clues = Clues()
        for path in store.files.of_projects([stray.id]):
            clues.add(tailer.clues_in(path))
        for event in store.events.of_kind("command", stray.id, "git "):
            clues.note_command(event.text, event.output)
        for session in store.sessions.of_project(stray.id)[:1]:
            store.vanished.add_clues(session.id, clues.identifying())
    removed_folders.place_stored(store)
    projects.join_vanished_folders(store)


def withdraw_wrappers(store: Store) -> None:
    restoring.unwrap_stored(store)
    intake.withdraw_unfounded(store)


def withdraw_bundles(store: Store) -> None:
    """Archive the "About X: …" candidates, which were made from corrections that shared a word."""
    for lesson in store.lessons.find(Filter(statuses=[Status.PENDING, Status.NEEDS_EVIDENCE])):
        first_change = store.history.of(lesson.id)[:1] if lesson.replaces else []
        is_bundle = any((one.action, one.actor) == ("evolve", "curator") for one in first_change)
        if is_bundle and intake.is_untouched(store, lesson):
            with transaction(store, "curator") as ledger:
                lesson.status = Status.ARCHIVED
                ledger.record(lesson, "withdraw", "it only joined corrections that share a word")
