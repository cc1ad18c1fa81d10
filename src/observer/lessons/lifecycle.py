"""The functions of the actions that move a lesson to another status, or make a candidate from it."""

from typing import Any

from msgspec.structs import replace

from observer.core.errors import ObserverError
from observer.core.lesson_fields import FIELDS
from observer.core.model import Kind, Lesson, Origin, Status, digest
from observer.lessons import answers, confidence, guarding
from observer.lessons.ledger import Ledger
from observer.lessons.render import blocks, documents, own_files
from observer.lessons.step import Done, Options, Step
from observer.store.store import Store


def displaced(store: Store, lesson: Lesson) -> list[Lesson]:
    """What activating it supersedes. A project's exception leaves a global lesson to the other projects."""
    linked = store.lessons.several([*lesson.replaces, *lesson.conflicts_with])
    rivals = [
        other for other in linked if other.id in lesson.replaces or other.project_id == lesson.project_id
    ]
    return [other for other in rivals if other.live]


def outliving(store: Store, lesson: Lesson) -> list[Lesson]:
    """The active rivals that activating it leaves active, because one of the two is global."""
    rivals = store.lessons.several(set(lesson.conflicts_with) - set(lesson.replaces))
    return [other for other in rivals if other.active and other.project_id != lesson.project_id]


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


def dismiss(step: Step) -> Done:
    step.lesson.reason = documents.clean(step.options.reason)
    return step.finish(step.lesson.reason)


def dismiss_for_rivals(step: Step) -> Done:
    """Settle a conflict the other way: dismiss this lesson, and leave its rivals as they are."""
    step.lesson.reason = f"the conflicting lesson {', '.join(step.lesson.conflicts_with)} was kept"
    return step.finish(step.lesson.reason)


def restore(step: Step) -> Done:
    lesson = step.lesson
    cause = f"{lesson.confidence:.2f} → {lesson.starting_confidence:.2f}: back at its starting confidence"
    confidence.restart(lesson, step.ledger.now, lesson.starting_confidence)
    lesson.reason, lesson.harmful, lesson.merged_into = "", 0, ""
    return step.finish(cause)


def keep(step: Step) -> Done:
    return restore(step) if step.lesson.attention == "faded" else step.finish()


def move_to_instructions(step: Step) -> Done:
    """Write the project's active lessons, this one among them, into its instruction file."""
    store, lesson = step.ledger.store, step.lesson
    path = blocks.default_file(store, lesson)
    step.finish(f"written to {path.name}")
    blocks.write(store, path, lesson.project_id or "")
    return Done(lesson, str(path))


def activate(step: Step) -> Done:
    ledger, store, lesson, keep_both = step.ledger, step.ledger.store, step.lesson, step.options.keep_both
    as_drafted(store, lesson)
    if lesson.kind is Kind.ANSWER:
        lesson.files = answers.fingerprint(store, lesson.project_id, list(lesson.files))
    others = displaced(store, lesson) + (outliving(store, lesson) if step.options.supersede_all else [])
    were_active = {other.id for other in others if other.active}
    for other in others:
        if keep_both:
            other.conflicts_with = [rival for rival in other.conflicts_with if rival != lesson.id]
            ledger.record(other, "keep both", f"stays beside {lesson.id}")
        else:
            other.status, other.attention = Status.SUPERSEDED, ""
            ledger.record(other, "supersede", f"replaced by {lesson.id}")
    if keep_both:
        lesson.conflicts_with, lesson.replaces, lesson.refines = [], [], ""
    elif refined := next((other for other in others if other.id == lesson.refines), None):
        # A better wording must not lose what the user had set up for the old one.
        lesson.pinned |= refined.pinned
        lesson.guard = lesson.guard or (refined.guard if refined.id in were_active else None)
    lesson.activated_at, lesson.missing = lesson.activated_at if lesson.active else ledger.now, ""
    ids = ", ".join(other.id for other in others)
    return step.finish(f"{'kept beside' if keep_both else 'supersedes'} {ids}" if others else "")


def activate_with_guard(step: Step) -> Done:
    """With the guard that the user gave, or else the suggested one, which then refuses once."""
    lesson, suggested = step.lesson, step.lesson.suggested_guard
    guard = step.options.guard or (suggested and replace(suggested, once=True, block=False))
    if guard is None:
        raise ObserverError(
            f"No guard is suggested for {lesson.id}. Accept it, then use `observer guard {lesson.id}`."
        )
    activate(step)
    return guarding.set_guard(replace(step, name="guard", options=Options(guard=guard)))


def why_not_promote(lesson: Lesson) -> str:
    if lesson.project_id is None:
        return "global already"
    return "an answer about this project's files" if lesson.kind is Kind.ANSWER else ""


def promote(step: Step) -> Done:
    ledger, source = step.ledger, step.lesson
    if known := next(
        (one for one in ledger.store.lessons.worded(source.text) if one.project_id is None), None
    ):
        raise ObserverError(
            f"That is the global lesson {known.id} already ({known.status.label}). "
            f"See `observer show {known.id}`."
        )
    carried = (
        *(field.name for field in FIELDS if field.inherited),
        "keywords",
        "fix",
        "route",
        "when_paths",
        "when_commands",
    )
    fields: dict[str, Any] = {name: getattr(source, name) for name in carried}
    candidate = ledger.new(None, source.kind, source.text, source.origin, promoted_from=source.id, **fields)
    candidate.suggested_guard = source.guard or source.suggested_guard
    candidate.document = source.document if source.kind is Kind.WORKFLOW else ""
    derive(ledger, candidate, [source], "promote")
    return Done(candidate)


def evolve(step: Step) -> Done:
    sources, text = list(step.together), step.options.text
    scopes = {source.project_id for source in sources}
    if len(scopes) != 1:
        raise ObserverError(
            "Those lessons belong to different projects. Evolve lessons of one project, "
            "or promote them first."
        )
    sentences = (one.text if one.text[-1] in ".!?。" else f"{one.text}." for one in sources)
    origin: Origin = "user" if all(source.origin == "user" for source in sources) else "curated"
    kind = Kind.FACT if all(source.kind is Kind.FACT for source in sources) else Kind.RULE
    candidate = step.ledger.new(scopes.pop(), kind, " ".join(sentences) if text is None else text, origin)
    candidate.replaces = [source.id for source in sources]
    candidate.keywords = list(dict.fromkeys(word for source in sources for word in source.keywords))
    derive(step.ledger, candidate, sources, "evolve")
    return Done(candidate, ", ".join(candidate.replaces))


def derive(ledger: Ledger, candidate: Lesson, sources: list[Lesson], action: str) -> None:
    """Queue a candidate that is made from other lessons, with all their evidence."""
    ledger.record(candidate, action, f"made from {', '.join(source.id for source in sources)}")
    for source in sources:
        ledger.store.lessons.add_evidence(candidate.id, ledger.store.lessons.evidence(source.id))
        ledger.record(source, action, f"became the candidate {candidate.id}")
