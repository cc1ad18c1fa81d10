"""The functions of the actions that move a lesson to another status, or make a candidate from it."""

from collections.abc import Sequence
from typing import Any

import msgspec
from msgspec.structs import replace

from observer.core import matching, shell, words
from observer.core.errors import ObserverError, UsageError
from observer.core.model import EDITABLE, FIELDS, Evidence, Kind, Lesson, Origin, Status, digest
from observer.core.text import counted, one_line
from observer.lessons import confidence, grounding, guards
from observer.lessons.changes import ActionContext, ActionResult, Ledger, Options
from observer.lessons.render import blocks, documents, drafts
from observer.store.lessons import evidence_key
from observer.store.store import Store


# Merging two lessons that the user says are one.
def why_not(lesson: Lesson, target: Lesson) -> str:
    """Why the lesson cannot be merged into the target, with the remedy; or nothing."""
    if target.id == lesson.id:
        return "they are the same lesson. Name two different ones."
    if not target.live:
        return f"that one is {target.status.label}. `observer restore {target.id}` brings it back."
    if target.project_id not in (lesson.project_id, None):
        return "that one is for another project. Choose a lesson of the same project, or a global one."
    if lesson.active and not target.active:
        return f"the agent would get neither. Accept {target.id} first, or merge the other way round."
    return ""


def merge(step: ActionContext) -> ActionResult:
    """Retire the lesson, and count its evidence as a repeat of the one that stays."""
    ledger, store, lesson = step.ledger, step.ledger.store, step.lesson
    if not step.options.into:
        raise UsageError("Say which lesson it is the same as.")
    target = store.lessons.named(step.options.into)
    if reason := why_not(lesson, target):
        raise ObserverError(f"Cannot merge {lesson.id} into {target.id}: {reason}")

    earlier = store.lessons.evidence(target.id)
    known = set(map(evidence_key, earlier))
    fresh = [item for item in evidence_to_copy(store, lesson) if evidence_key(item) not in known]
    sessions = {item.session for item in fresh if item.session} - {item.session for item in earlier}
    old = confidence.as_of(target, ledger.now)
    confidence.reinforce(target, ledger.now, max(1, len(sessions)))
    taught_at = max((item.at for item in fresh if item.role == "user"), default=0)
    if target.active and target.kind is not Kind.ANSWER and taught_at > (target.activated_at or 0):
        target.attention = "repeated"
    target.conflicts_with = [rival for rival in target.conflicts_with if rival != lesson.id]
    target.pinned |= lesson.pinned
    note = _keep_guard(lesson, target)
    cause = f"{lesson.id} was merged into it"
    if sessions:
        cause += f", with {counted(len(sessions), 'new session')}"
    ledger.record(target, step.name, f"{old:.2f} → {target.confidence:.2f}: {cause}", evidence=fresh)

    lesson.merged_into = target.id
    step.finish(f"the same as {target.id}")
    return ActionResult(lesson, f"{target.id}: {target.text}", note)


def evidence_to_copy(store: Store, duplicate: Lesson) -> list[Evidence]:
    """Return a duplicate's evidence, marked as not taught to the lesson that it is merged into."""
    evidence = store.lessons.evidence(duplicate.id)
    return [replace(item, copied_from=item.copied_from or duplicate.id) for item in evidence]


def _keep_guard(lesson: Lesson, target: Lesson) -> str:
    """Move an active lesson's guard to the target. Return a note if the target has another."""
    target.suggested_guard = target.suggested_guard or lesson.suggested_guard
    if not lesson.active or not lesson.guard:
        return ""
    target.guard = target.guard or lesson.guard
    return "" if target.guard == lesson.guard else f"Only its own guard applies, not that of {lesson.id}."


def superseded_by_accepting(store: Store, lesson: Lesson) -> list[Lesson]:
    """What activating it supersedes. A project's exception leaves a global lesson to the other projects."""
    linked = store.lessons.several([*lesson.replaces, *lesson.conflicts_with])
    rivals = [
        other for other in linked if other.id in lesson.replaces or other.project_id == lesson.project_id
    ]
    return [other for other in rivals if other.live]


def cross_scope_conflicts(store: Store, lesson: Lesson) -> list[Lesson]:
    """The active rivals that activating it leaves active, because one of the two is global."""
    rivals = store.lessons.several(set(lesson.conflicts_with) - set(lesson.replaces))
    return [other for other in rivals if other.active and other.project_id != lesson.project_id]


def as_drafted(store: Store, lesson: Lesson) -> Lesson:
    """The lesson with the edits in its draft, as activating it would leave it."""
    if (edited := drafts.edited_draft(store, lesson)) is not None:
        try:
            documents.adopt(lesson, edited)
        except ObserverError as error:
            raise ObserverError(f"Cannot use the draft {drafts.draft_path(store, lesson)}. {error}") from None
        lesson.draft_taken = digest(edited)
    return lesson


def dismiss(step: ActionContext) -> ActionResult:
    step.lesson.reason = documents.clean(step.options.reason)
    return step.finish(step.lesson.reason)


def dismiss_for_rivals(step: ActionContext) -> ActionResult:
    """Settle a conflict the other way: dismiss this lesson, and leave its rivals as they are."""
    step.lesson.reason = f"the conflicting lesson {', '.join(step.lesson.conflicts_with)} was kept"
    return step.finish(step.lesson.reason)


def restore(step: ActionContext) -> ActionResult:
    lesson = step.lesson
    cause = f"{lesson.confidence:.2f} → {lesson.starting_confidence:.2f}: back at its starting confidence"
    confidence.restart(lesson, step.ledger.now, lesson.starting_confidence)
    lesson.reason, lesson.harmful, lesson.merged_into = "", 0, ""
    return step.finish(cause)


def keep(step: ActionContext) -> ActionResult:
    return restore(step) if step.lesson.attention == "faded" else step.finish()


def move_to_instructions(step: ActionContext) -> ActionResult:
    """Write the project's active lessons, this one among them, into its instruction file."""
    store, lesson = step.ledger.store, step.lesson
    path = blocks.default_file(store, lesson)
    step.finish(f"written to {path.name}")
    blocks.write(store, path, lesson.project_id or "")
    return ActionResult(lesson, str(path))


def activate(step: ActionContext) -> ActionResult:
    ledger, store, lesson, keep_both = step.ledger, step.ledger.store, step.lesson, step.options.keep_both
    as_drafted(store, lesson)
    if lesson.kind is Kind.ANSWER:
        lesson.files = grounding.fingerprint(store, lesson.project_id, list(lesson.files))
    others = superseded_by_accepting(store, lesson) + (
        cross_scope_conflicts(store, lesson) if step.options.supersede_all else []
    )
    note = "" if keep_both else _take_over(lesson, others)
    for other in others:
        if keep_both:
            other.conflicts_with = [rival for rival in other.conflicts_with if rival != lesson.id]
            ledger.record(other, "keep both", f"stays beside {lesson.id}")
        else:
            other.status = Status.SUPERSEDED
            ledger.record(other, "supersede", f"replaced by {lesson.id}")
    if keep_both:
        lesson.conflicts_with, lesson.replaces, lesson.refines = [], [], ""
    lesson.activated_at, lesson.missing = lesson.activated_at if lesson.active else ledger.now, ""
    ids = ", ".join(other.id for other in others)
    cause = f"{'kept beside' if keep_both else 'supersedes'} {ids}" if others else ""
    return step.finish(cause)._replace(note=note)


def _take_over(lesson: Lesson, superseded: list[Lesson]) -> str:
    """A new wording keeps the pin and the guard of the old ones. Return a note on the guards that end."""
    reworded = [other for other in superseded if other.id in lesson.replaces]
    lesson.pinned |= any(other.pinned for other in reworded)
    lesson.guard = lesson.guard or next((one.guard for one in reworded if one.active and one.guard), None)
    ended = [one.id for one in superseded if one.active and one.guard not in (None, lesson.guard)]
    return " ".join(f"The guard of {one} no longer applies." for one in ended)


def activate_with_guard(step: ActionContext) -> ActionResult:
    """With the guard that the user gave, or else the suggested one, which then refuses once."""
    lesson, suggested = step.lesson, step.lesson.suggested_guard
    guard = step.options.guard or (suggested and replace(suggested, once=True, block=False))
    if guard is None:
        raise ObserverError(
            f"No guard is suggested for {lesson.id}. Accept it, then use `observer guard {lesson.id}`."
        )
    note = activate(step).note
    return guards.set_guard(replace(step, name="guard", options=Options(guard=guard)))._replace(note=note)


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


def promote(step: ActionContext) -> ActionResult:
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
    return ActionResult(candidate)


def evolve(step: ActionContext) -> ActionResult:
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
    return ActionResult(candidate, ", ".join(candidate.replaces))


def _sentence(lesson: Lesson, *, with_trigger: bool) -> str:
    text = lesson.text if lesson.text[-1] in ".!?。" else f"{lesson.text}."
    return f"{text} (When: {lesson.trigger})" if with_trigger and lesson.trigger else text


def derive(ledger: Ledger, candidate: Lesson, sources: list[Lesson], action: str) -> None:
    """Queue a candidate that is made from other lessons, with all their evidence."""
    ledger.record(candidate, action, f"made from {', '.join(source.id for source in sources)}")
    for source in sources:
        ledger.store.lessons.add_evidence(candidate.id, ledger.store.lessons.evidence(source.id))
        ledger.record(source, action, f"became the candidate {candidate.id}")


# Changing a lesson's text, fields, scope, sources or pin.
def set_fields(lesson: Lesson, values: dict[str, str]) -> list[str]:
    """Set the editable fields that are given. Return the names of those that changed."""
    changed = []
    for field in (field for field in EDITABLE if field.name in values):
        value = one_line(documents.clean(values[field.name]))
        if value != getattr(lesson, field.name):
            setattr(lesson, field.name, value)
            changed.append(field.name)
    return changed


def set_scope(lesson: Lesson, paths: Sequence[str] | None, commands: Sequence[str] | None) -> bool:
    """Replace the parts of its scope that are given. Say whether that changed it."""
    before = lesson.when_paths, lesson.when_commands
    if paths is not None:
        lesson.when_paths = [path.removeprefix("./") for path in _distinct(paths)]
    if commands is not None:
        lesson.when_commands = _distinct(commands)
        for command in lesson.when_commands:
            if len(shell.commands(command)) != 1:
                raise UsageError(
                    f"{command!r} cannot be a scope. Give the start of one command, such as 'git push'."
                )
    return before != (lesson.when_paths, lesson.when_commands)


def _distinct(values: Sequence[str]) -> list[str]:
    return list(dict.fromkeys(filter(None, (one_line(documents.clean(value)) for value in values))))


def _with_the_same_words(store: Store, lesson: Lesson) -> Lesson | None:
    """Another lesson that this one could be merged into."""
    now_alike = (
        one
        for one in store.lessons.worded(lesson.text)
        if words.normal(one.text) == words.normal(lesson.text)
    )
    return next((one for one in now_alike if not why_not(lesson, one)), None)


def edit(step: ActionContext) -> ActionResult:
    store, lesson, options = step.ledger.store, step.lesson, step.options
    draft = drafts.draft_path(store, lesson)
    changes, notes, before = [], [], msgspec.json.encode(lesson)
    if options.text is not None or options.fields:
        as_drafted(store, lesson)  # start from the user's edits, so that none is lost
        if lesson.kind is Kind.WORKFLOW and lesson.document:
            raise ObserverError(f"This skill was edited by hand. Change {draft}, then activate it again.")
        lesson.document = ""
        lesson.attention = "stale" if lesson.attention == "stale" else ""
    if options.text is not None and documents.checked(options.text) != lesson.text:
        changes.append(f"text was: {lesson.text}")
        lesson.text, lesson.english = documents.checked(options.text), ""
        if drafts.was_edited_by_hand(store, draft):
            notes.append(f"This text replaces your edits in {draft}. That file stays as it is.")
        if twin := _with_the_same_words(store, lesson):
            notes.append(f"{twin.id} has the same words: `observer merge {lesson.id} {twin.id}` joins them.")
    changes += [f"{name} changed" for name in set_fields(lesson, options.fields)]
    if problem := next(filter(None, map(matching.problem, filter(None, options.when_paths or ()))), None):
        raise UsageError(problem)
    if set_scope(lesson, options.when_paths, options.when_commands):
        changes.append("scope changed")
    if options.sources:
        if lesson.kind is Kind.ANSWER:
            lesson.files = grounding.fingerprint(store, lesson.project_id, list(options.sources))
        lesson.source = documents.clean(", ".join(options.sources))
        changes.append("source changed")
    if options.pinned is not None and options.pinned != lesson.pinned:
        confidence.restart(lesson, step.ledger.now)
        lesson.pinned = options.pinned
        lesson.attention = "" if lesson.attention == "faded" else lesson.attention
        changes.append("pinned" if lesson.pinned else "unpinned")
    if changes or msgspec.json.encode(lesson) != before:
        step.finish("; ".join(changes))
    return ActionResult(lesson, note=" ".join(notes))
