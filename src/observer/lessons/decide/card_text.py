"""What a card says besides the lesson and its quotes, in the terminal and on the page."""

from observer.core.model import Status, digest
from observer.lessons import guards
from observer.lessons.actions import ACTIONS
from observer.lessons.views import LessonDetail, LessonRef

_ARRIVALS = {
    "prompt": "given when a prompt bears on it",
    "scope": "given in its scope",
    "failure": "given when the failure recurs",
    "file": "left to an instruction file",
    "skill": "a skill",
    "never": "reaches no agent",
}


def arrival_mark(arrives: str | None) -> str:
    """For a row in a list, if the lesson is active and does not arrive at the start of a session."""
    return f" · {_ARRIVALS[arrives]}" if arrives in _ARRIVALS else ""


def warnings(shown: LessonDetail, *, with_keys: bool = True) -> list[str]:
    """What to know before deciding, each with the next step: a key of review, or else a command."""

    def offer(name: str, command: str) -> str:
        return f"“{ACTIONS[name].label}” ({ACTIONS[name].key})" if with_keys else f"`observer {command}`"

    found = [shown.attention] if shown.attention else []
    if shown.written_in:
        guard = f" A guard can stop the mistake itself: {offer('guard', f'guard {shown.id}')}."
        found.append(f"Written in {shown.written_in}, and not followed.{'' if shown.guard else guard}")
    if shown.stays_beside:
        other = "the global one" if shown.project_id else "the project's own"
        state = (
            "Both are active" if shown.status is Status.ACTIVATED else "If you accept it, both stay active"
        )
        where = " in this project" * bool(shown.project_id)
        retire = offer("supersede", f"deactivate {' '.join(one.id for one in shown.stays_beside)}")
        found.append(f"{state}, and agents{where} get both. To retire {other}: {retire}.")
    if shown.suggest_promote:
        promote = offer("promote", f"promote {shown.id}")
        found.append(f"This is active in two projects. To propose it for all: {promote}.")
    return found


def facts(shown: LessonDetail) -> list[tuple[str, str]]:
    """With the draft, these are all that the agent gets and all that decides when. A guard comes last."""
    scope = [*shown.when_paths, *(f"`{command}`" for command in shown.when_commands)]
    fix, suggested = shown.fix, not shown.guard and shown.suggested_guard
    beside = {*shown.conflicts_with, shown.refines}
    found = [
        *shown.notes,
        ("Scope", ", ".join(scope)),
        ("Given after", fix and " fails with: ".join([f"`{fix.failed}`", *filter(None, [fix.error])])),
        ("Keywords", ", ".join(shown.keywords)),
        ("Skill goes to", ", ".join(shown.skill_paths)),
        *(("Would supersede", f"{one.id}  {one.text}") for one in shown.supersedes if one.id not in beside),
        ("Merged into", shown.merged_into),
        ("Guard", guards.standing(shown.guard, shown.status)),
        ("Suggested guard", suggested and f"refuse once: {guards.describe_rules(suggested)}"),
    ]
    return [(label, value) for label, value in found if value]


def refined(shown: LessonDetail) -> LessonRef | None:
    """The lesson that this one words better, and would take the place of."""
    return next((one for one in shown.supersedes if one.id == shown.refines), None)


def fingerprint(shown: LessonDetail) -> str:
    """A hash of all that a decision rests on. One more quote, as a running scan adds, does not change it."""
    rivals = [(one.id, one.status, one.text, one.fields) for one in shown.rivals]
    state = shown.status, shown.attention, shown.pinned, shown.project_id
    return str(digest(shown.draft, facts(shown), rivals, shown.supersedes, state))
