"""What review shows in the terminal and the page: which lessons first; their warnings, facts and quotes."""

import re
from collections import Counter

from observer.config.phrases import Phrases
from observer.core import words
from observer.core.model import Evidence, Lesson, Status
from observer.core.text import counted, one_line
from observer.curator.stated_rules import asks_to_remember
from observer.lessons import confidence, guards, succession
from observer.lessons.actions import ACTIONS
from observer.lessons.delivery import Arrival
from observer.lessons.views import LessonDetail, LessonRef, LessonView
from observer.store.lessons import Filter
from observer.store.store import Store

GO_ON_KEY = "."


def hold_back(store: Store, where: Filter, *, was_short: bool = False) -> tuple[list[Lesson], list[Lesson]]:
    """Split the queue: candidates that were taught only once, or may be out of date, wait for `GO_ON_KEY`.

    They are half as often worth keeping. They wait only while a repeated one is in the queue, or, with
    `was_short`, once was. A search holds nothing back.
    """
    lessons = store.lessons.find(where, "review")
    if where.search or not where.in_review:
        return lessons, []
    sessions = store.lessons.sessions(one.id for one in lessons if not one.active and not one.outdated)
    repeated = {lesson_id for lesson_id, count in sessions.items() if count > 1}
    if not repeated and not was_short:
        return lessons, []
    phrases = Phrases(store.home)
    first = {one.id for one in lessons if one.id in repeated or _is_expected(store, one, phrases)}
    return [one for one in lessons if one.id in first], [one for one in lessons if one.id not in first]


def _is_expected(store: Store, lesson: Lesson, phrases: Phrases) -> bool:
    """Return whether the user asked for this lesson, or it affects what agents get now."""
    if lesson.active or lesson.outdated:
        return lesson.active
    if lesson.origin in ("user", "imported") or lesson.made_from:
        return True
    if lesson.conflicts_with and any(rival.active for rival in succession.rivals(store, lesson)):
        return True
    typed = (item.message for item in store.lessons.evidence(lesson.id) if item.role == "user")
    return any(asks_to_remember(phrases, message) for message in typed)


def held_back_sentence(rest: list[Lesson]) -> str:
    outdated = sum(bool(lesson.outdated) for lesson in rest)
    single = len(rest) - outdated
    parts = [
        f"{counted(single, 'more rests', 'more rest')} on one remark." if single else "",
        f"{outdated:,} more may be out of date." if outdated else "",
    ]
    return " ".join(filter(None, parts))


def project_labels(store: Store) -> dict[str, str]:
    """Return each project's folder name by id, with as many parent folders as make it unique."""
    parts = {project.id: project.path.strip("/").split("/") for project in store.projects.all()}
    labels: dict[str, str] = {}
    for depth in range(1, max(map(len, parts.values()), default=0) + 1):
        endings = {project_id: "/".join(path[-depth:]) for project_id, path in parts.items()}
        uses = Counter(endings.values())
        labels = {project_id: end or "/" for project_id, end in endings.items() if uses[end] == 1} | labels
    # Two repositories can have had the same path, one after the other.
    return {key: labels.get(key, f"{path[-1]} ({key[:6]})") for key, path in parts.items()}


def is_listed(lesson: Lesson) -> bool:
    """Return whether a list shows the lesson by default. It hides inactive ones of low confidence."""
    return lesson.active or not lesson.live or lesson.confidence >= confidence.LISTED


def best_first(lesson: LessonView) -> list[Evidence]:
    """Sort the quotes: the user's first, by the terms they share with the lesson, then the latest first."""
    terms = set(words.terms(lesson.text))
    latest = {item.session: index for index, item in enumerate(lesson.evidence)}

    def rank(item: Evidence) -> tuple[int, int]:
        shared = len(terms.intersection(words.terms(item.quote))) if item.role == "user" else -1
        return -shared, -latest[item.session]

    return sorted(lesson.evidence, key=rank)


def start_of(text: str, chars: int) -> str:
    """Shorten text between two words, with an ellipsis."""
    return text if len(text) <= chars else re.sub(r"\s+\S{0,20}\Z", "", text[:chars]) + " …"


def end_of(text: str, chars: int) -> str:
    return text if len(text) <= chars else "… " + re.sub(r"\A\S{0,20}\s+", "", text[-chars:])


def around_quote(evidence: Evidence, chars: int) -> tuple[str, str, str]:
    """Return up to `chars` of the message before the quote, the quote, and as much after it."""
    before, quote, after = evidence.message.partition(evidence.quote)
    if not quote:
        return "", evidence.quote, ""
    if evidence.role != "tool":
        return end_of(before, chars), quote, start_of(after, chars)
    # Of a command's output, the command and the quote's own lines are enough.
    command, *output = before.split("\n")
    lines = [start_of(command, chars)]
    if len(output) > 1:
        lines.append("…")
    lines += [end_of(line, chars) for line in output[-1:]]
    rest, _, below = after.partition("\n")
    return "\n".join(lines), quote, start_of(rest, chars) + ("\n…" if below.strip() else "")


def marks(lesson: Lesson, arrival: Arrival | None) -> str:
    """Return the notes that follow a lesson in a list, each after a dot."""
    found = [
        lesson.pinned and "pinned",
        lesson.personal and "personal",
        lesson.guard and lesson.active and "guarded",
        lesson.back_in_review and "in review",
        lesson.outdated and "may be out of date",
        arrival and arrival.arrives.label,
    ]
    return "".join(f" · {mark}" for mark in found if mark)


def cautions(store: Store, lesson: Lesson) -> list[str]:
    """List the warnings for a row of the queue, since a selection is decided without seeing its cards."""
    found = list(map(str, lesson.outdated))
    if lesson.active:
        return ["Active, and back in review.", *found]
    ended = succession.superseded_by_accepting(store, lesson)
    for other in succession.linked(store, lesson):
        fate = "Accepting retires" if other in ended else "Conflicts with"
        found.append(f"{fate} {other.id} ({other.status.label}): {start_of(one_line(other.text), 80)}")
    return found


def warnings(shown: LessonDetail, *, with_keys: bool = True) -> list[str]:
    """List what to know before deciding, each with the next step: a key of review, or else a command."""

    def offer(name: str, command: str) -> str:
        return f"“{ACTIONS[name].label}” ({ACTIONS[name].key})" if with_keys else f"`observer {command}`"

    found = [shown.warning] if shown.warning else []
    if shown.outdated and shown.status is Status.ACTIVATED:
        stop, keep = (offer(name, f"{name} {shown.id}") for name in ("deactivate", "keep"))
        found.append(f"It stays active until you decide: {stop}, or {keep} if it still applies.")
    if retired := [old.id for old in shown.supersedes if old.status is Status.ACTIVATED]:
        lead = "This rewords a lesson that you had to repeat. " if shown.refines in retired else ""
        lessons = "lessons" if len(retired) > 1 else "lesson"
        found.append(f"{lead}Accepting retires the active {lessons} {', '.join(retired)}.")
    if shown.suggested_global and shown.project_id and "accept" in shown.allowed:
        everywhere = offer("accept global", f"accept {shown.id} --global")
        found.append(f"This seems meant for every project: {everywhere}.")
    if defeat := guards.self_defeat(shown.draft_text, shown.guard or shown.suggested_guard):
        found.append(defeat)
    if shown.written_in:
        guard = f" A guard can stop the mistake itself: {offer('guard', f'guard {shown.id}')}."
        found.append(f"Written in {shown.written_in}, and not followed.{'' if shown.guard else guard}")
    if shown.stays_beside:
        other = "the global one" if shown.project_id else "the project's own"
        is_active = shown.status is Status.ACTIVATED
        state = "Both are active" if is_active else "If you accept it, both stay active"
        where = " in this project" if shown.project_id else ""
        retire = offer("supersede", f"deactivate {' '.join(other.id for other in shown.stays_beside)}")
        found.append(f"{state}, and agents{where} get both. To retire {other}: {retire}.")
    if shown.suggest_promote:
        promote = offer("promote", f"promote {shown.id}")
        found.append(f"This is active in two projects. To propose it for all: {promote}.")
    return found


def facts(shown: LessonDetail) -> list[tuple[str, str]]:
    """List what else the agent gets besides the draft, and when it gets it. Guards are last."""
    scope = [*shown.when_paths, *(f"`{command}`" for command in shown.when_commands)]
    fix, suggested = shown.fix, not shown.guard and shown.suggested_guard
    beside = {*shown.conflicts_with, shown.refines}
    found = [
        *shown.notes,
        ("Scope", ", ".join(scope)),
        ("Given after", fix and " fails with: ".join([f"`{fix.failed}`", *filter(None, [fix.error])])),
        ("Keywords", ", ".join(shown.keywords)),
        ("Personal", "it stays out of every export" if shown.personal else ""),
        ("Skill goes to", ", ".join(shown.skill_paths)),
        *(("Would supersede", f"{old.id}  {old.text}") for old in shown.supersedes if old.id not in beside),
        ("Continued as", shown.merged_into),
        ("Guard", guards.describe_state(shown.guard, shown.status, shown.obstacle)),
        ("Suggested guard", suggested and f"refuse once: {guards.describe_rules(suggested)}"),
    ]
    return [(label, value) for label, value in found if value]


def refined(shown: LessonDetail) -> LessonRef | None:
    """Return the lesson that this one rewords, and would replace."""
    return next((old for old in shown.supersedes if old.id == shown.refines), None)
