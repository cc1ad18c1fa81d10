"""Data migrations that SQL cannot express. Each can be killed and run again.

Run as a program, this rebuilds the hook's snapshot. A hook starts it when it can read none.
"""

import os
import re
import sys
import time
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from observer.config import credentials, settings
from observer.config.settings import Home
from observer.core.model import Event, Lesson, Progress, Status
from observer.core.project import locate, origin_keys
from observer.install import hooks
from observer.lessons import confidence, guard_rules, intake, projects, succession
from observer.lessons.changes import transaction
from observer.lessons.render.publish import publish, write_snapshot
from observer.recall.snapshot import ATTEMPT_FILE
from observer.sources import boilerplate, removed_folders, tailer, typed_text
from observer.sources.discovery import Scope
from observer.sources.formats import codex
from observer.sources.reader import WRAPPER, Clues
from observer.store.changes import Syncing
from observer.store.lessons import Filter, wording_key
from observer.store.store import Store
from observer.sync import records


def run(store: Store) -> None:
    """Run the repairs that the SQL migrations marked as due. The last mark stays until all are done."""
    repairs = {
        "exceptions_due": _store_exceptions,
        "sources_due": _store_sources,
        "restoring_due": _restore_recurring,
        "repairs_due": _repair_format_1,
        "upgrade_due": _repair_format_2,
    }
    for mark, repair in repairs.items():
        if store.meta.get(mark):
            repair(store)
            publish(store)
            store.meta.set(mark, None)


def _store_exceptions(store: Store) -> None:
    """Earlier releases read a guard's exceptions from its lesson's words at each use."""

    def with_exceptions(lesson: Lesson) -> Lesson:
        guard, suggested = lesson.guard, lesson.suggested_guard
        lesson.guard = guard and guard_rules.with_exceptions(guard, lesson)
        lesson.suggested_guard = suggested and guard_rules.with_exceptions(suggested, lesson)
        return lesson

    with store.transaction():
        # Asked again under the lock: after another process has done this, a lesson may be reworded.
        if store.meta.get("exceptions_due"):
            for lesson in store.lessons.find(Filter()):
                if lesson.guard or lesson.suggested_guard:
                    store.lessons.save(with_exceptions(lesson))
            store.history.upgrade_whole_lessons(with_exceptions)
            store.meta.set("exceptions_due", None)


def _store_sources(store: Store) -> None:
    with store.transaction():
        found = records.read(store)
        records.infer_sources(found)
        for record in found:
            copied = (quote for quote in record.quotes if quote.copied_from)
            Syncing(store.database).mark_copied(record.lesson.id, copied)
            if record.lesson.made_from and (lesson := store.lessons.get(record.lesson.id)):
                store.lessons.save(replace(lesson, made_from=record.lesson.made_from))


def _repair_format_2(store: Store) -> None:
    with suppress(OSError):  # a read-only file keeps the setting, which is ignored
        settings.remove_retired(store.home)
    credentials.remove_login_tokens(store.home)
    hooks.renew_launcher(store.home)
    identify_projects(store)
    succession.merge_active_duplicates(store)
    with store.transaction():
        store.lessons.reindex()  # fixes were not found by their errors


def identify_projects(store: Store) -> None:
    """Give the projects of an earlier format the keys that identify a repository now."""
    known = store.projects
    for project in known.all():
        for origin in known.origins(project.id):
            known.add_origin_keys(project, origin_keys(origin))
    # Listed first: once one project has a repository's keys, all of its folders are found as that one.
    checkouts = [
        (project, place)
        for project in known.all()
        for place in map(locate, filter(os.path.isdir, [project.path, *known.paths(project.id)]))
        if place.in_git and known.find(place) == project
    ]
    with transaction(store):
        for project, place in checkouts:
            # In 0.1 each worktree of a bare repository was a project. If one is disabled, all are.
            if (first := known.ensure(place)).id != project.id and place.bare_keys():
                if known.choice(project) is False:
                    known.set_enabled(first.id, False)
                projects.merge(store, project, first)
            place.jj_folders = []
            if whole := known.find(place):
                known.relate(project, whole, "the first is a jj workspace of the second", is_sure=True)


def _restore_recurring(store: Store) -> None:
    """Release 0.2 cut repeated text out of messages. Read them again, and restore their candidates."""
    scope = Scope(store, settings.load(store.home), named=True)
    cut = store.retractions.retracted(WRAPPER)
    readable = [project.id for project in store.projects.all() if scope.allows_project(project)]
    for path in store.files.of_projects(readable):
        events = [] if scope.skips(path) else tailer.events_in(path, scope.bars)
        for at, message in enumerate(events):
            if message.key in cut and (session := store.sessions.get(message.session)):
                # A removed message has a tombstone anyway. Its neighbour's tells if it was forgotten since.
                near = (event for event in events[at:] + events[:at][::-1] if not cut.get(event.key))
                if not _is_forgotten(store, message, next(near, message)):
                    with store.transaction():
                        store.retractions.reinstate(message)
                        store.events.add(session, [message], Progress.NEW, time.time())
    with transaction(store, "curator") as ledger:
        for lesson in store.lessons.several(store.retractions.withdrawn_lessons(intake.ONLY_ON + WRAPPER)):
            if lesson.status is Status.ARCHIVED:
                lesson.status = Status.PENDING
                confidence.restart(lesson, ledger.now, lesson.starting_confidence)
                ledger.record(lesson, "restore", "0.2 mistook its repeated text for a client's wrapper")


def _is_forgotten(store: Store, message: Event, neighbour: Event) -> bool:
    sentences = re.split(r"(?<=[.!?:])\s+|\n", message.text)
    return bool(store.events.tombstoned([neighbour.key, *map(wording_key, sentences)]))


def _repair_format_1(store: Store) -> None:
    hooks.adopt_profiles(store.home, store.meta.get("agents", []))
    join_split_projects(store)
    withdraw_wrappers(store)
    withdraw_bundles(store)


def join_split_projects(store: Store) -> None:
    identify_projects(store)
    for project in store.projects.placeholders():
        # Format 1 stored no clues. Where the transcripts are gone, its commands still hold some.
        clues = Clues()
        for path in store.files.of_projects([project.id]):
            clues.add(tailer.clues_in(path))
        for event in store.events.of_kind("command", project.id, "git "):
            clues.note_command(event.text, event.output)
        for session in store.sessions.of_project(project.id)[:1]:
            store.removed_folders.add_clues(session.id, clues.identifying())
    removed_folders.place_stored(store)
    projects.join_removed_folders(store)


def withdraw_wrappers(store: Store) -> None:
    """Release 0.1 left front ends' wrappers in messages, and learned from them."""
    agents = {session.key: session.agent for session in store.sessions.of_project(None)}
    trimmed = {}
    for message in store.events.of_kind("user", None):
        text = typed_text.split_pastes(message.text)[0]
        text = codex.typed_part([text]) if agents[message.session] == "codex" else typed_text.unwrapped(text)
        if text != message.text:
            trimmed[message.key] = text
    store.retractions.retract(trimmed, WRAPPER)
    store.meta.set("unsifted_after", 0)
    boilerplate.remove_boilerplate(store)
    intake.withdraw_unfounded(store)


def withdraw_bundles(store: Store) -> None:
    """Archive the "About X: …" candidates, which were made from corrections that shared a word."""
    with transaction(store, "curator") as ledger:
        for lesson in store.lessons.find(Filter(statuses=[Status.PENDING, Status.NEEDS_EVIDENCE])):
            first_change = store.history.of(lesson.id)[:1] if lesson.replaces else []
            is_bundle = any((line.action, line.actor) == ("evolve", "curator") for line in first_change)
            if is_bundle and intake.is_untouched(store, lesson):
                lesson.status = Status.ARCHIVED
                ledger.record(lesson, "withdraw", "it only joined corrections that share a word")


if __name__ == "__main__":
    with Store(Home(Path(sys.argv[1]))) as opened:
        _store_exceptions(opened)  # the other repairs can be slow, and wait for a command or the daemon
        write_snapshot(opened)
        (opened.home.root / ATTEMPT_FILE).unlink(missing_ok=True)
