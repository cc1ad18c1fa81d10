"""Stores the lessons that arrive from other machines."""

import shutil
from collections.abc import Iterator, Mapping
from functools import reduce

from msgspec import Struct
from msgspec.structs import astuple, replace

from observer.core import files
from observer.core.model import Lesson, Status
from observer.core.project import Place
from observer.lessons import changes, confidence
from observer.lessons.changes import Ledger
from observer.lessons.render import drafts
from observer.lessons.render.publish import publish
from observer.store.changes import Syncing
from observer.store.lessons import wording_key
from observer.store.store import Store
from observer.sync import records
from observer.sync.folder import MachineFile
from observer.sync.records import Record, Tombstones
from observer.sync.state import Waiting


# Works out what the other machines' files change here. It changes nothing itself.
class IncomingLesson(Struct):
    record: Record  # merged with this machine's version
    machine: str  # where the last change came from
    project: str | Place | None  # for a new lesson: its project's id, or a clone; None if it is global
    is_new: bool


class SyncPlan(Struct):
    tombstones: Tombstones  # those of all machines
    forgotten: list[Record]  # lessons here that were forgotten elsewhere
    stripped: list[Record]  # and those that lose a quote or a line of history
    arrivals: list[IncomingLesson]
    present_ids: dict[str, str]  # every id that a lesson has had, and the one that it has now
    waiting: list[Waiting]
    projects: list[list[str]]  # the names of the other machines' projects


def plan(ours: MachineFile, others: list[MachineFile], finder: records.Finder) -> SyncPlan:
    tombstones = ours.tombstones
    for snapshot in others:
        tombstones |= snapshot.tombstones
    gone = _forgotten_ids([ours, *others], tombstones)
    kept = [record for record in ours.records if record.lesson.id not in gone]
    pool = _Pool(list(map(tombstones.stripped, kept)))
    waiting: dict[str, list[str]] = {}
    for snapshot in others:
        listed = {one for record in snapshot.records for one in record.ids}
        unaware = _made_from(gone - snapshot.tombstones.ids, snapshot)
        # The live ones first, so that two machines pair the same twins.
        for record in sorted(snapshot.records, key=lambda one: not one.lesson.live):
            held = pool.versions(record)
            if record.lesson.id in gone or (not held and record.lesson.id in unaware):
                continue
            project = finder.find(record.project) if record.project and not held else None
            if record.project and not held and project is None:
                waiting[record.lesson.id] = record.project
            else:
                pool.take(
                    tombstones.stripped(record), held or pool.twin(record, listed), snapshot.machine, project
                )
    absent = [names for one, names in waiting.items() if one not in pool.present_ids]
    return SyncPlan(
        tombstones,
        [record for record in ours.records if record.lesson.id in gone],
        [record for record in kept if tombstones.stripped(record) != record],
        list(pool.arrivals()),
        pool.present_ids,
        _by_project(absent),
        sorted(map(list, {tuple(record.project) for snapshot in others for record in snapshot.records})),
    )


def _by_project(lessons: list[list[str]]) -> list[Waiting]:
    found: dict[str, Waiting] = {}
    for names in lessons:
        label = records.label(names)
        waiting = found.setdefault(label, Waiting(label, 0, []))
        waiting.lessons += 1
        waiting.names = sorted({*waiting.names, *names})
    return [found[label] for label in sorted(found)]


def _forgotten_ids(snapshots: list[MachineFile], tombstones: Tombstones) -> set[str]:
    """The forgotten lessons under all their ids, and the same words as other machines had learned them."""
    if not tombstones.ids:
        return set()
    gone: set[str] = set()
    taught_anew: set[str] = set()
    for snapshot in snapshots:
        for record in snapshot.records:
            if at := tombstones.forgotten_at(record):
                # A machine that knew of the forgetting proves the lesson to be newer, whatever its clock.
                is_newer = snapshot.tombstones.forgotten_at(record) >= at or record.taught_at > at
                (taught_anew if is_newer else gone).update(record.ids)
    gone = tombstones.ids | (gone - taught_anew)
    joined = [set(one.ids) for snapshot in snapshots for one in snapshot.records if one.lesson.former_ids]
    while more := {one for ids in joined if not ids.isdisjoint(gone) for one in ids} - gone:
        gone |= more
    return gone


def _made_from(ids: set[str], snapshot: MachineFile) -> set[str]:
    """These lessons and all that were made from them. They wait until that machine has forgotten too."""
    lessons = (record.lesson for record in snapshot.records)
    sources = [(one.id, {one.promoted_from, one.merged_into, *one.replaces}) for one in lessons]
    while ids and (more := {one for one, made_from in sources if not made_from.isdisjoint(ids)} - ids):
        ids = ids | more
    return ids


class _Pool:
    """This machine's lessons, as the other machines' versions are merged into them."""

    def __init__(self, ours: list[Record]) -> None:
        self.present_ids: dict[str, str] = {}
        self._ours = {record.lesson.id: record for record in ours}
        self._entries: dict[str, IncomingLesson] = {}
        self._worded: dict[int, set[str]] = {}
        for record in ours:
            self._put(IncomingLesson(record, "", None, is_new=False))

    def versions(self, record: Record) -> list[IncomingLesson]:
        ids = {self.present_ids[one] for one in record.ids if one in self.present_ids}
        return [self._entries[one] for one in sorted(ids)]

    def twin(self, record: Record, listed: set[str]) -> list[IncomingLesson]:
        """The same lesson, learned apart: one has the words that the other has or had.

        Two that the sender holds side by side are no twins, such as a lesson and its newer version.
        """
        key, names = wording_key(record.lesson.text), set(records.identities(record.project))
        ids = {self.present_ids[one] for wording in record.wordings for one in self._worded.get(wording, ())}
        twins = [
            entry
            for entry in (self._entries[one] for one in sorted(ids))
            if listed.isdisjoint(entry.record.ids)
            and not names.isdisjoint(records.identities(entry.record.project))
            and (key in entry.record.wordings or wording_key(entry.record.lesson.text) in record.wordings)
        ]
        twins.sort(key=lambda one: (wording_key(one.record.lesson.text) != key, not one.record.lesson.live))
        return twins[:1]

    def take(
        self, record: Record, held: list[IncomingLesson], machine: str, project: str | Place | None
    ) -> None:
        if not held:
            self._put(IncomingLesson(record, machine, project, is_new=True))
            return
        first, *rest = sorted(held, key=lambda entry: entry.is_new)
        merged = first.record
        for version in [*(entry.record for entry in rest), record]:
            merged = records.merge(merged, version)
        if merged != first.record:
            for entry in held:
                del self._entries[entry.record.lesson.id]
            self._put(replace(first, record=merged, machine=machine))

    def arrivals(self) -> Iterator[IncomingLesson]:
        for lesson_id, entry in self._entries.items():
            record = records.relinked(entry.record, self.present_ids)
            if record != self._ours.get(lesson_id):
                yield replace(entry, record=record)

    def _put(self, entry: IncomingLesson) -> None:
        record = entry.record
        self._entries[record.lesson.id] = entry
        self.present_ids.update(dict.fromkeys(record.ids, record.lesson.id))
        for wording in record.wordings:
            self._worded.setdefault(wording, set()).add(record.lesson.id)


def take(store: Store, arrivals: list[IncomingLesson], present_ids: Mapping[str, str]) -> None:
    clones = {one.project.root: one.project for one in arrivals if isinstance(one.project, Place)}
    project_ids = {root: store.projects.ensure(place).id for root, place in clones.items()}
    arrivals = sorted(arrivals, key=lambda one: one.record.lesson.created_at)

    def store_one(arrival: IncomingLesson) -> None:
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
