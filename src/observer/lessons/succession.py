"""How one lesson replaces others, so that no duplicate stays active and no conflict is lost.

A lesson that was merged, promoted, combined or reworded into another (its heir) is superseded and names the
heir in `merged_into`. Links to it are followed to the heir. A rival is a lesson that conflicts with another.
"""

from collections import Counter
from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from observer.core import words
from observer.core.model import Doubt, Evidence, Lesson, Status, sessions_of
from observer.core.text import counted, one_line
from observer.lessons import confidence, guard_rules, guards
from observer.lessons.changes import ActionResult, Ledger, transaction, update_each
from observer.store.lessons import Filter
from observer.store.store import Store

OR = "; or "  # between the triggers of two merged lessons


def named(lesson: Lesson) -> str:
    return f"{lesson.id} (“{one_line(lesson.text)}”)"


def union(*lists: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(item for items in lists for item in items))


def kept(store: Store, lesson: Lesson) -> Lesson:
    """Return the lesson's last heir, or the lesson itself if it has none."""
    seen = {lesson.id}
    while not lesson.live and (heir := store.lessons.get(lesson.merged_into)) and heir.id not in seen:
        seen.add(heir.id)
        lesson = heir
    return lesson


def earlier_selves(store: Store) -> dict[str, list[Lesson]]:
    """Return, by an heir's id, the lessons that it replaced. Their activity counts as its own."""
    found: dict[str, list[Lesson]] = {}
    for old in store.lessons.find(Filter(statuses=[Status.SUPERSEDED])):
        if (heir := kept(store, old)).id != old.id:
            found.setdefault(heir.id, []).append(old)
    return found


def sources(store: Store, *lessons: Lesson) -> list[Lesson]:
    """Return what they were promoted, combined or reworded from, at any depth, and have yet to take over."""
    family, seen = list(lessons), {lesson.id for lesson in lessons}
    for member in family:
        for old in store.lessons.several([*member.replaces, member.promoted_from]):
            if seen.isdisjoint([old.id, kept(store, old).id]):
                family.append(old)
                seen.add(old.id)
    return family[len(lessons) :]


def identity(lesson: Lesson) -> tuple[str, ...]:
    """Two lessons with the same identity are duplicates: they tell the agent the same."""
    fix = (lesson.fix.failed, lesson.fix.error) if lesson.fix else ()
    return words.normal(lesson.text), lesson.question, *fix, *(lesson.route.steps if lesson.route else ())


def worded_alike(store: Store, lesson: Lesson) -> list[Lesson]:
    """Return the lesson's live duplicates, in any project."""
    found = (other for other in store.lessons.worded(lesson.text) if other.live and other.id != lesson.id)
    return [other for other in found if identity(other) == identity(lesson)]


def duplicates(store: Store, lesson: Lesson) -> list[Lesson]:
    """Return the live duplicates that it makes redundant: its project's, or all if it is global."""
    return [other for other in worded_alike(store, lesson) if lesson.project_id in (None, other.project_id)]


def global_duplicate(store: Store, lesson: Lesson) -> Lesson | None:
    """Return the live global duplicate of a project's lesson, an active one if there is a choice."""
    found = [other for other in worded_alike(store, lesson) if lesson.project_id and not other.project_id]
    return max(found, key=lambda other: other.active, default=None)


def _family(store: Store, lesson: Lesson) -> dict[str, Lesson]:
    """Return the lesson and all that activating it takes over, by id."""
    same = [lesson, *duplicates(store, lesson)]
    return {member.id: member for member in (*same, *sources(store, *same))}


def rivals(store: Store, lesson: Lesson) -> list[Lesson]:
    """Return the live lessons that conflict with it, or with one that it would replace."""
    family = _family(store, lesson)
    ids = [rival for member in family.values() for rival in member.conflicts_with]
    found = {rival.id: rival for rival in (kept(store, old) for old in store.lessons.several(ids))}
    return [rival for rival in found.values() if rival.live and rival.id not in family]


def _opposing(store: Store, *ids: str) -> list[Lesson]:
    """Return the lessons that name one of these as a rival. A curator or a sync may link one side only."""
    return [other for other in store.lessons.linking_to(*ids) if set(ids) & set(other.conflicts_with)]


def _inherited_conflicts(store: Store, lesson: Lesson) -> list[str]:
    """Return the ids of all, retired ones too, that conflict with the lesson or with what it takes over."""
    family = _family(store, lesson)
    opposing = [other.id for other in _opposing(store, *family)]
    found = union(*(member.conflicts_with for member in family.values()), opposing)
    return [rival for rival in found if rival not in family]


def linked(store: Store, lesson: Lesson) -> list[Lesson]:
    """Return the live lessons that this one would replace, or conflicts with."""
    _, *others = _family(store, lesson).values()
    return [other for other in others if other.live] + rivals(store, lesson)


def superseded_by_accepting(store: Store, lesson: Lesson) -> list[Lesson]:
    """A project's exception and a global lesson do not supersede each other: each is needed somewhere."""
    family = _family(store, lesson)
    ids, projects = family.keys(), {member.project_id for member in family.values()}

    def conflicts_in_its_project(rival: Lesson) -> bool:
        opposites = (old for old in store.lessons.several(rival.conflicts_with) if kept(store, old).id in ids)
        return rival.project_id in {*projects, *(old.project_id for old in opposites)}

    return [other for other in linked(store, lesson) if other.id in ids or conflicts_in_its_project(other)]


def cross_scope_conflicts(store: Store, lesson: Lesson) -> list[Lesson]:
    """Return the active rivals that activating it leaves active, because one of the two is global."""
    found = [one for one in rivals(store, lesson) if one.active and one.project_id != lesson.project_id]
    leaving = superseded_by_accepting(store, lesson) if found and not lesson.active else []
    return [rival for rival in found if rival not in leaving]


def clashes(store: Store, lesson: Lesson, others: Sequence[Lesson] = ()) -> list[Lesson]:
    """Return the active lessons that must not be active with this one, among its links and `others`."""
    if not lesson.active:
        return []
    near = [*others, *worded_alike(store, lesson), *rivals(store, lesson)]
    theirs = [other for other in near if other.active and lesson in superseded_by_accepting(store, other)]
    return [other for other in superseded_by_accepting(store, lesson) if other.active] + theirs


def supersede(ledger: Ledger, lesson: Lesson, others: list[Lesson]) -> None:
    """Retire the others in favour of a lesson that is being activated."""
    store = ledger.store
    family, own = _family(store, lesson), sources(store, lesson)
    same = [other for other in duplicates(store, lesson) if other not in own]
    ledger.notes += [f"It retires the active lesson {named(other)}." for other in others if other.active]
    # Before retiring any: a retired source is reached only through those that are not.
    lesson.conflicts_with = _inherited_conflicts(store, lesson)
    for other in others:
        old = replace(other, status=Status.SUPERSEDED, merged_into="")
        if other.id in family:
            ledger.notes += _widen(lesson, other) if other in same else []
            _take_over(ledger, lesson, other)
            if (earned := confidence.as_of(other, ledger.now)) > lesson.confidence:
                confidence.restart(lesson, ledger.now, earned)
            old.merged_into = lesson.id
        else:
            if other.active and other.guard:
                ledger.notes.append(f"The guard of {other.id} no longer applies.")
            lesson.conflicts_with = union(lesson.conflicts_with, [other.id])
            old.conflicts_with = union(old.conflicts_with, [lesson.id])
        ledger.record(old, "supersede", f"replaced by {lesson.id}")


def link_rivals(ledger: Ledger, lesson: Lesson) -> None:
    """Store an active lesson's conflicts on both sides, also the inherited ones and with retired lessons."""
    store = ledger.store
    for rival in store.lessons.several(lesson.conflicts_with):
        if lesson.id not in (*rival.conflicts_with, kept(store, rival).id):
            rival.conflicts_with.append(lesson.id)
            ledger.record(rival, "conflict", f"contradicted by {lesson.id}")


def keep_beside(ledger: Ledger, lesson: Lesson) -> None:
    """End a lesson's conflicts, and its claim to replace others."""
    store = ledger.store
    for other in linked(store, lesson):
        heirs = {old.id: kept(store, old) for old in store.lessons.several(other.conflicts_with)}
        other.conflicts_with = [
            key for key, one in heirs.items() if lesson.id not in (one.id, one.merged_into)
        ]
        ledger.record(other, "keep both", f"stays beside {lesson.id}")
    lesson.made_from = sorted({*lesson.made_from, lesson.promoted_from} - {""})
    lesson.conflicts_with, lesson.replaces, lesson.refines, lesson.promoted_from = [], [], "", ""


def _replaces_after_merging(store: Store, lesson: Lesson, target: Lesson) -> list[str]:
    """The target inherits the lesson's sources, unless it is one: then a rewording is being turned down."""
    replaced = [source.id for source in sources(store, lesson) if source.live]
    return target.replaces if target.id in replaced else union(target.replaces, replaced)


def _retired_by_merging(store: Store, lesson: Lesson, target: Lesson) -> list[Lesson]:
    """Return what an active target would supersede for the duplicate: its sources and its active rivals."""
    if not target.active:
        return []
    heir = replace(target, replaces=_replaces_after_merging(store, lesson, target))
    heir.conflicts_with = union(target.conflicts_with, _inherited_conflicts(store, lesson))
    own = [*sources(store, lesson), *(rival for rival in rivals(store, lesson) if rival.active)]
    return [other for other in superseded_by_accepting(store, heir) if other in own]


def before_merging(store: Store, lesson: Lesson, target: Lesson) -> list[str]:
    """Return what a merge would retire, leave out, or give to other projects."""
    retired = [one for one in _retired_by_merging(store, lesson, target) if one.active]
    notes = [f"Merging retires the active lesson {named(one)}." for one in retired] + left_out(lesson, target)
    if lesson.active and lesson.guard and not guards.joined(target.guard, lesson.guard):
        notes.append(f"The guard of {lesson.id} would no longer apply.")
    elif lesson.active and lesson.guard and lesson.project_id != target.project_id:
        notes.append(f"The guard of {lesson.id} would apply in all projects.")
    return notes


def left_out(lesson: Lesson, heir: Lesson) -> list[str]:
    """Say what a fix, a workflow or an answer has besides its text, and its heir lacks."""
    labels = {"fix": "failing command", "route": "steps", "files": "question and files"}
    lost = (name for name in labels if getattr(lesson, name) and getattr(lesson, name) != getattr(heir, name))
    return [f"It leaves out the {labels[name]} of {lesson.id}." for name in lost]


def merge(ledger: Ledger, lesson: Lesson, target: Lesson) -> None:
    """Move all that a duplicate has to the target. An active target resolves the duplicate's conflicts."""
    store, is_by_user = ledger.store, ledger.actor == "user"
    cause = _count_as_repeat(ledger, lesson, target)
    known_rivals = rivals(store, target)
    retired = _retired_by_merging(store, lesson, target) if is_by_user else []
    # Only the user may put a candidate's words into a lesson that agents get.
    ledger.notes += _widen(target, lesson) if is_by_user or lesson.active or not target.active else []
    target.replaces = _replaces_after_merging(store, lesson, target)
    _take_over(ledger, target, lesson)
    if target.active and is_by_user:
        supersede(ledger, target, retired)
        target.conflicts_with = [rival for rival in target.conflicts_with if rival != lesson.id]
        link_rivals(ledger, target)
    elif new_rivals := [rival for rival in rivals(store, target) if rival not in known_rivals]:
        ledger.notes.append(f"It now conflicts with {', '.join(map(named, new_rivals))}.")
    ledger.record(target, "merge", cause)
    # Last, since an undo is named after the last lesson that its action changed.
    lesson.status, lesson.merged_into = Status.SUPERSEDED, target.id
    ledger.record(lesson, "merge", f"the same as {target.id}")


def _count_as_repeat(ledger: Ledger, lesson: Lesson, target: Lesson) -> str:
    """Raise the target's confidence by the duplicate's evidence. Return the cause for its history."""
    known = sessions_of(ledger.store.lessons.evidence(target.id))
    fresh = ledger.add_evidence(target, evidence_to_copy(ledger.store, lesson))
    sessions, old = len(sessions_of(fresh) - known), confidence.as_of(target, ledger.now)
    confidence.reinforce(target, ledger.now, max(1, sessions))
    if target.is_repeated_by(item for item in fresh if item.at > (lesson.activated_at or 0)):
        target.attention = "repeated"
    cause = f"{old:.2f} → {target.confidence:.2f}: {lesson.id} was merged into it"
    return f"{cause}, with {counted(sessions, 'new session')}" if sessions else cause


def join(ledger: Ledger, lesson: Lesson, duplicate: Lesson) -> ActionResult:
    """Merge a lesson into its active duplicate, and return that one as the result."""
    ids = f"{lesson.id} {duplicate.id}"
    ledger.notes.append(f"{lesson.id} had the same words, so it was merged, as by `observer merge {ids}`.")
    ledger.notes += ["That one is for all projects."] if lesson.project_id != duplicate.project_id else []
    merge(ledger, lesson, duplicate)
    return ActionResult(duplicate)


def merge_active_duplicates(store: Store) -> None:
    """Merge the active duplicates that release 0.2, a sync or a merge of projects can leave.

    Where that needs a decision, both stay as they are and come back to review.
    """
    active = sorted(store.lessons.find(Filter(statuses=[Status.ACTIVATED])), key=_widest_first)
    counts = Counter((identity(lesson), lesson.project_id) for lesson in active)

    def may_clash(lesson: Lesson) -> bool:
        copies = sum(counts[identity(lesson), project] for project in {lesson.project_id, None})
        return copies > 1 or bool(lesson.conflicts_with)

    def merge_if_lossless(ledger: Ledger, lesson: Lesson) -> None:
        if heir := next((one for one in _covering(store, lesson) if _is_lossless(one, lesson)), None):
            merge(ledger, lesson, heir)
            for merged in (lesson, heir):
                store.history.end_undo(merged.id, ["status"])

    ids = [lesson.id for lesson in active if may_clash(lesson)]
    update_each(store, "daemon", ids, merge_if_lossless)
    with transaction(store, "daemon"):
        mark_clashes(store, ids)


def _widest_first(lesson: Lesson) -> tuple[bool, str]:
    """The same order on every machine, so that each keeps the same duplicate."""
    return bool(lesson.project_id), lesson.id


def _covering(store: Store, lesson: Lesson) -> list[Lesson]:
    """Return the active duplicates that make an active lesson redundant, the preferred one first."""
    alike = sorted(worded_alike(store, lesson), key=_widest_first) if lesson.active else []
    preferred = (other for other in alike if _widest_first(other) < _widest_first(lesson))
    return [other for other in preferred if other.active and other.project_id in (None, lesson.project_id)]


def _is_lossless(heir: Lesson, duplicate: Lesson) -> bool:
    """Return whether a merge would lose nothing, and give other projects nothing new."""
    _widen(joined := replace(heir), duplicate)
    joined.pinned |= duplicate.pinned
    joined.guard = guards.joined(heir.guard, duplicate.guard) if duplicate.guard else heir.guard
    if (duplicate.guard and not joined.guard) or words.normal(duplicate.why) not in words.normal(joined.why):
        return False
    return heir.project_id == duplicate.project_id or joined == heir


def mark_clashes(store: Store, changed_ids: Iterable[str]) -> None:
    """Keep in review each active lesson that has an active duplicate, or an active rival in its project."""
    marked = store.lessons.find(Filter(outdated=True))
    affected = [lesson for lesson in marked if any(doubt.is_clash for doubt in lesson.doubts)]
    for lesson in store.lessons.several(changed_ids):
        if lesson.active:
            affected += [lesson, *duplicates(store, lesson), *_active_rivals(store, lesson)]
    for lesson in {one.id: one for one in affected}.values():
        doubts = [doubt for doubt in lesson.doubts if not doubt.is_clash]
        doubts += [Doubt("twin", other.id) for other in _covering(store, lesson)]
        doubts += [Doubt("rival", other.id) for other in _active_rivals(store, lesson)]
        if set(doubts) != set(lesson.doubts):
            store.lessons.save(replace(lesson, doubts=list(dict.fromkeys(doubts))))


def _active_rivals(store: Store, lesson: Lesson) -> list[Lesson]:
    found = [*rivals(store, lesson), *_opposing(store, lesson.id)] if lesson.active else []
    return [other for other in found if other.active and other.project_id == lesson.project_id]


def evidence_to_copy(store: Store, duplicate: Lesson) -> list[Evidence]:
    """Return a duplicate's evidence, marked as copied from it."""
    evidence = store.lessons.evidence(duplicate.id)
    return [replace(item, copied_from=item.copied_from or duplicate.id) for item in evidence]


def _take_over(ledger: Ledger, heir: Lesson, old: Lesson) -> None:
    """Give the heir the old lesson's quotes, conflicts, pin and guard."""
    ledger.add_evidence(heir, evidence_to_copy(ledger.store, old))
    inherited = union(heir.conflicts_with, _inherited_conflicts(ledger.store, old))
    heir.conflicts_with = [rival for rival in inherited if rival not in (heir.id, old.id)]
    heir.pinned |= old.pinned
    if not (old.active and old.guard):
        pass_suggestion(ledger, heir, old)
    elif guard := guards.joined(heir.guard, old.guard):
        heir.guard = guard_rules.with_exceptions(guard, heir)
        if old.project_id != heir.project_id:
            ledger.notes.append(f"The guard of {old.id} now applies in all projects.")
    else:
        ledger.notes.append(f"The guard of {old.id} no longer applies.")


def pass_suggestion(ledger: Ledger, heir: Lesson, old: Lesson) -> None:
    """Add a lesson's suggested or inactive guard to the heir's suggestion. Say so if that fails."""
    guard = old.guard or old.suggested_guard
    if not guard or (old.active and old.guard):
        return
    if both := guards.joined(heir.suggested_guard, guard, any_mode=True):
        heir.suggested_guard = both
    else:
        rules = guards.describe_rules(guard)
        ledger.notes.append(f"It leaves out the guard suggested for {old.id}: {rules}.")


def _widen(heir: Lesson, old: Lesson) -> list[str]:
    """Give the heir its duplicate's reason, scope, trigger and personal mark. Return notes for the user."""
    notes = []
    if heir.why and old.why and words.normal(old.why) not in words.normal(heir.why):
        notes.append(f"It keeps its own reason, and drops “{old.why}”.")
    heir.why = heir.why or old.why
    if heir.is_scoped and old.is_scoped:
        heir.when_paths = union(heir.when_paths, old.when_paths)
        heir.when_commands = union(heir.when_commands, old.when_commands)
    elif heir.is_scoped and old.active:
        heir.when_paths, heir.when_commands = [], []
        notes.append(f"It has no scope any more, since {old.id} applied everywhere.")
    if old.active and heir.trigger not in ("", old.trigger):
        heir.trigger = old.trigger and f"{heir.trigger}{OR}{old.trigger}"
        notes.append(f"It now applies {f'when: {heir.trigger}' if heir.trigger else 'without a condition'}.")
    if old.personal and not heir.personal:
        heir.personal = True
        notes.append(f"It is personal now; `observer edit {heir.id} --shared` changes that.")
    return notes
