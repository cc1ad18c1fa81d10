"""A lesson as data: what --json prints, and what the terminal and the page show."""

from typing import Any

import msgspec

from observer.core.errors import ObserverError
from observer.core.model import TAUGHT_KINDS, Kind, Lesson, Status, digest
from observer.core.times import iso, iso_or_none
from observer.lessons import lifecycle, suggestions
from observer.lessons.render import documents, own_files, skills
from observer.recall import selection
from observer.recall.snapshot import GLOBAL, Snapshot
from observer.store.store import Store

ATTENTION = {
    "faded": "Nothing has confirmed this for months. Is it still true?",
    "repeated": "You had to say this again although it is active. Reword it, guard it, "
    "or move it to CLAUDE.md.",
    "stale": "Its source files have changed, so it is withheld. Is it still true?",
}
STATUS_NAMES = {status: status.capitalize() for status in Status} | {
    Status.PENDING: "To review",
    Status.NEEDS_EVIDENCE: "Needs evidence",
    Status.MATERIALIZED: "Drafted",
    Status.ACTIVATED: "Active",
}
_PLAIN_FIELDS = (
    "origin source pinned trigger wrong why english keywords question missing reason harmful replaces version"
)


def view(store: Store, lesson: Lesson) -> dict[str, Any]:
    evidence = store.lessons.evidence(lesson.id)
    project = store.projects.get(lesson.project_id) if lesson.project_id else None
    return {
        "id": lesson.id,
        "kind": lesson.kind,
        "status": lesson.status,
        "text": lesson.text,
        "confidence": lesson.confidence,
        "project": project and project.path,
        "project_id": lesson.project_id,
        "sessions": len({item.session for item in evidence if item.session}),
        "conflicts_with": lesson.conflicts_with,
        "evidence": [
            {
                **{name: getattr(item, name) for name in ("quote", "role", "session", "message", "before")},
                "at": iso(item.at),
                "confirmed": bool(item.confirmed),
            }
            for item in evidence
        ],
        **{name: getattr(lesson, name) for name in _PLAIN_FIELDS.split()},
        **{
            name: msgspec.to_builtins(getattr(lesson, name))
            for name in ("guard", "suggested_guard", "fix", "route")
        },
        "files": list(lesson.files),
        "stale": lesson.attention == "stale",
        "hits": len(store.sightings.of(lesson.id, "shown")),
        "in_review": lesson.in_review,
        "attention": ATTENTION.get(lesson.attention),
        "suggest_promote": suggestions.wants_promotion(store, lesson),
        "allowed": lifecycle.allowed(lesson),
        "created_at": iso(lesson.created_at),
        "activated_at": iso_or_none(lesson.activated_at),
    }


def detail(store: Store, lesson: Lesson) -> dict[str, Any]:
    """The view, with the history, the draft and what activating it would do."""
    drafted, found = lesson, view(store, lesson)
    try:
        drafted = lesson if lesson.active else lifecycle.as_drafted(store, msgspec.structs.replace(lesson))
    except ObserverError as error:  # an unusable draft must not keep the queue from being shown
        found["attention"] = str(error)
    draft = own_files.draft_path(store, lesson)
    rivals = {one.id: one for one in store.lessons.several(lesson.conflicts_with) if one.live}
    displaced = [] if lesson.active else lifecycle.displaced(store, lesson)
    return found | {
        "draft": documents.as_given(drafted),
        "draft_text": drafted.text,
        "seen": seen(store, lesson),
        "draft_path": str(draft) if draft.exists() else None,
        "skill_paths": list(map(str, skills.paths(store, lesson))),
        "rivals": [view(store, rival) for rival in rivals.values()],
        "supersedes": [{"id": one.id, "text": one.text} for one in displaced],
        "history": [
            msgspec.to_builtins(change) | {"at": iso(change.at)} for change in store.history.of(lesson.id)
        ],
    }


def best_first(evidence: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """The user's own words, then the rest; the latest session first, and each session in its order."""
    latest = {item["session"]: index for index, item in enumerate(evidence)}
    return sorted(evidence, key=lambda item: (item["role"] != "user", -latest[item["session"]]))


def around_quote(evidence: dict[str, Any], chars: int) -> tuple[str, str, str]:
    """A quote, with this much of its message on each side."""
    before, quote, after = evidence["message"].partition(evidence["quote"])
    if not quote:
        return "", evidence["quote"], ""
    if evidence["role"] == "tool":  # the command and the quote's own lines are enough
        lines = before.split("\n")
        before = "\n".join([lines[0][:chars], *lines[1:][-1:]])
        return before[-2 * chars :], quote, after.partition("\n")[0][:chars]
    return "… " * (len(before) > chars) + before[-chars:], quote, after[:chars] + " …" * (len(after) > chars)


def seen(store: Store, lesson: Lesson) -> str:
    """Stands for all that a reviewer decides on: the lesson, its draft and what it would replace."""
    displaced = [other.id for other in lifecycle.displaced(store, lesson)]
    draft = own_files.draft_path(store, lesson)
    return str(digest(lesson.version, draft.read_bytes() if draft.is_file() else b"", displaced))


def require_unchanged(store: Store, lesson_id: str, shown: str) -> None:
    lesson = store.lessons.named(lesson_id)
    if seen(store, lesson) != shown:
        last = store.history.of(lesson.id)[-1]
        raise ObserverError(
            f"Not done: this lesson or its draft changed since it was shown. It is {lesson.status}; "
            f"the last change was {last.action}, by the {last.actor}{last.cause and f' ({last.cause})'}. "
            "Look at it again."
        )


def delivery(store: Store, lesson: Lesson) -> tuple[str, bool]:
    """When the agent will see an active lesson, and whether pinning it would bring that forward."""
    snapshot = Snapshot(str(store.home.root))
    scope = lesson.project_id or GLOBAL
    if not snapshot.inject:
        return "No agent will see it while recall.inject_activated_instincts is false.", False
    if snapshot.enabled(scope) is False:
        return "No agent will see it while its project is disabled. `observer enable` changes that.", False
    if lesson.kind is Kind.WORKFLOW:
        paths = ", ".join(map(str, skills.paths(store, lesson)))
        return (
            f"It is a skill now: {paths}" if paths else "No skill was written: the project's folder is gone.",
            False,
        )
    body = documents.body(lesson)
    cards = snapshot.lessons(scope)
    if len(body.encode()) > selection.MAX_BYTES - 200:
        return "It is too long for the agent to be given. Shorten it with `observer edit`.", False
    if any(
        card.body == body for card in selection.at_start(cards, snapshot.session_limit, lambda card: True)
    ):
        return "The agent will see it from the start of its next session.", False
    if lesson.kind in TAUGHT_KINDS:
        return (
            f"It is outside the top {snapshot.session_limit}, "
            "so the agent will see it only when a prompt bears on it.",
            True,
        )
    return (
        f"The agent will see it when {'that failure recurs or ' if lesson.fix else ''}a prompt bears on it.",
        False,
    )


def recall_preview(store: Store, project_id: str | None, prompt: str) -> dict[str, str]:
    """What a new session in that project would be told, at its start and then for this prompt."""
    snapshot = Snapshot(str(store.home.root))
    scope = project_id or GLOBAL
    project = store.projects.get(scope)
    cards = snapshot.lessons(scope) if snapshot.inject and snapshot.enabled(scope) is not False else []
    cards = [card for card in cards if selection.is_fresh(card.files, project.path if project else "")]
    start, shown = selection.render(selection.at_start(cards, snapshot.session_limit, lambda card: True))
    return {
        "start": start,
        "prompt": selection.render(selection.for_prompt(cards, prompt, lambda card: card not in shown))[0],
    }
