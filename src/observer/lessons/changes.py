"""Taking back the user's last action on a lesson, with all that it did to other lessons."""

import secrets
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from observer.core import files
from observer.core.errors import ObserverError
from observer.core.model import Change, Evidence, Guard, Kind, Lesson, Origin, Status
from observer.lessons.render import documents, drafts
from observer.lessons.render.publish import publish
from observer.store.changes import Before
from observer.store.lessons import evidence_key
from observer.store.store import Store

# When each part of a lesson was last decided, so that sync can tell which of two versions is the later.
#
# A stamp is a hybrid logical clock. A decision is stamped after every decision that the lesson already has,
# whatever this machine's clock says. A change by the curator or the daemon only counts up from the last
# decision, so it never beats one that the user made elsewhere in the meantime.
# The decision's place in the order, the machine's clock at the time, and the automatic changes since.
Stamp = tuple[float, float, int]
NEVER: Stamp = (0.0, 0.0, 0)
TICK_SECS = 0.001
SYNC = "sync"  # the actor of a change that another machine made

# Sync takes each part whole from one machine, so a pin here and an edit there both last.
PARTS = {
    "status": ("status", "activated_at", "reason", "missing", "merged_into"),
    "wording": ("kind", "text", "trigger", "why", "question", "fix", "route", "files", "document"),
    "scope": ("when_paths", "when_commands"),
    "guard": ("guard",),
    "pin": ("pinned",),
    "attention": ("attention",),
    "confidence": ("starting_confidence", "undecayed", "idle_since", "decayed_to", "harmful"),
    "links": ("conflicts_with", "replaces", "refines", "promoted_from"),
}
LOCAL = ("project_id", "version", "confidence", "draft_taken", "withheld")
_PLACED = {"id", "former_ids", "created_at", "decided", *LOCAL, *sum(PARTS.values(), ())}
PARTS["notes"] = tuple(name for name in Lesson.__struct_fields__ if name not in _PLACED)

# They change no status, yet say that it is right. Two lessons merged into each other would else both retire.
_AFFIRMING = ("keep", "merge")


def values(lesson: Lesson, part: str) -> list[object]:
    return [getattr(lesson, name) for name in PARTS[part]]


def as_shared(lesson: Lesson) -> Lesson:
    """The lesson as other machines see it. An answer is stale only against this machine's files."""
    if lesson.attention != "stale":
        return lesson
    status = Status.ACTIVATED if lesson.withheld else lesson.status
    return msgspec.structs.replace(lesson, status=status, attention="")


def from_history(lesson: Lesson, history: Sequence[Change]) -> dict[str, Stamp]:
    """The stamps of a lesson that was stored without any."""
    at = max((one.at for one in history if one.actor == "user" and one.action != "queue"), default=0.0)
    parts = ["status", "wording", "scope", *["guard"] * bool(lesson.guard), *["pin"] * lesson.pinned]
    return dict.fromkeys(parts, (at, at, 0)) if at else {"status": NEVER}


def update(store: Store, lesson: Lesson, action: str, actor: str, now: float) -> None:
    """Stamp the parts in which a lesson that is about to be saved differs from the stored one."""
    if actor == SYNC:
        return
    stored = store.lessons.get(lesson.id)
    if stored is None:
        decided = dict.fromkeys(("status", "wording", "scope"), (now, now, 0))
        lesson.decided = decided if lesson.active else {"status": NEVER}
        return
    lesson.former_ids = stored.former_ids
    lesson.decided = dict(stored.decided or from_history(stored, store.history.of(lesson.id)))
    is_untouched = all(values(lesson, part) == values(stored, part) for part in ("status", "wording"))
    lesson.withheld = (action == "stale" and stored.active) or (stored.withheld and is_untouched)
    old, new = as_shared(stored), as_shared(lesson)
    changed = {part for part in PARTS if values(old, part) != values(new, part)}
    if action in _AFFIRMING:
        changed.add("status")
    # These go together, or a yes on one machine could activate words that were only proposed on another.
    if new.active and "status" in changed:
        changed |= {"wording", "scope"}
    if not new.active and "wording" in changed:
        changed.add("status")
    place = max(now, max(stamp[0] for stamp in lesson.decided.values()) + TICK_SECS)
    for part in changed:
        last = lesson.decided.get(part, NEVER)
        lesson.decided[part] = (place, now, 0) if actor == "user" else (last[0], last[1], last[2] + 1)


def mark_shared(store: Store, lesson_ids: list[str]) -> None:
    if lesson_ids != store.meta.get("sync_shared", []):
        store.meta.set("sync_shared", lesson_ids)


def is_shared(store: Store, lesson_id: str) -> bool:
    """Whether other machines may have it. They would send it back if it were deleted: retire it."""
    return lesson_id in store.meta.get("sync_shared", [])


# Every change to a lesson goes through here, and so gets its history line, its undo and its files.
class Ledger:
    """Saves lessons with their history lines. All that one ledger records is undone together."""

    def __init__(self, store: Store, actor: str) -> None:
        self.store, self.actor = store, actor
        self.now = time.time()
        self._batch = f"{store.lot or secrets.token_hex(8)}/{secrets.token_hex(4)}"
        self._recorded: set[str] = set()

    def new(
        self, project_id: str | None, kind: Kind, text: str, origin: Origin = "curated", **fields: Any
    ) -> Lesson:
        """A new lesson with a fresh id. It is not stored until `record` is called."""
        confidence = fields.pop("confidence", 0.8 if origin == "user" else 0.5)
        # It starts with a letter, so that no shell, YAML or spreadsheet takes it for a number.
        while self.store.lessons.get(lesson_id := secrets.choice("abcdf") + secrets.token_hex(4)[1:]):
            pass
        return Lesson(
            **{"id": lesson_id, "project_id": project_id, "kind": kind, "origin": origin, **fields},
            text=documents.checked(text),
            created_at=self.now,
            idle_since=self.now,
            confidence=confidence,
            starting_confidence=confidence,
            undecayed=confidence,
        )

    def record(
        self,
        lesson: Lesson,
        action: str,
        cause: str = "",
        *,
        undoable: bool = True,
        evidence: Sequence[Evidence] = (),
    ) -> None:
        """Save the lesson. `evidence` is added to it, and an undo takes that away again."""
        before = None
        if undoable and self.actor == "user" and lesson.id not in self._recorded:
            before = Before(
                self.store.lessons.get(lesson.id), added_evidence=list(map(evidence_key, evidence))
            )
            instinct = drafts.instinct_path(self.store, lesson)
            if drafts.was_edited_by_hand(self.store, instinct):
                before.instinct = instinct.read_text(errors="replace")
            self._recorded.add(lesson.id)
        update(self.store, lesson, action, self.actor, self.now)
        self.store.lessons.save(lesson)
        if evidence:
            self.store.lessons.add_evidence(lesson.id, list(evidence))
        change = Change(self.now, action, self.actor, cause, lesson.status, lesson.confidence)
        self.store.history.add(lesson.id, change, self._batch, before)


@contextmanager
def transaction(store: Store, actor: str = "user") -> Iterator[Ledger]:
    """A transaction for changing lessons. Their files are rendered after the outermost one commits."""
    with one_decision(store), store.transaction():
        yield Ledger(store, actor)


@contextmanager
def one_decision(store: Store) -> Iterator[None]:
    """One decision, which may take several transactions. The files are rendered once, at its end."""
    is_outermost = not store.database.in_transaction
    if is_outermost:
        store.lot = secrets.token_hex(8)
        store.after_publishing.clear()  # those of an action that failed
    yield
    if is_outermost:
        publish(store)
        for change in store.after_publishing:
            change()


# What an action's function is given, and what it returns.
class Options(Struct, kw_only=True):
    """What the user gave besides the lesson. Each action reads only its own."""

    reason: str = ""
    keep_both: bool = False
    harmful: bool = False
    text: str | None = None
    fields: dict[str, str] = {}  # new values of editable lesson fields
    sources: Sequence[str] = ()
    pinned: bool | None = None
    when_paths: Sequence[str] | None = None  # None leaves the scope as it is
    when_commands: Sequence[str] | None = None
    guard: Guard | None = None
    into: str = ""  # the lesson that stays after a merge
    supersede_all: bool = False  # also rivals that belong elsewhere: the global one, or a project's


class ActionResult(NamedTuple):
    lesson: Lesson  # the one that changed, or the candidate that the action made
    detail: str = ""  # for the action's message
    note: str = ""  # a side effect that the user must know of
    arrival: str = ""  # when the agent will get it, and what it has pushed out of the start


class ActionContext(Struct):
    """One action on one lesson, inside a transaction."""

    ledger: Ledger
    lesson: Lesson
    options: Options
    name: str  # for the lesson's history
    target: Status | None
    together: Sequence[Lesson] = ()  # all the lessons, for an action that takes them at once

    def finish(self, cause: str = "") -> ActionResult:
        """Move the lesson to the action's target, and record that."""
        lesson = self.lesson
        if self.target:
            lesson.status = self.target
            if lesson.attention != "stale" or lesson.active:
                lesson.attention = ""
        self.ledger.record(lesson, self.name, cause)
        return ActionResult(lesson, cause)


def in_order(store: Store, lesson_ids: list[str]) -> Iterator[str]:
    """Each lesson for as long as its last decision has an action left to undo, newest action first."""
    last = {one: store.history.last_undoable(one) for one in lesson_ids}
    yield from (one for one, line in last.items() if line is None)  # `undo` refuses these
    lots = {one: line.lot for one, line in last.items() if line}

    def left(lesson_id: str) -> int:
        line = store.history.last_undoable(lesson_id)
        return line.line if line and line.lot == lots[lesson_id] else 0

    while waiting := sorted(filter(left, lots), key=left, reverse=True):
        yield from filter(left, waiting)


def undo(step: ActionContext) -> ActionResult:
    store, lesson = step.ledger.store, step.lesson
    last = store.history.last_undoable(lesson.id)
    if last is None:
        raise ObserverError(
            f"There is nothing to undo for {lesson.id}. `observer show {lesson.id}` has its history."
        )
    batch, action = last.batch, last.action
    for other_id, before in store.history.befores(batch).items():
        is_untouched = (latest := store.history.last_undoable(other_id)) and latest.batch == batch
        store.history.mark_undone(batch, other_id)
        if before.added_evidence:
            store.lessons.withdraw_evidence(other_id, set(before.added_evidence))
        if not is_untouched or not (current := store.lessons.get(other_id)):
            continue
        if before.lesson is None and _may_be_deleted(store, other_id):
            store.lessons.remove(other_id)
            continue
        earlier = before.lesson or replace(current, status=Status.ARCHIVED)
        earlier.version, earlier.project_id = current.version, current.project_id
        earlier.conflicts_with = list(dict.fromkeys(earlier.conflicts_with + current.conflicts_with))
        step.ledger.record(earlier, "undo", f"took back {action}", undoable=False)
        lesson = earlier if other_id == lesson.id else lesson
        if before.instinct is not None:
            store.after_publishing.append(
                partial(files.replace, drafts.instinct_path(store, earlier), before.instinct)
            )
    return ActionResult(
        lesson, action + ("" if store.lessons.get(lesson.id) else ", so this candidate is gone")
    )


def _may_be_deleted(store: Store, lesson_id: str) -> bool:
    """Another machine would send it back, and `forget` reaches through it to a new wording of it."""
    return not (is_shared(store, lesson_id) or store.lessons.is_replaced_by_any(lesson_id))
