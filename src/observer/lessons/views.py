"""A lesson as data: what --json prints, and what the terminal and the page show."""

from typing import Any

import msgspec
from msgspec import Struct

from observer.core.errors import ObserverError
from observer.core.model import FIELDS, LIVE, Fix, Guard, Kind, Lesson, Origin, Route, Status
from observer.core.times import iso, iso_or_none
from observer.lessons import actions, lifecycle
from observer.lessons.actions import review_fingerprint
from observer.lessons.render import documents, drafts
from observer.store.lessons import Filter
from observer.store.store import Store

ATTENTION = {
    "faded": "Nothing has confirmed this for months. Is it still true?",
    "repeated": "You had to say this again although it is active. Reword it, guard it, "
    "or move it to CLAUDE.md.",
    "stale": "Its source files have changed, so it is withheld. Is it still true?",
}


class EvidenceView(Struct):
    quote: str
    role: str
    session: str
    message: str
    before: str
    at: str
    confirmed: bool


class ChangeView(Struct):
    at: str
    action: str
    actor: str
    cause: str
    status: Status
    confidence: float


class LessonRef(Struct):
    id: str
    text: str


class LessonView(Struct, kw_only=True):
    id: str
    kind: Kind
    status: Status
    text: str
    confidence: float
    project: str | None
    project_id: str | None
    sessions: int
    conflicts_with: list[str]
    evidence: list[EvidenceView]
    origin: Origin
    pinned: bool
    fields: dict[str, str]  # by the table of lesson fields; in JSON they stand at the top level
    keywords: list[str]
    when_paths: list[str]
    when_commands: list[str]
    written_in: str
    refines: str
    merged_into: str
    harmful: int
    replaces: list[str]
    version: int
    guard: Guard | None
    suggested_guard: Guard | None
    fix: Fix | None
    route: Route | None
    files: list[str]
    stale: bool
    hits: int
    in_review: bool
    attention: str | None
    suggest_promote: bool
    allowed: list[str]
    created_at: str
    activated_at: str | None

    @property
    def notes(self) -> list[tuple[str, str]]:
        """The labels and values of the fields that are set and are no part of what the agent gets."""
        values = self.fields | {"source": self.fields["source"] or ", ".join(self.files)}
        return [
            (field.label, values[field.name]) for field in FIELDS if not field.told and values[field.name]
        ]

    def as_json(self) -> dict[str, Any]:
        found: dict[str, Any] = msgspec.to_builtins(self)
        del found["fields"]
        return found | self.fields


class LessonDetail(LessonView, kw_only=True):
    """With the history, the draft and what activating it would do."""

    draft: str
    draft_text: str
    seen: str  # its review fingerprint
    draft_path: str | None
    skill_paths: list[str]
    rivals: list[LessonView]
    supersedes: list[LessonRef]
    stays_beside: list[LessonRef]  # rivals that stay active with it, because one of the two is global
    history: list[ChangeView]

    def as_json(self) -> dict[str, Any]:
        return super().as_json() | {"rivals": [rival.as_json() for rival in self.rivals]}


_COPIED = [name for name in LessonView.__struct_fields__ if name in Lesson.__struct_fields__]


def view(store: Store, lesson: Lesson) -> LessonView:
    evidence = store.lessons.evidence(lesson.id)
    project = store.projects.get(lesson.project_id) if lesson.project_id else None
    derived: dict[str, Any] = {
        "project": project and project.path,
        "sessions": len({item.session for item in evidence if item.session}),
        "evidence": [
            EvidenceView(
                one.quote, one.role, one.session, one.message, one.before, iso(one.at), bool(one.confirmed)
            )
            for one in evidence
        ],
        "fields": {field.name: getattr(lesson, field.name) for field in FIELDS},
        "files": list(lesson.files),
        "stale": lesson.attention == "stale",
        "hits": len(store.sightings.of(lesson.id, "shown")),
        "in_review": lesson.in_review,
        "attention": ATTENTION.get(lesson.attention),
        "suggest_promote": lifecycle.wants_promotion(store, lesson),
        "allowed": actions.allowed(lesson),
        "created_at": iso(lesson.created_at),
        "activated_at": iso_or_none(lesson.activated_at),
    }
    return LessonView(**{name: getattr(lesson, name) for name in _COPIED} | derived)


def detail(store: Store, lesson: Lesson) -> LessonDetail:
    drafted, found = lesson, view(store, lesson)
    try:
        drafted = lesson if lesson.active else lifecycle.as_drafted(store, msgspec.structs.replace(lesson))
    except ObserverError as error:  # an unusable draft must not keep the queue from being shown
        found.attention = str(error)
    draft = drafts.draft_path(store, lesson)
    displaced = [] if lesson.active else lifecycle.superseded_by_accepting(store, lesson)
    return LessonDetail(
        **msgspec.structs.asdict(found),
        draft=documents.as_given(drafted),
        draft_text=drafted.text,
        seen=review_fingerprint(store, lesson),
        draft_path=str(draft) if draft.exists() else None,
        skill_paths=list(map(str, drafts.paths(store, lesson))),
        rivals=[view(store, rival) for rival in store.lessons.several(lesson.conflicts_with) if rival.live],
        supersedes=[LessonRef(one.id, one.text) for one in displaced],
        stays_beside=[LessonRef(one.id, one.text) for one in lifecycle.cross_scope_conflicts(store, lesson)],
        history=[
            ChangeView(iso(one.at), one.action, one.actor, one.cause, Status(one.status), one.confidence)
            for one in store.history.of(lesson.id)
        ],
    )


# The lessons that look most like another, for a person to compare. Opposites look alike too.
def active(store: Store, lesson: Lesson, limit: int = 3) -> list[Lesson]:
    """Those that an agent would get beside it."""
    projects = [lesson.project_id, None] if lesson.project_id else None
    found = store.lessons.similar(
        _wording(lesson), Filter(statuses=[Status.ACTIVATED], projects=projects), limit + 1
    )
    return [other for other in found if other.id != lesson.id][:limit]


def merge_targets(store: Store, lesson: Lesson, search: str = "", limit: int = 5) -> list[Lesson]:
    """Those that it can be merged into: the closest, or those that a search finds."""
    where = Filter(
        statuses=[Status.ACTIVATED] if lesson.active else LIVE,
        projects=[lesson.project_id, None],
        search=search,
    )
    found = (
        store.lessons.find(where, limit=limit + 1)
        if search
        else store.lessons.similar(_wording(lesson), where, limit + 1)
    )
    return [other for other in found if not lifecycle.why_not(lesson, other)][:limit]


def _wording(lesson: Lesson) -> str:
    return " ".join([lesson.text, lesson.english, *lesson.keywords])
