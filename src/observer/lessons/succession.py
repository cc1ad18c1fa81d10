"""How one lesson takes the place of others, so that no twin stays and no conflict is lost.

A lesson that went into another is superseded and names that one in `merged_into`. Links to it lead there.
"""

from collections import defaultdict
from collections.abc import Sequence
from itertools import combinations

from msgspec.structs import replace

from observer.core import words
from observer.core.model import Doubt, Evidence, Kind, Lesson, Status
from observer.core.text import counted, one_line
from observer.lessons import confidence, guard_rules, guards
from observer.lessons.changes import ActionResult, Ledger, transaction
from observer.store.lessons import Filter, evidence_key
from observer.store.store import Store

_OR = "; or "  # between the conditions of two lessons that were merged


def named(lesson: Lesson) -> str:
    return f"{lesson.id} (“{one_line(lesson.text)}”)"


def kept(store: Store, lesson: Lesson) -> Lesson:
    """Return the lesson that stayed, if this one went into another."""
    seen = {lesson.id}
    while (
        not lesson.live and lesson.merged_into not in seen and (into := store.lessons.get(lesson.merged_into))
    ):
        seen.add((lesson := into).id)
    return lesson


def earlier_selves(store: Store) -> dict[str, list[Lesson]]:
    """Return, by a lesson's id, all that went into it. Their record is its record."""
    found: dict[str, list[Lesson]] = {}
    for old in store.lessons.find(Filter(statuses=[Status.SUPERSEDED])):
        if (holder := kept(store, old)).id != old.id:
            found.setdefault(holder.id, []).append(old)
    return found


def sources(store: Store, *lessons: Lesson) -> list[Lesson]:
    """Return what they were promoted, combined or reworded from, at any depth, and have yet to take over."""
    family = list(lessons)
    for member in family:
        for old in store.lessons.several([*member.replaces, member.promoted_from]):
            if {old.id, kept(store, old).id}.isdisjoint(known.id for known in family):
                family.append(old)
    return family[len(lessons) :]


def _family(store: Store, lesson: Lesson) -> dict[str, Lesson]:
    """Return the lesson and all that activating it takes over, by id."""
    same = [lesson, *twins(store, lesson)]
    return {member.id: member for member in (*same, *sources(store, *same))}


def rivals(store: Store, lesson: Lesson) -> list[Lesson]:
    """Return the live lessons that conflict with it, or with one that it would replace."""
    family = _family(store, lesson)
    ids = [rival for member in family.values() for rival in member.conflicts_with]
    found = {rival.id: rival for rival in (kept(store, old) for old in store.lessons.several(ids))}
    return [rival for rival in found.values() if rival.live and rival.id not in family]


def identity(lesson: Lesson) -> tuple[str, ...]:
    """Two lessons with the same identity tell the agent the same."""
    fix = (lesson.fix.failed, lesson.fix.error) if lesson.fix else ()
    return words.normal(lesson.text), lesson.question, *fix, *(lesson.route.steps if lesson.route else ())


def worded_alike(store: Store, lesson: Lesson) -> list[Lesson]:
    """Return the other live lessons, of any project, that say the same."""
    found = (other for other in store.lessons.worded(lesson.text) if other.live and other.id != lesson.id)
    return [other for other in found if identity(other) == identity(lesson)]


def twins(store: Store, lesson: Lesson) -> list[Lesson]:
    """Return the live lessons that say the same, and that this one makes needless."""
    return [other for other in worded_alike(store, lesson) if lesson.project_id in (None, other.project_id)]


def wider_twin(store: Store, lesson: Lesson) -> Lesson | None:
    """Return the active global lesson that says the same as this project's."""
    alike = worded_alike(store, lesson) if lesson.project_id else []
    return next((other for other in alike if other.active and other.project_id is None), None)


def linked(store: Store, lesson: Lesson) -> list[Lesson]:
    """Return the live lessons that this one would replace, or conflicts with."""
    _, *others = _family(store, lesson).values()
    return [other for other in others if other.live] + rivals(store, lesson)


def superseded_by_accepting(store: Store, lesson: Lesson) -> list[Lesson]:
    """A project's exception and a global lesson do not supersede each other: each is needed somewhere."""
    family = _family(store, lesson)
    ids, projects = family.keys(), {member.project_id for member in family.values()}

    def met_in_its_project(rival: Lesson) -> bool:
        opposites = (old for old in store.lessons.several(rival.conflicts_with) if kept(store, old).id in ids)
        return rival.project_id in {*projects, *(old.project_id for old in opposites)}

    return [other for other in linked(store, lesson) if other.id in ids or met_in_its_project(other)]


def cross_scope_conflicts(store: Store, lesson: Lesson) -> list[Lesson]:
    """Return the active rivals that activating it leaves active, because one of the two is global."""
    found = [one for one in rivals(store, lesson) if one.active and one.project_id != lesson.project_id]
    leaving = superseded_by_accepting(store, lesson) if found and not lesson.active else []
    return [rival for rival in found if rival not in leaving]


def clashes(store: Store, lesson: Lesson, others: Sequence[Lesson] = ()) -> list[Lesson]:
    """Return the active lessons that must not be active with this one: its links, and any of `others`."""
    if not lesson.active:
        return []
    ours = superseded_by_accepting(store, lesson)
    near = [*others, *worded_alike(store, lesson), *rivals(store, lesson)]
    theirs = [other for other in near if other.active and lesson in superseded_by_accepting(store, other)]
    return [other for other in ours + theirs if other.active]


def supersede(ledger: Ledger, lesson: Lesson, others: list[Lesson]) -> list[str]:
    """Retire the others in favour of a lesson that is being activated. Return what the user must know."""
    store = ledger.store
    family, own = _family(store, lesson), sources(store, lesson)
    duplicates = [twin for twin in twins(store, lesson) if twin not in own]
    notes = [f"It retires the active lesson {named(other)}." for other in others if other.active]
    # Now, since a source that is retired already is reached only through those that are not.
    lesson.conflicts_with = _inherited_conflicts(store, lesson)
    for other in others:
        old = replace(other, status=Status.SUPERSEDED, merged_into="")
        if other.id in family:
            notes += _widen(lesson, other) if other in duplicates else []
            notes += _take_over(ledger, lesson, other)
            if (earned := confidence.as_of(other, ledger.now)) > lesson.confidence:
                confidence.restart(lesson, ledger.now, earned)
            old.merged_into = lesson.id
        else:
            notes += [f"The guard of {other.id} no longer applies."] if other.active and other.guard else []
            lesson.conflicts_with = _union(lesson.conflicts_with, [other.id])
            old.conflicts_with = _union(old.conflicts_with, [lesson.id])
        ledger.record(old, "supersede", f"replaced by {lesson.id}")
    return notes


def link_rivals(ledger: Ledger, lesson: Lesson) -> None:
    """Store an active lesson's conflicts on both sides, also the inherited ones and with retired lessons."""
    store = ledger.store
    for rival in store.lessons.several(lesson.conflicts_with):
        if lesson.id not in (*rival.conflicts_with, kept(store, rival).id):
            rival.conflicts_with.append(lesson.id)
            ledger.record(rival, "conflict", f"contradicted by {lesson.id}")


def _inherited_conflicts(store: Store, lesson: Lesson) -> list[str]:
    """Return the ids of all, retired ones too, that conflict with the lesson or with what it takes over."""
    family, found = _family(store, lesson), list[str]()
    for member in family.values():
        # Of a card that the curator retired and its later opposite, only the first names the other.
        opposing = [one.id for one in store.lessons.linking_to(member.id) if member.id in one.conflicts_with]
        found += [*member.conflicts_with, *opposing]
    return [rival for rival in dict.fromkeys(found) if rival not in family]


def keep_beside(ledger: Ledger, lesson: Lesson) -> None:
    """End a lesson's conflicts, and its claim to replace others."""
    store = ledger.store
    for other in linked(store, lesson):
        holders = {old.id: kept(store, old) for old in store.lessons.several(other.conflicts_with)}
        other.conflicts_with = [
            key for key, one in holders.items() if lesson.id not in (one.id, one.merged_into)
        ]
        ledger.record(other, "keep both", f"stays beside {lesson.id}")
    lesson.made_from = sorted({*lesson.made_from, lesson.promoted_from} - {""})
    lesson.conflicts_with, lesson.replaces, lesson.refines, lesson.promoted_from = [], [], "", ""


def retired_by_merging(store: Store, lesson: Lesson, target: Lesson) -> list[Lesson]:
    """Return what an active target would supersede for the duplicate: its sources and its active rivals."""
    replaced = [source.id for source in sources(store, lesson) if source.live]
    opposed = [rival.id for rival in rivals(store, lesson) if rival.active]
    heir = replace(target, conflicts_with=_union(target.conflicts_with, _inherited_conflicts(store, lesson)))
    heir.replaces = target.replaces if target.id in replaced else _union(target.replaces, replaced)
    found = superseded_by_accepting(store, heir) if target.active else []
    return [one for one in found if one.id in (*replaced, *opposed)]


def before_merging(store: Store, lesson: Lesson, target: Lesson) -> list[str]:
    """Return what a merge would retire, leave out, or give to other projects."""
    retired = [one for one in retired_by_merging(store, lesson, target) if one.active]
    notes = [f"Merging retires the active lesson {named(one)}." for one in retired]
    notes += [f"It leaves out the {what} of {lesson.id}." for what in parts_of_its_kind(lesson, target)]
    if lesson.active and lesson.guard and not guards.joined(target.guard, lesson.guard):
        notes.append(f"The guard of {lesson.id} would end.")
    elif lesson.active and lesson.guard and lesson.project_id != target.project_id:
        notes.append(f"The guard of {lesson.id} would hold in all projects.")
    return notes


def parts_of_its_kind(lesson: Lesson, heir: Lesson) -> list[str]:
    """Name what a fix, a workflow or an answer has besides its words, and its heir lacks."""
    names = {"fix": "failing command", "route": "steps", "files": "question and files"}
    own = (name for name in names if getattr(lesson, name))
    return [names[name] for name in own if getattr(lesson, name) != getattr(heir, name)]


def merge(ledger: Ledger, lesson: Lesson, target: Lesson) -> ActionResult:
    """Move all that a duplicate has to the target. An active target settles the duplicate's conflicts."""
    store = ledger.store
    earlier, fresh = store.lessons.evidence(target.id), _new_evidence(store, lesson, target)
    sessions = {item.session for item in fresh if item.session} - {item.session for item in earlier}
    old = confidence.as_of(target, ledger.now)
    confidence.reinforce(target, ledger.now, max(1, len(sessions)))
    taught_at = max((item.at for item in fresh if item.role == "user"), default=0)
    is_repeat = taught_at > max(target.activated_at or 0, lesson.activated_at or 0)
    if target.active and target.kind is not Kind.ANSWER and is_repeat:
        target.attention = "repeated"
    is_by_user, known_rivals = ledger.actor == "user", rivals(store, target)
    retired = retired_by_merging(store, lesson, target) if is_by_user else []
    # Only the user's hand puts a candidate's words before the agent.
    notes = _widen(target, lesson) if is_by_user or lesson.active or not target.active else []
    replaced = [source.id for source in sources(store, lesson) if source.live]
    if target.id not in replaced and replaced:  # else a new wording falls back to an old one
        target.replaces = _union(target.replaces, replaced)
    notes += _take_over(ledger, target, lesson)
    if target.active and is_by_user:
        notes += supersede(ledger, target, retired)
        target.conflicts_with = [rival for rival in target.conflicts_with if rival != lesson.id]
        link_rivals(ledger, target)
    elif new_rivals := [rival for rival in rivals(store, target) if rival not in known_rivals]:
        notes.append(f"It now conflicts with {', '.join(map(named, new_rivals))}.")
    cause = f"{lesson.id} was merged into it"
    if sessions:
        cause += f", with {counted(len(sessions), 'new session')}"
    ledger.record(target, "merge", f"{old:.2f} → {target.confidence:.2f}: {cause}")
    # Last, since an undo is named after the last lesson that its action changed.
    retiring = replace(lesson, status=Status.SUPERSEDED, merged_into=target.id)
    ledger.record(retiring, "merge", f"the same as {target.id}")
    return ActionResult(retiring, note=" ".join(notes), retired=retired)


def join(ledger: Ledger, lesson: Lesson, twin: Lesson) -> ActionResult:
    """Merge a lesson into an active one with the same words, which the result names."""
    done = merge(ledger, lesson, twin)
    note = f"{lesson.id} had the same words, and joined it as by `observer merge {lesson.id} {twin.id}`."
    note += " That one is for all projects." if lesson.project_id != twin.project_id else ""
    return ActionResult(twin, note=f"{note} {done.note}".strip(), retired=[lesson, *done.retired])


def join_twins(store: Store) -> None:
    """Join active lessons that say the same, as release 0.2, a sync or a merge of projects can leave them.

    Where that takes a decision, both stay as they are and come back to review.
    """
    for group in _groups_of_twins(store.lessons.find(Filter(statuses=[Status.ACTIVATED]))):
        with transaction(store, "daemon") as ledger:
            for ids in combinations([lesson.id for lesson in group], 2):
                pair = sorted(store.lessons.several(ids), key=_widest_first)
                if len(pair) == 2 and _makes_needless(*pair) and _joins_unnoticed(*pair):
                    merge(ledger, pair[1], pair[0])
                    for lesson_id in ids:
                        store.history.end_undo(lesson_id, ["status"])
    with transaction(store, "daemon"):
        mark_clashes(store)


def _widest_first(lesson: Lesson) -> tuple[bool, str]:
    """The same order on every machine, so that each keeps the same one."""
    return bool(lesson.project_id), lesson.id


def _groups_of_twins(lessons: list[Lesson]) -> list[list[Lesson]]:
    groups = defaultdict(list)
    for lesson in sorted(lessons, key=_widest_first):
        groups[identity(lesson)].append(lesson)
    return [group for group in groups.values() if len(group) > 1]


def _makes_needless(heir: Lesson, twin: Lesson) -> bool:
    return heir.active and twin.active and heir.project_id in (None, twin.project_id)


def _joins_unnoticed(heir: Lesson, twin: Lesson) -> bool:
    """Return whether a merge would lose nothing, and give other projects nothing new."""
    _widen(joined := replace(heir), twin)
    joined.pinned |= twin.pinned
    joined.guard = guards.joined(heir.guard, twin.guard) if twin.guard else heir.guard
    is_whole = (joined.guard or not twin.guard) and words.normal(twin.why) in words.normal(joined.why)
    return bool(is_whole) and (heir.project_id == twin.project_id or joined == heir)


def mark_clashes(store: Store) -> None:
    """Keep in review the active lessons that stand beside a twin, or beside an opposite of their project."""
    active, found = store.lessons.find(Filter(statuses=[Status.ACTIVATED])), defaultdict(list)
    for group in _groups_of_twins(active):
        for heir, twin in combinations(group, 2):
            if _makes_needless(heir, twin):
                found[twin.id].append(Doubt("twin", heir.id))
    for lesson in (lesson for lesson in active if lesson.conflicts_with):
        for rival in rivals(store, lesson):
            if rival.active and rival.project_id == lesson.project_id:
                found[lesson.id].append(Doubt("rival", rival.id))
                found[rival.id].append(Doubt("rival", lesson.id))
    for lesson in {one.id: one for one in (*active, *store.lessons.find(Filter(outdated=True)))}.values():
        doubts = [doubt for doubt in lesson.doubts if not doubt.is_clash] + [*dict.fromkeys(found[lesson.id])]
        if set(doubts) != set(lesson.doubts):
            store.lessons.save(replace(lesson, doubts=doubts))


def evidence_to_copy(store: Store, duplicate: Lesson) -> list[Evidence]:
    """Return a duplicate's evidence, marked as not taught to the lesson that it is merged into."""
    evidence = store.lessons.evidence(duplicate.id)
    return [replace(item, copied_from=item.copied_from or duplicate.id) for item in evidence]


def _new_evidence(store: Store, old: Lesson, heir: Lesson) -> list[Evidence]:
    known = set(map(evidence_key, store.lessons.evidence(heir.id)))
    return [item for item in evidence_to_copy(store, old) if evidence_key(item) not in known]


def _take_over(ledger: Ledger, heir: Lesson, old: Lesson) -> list[str]:
    """Give a lesson the quotes, conflicts, pin and guard of one that goes into it."""
    ledger.add_evidence(heir, _new_evidence(ledger.store, old, heir))
    inherited = _union(heir.conflicts_with, _inherited_conflicts(ledger.store, old))
    heir.conflicts_with = [rival for rival in inherited if rival not in (heir.id, old.id)]
    heir.pinned |= old.pinned
    if not (old.active and old.guard):
        return pass_suggestion(old, heir)
    guard = guards.joined(heir.guard, old.guard)
    if guard is None:
        return [f"The guard of {old.id} no longer applies."]
    heir.guard = guard_rules.with_exceptions(guard, heir)
    return (
        [f"The guard that {old.id} had now holds in all projects."]
        if old.project_id != heir.project_id
        else []
    )


def pass_suggestion(old: Lesson, heir: Lesson) -> list[str]:
    """Add a lesson's suggested guard, or the one that is off, to the heir's. Say so if it does not fit."""
    suggested = old.suggested_guard if not old.guard else None if old.active else old.guard
    if not suggested:
        return []
    known = heir.suggested_guard
    both = guards.joined(
        known, replace(suggested, once=known.once, block=known.block) if known else suggested
    )
    heir.suggested_guard = both or known
    return (
        []
        if both
        else [f"It leaves out the guard suggested for {old.id}: {guards.describe_rules(suggested)}."]
    )


def _widen(heir: Lesson, old: Lesson) -> list[str]:
    """Give a lesson the reason, reach and privacy of its duplicate. Say what changes, and what goes."""
    notes = []
    if heir.why and old.why and words.normal(old.why) not in words.normal(heir.why):
        notes.append(f"Its own reason stays, and not “{old.why}”.")
    heir.why = heir.why or old.why
    if heir.when_paths or heir.when_commands:
        if old.when_paths or old.when_commands:
            heir.when_paths = _union(heir.when_paths, old.when_paths)
            heir.when_commands = _union(heir.when_commands, old.when_commands)
        elif old.active:
            heir.when_paths, heir.when_commands = [], []
            notes.append(f"It has no scope any more, since {old.id} applied everywhere.")
    if old.active and heir.trigger not in ("", old.trigger):
        heir.trigger = old.trigger and f"{heir.trigger}{_OR}{old.trigger}"
        notes.append(f"It now applies {f'when: {heir.trigger}' if heir.trigger else 'without a condition'}.")
    if old.personal and not heir.personal:
        heir.personal = True
        notes.append(f"It is personal now; `observer edit {heir.id} --shared` changes that.")
    return notes


def without_words_of(heir: Lesson, old: Lesson) -> Lesson:
    """Return a lesson without the reason and condition that a duplicate brought, for `forget`."""
    why = "" if heir.why == old.why else heir.why
    return replace(
        heir, why=why, trigger=heir.trigger.replace(_OR + old.trigger, "") if old.trigger else heir.trigger
    )


def _union(first: Sequence[str], second: Sequence[str]) -> list[str]:
    return list(dict.fromkeys([*first, *second]))
