"""Works out what the other machines' files change here. It changes nothing itself."""

from collections.abc import Iterator

from msgspec import Struct
from msgspec.structs import replace

from observer.core.project import Place
from observer.sharing.machines import project_names, records
from observer.sharing.machines.folder import Snapshot
from observer.sharing.machines.last_sync import Waiting
from observer.sharing.machines.records import Record
from observer.sharing.machines.tombstones import Tombstones
from observer.store.lessons import wording_key


class Arrival(Struct):
    record: Record  # merged with this machine's version
    machine: str  # where the last change came from
    project: str | Place | None  # for a new lesson: its project's id, or a clone; None if it is global
    is_new: bool


class Plan(Struct):
    tombstones: Tombstones  # those of all machines
    forgotten: list[Record]  # lessons here that were forgotten elsewhere
    stripped: list[Record]  # and those that lose a quote or a line of history
    arrivals: list[Arrival]
    present_ids: dict[str, str]  # every id that a lesson has had, and the one that it has now
    waiting: list[Waiting]
    projects: list[list[str]]  # the names of the other machines' projects


def plan(ours: Snapshot, others: list[Snapshot], finder: project_names.Finder) -> Plan:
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
    return Plan(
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
        label = project_names.label(names)
        waiting = found.setdefault(label, Waiting(label, 0, []))
        waiting.lessons += 1
        waiting.names = sorted({*waiting.names, *names})
    return [found[label] for label in sorted(found)]


def _forgotten_ids(snapshots: list[Snapshot], tombstones: Tombstones) -> set[str]:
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


def _made_from(ids: set[str], snapshot: Snapshot) -> set[str]:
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
        self._entries: dict[str, Arrival] = {}
        self._worded: dict[int, set[str]] = {}
        for record in ours:
            self._put(Arrival(record, "", None, is_new=False))

    def versions(self, record: Record) -> list[Arrival]:
        ids = {self.present_ids[one] for one in record.ids if one in self.present_ids}
        return [self._entries[one] for one in sorted(ids)]

    def twin(self, record: Record, listed: set[str]) -> list[Arrival]:
        """The same lesson, learned apart: one has the words that the other has or had.

        Two that the sender holds side by side are no twins, such as a lesson and its newer version.
        """
        key, names = wording_key(record.lesson.text), set(project_names.identities(record.project))
        ids = {self.present_ids[one] for wording in record.wordings for one in self._worded.get(wording, ())}
        twins = [
            entry
            for entry in (self._entries[one] for one in sorted(ids))
            if listed.isdisjoint(entry.record.ids)
            and not names.isdisjoint(project_names.identities(entry.record.project))
            and (key in entry.record.wordings or wording_key(entry.record.lesson.text) in record.wordings)
        ]
        twins.sort(key=lambda one: (wording_key(one.record.lesson.text) != key, not one.record.lesson.live))
        return twins[:1]

    def take(self, record: Record, held: list[Arrival], machine: str, project: str | Place | None) -> None:
        if not held:
            self._put(Arrival(record, machine, project, is_new=True))
            return
        first, *rest = sorted(held, key=lambda entry: entry.is_new)
        merged = first.record
        for version in [*(entry.record for entry in rest), record]:
            merged = records.merge(merged, version)
        if merged != first.record:
            for entry in held:
                del self._entries[entry.record.lesson.id]
            self._put(replace(first, record=merged, machine=machine))

    def arrivals(self) -> Iterator[Arrival]:
        for lesson_id, entry in self._entries.items():
            record = records.relinked(entry.record, self.present_ids)
            if record != self._ours.get(lesson_id):
                yield replace(entry, record=record)

    def _put(self, entry: Arrival) -> None:
        record = entry.record
        self._entries[record.lesson.id] = entry
        self.present_ids.update(dict.fromkeys(record.ids, record.lesson.id))
        for wording in record.wordings:
            self._worded.setdefault(wording, set()).add(record.lesson.id)
