"""The daemon's curator runs, and the note that tells a session's user what was heard there.

Every request to remember gets a note: what came of it, or why nothing did.
"""

import contextlib
import threading
import time
from collections.abc import Iterator
from pathlib import Path

from observer.config.phrases import Phrases
from observer.config.settings import Home, Settings
from observer.core.errors import ObserverError, explain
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

Requests = dict[str, Event]  # by session, its latest request to remember

# An older message is history that was read late, and nobody waits for an answer to it.
_RECENT_SECS = HOUR
_LOCK_WAIT_SECS = 120
_QUOTED_CHARS = 200
_BUG = "That is a bug: `! observer logs` has the details."
_OWN_WORDS = "`! observer add 'TEXT' --accept` takes one in your own words."
_BY_ID = "`! observer list` shows them, and `! observer deactivate ID` takes one from the agent."


class Listener:
    """Finds the messages in which the user has just asked us to remember something."""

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
    """Curate what is waiting, or only the sessions with these requests. Leave notes on the outcome."""
    last_row, summary, requests = store.lessons.last_evidence_row(), Summary(), requests or {}
    taken_back = _taken_back(store)
    if budget.must_back_off(store, settings):
        summary.failure = budget.last_failure(store) if requests else None
    else:
        selection = Selection(by_daemon=True, sessions=set(requests) or None, at_once=bool(requests))
        wait_secs = _LOCK_WAIT_SECS if requests else 0
        curate(store, settings, selection, stop=stop, summary=summary, wait_secs=wait_secs)
    # From the store, since another run may have done the work while this one waited.
    recently = time.time() - _RECENT_SECS
    retracted = {
        (doubt.where, lesson_id): lesson
        for (doubt, lesson_id), lesson in _taken_back(store).items()
        if (doubt, lesson_id) not in taken_back and doubt.where and doubt.at >= recently
    }
    notes = {
        session: _about(store, news)
        for session, lessons in store.lessons.taught_after(last_row, recently).items()
        if (news := [one for one in lessons if _is_news(one) and (session, one.id) not in retracted])
    }
    for (session, _), lesson in retracted.items():
        if (session, lesson.refines) not in retracted:
            notes[session] = f"{_about_retracted(lesson)} {notes.get(session, '')}"
    for session, request in requests.items():
        notes[session] = notes.get(session) or _why_no_news(store, settings, request, summary)
    for session, line in notes.items():
        if line:
            leave_note(store.home, session, line)
    return summary


def _taken_back(store: Store) -> dict[tuple[Doubt, str], Lesson]:
    """Return the lessons that the user took back and has not decided on, by the retraction and their id."""
    return {
        (doubt, lesson.id): lesson
        for lesson in store.lessons.find(Filter(outdated=True))
        for doubt in lesson.outdated
        if doubt.kind == "revoked"
    }


def _is_news(lesson: Lesson) -> bool:
    return lesson.live and (lesson.in_review or not lesson.active)


def _about(store: Store, lessons: list[Lesson]) -> str:
    """Say what was noted, with the line that the user can type. Each client that shows this has a `!`."""
    # A repeat of an active lesson calls for something new, so it goes first, after any better words for it.
    first, *others = sorted(
        lessons, key=lambda lesson: (not lesson.refines or lesson.active, not lesson.active)
    )
    quoted, accept = _quoted(first), f"`! observer accept {first.id}`"
    if first.active:
        step = (
            f"edit {first.id} --text 'TEXT'` rewords it"
            if first.guard
            else f"guard {first.id}` can enforce it"
        )
        line = f"you had to repeat an active lesson: {quoted} `! observer {step}."
    elif first.missing or len(one_line(first.text)) > _QUOTED_CHARS:
        line = f"noted {quoted} Read `! observer show {first.id}` before {accept}."
    elif old := [one for one in succession.superseded_by_accepting(store, first) if one.active]:
        line = f"noted {quoted} {accept} gives it to the agent in place of {' and '.join(map(_quoted, old))}"
    else:
        line = f"noted {quoted} {accept} gives it to the agent."
    if first.suggested_global and first.project_id and not first.active:
        line += f" `! observer accept {first.id} --global` does so in all projects."
    return f"{line} ({len(others)} more in `observer review`)" if others else line


def _about_retracted(lesson: Lesson) -> str:
    step = (
        f"deactivate {lesson.id}` takes it from the agent"
        if lesson.active
        else f"dismiss {lesson.id}` drops it"
    )
    return f"you took back {_quoted(lesson)} `! observer {step}."


def _quoted(lesson: Lesson) -> str:
    text = one_line(lesson.text)
    return f'"{text}"' if len(text) <= _QUOTED_CHARS else f'"{text[:_QUOTED_CHARS]}…"'


def _why_no_news(store: Store, settings: Settings, request: Event, summary: Summary) -> str:
    """Return the cause and the remedy, or nothing if a periodic run was first and has left its note."""
    session = store.sessions.get(request.session)
    events = store.events.of_session(session) if session else []
    if not (message := next((event for event in events if event.key == request.key), None)):
        return ""  # rewound or forgotten
    if message.progress in backlog.stages(settings.curator.backend):
        return f"not noted yet. {_why_waiting(store, settings, message, summary)}"
    if message.progress == Progress.SET_ASIDE:
        return f"not noted: the curator failed on it ({store.meta.get('set_aside_cause')}). {_OWN_WORDS}"
    known = store.lessons.taught_after(0, message.at).get(message.session, [])
    took_back = any(doubt.at == message.at for doubt, _ in _taken_back(store))
    if took_back or any(map(_is_news, known)):
        return ""
    if known and known[0].active:
        return f"heard, and the agent has that lesson already: {_quoted(known[0])}"
    if known:
        restore = f"`! observer restore {known[0].id}` brings it back to review."
        return f"heard, but that lesson is {known[0].status.label}: {_quoted(known[0])} {restore}"
    if takes_back(Phrases(store.home), message.text):
        return f"heard, but no active or waiting lesson was found to take back. {_BY_ID}"
    dropped = f" (dropped: {'; '.join(summary.dropped)})" if summary.dropped else ""
    return f"heard, but no new lesson came of it{dropped}. {_OWN_WORDS}"


def _why_waiting(store: Store, settings: Settings, message: Event, summary: Summary) -> str:
    if summary.failure:
        return f"The curator is failing: {summary.failure}"
    backend = settings.curator.backend
    if settings.curator.uses_model and not Consent(store, settings).allows([message]):
        return f"You have not agreed to send it to {backend}. Run `observer setup --curator {backend}`."
    return summary.paused or "The curator's run ended before it, and the next one goes on."


@contextlib.contextmanager
def admitting_errors(home: Home, requests: Requests) -> Iterator[None]:
    """Answer the requests also when the run ends in an error."""
    try:
        yield
    except Exception as error:
        cause = explain(error) if isinstance(error, ObserverError | OSError) else _BUG
        for session in requests:
            leave_note(home, session, f"not noted yet. {cause}")
        raise
