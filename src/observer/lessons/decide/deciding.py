"""A decision in review, from the terminal or the page: on what was shown, with what was typed."""

from collections.abc import Mapping
from contextlib import nullcontext
from typing import NamedTuple

from observer.core.errors import ObserverError
from observer.core.model import Lesson
from observer.core.text import counted, one_line
from observer.lessons import actions, delivery, lifecycle, views
from observer.lessons.actions import ACTIONS, Action, require_unchanged
from observer.lessons.changes import ActionResult, Options, transaction
from observer.lessons.decide import card_text, excerpts, forms
from observer.recall.snapshot import Snapshot
from observer.store.store import Store

FOR_A_SELECTION = tuple(ACTIONS[name] for name in ("accept", "dismiss", "defer", "evolve"))


class Outcome(NamedTuple):
    message: str
    lessons: list[Lesson]  # those that changed, or the candidate that was made
    follow_up: Action | None = None  # what to offer next, for the first of them


class LastDecision(NamedTuple):
    mark: int  # tells it from every other decision
    action: str
    label: str  # the action, and the lesson or their number
    lesson_ids: list[str]


def decide(
    store: Store,
    name: str,
    shown: Mapping[str, str],
    options: Options | None = None,
    typed: Mapping[str, Mapping[str, str]] | None = None,
) -> Outcome:
    """Take an action on lessons, each given with its card's fingerprint, or on none.

    `typed` is what stands in their edit forms. It is saved first, and one undo takes back both.
    """
    action, options = ACTIONS[name], options or Options()
    cards = {one: views.detail(store, store.lessons.named(one)) for one in shown}
    seen = {
        one: card.seen if card_text.fingerprint(card) == shown[one] else shown[one]
        for one, card in cards.items()
    }
    edits = {one: forms.edits(cards[one], values) for one, values in (typed or {}).items() if one in cards}
    edits = {one: edit for one, edit in edits.items() if edit != Options()}
    if len(cards) == len(edits) == 1 and name == "edit":
        options = edits.popitem()[1]
    # A selection may hold an active lesson that is back in review. The others need not wait for it.
    ids = [one for one, card in cards.items() if card.status in action.sources] or list(cards)
    earlier = delivery.before_change(store) if action.tells_delivery else None
    with transaction(store) if edits else nullcontext():
        for one, edit in edits.items():
            require_unchanged(store, one, seen.pop(one))
            actions.perform(store, "edit", [one], edit)
        results = actions.perform(store, name, ids, options, shown=seen)
    if edits and action.tells_delivery:
        results = actions.with_arrivals(store, earlier, results)
    if len(results) == 1:
        message = actions.message(store, name, results[0])
        if action.takes_all:  # the new candidate is only the old sentences in a row
            message += f" Press {ACTIONS['edit'].key} to reword it."
    else:
        message = _summary(store, action, results, earlier)
    if left := [card for one, card in cards.items() if one not in ids]:
        states = ", ".join(sorted({card.status.label for card in left}))
        message += f" Left as before: {counted(len(left), 'lesson')} ({states})."
    lessons = [done.lesson for done in results]
    return Outcome(message, lessons, _follow_up(store, action, lessons[0]) if len(lessons) == 1 else None)


def to_guard(lesson: Lesson) -> str:
    """The action that turns a guard on. Only an active lesson has one, so a candidate is accepted with it."""
    return "guard" if lesson.active else "accept with guard"


def _summary(store: Store, action: Action, results: list[ActionResult], earlier: Snapshot | None) -> str:
    verb = action.message.partition(".")[0].format(
        detail=results[0].detail.partition(",")[0], id="", draft=""
    )
    parts = [f"{verb}: {counted(len(results), 'lesson')}.", *(done.note for done in results)]
    if action.activates:
        lessons = [done.lesson for done in results]
        if unsure := sum(not arrival.sure for arrival in delivery.arrivals(store, lessons).values()):
            parts.append(
                f"For {unsure} of them there is no sure way to the agent; `observer status` says why."
            )
        if pairs := [
            f"{one.id} and {rival.id}"
            for one in lessons
            for rival in lifecycle.cross_scope_conflicts(store, one)
        ]:
            parts.append(f"These conflict, and both stay active: {'; '.join(pairs)}.")
        parts.append(delivery.pushed_out(store, earlier, lessons))
    return " ".join(filter(None, parts))


def _follow_up(store: Store, action: Action, lesson: Lesson) -> Action | None:
    if not action.tells_delivery or not lesson.active:
        return None
    if lifecycle.cross_scope_conflicts(store, lesson):
        return ACTIONS["supersede"]
    return ACTIONS["pin"] if delivery.describe(store, lesson)[1] else None


def last(store: Store) -> LastDecision | None:
    """What `u` would take back. It stops short of an `add` or an import, whose undo would delete lessons."""
    lines = store.history.last_lot()
    if not lines or any(line.action not in ACTIONS for line in lines):
        return None
    action, ids = lines[0].action, list(dict.fromkeys(line.lesson_id for line in lines))
    text = excerpts.start_of(one_line(store.lessons.named(ids[0]).text), 60)
    what = f"“{text}”" if len(ids) == 1 else counted(len(ids), "lesson")
    return LastDecision(lines[0].line, action, f"{action}: {what}", ids)


def take_back(store: Store, mark: int) -> Outcome:
    """Undo the last decision, if it is still the one that the user was shown."""
    with transaction(store):
        decision = last(store)
        if decision is None:
            raise ObserverError("Nothing to undo.")
        if decision.mark != mark:
            raise ObserverError(
                f"Not done: the last decision is now another one. Undo again to take back {decision.label}"
            )
        results = actions.perform(store, "undo", decision.lesson_ids)
    return Outcome(f"Took back {decision.label}", [done.lesson for done in reversed(results)])
