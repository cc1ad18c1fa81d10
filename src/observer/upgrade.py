"""The process that a hook starts when it can read no snapshot."""

import re
import sys
import time
from pathlib import Path

from observer.config import credentials, settings
from observer.config.settings import Home
from observer.core.model import Event, Progress, Status
from observer.install import hook_checks
from observer.lessons import intake, projects
from observer.lessons.changes import transaction
from observer.lessons.render.publish import publish, write_snapshot
from observer.recall.snapshot import ATTEMPT_FILE
from observer.sources import boilerplate, removed_folders, tailer, typed_text
from observer.sources.discovery import Scope
from observer.sources.formats import READERS
from observer.sources.reader import WRAPPER, Clues, Reader
from observer.store.lessons import Filter, wording_key
from observer.store.store import Store


# Mends the messages that released versions stored: 0.1 left wrappers in, and 0.2 cut what recurred.
def unwrap_stored(store: Store) -> None:
    readers = {one.key: READERS.get(one.agent, Reader) for one in store.sessions.of_project(None)}
    trimmed = {}
    for message in store.events.of_kind("user", None):
        text = readers[message.session].unwrap(typed_text.split_pastes(message.text)[0])
        if text != message.text:
            trimmed[message.key] = text
    store.retractions.retract(trimmed, WRAPPER)
    store.meta.set("unsifted_after", 0)
    boilerplate.remove_boilerplate(store)


def restore_recurring(store: Store, scope: Scope) -> None:
    """Store anew, from their transcripts, the messages that were cut or removed. They are curated again."""
    cut = store.retractions.retracted(WRAPPER)
    readable = [project.id for project in store.projects.all() if scope.allows_project(project)]
    for path in store.files.of_projects(readable):
        events = [] if scope.skips(path) else tailer.events_in(path, scope.bars)
        for at, message in enumerate(events):
            if message.key in cut and (session := store.sessions.get(message.session)):
                # A removed message has a tombstone anyway. Its neighbour's tells if it was forgotten since.
                near = (one for one in events[at:] + events[:at][::-1] if not cut.get(one.key))
                if not _is_forgotten(store, message, next(near, message)):
                    with store.transaction():
                        store.retractions.reinstate(message)
                        store.events.add(session, [message], Progress.NEW, time.time())


def _is_forgotten(store: Store, message: Event, witness: Event) -> bool:
    sentences = re.split(r"(?<=[.!?:])\s+|\n", message.text)
    return bool(store.events.tombstoned([witness.key, *map(wording_key, sentences)]))


# Repairs of what earlier formats stored, made once after the upgrade. Each may be killed and run again.
def run(store: Store) -> None:
    if store.meta.get("restoring_due"):
        restore_recurring(store, Scope(store, settings.load(store.home), named=True))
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
    unwrap_stored(store)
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


if __name__ == "__main__":
    with Store(home := Home(Path(sys.argv[1]))) as store:
        write_snapshot(store)
    (home.root / ATTEMPT_FILE).unlink(missing_ok=True)
