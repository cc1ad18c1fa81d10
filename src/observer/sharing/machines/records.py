"""A lesson as it travels between machines, and the merge of two versions of it.

The merge gives the same result in any order and however often it is repeated, so the machines agree in the
end whatever the carrier delays or repeats.
"""

from collections.abc import Mapping

import msgspec
from msgspec import Struct
from msgspec.structs import astuple, replace

from observer.core.model import Change, Evidence, Kind, Lesson, digest
from observer.lessons import changes as lessons_changes
from observer.sharing.machines import project_names
from observer.store.changes import Syncing
from observer.store.lessons import Filter
from observer.store.store import Store


class Quote(Struct, frozen=True, omit_defaults=True):
    """Evidence without the conversation around it."""

    at: float
    session: str
    quote: str
    role: str
    event_key: int | None = None
    confirmed: bool = False

    @property
    def key(self) -> int:
        return digest(self.session, self.at, self.quote)

    def as_evidence(self) -> Evidence:
        return Evidence(
            self.quote, self.role, self.session, self.at, self.quote, "", self.event_key, self.confirmed
        )


class Record(Struct):
    lesson: Lesson  # with the fields of `stamps.LOCAL` blank
    project: list[str]  # its names, from project_names.py; none for a global lesson
    wordings: list[int]  # the hashes of every text that it has had
    quotes: list[Quote]
    history: list[Change]

    @property
    def ids(self) -> list[str]:
        return [self.lesson.id, *self.lesson.former_ids]

    @property
    def taught_at(self) -> float:
        """When the user last taught it. An import or an agent's proposal is no teaching."""
        added = [one.at for one in self.history if (one.actor, one.action) == ("user", "queue")]
        return max([*added, *(one.at for one in self.quotes if one.role == "user")], default=0.0)


BLANK = Lesson(id="", project_id=None, kind=Kind.RULE, text="", created_at=0)  # the defaults
_NOT_SHARED = {name: getattr(BLANK, name) for name in lessons_changes.LOCAL}


def change_key(change: Change) -> int:
    return digest(change.at, change.action, change.cause)


def read(store: Store, ids: list[str] | None = None) -> list[Record]:
    """This machine's lessons with these ids, or all."""
    table = Syncing(store.database)
    lessons = store.lessons.find(Filter(), "newest") if ids is None else store.lessons.several(ids)
    if not lessons:
        return []
    evidence, history, wordings = table.evidence(ids), table.history(ids), table.wordings(ids)
    names = project_names.of_all(store)
    found = []
    for lesson in lessons:
        changes = history.get(lesson.id, [])
        decided = dict(sorted((lesson.decided or lessons_changes.from_history(lesson, changes)).items()))
        quotes = [
            Quote(one.at, one.session, one.quote, one.role, one.event_key, bool(one.confirmed))
            for one in evidence.get(lesson.id, [])
        ]
        found.append(
            Record(
                replace(lessons_changes.as_shared(lesson), decided=decided, **_NOT_SHARED),
                names.get(lesson.project_id, [f"id:{lesson.project_id}"]) if lesson.project_id else [],
                wordings.get(lesson.id, []),
                _in_order(quotes),
                list(filter(_travels, changes)),
            )
        )
    return sorted(found, key=lambda record: record.lesson.id)


def merge(ours: Record, theirs: Record) -> Record:
    """Each part from the version that decided it last, and all quotes and history of both."""
    if ours == theirs:
        return ours
    first, *former = sorted({*ours.ids, *theirs.ids})
    created_at = min(ours.lesson.created_at, theirs.lesson.created_at)
    lesson = replace(ours.lesson, id=first, former_ids=former, created_at=created_at)
    decided = dict(lesson.decided)
    for part, fields in lessons_changes.PARTS.items():
        if _rank(theirs.lesson, part) > _rank(ours.lesson, part):
            for name in fields:
                setattr(lesson, name, getattr(theirs.lesson, name))
            if part in theirs.lesson.decided:
                decided[part] = theirs.lesson.decided[part]
    lesson.decided = dict(sorted(decided.items()))
    # The confirmed copy of a quote comes last, and so stays.
    quotes = {
        (one.at, one.session, one.quote): one
        for one in sorted(theirs.quotes + ours.quotes, key=lambda one: one.confirmed)
    }
    known = set(map(astuple, ours.history))
    history = ours.history + [one for one in theirs.history if astuple(one) not in known]
    return Record(
        lesson,
        ours.project,
        sorted({*ours.wordings, *theirs.wordings}),
        _in_order(list(quotes.values())),
        sorted(history, key=lambda one: one.at),
    )


def relinked(record: Record, present_ids: Mapping[str, str]) -> Record:
    """The record, naming other lessons by the ids that they have now."""
    lesson = record.lesson

    def renamed(ids: list[str]) -> list[str]:
        present = dict.fromkeys(present_ids.get(one, one) for one in ids)
        return [one for one in present if one != lesson.id]

    links: dict[str, object] = {
        name: renamed(getattr(lesson, name)) for name in ("conflicts_with", "replaces")
    }
    for name in ("refines", "merged_into", "promoted_from"):
        links[name] = "".join(renamed([getattr(lesson, name)]))
    return replace(record, lesson=replace(lesson, **links))


def _rank(lesson: Lesson, part: str) -> tuple[lessons_changes.Stamp, int, bytes]:
    """Where nobody has decided, the fuller version wins: any rule will do that all machines share."""
    # A default of 0 is 0.0 once it has been stored.
    values = [float(one) if isinstance(one, int) else one for one in lessons_changes.values(lesson, part)]
    content = msgspec.json.encode(values, order="sorted")
    return lesson.decided.get(part, lessons_changes.NEVER), len(content), content


def _in_order(quotes: list[Quote]) -> list[Quote]:
    return sorted(quotes, key=lambda one: (one.at, one.session, one.quote))


def _travels(change: Change) -> bool:
    """Each machine works out decay, stale answers and moves for itself. They would only churn the files."""
    is_routine = change.action in ("stale", "move") or (change.actor, change.action) == ("daemon", "decay")
    return change.actor != lessons_changes.SYNC and not is_routine
