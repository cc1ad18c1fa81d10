"""What may happen to a lesson, in one table, and the actions that the user takes."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from observer.core import files
from observer.core.errors import ObserverError
from observer.core.model import LIVE, RETIRED, Kind, Lesson, Origin, Status, digest
from observer.core.wording import one_line
from observer.lessons import answers, confidence
from observer.lessons.ledger import Ledger, acting
from observer.lessons.render import documents, own_files
from observer.store.store import Store


class Step(NamedTuple):
    sources: tuple[Status, ...]
    target: Status | None  # None: the lesson stays where it is


_INACTIVE = tuple(status for status in LIVE if status is not Status.ACTIVATED)
TABLE = {
    "accept": Step(_INACTIVE, Status.ACTIVATED),
    "approve": Step((Status.PENDING, Status.NEEDS_EVIDENCE), Status.APPROVED),
    "defer": Step((Status.PENDING,), Status.NEEDS_EVIDENCE),
    "materialize": Step((Status.APPROVED, Status.DEACTIVATED), Status.MATERIALIZED),
    "activate": Step((Status.MATERIALIZED, Status.DEACTIVATED), Status.ACTIVATED),
    "deactivate": Step((Status.ACTIVATED,), Status.DEACTIVATED),
    "dismiss": Step(_INACTIVE, Status.DISMISSED),
    "restore": Step(RETIRED, Status.PENDING),
    "promote": Step(LIVE, None),
    "evolve": Step(LIVE, None),
    # The two answers to an active lesson that is back in review.
    "keep": Step((Status.ACTIVATED,), Status.ACTIVATED),
    "archive": Step((Status.ACTIVATED,), Status.ARCHIVED),
}


def allowed(lesson: Lesson) -> list[str]:
    barred = [] if lesson.attention else ["keep", "archive"]
    barred += ["promote"] if lesson.project_id is None or lesson.kind is Kind.ANSWER else []
    return [
        action for action, step in TABLE.items() if lesson.status in step.sources and action not in barred
    ]


def require(store: Store, lesson_id: str, action: str) -> Lesson:
    lesson = store.lessons.named(lesson_id)
    if action not in allowed(lesson):
        state = str(lesson.status)
        if action == "promote" and lesson.live:
            state = "global already" if lesson.project_id is None else "an answer about this project's files"
        raise ObserverError(
            f"Cannot {action} {lesson.id}: it is {state}. Allowed now: {', '.join(allowed(lesson))}."
        )
    return lesson


def displaced(store: Store, lesson: Lesson) -> list[Lesson]:
    """What activating it supersedes. A project's exception leaves a global lesson to the other projects."""
    linked = store.lessons.several([*lesson.replaces, *lesson.conflicts_with])
    rivals = [
        other for other in linked if other.id in lesson.replaces or other.project_id == lesson.project_id
    ]
    return [other for other in rivals if other.live]


def as_drafted(store: Store, lesson: Lesson) -> Lesson:
    """The lesson with the edits in its draft, as activating it would leave it."""
    if (edited := own_files.edited_draft(store, lesson)) is not None:
        try:
            documents.adopt(lesson, edited)
        except ObserverError as error:
            raise ObserverError(
                f"Cannot use the draft {own_files.draft_path(store, lesson)}. {error}"
            ) from None
        lesson.draft_taken = digest(edited)
    return lesson


def move(store: Store, lesson_id: str, action: str, *, reason: str = "", keep_both: bool = False) -> Lesson:
    """Take one of the table's actions that has a target."""
    with acting(store) as ledger:
        lesson = require(store, lesson_id, action)
        target = TABLE[action].target
        assert target, f"{action} makes a new lesson"
        cause = documents.clean(reason)
        if action in ("accept", "activate"):
            cause = _prepare_activation(ledger, lesson, keep_both)
        elif action == "dismiss":
            lesson.reason = cause
        elif action == "restore" or (action == "keep" and lesson.attention == "faded"):
            cause = (
                f"{lesson.confidence:.2f} → {lesson.starting_confidence:.2f}: back at its starting confidence"
            )
            confidence.restart(lesson, ledger.now, lesson.starting_confidence)
            lesson.reason, lesson.harmful = "", 0
        lesson.status = target
        if lesson.attention != "stale" or lesson.active:
            lesson.attention = ""
        ledger.record(lesson, action, cause)
    return lesson


def _prepare_activation(ledger: Ledger, lesson: Lesson, keep_both: bool) -> str:
    store = ledger.store
    as_drafted(store, lesson)
    if lesson.kind is Kind.ANSWER:
        lesson.files = answers.fingerprint(store, lesson.project_id, list(lesson.files))
    others = displaced(store, lesson)
    for other in others:
        if keep_both:
            other.conflicts_with = [rival for rival in other.conflicts_with if rival != lesson.id]
            ledger.record(other, "keep both", f"stays beside {lesson.id}")
        else:
            other.status, other.attention = Status.SUPERSEDED, ""
            ledger.record(other, "supersede", f"replaced by {lesson.id}")
    if keep_both:
        lesson.conflicts_with, lesson.replaces = [], []
    lesson.activated_at, lesson.missing = ledger.now, ""
    ids = ", ".join(other.id for other in others)
    return f"{'kept beside' if keep_both else 'supersedes'} {ids}" if others else ""


def prefer_rivals(store: Store, lesson_id: str) -> Lesson:
    """Settle a conflict the other way: dismiss this lesson, and leave its rivals as they are."""
    rivals = ", ".join(store.lessons.named(lesson_id).conflicts_with)
    return move(store, lesson_id, "dismiss", reason=f"the conflicting lesson {rivals} was kept")


def promote(store: Store, lesson_id: str) -> Lesson:
    with acting(store) as ledger:
        source = require(store, lesson_id, "promote")
        if twin := next((one for one in store.lessons.worded(source.text) if one.project_id is None), None):
            raise ObserverError(
                f"That is the global lesson {twin.id} already ({twin.status}). See `observer show {twin.id}`."
            )
        carried = ("trigger", "wrong", "why", "english", "keywords", "source", "fix", "route")
        fields: dict[str, Any] = {name: getattr(source, name) for name in carried}
        candidate = ledger.new(
            None, source.kind, source.text, source.origin, promoted_from=source.id, **fields
        )
        candidate.suggested_guard = source.guard or source.suggested_guard
        candidate.document = source.document if source.kind is Kind.WORKFLOW else ""
        derive(ledger, candidate, [source], "promote")
    return candidate


def evolve(store: Store, lesson_ids: Sequence[str], text: str | None = None) -> Lesson:
    with acting(store) as ledger:
        sources = list(
            {lesson.id: lesson for lesson in (require(store, one, "evolve") for one in lesson_ids)}.values()
        )
        scopes = {source.project_id for source in sources}
        if len(scopes) != 1:
            raise ObserverError(
                "Those lessons belong to different projects. Evolve lessons of one project, "
                "or promote them first."
            )
        sentences = (one.text if one.text[-1] in ".!?。" else f"{one.text}." for one in sources)
        origin: Origin = "user" if all(source.origin == "user" for source in sources) else "curated"
        kind = Kind.FACT if all(source.kind is Kind.FACT for source in sources) else Kind.RULE
        candidate = ledger.new(scopes.pop(), kind, " ".join(sentences) if text is None else text, origin)
        candidate.replaces = [source.id for source in sources]
        candidate.keywords = list(dict.fromkeys(word for source in sources for word in source.keywords))
        derive(ledger, candidate, sources, "evolve")
    return candidate


def derive(ledger: Ledger, candidate: Lesson, sources: list[Lesson], action: str) -> None:
    """Queue a candidate that is made from other lessons, with all their evidence."""
    ledger.record(candidate, action, f"made from {', '.join(source.id for source in sources)}")
    for source in sources:
        ledger.store.lessons.add_evidence(candidate.id, ledger.store.lessons.evidence(source.id))
        ledger.record(source, action, f"became the candidate {candidate.id}")


def edit(
    store: Store,
    lesson_id: str,
    *,
    text: str | None = None,
    trigger: str | None = None,
    pinned: bool | None = None,
    sources: Sequence[str] = (),
) -> Lesson:
    with acting(store) as ledger:
        lesson = store.lessons.named(lesson_id)
        changes = []
        if text is not None or trigger is not None:
            as_drafted(store, lesson)  # start from the user's edits, so that none is lost
            if lesson.kind is Kind.WORKFLOW and lesson.document:
                raise ObserverError(
                    f"This skill was edited by hand. Change {own_files.draft_path(store, lesson)}, "
                    "then activate it again."
                )
            lesson.document = ""
            lesson.attention = "stale" if lesson.attention == "stale" else ""
        if text is not None:
            changes.append(f"text was: {lesson.text}")
            lesson.text, lesson.english = documents.checked(text), ""
        if trigger is not None:
            lesson.trigger = one_line(documents.clean(trigger))
            changes.append("trigger changed")
        if sources:
            if lesson.kind is Kind.ANSWER:
                lesson.files = answers.fingerprint(store, lesson.project_id, list(sources))
            lesson.source = documents.clean(", ".join(sources))
            changes.append("source changed")
        if pinned is not None and pinned != lesson.pinned:
            confidence.restart(lesson, ledger.now)
            lesson.pinned = pinned
            lesson.attention = "" if lesson.attention == "faded" else lesson.attention
            changes.append("pinned" if pinned else "unpinned")
        if changes:
            ledger.record(lesson, "edit", "; ".join(changes))
    return lesson


def undo(store: Store, lesson_id: str) -> tuple[Lesson, str]:
    """Take back the user's last action on a lesson, with all that it did to others. Name that action."""
    restored_files = {}
    with acting(store) as ledger:
        lesson = store.lessons.named(lesson_id)
        last = store.history.last_undoable(lesson.id)
        if last is None:
            raise ObserverError(
                f"There is nothing to undo for {lesson.id}. Allowed now: {', '.join(allowed(lesson))}."
            )
        batch, action = last
        for other_id, before in store.history.befores(batch).items():
            is_untouched = (store.history.last_undoable(other_id) or ("",))[0] == batch
            store.history.mark_undone(batch, other_id)
            if not is_untouched or not (current := store.lessons.get(other_id)):
                continue
            if before.lesson is None:
                store.lessons.remove(other_id)
                continue
            earlier = before.lesson
            earlier.version, earlier.project_id = current.version, current.project_id
            earlier.conflicts_with = list(dict.fromkeys(earlier.conflicts_with + current.conflicts_with))
            ledger.record(earlier, "undo", f"took back {action}", undoable=False)
            lesson = earlier if other_id == lesson.id else lesson
            if before.instinct is not None:
                restored_files[own_files.instinct_path(store, earlier)] = before.instinct
    for path, text in restored_files.items():
        files.replace(path, text)
    return lesson, action
