"""Computes what the other machines' files change here (`plan`), and stores that (`apply`)."""

import shutil
from collections import defaultdict
from functools import reduce

from msgspec import Struct
from msgspec.structs import astuple, replace

from observer.core import files
from observer.core.model import Lesson
from observer.core.project import Place
from observer.core.text import counted
from observer.lessons import changes, confidence, succession
from observer.lessons.render import drafts
from observer.lessons.render.publish import publish
from observer.store.changes import Syncing
from observer.store.lessons import wording_key
from observer.store.store import Store
from observer.sync import records
from observer.sync.folder import MachineFile
from observer.sync.records import Record, Tombstones


class IncomingLesson(Struct):
    record: Record  # merged with this machine's version
    machine: str = ""  # where the last change came from
    project: str | Place | None = None  # for a new lesson: its project's id, or a clone; None if it is global
    is_new: bool = False


class Waiting(Struct):
    """The lessons of a project that is not on this machine."""

    project: str
    lessons: int
    names: list[str]

    def __str__(self) -> str:
        return (
            f"Waiting: {counted(self.lessons, 'lesson')} of {self.project}, which was not found here. "
            "Run `observer sync` in its folder."
        )


class SyncPlan(Struct):
    tombstones: Tombstones  # those of all machines
    forgotten: list[Record]  # lessons here that were forgotten elsewhere
    stripped: list[Record]  # and those that lose a quote or a line of history
    incoming: list[IncomingLesson]
    current_ids: dict[str, str]  # every id that a lesson has had, and the one that it has now
    waiting: list[Waiting]


def plan(store: Store, machine_files: list[MachineFile], here: Place | None) -> SyncPlan:
    ours = MachineFile("", records.tombstones(store), records.read(store))
    tombstones = reduce(Tombstones.__or__, (file.tombstones for file in machine_files), ours.tombstones)
    gone = _forgotten_ids([ours, *machine_files], tombstones)
    kept = [record for record in ours.records if record.lesson.id not in gone]
    merger, finder = _Merger(list(map(tombstones.stripped, kept))), records.ProjectFinder(store, here)
    waiting: dict[str, list[str]] = {}
    for file in machine_files:
        senders_ids = {lesson_id for record in file.records for lesson_id in record.ids}
        # What a machine derived from a forgotten lesson is held back until it has forgotten that too.
        sources = [(one.lesson.id, [*one.lesson.made_from, one.lesson.merged_into]) for one in file.records]
        held_back = _with_linked(gone - file.tombstones.ids, sources)
        # The live ones first, so that two machines pair the same duplicates.
        for record in sorted(file.records, key=lambda record: not record.lesson.live):
            versions = merger.with_ids(record.ids)
            if record.lesson.id in gone or (not versions and record.lesson.id in held_back):
                continue
            project = finder.find(record.project) if record.project and not versions else None
            if record.project and not versions and project is None:
                waiting[record.lesson.id] = record.project
            else:
                incoming = IncomingLesson(tombstones.stripped(record), file.machine, project, is_new=True)
                merger.add(incoming, versions or merger.with_same_words(record, senders_ids))
    return SyncPlan(
        tombstones,
        [record for record in ours.records if record.lesson.id in gone],
        [record for record in kept if tombstones.stripped(record) != record],
        merger.changed(),
        merger.current_ids,
        _by_project([names for lesson_id, names in waiting.items() if lesson_id not in merger.current_ids]),
    )


def _by_project(lessons_projects: list[list[str]]) -> list[Waiting]:
    groups = defaultdict(list)
    for names in lessons_projects:
        groups[records.label(names)].append(names)
    return [
        Waiting(label, len(group), sorted(set().union(*group))) for label, group in sorted(groups.items())
    ]


def _forgotten_ids(machine_files: list[MachineFile], tombstones: Tombstones) -> set[str]:
    """Return all ids of the forgotten lessons, and of other machines' lessons with the same text."""
    if not tombstones.ids:
        return set()
    same_text, taught_since, aliases = set[str](), set[str](), []
    for file in machine_files:
        for record in file.records:
            aliases += [(lesson_id, record.ids) for lesson_id in record.ids]
            if at := tombstones.forgotten_at(record):
                # If the machine already had the tombstone, its lesson is newer, whatever its clock says.
                is_newer = file.tombstones.forgotten_at(record) >= at or record.taught_at > at
                (taught_since if is_newer else same_text).update(record.ids)
    return _with_linked(tombstones.ids | (same_text - taught_since), aliases)


def _with_linked(ids: set[str], links: list[tuple[str, list[str]]]) -> set[str]:
    """Add each lesson that links to one of the ids, directly or indirectly."""
    while more := {lesson_id for lesson_id, linked in links if not ids.isdisjoint(linked)} - ids:
        ids = ids | more
    return ids


class _Merger:
    """This machine's lessons in memory, as the other machines' versions are merged into them."""

    def __init__(self, ours: list[Record]) -> None:
        self.current_ids: dict[str, str] = {}
        self._ours = {record.lesson.id: record for record in ours}
        self._entries: dict[str, IncomingLesson] = {}
        self._by_wording: dict[int, set[str]] = defaultdict(set)
        for record in ours:
            self._put(IncomingLesson(record))

    def with_ids(self, ids: list[str]) -> list[IncomingLesson]:
        current = {self.current_ids[lesson_id] for lesson_id in ids if lesson_id in self.current_ids}
        return [self._entries[lesson_id] for lesson_id in sorted(current)]

    def with_same_words(self, record: Record, senders_ids: set[str]) -> list[IncomingLesson]:
        """Find at most one lesson that was learned separately: one has the text that the other has or had.

        If the sender has both, they stay separate, such as a lesson and its newer version.
        """
        key, names = wording_key(record.lesson.text), set(records.identities(record.project))
        ids = [lesson_id for wording in record.wordings for lesson_id in self._by_wording[wording]]
        found = [
            entry
            for entry in self.with_ids(ids)
            if senders_ids.isdisjoint(entry.record.ids)
            and not names.isdisjoint(records.identities(entry.record.project))
            and (key in entry.record.wordings or wording_key(entry.record.lesson.text) in record.wordings)
        ]
        found.sort(key=lambda entry: not entry.record.lesson.live)
        found.sort(key=lambda entry: wording_key(entry.record.lesson.text) != key)
        return found[:1]

    def add(self, incoming: IncomingLesson, versions: list[IncomingLesson]) -> None:
        """Merge a lesson with the known versions of it."""
        if not versions:
            self._put(incoming)
            return
        first, *rest = sorted(versions, key=lambda entry: entry.is_new)
        merged = reduce(records.merge, (entry.record for entry in [first, *rest, incoming]))
        if merged != first.record:
            for entry in versions:
                del self._entries[entry.record.lesson.id]
            self._put(replace(first, record=merged, machine=incoming.machine))

    def changed(self) -> list[IncomingLesson]:
        for entry in self._entries.values():
            entry.record = records.relinked(entry.record, self.current_ids)
        return [entry for key, entry in self._entries.items() if entry.record != self._ours.get(key)]

    def _put(self, entry: IncomingLesson) -> None:
        record = entry.record
        self._entries[record.lesson.id] = entry
        self.current_ids.update(dict.fromkeys(record.ids, record.lesson.id))
        for wording in record.wordings:
            self._by_wording[wording].add(record.lesson.id)


def apply(store: Store, planned: SyncPlan) -> None:
    """Store the lessons that a plan adds or changes."""
    clones = {one.project.root: one.project for one in planned.incoming if isinstance(one.project, Place)}
    project_ids = {root: store.projects.ensure(place).id for root, place in clones.items()}
    names = records.project_names(store)

    def store_lesson(incoming: IncomingLesson) -> None:
        # Read again, since the user may have decided something while the plan was made.
        ours = records.read(store, incoming.record.ids, names)
        merged = records.relinked(reduce(records.merge, [*ours, incoming.record]), planned.current_ids)
        project = incoming.project
        project_id = project_ids[project.root] if isinstance(project, Place) else project
        _store(store, merged, ours, project_id, incoming.machine)

    oldest_first = sorted(planned.incoming, key=lambda entry: entry.record.lesson.created_at)
    store.database.in_turns(oldest_first, store_lesson)
    if planned.incoming:
        succession.merge_active_duplicates(store)
        publish(store)


def _store(store: Store, merged: Record, ours: list[Record], project_id: str | None, machine: str) -> None:
    ledger, lesson = changes.Ledger(store, changes.SYNC), replace(merged.lesson, project_id=project_id)
    notes = [f"from {machine}"] if machine else []
    stored = store.lessons.several(record.lesson.id for record in ours)
    if stored:
        _keep_local_state(lesson, stored[0])
    for old in stored:
        if old.id != lesson.id:
            _change_id(store, old, lesson)
            notes.append(f"learned here as {old.id}")
        if old.text != lesson.text:
            notes.append(f"text was: {old.text}")
    last_change = merged.history[-1].at if merged.history else ledger.now
    lesson.confidence = confidence.as_of(lesson, ledger.now if lesson.live else last_change)
    known = {astuple(change) for record in ours for change in record.history}
    for change in merged.history:
        if astuple(change) not in known:
            store.history.add(lesson.id, change)
    if [record.lesson for record in ours] == [merged.lesson]:
        store.lessons.save(lesson)
    else:
        ledger.record(lesson, "sync", "; ".join(notes))
    Syncing(store.database).add_wordings(lesson.id, merged.wordings)
    store.lessons.add_evidence(lesson.id, [replace(quote, message=quote.quote) for quote in merged.quotes])
    if confirmed := [quote.event_key for quote in merged.quotes if quote.confirmed and quote.event_key]:
        store.lessons.mark_confirmed(confirmed)


def _keep_local_state(lesson: Lesson, stored: Lesson) -> None:
    for name in changes.LOCAL:
        setattr(lesson, name, getattr(stored, name))
    is_still_stale = stored.attention == "stale" and all(
        changes.part_values(changes.as_shared(stored), part) == changes.part_values(lesson, part)
        for part in ("status", "wording")
    )
    if is_still_stale:
        lesson.status, lesson.attention = stored.status, stored.attention
    else:
        lesson.withheld = False


def _change_id(store: Store, old: Lesson, lesson: Lesson) -> None:
    """Move all that belongs to a lesson to its new id. Its files are then rendered again."""
    drafts.remove_own_files(store, old)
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
