"""Estimate the cost of sending history to a model."""

from collections import Counter

from msgspec import Struct
from msgspec.structs import replace

from observer.config.settings import Settings
from observer.core.model import NEEDS_MODEL, Progress
from observer.core.text import counted, dollars
from observer.curator import backlog, consent, plan
from observer.curator.model import budget, calling, prompt
from observer.curator.model.protocol import Request
from observer.sources.discovery import Scope
from observer.store.events import Session
from observer.store.store import Store

# A model finds a lesson in about every seventh message, and a lesson takes about 200 characters of a window.
LESSON_CHARS_PER_MESSAGE = 30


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


def named(
    store: Store, settings: Settings, selection: backlog.Selection, scope: Scope
) -> tuple[list[Session], backlog.Selection]:
    """The waiting sessions that a scan names; and a selection of those and the ones agreed to before.

    A plain scan names the enabled projects, not every project that an earlier scan has read.
    """
    waiting = backlog.sessions_at(store, settings, selection, NEEDS_MODEL)
    in_scope = {project.id for project in store.projects.all() if scope.allows(project.path)}
    sessions = [session for session in waiting if session.project_id in in_scope]
    agreed = [session for session, _ in consent.Consent(store, settings).covers(waiting)]
    return sessions, replace(selection, sessions={session.key for session in sessions + agreed})


def preview(store: Store, settings: Settings, selection: backlog.Selection) -> tuple[list[Request], Estimate]:
    """The requests as they would be sent now, and what sending them one after another would cost."""
    curator, space = settings.curator, prompt.limits(store.home, settings)
    requests, sizes = [], []
    messages_before: Counter[str] = Counter()
    for window in plan.make(store, settings, replace(selection, for_estimate=True)).windows:
        requests.append(request := calling.request_for(store, settings, window))
        # The lessons that earlier windows yield are shown in this one, as far as it has room.
        room = max(0, min(space.known, space.known + space.events - len(request.prompt)))
        found = min(room, messages_before[window.project_id] * LESSON_CHARS_PER_MESSAGE)
        sizes.append(calling.input_tokens(request) + found // budget.BYTES_PER_TOKEN)
        messages_before[window.project_id] += sum(passage.messages for passage in window.passages)
    rate = budget.price(store, curator)
    cost = round(sum(budget.expected_cost(rate, size) for size in sizes), 6) if rate else None
    return requests, Estimate(len(sizes), sum(sizes), cost)


def take_up_set_aside(store: Store, settings: Settings, selection: backlog.Selection) -> None:
    with store.transaction():
        sessions = backlog.sessions_at(store, settings, selection, [Progress.SET_ASIDE])
        store.events.restage(sessions, [Progress.SET_ASIDE], Progress.NEW)
