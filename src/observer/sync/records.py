"""What was forgotten on any machine, as ids and hashes, so that it goes everywhere and does not return."""

import os
from collections import defaultdict
from collections.abc import Iterable, Mapping
from pathlib import Path

import msgspec
from msgspec import Struct
from msgspec.structs import astuple, replace

from observer.core.model import Change, Evidence, Kind, Lesson, Project, digest
from observer.core.project import Place, locate, may_be_mount
from observer.lessons import changes as lessons_changes
from observer.lessons import forget as lessons_forget
from observer.lessons import projects
from observer.lessons.render.publish import publish
from observer.store.changes import Syncing
from observer.store.lessons import Filter
from observer.store.store import Store

# How one machine names a project to another: by its origin or, if it has none, by its folder.
_ORIGIN, _PATH = "origin:", "path:"
_MERGED = "merged:"  # before each name of the projects that the user has merged into one


def of_all(store: Store) -> dict[str, list[str]]:
    """Each project's names, its present origin first. Its folder says where to look for a clone."""
    names, merged = defaultdict(list), defaultdict(list)
    for key, project_id in sorted(store.projects.by_key().items()):
        if key.startswith(_ORIGIN):
            names[project_id].append(key)
        elif key.startswith(_MERGED):
            merged[project_id].append(key)
    for project in store.projects.all():
        if len(found := names[project.id]) > 1:  # it was renamed, or another was merged into it
            present = _ORIGIN + locate(project.path).origin
            found[:] = [one for one in found if one == present] + [one for one in found if one != present]
        found += [*merged[project.id], _PATH + project.path]
        if Path(project.path).is_relative_to(home := Path.home().resolve()):
            found.append(f"{_PATH}{'~' / Path(project.path).relative_to(home)}")
    return dict(names)


def identities(names: list[str]) -> list[str]:
    """The names that prove two projects to be one. The global lessons have the empty one."""
    return [name for name in names if name.startswith(_ORIGIN)] or names or [""]


def label(names: list[str]) -> str:
    """Its origin, or else its folder, from ~ if possible."""
    if not names:
        return "global"
    name = names[0] if names[0].startswith(_ORIGIN) else names[-1]
    return name.partition(":")[2]


def note_merge(store: Store, source: Project, target: Project) -> None:
    """Call it before the user's merge, so that the project's lessons carry it to the other machines."""
    names = of_all(store)
    for one in (source, target):
        # A container's folder may hold another repository on another machine.
        is_local = not os.path.isdir(one.path) and may_be_mount(one.path)
        own = [name for name in identities(names[one.id]) if name.startswith(_ORIGIN) or not is_local]
        store.projects.add_keys(one.id, [_MERGED + name.removeprefix(_MERGED) for name in own])


def follow_merges(store: Store, named: list[list[str]]) -> bool:
    """Merge here what the user merged elsewhere, and say whether anything changed."""
    before = of_all(store)
    for names in named:
        if not (merged := {name.removeprefix(_MERGED) for name in names if name.startswith(_MERGED)}):
            continue
        ours = {
            project_id: {name.removeprefix(_MERGED) for name in identities(own)}
            for project_id, own in of_all(store).items()
        }
        parts = [one for one in store.projects.all() if ours[one.id] & merged]
        parts.sort(key=lambda one: identities(names)[0] not in ours[one.id])  # the one that stayed there
        for part in parts[1:]:
            if (part.enabled is False) == (parts[0].enabled is False):
                projects.merge(store, part, parts[0])
            else:  # what is disabled here is for the user to change here
                store.projects.relate(part, parts[0], "you merged them on another machine", is_sure=True)
        if parts:
            keys = [*(_MERGED + name for name in merged), *(n for n in merged if n.startswith(_ORIGIN))]
            store.projects.add_keys(parts[0].id, [key for key in keys if not store.projects.by_keys([key])])
    if is_changed := of_all(store) != before:
        publish(store)
    return is_changed


class Finder:
    """Finds on this machine the project that another one names."""

    def __init__(self, store: Store, here: Place | None) -> None:
        self._here = here
        self._known = {
            name: project_id for project_id, names in of_all(store).items() for name in identities(names)
        }
        self._found: dict[tuple[str, ...], str | Place | None] = {}

    def find(self, names: list[str]) -> str | Place | None:
        """The id of a known project; else a clone that is no project yet; else None."""
        if (key := tuple(names)) not in self._found:
            known = next((self._known[name] for name in identities(names) if name in self._known), None)
            self._found[key] = known or self._clone(names)
        return self._found[key]

    def _clone(self, names: list[str]) -> Place | None:
        folders = [os.path.expanduser(name.removeprefix(_PATH)) for name in names if name.startswith(_PATH)]
        folders = [os.path.realpath(one) for one in folders if os.path.isabs(one) and os.path.isdir(one)]
        has_origin = any(name.startswith(_ORIGIN) for name in names)
        for place in filter(None, [self._here, *map(locate, folders)]):
            if _ORIGIN + place.origin in names if has_origin else not place.origin and place.root in folders:
                return place
        return None


# A lesson as it travels between machines, and the merge of two versions of it.
#
# The merge gives the same result in any order and however often it is repeated, so the machines agree in the
# end whatever the carrier delays or repeats.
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
    names = of_all(store)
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
        history = [one for one in record.history if change_key(one) not in self.parts]
        return replace(record, quotes=quotes, history=history)


def load(store: Store) -> Tombstones:
    return msgspec.convert(store.meta.get("sync_tombstones", {}), Tombstones)


def add(store: Store, more: Tombstones) -> None:
    with store.transaction():
        store.meta.set("sync_tombstones", load(store) | more)


def has_wording(store: Store, project_id: str, key: int) -> bool:
    """Whether a lesson of this project with that wording or line was forgotten on any machine."""
    forgotten = load(store).wordings
    names = of_all(store).get(project_id, []) if forgotten else []
    return any(str(digest(name, key)) in forgotten for name in identities(names))


def forget(store: Store, plan: lessons_forget.ForgetPlan, now: float | None) -> list[str]:
    """Carry out a plan, with tombstones for all that it takes. Return the texts that are gone.

    `now` is None if another machine did the forgetting: then its time stands.
    """
    gone, known = read(store, [lesson.id for lesson in plan.lessons]), load(store)
    wordings = {
        key: max(now, known.wordings.get(key, 0) + lessons_changes.TICK_SECS)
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
    before = read(store)
    texts = [*(job.words or []), *(record.lesson.text for record in before if record.lesson.id in planned)]

    def note_lost_parts() -> None:
        after = read(store)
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
            if change_key(change) in tombstones.parts:
                table.remove_change(lesson_id, change)
        table.drop_undo(lesson_id)  # it holds earlier versions
        store.lessons.add_evidence(lesson_id, [])  # which counts its sessions again


def _wording_keys(record: Record) -> list[str]:
    names = identities(record.project)
    return [str(digest(name, key)) for name in names for key in record.wordings]


def _change_keys(found: Iterable[Record]) -> set[int]:
    return {change_key(one) for record in found for one in record.history}
