"""The one way to change a lesson: with a history line, stamps for sync, an undo, and its files rendered."""

import secrets
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from observer.core import files
from observer.core.model import Change, Evidence, Guard, Kind, Lesson, Origin, Status
from observer.lessons.render import blocks, documents, drafts
from observer.lessons.render.publish import publish
from observer.store.changes import Undo, Undoable
from observer.store.lessons import evidence_key
from observer.store.store import Store

# A hybrid logical clock: the decision's place in the order, the machine's time, and the automatic changes
# since. A decision is placed after all that the lesson has, whatever the time is. A change by the curator or
# the daemon only counts up from the last decision, so it never beats one that the user made elsewhere.
Stamp = tuple[float, float, int]
NEVER: Stamp = (0.0, 0.0, 0)
TICK_SECS = 0.001
SYNC = "sync"  # the actor of a change that another machine made

# Sync and undo take each part whole, so a pin on one machine and an edit on another both last.
PARTS = {
    "status": ("status", "activated_at", "reason", "missing", "merged_into"),
    "wording": ("kind", "text", "trigger", "why", "question", "fix", "route", "files", "document"),
    "scope": ("when_paths", "when_commands"),
    "guard": ("guard",),
    "pin": ("pinned",),
    "sharing": ("personal",),
    "attention": ("attention",),
    "retraction": ("taken_back_at",),
    "settled": ("settled",),
    "confidence": ("starting_confidence", "undecayed", "idle_since", "decayed_to", "harmful"),
    "links": ("conflicts_with", "replaces", "refines", "promoted_from"),
}
LOCAL = ("project_id", "version", "confidence", "draft_taken", "withheld", "doubts")  # never synced
_PLACED = {"id", "former_ids", "made_from", "created_at", "decided", *LOCAL, *sum(PARTS.values(), ())}
PARTS["notes"] = tuple(name for name in Lesson.__struct_fields__ if name not in _PLACED)
_UNDONE_PARTS = PARTS | {"local": ("confidence", "draft_taken")}

# These stamp the status without changing it. Else two lessons merged into each other would both retire.
_AFFIRMING = ("keep", "merge")


@contextmanager
def transaction(store: Store, actor: str = "user") -> Iterator["Ledger"]:
    """Change lessons in a transaction. Their files are rendered after the outermost one commits."""
    with one_decision(store), store.transaction():
        yield Ledger(store, actor)


@contextmanager
def one_decision(store: Store) -> Iterator[None]:
    """Group transactions, so that one undo covers them and the files are rendered once, at the end."""
    is_outermost = not store.database.in_transaction
    if is_outermost:
        store.decision_id = secrets.token_hex(8)
        store.after_publishing.clear()  # those of an action that failed
    yield
    if is_outermost:
        publish(store)
        for change in store.after_publishing:
            change()


def update_each(store: Store, actor: str, ids: list[str], change: Callable[["Ledger", Lesson], None]) -> None:
    """Change many lessons in short transactions, each as it is stored once the write lock is held."""

    def update(lesson_id: str) -> None:
        if lesson := store.lessons.get(lesson_id):
            change(Ledger(store, actor), lesson)

    if ids:
        with one_decision(store):
            store.database.in_turns(ids, update)


class Ledger:
    """Saves lessons with their history lines. All that one ledger records is undone together."""

    def __init__(self, store: Store, actor: str) -> None:
        self.store, self.actor = store, actor
        self.now = time.time()
        self.notes: list[str] = []  # side effects that the user must be told of
        self.undos: dict[str, Undo] = defaultdict(Undo)  # by lesson; stored when it is next recorded
        self._action_id = f"{store.decision_id or secrets.token_hex(8)}/{secrets.token_hex(4)}"
        self._undoable_ids: set[str] = set()

    def new(
        self, project_id: str | None, kind: Kind, text: str, origin: Origin = "curated", **fields: Any
    ) -> Lesson:
        """Return a lesson with a fresh id. It is not stored until `record` is called."""
        confidence = fields.pop("confidence", 0.8 if origin == "user" else 0.5)
        # It starts with a letter, so that no shell, YAML or spreadsheet takes it for a number.
        while self.store.lessons.get(lesson_id := secrets.choice("abcdf") + secrets.token_hex(4)[1:]):
            pass
        fields |= dict.fromkeys(("confidence", "starting_confidence", "undecayed"), confidence)
        fields.update(created_at=self.now, idle_since=self.now, id=fields.get("id", lesson_id))
        return Lesson(project_id=project_id, kind=kind, text=documents.checked(text), origin=origin, **fields)

    def add_evidence(self, lesson: Lesson, evidence: Sequence[Evidence]) -> list[Evidence]:
        """Add the quotes that the lesson lacks, and return those."""
        known = set(map(evidence_key, self.store.lessons.evidence(lesson.id)))
        fresh = [item for item in evidence if evidence_key(item) not in known]
        self.undos[lesson.id].added_evidence += map(evidence_key, fresh)
        self.store.lessons.add_evidence(lesson.id, fresh)
        return fresh

    def record(
        self,
        lesson: Lesson,
        action: str,
        cause: str = "",
        *,
        undoable: bool = True,
        evidence: Sequence[Evidence] = (),
    ) -> None:
        """Save the lesson with a history line, and add `evidence`. Only the user's changes can be undone."""
        store, stored = self.store, self.store.lessons.get(lesson.id)
        lesson.made_from = sorted({*lesson.made_from, *lesson.replaces, lesson.promoted_from} - {""})
        if self.actor == SYNC:
            store.history.end_undo(lesson.id, _decided_elsewhere(stored, lesson))
        else:
            # A lesson that was made from a personal one is personal, unless the user has chosen otherwise.
            if (stored is None or (lesson.active and not stored.active)) and "sharing" not in lesson.decided:
                lesson.personal |= any(source.personal for source in store.lessons.several(lesson.made_from))
            if not lesson.active and lesson.attention != "stale":
                lesson.attention = ""
            self._stamp(stored, lesson, action)
        store.lessons.save(lesson)
        if evidence or not stored:
            self.add_evidence(lesson, evidence)
        undo = self._note_undo(stored, lesson) if undoable and self.actor == "user" else None
        change = Change(self.now, action, self.actor, cause, lesson.status, lesson.confidence)
        # Undoing a creation archives a lesson that cannot be deleted.
        old_parts = _old_parts(stored or replace(lesson, status=Status.ARCHIVED), lesson)
        store.history.add(lesson.id, change, self._action_id, old_parts, undo)

    def _note_undo(self, stored: Lesson | None, lesson: Lesson) -> Undo | None:
        """Return the undo for the lesson's first line of history. A later line adds to that one."""
        undo = self.undos[lesson.id]
        undo.added_rivals += set(lesson.conflicts_with).difference(stored.conflicts_with if stored else ())
        if lesson.id in self._undoable_ids:
            self.store.history.update_undo(self._action_id, lesson.id, undo)
            return None
        self._undoable_ids.add(lesson.id)
        undo.created = not stored
        instinct = drafts.instinct_path(self.store, lesson)
        if drafts.was_edited_by_hand(self.store, instinct):
            undo.instinct = instinct.read_text(errors="replace")
        return undo

    def _stamp(self, stored: Lesson | None, lesson: Lesson, action: str) -> None:
        """Stamp the parts that differ from the stored lesson's, so that sync can tell the later version."""
        if stored is None:
            decided = dict.fromkeys(("status", "wording", "scope"), (self.now, self.now, 0))
            lesson.decided = decided if lesson.active else {"status": NEVER}
            return
        lesson.former_ids = stored.former_ids
        lesson.decided = dict(stored.decided or stamps_from_history(stored, self.store.history.of(lesson.id)))
        is_untouched = _old_parts(stored, lesson).keys().isdisjoint({"status", "wording"})
        lesson.withheld = (action == "stale" and stored.active) or (stored.withheld and is_untouched)
        changed = _old_parts(as_shared(stored), as_shared(lesson)).keys() & PARTS.keys()
        if action in _AFFIRMING:
            changed.add("status")
        # Stamped together, or accepting on one machine could activate text that was only proposed on another.
        is_active = as_shared(lesson).active
        if is_active and "status" in changed:
            changed |= {"wording", "scope"}
        if not is_active and "wording" in changed:
            changed.add("status")
        place = max(self.now, max(stamp[0] for stamp in lesson.decided.values()) + TICK_SECS)
        for part in changed:
            last = lesson.decided.get(part, NEVER)
            lesson.decided[part] = (place, self.now, 0) if self.actor == "user" else (*last[:2], last[2] + 1)


def part_values(lesson: Lesson, part: str) -> list[object]:
    return [getattr(lesson, name) for name in _UNDONE_PARTS[part]]


def _old_parts(old: Lesson, new: Lesson) -> dict[str, dict[str, object]]:
    """Return the old attributes of each part that differs."""
    changed = (part for part in _UNDONE_PARTS if part_values(old, part) != part_values(new, part))
    return {part: {name: getattr(old, name) for name in _UNDONE_PARTS[part]} for part in changed}


def _decided_elsewhere(stored: Lesson | None, synced: Lesson) -> list[str]:
    """Return the parts that another machine has changed: all, if it had learned the lesson by itself."""
    if stored is None or stored.former_ids != synced.former_ids:
        return list(_UNDONE_PARTS)
    changed = _old_parts(stored, synced)
    return [part for part in PARTS if part in changed or stored.decided.get(part) != synced.decided.get(part)]


def as_shared(lesson: Lesson) -> Lesson:
    """Return the lesson as other machines see it. An answer is stale only against this machine's files."""
    if lesson.attention != "stale":
        return lesson
    return replace(lesson, status=Status.ACTIVATED if lesson.withheld else lesson.status, attention="")


def stamps_from_history(lesson: Lesson, history: Sequence[Change]) -> dict[str, Stamp]:
    """Return stamps for a lesson that was stored without any."""
    at = max((line.at for line in history if line.actor == "user" and line.action != "queue"), default=0.0)
    is_set = {"status": True, "wording": True, "scope": True, "guard": lesson.guard, "pin": lesson.pinned}
    return {part: (at, at, 0) for part in is_set if is_set[part]} if at else {"status": NEVER}


def mark_shared(store: Store, lesson_ids: list[str]) -> None:
    if lesson_ids != store.meta.get("sync_shared", []):
        store.meta.set("sync_shared", lesson_ids)


def spoken(action: str) -> str:
    """Return an action's name for messages. The history and JSON keep the name from release 0.1."""
    return "combine" if action == "evolve" else action


class Options(Struct, kw_only=True):
    """What the user gave besides the lesson. Each action reads only its own."""

    reason: str = ""
    reasons: dict[str, str] = {}  # by lesson, where each has its own
    keep_both: bool = False
    harmful: bool = False
    text: str | None = None
    fields: dict[str, str] = {}  # new values of editable lesson fields
    sources: Sequence[str] = ()
    pinned: bool | None = None
    personal: bool | None = None
    when_paths: Sequence[str] | None = None  # None leaves the scope as it is
    when_commands: Sequence[str] | None = None
    guard: Guard | None = None
    into: str = ""  # the lesson that stays after a merge
    supersede_all: bool = False  # also conflicting lessons of another scope: global, or a project's
    decision: str = ""  # the only one that an undo may take back


class ActionResult(NamedTuple):
    lesson: Lesson  # the one that changed, or the candidate that the action made
    detail: str = ""  # for the action's message
    note: str = ""  # the ledger's notes
    arrival: str = ""  # when the agent will get it, and what it displaced from the session start


class ActionContext(Struct):
    """One action on one lesson, inside a transaction."""

    ledger: Ledger
    lesson: Lesson
    options: Options
    name: str  # for the lesson's history
    target: Status | None
    together: Sequence[Lesson] = ()  # all the lessons, for an action that takes them at once

    def finish(self, cause: str = "") -> ActionResult:
        """Move the lesson to the action's target status, and record that."""
        lesson = self.lesson
        lesson.status = self.target or lesson.status
        if self.target is Status.ACTIVATED:
            lesson.attention = ""
            lesson.settled = sorted({*lesson.settled, *(doubt.key for doubt in lesson.outdated)})
        self.ledger.record(lesson, self.name, cause)
        return ActionResult(lesson, cause)


def undo_order(store: Store, lesson_ids: list[str]) -> Iterator[str]:
    """Yield each lesson for as long as its last decision has an action left to undo, newest action first."""
    last = {lesson_id: store.history.last_undoable(lesson_id) for lesson_id in lesson_ids}
    yield from (lesson_id for lesson_id, line in last.items() if line is None)  # `undo` refuses these
    decisions = {lesson_id: line.decision_id for lesson_id, line in last.items() if line}

    def next_line(lesson_id: str) -> int:
        line = store.history.last_undoable(lesson_id)
        return line.line if line and line.decision_id == decisions[lesson_id] else 0

    while waiting := sorted(filter(next_line, decisions), key=next_line, reverse=True):
        yield from filter(next_line, waiting)


def revert(ledger: Ledger, last: Undoable) -> None:
    """Restore the lessons and files that an action changed."""
    store, action_id = ledger.store, last.action_id
    for lesson_id, undo in store.history.undos(action_id).items():
        newest = store.history.last_undoable(lesson_id)
        store.history.mark_undone(action_id, lesson_id)
        store.lessons.withdraw_evidence(lesson_id, undo.added_evidence)
        if not (newest and newest.action_id == action_id and (current := store.lessons.get(lesson_id))):
            continue  # the user has changed this lesson again since, and that change stays
        if undo.created and _may_be_deleted(store, lesson_id):
            store.lessons.remove(lesson_id)
            store.after_publishing.append(partial(drafts.remove_own_files, store, current))
            continue
        current.conflicts_with = [one for one in current.conflicts_with if one not in undo.added_rivals]
        restored = _restored(current, store.history.old_values(action_id, lesson_id))
        ledger.record(restored, "undo", f"undid {spoken(last.action)}", undoable=False)
        if undo.block:
            blocks.undo_writing(store, undo.block, current.project_id or "")
        if undo.instinct is not None:
            path = drafts.instinct_path(store, restored)
            store.after_publishing.append(partial(files.replace, path, undo.instinct))


def _may_be_deleted(store: Store, lesson_id: str) -> bool:
    """Sync would restore a synced lesson, and `forget` needs a source to find what was made from it."""
    is_source = any(lesson_id in other.made_from for other in store.lessons.linking_to(lesson_id))
    return not is_source and lesson_id not in store.meta.get("sync_shared", [])


def _restored(current: Lesson, old: dict[str, Any]) -> Lesson:
    """Return the lesson with its old values, and with the conflicts that were found since."""
    undone = {name: old[name] for names in _UNDONE_PARTS.values() for name in names if name in old}
    lesson = msgspec.convert(msgspec.to_builtins(current) | undone, Lesson)
    lesson.conflicts_with = list(dict.fromkeys(lesson.conflicts_with + current.conflicts_with))
    return lesson
