"""Estimate the cost of sending history to a model."""

from collections.abc import Iterable, Iterator

from msgspec import Struct
from msgspec.structs import replace

from observer.config.settings import Settings
from observer.core.model import NEEDS_MODEL, Progress
from observer.core.wording import counted, dollars
from observer.curator import backlog, plan
from observer.curator.consent import Consent
from observer.curator.model import budget, calling
from observer.curator.model.protocol import Request
from observer.sources.scope import Scope
from observer.store.sessions import Session
from observer.store.store import Store


class Estimate(Struct):
    calls: int
    input_tokens: int
    cost_usd: float | None

    def describe(self, settings: Settings) -> str:
        curator = settings.curator
        size = (
            f"Estimate: {counted(self.calls, 'call')} to {curator.model}, about {self.input_tokens:,} tokens"
        )
        if self.cost_usd is None:
            return f"{size}. Its price is unknown, so it stops at {curator.daily_token_limit:,} tokens a day."
        return (
            f"{size}, cost about {dollars(self.cost_usd)}. "
            f"It stops at {dollars(curator.daily_budget_usd)} a day, newest sessions first."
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
    agreed = [session for session, _ in Consent(store, settings).covers(waiting)]
    return sessions, replace(selection, sessions={session.key for session in sessions + agreed})


def requests(store: Store, settings: Settings, selection: backlog.Selection) -> Iterator[Request]:
    return (
        calling.request_for(store, settings, window)
        for window in plan.make(store, settings, replace(selection, for_estimate=True)).windows
    )


def estimate(settings: Settings, planned: Iterable[Request]) -> Estimate:
    sizes = list(map(calling.input_tokens, planned))
    costs = [budget.cost(settings.curator, size, budget.expected_reply_tokens(size)) for size in sizes]
    is_priced = budget.cost(settings.curator, 0, 0) is not None
    return Estimate(len(sizes), sum(sizes), round(sum(filter(None, costs)), 6) if is_priced else None)


def take_up_set_aside(store: Store, settings: Settings, selection: backlog.Selection) -> None:
    with store.transaction():
        sessions = backlog.sessions_at(store, settings, selection, [Progress.SET_ASIDE])
        store.events.restage(sessions, [Progress.SET_ASIDE], Progress.NEW)
