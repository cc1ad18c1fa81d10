"""The data that is synced: lessons as records, tombstones of what was forgotten, and project names.

Merging records is commutative and idempotent, so the machines converge even if files arrive late or twice.
"""

import os
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from operator import attrgetter
from pathlib import Path

import msgspec
from msgspec import Struct
from msgspec.structs import astuple, replace

from observer.core.model import Change, Evidence, Kind, Lesson, Project, digest
from observer.core.project import Place, locate, may_be_mount
from observer.lessons import changes, projects
from observer.lessons import forget as forgetting
from observer.lessons.render.publish import publish
from observer.store.changes import Syncing
from observer.store.lessons import Filter, evidence_key
from observer.store.store import Store

ProjectNames = dict[str, list[str]]  # by project id
BLANK = Lesson(id="", project_id=None, kind=Kind.RULE, text="", created_at=0)  # the defaults
_LOCAL_BLANKED = {name: getattr(BLANK, name) for name in changes.LOCAL}
_QUOTE_ORDER = attrgetter("at", "session", "quote")
# Across machines a project is identified by its origin or, if it has none, by its folder.
_ORIGIN, _PATH = "origin:", "path:"
_MERGED = "merged:"  # before each name of the projects that the user has merged into one


class Record(Struct):
    """A lesson with all that is synced of it."""

    lesson: Lesson  # with the fields of `changes.LOCAL` blank
    project: list[str] = []  # its names; none for a global lesson
    wordings: list[int] = []  # the hashes of every text that it has had
    quotes: list[Evidence] = []  # without the conversation around them
    history: list[Change] = []

    @property
    def ids(self) -> list[str]:
        return [self.lesson.id, *self.lesson.former_ids]

    @property
    def taught_at(self) -> float:
        """When the user last taught it. An import or an agent's proposal does not count."""
        added = [change.at for change in self.history if (change.actor, change.action) == ("user", "queue")]
        return max([*added, *(quote.at for quote in self.quotes if quote.role == "user")], default=0.0)


def read(store: Store, ids: list[str] | None = None, names: ProjectNames | None = None) -> list[Record]:
    """Return this machine's lessons with these ids, or all. A caller in a loop passes `project_names`."""
    lessons = store.lessons.find(Filter(), "newest") if ids is None else store.lessons.several(ids)
    table, names = Syncing(store.database), names or project_names(store)
    evidence, histories, wordings = table.evidence(ids), table.history(ids), table.wordings(ids)
    found = []
    for lesson in sorted(lessons, key=attrgetter("id")):
        history = histories.get(lesson.id, [])
        decided = dict(sorted((lesson.decided or changes.stamps_from_history(lesson, history)).items()))
        quotes = (replace(quote, confirmed=bool(quote.confirmed)) for quote in evidence.get(lesson.id, []))
        record = Record(
            replace(changes.as_shared(lesson), decided=decided, **_LOCAL_BLANKED),
            names.get(lesson.project_id, [f"id:{lesson.project_id}"]) if lesson.project_id else [],
            wordings.get(lesson.id, []),
            sorted(quotes, key=_QUOTE_ORDER),
            list(filter(_is_synced, history)),
        )
        found.append(record)
    return found


def infer_sources(records: list[Record]) -> None:
    """Set `made_from` and `copied_from`, which releases before 0.3 did not store, from links and history."""
    transfers = []  # when quotes were copied, from which lesson, to which, and whether by a merge
    for record in records:
        lesson = record.lesson
        sources = {*lesson.made_from, *lesson.replaces, lesson.promoted_from}
        for line in record.history:
            if line.action in ("evolve", "promote", "keep both") and line.cause.startswith("made from "):
                sources.update(line.cause.removeprefix("made from ").split(", "))
            elif line.action == "merge" and line.cause.startswith(("the same as ", "covered by ")):
                transfers.append((line.at, lesson.id, line.cause.rpartition(" ")[2], True))
        lesson.made_from = sorted(sources - {""})
        transfers += [(lesson.created_at, source, lesson.id, False) for source in lesson.made_from]
    by_id = {lesson_id: record for record in records for lesson_id in record.ids}
    merges = {(giver, taker) for _, giver, taker, is_merge in transfers if is_merge}
    had: set[tuple[str, int]] = set()
    for _, giver, taker, is_merge in sorted(transfers):
        # Of two that were merged both ways, a quote may be either's. Unmarked, it is forgotten with either.
        if giver not in by_id or taker not in by_id or (is_merge and (taker, giver) in merges):
            continue
        given = {evidence_key(quote): quote.copied_from for quote in by_id[giver].quotes}
        had.update((giver, key) for key in given)
        for quote in by_id[taker].quotes:
            if (key := evidence_key(quote)) in given and (taker, key) not in had:
                had.add((taker, key))
                quote.copied_from = given[key] or (giver if is_merge else "")


def _is_synced(change: Change) -> bool:
    """Each machine computes decay, staleness and moves itself. Syncing them would only cause churn."""
    is_decay = (change.actor, change.action) == ("daemon", "decay")
    return change.actor != changes.SYNC and not is_decay and change.action not in ("stale", "doubt", "move")


def merge(ours: Record, theirs: Record) -> Record:
    """Take each part from the version that decided it last, and all quotes and history of both."""
    if ours == replace(theirs, project=ours.project):  # each machine has its own path for a project
        return ours
    lesson, other = replace(ours.lesson), theirs.lesson
    lesson.id, *lesson.former_ids = sorted({*ours.ids, *theirs.ids})
    lesson.created_at = min(lesson.created_at, other.created_at)
    lesson.made_from = sorted({*lesson.made_from, *other.made_from})
    for part, fields in changes.PARTS.items():
        if _rank(other, part) > _rank(ours.lesson, part):
            for name in fields:
                setattr(lesson, name, getattr(other, name))
            if part in other.decided:
                lesson.decided = dict(sorted((lesson.decided | {part: other.decided[part]}).items()))
    quotes = {_QUOTE_ORDER(quote): quote for quote in ours.quotes}
    for quote in theirs.quotes:
        own = quotes.get(_QUOTE_ORDER(quote), quote)
        confirmed, copied_from = own.confirmed or quote.confirmed, min(own.copied_from, quote.copied_from)
        quotes[_QUOTE_ORDER(quote)] = replace(own, confirmed=confirmed, copied_from=copied_from)
    known = set(map(astuple, ours.history))
    history = ours.history + [change for change in theirs.history if astuple(change) not in known]
    return Record(
        lesson,
        ours.project,
        sorted({*ours.wordings, *theirs.wordings}),
        sorted(quotes.values(), key=_QUOTE_ORDER),
        sorted(history, key=attrgetter("at")),
    )


def _rank(lesson: Lesson, part: str) -> tuple[changes.Stamp, int, bytes]:
    """Between equal stamps the longer version wins. Any tie-break works if all machines use it."""
    # A default of 0 is 0.0 once it has been stored.
    values = [
        float(value) if isinstance(value, int) else value for value in changes.part_values(lesson, part)
    ]
    content = msgspec.json.encode(values, order="sorted")
    return lesson.decided.get(part, changes.NEVER), len(content), content


def relinked(record: Record, current_ids: Mapping[str, str]) -> Record:
    """Return the record with its links to other lessons changed to the ids that those have now."""
    lesson = replace(record.lesson)

    def renamed(*ids: str) -> list[str]:
        current = dict.fromkeys(current_ids.get(linked, linked) for linked in ids)
        return [linked for linked in current if linked != lesson.id]

    lesson.conflicts_with, lesson.replaces = renamed(*lesson.conflicts_with), renamed(*lesson.replaces)
    lesson.made_from = sorted(renamed(*lesson.made_from))
    for name in ("refines", "merged_into", "promoted_from"):
        setattr(lesson, name, "".join(renamed(getattr(lesson, name))))
    return replace(record, lesson=lesson)


# Tombstones


class Tombstones(Struct):
    """Ids and hashes of what was forgotten on any machine, so that all machines delete it for good."""

    ids: set[str] = set()
    # A text in a project, and when it was forgotten. Another machine may know it under an id of its own.
    wordings: dict[str, float] = {}
    parts: set[int] = set()  # quotes and lines of history

    def __or__(self, other: "Tombstones") -> "Tombstones":
        later = {key: at for key, at in other.wordings.items() if at > self.wordings.get(key, 0)}
        return Tombstones(self.ids | other.ids, self.wordings | later, self.parts | other.parts)

    def forgotten_at(self, record: Record) -> float:
        """Return when a lesson with one of these wordings was last forgotten in this project; 0 for never."""
        keys = _wording_keys(record.project, record.wordings)
        return max((self.wordings.get(key, 0.0) for key in keys), default=0.0)

    def stripped(self, record: Record) -> Record:
        """Return the record without its forgotten quotes and lines of history."""
        if not self.parts:
            return record
        quotes = [quote for quote in record.quotes if evidence_key(quote) not in self.parts]
        history = [change for change in record.history if _change_key(change) not in self.parts]
        return replace(record, quotes=quotes, history=history)


def tombstones(store: Store) -> Tombstones:
    return msgspec.convert(store.meta.get("sync_tombstones", {}), Tombstones)


def add_tombstones(store: Store, more: Tombstones) -> None:
    with store.transaction():
        known = tombstones(store)
        if known | more != known:
            store.meta.set("sync_tombstones", known | more)


def forgotten_among(store: Store, project_id: str, keys: Iterable[int]) -> set[int]:
    """Return those hashes of wordings or block lines that were forgotten in this project, on any machine."""
    forgotten = tombstones(store).wordings.keys()
    names = project_names(store).get(project_id, []) if forgotten else []
    return {key for key in keys if not forgotten.isdisjoint(_wording_keys(names, [key]))}


def forget(store: Store, plan: forgetting.ForgetPlan, now: float | None) -> list[str]:
    """Execute a plan, with tombstones for all that it removes. Return the deleted texts.

    `now` is None if another machine did the forgetting: its timestamp is then kept.
    """
    known, added = tombstones(store), Tombstones()
    for record in read(store, [lesson.id for lesson in plan.lessons]):
        added.ids.update(record.ids)
        if now is not None:
            for key in _wording_keys(record.project, record.wordings):
                added.wordings[key] = max(now, known.wordings.get(key, 0) + changes.TICK_SECS)
    with store.transaction():
        add_tombstones(store, added)
        forgetting.begin(store, plan)
    return finish_forget(store)


def finish_forget(store: Store) -> list[str]:
    """Finish a forget, if one has begun. Return the deleted texts."""
    if not (job := forgetting.load_job(store)):
        return []
    planned = {lesson.id for lesson in job.plan.lessons} if job.plan else set()
    before = read(store)
    texts = [*(job.words or []), *(record.lesson.text for record in before if record.lesson.id in planned)]

    def add_tombstones_for_parts() -> None:
        after = read(store)
        quotes = {evidence_key(quote): quote.quote for record in before for quote in record.quotes}
        lost_quotes = quotes.keys() - {evidence_key(quote) for record in after for quote in record.quotes}
        staying = (record for record in before if record.lesson.id not in planned)
        lines = {_change_key(change) for record in staying for change in record.history}
        lost_lines = lines - {_change_key(change) for record in after for change in record.history}
        add_tombstones(store, Tombstones(parts=lost_quotes | lost_lines))
        texts.extend(quotes[key] for key in lost_quotes)

    forgetting.finish(store, add_tombstones_for_parts)
    return texts


def remove_parts(store: Store, record: Record, forgotten: Tombstones) -> None:
    """Delete a lesson's quotes and lines of history that were forgotten on another machine."""
    with store.transaction():
        store.lessons.withdraw_evidence(record.lesson.id, forgotten.parts)
        for change in record.history:
            if _change_key(change) in forgotten.parts:
                Syncing(store.database).remove_change(record.lesson.id, change)
        store.history.erase_old_values(record.lesson.id)


def _wording_keys(names: list[str], wordings: list[int]) -> list[str]:
    return [str(digest(name, wording)) for name in identities(names) for wording in wordings]


def _change_key(change: Change) -> int:
    return digest(change.at, change.action, change.cause)


# Project names


def project_names(store: Store) -> ProjectNames:
    """Return each project's names, its present origin first. Its folder says where to look for a clone."""
    names, merged = defaultdict(list), defaultdict(list)
    for key, project_id in sorted(store.projects.by_key().items()):
        if key.startswith(_ORIGIN):
            names[project_id].append(key)
        elif key.startswith(_MERGED):
            merged[project_id].append(key)
    home = Path.home().resolve()
    for project in store.projects.all():
        found = names[project.id]
        if len(found) > 1:  # it was renamed, or another was merged into it
            present = _ORIGIN + locate(project.path).origin
            found.sort(key=lambda name: name != present)
        found += [*merged[project.id], _PATH + project.path]
        if Path(project.path).is_relative_to(home):
            found.append(f"{_PATH}{'~' / Path(project.path).relative_to(home)}")
    return dict(names)


def identities(names: Sequence[str]) -> Sequence[str]:
    """Return the names that identify a project across machines. For global lessons it is the empty one."""
    return [name for name in names if name.startswith(_ORIGIN)] or names or [""]


def label(names: list[str]) -> str:
    """Return a project's name for people: its origin, or else its folder, from ~ if possible."""
    if not names:
        return "global"
    name = names[0] if names[0].startswith(_ORIGIN) else names[-1]
    return name.partition(":")[2]


def note_merge(store: Store, source: Project, target: Project) -> None:
    """Record that the user is about to merge two projects, so that the other machines do the same."""
    names = project_names(store)
    for project in (source, target):
        # A container's folder may contain another repository on another machine.
        is_local = not os.path.isdir(project.path) and may_be_mount(project.path)
        own = [name for name in identities(names[project.id]) if name.startswith(_ORIGIN) or not is_local]
        store.projects.add_keys(project.id, [_MERGED + name.removeprefix(_MERGED) for name in own])


def follow_project_merges(store: Store, their_projects: Iterable[Sequence[str]]) -> None:
    """Merge the projects that the user has merged on another machine."""
    before = project_names(store)
    for names in their_projects:
        if not (merged := {name.removeprefix(_MERGED) for name in names if name.startswith(_MERGED)}):
            continue
        ours = {
            project_id: {name.removeprefix(_MERGED) for name in identities(own)}
            for project_id, own in project_names(store).items()
        }
        parts = [project for project in store.projects.all() if ours[project.id] & merged]
        if not parts:
            continue
        # Merge in the same direction as the other machine did.
        target, *sources = sorted(parts, key=lambda project: identities(names)[0] not in ours[project.id])
        for source in sources:
            if (source.enabled is False) == (target.enabled is False):
                projects.merge(store, source, target)
            else:  # only the user may merge a disabled project with an enabled one
                store.projects.relate(source, target, "you merged them on another machine", is_sure=True)
        keys = [_MERGED + name for name in merged] + [name for name in merged if name.startswith(_ORIGIN)]
        store.projects.add_keys(target.id, [key for key in keys if not store.projects.by_keys([key])])
    if project_names(store) != before:
        publish(store)


class ProjectFinder:
    """Finds on this machine the project that another machine names."""

    def __init__(self, store: Store, here: Place | None) -> None:
        self._here = here
        known = project_names(store).items()
        self._ids = {name: project_id for project_id, names in known for name in identities(names)}
        self._clone = cache(self._find_clone)

    def find(self, names: list[str]) -> str | Place | None:
        """Return the id of a known project; else a clone that is no project yet; else None."""
        known = (self._ids[name] for name in identities(names) if name in self._ids)
        return next(known, None) or self._clone(*names)

    def _find_clone(self, *names: str) -> Place | None:
        paths = [os.path.expanduser(name.removeprefix(_PATH)) for name in names if name.startswith(_PATH)]
        folders = [os.path.realpath(path) for path in paths if os.path.isabs(path) and os.path.isdir(path)]
        places = filter(None, [self._here, *map(locate, folders)])
        if any(name.startswith(_ORIGIN) for name in names):
            return next((place for place in places if _ORIGIN + place.origin in names), None)
        return next((place for place in places if not place.origin and place.root in folders), None)
