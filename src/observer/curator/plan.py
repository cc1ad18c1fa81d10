"""Cuts the backlog into the windows of one run, and estimates what sending them would cost."""

from collections import Counter

from msgspec import Struct
from msgspec.structs import replace

from observer.config.phrases import Phrases
from observer.config.settings import Settings
from observer.core.model import NEEDS_MODEL, Event, digest
from observer.core.text import counted, dollars
from observer.curator import backlog, budget, consent, episodes, opposites, prompt, windows
from observer.curator.backends.protocol import Request, current_login
from observer.curator.backlog import Selection
from observer.curator.windows import Line, Passage, Window, shorten
from observer.sources.discovery import Scope
from observer.store.store import Store

# A model finds a lesson in about every seventh message, and a lesson takes about 200 characters of a window.
_LESSON_CHARS_PER_MESSAGE = 30


class CurationPlan(Struct):
    windows: list[Window] = []
    not_worth_sending: list[Event] = []  # commands that no window shows; they are done without a call
    confirmed: list[int] = []  # the keys of messages whose result the user approved
    unusable: list[tuple[list[Event], str]] = []  # the events of a session that raised an error, and its name


def make(store: Store, settings: Settings, selection: Selection) -> CurationPlan:
    plan, phrases = CurationPlan(), Phrases(store.home)
    limit = prompt.limits(store.home, settings).events
    by_project: dict[str, list[Passage]] = {}
    unshown: dict[str, dict[int, Event]] = {}
    for session, events, fresh in backlog.waiting(store, settings, selection):
        project_id = session.project_id
        confirmed = windows.confirmed_messages(events, phrases)
        plan.confirmed += confirmed
        roots = store.projects.paths(project_id)
        try:
            found = windows.of_session(session, events, fresh, confirmed, limit, roots)
        except Exception as error:  # else this session would hold up all others, in every run
            cause = f"{type(error).__name__} in the session {session.key}; please report it"
            plan.unusable.append(([event for event in events if event.key in fresh], cause))
            continue
        by_project.setdefault(project_id, []).extend(found)
        left = fresh - {line.event.key for passage in found for line in passage.lines}
        unshown.setdefault(project_id, {}).update({event.key: event for event in events if event.key in left})
    for project_id, found in by_project.items():
        found += _routines(store, project_id, unshown[project_id])
        plan.not_worth_sending += unshown[project_id].values()
        plan.windows += windows.pack(project_id, found, limit)
    plan.windows.sort(key=lambda window: (window.failed_attempts, -window.passages[0].session.last_at))
    return plan


def _routines(store: Store, project_id: str, unshown: dict[int, Event]) -> list[Passage]:
    """Return a passage for each repeated sequence of commands that is new, and take it out of `unshown`."""
    found = []
    commands = store.events.recent("command", project_id, backlog.HISTORY_SESSIONS) if unshown else []
    for shape, runs in episodes.routines(commands).items():
        identity = digest(project_id, shape)
        run = next((run for run in reversed(runs) if all(event.key in unshown for event in run)), None)
        if (
            run
            and not store.events.tombstoned([identity])
            and (session := store.sessions.get(run[0].session))
        ):
            lines = [Line(unshown.pop(event.key), shorten(event.text, *windows.FULL)) for event in run]
            found.append(Passage(session, lines, identity, len(runs)))
    return found


class Estimate(Struct):
    calls: int
    input_tokens: int
    cost_usd: float | None

    def describe(self, store: Store, settings: Settings) -> str:
        curator, recipient = settings.curator, consent.recipient(store, settings.curator)
        to = budget.answering_model(store, curator) + (f" at {recipient}" if recipient else "")
        size = f"Estimate: {counted(self.calls, 'call')} to {to}, about {self.input_tokens:,} tokens"
        if self.cost_usd is None:
            return f"{size}. Its price is unknown, so it stops at {curator.daily_token_limit:,} tokens a day."
        return (
            f"{size}, cost about {dollars(self.cost_usd)}. "
            f"It stops at {dollars(curator.daily_budget_usd)} a day, newest sessions first."
            + budget.price_note(budget.price(store, curator))
        )


def with_history(store: Store, settings: Settings, selection: Selection, scope: Scope) -> Selection:
    """Narrow a scan's selection to the waiting sessions that it names, and those agreed to before.

    A plain scan names the enabled projects, not every project that an earlier scan has read.
    """
    waiting = backlog.sessions_at(store, settings, selection, NEEDS_MODEL)
    in_scope = {project.id for project in store.projects.all() if scope.allows(project.path)}
    named = [session for session in waiting if session.project_id in in_scope]
    agreed = [session for session, _ in consent.Consent(store, settings).covers(waiting)]
    return replace(selection, sessions={session.key for session in named + agreed}, history=named)


def preview(store: Store, settings: Settings, selection: Selection) -> tuple[list[Request], Estimate]:
    """Return the requests as they would be sent now, and what sending them one after another would cost."""
    curator, limits = settings.curator, prompt.limits(store.home, settings)
    requests, sizes = [], []
    messages_before: Counter[str] = Counter()
    for window in make(store, settings, replace(selection, for_estimate=True)).windows:
        requests.append(request := prompt.request(store, settings, window))
        # The lessons that earlier windows yield are shown in this one, as far as it has room.
        room = max(0, min(limits.known, limits.known + limits.events - len(request.prompt)))
        found = min(room, messages_before[window.project_id] * _LESSON_CHARS_PER_MESSAGE)
        sizes.append(budget.input_tokens(request) + found // budget.BYTES_PER_TOKEN)
        messages_before[window.project_id] += window.messages
    for question in opposites.questions(store, settings, selection):
        requests.append(question.request)
        sizes.append(budget.input_tokens(question.request))
    if requests:
        budget.record_login(store, curator, current_login(store.home, curator))
    rate = budget.price(store, curator)
    cost = round(sum(budget.expected_cost(rate, size) for size in sizes), 6) if rate else None
    return requests, Estimate(len(sizes), sum(sizes), cost)
