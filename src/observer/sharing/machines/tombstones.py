"""What was forgotten on any machine, as ids and hashes, so that it goes everywhere and does not return."""

from collections.abc import Iterable

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from observer.core.model import digest
from observer.lessons import changes
from observer.lessons import forget as lessons_forget
from observer.sharing.machines import project_names, records
from observer.sharing.machines.records import Record
from observer.store.changes import Syncing
from observer.store.store import Store


class Tombstones(Struct):
    ids: set[str] = set()
    # A text in a project, and when it was forgotten. Another machine may know it under an id of its own.
    wordings: dict[str, float] = {}
    parts: set[int] = set()  # quotes and lines of history

    def __or__(self, other: "Tombstones") -> "Tombstones":
        wordings = self.wordings | {
            key: at for key, at in other.wordings.items() if at > self.wordings.get(key, 0)
        }
        return Tombstones(self.ids | other.ids, wordings, self.parts | other.parts)

    def forgotten_at(self, record: Record) -> float:
        """When a lesson with one of these wordings was last forgotten in this project; 0 for never."""
        return max((self.wordings.get(key, 0.0) for key in _wording_keys(record)), default=0.0)

    def stripped(self, record: Record) -> Record:
        """The record without its forgotten quotes and lines of history."""
        if not self.parts:
            return record
        quotes = [one for one in record.quotes if one.key not in self.parts]
        history = [one for one in record.history if records.change_key(one) not in self.parts]
        return replace(record, quotes=quotes, history=history)


def load(store: Store) -> Tombstones:
    return msgspec.convert(store.meta.get("sync_tombstones", {}), Tombstones)


def add(store: Store, more: Tombstones) -> None:
    with store.transaction():
        store.meta.set("sync_tombstones", load(store) | more)


def has_wording(store: Store, project_id: str, key: int) -> bool:
    """Whether a lesson of this project with that wording or line was forgotten on any machine."""
    forgotten = load(store).wordings
    names = project_names.of_all(store).get(project_id, []) if forgotten else []
    return any(str(digest(name, key)) in forgotten for name in project_names.identities(names))


def forget(store: Store, plan: lessons_forget.ForgetPlan, now: float | None) -> list[str]:
    """Carry out a plan, with tombstones for all that it takes. Return the texts that are gone.

    `now` is None if another machine did the forgetting: then its time stands.
    """
    gone, known = records.read(store, [lesson.id for lesson in plan.lessons]), load(store)
    wordings = {
        key: max(now, known.wordings.get(key, 0) + changes.TICK_SECS)
        for record in gone
        for key in _wording_keys(record)
        if now is not None
    }
    with store.transaction():
        add(store, Tombstones({one for record in gone for one in record.ids}, wordings))
        lessons_forget.begin(store, plan)
    return finish(store)


def finish(store: Store) -> list[str]:
    """Do what is left of a forgetting, if there is one. Return the texts that went."""
    if not (job := lessons_forget.load_job(store)):
        return []
    planned = {lesson.id for lesson in job.plan.lessons} if job.plan else set()
    before = records.read(store)
    texts = [*(job.words or []), *(record.lesson.text for record in before if record.lesson.id in planned)]

    def note_lost_parts() -> None:
        after = records.read(store)
        quotes = {one.key: one.quote for record in before for one in record.quotes}
        changes = _change_keys(record for record in before if record.lesson.id not in planned)
        lost_quotes = quotes.keys() - {one.key for record in after for one in record.quotes}
        add(store, Tombstones(parts=lost_quotes | (changes - _change_keys(after))))
        texts.extend(quotes[key] for key in lost_quotes)

    lessons_forget.finish(store, note_lost_parts)
    return texts


def remove_parts(store: Store, record: Record, tombstones: Tombstones) -> None:
    table, lesson_id = Syncing(store.database), record.lesson.id
    with store.transaction():
        for quote in record.quotes:
            if quote.key in tombstones.parts:
                table.remove_quote(lesson_id, quote.session, quote.at, quote.quote)
        for change in record.history:
            if records.change_key(change) in tombstones.parts:
                table.remove_change(lesson_id, change)
        table.drop_undo(lesson_id)  # it holds earlier versions
        store.lessons.add_evidence(lesson_id, [])  # which counts its sessions again


def _wording_keys(record: Record) -> list[str]:
    names = project_names.identities(record.project)
    return [str(digest(name, key)) for name in names for key in record.wordings]


def _change_keys(found: Iterable[Record]) -> set[int]:
    return {records.change_key(one) for record in found for one in record.history}
