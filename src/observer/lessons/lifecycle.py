"""What each action does to a lesson: moving, merging, promoting, combining and editing it."""

from collections.abc import Sequence
from typing import Any

from msgspec.structs import replace

from observer.core import matching, shell, words
from observer.core.errors import ObserverError, UsageError
from observer.core.model import EDITABLE, FIELDS, Evidence, Kind, Lesson, Origin, Status, digest
from observer.core.text import counted, one_line
from observer.lessons import confidence, grounding, guard_rules, guards
from observer.lessons.changes import ActionContext, ActionResult, Ledger, Options
from observer.lessons.render import blocks, documents, drafts
from observer.store.lessons import evidence_key
from observer.store.store import Store

_NOW_PERSONAL = "It is personal: observer puts it in no repository. Git's history keeps what was committed."


def why_not_merge(lesson: Lesson, target: Lesson) -> str:
    """Return why the lesson cannot be merged into the target, with the remedy, or an empty string."""
    if target.id == lesson.id:
        return "they are the same lesson. Name two different ones."
    if not target.live:
        return f"that one is {target.status.label}. `observer restore {target.id}` brings it back."
    if target.project_id not in (lesson.project_id, None):
        return "that one is for another project. Choose a lesson of the same project, or a global one."
    if lesson.active and not target.active:
        return f"the agent would get neither. Accept {target.id} first, or merge the other way round."
    return ""


def merge(ctx: ActionContext) -> ActionResult:
    """Retire the lesson, and count its evidence as a repeat of the one that stays."""
    ledger, store, lesson = ctx.ledger, ctx.ledger.store, ctx.lesson
    if not ctx.options.into:
        raise UsageError("Say which lesson it is the same as.")
    target = store.lessons.named(ctx.options.into)
    if reason := why_not_merge(lesson, target):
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
    if lesson.personal and not target.personal:
        target.personal = True
        note = f"{note} It is personal now; `observer edit {target.id} --shared` changes that.".strip()
    cause = f"{lesson.id} was merged into it"
    if sessions:
        cause += f", with {counted(len(sessions), 'new session')}"
    ledger.record(target, ctx.name, f"{old:.2f} → {target.confidence:.2f}: {cause}", evidence=fresh)

    lesson.merged_into = target.id
    ctx.finish(f"the same as {target.id}")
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
    if target.guard not in (None, lesson.guard):
        return f"Only its own guard applies, not that of {lesson.id}."
    target.guard = target.guard or guard_rules.with_exceptions(lesson.guard, target)
    return ""


def linked(store: Store, lesson: Lesson) -> list[Lesson]:
    """Return the live lessons that this one would replace, or conflicts with."""
    return [
        other for other in store.lessons.several([*lesson.replaces, *lesson.conflicts_with]) if other.live
    ]


def superseded_by_accepting(store: Store, lesson: Lesson) -> list[Lesson]:
    """A project's exception does not supersede a global lesson, which the other projects still need."""
    others = linked(store, lesson)
    return [other for other in others if other.id in lesson.replaces or other.project_id == lesson.project_id]


def cross_scope_conflicts(store: Store, lesson: Lesson) -> list[Lesson]:
    """Return the active rivals that activating it leaves active, because one of the two is global."""
    rivals = store.lessons.several(set(lesson.conflicts_with) - set(lesson.replaces))
    return [other for other in rivals if other.active and other.project_id != lesson.project_id]


def as_drafted(store: Store, lesson: Lesson) -> Lesson:
    """Apply the edits in the lesson's draft to it, as activating it does."""
    if (edited := drafts.edited_draft(store, lesson)) is not None:
        try:
            documents.adopt(lesson, edited)
        except ObserverError as error:
            raise ObserverError(f"Cannot use the draft {drafts.draft_path(store, lesson)}. {error}") from None
        lesson.draft_taken = digest(edited)
    return lesson


def dismiss(ctx: ActionContext) -> ActionResult:
    ctx.lesson.reason = documents.clean(ctx.options.reasons.get(ctx.lesson.id, ctx.options.reason))
    return ctx.finish(ctx.lesson.reason)


def dismiss_for_rivals(ctx: ActionContext) -> ActionResult:
    """Settle a conflict the other way: dismiss this lesson, and leave its rivals as they are."""
    ctx.lesson.reason = f"the conflicting lesson {', '.join(ctx.lesson.conflicts_with)} was kept"
    return ctx.finish(ctx.lesson.reason)


def restore(ctx: ActionContext) -> ActionResult:
    lesson = ctx.lesson
    cause = f"{lesson.confidence:.2f} → {lesson.starting_confidence:.2f}: back at its starting confidence"
    confidence.restart(lesson, ctx.ledger.now, lesson.starting_confidence)
    lesson.reason, lesson.harmful, lesson.merged_into = "", 0, ""
    return ctx.finish(cause)


def keep(ctx: ActionContext) -> ActionResult:
    return restore(ctx) if ctx.lesson.attention == "faded" else ctx.finish()


def move_to_instructions(ctx: ActionContext) -> ActionResult:
    """Write the project's active lessons, this one among them, into its instruction file."""
    store, lesson = ctx.ledger.store, ctx.lesson
    path = blocks.default_file(store, lesson)
    ctx.finish(f"written to {path.name}")
    blocks.write(store, path, lesson.project_id or "")
    return ActionResult(lesson, str(path))


def activate(ctx: ActionContext) -> ActionResult:
    ledger, store, lesson, keep_both = ctx.ledger, ctx.ledger.store, ctx.lesson, ctx.options.keep_both
    as_drafted(store, lesson)
    if lesson.kind is Kind.ANSWER:
        lesson.files = grounding.source_digests(store, lesson.project_id, list(lesson.files))
    others = superseded_by_accepting(store, lesson)
    if ctx.options.supersede_all:
        others += cross_scope_conflicts(store, lesson)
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
    return ctx.finish(cause)._replace(note=note)


def _take_over(lesson: Lesson, superseded: list[Lesson]) -> str:
    """Give a new wording the pin and the guard of the old ones. Return a note on the guards that end."""
    reworded = [other for other in superseded if other.id in lesson.replaces]
    lesson.pinned |= any(other.pinned for other in reworded)
    kept = lesson.guard or next((old.guard for old in reworded if old.active and old.guard), None)
    if kept and not lesson.guard:
        lesson.guard = guard_rules.with_exceptions(kept, lesson)
    ended = [old.id for old in superseded if old.active and old.guard not in (None, kept)]
    return " ".join(f"The guard of {lesson_id} no longer applies." for lesson_id in ended)


def activate_with_guard(ctx: ActionContext) -> ActionResult:
    """Use the guard that the user gave, or else the suggested one, which then refuses once."""
    lesson, suggested = ctx.lesson, ctx.lesson.suggested_guard
    guard = ctx.options.guard or (suggested and replace(suggested, once=True, block=False))
    if guard is None:
        raise ObserverError(
            f"No guard is suggested for {lesson.id}. Accept it, then use `observer guard {lesson.id}`."
        )
    note = activate(ctx).note
    return guards.set_guard(replace(ctx, name="guard", options=Options(guard=guard)))._replace(note=note)


def why_not_promote(lesson: Lesson) -> str:
    if lesson.project_id is None:
        return "global already"
    return "an answer about this project's files" if lesson.kind is Kind.ANSWER else ""


def wants_promotion(store: Store, lesson: Lesson) -> bool:
    """Return whether the lesson is active in several projects, and no global one has its words."""
    if not lesson.active or lesson.kind is Kind.ANSWER:
        return False
    same = store.lessons.worded(lesson.text)
    projects = {other.project_id for other in same if other.active}
    return len(projects) > 1 and all(other.project_id for other in same)


def promote(ctx: ActionContext) -> ActionResult:
    ledger, source = ctx.ledger, ctx.lesson
    for known in ledger.store.lessons.worded(source.text):
        if known.project_id is None:
            raise ObserverError(
                f"That is the global lesson {known.id} already ({known.status.label}). "
                f"See `observer show {known.id}`."
            )
    notes = [field.name for field in FIELDS if field.inherited]
    carried = [*notes, "keywords", "fix", "route", "when_paths", "when_commands"]
    fields: dict[str, Any] = {name: getattr(source, name) for name in carried}
    candidate = ledger.new(None, source.kind, source.text, source.origin, promoted_from=source.id, **fields)
    candidate.suggested_guard = source.guard or source.suggested_guard
    candidate.document = source.document if source.kind is Kind.WORKFLOW else ""
    derive(ledger, candidate, [source], "promote")
    return ActionResult(candidate)


def evolve(ctx: ActionContext) -> ActionResult:
    sources, text = list(ctx.together), ctx.options.text
    scopes = {source.project_id for source in sources}
    if len(scopes) != 1:
        raise ObserverError(
            "Those lessons belong to different projects. Combine lessons of one project, "
            "or promote them first."
        )
    is_one_trigger = len({source.trigger for source in sources}) == 1
    sentences = (_sentence(source, with_trigger=not is_one_trigger) for source in sources)
    origin: Origin = "user" if all(source.origin == "user" for source in sources) else "curated"
    kind = Kind.FACT if all(source.kind is Kind.FACT for source in sources) else Kind.RULE
    candidate = ctx.ledger.new(scopes.pop(), kind, " ".join(sentences) if text is None else text, origin)
    candidate.replaces = [source.id for source in sources]
    candidate.trigger = sources[0].trigger if is_one_trigger else ""
    is_scoped = all(source.when_paths or source.when_commands for source in sources)
    for name in ("keywords", "when_paths", "when_commands") if is_scoped else ("keywords",):
        setattr(candidate, name, _distinct([value for source in sources for value in getattr(source, name)]))
    derive(ctx.ledger, candidate, sources, "evolve")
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
    """Replace the parts of its scope that are given. Return whether that changed it."""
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


def edit(ctx: ActionContext) -> ActionResult:
    store, lesson, options = ctx.ledger.store, ctx.lesson, ctx.options
    draft = drafts.draft_path(store, lesson)
    changes, notes, before = [], [], replace(lesson)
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
        if same := _duplicate_of(store, lesson):
            notes.append(f"{same.id} has the same words: `observer merge {lesson.id} {same.id}` joins them.")
    changes += [f"{name} changed" for name in set_fields(lesson, options.fields)]
    if problem := next(filter(None, map(matching.problem, filter(None, options.when_paths or ()))), None):
        raise UsageError(problem)
    if set_scope(lesson, options.when_paths, options.when_commands):
        changes.append("scope changed")
    if options.sources:
        if lesson.kind is Kind.ANSWER:
            lesson.files = grounding.source_digests(store, lesson.project_id, list(options.sources))
        lesson.source = documents.clean(", ".join(options.sources))
        changes.append("source changed")
    if options.pinned is not None and options.pinned != lesson.pinned:
        confidence.restart(lesson, ctx.ledger.now)
        lesson.pinned = options.pinned
        lesson.attention = "" if lesson.attention == "faded" else lesson.attention
        changes.append("pinned" if lesson.pinned else "unpinned")
    if options.personal is not None and options.personal != lesson.personal:
        lesson.personal = options.personal
        changes.append("personal" if lesson.personal else "shared")
        notes.append(_NOW_PERSONAL if lesson.personal else "It is no longer kept out of exports.")
    if changes or lesson != before:
        ctx.finish("; ".join(changes))
    return ActionResult(lesson, note=" ".join(notes))


def _duplicate_of(store: Store, lesson: Lesson) -> Lesson | None:
    """Return another lesson that now has the same words, and that this one could be merged into."""
    wording = words.normal(lesson.text)
    same = (other for other in store.lessons.worded(lesson.text) if words.normal(other.text) == wording)
    return next((other for other in same if not why_not_merge(lesson, other)), None)
