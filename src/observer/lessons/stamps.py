"""When each part of a lesson was last decided, so that sync can tell which of two versions is the later.

A stamp is a hybrid logical clock. A decision is stamped after every decision that the lesson already has,
whatever this machine's clock says. A change by the curator or the daemon only counts up from the last
decision, so it never beats one that the user made elsewhere in the meantime.
"""

from collections.abc import Sequence

import msgspec

from observer.core.model import Change, Lesson, Status
from observer.store.store import Store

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
