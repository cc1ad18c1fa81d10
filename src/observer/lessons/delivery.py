"""When an agent gets a lesson."""

from observer.core.model import TAUGHT_KINDS, Kind, Lesson
from observer.lessons.render import documents, skills
from observer.recall import selection
from observer.recall.snapshot import GLOBAL, Snapshot
from observer.store.store import Store


def describe(store: Store, lesson: Lesson) -> tuple[str, bool]:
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
