"""Stores the lessons that arrive from other machines."""

import shutil
from collections.abc import Mapping
from functools import reduce

from msgspec.structs import astuple, replace

from observer.core import files
from observer.core.model import Lesson, Status
from observer.core.project import Place
from observer.lessons import changes, confidence
from observer.lessons.changes import Ledger
from observer.lessons.render import drafts
from observer.lessons.render.publish import publish
from observer.sharing.machines import records
from observer.sharing.machines.planning import Arrival
from observer.sharing.machines.records import Record
from observer.store.changes import Syncing
from observer.store.store import Store


def take(store: Store, arrivals: list[Arrival], present_ids: Mapping[str, str]) -> None:
    clones = {one.project.root: one.project for one in arrivals if isinstance(one.project, Place)}
    project_ids = {root: store.projects.ensure(place).id for root, place in clones.items()}
    arrivals = sorted(arrivals, key=lambda one: one.record.lesson.created_at)

    def store_one(arrival: Arrival) -> None:
        # Read again, since the user may have decided something while the plan was made.
        ours = {record.lesson.id: record for record in records.read(store, arrival.record.ids)}
        held = [ours[one] for one in arrival.record.ids if one in ours]
        merged = records.relinked(reduce(records.merge, [*held, arrival.record]), present_ids)
        project = arrival.project
        project_id = project_ids[project.root] if isinstance(project, Place) else project
        _store(Ledger(store, changes.SYNC), merged, held, project_id, arrival.machine)

    store.database.in_turns(arrivals, store_one)
    if arrivals:
        publish(store)


def _store(ledger: Ledger, merged: Record, held: list[Record], project_id: str | None, machine: str) -> None:
    store, table = ledger.store, Syncing(ledger.store.database)
    lesson, notes = replace(merged.lesson, project_id=project_id), [f"from {machine}"] * bool(machine)
    stored = store.lessons.several(record.lesson.id for record in held)
    if stored:
        _keep_local_state(lesson, stored[0])
    for old in stored:
        if old.id != lesson.id:
            _hand_over(store, old, lesson)
            notes.append(f"learned here as {old.id}")
        if old.text != lesson.text:
            notes.append(f"text was: {old.text}")
    last_change = merged.history[-1].at if merged.history else ledger.now
    lesson.confidence = confidence.as_of(lesson, ledger.now if lesson.live else last_change)
    known = {astuple(change) for record in held for change in record.history}
    for change in merged.history:
        if astuple(change) not in known:
            store.history.add(lesson.id, change)
    if [record.lesson for record in held] == [merged.lesson]:
        store.lessons.save(lesson)
    else:
        # Undo restores a whole earlier version, which would take back the other machine's decision too.
        table.drop_undo(lesson.id)
        ledger.record(lesson, "sync", "; ".join(notes))
    table.add_wordings(lesson.id, merged.wordings)
    store.lessons.add_evidence(lesson.id, [quote.as_evidence() for quote in merged.quotes])
    if confirmed := [one.event_key for one in merged.quotes if one.confirmed and one.event_key]:
        store.lessons.mark_confirmed(confirmed)


def _keep_local_state(lesson: Lesson, stored: Lesson) -> None:
    for name in changes.LOCAL:
        setattr(lesson, name, getattr(stored, name))
    is_still_stale = stored.attention == "stale" and all(
        changes.values(changes.as_shared(stored), part) == changes.values(lesson, part)
        for part in ("status", "wording")
    )
    if is_still_stale:
        lesson.status, lesson.attention = stored.status, stored.attention
    else:
        lesson.withheld = False


def _hand_over(store: Store, old: Lesson, lesson: Lesson) -> None:
    """Move all that belongs to a lesson to its new id. Its files are then written anew."""
    retired = replace(old, status=Status.SUPERSEDED)
    drafts.sync_files(store, retired)
    drafts.sync_skills(store, retired)
    if (draft := drafts.draft_path(store, old)).is_file():  # only an edited one is left
        if (target := drafts.draft_path(store, lesson)).is_file():
            drafts.back_up(store, target, lesson)
        files.replace(target, draft.read_bytes())
        drafts.remove(store, draft)
    if (backups := store.home.backups / old.id).is_dir():
        shutil.copytree(backups, store.home.backups / lesson.id, dirs_exist_ok=True)
        shutil.rmtree(backups)
    Syncing(store.database).hand_over(old.id, lesson.id)
    store.lessons.remove(old.id)
