"""Review in the terminal or the page: the queues, a card's forms, deciding and undoing."""

import re
from collections.abc import Mapping
from typing import NamedTuple

from msgspec.structs import replace

from observer.core.errors import ObserverError, UsageError
from observer.core.model import EDITABLE, LIVE, Guard, Kind, Lesson, Status, searched_text
from observer.core.text import counted, one_line, visible
from observer.lessons import actions, delivery, guard_rules, guards, succession, views
from observer.lessons.actions import ACTIONS, Action
from observer.lessons.changes import ActionResult, Options, spoken, transaction
from observer.lessons.views import LessonDetail
from observer.recall.snapshot import Snapshot
from observer.review.cards import start_of
from observer.store.lessons import Filter
from observer.store.store import Store

# A decision on a selection is one transaction, which must not keep other writers waiting.
MOST_AT_ONCE = 100
_MOST_CHOICES = 5
FOR_A_SELECTION = tuple(ACTIONS[name] for name in ("accept", "dismiss", "defer", "evolve"))
_PAST_TENSE = {"accept": "Activated", "dismiss": "Dismissed", "defer": "Deferred"}


class Queue(NamedTuple):
    label: str
    statuses: tuple[Status, ...] = ()  # none: whatever is in review

    def where(self, projects: list[str | None] | None = None, search: str = "") -> Filter:
        return Filter(statuses=self.statuses, in_review=not self.statuses, projects=projects, search=search)

    def keeps(self, lesson: Lesson) -> bool:
        """Return whether a card that is already shown stays, even if it no longer fits the filter."""
        return lesson.in_review or lesson.status in self.statuses


QUEUES = {
    "review": Queue("To review"),
    "unclear": Queue("Needs evidence", (Status.NEEDS_EVIDENCE,)),
    "approved": Queue("Approved", (Status.APPROVED, Status.MATERIALIZED)),
}


class Field(NamedTuple):
    name: str
    label: str
    value: str = ""  # a list has one item a line
    hint: str = ""


class GuardMode(NamedTuple):
    label: str
    key: str
    block: bool = False
    once: bool = False


GUARD_MODES = {
    "once": GuardMode("Refuse once", "o", once=True),
    "block": GuardMode("Block", "b", block=True),
    "warn": GuardMode("Warn", "w"),
}
REASON = Field("reason", "Why", hint="A model curator learns from this.")
SAME_AS = Field("q", "Same as", hint="The closest lessons. Type words or an id to find another.")
_SCOPE = (
    Field("when_paths", "Path scope", hint="Files that it is about, such as src/api/**"),
    Field("when_commands", "Command scope", hint="Commands that it is about, such as git push"),
)
_RULES = {  # by the attribute of `Guard`; named as the flags of `observer guard` are
    "commands": Field("command", "Command", hint="Its leading words, such as npm install"),
    "without": Field("without", "Without", hint="A word that exempts it, such as --dry-run"),
    "paths": Field("path", "Path", hint="Files not to edit, such as src/generated/**"),
    "adds": Field("adds", "Adds", hint=r"Text not to add, as a regex: console\.log"),
    "in_paths": Field("in", "In", hint="Look for that text only here, such as *.ts"),
    "except_paths": Field("except", "Except", hint="But not here, such as scripts/**"),
}
_ESCAPE = re.compile(r"\\(?:x[0-9a-f]{2}|u[0-9a-f]{4}|U[0-9a-f]{8}|r)")


def edit_fields(shown: LessonDetail) -> list[Field]:
    notes = (
        Field(note.name, note.label, getattr(shown, note.name), note.editable)
        for note in EDITABLE
        if note.name != "question" or shown.kind is Kind.ANSWER or getattr(shown, note.name)
    )
    scope = (field._replace(value="\n".join(getattr(shown, field.name))) for field in _SCOPE)
    return [Field("text", "Lesson", shown.draft_text), *notes, *scope]


def guard_fields(lesson: Lesson) -> list[Field]:
    known = lesson.guard or lesson.suggested_guard or Guard()
    return [field._replace(value="\n".join(getattr(known, name))) for name, field in _RULES.items()]


def _typed_edits(store: Store, lesson: Lesson, typed: Mapping[str, str]) -> Options:
    """Turn an edit form's values into options. A field that is as it was shown is left alone."""
    old = {field.name: field.value for field in edit_fields(views.detail(store, lesson))}
    new = {name: _unescaped(value, old.get(name, "")) for name, value in typed.items()}
    changed = {name: value for name, value in new.items() if value != old.get(name, "")}
    paths, commands = (changed[f.name].split("\n") if f.name in changed else None for f in _SCOPE)
    fields = {note.name: changed[note.name] for note in EDITABLE if note.name in changed}
    return Options(text=changed.get("text"), fields=fields, when_paths=paths, when_commands=commands)


def guard_mode(lesson: Lesson) -> str:
    """Return the mode that a guard's form starts with: its own, so that changing a rule never weakens it."""
    return guard_rules.mode(lesson.guard) if lesson.guard else "once"


def guard(lesson: Lesson, typed: Mapping[str, str], mode: str = "") -> Guard:
    """Build a guard from its form's values. While its rules are unchanged, it keeps its exceptions."""
    rules = {
        name: tuple(_unescaped(typed.get(field.name, ""), field.value).splitlines())
        for name, field in zip(_RULES, guard_fields(lesson), strict=True)
    }
    if not any(rule.strip() for lines in rules.values() for rule in lines):
        raise UsageError("Say what to guard: a command, a path, or text that an edit adds.")
    known, how = lesson.guard or lesson.suggested_guard or Guard(), GUARD_MODES[mode or guard_mode(lesson)]
    allow = known.allow if (rules["commands"], rules["adds"]) == (known.commands, known.adds) else ()
    return guards.checked(replace(Guard(block=how.block, once=how.once, allow=allow), **rules), lesson)


def _unescaped(typed: str, old: str) -> str:
    """Turn the escapes with which a form showed hidden characters back into those characters."""
    if typed == visible(old):
        return old
    hidden = {visible(character): character for character in set(old)}
    return _ESCAPE.sub(lambda match: hidden.get(match[0], match[0]), typed)


class Choice(NamedTuple):
    lesson: Lesson
    is_rival: bool  # then it is marked, and never preselected
    effects: str  # of merging into it


def same_as(store: Store, lesson: Lesson, search: str = "") -> list[Choice]:
    """Return the lessons that this one can be merged into: the closest first, conflicting ones last."""
    statuses = [Status.ACTIVATED] if lesson.active else LIVE
    where = Filter(statuses=statuses, projects=[lesson.project_id, None], search=search)
    if search:
        found = store.lessons.find(where, limit=_MOST_CHOICES + 1)
    else:
        found = store.lessons.similar(searched_text(lesson), where, _MOST_CHOICES + 1)
    rivals = succession.rivals(store, lesson)
    choices = [
        Choice(other, other in rivals, " ".join(succession.before_merging(store, lesson, other)))
        for other in found
        if other.id != lesson.id
    ]
    return sorted(choices[:_MOST_CHOICES], key=lambda choice: choice.is_rival)


class Outcome(NamedTuple):
    message: str
    lessons: list[Lesson]  # those that changed, or the candidate that was made
    follow_up: Action | None = None  # what to offer next, for the first of them
    mark: int = 0  # for `take_back`; 0 if nothing changed


class LastDecision(NamedTuple):
    mark: int  # identifies the decision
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

    `typed` has the values of their edit forms. It is saved first, and one undo takes back both.
    """
    options, seen = options or Options(), dict(shown)
    asked = {key: store.lessons.named(key) for key in shown}
    # Only an active lesson can have a guard, so a candidate is accepted with it.
    if name == "guard" and options.guard and not all(lesson.active for lesson in asked.values()):
        name = "accept with guard"
    action = ACTIONS[name]
    edits = {key: _typed_edits(store, asked[key], typed[key]) for key in asked if typed and key in typed}
    edits = {key: edit for key, edit in edits.items() if edit != Options()}
    if len(asked) == len(edits) == 1 and name == "edit":
        options = edits.popitem()[1]
    # A selection may hold an active lesson that is back in review. The others need not wait for it.
    ids = [key for key, lesson in asked.items() if lesson.status in action.sources] or list(asked)
    earlier = delivery.before_change(store) if action.tells_delivery else None
    with transaction(store):
        for key, edit in edits.items():
            actions.perform(store, "edit", [key], edit, shown={key: seen.pop(key)})
        results = actions.perform(store, name, ids, options, shown=seen)
    if len(results) != 1:
        message = _summary(store, action, results, earlier)
    else:
        (done,) = actions.with_arrivals(store, earlier, results) if action.tells_delivery else results
        message = actions.message(store, name, done)
        if action.takes_all:  # the new candidate is only the old sentences in a row
            message += f" Press {ACTIONS['edit'].key} to reword it."
    if left := [lesson.status.label for key, lesson in asked.items() if key not in ids]:
        message += f" Left as before: {counted(len(left), 'lesson')} ({', '.join(sorted(set(left)))})."
    lessons = [done.lesson for done in results]
    follow_up = _follow_up(store, action, lessons[0]) if len(lessons) == 1 else None
    own = last(store, store.decision_id)
    return Outcome(message, lessons, follow_up, own.mark if own else 0)


def _summary(store: Store, action: Action, results: list[ActionResult], earlier: Snapshot | None) -> str:
    verb = _PAST_TENSE.get(action.name, action.label)
    parts = [f"{verb}: {counted(len(results), 'lesson')}.", *(done.note for done in results)]
    if action.activates:
        lessons = [done.lesson for done in results]
        if unsure := sum(not arrival.sure for arrival in delivery.arrivals(store, lessons).values()):
            parts.append(f"{unsure} of them may not reach the agent; `observer status` says why.")
        if pairs := [
            f"{lesson.id} and {rival.id}"
            for lesson in lessons
            for rival in succession.cross_scope_conflicts(store, lesson)
        ]:
            parts.append(f"These conflict, and both stay active: {'; '.join(pairs)}.")
        parts.append(delivery.pushed_out(store, earlier, lessons))
    return " ".join(filter(None, parts))


def _follow_up(store: Store, action: Action, lesson: Lesson) -> Action | None:
    if not action.tells_delivery or not lesson.active:
        return None
    if succession.cross_scope_conflicts(store, lesson):
        return ACTIONS["supersede"]
    return ACTIONS["pin"] if actions.pinning_would_help(store, lesson) else None


def last(store: Store, decision_id: str = "") -> LastDecision | None:
    """Return what `u` would undo, or this decision. Undoing an `add` or import would delete lessons."""
    lines = store.history.last_decision(decision_id)
    if not lines or any(line.action not in ACTIONS for line in lines):
        return None
    action, ids = spoken(lines[0].action), list(dict.fromkeys(line.lesson_id for line in lines))
    text = start_of(one_line(store.lessons.named(ids[0]).text), 60)
    what = f"“{text}”" if len(ids) == 1 else counted(len(ids), "lesson")
    return LastDecision(lines[0].line, action, f"{action}: {what}", ids)


def take_back(store: Store, mark: int, decision_id: str = "") -> Outcome:
    """Undo the last decision, if it is still the one that the user was shown; or the one with this id."""
    with transaction(store):
        decision = last(store, decision_id)
        if decision is None:
            raise ObserverError("Nothing to undo.")
        if decision.mark != mark and not decision_id:
            raise ObserverError(
                f"Not done: the last decision is now another one. Undo again to take back {decision.label}"
            )
        action_ids = {line.action_id for line in store.history.last_decision(decision_id)}
        touched = store.lessons.several(key for action in action_ids for key in store.history.undos(action))
        results = actions.perform(store, "undo", decision.lesson_ids, Options(decision=decision_id))
        decided = store.lessons.several(lesson.id for lesson in touched if not lesson.in_review)
    # Review goes to the first. After a merge, the candidate that came back is not the lesson that was named.
    came_back = {lesson.id: lesson for lesson in decided if lesson.in_review}
    named = [done.lesson for done in reversed(results)]
    lessons = [lesson for lesson in named if lesson.id in came_back] or [*came_back.values()] or named
    return Outcome(f"Undid {decision.label}", lessons)
