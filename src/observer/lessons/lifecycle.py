"""The functions of the actions that move a lesson to another status, or make a candidate from it."""

from typing import Any

from msgspec.structs import replace

from observer.core.errors import ObserverError
from observer.core.model import FIELDS, Kind, Lesson, Origin, Status, digest
from observer.lessons import answers, confidence
from observer.lessons.guard import guarding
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
    note = "" if keep_both else _take_over(lesson, others)
    for other in others:
        if keep_both:
            other.conflicts_with = [rival for rival in other.conflicts_with if rival != lesson.id]
            ledger.record(other, "keep both", f"stays beside {lesson.id}")
        else:
            other.status, other.attention = Status.SUPERSEDED, ""
            ledger.record(other, "supersede", f"replaced by {lesson.id}")
    sources = ", ".join(lesson.replaces)
    if keep_both:
        lesson.conflicts_with, lesson.replaces, lesson.refines = [], [], ""
    lesson.activated_at, lesson.missing = lesson.activated_at if lesson.active else ledger.now, ""
    ids = ", ".join(other.id for other in others)
    done = step.finish(f"{'kept beside' if keep_both else 'supersedes'} {ids}" if others else "")
    if keep_both and sources:  # `forget` must still find it from them
        ledger.record(lesson, "keep both", f"made from {sources}")
    return done._replace(note=note)


def _take_over(lesson: Lesson, superseded: list[Lesson]) -> str:
    """A new wording keeps the pin and the guard of the old ones. Return a note on the guards that end."""
    reworded = [other for other in superseded if other.id in lesson.replaces]
    lesson.pinned |= any(other.pinned for other in reworded)
    lesson.guard = lesson.guard or next((one.guard for one in reworded if one.active and one.guard), None)
    ended = [one.id for one in superseded if one.active and one.guard not in (None, lesson.guard)]
    return " ".join(f"The guard of {one} no longer applies." for one in ended)


def activate_with_guard(step: Step) -> Done:
    """With the guard that the user gave, or else the suggested one, which then refuses once."""
    lesson, suggested = step.lesson, step.lesson.suggested_guard
    guard = step.options.guard or (suggested and replace(suggested, once=True, block=False))
    if guard is None:
        raise ObserverError(
            f"No guard is suggested for {lesson.id}. Accept it, then use `observer guard {lesson.id}`."
        )
    note = activate(step).note
    return guarding.set_guard(replace(step, name="guard", options=Options(guard=guard)))._replace(note=note)


def why_not_promote(lesson: Lesson) -> str:
    if lesson.project_id is None:
        return "global already"
    return "an answer about this project's files" if lesson.kind is Kind.ANSWER else ""


def wants_promotion(store: Store, lesson: Lesson) -> bool:
    """Whether it is active in several projects, and has no global twin."""
    if not lesson.active or lesson.kind is Kind.ANSWER:
        return False
    twins = store.lessons.worded(lesson.text)
    return all(one.project_id for one in twins) and len({one.project_id for one in twins if one.active}) > 1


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
    is_one_trigger = len({source.trigger for source in sources}) == 1
    sentences = (_sentence(source, with_trigger=not is_one_trigger) for source in sources)
    origin: Origin = "user" if all(source.origin == "user" for source in sources) else "curated"
    kind = Kind.FACT if all(source.kind is Kind.FACT for source in sources) else Kind.RULE
    candidate = step.ledger.new(scopes.pop(), kind, " ".join(sentences) if text is None else text, origin)
    candidate.replaces = [source.id for source in sources]
    candidate.trigger = sources[0].trigger if is_one_trigger else ""
    is_scoped = all(source.when_paths or source.when_commands for source in sources)
    for name in ("keywords", "when_paths", "when_commands") if is_scoped else ("keywords",):
        setattr(candidate, name, list(dict.fromkeys(one for each in sources for one in getattr(each, name))))
    derive(step.ledger, candidate, sources, "evolve")
    return Done(candidate, ", ".join(candidate.replaces))


def _sentence(lesson: Lesson, *, with_trigger: bool) -> str:
    text = lesson.text if lesson.text[-1] in ".!?。" else f"{lesson.text}."
    return f"{text} (When: {lesson.trigger})" if with_trigger and lesson.trigger else text


def derive(ledger: Ledger, candidate: Lesson, sources: list[Lesson], action: str) -> None:
    """Queue a candidate that is made from other lessons, with all their evidence."""
    ledger.record(candidate, action, f"made from {', '.join(source.id for source in sources)}")
    for source in sources:
        ledger.store.lessons.add_evidence(candidate.id, ledger.store.lessons.evidence(source.id))
        ledger.record(source, action, f"became the candidate {candidate.id}")
