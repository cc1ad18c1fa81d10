"""How confidence changes. Decay is computed from the last activity, so repeating it changes nothing."""

import time

from observer.core.model import LIVE, Lesson, Status
from observer.core.text import counted
from observer.core.times import WEEK
from observer.lessons.changes import ActionContext, ActionResult, Ledger, update_each
from observer.store.lessons import Filter
from observer.store.store import Store

PROMINENT, LISTED, ARCHIVE_BELOW = 0.7, 0.3, 0.15
CEILING, FLOOR, STEP = 0.9, 0.1, 0.05
HARMFUL_LIMIT = 2


def idle_weeks(lesson: Lesson, now: float) -> int:
    if lesson.pinned or lesson.guard:
        return 0
    return max(0, int((max(now, lesson.decayed_to) - lesson.idle_since) // WEEK))


def as_of(lesson: Lesson, now: float) -> float:
    weekly = 0.01 if lesson.origin == "user" else 0.02
    return max(0.0, round(lesson.undecayed - weekly * idle_weeks(lesson, now), 2))


def restart(lesson: Lesson, now: float, value: float | None = None) -> None:
    """Start the decay clock again, from the present confidence or from `value`."""
    lesson.confidence = lesson.undecayed = as_of(lesson, now) if value is None else value
    lesson.idle_since, lesson.decayed_to = now, 0


def reinforce(lesson: Lesson, now: float, times: int = 1) -> None:
    present = as_of(lesson, now)
    restart(lesson, now, max(present, min(CEILING, round(present + STEP * times, 2))))
    if lesson.attention == "faded":
        lesson.attention = ""


def confirm(ctx: ActionContext) -> ActionResult:
    lesson, now = ctx.lesson, ctx.ledger.now
    old = as_of(lesson, now)
    reinforce(lesson, now)
    why = "you confirmed it" + (f"; {CEILING} is the most" if lesson.confidence == old else "")
    return ctx.finish(f"{old:.2f} → {lesson.confidence:.2f}: {why}")


def contradict(ctx: ActionContext) -> ActionResult:
    lesson, harmful = ctx.lesson, ctx.options.harmful
    old = as_of(lesson, ctx.ledger.now)
    lesson.confidence = min(old, max(FLOOR, round(old - (0.05 if lesson.origin == "user" else 0.10), 2)))
    lesson.undecayed = round(lesson.undecayed - (old - lesson.confidence), 2)  # the clock runs on
    lesson.harmful += harmful
    why = "you marked it harmful" if harmful else "you contradicted it"
    if harmful and lesson.harmful >= HARMFUL_LIMIT:
        lesson.status = Status.QUARANTINED
        why += " a second time, so it is quarantined"
    else:
        why += _flag_if_low(lesson, archive_active=False)
    return ctx.finish(f"{old:.2f} → {lesson.confidence:.2f}: {why}")


def decay(
    store: Store,
    where: Filter | None = None,
    *,
    at: float | None = None,
    by_user: bool = False,
    dry_run: bool = False,
) -> list[tuple[Lesson, str]]:
    """Apply decay. Return every live lesson as of `at`, with the cause if it changed."""
    where = where or Filter()
    where.statuses = LIVE
    now = time.time()
    results = {lesson.id: (lesson, _decay(lesson, now, at, by_user)) for lesson in store.lessons.find(where)}

    def save(ledger: Ledger, lesson: Lesson) -> None:
        cause = _decay(lesson, now, at, by_user) if lesson.live else ""
        results[lesson.id] = lesson, cause
        if cause:
            ledger.record(lesson, "decay", cause)

    if not dry_run:
        changed = [lesson.id for lesson, cause in results.values() if cause]
        update_each(store, "user" if by_user else "daemon", changed, save)
    return list(results.values())


def _decay(lesson: Lesson, now: float, at: float | None, by_user: bool) -> str:
    old = lesson.confidence
    if at and at > now:
        lesson.decayed_to = max(lesson.decayed_to, at)
    lesson.confidence = as_of(lesson, at or now)
    weeks = idle_weeks(lesson, at or now)
    faded = (
        _flag_if_low(lesson, archive_active=by_user)
        if weeks and (by_user or lesson.confidence != old)
        else ""
    )
    if lesson.confidence == old and not faded:
        return ""
    return f"{old:.2f} → {lesson.confidence:.2f}: {counted(weeks, 'week')} without activity{faded}"


def _flag_if_low(lesson: Lesson, *, archive_active: bool) -> str:
    if lesson.confidence >= ARCHIVE_BELOW or not lesson.live:
        return ""
    if archive_active or not lesson.active:
        lesson.status = Status.ARCHIVED
        return f"; below {ARCHIVE_BELOW}, so it is archived"
    # A rule that works causes no more corrections, so inactivity alone must not deactivate it.
    lesson.attention = "faded"
    return f"; below {ARCHIVE_BELOW}, so review asks whether it is still true"
