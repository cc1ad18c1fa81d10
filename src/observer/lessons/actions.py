"""The table of what a user can do to a lesson. The commands, the review and the page are built on it."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, Literal

from msgspec import Struct
from msgspec.structs import replace

from observer.core.errors import ObserverError
from observer.core.model import LIVE, RETIRED, Lesson, Status, digest
from observer.lessons import changes, confidence, delivery, guards, lifecycle, succession
from observer.lessons.changes import ActionContext, ActionResult, Ledger, Options, spoken, transaction
from observer.lessons.render import documents, drafts, publish
from observer.lessons.succession import named
from observer.recall.snapshot import Snapshot
from observer.store.store import Store


class Action(Struct, frozen=True):
    name: str
    label: str
    key: str
    message: str  # may hold {id}, {detail} and {draft}
    sources: tuple[Status, ...] = tuple(Status)
    target: Status | None = None  # None keeps the lesson's status
    run: Callable[[ActionContext], ActionResult] = ActionContext.finish
    help: str = ""  # of its command; without one it has no generated command
    flags: tuple[str, ...] = ()  # the options that its command takes
    # Where it is offered: on every card, in a card's menu, on a lesson's own page, or nowhere by itself.
    place: Literal["card", "menu", "page", ""] = "menu"
    asks: Literal["", "reason", "edit", "guard", "merge"] = ""  # what the user fills in first
    obstacle: Callable[[Lesson], str] = lambda lesson: ""  # why it cannot be done, after "it is"
    useful: Callable[[Store, Lesson], object] = lambda store, lesson: True  # whether to offer it
    variant_of: str = ""  # the action that the history names
    preset: Mapping[str, Any] = {}  # options that it always has
    takes_all: bool = False  # it runs once, on all the lessons together
    tells_delivery: bool = False

    @property
    def activates(self) -> bool:
        return self.run in (lifecycle.activate, lifecycle.activate_with_guard, lifecycle.activate_globally)


def _not_back_in_review(lesson: Lesson) -> str:
    return "" if lesson.back_in_review else "active and not back in review"


def _why_not_move(lesson: Lesson) -> str:
    if lesson.outdated:
        return "out of date"
    return "personal" if lesson.personal else _not_back_in_review(lesson)


def _why_not_global(lesson: Lesson) -> str:
    return lifecycle.why_not_promote(lesson) if lesson.project_id or lesson.active else ""


def _has_others_to_keep(store: Store, lesson: Lesson) -> bool:
    return bool(lifecycle.keepable(store, lesson, succession.superseded_by_accepting(store, lesson)))


_INACTIVE = tuple(status for status in LIVE if status is not Status.ACTIVATED)
_ACTIVE = (Status.ACTIVATED,)

# fmt: off
_ALL = (
    Action("accept", "Accept", "a", "Activated.", _INACTIVE, Status.ACTIVATED, lifecycle.activate,
           "Activate lessons, so that your agents get them.", ("keep_both",), "card", tells_delivery=True),
    Action("accept with guard", "Accept and guard", "G", "Activated. Its guard {detail}.", _INACTIVE,
           Status.ACTIVATED, lifecycle.activate_with_guard, place="card", variant_of="accept",
           useful=lambda store, lesson: lesson.suggested_guard, tells_delivery=True),
    Action("accept global", "Accept for all projects", "W", "Activated for all projects.", LIVE,
           Status.ACTIVATED, lifecycle.activate_globally, place="card", variant_of="accept",
           obstacle=_why_not_global, tells_delivery=True,
           useful=lambda store, lesson: lesson.suggested_global and lesson.project_id),
    Action("supersede", "Supersede the other too", "B", "Activated, and it {detail}.", LIVE, Status.ACTIVATED,
           lifecycle.activate, place="card", useful=succession.cross_scope_conflicts, variant_of="accept",
           preset={"supersede_all": True}, tells_delivery=True),
    Action("keep other", "Keep the other", "o", "Dismissed.", _INACTIVE, Status.DISMISSED,
           lifecycle.dismiss_for_rivals, place="card", useful=succession.rivals, variant_of="dismiss"),
    Action("keep both", "Keep both", "b", "Activated.", _INACTIVE, Status.ACTIVATED, lifecycle.activate,
           place="card", useful=_has_others_to_keep, variant_of="accept",
           preset={"keep_both": True}, tells_delivery=True),
    Action("approve", "Approve only", "p", "Approved. `observer accept {id}` activates it.",
           (Status.PENDING, Status.NEEDS_EVIDENCE), Status.APPROVED,
           help="Approve lessons without activating them."),
    Action("defer", "Later", "l", "Deferred. Evidence from a new session will bring it back.",
           (Status.PENDING,), Status.NEEDS_EVIDENCE, help="Defer lessons until there is more evidence.",
           place="card"),
    Action("materialize", "Write the draft", "m", "Edit {draft} if you like, then `observer activate {id}`.",
           (Status.APPROVED, Status.DEACTIVATED), Status.MATERIALIZED,
           help="Write lessons' drafts, for you to edit."),
    Action("activate", "Activate", "t", "Activated.", (Status.MATERIALIZED, Status.DEACTIVATED),
           Status.ACTIVATED, lifecycle.activate, "Activate lessons, with your edits to their drafts.",
           ("keep_both",), tells_delivery=True),
    Action("deactivate", "Deactivate", "i",
           "Deactivated. Running sessions that were given it are told at their next prompt.", _ACTIVE,
           Status.DEACTIVATED, help="Stop giving lessons to the agent.", place="card"),
    Action("dismiss", "Dismiss", "d", "Dismissed.", _INACTIVE, Status.DISMISSED, lifecycle.dismiss,
           "Reject lessons. They are not proposed again.", ("reason",), "card"),
    Action("dismiss with reason", "Dismiss with a reason", "r", "Dismissed.", _INACTIVE, Status.DISMISSED,
           lifecycle.dismiss, asks="reason", variant_of="dismiss"),
    Action("merge", "Same as…", "=", "Merged into {detail}", LIVE, Status.SUPERSEDED, lifecycle.merge,
           place="card", asks="merge"),
    Action("restore", "Restore", "R", "It is back in review.", RETIRED, Status.PENDING, lifecycle.restore,
           "Return retired lessons to review.", place="card"),
    Action("promote", "Promote", "w",
           "This is a new global candidate. `observer accept {id}` activates it in place of {detail}.",
           LIVE, run=lifecycle.promote, help="Propose a project's lessons for all projects.",
           obstacle=lifecycle.why_not_promote),
    Action("evolve", "Combine", "v", "Combined into a new candidate. Accepting it supersedes {detail}.", LIVE,
           run=lifecycle.evolve, help="Combine lessons into one new candidate.", flags=("text",),
           takes_all=True),
    Action("keep", "Keep", "y", "Kept.", _ACTIVE, Status.ACTIVATED, lifecycle.keep,
           "Keep active lessons that are in review.", place="card",
           obstacle=_not_back_in_review),
    Action("archive", "Archive", "z", "Archived.", _ACTIVE, Status.ARCHIVED,
           help="Archive active lessons that are in review.", place="card", obstacle=_not_back_in_review),
    Action("move", "Copy all to CLAUDE.md", "f", "The project's active lessons are in {detail}.", _ACTIVE,
           Status.ACTIVATED, lifecycle.move_to_instructions, place="card", variant_of="keep",
           obstacle=_why_not_move, useful=lambda store, lesson: lesson.project_id),
    Action("edit", "Edit", "e", "Saved.", run=lifecycle.edit, place="card", asks="edit",
           tells_delivery=True),
    Action("guard", "Guard", "g", "Its guard {detail}.", run=guards.set_guard, place="card", asks="guard",
           useful=lambda store, lesson: lesson.live),
    Action("pin", "Pin", "*", "Pinned.", LIVE, run=lifecycle.edit, variant_of="edit", preset={"pinned": True},
           useful=lambda store, lesson: not lesson.pinned, tells_delivery=True),
    Action("unpin", "Unpin", "*", "Unpinned.", run=lifecycle.edit, variant_of="edit",
           preset={"pinned": False}, useful=lambda store, lesson: lesson.pinned, tells_delivery=True),
    Action("personal", "Make personal", "M", "Saved.", LIVE, run=lifecycle.edit, variant_of="edit",
           preset={"personal": True}, useful=lambda store, lesson: not lesson.personal),
    Action("shared", "Make shared", "M", "Saved.", run=lifecycle.edit, variant_of="edit",
           preset={"personal": False}, useful=lambda store, lesson: lesson.personal),
    Action("confirm", "Confirm", "c", "Confidence {detail}.", LIVE, run=confidence.confirm, place="page",
           help="Raise lessons' confidence and restart their decay."),
    Action("contradict", "Contradict", "n", "Confidence {detail}.", (*LIVE, Status.ARCHIVED),
           run=confidence.contradict, help="Lower the confidence of lessons that were wrong.",
           flags=("harmful",), place="page"),
    Action("harmful", "It was harmful", "h", "Confidence {detail}.", (*LIVE, Status.ARCHIVED),
           run=confidence.contradict, place="page", variant_of="contradict", preset={"harmful": True}),
    Action("undo", "Undo its last action", "U", "Undid {detail}.", run=lifecycle.undo,
           help="Undo your last action on lessons."),
)
# fmt: on
ACTIONS = {action.name: action for action in _ALL}


def _obstacle(action: Action, lesson: Lesson) -> str:
    return action.obstacle(lesson) if lesson.status in action.sources else lesson.status.label


def allowed(lesson: Lesson) -> list[str]:
    """Return the commands that can now change this lesson's status, or make a candidate from it."""
    moves = (action for action in _ALL if action.target or action.name in ("promote", "evolve"))
    return [action.name for action in moves if action.help and not _obstacle(action, lesson)]


def offered(store: Store, lesson: Lesson) -> list[Action]:
    """Return the actions to show with a lesson."""
    possible = (action for action in _ALL if action.place and not _obstacle(action, lesson))
    return [action for action in possible if action.useful(store, lesson)]


def require(store: Store, name: str, lesson_id: str) -> Lesson:
    """Return the lesson, or raise if the action cannot be taken on it."""
    lesson = store.lessons.named(lesson_id)
    if obstacle := _obstacle(ACTIONS[name], lesson):
        raise ObserverError(
            f"Cannot {spoken(ACTIONS[name].variant_of or name)} {lesson.id}: it is {obstacle}. "
            f"Allowed now: {', '.join(map(spoken, allowed(lesson)))}."
        )
    return lesson


def perform(
    store: Store,
    name: str,
    lesson_ids: Sequence[str],
    options: Options | None = None,
    *,
    shown: Mapping[str, str] | None = None,
    as_one: bool = False,
) -> list[ActionResult]:
    """Take an action on all these lessons, or on none. `shown` has the fingerprints that a reviewer saw.

    Each can be undone alone, unless they are taken `as_one`.
    """
    action = ACTIONS[name]
    options = replace(options or Options(), **action.preset)
    earlier = delivery.before_change(store) if action.tells_delivery else None
    with transaction(store) as shared:
        for lesson_id, fingerprint in (shown or {}).items():
            require_unchanged(store, lesson_id, fingerprint)
        ids = list(dict.fromkeys(store.lessons.named(lesson_id).id for lesson_id in lesson_ids))
        first_line, _ = store.history.latest()
        done: dict[str, ActionResult] = {}
        for lesson_id in _in_order(store, action, ids):
            # Read only now, since the action on an earlier lesson may have changed this one.
            lessons = [require(store, name, one) for one in (ids if action.takes_all else [lesson_id])]
            ledger, verb = shared if as_one else Ledger(store, "user"), action.variant_of or name
            result = action.run(ActionContext(ledger, lessons[0], options, verb, action.target, lessons))
            if action.tells_delivery or name in ("guard", "merge"):
                heir = succession.kept(store, result.lesson)
                guard = heir.guard or (heir.suggested_guard if name == "edit" else None)
                ledger.notes.append(guards.self_defeat(heir.text, guard))
            done[lesson_id], ledger.notes = result._replace(note=" ".join(ledger.notes).strip()), []
        succession.mark_clashes(store, store.history.changed_after(first_line))
    publish.withdraw_notes(store, ids)
    results = [done[lesson_id] for lesson_id in ids if lesson_id in done]
    return results if earlier is None else with_arrivals(store, earlier, results)


def _in_order(store: Store, action: Action, ids: list[str]) -> Iterable[str]:
    """Return the lessons to run the action on. A generator picks each only after the run before it."""
    if action.name == "undo":
        return changes.undo_order(store, ids)
    if action.activates:
        return _accepting_order(store, ids)
    return ids[:1] if action.takes_all else ids


def _accepting_order(store: Store, ids: list[str]) -> Iterator[str]:
    """Yield a combined candidate before its parts, and skip those it replaced. Refuse two that conflict."""
    lessons = [store.lessons.named(lesson_id) for lesson_id in ids]
    lessons.sort(key=lambda lesson: (-len(succession.sources(store, lesson)), bool(lesson.project_id)))
    for lesson in lessons:
        if not lesson.live or store.lessons.named(lesson.id).live:
            yield lesson.id
    for lesson in store.lessons.several(ids):
        if not (heir := succession.kept(store, lesson)).live:
            rivals = [named(rival) for rival in succession.rivals(store, heir) if rival.active]
            raise ObserverError(
                f"Nothing was accepted: {' and '.join(rivals)} conflicts with {named(lesson)}. "
                "Decide between them first, or leave one out."
            )


def retiring(store: Store, name: str, lesson_ids: Sequence[str], *, active_only: bool = True) -> list[Lesson]:
    """Return the lessons, other than these, that accepting these would supersede."""
    lessons = [store.lessons.named(lesson_id) for lesson_id in lesson_ids]
    ids = {lesson.id for lesson in lessons}
    if name == "accept global":
        # A waiting global duplicate is the one that gets activated.
        ids |= {one.id for lesson in lessons if (one := succession.global_duplicate(store, lesson))}
        lessons = [replace(lesson, id="", project_id=None, promoted_from=lesson.id) for lesson in lessons]
    found = {old.id: old for lesson in lessons for old in succession.superseded_by_accepting(store, lesson)}
    return [old for old in found.values() if old.id not in ids and (old.active or not active_only)]


def with_arrivals(store: Store, earlier: Snapshot | None, results: list[ActionResult]) -> list[ActionResult]:
    """Add when each lesson arrives. Call it after the commit, with what `delivery.before_change` gave."""
    lessons = [done.lesson for done in results]
    sentences = {name: arrival.sentence for name, arrival in delivery.arrivals(store, lessons).items()}
    if sentences:
        last = next(reversed(sentences))
        sentences[last] = f"{sentences[last]} {delivery.pushed_out(store, earlier, lessons)}".strip()
    return [done._replace(arrival=sentences.get(done.lesson.id, "")) for done in results]


def finish_adding(
    store: Store, lesson: Lesson, paths: list[str] | None, commands: list[str] | None, *, accept: bool
) -> ActionResult:
    """Give a lesson that the user added its scope, and activate it if they said so."""
    # Without `accept` nothing that agents get may change: they run a plain `add` unasked.
    if lesson.live and (paths or commands) and (accept or not lesson.active):
        lesson = take(store, "edit", lesson.id, when_paths=paths, when_commands=commands)
    return perform(store, "accept", [lesson.id])[0] if accept and not lesson.active else ActionResult(lesson)


def pinning_would_help(store: Store, lesson: Lesson) -> bool:
    arrival = delivery.arrivals(store, [lesson]).get(lesson.id)
    return bool(arrival and arrival.crowded_out and not lesson.pinned)


def take(store: Store, name: str, lesson_id: str, **options: Any) -> Lesson:
    """Take an action on one lesson."""
    return perform(store, name, [lesson_id], Options(**options))[0].lesson


def message(store: Store, name: str, done: ActionResult) -> str:
    """Return what to tell the user, once the action has committed."""
    action, lesson = ACTIONS[name], done.lesson
    detail, obstacle = done.detail, ""
    if name in ("guard", "accept with guard") and lesson.guard:
        obstacle = delivery.obstacle(store, lesson.project_id)
        detail = f"is {guards.describe_state(lesson.guard, lesson.status, obstacle)}" if obstacle else detail
    parts = [
        action.message.format(id=lesson.id, detail=detail, draft=drafts.draft_path(store, lesson)),
        done.note,
        "" if action.tells_delivery else obstacle,  # else its arrival says so
    ]
    if action.activates or name == "edit":
        parts.append(documents.masking_note(lesson))
    if action.tells_delivery and lesson.active:
        parts.append(done.arrival or delivery.arrivals(store, [lesson])[lesson.id].sentence)
    for rival in succession.cross_scope_conflicts(store, lesson) if action.activates else ():
        parts.append(
            f"It conflicts with the {'project' if rival.project_id else 'global'} lesson {rival.id}, "
            f"and both stay active. `observer deactivate {rival.id}` retires that one; "
            f"`observer undo {lesson.id}` undoes this."
        )
    for other in succession.duplicates(store, lesson) if name == "deactivate" else ():
        parts.append(f"{other.id} has the same words, and stays active." if other.active else "")
    if action.target is Status.ACTIVATED and lifecycle.wants_promotion(store, lesson):
        parts.append(
            f"It is active in another project too: `observer promote {lesson.id}` proposes it for all."
        )
    return " ".join(filter(None, parts))


def review_fingerprint(store: Store, lesson: Lesson) -> str:
    """Return a hash of what a reviewer sees: the lesson, its draft, its rivals and what it would replace."""
    # Not its confidence or version: one more quote from a running scan must not refuse a decision.
    shown = [changes.part_values(lesson, part) for part in changes.PARTS if part != "confidence"]
    others = [(other.id, other.status, documents.body(other)) for other in succession.linked(store, lesson)]
    draft = drafts.draft_path(store, lesson)
    drafted = draft.read_bytes() if draft.is_file() else b""
    return str(digest(lesson.project_id, shown, drafted, others, lesson.outdated))


def require_unchanged(store: Store, lesson_id: str, shown: str) -> None:
    """Refuse a decision on a lesson that has changed since it was shown."""
    lesson = store.lessons.named(lesson_id)
    if review_fingerprint(store, lesson) == shown:
        return
    last, linked = store.history.of(lesson.id)[-1], succession.linked(store, lesson)
    others = "".join(f" {other.id} ({other.status.label}) now says: {other.text}" for other in linked)
    what = "this lesson, its draft or one that it would replace" if others else "this lesson or its draft"
    raise ObserverError(
        f"Not done: {what} changed since it was shown. It is {lesson.status.label}; "
        f"the last change was {spoken(last.action)}, by the {last.actor}{last.cause and f' ({last.cause})'}."
        f" It now says: {lesson.text}{others} Look at it again."
    )
