"""A lesson as data: what --json prints, and what the terminal and the page show."""

import heapq
from collections import defaultdict
from itertools import chain, islice
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import asdict, replace

from observer.core import words
from observer.core.errors import ObserverError
from observer.core.model import FIELDS, Change, Evidence, Guard, Lesson, Status, sessions_of
from observer.core.times import iso, iso_or_none
from observer.lessons import actions, delivery, lifecycle, succession
from observer.lessons.render import documents, drafts
from observer.store.lessons import Filter
from observer.store.store import Store

_MOST_COMPARED = 100  # for each lesson, so that a large import stays linear
ATTENTION = {
    "faded": "Nothing has confirmed this for months. Is it still true?",
    "repeated": "You had to say this again although it is active. Reword it, guard it, "
    "or copy it to CLAUDE.md.",
    "stale": "Its source files have changed, so it is withheld. Is it still true?",
}
# The attributes of `Lesson` that JSON leaves out. Any other key, once released, has to stay.
_INTERNAL = {
    *("starting_confidence", "undecayed", "idle_since", "decayed_to", "doubts", "taken_back_at", "settled"),
    *("promoted_from", "made_from", "document", "draft_taken"),
    *("decided", "former_ids", "withheld", "warning"),
}


class LessonRef(Struct):
    id: str
    text: str
    status: Status = Status.ACTIVATED


class LessonView(Lesson, kw_only=True):
    """A lesson with what other tables know of it."""

    project: str | None
    sessions: int
    evidence: list[Evidence]
    hits: int
    warning: str | None  # why it needs review; `attention` in JSON
    suggest_promote: bool
    allowed: list[str]

    @property
    def notes(self) -> list[tuple[str, str]]:
        """The labels and values of the fields that are set and are no part of what the agent gets."""
        shown = replace(self, source=self.source or ", ".join(self.files))
        notes = ((field.label, getattr(shown, field.name)) for field in FIELDS if not field.told)
        return [(label, value) for label, value in notes if value]

    def as_json(self) -> dict[str, Any]:
        found = {key: value for key, value in msgspec.to_builtins(self).items() if key not in _INTERNAL}
        return found | {
            "evidence": list(map(_evidence_json, self.evidence)),
            "guard": self.guard and _guard_json(self.guard),
            "suggested_guard": self.suggested_guard and _guard_json(self.suggested_guard),
            "files": list(self.files),
            "stale": self.attention == "stale",
            "in_review": self.in_review,
            "attention": self.warning,
            "outdated": list(map(str, self.outdated)),
            "created_at": iso(self.created_at),
            "activated_at": iso_or_none(self.activated_at),
        }


class LessonDetail(LessonView, kw_only=True):
    """With the history, the draft and what activating it would do."""

    draft: str
    draft_text: str
    seen: str  # its review fingerprint
    draft_path: str | None
    skill_paths: list[str]
    rivals: list[LessonView]
    supersedes: list[LessonRef]
    stays_beside: list[LessonRef]  # conflicting lessons that stay active, because one of the two is global
    history: list[Change]
    obstacle: str = ""  # why no agent gets it now, though it is active

    def as_json(self) -> dict[str, Any]:
        history = [asdict(change) | {"at": iso(change.at)} for change in self.history]
        return super().as_json() | {"rivals": [rival.as_json() for rival in self.rivals], "history": history}


def _evidence_json(item: Evidence) -> dict[str, Any]:
    texts = {name: getattr(item, name) for name in ("quote", "role", "session", "message", "before")}
    return texts | {"at": iso(item.at), "confirmed": bool(item.confirmed)}


def _guard_json(guard: Guard) -> dict[str, Any]:
    """Release 0.1 had one command and one path, and their keys stay."""
    return asdict(guard) | {"command": next(iter(guard.commands), ""), "path": next(iter(guard.paths), "")}


def view(store: Store, lesson: Lesson) -> LessonView:
    evidence = store.lessons.evidence(lesson.id)
    project = store.projects.get(lesson.project_id) if lesson.project_id else None
    return LessonView(
        **asdict(lesson),
        project=project.path if project else None,
        sessions=len(sessions_of(evidence)),
        evidence=evidence,
        hits=len(store.activity.of(lesson.id, "shown")),
        warning=_warning(lesson),
        suggest_promote=lifecycle.wants_promotion(store, lesson),
        allowed=actions.allowed(lesson),
    )


def _warning(lesson: Lesson) -> str | None:
    causes = [ATTENTION[lesson.attention]] if lesson.attention else []
    causes += [str(doubt) for doubt in lesson.outdated if doubt.kind == "revoked" or doubt.is_clash]
    if signs := [str(doubt) for doubt in lesson.outdated if str(doubt) not in causes]:
        causes += ["It may be out of date:", *signs]
    return " ".join(causes) or None


def detail(store: Store, lesson: Lesson) -> LessonDetail:
    drafted, found = lesson, view(store, lesson)
    try:
        drafted = lifecycle.as_shown(store, lesson)
    except ObserverError as error:  # an unusable draft must not keep the queue from being shown
        found.warning = str(error)
    draft = drafts.draft_path(store, lesson)
    return LessonDetail(
        **asdict(found),
        draft=documents.as_given(drafted),
        draft_text=drafted.text,
        seen=actions.review_fingerprint(store, lesson),
        draft_path=str(draft) if draft.exists() else None,
        skill_paths=list(map(str, drafts.skill_paths(store, lesson))),
        rivals=[view(store, rival) for rival in succession.rivals(store, lesson)],
        supersedes=[] if lesson.active else _refs(succession.superseded_by_accepting(store, lesson)),
        stays_beside=_refs(succession.cross_scope_conflicts(store, lesson)),
        obstacle=delivery.obstacle(store, lesson.project_id) if lesson.active else "",
        history=store.history.of(lesson.id),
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
