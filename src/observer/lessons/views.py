"""A lesson as data: what --json prints, and what the terminal and the page show."""

import heapq
from collections import defaultdict
from itertools import chain, islice
from typing import Any

import msgspec
from msgspec import Struct

from observer.core import words
from observer.core.errors import ObserverError
from observer.core.model import (
    FIELDS,
    LIVE,
    Evidence,
    Fix,
    Guard,
    Kind,
    Lesson,
    Origin,
    Status,
    Workflow,
    searched_text,
    sessions_of,
)
from observer.core.times import iso, iso_or_none
from observer.lessons import actions, delivery, lifecycle, succession
from observer.lessons.render import documents, drafts
from observer.store.lessons import Filter
from observer.store.store import Store

_MOST_COMPARED = 100  # for each lesson, so that a large import stays linear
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
    status: Status = Status.ACTIVATED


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
    personal: bool
    suggested_global: bool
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
    route: Workflow | None
    files: list[str]
    stale: bool
    hits: int
    in_review: bool
    attention: str | None
    outdated: list[str]  # the signs that it is out of date; `attention` has them too
    suggest_promote: bool
    allowed: list[str]
    created_at: str
    activated_at: str | None

    @property
    def notes(self) -> list[tuple[str, str]]:
        """The labels and values of the fields that are set and are no part of what the agent gets."""
        values = self.fields | {"source": self.fields["source"] or ", ".join(self.files)}
        notes = (field for field in FIELDS if not field.told)
        return [(field.label, values[field.name]) for field in notes if values[field.name]]

    def as_json(self) -> dict[str, Any]:
        found: dict[str, Any] = msgspec.to_builtins(self)
        del found["fields"]
        for guard in filter(None, (found["guard"], found["suggested_guard"])):
            guard["command"], guard["path"] = (next(iter(guard[name]), "") for name in ("commands", "paths"))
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
    obstacle: str = ""  # why no agent gets it now, though it is active

    def as_json(self) -> dict[str, Any]:
        return super().as_json() | {"rivals": [rival.as_json() for rival in self.rivals]}


_COPIED = [name for name in LessonView.__struct_fields__ if name in Lesson.__struct_fields__]


def view(store: Store, lesson: Lesson) -> LessonView:
    evidence = store.lessons.evidence(lesson.id)
    project = store.projects.get(lesson.project_id) if lesson.project_id else None
    derived: dict[str, Any] = {
        "project": project and project.path,
        "sessions": len(sessions_of(evidence)),
        "evidence": list(map(_evidence_view, evidence)),
        "fields": {field.name: getattr(lesson, field.name) for field in FIELDS},
        "files": list(lesson.files),
        "stale": lesson.attention == "stale",
        "hits": len(store.activity.of(lesson.id, "shown")),
        "in_review": lesson.in_review,
        "attention": _attention(lesson),
        "outdated": list(map(str, lesson.outdated)),
        "suggest_promote": lifecycle.wants_promotion(store, lesson),
        "allowed": actions.allowed(lesson),
        "created_at": iso(lesson.created_at),
        "activated_at": iso_or_none(lesson.activated_at),
    }
    return LessonView(**{name: getattr(lesson, name) for name in _COPIED} | derived)


def _attention(lesson: Lesson) -> str | None:
    causes = [ATTENTION[lesson.attention]] if lesson.attention else []
    causes += [str(doubt) for doubt in lesson.outdated if doubt.kind == "revoked" or doubt.is_clash]
    if signs := [str(doubt) for doubt in lesson.outdated if str(doubt) not in causes]:
        causes += ["It may be out of date:", *signs]
    return " ".join(causes) or None


def _evidence_view(item: Evidence) -> EvidenceView:
    at, confirmed = iso(item.at), bool(item.confirmed)
    return EvidenceView(item.quote, item.role, item.session, item.message, item.before, at, confirmed)


def detail(store: Store, lesson: Lesson) -> LessonDetail:
    drafted, found = lesson, view(store, lesson)
    try:
        drafted = lifecycle.as_shown(store, lesson)
    except ObserverError as error:  # an unusable draft must not keep the queue from being shown
        found.attention = str(error)
    draft = drafts.draft_path(store, lesson)
    return LessonDetail(
        **msgspec.structs.asdict(found),
        draft=documents.as_given(drafted),
        draft_text=drafted.text,
        seen=actions.review_fingerprint(store, lesson),
        draft_path=str(draft) if draft.exists() else None,
        skill_paths=list(map(str, drafts.skill_paths(store, lesson))),
        rivals=[view(store, rival) for rival in succession.rivals(store, lesson)],
        supersedes=[] if lesson.active else _refs(succession.superseded_by_accepting(store, lesson)),
        stays_beside=_refs(succession.cross_scope_conflicts(store, lesson)),
        obstacle=delivery.obstacle(store, lesson.project_id) if lesson.active else "",
        history=[
            ChangeView(
                iso(line.at), line.action, line.actor, line.cause, Status(line.status), line.confidence
            )
            for line in store.history.of(lesson.id)
        ],
    )


def _refs(lessons: list[Lesson]) -> list[LessonRef]:
    return [LessonRef(lesson.id, lesson.text, lesson.status) for lesson in lessons]


def closest_active(store: Store, lessons: list[Lesson], limit: int = 3) -> list[list[Lesson]]:
    """For each lesson, return the active ones that share most words with it. They may contradict it."""
    active = [(other, _terms(other)) for other in store.lessons.find(Filter(statuses=[Status.ACTIVATED]))]
    by_term: dict[tuple[str | None, str], list[int]] = defaultdict(list)
    for number, (other, terms) in enumerate(active):
        for term in terms:
            by_term[other.project_id or "", term].append(number)
            by_term[None, term].append(number)

    def closest(lesson: Lesson) -> list[Lesson]:
        ours, scopes = _terms(lesson), [lesson.project_id, ""] if lesson.project_id else [None]
        rarest_first = sorted((by_term[scope, term] for scope in scopes for term in sorted(ours)), key=len)
        shortlist = sorted(set(islice(chain(*rarest_first), _MOST_COMPARED)))
        shares = [
            (len(ours & theirs) / len(ours | theirs), other)
            for other, theirs in map(active.__getitem__, shortlist)
            # One word in common with a long lesson is only noise.
            if other.id != lesson.id and 4 * len(ours & theirs) >= min(len(ours), len(theirs))
        ]
        return [other for _, other in heapq.nlargest(limit, shares, key=lambda pair: pair[0])]

    return list(map(closest, lessons))


def _terms(lesson: Lesson) -> set[str]:
    return set(words.terms(f"{lesson.text} {lesson.english}"))


def merge_targets(store: Store, lesson: Lesson, search: str = "", limit: int = 5) -> list[Lesson]:
    """Return lessons that it can be merged into: the most similar, or those that a search finds."""
    statuses = [Status.ACTIVATED] if lesson.active else LIVE
    where = Filter(statuses=statuses, projects=[lesson.project_id, None], search=search)
    if search:
        found = store.lessons.find(where, limit=limit + 1)
    else:
        found = store.lessons.similar(searched_text(lesson), where, limit + 1)
    possible = [other for other in found if not lifecycle.why_not_merge(lesson, other)][:limit]
    return sorted(possible, key=succession.rivals(store, lesson).__contains__)  # an opposite shares words too
