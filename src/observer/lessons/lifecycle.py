"""What each action does to a lesson: moving, merging, promoting, combining and editing it."""

from collections.abc import Sequence

from msgspec.structs import replace

from observer.core import matching
from observer.core.errors import ObserverError, UsageError
from observer.core.model import EDITABLE, EXPORTED, Kind, Lesson, Origin, Status, digest
from observer.core.text import counted, one_line
from observer.lessons import changes, confidence, grounding, guards, succession
from observer.lessons.changes import ActionContext, ActionResult, Ledger, Options, spoken
from observer.lessons.render import blocks, documents, drafts
from observer.lessons.succession import cross_scope_conflicts, named, rivals, superseded_by_accepting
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
    ledger, lesson = ctx.ledger, ctx.lesson
    if not ctx.options.into:
        raise UsageError("Name the lesson to merge it into.")
    target = ledger.store.lessons.named(ctx.options.into)
    if reason := why_not_merge(lesson, target):
        raise ObserverError(f"Cannot merge {lesson.id} into {target.id}: {reason}")
    succession.merge(ledger, lesson, target)
    return ActionResult(lesson, f"{target.id}: {target.text}")


def as_drafted(store: Store, lesson: Lesson) -> Lesson:
    """Apply the edits in the lesson's draft to it, as activating it does."""
    if (edited := drafts.edited_draft(store, lesson)) is not None:
        try:
            documents.adopt(lesson, edited)
        except ObserverError as error:
            raise ObserverError(f"Cannot use the draft {drafts.draft_path(store, lesson)}. {error}") from None
        lesson.draft_taken = digest(edited)
    return lesson


def as_shown(store: Store, lesson: Lesson) -> Lesson:
    """Return the lesson as its card shows it: a candidate with the edits in its draft."""
    return lesson if lesson.active else as_drafted(store, replace(lesson))


def dismiss(ctx: ActionContext) -> ActionResult:
    ctx.lesson.reason = documents.clean(ctx.options.reasons.get(ctx.lesson.id, ctx.options.reason))
    return ctx.finish(ctx.lesson.reason)


def dismiss_for_rivals(ctx: ActionContext) -> ActionResult:
    """Resolve a conflict by dismissing this lesson."""
    ctx.lesson.reason = f"the conflicting lesson {_ids(rivals(ctx.ledger.store, ctx.lesson))} was kept"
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
    ctx.ledger.undos[lesson.id].block = blocks.before_writing(store, path)
    ctx.finish(f"written to {path.name}")
    blocks.write(store, path, lesson.project_id or "")
    return ActionResult(lesson, str(path))


def activate(ctx: ActionContext) -> ActionResult:
    ledger, store, lesson, options = ctx.ledger, ctx.ledger.store, ctx.lesson, ctx.options
    as_drafted(store, lesson)
    if lesson.kind is Kind.ANSWER:
        lesson.files = grounding.source_digests(store, lesson.project_id, list(lesson.files))
    if (wider := succession.global_duplicate(store, lesson)) and wider.active:
        return succession.join(ledger, lesson, wider)
    others = superseded_by_accepting(store, lesson)
    if options.supersede_all:
        others += [other for other in cross_scope_conflicts(store, lesson) if other not in others]
    kept = keepable(store, lesson, others) if options.keep_both else []
    retired = [other for other in others if other not in kept]
    succession.supersede(ledger, lesson, retired)
    ledger.notes += [f"{doubt} You will not be asked about that again." for doubt in lesson.outdated]
    if options.keep_both:
        succession.keep_beside(ledger, lesson)
    succession.link_rivals(ledger, lesson)
    lesson.activated_at, lesson.missing = lesson.activated_at if lesson.active else ledger.now, ""
    causes = {"supersedes": retired, "kept beside": kept}
    return ctx.finish("; ".join(f"{verb} {_ids(group)}" for verb, group in causes.items() if group))


def keepable(store: Store, lesson: Lesson, others: list[Lesson]) -> list[Lesson]:
    """Return those that "keep both" can keep. A duplicate is always superseded."""
    same = succession.duplicates(store, lesson)
    return [other for other in others if other not in same]


def _ids(lessons: Sequence[Lesson]) -> str:
    return ", ".join(lesson.id for lesson in lessons)


def activate_with_guard(ctx: ActionContext) -> ActionResult:
    """Use the guard that the user gave, or else the suggested one, which then refuses once."""
    lesson, suggested = ctx.lesson, ctx.lesson.suggested_guard
    guard = ctx.options.guard or (suggested and replace(suggested, once=True, block=False))
    if guard is None:
        raise ObserverError(f"No guard is suggested. Accept it, then use `observer guard {lesson.id}`.")
    own, done = lesson.guard, activate(ctx)
    if (inherited := done.lesson.guard) and inherited != own and not ctx.options.guard:
        # A suggestion must not weaken the inherited guard.
        guard = guards.joined(inherited, guard, any_mode=True) or guard
    guarding = replace(ctx, lesson=done.lesson, name="guard", options=Options(guard=guard))
    return guards.set_guard(guarding)


def activate_globally(ctx: ActionContext) -> ActionResult:
    """Promote a lesson and accept the result, in one step."""
    store, source = ctx.ledger.store, as_shown(ctx.ledger.store, ctx.lesson)
    if source.project_id is None:
        return activate(ctx)
    known = succession.global_duplicate(store, source)
    if known and known.active:
        return succession.join(ctx.ledger, source, known)
    if known:
        return activate(replace(ctx, lesson=known))
    done = activate(replace(ctx, lesson=_promoted(ctx.ledger, source)))
    store.lessons.add_evidence(done.lesson.id, store.lessons.evidence(source.id))
    return done


def undo(ctx: ActionContext) -> ActionResult:
    """Undo the user's last action on a lesson, with all that it did to other lessons."""
    store, lesson_id = ctx.ledger.store, ctx.lesson.id
    last = store.history.last_undoable(lesson_id)
    if last is None:
        raise ObserverError(f"{lesson_id} has nothing to undo. See `observer show {lesson_id}`.")
    action = spoken(last.action)
    if ctx.options.decision not in ("", last.decision_id):
        raise ObserverError(f"Not undone: the last decision on {lesson_id} is now another one ({action}).")
    affected = store.lessons.several(store.history.undos(last.action_id))
    known_clashes, (until_line, _) = _clashing_pairs(store, affected), store.history.latest()
    changes.revert(ctx.ledger, last)
    for restored_id, other_id in sorted(_clashing_pairs(store, affected) - known_clashes):
        # A clash with a lesson that has not changed since is older than the action, and goes back to review.
        if store.history.has_changed(other_id, last.action_id, until_line):
            other = named(store.lessons.named(other_id))
            raise ObserverError(
                f"Not undone: {restored_id} would be active with {other}, which duplicates or "
                f"contradicts it. Undo the later change to {other_id} first, or deactivate it."
            )
    if len(affected) > 1:
        ctx.ledger.notes.append(f"That action had also changed {counted(len(affected) - 1, 'other lesson')}.")
    if lesson := store.lessons.get(lesson_id):
        return ActionResult(lesson, action)
    return ActionResult(replace(ctx.lesson, status=Status.ARCHIVED), f"{action}, so this candidate is gone")


def _clashing_pairs(store: Store, lessons: list[Lesson]) -> set[tuple[str, str]]:
    """Return the clashes that these lessons have as they are stored now, also with their former heirs."""
    heirs = {lesson.id: store.lessons.several([lesson.merged_into]) for lesson in lessons}
    stored = store.lessons.several(heirs)
    return {(one.id, other.id) for one in stored for other in succession.clashes(store, one, heirs[one.id])}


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
    candidate = _promoted(ledger, as_shown(ledger.store, source))
    derive(ledger, candidate, [source], "promote")
    is_guarded = source.active and source.guard
    return ActionResult(candidate, f"{source.id}{', with its guard' if is_guarded else ''}")


def _promoted(ledger: Ledger, source: Lesson) -> Lesson:
    for known in ledger.store.lessons.worded(source.text):
        # Undoing a promotion archives the candidate, if it has been synced.
        if known.project_id is None and known.status is not Status.ARCHIVED:
            raise ObserverError(
                f"That is the global lesson {known.id} already ({known.status.label}). "
                f"See `observer show {known.id}`."
            )
    copied = ("wrong", "source", "keywords", "fix", "route", "when_paths", "when_commands")
    fields = {name: getattr(source, name) for name in (*copied, *(field.name for field in EXPORTED))}
    candidate = ledger.new(None, source.kind, source.text, source.origin, promoted_from=source.id, **fields)
    candidate.conflicts_with = [rival.id for rival in rivals(ledger.store, source)]
    candidate.suggested_guard = source.guard or source.suggested_guard
    candidate.document = source.document if source.kind is Kind.WORKFLOW else ""
    return candidate


def evolve(ctx: ActionContext) -> ActionResult:
    """Combine lessons into one new candidate."""
    store, sources, text = ctx.ledger.store, list(ctx.together), ctx.options.text
    if any(source.project_id != ctx.lesson.project_id for source in sources):
        raise ObserverError(
            "Those are in different projects. Combine lessons of one project, or promote them first."
        )
    candidate, notes = _combined(ctx.ledger, sources, text), ctx.ledger.notes
    for source in sources:
        succession.pass_suggestion(ctx.ledger, candidate, source)
        notes += succession.left_out(source, candidate)
        if source.is_scoped and not candidate.is_scoped:
            notes.append(f"It leaves out the scope of {source.id}.")
        if source.trigger and not candidate.trigger and text is not None:
            notes.append(f"It leaves out the condition of {source.id}.")
        if opposed := [rival for rival in rivals(store, source) if rival in sources and rival.id > source.id]:
            notes.append(f"{source.id} conflicts with {_ids(opposed)}: keep only one of them in the text.")
    derive(ctx.ledger, candidate, sources, "evolve")
    return ActionResult(candidate, _ids(sources))


def _combined(ledger: Ledger, sources: list[Lesson], text: str | None) -> Lesson:
    is_one_trigger = len({source.trigger for source in sources}) == 1
    if text is None:
        text = " ".join(_sentence(source, with_trigger=not is_one_trigger) for source in sources)
    origin: Origin = "user" if all(source.origin == "user" for source in sources) else "curated"
    kind = Kind.FACT if all(source.kind is Kind.FACT for source in sources) else Kind.RULE
    candidate = ledger.new(sources[0].project_id, kind, text, origin, replaces=[one.id for one in sources])
    candidate.trigger = sources[0].trigger if is_one_trigger else ""
    candidate.suggested_global = all(source.suggested_global for source in sources)
    for name in ("why", "wrong", "source"):
        values = _distinct([getattr(source, name) for source in sources])
        setattr(candidate, name, "; ".join([*(value.rstrip(".") for value in values[:-1]), *values[-1:]]))
    is_scoped = all(source.is_scoped for source in sources)
    for name in ("keywords", "when_paths", "when_commands") if is_scoped else ("keywords",):
        setattr(candidate, name, _distinct([value for source in sources for value in getattr(source, name)]))
    candidate.conflicts_with = [rival.id for rival in rivals(ledger.store, candidate)]
    return candidate


def _sentence(lesson: Lesson, *, with_trigger: bool) -> str:
    text = lesson.text if lesson.text[-1] in ".!?。" else f"{lesson.text}."
    return f"{text} (When: {lesson.trigger})" if with_trigger and lesson.trigger else text


def derive(ledger: Ledger, candidate: Lesson, sources: list[Lesson], action: str) -> None:
    """Queue a candidate that is made from other lessons, with all their evidence."""
    ledger.record(candidate, action, f"made from {_ids(sources)}")
    for source in sources:
        ledger.store.lessons.add_evidence(candidate.id, ledger.store.lessons.evidence(source.id))
        ledger.record(source, action, f"became the candidate {candidate.id}")


def set_fields(lesson: Lesson, values: dict[str, str]) -> None:
    for name in values.keys() & {field.name for field in EDITABLE}:
        setattr(lesson, name, one_line(documents.clean(values[name])))


def set_scope(lesson: Lesson, paths: Sequence[str] | None, commands: Sequence[str] | None) -> None:
    """Replace the parts of its scope that are not None."""
    if paths is not None:
        lesson.when_paths = [path.removeprefix("./") for path in _distinct(paths)]
    if commands is not None:
        lesson.when_commands = _distinct(commands)
        for command in lesson.when_commands:
            if problem := matching.command_problem(command):
                raise UsageError(f"{command!r} cannot be a scope. {problem}")


def _distinct(values: Sequence[str]) -> list[str]:
    return list(dict.fromkeys(filter(None, (one_line(documents.clean(value)) for value in values))))


def edit(ctx: ActionContext) -> ActionResult:
    store, lesson, options = ctx.ledger.store, ctx.lesson, ctx.options
    before = replace(lesson)
    if options.text is not None or options.fields:
        _edit_wording(ctx.ledger, lesson, options)
    for path in filter(None, options.when_paths or ()):
        if problem := matching.problem(path):
            raise UsageError(problem)
    set_scope(lesson, options.when_paths, options.when_commands)
    if options.sources:
        if lesson.kind is Kind.ANSWER:
            lesson.files = grounding.source_digests(store, lesson.project_id, list(options.sources))
        lesson.source = documents.clean(", ".join(options.sources))
    if options.pinned is not None and options.pinned != lesson.pinned:
        confidence.restart(lesson, ctx.ledger.now)
        lesson.pinned = options.pinned
        lesson.attention = "" if lesson.attention == "faded" else lesson.attention
    if options.personal is not None and options.personal != lesson.personal:
        lesson.personal = options.personal
        ctx.ledger.notes.append(_NOW_PERSONAL if lesson.personal else "It is no longer kept out of exports.")
    if lesson != before:
        ctx.finish(_describe_edit(before, lesson))
    if lesson.live and succession.identity(lesson) != succession.identity(before):
        return _merge_duplicates(ctx.ledger, lesson)
    return ActionResult(lesson)


def _edit_wording(ledger: Ledger, lesson: Lesson, options: Options) -> None:
    """Apply the new text and fields on top of the edits in the lesson's draft."""
    store, draft = ledger.store, drafts.draft_path(ledger.store, lesson)
    as_drafted(store, lesson)
    if lesson.kind is Kind.WORKFLOW and lesson.document:
        raise ObserverError(f"This skill was edited by hand. Change {draft}, then activate it again.")
    lesson.document = ""
    lesson.attention = "stale" if lesson.attention == "stale" else ""
    if options.text is not None and (text := documents.checked(options.text)) != lesson.text:
        lesson.text, lesson.english = text, ""
        if drafts.was_edited_by_hand(store, draft):
            ledger.notes.append(f"This text replaces your edits in {draft}. That file stays as it is.")
    set_fields(lesson, options.fields)


def _describe_edit(old: Lesson, new: Lesson) -> str:
    names = [*(field.name for field in EDITABLE), "source"]
    changed = {
        f"text was: {old.text}": old.text != new.text,
        **{f"{name} changed": getattr(old, name) != getattr(new, name) for name in names},
        "scope changed": (old.when_paths, old.when_commands) != (new.when_paths, new.when_commands),
        "pinned" if new.pinned else "unpinned": old.pinned != new.pinned,
        "personal" if new.personal else "shared": old.personal != new.personal,
    }
    return "; ".join(what for what, has_changed in changed.items() if has_changed)


def _merge_duplicates(ledger: Ledger, lesson: Lesson) -> ActionResult:
    """Merge a reworded active lesson with its active duplicates. For a candidate, only suggest that."""
    alike = succession.worded_alike(ledger.store, lesson)
    same = next((other for other in alike if not why_not_merge(lesson, other)), None)
    if same and lesson.active:
        return succession.join(ledger, lesson, same)
    if same:
        ledger.notes.append(f"{same.id} has the same words. To merge: `observer merge {lesson.id} {same.id}`")
    for narrower in succession.duplicates(ledger.store, lesson):
        if narrower.active and lesson.active:
            succession.join(ledger, narrower, lesson)
    return ActionResult(lesson)
