"""The daemon's curator runs, and the note that tells a session's user what was learned there.

Every request to remember gets a note: with its result, or with the reason why there is none.
"""

import threading
import time
from collections.abc import Container
from pathlib import Path

from observer.config.phrases import Phrases
from observer.config.settings import Settings
from observer.core.model import Doubt, Event, Lesson, Progress
from observer.core.text import one_line
from observer.core.times import HOUR
from observer.curator import backlog, budget
from observer.curator.backlog import Selection
from observer.curator.consent import Consent
from observer.curator.proposals import Summary
from observer.curator.run import curate
from observer.curator.stated_rules import asks_to_remember, takes_back
from observer.lessons import succession
from observer.lessons.render.publish import leave_note
from observer.recall.session import unread_path
from observer.store.lessons import Filter
from observer.store.store import Store

Requests = dict[str, Event]  # each session's latest request to remember

_RECENT_SECS = HOUR  # an older message is history that was read late, and nobody waits for an answer
_LOCK_WAIT_SECS = 120
_QUOTED_CHARS = 200
_ADD_IT = "To add a lesson yourself, type `! observer add 'TEXT' --accept`."


class Listener:
    """Finds the new messages in which the user asks to remember something."""

    def __init__(self, store: Store) -> None:
        self._store, self._last_id = store, store.events.last_id()

    def new_requests(self) -> Requests:
        events, home = self._store.events, self._store.home
        after_id, self._last_id = self._last_id, events.last_id()
        if not (typed := events.typed_between(after_id, self._last_id, time.time() - _RECENT_SECS)):
            return {}
        for message in typed:
            Path(unread_path(str(home.root), message.session)).unlink(missing_ok=True)
        phrases = Phrases(home)
        return {message.session: message for message in typed if asks_to_remember(phrases, message.text)}


def curate_and_note(
    store: Store, settings: Settings, stop: threading.Event, requests: Requests | None = None
) -> Summary:
    """Curate all waiting events, or only the sessions with these requests. Leave notes on the result."""
    last_row, summary, requests = store.lessons.last_evidence_row(), Summary(), requests or {}
    revoked_before = _revoked(store)
    if budget.must_back_off(store, settings):
        summary.failure = budget.last_failure(store) if requests else None
    else:
        selection = Selection(by_daemon=True, sessions=set(requests) or None, at_once=bool(requests))
        wait_secs = _LOCK_WAIT_SECS if requests else 0
        curate(store, settings, selection, stop=stop, summary=summary, wait_secs=wait_secs)
    notes = _news_since(store, last_row, revoked_before)
    for session, request in requests.items():
        notes[session] = notes.get(session) or _why_no_news(store, settings, request, summary)
    for session, line in notes.items():
        if line:
            leave_note(store.home, session, line)
    return summary


def _revoked(store: Store) -> dict[tuple[Doubt, str], Lesson]:
    """Return the lessons that the user asked to forget and has not reviewed, by that request and their id."""
    return {
        (doubt, lesson.id): lesson
        for lesson in store.lessons.find(Filter(outdated=True))
        for doubt in lesson.outdated
        if doubt.kind == "revoked"
    }


def _news_since(store: Store, last_row: int, revoked_before: Container[tuple[Doubt, str]]) -> dict[str, str]:
    """Return each session's note. The store is asked, since a concurrent run may have done the work."""
    recently = time.time() - _RECENT_SECS
    revoked = {
        (doubt.where, lesson_id): lesson
        for (doubt, lesson_id), lesson in _revoked(store).items()
        if (doubt, lesson_id) not in revoked_before and doubt.where and doubt.at >= recently
    }
    notes = {}
    for session, lessons in store.lessons.taught_after(last_row, recently).items():
        if news := [one for one in lessons if _is_news(one) and (session, one.id) not in revoked]:
            notes[session] = _about(store, news)
    for (session, _), lesson in revoked.items():
        if (session, lesson.refines) not in revoked:
            command = f"`! observer {'deactivate' if lesson.active else 'dismiss'} {lesson.id}`"
            notes[session] = f"you asked to forget {_quoted(lesson)} Type {command}. {notes.get(session, '')}"
    return notes


def _is_news(lesson: Lesson) -> bool:
    return lesson.live and (lesson.in_review or not lesson.active)


def _about(store: Store, lessons: list[Lesson]) -> str:
    """Say what was noted, with the command to type. Each client that shows this runs a line after `!`."""
    # First a better wording of an active lesson, then an active lesson that was repeated, then the rest.
    first, *others = sorted(lessons, key=lambda one: (not one.refines or one.active, not one.active))
    quoted, accept = _quoted(first), f"`! observer accept {first.id}`"
    if first.active:
        reword, guard = f"edit {first.id} --text 'TEXT'` rewords it", f"guard {first.id}` can enforce it"
        line = f"you had to repeat an active lesson: {quoted} `! observer {reword if first.guard else guard}."
    elif first.missing or len(one_line(first.text)) > _QUOTED_CHARS:
        line = f"noted {quoted} Read `! observer show {first.id}` before {accept}."
    elif old := [one for one in succession.superseded_by_accepting(store, first) if one.active]:
        line = f"noted {quoted} {accept} activates it and replaces {' and '.join(map(_quoted, old))}"
    else:
        line = f"noted {quoted} {accept} activates it."
    if first.suggested_global and first.project_id and not first.active:
        line += f" `! observer accept {first.id} --global` activates it for all projects."
    return f"{line} ({len(others)} more in `observer review`)" if others else line


def _quoted(lesson: Lesson) -> str:
    text = one_line(lesson.text)
    return f'"{text}"' if len(text) <= _QUOTED_CHARS else f'"{text[:_QUOTED_CHARS]}…"'


def _why_no_news(store: Store, settings: Settings, request: Event, summary: Summary) -> str:
    """Return the cause and the remedy, or "" if a periodic run came first and has left its note."""
    session = store.sessions.get(request.session)
    events = store.events.of_session(session) if session else []
    if not (message := next((event for event in events if event.key == request.key), None)):
        return ""  # rewound or forgotten
    if message.progress in backlog.stages(settings.curator.backend):
        return f"not noted yet. {_why_waiting(store, settings, message, summary)}"
    if message.progress == Progress.SET_ASIDE:
        return f"not noted: the curator failed on it ({store.meta.get('set_aside_cause')}). {_ADD_IT}"
    known = store.lessons.taught_after(0, message.at).get(message.session, [])
    if any(map(_is_news, known)) or any(doubt.at == message.at for doubt, _ in _revoked(store)):
        return ""
    if known and known[0].active:
        return f"that lesson is already active: {_quoted(known[0])}"
    if known:
        restore = f"`! observer restore {known[0].id}` returns it to review."
        return f"that lesson exists, but is {known[0].status.label}: {_quoted(known[0])} {restore}"
    if takes_back(Phrases(store.home), message.text):
        remedy = "Find it with `! observer list`, then type `! observer deactivate ID`."
        return f"no lesson or candidate matches what you asked to forget. {remedy}"
    dropped = f" (dropped: {'; '.join(summary.dropped)})" if summary.dropped else ""
    return f"the curator found no new lesson in your message{dropped}. {_ADD_IT}"


def _why_waiting(store: Store, settings: Settings, message: Event, summary: Summary) -> str:
    if summary.failure:
        return f"The curator is failing: {summary.failure}"
    backend = settings.curator.backend
    if settings.curator.uses_model and not Consent(store, settings).allows([message]):
        return f"You have not agreed to send it to {backend}. Run `observer setup --curator {backend}`."
    return summary.paused or "The curator's run ended before this message. The next run will process it."
